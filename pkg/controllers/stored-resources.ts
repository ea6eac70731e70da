// Users' resources that are kept in the store: those from the HTTP API, and those that a program applied with an owner.
import { z } from "zod";
import { sortedDiagnostics, type Diagnostic } from "../model/diagnostic.ts";
import type { Kind } from "../model/resource.ts";
import type { Document } from "../model/yaml.ts";
import type { Outcome } from "../sources/catalog.ts";
import { AT_ONCE, type ApplyResult, type Commit, type MeshStore } from "../sources/mesh-store.ts";
import { StaleWriteError, turns, type StoreChange } from "../sources/stores/store.ts";
import { flatMapInSteps, runAtOnce, runInSlices, type Steps } from "../util/steps.ts";
import { RESOURCES, type Journal } from "./journal.ts";

/** The catalog's name for the source of the stored resources that have no owner. */
export const API_OWNER = "the HTTP API";

export const catalogOwner = (owner: string | undefined): string =>
  owner === undefined ? API_OWNER : `the resources of the owner ${JSON.stringify(owner)}`;

const notPlain = z.object({
  path: z.array(z.union([z.string(), z.number()])).readonly(),
  message: z.string(),
  inGuard: z.enum(["error", "warning"]).optional(),
});

const writtenRecord = z.object({
  /** The last good version, if there has been one. */
  document: z.record(z.string(), z.unknown()).optional(),
  /** What its owner has applied since, and is invalid. It is kept so that every replica reports it, and a guard fails closed. */
  invalid: z.array(z.object({ value: z.unknown(), notPlain: z.array(notPlain).readonly().optional() })).optional(),
  owner: z.string().optional(),
  /** Shown with it, but no part of it. */
  addedLabels: z.record(z.string(), z.string()).optional(),
  /** So that it still fails closed after a start without its plugin. */
  guardsTraffic: z.boolean().optional(),
  creationTime: z.string(),
  modificationTime: z.string(),
});

/** A user's resource as it is stored. */
export type Written = z.output<typeof writtenRecord>;

export interface WritePlan {
  /** By resource key. One with no value is deleted. Without this, the store is not asked at all. */
  readonly records?: ReadonlyMap<string, Written | undefined> | undefined;
  /** Who asks for it, for the log. */
  readonly by?: string | undefined;
  /** Writes whatever else belongs in the same revision to the catalog. */
  outcomes?(): Outcome[];
}

/** A write under way, which gathers the diagnostics of the revisions that carry its resources. */
interface Writing {
  readonly plan: WritePlan;
  readonly results: Promise<Diagnostic[]>[];
}

/** A change in the store, validated. A deletion has only its key. */
interface Reading {
  readonly key: string;
  readonly written?: Written;
  /** Oldest first, so that the catalog has a last good one to keep. */
  readonly versions?: Document[][];
}

const missingGuard = (name: string): Kind => ({
  name,
  guardsTraffic: true,
  schema: z.never({
    error: "guards traffic, but its plugin is not loaded, so what it selects is closed; load the plugin, or delete it",
  }),
});

/** Each lost race means that another replica's write went through, so only a store that misreports them gets this far. */
const ATTEMPTS = 100;

export class StoredResources {
  /** Every kind that users have stored, even if its plugin is not loaded. */
  readonly kinds = new Set<string>();
  readonly #meshes: MeshStore;
  readonly #journal: Journal;
  readonly #publish: (commit: Commit) => Promise<ApplyResult>;
  readonly #written = new Map<string, Written>();
  readonly #inTurn = turns();
  #writing: Writing | undefined;
  /** The last of the store's changes that are yet to be committed, if there are any. */
  #backlog: Promise<void> | undefined;

  constructor(meshes: MeshStore, journal: Journal, publish: (commit: Commit) => Promise<ApplyResult>) {
    this.#meshes = meshes;
    this.#journal = journal;
    this.#publish = publish;
  }

  get(key: string): Written | undefined {
    return this.#written.get(key);
  }

  /**
   * Stores what `makePlan` returns as one revision, whole or not at all, and resolves once that is durable and published.
   * If another replica writes first, the plan is made again.
   */
  async write<Plan extends WritePlan>(makePlan: () => Plan): Promise<ApplyResult & { plan: Plan }> {
    const { plan, results } = await this.#inTurn(async () => {
      for (let attempt = 1; ; attempt++) {
        // The store takes it that we know all that it has told us.
        while (this.#backlog) await this.#backlog;
        try {
          return await this.#attempt(makePlan());
        } catch (error) {
          if (!(error instanceof StaleWriteError) || attempt === ATTEMPTS) throw error;
        }
      }
    });
    const diagnostics = (await Promise.all(results)).flat();
    return { plan, revision: this.#meshes.revision, diagnostics: sortedDiagnostics(diagnostics) };
  }

  /** What this process is storing now. */
  get planUnderWay(): WritePlan | undefined {
    return this.#writing?.plan;
  }

