import type { EncodedResource } from "../envoy/resource.ts";
import type { ResourceType } from "../envoy/types.ts";
import type { Mode, Rejection, Request } from "./protocol.ts";

/** What we know of one resource at the client. */
export class Holding {
  readonly name: string;
  /** What it was last sent; nothing after a removal. */
  sent: EncodedResource | undefined;
  /** What it last accepted. */
  accepted: EncodedResource | undefined;
  /** Earlier versions that it may still be using, if those refer to other resources than `sent` does. */
  superseded: EncodedResource[] | undefined;
  /** It holds a version from an earlier stream, whose content we do not know. */
  opaque = false;
  /** Such a version may still be serving, while the one that replaces it warms. */
  supersededOpaque = false;
  /** It has not accepted what it was last sent, and may or may not have applied that. */
  unconfirmed = false;
  /** Others may refer to it: it was accepted, or we gave up waiting. */
  usable = false;
  /** A route or listener has been sent that uses it. */
  used = false;
  rejection: Rejection | undefined;
  /** The response that last carried it, and the revisions from and to which that brought the client. */
  sequence = 0;
  from = 0;
  to = 0;

  constructor(name: string) {
    this.name = name;
  }

  /**
   * What stands for it in a whole-state response. In place of what the client rejected goes what it has, or every later
   * response would be rejected too; unless we do not know what it has, since leaving it out would delete that.
   */
  get offered(): EncodedResource | undefined {
    return this.rejection ? (this.accepted ?? (this.opaque ? this.sent : undefined)) : this.sent;
  }

  /** Every version that the client may be using. */
  get versions(): EncodedResource[] {
    return [...(this.superseded ?? []), ...(this.sent ? [this.sent] : [])];
  }
}

const sameNames = (a: readonly string[], b: readonly string[]) =>
  a === b || (a.length === b.length && a.every((name, index) => name === b[index]));
const sameReferences = (a: EncodedResource, b: EncodedResource | undefined) =>
  a.assignment === b?.assignment &&
  sameNames(a.clusters, b?.clusters ?? []) &&
  sameNames(a.routes, b?.routes ?? []) &&
  sameNames(a.secrets, b?.secrets ?? []);

/** The first and the last revision that touched a resource since it was sent. */
export interface Span {
  from: number;
  to: number;
}

const DIGEST_RANGE = 2 ** 48;
// Printed in halves, since only small integers print quickly.
const HALF_RANGE = 2 ** 24;
const hex = (half: number) => (half | 0).toString(16).padStart(6, "0");
const digestOf = (resource: EncodedResource | undefined) => resource?.digest ?? 0;

