// Where Gateway API's routes differ from Kuma's.
import type { Entry, OutboundContext, Route } from "../../policy/index.ts";
import type { GatewayKind, GatewayRule, RouteConf } from "./conf.ts";
import { applyFilter } from "./filters.ts";

/** Those in force, strongest first. A caller's own routes replace the producer's, and then the oldest wins. */
export function gatewayEntries(entries: readonly Entry<RouteConf>[]): Entry<RouteConf>[] {
  const all = entries.filter(({ conf }) => conf.gateway).toReversed();
  const consumers = all.filter(({ conf }) => conf.gateway!.isConsumer);
  return (consumers.length > 0 ? consumers : all).toSorted(
    (a, b) => a.conf.gateway!.createdAt - b.conf.gateway!.createdAt,
  );
}

export function asGatewayApiAsks(
  route: Route,
  { backendRefs = [], timeouts }: GatewayRule["default"],
  kind: GatewayKind,
  context: OutboundContext<unknown, unknown>,
): void {
  const { route: action, redirect, directResponse } = route;
  const { mesh, destination } = context;
  // gRPC reads a 503 as UNAVAILABLE.
  if (directResponse) directResponse.status = kind === "GRPCRoute" ? 503 : 500;
  // With the host, Envoy would drop the port that was called.
  if (redirect?.hostRedirect && !redirect.schemeRedirect && destination.port !== 80)
    redirect.portRedirect ??= destination.port ?? undefined;
  if (!action) return;
  // MeshTimeout fills it in if an HTTPRoute's rule has none.
  if (kind === "HTTPRoute") action.timeout = timeouts?.request;
  for (const { filters = [], ...ref } of backendRefs) {
    const cluster = mesh.destination(ref)?.cluster;
    // A weighted cluster has a route's fields for changing headers.
    const target =
      action.cluster === cluster ? route : action.weightedClusters?.clusters?.find((each) => each.name === cluster);
    if (cluster && target) for (const filter of filters) applyFilter(target as Route, filter, undefined, context);
  }
}
