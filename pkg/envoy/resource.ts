import { createHash } from "node:crypto";
import protobuf from "protobufjs";
import type { Codec } from "./codec.ts";
import { MESSAGE_NAMES, typeUrl, type Cluster, type Listener, type ResourceType, type ResourceTypes } from "./types.ts";

/** A resource that is checked, encoded and hashed once, and then shared by every stream that needs it. */
export interface EncodedResource {
  readonly type: ResourceType;
  readonly name: string;
  /** Derived from the bytes, not counted, so that it is the same on every replica and after a restart. */
  readonly version: string;
  /** The resource as a field of a delta response. `anyAt` and `valueAt` mark the parts that others need. */
  readonly wire: Buffer;
  readonly anyAt: number;
  readonly valueAt: number;
  readonly clusters: readonly string[];
  readonly routes: readonly string[];
  readonly secrets: readonly string[];
  /** For a cluster, the assignment that it takes its endpoints from. */
  readonly assignment?: string | undefined;
  /** For a listener, its protocol, address and port. */
  readonly socket?: string | undefined;
  /** For a listener with `reuse_port` off, a hash of how its socket is bound. */
  readonly binding?: string | undefined;
}

const NONE: readonly string[] = [];

export const contentHash = (content: Uint8Array | string): string =>
  createHash("sha256").update(content).digest("hex").slice(0, 16);

/** The resource as a field of a state-of-the-world response. */
export const sotwField = (resource: EncodedResource): Buffer => resource.wire.subarray(resource.anyAt);

export const valueBytes = (resource: EncodedResource): Buffer => resource.wire.subarray(resource.valueAt);

export function decodedResource<T extends ResourceType>(
  codec: Codec,
  type: T,
  resource: EncodedResource,
): ResourceTypes[T] {
  return codec.decode<(typeof MESSAGE_NAMES)[ResourceType]>(MESSAGE_NAMES[type], valueBytes(resource));
}

function socketOf({ address }: Listener): string | undefined {
  const socket = address?.socketAddress;
  // Envoy binds port 0 afresh each time, so two such listeners never collide.
  return socket?.portValue ? `${socket.protocol ?? "TCP"} ${socket.address}:${socket.portValue}` : undefined;
}

function bindingOf(listener: Listener): string | undefined {
  if (listener.enableReusePort !== false) return undefined;
  const { address, additionalAddresses, socketOptions, transparent, freebind, tcpFastOpenQueueLength } = listener;
  const binding = [address, additionalAddresses, socketOptions, transparent, freebind, tcpFastOpenQueueLength];
  return contentHash(JSON.stringify(binding)).slice(0, 8);
}

function assignmentOf({ type, edsClusterConfig, name }: Cluster): string | undefined {
  return type === "EDS" ? edsClusterConfig?.serviceName || name : undefined;
}

export function resourceName(json: ResourceTypes[ResourceType]): string {
  return ("clusterName" in json ? json.clusterName : "name" in json ? json.name : undefined) ?? "";
}

/** Throws `EnvoyConfigError` for a resource that breaks the protos' rules. */
export function encodedResource<T extends ResourceType>(
  codec: Codec,
  type: T,
  draft: ResourceTypes[T],
): EncodedResource {
  const binding = type === "listeners" ? bindingOf(draft as Listener) : undefined;
  // Envoy cannot rebind a listener that has `reuse_port` off, so whatever would rebind it is part of its name.
  const json: object = binding && resourceName(draft) ? { ...draft, name: `${resourceName(draft)}~${binding}` } : draft;
  const { bytes, references } = codec.encode<(typeof MESSAGE_NAMES)[ResourceType]>(MESSAGE_NAMES[type], json);
  const name = resourceName(json);
  const version = contentHash(bytes);
  // `Resource.resource` and `DiscoveryResponse.resources` are both an Any in field 2, so one buffer serves both modes.
  const any = protobuf.Writer.create()
    .uint32(18)
    .fork()
    .uint32(10)
    .string(typeUrl(MESSAGE_NAMES[type]))
    .uint32(18)
    .bytes(bytes)
    .ldelim()
    .finish();
  const header = protobuf.Writer.create().uint32(10).string(version).uint32(26).string(name).finish();
  const prefix = protobuf.Writer.create()
    .uint32(18)
    .uint32(header.length + any.length)
    .finish();
  // Not from the shared pool, where each small resource would pin 8 KB.
  const wire = Buffer.allocUnsafeSlow(prefix.length + header.length + any.length);
  wire.set(prefix);
  wire.set(header, prefix.length);
  wire.set(any, prefix.length + header.length);
  return {
    type,
    name,
    version,
    wire,
    anyAt: wire.length - any.length,
    valueAt: wire.length - bytes.length,
    clusters: references.clusters.length > 0 ? references.clusters : NONE,
    routes: references.routes.length > 0 ? references.routes : NONE,
    secrets: references.secrets.length > 0 ? references.secrets : NONE,
    assignment: type === "clusters" ? assignmentOf(json) : undefined,
    socket: type === "listeners" ? socketOf(json) : undefined,
    binding,
  };
}
