import { once } from "node:events";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import type { SecureContextOptions } from "node:tls";
import { getRequestListener } from "@hono/node-server";
import { Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import { joinedAddress, requiredHostAndPort } from "../envoy/bootstrap.ts";
import { errorText, quoted } from "../model/diagnostic.ts";
import { silentLogger, type Logger } from "../xds/logger.ts";
import { isLoopback } from "../xds/loopback.ts";
import type { ApiContext, Phase } from "./context.ts";
import { ApiError } from "./errors.ts";
import { operatorsOnly, sameSite, type TokenCheck } from "./guards.ts";
import { inspectRoutes } from "./inspect.ts";
import { guiRoutes } from "./gui.ts";
import { healthRoutes } from "./health.ts";
import { MAX_BODY_BYTES } from "./limits.ts";
import { operationRoutes } from "./operations.ts";
import { metricsRoutes } from "./metrics.ts";
import { resourceRoutes } from "./resources.ts";

export interface ApiOptions {
  /** `host:port`. Port 0 takes a free one. */
  listen: string;
  tls?: SecureContextOptions | undefined;
  /** With this, every route but the health checks needs an operator's token. */
  checkToken?: TokenCheck | undefined;
  /** Serves beyond loopback even without TLS and tokens. */
  insecure?: boolean | undefined;
  logger?: Logger | undefined;
}

export interface ApiServer {
  readonly address: string;
  /** Until this, it answers only the health checks. */
  serve(context: Omit<ApiContext, "closing">): void;
  /** It is no longer ready, but still answers. */
  drain(): void;
  close(): Promise<void>;
}

/** In order: the resources' paths match nearly anything, so they come last. */
const routes = [
  metricsRoutes,
  guiRoutes,
  operationRoutes,
  inspectRoutes,
  resourceRoutes, // Last.
];

const CLOSE_GRACE_MS = 2000;

/** Starts before the control plane does, so that a long load is not taken for a hang. */
export async function startedApi(options: ApiOptions): Promise<ApiServer> {
  const { listen, tls, checkToken, insecure, logger = silentLogger } = options;
  const { host, port } = requiredHostAndPort(listen);
  if (!isLoopback(host) && !insecure && !(tls && checkToken))
    throw new Error(
      `the API at ${listen} would be open to the network; add --tls-cert and --tls-key so that it uses TLS and tokens, or pass --insecure`,
    );
  const closing = new AbortController();
  let phase: Phase = "loading";

  function application(context?: ApiContext): Hono {
    const app = new Hono();
    app.onError((error, { req }) => {
      if (error instanceof ApiError) return error.response();
      logger.error({ err: error, method: req.method, path: req.path }, "cannot answer an API request");
      return new ApiError(500, errorText(error)).response();
    });
    app.notFound(({ req }) =>
      (context
        ? new ApiError(404, `there is no route for ${req.method} ${quoted(req.path)}; check the method and the path`)
        : new ApiError(503, "the control plane is still loading; try again")
      ).response(),
    );
    app.use(sameSite(isLoopback(host)));
    app.route(
      "/",
      healthRoutes(() => phase),
    );
    if (!context) return app;
    if (checkToken) app.use(operatorsOnly(checkToken));
    const tooLarge = new ApiError(413, `the body is larger than ${MAX_BODY_BYTES / 2 ** 20} MiB; send it in parts`);
    app.use(bodyLimit({ maxSize: MAX_BODY_BYTES, onError: () => tooLarge.response() }));
    for (const routesOf of routes) app.route("/", routesOf(context));
    return app;
  }

  let app = application();
  const answer = getRequestListener((request, bindings) => app.fetch(request, bindings), {
    overrideGlobalObjects: false,
  });
  const server = tls ? createTlsServer(tls) : createServer();
  server.on("request", (request, response) => void answer(request, response));
  await once(server.listen(port, host), "listening");
  const bound = server.address();

  return {
    address: joinedAddress(host, typeof bound === "object" && bound ? bound.port : port),
    serve(context) {
      app = application({ ...context, closing: closing.signal });
      if (phase === "loading") phase = "ready";
    },
    drain() {
      phase = "draining";
    },
    async close() {
      phase = "draining";
      closing.abort();
      const deadline = setTimeout(() => server.closeAllConnections(), CLOSE_GRACE_MS);
      await new Promise((resolve) => server.close(resolve));
      clearTimeout(deadline);
    },
  };
}
