import type { EncodedResource } from "../envoy/resource.ts";
import { perType, RESOURCE_TYPES, type ResourceType } from "../envoy/types.ts";
import { recordAck, recordNack } from "./answers.ts";
import { isBusyPort, isItemised } from "./blame.ts";
import { packed, type Updates } from "./packing.ts";
import type { Desired, Mode, Rejection, Request, Response } from "./protocol.ts";
import { inherit, open } from "./resume.ts";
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
  readonly subscriptions: Record<ResourceType, Subscription>;
  /** The same, in order of sending. */
  readonly #all: readonly Subscription[];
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
    this.subscriptions = perType((type) => new Subscription(type, options.mode));
    this.#all = RESOURCE_TYPES.map((type) => this.subscriptions[type]);
    this.#usage = new Usage(this.subscriptions, options);
    if (!previous) return;
    // The next client with this id must not be handed another's keys.
    for (const type of RESOURCE_TYPES)
      if (type !== "secrets") inherit(this.subscriptions[type], previous.subscriptions[type]);
    this.#inheritedWildcard = previous.#gated;
    this.#resumeDeadline = options.now() + options.ackTimeoutMs;
  }

  /** When `tick` next has something to do. */
  get deadline(): number {
    let deadline = Math.min(this.#resumeDeadline, this.#retryAt, this.#usage.deadline);
    for (const subscription of this.#all) deadline = Math.min(deadline, subscription.deadline);
    return deadline;
  }

  get hasWork(): boolean {
    return this.#all.some((each) => !each.resting && (each.owed || each.dirty.size + each.retained.size > 0));
  }

  get hasRejections(): boolean {
    return this.#all.some((each) => !each.resting && each.rejected.size > 0);
  }

  /** Notes that a desired resource was added, changed or removed. Returns whether the client cares. */
  changed(type: ResourceType, name: string, revision: number): boolean {
    const subscription = this.subscriptions[type];
    if (type !== "endpoints") this.#usage.invalidate();
    if (!subscription.wants(name)) return false;
    subscription.mark(name, revision, Math.max(revision, this.#options.revision()));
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
    const resubscribed = subscription.subscribe(request, desired[type]);
    if (first) open(subscription, request, desired[type]);
    if (type !== "endpoints" && (first || answers || resubscribed)) this.#usage.invalidate();
    return { acked: answers && !rejection, rejection, resubscribed };
  }

  /** The responses that may go out now, in order. */
  flush(): Response[] {
    const responses: Response[] = [];
    this.#release();
    for (const subscription of this.#all) {
      if (!subscription.resting && subscription.opened && (subscription.owed || subscription.dirty.size > 0))
        responses.push(...this.#respond(subscription));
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
        if (isBusyPort(holding.rejection?.message)) listeners.force(holding.name, holding.from);
    }
    this.#usage.invalidate();
    return late;
  }

  /** Whether the client has accepted everything up to the revision, or else the rejection that stops it. */
  progress(revision: number): boolean | Rejection {
    let done = true;
    for (const subscription of this.#all) {
      if (subscription.resting) continue;
      const { type } = subscription;
      for (const { rejection, from, to } of subscription.rejected)
        if (rejection && from <= revision && revision <= to) return rejection;
      for (const { from } of subscription.unanswered) if (from <= revision) done = false;
      for (const [name, { from, to }] of subscription.dirty) {
        if (from > revision) continue;
        const rejection = this.#obstacle(this.#options.desired[type].get(name))?.rejection;
        if (!rejection) done = false;
        else if (revision <= to || from === 0) return rejection;
      }
      if (subscription.owed) done = false;
    }
    return done;
  }

  #answer(subscription: Subscription, sequence: number, { error, nonce }: Request): Rejection | undefined {
    const { now, ackTimeoutMs } = this.#options;
    subscription.deadline = sequence < subscription.lastSent ? now() + ackTimeoutMs : Infinity;
    if (error === undefined) {
      recordAck(subscription, sequence);
      if (subscription.type === "listeners" && subscription.rejected.size === 0) this.#retryDelay = FIRST_RETRY_MS;
      return undefined;
    }
    if (subscription.type === "listeners" && isBusyPort(error)) {
      this.#retryAt = now() + this.#retryDelay;
      this.#retryDelay = Math.min(this.#retryDelay * 2, LAST_RETRY_MS);
    }
    return recordNack(subscription, sequence, nonce, error);
  }

  /** A client that asks for clusters by name learns of them from its routes, so those cannot wait for them. */
  get #gated(): boolean {
    const { clusters } = this.subscriptions;
    return clusters.opened ? clusters.wildcard : this.#inheritedWildcard;
  }

  /** Set if the resource uses something that the client is not ready to use; with a rejection, if it never will be. */
  #obstacle(resource: EncodedResource | undefined): { rejection?: Rejection | undefined } | undefined {
    if (!resource || resource.type === "clusters" || resource.type === "endpoints" || !this.#gated) return undefined;
    const { clusters, endpoints, routes } = this.subscriptions;
    for (const name of resource.clusters) {
      const cluster = this.#options.desired.clusters.get(name);
      if (!cluster) continue; // The bootstrap's, for all we know.
      const holding = clusters.held.get(name);
      // A client that rejects a cluster and still asks for its endpoints has an earlier version.
      const hasEarlier =
        holding?.opaque && holding.rejection && cluster.assignment === name && endpoints.names.has(name);
      if (!holding?.usable && !hasEarlier)
        return { rejection: clusters.dirty.has(name) ? undefined : holding?.rejection };
      if (!holding?.used && endpoints.dirty.has(cluster.assignment ?? "")) return {};
    }
    for (const name of resource.routes) {
      // A route that we removed lives on while a listener drains, and a new listener would serve it at once.
      const holding = routes.names.has(name) && this.#options.desired.routes.has(name) && routes.held.get(name);
      if (holding && !holding.usable) return { rejection: this.#blockedRoute(holding) };
    }
    return undefined;
  }

  #blockedRoute({ name, rejection }: Holding): Rejection | undefined {
    if (!this.subscriptions.routes.dirty.has(name)) return rejection;
    return this.#obstacle(this.#options.desired.routes.get(name))?.rejection;
  }

  /** Marks for removal what was retained and is no longer needed. */
  #release(): void {
    for (const subscription of this.#all) {
      if (subscription.resting) continue;
      for (const [name, revision] of subscription.retained) {
        if (this.#usage.needs(subscription.type, name)) continue;
        subscription.retained.delete(name);
        if (subscription.held.get(name)?.unconfirmed) subscription.force(name, revision);
        else subscription.mark(name, revision);
      }
    }
  }

  #respond(subscription: Subscription): Response[] {
    const { mode, noncePrefix, maxResponseBytes, ackTimeoutMs, now, revision } = this.#options;
    // A delta client that adds a name is answered at once, whatever it has yet to answer itself.
    if (subscription.awaitingAnswer && !(mode === "delta" && subscription.forced.size > 0)) return [];
    const { updates, waiting } = this.#due(subscription);
    if (subscription.type === "listeners" && !this.#settleListeners(subscription, updates, waiting)) return [];
    for (const [name, resource] of updates)
      if (resource) this.#noteSent(resource, subscription.dirty.get(name)?.from ?? 0);
    const responses = packed(subscription, updates, {
      maxResponseBytes,
      revision: revision(),
      next: () => ({ sequence: ++this.#sequence, nonce: `${noncePrefix}${this.#sequence}` }),
    });
    // What stands in for a rejected cluster may not be quite the version that the client has.
    if (subscription.wholeState && responses.length > 0)
      for (const { offered, from } of subscription.rejected) if (offered) this.#noteSent(offered, from);
    if (subscription.type !== "endpoints" && updates.size > 0) this.#usage.invalidate();
    if (responses.length > 0 && subscription.deadline === Infinity) subscription.deadline = now() + ackTimeoutMs;
    return responses;
  }

  /** Sorts the dirty names into what goes now and what must wait. Those that need no message become clean. */
  #due(subscription: Subscription): { updates: Updates; waiting: EncodedResource[] } {
    const { type } = subscription;
    const { desired, emptyAssignment } = this.#options;
    const updates: Updates = new Map();
    const waiting: EncodedResource[] = [];
    for (const [name, { from }] of subscription.dirty) {
      const holding = subscription.held.get(name);
      let resource = desired[type].get(name);
      const retained = !resource && holding !== undefined && this.#usage.needs(type, name);
      if (retained) {
        subscription.retained.set(name, from);
        resource = holding.rejection || subscription.suspects.has(holding) ? holding.accepted : holding.sent;
      } else {
        if (subscription.retained.size > 0) subscription.retained.delete(name);
        // Envoy ignores the removal of an assignment, and a warming cluster waits for one.
        if (!resource && type === "endpoints") resource = emptyAssignment(name);
      }
      const differs = resource?.version !== holding?.sent?.version;
      // Told that a secret does not exist, Envoy stops waiting and serves without it.
      if (type === "secrets" && !resource && !holding) subscription.forced.delete(name);
      // With no good content to keep it by, say nothing; unless that repeats what spoils every whole-state response.
      const silent =
        retained && !resource && !(differs && subscription.wholeState && !isItemised(holding.rejection?.message));
      if (silent || (!differs && !subscription.forced.has(name) && (retained || !holding?.opaque)))
        subscription.clean(name);
      else if (resource && this.#obstacle(resource)) {
        waiting.push(resource);
        continue;
      } else updates.set(name, resource);
      if (differs && holding) subscription.acquit(holding);
      if (differs && silent && !subscription.wholeState) subscription.setSent(holding, undefined);
    }
    return { updates, waiting };
  }

  /** Takes out of an update the listeners whose turn has not come. Returns false if the whole response must wait too. */
  #settleListeners(listeners: Subscription, updates: Updates, waiting: EncodedResource[]): boolean {
    // Envoy starts serving on its first listeners, so those go together.
    if (listeners.lastSent === 0 && waiting.some((listener) => !this.#obstacle(listener)?.rejection)) return false;
    const freed = new Map<string, EncodedResource>();
    const sockets = new Set(waiting.map((listener) => listener.socket));
    for (const [name, resource] of updates) {
      // A listener keeps its port until its successor can take it.
      const leaving = resource ? undefined : listeners.held.get(name)?.sent;
      if (leaving?.socket === undefined) continue;
      if (sockets.has(leaving.socket)) updates.delete(name);
      else freed.set(leaving.socket, leaving);
    }
    for (const [name, resource] of updates) {
      // Envoy closes a socket a moment after removing its listener, too late for one that must bind it anew.
      const leaving = resource?.socket === undefined ? undefined : freed.get(resource.socket);
      if (leaving && leaving.binding !== resource?.binding) updates.delete(name);
    }
    // Leaving one out would delete whatever version the client has.
    return (
      !listeners.wholeState ||
      waiting.every(({ name }) => listeners.held.get(name)?.offered || !listeners.held.get(name)?.opaque)
    );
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
