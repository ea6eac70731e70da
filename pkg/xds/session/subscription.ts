import { wrappedDigest, type EncodedResource } from "../../envoy/resource.ts";
import type { ResourceType } from "../../envoy/types.ts";
import { NONE, sameItems } from "../../util/lists.ts";
import { Layer, sameVersion } from "../layer.ts";
import { hasWildcard, type XdsMode } from "../protocol.ts";
import { Baseline } from "./baseline.ts";
import { ResourceState, StateSet } from "./resource-state.ts";

const sameReferences = (a: EncodedResource, b: EncodedResource | undefined): boolean =>
  a.assignment === b?.assignment &&
  sameItems(a.clusters, b?.clusters ?? NONE) &&
  sameItems(a.routes, b?.routes ?? NONE) &&
  sameItems(a.extensionConfigs ?? NONE, b?.extensionConfigs ?? NONE) &&
  sameItems(a.secrets, b?.secrets ?? NONE);

// Printed in halves, since only small integers print quickly.
const HALF_RANGE = 2 ** 24;
const hex = (half: number) => (half | 0).toString(16).padStart(6, "0");
const digestOf = (resource: EncodedResource | undefined) => resource?.digest ?? 0;
// Up to this many changes that wait together keep their own revisions, so a NACK is laid at exactly the right one.
const FEW = 64;

/**
 * One stream's state for one type: what the client wants, what it holds and what it is owed.
 *
 * Envoy wants every resource that we have for it, and nearly always holds the current version. The `baseline` says that
 * of all the names at once, and only the exceptions have a `ResourceState`. A client that wants just a small part of the
 * resources has no baseline, and a state for each name.
 */
export class Subscription {
  readonly type: ResourceType;
  readonly mode: XdsMode;
  /** Each response holds every resource, and leaving one out deletes it. */
  readonly wholeState: boolean;
  /** What the client should have. */
  desired: Layer;
  baseline: Baseline | undefined;
  /** By name. Where there is a state, the baseline has no say. */
  readonly states = new Map<string, ResourceState>();
  /** The client has asked for this type on this stream. */
  opened = false;
  wildcard = false;
  /** How many names it asks for. */
  nameCount = 0;
  /** It has named a resource at some time, so an empty list no longer means all of them. */
  hasNamed = false;
  lastNames: readonly string[] | undefined;
  /** To be looked at again. These are marks and not messages, so a slow client costs no more memory over time. */
  readonly dirty = new StateSet();
  /** To be sent even if the client seems to have them. */
  readonly forced = new StateSet();
  readonly unanswered = new StateSet();
  /** The data of Secrets in versions that were replaced since the client last accepted everything. A NACK may quote it. */
  replacedSecrets: Set<string> | undefined;
  readonly rejected = new StateSet();
  /** Those of a rejected response in which we cannot be sure which was at fault. */
  readonly suspects = new StateSet();
  /** Names that are gone, but that the client still needs, each with the revision that removed it. */
  retained: Map<string, number> | undefined;
  /** Routes or extension configs that were on their way when the client dropped them. It may have asked again in time to take them. */
  strays: Map<string, EncodedResource[]> | undefined;
  /** To be sent in place of extension configs that the client has just rejected. */
  replacements: EncodedResource[] | undefined;
  /** A response is owed even if nothing has changed. */
  owed = false;
  stalled = false;
  /** When to stop waiting for the client's answer. */
  deadline = Infinity;
  lastSent = 0;
  lastAnswered = 0;
  /** In state of the world, the version that the client last said it has. */
  reportedVersion: string | undefined;
  /** The listeners that the baseline speaks for came on an earlier stream, and may be warming while older ones serve. */
  mayBeWarming = false;
  /** Some state may have become unnecessary since `compact` last ran. */
  untidy = false;
  #digest = 0;
  /** The last response of which a part was replaced or dropped before the client answered it. */
  #overtaken = 0;

  constructor(type: ResourceType, mode: XdsMode, desired: Layer) {
    this.type = type;
    this.mode = mode;
    this.desired = desired;
    this.wholeState = mode === "sotw" && hasWildcard(type);
  }

  /** A hash of all that the client was sent, whatever the order. */
  get version(): string {
    let digest = this.#digest;
    if (this.wholeState)
      for (const { offered, sent } of this.states.values())
        digest = wrappedDigest(digest + digestOf(offered) - digestOf(sent));
    return hex(Math.floor(digest / HALF_RANGE)) + hex(digest % HALF_RANGE);
  }

