import { z } from "zod";
import { Tokens } from "../identity/tokens.ts";
import { formatDiagnostic, sortedDiagnostics } from "../model/diagnostic.ts";
import { AUTHORITY, TLS_READY } from "../model/kinds/identity.ts";
import { ALLOCATION } from "../model/kinds/load-balancer.ts";
import { resourceKey, type Kind, type Resource } from "../model/resource.ts";
import { validated } from "../model/validate.ts";
import type { Document } from "../model/yaml.ts";
import { traced } from "../sources/catalog.ts";
import type { ApplyResult, Commit, MeshStore } from "../sources/mesh-store.ts";
import type { Store, StoreChange } from "../sources/stores/store.ts";
import { deepFrozen } from "../util/plain.ts";
import type { AllocationChange, Recorder } from "./allocator.ts";

const OWNER = "the store";

/** The catalog's owners that stand for a Kubernetes cluster start with this. What it holds is recorded there, not here. */
export const CLUSTER_OWNER = "the Kubernetes cluster";

/** The owner of the resources that users have stored. */
export const API_OWNER = "the HTTP API";

const WRITTEN = "resources/";

const writtenRecord = z.object({
  document: z.record(z.string(), z.unknown()),
  /** Shown with it, but no part of it. */
  addedLabels: z.record(z.string(), z.string()).optional(),
  /** So that it still fails closed after a start without its plugin. */
  guardsTraffic: z.boolean().optional(),
  creationTime: z.string(),
  modificationTime: z.string(),
});

/** A user's resource as it is stored. */
export type Written = z.output<typeof writtenRecord>;

/** What the control plane remembers. Each record is stored under its resource's key, and holds its spec. */
const RECORDED_KINDS = new Map<string, Kind>([ALLOCATION, AUTHORITY, TLS_READY].map((kind) => [kind.name, kind]));

const missingGuard = (name: string): Kind => ({
  name,
  guardsTraffic: true,
  schema: z.never({
    error: "guards traffic, but its plugin is not loaded, so what it selects is closed; load the plugin, or delete it",
  }),
});

export const ownResource = <Spec>(kind: Kind<Spec>, mesh: string, name: string, spec: Spec): Resource<Spec> =>
  deepFrozen({ kind: kind.name, mesh, name, labels: {}, annotations: {}, uses: [], spec });

/** Brings the store's records into the snapshot, so that generation only ever reads. */
export class Records implements Recorder {
  readonly isShared = true;
  readonly store: Store;
  readonly tokens: Tokens;
  /** Every kind that users have stored, even if its plugin is not loaded. */
  readonly writtenKinds = new Set<string>();
  readonly #meshes: MeshStore;
  readonly #publish: (commit: Commit) => Promise<ApplyResult>;
  readonly #written = new Map<string, Written>();
  /** Writes under way, each gathering the revisions that carry its resources. */
  readonly #writers = new Set<{ keys: ReadonlyMap<string, unknown>; results: Promise<ApplyResult>[] }>();
  #opened: Promise<void> | undefined;

  constructor(store: Store, meshes: MeshStore, publish: (commit: Commit) => Promise<ApplyResult>) {
    this.store = store;
    this.tokens = new Tokens(store);
    this.#meshes = meshes;
    this.#publish = publish;
  }

  open(): Promise<void> {
    return (this.#opened ??= this.store.open((changes) => this.#take(changes)));
  }

  keeps(owner: string): boolean {
    return !owner.startsWith(CLUSTER_OWNER);
  }

  async record(changes: readonly AllocationChange[]): Promise<void> {
    await this.open();
    await this.store.write(
      changes.map(({ mesh, name, allocation }) => ({
        key: resourceKey({ kind: ALLOCATION.name, mesh, name }),
        value: allocation,
      })),
      { basedOn: `${ALLOCATION.name}/` },
    );
  }

  /** A resource that a user stored, by its key. */
  written(key: string): Written | undefined {
    return this.#written.get(key);
  }

  /** Stores users' resources by key, or deletes those with no value. Resolves once that is durable and published. */
  async write(resources: ReadonlyMap<string, Written | undefined>): Promise<ApplyResult> {
    const results: Promise<ApplyResult>[] = [];
    const writer = { keys: resources, results };
    await this.open();
    this.#writers.add(writer);
    try {
      const marked = (key: string, value: Written) =>
        this.#meshes.registry.kinds.get(key.slice(0, key.indexOf("/")))?.guardsTraffic
          ? { ...value, guardsTraffic: true }
          : value;
      await this.store.write(
        Array.from(resources, ([key, value]) => ({ key: WRITTEN + key, value: value && marked(key, value) })),
      );
    } finally {
      this.#writers.delete(writer);
    }
    const diagnostics = (await Promise.all(results)).flatMap((result) => result.diagnostics);
    return { revision: this.#meshes.revision, diagnostics: sortedDiagnostics(diagnostics) };
  }

  #takeWritten(key: string, value: unknown): Document[] {
    this.#written.delete(key);
    if (value === undefined) return [];
    const [type = "", mesh, name] = key.split("/");
    this.writtenKinds.add(type);
    const { data } = writtenRecord.safeParse(value);
    const lacksPlugin = data?.guardsTraffic && !this.#meshes.registry.kinds.has(type);
    const document = { value: data?.document, kind: lacksPlugin ? missingGuard(type) : undefined };
    if (data && this.#meshes.catalog.read(API_OWNER, [document])[0]?.parsed.key === key) {
      this.#written.set(key, data);
      return [document];
    }
    // A damaged one keeps its name, so that it is invalid rather than missing, and a guard fails closed.
    const damaged = { type, mesh, name, spec: "a damaged record" };
    this.#written.set(key, { document: damaged, creationTime: "", modificationTime: "" });
    return [{ value: damaged }];
  }

  #take(changes: readonly StoreChange[]): void {
    this.tokens.take(changes);
    const written = new Map<string, unknown>();
    const [resources, removed]: [Resource[], string[]] = [[], []];
    for (const { key, value } of changes) {
      if (key.startsWith(WRITTEN)) written.set(key.slice(WRITTEN.length), value);
      const [kindName = "", mesh = "", name = ""] = key.split("/");
      // One of a kind that we do not know is left alone: a later release may have written it.
      const kind = RECORDED_KINDS.get(kindName);
      if (kind && value === undefined) removed.push(key);
      else if (kind) {
        const {
          value: spec,
          findings: [fault],
        } = validated(kind.schema, value);
        if (spec === undefined)
          throw new Error(
            `a stored record is damaged: ${fault && formatDiagnostic(traced({ ...fault, resource: key }, undefined))}`,
          );
        resources.push(ownResource(kind, mesh, name, spec));
      }
    }
    const { catalog } = this.#meshes;
    if (resources.length + removed.length + written.size === 0) return;
    const documents = [...written].flatMap(([key, value]) => this.#takeWritten(key, value));
    const deleted = [...written.keys()].filter((key) => !this.#written.has(key));
    const result = this.#publish(
      this.#meshes.commit([
        catalog.remove(OWNER, removed),
        catalog.putOwn(OWNER, resources),
        catalog.remove(API_OWNER, deleted),
        catalog.put(API_OWNER, documents),
      ]),
    );
    for (const { keys, results } of this.#writers)
      if ([...keys.keys()].some((key) => written.has(key))) results.push(result);
  }
}
