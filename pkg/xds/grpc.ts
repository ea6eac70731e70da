import { once } from "node:events";
import { createServer, type Socket } from "node:net";
import { Server, ServerCredentials, type MethodDefinition } from "@grpc/grpc-js";
import { joinedAddress, requiredHostAndPort } from "../envoy/bootstrap.ts";
import type { XdsLimits } from "./limits.ts";

const same = (bytes: Buffer) => bytes;

/** A method whose messages stay bytes, so that what is encoded once can be sent to many. */
export function rawMethod(path: string, streaming: boolean): MethodDefinition<Buffer, Buffer> {
  return {
    path,
    requestStream: streaming,
    responseStream: streaming,
    requestSerialize: same,
    requestDeserialize: same,
    responseSerialize: same,
    responseDeserialize: same,
  };
}

export interface Listening {
  address: string;
  /** Closes the connection of a peer, named as `call.getPeer()` names it. */
  disconnect(peer: string): void;
  refuseNew(): void;
  close(graceMs: number): Promise<void>;
}

/** A gRPC server on sockets that we accept ourselves, which is the only way to drop a peer that reads nothing. */
export async function listening(
  address: string,
  limits: XdsLimits,
  register: (server: Server) => void,
): Promise<Listening> {
  const { host, port } = requiredHostAndPort(address);
  const grpc = new Server({
    "grpc.max_receive_message_length": limits.maxRequestBytes,
    "grpc.keepalive_time_ms": limits.keepaliveMs,
    "grpc.keepalive_timeout_ms": limits.keepaliveMs,
    "grpc.enable_channelz": 0,
  });
  register(grpc);
  const injector = grpc.createConnectionInjector(ServerCredentials.createInsecure());
  const sockets = new Map<string, Socket>();
  const server = createServer({ noDelay: true }, (socket) => {
    const peer = `${socket.remoteAddress}:${socket.remotePort}`;
    sockets.set(peer, socket);
    socket.on("close", () => sockets.delete(peer));
    injector.injectConnection(socket);
  });
  try {
    await once(server.listen({ host, port, backlog: 4096 }), "listening");
  } catch (error) {
    grpc.forceShutdown();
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
    disconnect: (peer) => sockets.get(peer)?.destroy(),
    refuseNew: () => server.close(),
    async close(graceMs) {
      const force = () => {
        grpc.forceShutdown();
        for (const socket of sockets.values()) socket.destroy();
      };
      const timer = setTimeout(force, Math.max(graceMs, 0));
      grpc.tryShutdown(() => {});
      await closed;
      clearTimeout(timer);
      force();
    },
  };
}
