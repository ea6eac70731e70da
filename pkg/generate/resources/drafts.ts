// What resources look like before any plugin has touched them.
import { isIP } from "node:net";
import type { Endpoint } from "../../context/types.ts";
import { joinedAddress } from "../../envoy/bootstrap.ts";
import {
  HTTP_MANAGER,
  HTTP_OPTIONS,
  httpManagerConfig,
  socketAddress,
  TCP_PROXY,
  typed,
} from "../../envoy/builders.ts";
import type {
  Address,
  Cluster,
  ClusterLoadAssignment,
  HttpConnectionManager,
  Listener,
  Message,
  VirtualHost,
} from "../../envoy/types.ts";
import type { Cidr } from "../../model/addresses.ts";
import { compareText } from "../../model/diagnostic.ts";
import { isHttp, type Protocol } from "../../model/protocol.ts";
import type { Socket } from "../plan/types.ts";

type LbEndpoint = Message<"envoy.config.endpoint.v3.LbEndpoint">;

// With Envoy's default of 140, a priority starts to lose traffic when 72% of its hosts are healthy.
export const ALL_TO_FIRST_PRIORITY = 1_000_000;

// Envoy drops datagrams over 1,500 bytes by default.
const LARGEST_DATAGRAM = 65_535;

// Envoy's default of 100 is below what web servers take. The total size stays limited, to 60 KiB.
const MOST_HEADERS = 1000;

// WebSockets cross HTTP/2 as extended CONNECT. A connection is shared, so one malformed message must not close it.
const http2Options = () => ({ allowConnect: true, overrideStreamErrorOnInvalidHttpMessage: true });

/** Envoy splits statistics' names at dots. */
export const statPrefixOf = (name: string): string => name.replaceAll(/[.:]/g, "_");

export const udpAddress = (address: string, portValue: number): Address => ({
  socketAddress: { address, portValue, protocol: "UDP" },
});

/** All of a UDP listener but its name and address. With source ranges, datagrams from elsewhere match no route and are dropped. */
export function udpListenerDraft(cluster: string, sourceRanges: readonly Cidr[] = []): Listener {
  const forward = {
    action: { name: "route", typedConfig: typed("envoy.extensions.filters.udp.udp_proxy.v3.Route", { cluster }) },
  };
  const ranges = sourceRanges.map(({ address, bits }) => ({ addressPrefix: address, prefixLen: bits }));
  const matcherTree = {
    input: {
      name: "source-ip",
      typedConfig: typed("envoy.extensions.matching.common_inputs.network.v3.SourceIPInput", {}),
    },
    customMatch: {
      name: "ip-matcher",
      typedConfig: typed("xds.type.matcher.v3.IPMatcher", { rangeMatchers: [{ ranges, onMatch: forward }] }),
    },
  };
  const typedConfig = typed("envoy.extensions.filters.udp.udp_proxy.v3.UdpProxyConfig", {
    statPrefix: statPrefixOf(cluster),
    matcher: ranges.length > 0 ? { matcherTree } : { onNoMatch: forward },
    // Only a hashing balancer uses it, so it can stay whatever the cluster does.
    hashPolicies: [{ sourceIp: true }],
    upstreamSocketConfig: { maxRxDatagramSize: LARGEST_DATAGRAM },
  });
  return {
    udpListenerConfig: { downstreamSocketConfig: { maxRxDatagramSize: LARGEST_DATAGRAM } },
    listenerFilters: [{ name: "envoy.filters.udp_listener.udp_proxy", typedConfig }],
  };
}

/** Envoy's defaults suit a gateway at the edge. A sidecar passes on whatever HTTP would have worked without it. */
function httpManagerDraft(
  routes: string,
  socket: Socket,
  isInbound: boolean,
  protocol: Protocol,
): HttpConnectionManager {
  const manager: HttpConnectionManager = {
    upgradeConfigs: [{ upgradeType: "websocket" }],
    ...httpManagerConfig(statPrefixOf(routes), routes),
    // Otherwise `/open/../closed` would get past a rule for `/closed`.
    normalizePath: true,
    // The workload decides whether it wants a request's body.
    proxy100Continue: true,
    serverHeaderTransformation: "APPEND_IF_ABSENT",
    commonHttpProtocolOptions: { maxHeadersCount: MOST_HEADERS },
    httpProtocolOptions: {
      acceptHttp10: true,
      defaultHostForHttp10: joinedAddress(socket.address, socket.port),
      enableTrailers: true,
    },
    http2ProtocolOptions: http2Options(),
    ...(isInbound && { forwardClientCertDetails: "SANITIZE_SET", setCurrentClientCertDetails: { uri: true } }),
  };
  // A gRPC call that fails still has the status 200, so only this filter can count it as a failure.
  if (protocol === "grpc") {
    manager.httpFilters?.unshift({
      name: "envoy.filters.http.grpc_stats",
      typedConfig: typed("envoy.extensions.filters.http.grpc_stats.v3.FilterConfig", { emitFilterState: true }),
    });
  }
  return manager;
}

