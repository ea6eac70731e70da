import { EventEmitter } from "node:events";
import type { Server } from "@grpc/grpc-js";
import { EnvoyConfigError } from "../envoy/check.ts";
import { codecFor, type Codec } from "../envoy/codec.ts";
import { encodedResource, resourceName, type EncodedResource } from "../envoy/resource.ts";
import { perType, RESOURCE_TYPES, type Node, type ResourceType, type ResourceTypes } from "../envoy/types.ts";
import { isObject } from "../util/plain.ts";
import { WeakCache } from "../util/weak-cache.ts";
import { AdsServer, type XdsAccessOptions } from "./ads.ts";
import { Layer } from "./layer.ts";
import { limitsWith, type XdsLimits } from "./limits.ts";
import { silentLogger, type Logger } from "./logger.ts";
import { ResourceSet, sameResources } from "./resource-set.ts";

/** Envoy resources as proto3 JSON, by type. */
export type XdsResources = { readonly [Type in ResourceType]?: readonly ResourceTypes[Type][] };

export interface XdsServerOptions extends XdsAccessOptions {
  /** Names the group that a node belongs to. By default each node id is its own group. */
  group?: (node: Node) => string;
  /** `.proto` sources for the messages and fields that Envoy's API, as we ship it, lacks. */
  protos?: readonly string[];
  /** The API of your own Envoy, as a descriptor set: the path of its file, or its bytes. */
  envoyApi?: string | Uint8Array | undefined;
  limits?: Partial<XdsLimits>;
  logger?: Logger;
}

export interface XdsEvents {
  connect: { node: Node };
  disconnect: { node: Node };
  ack: { node: Node; type: ResourceType };
  nack: { node: Node; type: ResourceType; nonce: string; message: string; resources: readonly string[] };
}

export interface XdsServer {
  /**
   * Sets all that a group of nodes should have, and returns the revision. Only what differs is sent, in a safe order.
   * Throws `EnvoyConfigError`, and changes nothing, if a resource breaks Envoy's rules, or repeats a name or a
   * listener's address. A type that is left out is empty. If nothing changed, the revision is the group's last one.
   */
  publish(group: string, resources: XdsResources): number;
  /** Forgets a group. Its nodes keep what they have, and new ones wait. */
  unpublish(group: string): void;
  /**
   * Resolves once every connected node has accepted the revision, apart from the removal of what a draining listener uses.
   * Rejects with `NackError` if it brought rejected content, or waits on that. A later revision may still resolve.
   */
  acknowledged(revision: number, options?: { signal?: AbortSignal }): Promise<void>;
  /** Returns a function that removes the listener. */
  on<Event extends keyof XdsEvents>(event: Event, listener: (details: XdsEvents[Event]) => unknown): () => void;
  /** Listens on `host:port`, and returns the address that it bound. */
  listen(address: string): Promise<string>;
  /** Serves on a gRPC server of your own instead, whose options then decide keepalive and the size of requests. */
  attach(server: Pick<Server, "addService">): void;
  /** Ends the streams with `UNAVAILABLE`, at staggered times. It sends no deletion. */
  close(): Promise<void>;
}

/** Encodes each distinct resource once, for as long as some group holds it. */
function sharingEncoder(codec: Codec): (type: ResourceType, json: ResourceTypes[ResourceType]) => EncodedResource {
  const known = new WeakCache<EncodedResource>();
  return (type, json) => known.get(type + JSON.stringify(json), () => encodedResource(codec, type, json));
}

/** Lays a group's resources over those of an earlier group that has mostly the same, so that the two share their table. */
export function sharingLayers(): (type: ResourceType, resources: Map<string, EncodedResource>) => Layer {
  const bases = new Map<ResourceType, WeakRef<Layer>>();
  return (type, resources) => {
    const base = bases.get(type)?.deref() ?? Layer.EMPTY;
    const own = new Map<string, EncodedResource | null>();
    for (const [name, resource] of resources) if (base.get(name) !== resource) own.set(name, resource);
    for (const name of base.entries.keys()) if (!resources.has(name)) own.set(name, null);
    if (own.size * 4 <= resources.size) return Layer.of(own, base);
    const layer = Layer.of(resources);
    bases.set(type, new WeakRef(layer));
    return layer;
  };
}

