// The checks ask the same questions of a mesh for each of its resources. These keep their cost in step with its size.
import { quoted } from "../../model/diagnostic.ts";
import type { Labels } from "../../model/fields.ts";
import { shortlister, suggestion } from "../../model/nearest.ts";

/** Computes the value once for each source, which must never change, and keeps it for as long as that lives. */
export function oncePer<Source extends object, Value>(compute: (source: Source) => Value): (source: Source) => Value {
  const values = new WeakMap<Source, Value>();
  return (source) => remembered(values, source, () => compute(source));
}

export function remembered<Key, Value>(
  values: Pick<Map<Key, Value>, "get" | "has"> & { set(key: Key, value: Value): unknown },
  key: Key,
  compute: () => Value,
): Value {
  if (!values.has(key)) values.set(key, compute());
  return values.get(key) as Value;
}

/** Things by the labels or tags that they have. One thing may have several values for a key. */
export class LabelIndex<Item> {
  readonly #items: readonly Item[];
  readonly #byKey = new Map<string, Map<string, Set<Item>>>();
  readonly #shortlisters = new Map<object, (name: string) => string[]>();
  readonly #verdicts = new Map<string, boolean>();

  constructor(items: readonly Item[], labelsOf: (item: Item) => readonly Labels[]) {
    this.#items = items;
    for (const item of items) {
      for (const [key, value] of labelsOf(item).flatMap((labels) => Object.entries(labels))) {
        const byValue = remembered(this.#byKey, key, () => new Map<string, Set<Item>>());
        remembered(byValue, value, () => new Set<Item>()).add(item);
      }
    }
  }

  /** Those that have all the labels, in the order that they were given. */
  *having(wanted: Labels): Generator<Item> {
    const [rarest = this.#items, ...others] = Object.entries(wanted)
      .map(([key, value]) => this.#byKey.get(key)?.get(value) ?? new Set<Item>())
      .toSorted((a, b) => a.size - b.size);
    for (const item of rarest) if (others.every((set) => set.has(item))) yield item;
  }

  has(wanted: Labels): boolean {
    return remembered(this.#verdicts, JSON.stringify(wanted), () => !this.having(wanted).next().done);
  }

  /** Why nothing has the labels, and the fix. It follows words such as "selects no Dataplane". */
  advice(wanted: Labels, noun: "label" | "tag"): string {
    const fix = (name: string, known: Map<string, unknown>) =>
      suggestion(
        name,
        remembered(this.#shortlisters, known, () => shortlister(known.keys()))(name),
        "add it to one, or correct the reference",
      );
    for (const [key, value] of Object.entries(wanted)) {
      const byValue = this.#byKey.get(key);
      if (!byValue) return `, since none has the ${noun} ${quoted(key)}; ${fix(key, this.#byKey)}`;
      if (!byValue.has(value)) return `, since none has ${quoted(value)} as its ${key}; ${fix(value, byValue)}`;
    }
    return this.#items.length > 0 ? `, since none has all those ${noun}s together; remove one` : "; add one";
  }
}
