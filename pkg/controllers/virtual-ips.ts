// Remembers which service holds each virtual IP, so that an address neither moves nor passes to another service while a
// client may have it cached. A hash almost always gives the same answer, so nothing waits for the store: the records are
// written afterwards, in batches, and only a block in which they overrule the hash becomes part of the snapshot.
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import type { Step } from "../context/snapshot.ts";
import { meshState, resourceOf } from "../context/state.ts";
import { BLOCK_SIZE, blockOf, servicesInBlock, shardOf } from "../context/tables/virtual-ips.ts";
import { KEY_LIST } from "../context/tracking.ts";
import { DATAPLANE } from "../model/kinds/dataplane.ts";
import { isKind } from "../model/kinds/index.ts";
import { ADDRESS_BLOCK } from "../model/kinds/names.ts";
import { resourceKey } from "../model/resource.ts";
import type { Outcome } from "../sources/catalog.ts";
import type { Commit, MeshStore } from "../sources/mesh-store.ts";
import { StaleWriteError, type StoreChange } from "../sources/stores/store.ts";
import { ownResource, type Records } from "./records.ts";
import { Writer } from "./writer.ts";

const PREFIX = "virtual-ips/";
const OWNER = "the record of virtual IPs";
const BATCH_MS = 1000;
/** Far longer than a DNS answer lives, since many clients keep one for as long as they like. */
const HOLD_MS = 24 * 3600 * 1000;
const RELEASED_IN_A_SHARD_AT_MOST = 256;

/** Who holds each address of a block. `releasedAt` is when the service was seen to go, in milliseconds since 1970. */
const holders = z.array(z.object({ service: z.string(), releasedAt: z.number().optional() }).nullable());
/** A record has the blocks of one shard of one mesh. */
const record = z.record(z.string(), holders);

type Holders = z.output<typeof holders>;
type Blocks = z.output<typeof record>;

interface Shard {
  readonly key: string;
  readonly mesh: string;
  /** Never changed in place, like the lists in it, since the store may keep what it is given. */
  stored: Blocks;
  readonly blocks: Map<string, Holders>;
}

/** Each service keeps its place, a newcomer takes the first that is free, and one that has gone leaves its own empty for a time. */
function nextHolders(before: Holders, services: readonly string[], now: number): Holders {
  const after = before.map((holder) => {
    if (holder && services.includes(holder.service)) return { service: holder.service };
    const releasedAt = holder?.releasedAt ?? now;
    return holder && now - releasedAt < HOLD_MS ? { service: holder.service, releasedAt } : null;
  });
  for (const service of services.filter((id) => !after.some((holder) => holder?.service === id))) {
    const place = [...after, null].indexOf(null);
    if (place < BLOCK_SIZE) after[place] = { service };
  }
  return after;
}

const lastRelease = (block: Holders) =>
  Math.max(...block.map((holder) => (holder ? (holder.releasedAt ?? Infinity) : 0)));

export class VirtualIps {
  readonly writer: Writer;
  readonly #store: MeshStore;
  readonly #records: Records;
  readonly #publish: (commit: Commit) => void;
  readonly #shards = new Map<string, Shard>();
  readonly #unwritten = new Set<Shard>();
  /** The meshes that have had a transparent proxy. In the others no client has seen an address, so the hash will do. */
  readonly #inUse = new Set<string>();
  #timer: NodeJS.Timeout | undefined;

