// Envoy lists some 300 extensions in its first request, and decoding those by reflection takes a millisecond.
import protobuf from "protobufjs";
import type { Message, Node } from "./types.ts";

type Extension = Message<"envoy.config.core.v3.Extension">;

const tag = (field: number) => (field << 3) | 2;
const EXTENSIONS = tag(9);
const NOT_ASCII = /[\x80-\xff]/;

/** Nothing, unless it has only a name, a category and type URLs. `text` is the reader's bytes, one character each. */
function plainExtension(reader: protobuf.Reader, text: string): Extension | undefined {
  const end = reader.uint32() + reader.pos;
  const extension: Extension = {};
  while (reader.pos < end) {
    const key = reader.uint32();
    if (key !== tag(1) && key !== tag(2) && key !== tag(6)) return undefined;
    const length = reader.uint32();
    const value = text.slice(reader.pos, reader.skip(length).pos);
    if (value === "" || NOT_ASCII.test(value)) return undefined;
    if (key === tag(1)) extension.name = value;
    else if (key === tag(2)) extension.category = value;
    else (extension.typeUrls ??= []).push(value);
  }
  return reader.pos === end ? extension : undefined;
}

/** The same as `decode` gives, which is left whatever is unusual. */
export function decodedNode(bytes: Uint8Array, decode: (bytes: Uint8Array) => Node): Node {
  const text = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString("latin1");
  const reader = protobuf.Reader.create(bytes);
  const extensions: Extension[] = [];
  const rest: Uint8Array[] = [];
  while (reader.pos < reader.len) {
    const start = reader.pos;
    const key = reader.uint32();
    const extension = key === EXTENSIONS && plainExtension(reader, text);
    if (extension) {
      extensions.push(extension);
      continue;
    }
    reader.pos = start;
    const field = bytes.subarray(start, reader.skipType(reader.uint32() & 7).pos);
    if (key === EXTENSIONS) extensions.push(...(decode(field).extensions ?? []));
    else rest.push(field);
  }
  return { ...decode(Buffer.concat(rest)), ...(extensions.length > 0 && { extensions }) };
}
