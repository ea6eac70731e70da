import { distance } from "fastest-levenshtein";
import { boundary } from "../util/lists.ts";

/** The candidate that `name` is most likely a misspelling of. */
export function nearestName(name: string, candidates: Iterable<string>): string | undefined {
  const wanted = name.toLowerCase().slice(0, 256);
  let best: string | undefined;
  let bestDistance = Math.max(2, Math.floor(wanted.length / 3)) + 1;
  for (const candidate of candidates) {
    const lower = candidate.toLowerCase();
    const away = lower.startsWith(`${wanted}.`) ? 1 : distance(wanted, lower);
    if (away < bestDistance || (away === bestDistance && best !== undefined && candidate < best))
      [best, bestDistance] = [candidate, away];
  }
  return best;
}

/** `did you mean "x"?`, or else the fallback advice. */
export function suggestion(name: string, candidates: Iterable<string>, fallback: string): string {
  const nearest = nearestName(name, candidates);
  return nearest === undefined ? fallback : `did you mean ${JSON.stringify(nearest)}?`;
}

const NEIGHBOURS = 8;
const backwards = (name: string) => name.split("").toReversed().join("");

/** The names around the place where this one would be in the sorted list. */
function neighbours(sorted: readonly string[], name: string): string[] {
  const at = boundary(sorted, (each) => each < name);
  return sorted.slice(Math.max(0, at - NEIGHBOURS), at + NEIGHBOURS);
}

/**
 * Gives a few candidates for each name, so that many misspellings among many names do not each compare with all.
 * A slip leaves the start or the end of a name intact, so what was meant sorts near it, read forwards or backwards.
 * If any candidate starts with the name, one that does is among those given.
 */
export function shortlister(candidates: Iterable<string>): (name: string) => string[] {
  const forward = [...new Set(candidates)].toSorted();
  if (forward.length <= 4 * NEIGHBOURS) return () => forward;
  const backward = forward.map(backwards).toSorted();
  return (name) =>
    [...new Set([name, name.toLowerCase()])].flatMap((spelling) => [
      ...neighbours(forward, spelling),
      ...neighbours(backward, backwards(spelling)).map(backwards),
    ]);
}
