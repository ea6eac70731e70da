// The entry point `meshloom`.
export type { MeshContext } from "../context/mesh-context.ts";
export type { Destination, Endpoint, ServicePort } from "../context/types.ts";
export type { Diagnostic } from "../model/diagnostic.ts";
export type { Protocol } from "../model/protocol.ts";
export type { Authenticator, Caller, Grant } from "../xds/gate.ts";
export type { Logger } from "../xds/logger.ts";
export { NackError } from "../xds/waiters.ts";
export { createMeshContextBuilder, type ApplyResult, type MeshContextBuilder } from "./builder.ts";
export {
  createControlPlane,
  InvalidResourcesError,
  type ControlPlane,
  type ControlPlaneOptions,
} from "./control-plane.ts";
export type { RenderedConfig } from "./engine.ts";
export type { ResourceRef } from "./mesh-store.ts";
