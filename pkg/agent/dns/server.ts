import { createSocket } from "node:dgram";
import { once, setMaxListeners } from "node:events";
import { createServer, isIPv6, type Socket } from "node:net";
import { pipeline } from "node:stream/promises";
import { framed, messagesIn } from "./framing.ts";
import type { Respond } from "./responder.ts";

const CONNECTIONS_AT_MOST = 128;
const IDLE_MS = 10_000;

/** One query at a time, so that a client which sends many, or reads no answer, holds up only itself. */
async function converse(socket: Socket, respond: Respond, signal: AbortSignal): Promise<void> {
  socket.setTimeout(IDLE_MS, () => socket.destroy());
  async function* replies() {
    for await (const message of messagesIn(socket.iterator({ destroyOnReturn: false }))) {
      const reply = await respond(message, "TCP");
      if (!reply) return;
      yield framed(reply);
    }
  }
  await pipeline(replies, socket, { signal }).catch(() => {});
  socket.destroy();
}

/** Serves DNS over UDP and TCP until the signal aborts. If it cannot have both, it rejects and holds neither. */
export async function serveDns(host: string, port: number, respond: Respond, signal: AbortSignal): Promise<void> {
  const stop = new AbortController();
  const udp = createSocket({ type: isIPv6(host) ? "udp6" : "udp4", signal: stop.signal });
  udp.on("message", (message, peer) => {
    // A reply that cannot be sent is like one that is lost, and the client asks again.
    void respond(message, "UDP")
      .then((reply) => reply && udp.send(reply, peer.port, peer.address, () => {}))
      .catch(() => {});
  });
  setMaxListeners(0, stop.signal);
  const tcp = createServer({ allowHalfOpen: true, noDelay: true }, (each) => void converse(each, respond, stop.signal));
  tcp.maxConnections = CONNECTIONS_AT_MOST;
  try {
    await once(udp.bind(port, host), "listening");
    await once(tcp.listen({ host, port, signal: stop.signal }), "listening");
    signal.throwIfAborted();
  } catch (error) {
    stop.abort();
    throw error;
  }
  // Such as running out of file descriptors, which passes.
  for (const server of [udp, tcp]) server.on("error", () => {});
  signal.addEventListener("abort", () => stop.abort());
}
