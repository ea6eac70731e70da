import { hash } from "node:crypto";
import { kept } from "../util/lists.ts";
import { isObject } from "../util/plain.ts";
import { adsSource, isAdsSource, TCP_PROXY, tcpProxies, unpacked } from "./builders.ts";
import type { Codec } from "./codec.ts";
import {
  MESSAGE_NAMES,
  perType,
  typeUrl,
  type Cluster,
  type Listener,
  type ResourceType,
  type ResourceTypes,
  type TypedExtensionConfig,
} from "./types.ts";

/** A resource that is checked, encoded and hashed once, and then shared by every stream that needs it. */
export interface EncodedResource {
  readonly type: ResourceType;
  readonly name: string;
  /** Derived from the bytes, not counted, so that it is the same on every replica and after a restart. */
  readonly version: string;
  /** The version's first 48 bits, which add up to the version of a set. */
  readonly digest: number;
  /** The resource as a field of a delta response, a byte to a character: a Buffer has 400 bytes of overhead. */
  readonly wire: string;
  /** From here on, `wire` is the resource as a field of a state-of-the-world response. */
  readonly sotwAt: number;
  /** From here on, it is the message itself. */
  readonly valueAt: number;
  readonly clusters: readonly string[];
  readonly routes: readonly string[];
  readonly secrets: readonly string[];
  /** Equal for resources that fetch their routes, or their secrets, in the same way. Nothing, if it has neither. */
  readonly configSources?: ConfigSources | undefined;
  /** For a listener, the extension configs that it asks ADS for, if there are any. */
  readonly extensionConfigs?: readonly string[];
  /** Says what it asks for that a mesh has no answer to, if a plugin wrote it so. */
  readonly unanswerable?: string | undefined;
  /** For an extension config, what to send in its place if the client rejects it, so that no older version stays in use. */
  readonly ifRejected?: EncodedResource;
  /** For a listener or an extension config, the clusters that open connections go on calling once it is replaced. */
  readonly drainClusters?: readonly string[] | undefined;
  /** For a cluster, the assignment that it takes its endpoints from. */
  readonly assignment?: string | undefined;
  /** For a listener, its protocol, address and port. */
  readonly socket?: string | undefined;
  /** For a listener with `reuse_port` off, a hash of how its socket is bound. */
  readonly binding?: string | undefined;
  /** For a resource that holds the data of Secrets: that data in base64, and the version to show people, which lacks it. */
  readonly confidential?: { readonly data: readonly string[]; readonly shown: EncodedResource };
}

export const contentHash = (content: Uint8Array | string): string => hash("sha256", content, "hex").slice(0, 16);

const DIGEST_RANGE = 2 ** 48;
/** Brings a sum of digests back into their range. Not by `%`, which is slow on numbers this large. */
export const wrappedDigest = (sum: number): number => sum - Math.floor(sum / DIGEST_RANGE) * DIGEST_RANGE;

export type ConfigSources = Readonly<Record<"routes" | "secrets", string>>;

const USUAL_SOURCE = JSON.stringify(adsSource());
const USUAL_SOURCES: ConfigSources = { routes: USUAL_SOURCE, secrets: USUAL_SOURCE };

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

export const valueBytes = (resource: EncodedResource): Buffer =>
  Buffer.from(resource.wire.slice(resource.valueAt), "latin1");

