// Listeners and routes as gRPC takes them. The rules are those of gRFCs A27, A28, A31, A33, A39, A42 and A44.
import { HTTP_MANAGER, httpManagerConfig, TCP_PROXY, typed, unpacked } from "../../envoy/builders.ts";
import type { Any, Duration, Listener, Message, Route, RouteConfiguration } from "../../envoy/types.ts";
import { hasOnly, type Losses } from "./fields.ts";

type Action = Message<"envoy.config.route.v3.RouteAction">;
type HeaderMatcher = Message<"envoy.config.route.v3.HeaderMatcher">;
type RetryPolicy = Message<"envoy.config.route.v3.RetryPolicy">;

/** A cluster with no endpoints. It stands for every refusal, since grpc-js accepts no route that does not forward. */
export const REFUSED = "meshloom:refused";

const FAULT = "envoy.extensions.filters.http.fault.v3.HTTPFault";
const ROUTER = "envoy.extensions.filters.http.router.v3.Router";
const RETRIED_STATUSES = ["cancelled", "deadline-exceeded", "internal", "resource-exhausted", "unavailable"];
// MeshTimeout configures this filter on a route whose timeout is a default that is not for gRPC calls.
const TIMEOUT_EXEMPTION = "meshloom.timeout_exemption";
const MOST_RETRIES = 4;
// gRPC matches on the metadata that the application gave, before it adds headers of its own.
const HIDDEN_HEADER = /^(:|grpc-|te$|user-agent$)|-bin$/;

const seconds = (duration: Duration | undefined) => Number.parseFloat(duration ?? "0");

/** Fault injection is the one HTTP filter that gRPC clients run. */
function faultConfig(name: string, config: Any | undefined, losses: Losses): Any | undefined {
  const fault = unpacked(FAULT, config);
  // Without its conditions, a fault would hit calls that it was not meant for.
  if (!fault || fault.headers || fault.upstreamCluster || fault.downstreamNodes) {
    losses.add(name, config);
    return undefined;
  }
  const { delay, abort, maxActiveFaults } = losses.kept(fault, {
    delay: "keep",
    abort: "keep",
    maxActiveFaults: "keep",
  });
  // grpc-js rejects a fault with no percentage, which to Envoy means never.
  return typed(FAULT, { maxActiveFaults, delay: delay?.percentage && delay, abort: abort?.percentage && abort });
}

function filterOverrides(configs: Record<string, Any> | undefined, losses: Losses): Record<string, Any> {
  const entries = Object.entries(configs ?? {}).flatMap(([name, config]) => {
    const fault = faultConfig(name, config, losses);
    return fault ? [[name, fault] as const] : [];
  });
  return Object.fromEntries(entries);
}

function retryPolicy(policy: RetryPolicy | undefined, losses: Losses): RetryPolicy | undefined {
  if (!policy || policy.numRetries === 0) return undefined;
  const kept = losses.kept(policy, { retryOn: "keep", numRetries: "keep", retryBackOff: "keep" });
  const conditions = kept.retryOn?.split(",").map((condition) => condition.trim()) ?? [];
  const statuses = conditions.filter((condition) => RETRIED_STATUSES.includes(condition));
  // gRPC itself retries a call that never reached a server, and sees a reset or a gateway error as UNAVAILABLE.
  const covered = ["connect-failure", "refused-stream", "reset-before-request", ...statuses];
  if (statuses.includes("unavailable")) covered.push("reset", "gateway-error");
  for (const condition of conditions) if (!covered.includes(condition)) losses.add("retryOn", condition);
  if (statuses.length === 0) {
    losses.kept(kept, { retryOn: "drop" });
    return undefined;
  }
  const { numRetries = 1, retryBackOff } = kept;
  if (numRetries > MOST_RETRIES) losses.add("numRetries", numRetries, `they retry at most ${MOST_RETRIES} times`);
  // gRPC Core never retries if its jitter rounds the pause down to none, and grpc-js counts milliseconds in 32 bits.
  const bounded = (interval: number): Duration => `${Math.min(Math.max(interval, 0.005), 86_400)}s`;
  const base = seconds(retryBackOff?.baseInterval);
  return {
    retryOn: statuses.join(","),
    numRetries: Math.min(numRetries, MOST_RETRIES),
    retryBackOff: retryBackOff && {
      baseInterval: bounded(base),
      maxInterval: retryBackOff.maxInterval && bounded(Math.max(base, seconds(retryBackOff.maxInterval))),
    },
  };
}

