// What resources look like before any plugin has touched them.
import { isIP } from "node:net";
import type { Endpoint } from "../context/types.ts";
import { HTTP_MANAGER, HTTP_OPTIONS, httpManagerConfig, socketAddress, TCP_PROXY, typed } from "../envoy/builders.ts";
import type { Cluster, ClusterLoadAssignment, Listener, Message, VirtualHost } from "../envoy/types.ts";
import { compareText } from "../model/diagnostic.ts";
import { isHttp, type Protocol } from "../model/protocol.ts";

type LbEndpoint = Message<"envoy.config.endpoint.v3.LbEndpoint">;

export interface Socket {
  readonly address: string;
  readonly port: number;
}

// With Envoy's default of 140, a priority starts to lose traffic when 72% of its hosts are healthy.
const ALL_TO_FIRST_PRIORITY = 1_000_000;

/** `target` names the listener's routes if it speaks HTTP, and otherwise its cluster. */
export function listenerDraft(
  name: string,
  socket: Socket,
  trafficDirection: "INBOUND" | "OUTBOUND",
  protocol: Protocol,
  target: string,
): Listener {
  // Envoy splits statistics' names at dots.
  const statPrefix = target.replaceAll(/[.:]/g, "_");
  const filter = isHttp(protocol)
    ? {
        name: "envoy.filters.network.http_connection_manager",
        typedConfig: typed(HTTP_MANAGER, {
          ...httpManagerConfig(statPrefix, target),
          upgradeConfigs: [{ upgradeType: "websocket" }],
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
