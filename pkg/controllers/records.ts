import { Tokens } from "../identity/tokens.ts";
import { formatDiagnostic } from "../model/diagnostic.ts";
import { AUTHORITY, TLS_READY } from "../model/kinds/identity.ts";
import { ALLOCATION } from "../model/kinds/load-balancer.ts";
import { resourceKey, type Kind, type Resource } from "../model/resource.ts";
import { validated } from "../model/validate.ts";
import { traced, type Outcome } from "../sources/catalog.ts";
import type { ApplyResult, Commit, MeshStore } from "../sources/mesh-store.ts";
import { StaleWriteError, type Store, type StoreChange } from "../sources/stores/store.ts";
import { deepFrozen } from "../util/plain.ts";
import type { Logger } from "../xds/logger.ts";
import type { AllocationChange, Recorder } from "./allocator.ts";
import { Journal } from "./journal.ts";
import { StoredResources } from "./stored-resources.ts";

const OWNER = "the store";

/** The catalog's owners that stand for a Kubernetes cluster start with this. What it holds is recorded there, not here. */
export const CLUSTER_OWNER = "the Kubernetes cluster";

/** What the control plane remembers. Each record is stored under its resource's key, and holds its spec. */
const RECORDED_KINDS = new Map<string, Kind>([ALLOCATION, AUTHORITY, TLS_READY].map((kind) => [kind.name, kind]));

export const ownResource = <Spec>(kind: Kind<Spec>, mesh: string, name: string, spec: Spec): Resource<Spec> =>
  deepFrozen({ kind: kind.name, mesh, name, labels: {}, annotations: {}, uses: [], spec });

/** Brings the store's records into the snapshot, so that generation only ever reads. */
export class Records implements Recorder {
  readonly isShared = true;
  readonly store: Store;
  readonly tokens: Tokens;
  readonly resources: StoredResources;
  /** Each is given every change in the store, for records that are not resources. */
  readonly readers: { take(changes: readonly StoreChange[]): void }[];
  readonly #meshes: MeshStore;
  readonly #logger: Logger;
  #opened: Promise<void> | undefined;

  constructor(store: Store, meshes: MeshStore, publish: (commit: Commit) => Promise<ApplyResult>, logger: Logger) {
    this.store = store;
    this.tokens = new Tokens(store);
    this.readers = [this.tokens];
    this.#meshes = meshes;
    this.#logger = logger;
    const journal = new Journal(store, (error) =>
      logger.warn({ err: error }, "a change is safe in the store's journal, but its records wait for the next write"),
    );
    this.resources = new StoredResources(meshes, journal, publish);
  }

  open(): Promise<void> {
    return (this.#opened ??= this.store.open((changes) => this.#take(changes)).then(() => this.resources.caughtUp()));
  }

  keeps(owner: string): boolean {
    return !owner.startsWith(CLUSTER_OWNER);
  }

  async record(changes: readonly AllocationChange[]): Promise<void> {
    // The store takes it that they were planned from all that it has told us.
    if (this.resources.isBehind) {
      await this.resources.caughtUp();
      throw new StaleWriteError("the snapshot was behind the store");
    }
    await this.open();
    const records = changes.map(({ mesh, name, allocation }) => ({
      key: resourceKey({ kind: ALLOCATION.name, mesh, name }),
      value: allocation,
    }));
    await this.store.write(records, { basedOn: `${ALLOCATION.name}/` }).finally(() => this.resources.caughtUp());
  }

  #take(changes: readonly StoreChange[]): void {
    for (const reader of this.readers) reader.take(changes);
    const { catalog } = this.#meshes;
    const writes: (() => Outcome)[] = [];
    for (const { key, value } of changes) {
      const [kindName = "", mesh = "", name = ""] = key.split("/");
      // One of a kind that we do not know is left alone: a later release may have written it.
      const kind = RECORDED_KINDS.get(kindName);
      if (kind && value === undefined) writes.push(() => catalog.remove(OWNER, [key]));
      else if (kind) {
        const {
          value: spec,
          findings: [fault],
        } = validated(kind.schema, value);
        if (spec === undefined)
          throw new Error(
            `a stored record is damaged: ${fault && formatDiagnostic(traced({ ...fault, resource: key }, undefined))}`,
          );
        writes.push(() => catalog.putOwn(OWNER, [ownResource(kind, mesh, name, spec)]));
      }
    }
    this.resources
      .take(changes, writes)
      ?.catch((err: unknown) => this.#logger.error({ err }, "internal error while reading the store"));
  }
}
