import { definePolicy, mergeConfs, splitRoutes, type Entry, type Origin, type Route } from "../../policy/index.ts";
import { conf as schema, type GatewayKind, type GatewayRule, type RouteConf } from "./conf.ts";
import { applyFilter } from "./filters.ts";
import { asGatewayApiAsks, gatewayEntries } from "./gateway-api.ts";
import { bySpecificity, matchesEverything, routeMatches } from "./matches.ts";

interface MergedRule extends GatewayRule {
  /** The strongest policy that has this rule, and the rule's position there. */
  origin: Origin | undefined;
  index: number;
  /** The policy that gave its backends, whose namespace they are looked up in. */
  backendsFrom: Origin | undefined;
  /** Set for a rule of Gateway API's. */
  routeKind?: GatewayKind | undefined;
}

/** Rules with equal matches become one. Stronger policies come first; within a policy the earlier rule wins. */
function mergedRules(entries: readonly Entry<RouteConf>[]): { rules: MergedRule[] } {
  const byMatches = new Map<string, MergedRule>();
  for (const { conf, origin } of entries.filter((entry) => !entry.conf.gateway)) {
    for (const [index, rule] of [...conf.rules.entries()].toReversed()) {
      const key = JSON.stringify(rule.matches);
      const weaker = byMatches.get(key);
      const backendsFrom = rule.default.backendRefs ? origin : weaker?.backendsFrom;
      byMatches.delete(key);
      byMatches.set(key, {
        matches: rule.matches,
        default: mergeConfs([weaker?.default ?? {}, rule.default]),
        origin,
        index,
        backendsFrom,
      });
    }
  }
  const derived = gatewayEntries(entries).flatMap(({ conf: { rules, gateway }, origin }) =>
    rules.map((rule, index) => ({
      origin,
      index,
      backendsFrom: origin,
      routeKind: gateway?.kind,
      ...rule,
    })),
  );
  return { rules: [...[...byMatches.values()].toReversed(), ...derived] };
}

export default definePolicy({
  kind: "MeshHTTPRoute",
  shortName: "mhttpr",
  conf: schema,
  outbound: {
    inline: true,
    merge: mergedRules,

    virtualHost(host, context) {
      const fallback = host.routes ?? [];
      const matches = context.conf.rules
        .flatMap((rule) => rule.matches.map((match) => ({ rule, match })))
        .toSorted((a, b) => bySpecificity(a.match, b.match));
      host.routes = matches.flatMap(({ rule, match }) =>
        routeMatches(match).flatMap((routeMatch) => {
          const {
            origin,
            index,
            backendsFrom,
            default: { filters = [], backendRefs = [] },
          } = rule;
          const route: Route = {
            name: `${origin?.kri}rule_${index}`,
            match: routeMatch,
            route: structuredClone(fallback.at(-1)?.route),
          };
          for (const filter of filters) applyFilter(route, filter, origin, context);
          const routes =
            route.route && backendRefs.length > 0 ? splitRoutes(route, backendRefs, backendsFrom, context) : [route];
          if (rule.routeKind) for (const each of routes) asGatewayApiAsks(each, rule.default, rule.routeKind, context);
          if (origin) for (const each of routes) context.attribute(each, origin);
          return routes;
        }),
      );
      // A route of Gateway API's replaces the service's own, so what no rule matches gets 404.
      if (!matches.some(({ rule, match }) => rule.routeKind ?? matchesEverything(match))) host.routes.push(...fallback);
    },
  },
});