  /** Nothing is known of the client, from this stream or an earlier one. */
  get blank(): boolean {
    return !this.opened && this.states.size === 0 && !this.strays?.size;
  }

  /** Something may have to be sent. */
  get due(): boolean {
    return this.owed || this.dirty.size > 0 || this.replacements !== undefined || this.baseline?.due !== undefined;
  }

  /** Nothing is due, in flight or rejected. */
  get resting(): boolean {
    return !this.due && !this.baseline?.inFlight && this.unanswered.size + this.rejected.size === 0;
  }

  get awaitingAnswer(): boolean {
    return this.lastAnswered < this.lastSent && !this.stalled;
  }

  /** The states of the resources that the client has, or may have. Those that the baseline speaks for are not among them. */
  heldStates(): ResourceState[] {
    return [...this.states.values()].filter(({ held }) => held);
  }

  names(): string[] {
    const implied = this.baseline && !this.wildcard ? this.desired.keys().filter((name) => !this.states.has(name)) : [];
    return implied.concat([...this.states.values()].flatMap(({ named, name }) => (named ? name : [])));
  }

  /** What a response that lists every resource holds. */
  offered(): readonly EncodedResource[] {
    const implied = this.baseline?.sent.values() ?? NONE;
    if (this.states.size === 0) return implied;
    const exceptions = [...this.states.values()].flatMap(({ offered }) => offered ?? []);
    return implied.filter(({ name }) => !this.states.has(name)).concat(exceptions);
  }

  isNamed(name: string): boolean {
    return this.states.get(name)?.named ?? (this.baseline !== undefined && !this.wildcard && this.desired.has(name));
  }

  isDirty(name: string): boolean {
    const state = this.states.get(name);
    return state ? this.dirty.has(state) : this.baseline?.isDue(name, this.desired) === true;
  }

  isUsable(name: string): boolean {
    return this.states.get(name)?.usable ?? this.baseline?.accepted.has(name) === true;
  }

  sent(name: string): EncodedResource | undefined {
    const state = this.states.get(name);
    return state ? state.sent : this.baseline?.sent.get(name);
  }

  accepted(name: string): EncodedResource | undefined {
    const state = this.states.get(name);
    return state ? state.accepted : this.baseline?.accepted.get(name);
  }

  wants(name: string): boolean {
    return this.wildcard || this.isNamed(name);
  }

  /** The name's state. If it has none, it gets one that says what the baseline said. */
  state(name: string): ResourceState {
    let state = this.states.get(name);
    if (state) return state;
    const [baseline, desired] = [this.baseline, this.desired.get(name)];
    // The resource's own string, which all streams share.
    this.states.set(desired?.name ?? name, (state = new ResourceState(desired?.name ?? name)));
    this.untidy = true;
    if (!baseline || !desired) return state;
    const { due, inFlight } = baseline;
    state.named = !this.wildcard;
    state.accepted = baseline.accepted.get(name);
    state.sent = baseline.sent.get(name);
    state.held = state.sent !== undefined;
    state.usable = state.accepted !== undefined;
    state.supersededOpaque = state.held && this.mayBeWarming;
    if (inFlight && baseline.isInFlight(name)) {
      Object.assign(state, { unconfirmed: true, sequence: inFlight.sequence, from: inFlight.from, to: inFlight.to });
      this.unanswered.add(state);
    } else state.accepted = state.sent;
    if (due && baseline.isDue(name, this.desired)) {
      this.mark(name, due.from, due.to);
      if (due.everything) this.forced.add(state);
    }
    return state;
  }

  /** The same, for a resource that the client is from now on taken to have. */
  hold(name: string): ResourceState {
    const state = this.state(name);
    state.held = true;
    return state;
  }

  mark(name: string, from: number, to = from): ResourceState {
    const state = this.state(name);
    const dirty = this.dirty.has(state);
    state.dirtyFrom = dirty ? Math.min(state.dirtyFrom, from) : from;
    state.dirtyTo = dirty ? Math.max(state.dirtyTo, to) : to;
    this.dirty.add(state);
    return state;
  }

  force(name: string, from: number, to = from): ResourceState {
    const state = this.mark(name, from, to);
    this.forced.add(state);
    return state;
  }

