import { isDeepStrictEqual } from "node:util";
import { plannedAllocations } from "../context/allocation.ts";
import { meshState } from "../context/build.ts";
import { resourceOf, type Reader } from "../context/state.ts";
import { errorText, type Finding } from "../model/diagnostic.ts";
import { isKind } from "../model/kinds/index.ts";
import { SERVICE } from "../model/kinds/kubernetes.ts";
import { ALLOCATION, LOAD_BALANCER, type Allocation } from "../model/kinds/load-balancer.ts";
import { resourceKey, type ResourceChange } from "../model/resource.ts";
import type { MeshStore } from "./mesh-store.ts";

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
  /** Resolves once the records have come back in the snapshot. */
  record(changes: readonly AllocationChange[]): Promise<void>;
  balancersChanged?(): void;
}

const RETRY_MS = 2000;

/** Gives load-balanced Services their addresses. An address is served only once it is recorded, so none is ever taken back. */
export class Allocator {
  readonly #store: MeshStore;
  readonly #recorder: Recorder;
  readonly #failed: (error: unknown) => void;
  /** By mesh: the Services to look at, and those that were seen to go. */
  #pending = new Map<string, { all: boolean; names: Set<string>; gone: Set<string> }>();
  #running: Promise<void> = Promise.resolve();
  #retry: NodeJS.Timeout | undefined;
  #fault: Finding | undefined;
  #closed = false;

  constructor(store: MeshStore, recorder: Recorder, failed: (error: unknown) => void) {
    this.#store = store;
    this.#recorder = recorder;
    this.#failed = failed;
  }

  findings(): Finding[] {
    return this.#fault ? [this.#fault] : [];
  }

  /** Resolves once the changes' Services are recorded, or that has failed. Nothing, if they are no concern of a load balancer. */
  follow(changes: readonly ResourceChange[]): Promise<void> | undefined {
    let concerned = false;
    for (const { before, after } of changes) {
      const { kind, mesh = "", name = "" } = after ?? before ?? {};
      // In a cluster a record goes with its Service, or is edited by others, and an address may have come free.
      if (isKind(ALLOCATION, before)) {
        const kept = isKind(ALLOCATION, after) ? after.spec.addresses : [];
        const work = this.#work(mesh);
        work.names.add(name);
        work.all ||= before.spec.addresses.some((address) => !kept.includes(address));
        concerned = true;
      }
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
    return concerned ? this.#schedule() : undefined;
  }

  /** Looks at every Service again, as when this replica has just become the one that records them. */
  review(): Promise<void> {
    for (const mesh of this.#store.snapshot.keys()) this.#work(mesh).all = true;
    return this.#schedule();
  }

  idle(): Promise<void> {
    return this.#running;
  }

  close(): Promise<void> {
    this.#closed = true;
    clearTimeout(this.#retry);
    return this.#running;
  }

  #work(mesh: string) {
    const work = this.#pending.get(mesh) ?? { all: false, names: new Set<string>(), gone: new Set<string>() };
    this.#pending.set(mesh, work);
    return work;
  }

  #schedule(): Promise<void> {
    return (this.#running = this.#running.then(() => this.#run()));
  }

  async #run(): Promise<void> {
    const batch = this.#pending;
    this.#pending = new Map();
    for (const [mesh, work] of batch) {
      const state = () => meshState(this.#store.snapshot, mesh);
      try {
        const gone = [...work.gone].filter(
          (name) => !state().get("balanced", name) && this.#keeps(ALLOCATION.name, mesh, name),
        );
        if (gone.length > 0) await this.#recorder.record(gone.map((name) => ({ mesh, name, allocation: undefined })));
        const freed = await this.#allocate(
          state(),
          work.all || gone.length > 0 ? state().keys("balanced") : work.names,
        );
        // An address that was given up may be what another Service is waiting for.
        if (freed) await this.#allocate(state(), state().keys("balanced"));
        this.#fault = undefined;
      } catch (error) {
        this.#fault = {
          severity: "error",
          code: "store-failed",
          message: `load-balancer addresses cannot be recorded, so new ones are not served: ${errorText(error)}`,
        };
        this.#failed(error);
        Object.assign(this.#work(mesh), { all: true, gone: new Set([...work.gone, ...this.#work(mesh).gone]) });
        clearTimeout(this.#retry);
        if (!this.#closed) this.#retry = setTimeout(() => void this.#schedule(), RETRY_MS).unref();
      }
    }
  }

  #keeps(kind: string, mesh: string, name: string): boolean {
    const owner = this.#store.catalog.definition(resourceKey({ kind, mesh, name }))?.owner;
    return owner !== undefined && this.#recorder.keeps(owner);
  }

  /** Returns whether an address was given up. */
  async #allocate(reader: Reader, names: Iterable<string>): Promise<boolean> {
    const { mesh } = reader;
    const changes: AllocationChange[] = [];
    let freed = false;
    for (const [name, { allocation, problems, reclaimed }] of plannedAllocations(
      reader,
      [...names].filter((each) => this.#keeps(SERVICE.name, mesh, each)),
    )) {
      const recorded = resourceOf(reader, ALLOCATION, name)?.spec;
      if (isDeepStrictEqual(recorded, allocation)) continue;
      freed ||= recorded?.addresses.some((address) => !allocation.addresses.includes(address)) ?? false;
      changes.push(...reclaimed.map((other) => ({ mesh, name: other, allocation: undefined })), {
        mesh,
        name,
        allocation,
        problems,
      });
    }
    if (changes.length > 0) await this.#recorder.record(changes);
    return freed;
  }
}
