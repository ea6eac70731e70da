// The policies that came close to applying, and why each did not.
import { resourcesOf, type Reader } from "../context/state.ts";
import { policyById } from "../generate/plan/proxy-class.ts";
import type { Scope } from "../generate/scope.ts";
import { compareText, quoted, type Path } from "../model/diagnostic.ts";
import type { Dataplane, DataplaneInbound } from "../model/kinds/dataplane.ts";
import { nearestName } from "../model/nearest.ts";
import { describeReference, refersTo, type TargetRef } from "../model/references.ts";
import { BROKEN, displayName, LABELS, resourceKey } from "../model/resource.ts";
import { writtenAt, type Policy } from "../policy/kind.ts";
import { coversTarget, type Target } from "../policy/match/rules.ts";
import { selectionMiss } from "../policy/match/select.ts";
import { traced, type Catalog } from "../sources/catalog.ts";

/** Where something is written. What is not known is `null`. */
export interface SourceLocation {
  resource: string | null;
  file: string | null;
  line: number | null;
  field: string | null;
}

export interface PolicyMiss extends SourceLocation {
  reason: string;
}

const MISSES_AT_MOST = 25;

export function placeOf(catalog: Catalog, policy: Policy, within: Path): SourceLocation {
  const { resource: key, path } = writtenAt(policy, within);
  const definition = catalog.definition(key);
  const { file, line, field } = traced({ severity: "warning", code: "", message: "", path }, definition);
  // The lines of a document in error are not those of its last good version.
  return { resource: key, file, line: definition?.parsed.resource ? line : null, field };
}

export function invalidPolicies(reader: Reader, catalog: Catalog): PolicyMiss[] {
  return catalog.diagnostics().flatMap(({ severity, code, message, ...place }) => {
    const [kind, mesh, name] = place.resource?.split("/") ?? [];
    const isUnsupportedKind = code === "unsupported" && (place.field === "type" || place.field === "kind");
    if ((mesh ?? reader.mesh) !== reader.mesh || (severity !== "error" && !isUnsupportedKind)) return [];
    const outcome = reader.get("resources", `${BROKEN}/${kind}/${name}`)
      ? "it guards traffic, so what it selects is closed"
      : reader.get("resources", `${kind}/${name}`)
        ? "an earlier version of it applies"
        : "it is not applied";
    return { ...place, reason: `${message} (${outcome})` };
  });
}

/** Lower is closer. */
type Near = [closeness: number, policy: Policy, path: Path, reason: string];

/** Why an entry does not cover the target, if it seems to have been meant to. */
function targetMiss(ref: TargetRef, policy: Policy, target: Target): string | undefined {
  const { service, port, portName } = target;
  if (coversTarget({ ...ref, sectionName: undefined }, policy, target))
    return `its sectionName is ${quoted(ref.sectionName)}, but this port is ${quoted(portName ?? port ?? "unnamed")}`;
  if (coversTarget({ ...ref, tags: undefined }, policy, target) && ref.name !== undefined)
    return `it is only for the subset ${quoted(ref.tags)}`;
  if (ref.name === undefined) return undefined;
  const names = [service.name, displayName(service)];
  if (!names.includes(ref.name)) {
    const isNear = nearestName(ref.name, names) !== undefined;
    return isNear ? `it is for ${describeReference(ref)}, not ${quoted(service.name)}` : undefined;
  }
  if (refersTo(ref, policy, service))
    return `it is for a ${ref.kind}, but this is a ${service.kind === "Tag" ? "MeshService" : service.kind}`;
  const namespace = service.labels[LABELS.namespace];
  return `it looks for the name in another namespace or zone than the service's${namespace ? `, ${quoted(namespace)}` : ""}`;
}

export class Misses {
  readonly #catalog: Catalog;
  readonly #dataplane: Dataplane;
  /** Each with why it does not select the proxy. */
  readonly #policies: [Policy, string | undefined][];

