import { status } from "@grpc/grpc-js";
import type { Codec } from "../envoy/codec.ts";
import { SentNode } from "../envoy/node.ts";
import type { Node, ResourceType } from "../envoy/types.ts";
import { endCall, type Call, type Grant } from "./access/gate.ts";
import type { Activity } from "./activity.ts";
import type { XdsLimits } from "./limits.ts";
import type { Logger } from "./logger.ts";
import type { XdsMode, Rejection, Response } from "./protocol.ts";
import type { Resources, ResourceSet, Watcher } from "./resource-set.ts";
import type { Session } from "./session/session.ts";
import { deltaRequest, responseBytes, sotwReader, stringField, TYPES_BY_URL, type WireRequest } from "./wire.ts";

/** A stream's hold on its configuration. */
export interface Lease {
  readonly set: ResourceSet;
  /** The client asks for these listeners by name, as gRPC clients do. */
  wantListeners?(names: readonly string[]): void;
  release(): void;
}

/** What a stream needs from its server. */
export interface StreamHost {
  readonly codec: Codec;
  readonly limits: XdsLimits;
  readonly logger: Logger;
  readonly activity: Activity;
  /** When the change that is being published was made, by `performance.now()`. */
  changedAt(): number;
  admit(stream: Stream, node: SentNode): { lease: Lease; session: Session } | undefined;
  schedule(stream: Stream): void;
  answered(stream: Stream, type: ResourceType, rejection: Rejection | undefined): void;
  stalled(stream: Stream, type: ResourceType): void;
  progressed(stream: Stream): void;
  evict(stream: Stream): void;
  closed(stream: Stream): void;
}

// A client that reconnects sends a request for each type, and what is safe to send depends on all of them.
const RESUME_GATHER_MS = 25;
// gRPC clients take 15 s of silence to mean that a resource does not exist.
const PROXYLESS_PATIENCE_MS = 10_000;

const MALFORMED = "the request is not a valid discovery request";

export const isProxyless = (node: Node): boolean => /grpc/i.test(node.userAgentName ?? "");

/** Decodes a delta request's names and versions, unless they are just those of what the client should have. */
function expanded(request: WireRequest, bytes: Buffer, { subscriptions }: Session): WireRequest {
  const type = TYPES_BY_URL.get(request.typeUrl);
  const summary = type && request.claims?.summary(subscriptions[type], request.resumes);
  if (summary) return { ...request, ...summary };
  return request.names ? request : deltaRequest(bytes, true);
}

/** Joins one gRPC call to its session: all the I/O and timers, and none of the decisions. */
export class Stream implements Watcher {
  readonly mode: XdsMode;
  readonly call: Call;
  readonly grant: Grant;
  /** Without its list of extensions, which is large. */
  node: Node = {};
  session: Session | undefined;
  lease: Lease | undefined;
  closed = false;
  /** It waits in the push queue. */
  due = false;
  /** It may be behind. */
  unsettled = false;
  readonly #host: StreamHost;
  readonly #read: (bytes: Buffer) => WireRequest;
  readonly #openedAt = performance.now();
  #heardAt = this.#openedAt;
  #writingSince = Infinity;
  #onWritten: (() => void) | undefined;
  #unwatch: (() => void) | undefined;
  /** There was work left at the last flush. */
  #more = false;
  #notBefore = 0;
  /** The first revision that the session has not been told of. */
  #unseenSince = Infinity;
  #served = false;
  /** Its requests are left unread until it has a configuration. */
  #paused = false;
  /** The change that is being timed. Those that arrive meanwhile fold into it. */
  #timed: { revision: number; since: number } | undefined;
  #timer: NodeJS.Timeout | undefined;
  #timerAt = Infinity;

