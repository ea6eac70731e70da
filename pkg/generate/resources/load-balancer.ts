// Builders for a load balancer's resources: one listener, cluster and assignment for each Service, transport and port.
import { portId, serviceId, type Endpoint } from "../../context/types.ts";
import { NO_AFFINITY, zonalTargets } from "../../context/zonal.ts";
import { adsSource, socketAddress, TCP_PROXY, typed } from "../../envoy/builders.ts";
import type { Listener, Message } from "../../envoy/types.ts";
import type { Cidr } from "../../model/addresses.ts";
import { resourceKey } from "../../model/resource.ts";
import type { FrontendPlan } from "../plan/types.ts";
import type { Scope } from "../scope.ts";
import type { ResourceBuilder } from "./builder.ts";
import { ALL_TO_FIRST_PRIORITY, assignmentDraft, clusterDraft, statPrefixOf, udpListenerDraft } from "./drafts.ts";

type LbEndpoint = Message<"envoy.config.endpoint.v3.LbEndpoint">;

// Envoy's default of 1,024 also counts UDP sessions.
const NO_LIMIT = 2 ** 31 - 1;

/** Never from the backend type, so that a change of type leaves the remaining ports alone. */
const nameOf = ({ service, transport, port }: FrontendPlan) => `lb_${service}_${transport.toLowerCase()}_${port}`;

const common = (scope: Scope, { service }: FrontendPlan): Pick<ResourceBuilder, "source"> => ({
  source: resourceKey({ kind: "Service", mesh: scope.mesh, name: service }),
});

function endpointsBuilder(scope: Scope, frontend: FrontendPlan, zone?: string): ResourceBuilder<"endpoints"> {
  const id = serviceId("MeshService", frontend.service);
  return {
    ...common(scope, frontend),
    key: `lb-endpoints ${nameOf(frontend)} ${JSON.stringify(zone)}`,
    type: "endpoints",
    forClass: (proxyClass) => endpointsBuilder(scope, frontend, scope.get("affinities", id) && proxyClass.zone),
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

function clusterBuilder(scope: Scope, frontend: FrontendPlan): ResourceBuilder<"clusters"> {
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
    needs: () => [endpointsBuilder(scope, frontend)],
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

export function frontendBuilder(scope: Scope, frontend: FrontendPlan): ResourceBuilder<"listeners"> {
  const { addresses, sourceRanges } = frontend;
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
    needs: () => [clusterBuilder(scope, frontend)],
  };
}
