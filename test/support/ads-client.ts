// A raw ADS client for both modes. It shares no wire code with the server, and does only what a test tells it to.
import * as grpc from "@grpc/grpc-js";
import { onTestFinished } from "vitest";
import { codecFor } from "../../pkg/envoy/codec.ts";
import {
  MESSAGE_NAMES,
  perType,
  RESOURCE_TYPES,
  typeUrl,
  type Node,
  type ResourceType,
} from "../../pkg/envoy/types.ts";
import type { Mode } from "./envoy.ts";
import { until } from "./wait.ts";

const SERVICE = "/envoy.service.discovery.v3.AggregatedDiscoveryService";
const same = (bytes: Buffer) => bytes;

export interface Reply {
  type: ResourceType;
  version: string;
  nonce: string;
  /** Sorted, with any duplicates. */
  names: string[];
  /** Proto3 JSON, by name. */
  resources: Record<string, any>;
  /** Delta only. */
  versions: Record<string, string>;
  removed: string[];
  bytes: number;
}

export interface AdsClientOptions {
  /** The server, as `host:port`. */
  xds: string;
  mode: Mode;
  /** A node or its id, sent on the first request only. */
  node?: string | Node;
  channelOptions?: grpc.ChannelOptions;
}

function decodedReply(mode: Mode, bytes: Buffer): Reply {
  const codec = codecFor();
  const message: any = codec
    .type(`envoy.service.discovery.v3.${mode === "delta" ? "Delta" : ""}DiscoveryResponse`)
    .decode(bytes);
  const type = RESOURCE_TYPES.find((each) => typeUrl(MESSAGE_NAMES[each]) === message.typeUrl)!;
  const entries = (message.resources as any[]).map((entry) => {
    const json: any = codec.decode(MESSAGE_NAMES[type], (entry.resource ?? entry).value);
    return { name: (entry.name ?? json.clusterName ?? json.name) as string, json, version: entry.version };
  });
  return {
    type,
    version: message.versionInfo ?? message.systemVersionInfo,
    nonce: message.nonce,
    names: entries.map(({ name }) => name).toSorted(),
    resources: Object.fromEntries(entries.map(({ name, json }) => [name, json])),
    versions: mode === "delta" ? Object.fromEntries(entries.map(({ name, version }) => [name, version])) : {},
    removed: [...(message.removedResources ?? [])].toSorted(),
    bytes: bytes.length,
  };
}

/** Every string under a key of that name, at any depth. */
function valuesAt(key: string, json: unknown): string[] {
  if (typeof json !== "object" || json === null) return [];
  return Object.entries(json).flatMap(([name, value]) => (name === key ? [value] : valuesAt(key, value)));
}

/**
 * Opens a stream on a connection of its own, which closes when the test ends.
 *
 * @example
 * const client = adsClient({ xds, mode, node: "default.web" });
 * client.subscribe("clusters");
 * client.ack(await client.next());
 * // Or have it subscribe and ACK as Envoy does, and look at `held` and `replies`:
 * await adsClient({ xds, mode, node: "default.web" }).follow();
 */
