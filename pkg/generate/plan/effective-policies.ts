// Each plugin's merged configuration for a destination, an inbound or a whole proxy.
import { isDeepStrictEqual } from "node:util";
import { resourceOf, type Reader } from "../../context/state.ts";
import type { ResolvedDestination } from "../../context/types.ts";
import { contentHash } from "../../envoy/resource.ts";
import { MESH } from "../../model/kinds/mesh.ts";
import type { InboundEntry } from "../../policy/hooks.ts";
import { writtenAt, type Policy } from "../../policy/kind.ts";
import {
  aimsOf,
  ANY_SERVICE,
  isRouteTerm,
  meshWideAimedAt,
  meshWideBeyondOutbounds,
  routeTerms,
  serviceTerms,
} from "../../policy/match/policy-index.ts";
import { PolicySet, type Merged, type PolicyEntry, type Target } from "../../policy/match/rules.ts";
import type { Plugin } from "../../policy/registry.ts";
import { append, NONE, sameItems } from "../../util/lists.ts";
import { deepFrozen } from "../../util/plain.ts";
import type { Scope } from "../scope.ts";
import { ofKind, policyById, type CallerData, type ProxyClass } from "./proxy-class.ts";

/** What one plugin's hooks are given. */
export interface EffectivePolicy {
  readonly plugin: Plugin;
  readonly caller: CallerData | undefined;
  /** Nothing if only some routes have configuration. */
  readonly merged: Merged | undefined;
  /** By the `<kind>/<name>` of the policy that a route came from. */
  readonly byRoute?: ReadonlyMap<string, Merged> | undefined;
  readonly inboundEntries?: readonly InboundEntry<unknown>[] | undefined;
  /** Equal when the hooks would be given equal things. */
  readonly key: string;
  /** The policies behind it, weakest first. */
  readonly policies: readonly string[];
  /** What resources other than routes get in its place, if the plugin says that they need less. */
  readonly beyondRoutes?: EffectivePolicy | undefined;
}

function effective(
  plugin: Plugin,
  caller: CallerData | undefined,
  merged: Merged | undefined,
  entries: readonly PolicyEntry[],
  {
    key: extraKey = "",
    byRoute,
    inboundEntries,
  }: Partial<Pick<EffectivePolicy, "key" | "byRoute" | "inboundEntries">> = {},
): EffectivePolicy {
  const policies = [...new Set(entries.map(({ policy }) => writtenAt(policy).resource))];
  const given = (conf: Merged | undefined, beyondRoutes?: EffectivePolicy): EffectivePolicy => {
    const key = `${plugin.kind.name}:${conf?.hash}${caller?.key ?? ""}${extraKey}`;
    return { plugin, caller, merged: conf, byRoute, inboundEntries, policies, key, beyondRoutes };
  };
  return given(merged, merged?.beyondRoutes && given(merged.beyondRoutes));
}

const samePolicies = (a: readonly EffectivePolicy[], b: readonly EffectivePolicy[]) =>
  a.length === b.length &&
  a.every((each, index) => each.key === b[index]?.key && sameItems(each.policies, b[index].policies));

/** The policies with these ids, which must be of the plugin's kind, over its defaults. */
export function policySet(scope: Scope, plugin: Plugin, ids: readonly string[]): PolicySet {
  return scope.cached(`policies ${plugin.kind.name} ${ids.join()}`, () => {
    const skipped = resourceOf(scope, MESH, scope.mesh)?.spec.skipCreatingInitialPolicies ?? [];
    const isSkipped = skipped.includes("*") || skipped.includes(plugin.kind.name);
    return new PolicySet(
      plugin,
      ids.flatMap((id) => policyById(scope, id) ?? []),
      isSkipped ? "fallback" : true,
    );
  });
}

/** For inbounds and whole proxies: some policies of the class, with those that select every proxy. */
export const policySetWith = (scope: Scope, plugin: Plugin, own: readonly string[]): PolicySet =>
  policySet(scope, plugin, [...meshWideBeyondOutbounds(scope, plugin.kind.name), ...ofKind(own, plugin)]);

const pluginsFor = ({ environment }: Scope, { without }: ProxyClass, side: "outbound" | "inbound" | "proxy") =>
  environment.registry.plugins.filter(({ kind, definition }) => definition[side] && !without.includes(kind.name));

export function targetOf(reader: Reader, destination: ResolvedDestination): Target {
  const { name, serviceId, port, portName, subset } = destination;
  return { service: reader.get("services", serviceId) ?? { kind: "Tag", name, labels: {} }, port, portName, subset };
}

