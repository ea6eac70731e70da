// Which entry each value of a merged configuration came from. It works by watching the merge itself, so that it
// holds for a plugin's own: a merge passes lists and objects on as they are, and one that is taken away shows what it hid.
import { isObject } from "../envoy/check.ts";
import type { Path } from "../model/diagnostic.ts";
import type { Entry } from "../policy/hooks.ts";

/** A value as one entry has it. */
export interface Setting {
  /** The entry's position in the list that was given. */
  readonly entry: number;
  readonly path: Path;
  readonly value: unknown;
}

export interface MergedValue {
  readonly path: Path;
  readonly value: unknown;
  /** Nothing for a value that the merge computed. */
  readonly setting: Setting | undefined;
  /** Strongest first. */
  readonly overrode: Setting[];
}

type Entries = readonly Entry<unknown>[];

const OVERRIDDEN_AT_MOST = 10;

const isContainer = (value: unknown): value is object => typeof value === "object" && value !== null;

const childrenOf = (value: unknown): [string | number, unknown][] =>
  Array.isArray(value) ? [...value.entries()] : isObject(value) ? Object.entries(value) : [];

const shapeOf = (path: Path) => path.filter((part) => typeof part === "string").join("\n");

const idOf = ({ entry, path }: Setting) => JSON.stringify([entry, path]);

function* settingsOf(entry: number, value: unknown, path: Path = []): Generator<Setting> {
  yield { entry, path, value };
  for (const [key, item] of childrenOf(value)) if (item !== undefined) yield* settingsOf(entry, item, [...path, key]);
}

/** The value without one of its fields. All that does not hold the field stays the same object. */
function without(value: unknown, [key, ...rest]: Path): unknown {
  const kept = childrenOf(value).flatMap(([name, item]): [string | number, unknown][] =>
    name !== key ? [[name, item]] : rest.length > 0 ? [[name, without(item, rest)]] : [],
  );
  return Array.isArray(value) ? kept.map(([, item]) => item) : Object.fromEntries(kept);
}

type Attributed = Omit<MergedValue, "overrode">;

/** Gives a function that finds the values in a merge's result, or only the one at a path. */
function attribution(entries: Entries): (merged: unknown, only?: Path, gone?: ReadonlySet<string>) => Attributed[] {
  const byValue = new Map<unknown, Setting[]>();
  for (const setting of entries.flatMap(({ conf }, entry) => [...settingsOf(entry, conf)]))
    if (!byValue.get(setting.value)?.push(setting)) byValue.set(setting.value, [setting]);
  const origins = new Set<unknown>(entries.flatMap(({ origin }) => origin ?? []));

  return (merged, only = [], gone = new Set()) => {
    const settingOf = (path: Path, value: unknown) => {
      const equal = byValue.get(value)?.filter((each) => gone.size === 0 || !gone.has(idOf(each))) ?? [];
      if (isContainer(value)) return equal.at(-1);
      return (
        equal.findLast((each) => shapeOf(each.path) === shapeOf(path)) ??
        equal.findLast((each) => each.path.at(-1) === path.at(-1))
      );
    };

    function walk(value: unknown, path: Path, inherited: Setting | undefined): Attributed[] {
      if (value === undefined || origins.has(value)) return [];
      const setting = inherited ?? settingOf(path, value);
      const children = childrenOf(value);
      if (children.length === 0 && isContainer(value) && (!setting || path.length === 0)) return [];
      if (children.length === 0 || (setting && Array.isArray(value))) return [{ path, value, setting }];
      const wanted = children.filter(([key]) => key === (only[path.length] ?? key));
      const inner = wanted.flatMap(([key, item]) =>
        walk(item, [...path, key], setting && { entry: setting.entry, path: [...setting.path, key], value: item }),
      );
      // What a merge computes beside an origin is its own bookkeeping.
      return children.some(([, item]) => origins.has(item)) ? inner.filter((each) => each.setting) : inner;
    }
    return walk(merged, [], undefined);
  };
}

/** `entries` are weakest first, as `merge` takes them. Throws what `merge` throws on them. */
export function mergedValues(entries: Entries, merge: (entries: Entries) => unknown): MergedValue[] {
  const attributed = attribution(entries);
  const values = attributed(merge(entries));
  const effective = new Set(values.flatMap(({ setting }) => (setting ? idOf(setting) : [])));

  const hidden = entries
    .flatMap(({ conf }, entry) => [...settingsOf(entry, conf)])
    .filter((each) => !effective.has(idOf(each)));
  // Each search merges again, so none is made where nothing of that shape lies unused.
  const hiddenShapes = new Set(hidden.map(({ path }) => shapeOf(path)));

  function overridden(path: Path, winner: Setting): Setting[] {
    const found: Setting[] = [];
    for (let [rest, last] = [entries, winner]; found.length < OVERRIDDEN_AT_MOST;) {
      if (typeof last.path.at(-1) !== "string") break;
      const gone = last;
      rest = rest.map((each, index) =>
        index === gone.entry ? { ...each, conf: without(each.conf, gone.path) } : each,
      );
      let next: Setting | undefined;
      try {
        next = attributed(merge(rest), path, new Set([winner, ...found].map(idOf))).find(
          (each) => each.path.join("\n") === path.join("\n"),
        )?.setting;
      } catch {
        // The merge cannot do without this field, so nothing lay beneath it.
      }
      if (!next || effective.has(idOf(next)) || shapeOf(next.path) !== shapeOf(winner.path)) break;
      found.push((last = next));
    }
    return found;
  }
  return values.map((each) => ({
    ...each,
    overrode: each.setting && hiddenShapes.has(shapeOf(each.setting.path)) ? overridden(each.path, each.setting) : [],
  }));
}