  idle(): Promise<void> {
    return this.#inTurn(async () => {});
  }

  /** Whether the store has told of changes that the snapshot lacks. */
  get isBehind(): boolean {
    return this.#backlog !== undefined;
  }

  /** Resolves once the snapshot has all that the store had told of. */
  async caughtUp(): Promise<void> {
    await this.#backlog;
  }

  /**
   * Commits the store's changes to resources, and the `others` that came with them, as one revision. Many take turns,
   * and later ones wait behind them. Then it returns a promise.
   */
  take(changes: readonly StoreChange[], others: readonly (() => Outcome)[]): Promise<void> | void {
    const changed = this.#journal.take(changes).map(({ key, value }) => ({ key: key.slice(RESOURCES.length), value }));
    const writing = changed.some(({ key }) => this.#writing?.plan.records?.has(key)) ? this.#writing : undefined;
    const size = changed.length + others.length;
    if (size === 0) return;
    const steps = this.#commit(changed, others, writing);
    if (size <= AT_ONCE && !this.#backlog) return runAtOnce(steps);
    const turn: Promise<void> = Promise.allSettled([this.#backlog])
      .then(() => runInSlices(steps))
      .finally(() => {
        if (this.#backlog === turn) this.#backlog = undefined;
      });
    return (this.#backlog = turn);
  }

  *#commit(changed: readonly StoreChange[], others: readonly (() => Outcome)[], writing?: Writing): Steps<void> {
    const readings = yield* flatMapInSteps(changed, (change) => this.#read(change));
    const outcomes = [
      ...others.map((write) => write()),
      ...readings.flatMap((reading) => this.#define(reading)),
      ...(writing ? planOutcomes(writing.plan) : []),
    ];
    const checks = yield* this.#meshes.commitInSteps(outcomes, (step) => {
      const published = this.#publish({ step, diagnostics: [] });
      writing?.results.push(published.then(({ diagnostics }) => diagnostics));
    });
    writing?.results.push(runInSlices(checks));
  }

  async #attempt<Plan extends WritePlan>(plan: Plan) {
    const writing: Writing = { plan, results: [] };
    const changes = Array.from(plan.records ?? [], ([key, value]) => {
      const isGuard = this.#meshes.registry.kinds.get(key.slice(0, key.indexOf("/")))?.guardsTraffic;
      return { key: RESOURCES + key, value: value && isGuard ? { ...value, guardsTraffic: true } : value };
    });
    this.#writing = writing;
    try {
      // Even with no changes, since that is how a replica finds out that it is behind.
      if (plan.records) await this.#journal.write(changes).finally(() => this.#backlog);
    } finally {
      this.#writing = undefined;
    }
    if (writing.results.length === 0) await runInSlices(this.#commit([], [], writing));
    return { plan, results: writing.results };
  }

  #define({ key, written, versions = [] }: Reading): Outcome[] {
    const { catalog } = this.#meshes;
    const earlier = this.#written.get(key);

    if (written) this.#written.set(key, written);
    else this.#written.delete(key);
    return [
      ...(earlier && (!written || written.owner !== earlier.owner)
        ? [catalog.remove(catalogOwner(earlier.owner), [key])]
        : []),
      ...versions.map((documents) => catalog.put(catalogOwner(written?.owner), documents)),
    ];
  }

  #read({ key, value }: StoreChange): Reading[] {
    // Releases that ignored HostnameGenerators stored them in a mesh. Those stay ignored, until they are applied again.
    if (/^HostnameGenerator\/[^/]/.test(key)) return [];
    if (value === undefined) return [{ key }];
    const { catalog, registry } = this.#meshes;
    const [type = "", mesh, name] = key.split("/");
    this.kinds.add(type);
    const { data } = writtenRecord.safeParse(value);
    const kind = data?.guardsTraffic && !registry.kinds.has(type) ? missingGuard(type) : undefined;
    const versions = [data?.document ? [{ value: data.document }] : [], data?.invalid ?? []]
      .filter((documents) => documents.length > 0)
      .map((documents) => documents.map((document) => ({ ...document, kind })));
    if (data && versions.length > 0 && catalog.read("", versions.flat()).every(({ parsed }) => parsed.key === key))
      return [{ key, written: data, versions }];
    // A damaged one keeps its name, so that it is invalid rather than missing, and a guard fails closed.
    const document = { type, mesh, name, spec: "a damaged record" };
    const written = { document, owner: data?.owner, creationTime: "", modificationTime: "" };
    return [{ key, written, versions: [[{ value: document }]] }];
  }
}

/** It names the plan's resources, so that those which have not changed are checked too. */
const planOutcomes = (plan: WritePlan): Outcome[] => [
  { changes: [], diagnostics: [], keys: [...(plan.records ?? [])].flatMap(([key, value]) => (value ? key : [])) },
  ...(plan.outcomes?.() ?? []),
];