/** `target` names the listener's routes if it speaks HTTP, and otherwise its cluster. */
export function listenerDraft(
  name: string,
  socket: Socket,
  trafficDirection: "INBOUND" | "OUTBOUND",
  protocol: Protocol,
  target: string,
): Listener {
  if (protocol === "udp")
    return { name, trafficDirection, address: udpAddress(socket.address, socket.port), ...udpListenerDraft(target) };
  const statPrefix = statPrefixOf(target);
  const filter = isHttp(protocol)
    ? {
        name: "envoy.filters.network.http_connection_manager",
        typedConfig: typed(HTTP_MANAGER, httpManagerDraft(target, socket, trafficDirection === "INBOUND", protocol)),
      }
    : { name: "envoy.filters.network.tcp_proxy", typedConfig: typed(TCP_PROXY, { statPrefix, cluster: target }) };
  return {
    name,
    trafficDirection,
    address: socketAddress(socket.address, socket.port),
    filterChains: [{ filters: [filter] }],
  };
}

export function virtualHostDraft(name: string, cluster: string): VirtualHost {
  // With no policy there is no timeout, not Envoy's 15 s.
  return { name, domains: ["*"], routes: [{ match: { prefix: "/" }, route: { cluster, timeout: "0s" } }] };
}

export function clusterDraft(name: string, protocol: Protocol): Cluster {
  const explicitHttpConfig =
    protocol === "http" ? { httpProtocolOptions: { enableTrailers: true } } : { http2ProtocolOptions: http2Options() };
  const options = { explicitHttpConfig, commonHttpProtocolOptions: { maxHeadersCount: MOST_HEADERS } };
  // Envoy takes a cluster's name in its statistics to end at the first dot.
  const statName = name.replaceAll(/[^\w-]/g, "_");
  return {
    name,
    ...(statName !== name && { altStatName: statName }),
    connectTimeout: "5s",
    // By default Envoy sends to unhealthy hosts when they are more than half, and sits on a change of health for a second.
    commonLbConfig: { healthyPanicThreshold: { value: 0 }, updateMergeWindow: "0s" },
    ...(isHttp(protocol) && {
      typedExtensionProtocolOptions: { [HTTP_OPTIONS]: typed(HTTP_OPTIONS, options) },
    }),
  };
}

export const needsDns = (endpoints: readonly Endpoint[]): boolean =>
  endpoints.some(({ address }) => isIP(address) === 0);

/** The endpoints by priority and zone, in a form that Envoy and gRPC both accept. */
export function assignmentDraft(
  clusterName: string,
  endpoints: readonly Endpoint[],
  records?: Map<LbEndpoint, Endpoint>,
): ClusterLoadAssignment {
  // An address may appear once, and priorities may have no gaps.
  const unique = new Map<string, Endpoint>();
  for (const endpoint of endpoints.toSorted((a, b) => a.priority - b.priority)) {
    const socket = `${endpoint.address} ${endpoint.port}`;
    if (!unique.has(socket)) unique.set(socket, endpoint);
  }
  const priorities = [...new Set(Array.from(unique.values(), ({ priority }) => priority))];
  const groups = new Map<string, { priority: number; zone: string; lbEndpoints: LbEndpoint[] }>();
  for (const endpoint of unique.values()) {
    const [priority, zone = ""] = [priorities.indexOf(endpoint.priority), endpoint.zone];
    const group = groups.get(`${priority} ${zone}`) ?? { priority, zone, lbEndpoints: [] };
    groups.set(`${priority} ${zone}`, group);
    const lbEndpoint: LbEndpoint = {
      endpoint: { address: socketAddress(endpoint.address, endpoint.port) },
      ...(Object.keys(endpoint.tags).length > 0 && {
        metadata: { filterMetadata: { "envoy.lb": { ...endpoint.tags } } },
      }),
    };
    group.lbEndpoints.push(lbEndpoint);
    records?.set(lbEndpoint, endpoint);
  }
  return {
    clusterName,
    endpoints: [...groups.values()]
      .toSorted((a, b) => a.priority - b.priority || compareText(a.zone, b.zone))
      .map(({ priority, zone, lbEndpoints }) => ({
        locality: { zone },
        priority,
        loadBalancingWeight: lbEndpoints.length,
        lbEndpoints,
      })),
    ...(priorities.length > 1 && { policy: { overprovisioningFactor: ALL_TO_FIRST_PRIORITY } }),
  };
}