  constructor(scope: Scope, catalog: Catalog, dataplane: Dataplane) {
    this.#catalog = catalog;
    this.#dataplane = dataplane;
    const derived = [...scope.keys("derivedPolicies")].toSorted().map((id) => policyById(scope, id)!);
    this.#policies = scope.environment.registry.plugins
      .flatMap(({ kind }) => resourcesOf(scope, kind).toSorted((a, b) => compareText(a.name, b.name)))
      .concat(derived)
      .map((policy) => [policy, selectionMiss(policy, dataplane)]);
  }

  /** `routes` are the route policies in force. With `all`, entries that are plainly for something else count too. */
  outbound(target: Target, routes: readonly Policy[], unused: readonly PolicyMiss[], all: boolean) {
    const near = this.#policies.flatMap(([policy, unselected]) =>
      (policy.spec.to ?? []).flatMap(({ targetRef: ref }, index): Near[] => {
        const [top, path] = [policy.spec.targetRef, ["to", index, "targetRef"]];
        const covers = ref.kind === "MeshHTTPRoute" || coversTarget(ref, policy, target);
        if (!covers) {
          const close = targetMiss(ref, policy, target);
          if (close) return [unselected ? [2, policy, path, `${close}, and ${unselected}`] : [0, policy, path, close]];
          return all && !unselected ? [[3, policy, path, `it is for ${describeReference(ref)}`]] : [];
        }
        const routeRef = [ref, top].find((each) => each?.kind === "MeshHTTPRoute");
        if (routeRef && !routes.some((route) => route.kind === routeRef.kind && refersTo(routeRef, policy, route))) {
          const isNear = routeRef.name && nearestName(routeRef.name, routes.map(displayName)) !== undefined;
          const reason = `it is for ${describeReference(routeRef)}, which makes no route here`;
          return (isNear || all) && !unselected
            ? [[isNear ? 0 : 3, policy, routeRef === ref ? path : ["targetRef"], reason]]
            : [];
        }
        return unselected ? [this.#unselected(policy, unselected)] : [];
      }),
    );
    return this.#listed(near, unused);
  }

  inbound(inbound: DataplaneInbound, unused: readonly PolicyMiss[]) {
    const near = this.#policies.flatMap(([policy, unselected]): Near[] => {
      const why = (policy.spec.rules ?? policy.spec.from) && selectionMiss(policy, this.#dataplane, inbound);
      if (!why) return [];
      return [
        unselected
          ? this.#unselected(policy, why)
          : [0, policy, ["targetRef"], "it selects another inbound of this proxy"],
      ];
    });
    return this.#listed(near, unused);
  }

  proxyWide() {
    const near = this.#policies.flatMap(([policy, unselected]) =>
      policy.spec.default !== undefined && unselected ? [this.#unselected(policy, unselected)] : [],
    );
    return this.#listed(near, []);
  }

  /** One that is written for this very proxy, or nearly, is closer than one that is for others. */
  #unselected(policy: Policy, why: string): Near {
    const { kind = "Mesh", name, labels, tags } = policy.spec.targetRef ?? {};
    const { name: own, labels: ownLabels, spec } = this.#dataplane;
    const facts = [own, ...[ownLabels, ...spec.inbounds.map((each) => each.tags ?? {})].flatMap(Object.values)];
    const wanted = [name ?? [], Object.values({ ...labels, ...tags })].flat();
    const isNear = kind === "Mesh" || wanted.every((each) => nearestName(each, facts) !== undefined);
    return [isNear ? 1 : 2, policy, ["targetRef"], `it does not select this proxy: ${why}`];
  }

  #listed(near: readonly Near[], unused: readonly PolicyMiss[]): { missed: PolicyMiss[]; moreMissed: number } {
    const unique = new Map(near.map((each) => [`${resourceKey(each[1])} ${each[2].join()}`, each]));
    const closest = [...unique.values()].toSorted(([a], [b]) => a - b).slice(0, MISSES_AT_MOST);
    const missed = closest.map(([, policy, path, reason]) => ({ ...placeOf(this.#catalog, policy, path), reason }));
    return { missed: [...unused, ...missed], moreMissed: unique.size - closest.length };
  }
}
