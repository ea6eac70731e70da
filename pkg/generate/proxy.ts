import { NONE, sameItems } from "../envoy/lists.ts";
import { RESOURCE_TYPES, type ResourceType } from "../envoy/types.ts";
import { hasErrors, type Finding } from "../model/diagnostic.ts";
import { Feed, type Change, type FeedState } from "../xds/feed.ts";
import { isAddedBy, type Built } from "./build.ts";
import { chainCell, forks, type Chain } from "./chain.ts";
import { claimKey, claimsOf, type Claims } from "./claims.ts";
import type { Cell, Memo } from "./memo.ts";
import type { Piece } from "./piece.ts";
import type { Client } from "./profile.ts";
import type { Need } from "./recipe.ts";
import { rootPiece } from "./root.ts";
import type { Scope } from "./scope.ts";

/** What a proxy needs from its generator. */
export interface Schedule {
  /** Proxies to refresh and commit. */
  readonly touched: Proxy[];
  readonly uncertified: ReadonlySet<Proxy>;
  countFindings(findings: readonly Finding[], by: 1 | -1): void;
}

const NO_CHANGES: Change[] = [];

/** One proxy's hold on one shared chain. */
export class Slot {
  readonly proxy: Proxy;
  readonly cell: Cell<Chain>;
  /** Nothing, for the root. */
  readonly need: Need | undefined;
  users = 1;
  position = 0;
  /** The cell's, with any last good versions in their places. Empty until it is first refreshed. */
  pieces: Chain = NONE;
  children: readonly Slot[] = NONE;

  constructor(proxy: Proxy, cell: Cell<Chain>, need: Need | undefined) {
    this.proxy = proxy;
    this.cell = cell;
    this.need = need;
  }

  stale(): void {
    this.proxy.mark(this);
  }
}

/** Changes to a proxy's tree. What is let go stays until the commit, so that a successor can take it over. */
class Rework {
  readonly letGo: Slot[] = [];
  /** Pieces that have left their slots. */
  readonly displaced: Piece[] = [];
  /** By recipe. Made when a plugin fails. */
  lastGood: Map<string | undefined, Built> | undefined;
}

const addedBefore = ({ children }: Slot, kinds: readonly string[]): Need[] =>
  children.flatMap(({ need }) => (need && kinds.some((kind) => isAddedBy(need.recipe, kind)) ? need : []));

/** Splits `<mesh>.<name>`. A mesh's name has no dot; a proxy's may. */
export function parsedProxyId(id: string): { mesh: string; name: string } {
  const dot = id.indexOf(".");
  return dot === -1 ? { mesh: id, name: "" } : { mesh: id.slice(0, dot), name: id.slice(dot + 1) };
}

/**
 * One connected proxy's configuration, as a tree of shared chains. A change visits only the slots whose chain it
 * reached, so unless it adds or removes a resource, its cost does not grow with the size of the proxy.
 */
export class Proxy {
  readonly id: string;
  client: Client;
  readonly feed = new Feed();
  /** The fingerprint of the identity whose certificate and TLS listeners are in the feed. */
  tlsIdentity: string | undefined;
  /** Slots to refresh, while it is among the `touched`. Refreshing one adds its new children. */
  stale: Slot[] | undefined;
  readonly #schedule: Schedule;
  readonly #scope: Scope;
  readonly #memo: Memo;
  readonly #slots = new Map<Cell<Chain>, Slot>();
  #contested: Claims["contested"];
  /** Resources that took their namesakes' places since the last commit. Nothing, if names came or went too. */
  #replaced: Change[] | undefined;
  /** The first revision whose changes wait for a certificate. */
  #heldSince = Infinity;
  #rework: Rework | undefined;
  #root: Slot | undefined;
  /** The client that the root was made for. */
  #started: Client | undefined;

  constructor(id: string, client: Client, scope: Scope, schedule: Schedule) {
    this.id = id;
    this.client = client;
    this.#scope = scope;
    this.#memo = scope.workshop.memo;
    this.#schedule = schedule;
  }

  /** Why it is sent nothing, if it is not. */
  get withheld(): string | undefined {
    return this.#root?.pieces[0]?.withheld;
  }

