// The entry point `meshloom`.
export type { MeshContext } from "../context/mesh-context.ts";
export type { BackendProtocolRule } from "../context/tables/balanced.ts";
export type { MeshContextOptions } from "../context/tables/fact.ts";
export type { CustomResource, Destination, Endpoint, ServiceKind, ServicePort } from "../context/types.ts";
export type { ApplyOptions } from "../controllers/apply.ts";
export type { RegistrationOptions } from "../controllers/workloads/settings.ts";
export type { HostAccess } from "../identity/host-access.ts";
export type { TokenHolder } from "../identity/token-holder.ts";
export type { TokenOptions } from "../identity/tokens.ts";
export type { ConfigDiff, Difference } from "../inspect/diff.ts";
export type { FactExplanation } from "../inspect/explain-facts.ts";
export type { PolicyMiss, SourceLocation } from "../inspect/explain-misses.ts";
export type { EffectiveValue, PolicyExplanation, ValueSource } from "../inspect/explain-settings.ts";
export type {
  DestinationExplanation,
  Explanation,
  ListenerExplanation,
  PolicyMatches,
  TrafficExplanation,
} from "../inspect/explain.ts";
export type { RenderedConfig } from "../inspect/render.ts";
export type { ResourceDocument, ResourceFilter } from "../inspect/resources.ts";
export type { CallOutcome } from "../inspect/verdict.ts";
export type { Diagnostic, Severity } from "../model/diagnostic.ts";
export type { Protocol } from "../model/protocol.ts";
export type { BuiltIns } from "../sources/built-ins.ts";
export type { ApplyResult, MeshOptions, ResourceRef } from "../sources/mesh-store.ts";
export {
  StaleWriteError,
  type Store,
  type StoreChange,
  type StoreListener,
  type WriteOptions,
} from "../sources/stores/store.ts";
export type { Authenticator, Caller, Grant, WorkloadGrant } from "../xds/access/gate.ts";
export type { Logger } from "../xds/logger.ts";
export { NackError } from "../xds/waiters.ts";
export type { AccessOptions } from "./access.ts";
export { createMeshContextBuilder, type MeshContextBuilder } from "./builder.ts";
export {
  createControlPlane,
  InvalidResourcesError,
  type ControlPlane,
  type ControlPlaneOptions,
  type XdsOptions,
} from "./control-plane.ts";
export { diff, type DiffOptions, type DiffResult } from "./diff.ts";
export type { ControlPlaneEvents, DiagnosticsEvent, ProxyEvent, RevisionEvent } from "./events.ts";
export type { PodOptions } from "../sources/kubernetes/pods/dataplane.ts";
export type { KubernetesOptions } from "./kubernetes.ts";
export type { OfflineProxy, ProxyStatus } from "./proxies.ts";
