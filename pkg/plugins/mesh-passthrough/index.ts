import { definePolicy, typed, type Cluster, type Listener } from "../../policy/index.ts";
import { chainsFor, dialled, httpFilter, IS_TLS, serverName, tcpFilter, type Rule } from "./chains.ts";
import { conf as schema, HTTP_FAMILY, type Match } from "./conf.ts";

// A TLS inspector on the capture listener would also hold up the mesh's own services that speak first. So connections
// that have to be inspected go on to a second listener, on loopback, with their addresses in a PROXY header.
const INSPECTION_PORT = 15_002;

const nameOf = ({ protocol, value, port }: Match) => `${protocol} ${value} ${port ?? "any"}`;
const needsInspection = ({ protocol }: Match) => protocol === "tls" || HTTP_FAMILY.includes(protocol);

/** TLS goes first. Of the rest, an address allows every host, and a port's domains include those with no port. */
function inspectedRules(matches: readonly Match[], cluster: string): Rule[] {
  const http = matches.filter(({ protocol }) => protocol !== "tls");
  const named = http.filter(({ type }) => type === "Domain");
  const onePerPort = [...new Map(named.map((each) => [each.port, each])).values()];
  const domainsOn = (port: number | undefined) =>
    new Set(named.flatMap((each) => ((each.port ?? port) === port ? each.value.toLowerCase() : [])));
  const notTls = { notMatcher: IS_TLS };
  return [
    ...matches
      .filter(({ protocol }) => protocol === "tls")
      .map((each) => ({
        name: nameOf(each),
        when: [IS_TLS, ...dialled(each), ...serverName(each)],
        filter: tcpFilter(cluster),
      })),
    ...http
      .filter(({ type }) => type !== "Domain")
      .map((each) => ({ name: nameOf(each), when: [notTls, ...dialled(each)], filter: httpFilter(cluster, ["*"]) })),
    ...onePerPort
      .toSorted((a, b) => (b.port ?? 0) - (a.port ?? 0))
      .map((each) => ({
        name: `domains ${each.port ?? "any"}`,
        when: [notTls, ...dialled(each)],
        filter: httpFilter(cluster, [...domainsOn(each.port)].toSorted()),
      })),
  ];
}

function inspection(capture: Listener, rules: readonly Rule[]): { listener: Listener; cluster: Cluster } {
  const name = `${capture.name}:inspected`;
  const address = { socketAddress: { ...capture.address?.socketAddress, portValue: INSPECTION_PORT } };
  const listenerFilters = [
    {
      name: "envoy.filters.listener.proxy_protocol",
      typedConfig: typed("envoy.extensions.filters.listener.proxy_protocol.v3.ProxyProtocol", {}),
    },
    {
      name: "envoy.filters.listener.tls_inspector",
      typedConfig: typed("envoy.extensions.filters.listener.tls_inspector.v3.TlsInspector", {}),
    },
  ];
  const withHeader = typed("envoy.extensions.transport_sockets.proxy_protocol.v3.ProxyProtocolUpstreamTransport", {
    config: { version: "V2" },
    transportSocket: {
      name: "envoy.transport_sockets.raw_buffer",
      typedConfig: typed("envoy.extensions.transport_sockets.raw_buffer.v3.RawBuffer", {}),
    },
  });
  return {
    // A client may open a connection well before it has something to send.
    listener: { name, address, freebind: true, listenerFilters, listenerFiltersTimeout: "300s", ...chainsFor(rules) },
    cluster: {
      name,
      type: "STATIC",
      loadAssignment: { clusterName: name, endpoints: [{ lbEndpoints: [{ endpoint: { address } }] }] },
      transportSocket: { name: "envoy.transport_sockets.upstream_proxy_protocol", typedConfig: withHeader },
      // The limit that counts is that of the cluster behind it.
      circuitBreakers: { thresholds: [{ maxConnections: 1e9, maxPendingRequests: 1e9 }] },
    },
  };
}

export default definePolicy({
  kind: "MeshPassthrough",
  shortName: "mp",
  guardsTraffic: true,
  conf: schema,
  proxy: {
    passthrough(listener, { conf, cluster, addCluster, addListener, warn }) {
      const { passthroughMode: mode = "Matched", appendMatch: matches = [] } = conf;
      if (mode === "All") listener.defaultFilterChain ??= { filters: [tcpFilter(cluster)] };
      else delete listener.defaultFilterChain;
      if (matches.length === 0) return;
      if (mode !== "Matched")
        return warn(`appendMatch has no effect where passthroughMode is ${mode}; set it to Matched`);

      const rules: Rule[] = matches
        .filter((each) => !needsInspection(each))
        .map((each) => ({ name: nameOf(each), when: dialled(each), filter: tcpFilter(cluster) }));
      const inspected = matches.filter(needsInspection);
      if (inspected.length > 0) {
        const second = inspection(listener, inspectedRules(inspected, cluster));
        addListener(second.listener);
        const filter = tcpFilter(addCluster(second.cluster));
        for (const each of inspected) rules.push({ name: "inspected", when: dialled(each), filter });
      }
      Object.assign(listener, chainsFor(rules));
    },
  },
});
