// Reads Envoy's API out of its binary. protoc compiles each .proto file's descriptor into the program as plain bytes,
// so they can be found without running it, whatever machine it was built for.
import protobuf from "protobufjs";

interface EmbeddedFile {
  readonly name: string;
  readonly imports: readonly string[];
  /** A `google.protobuf.FileDescriptorProto`. */
  readonly bytes: Uint8Array;
}

const [VARINT, DELIMITED] = [0, 2];
const [NAME, IMPORT, LAST_FIELD] = [1, 3, 15];
/** `public_dependency`, `weak_dependency` and `edition`. Every other field of a file's descriptor has a length. */
const NUMBER_FIELDS = new Set([10, 11, 14]);
const SUFFIX = ".proto";
const LONGEST_NAME = 512;
const FILE_NAME = /^[\w./+-]+$/;

/** Where the field starts that holds the file name which ends at `end`. It is the first field of a descriptor. */
function nameStart(binary: Buffer, end: number): number | undefined {
  for (let length = SUFFIX.length + 1; length <= LONGEST_NAME; length++) {
    const header = length < 128 ? [0x0a, length] : [0x0a, (length & 127) | 128, length >> 7];
    const start = end - length - header.length;
    if (header.every((byte, index) => binary[start + index] === byte))
      if (FILE_NAME.test(binary.toString("latin1", end - length, end))) return start;
  }
  return undefined;
}

/** Nothing records a descriptor's length. Its fields are in order of number, so it ends where that pattern does. */
function fileAt(binary: Buffer, start: number): EmbeddedFile {
  const reader = protobuf.Reader.create(binary.subarray(start + 1));
  const [name, imports] = [reader.string(), [] as string[]];
  let end = reader.pos;
  try {
    for (let last = NAME + 1; ; end = reader.pos) {
      const tag = reader.uint32();
      const [field, wireType] = [tag >>> 3, tag & 7];
      if (field < last || field > LAST_FIELD || wireType !== (NUMBER_FIELDS.has(field) ? VARINT : DELIMITED)) break;
      if (field === IMPORT) imports.push(reader.string());
      else reader.skipType(wireType);
      last = field;
    }
  } catch {
    // A length that runs past the end of the binary is no part of the descriptor.
  }
  return { name, imports, bytes: binary.subarray(start, start + 1 + end) };
}

function embeddedFiles(binary: Buffer): Map<string, EmbeddedFile> {
  const files = new Map<string, EmbeddedFile>();
  for (let at = binary.indexOf(SUFFIX); at !== -1; at = binary.indexOf(SUFFIX, at + 1)) {
    const start = nameStart(binary, at + SUFFIX.length);
    if (start === undefined) continue;
    const file = fileAt(binary, start);
    // gRPC, which Envoy links, carries older copies of a few files.
    if (file.bytes.length > (files.get(file.name)?.bytes.length ?? 0)) files.set(file.name, file);
  }
  return files;
}

/** A `google.protobuf.FileDescriptorSet` of all that a binary was compiled with, each file after those that it imports. */
export function extractDescriptorSet(binary: Buffer): { bytes: Uint8Array; files: string[] } {
  const found = embeddedFiles(binary);
  const [seen, files, writer] = [new Set<string>(), [] as string[], protobuf.Writer.create()];
  const write = (name: string) => {
    const file = found.get(name);
    if (!file || seen.has(name)) return;
    seen.add(name);
    file.imports.forEach(write);
    files.push(name);
    writer.uint32((1 << 3) | DELIMITED).bytes(file.bytes);
  };
  [...found.keys()].toSorted().forEach(write);
  return { bytes: writer.finish(), files };
}
