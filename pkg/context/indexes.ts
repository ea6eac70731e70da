import type { Labels } from "../model/fields.ts";
import type { Reader } from "./state.ts";

/** Index terms for each pair, and one that everything in the family has, for an empty selector to use. */
export const terms = (family: string, labels: Labels): string[] => [
  family,
  ...Object.entries(labels).map(([key, value]) => term(family, key, value)),
];

export const term = (family: string, key: string, value: string): string => `${family} ${key}=${value}`;

export const indexed = (reader: Reader, key: string): Iterable<string> => reader.get("index", key) ?? [];

/** The term that the fewest things are filed under. Whatever has all the terms is among those. */
export function rarest(reader: Reader, candidates: readonly string[]): string {
  const size = (key: string) => reader.peek("index", key)?.size ?? 0;
  return candidates.reduce((best, key) => (size(key) < size(best) ? key : best));
}

/** Terms for a selector: its pairs, or the whole family if it has none. */
export function selectorTerms(family: string, labels: Labels): string[] {
  const all = terms(family, labels);
  return all.length > 1 ? all.slice(1) : all;
}

/** How a resource is filed in the index. */
export interface Filing {
  readonly item: string;
  /** The terms that it is to be filed under now. */
  readonly terms: readonly string[];
  /** Any that it may have been filed under, if the choice depends on what else there was. */
  readonly possible?: readonly string[];
}
