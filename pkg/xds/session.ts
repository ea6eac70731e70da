import type { EncodedResource } from "../envoy/resource.ts";
import { perType, RESOURCE_TYPES, type ResourceType } from "../envoy/types.ts";
import { blame } from "./blame.ts";
import type { Desired, Mode, Rejection, Request, Response } from "./protocol.ts";
import { Subscription, type Holding } from "./subscription.ts";
import { Usage } from "./usage.ts";

export interface SessionOptions {
  mode: Mode;
  desired: Desired;
  /** Makes nonces differ from those of earlier streams. */
  noncePrefix: string;
  ackTimeoutMs: number;
  maxResponseBytes: number;
  now: () => number;
  revision: () => number;
  emptyAssignment: (name: string) => EncodedResource;
}

const FIRST_RETRY_MS = 1000;
const LAST_RETRY_MS = 60_000;

/**
 * Decides what one client is sent, and when. It does no I/O, and serves both modes.
 *
 * - Each type has one response in flight; later changes fold into the next.
 * - A listener or route waits until the client has accepted the clusters that it uses.
 * - A cluster stays, with its endpoints, until the client has accepted that nothing uses it.
 * - Rejected content is not sent again.
 */
export class Session {
  readonly subscriptions = perType((type) => new Subscription(type));
  readonly #options: SessionOptions;
  readonly #usage: Usage;
  #sequence = 0;
  /** Until then, types that the client held on its last stream are expected to be asked for again. */
  #resumeDeadline = Infinity;
  #inheritedWildcard = false;
  #retryAt = Infinity;
  #retryDelay = FIRST_RETRY_MS;

  /** `previous` is the same client's last session, which knows what it may still hold. */
  constructor(options: SessionOptions, previous?: Session) {
    this.#options = options;
    this.#usage = new Usage(this.subscriptions, options);
    if (previous) this.#inherit(previous);
  }

  /** When `tick` next has something to do. */
  get deadline(): number {
    let deadline = Math.min(this.#resumeDeadline, this.#retryAt, this.#usage.deadline);
    for (const type of RESOURCE_TYPES) deadline = Math.min(deadline, this.subscriptions[type].deadline);
    return deadline;
  }

  get hasWork(): boolean {
    return Object.values(this.subscriptions).some(
      ({ owed, dirty, retained }) => owed || dirty.size + retained.size > 0,
    );
  }

  get hasRejections(): boolean {
    return RESOURCE_TYPES.some((type) => this.subscriptions[type].rejected.size > 0);
  }

  /** Notes that a desired resource was added, changed or removed. Returns whether the client cares. */
  changed(type: ResourceType, name: string, revision: number): boolean {
    const subscription = this.subscriptions[type];
    if (type !== "endpoints") this.#usage.invalidate();
    if (!subscription.wants(name)) return false;
    subscription.mark(name, revision);
    return true;
  }

  receive(type: ResourceType, request: Request): { acked: boolean; rejection?: Rejection; resubscribed: boolean } {
    const subscription = this.subscriptions[type];
    const { noncePrefix, desired } = this.#options;
    const first = !subscription.opened;
    const sequence = request.nonce.startsWith(noncePrefix) ? Number(request.nonce.slice(noncePrefix.length)) : 0;
    // Some clients repeat a nonce, error and all, when they only change their names.
    const answers = sequence > subscription.lastAnswered && sequence <= subscription.lastSent;
    const rejection = answers ? this.#answer(subscription, sequence, request) : undefined;
    const resubscribed = subscription.subscribe(request, desired[type].keys());
    if (first) this.#open(subscription, request);
    if (type !== "endpoints" && (answers || resubscribed)) this.#usage.invalidate();
    return { acked: answers && !rejection, rejection, resubscribed };
  }

  /** The responses that may go out now, in order. */
  flush(): Response[] {
    const responses: Response[] = [];
    this.#release();
    for (const type of RESOURCE_TYPES) {
      const subscription = this.subscriptions[type];
      if (subscription.opened && (subscription.owed || subscription.dirty.size > 0))
        this.#respond(subscription, responses);
    }
    return responses;
  }

  /** Acts on deadlines. Returns the types for which the client has just run out of time to answer. */
  tick(): ResourceType[] {
    const now = this.#options.now();
    const late = RESOURCE_TYPES.filter((type) => this.subscriptions[type].deadline <= now);
    for (const type of late) {
      const subscription = this.subscriptions[type];
      subscription.stalled = true;
      subscription.deadline = Infinity;
      for (const holding of subscription.unanswered) holding.usable = holding.sent !== undefined;
    }
    if (this.#resumeDeadline <= now) {
      this.#resumeDeadline = Infinity;
      this.#inheritedWildcard = false;
      for (const subscription of Object.values(this.subscriptions)) {
        if (!subscription.opened) for (const name of subscription.held.keys()) subscription.forget(name);
      }
    }
    if (this.#retryAt <= now) {
      this.#retryAt = Infinity;
      const { listeners } = this.subscriptions;
      for (const holding of listeners.rejected)
        if (isBusyPort(holding.rejection)) listeners.force(holding.name, holding.from);
    }
    this.#usage.invalidate();
    return late;
  }

  /** Whether the client has accepted everything up to the revision, or else the rejection that stops it. */
  progress(revision: number): boolean | Rejection {
    let done = true;
    for (const type of RESOURCE_TYPES) {
      const subscription = this.subscriptions[type];
      for (const { rejection, from, to } of subscription.rejected)
        if (rejection && from <= revision && revision <= to) return rejection;
      for (const { from } of subscription.unanswered) if (from <= revision) done = false;
      for (const [name, from] of subscription.dirty) {
        if (from > revision) continue;
        const rejection = this.#missingCluster(this.#options.desired[type].get(name))?.rejection;
        if (!rejection) done = false;
        else if (from === revision || from === 0) return rejection;
      }
      if (subscription.owed) done = false;
    }
    return done;
  }

  #inherit(previous: Session): void {
    for (const type of RESOURCE_TYPES) {
      if (type === "secrets") continue;
      const subscription = this.subscriptions[type];
      for (const old of previous.subscriptions[type].held.values()) {
        const holding = subscription.holding(old.name);
        subscription.setSent(holding, old.sent);
        Object.assign(holding, {
          accepted: old.accepted,
          superseded: old.superseded?.slice(),
          opaque: old.opaque,
          usable: old.usable,
          used: old.used,
        });
      }
    }
    this.#inheritedWildcard = previous.#gated;
    this.#resumeDeadline = this.#options.now() + this.#options.ackTimeoutMs;
  }

