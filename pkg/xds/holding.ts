// A large mesh has some 200,000 holdings, and one edit may pass through a quarter of them. So their yes-or-no
// fields share a number, and a set of them is a bit in that number.
import type { EncodedResource } from "../envoy/resource.ts";
import type { Rejection } from "./protocol.ts";

const HELD = 1;
const NAMED = 2;
const OPAQUE = 4;
const SUPERSEDED_OPAQUE = 8;
const UNCONFIRMED = 16;
const USABLE = 32;
const USED = 64;
const ROSTER_BITS = { dirty: 128, forced: 256, unanswered: 512, rejected: 1024, suspects: 2048 };

/** What we know of one resource at the client. */
export class Holding {
  readonly name: string;
  flags = 0;
  /** What it was last sent; nothing after a removal. */
  sent: EncodedResource | undefined;
  /** What it last accepted. */
  accepted: EncodedResource | undefined;
  /** While it is dirty, the first and the last revision that touched it. */
  dirtyFrom = 0;
  dirtyTo = 0;
  /** The response that last carried it, and the revisions from and to which that brought the client. */
  sequence = 0;
  from = 0;
  to = 0;
  /** Earlier versions that it may still be using, if those refer to other resources than `sent` does. */
  superseded: EncodedResource[] | undefined;
  rejection: Rejection | undefined;

  constructor(name: string) {
    this.name = name;
  }

  /** The client has, or may have, some version. Otherwise the name is only asked for, or only due. */
  get held(): boolean {
    return this.#has(HELD);
  }
  set held(on: boolean) {
    this.#set(HELD, on);
  }

  /** The client asks for it by name. */
  get named(): boolean {
    return this.#has(NAMED);
  }
  set named(on: boolean) {
    this.#set(NAMED, on);
  }

  /** It holds a version from an earlier stream, whose content we do not know. */
  get opaque(): boolean {
    return this.#has(OPAQUE);
  }
  set opaque(on: boolean) {
    this.#set(OPAQUE, on);
  }

  /** Such a version may still be serving, while the one that replaces it warms. */
  get supersededOpaque(): boolean {
    return this.#has(SUPERSEDED_OPAQUE);
  }
  set supersededOpaque(on: boolean) {
    this.#set(SUPERSEDED_OPAQUE, on);
  }

  /** It has not accepted what it was last sent, and may or may not have applied that. */
  get unconfirmed(): boolean {
    return this.#has(UNCONFIRMED);
  }
  set unconfirmed(on: boolean) {
    this.#set(UNCONFIRMED, on);
  }

  /** Others may refer to it: it was accepted, or we gave up waiting. */
  get usable(): boolean {
    return this.#has(USABLE);
  }
  set usable(on: boolean) {
    this.#set(USABLE, on);
  }

  /** A route or listener has been sent that uses it. */
  get used(): boolean {
    return this.#has(USED);
  }
  set used(on: boolean) {
    this.#set(USED, on);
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

  /** The client has no version any more. It may still ask for the name. */
  vacate(): void {
    this.#set(HELD | OPAQUE | SUPERSEDED_OPAQUE | UNCONFIRMED | USABLE | USED, false);
    this.accepted = this.superseded = undefined;
  }

  #has(flag: number): boolean {
    return (this.flags & flag) !== 0;
  }

  #set(flag: number, on: boolean): void {
    this.flags = on ? this.flags | flag : this.flags & ~flag;
  }
}

const NOBODY: Holding[] = [];

/** A set of one subscription's holdings. */
export class Roster {
  size = 0;
  readonly #bit: number;
  /** Those that left are taken out only when the list is read. */
  #added = NOBODY;

  constructor(name: keyof typeof ROSTER_BITS) {
    this.#bit = ROSTER_BITS[name];
  }

  /** Members may be deleted while this is gone through. */
  get list(): readonly Holding[] {
    if (this.#added.length > this.size) this.#tidy();
    return this.#added;
  }

  has(holding: Holding | undefined): boolean {
    return holding !== undefined && (holding.flags & this.#bit) !== 0;
  }

  add(holding: Holding): void {
    if (this.has(holding)) return;
    if (this.#added.length > 2 * this.size) this.#tidy();
    holding.flags |= this.#bit;
    if (this.size++ === 0) this.#added = [holding];
    else this.#added.push(holding);
  }

  delete(holding: Holding): boolean {
    if (!this.has(holding)) return false;
    holding.flags &= ~this.#bit;
    if (--this.size === 0) this.#added = NOBODY;
    return true;
  }

  #tidy(): void {
    this.#added = [...new Set(this.#added.filter((holding) => this.has(holding)))];
  }
}