export function adsClient({ xds, mode, node, channelOptions }: AdsClientOptions) {
  const channel = new grpc.Client(xds, grpc.credentials.createInsecure(), {
    "grpc.use_local_subchannel_pool": 1,
    "grpc.max_receive_message_length": -1,
    "grpc.enable_http_proxy": 0,
    "grpc.enable_channelz": 0,
    ...channelOptions,
  });
  const call = channel.makeBidiStreamRequest(
    `${SERVICE}/${mode === "delta" ? "Delta" : "Stream"}AggregatedResources`,
    same,
    same,
  );
  const requestType = codecFor().type(`envoy.service.discovery.v3.${mode === "delta" ? "Delta" : ""}DiscoveryRequest`);
  const nodeType = codecFor().type("envoy.config.core.v3.Node");
  const wanted = perType(() => new Set<string>());
  const last = perType(() => ({ nonce: "", version: "" }));
  /** What it has ACKed. */
  const held = perType(() => new Map<string, any>());
  const replies: Reply[] = [];
  let unsentNode = typeof node === "string" ? { id: node } : node;
  let read = 0;
  let status: grpc.StatusObject | undefined;
  let onReply: ((reply: Reply) => void) | undefined;

  call.on("data", (bytes: Buffer) => {
    replies.push(decodedReply(mode, bytes));
    onReply?.(replies.at(-1)!);
  });
  call.on("error", () => {});
  const ended = new Promise<grpc.StatusObject>((resolve) => call.on("status", (final) => resolve((status = final))));

  /** Writes exactly these fields of the mode's request, and the node if it is the first. */
  function send(fields: Record<string, unknown>) {
    const first = unsentNode && nodeType.decode(codecFor().encode("envoy.config.core.v3.Node", unsentNode).bytes);
    unsentNode = undefined;
    call.write(Buffer.from(requestType.encode(requestType.fromObject({ node: first, ...fields })).finish()));
  }

  /** A well-formed request of the type; `fields` override its parts. */
  function request(type: ResourceType, fields: Record<string, unknown> = {}) {
    const { nonce: responseNonce, version: versionInfo } = last[type];
    const state = mode === "sotw" && { resourceNames: [...wanted[type]], responseNonce, versionInfo };
    send({ typeUrl: typeUrl(MESSAGE_NAMES[type]), ...state, ...fields });
  }

  function change(type: ResourceType, added: string[], dropped: string[], fields?: Record<string, unknown>) {
    for (const name of added) wanted[type].add(name);
    for (const name of dropped) for (const table of [wanted, held]) table[type].delete(name);
    request(type, { resourceNamesSubscribe: added, resourceNamesUnsubscribe: dropped, ...fields });
  }

  function ack({ type, nonce, version, resources, removed }: Reply) {
    if (mode === "sotw" && (type === "clusters" || type === "listeners")) held[type].clear();
    for (const name of removed) held[type].delete(name);
    for (const [name, json] of Object.entries(resources)) held[type].set(name, json);
    last[type] = { nonce, version };
    request(type, { responseNonce: nonce });
  }

  function nack({ type, nonce }: Reply, message: string, fields: Record<string, unknown> = {}) {
    last[type].nonce = nonce;
    request(type, { responseNonce: nonce, errorDetail: { code: grpc.status.INTERNAL, message }, ...fields });
  }

  /** The oldest reply not yet taken. Throws if the stream ends first. */
  async function next(): Promise<Reply> {
    await until(() => read < replies.length || status !== undefined);
    if (read === replies.length) throw new Error(`the stream ended with ${status?.code}: ${status?.details}`);
    return replies[read++]!;
  }

  function want(type: ResourceType, names: string[]) {
    const added = names.filter((name) => !wanted[type].has(name));
    const dropped = [...wanted[type]].filter((name) => !names.includes(name));
    if (added.length + dropped.length > 0) change(type, added, dropped);
  }

  /** From now on subscribes and ACKs as Envoy does. Resolves when it holds its first whole configuration. */
  async function follow() {
    let hasListeners = false;
    onReply = (reply) => {
      ack(reply);
      hasListeners ||= reply.type === "listeners";
      if (reply.type === "listeners") want("routes", valuesAt("routeConfigName", [...held.listeners.values()]));
      if (reply.type !== "clusters") return;
      const eds = [...held.clusters.values()].filter(({ type }) => type === "EDS");
      want(
        "endpoints",
        eds.map(({ name, edsClusterConfig }) => edsClusterConfig?.serviceName ?? name),
      );
    };
    request("clusters");
    request("listeners");
    await until(() => hasListeners && RESOURCE_TYPES.every((type) => wanted[type].size <= held[type].size));
    return client;
  }

  function close() {
    call.cancel();
    channel.close();
  }
  onTestFinished(close);

  const client = {
    call,
    held,
    replies,
    ended,
    send,
    request,
    /** With no names, a first request for listeners or clusters is a wildcard. */
    subscribe: (type: ResourceType, names: string[] = [], fields?: Record<string, unknown>) =>
      change(type, names, [], fields),
    unsubscribe: (type: ResourceType, names: string[], fields?: Record<string, unknown>) =>
      change(type, [], names, fields),
    ack,
    nack,
    next,
    /** Takes the next reply and ACKs it. */
    accept: async () => {
      const reply = await next();
      ack(reply);
      return reply;
    },
    follow,
    close,
  };
  return client;
}

export type AdsClient = ReturnType<typeof adsClient>;