  /** The first request of a type: set what we remember against what the client says that it holds. */
  #open(subscription: Subscription, { versions, resumes }: Request): void {
    const { type } = subscription;
    const desired = this.#options.desired[type];
    subscription.opened = true;
    subscription.owed = subscription.wildcard;
    for (const holding of subscription.held.values()) {
      // It may also hold part of a response that it rejected, and then claims nothing, so the content is kept.
      if (!resumes) Object.assign(holding, { usable: false, accepted: undefined });
      subscription.force(holding.name, 0);
    }
    if (!versions) {
      if (resumes && this.#options.mode === "sotw" && (type === "listeners" || type === "routes")) {
        for (const name of subscription.dirty.keys())
          if (!subscription.held.has(name)) subscription.holding(name).opaque = true;
      }
      return;
    }
    for (const [name, version] of versions) {
      if (!subscription.wants(name)) continue;
      const holding = subscription.holding(name);
      const known = [desired.get(name), holding.sent, holding.accepted].find(
        (resource) => resource?.version === version,
      );
      subscription.setSent(holding, known);
      Object.assign(holding, { accepted: known, opaque: !known, usable: true });
      subscription.mark(name, 0);
      // A cluster may be warming, and waits for its assignment whatever the client says that it has.
      if (type !== "endpoints") subscription.forced.delete(name);
    }
  }

  #answer(subscription: Subscription, sequence: number, { error, nonce }: Request): Rejection | undefined {
    const { type } = subscription;
    subscription.lastAnswered = sequence;
    subscription.stalled = false;
    subscription.deadline =
      sequence < subscription.lastSent ? this.#options.now() + this.#options.ackTimeoutMs : Infinity;
    const batch = [...subscription.unanswered].filter((holding) => holding.sequence <= sequence);
    for (const holding of batch) subscription.unanswered.delete(holding);
    if (error === undefined) {
      for (const holding of batch) this.#accept(subscription, holding);
      return undefined;
    }

    // A whole-state response repeats what was rejected before, so that may be the fault again.
    const suspects = this.#isWholeState(type) ? [...batch, ...subscription.rejected] : batch;
    const { names, restApplied } = blame(
      error,
      suspects.map((holding) => holding.name),
    );
    const rejection = { type, nonce, message: error, names: names ?? batch.map((holding) => holding.name) };
    const culprits = new Set(rejection.names);
    for (const holding of suspects) {
      if (culprits.has(holding.name)) {
        Object.assign(holding, { rejection, usable: holding.accepted !== undefined && holding.usable });
        subscription.rejected.add(holding);
      } else if (holding.rejection) continue;
      else if (restApplied) this.#accept(subscription, holding);
      else subscription.force(holding.name, holding.from);
    }
    if (type === "listeners" && isBusyPort(rejection)) {
      this.#retryAt = this.#options.now() + this.#retryDelay;
      this.#retryDelay = Math.min(this.#retryDelay * 2, LAST_RETRY_MS);
    }
    return rejection;
  }

  #accept(subscription: Subscription, holding: Holding): void {
    holding.accepted = holding.sent;
    holding.usable = holding.sent !== undefined;
    holding.opaque = false;
    // An accepted listener may still be warming while its predecessor serves, so `Usage` lets that go.
    if (subscription.type !== "listeners") holding.superseded = undefined;
    if (holding.sent || subscription.type === "routes") return;
    subscription.held.delete(holding.name);
  }

  #isWholeState(type: ResourceType): boolean {
    return this.#options.mode === "sotw" && (type === "listeners" || type === "clusters");
  }

  /** A client that asks for clusters by name learns of them from its routes, so those cannot wait for them. */
  get #gated(): boolean {
    const { clusters } = this.subscriptions;
    return clusters.opened ? clusters.wildcard : this.#inheritedWildcard;
  }

  /** A cluster that the resource uses and that the client is not ready to use. */
  #missingCluster(resource: EncodedResource | undefined): { rejection?: Rejection | undefined } | undefined {
    if (!resource || resource.type === "clusters" || !this.#gated) return undefined;
    const { clusters, endpoints } = this.subscriptions;
    for (const name of resource.clusters) {
      const cluster = this.#options.desired.clusters.get(name);
      if (!cluster) continue; // The bootstrap's, for all we know.
      const holding = clusters.held.get(name);
      if (!holding?.usable) return { rejection: clusters.dirty.has(name) ? undefined : holding?.rejection };
      if (!holding.used && endpoints.dirty.has(cluster.assignment ?? "")) return {};
    }
    return undefined;
  }

  /** Marks for removal what was retained and is no longer needed. */
  #release(): void {
    for (const type of RESOURCE_TYPES) {
      const subscription = this.subscriptions[type];
      for (const [name, revision] of subscription.retained) {
        if (this.#usage.needs(type, name)) continue;
        subscription.retained.delete(name);
        subscription.mark(name, revision);
      }
    }
  }

  #respond(subscription: Subscription, responses: Response[]): void {
    const { type } = subscription;
    const { mode, desired, emptyAssignment } = this.#options;
    // A delta client that adds a name is answered at once, whatever it has yet to answer itself.
    if (subscription.awaitingAnswer && !(mode === "delta" && subscription.forced.size > 0)) return;

    const updates = new Map<string, EncodedResource | undefined>();
    const waiting: EncodedResource[] = [];
    for (const [name, revision] of subscription.dirty) {
      const holding = subscription.held.get(name);
      const forced = subscription.forced.has(name);
      let resource = desired[type].get(name);
      if (!resource && holding && this.#usage.needs(type, name)) {
        subscription.retained.set(name, revision);
        if (!forced || !holding.sent) {
          subscription.dirty.delete(name);
          subscription.forced.delete(name);
          continue;
        }
        resource = holding.sent;
      } else {
        subscription.retained.delete(name);
        // Envoy ignores the removal of an assignment, and a warming cluster waits for one.
        if (!resource && type === "endpoints") resource = emptyAssignment(name);
      }
      if (!forced && !holding?.opaque && resource?.version === holding?.sent?.version) subscription.dirty.delete(name);
      else if (resource && this.#missingCluster(resource)) waiting.push(resource);
      else updates.set(name, resource);
    }
    if (type === "listeners" && waiting.length > 0 && !this.#settleListeners(subscription, updates, waiting)) return;
    if (updates.size === 0 && !subscription.owed) return;
    this.#addBystanders(subscription, updates);
    this.#send(subscription, updates, responses);
  }

  /** Adjusts an update for listeners that wait for clusters. Returns false if the whole response must wait too. */
  #settleListeners(
    listeners: Subscription,
    updates: Map<string, EncodedResource | undefined>,
    waiting: EncodedResource[],
  ): boolean {
    // Envoy starts serving on its first listeners, so those go together.
    if (listeners.lastSent === 0 && waiting.some((listener) => !this.#missingCluster(listener)?.rejection))
      return false;
    const sockets = new Set(waiting.map((listener) => listener.socket));
    for (const [name, resource] of updates) {
      // A listener keeps its port until its successor can take it.
      const socket = resource ? undefined : listeners.held.get(name)?.sent?.socket;
      if (socket !== undefined && sockets.has(socket)) updates.delete(name);
    }
    for (const listener of waiting) {
      // Leaving it out would delete whatever version the client has.
      const holding = listeners.held.get(listener.name);
      if (this.#options.mode === "sotw" && holding?.opaque && !holding.sent) updates.set(listener.name, listener);
    }
    return true;
  }

  /** When one of a rejected batch is corrected, the rest go again: the client may not have applied them. */
  #addBystanders(subscription: Subscription, updates: Map<string, EncodedResource | undefined>): void {
    if (subscription.rejected.size === 0) return;
    const corrected = new Set([...updates.keys()].map((name) => subscription.held.get(name)?.rejection));
    const wholeState = this.#isWholeState(subscription.type);
    for (const { name, rejection, sent } of subscription.rejected) {
      if (!rejection || updates.has(name) || subscription.dirty.has(name) || blame(rejection.message, [name]).names)
        continue;
      if (wholeState || corrected.has(rejection)) updates.set(name, sent);
    }
  }

  #send(subscription: Subscription, updates: Map<string, EncodedResource | undefined>, responses: Response[]): void {
    const { type } = subscription;
    const { mode, noncePrefix, maxResponseBytes, ackTimeoutMs, now, revision } = this.#options;
    const wholeState = this.#isWholeState(type);
    const start = responses.length;
    let size = 0;
    const next = (): Response => {
      const response: Response = {
        type,
        version: "",
        nonce: `${noncePrefix}${++this.#sequence}`,
        resources: [],
        removed: [],
      };
      responses.push(response);
      size = 0;
      return response;
    };
    let response = wholeState || subscription.owed ? next() : undefined;

    for (const [name, resource] of updates) {
      const from = subscription.dirty.get(name) ?? subscription.holding(name).from;
      subscription.dirty.delete(name);
      subscription.forced.delete(name);
      // These types have no way to say "gone" in this mode; the client lets go when it unsubscribes.
      if (!resource && mode === "sotw" && !wholeState) {
        const holding = subscription.held.get(name);
        if (holding) subscription.setSent(holding, undefined);
        continue;
      }
      if (!response || (!wholeState && size > 0 && size + (resource?.wire.length ?? name.length) > maxResponseBytes))
        response = next();
      size += resource?.wire.length ?? name.length;
      if (resource) response.resources.push(resource);
      else if (!wholeState) response.removed.push(name);
      const holding = subscription.holding(name);
      subscription.setSent(holding, resource);
      holding.from = subscription.unanswered.has(holding) ? Math.min(holding.from, from) : from;
      holding.to = revision();
      holding.sequence = this.#sequence;
      subscription.unanswered.add(holding);
      if (resource) this.#noteSent(resource, from);
      else holding.usable = false;
    }
    if (type !== "endpoints") this.#usage.invalidate();
    if (!response) return;

    if (wholeState) {
      response.resources = [];
      for (const holding of subscription.held.values()) {
        // In place of what it rejected goes what it has, or every later response would be rejected too.
        const resource = holding.rejection ? holding.accepted : holding.sent;
        if (resource) response.resources.push(resource);
      }
    }
    for (let index = start; index < responses.length; index++) responses[index]!.version = subscription.version;
    subscription.owed = false;
    subscription.lastSent = this.#sequence;
    if (subscription.deadline === Infinity) subscription.deadline = now() + ackTimeoutMs;
  }

  #noteSent({ assignment, clusters: used }: EncodedResource, revision: number): void {
    const { clusters, endpoints } = this.subscriptions;
    // A changed cluster warms until it is sent its endpoints again, changed or not.
    if (assignment !== undefined && endpoints.names.has(assignment)) endpoints.force(assignment, revision);
    for (const name of used) {
      const holding = clusters.held.get(name);
      if (holding) holding.used = true;
      else if (!clusters.wildcard && this.#options.desired.clusters.has(name)) clusters.holding(name).used = true;
    }
  }
}

const isBusyPort = (rejection: Rejection | undefined) =>
  /cannot bind|address already in use/i.test(rejection?.message ?? "");