function hashPolicies({ hashPolicy = [] }: Action, losses: Losses): Action["hashPolicy"] {
  const byChannel = { key: "io.grpc.channel_id" };
  return hashPolicy.flatMap(({ terminal, ...source }): NonNullable<Action["hashPolicy"]> => {
    if (source.header && !HIDDEN_HEADER.test(source.header.headerName ?? "")) return [{ ...source, terminal }];
    if (source.connectionProperties?.sourceIp || source.filterState?.key === byChannel.key)
      return [{ filterState: byChannel, terminal }];
    losses.add("hashPolicy", source);
    return [];
  });
}

function routeAction(action: Action, losses: Losses): Action {
  const { cluster, weightedClusters, timeout, maxStreamDuration } = losses.kept(action, {
    cluster: "keep",
    weightedClusters: { clusters: { name: "keep", weight: "keep" }, totalWeight: "drop" },
    timeout: "keep",
    maxStreamDuration: { maxStreamDuration: "keep", grpcTimeoutHeaderMax: "keep" },
    retryPolicy: "drop",
    hashPolicy: "drop",
  });
  // gRPC ignores `timeout`, and has one deadline for the whole call.
  const [deadline] = [timeout, maxStreamDuration?.maxStreamDuration, maxStreamDuration?.grpcTimeoutHeaderMax]
    .filter((limit) => seconds(limit) > 0)
    .toSorted((a, b) => seconds(a) - seconds(b));
  const clusters = weightedClusters?.clusters?.flatMap(({ name = REFUSED, weight }) =>
    weight ? { name, weight } : [],
  );
  return {
    ...(clusters?.length ? { weightedClusters: { clusters } } : { cluster: cluster ?? REFUSED }),
    maxStreamDuration: deadline && { maxStreamDuration: deadline },
    retryPolicy: retryPolicy(action.retryPolicy, losses),
    hashPolicy: hashPolicies(action, losses),
  };
}

/** The matcher in a form that every gRPC reads alike, or its answer if that is always the same, or nothing if there is no such form. */
function headerMatcher({
  name = "",
  invertMatch = false,
  ...test
}: HeaderMatcher): HeaderMatcher | boolean | undefined {
  const exact = test.stringMatch?.ignoreCase ? undefined : (test.stringMatch?.exact ?? test.exactMatch);
  if (name === ":method" && exact !== undefined) return (exact === "POST") !== invertMatch;
  if (HIDDEN_HEADER.test(name) || test.treatMissingHeaderAsEmpty || test.stringMatch?.custom) return undefined;
  const header = name.toLowerCase();
  // grpc-js reads `presentMatch: false` as true.
  if (hasOnly(test, ["presentMatch"]))
    return { name: header, presentMatch: true, invertMatch: invertMatch !== (test.presentMatch === false) };
  const { containsMatch: contains } = test;
  return { name: header, invertMatch, ...(contains === undefined ? test : { stringMatch: { contains } }) };
}

/** Nothing if the route is never to match. To drop only a condition would send it calls that it was not meant for. */
function routeMatch({ match = {} }: Route, losses: Losses): Route["match"] {
  const before = losses.all.length;
  const kept = losses.kept(match, {
    prefix: "keep",
    path: "keep",
    safeRegex: "keep",
    caseSensitive: "keep",
    runtimeFraction: { defaultValue: "keep", runtimeKey: "drop" },
    headers: "drop",
    grpc: "drop",
  });
  const matchers = (match.headers ?? []).map(
    (header) => headerMatcher(header) ?? losses.add(`header ${header.name}`, header),
  );
  const unusable = losses.all.splice(before);
  for (const { field, value } of unusable)
    losses.add(field, value, `they cannot match on ${field}, so for them it never matches`);
  if (unusable.length > 0 || matchers.includes(false)) return undefined;
  return { ...kept, headers: matchers.filter((matcher) => typeof matcher === "object") };
}

