// Small Envoy resources, and a server to publish them on.
import { expect, onTestFinished } from "vitest";
import { HTTP_MANAGER, httpManagerConfig, TCP_PROXY } from "../../pkg/envoy/builders.ts";
import type { ResourceType } from "../../pkg/envoy/types.ts";
import {
  adsSource,
  createXdsServer,
  socketAddress,
  typed,
  type Cluster,
  type ClusterLoadAssignment,
  type Listener,
  type RouteConfiguration,
  type Secret,
  type XdsEvents,
  type XdsResources,
  type XdsServerOptions,
} from "../../pkg/xds/index.ts";
import { adsClient, type AdsClient, type AdsClientOptions } from "../support/ads-client.ts";
import { startEnvoy, type EnvoyOptions, type Mode } from "../support/envoy.ts";
import { HOST } from "../support/network.ts";
import { recordingLogger } from "../support/plane.ts";

export const NODE = "node";

export const cluster = (name: string, seconds = 1): Cluster => ({
  name,
  type: "EDS",
  connectTimeout: `${seconds}s`,
  // With no timeout, a cluster that is not sent its endpoints warms for ever, where a test will notice.
  edsClusterConfig: { edsConfig: { ...adsSource(), initialFetchTimeout: "0s" } },
});

export const assignment = (clusterName: string, ...ports: number[]): ClusterLoadAssignment => ({
  clusterName,
  endpoints: [{ lbEndpoints: ports.map((port) => ({ endpoint: { address: socketAddress(HOST, port) } })) }],
});

export const route = (name: string, to: string): RouteConfiguration => ({
  name,
  virtualHosts: [{ name, domains: ["*"], routes: [{ match: { prefix: "/" }, route: { cluster: to } }] }],
});

export const secret = (name: string, text = "hush"): Secret => ({
  name,
  genericSecret: { secret: { inlineString: text } },
});

export const tcpChain = (to: string) => ({
  filters: [{ name: "tcp", typedConfig: typed(TCP_PROXY, { statPrefix: "tcp", cluster: to }) }],
});

export const tcpListener = (name: string, port: number, to: string): Listener => ({
  name,
  address: socketAddress(HOST, port),
  filterChains: [tcpChain(to)],
});

export const httpListener = (name: string, port: number, routes: string): Listener => ({
  name,
  address: socketAddress(HOST, port),
  filterChains: [{ filters: [{ name: "http", typedConfig: typed(HTTP_MANAGER, httpManagerConfig(name, routes)) }] }],
});

/** A cluster and an assignment for each name. */
export const services = (ports: Record<string, number>) => ({
  clusters: Object.keys(ports).map((name) => cluster(name)),
  endpoints: Object.entries(ports).map(([name, port]) => assignment(name, port)),
});

/** A server that closes when the test ends, with what is given published for `NODE`. */
export async function startXds(
  mode: Mode,
  initial?: XdsResources,
  { listen = `${HOST}:0`, ...options }: XdsServerOptions & { listen?: string } = {},
) {
  const logger = recordingLogger();
  const server = createXdsServer({ logger, ...options });
  const nacks: XdsEvents["nack"][] = [];
  const acks: ResourceType[] = [];
  server.on("nack", (nack) => nacks.push(nack));
  server.on("ack", ({ type }) => acks.push(type));
  onTestFinished(async () => {
    await server.close();
    expect(logger.lines.filter(({ message }) => message.includes("internal error"))).toEqual([]);
  });
  let current = initial ?? {};
  /** Replaces the types given, and keeps the others. */
  const publish = (resources: XdsResources) => server.publish(NODE, (current = { ...current, ...resources }));
  const acknowledged = (revision: number) => server.acknowledged(revision, { signal: AbortSignal.timeout(30_000) });
  if (initial) publish({});
  const xds = await server.listen(listen);
  let probes = 0;

  return {
    server,
    xds,
    nacks,
    acks,
    logs: logger.lines,
    publish,
    acknowledged,
    apply: (resources: XdsResources) => acknowledged(publish(resources)),
    connect: (more: Partial<AdsClientOptions> = {}) => adsClient({ xds, mode, node: NODE, ...more }),
    envoy: (more: Partial<EnvoyOptions> = {}) => startEnvoy({ id: NODE, xds, mode, ...more }),
    /** Proves that nothing is on its way: the next messages are the answers to two requests made now. */
    expectSilence: async (client: AdsClient) => {
      // Two, since types that are sent after secrets could follow the first answer.
      probes++;
      for (const name of [`probe-${probes}a`, `probe-${probes}b`]) {
        publish({ secrets: [...(current.secrets ?? []), secret(name)] });
        client.subscribe("secrets", [name]);
        expect(await client.accept()).toMatchObject({ type: "secrets", names: [name] });
      }
    },
  };
}

export const namesHeld = ({ held }: AdsClient) =>
  Object.fromEntries(
    (["clusters", "endpoints", "secrets", "listeners", "routes"] as const).map((type) => [
      type,
      [...held[type].keys()].toSorted(),
    ]),
  );
