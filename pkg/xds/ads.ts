import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { status, type Server } from "@grpc/grpc-js";
import { requiredHostAndPort } from "../envoy/bootstrap.ts";
import type { Codec } from "../envoy/codec.ts";
import type { SentNode } from "../envoy/node.ts";
import { encodedResource, type EncodedResource } from "../envoy/resource.ts";
import type { ResourceType } from "../envoy/types.ts";
import { WeakCache } from "../util/weak-cache.ts";
import {
  allowsNode,
  Gate,
  Refusal,
  type Authenticator,
  type Call,
  type GateHost,
  type Grant,
  type Served,
} from "./access/gate.ts";
import { checkExposure } from "./access/loopback.ts";
import { watchedTls, type TlsFiles } from "./access/tls-files.ts";
import { Activity } from "./activity.ts";
import { csdsMethods } from "./csds.ts";
import { listening, rawMethod, type Listening } from "./grpc.ts";
import type { XdsLimits } from "./limits.ts";
import type { Logger } from "./logger.ts";
import type { XdsMode, Rejection } from "./protocol.ts";
import { PushQueue } from "./push-queue.ts";
import { Session } from "./session/session.ts";
import { Stream, type Lease, type StreamHost } from "./stream.ts";
import { Waiters } from "./waiters.ts";

export interface XdsAccessOptions {
  /** Makes `listen` serve TLS. */
  tls?: TlsFiles | undefined;
  /** Without this, anyone who connects may be any node, and may read CSDS. */
  authenticate?: Authenticator | undefined;
  /** Allows `listen` beyond loopback without `tls` and `authenticate`. */
  insecure?: boolean | undefined;
}

export interface AdsOptions extends XdsAccessOptions {
  codec: Codec;
  limits: XdsLimits;
  logger: Logger;
  /** Gives a new stream its configuration, or throws `Refusal`. */
  open(node: SentNode, stream: Stream): Lease;
  /** Further streaming methods for proxies, by path. */
  proxyMethods?: Record<string, (call: Call, grant: Grant) => Served> | undefined;
  /** A connection has timed out, rather than been closed by either side. */
  onSilence?(): void;
  /** The newest revision that the resource sets reflect. */
  revision(): number;
  /** When the change that is being published was made, by `performance.now()`. By default, now. */
  changedAt?(): number;
  /** A change is being published to one set after another. Sending starts after the last. */
  updating?(): boolean;
  onConnect?(stream: Stream): void;
  onDisconnect?(stream: Stream): void;
  /** The stream has been sent something, or has answered. */
  onProgress?(stream: Stream): void;
  onAnswer?(stream: Stream, type: ResourceType, rejection: Rejection | undefined): void;
}

const SERVICE = "/envoy.service.discovery.v3.AggregatedDiscoveryService";
// Envoy backs off for at most 30 s before it reconnects.
const REMEMBER_MS = 35_000;
const REMEMBER_AT_MOST = 5000;

const clientKey = ({ node, mode }: Stream) => JSON.stringify([mode, node.id, node.cluster, node.locality?.zone]);

/** The aggregated discovery service. It knows resource sets and streams, and nothing of where resources come from. */
export class AdsServer implements StreamHost, GateHost {
  readonly codec: Codec;
  readonly limits: XdsLimits;
  readonly logger: Logger;
  readonly streams = new Set<Stream>();
  readonly activity = new Activity();
  readonly #options: AdsOptions;
  readonly #gate: Gate;
  readonly #waiters = new Waiters();
  readonly #queue = new PushQueue(() => this.#options.updating?.() ?? false);
  /** Streams that may be behind. The others are taken out when someone waits, not at every ACK. */
  readonly #unsettled = new Set<Stream>();
  readonly #otherCalls = new Set<Served>();
  readonly #loading = new Set<Stream>();
  /** Each client's latest session, kept for a while after it ends in case the client returns. */
  readonly #latest = new Map<string, { session: Session; expiry?: NodeJS.Timeout }>();
  readonly #emptyResources = new WeakCache<EncodedResource>();
  readonly #listeners: Listening[] = [];
  #closing: Promise<void> | undefined;

