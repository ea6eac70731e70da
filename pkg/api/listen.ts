import { once } from "node:events";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import type { Socket } from "node:net";
import { getRequestListener } from "@hono/node-server";
import type { Hono } from "hono";
import { joinedAddress, requiredHostAndPort } from "../envoy/bootstrap.ts";
import { errorText } from "../model/diagnostic.ts";
import type { WatchedTls } from "../xds/access/tls-files.ts";
import type { Logger } from "../xds/logger.ts";

interface ListenOptions {
  listen: string;
  /** It is closed with the server. */
  tls: WatchedTls | undefined;
  logger: Logger;
  /** For messages: what is served, and the flag that says where. */
  what: string;
  flag: string;
}

export interface HttpServer {
  readonly address: string;
  close(): Promise<void>;
}

const CLOSE_GRACE_MS = 2000;

export class ListenError extends Error {}

export async function listenHttp(app: Hono, { listen, tls, logger, what, flag }: ListenOptions): Promise<HttpServer> {
  const { host, port } = requiredHostAndPort(listen);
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
    throw new ListenError(
      `cannot serve ${what} on ${listen}: ${errorText(error)}; choose another address with ${flag}`,
    );
  });
  server.on("error", (error) => logger.error({ err: error }, `cannot accept a connection to ${what}`));
  const bound = server.address();
  return {
    address: joinedAddress(host, typeof bound === "object" && bound ? bound.port : port),
    async close() {
      tls?.close();
      const deadline = setTimeout(() => sockets.forEach((socket) => socket.destroy()), CLOSE_GRACE_MS);
      await new Promise((resolve) => server.close(resolve));
      clearTimeout(deadline);
    },
  };
}
