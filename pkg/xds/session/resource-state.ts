import type { EncodedResource } from "../../envoy/resource.ts";
import type { Rejection } from "../protocol.ts";

/** What we know of one resource at a client, while that is anything other than "it has the current version". */
export class ResourceState {
  readonly name: string;
  /** The client has, or may have, some version. Otherwise the name is only asked for, or only due. */
  held = false;
  /** The client asks for it by name. */
  named = false;
  /** The client has a version from an earlier stream, whose content we do not know. */
  opaque = false;
  /** Such a version may still be serving, while the one that replaces it warms. */
  supersededOpaque = false;
  /** The client has not accepted what it was last sent, and may or may not have applied it. */
  unconfirmed = false;
  /** Other resources may refer to it: it was accepted, or we gave up waiting. */
  usable = false;
  /** For a client that asks for clusters by name: it has been sent a route or listener that uses this one. */
  used = false;
  /** What it was last sent; nothing after a removal. */
  sent: EncodedResource | undefined;
  /** What it last accepted. */
  accepted: EncodedResource | undefined;
  /** A version that was replaced before any answer to it reached us. The client may be using it. */
  unanswered: EncodedResource | undefined;
  /** While it is dirty, the first and the last revision that touched it. */
  dirtyFrom = 0;
  dirtyTo = 0;
  /** The response that last carried it, and the revisions from and to which that brought the client. */
  sequence = 0;
  from = 0;
  to = 0;
  /** Earlier versions that the client may still be using, if those refer to other resources than `sent` does. */
  superseded: EncodedResource[] | undefined;
  rejection: Rejection | undefined;

  constructor(name: string) {
    this.name = name;
  }

  /**
   * What to put in a response that lists every resource. A rejected version is replaced by the accepted one, or every
   * later response would be rejected too. If we do not know the accepted one it stays, as leaving it out would delete that.
   */
  get offered(): EncodedResource | undefined {
    return this.rejection ? (this.accepted ?? (this.opaque ? this.sent : undefined)) : this.sent;
  }

  /** The best guess at a version that works for the client, when what it was last sent may not. */
  get fallback(): EncodedResource | undefined {
    return this.accepted ?? this.unanswered;
  }

  /** Every version that the client may be using. */
  get versions(): EncodedResource[] {
    return [...(this.superseded ?? []), ...(this.sent ? [this.sent] : [])];
  }

  /** The client uses what it was last sent, and nothing older. */
  get settled(): boolean {
    const doubtful = this.opaque || this.supersededOpaque || this.unconfirmed || this.superseded || this.rejection;
    return this.usable && !doubtful && !this.used && this.accepted?.version === this.sent?.version;
  }

  /** Records that the client has no version any more. It may still ask for the name. */
  vacate(): void {
    this.held = this.opaque = this.supersededOpaque = this.unconfirmed = this.usable = this.used = false;
    this.accepted = this.unanswered = this.superseded = undefined;
  }
}

const NO_STATES: ReadonlySet<ResourceState> = new Set();

/** A set of states that takes no memory while it is empty, as it nearly always is. */
export class StateSet {
  #members: Set<ResourceState> | undefined;

  get size(): number {
    return this.#members?.size ?? 0;
  }

  /** A copy, so members may come and go while it is gone through. */
  get list(): ResourceState[] {
    return [...(this.#members ?? NO_STATES)];
  }

  has(state: ResourceState | undefined): boolean {
    return state !== undefined && this.#members !== undefined && this.#members.has(state);
  }

  add(state: ResourceState): void {
    (this.#members ??= new Set()).add(state);
  }

  delete(state: ResourceState): boolean {
    if (!this.#members?.delete(state)) return false;
    if (this.#members.size === 0) this.#members = undefined;
    return true;
  }
}
