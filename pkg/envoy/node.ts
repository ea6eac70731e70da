// Envoy lists some 300 extensions in its first request. Decoding them takes a millisecond, and few callers look at them.
import protobuf from "protobufjs";
import type { Codec } from "./codec.ts";
import type { Node } from "./types.ts";

const EXTENSIONS = (9 << 3) | 2;

/** A node, as its client sent it. Throws if that is not one. */
export class SentNode {
  /** All but its extensions. */
  readonly slim: Node;
  readonly #codec: Codec;
  readonly #bytes: Buffer;
  /** Where each field starts. */
  readonly #starts: number[] = [];

  constructor(codec: Codec, bytes: Uint8Array) {
    this.#codec = codec;
    this.#bytes = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
    const rest: Uint8Array[] = [];
    for (const reader = protobuf.Reader.create(bytes); reader.pos < reader.len;) {
      const [start, key] = [reader.pos, reader.uint32()];
      reader.skipType(key & 7);
      this.#starts.push(start);
      if (key !== EXTENSIONS) rest.push(bytes.subarray(start, reader.pos));
    }
    this.slim = this.#decoded(Buffer.concat(rest));
  }

  /** With its extensions, which are decoded if they are read. */
  get whole(): Node {
    if (!this.#starts.some((start) => this.#bytes[start] === EXTENSIONS)) return { ...this.slim };
    let extensions: Node["extensions"];
    return Object.defineProperty({ ...this.slim }, "extensions", {
      enumerable: true,
      configurable: true,
      get: () => (extensions ??= this.#extensions(this.#bytes)),
      set(value: Node["extensions"]) {
        extensions = value;
      },
    });
  }

  /** Whether it has the extension, and has not disabled it. */
  has(name: string): boolean {
    let at = this.#bytes.indexOf(name);
    for (let index = 0; at !== -1 && index < this.#starts.length; index++) {
      const end = this.#starts[index + 1] ?? this.#bytes.length;
      if (end <= at) continue;
      const [extension] = this.#extensions(this.#bytes.subarray(this.#starts[index], end));
      if (extension?.name === name && !extension.disabled) return true;
      at = this.#bytes.indexOf(name, end);
    }
    return false;
  }

  /** It is too late to refuse the request, so what is malformed counts as absent. */
  #extensions(fields: Uint8Array): NonNullable<Node["extensions"]> {
    try {
      return this.#decoded(fields).extensions ?? [];
    } catch {
      return [];
    }
  }

  #decoded(bytes: Uint8Array): Node {
    return this.#codec.decode("envoy.config.core.v3.Node", bytes);
  }
}
