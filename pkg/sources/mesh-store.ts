import { balancingFindings } from "../context/allocation.ts";
import { meshContext } from "../context/facts.ts";
import type { MeshContext } from "../context/mesh-context.ts";
import { SnapshotBuilder, type Step } from "../context/snapshot.ts";
import { meshState, resourcesOf, type MeshState, type Snapshot } from "../context/state.ts";
import { BACKEND_RULES } from "../context/tables/balanced.ts";
import type { MeshContextOptions } from "../context/tables/fact.ts";
import { compareText, errorText, sortedDiagnostics, type Diagnostic, type Finding } from "../model/diagnostic.ts";
import { DATAPLANE } from "../model/kinds/dataplane.ts";
import { MESHLESS_KINDS } from "../model/kinds/index.ts";
import { CLUSTER_WIDE, SERVICE } from "../model/kinds/kubernetes.ts";
import { LOAD_BALANCER } from "../model/kinds/load-balancer.ts";
import { notPlainParts } from "../model/not-plain.ts";
import { plainCopy } from "../model/plain.ts";
import { DEFAULT_MESH, resourceKey, type ResourceChange } from "../model/resource.ts";
import { listedItems, type Document } from "../model/yaml.ts";
import { danglingFindings } from "../policy/match/checks.ts";
import { policyFiling } from "../policy/match/policy-index.ts";
import { tlsModes } from "../policy/match/tls-modes.ts";
import type { PluginList } from "../policy/plugin-list.ts";
import { createRegistry, type Registry } from "../policy/registry.ts";
import { flatMapInSteps, runAtOnce, runInSlices, type Steps } from "../util/steps.ts";
import { withBuiltIns, type BuiltIns } from "./built-ins.ts";
import { Catalog, ownDiagnostics, traced, type Definition, type Outcome } from "./catalog.ts";
import { routeFiling, routesFact } from "./gateway-api/attachment.ts";
import { MeshChecks } from "./mesh-checks.ts";

/** Names a resource. A whole resource in Universal form will do. */
export interface ResourceRef {
  readonly type: string;
  /** `<name>.<namespace>` for one that was given in Kubernetes form with a namespace. */
  readonly name: string;
  readonly mesh?: string | undefined;
}

export interface MeshOptions extends MeshContextOptions {
  /** Added to the built-in policies. */
  plugins?: PluginList | undefined;
  /** Chooses among the built-in policies. A guard that is left out keeps denying, unless a plugin replaces it. */
  builtIns?: BuiltIns | undefined;
  /** The API of your own Envoy, as a descriptor set: the path of its file, or its bytes. `meshloom envoy-api` makes one. */
  envoyApi?: string | Uint8Array | undefined;
}

export interface ApplyResult {
  /** Counts up from 1, within this process. It stays the same if nothing changed. */
  revision: number;
  /** For the resources given, and the services that they touch. An invalid resource keeps its last good version. */
  diagnostics: Diagnostic[];
}

export interface Commit {
  /** Nothing, if no resource really changed. */
  step: Step | undefined;
  diagnostics: Diagnostic[];
}

/** The owner of the resources that are applied from code. */
export const CODE = "the program that embeds Meshloom";

/** Up to this many resources are committed at once, so that a caller who does not wait sees them. More take turns. */
export const AT_ONCE = 256;

/** Private copies of resources from code, and an error for each that is too large to copy. */
export function copyResources(resources: readonly unknown[]): { documents: Document[]; refusals: Outcome } {
  const diagnostics: Diagnostic[] = [];
  const documents = [resources].flat().flatMap((resource, index): Document[] => {
    try {
      return Array.from(listedItems(resource), ([item]) => ({ value: plainCopy(item), notPlain: notPlainParts(item) }));
    } catch (error) {
      const message = `resource ${index} ${errorText(error)}`;
      diagnostics.push(traced({ severity: "error", code: "too-large", message }, undefined));
      return [];
    }
  });
  return { documents, refusals: { changes: [], diagnostics, keys: [] } };
}

export const keysOf = (refs: readonly ResourceRef[]): string[] =>
  [refs].flat().map(({ type, name, mesh = DEFAULT_MESH }) => {
    if (typeof type !== "string" || typeof name !== "string")
      throw new TypeError('name each resource to delete like { type: "Dataplane", name: "web-1" }');
    const isShared = MESHLESS_KINDS.includes(type);
    return resourceKey({ kind: type, name, mesh: type === "Mesh" ? name : isShared ? CLUSTER_WIDE : mesh });
  });

