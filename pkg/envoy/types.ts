import type * as api from "./generated/types.ts";

export type { Any, Duration, JsonValue, Messages } from "./generated/types.ts";

/** Any Envoy message by its full name, as proto3 JSON with `Any` left unpacked. */
export type Message<Name extends keyof api.Messages> = api.Messages[Name];

export type Address = api.envoy_config_core_v3_Address;
export type Bootstrap = api.envoy_config_bootstrap_v3_Bootstrap;
export type Cluster = api.envoy_config_cluster_v3_Cluster;
export type ClusterLoadAssignment = api.envoy_config_endpoint_v3_ClusterLoadAssignment;
export type ConfigSource = api.envoy_config_core_v3_ConfigSource;
export type HttpConnectionManager =
  api.envoy_extensions_filters_network_http_connection_manager_v3_HttpConnectionManager;
export type HttpFilter = api.envoy_extensions_filters_network_http_connection_manager_v3_HttpFilter;
export type HttpProtocolOptions = api.envoy_extensions_upstreams_http_v3_HttpProtocolOptions;
export type Listener = api.envoy_config_listener_v3_Listener;
export type Node = api.envoy_config_core_v3_Node;
export type Route = api.envoy_config_route_v3_Route;
export type RouteConfiguration = api.envoy_config_route_v3_RouteConfiguration;
export type Runtime = api.envoy_service_runtime_v3_Runtime;
export type Secret = api.envoy_extensions_transport_sockets_tls_v3_Secret;
export type TcpProxy = api.envoy_extensions_filters_network_tcp_proxy_v3_TcpProxy;
export type TypedExtensionConfig = api.envoy_config_core_v3_TypedExtensionConfig;
export type VirtualHost = api.envoy_config_route_v3_VirtualHost;

export interface ResourceTypes {
  clusters: Cluster;
  endpoints: ClusterLoadAssignment;
  secrets: Secret;
  listeners: Listener;
  routes: RouteConfiguration;
  extensionConfigs: TypedExtensionConfig;
  runtimes: Runtime;
}

export type ResourceType = keyof ResourceTypes;

export const MESSAGE_NAMES = {
  clusters: "envoy.config.cluster.v3.Cluster",
  endpoints: "envoy.config.endpoint.v3.ClusterLoadAssignment",
  secrets: "envoy.extensions.transport_sockets.tls.v3.Secret",
  listeners: "envoy.config.listener.v3.Listener",
  routes: "envoy.config.route.v3.RouteConfiguration",
  extensionConfigs: "envoy.config.core.v3.TypedExtensionConfig",
  runtimes: "envoy.service.runtime.v3.Runtime",
} as const;

/** In the order that they are sent: what is referred to goes before what refers to it. */
export const RESOURCE_TYPES: readonly ResourceType[] = [
  "runtimes",
  "clusters",
  "endpoints",
  "secrets",
  "extensionConfigs",
  "listeners",
  "routes",
];

export function perType<T>(make: (type: ResourceType) => T): Record<ResourceType, T> {
  return {
    clusters: make("clusters"),
    endpoints: make("endpoints"),
    secrets: make("secrets"),
    listeners: make("listeners"),
    routes: make("routes"),
    extensionConfigs: make("extensionConfigs"),
    runtimes: make("runtimes"),
  };
}

export const typeUrl = (messageName: string): string => `type.googleapis.com/${messageName}`;