  constructor(store: MeshStore, records: Records, publish: (commit: Commit) => void, failed: (error: unknown) => void) {
    this.#store = store;
    this.#records = records;
    this.#publish = publish;
    this.writer = new Writer(() => this.#write(), "virtual IPs cannot be recorded, so a restart may move one", failed);
  }

  /** Call it before any proxy can be sent the step. If an address would move, it commits a correction at once. */
  follow({ changes, changed }: Step): void {
    const outcomes: Outcome[] = [];
    for (const { mesh, table, key } of changed)
      if (table === "services" && key !== KEY_LIST && this.#inUse.has(mesh)) outcomes.push(...this.#review(mesh, key));
    this.#commit(outcomes);
    for (const { after } of changes) if (isKind(DATAPLANE, after) && after.spec.transparent) this.#use(after.mesh);
  }

  /** Takes the store's changes. What it holds wins over what this replica had assumed. */
  take(changes: readonly StoreChange[]): void {
    for (const { key, value } of changes.filter((change) => change.key.startsWith(PREFIX))) {
      const { data } = record.safeParse(value ?? {});
      if (!data) throw new Error(`the stored record ${key} is damaged; restore it from a backup, or delete it`);
      // This finishes any revision that is under way, which would otherwise be followed in the middle of what comes next.
      this.#store.commit([]);
      const shard = this.#shard(key);
      this.#use(shard.mesh);
      shard.stored = data;
      for (const [block, stored] of Object.entries(data)) shard.blocks.set(block, stored);
      this.#assignAll(shard);
      // Only a missing service is corrected. Replicas with different files would undo each other's releases for ever.
      const isMissing = (block: string) => (holder: Holders[number], place: number) =>
        holder && !holder.releasedAt && !data[block]?.[place];
      if ([...shard.blocks].some(([block, held]) => held.some(isMissing(block)))) this.#writeSoon(shard);
    }
  }

  async close(): Promise<void> {
    clearTimeout(this.#timer);
    if (this.#unwritten.size > 0) await this.writer.schedule();
  }

  #shard(key: string): Shard {
    const shard = this.#shards.get(key) ?? { key, mesh: key.split("/")[1]!, stored: {}, blocks: new Map() };
    this.#shards.set(key, shard);
    return shard;
  }

  #use(mesh: string): void {
    if (this.#inUse.has(mesh)) return;
    this.#inUse.add(mesh);
    const ids = [...meshState(this.#store.snapshot, mesh).keys("services")];
    this.#commit(ids.flatMap((id) => this.#review(mesh, id)));
  }

  /** For a service that has come or gone. */
  #review(mesh: string, id: string): Outcome[] {
    const block = blockOf(id);
    const shard = this.#shard(`${PREFIX}${mesh}/${shardOf(block)}`);
    const outcomes = this.#assign(shard, block);
    if (!isDeepStrictEqual(shard.blocks.get(block), shard.stored[block])) this.#writeSoon(shard);
    return outcomes;
  }

  #writeSoon(shard: Shard): void {
    this.#unwritten.add(shard);
    this.#timer ??= setTimeout(() => {
      this.#timer = undefined;
      if (!this.writer.closed) void this.writer.schedule();
    }, BATCH_MS).unref();
  }

  /** Brings a block up to date with the mesh's services, and returns what that changes in the catalog. */
  #assign({ mesh, blocks }: Shard, block: string): Outcome[] {
    const { catalog, snapshot } = this.#store;
    const state = meshState(snapshot, mesh);
    const services = servicesInBlock(state, block);
    const held = nextHolders(blocks.get(block) ?? [], services, Date.now());
    if (held.some(Boolean)) blocks.set(block, held);
    else blocks.delete(block);
    const ids = held.map((holder) => holder?.service ?? null);
    const overruling = services.some((id, place) => id !== ids[place]) ? ids : undefined;
    if (isDeepStrictEqual(overruling, resourceOf(state, ADDRESS_BLOCK, block)?.spec)) return [];
    return overruling
      ? [catalog.putOwn(OWNER, [ownResource(ADDRESS_BLOCK, mesh, block, overruling)])]
      : [catalog.remove(OWNER, [resourceKey({ kind: ADDRESS_BLOCK.name, mesh, name: block })])];
  }

  #assignAll(shard: Shard): void {
    this.#commit([...shard.blocks.keys()].flatMap((block) => this.#assign(shard, block)));
    const released = [...shard.blocks].filter(([, held]) => lastRelease(held) < Infinity);
    const newestFirst = released.toSorted(([, a], [, b]) => lastRelease(b) - lastRelease(a));
    for (const [block] of newestFirst.slice(RELEASED_IN_A_SHARD_AT_MOST)) shard.blocks.delete(block);
  }

  #commit(outcomes: readonly Outcome[]): void {
    if (outcomes.length > 0) this.#publish(this.#store.commit(outcomes));
  }

  async #write(): Promise<void> {
    await this.#records.open();
    const shards = [...this.#unwritten];
    this.#unwritten.clear();
    this.#store.commit([]);
    const changes = shards.flatMap((shard) => {
      this.#assignAll(shard);
      const value = Object.fromEntries(shard.blocks);
      return isDeepStrictEqual(value, shard.stored) ? [] : { key: shard.key, value };
    });
    try {
      if (changes.length > 0) await this.#records.store.write(changes, { basedOn: PREFIX });
    } catch (error) {
      for (const shard of shards) this.#writeSoon(shard);
      if (!(error instanceof StaleWriteError)) throw error;
    }
  }
}