/** Several changes to one resource become one, and one that is undone becomes none. */
function* netChanges(outcomes: readonly Outcome[]): Steps<ResourceChange[]> {
  const net = new Map<string, ResourceChange>();
  for (const { before, after } of outcomes.flatMap(({ changes }) => changes)) {
    const resource = after ?? before;
    const key = resource ? resourceKey(resource) : "";
    net.set(key, { before: net.has(key) ? net.get(key)?.before : before, after });
    yield;
  }
  return [...net.values()].filter(({ before, after }) => before !== after);
}

/** The resources of every mesh, and their contexts. It serves nothing, and does no I/O. */
export class MeshStore {
  readonly registry: Registry;
  readonly catalog: Catalog;
  readonly builder: SnapshotBuilder;
  readonly checks: MeshChecks;
  revision = 0;
  /** A revision that is being made in slices. Whoever has the next one finishes it first. */
  #underWay: Steps<void> | undefined;
  readonly #contexts = new WeakMap<MeshState, MeshContext>();

  constructor({ plugins = [], builtIns, envoyApi, backendProtocol, zonalAffinity }: MeshOptions = {}) {
    if (backendProtocol !== undefined && !BACKEND_RULES.includes(backendProtocol))
      throw new TypeError(`backendProtocol must be one of ${BACKEND_RULES.join(", ")}`);
    this.registry = createRegistry(withBuiltIns(plugins, builtIns), envoyApi);
    this.catalog = new Catalog(this.registry.kinds);
    this.checks = new MeshChecks(this.registry);
    const [modeOf, ofPolicy, routes] = [
      tlsModes(this.registry),
      policyFiling(this.registry),
      routesFact(this.registry),
    ];
    const filingOf: typeof ofPolicy = (reader, resource) => ofPolicy(reader, resource) ?? routeFiling(resource);
    this.builder = new SnapshotBuilder({ backendProtocol, zonalAffinity, modeOf, filingOf, routes });
  }

  get snapshot(): Snapshot {
    return this.builder.snapshot;
  }

  /** As `<mesh>.<name>`, in order. */
  proxyIds(): string[] {
    const proxies = this.meshes().flatMap((state) => [
      ...resourcesOf(state, DATAPLANE),
      ...resourcesOf(state, LOAD_BALANCER),
    ]);
    return [...new Set(proxies.map(({ mesh, name }) => `${mesh}.${name}`))].toSorted();
  }

  mesh(name: string): MeshContext {
    const state = meshState(this.snapshot, name);
    const context = this.#contexts.get(state) ?? meshContext(state);
    this.#contexts.set(state, context);
    return context;
  }

  /** In order of name. */
  meshes(): MeshState[] {
    return [...this.snapshot.delete(CLUSTER_WIDE).values()].toSorted((a, b) => compareText(a.mesh, b.mesh));
  }

  apply(resources: readonly unknown[]): Commit {
    const { documents, refusals } = copyResources(resources);
    return this.commit([refusals, this.catalog.claim(CODE, documents)]);
  }

  delete(refs: readonly ResourceRef[]): Commit {
    const keys = keysOf(refs);
    const refusals = this.deletionRefusals(keys.filter((key) => this.catalog.definition(key)?.owner !== CODE));
    return this.commit([{ ...this.catalog.remove(CODE, keys), diagnostics: refusals }]);
  }

  /** What to tell a caller who asks to delete resources that are not theirs. */
  deletionRefusals(keys: readonly string[]): Diagnostic[] {
    const absent = "does not exist, so nothing was deleted; check its type, mesh and name";
    return this.traced(
      keys.map((resource) => {
        const owner = this.catalog.definition(resource)?.owner;
        return owner === undefined
          ? { severity: "warning", code: "not-found", resource, message: absent }
          : { severity: "error", code: "not-owner", resource, message: `comes from ${owner}; remove it there` };
      }),
    );
  }

