// What the control plane is and how it stands. Only `/` and `/_resources` are Kuma's routes.
import { randomUUID } from "node:crypto";
import { createRequire } from "node:module";
import { hostname } from "node:os";
import { Hono, type MiddlewareHandler } from "hono";
import { NackError } from "../../control-plane/index.ts";
import { withoutKeys } from "../../inspect/redact.ts";
import { serviceRows } from "../../inspect/service-rows.ts";
import { quoted } from "../../model/diagnostic.ts";
import type { ApiContext } from "../context.ts";
import { ApiError, invalidParameter } from "../errors.ts";
import { apiKinds, describedKind } from "../kinds.ts";
import { DEFAULT_WAIT_SECONDS, MAX_WAIT_SECONDS } from "../limits.ts";
import { page } from "../pages.ts";
import { RecentWrites } from "../recent-writes.ts";

/** Kuma's clients refuse any other product, and go by the version whose API this is. */
const SPOKEN = { product: "Kuma", version: "2.14.0" };

/** kumactl asks for the index without its token, when a control plane is added to it. */
export const indexForStrangers =
  (guard: MiddlewareHandler): MiddlewareHandler =>
  async (c, next) => {
    try {
      return await guard(c, next);
    } catch (error) {
      const asksForIndex = c.req.method === "GET" && c.req.path === "/" && !c.req.header("authorization");
      if (asksForIndex && error instanceof ApiError && error.status === 401) return c.json(SPOKEN);
      throw error;
    }
  };

const { version }: { version: string } = createRequire(import.meta.url)("../../../package.json");

const NAMED_AT_MOST = 10;
const NOT_FOUND = new Set<unknown>(["no-proxy", "no-outbound", "not-dataplane"]);
const PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8";

export async function aboutProxy(answer: Promise<unknown>): Promise<Response> {
  try {
    return Response.json(withoutKeys(await answer));
  } catch (error) {
    if (error instanceof Error && "code" in error && NOT_FOUND.has(error.code))
      throw new ApiError(404, error.message, [], { code: error.code });
    throw error;
  }
}

async function acknowledged({ plane, internals }: ApiContext, revision: number, seconds: number, left: AbortSignal) {
  const stop = new AbortController();
  const abort = () => stop.abort();
  const timer = setTimeout(abort, seconds * 1000);
  left.addEventListener("abort", abort);
  try {
    await plane.acknowledged(revision, { signal: stop.signal });
  } catch (error) {
    if (error instanceof NackError) {
      const { proxy, type, resources, sources, message } = error;
      throw new ApiError(409, message, [], { code: "nack", nack: { proxy, type, resources, sources } });
    }
    if (!stop.signal.aborted) throw new ApiError(503, "the control plane is shutting down");
    const behind = internals.behind(revision);
    const more = behind.length > NAMED_AT_MOST ? ` and ${behind.length - NAMED_AT_MOST} more` : "";
    const names = behind.slice(0, NAMED_AT_MOST).join(", ") + more;
    throw new ApiError(
      504,
      `after ${seconds} s, revision ${revision} is not yet acknowledged by ${names || "every proxy"}`,
      [],
      { code: "timeout" },
    );
  } finally {
    clearTimeout(timer);
    left.removeEventListener("abort", abort);
  }
}

export function operationRoutes(context: ApiContext): Hono {
  const { plane, internals, basePath } = context;
  const instanceId = randomUUID();
  const app = new Hono();
  const writes = new RecentWrites(context);
  app.use(writes.remember);
  app.get("/", (c) =>
    c.json({
      ...SPOKEN,
      hostname: hostname(),
      instanceId,
      clusterId: "",
      gui: `${basePath}/gui`,
      meshloom: { version, revision: plane.revision },
    }),
  );
  app.get("/metrics", async (c) => c.body(await plane.metrics(), 200, { "content-type": PROMETHEUS_TEXT }));
  app.get("/_resources", (c) =>
    c.json({ resources: apiKinds(internals).map((kind) => describedKind(internals, kind)) }),
  );
  app.get("/_services", () => Response.json(withoutKeys({ services: internals.store.meshes().flatMap(serviceRows) })));
  app.get("/_diagnostics", () => Response.json(withoutKeys({ diagnostics: plane.diagnostics() })));
  app.get("/_proxies", ({ req }) => Response.json(withoutKeys(page(req, plane.proxies(), (each) => each))));
  app.get("/_proxies/offline", (c) => c.json(page(c.req, plane.offlineProxies(), (each) => each)));
  app.get("/_proxies/:id/render", ({ req }) =>
    aboutProxy(internals.render(req.param("id"), { zone: req.query("zone"), grpc: req.queries("grpc") })),
  );
  app.get("/_proxies/:id/explain", ({ req }) =>
    aboutProxy(plane.explain(req.param("id"), { to: req.query("to"), zone: req.query("zone") })),
  );
  app.get("/_revisions/:revision/acknowledged", async (c) => {
    const [revision, timeout] = [c.req.param("revision"), c.req.query("timeout") ?? String(DEFAULT_WAIT_SECONDS)];
    if (!(Number(timeout) > 0 && Number(timeout) <= MAX_WAIT_SECONDS))
      throw invalidParameter("timeout", `${quoted(timeout)} is out of range; write seconds, up to ${MAX_WAIT_SECONDS}`);
    if (!/^\d+$/.test(revision) || Number(revision) > plane.revision)
      throw new ApiError(404, `revision ${quoted(revision)} does not exist; the newest is ${plane.revision}`);
    await acknowledged(context, Number(revision), Number(timeout), c.req.raw.signal);
    const offline = await writes.offlineAffectedBy(Number(revision));
    return c.json({ revision: Number(revision), ...(offline.length > 0 && { offline }) });
  });
  return app;
}
