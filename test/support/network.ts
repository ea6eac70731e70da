// Loopback servers and clients. Each server stops when its test ends.
import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import * as grpc from "@grpc/grpc-js";
import { onTestFinished } from "vitest";

/** On Linux each test process has a loopback address of its own, so that no two compete for a port. */
export const HOST =
  process.platform === "linux"
    ? `127.${16 + ((process.pid >> 16) & 63)}.${(process.pid >> 8) & 255}.${process.pid & 255 || 1}`
    : "127.0.0.1";

// Below the ephemeral range, so that no outgoing connection takes one first.
let lastPort = 10_000 + (process.pid % 100) * 200;
export const nextPort = () => ++lastPort;

async function started(server: net.Server, port: number) {
  const sockets = new Set<net.Socket>();
  server.on("connection", (socket) => {
    sockets.add(socket);
    socket.on("close", () => sockets.delete(socket)).on("error", () => {});
  });
  await once(server.listen(port, HOST), "listening");
  const stop = () => {
    server.close();
    for (const socket of sockets) socket.destroy();
  };
  onTestFinished(stop);
  return { port, stop, sockets };
}

/** Answers with its name, unless given a handler. `requests` lists what it was asked. */
export async function httpBackend(name: string, handler?: http.RequestListener, port = nextPort()) {
  const requests: http.IncomingMessage[] = [];
  const server = http.createServer({ keepAliveTimeout: 0 }, (request, response) => {
    requests.push(request);
    if (handler) handler(request, response);
    else response.end(name);
  });
  return { name, server, requests, ...(await started(server, port)) };
}

/** Answers each chunk with `<name>:<chunk>`. */
export async function tcpBackend(name: string, port = nextPort()) {
  return {
    name,
    ...(await started(
      net.createServer((socket) => socket.on("data", (data) => socket.write(`${name}:${String(data)}`))),
      port,
    )),
  };
}

const bytesOf = (text: string) => Buffer.from(text);
const asText = {
  requestStream: false,
  responseStream: false,
  requestSerialize: bytesOf,
  requestDeserialize: String,
  responseSerialize: bytesOf,
  responseDeserialize: String,
};
export const ECHO = { say: { ...asText, path: "/test.Echo/Say" } } as unknown as grpc.ServiceDefinition;

/** A unary method of plain text, which answers with the backend's name unless given a handler. */
export async function grpcBackend(
  name: string,
  handler: grpc.handleUnaryCall<string, string> = (_, respond) => respond(null, name),
  port = nextPort(),
) {
  const server = new grpc.Server();
  server.addService(ECHO, { say: handler });
  await new Promise((resolve, reject) =>
    server.bindAsync(`${HOST}:${port}`, grpc.ServerCredentials.createInsecure(), (error) =>
      error ? reject(error) : resolve(port),
    ),
  );
  onTestFinished(() => server.forceShutdown());
  return { name, port, server };
}

export function grpcClient(target: string, options: grpc.ClientOptions = {}) {
  const client = new grpc.Client(target, grpc.credentials.createInsecure(), options);
  onTestFinished(() => client.close());
  return (text = "hi", metadata = new grpc.Metadata()) =>
    new Promise<string>((resolve, reject) => {
      const respond = (error: Error | null, answer?: string) => (error ? reject(error) : resolve(answer ?? ""));
      client.makeUnaryRequest(
        "/test.Echo/Say",
        bytesOf,
        String,
        text,
        metadata,
        { deadline: Date.now() + 20_000 },
        respond,
      );
    });
}

export interface Answer {
  status: number;
  body: string;
  headers: http.IncomingHttpHeaders;
}

/** One request, on a connection of its own unless given an agent. */
export function get(port: number, path = "/", options: http.RequestOptions = {}): Promise<Answer> {
  return new Promise((resolve, reject) => {
    const request = http.request(
      { host: HOST, port, path, agent: false, signal: AbortSignal.timeout(30_000), ...options },
      (response) => {
        let body = "";
        response.on("data", (chunk) => (body += chunk)).on("error", reject);
        response.on("end", () => resolve({ status: response.statusCode ?? 0, body, headers: response.headers }));
      },
    );
    request.on("error", reject).end();
  });
}

/** A connection that stays open. `say` rejects if it closes instead of answering. */
export async function tcpConnection(port: number, host = HOST, localAddress?: string) {
  const socket = net.connect({ port, host, localAddress });
  onTestFinished(() => void socket.destroy());
  await once(socket, "connect");
  socket.on("error", () => {});
  const say = (text: string) =>
    new Promise<string>((resolve, reject) => {
      const closed = () => reject(new Error("the connection closed"));
      if (socket.destroyed) return closed();
      socket.once("close", closed).once("data", (data) => {
        socket.off("close", closed);
        resolve(String(data));
      });
      socket.write(text);
    });
  return { socket, say };
}

export async function tcpSay(port: number, text = "hi", host = HOST, localAddress?: string) {
  const { socket, say } = await tcpConnection(port, host, localAddress);
  return say(text).finally(() => socket.destroy());
}

/** How often each result came from `times` calls, made one after another. */
export async function tally(times: number, call: () => Promise<string | number>) {
  const counts: Record<string, number> = {};
  for (let done = 0; done < times; done++) {
    const result = await call();
    counts[result] = (counts[result] ?? 0) + 1;
  }
  return counts;
}
