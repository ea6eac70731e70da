import { hash } from "node:crypto";
import type { Codec } from "./codec.ts";
import { kept } from "./lists.ts";
import {
  MESSAGE_NAMES,
  perType,
  typeUrl,
  type Cluster,
  type Listener,
  type ResourceType,
  type ResourceTypes,
} from "./types.ts";

/** A resource that is checked, encoded and hashed once, and then shared by every stream that needs it. */
export interface EncodedResource {
  readonly type: ResourceType;
  readonly name: string;
  /** Derived from the bytes, not counted, so that it is the same on every replica and after a restart. */
  readonly version: string;
  /** The version's first 48 bits, which add up to the version of a set. */
  readonly digest: number;
  /** The resource as a field of a delta response. The message itself starts at `valueAt`. */
  readonly wire: Buffer;
  /** The end of `wire`, which is the resource as a field of a state-of-the-world response. */
  readonly sotwWire: Buffer;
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

export const contentHash = (content: Uint8Array | string): string => hash("sha256", content, "hex").slice(0, 16);

const TYPE_URLS = perType((type) => Buffer.from(typeUrl(MESSAGE_NAMES[type])));

/** The size of a length-delimited field with a one-byte tag. */
const fieldSize = (length: number) => 1 + Math.ceil((32 - Math.clz32(length | 1)) / 7) + length;

/** Writes such a field's tag and length, and returns where its content goes. */
function writeHeader(bytes: Buffer, at: number, field: number, length: number): number {
  bytes[at++] = (field << 3) | 2;
  for (; length > 127; length >>>= 7) bytes[at++] = (length & 127) | 128;
  bytes[at++] = length;
  return at;
}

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
  const url = TYPE_URLS[type];
  const anySize = fieldSize(url.length) + fieldSize(bytes.length);
  const nameSize = Buffer.byteLength(name);
  const resourceSize = fieldSize(version.length) + fieldSize(nameSize) + fieldSize(anySize);
  // Not from the shared pool, where each small resource would pin 8 KB.
  const wire = Buffer.allocUnsafeSlow(fieldSize(resourceSize));
  let at = writeHeader(wire, writeHeader(wire, 0, 2, resourceSize), 1, version.length);
  at = writeHeader(wire, at + wire.write(version, at), 3, nameSize);
  const anyAt = at + wire.write(name, at);
  at = writeHeader(wire, writeHeader(wire, anyAt, 2, anySize), 1, url.length);
  wire.set(url, at);
  wire.set(bytes, writeHeader(wire, at + url.length, 2, bytes.length));
  return {
    type,
    name,
    version,
    digest: Number.parseInt(version.slice(0, 12), 16),
    wire,
    sotwWire: wire.subarray(anyAt),
    valueAt: wire.length - bytes.length,
    clusters: kept(references.clusters),
    routes: kept(references.routes),
    secrets: kept(references.secrets),
    assignment: type === "clusters" ? assignmentOf(json) : undefined,
    socket: type === "listeners" ? socketOf(json) : undefined,
    binding,
  };
}
