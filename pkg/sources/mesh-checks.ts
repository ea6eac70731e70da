// Runs the checks that look at a resource in the light of the others, always against the newest snapshot.
import { balancingFindings } from "../context/allocation.ts";
import { secretFindings } from "../context/secrets.ts";
import type { Step } from "../context/snapshot.ts";
import { EMPTY_SNAPSHOT, meshState, resourceOf, type Reader } from "../context/state.ts";
import { sliceFindings } from "../context/tables/kubernetes.ts";
import { servingTerm } from "../context/tables/selection.ts";
import { KEY_LIST, RowInputs } from "../context/tracking.ts";
import { Graph, type InputTable } from "../incremental/graph.ts";
import type { Finding } from "../model/diagnostic.ts";
import { CLUSTER_WIDE, SERVICE, servicePortKey } from "../model/kinds/kubernetes.ts";
import { resourceKey } from "../model/resource.ts";
import { cachedData, CheckScope } from "../policy/match/check-scope.ts";
import { resourceFindings } from "../policy/match/checks.ts";
import { nameFindings } from "../policy/match/name-checks.ts";
import { serviceFindings } from "../policy/match/protocol-checks.ts";
import { portFindings } from "../policy/match/workload-checks.ts";
import type { Registry } from "../policy/registry.ts";
import { flatMapInSteps, type Steps } from "../util/steps.ts";
import { routeFindings } from "./gateway-api/attachment.ts";
import { isRoute } from "./gateway-api/route.ts";

/** What the checks of a few changes share is left in the graph, since the next change is likely to want it too. */
const UNSWEPT_AT_MOST = 100;

type Check = [reader: Reader, key: string, run: () => Finding[]];

export class MeshChecks {
  readonly graph = new Graph();
  readonly #inputs = new RowInputs(this.graph);
  /** Has one row, which stands for the list of meshes. */
  readonly #meshes: InputTable = new Map();
  readonly #registry: Registry;
  #snapshot = EMPTY_SNAPSHOT;

  constructor(registry: Registry) {
    this.#registry = registry;
  }

  advance({ snapshot, changed }: Step): void {
    for (const row of changed) {
      this.#inputs.invalidate(row);
      if (!this.#snapshot.has(row.mesh)) this.graph.invalidate(this.#meshes, KEY_LIST);
    }
    this.#snapshot = snapshot;
  }

  /** For some resources, given by their keys, and some services. */
  *some(keys: readonly string[], services: Step["services"]): Steps<Finding[]> {
    const findings = [
      ...(yield* flatMapInSteps(keys, (key) => {
        const [kind, mesh = "", name] = key.split("/");
        return this.#ofResource(this.#scope(mesh), `${kind}/${name}`);
      })),
      ...(yield* flatMapInSteps(services, ({ mesh, id }) => this.#ofService(this.#scope(mesh), id))),
    ];
    yield* this.#sweep();
    return findings;
  }

  /** For everything. It keeps nothing, so it suits a caller who asks once. */
  *all(): Steps<Finding[]> {
    const findings = yield* flatMapInSteps(this.#checks(), ([, , run]) => run());
    yield* this.#sweep();
    return findings;
  }

  /** The same, but it keeps each check's result, and later runs only the checks that read something that has changed. */
  *allKept(): Steps<Finding[]> {
    const derivation = this.graph.derivation("all", () => [...this.#checks()].flatMap((check) => cachedData(...check)));
    if (!derivation.watchers) {
      this.graph.watch(derivation, { position: 0, changed() {} });
      // A derivation cannot pause, so the first time its parts are computed beforehand.
      for (const check of this.#checks()) yield void cachedData(...check);
    }
    const findings = this.graph.read(derivation);
    yield* this.#sweep();
    return findings;
  }

  *#sweep(): Steps<void> {
    if (this.graph.unswept > UNSWEPT_AT_MOST) yield* this.#inputs.sweep();
  }

  #scope(mesh: string): CheckScope {
    return new CheckScope(mesh, this.graph, this.#inputs, () => meshState(this.#snapshot, mesh));
  }

  *#checks(): Generator<Check> {
    this.graph.track(this.#meshes, KEY_LIST);
    for (const mesh of this.#snapshot.delete(CLUSTER_WIDE).keys()) {
      const scope = this.#scope(mesh);
      yield [scope, "balancing", () => balancingFindings(scope, scope.keys("balanced"))];
      for (const id of scope.keys("resources")) yield [scope, `resource ${id}`, () => this.#ofResource(scope, id)];
      for (const id of scope.keys("services")) yield [scope, `service ${id}`, () => this.#ofService(scope, id)];
    }
  }

  #ofResource(reader: Reader, id: string): Finding[] {
    const resource = reader.get("resources", id);
    if (!resource || resource.mesh === CLUSTER_WIDE) return [];
    if (isRoute(resource)) return routeFindings(reader, this.#registry, resource);
    if (!this.#registry.kinds.has(resource.kind) && resource.kind !== SERVICE.name) return [];
    const findings = [...resourceFindings(reader, this.#registry, resource), ...secretFindings(reader, resource)];
    if (resource.kind !== "MeshService" || !resourceOf(reader, SERVICE, resource.name)) return findings;
    const message = "has no effect, since a Kubernetes Service has its name and goes first; remove or rename it";
    return [...findings, { severity: "warning", code: "no-effect", resource: resourceKey(resource), message }];
  }

  /** A Kubernetes Service is known as a MeshService, but its faults are in the Service's file. */
  #ofService(reader: Reader, id: string): Finding[] {
    const name = id.slice(id.indexOf("/") + 1);
    const native = id.startsWith("MeshService/") ? resourceOf(reader, SERVICE, name) : undefined;
    const findings = [...serviceFindings(reader, this.#registry, id), ...portFindings(reader, id)];
    const ofNames = nameFindings(reader, id);
    if (!native) return [...findings, ...ofNames];
    const isOfPods = native.spec.ports.some((port) => reader.get("index", servingTerm(servicePortKey(name, port))));
    const ofSlices = sliceFindings(this.#scope(CLUSTER_WIDE), native, isOfPods);
    return [...[...findings, ...ofSlices].map((each) => ({ ...each, resource: resourceKey(native) })), ...ofNames];
  }
}
