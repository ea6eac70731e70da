import { once } from "node:events";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import type { Socket } from "node:net";
import { getRequestListener } from "@hono/node-server";
import { Hono } from "hono";
import { needsTokens, type AccessOptions } from "../control-plane/access.ts";
import { joinedAddress, requiredHostAndPort } from "../envoy/bootstrap.ts";
import { errorText, quoted } from "../model/diagnostic.ts";
import { checkExposure, isLoopback } from "../xds/access/loopback.ts";
import { watchedTls } from "../xds/access/tls-files.ts";
import { silentLogger, type Logger } from "../xds/logger.ts";
import type { ApiContext, Phase } from "./context.ts";
import { ApiError } from "./errors.ts";
import { operatorsOnly, sameSite } from "./guards.ts";
import { guiRoutes } from "./routes/gui.ts";
import { healthRoutes } from "./routes/health.ts";
import { inspectRoutes } from "./routes/inspect.ts";
import { metricsRoutes } from "./routes/metrics.ts";
import { operationRoutes } from "./routes/operations.ts";
import { resourceRoutes } from "./routes/resources.ts";

export interface ApiOptions extends AccessOptions {
  /** `host:port`. Port 0 takes a free one. */
  listen: string;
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
const routes = [metricsRoutes, guiRoutes, operationRoutes, inspectRoutes, resourceRoutes];

const CLOSE_GRACE_MS = 2000;

class ListenError extends Error {}

/** Starts before the control plane does, so that a long load is not taken for a hang. */
export async function startedApi(options: ApiOptions): Promise<ApiServer> {
  const { listen, insecure, logger = silentLogger } = options;
  const { host, port } = requiredHostAndPort(listen);
  const authenticated = needsTokens(options);
  checkExposure(listen, { tls: options.tls !== undefined, authenticated, insecure });
  const tls = options.tls && (await watchedTls(options.tls, logger));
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
    if (authenticated) app.use(operatorsOnly(context.engine.records.tokens));
    for (const routesOf of routes) app.route("/", routesOf(context));
    return app;
  }

  let app = application();
  const answer = getRequestListener((request, bindings) => app.fetch(request, bindings), {
    overrideGlobalObjects: false,
  });
  const secure = tls && createTlsServer(tls.current);
  tls?.onChange((pair) => secure?.setSecureContext(pair));
  const server = secure ?? createServer();
  // Its own list leaves out a connection that never finishes the TLS handshake.
  const sockets = new Set<Socket>();
  server.on("connection", (socket: Socket) => sockets.add(socket.once("close", () => sockets.delete(socket))));
  server.on("request", (request, response) => void answer(request, response));
  await once(server.listen(port, host), "listening").catch((error: unknown) => {
    tls?.close();
    throw new ListenError(`cannot serve the API on ${listen}: ${errorText(error)}; choose another address with --api`);
  });
  server.on("error", (error) => logger.error({ err: error }, "cannot accept an API connection"));
  const bound = server.address();
  const address = joinedAddress(host, typeof bound === "object" && bound ? bound.port : port);
  logger.info({ api: address }, "the API is listening");
  if (!isLoopback(host) && !(tls && authenticated))
    logger.warn({ api: address }, "the API is insecure: others on the network can change the mesh");

  return {
    address,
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
      tls?.close();
      const deadline = setTimeout(() => sockets.forEach((socket) => socket.destroy()), CLOSE_GRACE_MS);
      await new Promise((resolve) => server.close(resolve));
      clearTimeout(deadline);
    },
  };
}

/** For an address that the user did not choose, and that another control plane may have. */
export const apiIfFree = (options: ApiOptions): Promise<ApiServer | undefined> =>
  startedApi(options).catch((error: unknown) => {
    if (!(error instanceof ListenError)) throw error;
    options.logger?.warn({ reason: error.message }, "carrying on without the HTTP API");
    return undefined;
  });
