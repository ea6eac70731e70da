// Backends that answer TCP and UDP on loopback addresses of their own, as pods do.
import dgram from "node:dgram";
import { once } from "node:events";
import net from "node:net";
import { onTestFinished } from "vitest";

/** Linux answers on all of 127.0.0.0/8. Each test process takes its own /24, apart from those of `HOST`. */
export const loopback = (last: number) => `127.${128 + ((process.pid >> 8) & 63)}.${process.pid & 255}.${last}`;

const udpSocket = (address: string) => dgram.createSocket(address.includes(":") ? "udp6" : "udp4");

/** Over UDP it answers `<name> <the sender's port> <bytes received>`; the port shows whether a session was kept. */
export async function pod(name: string, address: string, tcpPort: number, udpPort = tcpPort) {
  const counts = { tcp: 0, udp: 0 };
  const sockets = new Set<net.Socket>();
  const tcp = net.createServer((socket) => {
    counts.tcp++;
    sockets.add(socket);
    socket.on("data", (data) => socket.write(`${name}:${String(data)}`)).on("error", () => {});
  });
  const udp = udpSocket(address).on("message", (data, from) => {
    counts.udp++;
    udp.send(`${name} ${from.port} ${data.length}`, from.port, from.address);
  });
  await Promise.all([once(tcp.listen(tcpPort, address), "listening"), once(udp.bind(udpPort, address), "listening")]);
  onTestFinished(() => {
    udp.close();
    tcp.close();
    for (const socket of sockets) socket.destroy();
  });
  return { name, address, counts };
}

/** One client socket. `say` gives nothing if no answer comes in time. */
export async function udpFlow(host: string, port: number, from?: string) {
  const socket = udpSocket(host);
  onTestFinished(() => void socket.close());
  await once(socket.bind(0, from), "listening");
  return async (data: string | Buffer = "hi", patienceMs = 5000) => {
    const answer = once(socket, "message", { signal: AbortSignal.timeout(patienceMs) });
    socket.send(data, port, host);
    return answer.then(
      ([message]) => String(message),
      () => undefined,
    );
  };
}
