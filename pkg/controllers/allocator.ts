import { isDeepStrictEqual } from "node:util";
import { plannedAllocations } from "../context/allocation.ts";
import { meshState, resourceOf, type Reader } from "../context/state.ts";
import type { Finding } from "../model/diagnostic.ts";
import { isKind } from "../model/kinds/index.ts";
import { SERVICE } from "../model/kinds/kubernetes.ts";
import { ALLOCATION, LOAD_BALANCER, type Allocation } from "../model/kinds/load-balancer.ts";
import { resourceKey, type ResourceChange } from "../model/resource.ts";
import type { MeshStore } from "../sources/mesh-store.ts";
import { StaleWriteError } from "../sources/stores/store.ts";
import { Writer } from "./writer.ts";

export interface AllocationChange {
  readonly mesh: string;
  /** The Service's. */
  readonly name: string;
  /** Nothing, to forget it. */
  readonly allocation: Allocation | undefined;
  /** Why it has fewer addresses than it should, or not the one that it asks for. */
  readonly problems?: readonly Finding[];
}

export interface Recorder {
  /** Whether this is where the Services of a catalog's owner, and their records, are kept. */
  keeps(owner: string): boolean;
  /** Whether other replicas record here too, with no leader among them. */
  readonly isShared?: boolean;
  /** Resolves once the records have come back in the snapshot. Rejects with `StaleWriteError` if newer ones came instead. */
  record(changes: readonly AllocationChange[]): Promise<void>;
  balancersChanged?(): void;
}

/** What there is to do in a mesh. */
interface Work {
  /** The Services to look at, and those that were seen to go. */
  names: Set<string>;
  gone: Set<string>;
  all: boolean;
  /** A shared record lost an address, which a Service that lacks one may now have. */
  vacancy: boolean;
}

const recordOf = (reader: Reader, name: string) => resourceOf(reader, ALLOCATION, name)?.spec;
const losesAddress = (before: Allocation | undefined, after: Allocation | undefined) =>
  before?.addresses.some((address) => !after?.addresses.includes(address)) ?? false;

/** Gives load-balanced Services their addresses. An address is served only once it is recorded, so none is ever taken back. */
export class Allocator {
  readonly #store: MeshStore;
  readonly #recorder: Recorder;
  readonly writer: Writer;
  #pending = new Map<string, Work>();
  /** The keys of the records that some other recorder keeps. */
  readonly #foreign = new Set<string>();

  constructor(store: MeshStore, recorder: Recorder, failed: (error: unknown) => void) {
    this.#store = store;
    this.#recorder = recorder;
    this.writer = new Writer(
      () => this.#run(),
      "load-balancer addresses cannot be recorded, so new ones are not served",
      failed,
    );
  }