  /** Takes the catalog's changes as one revision. The diagnostics are those of the resources and services that it touched. */
  commit(outcomes: readonly Outcome[]): Commit {
    if (this.#underWay) runAtOnce(this.#underWay);
    const before = this.snapshot;
    const step = runAtOnce(this.#advance(outcomes));
    return { step, diagnostics: runAtOnce(this.#check(outcomes, before, step)) };
  }

  /** The same, giving the event loop its turns. `committed` is called as the snapshot changes. Running the result gives the diagnostics. */
  commitInSlices(
    outcomes: readonly Outcome[],
    committed: (step: Step | undefined) => void,
  ): Promise<Steps<Diagnostic[]>> {
    return runInSlices(this.commitInSteps(outcomes, committed));
  }

  /** The same, for the caller to run. It must take the first step in the turn in which it wrote the outcomes. */
  *commitInSteps(
    outcomes: readonly Outcome[],
    committed: (step: Step | undefined) => void,
  ): Steps<Steps<Diagnostic[]>> {
    if (this.#underWay) runAtOnce(this.#underWay);
    const before = this.snapshot;
    let step: Step | undefined;
    const work = function* (this: MeshStore) {
      try {
        step = yield* this.#advance(outcomes);
      } finally {
        this.#underWay = undefined;
      }
      committed(step);
    };
    yield* (this.#underWay = work.call(this));
    return this.#check(outcomes, before, step);
  }

  *#advance(outcomes: readonly Outcome[]): Steps<Step | undefined> {
    const changes = yield* netChanges(outcomes);
    if (changes.length === 0) return undefined;
    const step = yield* this.builder.apply(changes);
    this.checks.advance(step);
    this.revision++;
    return step;
  }

  *#check(outcomes: readonly Outcome[], before: Snapshot, step: Step | undefined): Steps<Diagnostic[]> {
    const keys = outcomes.flatMap((outcome) => outcome.keys);
    const findings = [
      ...(yield* this.checks.some(keys, step?.services ?? [])),
      ...this.#balancingFindings(keys),
      ...(step ? danglingFindings(before, step, this.registry) : []),
    ];
    // Read again now, since a later outcome may have settled an earlier one's duplicate.
    const own = yield* flatMapInSteps(keys, (key) => this.catalog.diagnosticsOf(key));
    return sortedDiagnostics([...outcomes.flatMap(({ diagnostics }) => diagnostics), ...own, ...this.traced(findings)]);
  }

  /** What is wrong with a definition, by itself and in the light of the others. It changes nothing. */
  preview(definition: Definition): Diagnostic[] {
    const { key, resource } = definition.parsed;
    if (key === undefined || !resource) return ownDiagnostics(definition);
    // This builder has no derivations, so it works out the resource's own facts and leaves the rest as they are.
    const builder = Object.assign(this.builder.another(), { snapshot: this.snapshot });
    const before = meshState(this.snapshot, resource.mesh).get("resources", `${resource.kind}/${resource.name}`);
    const step = runAtOnce(builder.apply([{ before, after: resource }]));
    const checks = new MeshChecks(this.registry);
    checks.advance(step);
    const findings = runAtOnce(checks.some([key], step.services)).filter((finding) => finding.resource === key);
    return sortedDiagnostics([...ownDiagnostics(definition), ...findings.map((each) => traced(each, definition))]);
  }

  /** Everything that is wrong with the resources. Asking again runs only the checks that a change has reached. */
  diagnostics(): Diagnostic[] {
    return this.#withFindings(runAtOnce(this.checks.allKept()));
  }

  /** The same, for a caller who asks once. It keeps nothing. */
  *checkAll(): Steps<Diagnostic[]> {
    return this.#withFindings(yield* this.checks.all());
  }

  #withFindings(findings: readonly Finding[]): Diagnostic[] {
    return sortedDiagnostics([...this.catalog.diagnostics(), ...this.traced([...this.registry.findings, ...findings])]);
  }

  traced(findings: readonly Finding[]): Diagnostic[] {
    return findings.map((finding) => traced(finding, this.catalog.definition(finding.resource)));
  }

  #balancingFindings(keys: readonly string[]): Finding[] {
    const services = keys.filter((key) => key.startsWith(`${SERVICE.name}/`)).map((key) => key.split("/"));
    return this.meshes().flatMap((state) =>
      balancingFindings(
        state,
        services.flatMap(([, mesh, name = ""]) => (mesh === state.mesh ? name : [])),
      ),
    );
  }
}
