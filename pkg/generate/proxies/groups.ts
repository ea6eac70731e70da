// A group is the resources that follow from one item of a plan, or from one part of its reach, for one class.
// It is the unit that layers are made of: a change has one group derived again, whatever the number of its proxies.
import { isDeepStrictEqual } from "node:util";
import { contentHash, type EncodedResource } from "../../envoy/resource.ts";
import { Family, type Derivation } from "../../incremental/graph.ts";
import type { Finding } from "../../model/diagnostic.ts";
import { remembered } from "../../policy/match/label-index.ts";
import { kept, NONE } from "../../util/lists.ts";
import { once } from "../../util/once.ts";
import { refusingBuilder } from "../grpc/build.ts";
import { additionsOf } from "../hooks/build.ts";
import { UDP_FEATURE } from "../plan/client.ts";
import { departingTerms, proxyPolicies } from "../plan/effective-policies.ts";
import { baseClassOf, NO_CLASS, type ProxyClass } from "../plan/proxy-class.ts";
import type { OutboundPlan, PlanItem, Reach } from "../plan/types.ts";
import { ALL_SHARDS, reachedOutbounds, reachKey, virtualOutbounds } from "../plan/virtual-outbounds.ts";
import type { ResourceBuilder } from "../resources/builder.ts";
import { captureListenerBuilder } from "../resources/capture.ts";
import { inboundListenerBuilder } from "../resources/inbound.ts";
import { frontendBuilder } from "../resources/load-balancer.ts";
import { nameEntries, nameTableBuilder } from "../resources/name-table.ts";
import { outboundListenerBuilder } from "../resources/outbound.ts";
import { certificateBuilder, trustBuilder } from "../resources/secrets.ts";
import type { Scope } from "../scope.ts";
import { NodeWalk, sameStructure, type ConfigNode, type Dangling, type Visit } from "./config-node.ts";

export interface Group {
  readonly proxyClass: ProxyClass;
  readonly nodes: readonly ConfigNode[];
  /** Some node lacks a plugin that failed. */
  readonly degraded: boolean;
  /** In an overlay, the resources of the base's group that the class has no version of. */
  readonly withdrawn: readonly Pick<EncodedResource, "type" | "name">[];
  readonly findings: readonly Finding[];
  readonly dangling: readonly Dangling[];
}

export const NO_GROUP: Group = {
  proxyClass: NO_CLASS,
  nodes: NONE,
  degraded: false,
  withdrawn: NONE,
  findings: NONE,
  dangling: NONE,
};

/** A group of the base, with what its overlays need to compare themselves with it. */
interface BaseGroup extends Group {
  readonly roots: readonly ResourceBuilder[];
  readonly byKey: ReadonlyMap<string, Visit>;
  readonly addressFindings: readonly Finding[];
  /** The terms of the policy index that may be for any of its nodes. */
  readonly terms: () => ReadonlySet<string>;
}

function groupFrom(
  proxyClass: ProxyClass,
  { nodes, findings, dangling }: Pick<Group, "nodes" | "findings" | "dangling">,
  withdrawn: Group["withdrawn"] = NONE,
): Group {
  const degraded = nodes.some(({ built }) => built.degraded);
  return { proxyClass, nodes, degraded, withdrawn, findings: kept(findings), dangling: kept(dangling) };
}

const sameRemarks = (a: Group, b: Group) =>
  isDeepStrictEqual([a.withdrawn, a.findings, a.dangling], [b.withdrawn, b.findings, b.dangling]);

const sameGroup = (a: Group, b: Group) =>
  a.nodes.length === b.nodes.length &&
  a.nodes.every(({ built }, index) => built === b.nodes[index]?.built) &&
  sameRemarks(a, b);

function builderOf(scope: Scope, item: Exclude<PlanItem, { role: "additions" }>): ResourceBuilder {
  switch (item.role) {
    case "inbound":
      return inboundListenerBuilder(scope, item);
    case "outbound":
      return outboundListenerBuilder(scope, item);
    case "capture":
      return captureListenerBuilder(item);
    case "frontend":
      return frontendBuilder(scope, item);
    case "refusal":
      return refusingBuilder(scope, "listeners", item.name);
    case "certificate":
      return certificateBuilder(scope, item);
    case "trust":
      return trustBuilder(scope);
  }
}

export const itemKey = (item: PlanItem): string =>
  item.role === "outbound"
    ? item.key
    : contentHash(JSON.stringify(item.role === "inbound" ? { ...item, proxyClass: undefined } : item));

function deriveGroup(scope: Scope, proxyClass: ProxyClass, item: PlanItem): Group {
  const walk = new NodeWalk(scope, proxyClass);
  if (item.role !== "additions") {
    walk.visit(builderOf(scope, item));
    return groupFrom(proxyClass, walk);
  }
  const policy = proxyPolicies(scope, proxyClass).find(({ plugin }) => plugin.kind.name === item.kind);
  if (!policy) return groupFrom(proxyClass, walk);
  const built = scope.environment.graph.read(additionsOf(scope, policy, item.sidecar));
  for (const need of built.needs) walk.visit(need, [policy]);
  const nodes = [
    { key: `${item.sidecar ? "own " : ""}additions ${item.kind}`, builder: undefined, built },
    ...walk.nodes,
  ];
  return groupFrom(proxyClass, { nodes, findings: walk.findings, dangling: walk.dangling });
}

/** Each proxy has many outbounds, and joining a key for each of them would be a twentieth of the cost of starting it. */
const outboundGroups = new WeakMap<ProxyClass, Family<OutboundPlan, Group>>();

