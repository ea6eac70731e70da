// The newest result of each plugin's fact, with what it was computed from. The proxies, each preview and each snapshot
// have graphs of their own, and this is how one takes over a result from another instead of computing it again.
import { isDeepStrictEqual } from "node:util";
import { WeakCache } from "../util/weak-cache.ts";
import type { FactPlugin } from "./mesh-context.ts";
import type { MeshState, Rows } from "./state.ts";

/** How many results are kept, for each mesh, that no connected proxy's configuration uses. */
export const UNUSED_FACTS_AT_MOST = 10_000;

/** A fact threw, or could not be computed. The message names it. */
export class FactError extends Error {
  override readonly name = "FactError";
}

export interface Outcome {
  readonly value?: unknown;
  readonly error?: FactError;
}

/** One fact for one key. */
export interface FactQuery {
  readonly id: string;
  readonly fact: FactPlugin;
  readonly key: unknown;
}

/** Something that a fact read, and what it got. */
export type Read =
  | { readonly table: keyof Rows; readonly key: string; readonly row: unknown }
  | { readonly table: keyof Rows; readonly keys: readonly string[] }
  | { readonly query: FactQuery; readonly outcome: Outcome };

export interface SharedResult {
  /** `serial` is that of the state that it was computed in. */
  newest?: { readonly serial: number; readonly reads: readonly Read[]; readonly outcome: Outcome };
}

/** The order of an object's fields counts, since a hook can see it and every replica must give the same bytes. */
export const sameOutcome = (a: Outcome, b: Outcome): boolean =>
  a === b ||
  (a.error?.message === b.error?.message &&
    isDeepStrictEqual(a.value, b.value) &&
    JSON.stringify(a.value) === JSON.stringify(b.value));

class FactResults {
  readonly #byId = new WeakCache<SharedResult>();
  /** Least recently asked for first. */
  readonly #kept = new Set<SharedResult>();

  /** It lasts as long as the caller holds it. */
  shared(id: string): SharedResult {
    return this.#byId.get(id, () => ({}));
  }

  /** Holds a result for a caller that will be gone before the next one asks. */
  keep(shared: SharedResult): void {
    this.#kept.delete(shared);
    this.#kept.add(shared);
    if (this.#kept.size > UNUSED_FACTS_AT_MOST) this.#kept.delete(this.#kept.values().next().value!);
  }
}

const byLineage = new WeakMap<object, FactResults>();

/** The results that a state shares with those before and after it. */
export function factResults({ lineage }: MeshState): FactResults {
  let results = byLineage.get(lineage);
  if (!results) byLineage.set(lineage, (results = new FactResults()));
  return results;
}
