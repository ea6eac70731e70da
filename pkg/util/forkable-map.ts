import { hash } from "node:crypto";
import { WeakCache } from "./weak-cache.ts";

const NO_POSITIONS = new Map<string, number>();
const WORTH_HASHING = 64;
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

  /** Gives up its index for an equal one: the other map's, or if it is large, that of any map with the same keys in order. */
  shareIndex(other?: ForkableMap<Value>): void {
    if (this.#sharesPositions || this.#values.length > this.size) return;
    // A list that was pushed to has room to spare.
    this.#values = this.#values.slice();
    if (this.size >= WORTH_HASHING)
      this.#positions = indexes.get(hash("sha256", JSON.stringify([...this.keys()])), () => this.#positions);
    else if (other && this.#hasIndexOf(other)) [this.#positions, other.#sharesPositions] = [other.#positions, true];
    this.#sharesPositions = true;
  }

  #hasIndexOf(other: ForkableMap<Value>): boolean {
    if (other.size !== this.size) return false;
    for (const [key, position] of this.#positions) if (other.#positions.get(key) !== position) return false;
    return true;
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
