import { isObject } from "../util/plain.ts";
import {
  typeUrl,
  type Address,
  type Any,
  type Cluster,
  type ConfigSource,
  type HttpConnectionManager,
  type HttpFilter,
  type HttpProtocolOptions,
  type Listener,
  type Message,
  type Messages,
  type TcpProxy,
} from "./types.ts";

export const HTTP_MANAGER = "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager";
export const TCP_PROXY = "envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy";
const UDP_PROXY = "envoy.extensions.filters.udp.udp_proxy.v3.UdpProxyConfig";
export const HTTP_OPTIONS = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";

/**
 * An `Any` holding the named message, with its fields type-checked.
 *
 * @example typed("envoy.extensions.filters.http.buffer.v3.Buffer", { maxRequestBytes: 1024 })
 */
export function typed<Name extends keyof Messages>(name: Name, message: Message<Name>): Any {
  return { "@type": typeUrl(name), ...message };
}

/** The message inside an `Any`, if it is of the named type. Edits to it are edits to the `Any`. */
export function unpacked<Name extends keyof Messages>(name: Name, any: Any | undefined): Message<Name> | undefined {
  return any?.["@type"] === typeUrl(name) ? (any as object) : undefined;
}

export function socketAddress(address: string, port: number): Address {
  return { socketAddress: { address, portValue: port } };
}

export function adsSource(): ConfigSource {
  return { ads: {}, resourceApiVersion: "V3" };
}

/** Whether a config source leads back to the server that sent it. */
export const isAdsSource = (source: unknown): boolean => isObject(source) && isObject(source.ads ?? source.self);

function networkFilters<Name extends keyof Messages>(listener: Listener, name: Name): Message<Name>[] {
  const chains = [...(listener.filterChains ?? []), listener.defaultFilterChain];
  const configs = chains.flatMap((chain) => chain?.filters ?? []).map((filter) => filter.typedConfig);
  return [...configs, listener.apiListener?.apiListener].flatMap((config) => unpacked(name, config) ?? []);
}

/** The listener's HTTP connection managers: none if it proxies TCP. */
export const httpManagers = (listener: Listener): HttpConnectionManager[] => networkFilters(listener, HTTP_MANAGER);

/** The listener's TCP proxies: none if it proxies HTTP. */
export const tcpProxies = (listener: Listener): TcpProxy[] => networkFilters(listener, TCP_PROXY);

/** The listener's UDP proxies: none unless it takes UDP. */
export const udpProxies = (listener: Listener): Message<typeof UDP_PROXY>[] =>
  (listener.listenerFilters ?? []).flatMap((filter) => unpacked(UDP_PROXY, filter.typedConfig) ?? []);

/** Adds a filter just before the router. It does nothing to a listener that does not speak HTTP. */
export function addHttpFilter(listener: Listener, filter: HttpFilter): void {
  for (const manager of httpManagers(listener)) manager.httpFilters?.splice(-1, 0, structuredClone(filter));
}

/** The HTTP options of a cluster that speaks HTTP. */
export function httpOptions(cluster: Cluster): HttpProtocolOptions | undefined {
  return unpacked(HTTP_OPTIONS, cluster.typedExtensionProtocolOptions?.[HTTP_OPTIONS]);
}

export function httpManagerConfig(statPrefix: string, routeConfigName: string): HttpConnectionManager {
  return {
    statPrefix,
    rds: { routeConfigName, configSource: adsSource() },
    httpFilters: [
      { name: "envoy.filters.http.router", typedConfig: typed("envoy.extensions.filters.http.router.v3.Router", {}) },
    ],
  };
}
