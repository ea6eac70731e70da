// A proxyless gRPC client that proxyless.ts drives: a call for each line of input, a line of output for each answer.
// It is a process of its own because gRPC reads the bootstrap once, and keeps one stream for all its targets.
import { createInterface } from "node:readline";
import * as grpc from "@grpc/grpc-js";
import { register } from "@grpc/grpc-js-xds";

register();
const clients = new Map();
for await (const line of createInterface(process.stdin)) {
  const { id, target, method, metadata } = JSON.parse(line);
  if (!clients.has(target)) clients.set(target, new grpc.Client(target, grpc.credentials.createInsecure()));
  const headers = grpc.Metadata.fromHttp2Headers(metadata);
  const respond = (error, text) =>
    console.log(JSON.stringify({ id, code: error?.code ?? 0, text: error?.details ?? text }));
  clients.get(target).makeUnaryRequest(method, (text) => Buffer.from(text), String, "hi", headers, respond);
}
process.exit();
