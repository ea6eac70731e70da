// Short ways to write a MeshMetric, and an agent to serve it.
import { startAgent } from "./agent.ts";
import { policy } from "./resources.ts";

/** For a Dataplane that is already defined. */
export async function agentFor(name: string, xds: string, ...flags: string[]) {
  const agent = startAgent(xds, undefined, ["--proxy", `default.${name}`, ...flags]);
  await agent.ready();
  return agent;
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
