import type { EncodedResource } from "../../envoy/resource.ts";
import { perType, RESOURCE_TYPES, type ResourceType } from "../../envoy/types.ts";
import { NONE } from "../../util/lists.ts";
import { Layer } from "../layer.ts";
import type { XdsMode, Rejection, Request, Response } from "../protocol.ts";
import type { Resources } from "../resource-set.ts";
import { recordAck, recordNack } from "./answers.ts";
import { isBusyPort, isItemised } from "./blame.ts";
import { Followers } from "./followers.ts";
import { applyNames } from "./names.ts";
import { packResponses, responseLimit, sizeOf, type Packing, type Update } from "./packing.ts";
import type { ResourceState } from "./resource-state.ts";
import { inherit, open } from "./resume.ts";
import { listenersInTurn, withdrawDisplaced } from "./sockets.ts";
import { Subscription } from "./subscription.ts";
import { Usage } from "./usage.ts";

interface SessionOptions {
  mode: XdsMode;
  /** Makes nonces differ from those of earlier streams. */
  noncePrefix: string;
  ackTimeoutMs: number;
  drainMs: number;
  maxResponseBytes: number;
  now: () => number;
  revision: () => number;
  emptyResource: (type: "endpoints" | "runtimes", name: string) => EncodedResource;
}

const FIRST_RETRY_MS = 1000;
const LAST_RETRY_MS = 60_000;

/** Many clients use neither type, so all sessions share these, unchanged, until they need their own. */
const UNUSED: Partial<Record<ResourceType, Subscription>> = {
  extensionConfigs: new Subscription("extensionConfigs", "delta", Layer.EMPTY),
  runtimes: new Subscription("runtimes", "delta", Layer.EMPTY),
};

/** Why a resource must wait. With a rejection, it will wait until that is corrected. */
type Obstacle = { rejection?: Rejection | undefined } | undefined;

/**
 * Decides what one client is sent, and when. It does no I/O, and serves both modes.
 *
 * - Each type has one response in flight; later changes fold into the next.
 * - A listener, route or extension config waits until the client has accepted the clusters that it uses.
 * - A cluster stays, with its endpoints, until the client has accepted that nothing uses it.
 * - What a draining listener uses stays while it drains.
 * - An extension config stays for as long as the client asks for it.
 * - Rejected content is not sent again.
 */