  constructor(call: Call, mode: XdsMode, grant: Grant, host: StreamHost) {
    this.grant = grant;
    this.call = call;
    this.mode = mode;
    this.#host = host;
    this.#read = mode === "delta" ? deltaRequest : sotwReader();
    call.on("data", (bytes: Buffer) => this.#guarded(() => this.#receive(bytes)));
    call.on("end", () => {
      this.#close();
      call.end();
    });
    for (const event of ["cancelled", "close", "error"]) call.on(event, () => this.#close());
  }

  get id(): string {
    return this.node.id ?? "";
  }

  get writing(): boolean {
    return this.#writingSince !== Infinity;
  }

  resourcesChanged(resources: Resources, revision: number): void {
    // The session sees only what is fit to send, so a set that is emptied and comes back costs it nothing.
    this.#unseenSince = Math.min(this.#unseenSince, revision);
    if (this.lease?.set.state === "ready") {
      if (this.session?.update(resources, this.#unseenSince) && this.#served && this.#host.activity.onAccepted)
        this.#timed ??= { revision, since: this.#host.changedAt() };
      this.#unseenSince = Infinity;
      if (this.#paused) this.#resume();
    }
    this.#host.schedule(this);
  }

  /** Whether the client has accepted everything up to the revision, or else the rejection that stops it. */
  progress(revision: number): boolean | Rejection {
    if (this.closed || !this.session || this.lease?.set.state === "withheld") return true;
    if (this.lease?.set.state === "loading") return false;
    const progress = this.session.progress(revision);
    if (progress !== true) return progress;
    const deadline = this.#startupDeadline;
    return deadline === 0 || performance.now() >= deadline;
  }

  /**
   * Sends what is due, unless an earlier write is still on its way: then this runs again when that is done.
   * Returns how many bytes it wrote.
   */
  flush(): number {
    let written = 0;
    this.#guarded(() => {
      const now = performance.now();
      if (this.session && this.lease?.set.state === "ready" && !this.writing && now >= this.#notBefore) {
        this.#served = true;
        const responses = this.session.flush();
        if (responses.length > 0) this.#writingSince = now;
        for (const response of responses) {
          const bytes = this.#encoded(response);
          written += bytes.length;
          this.call.write(bytes, response === responses.at(-1) ? this.#written : undefined);
        }
      }
      this.#more = this.session?.hasWork === true;
      this.#settle(now);
    });
    return written;
  }

  /** Calls back once the last flush has left the process, or the stream has closed. */
  whenWritten(callback: () => void): void {
    if (this.writing) this.#onWritten = callback;
    else callback();
  }

  end(code: status, details: string): void {
    if (this.closed) return;
    this.#close();
    endCall(this.call, code, details);
  }

  #encoded(response: Response): Buffer {
    const bytes = responseBytes(this.mode, response);
    this.#host.activity.pushes[response.type]++;
    this.#host.activity.pushedBytes[response.type] += bytes.length;
    return bytes;
  }

  readonly #written = () => {
    this.#writingSince = Infinity;
    this.#onWritten?.();
    this.#onWritten = undefined;
    if (this.#more) this.#host.schedule(this);
  };

  /** Envoy asks for listeners only once its clusters are warm, and is not up to date before it has. */
  get #startupDeadline(): number {
    const starting = !this.session?.subscriptions.listeners.opened && this.node.userAgentName === "envoy";
    return starting ? this.#heardAt + this.#host.limits.ackTimeoutMs : 0;
  }

  /** When to give up on a client that reads or answers nothing. */
  get #evictionDeadline(): number {
    return (
      Math.min(this.#writingSince, this.session?.silent ? this.#heardAt : Infinity) + this.#host.limits.stallTimeoutMs
    );
  }

  get #patienceDeadline(): number {
    return !this.#served && isProxyless(this.node) ? this.#openedAt + PROXYLESS_PATIENCE_MS : Infinity;
  }

  #settle(now: number): void {
    if (this.closed) return;
    this.#arm(now);
    this.#finishTiming(now);
    this.#host.progressed(this);
  }

  #finishTiming(now: number): void {
    const progress = this.#timed && this.session?.progress(this.#timed.revision);
    if (!this.#timed || !progress) return;
    if (progress === true) this.#host.activity.onAccepted?.(now - this.#timed.since);
    this.#timed = undefined;
  }

