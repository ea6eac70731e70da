// What resources look like before any plugin has touched them.
import { isIP } from "node:net";
import type { Endpoint } from "../context/types.ts";
import { HTTP_MANAGER, HTTP_OPTIONS, httpManagerConfig, socketAddress, TCP_PROXY, typed } from "../envoy/builders.ts";
import type { Cluster, ClusterLoadAssignment, Listener, Message, VirtualHost } from "../envoy/types.ts";
import type { Cidr } from "../model/addresses.ts";
import { compareText } from "../model/diagnostic.ts";
import { isHttp, type Protocol } from "../model/protocol.ts";

type LbEndpoint = Message<"envoy.config.endpoint.v3.LbEndpoint">;

export interface Socket {
  readonly address: string;
  readonly port: number;
}

// With Envoy's default of 140, a priority starts to lose traffic when 72% of its hosts are healthy.
export const ALL_TO_FIRST_PRIORITY = 1_000_000;

// Envoy drops datagrams over 1,500 bytes by default.
const LARGEST_DATAGRAM = 65_535;

/** Envoy splits statistics' names at dots. */
export const statPrefixOf = (name: string): string => name.replaceAll(/[.:]/g, "_");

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

/** `target` names the listener's routes if it speaks HTTP, and otherwise its cluster. */
export function listenerDraft(
  name: string,
  socket: Socket,
  trafficDirection: "INBOUND" | "OUTBOUND",
  protocol: Protocol,
  target: string,
): Listener {
  if (protocol === "udp") {
    const address = { socketAddress: { address: socket.address, portValue: socket.port, protocol: "UDP" as const } };
    return { name, trafficDirection, address, ...udpListenerDraft(target) };
  }
  const statPrefix = statPrefixOf(target);
  const filter = isHttp(protocol)
    ? {
        name: "envoy.filters.network.http_connection_manager",
        typedConfig: typed(HTTP_MANAGER, {
          upgradeConfigs: [{ upgradeType: "websocket" }],
          ...httpManagerConfig(statPrefix, target),
          // WebSockets cross HTTP/2 as extended CONNECT.
          ...(protocol !== "http" && { http2ProtocolOptions: { allowConnect: true } }),
        }),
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
    protocol === "http" ? { httpProtocolOptions: {} } : { http2ProtocolOptions: { allowConnect: true } };
  return {
    name,
    connectTimeout: "5s",
    // By default Envoy sends to unhealthy hosts when they are more than half, and sits on a change of health for a second.
    commonLbConfig: { healthyPanicThreshold: { value: 0 }, updateMergeWindow: "0s" },
    ...(isHttp(protocol) && {
      typedExtensionProtocolOptions: { [HTTP_OPTIONS]: typed(HTTP_OPTIONS, { explicitHttpConfig }) },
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
