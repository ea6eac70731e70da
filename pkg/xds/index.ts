// The entry point `meshloom/xds`.
export { envoyBootstrap, type BootstrapOptions } from "../envoy/bootstrap.ts";
export { adsSource, socketAddress, typed } from "../envoy/builders.ts";
export { EnvoyConfigError } from "../envoy/check.ts";
export type {
  Cluster,
  ClusterLoadAssignment,
  Listener,
  Message,
  Node,
  RouteConfiguration,
  Runtime,
  Secret,
  TypedExtensionConfig,
} from "../envoy/types.ts";
export type { Authenticator, Caller, Grant } from "./access/gate.ts";
export type { XdsLimits } from "./limits.ts";
export type { Logger } from "./logger.ts";
export { createXdsServer, type XdsEvents, type XdsResources, type XdsServer, type XdsServerOptions } from "./server.ts";
export { NackError } from "./waiters.ts";
