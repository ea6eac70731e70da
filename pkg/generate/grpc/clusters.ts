// Clusters and endpoints as gRPC takes them. The rules are those of gRFCs A27, A32, A37, A42, A48, A50 and A52.
import { isIP } from "node:net";
import { joinedAddress } from "../../envoy/bootstrap.ts";
import { adsSource, httpOptions, typed } from "../../envoy/builders.ts";
import type { Cluster, ClusterLoadAssignment, Message } from "../../envoy/types.ts";
import type { Losses } from "./fields.ts";

type Group = Message<"envoy.config.endpoint.v3.LocalityLbEndpoints">;
type LbEndpoint = Message<"envoy.config.endpoint.v3.LbEndpoint">;

/** A resource that a translated one cannot do without. */
export type Companion = { type: "clusters"; value: Cluster } | { type: "endpoints"; value: ClusterLoadAssignment };

/** The field of the loss that several host names suffer. */
export const HOST_NAMES = "balancing between host names";

const POLICIES = "envoy.extensions.load_balancing_policies";

// Plugins put back Envoy's own default without a user asking for it.
const ENVOY_PANIC_THRESHOLD = 50;

const byPriority = ({ endpoints = [] }: ClusterLoadAssignment) =>
  endpoints.toSorted((a, b) => (a.priority ?? 0) - (b.priority ?? 0));

function socketOf({ endpoint }: LbEndpoint): { host: string; text: string } {
  const { address: host = "", portValue = 0 } = endpoint?.address?.socketAddress ?? {};
  return { host, text: joinedAddress(host, portValue) };
}

/** gRPC wants each address and each locality once, a weight on every locality, and no gap in the priorities. */
export function grpcAssignment(assignment: ClusterLoadAssignment, losses: Losses): ClusterLoadAssignment {
  const kept = losses.kept(assignment, {
    clusterName: "keep",
    policy: { dropOverloads: "keep", overprovisioningFactor: "drop" },
    endpoints: {
      locality: "keep",
      priority: "keep",
      loadBalancingWeight: "keep",
      lbEndpoints: {
        endpoint: { address: { socketAddress: { address: "keep", portValue: "keep" } } },
        healthStatus: "keep",
        loadBalancingWeight: "keep",
        metadata: "drop",
      },
    },
  });
  const seen = new Set<string>();
  const priorities = new Map<number, number>();
  const groups = new Map<
    string,
    Required<Pick<Group, "locality" | "priority" | "loadBalancingWeight" | "lbEndpoints">>
  >();
  for (const { locality = {}, priority: written = 0, loadBalancingWeight, lbEndpoints = [] } of byPriority(kept)) {
    const usable = lbEndpoints.filter((endpoint) => {
      const { host, text } = socketOf(endpoint);
      if (isIP(host) === 0) losses.add("address", host);
      return isIP(host) !== 0 && !seen.has(text) && seen.add(text);
    });
    if (usable.length === 0) continue;
    const priority = priorities.get(written) ?? priorities.size;
    priorities.set(written, priority);
    const key = JSON.stringify([priority, locality]);
    const group = groups.get(key) ?? { locality, priority, loadBalancingWeight: 0, lbEndpoints: [] };
    group.loadBalancingWeight += loadBalancingWeight ?? usable.length;
    group.lbEndpoints = [...group.lbEndpoints, ...usable];
    groups.set(key, group);
  }
  const dropOverloads = kept.policy?.dropOverloads;
  return { clusterName: kept.clusterName, endpoints: [...groups.values()], policy: dropOverloads && { dropOverloads } };
}

/** Envoy's older fields for this make grpc-js and gRPC Core reject the cluster. From a list, each takes the first that it knows. */
function leastRequest(choiceCount: number | undefined): Cluster["loadBalancingPolicy"] {
  const entry = (name: string, typedConfig: ReturnType<typeof typed>) => ({
    typedExtensionConfig: { name, typedConfig },
  });
  const policies = [
    entry("least_request", typed(`${POLICIES}.least_request.v3.LeastRequest`, { choiceCount })),
    entry("round_robin", typed(`${POLICIES}.round_robin.v3.RoundRobin`, {})),
  ];
  const byLocality = typed(`${POLICIES}.wrr_locality.v3.WrrLocality`, { endpointPickingPolicy: { policies } });
  return { policies: [entry("wrr_locality", byLocality)] };
}

