// The entry point `meshloom/xds`.
export { envoyBootstrap, type BootstrapOptions } from "../envoy/bootstrap.ts";
export { adsSource, socketAddress, typed } from "../envoy/builders.ts";
export { EnvoyConfigError } from "../envoy/check.ts";
export type {
  Address,
  Bootstrap,
  Cluster,
  ClusterLoadAssignment,
  ConfigSource,
  Listener,
  Message,
  Node,
  ResourceType,
  ResourceTypes,
  RouteConfiguration,
  Runtime,
  Secret,
  TypedExtensionConfig,
} from "../envoy/types.ts";
export type { Authenticator, AuthVerdict, Caller, Grant, WorkloadGrant } from "./access/gate.ts";
export type { TlsFiles } from "./access/tls-files.ts";
export type { XdsAccessOptions } from "./ads.ts";
export type { XdsLimits } from "./limits.ts";
export type { Logger, LogMethod } from "./logger.ts";
export type { Rejection, XdsMode } from "./protocol.ts";
export { createXdsServer, type XdsEvents, type XdsResources, type XdsServer, type XdsServerOptions } from "./server.ts";
export { NackError } from "./waiters.ts";
