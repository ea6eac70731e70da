// A group is the resources that follow from one item of a plan, or from one shard of a mesh's services, for one class.
// It is the unit that layers are made of: a change has one group derived again, whatever the number of its proxies.
import { isDeepStrictEqual } from "node:util";
import { contentHash, type EncodedResource } from "../../envoy/resource.ts";
import type { Derivation } from "../../incremental/graph.ts";
import type { Finding } from "../../model/diagnostic.ts";
import { kept, NONE } from "../../util/lists.ts";
import { once } from "../../util/once.ts";
import { refusingBuilder } from "../grpc/build.ts";
import { additionsOf } from "../hooks/build.ts";
import { departingTerms, proxyPolicies } from "../plan/effective-policies.ts";
import { baseClassOf, type ProxyClass } from "../plan/proxy-class.ts";
import type { PlanItem } from "../plan/types.ts";
import { virtualOutbounds } from "../plan/virtual-outbounds.ts";
import type { ResourceBuilder } from "../resources/builder.ts";
import { inboundListenerBuilder } from "../resources/inbound.ts";
import { frontendBuilder } from "../resources/load-balancer.ts";
import { outboundListenerBuilder } from "../resources/outbound.ts";
import { certificateBuilder, trustBuilder } from "../resources/secrets.ts";
import type { Scope } from "../scope.ts";
import { NodeWalk, sameStructure, type ConfigNode, type Dangling } from "./config-node.ts";

export interface Group {
  readonly proxyClass: ProxyClass;
  readonly nodes: readonly ConfigNode[];
  /** In an overlay, the resources of the base's group that the class has no version of. */
  readonly withdrawn: readonly Pick<EncodedResource, "type" | "name">[];
  readonly findings: readonly Finding[];
  readonly dangling: readonly Dangling[];
}

/** A group of the base, with what its overlays need to compare themselves with it. */
interface BaseGroup extends Group {
  readonly roots: readonly ResourceBuilder[];
  readonly byKey: ReadonlyMap<string, ConfigNode>;
  readonly addressFindings: readonly Finding[];
  /** The terms of the policy index that may be for any of its nodes. */
  readonly terms: () => ReadonlySet<string>;
}

function groupFrom(proxyClass: ProxyClass, walk: NodeWalk, withdrawn: Group["withdrawn"] = NONE): Group {
  return {
    proxyClass,
    nodes: kept(walk.nodes.values()),
    withdrawn,
    findings: kept(walk.findings),
    dangling: kept(walk.dangling),
  };
}

const sameNodes = (a: Group, b: Group, same: (one: ConfigNode, other: ConfigNode) => boolean) =>
  a.nodes.length === b.nodes.length &&
  a.nodes.every((node, index) => node.derivation === b.nodes[index]?.derivation && same(node, b.nodes[index])) &&
  isDeepStrictEqual([a.withdrawn, a.findings, a.dangling], [b.withdrawn, b.findings, b.dangling]);

const sameGroup = (a: Group, b: Group) => sameNodes(a, b, (one, other) => one.built === other.built);

