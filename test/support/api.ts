// A control plane with its HTTP API, in this process, on free ports.
import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { startedApi } from "../../pkg/api/server.ts";
import type { AccessOptions } from "../../pkg/control-plane/access.ts";
import { servedPlane } from "../../pkg/control-plane/control-plane.ts";
import { Engine, type EngineOptions } from "../../pkg/control-plane/engine.ts";
import { HOST } from "./network.ts";

interface Sent extends https.RequestOptions {
  /** Text is sent as it is, and anything else as JSON. */
  body?: unknown;
}

/** Sends `METHOD /path` as written, with no tidying of the path. */
export const apiAt =
  (address: string, always: Sent = {}) =>
  async (line: string, { body, ...options }: Sent = {}) => {
    const [[method, path], [host, port]] = [line.split(" "), address.split(":")];
    const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
      (always.ca ? https : http)
        .request({ host, port, method, path, agent: false, ...always, ...options }, resolve)
        .on("error", reject)
        .end(typeof body === "string" ? body : JSON.stringify(body));
    });
    const [raw, { headers, statusCode: status }] = [await text(response), response];
    return { status, headers, raw, body: headers["content-type"]?.includes("json") ? JSON.parse(raw) : raw };
  };

export async function startApi({
  files = [],
  access,
  ...options
}: EngineOptions & { files?: string[]; access?: AccessOptions } = {}) {
  const engine = new Engine(options);
  await engine.records.open();
  if (files.length > 0) await engine.load(files, true);
  const served = await servedPlane(engine, { listen: `${HOST}:0` }, undefined, access);
  const api = await startedApi({ listen: `${HOST}:0`, ...access });
  api.serve(served.plane);
  const close = () => served.plane.close().then(() => api.close());
  onTestFinished(close);
  return { ...served, api, close, call: apiAt(api.address) };
}
