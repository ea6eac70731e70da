import { distance } from "fastest-levenshtein";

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