  clean(state: ResourceState): void {
    this.dirty.delete(state);
    this.forced.delete(state);
    this.prune(state);
  }

  /** Opens it for a delta client that asks for every resource and already has them, with no state for any. */
  openInStep(): void {
    const { type, desired } = this;
    this.opened = true;
    this.wildcard = this.owed = hasWildcard(type);
    this.nameCount = this.wildcard ? 0 : desired.size;
    this.mayBeWarming = type === "listeners";
    this.baseline = new Baseline(desired);
    this.#digest = desired.digest;
    // A cluster may be warming, and waits for its assignment whatever the client says that it has.
    if (type === "endpoints") this.baseline.resend(0);
  }

  /** Takes in what the client should now have. Returns whether that changes anything that it wants. */
  update(desired: Layer, from: number, to: number): boolean {
    const { baseline, desired: before } = this;
    if (baseline?.due && baseline.dueNames(before).length <= FEW) this.itemizeDue();
    let [cares, ordinary] = [false, false];
    for (const name of this.blank ? NONE : desired.changedSince(before)) {
      if (baseline && !this.states.has(name) && this.#isOrdinary(before.get(name), desired.get(name))) {
        cares = ordinary = true;
      } else if (this.wants(name)) {
        this.mark(name, from, to);
        cares = true;
      } else if (baseline) this.state(name);
    }
    this.desired = desired;
    // What the client asks for may have become most of what there is.
    this.untidy ||= !baseline;
    baseline?.follow(desired, ordinary ? { from, to } : undefined);
    if (!this.wildcard && this.nameCount * 4 + FEW < this.states.size) this.dropBaseline();
    return cares;
  }

  /** The resources that are due by the baseline, with no state of their own. */
  dueByBaseline(): readonly EncodedResource[] {
    const { baseline, desired, states } = this;
    if (!baseline?.due) return NONE;
    const all = baseline.due.everything || baseline.sent === Layer.EMPTY;
    if (all) return states.size === 0 ? desired.values() : desired.values().filter(({ name }) => !states.has(name));
    const resources: EncodedResource[] = [];
    for (const name of baseline.dueNames(desired)) if (!states.has(name)) resources.push(desired.get(name)!);
    return resources;
  }

  /** Records that the latest response carries those. */
  dispatchBaseline(resources: readonly EncodedResource[], revision: number): void {
    const { baseline } = this;
    if (!baseline?.due) return;
    if (baseline.due.everything && this.states.size === 0) this.#digest = this.desired.digest;
    else
      for (const { name, digest } of resources)
        this.#digest = wrappedDigest(this.#digest + digest - digestOf(baseline.sent.get(name)));
    baseline.dispatch(this.desired, resources.length > 0 ? { sequence: this.lastSent, to: revision } : undefined);
    this.untidy = true;
  }

  /** Gives each resource that is due by the baseline a state of its own. */
  itemizeDue(): void {
    for (const { name } of this.dueByBaseline()) this.state(name);
    this.baseline?.dispatch(this.desired, undefined);
  }

  /** The same for those that are in flight. */
  itemizeInFlight(): void {
    const { baseline } = this;
    if (!baseline?.inFlight) return;
    for (const name of baseline.inFlightNames()) this.state(name);
    baseline.land();
  }

  /** Gives every name that is wanted or held a state of its own. */
  dropBaseline(): void {
    if (!this.baseline) return;
    for (const name of this.desired.keys()) this.state(name);
    this.baseline = undefined;
    this.mayBeWarming = false;
    for (const state of this.states.values()) this.prune(state);
  }

  /** Drops the states that say no more than the baseline does, first making one if the client wants most resources. */
  compact(): void {
    if (!this.untidy || !this.opened || this.unanswered.size > 0) return;
    this.untidy = false;
    const { desired, states } = this;
    if (!this.baseline) {
      if (!this.wildcard && (this.nameCount === 0 || this.nameCount * 2 < desired.size)) return;
      for (const name of desired.keys()) this.state(name);
    }
    const baseline = (this.baseline ??= new Baseline(desired));
    for (const state of states.values()) {
      const ordinary = state.settled && state.named !== this.wildcard && !this.suspects.has(state);
      if (ordinary && !this.dirty.has(state) && baseline.says(state.name, state.sent, desired))
        states.delete(state.name);
      else this.prune(state);
    }
  }