  start(): void {
    const [scope, client, { name }] = [this.#scope, this.client, parsedProxyId(this.id)];
    this.stop();
    this.#started = client;
    const compute = () => [rootPiece(scope, name, client)];
    this.#root = this.#hold(scope.cell<Chain>(`root ${JSON.stringify([name, client])}`, compute));
  }

  stop(): void {
    if (this.#root) this.#reworking.letGo.push(this.#root);
    this.#root = undefined;
    if (!this.stale) this.#touch([]);
  }

  /** The user's resources behind some of the proxy's Envoy resources. */
  sourcesOf(type: ResourceType, names: readonly string[]): string[] {
    const { winners } = claimsOf(this.#slots.values());
    return names.flatMap((name) => winners[type].get(name)?.sources ?? []);
  }

  findings(): Finding[] {
    return [...new Set([...this.#slots.values()].flatMap(({ pieces }) => pieces))].flatMap(({ findings }) => findings);
  }

  mark(slot: Slot): void {
    if (this.stale) this.stale.push(slot);
    else this.#touch([slot]);
  }

  refresh(slot: Slot): void {
    if (slot.users === 0) return;
    const chain = this.#memo.read(slot.cell);
    if (chain === slot.pieces) return;
    if (slot.need && slot.children.length === 0 && !forks(chain.at(-1)!)) return this.#fill(slot, chain);
    const pieces = chain.map((piece) => (piece.built?.degraded ? this.#salvaged(slot, piece) : piece));
    const needs = pieces.flatMap((piece, index) => (!slot.need || forks(chain[index]!) ? piece.needs : []));
    needs.push(...addedBefore(slot, chain[0]?.failedAdders ?? []));
    this.#fill(slot, sameItems(pieces, chain) ? chain : pieces);
    const { letGo } = this.#reworking;
    for (const child of slot.children) letGo.push(child);
    slot.children = needs.map((need) => this.#hold(chainCell(this.#scope, need), need));
  }

  /** Passes on everything that changed, as one step. */
  commit(revision: number): void {
    if (!this.#rework && this.#replaced && this.#heldSince === Infinity && this.feed.state === "ready") {
      const changes = this.#replaced;
      this.#replaced = NO_CHANGES;
      return this.feed.update(changes, revision);
    }
    const { letGo } = this.#reworking;
    for (let slot = letGo.pop(); slot; slot = letGo.pop()) {
      if (--slot.users > 0) continue;
      for (const child of slot.children) letGo.push(child);
      this.#fill(slot, NONE);
      this.#slots.delete(slot.cell);
      this.#memo.release(slot.cell, slot);
    }
    this.#rework = undefined;
    // A closed proxy's feed is left as it is: its last session may be consulted when it reconnects.
    if (!this.#root) return;
    const uncertified = this.#schedule.uncertified.has(this);
    // What was held back is found again by comparing.
    const changes = ((uncertified || this.#heldSince === Infinity) && this.#replaced) || this.#differences();
    this.#replaced = NO_CHANGES;
    if (uncertified) {
      const urgent = changes.filter(({ type, resource }) => type === "endpoints" && resource !== undefined);
      this.#heldSince = Math.min(this.#heldSince, revision);
      return this.feed.update(urgent, revision, this.feed.state);
    }
    const first = Math.min(this.#heldSince, revision);
    this.#heldSince = Infinity;
    this.tlsIdentity = this.#root.pieces[0]?.tlsIdentity;
    this.feed.update(changes, first, this.#state);
  }

  get #state(): FeedState {
    // The client may have asked for something else while this round was under way.
    if (this.client !== this.#started) return "loading";
    if (this.withheld !== undefined) return "withheld";
    // A gRPC client that reconnects may ask for its clusters first, and an answer without them would delete them.
    return this.client.kind === "grpc" && !this.client.listeners ? "loading" : "ready";
  }

  get #reworking(): Rework {
    return (this.#rework ??= new Rework());
  }

  #touch(stale: Slot[]): void {
    this.stale = stale;
    this.#schedule.touched.push(this);
  }

  #hold(cell: Cell<Chain>, need?: Need): Slot {
    let slot = this.#slots.get(cell);
    if (slot) {
      slot.users++;
      return slot;
    }
    this.#slots.set(cell, (slot = new Slot(this, cell, need)));
    this.#memo.hold(cell, slot);
    // What has to be built waits its turn, since the round may pause between builds.
    if (need && cell.current) this.refresh(slot);
    else slot.stale();
    return slot;
  }

  #fill(slot: Slot, pieces: Chain): void {
    for (let index = 0; index < Math.max(pieces.length, slot.pieces.length); index++) {
      const old = slot.pieces[index];
      const next = pieces[index];
      if (old === next) continue;
      if (next?.findings.length) this.#schedule.countFindings(next.findings, 1);
      if (old?.findings.length) this.#schedule.countFindings(old.findings, -1);
      const before = old?.built?.resource;
      const after = next?.built?.resource;
      if (before?.name !== after?.name || before?.type !== after?.type) {
        this.#replaced = undefined;
        if (old) this.#reworking.displaced.push(old);
      } else if (old && next && after && this.#replaced) {
        const winner = this.#contested?.get(claimKey(after))?.count(next, 1).count(old, -1).winner ?? next;
        const change = { type: after.type, name: after.name, resource: winner.built?.resource };
        if (this.#replaced === NO_CHANGES) this.#replaced = [change];
        else this.#replaced.push(change);
      }
    }
    slot.pieces = pieces;
  }

  /** How all that it holds differs from the feed. */
  #differences(): Change[] {
    const { winners, contested } = claimsOf(this.#slots.values());
    this.#contested = contested;
    const changes: Change[] = [];
    for (const type of RESOURCE_TYPES) {
      const served = this.feed.resources[type];
      for (const name of served.keys()) if (!winners[type].has(name)) changes.push({ type, name, resource: undefined });
      for (const [name, { built }] of winners[type])
        if (served.get(name) !== built?.resource) changes.push({ type, name, resource: built?.resource });
    }
    return changes;
  }

  /** The piece with the proxy's last good resource in it. Only the same recipe will do: an older one might lack TLS. */
  #salvaged({ need }: Slot, piece: Piece): Piece {
    const rework = this.#reworking;
    rework.lastGood ??= new Map(
      [...rework.displaced, ...[...this.#slots.values()].flatMap(({ pieces }) => pieces)].flatMap(
        ({ recipeKey, built }) => (built?.resource && !hasErrors(built.problems) ? [[recipeKey, built]] : []),
      ),
    );
    const built = rework.lastGood.get(piece.recipeKey);
    if (!built || !need) return piece;
    return { ...piece, built, needs: built.needs.map((recipe) => ({ recipe, profile: need.profile })) };
  }
}