  /** Resolves once the changes' Services are recorded, or that has failed. Nothing, if they are no concern of a load balancer. */
  follow(changes: readonly ResourceChange[]): Promise<void> | undefined {
    let concerned = false;
    for (const { before, after } of changes) {
      const { kind, mesh = "", name = "" } = after ?? before ?? {};
      if (isKind(ALLOCATION, before)) {
        const isFreed = losesAddress(before.spec, isKind(ALLOCATION, after) ? after.spec : undefined);
        const work = this.#work(mesh);
        // A replica's record is not corrected: with different files, the two would undo each other for ever.
        if (!this.#foreign.delete(resourceKey(before)) && this.#recorder.isShared) work.vacancy ||= isFreed || !after;
        else {
          // In a cluster a record goes with its Service, or is edited by others, and an address may have come free.
          work.names.add(name);
          work.all ||= isFreed;
        }
        concerned = true;
      }
      if (isKind(ALLOCATION, after) && !this.#keeps(ALLOCATION.name, mesh, name)) this.#foreign.add(resourceKey(after));
      if (kind === LOAD_BALANCER.name) this.#recorder.balancersChanged?.();
      if (kind !== SERVICE.name && kind !== LOAD_BALANCER.name) continue;
      const state = meshState(this.#store.snapshot, mesh);
      const isBalanced = state.get("balanced", name) !== undefined;
      if (kind === SERVICE.name && !isBalanced && !resourceOf(state, ALLOCATION, name)) continue;
      const work = this.#work(mesh);
      if (kind === LOAD_BALANCER.name) work.all = true;
      else (isBalanced ? work.names : work.gone).add(name);
      concerned = true;
    }
    return concerned ? this.writer.schedule() : undefined;
  }

  /** Looks at every Service again, as when this replica has just become the one that records them. */
  review(): Promise<void> {
    for (const mesh of this.#store.snapshot.keys()) this.#work(mesh).all = true;
    return this.writer.schedule();
  }

  #work(mesh: string): Work {
    const work = this.#pending.get(mesh) ?? { names: new Set(), gone: new Set(), all: false, vacancy: false };
    this.#pending.set(mesh, work);
    return work;
  }

  async #run(): Promise<void> {
    const batch = this.#pending;
    this.#pending = new Map();
    const failures: unknown[] = [];
    for (const [mesh, work] of batch) {
      try {
        const forgotten = await this.#record(mesh, (reader) =>
          [...work.gone]
            .filter((name) => !reader.get("balanced", name) && this.#keeps(ALLOCATION.name, mesh, name))
            .map((name) => ({ mesh, name, allocation: undefined })),
        );
        let freed = await this.#record(mesh, (reader) =>
          this.#changes(reader, work.all || forgotten ? reader.keys("balanced") : work.names),
        );
        // An address that was given up may be what another Service is waiting for.
        while (freed) freed = await this.#record(mesh, (reader) => this.#changes(reader, reader.keys("balanced")));
        if (work.vacancy)
          await this.#record(mesh, (reader) => this.#changes(reader, reader.keys("balanced"), { onlyAdding: true }));
      } catch (error) {
        failures.push(error);
        Object.assign(this.#work(mesh), { all: true, gone: new Set([...work.gone, ...this.#work(mesh).gone]) });
      }
    }
    if (failures.length > 0) throw failures[0];
  }

  #keeps(kind: string, mesh: string, name: string): boolean {
    const owner = this.#store.catalog.definition(resourceKey({ kind, mesh, name }))?.owner;
    return owner !== undefined && this.#recorder.keeps(owner);
  }

  /** Plans again for as long as another replica gets in first. Returns whether a Service gave an address up. */
  async #record(mesh: string, plan: (reader: Reader) => AllocationChange[]): Promise<boolean> {
    for (;;) {
      const reader = meshState(this.#store.snapshot, mesh);
      const changes = plan(reader);
      if (changes.length === 0) return false;
      try {
        await this.#recorder.record(changes);
        const now = meshState(this.#store.snapshot, mesh);
        return changes.some(({ name }) => losesAddress(recordOf(reader, name), recordOf(now, name)));
      } catch (error) {
        if (!(error instanceof StaleWriteError)) throw error;
      }
    }
  }

  #changes(reader: Reader, names: Iterable<string>, { onlyAdding = false } = {}): AllocationChange[] {
    const { mesh } = reader;
    const isKept = (name: string) => this.#keeps(SERVICE.name, mesh, name);
    const plans = plannedAllocations(reader, [...names].filter(isKept), (name) => !onlyAdding && isKept(name));
    return [...plans].flatMap(([name, { allocation, problems, reclaimed }]) => {
      const recorded = recordOf(reader, name);
      if (isDeepStrictEqual(recorded, allocation)) return [];
      const adds = !recorded || (losesAddress(allocation, recorded) && !losesAddress(recorded, allocation));
      if (onlyAdding && (!adds || reclaimed.length > 0)) return [];
      return [
        ...reclaimed.map((other) => ({ mesh, name: other, allocation: undefined })),
        { mesh, name, allocation, problems },
      ];
    });
  }
}