function encodedSet(
  encode: ReturnType<typeof sharingEncoder>,
  resources: XdsResources,
): Record<ResourceType, Map<string, EncodedResource>> {
  for (const [key, list] of Object.entries(resources)) {
    if (!RESOURCE_TYPES.some((type) => type === key))
      throw new EnvoyConfigError(key, `is not a resource type; choose from ${RESOURCE_TYPES.join(", ")}`);
    if (list !== undefined && !Array.isArray(list)) throw new EnvoyConfigError(key, "must be a list");
  }
  const sockets = new Set<string>();
  return perType((type) => {
    const byName = new Map<string, EncodedResource>();
    for (const [index, json] of (resources[type] ?? []).entries()) {
      if (!isObject(json)) throw new EnvoyConfigError(`${type}[${index}]`, "must be an object");
      try {
        const resource = encode(type, json);
        if (resource.name === "") throw new EnvoyConfigError("name", "must not be empty");
        if (byName.has(resource.name)) throw new EnvoyConfigError("name", "is used twice");
        if (resource.socket !== undefined && sockets.has(resource.socket))
          throw new EnvoyConfigError("address", `${resource.socket} is used by another listener`);
        if (resource.socket !== undefined) sockets.add(resource.socket);
        byName.set(resource.name, resource);
      } catch (error) {
        if (!(error instanceof EnvoyConfigError)) throw error;
        throw new EnvoyConfigError(
          [`${type}[${index}]`, error.field].filter(Boolean).join("."),
          error.problem,
          resourceName(json),
        );
      }
    }
    return byName;
  });
}

/**
 * An xDS server (ADS, state of the world and delta, and CSDS) that knows nothing of meshes.
 *
 * @example
 * const xds = createXdsServer();
 * await xds.listen("127.0.0.1:18000");
 * await xds.acknowledged(xds.publish("edge", { clusters, listeners }));
 */
export function createXdsServer({
  group = (node) => node.id ?? "",
  protos = [],
  envoyApi,
  limits,
  logger = silentLogger,
  tls,
  authenticate,
  insecure,
}: XdsServerOptions = {}): XdsServer {
  const codec = codecFor(protos.length > 0 ? [{ label: "protos", sources: protos }] : [], envoyApi);
  const encode = sharingEncoder(codec);
  const layerOf = sharingLayers();
  const events = new EventEmitter();
  const sets = new Map<string, ResourceSet>();
  const lastChanged = new WeakMap<ResourceSet, number>();
  let revision = 0;

  function setOf(name: string): ResourceSet {
    let set = sets.get(name);
    if (!set) sets.set(name, (set = Object.assign(new ResourceSet(), { state: "withheld" })));
    return set;
  }

  function dropIfUnused(name: string): void {
    const set = sets.get(name);
    if (set?.state === "withheld" && set.watchers.length === 0) sets.delete(name);
  }

  const emit = <Event extends keyof XdsEvents>(event: Event, details: XdsEvents[Event]) =>
    void events.emit(event, details);

  const ads = new AdsServer({
    codec,
    logger,
    tls,
    authenticate,
    insecure,
    limits: limitsWith(limits),
    revision: () => revision,
    open({ whole: node }) {
      const name = group(node);
      const set = setOf(name);
      if (set.state !== "ready")
        logger.warn(
          { proxy: node.id, group: name },
          "nothing is published for this proxy; it is served as soon as something is",
        );
      return { set, release: () => dropIfUnused(name) };
    },
    onConnect: ({ node }) => emit("connect", { node }),
    onDisconnect: ({ node }) => emit("disconnect", { node }),
    onAnswer({ node }, type, rejection) {
      if (!rejection) return emit("ack", { node, type });
      const { nonce, message, names: resources } = rejection;
      logger.error({ proxy: node.id, type, resources, reason: message }, "proxy rejected its configuration");
      emit("nack", { node, type, nonce, message, resources });
    },
  });

  return {
    publish(name, resources) {
      const encoded = encodedSet(encode, resources);
      const [set, next] = [setOf(name), perType((type) => layerOf(type, encoded[type]))];
      // The same content keeps its revision, so that publishing what was rejected cannot pass as accepted.
      if (set.state === "ready" && sameResources(next, set.resources)) return lastChanged.get(set) ?? revision;
      lastChanged.set(set, ++revision);
      set.update(next, revision);
      return revision;
    },
    unpublish(name) {
      const set = sets.get(name);
      set?.update(set.resources, revision, "withheld");
      dropIfUnused(name);
    },
    async acknowledged(wanted, { signal } = {}) {
      if (!(wanted <= revision)) throw new RangeError(`revision ${wanted} does not exist; the newest is ${revision}`);
      await ads.acknowledged(wanted, signal);
    },
    on(event, listener) {
      // A promise catches both a throw and an async listener's rejection, either of which would end the process.
      const guarded: typeof listener = (details) =>
        void new Promise((resolve) => resolve(listener(details))).catch((error: unknown) =>
          logger.error({ event, err: error }, "an event listener threw"),
        );
      events.on(event, guarded);
      return () => void events.off(event, guarded);
    },
    listen: (address) => ads.listen(address),
    attach: (server) => ads.attach(server),
    close: () => ads.close(),
  };
}
