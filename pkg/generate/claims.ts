import { perType, type ResourceType } from "../envoy/types.ts";
import { compareText } from "../model/diagnostic.ts";
import type { Piece } from "./piece.ts";

const versionOf = ({ built }: Piece) => built?.resource?.version ?? "";
const strongestFirst = (a: Piece, b: Piece) =>
  Number(b.added ?? false) - Number(a.added ?? false) || compareText(versionOf(a), versionOf(b));

/**
 * One proxy's pieces, by their resources' names. A name has several claims while one piece replaces another,
 * where chains share a piece, and where a plugin adds its own. Those are counted.
 */
export class Claims {
  readonly #byName = perType(() => new Map<string, Piece | Map<Piece, number>>());

  of(type: ResourceType, name: string): Piece[] {
    const claims = this.#byName[type].get(name);
    return claims instanceof Map ? [...claims.keys()] : claims ? [claims] : [];
  }

  /** The piece whose resource is served under the name. */
  winner(type: ResourceType, name: string): Piece | undefined {
    const claims = this.#byName[type].get(name);
    return claims instanceof Map ? [...claims.keys()].toSorted(strongestFirst)[0] : claims;
  }

  /** Takes one claim on the name away, or adds one, or both. */
  swap(type: ResourceType, name: string, out: Piece | undefined, into: Piece | undefined): void {
    const names = this.#byName[type];
    const claims = names.get(name);
    let only = into;
    if (claims && claims !== out) {
      const counts = claims instanceof Map ? claims : new Map([[claims, 1]]);
      if (into) counts.set(into, (counts.get(into) ?? 0) + 1);
      if (out) counts.set(out, counts.get(out)! - 1);
      if (out && counts.get(out) === 0) counts.delete(out);
      const [[first, count] = []] = counts;
      if (counts.size > 1 || count !== 1) return void names.set(name, counts);
      only = first;
    }
    if (only) names.set(name, only);
    else names.delete(name);
  }
}
