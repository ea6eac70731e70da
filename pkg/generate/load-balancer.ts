// A load balancer's configuration: one listener, cluster and assignment for each Service, transport and port.
import type { Balanced } from "../context/balanced.ts";
import { portId, serviceId, type Endpoint } from "../context/types.ts";
import { NO_AFFINITY, zonalTargets } from "../context/zonal.ts";
import { adsSource, socketAddress, TCP_PROXY, typed } from "../envoy/builders.ts";
import type { Listener, Message } from "../envoy/types.ts";
import type { Cidr } from "../model/addresses.ts";
import { compareText, type Finding } from "../model/diagnostic.ts";
import type { LoadBalancerSpec } from "../model/kinds/load-balancer.ts";
import type { Transport } from "../model/protocol.ts";
import { resourceKey, type Resource } from "../model/resource.ts";
import { lackOf, UDP_FEATURE } from "./client.ts";
import { ALL_TO_FIRST_PRIORITY, assignmentDraft, clusterDraft, statPrefixOf, udpListenerDraft } from "./drafts.ts";
import type { Piece } from "./piece.ts";
import type { Client, Profile } from "./profile.ts";
import type { Need, Recipe } from "./recipe.ts";
import type { Scope } from "./scope.ts";

interface Frontend {
  readonly service: string;
  readonly port: number;
  readonly transport: Transport;
}

type LbEndpoint = Message<"envoy.config.endpoint.v3.LbEndpoint">;

// Envoy's default of 1,024 also counts UDP sessions.
const NO_LIMIT = 2 ** 31 - 1;

/** Never from the backend type, so that a change of type leaves the remaining ports alone. */
const nameOf = ({ service, transport, port }: Frontend) => `lb_${service}_${transport.toLowerCase()}_${port}`;

/** Mesh policies select Dataplanes, so none applies here. */
function common(scope: Scope, frontend: Frontend): Pick<Recipe, "source" | "applied" | "hooked"> {
  return {
    source: resourceKey({ kind: "Service", mesh: scope.mesh, name: frontend.service }),
    applied: () => [],
    hooked: () => false,
  };
}

function endpointsRecipe(scope: Scope, frontend: Frontend, zone?: string): Recipe<"endpoints"> {
  const id = serviceId("MeshService", frontend.service);
  return {
    ...common(scope, frontend),
    key: `lb-endpoints ${nameOf(frontend)} ${JSON.stringify(zone)}`,
    type: "endpoints",
    forProfile: (profile) => endpointsRecipe(scope, frontend, scope.get("affinities", id) && profile.zone),
    make() {
      const endpoints = scope.get("endpoints", portId(id, frontend)) ?? [];
      const targets = new Set(zonalTargets(endpoints, zone, scope.get("affinities", id) ?? NO_AFFINITY));
      const records = new Map<LbEndpoint, Endpoint>();
      const draft = assignmentDraft(nameOf(frontend), endpoints, records);
      // One priority, and only flags that change: a UDP session survives a spill, but not a move between priorities.
      for (const [lbEndpoint, endpoint] of records) {
        lbEndpoint.healthStatus = targets.has(endpoint)
          ? "HEALTHY"
          : endpoint.ready
            ? "DEGRADED"
            : endpoint.terminating
              ? "DRAINING"
              : "UNHEALTHY";
        // Hashed without its port, so that a client's TCP and UDP reach the same pod.
        lbEndpoint.metadata = { filterMetadata: { "envoy.lb": { hash_key: endpoint.address } } };
      }
      return { ...draft, policy: { overprovisioningFactor: ALL_TO_FIRST_PRIORITY } };
    },
  };
}

function clusterRecipe(scope: Scope, frontend: Frontend): Recipe<"clusters"> {
  return {
    ...common(scope, frontend),
    key: `lb-cluster ${nameOf(frontend)}`,
    type: "clusters",
    make: () => ({
      ...clusterDraft(nameOf(frontend), "tcp"),
      type: "EDS",
      edsClusterConfig: { edsConfig: adsSource() },
      lbPolicy: scope.get("balanced", frontend.service)?.clientAffinity ? "MAGLEV" : "ROUND_ROBIN",
      circuitBreakers: { thresholds: [{ maxConnections: NO_LIMIT, maxPendingRequests: NO_LIMIT }] },
    }),
    needs: () => [endpointsRecipe(scope, frontend)],
  };
}