/** One stream's state for one type: what the client wants, what it holds and what it is owed. */
export class Subscription {
  readonly type: ResourceType;
  readonly mode: Mode;
  /** Each response holds every resource, and leaving one out deletes it. */
  readonly wholeState: boolean;
  /** The client has asked for this type on this stream. */
  opened = false;
  wildcard = false;
  readonly names = new Set<string>();
  readonly held = new Map<string, Holding>();
  /** Names to look at again. Marks, not messages, so a slow client costs no memory. */
  readonly dirty = new Map<string, Span>();
  /** Names to send even if the client seems to have them. */
  readonly forced = new Set<string>();
  /** Names that are gone, but that the client still needs. */
  readonly retained = new Map<string, number>();
  readonly unanswered = new Set<Holding>();
  readonly rejected = new Set<Holding>();
  /** Those of a rejected response in which we cannot be sure which was at fault. */
  readonly suspects = new Set<Holding>();
  /** Routes that were on their way when the client dropped them. It may have asked again in time to take them. */
  readonly strays = new Map<string, EncodedResource[]>();
  /** A response is owed even if nothing has changed. */
  owed = false;
  lastSent = 0;
  lastAnswered = 0;
  /** When to stop waiting for the client's answer. */
  deadline = Infinity;
  stalled = false;
  /** Known to have nothing due, in flight or rejected, so that a push of one type need not look into the others. */
  #resting = false;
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
      for (const { offered } of this.held.values()) digest = (digest + digestOf(offered)) % DIGEST_RANGE;
    return hex(Math.floor(digest / HALF_RANGE)) + hex(digest % HALF_RANGE);
  }

  get resting(): boolean {
    return (this.#resting ||=
      !this.owed && this.dirty.size + this.retained.size + this.unanswered.size + this.rejected.size === 0);
  }

  get awaitingAnswer(): boolean {
    return this.lastAnswered < this.lastSent && !this.stalled;
  }

  wants(name: string): boolean {
    return this.wildcard || this.names.has(name);
  }

  mark(name: string, from: number, to = from): void {
    this.#resting = false;
    const span = this.dirty.get(name);
    this.dirty.set(name, span ? { from: Math.min(span.from, from), to: Math.max(span.to, to) } : { from, to });
  }

  force(name: string, from: number, to = from): void {
    this.mark(name, from, to);
    this.forced.add(name);
  }

  clean(name: string): void {
    this.dirty.delete(name);
    if (this.forced.size > 0) this.forced.delete(name);
  }

  /** When a suspect changes or goes, the others go again: they may have been rejected only for its sake. */
  acquit(changed: Holding): void {
    if (!this.suspects.delete(changed)) return;
    for (const { name, rejection, from, to } of this.suspects) if (rejection) this.force(name, from, to);
    this.suspects.clear();
  }

  /** Records that the latest response carries the resource, or its removal. */
  dispatch(name: string, resource: EncodedResource | undefined, from: number, to: number): void {
    this.#resting = false;
    const holding = this.holding(name);
    holding.from = this.#withdraw(holding) ? Math.min(holding.from, from) : from;
    holding.to = to;
    holding.unconfirmed = true;
    holding.sequence = this.lastSent;
    this.setSent(holding, resource);
    this.unanswered.add(holding);
  }

  /** Takes what the responses up to `sequence` carried. It is not `complete` if some has been replaced since. */
  answered(sequence: number): { batch: Holding[]; complete: boolean } {
    this.#resting = false;
    const batch = [...this.unanswered].filter((holding) => holding.sequence <= sequence);
    if (batch.length === this.unanswered.size) this.unanswered.clear();
    else for (const holding of batch) this.unanswered.delete(holding);
    const complete = this.#overtaken <= this.lastAnswered;
    this.lastAnswered = sequence;
    this.stalled = false;
    return { batch, complete };
  }

  holding(name: string): Holding {
    let holding = this.held.get(name);
    if (!holding) this.held.set(name, (holding = new Holding(name)));
    return holding;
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

  forget(name: string): void {
    const holding = this.held.get(name);
    if (holding) {
      if (this.type === "routes" && this.unanswered.has(holding)) this.strays.set(name, holding.versions);
      this.acquit(holding);
      this.setSent(holding, undefined);
      this.#withdraw(holding);
    }
    for (const table of [this.held, this.dirty, this.forced, this.retained]) table.delete(name);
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
      else if (!this.names.delete(name)) continue;
      // A delta client drops its copy, so under a wildcard it must be told the resource's fate.
      else if (!this.wildcard) this.forget(name);
      else if (!request.names) this.force(name, 0);
    }
    for (const name of added) {
      if (name === "*") this.wildcard = true;
      else {
        // The resource's own string, which all streams share.
        const shared = available.get(name)?.name ?? name;
        this.names.add(shared);
        this.force(shared, 0);
      }
    }
    if (this.wildcard && !wasWildcard) {
      this.owed = true;
      for (const name of available.keys()) this.mark(name, 0);
    }
    if (!this.wildcard && (wasWildcard || !this.opened)) {
      for (const name of [...this.held.keys(), ...this.dirty.keys()]) if (!this.names.has(name)) this.forget(name);
    }
    if (!this.wildcard && this.names.size === 0) this.#idle();
    return added.length + dropped.length > 0;
  }

  #difference({ names, subscribe = [], unsubscribe = [] }: Request): { added: string[]; dropped: readonly string[] } {
    if (!names) return { added: [...subscribe], dropped: unsubscribe };
    if (names === this.#lastNames || (names.length === 0 && !this.#named)) return { added: [], dropped: [] };
    this.#lastNames = names;
    const wanted = new Set(names);
    const current = this.wildcard ? ["*", ...this.names] : [...this.names];
    return {
      added: [...wanted].filter((name) => (name === "*" ? !this.wildcard || !this.#named : !this.names.has(name))),
      dropped: current.filter((name) => !wanted.has(name)),
    };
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
