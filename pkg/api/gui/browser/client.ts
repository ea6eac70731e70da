const PATIENCE_MS = 15_000;

/** The control plane answered, but not with the data. The message is for the status line. */
export class Refusal extends Error {}

/** The browser asked for an operator's token when the page was opened, and that is no longer accepted. */
export class TokenNeeded extends Refusal {}

/** The address names a mesh that the control plane does not have. */
export class MeshMissing extends Refusal {
  readonly meshes: string[];

  constructor(meshes: string[]) {
    super("No such mesh");
    this.meshes = meshes;
  }
}

/** Asks for one kind of data. While that stays the same, it is not sent again, and the value is the same object. */
export function reader<T>(path: string): (query: Record<string, string>) => Promise<{ value: T; headers: Headers }> {
  let last: { tag: string; value: T } | undefined;
  return async (query) => {
    const held = last;
    const response = await fetch(new URL(`../${path}?${new URLSearchParams(query).toString()}`, import.meta.url), {
      headers: held ? { "if-none-match": held.tag } : {},
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    const { status, headers } = response;
    if (status === 304 && held) return { value: held.value, headers };
    if (status === 401 || status === 403) throw new TokenNeeded("Locked");
    if (status === 404) throw new MeshMissing((await response.json()).meshes);
    if (!response.ok) throw new Refusal(`Error ${status}`);
    last = { tag: headers.get("etag") ?? "", value: await response.json() };
    return { value: last.value, headers };
  };
}
