// From a builder to the resource that a class of proxies gets, and on to everything that the resource refers to.
import { isDeepStrictEqual } from "node:util";
import { Family, type Derivation } from "../../incremental/graph.ts";
import type { Finding } from "../../model/diagnostic.ts";
import { kept, NONE, sameItems } from "../../util/lists.ts";
import type { Steps } from "../grpc/blame.ts";
import { buildForGrpc, grpcFindings, type GrpcBuilt } from "../grpc/build.ts";
import { buildResource, findingsOf, FINISHED_TYPES, type Built } from "../hooks/build.ts";
import { unservedMessage, type Reference } from "../hooks/unserved.ts";
import {
  aimAt,
  departsFromBase,
  inboundPolicies,
  outboundPolicies,
  proxyPolicies,
  type Aim,
  type EffectivePolicy,
} from "../plan/effective-policies.ts";
import type { ProxyClass } from "../plan/proxy-class.ts";
import type { ResourceBuilder } from "../resources/builder.ts";
import type { Scope } from "../scope.ts";

/** A name that a plugin put into a resource, with what to report if nothing else of the proxy's has that name. */
export interface Dangling extends Reference {
  readonly findings: readonly Finding[];
}

/** One version of one resource. Classes whose hooks are given the same things share it, and so share the bytes. */
export interface ConfigNode {
  /** Equal for the versions of one resource, whatever the policies. */
  readonly key: string;
  /** A node for what a plugin adds to a proxy has neither a builder nor a resource. */
  readonly builder: ResourceBuilder | undefined;
  readonly built: GrpcBuilt;
}

/** The nodes that are built with the same plugins and the same configuration. */
type NodeFamily = Family<ResourceBuilder, ConfigNode>;

/** A node, with how one class came to it. */
export interface Visit {
  readonly node: ConfigNode;
  readonly builder: ResourceBuilder;
  readonly family: NodeFamily;
  readonly derivation: Derivation<ConfigNode>;
  readonly aim: Aim | undefined;
  readonly findings: readonly Finding[];
  readonly dangling: readonly Dangling[];
}

const sameKeys = (a: readonly { key: string }[] = NONE, b: readonly { key: string }[] = NONE) =>
  a.length === b.length && a.every(({ key }, index) => key === b[index]?.key);

/** Whether two results differ at most in their bytes. */
export const sameStructure = (a: Built, b: Built): boolean =>
  a === b ||
  (a.resource?.name === b.resource?.name &&
    a.degraded === b.degraded &&
    sameKeys(a.needs, b.needs) &&
    sameKeys(a.backends, b.backends) &&
    a.problems.length + b.problems.length === 0 &&
    (a.unserved ?? b.unserved) === undefined);

/** By content, since much that is built again after a change comes out the same. */
const sameNode = ({ built: a }: ConfigNode, { built: b }: ConfigNode) =>
  a.resource?.version === b.resource?.version && sameStructure(a, b);

/** Most versions of a resource read and refer to the same things as the base's, and so need no lists of their own. */
function shareLists(derivation: Derivation<ConfigNode>, built: Built, base: Visit): void {
  const { resource, needs, backends } = base.node.built;
  if (sameItems(derivation.reads, base.derivation.reads)) derivation.reads = base.derivation.reads;
  if (sameKeys(built.needs, needs)) Object.assign(built, { needs });
  if (backends && sameKeys(built.backends, backends)) Object.assign(built, { backends });
  if (!built.resource || !resource) return;
  for (const field of ["clusters", "routes", "secrets", "socket"] as const)
    if (isDeepStrictEqual(built.resource[field], resource[field]))
      Object.assign(built.resource, { [field]: resource[field] });
}

const keysOf = (policies: readonly EffectivePolicy[]) => policies.map(({ key }) => key).join();

// These are functions of their own so that the closures, which the graph keeps, do not keep a whole walk.
function familyOf(scope: Scope, steps: Steps, isGrpc: boolean): NodeFamily {
  const key = `steps ${isGrpc} ${keysOf(steps.hooks)} ${keysOf(steps.finishers)}`;
  return scope.cached(key, familyMaker(scope, steps, isGrpc));
}

const nodeOf = (builder: ResourceBuilder, built: Built): ConfigNode => ({ key: builder.key, builder, built });

const familyMaker = (scope: Scope, steps: Steps, isGrpc: boolean) => (): NodeFamily =>
  isGrpc
    ? new Family((builder) => nodeOf(builder, buildForGrpc(scope, builder, steps)))
    : new Family((builder) => nodeOf(builder, buildResource(scope, builder, steps.hooks, steps.finishers)), sameNode);

/** The warnings for what gRPC clients go without. */
function lostByGrpc(scope: Scope, builder: ResourceBuilder, steps: Steps): Finding[] {
  const all = [...steps.hooks, ...steps.finishers];
  const { graph } = scope.environment;
  return scope.cached(`lost ${builder.key} ${keysOf(all)} ${all.flatMap(({ policies }) => policies).join()}`, () =>
    grpcFindings(scope, builder, steps, graph.read(graph.member(familyOf(scope, steps, true), builder)).built),
  );
}