function builderOf(scope: Scope, item: Exclude<PlanItem, { role: "additions" }>): ResourceBuilder {
  switch (item.role) {
    case "inbound":
      return inboundListenerBuilder(scope, item);
    case "outbound":
      return outboundListenerBuilder(scope, item);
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
  if (item.role !== "additions") walk.visit(builderOf(scope, item));
  else {
    for (const policy of proxyPolicies(scope, proxyClass).filter(({ plugin }) => plugin.kind.name === item.kind)) {
      const derivation = additionsOf(scope, policy);
      const built = scope.environment.graph.read(derivation);
      walk.nodes.set(item.kind, {
        key: `additions ${item.kind}`,
        builder: undefined,
        derivation,
        built,
        aim: undefined,
        findings: NONE,
        dangling: NONE,
      });
      for (const need of built.needs) walk.visit(need, [policy]);
    }
  }
  return groupFrom(proxyClass, walk);
}

export const groupOf = (scope: Scope, proxyClass: ProxyClass, item: PlanItem): Derivation<Group> =>
  scope.derivation(`group ${proxyClass.key} ${itemKey(item)}`, () => deriveGroup(scope, proxyClass, item), sameGroup);

/** For what a last good version refers to, which no plan may lead to any more. */
export function groupOfBuilder(scope: Scope, proxyClass: ProxyClass, builder: ResourceBuilder): Derivation<Group> {
  const compute = () => {
    const walk = new NodeWalk(scope, proxyClass);
    walk.visit(builder);
    return groupFrom(proxyClass, walk);
  };
  return scope.derivation(`group ${proxyClass.key} of ${builder.key}`, compute, sameGroup);
}

/** A shard of the services, for a base class. */
export function baseGroupOf(scope: Scope, baseClass: ProxyClass, shard: number): Derivation<BaseGroup> {
  return scope.derivation(`base ${baseClass.key} ${shard}`, () => {
    const { roots, findings } = rootsOf(scope, shard);
    const walk = new NodeWalk(scope, baseClass);
    for (const root of roots) walk.visit(root);
    const byKey = walk.nodes;
    return Object.assign(groupFrom(baseClass, walk), {
      roots,
      byKey,
      addressFindings: findings,
      terms: termsOf(byKey),
    });
  });
}

const termsOf = (nodes: ReadonlyMap<string, ConfigNode>) =>
  once(() => new Set([...nodes.values()].flatMap(({ aim }) => aim?.terms ?? NONE)));

function rootsOf(scope: Scope, shard: number) {
  return scope.cached(`roots ${shard}`, () => {
    const { outbounds, findings } = virtualOutbounds(scope, shard);
    return { roots: outbounds.map((plan) => outboundListenerBuilder(scope, plan)), findings };
  });
}

/** The base's group, but equal for as long as only bytes change, so that a new endpoint wakes no overlay. */
function baseStructure(scope: Scope, baseClass: ProxyClass, shard: number): BaseGroup {
  const same = (a: BaseGroup, b: BaseGroup) =>
    a.roots === b.roots &&
    sameNodes(a, b, (one, other) => one.aim === other.aim && sameStructure(one.built, other.built));
  const read = () => scope.environment.graph.read(baseGroupOf(scope, baseClass, shard));
  return scope.cached(`structure ${baseClass.key} ${shard}`, read, same);
}

/** How a class's resources for a shard differ from its base class's. */
export function overlayGroupOf(scope: Scope, proxyClass: ProxyClass, shard: number): Derivation<Group> {
  const compute = () => {
    const base = baseStructure(scope, baseClassOf(scope, proxyClass), shard);
    const terms = departingTerms(scope, proxyClass);
    // Where each workload has policies of its own, a walk for every class would cost proxies times services.
    if (terms && ![...terms.keys()].some((term) => base.terms().has(term))) {
      const findings = kept([...base.findings, ...base.addressFindings]);
      return { proxyClass, nodes: NONE, withdrawn: NONE, findings, dangling: base.dangling };
    }
    const walk = new NodeWalk(scope, proxyClass, base.byKey);
    for (const root of base.roots) walk.visit(root);
    walk.findings.push(...base.addressFindings);
    const withdrawn: Pick<EncodedResource, "type" | "name">[] = [];
    for (const [
      key,
      {
        built: { resource },
      },
    ] of base.byKey) {
      const isCovered = walk.inherited.has(key) || walk.nodes.get(key)?.built.resource?.name === resource?.name;
      if (resource && !isCovered) withdrawn.push({ type: resource.type, name: resource.name });
    }
    return groupFrom(proxyClass, walk, kept(withdrawn));
  };
  return scope.derivation(`overlay ${proxyClass.key} ${shard}`, compute, sameGroup);
}
