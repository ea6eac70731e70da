// Each plugin's merged configuration for a destination, an inbound or a whole proxy.
import type { ResolvedDestination } from "../context/types.ts";
import { contentHash } from "../envoy/resource.ts";
import { deepFrozen, resourceKey } from "../model/resource.ts";
import type { InboundEntry } from "../policy/hooks.ts";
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
  readonly byRoute?: ReadonlyMap<string, Merged>;
  readonly inboundEntries?: readonly InboundEntry<unknown>[];
  /** Equal when the hooks would be given equal things. */
  readonly key: string;
  /** The policies behind it, weakest first. */
  readonly policies: readonly string[];
}

function applied(
  set: PolicySet,
  standing: Standing,
  merged: Merged | undefined,
  entries: readonly PolicyEntry[],
  extraKey = "",
): Applied {
  const { caller, callerError } = standing;
  const callerKey =
    caller === undefined && callerError === undefined ? "" : contentHash(JSON.stringify([caller, callerError]));
  const policies = [...new Set(entries.map(({ policy }) => resourceKey(policy)))];
  return {
    plugin: set.plugin,
    standing,
    merged,
    policies,
    key: `${set.plugin.kind.name}:${merged?.hash}${callerKey}${extraKey}`,
  };
}

const sameApplied = (a: readonly Applied[], b: readonly Applied[]) =>
  a.length === b.length &&
  a.every((each, index) => each.key === b[index]?.key && each.policies.join() === b[index].policies.join());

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

export function outboundApplied(scope: Scope, profile: Profile, destination: ResolvedDestination): readonly Applied[] {
  const compute = () => {
    const target = targetOf(scope, destination);
    const sets = scope.cached(`outbound-sets ${profile.key}`, () => setsFor(scope, profile, "outbound"));
    const matched = sets.map(([set, standing]) => ({
      set,
      standing,
      entries: set.to.length > 0 ? set.outboundEntries(target) : [],
    }));
    const routePolicies = new Set(
      matched.flatMap(({ set, entries }) =>
        set.plugin.definition.outbound?.virtualHost ? entries.map(({ policy }) => policy) : [],
      ),
    );
    return matched.flatMap(({ set, standing, entries }) => {
      const everywhere = set.plugin.definition.outbound?.everywhere && standing.caller !== undefined;
      const merged = set.merged("outbound", entries, everywhere);
      if (routePolicies.size === 0) return merged ? applied(set, standing, merged, entries) : [];
      const byRoute = new Map<string, Merged>();
      for (const route of routePolicies) {
        const aimed = set.routeEntries(target, route);
        const forRoute = aimed.length > 0 ? set.merged("outbound", [...entries, ...aimed]) : undefined;
        if (forRoute) byRoute.set(`${route.kind}/${route.name}`, forRoute);
      }
      if (byRoute.size === 0) return merged ? applied(set, standing, merged, entries) : [];
      const routeKey = Array.from(byRoute, ([name, { hash }]) => ` ${name}:${hash}`).join("");
      return {
        ...applied(
          set,
          standing,
          merged ?? set.merged("outbound", [], set.plugin.definition.outbound?.seesRoutes),
          [...byRoute.values()].flatMap((each) => each.entries),
          routeKey,
        ),
        byRoute,
      };
    });
  };
  return scope.cached(`outbound ${profile.key} ${destination.key}`, compute, sameApplied);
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
      return merged
        ? { ...applied(set, standing, merged, entries, contentHash(JSON.stringify(inboundEntries))), inboundEntries }
        : [];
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
