// Each plugin's merged configuration for a destination, an inbound or a whole proxy.
import type { ResolvedDestination } from "../context/types.ts";
import { sameItems } from "../envoy/lists.ts";
import { contentHash } from "../envoy/resource.ts";
import { deepFrozen, resourceKey } from "../model/resource.ts";
import type { InboundEntry } from "../policy/hooks.ts";
import type { Policy } from "../policy/kind.ts";
import type { Plugin } from "../policy/registry.ts";
import type { Merged, PolicyEntry, PolicySet, Target } from "../policy/rules.ts";
import { policySet, type Profile, type Standing } from "./profile.ts";
import type { Scope } from "./scope.ts";

export interface Applied {
  readonly plugin: Plugin;
  readonly standing: Standing;
  /** Nothing if only some routes have configuration. */
  readonly merged: Merged | undefined;
  /** By the `<kind>/<name>` of the policy that a route came from. */
  readonly byRoute?: ReadonlyMap<string, Merged> | undefined;
  readonly inboundEntries?: readonly InboundEntry<unknown>[] | undefined;
  /** Equal when the hooks would be given equal things. */
  readonly key: string;
  /** The policies behind it, weakest first. */
  readonly policies: readonly string[];
  /** What stands for it in resources other than routes, if that is less. */
  readonly beyondRoutes?: Applied | undefined;
}

function applied(
  set: PolicySet,
  standing: Standing,
  merged: Merged | undefined,
  entries: readonly PolicyEntry[],
  { key: extraKey = "", byRoute, inboundEntries }: Partial<Pick<Applied, "key" | "byRoute" | "inboundEntries">> = {},
): Applied {
  const { caller, callerError } = standing;
  const callerKey =
    caller === undefined && callerError === undefined ? "" : contentHash(JSON.stringify([caller, callerError]));
  const policies = [...new Set(entries.map(({ policy }) => resourceKey(policy)))];
  const { plugin } = set;
  const given = (conf: Merged | undefined, beyondRoutes?: Applied): Applied => {
    const key = `${plugin.kind.name}:${conf?.hash}${callerKey}${extraKey}`;
    return { plugin, standing, merged: conf, byRoute, inboundEntries, policies, key, beyondRoutes };
  };
  return given(merged, merged?.beyondRoutes && given(merged.beyondRoutes));
}

const sameApplied = (a: readonly Applied[], b: readonly Applied[]) =>
  a.length === b.length &&
  a.every((each, index) => each.key === b[index]?.key && sameItems(each.policies, b[index].policies));

function setsFor(scope: Scope, profile: Profile, side: "outbound" | "inbound" | "proxy"): [PolicySet, Standing][] {
  return scope.workshop.registry.plugins.flatMap((plugin, index): [PolicySet, Standing][] => {
    const standing = profile.standings[index];
    if (!standing || standing.lacking || !plugin.definition[side]) return [];
    return [
      [policySet(scope, plugin, side === "inbound" ? (standing.inboundPolicies ?? []) : standing.policies), standing],
    ];
  });
}

export function targetOf(scope: Pick<Scope, "get">, destination: ResolvedDestination): Target {
  const { name, serviceId, port, portName, subset } = destination;
  return { service: scope.get("services", serviceId) ?? { kind: "Tag", name, labels: {} }, port, portName, subset };
}

/** One plugin's outbound policies, for one profile. */
class Outbound {
  readonly set: PolicySet;
  readonly #standing: Standing;
  /** Most destinations come to the same merge. */
  readonly #byMerge = new Map<Merged, Applied>();

  constructor(set: PolicySet, standing: Standing) {
    this.set = set;
    this.#standing = standing;
  }

  /** It applies to no destination. */
  get idle(): boolean {
    return this.set.to.length === 0 && !this.#merged([]);
  }