/** What is needed to find a destination's policies, for any class. */
export interface Aim {
  readonly target: Target;
  /** The terms of the policy index that may be for it. */
  readonly terms: readonly string[];
  /** The ids of the policies under those terms that select every proxy. */
  readonly meshWide: readonly string[];
}

export function aimAt(scope: Scope, destination: ResolvedDestination): Aim {
  const compute = () => {
    const target = targetOf(scope, destination);
    const terms = serviceTerms(target.service);
    return { target, terms, meshWide: meshWideAimedAt(scope, terms) };
  };
  return scope.cached(`aim ${destination.key}`, compute, isDeepStrictEqual);
}

const NO_AIMS: ReadonlyMap<string, string[]> = new Map();

/** The ids of the class's own policies, by the terms that they aim at. */
function ownAims(scope: Scope, { key, policies }: ProxyClass): ReadonlyMap<string, string[]> {
  const compute = () => {
    const aims = new Map<string, string[]>();
    for (const id of policies) {
      const policy = policyById(scope, id);
      for (const term of policy ? aimsOf(policy) : []) append(aims, term, id);
    }
    return aims;
  };
  return policies.length === 0 ? NO_AIMS : scope.cached(`own aims ${key}`, compute, isDeepStrictEqual);
}

/** Gives a test of whether the class may have other resources for a destination than its base class has. */
export function departsFromBase(scope: Scope, proxyClass: ProxyClass): (aim: Aim | undefined) => boolean {
  const terms = departingTerms(scope, proxyClass);
  return (aim) => !terms || (aim?.terms.some((term) => terms.has(term)) ?? false);
}

/** The terms of the destinations for which it may. Nothing, if that may be any destination. */
export function departingTerms(scope: Scope, proxyClass: ProxyClass): ReadonlyMap<string, unknown> | undefined {
  const aims = ownAims(scope, proxyClass);
  const everywhere =
    [...aims.keys()].some(isRouteTerm) ||
    scope.environment.registry.plugins.some((plugin) => {
      const { outbound, proxy } = plugin.definition;
      return proxyClass.callers[plugin.kind.name]
        ? (outbound ?? proxy?.finish)
        : proxy?.finish && ofKind(proxyClass.policies, plugin).length > 0;
    });
  return everywhere ? undefined : aims;
}

/** One plugin's outbound policies, as every destination and class that has just those policies uses them. */
class OutboundPolicies {
  readonly set: PolicySet;
  readonly #caller: CallerData | undefined;
  /** Most destinations come to the same merge. */
  readonly #byMerge = new Map<Merged, EffectivePolicy>();

  constructor(set: PolicySet, caller: CallerData | undefined) {
    this.set = set;
    this.#caller = caller;
  }

