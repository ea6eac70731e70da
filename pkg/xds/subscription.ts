import { sameItems } from "../envoy/lists.ts";
import type { EncodedResource } from "../envoy/resource.ts";
import type { ResourceType } from "../envoy/types.ts";
import { Holding, Roster } from "./holding.ts";
import type { Mode, Request } from "./protocol.ts";

export const sameReferences = (a: EncodedResource, b: EncodedResource | undefined) =>
  a.assignment === b?.assignment &&
  sameItems(a.clusters, b?.clusters ?? []) &&
  sameItems(a.routes, b?.routes ?? []) &&
  sameItems(a.secrets, b?.secrets ?? []);

const DIGEST_RANGE = 2 ** 48;
// Printed in halves, since only small integers print quickly.
const HALF_RANGE = 2 ** 24;
const hex = (half: number) => (half | 0).toString(16).padStart(6, "0");
const digestOf = (resource: EncodedResource | undefined) => resource?.digest ?? 0;
// Stands in for a map that few subscriptions ever write to, since even an empty one takes 200 bytes.
const UNWRITTEN = new Map<string, never>();
const writable = <T>(map: Omit<Map<string, T>, "set">) =>
  map === UNWRITTEN ? new Map<string, T>() : (map as Map<string, T>);

/** One stream's state for one type: what the client wants, what it holds and what it is owed. */
export class Subscription {
  /** Known to have nothing due, in flight or rejected, so that a push of one type need not look into the others. */
  #resting = false;
  stalled = false;
  /** When to stop waiting for the client's answer. */
  deadline = Infinity;
  readonly type: ResourceType;
  readonly mode: Mode;
  /** Each response holds every resource, and leaving one out deletes it. */
  readonly wholeState: boolean;
  /** The client has asked for this type on this stream. */
  opened = false;
  wildcard = false;
  /** How many names it asks for. */
  nameCount = 0;
  /** To be looked at again. Marks, not messages, so a slow client costs no memory. */
  readonly dirty = new Roster("dirty");
  /** To be sent even if the client seems to have them. */
  readonly forced = new Roster("forced");
  readonly unanswered = new Roster("unanswered");
  readonly rejected = new Roster("rejected");
  /** Those of a rejected response in which we cannot be sure which was at fault. */
  readonly suspects = new Roster("suspects");
  /** Names that are gone, but that the client still needs, each with the revision that removed it. */
  retained: Omit<Map<string, number>, "set"> = UNWRITTEN;
  /** Routes that were on their way when the client dropped them. It may have asked again in time to take them. */
  strays: Omit<Map<string, EncodedResource[]>, "set"> = UNWRITTEN;
  /** A response is owed even if nothing has changed. */
  owed = false;
  lastSent = 0;
  lastAnswered = 0;
  /** Every name that is held, asked for or dirty. */
  readonly #table = new Map<string, Holding>();
  #named = false;
  #lastNames: readonly string[] | undefined;
  #digest = 0;
  /** The last response of which a part was replaced or dropped before the client answered it. */
  #overtaken = 0;

  constructor(type: ResourceType, mode: Mode) {
    this.type = type;
    this.mode = mode;
    this.wholeState = mode === "sotw" && (type === "listeners" || type === "clusters");
  }

