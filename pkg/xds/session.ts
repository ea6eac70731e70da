import type { EncodedResource } from "../envoy/resource.ts";
import { perType, RESOURCE_TYPES, type ResourceType } from "../envoy/types.ts";
import { recordAck, recordNack } from "./answers.ts";
import { isBusyPort, isItemised } from "./blame.ts";
import type { Holding } from "./holding.ts";
import { packed, type Update } from "./packing.ts";
import type { Desired, Mode, Rejection, Request, Response } from "./protocol.ts";
import { inherit, open } from "./resume.ts";
import { sameReferences, Subscription } from "./subscription.ts";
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
  #inheritedRejections = false;
  /** The first revision that the client has yet to accept, if that is known. */
  #behindSince: number | undefined;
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
    this.#inheritedRejections = this.#all.some((each) => each.holdings().some(({ rejection }) => rejection));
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

  /** The client has run out of time to answer. One that holds back only its CDS ACK is warming. */
  get silent(): boolean {
    return this.#all.some(({ type, stalled }) => stalled && type !== "clusters");
  }

  /** Notes that a desired resource was added, changed or removed. Returns whether the client cares. */
  changed(type: ResourceType, name: string, revision: number): boolean {
    const subscription = this.subscriptions[type];
    if (type !== "endpoints") this.#usage.invalidate();
    this.#behindSince = undefined;
    if (!subscription.wants(name)) return false;
    subscription.mark(name, revision, Math.max(revision, this.#options.revision()));
    return true;
  }

  receive(type: ResourceType, request: Request): { acked: boolean; rejection?: Rejection; resubscribed: boolean } {
    const subscription = this.subscriptions[type];
    const { noncePrefix, desired } = this.#options;
    const first = !subscription.opened;
    this.#behindSince = undefined;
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
    let responses: Response[] = [];
    this.#behindSince = undefined;
    this.#release();
    for (const subscription of this.#all) {
      if (subscription.resting || !subscription.opened || !(subscription.owed || subscription.dirty.size > 0)) continue;
      const more = this.#respond(subscription);
      responses = responses.length > 0 ? responses.concat(more) : more;
    }
    return responses;
  }

  /** Acts on deadlines. Returns the types for which the client has just run out of time to answer. */
  tick(): ResourceType[] {
    const now = this.#options.now();
    this.#behindSince = undefined;
    const late = RESOURCE_TYPES.filter((type) => this.subscriptions[type].deadline <= now);
    for (const type of late) {
      const subscription = this.subscriptions[type];
      subscription.stalled = true;
      subscription.deadline = Infinity;
      for (const holding of subscription.unanswered.list) holding.usable = holding.sent !== undefined;
    }
    if (this.#resumeDeadline <= now) {
      this.#resumeDeadline = Infinity;
      this.#inheritedWildcard = false;
      for (const subscription of Object.values(this.subscriptions)) {
        if (!subscription.opened) for (const holding of subscription.holdings()) subscription.forget(holding);
      }
    }
    if (this.#retryAt <= now) {
      this.#retryAt = Infinity;
      const { listeners } = this.subscriptions;
      for (const holding of listeners.rejected.list)
        if (isBusyPort(holding.rejection?.message)) listeners.force(holding.name, holding.from);
    }
    this.#usage.invalidate();
    return late;
  }

  /** Whether the client has accepted everything up to the revision, or else the rejection that stops it. */
  progress(revision: number): boolean | Rejection {
    const rejection = (this.#inheritedRejections || this.hasRejections) && this.#rejectionOf(revision);
    if (rejection) return rejection;
    const since = (this.#behindSince ??= this.#firstUnaccepted());
    return since === Infinity || revision < since;
  }

  #rejectionOf(revision: number): Rejection | undefined {
    for (const subscription of this.#all) {
      for (const { rejection, from, to } of subscription.rejected.list)
        if (rejection && from <= revision && revision <= to) return rejection;
      for (const holding of subscription.dirty.list) {
        const { dirtyFrom: from, dirtyTo: to } = holding;
        const rejection = from <= revision && (revision <= to || from === 0) && this.#blocker(subscription, holding);
        if (rejection) return rejection;
      }
    }
    return undefined;
  }

  /** What a rejection holds back is not waited for. */
  #firstUnaccepted(): number {
    const rejecting = this.#inheritedRejections || this.hasRejections;
    let first = Infinity;
    for (const subscription of this.#all) {
      if (subscription.resting) continue;
      if (subscription.owed) return 0;
      for (const { from } of subscription.unanswered.list) first = Math.min(first, from);
      for (const holding of subscription.dirty.list)
        if (holding.dirtyFrom < first && !(rejecting && this.#blocker(subscription, holding)))
          first = holding.dirtyFrom;
    }
    return first;
  }

  #blocker({ type }: Subscription, { name }: Holding): Rejection | undefined {
    return this.#obstacle(this.#options.desired[type].get(name))?.rejection;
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
    // At rest, the client has accepted every cluster that there is.
    const settled = clusters.opened && clusters.resting && endpoints.dirty.size === 0 && !this.#inheritedRejections;
    for (const name of settled ? [] : resource.clusters) {
      const cluster = this.#options.desired.clusters.get(name);
      if (!cluster) continue; // The bootstrap's, for all we know.
      const holding = clusters.held(name);
      // A client that rejects a cluster and still asks for its endpoints has an earlier version.
      const hasEarlier = holding?.opaque && holding.rejection && cluster.assignment === name && endpoints.isNamed(name);
      if (!holding?.usable && !hasEarlier)
        return { rejection: clusters.isDirty(name) ? undefined : holding?.rejection };
      if (!holding?.used && endpoints.isDirty(cluster.assignment ?? "")) return {};
    }
    for (const name of resource.routes) {
      // A route that we removed lives on while a listener drains, and a new listener would serve it at once.
      const holding = routes.isNamed(name) && this.#options.desired.routes.has(name) && routes.held(name);
      if (holding && !holding.usable) return { rejection: this.#blockedRoute(holding) };
    }
    return undefined;
  }

  #blockedRoute(holding: Holding): Rejection | undefined {
    const { routes } = this.subscriptions;
    return routes.dirty.has(holding) ? this.#blocker(routes, holding) : holding.rejection;
  }

  /** Marks for removal what was retained and is no longer needed. */
  #release(): void {
    for (const subscription of this.#all) {
      if (subscription.resting || subscription.retained.size === 0) continue;
      for (const [name, revision] of subscription.retained) {
        if (this.#usage.needs(subscription.type, name)) continue;
        subscription.retained.delete(name);
        if (subscription.held(name)?.unconfirmed) subscription.force(name, revision);
        else subscription.mark(name, revision);
      }
    }
  }

  #respond(subscription: Subscription): Response[] {
    const { mode, noncePrefix, maxResponseBytes, ackTimeoutMs, now, revision } = this.#options;
    // A delta client that adds a name is answered at once, whatever it has yet to answer itself.
    if (subscription.awaitingAnswer && !(mode === "delta" && subscription.forced.size > 0)) return [];
    const { due, waiting } = this.#due(subscription);
    const updates = subscription.type === "listeners" ? this.#listenersInTurn(subscription, due, waiting) : due;
    if (!updates) return [];
    for (const { holding, resource } of updates)
      if (resource) this.#noteSent(resource, holding.dirtyFrom, holding.sent);
    const responses = packed(subscription, updates, {
      maxResponseBytes,
      revision: revision(),
      next: () => ({ sequence: ++this.#sequence, nonce: `${noncePrefix}${this.#sequence}` }),
    });
    // What stands in for a rejected cluster may not be quite the version that the client has.
    if (subscription.wholeState && responses.length > 0)
      for (const { offered, from } of subscription.rejected.list) if (offered) this.#noteSent(offered, from);
    if (subscription.type !== "endpoints" && updates.length > 0) this.#usage.invalidate();
    if (responses.length > 0 && subscription.deadline === Infinity) subscription.deadline = now() + ackTimeoutMs;
    return responses;
  }

  /** Sorts the dirty names into what goes now and what must wait. Those that need no message become clean. */
  #due(subscription: Subscription): { due: Update[]; waiting: EncodedResource[] } {
    const { type, dirty, forced, suspects, wholeState } = subscription;
    const { desired, emptyAssignment } = this.#options;
    const due: Update[] = [];
    const waiting: EncodedResource[] = [];
    const queue = dirty.list.slice();
    for (const holding of queue) {
      const { name, held } = holding;
      let resource = desired[type].get(name);
      const retained = !resource && held && this.#usage.needs(type, name);
      if (retained) {
        subscription.retain(name, holding.dirtyFrom);
        resource = holding.rejection || suspects.has(holding) ? holding.accepted : holding.sent;
      } else {
        if (subscription.retained.size > 0) subscription.retained.delete(name);
        // Envoy ignores the removal of an assignment, and a warming cluster waits for one.
        if (!resource && type === "endpoints") resource = emptyAssignment(name);
      }
      const differs = resource?.version !== holding.sent?.version;
      // Told that a secret does not exist, Envoy stops waiting and serves without it.
      if (type === "secrets" && !resource && !held) forced.delete(holding);
      // With no good content to keep it by, say nothing; unless that repeats what spoils every whole-state response.
      const silent = retained && !resource && !(differs && wholeState && !isItemised(holding.rejection?.message));
      if (silent || (!differs && !forced.has(holding) && (retained || !holding.opaque))) subscription.clean(holding);
      else if (resource && this.#obstacle(resource)) {
        waiting.push(resource);
        continue;
      } else due.push({ holding, resource });
      if (differs && suspects.has(holding)) queue.push(...subscription.acquit(holding));
      if (differs && silent && !wholeState) subscription.setSent(holding, undefined);
    }
    return { due, waiting };
  }

  /** Leaves out the listeners whose turn has not come. Nothing, if the whole response must wait for them. */
  #listenersInTurn(listeners: Subscription, due: Update[], waiting: EncodedResource[]): Update[] | undefined {
    // Envoy starts serving on its first listeners, so those go together.
    if (listeners.lastSent === 0 && waiting.some((listener) => !this.#obstacle(listener)?.rejection)) return undefined;
    const unknown = (holding: Holding | undefined) => holding?.opaque && !holding.offered;
    // Leaving one out would delete whatever version the client has.
    if (listeners.wholeState && waiting.some(({ name }) => unknown(listeners.held(name)))) return undefined;
    const awaited = new Set(waiting.map((listener) => listener.socket));
    const freed = new Map<string, EncodedResource>();
    for (const {
      holding: { sent },
      resource,
    } of due)
      if (!resource && sent?.socket !== undefined && !awaited.has(sent.socket)) freed.set(sent.socket, sent);
    return due.filter(({ holding: { sent }, resource }) => {
      // A listener keeps its port until its successor can take it.
      if (!resource) return sent?.socket === undefined || !awaited.has(sent.socket);
      // Envoy closes a socket a moment after removing its listener, too late for one that must bind it anew.
      const leaving = resource.socket === undefined ? undefined : freed.get(resource.socket);
      return !leaving || leaving.binding === resource.binding;
    });
  }

  #noteSent(resource: EncodedResource, revision: number, previous?: EncodedResource): void {
    const { clusters, endpoints } = this.subscriptions;
    const { assignment } = resource;
    // A changed cluster warms until it is sent its endpoints again, changed or not.
    if (assignment !== undefined && endpoints.isNamed(assignment)) endpoints.force(assignment, revision);
    if (resource.clusters.length === 0 || (clusters.wildcard && sameReferences(resource, previous))) return;
    for (const name of resource.clusters) {
      const holding = clusters.held(name);
      if (holding) holding.used = true;
      else if (!clusters.wildcard && this.#options.desired.clusters.has(name)) clusters.hold(name).used = true;
    }
  }
}