/** Collects the nodes that follow from some builders. */
export class NodeWalk {
  /** By the key of the builder that was asked for. With a base, only the nodes that differ from the base's. */
  readonly visits = new Map<string, Visit>();
  /** The keys of the base's nodes that the class has as they are. */
  readonly inherited = new Set<string>();
  readonly findings: Finding[] = [];
  readonly dangling: Dangling[] = [];
  readonly #scope: Scope;
  readonly #class: ProxyClass;
  readonly #base: ReadonlyMap<string, Visit> | undefined;
  readonly #departs: ((aim: Aim | undefined) => boolean) | undefined;
  readonly #outbound = new Map<Aim, readonly EffectivePolicy[]>();
  #proxyWide: readonly EffectivePolicy[] | undefined;

  /** Whoever gives a base must depend on its structure, since what was read to make its nodes is not read again. */
  constructor(scope: Scope, proxyClass: ProxyClass, base?: ReadonlyMap<string, Visit>) {
    this.#scope = scope;
    this.#class = proxyClass;
    this.#base = base;
    this.#departs = base && departsFromBase(scope, proxyClass);
  }

  get nodes(): readonly ConfigNode[] {
    return kept(Array.from(this.visits.values(), ({ node }) => node));
  }

  /** `suppliers` are the policies whose hooks asked for it, which answer for a resource that they supplied whole. */
  visit(builder: ResourceBuilder, suppliers: readonly EffectivePolicy[] = NONE): void {
    if (this.visits.has(builder.key) || this.inherited.has(builder.key)) return;
    const base = this.#base?.get(builder.key);
    const { visit, policies } =
      base && !this.#departs?.(base.aim) ? { visit: base, policies: NONE } : this.#resolve(builder, suppliers, base);
    if (visit.derivation === base?.derivation) this.inherited.add(builder.key);
    else this.visits.set(builder.key, visit);
    this.findings.push(...visit.findings);
    this.dangling.push(...visit.dangling);
    for (const need of visit.node.built.needs) this.visit(need, policies);
  }

  /** The plugins that run on a resource: those with hooks for it, and then those that finish it. */
  stepsFor(builder: ResourceBuilder, aim = this.#aimOf(builder)): Steps {
    const type = builder.isSealed ? undefined : FINISHED_TYPES[builder.type];
    const all = aim
      ? this.#outboundPolicies(aim)
      : builder.direction
        ? (builder.direction === "inbound" ? inboundPolicies : proxyPolicies)(this.#scope, this.#class)
        : NONE;
    const hooks = all.filter(({ plugin }) => builder.hooked?.(plugin.definition));
    const finishers = (type ? (this.#proxyWide ??= proxyPolicies(this.#scope, this.#class)) : NONE).filter(
      ({ plugin }) => {
        const { finish, finishes } = plugin.definition.proxy ?? {};
        return finish && (finishes?.some((each) => each === type) ?? true);
      },
    );
    // An edit that only routes can see must not disturb the rest. But what gRPC loses is found from the whole.
    const isNarrowed = builder.type !== "routes" && this.#class.client !== "grpc";
    return { hooks: isNarrowed ? hooks.map((each) => each.beyondRoutes ?? each) : hooks, finishers };
  }

  #aimOf({ destination }: ResourceBuilder): Aim | undefined {
    return destination && aimAt(this.#scope, destination);
  }

  #outboundPolicies(aim: Aim): readonly EffectivePolicy[] {
    let policies = this.#outbound.get(aim);
    if (!policies) this.#outbound.set(aim, (policies = outboundPolicies(this.#scope, this.#class, aim)));
    return policies;
  }

  #resolve(general: ResourceBuilder, suppliers: readonly EffectivePolicy[], base: Visit | undefined) {
    const [scope, isGrpc] = [this.#scope, this.#class.client === "grpc"];
    const { graph, pluginCounts } = scope.environment;
    const aim = base ? base.aim : this.#aimOf(general);
    const steps = this.stepsFor(general, aim);
    const specific = () => general.forClass?.(this.#class, steps.hooks) ?? general;
    const family = familyOf(scope, steps, isGrpc);
    // A class has its base's zone and certificate, so with the same hooks it has the same builder.
    const builder = family === base?.family ? base.builder : base ? graph.untracked(specific) : specific();
    const derivation = graph.member(family, builder);
    const policies = steps.hooks.concat(steps.finishers);
    for (const { plugin } of policies) {
      const counts = pluginCounts.get(plugin.kind.name)!;
      counts.wanted++;
      if (!derivation.current) counts.built++;
    }
    const isNew = !derivation.current;
    const node = derivation === base?.derivation ? base.node : graph.read(derivation);
    const { built } = node;
    if (base && isNew) shareLists(derivation, built, base);
    let findings = builder.findings ?? NONE;
    if (built.problems.length > 0) findings = [...findingsOf(built.problems, policies, builder.source), ...findings];
    if (isGrpc) findings = [...findings, ...lostByGrpc(scope, builder, steps)];
    const dangling = (built.unserved ?? NONE).map((each): Dangling => {
      const problem = {
        kind: each.kind,
        severity: "error",
        code: "invalid-output",
        message: unservedMessage(each),
      } as const;
      return {
        type: each.type,
        name: each.name,
        findings: findingsOf([problem], [...policies, ...suppliers], builder.source),
      };
    });
    return { visit: { node, builder, family, derivation, aim, findings, dangling: kept(dangling) }, policies };
  }
}