function balancing(
  { lbPolicy = "ROUND_ROBIN", ringHashLbConfig, leastRequestLbConfig }: Cluster,
  losses: Losses,
): Cluster {
  if (lbPolicy === "LEAST_REQUEST") {
    losses.add("lbPolicy", lbPolicy, "those that lack least request, such as Node's and Python's, use round robin");
    return {
      loadBalancingPolicy: leastRequest(losses.kept(leastRequestLbConfig ?? {}, { choiceCount: "keep" }).choiceCount),
    };
  }
  if (lbPolicy === "RING_HASH" || lbPolicy === "MAGLEV") {
    if (lbPolicy === "MAGLEV") losses.add("lbPolicy", lbPolicy, "they use ring hash instead");
    const sizes = losses.kept(ringHashLbConfig ?? {}, { minimumRingSize: "keep", maximumRingSize: "keep" });
    return { lbPolicy: "RING_HASH", ringHashLbConfig: sizes };
  }
  if (lbPolicy !== "ROUND_ROBIN") losses.add("lbPolicy", lbPolicy, "they use round robin instead");
  return {};
}

/** gRPC resolves one host name for a cluster, so several become a list of clusters that it tries in order. */
function resolvedByDns(
  cluster: Cluster,
  assignment: ClusterLoadAssignment,
  losses: Losses,
  companions: Companion[],
): Cluster {
  const groups = byPriority(assignment);
  const hosts = new Map(
    groups.flatMap(({ lbEndpoints = [] }) => lbEndpoints).map((each) => [socketOf(each).text, each]),
  );
  const children = Array.from(hosts, ([text, { endpoint }]): Cluster => {
    const name = hosts.size > 1 ? `${cluster.name}/${text}` : cluster.name;
    const lbEndpoints = [{ endpoint: { address: endpoint?.address } }];
    return {
      ...cluster,
      name,
      type: "LOGICAL_DNS",
      loadAssignment: { clusterName: name, endpoints: [{ lbEndpoints }] },
    };
  });
  if (children.length === 1 && children[0]) return children[0];
  if (hosts.size > new Set(groups.map(({ priority }) => priority)).size) losses.add(HOST_NAMES, true);
  companions.push(...children.map((value) => ({ type: "clusters" as const, value })));
  const clusters = children.map(({ name = "" }) => name);
  const typedConfig = typed("envoy.extensions.clusters.aggregate.v3.ClusterConfig", { clusters });
  return { name: cluster.name, clusterType: { name: "envoy.clusters.aggregate", typedConfig } };
}

export function grpcCluster(cluster: Cluster, losses: Losses, companions: Companion[]): Cluster {
  const {
    type,
    edsClusterConfig,
    loadAssignment = {},
    ...kept
  } = losses.kept(cluster, {
    name: "keep",
    type: "keep",
    edsClusterConfig: { serviceName: "keep", edsConfig: "drop" },
    loadAssignment: "keep",
    lbPolicy: "drop",
    ringHashLbConfig: "drop",
    leastRequestLbConfig: "drop",
    maglevLbConfig: "drop",
    typedExtensionProtocolOptions: "drop",
    commonLbConfig: { localityWeightedLbConfig: "drop", healthyPanicThreshold: "drop" },
    circuitBreakers: { thresholds: { priority: "keep", maxRequests: "keep", trackRemaining: "drop" } },
    outlierDetection: {
      interval: "keep",
      baseEjectionTime: "keep",
      maxEjectionTime: "keep",
      maxEjectionPercent: "keep",
      enforcingSuccessRate: "keep",
      successRateMinimumHosts: "keep",
      successRateRequestVolume: "keep",
      successRateStdevFactor: "keep",
      enforcingFailurePercentage: "keep",
      failurePercentageThreshold: "keep",
      failurePercentageMinimumHosts: "keep",
      failurePercentageRequestVolume: "keep",
      // gRPC always may eject one, and counts failures of either origin.
      alwaysEjectOneHost: "drop",
      enforcingLocalOriginSuccessRate: "drop",
      enforcingFailurePercentageLocalOrigin: "drop",
    },
  });
  const panic = cluster.commonLbConfig?.healthyPanicThreshold?.value;
  if (panic && panic !== ENVOY_PANIC_THRESHOLD) losses.add("healthyPanicThreshold", panic);
  // The route has the same limit, as its deadline.
  losses.kept(httpOptions(cluster) ?? {}, { commonHttpProtocolOptions: { maxStreamDuration: "drop" } });
  const { commonLbConfig: _, ...common } = { ...kept, ...balancing(cluster, losses) };
  const byDns = type === "STRICT_DNS" || type === "LOGICAL_DNS";
  if (byDns && loadAssignment.endpoints?.some(({ lbEndpoints }) => lbEndpoints?.length))
    return resolvedByDns(common, loadAssignment, losses, companions);
  if (type === "ORIGINAL_DST") losses.add("type", type, "they find no endpoints in it");
  // gRPC has no static clusters.
  if (type !== "EDS")
    companions.push({
      type: "endpoints",
      value: grpcAssignment({ ...loadAssignment, clusterName: cluster.name }, losses),
    });
  return { ...common, type: "EDS", edsClusterConfig: { ...edsClusterConfig, edsConfig: adsSource() } };
}