export function groupOf(scope: Scope, proxyClass: ProxyClass, item: PlanItem): Derivation<Group> {
  if (item.role !== "outbound")
    return scope.derivation(
      `group ${proxyClass.key} ${itemKey(item)}`,
      () => deriveGroup(scope, proxyClass, item),
      sameGroup,
    );
  const family = remembered(outboundGroups, proxyClass, () => outboundFamily(scope, proxyClass));
  return scope.environment.graph.member(family, item);
}

// It is a function of its own so that the family, which the graph keeps, does not keep its first item.
const outboundFamily = (scope: Scope, proxyClass: ProxyClass) =>
  new Family((item: OutboundPlan) => deriveGroup(scope, proxyClass, item), sameGroup);

/** For what a last good version refers to, which no plan may lead to any more. */
export function groupOfBuilder(scope: Scope, proxyClass: ProxyClass, builder: ResourceBuilder): Derivation<Group> {
  const compute = () => {
    const walk = new NodeWalk(scope, proxyClass);
    walk.visit(builder);
    return groupFrom(proxyClass, walk);
  };
  return scope.derivation(`group ${proxyClass.key} of ${builder.key}`, compute, sameGroup);
}

/** The part of the name table for some outbounds, which `key` stands for. Shard 0 is sent even if it is empty. */
function nameGroupOf(
  scope: Scope,
  key: string,
  shard: number,
  outbounds: () => readonly OutboundPlan[],
): Derivation<Group> {
  const compute = () => {
    const [walk, entries] = [new NodeWalk(scope, NO_CLASS), nameEntries(scope, outbounds())];
    if (entries.length > 0 || shard === 0) walk.visit(nameTableBuilder(shard, entries));
    return groupFrom(NO_CLASS, walk);
  };
  return scope.derivation(`names ${key} ${shard}`, compute, sameGroup);
}

/** A proxy that reaches only some services has all their names in one shard. */
export function nameGroupsOf(scope: Scope, key: string, reach: readonly Reach[], proxyClass: ProxyClass) {
  if (reach !== ALL_SHARDS) return [nameGroupOf(scope, key, 0, () => reachedOutbounds(scope, { reach, proxyClass }))];
  return ALL_SHARDS.map((shard) =>
    nameGroupOf(scope, key, shard, () => virtualOutbounds(scope, shard, proxyClass).outbounds),
  );
}

/** One part of what transparent proxies reach, for a base class. */
export function baseGroupOf(scope: Scope, baseClass: ProxyClass, part: Reach): Derivation<BaseGroup> {
  return scope.derivation(`base ${baseClass.key} ${reachKey(part)}`, () => {
    const { roots, findings } = rootsOf(scope, part, baseClass);
    const walk = new NodeWalk(scope, baseClass);
    for (const root of roots) walk.visit(root);
    const byKey = walk.visits;
    return Object.assign(groupFrom(baseClass, walk), {
      roots,
      byKey,
      addressFindings: findings,
      terms: termsOf(byKey),
    });
  });
}

const termsOf = (nodes: ReadonlyMap<string, Visit>) =>
  once(() => new Set([...nodes.values()].flatMap(({ aim }) => aim?.terms ?? NONE)));

function rootsOf(scope: Scope, part: Reach, baseClass: ProxyClass) {
  return scope.cached(`roots ${reachKey(part)} ${baseClass.without.includes(UDP_FEATURE)}`, () => {
    const { outbounds, findings } = virtualOutbounds(scope, part, baseClass);
    return { roots: outbounds.map((plan) => outboundListenerBuilder(scope, plan)), findings };
  });
}

/** The base's group, but equal for as long as only bytes change, so that a new endpoint wakes no overlay. */
function baseStructure(scope: Scope, baseClass: ProxyClass, part: Reach): BaseGroup {
  const sameVisit = (a: Visit, b: Visit | undefined) =>
    a.derivation === b?.derivation && a.aim === b.aim && sameStructure(a.node.built, b.node.built);
  const same = (a: BaseGroup, b: BaseGroup) =>
    a.roots === b.roots &&
    a.byKey.size === b.byKey.size &&
    [...a.byKey].every(([key, visit]) => sameVisit(visit, b.byKey.get(key))) &&
    sameRemarks(a, b);
  const read = () => scope.environment.graph.read(baseGroupOf(scope, baseClass, part));
  return scope.cached(`structure ${baseClass.key} ${reachKey(part)}`, read, same);
}

/** How a class's resources for that part differ from its base class's. */
export function overlayGroupOf(scope: Scope, proxyClass: ProxyClass, part: Reach): Derivation<Group> {
  const compute = () => {
    const base = baseStructure(scope, baseClassOf(scope, proxyClass), part);
    const terms = departingTerms(scope, proxyClass);
    // Where each workload has policies of its own, a walk for every class would cost proxies times services.
    if (terms && ![...terms.keys()].some((term) => base.terms().has(term))) {
      const findings = [...base.findings, ...base.addressFindings];
      return groupFrom(proxyClass, { nodes: NONE, findings, dangling: base.dangling });
    }
    const walk = new NodeWalk(scope, proxyClass, base.byKey);
    for (const root of base.roots) walk.visit(root);
    walk.findings.push(...base.addressFindings);
    const withdrawn: Pick<EncodedResource, "type" | "name">[] = [];
    for (const [key, { node }] of base.byKey) {
      const { resource } = node.built;
      const isCovered = walk.inherited.has(key) || walk.visits.get(key)?.node.built.resource?.name === resource?.name;
      if (resource && !isCovered) withdrawn.push({ type: resource.type, name: resource.name });
    }
    return groupFrom(proxyClass, walk, kept(withdrawn));
  };
  return scope.derivation(`overlay ${proxyClass.key} ${reachKey(part)}`, compute, sameGroup);
}
