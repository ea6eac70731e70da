// Makes one valid exposition of several, whose metrics may have the same names.
import { append } from "../../util/lists.ts";
import { sampleNames, type Family } from "./exposition.ts";
import type { StoredFamily } from "./spool.ts";

type Head = Pick<Family, "name" | "type">;

const idOf = ({ name, type }: Head) => `${name} ${type}`;

/** A sample's name can belong to only one family, of one type. Returns the prefix that makes the family's names free. */
function claim(owners: Map<string, string>, family: Head): string {
  const [id, names] = [idOf(family), sampleNames(family)];
  if (names.some((name) => (owners.get(name) ?? id) !== id))
    return `exported_${claim(owners, { name: `exported_${family.name}`, type: family.type })}`;
  for (const name of names) owners.set(name, id);
  return "";
}

function groupBy<Item>(items: readonly Item[], keyOf: (item: Item) => string): Map<string, Item[]> {
  const groups = new Map<string, Item[]>();
  for (const item of items) append(groups, keyOf(item), item);
  return groups;
}

/** The format wants all of a metric's samples together, wherever they came from. */
export async function* joinFamilies(
  envoy: AsyncIterable<Family>,
  applications: readonly StoredFamily[],
): AsyncGenerator<Family> {
  const owners = new Map<string, string>();
  const named = (family: Family): Family => {
    const prefix = claim(owners, family);
    return prefix === ""
      ? family
      : { ...family, name: prefix + family.name, lines: family.lines.map((line) => prefix + line) };
  };
  function* take(groups: Map<string, StoredFamily[]>, id: string) {
    for (const family of groups.get(id) ?? []) yield named(family.read());
    groups.delete(id);
  }

  const waiting = groupBy(applications, idOf);
  let last = "";
  for await (const family of envoy) {
    if (idOf(family) !== last) yield* take(waiting, last);
    last = idOf(family);
    yield named(family);
  }
  yield* take(waiting, last);
  const rest = groupBy([...waiting.values()].flat(), (family) => claim(owners, family) + idOf(family));
  for (const id of rest.keys()) yield* take(rest, id);
}
