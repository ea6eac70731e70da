// Loopback collectors of logs and spans.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import net from "node:net";
import * as grpc from "@grpc/grpc-js";
import { onTestFinished } from "vitest";
import { folderWith } from "./folder.ts";
import { HOST, httpBackend, nextPort } from "./network.ts";

const linesOf = (text: string) => text.split("\n").slice(0, -1);

export function logFile() {
  const path = folderWith().path("access.log");
  return {
    lines: () => linesOf(readFileSync(path, "utf8")),
    backend: (format?: object) => ({ type: "File", file: { path, format } }),
  };
}

export async function tcpCollector() {
  const chunks: Buffer[] = [];
  const server = net.createServer((socket) => socket.on("data", (data) => chunks.push(data)).on("error", () => {}));
  const port = nextPort();
  await once(server.listen(port, HOST), "listening");
  onTestFinished(() => void server.close());
  return { address: `${HOST}:${port}`, lines: () => linesOf(Buffer.concat(chunks).toString()) };
}

/** `received` is every request's body as text, in which a binary format's strings can still be found. */
export async function httpCollector() {
  let received = "";
  const { port, requests } = await httpBackend("collector", (request, response) => {
    request.on("data", (data) => (received += data)).on("end", () => response.end("{}"));
  });
  return { url: `http://${HOST}:${port}`, requests, received: () => received };
}

export async function otlpCollector() {
  const received = { logs: "", trace: "" };
  const server = new grpc.Server();
  for (const [signal, name] of [
    ["logs", "LogsService"],
    ["trace", "TraceService"],
  ] as const) {
    const keep: grpc.handleUnaryCall<string, string> = ({ request }, respond) => {
      received[signal] += request;
      respond(null, "");
    };
    const path = `/opentelemetry.proto.collector.${signal}.v1.${name}/Export`;
    server.register(path, keep, () => Buffer.alloc(0), String, "unary");
  }
  const endpoint = `${HOST}:${nextPort()}`;
  await new Promise((resolve, reject) =>
    server.bindAsync(endpoint, grpc.ServerCredentials.createInsecure(), (error) =>
      error ? reject(error) : resolve(undefined),
    ),
  );
  onTestFinished(() => server.forceShutdown());
  return { endpoint, received };
}