  /** `routes` are the policies that make the destination's routes. */
  effective(target: Target, entries: readonly PolicyEntry[], routes: Iterable<Policy>): EffectivePolicy | undefined {
    const { set } = this;
    const { everywhere, seesRoutes } = set.plugin.definition.outbound ?? {};
    const merged = set.merged("outbound", entries, everywhere && this.#caller?.value !== undefined);
    let byRoute: Map<string, Merged> | undefined;
    for (const route of routes) {
      const aimed = set.routeEntries(target, route);
      const forRoute = aimed.length > 0 ? set.merged("outbound", [...entries, ...aimed]) : undefined;
      if (forRoute) (byRoute ??= new Map()).set(`${route.kind}/${route.name}`, forRoute);
    }
    if (byRoute) {
      const key = Array.from(byRoute, ([name, { hash }]) => ` ${name}:${hash}`).join("");
      const behind = [...byRoute.values()].flatMap((each) => each.entries);
      return effective(set.plugin, this.#caller, merged ?? set.merged("outbound", [], seesRoutes), behind, {
        key,
        byRoute,
      });
    }
    if (merged && !this.#byMerge.has(merged))
      this.#byMerge.set(merged, effective(set.plugin, this.#caller, merged, entries));
    return merged && this.#byMerge.get(merged);
  }
}

/** The ids of the class's own policies under some terms. */
function ownAimedAt(scope: Scope, proxyClass: ProxyClass, terms: readonly string[]): readonly string[] {
  const aims = ownAims(scope, proxyClass);
  return aims.size === 0 ? NONE : terms.flatMap((term) => aims.get(term) ?? []);
}

export function outboundPolicies(scope: Scope, proxyClass: ProxyClass, aim: Aim): readonly EffectivePolicy[] {
  const direct = aim.meshWide.concat(ownAimedAt(scope, proxyClass, aim.terms));
  const usual = usualPolicies(scope, proxyClass, aim.target.service.kind);
  return usual && sameItems(usual.ids, direct) ? usual.policies : mergeFor(scope, proxyClass, aim.target, direct);
}

/**
 * What the destinations that no policy singles out all come to, as most do. Nothing, if a policy that is filed under
 * any service picks some of them all the same.
 */
function usualPolicies(scope: Scope, proxyClass: ProxyClass, kind: Target["service"]["kind"]) {
  return scope.cached(`usual ${proxyClass.key} ${kind}`, () => {
    const ids = [...meshWideAimedAt(scope, ANY_SERVICE), ...ownAimedAt(scope, proxyClass, ANY_SERVICE)];
    const entries = ids.flatMap((id) => policyById(scope, id)?.spec.to ?? NONE);
    const routes = pluginsFor(scope, proxyClass, "outbound").filter(
      (plugin) => plugin.definition.outbound?.virtualHost,
    );
    // Any policy may aim at a route of some of the destinations.
    const makesRoutes = routes.some((plugin) => ofKind(ids, plugin).length > 0);
    if (makesRoutes || entries.some(({ targetRef }) => targetRef.kind !== "Mesh")) return undefined;
    const target = { service: { kind, name: "", labels: {} }, port: null, portName: undefined, subset: undefined };
    return { ids, policies: mergeFor(scope, proxyClass, target, ids) };
  });
}

/** `direct` are the ids of the policies that may apply to the target. Those for its routes are found from them. */
function mergeFor(scope: Scope, proxyClass: ProxyClass, target: Target, direct: readonly string[]): EffectivePolicy[] {
  const plugins = pluginsFor(scope, proxyClass, "outbound");
  const terms = plugins
    .flatMap((plugin) => (plugin.definition.outbound?.virtualHost ? ofKind(direct, plugin) : []))
    .flatMap((id) => policyById(scope, id) ?? [])
    .flatMap(routeTerms);
  const forRoutes =
    terms.length === 0 ? NONE : [...meshWideAimedAt(scope, terms), ...ownAimedAt(scope, proxyClass, terms)];
  const ids = [...new Set(direct.concat(forRoutes))];
  const sets = plugins.flatMap((plugin) => {
    const [own, caller] = [ofKind(ids, plugin), proxyClass.callers[plugin.kind.name]];
    if (own.length === 0 && !caller && (plugin.defaults.outbound ?? plugin.definition.outbound?.fallback) === undefined)
      return NONE;
    const key = `outbound ${plugin.kind.name} ${caller?.key} ${own.join()}`;
    return scope.cached(key, () => new OutboundPolicies(policySet(scope, plugin, own), caller));
  });
  const matched = sets.map(({ set }) => set.outboundEntries(target));
  const routes = new Set<Policy>();
  for (const [index, { set }] of sets.entries())
    if (set.plugin.definition.outbound?.virtualHost) for (const { policy } of matched[index]!) routes.add(policy);
  return sets
    .map((each, index) => each.effective(target, matched[index]!, routes))
    .filter((each) => each !== undefined);
}

export function inboundPolicies(scope: Scope, proxyClass: ProxyClass): readonly EffectivePolicy[] {
  const compute = () =>
    pluginsFor(scope, proxyClass, "inbound").flatMap((plugin) => {
      const set = policySetWith(scope, plugin, proxyClass.inboundPolicies ?? NONE);
      const { matchesCallers, everyMutualTls } = plugin.definition.inbound ?? {};
      const all = set.inboundEntries();
      const forAll = all.filter(({ match }) => !match.spiffeID && !match.sni && !match.tags);
      const entries = matchesCallers ? all : forAll;
      const merged = set.merged("inbound", forAll, entries.length > 0 || (proxyClass.secured && everyMutualTls));
      if (!merged) return [];
      const inboundEntries = deepFrozen(
        entries.map(({ conf, origin, match, list }) => ({ conf, origin, match, list })),
      );
      const key = contentHash(JSON.stringify(inboundEntries));
      return effective(plugin, proxyClass.callers[plugin.kind.name], merged, entries, { key, inboundEntries });
    });
  return scope.cached(`inbound ${proxyClass.key}`, compute, samePolicies);
}

export function proxyPolicies(scope: Scope, proxyClass: ProxyClass): readonly EffectivePolicy[] {
  const compute = () =>
    pluginsFor(scope, proxyClass, "proxy").flatMap((plugin) => {
      const set = policySetWith(scope, plugin, proxyClass.policies);
      const entries = set.proxyEntries();
      const merged = set.merged("proxy", entries);
      return merged ? effective(plugin, proxyClass.callers[plugin.kind.name], merged, entries) : [];
    });
  return scope.cached(`proxy-wide ${proxyClass.key}`, compute, samePolicies);
}
