// Which entry each value of a merged configuration came from. It works by watching the merge itself, so that it
// holds for a plugin's own: a merge passes lists and objects on as they are, and one that is taken away shows what it hid.
import type { Path } from "../model/diagnostic.ts";
import type { Layer } from "../policy/match/rules.ts";
import { childrenOf, partsOf, withoutSettings, type Setting } from "../policy/match/settings.ts";
import { append } from "../util/lists.ts";

export interface MergedValue {
  readonly path: Path;
  readonly value: unknown;
  /** Nothing for a value that the merge computed. */
  readonly setting: Setting | undefined;
  /** Strongest first. */
  readonly overrode: Setting[];
}

const OVERRIDDEN_AT_MOST = 10;

const isContainer = (value: unknown): value is object => typeof value === "object" && value !== null;

const shapeOf = (path: Path) => path.filter((part) => typeof part === "string").join("\n");

const idOf = ({ layer, path }: Setting) => JSON.stringify([layer.origin && layer.position, path]);

const withParts = (setting: Setting): Setting[] =>
  setting.value === undefined ? [] : [setting, ...partsOf(setting).flatMap(withParts)];

type Attributed = Omit<MergedValue, "overrode">;

/** Gives a function that finds the values in a merge's result, or only the one at a path. */
function attribution(
  settings: readonly Setting[],
): (merged: unknown, only?: Path, gone?: ReadonlySet<string>) => Attributed[] {
  const byValue = new Map<unknown, Setting[]>();
  for (const setting of settings) append(byValue, setting.value, setting);
  const origins = new Set<unknown>(settings.flatMap(({ layer }) => layer.origin ?? []));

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
        walk(item, [...path, key], setting && { layer: setting.layer, path: [...setting.path, key], value: item }),
      );
      // What a merge computes beside an origin is its own bookkeeping.
      return children.some(([, item]) => origins.has(item)) ? inner.filter((each) => each.setting) : inner;
    }
    return walk(merged, [], undefined);
  };
}

/** `layers` are weakest first, as `merge` takes them. It returns nothing if it cannot merge them. */
export function mergedValues(layers: readonly Layer[], merge: (layers: readonly Layer[]) => unknown): MergedValue[] {
  const settings = layers.flatMap((layer) => withParts({ layer, path: [], value: layer.conf }));
  const attributed = attribution(settings);
  const values = attributed(merge(layers));
  const effective = new Set(values.flatMap(({ setting }) => (setting ? idOf(setting) : [])));

  const hidden = settings.filter((each) => !effective.has(idOf(each)));
  // Each search merges again, so none is made where nothing of that shape lies unused.
  const hiddenShapes = new Set(hidden.map(({ path }) => shapeOf(path)));

  function overridden(path: Path, winner: Setting): Setting[] {
    const gone = [winner];
    while (gone.length <= OVERRIDDEN_AT_MOST && typeof gone.at(-1)?.path.at(-1) === "string") {
      const next = attributed(merge(withoutSettings(layers, gone)), path, new Set(gone.map(idOf))).find(
        (each) => each.path.join("\n") === path.join("\n"),
      )?.setting;
      if (!next || effective.has(idOf(next)) || shapeOf(next.path) !== shapeOf(winner.path)) break;
      gone.push(next);
    }
    return gone.slice(1);
  }
  return values.map((each) => ({
    ...each,
    overrode: each.setting && hiddenShapes.has(shapeOf(each.setting.path)) ? overridden(each.path, each.setting) : [],
  }));
}