function tcpListener(name: string, sourceRanges: readonly Cidr[]): Listener {
  // Other balancers ignore the hash, so with it always there, turning affinity on or off leaves the listener alone.
  const proxy = {
    name: "envoy.filters.network.tcp_proxy",
    typedConfig: typed(TCP_PROXY, { statPrefix: statPrefixOf(name), cluster: name, hashPolicy: [{ sourceIp: {} }] }),
  };
  // Not an RBAC filter, which waits for the client's first bytes: by then a backend that speaks first has answered.
  const sourcePrefixRanges = sourceRanges.map(({ address, bits }) => ({ addressPrefix: address, prefixLen: bits }));
  return {
    filterChains: [
      { filters: [proxy], filterChainMatch: sourceRanges.length > 0 ? { sourcePrefixRanges } : undefined },
    ],
  };
}

function listenerRecipe(
  scope: Scope,
  frontend: Frontend,
  addresses: readonly string[],
  { sourceRanges }: Balanced,
): Recipe<"listeners"> {
  const name = nameOf(frontend);
  return {
    ...common(scope, frontend),
    key: `lb-listener ${name} ${JSON.stringify([addresses, sourceRanges])}`,
    type: "listeners",
    make() {
      const [address, ...others] = addresses.map((each) => ({
        socketAddress: { ...socketAddress(each, frontend.port).socketAddress, protocol: frontend.transport },
      }));
      const body =
        frontend.transport === "UDP" ? udpListenerDraft(name, sourceRanges) : tcpListener(name, sourceRanges);
      return { name, address, additionalAddresses: others.map((each) => ({ address: each })), ...body };
    },
    needs: () => [clusterRecipe(scope, frontend)],
  };
}

export function loadBalancerPiece(scope: Scope, balancer: Resource<LoadBalancerSpec>, client: Client): Piece {
  if (client.kind === "grpc")
    return {
      needs: [],
      findings: [],
      sources: [],
      withheld: "a LoadBalancer is served by Envoy, not by a gRPC client",
    };
  const profile: Profile = {
    key: `lb ${JSON.stringify(client.zone)}`,
    client: client.kind,
    zone: client.zone,
    standings: [],
  };
  const services = [...scope.keys("balanced")]
    .toSorted(compareText)
    .flatMap((name) => scope.get("balanced", name) ?? []);
  const needs: Need[] = [];
  const findings: Finding[] = [];
  const owners = new Map<string, string>();
  for (const service of services.filter(
    ({ loadBalancerClass }) => loadBalancerClass === balancer.spec.loadBalancerClass,
  )) {
    for (const { port, transport } of service.served) {
      const frontend = { service: service.name, port, transport };
      const warn = (code: string, message: string) =>
        findings.push({
          severity: "warning",
          code,
          resource: common(scope, frontend).source,
          path: ["ports"],
          message: `${port}/${transport} is not served ${message}`,
        });
      if (transport === "UDP" && client.missing?.includes(UDP_FEATURE)) {
        warn(
          "missing-feature",
          `by a proxy of ${balancer.name} that lacks ${lackOf(scope.workshop.registry, UDP_FEATURE)}; run a full build of Envoy`,
        );
        continue;
      }
      const addresses = service.addresses.filter((address) => {
        const owner = owners.get(`${address} ${port} ${transport}`);
        if (owner === undefined) owners.set(`${address} ${port} ${transport}`, service.name);
        else
          warn(
            "port-conflict",
            `on ${address}, where the Service ${owner} has it; change the port or the loadBalancerIP`,
          );
        return owner === undefined;
      });
      if (addresses.length > 0) needs.push({ recipe: listenerRecipe(scope, frontend, addresses, service), profile });
    }
  }
  return { needs, findings, sources: [resourceKey(balancer)] };
}