  /** `routes` are the policies that make the destination's routes. */
  applied(target: Target, entries: readonly PolicyEntry[], routes: Iterable<Policy>): Applied | undefined {
    const { set } = this;
    const merged = this.#merged(entries);
    let byRoute: Map<string, Merged> | undefined;
    for (const route of routes) {
      const aimed = set.routeEntries(target, route);
      const forRoute = aimed.length > 0 ? set.merged("outbound", [...entries, ...aimed]) : undefined;
      if (forRoute) (byRoute ??= new Map()).set(`${route.kind}/${route.name}`, forRoute);
    }
    if (byRoute) {
      const key = Array.from(byRoute, ([name, { hash }]) => ` ${name}:${hash}`).join("");
      const base = merged ?? set.merged("outbound", [], set.plugin.definition.outbound?.seesRoutes);
      const behind = [...byRoute.values()].flatMap((each) => each.entries);
      return applied(set, this.#standing, base, behind, { key, byRoute });
    }
    if (merged && !this.#byMerge.has(merged)) this.#byMerge.set(merged, applied(set, this.#standing, merged, entries));
    return merged && this.#byMerge.get(merged);
  }

  #merged(entries: readonly PolicyEntry[]): Merged | undefined {
    const everywhere = this.set.plugin.definition.outbound?.everywhere && this.#standing.caller !== undefined;
    return this.set.merged("outbound", entries, everywhere);
  }
}

export function outboundApplied(scope: Scope, profile: Profile, destination: ResolvedDestination): readonly Applied[] {
  const compute = () => {
    const target = targetOf(scope, destination);
    const plugins = scope.cached(`outbound-sets ${profile.key}`, () =>
      setsFor(scope, profile, "outbound")
        .map(([set, standing]) => new Outbound(set, standing))
        .filter(({ idle }) => !idle),
    );
    const matched = plugins.map(({ set }) => set.outboundEntries(target));
    const routes = new Set<Policy>();
    for (const [index, { set }] of plugins.entries())
      if (set.plugin.definition.outbound?.virtualHost) for (const { policy } of matched[index]!) routes.add(policy);
    return plugins
      .map((each, index) => each.applied(target, matched[index]!, routes))
      .filter((each) => each !== undefined);
  };
  return scope.cached(`outbound ${profile.key} ${destination.key}`, compute, sameApplied);
}

/** For resources other than routes, which an edit that only routes can see must not disturb. */
export function appliedBeyondRoutes(
  scope: Scope,
  profile: Profile,
  destination: ResolvedDestination,
): readonly Applied[] {
  // What gRPC loses is found by merging parts of the whole again.
  if (profile.client === "grpc") return outboundApplied(scope, profile, destination);
  const compute = () => outboundApplied(scope, profile, destination).map((each) => each.beyondRoutes ?? each);
  return scope.cached(`beyond-routes ${profile.key} ${destination.key}`, compute, sameApplied);
}

export function inboundApplied(scope: Scope, profile: Profile): readonly Applied[] {
  const compute = () =>
    setsFor(scope, profile, "inbound").flatMap(([set, standing]) => {
      const all = set.inboundEntries();
      const forAll = all.filter(({ match }) => !match.spiffeID && !match.sni && !match.tags);
      const entries = set.plugin.definition.inbound?.matchesCallers ? all : forAll;
      const merged = set.merged(
        "inbound",
        forAll,
        entries.length > 0 || (profile.secured && set.plugin.definition.inbound?.everyMutualTls),
      );
      const inboundEntries = deepFrozen(
        entries.map(({ conf, origin, match, list }) => ({ conf, origin, match, list })),
      );
      const key = contentHash(JSON.stringify(inboundEntries));
      return merged ? applied(set, standing, merged, entries, { key, inboundEntries }) : [];
    });
  return scope.cached(`inbound ${profile.key}`, compute, sameApplied);
}

export function proxyApplied(scope: Scope, profile: Profile): readonly Applied[] {
  const compute = () =>
    setsFor(scope, profile, "proxy").flatMap(([set, standing]) => {
      const entries = set.proxyEntries();
      const merged = set.merged("proxy", entries);
      return merged ? applied(set, standing, merged, entries) : [];
    });
  return scope.cached(`proxy-wide ${profile.key}`, compute, sameApplied);
}
