// Just enough of an API server to fail in the ways that a real one cannot be made to on demand.
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import http from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { onTestFinished } from "vitest";

const PAGE = 2;
const ROUTE = /^\/(?:api|apis\/[^/]+)\/v\w+\/(?:namespaces\/[^/]+\/)?(\w+)(?:\/([^/]+))?/;
const pluralOf = (kind: string) => `${kind.toLowerCase()}${/(s|sh)$/.test(kind) ? "es" : "s"}`;

export async function mockApi(initial: any[] = []) {
  const objects = new Map<string, any>();
  const history: { plural: string; type: string; object: any }[] = [];
  const watches = new Map<http.ServerResponse, string>();
  const requests: { verb: string; plural: string; name?: string; authorization?: string }[] = [];
  let oldest = 0;

  function record(plural: string, type: string, written: any) {
    const object = { ...written, metadata: { ...written.metadata, resourceVersion: String(history.length + 1) } };
    if (type === "DELETED") objects.delete(`${plural}/${object.metadata.name}`);
    else objects.set(`${plural}/${object.metadata.name}`, object);
    history.push({ plural, type, object });
    for (const [watch, watched] of watches)
      if (watched === plural) watch.write(`${JSON.stringify({ type, object })}\n`);
    return object;
  }

  const api = {
    kubeconfig: "",
    requests,
    /** Returns a status to refuse the request with. */
    intercept: undefined as ((request: (typeof requests)[number]) => number | undefined | void) | undefined,
    /** The Retry-After of a refusal with 429. */
    retryAfterSeconds: 0,
    count: (verb: string, plural: string) =>
      requests.filter((each) => each.verb === verb && each.plural === plural).length,
    get: (plural: string, name: string) => objects.get(`${plural}/${name}`),
    isWatched: (plural: string) => [...watches.values()].includes(plural),
    put: (...written: any[]) => written.map((each) => record(pluralOf(each.kind), "MODIFIED", each)),
    remove: (...gone: any[]) => gone.map((each) => record(pluralOf(each.kind), "DELETED", each)),
    /** The open watches stay open, and say no more. */
    silence: () => watches.clear(),
    /** Breaks every connection, with the given last words on each watch. */
    drop(lastWords = "") {
      for (const watch of watches.keys()) watch.write(lastWords, () => watch.destroy());
      watches.clear();
    },
    compact: () => void (oldest = history.length),
  };

  async function handle(request: http.IncomingMessage, response: http.ServerResponse) {
    const { pathname, searchParams: query } = new URL(request.url!, "http://mock");
    const [, plural, named] = ROUTE.exec(pathname)!;
    const body: any = request.method === "GET" ? undefined : await json(request).catch(() => ({}));
    const name = named ?? body?.metadata?.name;
    const verb = body ? request.method!.toLowerCase() : name ? "get" : query.has("watch") ? "watch" : "list";
    const answer = (status: number, value: object = { message: `mock ${status}` }) =>
      void response.writeHead(status).end(JSON.stringify(value));
    requests.push({ verb, plural, name, authorization: request.headers.authorization });
    const refusal = api.intercept?.(requests.at(-1)!);
    const existing = api.get(plural, name);
    if (refusal === 429) response.setHeader("retry-after", api.retryAfterSeconds);
    if (refusal) return answer(refusal);
    if (verb === "list") {
      const all = [...objects].flatMap(([key, object]) => (key.startsWith(`${plural}/`) ? object : []));
      const [from, resourceVersion] = (query.get("continue") ?? `0 ${history.length}`).split(" ");
      const to = Number(from) + PAGE;
      const items = all.slice(Number(from), to).map(({ kind: _, apiVersion: __, ...item }) => item);
      return answer(200, {
        metadata: { resourceVersion, continue: to < all.length ? `${to} ${resourceVersion}` : "" },
        items,
      });
    }
    if (verb === "watch") {
      const since = Number(query.get("resourceVersion"));
      if (since < oldest) return void response.end(`${JSON.stringify({ type: "ERROR", object: { code: 410 } })}\n`);
      response.on("close", () => watches.delete(response)).flushHeaders();
      for (const event of history.slice(since))
        if (event.plural === plural) response.write(`${JSON.stringify(event)}\n`);
      return void watches.set(response, plural);
    }
    if (verb === "post") return existing ? answer(409) : answer(201, record(plural, "ADDED", body));
    if (!existing) return answer(404);
    if (verb === "get") return answer(200, existing);
    if (body.metadata?.resourceVersion !== existing.metadata.resourceVersion) return answer(409);
    answer(
      200,
      record(plural, "MODIFIED", verb === "put" ? body : { ...existing, ...body, metadata: existing.metadata }),
    );
  }
  const server = http.createServer((request, response) => void handle(request, response));
  await once(server.listen(0, "127.0.0.1"), "listening");

  const dir = mkdtempSync(join(tmpdir(), "meshloom-kubeconfig-"));
  onTestFinished(() => {
    server.close().closeAllConnections();
    rmSync(dir, { recursive: true });
  });
  const cluster = {
    server: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    "insecure-skip-tls-verify": true,
  };
  const config = {
    clusters: [{ name: "mock", cluster }],
    users: [{ name: "mock", user: {} }],
    contexts: [{ name: "mock", context: { cluster: "mock", user: "mock" } }],
    "current-context": "mock",
  };
  writeFileSync((api.kubeconfig = join(dir, "config")), JSON.stringify(config));
  api.put(...initial);
  return api;
}

export type MockApi = Awaited<ReturnType<typeof mockApi>>;
