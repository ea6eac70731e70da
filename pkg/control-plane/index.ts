// The entry point `meshloom`.
export type { MeshContext } from "../context/mesh-context.ts";
export type { CustomResource, Destination, Endpoint, ServiceKind, ServicePort } from "../context/types.ts";
export type { ApplyOptions } from "../controllers/apply.ts";
export type { Diagnostic } from "../model/diagnostic.ts";
export type { Protocol } from "../model/protocol.ts";
export type { Authenticator, Caller, Grant } from "../xds/access/gate.ts";
export type { Logger } from "../xds/logger.ts";
export { NackError } from "../xds/waiters.ts";
export { createMeshContextBuilder, type MeshContextBuilder } from "./builder.ts";
export {
  createControlPlane,
  InvalidResourcesError,
  type ControlPlane,
  type ControlPlaneOptions,
} from "./control-plane.ts";
export type { RenderedConfig } from "../inspect/render.ts";
export type { ApplyResult, ResourceRef } from "../sources/mesh-store.ts";
export type { BuiltIns } from "../sources/built-ins.ts";
export {
  StaleWriteError,
  type Store,
  type StoreChange,
  type StoreListener,
  type WriteOptions,
} from "../sources/stores/store.ts";
export { diff, type DiffOptions, type DiffResult } from "./diff.ts";
export type { ControlPlaneEvents, DiagnosticsEvent, ProxyEvent, RevisionEvent } from "./events.ts";
export type { ProxyStatus } from "./proxies.ts";
export type { ConfigDiff, Difference } from "../inspect/diff.ts";
export type { DestinationExplanation, Explanation } from "../inspect/explain.ts";
export type { ResourceDocument, ResourceFilter } from "../inspect/resources.ts";
