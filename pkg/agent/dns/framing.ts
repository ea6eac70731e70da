// Over TCP, each DNS message follows its length in two bytes.

export function framed(message: Buffer): Buffer {
  const frame = Buffer.concat([Buffer.alloc(2), message]);
  frame.writeUInt16BE(message.length);
  return frame;
}

export async function* messagesIn(stream: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let unread = Buffer.alloc(0);
  for await (const chunk of stream) {
    unread = Buffer.concat([unread, chunk]);
    while (unread.length >= 2 && unread.length >= 2 + unread.readUInt16BE()) {
      const end = 2 + unread.readUInt16BE();
      yield unread.subarray(2, end);
      unread = unread.subarray(end);
    }
  }
}
