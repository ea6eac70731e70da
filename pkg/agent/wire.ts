// The little of HTTP, gRPC and protobuf that the agent's parts share. A protobuf library would add 7 MB to every agent.
import { request, type IncomingMessage, type RequestOptions } from "node:http";

/** One request, on a connection of its own. */
export const send = (options: RequestOptions, body?: Buffer): Promise<IncomingMessage> =>
  new Promise((resolve, reject) => {
    request({ agent: false, ...options }, resolve)
      .on("error", reject)
      .end(body);
  });

/** A flag for compression, and the message's length. */
export const GRPC_PREFIX_BYTES = 5;

export function grpcFrame(message: Buffer): Buffer {
  const frame = Buffer.concat([Buffer.alloc(GRPC_PREFIX_BYTES), message]);
  frame.writeUInt32BE(message.length, 1);
  return frame;
}

/** Bytes, as a string with one in each character. Joining these copies nothing, and they stay on the heap. */
export type Bytes = string;

const varint = (value: number): Bytes =>
  value < 128 ? String.fromCharCode(value) : String.fromCharCode((value & 127) | 128) + varint(value >>> 7);

export const integer = (field: number, value: number): Bytes => varint(field << 3) + varint(value);
export const fixed = (field: number, bytes: Bytes): Bytes => varint((field << 3) | 1) + bytes;
export const nested = (field: number, bytes: Bytes): Bytes => varint((field << 3) | 2) + varint(bytes.length) + bytes;
export const text = (field: number, value: string): Bytes =>
  nested(field, Buffer.byteLength(value) === value.length ? value : Buffer.from(value).toString("latin1"));