  #arm(now: number): void {
    let deadline = Math.min(this.session?.deadline ?? Infinity, this.#evictionDeadline, this.#patienceDeadline);
    if (this.#notBefore > now) deadline = Math.min(deadline, this.#notBefore);
    if (this.#startupDeadline > now) deadline = Math.min(deadline, this.#startupDeadline);
    // A timer that is due too early is left alone: it is cheaper to let it fire than to move it on every push.
    if (deadline >= this.#timerAt) return;
    clearTimeout(this.#timer);
    this.#timerAt = deadline;
    this.#timer = setTimeout(() => this.#guarded(() => this.#expire()), Math.ceil(deadline - now)).unref();
  }

  #expire(): void {
    this.#timerAt = Infinity;
    const now = performance.now();
    if (this.#evictionDeadline <= now) return this.#host.evict(this);
    if (this.#patienceDeadline <= now)
      return this.end(status.UNAVAILABLE, "there is no configuration for this node yet");
    for (const type of this.session?.tick() ?? []) this.#host.stalled(this, type);
    this.#host.schedule(this);
  }

  #receive(bytes: Buffer): void {
    let request: WireRequest;
    let node: SentNode | undefined;
    try {
      request = this.#read(bytes);
      if (request.node && !this.session) node = new SentNode(this.#host.codec, request.node);
      else if (request.node && stringField(request.node, 1) !== this.id)
        return this.end(status.INVALID_ARGUMENT, "the node id changed within a stream");
    } catch {
      return this.end(status.INVALID_ARGUMENT, MALFORMED);
    }
    if (request.typeUrl === "") return this.end(status.INVALID_ARGUMENT, "the request has no type_url");
    this.#heardAt = performance.now();
    const session = this.session ?? this.#start(node, request, bytes);
    if (!session) return;
    try {
      if (request.claims) request = expanded(request, bytes, session);
    } catch {
      return this.end(status.INVALID_ARGUMENT, MALFORMED);
    }
    const type = TYPES_BY_URL.get(request.typeUrl);
    if (!type) return;

    const { acked, rejection, resubscribed } = session.receive(type, request);
    const subscription = session.subscriptions[type];
    if (subscription.nameCount > this.#host.limits.maxNames)
      return this.end(status.RESOURCE_EXHAUSTED, `more than ${this.#host.limits.maxNames} names of one type`);
    if (type === "listeners" && resubscribed) this.lease?.wantListeners?.(subscription.names());
    if (acked || rejection) this.#host.answered(this, type, rejection);
    // Most requests are ACKs that leave nothing to send.
    if (acked && !resubscribed && !session.hasWork) this.#settle(this.#heardAt);
    else this.#host.schedule(this);
  }

  /** Nothing, if the stream is refused, or its request is put back to be read later. */
  #start(node: SentNode | undefined, request: WireRequest, bytes: Buffer): Session | undefined {
    if (!node?.slim.id) {
      this.end(status.INVALID_ARGUMENT, "the first request must carry a node with an id");
      return undefined;
    }
    this.node = node.slim;
    const { session, lease } = this.#host.admit(this, node) ?? {};
    if (!session || !lease) return undefined;
    [this.session, this.lease, this.#unwatch] = [session, lease, lease.set.watch(this)];
    if (!request.resumes) return session;
    // What a stranger holds can be told only from what it should have. A gRPC client's requests decide what that is.
    const isStranger = Object.values(session.subscriptions).every(({ blank }) => blank);
    if (!isStranger || lease.set.state === "ready" || lease.wantListeners) {
      this.#notBefore = this.#heardAt + RESUME_GATHER_MS;
      return session;
    }
    this.#paused = true;
    this.call.pause().unshift(bytes);
    this.#host.schedule(this);
    return undefined;
  }

  #resume(): void {
    this.#paused = false;
    this.#notBefore = performance.now() + RESUME_GATHER_MS;
    this.call.resume();
  }

  /** A throw from a listener or a timer would end the host's process. */
  #guarded(action: () => void): void {
    if (this.closed) return;
    try {
      action();
    } catch (error) {
      this.#host.logger.error({ proxy: this.id, err: error }, "ending a stream after an internal error");
      this.end(status.INTERNAL, "internal error");
    }
  }

  #close(): void {
    if (this.closed) return;
    this.closed = true;
    clearTimeout(this.#timer);
    this.#unwatch?.();
    this.#written();
    this.lease?.release();
    this.#host.closed(this);
  }
}
