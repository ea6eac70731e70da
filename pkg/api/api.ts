import type { Hono, MiddlewareHandler } from "hono";
import type { ControlPlane } from "../control-plane/index.ts";
import { internalsOf } from "../control-plane/internals.ts";
import { quoted } from "../model/diagnostic.ts";
import { createApp } from "./app.ts";
import type { ApiContext } from "./context.ts";
import { ApiError } from "./errors.ts";
import { authorized, isRead, localCallersOr, operatorsOnly, sameOrigin } from "./guards.ts";
import { guiRoutes } from "./routes/gui.ts";
import { healthRoutes } from "./routes/health.ts";
import { hostnameRoutes } from "./routes/hostnames.ts";
import { insightRoutes } from "./routes/insights.ts";
import { inspectRoutes } from "./routes/inspect.ts";
import { indexForStrangers, operationRoutes } from "./routes/operations.ts";
import { resourceRoutes } from "./routes/resources.ts";
import { scrapeTargetRoutes } from "./routes/scrape-targets.ts";
import { tokenRoutes } from "./routes/tokens.ts";

export interface ApiOptions {
  /** Where it is mounted, such as `/mesh`. Requests must still have it in their URLs. */
  basePath?: string | undefined;
  /**
   * Decides who may do what, in place of tokens. It must not read the body. Without it, a request takes an operator's
   * token, unless it is for localhost, nothing but loopback has reached this process, and proxies need no credentials.
   */
  authorize?: ((request: Request) => "read" | "write" | false | Promise<"read" | "write" | false>) | undefined;
  /** Every request takes an operator's token, even if proxies need none. */
  requireTokens?: boolean | undefined;
}

export interface Api {
  /** Answers any request, with 404 if it is outside `basePath`. It needs no `this`. */
  readonly fetch: (request: Request) => Promise<Response>;
}

/** In order: the resources' paths match nearly anything, so they come last. */
const routes: ((context: ApiContext) => Hono)[] = [
  guiRoutes,
  operationRoutes,
  scrapeTargetRoutes,
  tokenRoutes,
  insightRoutes,
  inspectRoutes,
  hostnameRoutes,
  resourceRoutes,
];

function checkedBasePath(basePath: string): string {
  if (typeof basePath !== "string" || !/^(\/(?!\.\.?(\/|$))[\w.~@-]+)*\/?$/.test(basePath))
    throw new TypeError(
      `basePath is ${quoted(basePath)}; write a path of letters, digits and "_.~@-", such as "/mesh"`,
    );
  return basePath.replace(/\/$/, "");
}

/**
 * The HTTP API and the page, for a server of your own. It listens nowhere, and needs no closing.
 *
 * @example
 * const api = createApi(plane, { basePath: "/mesh", authorize: (request) => (isAdmin(request) ? "write" : false) });
 * app.all("/mesh/*", (c) => api.fetch(c.req.raw));
 */
export function createApi(plane: ControlPlane, { basePath = "", authorize, requireTokens }: ApiOptions = {}): Api {
  const internals = internalsOf(plane);
  if (authorize !== undefined && typeof authorize !== "function")
    throw new TypeError(`authorize is ${quoted(authorize)}; give a function, such as () => "read"`);
  if (authorize && requireTokens)
    throw new TypeError("authorize decides in place of tokens; remove it or requireTokens");
  const operators = operatorsOnly(internals.tokens);
  const byDefault = requireTokens || internals.isGuarded ? operators : localCallersOr(operators);
  return guardedApi(
    plane,
    basePath,
    authorize ? authorized(authorize, internals.logger) : indexForStrangers(byDefault),
  );
}

/** @internal Hono is not installed with us, so the package's types must not mention it. */
export function guardedApi(plane: ControlPlane, basePath: string, guard: MiddlewareHandler): Api {
  const internals = internalsOf(plane);
  const context = { plane, internals, basePath: checkedBasePath(basePath) };
  const app = createApp(internals, context.basePath);
  app.use(sameOrigin);
  app.route(
    "/",
    healthRoutes(() => (internals.isClosed() ? "draining" : "ready")),
  );
  app.use(guard);
  app.use(({ req }, next) => {
    if (internals.isClosed() && !isRead(req)) throw new ApiError(503, "the control plane is shutting down");
    return next();
  });
  for (const routesOf of routes) app.route("/", routesOf(context));
  return { fetch: async (request) => app.fetch(request) };
}
