// The reference folder's rules of comparison.
import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";

// Not the product's parser, so that a fault in that one does not cancel out.
const NANOSECONDS = { ns: 1, us: 1e3, µs: 1e3, ms: 1e6, s: 1e9, m: 6e10, h: 3.6e12 };
const DURATION_PART = /([\d.]+)(ns|us|µs|ms|s|m|h)/g;

function canonicalText(text: string): string {
  if (text === "" || text.replaceAll(DURATION_PART, "") !== "") return text;
  const parts = Array.from(text.matchAll(DURATION_PART), ([, number, unit]) => Number(number) * NANOSECONDS[unit]);
  return `${Math.round(parts.reduce((sum, part) => sum + part)) / 1e9}s`;
}

/** Absent, `null`, `[]` and `{}` all become `undefined`, and durations become seconds. */
function canonical(value) {
  if (typeof value === "string") return canonicalText(value);
  if (typeof value !== "object" || value === null) return value ?? undefined;
  if (Array.isArray(value)) return value.length === 0 ? undefined : value.map(canonical);
  const entries = Object.entries(value)
    .map(([key, item]) => [key, canonical(item)])
    .filter(([, item]) => item !== undefined);
  return entries.length === 0 ? undefined : Object.fromEntries(entries);
}

export function assertAlike(actual, expected, what: string): void {
  const [ours, theirs] = [canonical(actual), canonical(expected)];
  assert.ok(
    isDeepStrictEqual(ours, theirs),
    `${what}: got ${JSON.stringify(ours)}, expected ${JSON.stringify(theirs)}`,
  );
}

/** Every key and value at any depth. */
export function deepEntries(value): [string, any][] {
  if (typeof value !== "object" || value === null) return [];
  return Object.entries(value).flatMap((entry) => [entry, ...deepEntries(entry[1])]);
}

/** Every combination of the tags' values, with each key also left out. */
export function tagCombinations(pairs: [string, string][]): Record<string, string>[] {
  let combinations = [{}];
  for (const key of new Set(pairs.map(([name]) => name))) {
    const values = [...new Set(pairs.filter(([name]) => name === key).map(([, value]) => value))];
    combinations = combinations.flatMap((tags) => [tags, ...values.map((value) => ({ ...tags, [key]: value }))]);
  }
  return combinations;
}

/** Checks a lookup against Kuma's table, in which a set of tags gets the first row whose terms all hold. */
export function assertTable(rows, writtenTags: [string, string][], lookUp, what: string): void {
  const table = (rows ?? []).map(({ Subset, Conf }) => ({ terms: Subset ?? [], conf: Conf }));
  const listed = table.flatMap(({ terms }) => terms.map(({ Key, Value }) => [Key, Value]));
  for (const tags of tagCombinations([...writtenTags, ...listed])) {
    const row = table.find(({ terms }) => terms.every(({ Key, Value, Not }) => (tags[Key] === Value) !== Boolean(Not)));
    assertAlike(lookUp(tags), row?.conf, `${what} for ${JSON.stringify(tags)}`);
  }
}
