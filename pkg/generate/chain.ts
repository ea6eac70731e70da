import { sameItems } from "../envoy/lists.ts";
import type { Cell } from "./memo.ts";
import { pieceCell, type Piece } from "./piece.ts";
import type { Need } from "./recipe.ts";
import type { Scope } from "./scope.ts";

/** Pieces that each need just the next, such as a listener, its routes, cluster and endpoints. Proxies hold them as one. */
export type Chain = readonly Piece[];

/** Its needs start chains of their own. What a degraded piece needs depends on the proxy's last good version. */
export const forks = ({ built, needs }: Piece): boolean => needs.length > 1 || built?.degraded === true;

export function chainCell(scope: Scope, first: Need): Cell<Chain> {
  if (!first.chain || first.chain.dropped) first.chain = sharedCell(scope, first);
  return first.chain as Cell<Chain>;
}

function sharedCell(scope: Scope, first: Need): Cell<Chain> {
  const from = (need: Need | undefined, before: Chain): Chain => {
    const piece = need && scope.workshop.memo.read(pieceCell(scope, need));
    if (!piece || before.includes(piece)) return before;
    return from(forks(piece) ? undefined : piece.needs[0], before.concat(piece));
  };
  return scope.cell(`chain ${first.profile.key} ${first.recipe.key}`, () => from(first, []), sameItems);
}
