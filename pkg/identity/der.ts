// The little of ASN.1 that a certificate needs. The libraries sign asynchronously and about twenty times slower.

export function element(tag: number, ...parts: Uint8Array[]): Buffer {
  const length = parts.reduce((sum, part) => sum + part.length, 0);
  // A length of 128 or more is written as a count of bytes, and then those bytes.
  const extra = length < 0x80 ? 0 : 4 - (Math.clz32(length) >> 3);
  const whole = Buffer.allocUnsafe(2 + extra + length);
  whole[0] = tag;
  whole[1] = extra === 0 ? length : 0x80 | extra;
  if (extra > 0) whole.writeUIntBE(length, 2, extra);
  let at = 2 + extra;
  for (const part of parts) {
    whole.set(part, at);
    at += part.length;
  }
  return whole;
}

export const sequence = (...parts: Uint8Array[]): Buffer => element(0x30, ...parts);
export const octets = (bytes: Uint8Array): Buffer => element(0x04, bytes);
export const bits = (bytes: Uint8Array, unused = 0): Buffer => element(0x03, Buffer.from([unused]), bytes);
export const TRUE = element(0x01, Buffer.from([0xff]));

export function objectId(dotted: string): Buffer {
  const [first = 0, second = 0, ...rest] = dotted.split(".").map(Number);
  const base128 = (value: number, last = true): number[] => [
    ...(value >= 0x80 ? base128(value >> 7, false) : []),
    (value & 0x7f) | (last ? 0 : 0x80),
  ];
  return element(0x06, Buffer.from([first * 40 + second, ...rest].flatMap((arc) => base128(arc))));
}

/** RFC 5280 wants two digits of the year until 2050, and four from then. */
export function time(milliseconds: number): Buffer {
  const digits = new Date(milliseconds).toISOString().replaceAll(/\.\d+|[-:T]/g, "");
  return digits < "2050" ? element(0x17, Buffer.from(digits.slice(2))) : element(0x18, Buffer.from(digits));
}

function bounds(bytes: Buffer, at: number): { body: number; end: number } {
  const first = bytes.readUInt8(at + 1);
  const extra = first < 0x80 ? 0 : first & 0x7f;
  const body = at + 2 + extra;
  return { body, end: body + (extra === 0 ? first : bytes.readUIntBE(at + 2, extra)) };
}

/** An element without its tag and length. */
export const contents = (whole: Buffer): Buffer => whole.subarray(bounds(whole, 0).body);

/** The elements inside one, each with its tag and length. */
export function children(parent: Buffer | undefined): Buffer[] {
  const found: Buffer[] = [];
  if (!parent) return found;
  for (let at = bounds(parent, 0).body; at < parent.length; at = bounds(parent, at).end)
    found.push(parent.subarray(at, bounds(parent, at).end));
  return found;
}
