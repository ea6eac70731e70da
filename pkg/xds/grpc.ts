import { once } from "node:events";
import { createServer } from "node:net";
import { createServer as createTlsServer } from "node:tls";
import { Server, ServerCredentials, type MethodDefinition } from "@grpc/grpc-js";
import { joinedAddress, requiredHostAndPort } from "../envoy/bootstrap.ts";
import { Arrivals } from "./access/arrivals.ts";
import { Connections } from "./access/connections.ts";
import type { TlsPair, WatchedTls } from "./access/tls-files.ts";
import type { XdsLimits } from "./limits.ts";

const STREAMS_ON_A_GUARDED_CONNECTION = 100;

// The kernel finds a host that has vanished, at no cost to us. Pinging 2,000 proxies this often would take 2% of a core.
const PROBE_AFTER_MS = 15_000;

const same = (bytes: Buffer) => bytes;

/** A streaming method whose messages stay bytes, so that what is encoded once can be sent to many. */
export function rawMethod(path: string): MethodDefinition<Buffer, Buffer> {
  return {
    path,
    requestStream: true,
    responseStream: true,
    requestSerialize: same,
    requestDeserialize: same,
    responseSerialize: same,
    responseDeserialize: same,
  };
}

export interface Listening {
  address: string;
  connections: Connections;
  refuseNew(): void;
  close(graceMs: number): Promise<void>;
}

/** A gRPC server on sockets that we accept ourselves, which is the only way to drop a peer that reads nothing. */
export async function listening(
  address: string,
  { limits, tls, guarded }: { limits: XdsLimits; tls: WatchedTls | undefined; guarded: boolean },
  register: (server: Server) => void,
): Promise<Listening> {
  const { host, port } = requiredHostAndPort(address);
  const grpc = new Server({
    "grpc.max_receive_message_length": limits.maxRequestBytes,
    "grpc.keepalive_time_ms": limits.keepaliveMs,
    "grpc.keepalive_timeout_ms": limits.keepaliveMs,
    "grpc.enable_channelz": 0,
    ...(guarded && { "grpc.max_concurrent_streams": STREAMS_ON_A_GUARDED_CONNECTION }),
  });
  register(grpc);
  const injector = grpc.createConnectionInjector(ServerCredentials.createInsecure());
  const connections = new Connections(guarded ? limits : undefined);
  const context = (pair: TlsPair) => ({ ...pair, minVersion: "TLSv1.2" as const });
  const secure =
    tls &&
    createTlsServer({ ...context(tls.current), ALPNProtocols: ["h2"] }, (socket) => {
      connections.secured(socket);
      injector.injectConnection(socket);
    });
  tls?.onChange((pair) => secure?.setSecureContext(context(pair)));
  const arrivals = new Arrivals((socket) => secure?.emit("connection", socket) ?? injector.injectConnection(socket));
  const server = createServer({ noDelay: true, keepAlive: true, keepAliveInitialDelay: PROBE_AFTER_MS }, (socket) => {
    connections.add(socket);
    arrivals.add(socket);
  });
  try {
    await once(server.listen({ host, port, backlog: 4096 }), "listening");
  } catch (error) {
    grpc.forceShutdown();
    tls?.close();
    throw new Error(`cannot listen on ${address}: ${error instanceof Error ? error.message : String(error)}`, {
      cause: error,
    });
  }
  const bound = server.address();
  const closed = new Promise((resolve) => server.on("close", resolve));
  // Such as running out of file descriptors: the client retries, and the host's process must live.
  server.on("error", () => {});

  return {
    address: joinedAddress(host, typeof bound === "object" && bound ? bound.port : port),
    connections,
    refuseNew() {
      server.close();
      arrivals.dropAll();
    },
    async close(graceMs) {
      tls?.close();
      const force = () => {
        grpc.forceShutdown();
        connections.dropAll();
      };
      const timer = setTimeout(force, Math.max(graceMs, 0));
      grpc.tryShutdown(() => {});
      await closed;
      clearTimeout(timer);
      force();
    },
  };
}