/** Whatever a policy took from a Secret is left out, so that no view of a resource can show it. */
export function decodedResource<T extends ResourceType>(
  codec: Codec,
  type: T,
  resource: EncodedResource,
): ResourceTypes[T] {
  return codec.decode<(typeof MESSAGE_NAMES)[ResourceType]>(
    MESSAGE_NAMES[type],
    valueBytes(resource.confidential?.shown ?? resource),
  );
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

const DISCOVERY_FIELDS = ["configDiscovery", "config_discovery"];

/** A filter's name is also the name of the extension config that it asks for. */
function collectExtensionConfigs(value: unknown, found: string[] = []): string[] {
  if (Array.isArray(value)) for (const item of value) collectExtensionConfigs(item, found);
  if (!isObject(value)) return found;
  for (const key in value) {
    const item = value[key];
    if (typeof item !== "object") continue;
    if (!DISCOVERY_FIELDS.includes(key)) collectExtensionConfigs(item, found);
    else if (isObject(item) && isAdsSource(item.configSource ?? item.config_source)) found.push(String(value.name));
  }
  return found;
}

const SOURCE_FIELDS = new Map<string, keyof ConfigSources>([
  ["configSource", "routes"],
  ["config_source", "routes"],
  ["sdsConfig", "secrets"],
  ["sds_config", "secrets"],
]);

function collectSources(value: unknown, found: Record<keyof ConfigSources, Set<string>>): void {
  if (Array.isArray(value)) for (const item of value) collectSources(item, found);
  if (!isObject(value)) return;
  for (const key in value) {
    const item = value[key];
    if (typeof item !== "object") continue;
    const type = SOURCE_FIELDS.get(key);
    if (type) found[type].add(JSON.stringify(item));
    else if (!DISCOVERY_FIELDS.includes(key)) collectSources(item, found);
  }
}

function configSourcesOf(json: object): ConfigSources {
  const found = { routes: new Set<string>(), secrets: new Set<string>() };
  collectSources(json, found);
  const listed = (sources: Set<string>) => [...sources].toSorted().join() || USUAL_SOURCE;
  const [routes, secrets] = [listed(found.routes), listed(found.secrets)];
  return routes === USUAL_SOURCE && secrets === USUAL_SOURCE ? USUAL_SOURCES : { routes, secrets };
}

/** A TCP proxy picks its upstream as the connection opens, so a draining one has no more use for its cluster. */
function drainClustersOf(json: Listener & TypedExtensionConfig, clusters: readonly string[]): readonly string[] {
  const proxied = [...tcpProxies(json), unpacked(TCP_PROXY, json.typedConfig) ?? {}].flatMap(
    ({ cluster, weightedClusters }) => [cluster, ...(weightedClusters?.clusters?.map(({ name }) => name) ?? [])],
  );
  return kept(clusters.filter((name) => !proxied.includes(name)));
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
  const wire = Buffer.allocUnsafe(fieldSize(resourceSize));
  const versionAt = writeHeader(wire, writeHeader(wire, 0, 2, resourceSize), 1, version.length);
  let at = writeHeader(wire, versionAt + wire.write(version, versionAt), 3, nameSize);
  const anyAt = at + wire.write(name, at);
  at = writeHeader(wire, writeHeader(wire, anyAt, 2, anySize), 1, url.length);
  wire.set(url, at);
  wire.set(bytes, writeHeader(wire, at + url.length, 2, bytes.length));
  const [text, clusters] = [wire.toString("latin1"), kept(references.clusters)];
  const hasFilters = type === "listeners" || type === "extensionConfigs";
  const extensionConfigs = type === "listeners" ? collectExtensionConfigs(json) : [];
  const resource = {
    type,
    name,
    // A slice keeps its whole string alive, so this is cut from one that is kept anyway.
    version: text.slice(versionAt, versionAt + version.length),
    digest: Number.parseInt(version.slice(0, 12), 16),
    wire: text,
    sotwAt: anyAt,
    valueAt: wire.length - bytes.length,
    clusters,
    routes: kept(references.routes),
    secrets: kept(references.secrets),
    configSources: references.routes.length + references.secrets.length > 0 ? configSourcesOf(json) : undefined,
    drainClusters: hasFilters && clusters.length > 0 ? drainClustersOf(json, clusters) : undefined,
    assignment: type === "clusters" ? assignmentOf(json) : undefined,
    socket: type === "listeners" ? socketOf(json) : undefined,
    binding,
  };
  const { unanswerable } = references;
  if (extensionConfigs.length > 0) return { ...resource, extensionConfigs, unanswerable };
  return unanswerable ? { ...resource, unanswerable } : resource;
}
