import type { ResourceType } from "../envoy/types.ts";
import { hasErrors, type Finding } from "../model/diagnostic.ts";
import { Feed, type Change, type FeedState } from "../xds/feed.ts";
import { isAddedBy } from "./build.ts";
import { chainCell, forks, type Chain } from "./chain.ts";
import { Claims } from "./claims.ts";
import { sameItems, type Cell } from "./memo.ts";
import type { Piece } from "./piece.ts";
import type { Client } from "./profile.ts";
import type { Need } from "./recipe.ts";
import { rootPiece } from "./root.ts";
import type { Scope } from "./scope.ts";

/** What a proxy needs from its generator. */
export interface Schedule {
  /** Proxies to refresh and commit. */
  readonly touched: Set<Proxy>;
  readonly uncertified: ReadonlySet<Proxy>;
  countFindings(findings: readonly Finding[], by: 1 | -1): void;
}

const NONE: readonly never[] = [];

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

const addedBefore = ({ children }: Slot, kinds: readonly string[]): Need[] =>
  children.flatMap(({ need }) => (need && kinds.some((kind) => isAddedBy(need.recipe, kind)) ? need : []));

/** Splits `<mesh>.<name>`. A mesh's name has no dot; a proxy's may. */
export function parsedProxyId(id: string): { mesh: string; name: string } {
  const dot = id.indexOf(".");
  return dot === -1 ? { mesh: id, name: "" } : { mesh: id.slice(0, dot), name: id.slice(dot + 1) };
}

/**
 * One connected proxy's configuration, as a tree of shared chains. A change visits only the slots
 * whose chain it reached, so its cost does not grow with the size of the proxy.
 */
export class Proxy {
  readonly id: string;
  client: Client;
  readonly feed = new Feed();
  /** The fingerprint of the identity whose certificate and TLS listeners are in the feed. */
  tlsIdentity: string | undefined;
  /** Slots to refresh. Refreshing one adds its new children. */
  stale: Slot[] = [];
  readonly #schedule: Schedule;
  readonly #scope: Scope;
  readonly #slots = new Map<Cell<Chain>, Slot>();
  readonly #claims = new Claims();
  #touchedNames: Pick<Change, "type" | "name">[] = [];
  /** The first revision whose changes wait for a certificate. */
  #heldSince = Infinity;
  // What is let go stays until the commit, so that a successor can take over its chains and its last good version.
  #letGo: Slot[] = [];
  #unclaimed: Piece[] = [];
  #root: Slot | undefined;
  /** The client that the root was made for. */
  #started: Client | undefined;

  constructor(id: string, client: Client, scope: Scope, schedule: Schedule) {
    this.id = id;
    this.client = client;
    this.#scope = scope;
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
    if (this.#root) this.#letGo.push(this.#root);
    this.#root = undefined;
    this.#schedule.touched.add(this);
  }

  /** The user's resources behind one of the proxy's Envoy resources. */
  sourcesOf(type: ResourceType, name: string): readonly string[] {
    return this.#claims.winner(type, name)?.sources ?? [];
  }

  findings(): Finding[] {
    return [...new Set([...this.#slots.values()].flatMap(({ pieces }) => pieces))].flatMap(({ findings }) => findings);
  }

  mark(slot: Slot): void {
    if (this.stale.push(slot) === 1) this.#schedule.touched.add(this);
  }

  refresh(slot: Slot): void {
    if (slot.users === 0) return;
    const chain = this.#scope.workshop.memo.read(slot.cell);
    if (chain === slot.pieces) return;
    if (slot.need && slot.children.length === 0 && !chain.some(forks)) return this.#fill(slot, chain);
    const pieces = chain.map((piece) => (piece.built?.degraded ? this.#salvaged(slot, piece) : piece));
    const needs = pieces.flatMap((piece, index) => (!slot.need || forks(chain[index]!) ? piece.needs : []));
    needs.push(...addedBefore(slot, chain[0]?.failedAdders ?? []));
    this.#fill(slot, sameItems(pieces, chain) ? chain : pieces);
    for (const child of slot.children) this.#letGo.push(child);
    slot.children = needs.map((need) => this.#hold(chainCell(this.#scope, need), need));
  }

  /** Passes on everything that changed, as one step. */
  commit(revision: number): void {
    for (let slot = this.#letGo.pop(); slot; slot = this.#letGo.pop()) {
      if (--slot.users > 0) continue;
      for (const child of slot.children) this.#letGo.push(child);
      this.#fill(slot, NONE);
      this.#slots.delete(slot.cell);
      this.#scope.workshop.memo.release(slot.cell, slot);
    }
    for (let piece = this.#unclaimed.pop(); piece; piece = this.#unclaimed.pop()) this.#swap(piece, undefined);
    // A closed proxy's feed is left as it is: its last session may be consulted when it reconnects.
    if (!this.#root) return;
    const changes = this.#touchedNames.map(({ type, name }) => ({
      type,
      name,
      resource: this.#claims.winner(type, name)?.built?.resource,
    }));
    if (this.#schedule.uncertified.has(this)) {
      const isUrgent = ({ type, resource }: Change) => type === "endpoints" && resource !== undefined;
      this.#touchedNames = changes.filter((change) => !isUrgent(change));
      this.#heldSince = Math.min(this.#heldSince, revision);
      return this.feed.update(changes.filter(isUrgent), revision, this.feed.state);
    }
    const first = Math.min(this.#heldSince, revision);
    [this.#touchedNames, this.#heldSince] = [[], Infinity];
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

  #hold(cell: Cell<Chain>, need?: Need): Slot {
    let slot = this.#slots.get(cell);
    if (slot) {
      slot.users++;
      return slot;
    }
    this.#slots.set(cell, (slot = new Slot(this, cell, need)));
    this.#scope.workshop.memo.hold(cell, slot);
    // What has to be built waits its turn, since the round may pause between builds.
    if (need && cell.current) this.refresh(slot);
    else slot.stale();
    return slot;
  }

  #fill(slot: Slot, pieces: Chain): void {
    for (let index = 0; index < Math.max(pieces.length, slot.pieces.length); index++) {
      const [old, next] = [slot.pieces[index], pieces[index]];
      if (old === next) continue;
      const [before, after] = [old?.built?.resource, next?.built?.resource];
      const inPlace = before?.name === after?.name && before?.type === after?.type;
      if (old && !inPlace) this.#unclaimed.push(old);
      this.#swap(inPlace ? old : undefined, next);
    }
    slot.pieces = pieces;
  }

  /** If both are given, their resources have the same name. */
  #swap(out: Piece | undefined, into: Piece | undefined): void {
    if (into?.findings.length) this.#schedule.countFindings(into.findings, 1);
    if (out?.findings.length) this.#schedule.countFindings(out.findings, -1);
    const resource = (into ?? out)?.built?.resource;
    if (!resource) return;
    this.#claims.swap(resource.type, resource.name, out, into);
    this.#touchedNames.push(resource);
  }

  /** The piece with the proxy's last good resource in it. Only the same recipe will do: an older one might lack TLS. */
  #salvaged({ pieces, need }: Slot, piece: Piece): Piece {
    const resource = piece.built?.resource;
    const built = (resource ? this.#claims.of(resource.type, resource.name) : [...pieces, ...this.#unclaimed]).find(
      (old) => old.built?.resource && !hasErrors(old.built.problems) && old.recipeKey === piece.recipeKey,
    )?.built;
    if (!built || !need) return piece;
    return { ...piece, built, needs: built.needs.map((recipe) => ({ recipe, profile: need.profile })) };
  }
}
