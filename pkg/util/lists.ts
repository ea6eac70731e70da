export const NONE: readonly never[] = [];

/** A copy to keep for long. A list that was pushed to has room for 17, and empty ones can all be the same. */
export function kept<T>(items: Iterable<T>): readonly T[] {
  const list = [...items];
  return list.length > 0 ? list : NONE;
}

export const sameItems = <T>(a: readonly T[], b: readonly T[]): boolean =>
  a === b || (a.length === b.length && a.every((item, index) => item === b[index]));
