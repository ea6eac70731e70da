// The entry point `meshloom/plugin`. The built-in policies use this and nothing else.
export { z } from "zod";
export { defineFact } from "../context/define-fact.ts";
export type { FactPlugin, MeshContext } from "../context/mesh-context.ts";
export type { KindPlugin } from "../context/tables/custom.ts";
export type {
  CustomResource,
  Destination,
  Endpoint,
  Inbound,
  ServiceKind,
  ServicePort,
  ServiceTls,
  ZonalAffinity,
} from "../context/types.ts";
export { addHttpFilter, httpManagers, httpOptions, tcpProxies, typed, udpProxies } from "../envoy/builders.ts";
export type {
  Any,
  Cluster,
  ClusterLoadAssignment,
  Duration,
  HttpConnectionManager,
  HttpFilter,
  HttpProtocolOptions,
  Listener,
  Message,
  Messages,
  Route,
  RouteConfiguration,
  TcpProxy,
  VirtualHost,
} from "../envoy/types.ts";
export type { Labels } from "../model/fields.ts";
export type { BackendProtocol } from "../model/kinds/load-balancer.ts";
export { isHttp, type Protocol, type Transport } from "../model/protocol.ts";
export type { BackendRef, Referrer, TargetKind, TargetRef } from "../model/references.ts";
export type { SecretRef } from "../model/secret-ref.ts";
export { defineKind } from "./define-kind.ts";
export { defineProtocol, type ProtocolPlugin } from "./define-protocol.ts";
export {
  definePolicy,
  type PolicyDefinition,
  type PolicyPlugin,
  type PolicySide,
  type ProxyRequirements,
} from "./define.ts";
export { splitRoutes, weightedClusters, type BackendContext, type WeightedBackendRef } from "./helpers/backends.ts";
export {
  callerFilter,
  callerPredicate,
  callerTagsHeader,
  certifiedCaller,
  warnOfUnmatchable,
  type MatcherPredicate,
} from "./helpers/callers.ts";
export { collectorCluster, otlpCollector, otlpService, workloadName } from "./helpers/collectors.ts";
export * as field from "./helpers/field.ts";
export { admitByRules, admitOnly, type CallerRule } from "./helpers/handshake.ts";
export { headerMatcher, headersToAdd } from "./helpers/headers.ts";
export { checkedMessage, mergeMessage } from "./helpers/messages.ts";
export type {
  CallerMatch,
  Entry,
  Finished,
  Hook,
  HookContext,
  InboundContext,
  InboundEntry,
  InboundHooks,
  Origin,
  OutboundContext,
  OutboundHooks,
  ProxyHooks,
  ProxyMetadata,
  RuntimeValue,
  Sidecar,
  Workload,
} from "./hooks.ts";
export { mergeConfs } from "./match/merge.ts";
export type { PluginList } from "./plugin-list.ts";
