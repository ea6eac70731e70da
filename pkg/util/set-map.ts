import { NONE } from "./lists.ts";

/** A set for each key. An empty one is not kept. */
export class SetMap<Key, Item> {
  readonly #sets = new Map<Key, Set<Item>>();

  get(key: Key): Iterable<Item> {
    return this.#sets.get(key) ?? NONE;
  }

  add(key: Key, item: Item): void {
    this.#sets.set(key, (this.#sets.get(key) ?? new Set<Item>()).add(item));
  }

  delete(key: Key, item: Item): void {
    const set = this.#sets.get(key);
    if (set?.delete(item) && set.size === 0) this.#sets.delete(key);
  }

  /** The one of the keys that has the fewest items, as a list, which is empty if there are none. */
  rarest(keys: readonly Key[]): Key[] {
    const size = (key: Key) => this.#sets.get(key)?.size ?? 0;
    return keys.toSorted((a, b) => size(a) - size(b)).slice(0, 1);
  }
}
