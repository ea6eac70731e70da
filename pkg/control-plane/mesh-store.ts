import { EMPTY_SNAPSHOT, meshState, nextSnapshot, type Snapshot, type Step } from "../context/build.ts";
import { meshContext, type MeshContext } from "../context/mesh-context.ts";
import type { MeshState } from "../context/state.ts";
import { errorText, sortedDiagnostics, type Diagnostic, type Finding } from "../model/diagnostic.ts";
import { plainCopy } from "../model/plain.ts";
import { DEFAULT_MESH, resourceKey, type ResourceChange } from "../model/resource.ts";
import { listedItems, type Document } from "../model/yaml.ts";
import { BUILT_IN_PLUGINS } from "../plugins/index.ts";
import { resourceFindings, serviceFindings } from "../policy/checks.ts";
import type { PolicyPlugin } from "../policy/define.ts";
import { createRegistry, type Registry } from "../policy/registry.ts";
import { Catalog, traced, type Outcome } from "../sources/catalog.ts";

/** Names a resource. A whole resource in Universal form will do. */
export interface ResourceRef {
  readonly type: string;
  /** `<name>.<namespace>` for one that was given in Kubernetes form with a namespace. */
  readonly name: string;
  readonly mesh?: string | undefined;
}

export interface Commit {
  /** Nothing, if no resource really changed. */
  step: Step | undefined;
  diagnostics: Diagnostic[];
}

const CODE = "the program that embeds Meshloom";

/** Several changes to one resource become one, and one that is undone becomes none. */
function netChanges(outcomes: readonly Outcome[]): ResourceChange[] {
  const net = new Map<string, ResourceChange>();
  for (const { before, after } of outcomes.flatMap(({ changes }) => changes)) {
    const resource = after ?? before;
    const key = resource ? resourceKey(resource) : "";
    net.set(key, { before: net.has(key) ? net.get(key)?.before : before, after });
  }
  return [...net.values()].filter(({ before, after }) => before !== after);
}

/** The resources of every mesh, and their contexts. It serves nothing, and does no I/O. */
export class MeshStore {
  readonly registry: Registry;
  readonly catalog: Catalog;
  snapshot: Snapshot = EMPTY_SNAPSHOT;
  revision = 0;
  protocolsComputed = 0;
  readonly #contexts = new WeakMap<MeshState, MeshContext>();

  constructor(plugins: readonly PolicyPlugin[] = []) {
    this.registry = createRegistry([...BUILT_IN_PLUGINS, ...plugins]);
    this.catalog = new Catalog(this.registry.kinds);
  }

  mesh(name: string): MeshContext {
    const state = meshState(this.snapshot, name);
    const context = this.#contexts.get(state) ?? meshContext(state);
    this.#contexts.set(state, context);
    return context;
  }

  apply(resources: readonly unknown[]): Commit {
    const refusals: Diagnostic[] = [];
    const documents = [resources].flat().flatMap((resource, index): Document[] => {
      try {
        return Array.from(listedItems(plainCopy(resource)), ([value]) => ({ value }));
      } catch (error) {
        refusals.push(
          traced({ severity: "error", code: "too-large", message: `resource ${index} ${errorText(error)}` }, undefined),
        );
        return [];
      }
    });
    const { step, diagnostics } = this.commit([this.catalog.put(CODE, documents)]);
    return { step, diagnostics: [...refusals, ...diagnostics] };
  }

  delete(refs: readonly ResourceRef[]): Commit {
    const keys = [refs].flat().map(({ type, name, mesh = DEFAULT_MESH }) => {
      if (typeof type !== "string" || typeof name !== "string")
        throw new TypeError('name each resource to delete like { type: "Dataplane", name: "web-1" }');
      return resourceKey({ kind: type, name, mesh: type === "Mesh" ? name : mesh });
    });
    const refusals = keys.flatMap((resource): Finding[] => {
      const owner = this.catalog.definition(resource)?.owner;
      if (owner === undefined)
        return [
          {
            severity: "warning",
            code: "not-found",
            resource,
            message: "does not exist, so nothing was deleted; check its type, mesh and name",
          },
        ];
      return owner === CODE
        ? []
        : [{ severity: "error", code: "not-owner", resource, message: `comes from ${owner}; remove it there` }];
    });
    const diagnostics = this.traced(refusals);
    const commit = this.commit([this.catalog.remove(CODE, keys)]);
    return { ...commit, diagnostics: [...diagnostics, ...commit.diagnostics] };
  }

  /** Takes the catalog's changes as one revision. The diagnostics are those of the resources and services that it touched. */
  commit(outcomes: readonly Outcome[]): Commit {
    const changes = netChanges(outcomes);
    const step = changes.length > 0 ? nextSnapshot(this.snapshot, changes) : undefined;
    if (step) {
      this.snapshot = step.snapshot;
      this.revision++;
      this.protocolsComputed += step.protocolsComputed;
    }
    const keys = outcomes.flatMap((outcome) => outcome.keys);
    const findings = [
      ...keys.flatMap((key) => this.#findingsOf(key)),
      ...(step?.services ?? []).flatMap(({ mesh, id }) =>
        serviceFindings(meshState(this.snapshot, mesh), this.registry, id),
      ),
    ];
    // Read again now, since a later outcome may have settled an earlier one's duplicate.
    const own = outcomes
      .flatMap(({ diagnostics }) => diagnostics)
      .concat(keys.flatMap((key) => this.catalog.diagnosticsOf(key)));
    return { step, diagnostics: sortedDiagnostics([...own, ...this.traced(findings)]) };
  }

  /** Everything that is wrong with the resources. It looks at all of them. */
  diagnostics(): Diagnostic[] {
    const findings = [...this.snapshot.values()].flatMap((state) => [
      ...[...state.tables.resources.values()].flatMap((resource) => resourceFindings(state, this.registry, resource)),
      ...[...state.keys("services")].flatMap((id) => serviceFindings(state, this.registry, id)),
    ]);
    return sortedDiagnostics([...this.catalog.diagnostics(), ...this.traced(findings)]);
  }

  traced(findings: readonly Finding[]): Diagnostic[] {
    return findings.map((finding) => traced(finding, this.catalog.definition(finding.resource)));
  }

  #findingsOf(key: string): Finding[] {
    const [kind, mesh = "", name] = key.split("/");
    const state = meshState(this.snapshot, mesh);
    const resource = state.get("resources", `${kind}/${name}`);
    return resource ? resourceFindings(state, this.registry, resource) : [];
  }
}
