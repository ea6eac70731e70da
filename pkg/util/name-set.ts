import { boundary } from "./lists.ts";

const CHUNK = 64;

/**
 * An immutable set of strings, as short sorted lists that its versions share. A member takes 8 bytes, where a hash trie
 * takes 150, and each Pod is in thirty of these.
 */
export class NameSet {
  static readonly EMPTY = new NameSet([], 0);
  readonly size: number;
  readonly #chunks: readonly (readonly string[])[];

  private constructor(chunks: readonly (readonly string[])[], size: number) {
    this.#chunks = chunks;
    this.size = size;
  }

  has(name: string): boolean {
    const { chunk, position } = this.#find(name);
    return chunk[position] === name;
  }

  add(name: string): NameSet {
    const { index, chunk, position } = this.#find(name);
    if (chunk[position] === name) return this;
    const grown = chunk.toSpliced(position, 0, name);
    const parts = grown.length > CHUNK ? [grown.slice(0, CHUNK / 2), grown.slice(CHUNK / 2)] : [grown];
    return new NameSet(this.#chunks.toSpliced(index, 1, ...parts), this.size + 1);
  }

  delete(name: string): NameSet {
    const { index, chunk, position } = this.#find(name);
    if (chunk[position] !== name) return this;
    const parts = chunk.length > 1 ? [chunk.toSpliced(position, 1)] : [];
    return new NameSet(this.#chunks.toSpliced(index, 1, ...parts), this.size - 1);
  }

  *[Symbol.iterator](): Iterator<string> {
    for (const chunk of this.#chunks) yield* chunk;
  }

  /** Where the name is, or would be. */
  #find(name: string) {
    const index = Math.max(0, boundary(this.#chunks, (each) => each[0]! <= name) - 1);
    const chunk = this.#chunks[index] ?? [];
    return { index, chunk, position: boundary(chunk, (each) => each < name) };
  }
}
