import { hash } from "node:crypto";
import { WeakCache } from "./weak-cache.ts";

const NO_POSITIONS = new Map<string, number>();
const WORTH_SHARING = 64;
/** By a hash of their keys. */
const indexes = new WeakCache<Map<string, number>>();

/** A map that is cheap to copy. Copies share the index of their keys until one of them adds or deletes a key. */
export class ForkableMap<Value> {
  #positions = NO_POSITIONS;
  #sharesPositions = true;
  /** Deleting leaves a gap, which the next `fork` closes if there are many. */
  #values: (Value | undefined)[] = [];

  get size(): number {
    return this.#positions.size;
  }

  fork(): ForkableMap<Value> {
    const copy = new ForkableMap<Value>();
    if (this.#values.length > 2 * this.size) for (const [key, value] of this) copy.set(key, value);
    else {
      copy.#positions = this.#positions;
      copy.#values = this.#values.slice();
      copy.#sharesPositions = this.#sharesPositions = true;
    }
    return copy;
  }

  /** Gives up a large index for an equal one, if another map has been filled with the same keys in the same order. */
  shareIndex(): void {
    if (this.#sharesPositions || this.size < WORTH_SHARING || this.#values.length > this.size) return;
    this.#positions = indexes.get(hash("sha256", JSON.stringify([...this.keys()])), () => this.#positions);
    this.#values = this.#values.slice();
    this.#sharesPositions = true;
  }

  get(key: string): Value | undefined {
    const position = this.#positions.get(key);
    return position === undefined ? undefined : this.#values[position];
  }

  has(key: string): boolean {
    return this.#positions.has(key);
  }

  /** `undefined` deletes the key. */
  set(key: string, value: Value | undefined): void {
    const position = this.#positions.get(key);
    if (position !== undefined) this.#values[position] = value;
    if ((position === undefined) === (value === undefined)) return;
    if (this.#sharesPositions) [this.#positions, this.#sharesPositions] = [new Map(this.#positions), false];
    if (value === undefined) this.#positions.delete(key);
    else this.#positions.set(key, this.#values.push(value) - 1);
  }

  keys(): Iterable<string> {
    return this.#positions.keys();
  }

  values(): Iterable<Value> {
    return this.#values.filter((value) => value !== undefined);
  }

  *[Symbol.iterator](): Generator<[string, Value]> {
    for (const [key, position] of this.#positions) yield [key, this.#values[position]!];
  }
}
