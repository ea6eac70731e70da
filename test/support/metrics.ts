// Short ways to write a MeshMetric, and an agent to serve it.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { onTestFailed, onTestFinished } from "vitest";
import { ENVOY } from "./envoy.ts";
import { get, HOST, nextPort } from "./network.ts";
import { ROOT } from "./project.ts";
import { policy } from "./resources.ts";
import { until } from "./wait.ts";

/** For a Dataplane that is already defined. It returns once Envoy has its first configuration. */
export async function agentFor(name: string, xds: string, ...flags: string[]) {
  const adminPort = nextPort();
  const ours = `--proxy default.${name} --xds ${xds} --admin ${HOST}:${adminPort} --readiness ${HOST}:${nextPort()}`;
  const args = ["agent", ...`${ours} --concurrency 1 --drain-time 0`.split(" "), "--envoy", ENVOY, ...flags];
  const child = spawn(process.execPath, [join(ROOT, "dist/cli/main.js"), ...args]);
  const exited = once(child, "exit");
  let log = "";
  child.stderr.on("data", (text) => (log += text));
  onTestFailed(() => console.error(`the agent of ${name} said:\n${log.slice(-3000)}`));
  onTestFinished(async () => {
    // The second signal has it stop without waiting for the control plane.
    child.kill("SIGTERM");
    child.kill("SIGINT");
    await exited;
  });
  await until(async () => (await get(adminPort, "/ready")).status === 200);
  return { child, adminPort, log: () => log };
}

export const meshMetric = (conf: object, name = "metrics", targetRef?: object) =>
  policy("MeshMetric", name, { targetRef, default: conf });

export const prometheus = (port: number, fields: object = {}) => ({
  type: "Prometheus",
  prometheus: { port, ...fields },
});

export const openTelemetry = (fields: object) => ({
  type: "OpenTelemetry",
  openTelemetry: { refreshInterval: "1s", ...fields },
});

export const backendRef = (name: string) => ({
  backendRef: { kind: "MeshOpenTelemetryBackend", labels: { "kuma.io/display-name": name } },
});

export const otelBackend = (name: string, spec: object) => ({ type: "MeshOpenTelemetryBackend", name, spec });
