// The entry point `meshloom/plugin`. The built-in policies use this and nothing else.
export { z } from "zod";
export { defineFact } from "../context/define-fact.ts";
export type { FactPlugin, MeshContext } from "../context/mesh-context.ts";
export type { KindPlugin } from "../context/tables/custom.ts";
export type { CustomResource, Destination, Endpoint, Inbound, ServiceKind, ServicePort } from "../context/types.ts";
export { addHttpFilter, httpManagers, httpOptions, tcpProxies, typed, udpProxies } from "../envoy/builders.ts";

export type { Cluster, Duration, Listener, Message, Route } from "../envoy/types.ts";
export { isHttp, type Protocol } from "../model/protocol.ts";
export type { SecretRef } from "../model/secret-ref.ts";
export { splitRoutes, weightedClusters } from "./helpers/backends.ts";
export {
  callerFilter,
  callerPredicate,
  callerTagsHeader,
  certifiedCaller,
  warnOfUnmatchable,
} from "./helpers/callers.ts";
export { collectorCluster, otlpService, workloadName } from "./helpers/collectors.ts";
export { defineKind } from "./define-kind.ts";
export { defineProtocol, type ProtocolPlugin } from "./define-protocol.ts";
export { definePolicy, type PolicyPlugin } from "./define.ts";
export * as field from "./helpers/field.ts";
export { admitByRules, admitOnly } from "./helpers/handshake.ts";
export { headerMatcher, headersToAdd } from "./helpers/headers.ts";
export type {
  CallerMatch,
  Entry,
  Finished,
  HookContext,
  InboundContext,
  InboundEntry,
  Origin,
  OutboundContext,
  Workload,
} from "./hooks.ts";
export { mergeConfs } from "./match/merge.ts";
export type { PluginList } from "./plugin-list.ts";
export { checkedMessage, mergeMessage } from "./helpers/messages.ts";
