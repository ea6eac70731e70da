import { perType, type ResourceType } from "../envoy/types.ts";
import { compareText, hasErrors, type Finding } from "../model/diagnostic.ts";
import { Feed, type Change, type FeedState } from "../xds/feed.ts";
import { isAddedBy, type Built } from "./build.ts";
import type { Cell } from "./memo.ts";
import { pieceCell, type Piece } from "./piece.ts";
import type { Client } from "./profile.ts";
import type { Need } from "./recipe.ts";
import { rootPiece } from "./root.ts";
import type { Scope } from "./scope.ts";

/** What a proxy needs from its generator. */
export interface Schedule {
  /** Slots to refresh. */
  readonly stale: Slot[];
  readonly touched: Set<Proxy>;
  readonly uncertified: ReadonlySet<Proxy>;
  countFindings(findings: readonly Finding[], by: 1 | -1): void;
}

const NO_SLOTS: readonly Slot[] = [];

/** One proxy's hold on one shared piece. */
export class Slot {
  readonly proxy: Proxy;
  readonly cell: Cell<Piece>;
  readonly need: Need | undefined;
  users = 0;
  position = 0;
  piece: Piece | undefined;
  /** The piece's, or the last good one. */
  built: Built | undefined;
  /** What `children` stand for. */
  needs: readonly Need[] | undefined;
  children = NO_SLOTS;
  /** The next slot whose resource has the same name: while one replaces another, or where a plugin adds its own. */
  namesake: Slot | undefined;

  constructor(proxy: Proxy, cell: Cell<Piece>, need: Need | undefined) {
    this.proxy = proxy;
    this.cell = cell;
    this.need = need;
  }

  stale(): void {
    this.proxy.schedule.stale.push(this);
  }
}

const namesakes = (slot: Slot | undefined): Slot[] => (slot ? [slot, ...namesakes(slot.namesake)] : []);

const addedBefore = ({ children }: Slot, kinds: readonly string[]): Need[] =>
  children.flatMap(({ need }) => (need && kinds.some((kind) => isAddedBy(need.recipe, kind)) ? need : []));

/** Splits `<mesh>.<name>`. A mesh's name has no dot; a proxy's may. */
export function parsedProxyId(id: string): { mesh: string; name: string } {
  const dot = id.indexOf(".");
  return dot === -1 ? { mesh: id, name: "" } : { mesh: id.slice(0, dot), name: id.slice(dot + 1) };
}

/**
 * One connected proxy's configuration, as a tree of shared pieces. A change visits only the slots
 * whose piece it reached, so its cost does not grow with the size of the proxy.
 */
export class Proxy {
  readonly id: string;
  client: Client;
  readonly feed = new Feed();
  /** The fingerprint of the identity whose certificate and TLS listeners are in the feed. */
  tlsIdentity: string | undefined;
  readonly schedule: Schedule;
  readonly #scope: Scope;
  readonly #slots = new Map<Cell<Piece>, Slot>();
  readonly #byName = perType(() => new Map<string, Slot>());
  #touchedNames: Pick<Change, "type" | "name">[] = [];
  /** The first revision whose changes wait for a certificate. */
  #heldSince = Infinity;
  #letGo: Slot[] = [];
  #root: Slot | undefined;
  /** The client that the root was made for. */
  #started: Client | undefined;

  constructor(id: string, client: Client, scope: Scope, schedule: Schedule) {
    this.id = id;
    this.client = client;
    this.#scope = scope;
    this.schedule = schedule;
  }

  /** Why it is sent nothing, if it is not. */
  get withheld(): string | undefined {
    return this.#root?.piece?.withheld;
  }