  /** A hash of all that the client was sent, whatever the order. */
  get version(): string {
    let digest = this.wholeState ? 0 : this.#digest;
    if (this.wholeState)
      for (const { offered } of this.#table.values()) digest = (digest + digestOf(offered)) % DIGEST_RANGE;
    return hex(Math.floor(digest / HALF_RANGE)) + hex(digest % HALF_RANGE);
  }

  get resting(): boolean {
    return (this.#resting ||=
      !this.owed && this.dirty.size + this.retained.size + this.unanswered.size + this.rejected.size === 0);
  }

  get awaitingAnswer(): boolean {
    return this.lastAnswered < this.lastSent && !this.stalled;
  }

  /** Whatever is held, asked for or dirty. */
  all(): Iterable<Holding> {
    return this.#table.values();
  }

  holdings(): Holding[] {
    return [...this.#table.values()].filter(({ held }) => held);
  }

  names(): string[] {
    return [...this.#table.values()].flatMap(({ named, name }) => (named ? name : []));
  }

  held(name: string): Holding | undefined {
    const holding = this.#table.get(name);
    return holding?.held ? holding : undefined;
  }

  /** The same, for a resource that the client is from now on taken to have. */
  hold(name: string): Holding {
    const holding = this.#entry(name);
    holding.held = true;
    return holding;
  }

  isNamed(name: string): boolean {
    return this.#table.get(name)?.named === true;
  }

  isDirty(name: string): boolean {
    return this.dirty.size > 0 && this.dirty.has(this.#table.get(name));
  }

  wants(name: string): boolean {
    return this.wildcard || this.isNamed(name);
  }

  mark(name: string, from: number, to = from): Holding {
    this.#resting = false;
    const holding = this.#entry(name);
    const dirty = this.dirty.has(holding);
    holding.dirtyFrom = dirty ? Math.min(holding.dirtyFrom, from) : from;
    holding.dirtyTo = dirty ? Math.max(holding.dirtyTo, to) : to;
    this.dirty.add(holding);
    return holding;
  }

  force(name: string, from: number, to = from): Holding {
    const holding = this.mark(name, from, to);
    this.forced.add(holding);
    return holding;
  }

  clean(holding: Holding): void {
    this.dirty.delete(holding);
    this.forced.delete(holding);
    this.#prune(holding);
  }

  retain(name: string, revision: number): void {
    this.retained = writable(this.retained).set(name, revision);
  }

  addStray(name: string, versions: EncodedResource[]): void {
    this.strays = writable(this.strays).set(name, versions);
  }

  /**
   * When a suspect changes or goes, the others go again: they may have been rejected only for its sake.
   * Returns those that have become dirty.
   */
  acquit(changed: Holding): readonly Holding[] {
    if (!this.suspects.delete(changed)) return [];
    const others = this.suspects.list;
    const clean = others.filter((other) => other.rejection && !this.dirty.has(other));
    for (const other of others) {
      this.suspects.delete(other);
      if (other.rejection) this.force(other.name, other.from, other.to);
    }
    return clean;
  }

  /** Records that the latest response carries the dirty resource, or its removal. */
  dispatch(holding: Holding, resource: EncodedResource | undefined, revision: number): void {
    this.#resting = false;
    holding.held = true;
    holding.from = this.#withdraw(holding) ? Math.min(holding.from, holding.dirtyFrom) : holding.dirtyFrom;
    holding.to = revision;
    holding.unconfirmed = true;
    holding.sequence = this.lastSent;
    this.setSent(holding, resource);
    this.unanswered.add(holding);
    this.clean(holding);
  }

  /** Takes what the responses up to `sequence` carried. It is not `complete` if some has been replaced since. */
  answered(sequence: number): { batch: readonly Holding[]; complete: boolean } {
    this.#resting = false;
    const { list } = this.unanswered;
    const batch = sequence === this.lastSent ? list : list.filter((holding) => holding.sequence <= sequence);
    for (const holding of batch) this.unanswered.delete(holding);
    const complete = this.#overtaken <= this.lastAnswered;
    this.lastAnswered = sequence;
    this.stalled = false;
    return { batch, complete };
  }

  /** The client has accepted its removal. */
  vacate(holding: Holding): void {
    holding.vacate();
    this.#prune(holding);
  }

  setSent(holding: Holding, resource: EncodedResource | undefined): void {
    const previous = holding.sent;
    if (
      previous &&
      this.type !== "endpoints" &&
      !sameReferences(previous, resource) &&
      !holding.superseded?.some((old) => sameReferences(old, previous))
    ) {
      (holding.superseded ??= []).push(previous);
    }
    const sum = this.#digest - digestOf(previous) + digestOf(resource);
    // Not `%`, which is slow on numbers this large.
    this.#digest = sum - Math.floor(sum / DIGEST_RANGE) * DIGEST_RANGE;
    holding.sent = resource;
    holding.usable &&= resource !== undefined;
    if (holding.rejection) this.rejected.delete(holding);
    holding.rejection = undefined;
  }

  /** Drops all that we know of it, other than that it is asked for. */
  forget(holding: Holding): void {
    if (this.type === "routes" && this.unanswered.has(holding)) this.addStray(holding.name, holding.versions);
    this.acquit(holding);
    this.setSent(holding, undefined);
    this.#withdraw(holding);
    this.retained.delete(holding.name);
    holding.vacate();
    this.clean(holding);
  }

  /** Applies the request's names. Returns whether the client now wants something else. */
  subscribe(request: Request, available: ReadonlyMap<string, EncodedResource>): boolean {
    this.#resting = false;
    const { added, dropped } = this.#difference(request);
    // Only listeners and clusters have an implied wildcard, and only until the client names something.
    if (!this.opened && added.length === 0 && (this.type === "listeners" || this.type === "clusters")) added.push("*");
    else if (added.length > 0) this.#named = true;

    const wasWildcard = this.wildcard;
    for (const name of dropped) {
      if (name === "*") this.wildcard = false;
      const holding = this.#table.get(name);
      if (!holding?.named) continue;
      holding.named = false;
      this.nameCount--;
      if (!this.wildcard) this.forget(holding);
      // A delta client drops its copy, so under a wildcard it must be told the resource's fate.
      else if (!request.names) this.force(name, 0);
      else this.#prune(holding);
    }
    for (const name of added) {
      if (name === "*") this.wildcard = true;
      else {
        // The resource's own string, which all streams share.
        const holding = this.force(available.get(name)?.name ?? name, 0);
        if (!holding.named) this.nameCount++;
        holding.named = true;
      }
    }
    if (this.wildcard && !wasWildcard) {
      this.owed = true;
      for (const name of available.keys()) this.mark(name, 0);
    }
    if (!this.wildcard && (wasWildcard || !this.opened)) {
      for (const holding of this.#table.values()) if (!holding.named) this.forget(holding);
    }
    if (!this.wildcard && this.nameCount === 0) this.#idle();
    return added.length + dropped.length > 0;
  }

  #difference({ names, subscribe = [], unsubscribe = [] }: Request): { added: string[]; dropped: readonly string[] } {
    if (!names) return { added: [...subscribe], dropped: unsubscribe };
    if (names === this.#lastNames || (names.length === 0 && !this.#named)) return { added: [], dropped: [] };
    this.#lastNames = names;
    const wanted = new Set(names);
    const current = this.wildcard ? ["*", ...this.names()] : this.names();
    return {
      added: [...wanted].filter((name) => (name === "*" ? !this.wildcard || !this.#named : !this.isNamed(name))),
      dropped: current.filter((name) => !wanted.has(name)),
    };
  }

  #entry(name: string): Holding {
    let holding = this.#table.get(name);
    if (!holding) this.#table.set(name, (holding = new Holding(name)));
    return holding;
  }

  #prune(holding: Holding): void {
    if (!holding.held && !holding.named && !this.dirty.has(holding)) this.#table.delete(holding.name);
  }

  #withdraw(holding: Holding): boolean {
    const inFlight = this.unanswered.delete(holding);
    if (inFlight) this.#overtaken = Math.max(this.#overtaken, holding.sequence);
    return inFlight;
  }

  /** A client that wants nothing may never answer what is in flight. */
  #idle(): void {
    this.lastAnswered = this.lastSent;
    this.deadline = Infinity;
    this.stalled = false;
    this.owed = false;
  }
}