export class Session implements Packing {
  readonly subscriptions: Record<ResourceType, Subscription>;
  /** Those that are its own, in order of sending. */
  #all: readonly Subscription[] = NONE;
  readonly #options: SessionOptions;
  readonly #usage: Usage;
  readonly #followers: Followers;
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
  constructor(options: SessionOptions, desired: Resources, previous?: Session) {
    this.#options = options;
    this.subscriptions = perType((type) => {
      const isUsed = desired[type] !== Layer.EMPTY || (previous && previous.subscriptions[type] !== UNUSED[type]);
      return (!isUsed && UNUSED[type]) || new Subscription(type, options.mode, desired[type]);
    });
    this.#listSubscriptions();
    this.#usage = new Usage(this.subscriptions, options, previous && previous.#usage);
    this.#followers = new Followers(this.subscriptions, previous && previous.#followers);
    if (!previous) return;
    // The next client with this id must not be handed another's keys.
    for (const each of previous.#all) if (each.type !== "secrets") inherit(this.subscriptions[each.type], each);
    this.#inheritedWildcard = previous.#gated;
    this.#inheritedRejections = this.#all.some((each) => each.heldStates().some(({ rejection }) => rejection));
    this.#resumeDeadline = options.now() + options.ackTimeoutMs;
  }

  /** When `tick` next has something to do. */
  get deadline(): number {
    let deadline = Math.min(this.#resumeDeadline, this.#retryAt, this.#usage.deadline);
    for (const subscription of this.#all) deadline = Math.min(deadline, subscription.deadline);
    return deadline;
  }

  get hasWork(): boolean {
    return this.#all.some((each) => each.due || each.retained?.size);
  }

  get hasRejections(): boolean {
    return this.#all.some((each) => each.rejected.size > 0);
  }

  /** What the client is rejecting now. */
  get rejections(): Rejection[] {
    const states = this.#all.flatMap(({ opened, states: all }) => (opened ? [...all.values()] : []));
    return [...new Set(states.flatMap(({ rejection }) => rejection ?? []))];
  }

  /** The client has run out of time to answer. One that holds back only its CDS ACK is warming. */
  get silent(): boolean {
    return this.#all.some(({ type, stalled }) => stalled && type !== "clusters");
  }

  get maxResponseBytes(): number {
    return this.#options.maxResponseBytes;
  }

  revision(): number {
    return this.#options.revision();
  }

  next(): { sequence: number; nonce: string } {
    return { sequence: ++this.#sequence, nonce: `${this.#options.noncePrefix}${this.#sequence}` };
  }

  /** Takes in what the client should now have. Returns whether that changes anything that it wants. */
  update(desired: Resources, revision: number): boolean {
    let cares = false;
    this.#behindSince = undefined;
    for (const type of RESOURCE_TYPES) {
      if (desired[type] === this.subscriptions[type].desired) continue;
      if (type !== "endpoints") this.#usage.invalidate();
      if (this.#own(type).update(desired[type], revision, Math.max(revision, this.revision()))) cares = true;
    }
    return cares;
  }

  receive(type: ResourceType, request: Request): { acked: boolean; rejection?: Rejection; resubscribed: boolean } {
    const subscription = this.#own(type);
    const { noncePrefix } = this.#options;
    const first = !subscription.opened;
    this.#behindSince = undefined;
    const sequence = request.nonce.startsWith(noncePrefix) ? Number(request.nonce.slice(noncePrefix.length)) : 0;
    // Some clients repeat a nonce, error and all, when they only change their names.
    const answers = sequence > subscription.lastAnswered && sequence <= subscription.lastSent;
    const rejection = answers ? this.#answer(subscription, sequence, request) : undefined;
    const resubscribed = request.inStep === true || applyNames(subscription, request);
    if (request.inStep) subscription.openInStep();
    else if (first) open(subscription, request);
    if (first && request.resumes && this.#options.mode === "delta") this.#followers.hasUnseen = true;
    subscription.reportedVersion = request.version;
    if (type !== "endpoints" && (first || answers || resubscribed)) this.#usage.invalidate();
    if (type === "listeners" || type === "routes" || type === "extensionConfigs") this.#usage.reviewListeners();
    this.#compact();
    return { acked: answers && !rejection, rejection, resubscribed };
  }

  /** The responses that may go out now, in order. */
  flush(): readonly Response[] {
    let responses: readonly Response[] = NONE;
    this.#behindSince = undefined;
    this.#release();
    for (const subscription of this.#all) {
      if (!subscription.opened || !subscription.due) continue;
      const more = this.#respond(subscription);
      responses = responses.length > 0 ? responses.concat(more) : more;
    }
    this.#compact();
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
      subscription.itemizeInFlight();
      for (const state of subscription.unanswered.list) state.usable = state.sent !== undefined;
    }
    if (this.#resumeDeadline <= now) {
      this.#resumeDeadline = Infinity;
      this.#inheritedWildcard = false;
      for (const subscription of this.#all)
        if (!subscription.opened) for (const state of subscription.heldStates()) subscription.forget(state);
    }
    if (this.#retryAt <= now) {
      this.#retryAt = Infinity;
      const { listeners } = this.subscriptions;
      for (const state of listeners.rejected.list)
        if (isBusyPort(state.rejection?.message)) listeners.force(state.name, state.from);
    }
    this.#usage.expire();
    return late;
  }

  /** Whether the client has accepted everything up to the revision, or else the rejection that stops it. */
  progress(revision: number): boolean | Rejection {
    const rejection = (this.#inheritedRejections || this.hasRejections) && this.#rejectionOf(revision);
    if (rejection) return rejection;
    const since = (this.#behindSince ??= this.#firstUnaccepted());
    return since === Infinity || revision < since;
  }

  #own(type: ResourceType): Subscription {
    if (this.subscriptions[type] === UNUSED[type]) {
      this.subscriptions[type] = new Subscription(type, this.#options.mode, Layer.EMPTY);
      this.#listSubscriptions();
    }
    return this.subscriptions[type];
  }

  #listSubscriptions(): void {
    const types = RESOURCE_TYPES.filter((type) => this.subscriptions[type] !== UNUSED[type]);
    this.#all = types.map((type) => this.subscriptions[type]);
  }

  #compact(): void {
    for (const subscription of this.#all) subscription.compact();
  }

  #rejectionOf(revision: number): Rejection | undefined {
    for (const subscription of this.#all) {
      for (const { rejection, from, to } of subscription.rejected.list)
        if (rejection && from <= revision && revision <= to) return rejection;
      for (const state of subscription.dirty.list) {
        const { dirtyFrom: from, dirtyTo: to } = state;
        const rejection = from <= revision && (revision <= to || from === 0) && this.#blocker(subscription, state);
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
      const { owed, baseline, unanswered, dirty } = subscription;
      if (owed) return 0;
      first = Math.min(first, baseline?.due?.from ?? Infinity, baseline?.inFlight?.from ?? Infinity);
      if (unanswered.size + dirty.size === 0) continue;
      for (const { from } of unanswered.list) first = Math.min(first, from);
      for (const state of dirty.list)
        if (state.dirtyFrom < first && !(rejecting && this.#blocker(subscription, state))) first = state.dirtyFrom;
    }
    return first;
  }

  #blocker({ desired }: Subscription, { name }: ResourceState): Rejection | undefined {
    return this.#obstacle(desired.get(name))?.rejection;
  }

  #answer(subscription: Subscription, sequence: number, request: Request): Rejection | undefined {
    const { now, ackTimeoutMs } = this.#options;
    subscription.deadline = sequence < subscription.lastSent ? now() + ackTimeoutMs : Infinity;
    if (request.error === undefined) {
      recordAck(subscription, sequence, this.#usage);
      if (subscription.type === "listeners" && subscription.rejected.size === 0) this.#retryDelay = FIRST_RETRY_MS;
      return undefined;
    }
    if (subscription.type === "listeners" && isBusyPort(request.error)) {
      this.#retryAt = now() + this.#retryDelay;
      this.#retryDelay = Math.min(this.#retryDelay * 2, LAST_RETRY_MS);
    }
    return recordNack(subscription, sequence, request, this.#usage);
  }

  /** A client that asks for clusters by name learns of them from its routes, so those cannot wait for them. */
  get #gated(): boolean {
    const { clusters } = this.subscriptions;
    return clusters.opened ? clusters.wildcard : this.#inheritedWildcard;
  }

  /** At rest, the client has accepted every cluster that there is, and has been sent their endpoints. */
  get #clustersSettled(): boolean {
    const { clusters, endpoints } = this.subscriptions;
    return clusters.opened && clusters.resting && !endpoints.due && !this.#inheritedRejections;
  }

  /** No resource of the type can have an obstacle, so a long list of them need not be searched for one. */
  #isClearFor(type: ResourceType): boolean {
    if (type === "clusters" || type === "endpoints") return true;
    const { routes, extensionConfigs } = this.subscriptions;
    const usesOnlyClusters = type === "routes" || (routes.nameCount === 0 && extensionConfigs.desired.size === 0);
    return usesOnlyClusters && this.#clustersSettled;
  }

  /** Set if the resource uses something that the client is not ready to use. */
  #obstacle(resource: EncodedResource | undefined): Obstacle {
    if (!resource || resource.type === "clusters" || resource.type === "endpoints" || !this.#gated) return undefined;
    const { clusters, endpoints, routes, extensionConfigs } = this.subscriptions;
    for (const name of this.#clustersSettled ? NONE : resource.clusters) {
      const cluster = clusters.desired.get(name);
      if (!cluster) continue; // It may be one of the bootstrap's.
      if (!clusters.isUsable(name)) {
        const { opaque, rejection } = clusters.states.get(name) ?? {};
        // A client that rejects a cluster and still asks for its endpoints has an earlier version.
        const hasEarlier = opaque && rejection && cluster.assignment === name && endpoints.isNamed(name);
        if (!hasEarlier) return { rejection: clusters.isDirty(name) ? undefined : rejection };
      }
      if (!endpoints.isDirty(cluster.assignment ?? "")) continue;
      if (!this.subscriptions[resource.type].sent(resource.name)?.clusters.includes(name)) return {};
    }
    for (const name of resource.routes) {
      // A route that we removed lives on while a listener drains, and a new listener would serve it at once.
      if (!routes.isNamed(name) || !routes.desired.has(name) || routes.isUsable(name)) continue;
      const state = routes.state(name);
      if (state.held) return { rejection: routes.dirty.has(state) ? this.#blocker(routes, state) : state.rejection };
    }
    for (const name of resource.extensionConfigs ?? NONE) {
      const config = extensionConfigs.desired.get(name);
      // The listener would warm until this could be sent.
      const obstacle = this.#obstacle(config);
      if (obstacle) return obstacle;
      // A client that already has a version would start the listener with that.
      if (!config || !extensionConfigs.isNamed(name)) continue;
      if (extensionConfigs.sent(name)?.version !== config.version) return {};
    }
    return undefined;
  }

  /** Has what was retained looked at again, once it is back or no longer needed. */
  #release(): void {
    for (const subscription of this.#all) {
      const { type, retained, states, desired } = subscription;
      if (!retained) continue;
      for (const [name, revision] of retained) {
        if (!desired.has(name) && this.#usage.needs(type, name)) continue;
        retained.delete(name);
        if (states.get(name)?.unconfirmed) subscription.force(name, revision);
        else subscription.mark(name, revision);
      }
      if (retained.size === 0) subscription.retained = undefined;
    }
  }

  #respond(subscription: Subscription): readonly Response[] {
    const { type, mode, forced, baseline } = subscription;
    // A delta client that adds a name is answered at once, whatever it has yet to answer itself.
    const urgent = mode === "delta" && (forced.size > 0 || baseline?.due?.everything);
    const bulk = !subscription.awaitingAnswer || urgent ? this.#bulk(subscription) : undefined;
    if (!bulk) return NONE;
    const { due, waiting } = this.#due(subscription);
    if (type === "listeners" && this.#holdsBackAllListeners(waiting)) return NONE;
    const updates = type === "listeners" ? listenersInTurn(due, waiting) : due;
    const displaced = type === "listeners" ? withdrawDisplaced(updates) : NONE;
    if (type !== "endpoints") {
      if (baseline?.due) this.#followers.follow(bulk, baseline.due.from, this.#gated);
      for (const { state, resource } of updates)
        if (resource) this.#followers.follow([resource], state.dirtyFrom, this.#gated);
      this.#usage.invalidate();
    }
    const responses = packResponses(subscription, bulk, updates, this);
    for (const { name, from, to } of displaced) subscription.mark(name, from, to);
    if (responses.length === 0) return NONE;
    // What stands in for a rejected cluster may not be quite the version that the client has.
    if (subscription.wholeState)
      for (const { offered, from } of subscription.rejected.list)
        if (offered) this.#followers.follow([offered], from, this.#gated);
    if (subscription.deadline === Infinity) subscription.deadline = this.#options.now() + this.#options.ackTimeoutMs;
    return responses;
  }

  /** What can go as one step of the baseline; the rest gets states. Nothing, if the whole response must wait. */
  #bulk(subscription: Subscription): readonly EncodedResource[] | undefined {
    const { type, wholeState, dirty } = subscription;
    // This comes first, since what is both due and in flight gets a state, and must not go by the baseline as well.
    if (subscription.baseline?.due) subscription.itemizeInFlight();
    const resources = subscription.dueByBaseline();
    if (resources.length === 0) return resources;
    const waiting = this.#isClearFor(type) ? NONE : resources.filter((each) => this.#obstacle(each));
    if (type === "listeners" && this.#holdsBackAllListeners(waiting)) return undefined;
    // A listener's turn depends on the other listeners, and a NACK must be traced to one response.
    const entangled = type === "listeners" && dirty.size + waiting.length > 0;
    if (entangled || (!wholeState && sizeOf(resources) > responseLimit(subscription, this))) subscription.itemizeDue();
    else if (waiting.length === 0) return resources;
    for (const { name } of waiting) subscription.state(name);
    return subscription.dueByBaseline();
  }

  /** Sorts the dirty names into what goes now and what must wait. Those that need no message become clean. */
  #due(subscription: Subscription): { due: Update[]; waiting: EncodedResource[] } {
    const { type, desired, dirty, forced, suspects, wholeState } = subscription;
    const due: Update[] = [];
    const waiting: EncodedResource[] = [];
    if (dirty.size === 0) return { due, waiting };
    const queue = dirty.list;
    for (const state of queue) {
      const { name, held } = state;
      let resource = desired.get(name);
      const retained = !resource && held && this.#usage.needs(type, name);
      if (retained) {
        (subscription.retained ??= new Map()).set(name, state.dirtyFrom);
        resource = state.rejection || suspects.has(state) ? state.fallback : state.sent;
      } else {
        subscription.retained?.delete(name);
        // Envoy ignores the removal of an assignment, and a warming cluster waits for one.
        // It also waits for its runtime layer, whose removal a state-of-the-world response cannot express.
        if (!resource && (type === "endpoints" || type === "runtimes"))
          resource = this.#options.emptyResource(type, name);
      }
      const differs = resource?.version !== state.sent?.version;
      // Told that a secret does not exist, Envoy stops waiting and serves without it.
      // It drops an extension config that it may have taken just as it asked for it again.
      if ((type === "secrets" || type === "extensionConfigs") && !resource && !held) forced.delete(state);
      // A resource that is still needed but has no accepted version is not mentioned, so the client keeps what it has.
      // The exception is one that would get every response that lists all resources rejected.
      const silent = retained && !resource && !(differs && wholeState && !isItemised(state.rejection?.message));
      if (silent || (!differs && !forced.has(state) && (retained || !state.opaque))) subscription.clean(state);
      else if (resource && this.#obstacle(resource)) {
        waiting.push(resource);
        continue;
      } else due.push({ state, resource });
      if (differs && suspects.has(state)) queue.push(...subscription.acquit(state));
      if (differs && silent && !wholeState) subscription.setSent(state, undefined);
    }
    return { due, waiting };
  }

  #holdsBackAllListeners(waiting: readonly EncodedResource[]): boolean {
    const { lastSent, wholeState, states } = this.subscriptions.listeners;
    // Envoy starts serving on its first listeners, so those go together.
    if (lastSent === 0 && waiting.some((listener) => !this.#obstacle(listener)?.rejection)) return true;
    // Leaving one out would delete whatever version the client has from an earlier stream.
    return wholeState && waiting.some(({ name }) => states.get(name)?.opaque && !states.get(name)?.offered);
  }
}
