// The command's own server for the API.
import type { ControlPlane } from "../control-plane/index.ts";
import { needsTokens, type AccessOptions } from "../control-plane/internals.ts";
import { requiredHostAndPort } from "../envoy/bootstrap.ts";
import { checkExposure, isLoopback } from "../xds/access/loopback.ts";
import { watchedTls } from "../xds/access/tls-files.ts";
import { silentLogger, type Logger } from "../xds/logger.ts";
import { createApi, guardedApi, type Api } from "./api.ts";
import { createApp } from "./app.ts";
import type { Phase } from "./context.ts";
import { ApiError } from "./errors.ts";
import { everyone, loopbackHostOnly, sameOrigin } from "./guards.ts";
import { ListenError, listenHttp } from "./listen.ts";
import { healthRoutes } from "./routes/health.ts";

interface ApiServerOptions extends AccessOptions {
  /** `host:port`. Port 0 takes a free one. */
  listen: string;
  logger?: Logger | undefined;
}

interface ApiServer {
  readonly address: string;
  /** Until this, it answers only the health checks. */
  serve(plane: ControlPlane): void;
  /** It is no longer ready, but still answers. */
  drain(): void;
  close(): Promise<void>;
}

/** Starts before the control plane does, so that a long load is not taken for a hang. */
export async function startedApi(options: ApiServerOptions): Promise<ApiServer> {
  const { listen, insecure, logger = silentLogger } = options;
  const { host } = requiredHostAndPort(listen);
  const authenticated = needsTokens(options);
  checkExposure(listen, { tls: options.tls !== undefined, authenticated, insecure });
  const tls = options.tls && (await watchedTls(options.tls, logger));
  let phase: Phase = "loading";
  let api: Api | undefined;

  const app = createApp({ logger, isClosed: () => false });
  if (isLoopback(host)) app.use(loopbackHostOnly);
  app.use(sameOrigin);
  app.route(
    "/",
    healthRoutes(() => phase),
  );
  app.all("*", ({ req }) => {
    if (!api) throw new ApiError(503, "the control plane is still loading; try again");
    return api.fetch(req.raw);
  });

  const server = await listenHttp(app, { listen, tls, logger, what: "the API", flag: "--api" });
  const { address } = server;
  logger.info({ api: address }, "the API is listening");
  if (!isLoopback(host) && !(tls && authenticated))
    logger.warn({ api: address }, "the API is insecure: others on the network can change the mesh");

  return {
    address,
    serve(plane) {
      // Unlike a host's server, this one knows where it listens, and has checked that above.
      api = authenticated
        ? createApi(plane, { requireTokens: true })
        : guardedApi(plane, "", everyone(isLoopback(host)));
      if (phase === "loading") phase = "ready";
    },
    drain() {
      phase = "draining";
    },
    close() {
      phase = "draining";
      return server.close();
    },
  };
}

/** For an address that the user did not choose, and that another control plane may have. */
export const apiIfFree = (options: ApiServerOptions): Promise<ApiServer | undefined> =>
  startedApi(options).catch((error: unknown) => {
    if (!(error instanceof ListenError)) throw error;
    options.logger?.warn({ reason: error.message }, "carrying on without the HTTP API");
    return undefined;
  });
