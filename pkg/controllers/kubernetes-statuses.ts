// Keeps the status of the cluster's policies and routes up to date, while this replica holds the Lease.
import { meshState } from "../context/state.ts";
import { sortedDiagnostics, type Diagnostic } from "../model/diagnostic.ts";
import { isPolicyKind } from "../policy/kind.ts";
import { hasStatus, type Api, type ApiObject, type Request } from "../sources/kubernetes/api.ts";
import { isRouteObject } from "../sources/kubernetes/collections.ts";
import { policyStatus, routeStatus } from "../sources/kubernetes/conditions.ts";
import type { Timing } from "../sources/kubernetes/timing.ts";
import { pause } from "../util/pause.ts";
import { writeStatus } from "../sources/kubernetes/writes.ts";
import type { MeshStore } from "../sources/mesh-store.ts";
import { flatMapInSteps, runAtOnce, runInSlices } from "../util/steps.ts";

export interface StatusOptions {
  readonly engine: { readonly store: MeshStore; refusals(): Diagnostic[] };
  readonly api: Api;
  readonly timing: Timing;
  /** By resource key. */
  readonly objects: ReadonlyMap<string, ApiObject>;
  readonly health: (task: string, error: unknown) => void;
}

const TASK = "write the status of policies and routes";
/** Where there are so many that checking them takes long, they are checked less often. */
const REST_FACTOR = 10;

export class StatusWriter {
  /** An object of the cluster has changed since the statuses were last worked out. */
  isDue = true;
  readonly closed: Promise<void>;
  readonly #options: StatusOptions;
  readonly #leads: () => boolean;
  readonly #request: Request;
  /**
   * The versions of objects that were written to, and the kinds that we may not write to. Both are left alone for a
   * while, since a definition may lack the status subresource, or drop some of our fields. Each has its refusal, if any.
   */
  readonly #tried = new Map<string, unknown>();
  /** The revision and the refusals that they were last worked out for. */
  #inputs = "";
  #restMs = 0;

  /** It runs until the request's signal. */
  constructor(options: StatusOptions, leads: () => boolean, request: Request) {
    this.#options = options;
    this.#leads = leads;
    this.#request = request;
    this.closed = this.#run();
  }

  async #run(): Promise<void> {
    const [{ timing }, { signal }] = [this.#options, this.#request];
    let forgottenAt = performance.now();
    while (!signal?.aborted) {
      await pause(Math.max(timing.statusMs, this.#restMs), signal);
      this.#restMs = 0;
      if (performance.now() - forgottenAt > timing.statusRetryMs) {
        this.isDue ||= this.#tried.size > 0;
        this.#tried.clear();
        forgottenAt = performance.now();
      }
      if (this.#leads()) await this.#update().catch((error) => this.#postpone(error, timing.lastRetryMs));
      else this.#postpone(undefined, 0);
    }
  }

  #postpone(error: unknown, restMs: number): void {
    [this.isDue, this.#restMs] = [true, restMs];
    this.#options.health(TASK, this.#leads() ? error : undefined);
  }

  async #update(): Promise<void> {
    const { engine, objects, api, timing, health } = this.#options;
    const [began, refusals] = [performance.now(), engine.refusals()];
    const inputs = JSON.stringify([engine.store.revision, refusals]);
    if (!this.isDue && inputs === this.#inputs) return;
    [this.isDue, this.#inputs] = [false, inputs];
    const updates = await runInSlices(flatMapInSteps([...objects.keys()], (key) => this.#needed(key, refusals)));
    this.#restMs = (performance.now() - began) * REST_FACTOR;
    for (const { object, status } of updates) {
      const [kind, version] = [String(object.kind), `${object.metadata.uid} ${object.metadata.resourceVersion}`];
      if (!this.#leads()) return;
      if (this.#tried.has(kind) || this.#tried.has(version)) continue;
      try {
        await writeStatus(api, object, status, this.#request);
        this.#tried.set(version, undefined);
      } catch (error) {
        if (!hasStatus(error, 400, 403, 413, 422)) throw error;
        this.#tried.set(hasStatus(error, 403) ? kind : version, error);
      }
      await pause(timing.statusMs / 20, this.#request.signal);
    }
    health(TASK, [...this.#tried.values()].find(Boolean));
  }

  #needed(key: string, allRefusals: readonly Diagnostic[]): { object: ApiObject; status: object }[] {
    const { store } = this.#options.engine;
    const [object, [kind = "", mesh = "", name]] = [this.#options.objects.get(key), key.split("/")];
    if (!object || !(isRouteObject(object) || isPolicyKind(store.registry.kinds.get(kind)))) return [];
    const findings = runAtOnce(store.checks.some([key], []));
    const status = (isRouteObject(object) ? routeStatus : policyStatus)({
      object,
      reader: meshState(store.snapshot, mesh),
      id: `${kind}/${name}`,
      diagnostics: sortedDiagnostics([...store.catalog.diagnosticsOf(key), ...store.traced(findings)]),
      refusal: allRefusals.find(({ resource }) => resource === key)?.message,
    });
    return status ? [{ object, status }] : [];
  }
}
