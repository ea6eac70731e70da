export const NONE: readonly never[] = [];

/** A copy to keep for long. A list that was pushed to has room for 17, and empty ones can all be the same. */
export function kept<T>(items: Iterable<T>): readonly T[] {
  const list = [...items];
  return list.length > 0 ? list : NONE;
}

export const sameItems = <T>(a: readonly T[], b: readonly T[]): boolean =>
  a === b || (a.length === b.length && a.every((item, index) => item === b[index]));

/** Adds an item to the key's list. */
export function append<Key, Item>(lists: Map<Key, Item[]>, key: Key, item: Item): void {
  if (!lists.get(key)?.push(item)) lists.set(key, [item]);
}

/** In a sorted list, the first position at which `isBefore` is false. */
export function boundary<T>(items: readonly T[], isBefore: (item: T) => boolean): number {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isBefore(items[middle]!)) low = middle + 1;
    else high = middle;
  }
  return low;
}