  start(): void {
    const [scope, client, { name }] = [this.#scope, this.client, parsedProxyId(this.id)];
    this.stop();
    this.#started = client;
    this.#root = this.#hold(scope.cell(`root ${JSON.stringify([name, client])}`, () => rootPiece(scope, name, client)));
  }

  stop(): void {
    if (this.#root) this.#letGo.push(this.#root);
    this.#root = undefined;
    this.schedule.touched.add(this);
  }

  /** The user's resources behind one of the proxy's Envoy resources. */
  sourcesOf(type: ResourceType, name: string): readonly string[] {
    return this.#winner(type, name)?.piece?.sources ?? [];
  }

  findings(): Finding[] {
    return [...this.#slots.values()].flatMap(({ piece }) => piece?.findings ?? []);
  }

  refresh(slot: Slot): void {
    if (slot.users === 0) return;
    const piece = this.#scope.workshop.memo.read(slot.cell);
    if (piece === slot.piece) return;
    const built = piece.built?.degraded
      ? (this.#lastGood(slot, piece.built, piece.recipeKey) ?? piece.built)
      : piece.built;
    const profile = slot.need?.profile;
    const needs =
      built !== piece.built && built && profile ? built.needs.map((recipe) => ({ recipe, profile })) : piece.needs;
    const all = piece.failedAdders?.length ? [...needs, ...addedBefore(slot, piece.failedAdders)] : needs;
    if (all !== slot.needs) {
      // What is let go stays until the commit, so that a successor can take over its pieces and its last good version.
      for (const child of slot.children) this.#letGo.push(child);
      slot.children = all.length > 0 ? all.map((need) => this.#hold(pieceCell(this.#scope, need), need)) : NO_SLOTS;
      slot.needs = all;
    }
    this.#fill(slot, piece, built);
    this.schedule.touched.add(this);
  }

  /** Passes on everything that changed, as one step. */
  commit(revision: number): void {
    for (let slot = this.#letGo.pop(); slot; slot = this.#letGo.pop()) {
      if (--slot.users > 0) continue;
      this.#letGo.push(...slot.children);
      this.#fill(slot, undefined, undefined);
      this.#slots.delete(slot.cell);
      this.#scope.workshop.memo.release(slot.cell, slot);
    }
    // A closed proxy's feed is left as it is: its last session may be consulted when it reconnects.
    if (!this.#root) return;
    const changes = this.#touchedNames.map(({ type, name }) => ({
      type,
      name,
      resource: this.#winner(type, name)?.built?.resource,
    }));
    if (this.schedule.uncertified.has(this)) {
      const isUrgent = ({ type, resource }: Change) => type === "endpoints" && resource !== undefined;
      this.#touchedNames = changes.filter((change) => !isUrgent(change));
      this.#heldSince = Math.min(this.#heldSince, revision);
      return this.feed.update(changes.filter(isUrgent), revision, this.feed.state);
    }
    const first = Math.min(this.#heldSince, revision);
    [this.#touchedNames, this.#heldSince] = [[], Infinity];
    this.tlsIdentity = this.#root.piece?.tlsIdentity;
    this.feed.update(changes, first, this.#state);
  }

  get #state(): FeedState {
    // The client may have asked for something else while this round was under way.
    if (this.client !== this.#started) return "loading";
    if (this.withheld !== undefined) return "withheld";
    // A gRPC client that reconnects may ask for its clusters first, and an answer without them would delete them.
    return this.client.kind === "grpc" && !this.client.listeners ? "loading" : "ready";
  }

  #hold(cell: Cell<Piece>, need?: Need): Slot {
    let slot = this.#slots.get(cell);
    if (!slot) {
      this.#slots.set(cell, (slot = new Slot(this, cell, need)));
      this.#scope.workshop.memo.hold(cell, slot);
      slot.stale();
    }
    slot.users++;
    return slot;
  }

  #fill(slot: Slot, piece: Piece | undefined, built: Built | undefined): void {
    const before = slot.built?.resource;
    const after = built?.resource;
    if (piece?.findings.length) this.schedule.countFindings(piece.findings, 1);
    if (slot.piece?.findings.length) this.schedule.countFindings(slot.piece.findings, -1);
    slot.piece = piece;
    slot.built = built;
    if (after) this.#touchedNames.push(after);
    if (before?.name === after?.name) return;
    if (before) {
      const names = this.#byName[before.type];
      const previous = namesakes(names.get(before.name)).find((other) => other.namesake === slot);
      if (previous) previous.namesake = slot.namesake;
      else if (slot.namesake) names.set(before.name, slot.namesake);
      else names.delete(before.name);
      slot.namesake = undefined;
      this.#touchedNames.push(before);
    }
    if (!after) return;
    const first = this.#byName[after.type].get(after.name);
    if (first) namesakes(first).at(-1)!.namesake = slot;
    else this.#byName[after.type].set(after.name, slot);
  }

  /** Only one made to the same recipe will do: an older one might lack the TLS that is now called for. */
  #lastGood(slot: Slot, { resource }: Built, recipeKey: string | undefined): Built | undefined {
    const candidates = namesakes((resource && this.#byName[resource.type].get(resource.name)) ?? slot);
    return candidates.find(
      ({ built, piece: old }) => built?.resource && !hasErrors(built.problems) && old?.recipeKey === recipeKey,
    )?.built;
  }

  #winner(type: ResourceType, name: string): Slot | undefined {
    const first = this.#byName[type].get(name);
    if (!first?.namesake) return first;
    const version = (slot: Slot) => slot.built?.resource?.version ?? "";
    return namesakes(first).toSorted(
      (a, b) =>
        Number(b.need?.recipe.added ?? false) - Number(a.need?.recipe.added ?? false) ||
        compareText(version(a), version(b)),
    )[0];
  }
}
