// The demo's workloads, and the clients that call them.
import dgram from "node:dgram";
import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import * as grpc from "@grpc/grpc-js";

const HOST = "127.0.0.1";
const PATIENCE_MS = 3000;
const METHOD = "/demo.Orders/Count";
const bytes = (text: string) => Buffer.from(text);

type Stop = () => unknown;

async function listening(server: net.Server, port: number): Promise<Stop> {
  await once(server.listen(port, HOST), "listening");
  return () => server.close();
}

/** `/slow` takes a second. */
export const httpServer = (port: number, answer: string): Promise<Stop> =>
  listening(
    http.createServer((request, response) =>
      setTimeout(() => response.end(answer), request.url === "/slow" ? 1000 : 0),
    ),
    port,
  );

export const tcpServer = (port: number, answer: string): Promise<Stop> =>
  listening(
    net.createServer((socket) => socket.on("error", () => {}).once("data", () => socket.end(answer))),
    port,
  );

export async function udpServer(port: number, answer: string): Promise<Stop> {
  const socket = dgram.createSocket("udp4").on("message", (_, from) => socket.send(answer, from.port, from.address));
  await once(socket.bind(port, HOST), "listening");
  return () => socket.close();
}

export async function grpcServer(port: number): Promise<Stop> {
  const server = new grpc.Server();
  const count: grpc.handleUnaryCall<string, string> = (_, respond) => respond(null, "3 orders");
  server.register(METHOD, count, bytes, String, "unary");
  await new Promise((resolve, reject) =>
    server.bindAsync(`${HOST}:${port}`, grpc.ServerCredentials.createInsecure(), (error) =>
      error ? reject(error) : resolve(port),
    ),
  );
  return () => server.forceShutdown();
}

export async function httpGet(port: number, path: string): Promise<string> {
  const response = await fetch(`http://${HOST}:${port}${path}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
  return `${response.status} ${await response.text()}`;
}

export function grpcCall(port: number): Promise<string> {
  const client = new grpc.Client(`${HOST}:${port}`, grpc.credentials.createInsecure(), { "grpc.enable_http_proxy": 0 });
  return new Promise<string>((resolve, reject) => {
    client.makeUnaryRequest(METHOD, bytes, String, "all", { deadline: Date.now() + PATIENCE_MS }, (error, answer) =>
      error ? reject(error) : resolve(answer ?? ""),
    );
  }).finally(() => client.close());
}

async function firstAnswer(socket: net.Socket | dgram.Socket, event: string): Promise<string> {
  const [answer] = await once(socket, event, { signal: AbortSignal.timeout(PATIENCE_MS) });
  return String(answer);
}

export function tcpCall(port: number): Promise<string> {
  const socket = net.connect(port, HOST);
  socket.write("PING");
  return firstAnswer(socket, "data").finally(() => socket.destroy());
}

export function udpCall(port: number): Promise<string> {
  const socket = dgram.createSocket("udp4");
  socket.send("PING", port, HOST);
  return firstAnswer(socket, "message").finally(() => socket.close());
}

/** That many ports that nothing is using. */
export async function freePorts(count: number): Promise<number[]> {
  const servers = Array.from({ length: count }, () => net.createServer().listen(0, HOST));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const ports = servers.map((server) => (server.address() as net.AddressInfo).port);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return ports;
}
