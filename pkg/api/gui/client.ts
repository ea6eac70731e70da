const PATIENCE_MS = 15_000;

/** The browser asked for an operator's token when the page was opened, and that is no longer accepted. */
export class TokenNeeded extends Error {}

/** Asks for one kind of data. While that stays the same, it is not sent again, and the answer is the same object. */
export function reader<T>(path: string): (query: Record<string, string>) => Promise<T> {
  let last: { tag: string; value: T } | undefined;
  return async (query) => {
    const held = last;
    const response = await fetch(new URL(`../${path}?${new URLSearchParams(query).toString()}`, import.meta.url), {
      headers: held ? { "if-none-match": held.tag } : {},
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    if (response.status === 304 && held) return held.value;
    if (response.status === 401 || response.status === 403) throw new TokenNeeded();
    if (!response.ok) throw new Error(`the control plane answered ${response.status}`);
    last = { tag: response.headers.get("etag") ?? "", value: await response.json() };
    return last.value;
  };
}
