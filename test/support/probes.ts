// Small servers and calls on the hosts of `namespaces.ts`. Each server answers with its name and what it was sent.
import { once } from "node:events";
import net from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import type { Host } from "./namespaces.ts";

export const tcpEcho = (host: Host, name: string, port: number, address?: string) =>
  host.listen(
    net.createServer((socket) => socket.on("data", (data) => socket.write(`${name}:${String(data)}`))),
    port,
    address,
  );

export async function udpEcho(host: Host, name: string, port: number, address?: string) {
  const socket = await host.bind(port, address);
  const received: string[] = [];
  socket.on("message", (data, from) => {
    received.push(String(data));
    socket.send(`${name}:${String(data)}`, from.port, from.address);
  });
  return { socket, received };
}

/** The answer to one message on an open connection, or "closed". */
export const say = (socket: net.Socket, text = "hi") =>
  new Promise<string>((resolve) => {
    const closed = () => resolve("closed");
    if (socket.destroyed) return closed();
    socket.once("close", closed).once("data", (data) => {
      socket.off("close", closed);
      resolve(String(data));
    });
    socket.write(text);
  });

/** The answer on a new connection, or "closed" if there is none to be had. */
export async function tcpCall(from: Host, port: number, to: string, options: Partial<net.TcpNetConnectOpts> = {}) {
  const socket = await from.connect(port, to, options).catch(() => undefined);
  return socket ? say(socket).finally(() => socket.destroy()) : "closed";
}

/** The answer to one datagram, or "closed" if none comes in time from where it was sent to. */
export async function udpCall(from: Host, port: number, to: string, { text = "hi", waitMs = 500 } = {}) {
  const socket = await from.bind(0, to.includes(":") ? "::" : "0.0.0.0");
  socket.send(text, port, to);
  const answer = once(socket, "message").then(([data, peer]) =>
    peer.address === to && peer.port === port ? String(data) : `an answer from ${peer.address}:${peer.port}`,
  );
  return Promise.race([answer, sleep(waitMs, "closed")]).finally(() => socket.close());
}
