import { perType, type ResourceType } from "../envoy/types.ts";
import { compareText } from "../model/diagnostic.ts";
import type { Piece } from "./piece.ts";

const versionOf = ({ built }: Piece) => built?.resource?.version ?? "";
const strongestFirst = (a: Piece, b: Piece) =>
  Number(b.added ?? false) - Number(a.added ?? false) || compareText(versionOf(a), versionOf(b));

/** The pieces that claim one name, each with how often: chains may share a piece, and a plugin may add its own. */
class Rivals {
  readonly #counts = new Map<Piece, number>();

  get winner(): Piece {
    return [...this.#counts.keys()].toSorted(strongestFirst)[0]!;
  }

  count(piece: Piece, by: 1 | -1): this {
    const count = (this.#counts.get(piece) ?? 0) + by;
    if (count > 0) this.#counts.set(piece, count);
    else this.#counts.delete(piece);
    return this;
  }
}

export interface Claims {
  /** The piece whose resource is served under each name. */
  readonly winners: Record<ResourceType, Map<string, Piece>>;
  /** By `claimKey`, for the names with several claims, if there are any. */
  readonly contested: ReadonlyMap<string, Rivals> | undefined;
}

export const claimKey = ({ type, name }: { type: ResourceType; name: string }): string => `${type} ${name}`;

export function claimsOf(holders: Iterable<{ readonly pieces: readonly Piece[] }>): Claims {
  const winners = perType(() => new Map<string, Piece>());
  let contested: Map<string, Rivals> | undefined;
  for (const { pieces } of holders) {
    for (const piece of pieces) {
      const resource = piece.built?.resource;
      if (!resource) continue;
      const other = winners[resource.type].get(resource.name);
      if (!other || strongestFirst(piece, other) < 0) winners[resource.type].set(resource.name, piece);
      if (!other) continue;
      const key = claimKey(resource);
      contested ??= new Map();
      contested.set(key, (contested.get(key) ?? new Rivals().count(other, 1)).count(piece, 1));
    }
  }
  return { winners, contested };
}
