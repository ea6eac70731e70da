// Envoy's part in MeshMetric. It only forwards: scrapes to the agent or its own admin interface, and pushes to collectors.
import {
  typed,
  type Cluster,
  type HttpFilter,
  type Listener,
  type Message,
  type ProxyMetadata,
  type Route,
} from "../../policy/index.ts";
import type { AgentConfig } from "./conf.ts";

type Address = Message<"envoy.config.core.v3.Address">;

/** Kuma's dashboards and the Basic profile leave out the statistics of what is named so. */
const STAT_PREFIX = "system_meshmetric";

const SOURCE_CLUSTER = "meshloom:metrics";

/** Where scrapes go. Anyone may scrape, so few run at once. */
export const sourceCluster = (address: Address): Cluster => ({
  name: SOURCE_CLUSTER,
  altStatName: STAT_PREFIX,
  type: "STATIC",
  connectTimeout: "1s",
  circuitBreakers: { thresholds: [{ maxConnections: 2, maxPendingRequests: 16 }] },
  loadAssignment: { clusterName: SOURCE_CLUSTER, endpoints: [{ lbEndpoints: [{ endpoint: { address } }] }] },
});

function httpChain(statPrefix: string, routes: Route[], filter: HttpFilter, maxDirectResponseBodySizeBytes?: number) {
  const router = typed("envoy.extensions.filters.http.router.v3.Router", {});
  const typedConfig = typed("envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager", {
    statPrefix,
    requestHeadersTimeout: "10s",
    routeConfig: { maxDirectResponseBodySizeBytes, virtualHosts: [{ name: statPrefix, domains: ["*"], routes }] },
    httpFilters: [filter, { name: "envoy.filters.http.router", typedConfig: router }],
  });
  return { filters: [{ name: "envoy.filters.network.http_connection_manager", typedConfig }] };
}

/** The whole of `:path` must match, since Envoy would pass a query on to the admin interface. */
export const scrapeRoute = (path: string, upstreamPath: string): Route => ({
  match: {
    path,
    headers: [
      { name: ":method", stringMatch: { exact: "GET" } },
      { name: ":path", stringMatch: { exact: path } },
    ],
  },
  route: { cluster: SOURCE_CLUSTER, prefixRewrite: upstreamPath, timeout: "30s" },
});

export function scrapeListener(
  address: string,
  port: number,
  routes: Route[],
  tls: ProxyMetadata["metricsTls"],
): Listener {
  const statPrefix = `${STAT_PREFIX}_prometheus_${port}`;
  const gzip = typed("envoy.extensions.filters.http.compressor.v3.Compressor", {
    compressorLibrary: { name: "gzip", typedConfig: typed("envoy.extensions.compression.gzip.compressor.v3.Gzip", {}) },
  });
  const transportSocket = tls && {
    name: "envoy.transport_sockets.tls",
    typedConfig: typed("envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext", {
      commonTlsContext: {
        tlsCertificates: [{ certificateChain: { filename: tls.certPath }, privateKey: { filename: tls.keyPath } }],
      },
    }),
  };
  return {
    // With TLS it has another name, so that a certificate that Envoy rejects does not leave the plaintext one in place.
    name: `meshloom:metrics:${tls ? "tls:" : ""}${port}`,
    statPrefix,
    address: { socketAddress: { address, portValue: port } },
    filterChains: [
      {
        ...httpChain(statPrefix, routes, { name: "envoy.filters.http.compressor", typedConfig: gzip }),
        transportSocket,
      },
    ],
  };
}

/** Gives the agent its configuration, and takes its pushes. The bridge lets it call gRPC over HTTP/1.1. */
export function agentListener(path: string, config: AgentConfig, pushRoutes: Route[]): Listener {
  const statPrefix = `${STAT_PREFIX}_agent`;
  const inlineString = JSON.stringify(config);
  const configRoute = { match: { path: "/config" }, directResponse: { status: 200, body: { inlineString } } };
  const bridge = {
    name: "envoy.filters.http.grpc_http1_bridge",
    typedConfig: typed("envoy.extensions.filters.http.grpc_http1_bridge.v3.Config", {}),
  };
  return {
    name: "meshloom:metrics:agent",
    statPrefix,
    address: { pipe: { path, mode: 0o600 } },
    filterChains: [httpChain(statPrefix, [configRoute, ...pushRoutes], bridge, Buffer.byteLength(inlineString))],
  };
}