function grpcRoute(route: Route, losses: Losses): Route[] {
  const match = routeMatch(route, losses);
  if (!match) return [];
  const { route: action, redirect, directResponse, typedPerFilterConfig, ...rest } = route;
  const notForRetries = {
    requestHeadersToAdd: rest.requestHeadersToAdd?.filter(({ header }) => header?.key !== "x-envoy-retry-on"),
    responseHeadersToRemove: rest.responseHeadersToRemove?.filter((name) => name !== "x-meshloom-undelivered"),
  };
  // MeshRetry uses these two headers only to steer Envoy's own retries.
  for (const [field, list] of Object.entries(notForRetries)) if (list?.length) losses.add(field, list);
  losses.kept(rest, { name: "drop", match: "drop", requestHeadersToAdd: "drop", responseHeadersToRemove: "drop" });
  if (redirect || (directResponse && (directResponse.status ?? 0) < 400))
    losses.add(
      redirect ? "redirect" : "directResponse",
      true,
      "they can only forward, so these calls fail as UNAVAILABLE",
    );
  if (action && typedPerFilterConfig?.[TIMEOUT_EXEMPTION]) delete action.timeout;
  return [
    {
      match,
      route: routeAction(action ?? {}, losses),
      typedPerFilterConfig: filterOverrides(typedPerFilterConfig, losses),
    },
  ];
}

export function grpcRoutes(config: RouteConfiguration, losses: Losses): RouteConfiguration {
  const { name, virtualHosts = [] } = losses.kept(config, {
    name: "keep",
    virtualHosts: { name: "keep", domains: "keep", routes: "keep", retryPolicy: "keep", typedPerFilterConfig: "keep" },
  });
  return {
    name,
    virtualHosts: virtualHosts.map((host) => ({
      ...host,
      routes: host.routes?.flatMap((route) => grpcRoute(route, losses)),
      retryPolicy: retryPolicy(host.retryPolicy, losses),
      typedPerFilterConfig: filterOverrides(host.typedPerFilterConfig, losses),
    })),
  };
}

/** Routes that treat every call alike. */
export const singleRoute = (name: string, route: Action = {}): RouteConfiguration => ({
  name,
  virtualHosts: [{ name, domains: ["*"], routes: [{ match: { prefix: "/" }, route }] }],
});

/** The outbound listener that Envoy would get, as an API listener. One that proxies nothing refuses every call. */
export function grpcListener(listener: Listener, losses: Losses): Listener {
  const { name = "", filterChains: [chain = {}, ...otherChains] = [] } = losses.kept(listener, {
    name: "keep",
    filterChains: { name: "drop", filters: "keep" },
  });
  for (const other of otherChains) losses.add("filterChains", other);
  for (const filter of chain.filters?.slice(0, -1) ?? []) losses.add(filter.name ?? "filters", filter);
  const last = chain.filters?.at(-1)?.typedConfig;
  const [manager, tcpProxy] = [unpacked(HTTP_MANAGER, last), unpacked(TCP_PROXY, last)];
  if (last && !manager && !tcpProxy) losses.add("filters", last, "they cannot run it, so calls fail as UNAVAILABLE");

  const {
    rds,
    routeConfig,
    httpFilters = [],
  } = losses.kept(manager ?? {}, {
    statPrefix: "drop",
    rds: { routeConfigName: "keep", configSource: "drop" },
    routeConfig: "keep",
    httpFilters: "keep",
    commonHttpProtocolOptions: {},
  });
  const faults = new Map<string, Any>();
  for (const { name: filter = "", typedConfig, disabled } of httpFilters) {
    const router = unpacked(ROUTER, typedConfig);
    if (router) losses.kept(router, {});
    else if (disabled) losses.add(filter, typedConfig);
    else {
      const fault = faultConfig(filter, typedConfig, losses);
      // gRPC rejects two filters of one name.
      if (fault) faults.set(faults.has(filter) ? `${filter}.${faults.size}` : filter, fault);
    }
  }
  const config = httpManagerConfig("grpc", rds?.routeConfigName ?? "");
  config.httpFilters?.unshift(...Array.from(faults, ([filter, typedConfig]) => ({ name: filter, typedConfig })));
  if (!rds) {
    const split = losses.kept(tcpProxy ?? {}, {
      statPrefix: "drop",
      cluster: "keep",
      weightedClusters: { clusters: { name: "keep", weight: "keep" } },
    });
    delete config.rds;
    config.routeConfig = grpcRoutes(routeConfig ?? singleRoute(name, split), losses);
  }
  return { name, apiListener: { apiListener: typed(HTTP_MANAGER, config) } };
}
