import { definePolicy, tcpProxies, udpProxies, type Cluster, type Message } from "../../policy/index.ts";
import { affinities, affinityTags, regrouped, type Caller } from "./affinity.ts";
import { conf as schema, type Conf, type HashPolicy } from "./conf.ts";

const ENVOY_MIN_RING_SIZE = 1024;

function balancer({ type, leastRequest = {}, ringHash = {}, maglev = {} }: NonNullable<Conf["loadBalancer"]>): Cluster {
  if (type === "RoundRobin") return { lbPolicy: "ROUND_ROBIN" };
  if (type === "Random") return { lbPolicy: "RANDOM" };
  if (type === "Maglev") return { lbPolicy: "MAGLEV", maglevLbConfig: { tableSize: maglev.tableSize } };
  if (type === "LeastRequest") {
    const { choiceCount, activeRequestBias: bias } = leastRequest;
    const activeRequestBias =
      bias === undefined ? undefined : { defaultValue: bias, runtimeKey: "upstream.least_request.active_request_bias" };
    return { lbPolicy: "LEAST_REQUEST", leastRequestLbConfig: { choiceCount, activeRequestBias } };
  }
  const { hashFunction, minRingSize = ENVOY_MIN_RING_SIZE, maxRingSize } = ringHash;
  return {
    lbPolicy: "RING_HASH",
    ringHashLbConfig: {
      hashFunction: hashFunction === "MurmurHash2" ? "MURMUR_HASH_2" : "XX_HASH",
      // The two may come from different policies, and Envoy rejects a floor above the ceiling.
      minimumRingSize: Math.min(minRingSize, maxRingSize ?? minRingSize),
      maximumRingSize: maxRingSize,
    },
  };
}

/** The older dialect keeps them inside the balancer's own settings. */
function hashPolicies({
  hashPolicies: own,
  loadBalancer: { type, ringHash, maglev } = { type: "RoundRobin" },
}: Conf): HashPolicy[] {
  return own ?? (type === "RingHash" ? ringHash : type === "Maglev" ? maglev : undefined)?.hashPolicies ?? [];
}

function routeHash({
  terminal,
  header,
  cookie,
  connection,
  queryParameter,
  filterState,
}: HashPolicy): Message<"envoy.config.route.v3.RouteAction.HashPolicy"> {
  return {
    terminal,
    header: header && { headerName: header.name === "host" ? ":authority" : header.name },
    cookie,
    connectionProperties: connection && { sourceIp: connection.sourceIP },
    queryParameter,
    filterState,
  };
}

const splitWarning = (splitter: string, service: string) =>
  `${splitter} splits the traffic to ${service} at random before the hash is used, so equal hashes reach different backends; send it to one backend, or choose the backend with matches`;

export default definePolicy({
  kind: "MeshLoadBalancingStrategy",
  shortName: "mlbs",
  conf: schema,
  after: ["MeshHealthCheck"],
  caller: ({ namedTags, zone }): Caller => ({ namedTags, zone }),
  outbound: {
    callerTags: (conf) => affinityTags(conf).map(({ key }) => key),

    zonalAffinity({ conf: { localityAwareness: { disabled, localZone } = {} } }) {
      // `localZone` says itself how traffic is spread over the endpoints, and an empty one says evenly.
      if (localZone || disabled) return { mode: "DISABLED", ratio: 0 };
      return disabled === false ? { mode: "SPILL_CROSS_ZONE", ratio: 0 } : undefined;
    },

    cluster(cluster, { conf, caller, warn }) {
      if (conf.loadBalancer) Object.assign(cluster, balancer(conf.loadBalancer));
      if (affinities(conf, caller).length === 0) {
        const keys = affinityTags(conf).map(({ key }) => key);
        if (keys.length > 0)
          warn(
            `some callers have none of the tags ${keys.join(", ")}, so they spread traffic evenly; tag them, or correct affinityTags`,
          );
        return;
      }
      const { zoneAwareLbConfig, ...common } = cluster.commonLbConfig ?? {};
      if (zoneAwareLbConfig?.failTrafficOnPanic)
        warn(
          "affinityTags turns off MeshHealthCheck's failTrafficOnPanic, as Envoy cannot do both; remove one of them",
        );
      cluster.commonLbConfig = { ...common, localityWeightedLbConfig: {} };
    },

    endpoints(assignment, { conf, caller, endpointOf }) {
      const wanted = affinities(conf, caller);
      if (wanted.length > 0) assignment.endpoints = regrouped(assignment.endpoints ?? [], wanted, endpointOf);
    },

    // Below HTTP, Envoy takes a single hash policy.
    listener(listener, { conf, destination, discoverFilter, warn }) {
      const policies = hashPolicies(conf);
      const first = policies.find(({ connection, filterState }) => connection?.sourceIP ?? filterState);
      if (!first) return;
      discoverFilter("envoy.filters.network.tcp_proxy");
      for (const proxy of tcpProxies(listener)) {
        proxy.hashPolicy = [first.filterState ? { filterState: first.filterState } : { sourceIp: {} }];
        if (proxy.weightedClusters) warn(splitWarning("a MeshTCPRoute", destination.name));
      }
      if (policies.some(({ connection }) => connection?.sourceIP))
        for (const proxy of udpProxies(listener)) proxy.hashPolicies = [{ sourceIp: true }];
    },

    route({ route }, { conf, destination, origin, warn }) {
      const policies = hashPolicies(conf);
      if (!route || policies.length === 0) return;
      route.hashPolicy = policies.map(routeHash);
      if (route.weightedClusters)
        warn(splitWarning(origin ? `${origin.kind} ${origin.name}` : "a route", destination.name));
    },
  },
});