  constructor(options: AdsOptions) {
    this.#options = options;
    this.codec = options.codec;
    this.limits = options.limits;
    this.logger = options.logger;
    this.#gate = new Gate(options.authenticate, this);
  }

  /** Adds ADS and CSDS to a gRPC server. */
  attach(server: Pick<Server, "addService">): void {
    const accept = (mode: XdsMode) =>
      this.#gate.guarding("proxy", (call: Call, grant: Grant) => {
        const stream = new Stream(call, mode, grant, this);
        if (this.#closing) stream.end(status.UNAVAILABLE, "the server is shutting down");
        else this.streams.add(stream);
        return stream;
      });
    server.addService(
      {
        sotw: rawMethod(`${SERVICE}/StreamAggregatedResources`),
        delta: rawMethod(`${SERVICE}/DeltaAggregatedResources`),
      },
      { sotw: accept("sotw"), delta: accept("delta") },
    );
    server.addService(...csdsMethods(this.codec, this.streams, this.#gate));
    for (const [path, serve] of Object.entries(this.#options.proxyMethods ?? {})) {
      const method = this.#gate.guarding("proxy", (call, grant) => {
        const served = serve(call, grant);
        this.#otherCalls.add(served);
        for (const event of ["cancelled", "close"]) call.once(event, () => this.#otherCalls.delete(served));
        if (this.#closing) served.end(status.UNAVAILABLE, "the server is shutting down");
        return served;
      });
      server.addService({ method: rawMethod(path) }, { method });
    }
  }

  /** Returns the address that it bound, as `host:port`. */
  async listen(address: string): Promise<string> {
    if (this.#closing) throw new Error("the xDS server is closed");
    const { tls: files, authenticate, insecure } = this.#options;
    const guarded = authenticate !== undefined;
    requiredHostAndPort(address);
    checkExposure(address, { tls: files !== undefined, authenticated: guarded, insecure });
    const tls = files && (await watchedTls(files, this.logger));
    const listener = await listening(address, { limits: this.limits, tls, guarded }, (server) => this.attach(server));
    if (this.#closing) {
      listener.refuseNew();
      await listener.close(0);
      throw new Error("the xDS server is closed");
    }
    listener.connections.onSilence = () => this.#options.onSilence?.();
    this.#listeners.push(listener);
    return listener.address;
  }

  acknowledged(revision: number, signal?: AbortSignal): Promise<void> {
    if (this.#closing) return Promise.reject(new Error("the xDS server is closed"));
    for (const stream of this.#unsettled) if (!stream.unsettled) this.#unsettled.delete(stream);
    return this.#waiters.wait(revision, this.#unsettled, signal);
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#shutDown());
  }

  knocked(peer: string): void {
    for (const { connections } of this.#listeners) connections.knocked(peer);
  }

  vouch(peer: string, until: AbortSignal): void {
    for (const { connections } of this.#listeners) connections.vouch(peer, until);
  }

  admit(stream: Stream, node: SentNode): { lease: Lease; session: Session } | undefined {
    // First, so that nothing is built for a node that the caller may not be, and no session of that node is touched.
    if (!allowsNode(stream.grant, node)) {
      const { proxy } = stream.grant;
      const reason = `the credential is ${typeof proxy === "string" ? `for ${proxy}, ` : ""}not for the node ${JSON.stringify(stream.id.slice(0, 200))}`;
      return this.#refuse(stream, new Refusal(status.PERMISSION_DENIED, reason));
    }
    if (this.#loading.size >= this.limits.maxWaitingStreams) {
      stream.end(status.UNAVAILABLE, "too many streams are waiting for their configuration; try again");
      return undefined;
    }
    let lease: Lease;
    try {
      lease = this.#options.open(node, stream);
    } catch (error) {
      if (error instanceof Refusal) return this.#refuse(stream, error);
      throw error;
    }
    const key = clientKey(stream);
    const previous = this.#latest.get(key);
    clearTimeout(previous?.expiry);
    const session = new Session(
      {
        mode: stream.mode,
        noncePrefix: `${randomUUID().slice(0, 8)}-`,
        ackTimeoutMs: this.limits.ackTimeoutMs,
        drainMs: this.limits.drainMs,
        maxResponseBytes: this.limits.maxResponseBytes,
        now: () => performance.now(),
        revision: () => this.#options.revision(),
        emptyResource: (type, name) =>
          this.#emptyResources.get(`${type} ${name}`, () =>
            encodedResource(this.codec, type, { [type === "endpoints" ? "clusterName" : "name"]: name || "unnamed" }),
          ),
      },
      lease.set.resources,
      previous?.session,
    );
    this.#latest.set(key, { session });
    this.activity.streamsOpened++;
    if (lease.set.state === "loading") this.#loading.add(stream);
    this.logger.info({ proxy: stream.id, mode: stream.mode }, "proxy connected");
    this.#options.onConnect?.(stream);
    return { lease, session };
  }

  changedAt(): number {
    return this.#options.changedAt?.() ?? performance.now();
  }

  schedule(stream: Stream): void {
    if (stream.closed) return;
    if (!stream.unsettled) this.#unsettled.add(stream);
    stream.unsettled = true;
    this.#queue.add(stream);
  }

  answered(stream: Stream, type: ResourceType, rejection: Rejection | undefined): void {
    this.activity[rejection ? "nacks" : "acks"][type]++;
    this.#options.onAnswer?.(stream, type, rejection);
  }

  stalled(stream: Stream, type: ResourceType): void {
    const names = (stream.session?.subscriptions[type].unanswered.list ?? []).slice(0, 10).map((state) => state.name);
    this.logger.warn(
      { proxy: stream.id, type, names, waitedMs: this.limits.ackTimeoutMs },
      "proxy has not acknowledged; carrying on without it",
    );
  }

  progressed(stream: Stream): void {
    if (this.#loading.size > 0 && stream.lease?.set.state !== "loading") this.#loading.delete(stream);
    this.#waiters.progressed(stream);
    if (!stream.writing && stream.progress(Infinity) === true && !stream.session?.hasRejections)
      stream.unsettled = false;
    this.#options.onProgress?.(stream);
  }

  evict(stream: Stream): void {
    this.logger.warn({ proxy: stream.id }, "disconnecting a proxy that has stopped reading");
    const peer = stream.call.getPeer();
    stream.end(status.UNAVAILABLE, "the client stopped reading");
    // The status waits behind the blocked write, so only closing the socket frees the memory.
    for (const { connections } of this.#listeners) connections.drop(peer);
  }

  closed(stream: Stream): void {
    for (const set of [this.streams, this.#unsettled, this.#loading]) set.delete(stream);
    this.#waiters.progressed(stream);
    if (!stream.session) return;
    const key = clientKey(stream);
    const latest = this.#latest.get(key);
    if (latest?.session === stream.session) {
      if (this.#closing || this.#latest.size - this.streams.size > REMEMBER_AT_MOST) this.#latest.delete(key);
      else latest.expiry = setTimeout(() => this.#latest.delete(key), REMEMBER_MS).unref();
    }
    this.logger.info({ proxy: stream.id }, "proxy disconnected");
    this.#options.onDisconnect?.(stream);
  }

  #refuse(stream: Stream, { code, message }: Refusal): undefined {
    this.#gate.refused(stream.call.getPeer(), message);
    stream.end(code, message);
  }

  async #shutDown(): Promise<void> {
    const deadline = performance.now() + this.limits.shutdownMs;
    this.#waiters.abortAll(new Error("the xDS server is closed"));
    for (const listener of this.#listeners) listener.refuseNew();
    this.#gate.close();
    for (const served of this.#otherCalls) served.end(status.UNAVAILABLE, "the server is shutting down");
    // Spread out, so that the clients do not all reach another replica at once.
    const streams = [...this.streams];
    const steps = Math.min(streams.length, 50);
    for (let step = 0; step < steps; step++) {
      if (step > 0) await sleep(this.limits.shutdownMs / 100);
      for (let index = step; index < streams.length; index += steps)
        streams[index]?.end(status.UNAVAILABLE, "the server is shutting down");
    }
    for (const { expiry } of this.#latest.values()) clearTimeout(expiry);
    this.#latest.clear();
    await Promise.all(this.#listeners.map((listener) => listener.close(deadline - performance.now())));
  }
}
