// The entry point `meshloom/plugin`. The built-in policies use this and nothing else.
export { z } from "zod";
export type { MeshContext } from "../context/mesh-context.ts";
export type { Destination, Endpoint, Inbound, ServicePort } from "../context/types.ts";
export { addHttpFilter, httpManagers, httpOptions, tcpProxies, typed, udpProxies } from "../envoy/builders.ts";

export type { Cluster, Duration, Listener, Message, Route } from "../envoy/types.ts";
export { isHttp, type Protocol } from "../model/protocol.ts";
export { splitRoutes, weightedClusters } from "./backends.ts";
export { callerFilter, callerPredicate, callerTagsHeader, certifiedCaller, warnOfUnmatchable } from "./callers.ts";
export { collectorCluster, otlpService, workloadName } from "./collectors.ts";
export { definePolicy, type PolicyPlugin } from "./define.ts";
export * as field from "./field.ts";
export { admitByRules, admitOnly } from "./handshake.ts";
export { headerMatcher, headersToAdd } from "./headers.ts";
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
export { mergeConfs } from "./merge.ts";
export { checkedMessage, mergeMessage } from "./messages.ts";