  /** Drops a state that says nothing at all. */
  prune(state: ResourceState): void {
    this.untidy = true;
    if (state.held || state.named || this.dirty.has(state)) return;
    if (this.baseline?.says(state.name, undefined, this.desired) !== false) this.states.delete(state.name);
  }

  /**
   * When a suspect changes or goes, the others go again: they may have been rejected only for its sake.
   * Returns those that have become dirty.
   */
  acquit(changed: ResourceState): readonly ResourceState[] {
    if (!this.suspects.delete(changed)) return NONE;
    const others = this.suspects.list;
    const clean = others.filter((other) => other.rejection && !this.dirty.has(other));
    for (const other of others) {
      this.suspects.delete(other);
      if (other.rejection) this.force(other.name, other.from, other.to);
    }
    return clean;
  }

  /** Records that the latest response carries the dirty resource, or its removal. */
  dispatch(state: ResourceState, resource: EncodedResource | undefined, revision: number): void {
    state.held = true;
    state.from = this.#withdraw(state) ? Math.min(state.from, state.dirtyFrom) : state.dirtyFrom;
    state.to = revision;
    state.unconfirmed = true;
    state.sequence = this.lastSent;
    this.setSent(state, resource);
    this.unanswered.add(state);
    this.clean(state);
  }

  /** Takes what the responses up to `sequence` carried. It is not `complete` if some has been replaced since. */
  answered(sequence: number, accepted: boolean): { batch: readonly ResourceState[]; complete: boolean } {
    if (this.baseline?.inFlight && this.baseline.inFlight.sequence <= sequence) {
      if (accepted) this.baseline.land();
      else this.itemizeInFlight();
    }
    const batch = this.unanswered.size > 0 ? this.unanswered.list.filter((state) => state.sequence <= sequence) : NONE;
    for (const state of batch) this.unanswered.delete(state);
    const complete = this.#overtaken <= this.lastAnswered;
    this.lastAnswered = sequence;
    this.stalled = false;
    this.untidy = true;
    return { batch, complete };
  }

  setSent(state: ResourceState, resource: EncodedResource | undefined): void {
    const previous = state.sent;
    for (const data of previous?.confidential?.data ?? NONE) (this.replacedSecrets ??= new Set()).add(data);
    if (
      previous &&
      this.type !== "endpoints" &&
      !sameReferences(previous, resource) &&
      !state.superseded?.some((old) => sameReferences(old, previous))
    ) {
      (state.superseded ??= []).push(previous);
    }
    const mayWork = previous && state.unconfirmed && !state.rejection && !this.suspects.has(state);
    // Going back to the unanswered version must not keep the one that it replaces, or the two would take turns for ever.
    const goesBack = resource && resource === state.unanswered;
    if (mayWork && !goesBack && !sameVersion(previous, resource)) state.unanswered = previous;
    this.#digest = wrappedDigest(this.#digest - digestOf(previous) + digestOf(resource));
    state.sent = resource;
    state.usable &&= resource !== undefined;
    if (state.rejection) this.rejected.delete(state);
    state.rejection = undefined;
  }

  /** Drops all that we know of a resource, other than that it is asked for. */
  forget(state: ResourceState): void {
    const isOnItsWay = this.unanswered.has(state) || (this.type === "extensionConfigs" && state.rejection);
    if ((this.type === "routes" || this.type === "extensionConfigs") && isOnItsWay)
      (this.strays ??= new Map()).set(state.name, state.versions);
    this.acquit(state);
    this.setSent(state, undefined);
    this.#withdraw(state);
    this.retained?.delete(state.name);
    state.vacate();
    this.clean(state);
  }

  /** Whether a change needs no ordering beyond waiting for clusters: it removes nothing, and lets go of nothing. */
  #isOrdinary(before: EncodedResource | undefined, after: EncodedResource | undefined): boolean {
    if (!after) return false;
    if (!before) return this.wildcard;
    return this.type === "endpoints" || (sameReferences(after, before) && after.socket === before.socket);
  }

  #withdraw(state: ResourceState): boolean {
    const inFlight = this.unanswered.delete(state);
    if (inFlight) this.#overtaken = Math.max(this.#overtaken, state.sequence);
    return inFlight;
  }
}
