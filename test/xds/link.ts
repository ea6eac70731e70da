import { once } from "node:events";
import net from "node:net";
import { onTestFinished } from "vitest";
import { requiredHostAndPort } from "../../pkg/envoy/bootstrap.ts";
import { HOST, nextPort } from "../support/network.ts";

/** A TCP relay in front of a test's own xDS server, which can fail as a network does. */
export async function startLink(xds: string) {
  const sockets = new Set<net.Socket>();
  const link = {
    xds: `${HOST}:${nextPort()}`,
    /** Where new connections go. */
    target: xds,
    /** While this holds for what the client sends, that is lost. */
    loses: (_: Buffer): boolean => false,
    /** Stops passing bytes, and closes nothing. */
    freeze: () => sockets.forEach((socket) => socket.pause()),
    cut: () => sockets.forEach((socket) => socket.destroy()),
  };
  const server = net.createServer({ noDelay: true }, (client) => {
    const upstream = net.connect({ ...requiredHostAndPort(link.target), noDelay: true });
    client.on("data", (bytes) => link.loses(bytes) || upstream.write(bytes));
    upstream.on("data", (bytes) => client.write(bytes));
    for (const socket of [client, upstream]) {
      sockets.add(socket);
      socket.on("error", () => {});
      socket.on("close", () => [client, upstream].forEach((each) => sockets.delete(each.destroy())));
    }
  });
  await once(server.listen(requiredHostAndPort(link.xds)), "listening");
  onTestFinished(() => {
    server.close();
    link.cut();
  });
  return link;
}
