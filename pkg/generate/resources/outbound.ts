// Builders for the resources that carry traffic to a destination.
import type { Endpoint, ResolvedDestination } from "../../context/types.ts";
import { prioritized } from "../../context/zonal.ts";
import { adsSource, socketAddress } from "../../envoy/builders.ts";
import type { ClusterLoadAssignment, Listener, Route } from "../../envoy/types.ts";
import { isHttp, type Protocol } from "../../model/protocol.ts";
import { LABELS } from "../../model/resource.ts";
import type { Origin } from "../../policy/hooks.ts";
import { once } from "../../util/once.ts";
import { guardsRoutes } from "../hooks/guard-placement.ts";
import type { EffectivePolicy } from "../plan/effective-policies.ts";
import type { OutboundPlan } from "../plan/types.ts";
import type { Scope } from "../scope.ts";
import type { ResourceBuilder, RunHook } from "./builder.ts";
import { confineTo, takeHandedOver } from "./capture.ts";
import { assignmentDraft, clusterDraft, listenerDraft, needsDns, virtualHostDraft } from "./drafts.ts";
import { externalSecrets } from "./external-tls.ts";
import { markThoseWithoutSidecars, PLAIN, protect, protectionKey, protectionOf, type Protection } from "./transport.ts";

// Here and below, no object begins with a spread and then adds to it: V8 would give each one a hidden class of its own.
// A builder also makes the builders that it needs just once, since every class's version of its resource keeps them.
function common(
  scope: Scope,
  destination: ResolvedDestination,
): Pick<ResourceBuilder, "direction" | "destination" | "source"> {
  const [kind] = destination.serviceId.split("/");
  return {
    direction: "outbound",
    destination,
    source: kind === "Tag" ? undefined : `${kind}/${scope.mesh}/${destination.name}`,
  };
}

const hooksOf = ({ plugin }: EffectivePolicy) => plugin.definition.outbound;

interface AssignmentOptions {
  name?: string;
  zone?: string | undefined;
  closed?: boolean;
  records?: Map<object, Endpoint>;
}

/**
 * When an endpoint with no sidecar joins, the cluster goes back to HTTP/1.1, but Envoy uses the old one until the new
 * one is warm. The endpoints then take another name, so that the old cluster never speaks HTTP/2 to the newcomer.
 */
const assignmentName = (scope: Scope, { portId, cluster }: ResolvedDestination) =>
  scope.get("sidecars", portId) === "some" ? `meshloom:mixed:${cluster}` : cluster;

function assignment(
  scope: Scope,
  destination: ResolvedDestination,
  policies: readonly EffectivePolicy[],
  run: RunHook,
  { name = destination.cluster, zone, closed = false, records = new Map() }: AssignmentOptions,
): ClusterLoadAssignment {
  if (closed) return { clusterName: name };
  let affinity = scope.context.zonalAffinity(destination);
  for (const each of policies)
    run(each, (context) => (affinity = hooksOf(each)?.zonalAffinity?.({ destination, ...context }) ?? affinity));
  const draft = assignmentDraft(name, prioritized(scope.context.endpoints(destination), zone, affinity), records);
  markThoseWithoutSidecars(scope, records);
  const endpointOf = (endpoint: object) => records.get(endpoint);
  for (const each of policies)
    run(each, (context) => hooksOf(each)?.endpoints?.(draft, { destination, endpointOf, ...context }));
  return draft;
}

function endpointsBuilder(
  scope: Scope,
  destination: ResolvedDestination,
  name: string,
  closed: boolean,
  zone?: string,
): ResourceBuilder<"endpoints"> {
  return {
    key: `endpoints ${destination.key} ${name} ${closed} ${JSON.stringify(zone)}`,
    ...common(scope, destination),
    type: "endpoints",
    name,
    // The zone joins the cache key only where it can matter, so other services' assignments are shared across zones.
    forClass(proxyClass, policies) {
      const matters =
        scope.get("affinities", destination.serviceId) ?? policies.find((each) => hooksOf(each)?.zonalAffinity);
      return matters ? endpointsBuilder(scope, destination, name, closed, proxyClass.zone) : this;
    },
    hooked: ({ outbound }) => outbound?.endpoints ?? outbound?.zonalAffinity,
    make: (policies, run) => assignment(scope, destination, policies, run, { name, zone, closed }),
  };
}

export function clusterBuilder(
  scope: Scope,
  destination: ResolvedDestination,
  protection = PLAIN,
): ResourceBuilder<"clusters"> {
  const { closed, external, findings } = protection;
  let variant: { protection: Protection; builder: ResourceBuilder<"clusters"> } | undefined;
  let endpoints: ResourceBuilder | undefined;
  return {
    key: `cluster ${destination.key} ${protectionKey(protection)}`,
    ...common(scope, destination),
    type: "clusters",
    name: destination.cluster,
    findings,
    usesIdentity: protection.mutual,
    forClass(proxyClass) {
      const called = protectionOf(scope, destination, proxyClass);
      if (called === protection) return this;
      if (variant?.protection !== called)
        variant = { protection: called, builder: clusterBuilder(scope, destination, called) };
      return variant.builder;
    },
    hooked: ({ outbound }) => outbound?.cluster ?? outbound?.endpoints,
    make(policies, run) {
      const { context: mesh } = scope;
      // One HTTP/2 connection carries many requests at once, where HTTP/1.1 needs a connection and a handshake for each.
      const protocol = scope.get("sidecars", destination.portId) === "all" ? "http2" : mesh.protocol(destination);
      const cluster = clusterDraft(destination.cluster, protocol);
      const edsName = assignmentName(scope, destination);
      const records = new Map<object, Endpoint>();
      // Only an external service's endpoints are read, so that a change among the mesh's own rebuilds no cluster.
      const byDns = !closed && mesh.service(destination)?.external === true && needsDns(mesh.endpoints(destination));
      // EDS takes only IP addresses. And an endpoint that needs TLS of its own must never arrive ahead of it.
      if (byDns || external) cluster.loadAssignment = assignment(scope, destination, policies, run, { records });
      else
        cluster.edsClusterConfig = {
          edsConfig: adsSource(),
          ...(edsName !== cluster.name && { serviceName: edsName }),
        };
      Object.assign(
        cluster,
        byDns ? { type: "STRICT_DNS", dnsLookupFamily: "V4_PREFERRED" } : { type: external ? "STATIC" : "EDS" },
      );
      protect(scope, cluster, destination, protection, (host) => records.get(host));
      for (const each of policies)
        run(each, (context) => hooksOf(each)?.cluster?.(cluster, { destination, ...context }));
      return cluster;
    },
    needs({ assignment: name, secrets }) {
      if (name !== assignmentName(scope, destination)) return externalSecrets(scope, secrets);
      if (endpoints?.name !== name) endpoints = endpointsBuilder(scope, destination, name, closed);
      return [endpoints, ...externalSecrets(scope, secrets)];
    },
  };
}

/** An outside server knows itself by its own name, not by ours. */
function rewriteExternalHost({ route }: Route, isExternal: (cluster: string) => boolean): void {
  if (
    !route ||
    (route.hostRewriteLiteral ?? route.hostRewriteHeader ?? route.hostRewritePathRegex ?? route.autoHostRewrite) !==
      undefined
  )
    return;
  const clusters = route.weightedClusters?.clusters?.map(({ name }) => name) ?? [route.cluster];
  // Envoy rewrites only for a host that it found by DNS, and leaves the other backends' requests alone.
  if (clusters.some((name) => name !== undefined && isExternal(name))) route.autoHostRewrite = true;
}

function routesBuilder(scope: Scope, destination: ResolvedDestination): ResourceBuilder<"routes"> {
  const cluster = once(() => clusterBuilder(scope, destination));
  return {
    key: `routes ${destination.key}`,
    ...common(scope, destination),
    type: "routes",
    name: destination.cluster,
    tags: Object.freeze({ [LABELS.service]: destination.name }),
    hooked: ({ outbound }) => outbound?.virtualHost ?? outbound?.route,
    make(policies, run) {
      const host = virtualHostDraft(destination.cluster, destination.cluster);
      const origins = new Map<Route, Origin>();
      const external = new Set(scope.context.service(destination)?.external ? [destination.cluster] : []);
      for (const each of policies) {
        run(each, (context) =>
          hooksOf(each)?.virtualHost?.(host, {
            destination,
            ...context,
            attribute: (route, origin) => void origins.set(route, origin),
            useCluster(backend) {
              if (context.mesh.service(backend)?.external) external.add(backend.cluster);
              return context.useCluster(backend);
            },
          }),
        );
      }
      for (const route of host.routes ?? []) {
        rewriteExternalHost(route, (name) => external.has(name));
        const origin = origins.get(route);
        for (const each of policies) {
          const aimed = origin && each.byRoute?.get(`${origin.kind}/${origin.name}`);
          run(each, (context) => hooksOf(each)?.route?.(route, { destination, origin, ...context }), aimed);
        }
      }
      return { name: destination.cluster, virtualHosts: [host] };
    },
    needs: ({ clusters }) => (clusters.includes(destination.cluster) ? [cluster()] : []),
  };
}

const otherAddresses = ({ alsoAt, listen }: OutboundPlan) =>
  alsoAt.map((each) => ({ address: socketAddress(each, listen.port) }));

/** With no listener at a cluster IP, a call to it would pass through, and so get round the guard. */
const closedListener = (plan: OutboundPlan): Listener => ({
  name: plan.name,
  address: socketAddress(plan.listen.address, plan.listen.port),
  additionalAddresses: otherAddresses(plan),
  bindToPort: false,
  filterChains: [{ filters: [] }],
});

export function outboundListenerBuilder(
  scope: Scope,
  plan: OutboundPlan,
  spoken?: Protocol,
): ResourceBuilder<"listeners"> {
  const { name, listen, alsoAt, virtual, destination } = plan;
  const [ownRoutes, cluster] = [
    once(() => routesBuilder(scope, destination)),
    once(() => clusterBuilder(scope, destination)),
  ];
  const protocol = () => spoken ?? scope.context.protocol(destination);
  return {
    key: `listener ${plan.key}`,
    ...common(scope, destination),
    type: "listeners",
    name,
    tags: Object.freeze(Object.assign({}, destination.subset, { [LABELS.service]: destination.name })),
    hooked: (definition) =>
      definition.outbound?.listener ?? (guardsRoutes(definition, "outbound") && !isHttp(protocol())),
    asHttp() {
      if (isHttp(protocol())) return undefined;
      const listener = outboundListenerBuilder(scope, plan, "http");
      return { protocol: protocol(), listener, routes: ownRoutes() };
    },
    make(policies, run) {
      const listener = listenerDraft(name, listen, "OUTBOUND", protocol(), destination.cluster);
      if (virtual) takeHandedOver(listener, listen);
      if (plan.callers) confineTo(listener, plan.callers);
      if (alsoAt.length > 0) listener.additionalAddresses = otherAddresses(plan);
      for (const each of policies) {
        const routeConfs = new Map(Array.from(each.byRoute ?? [], ([route, { conf }]) => [route, conf]));
        run(each, (context) => hooksOf(each)?.listener?.(listener, { destination, routeConfs, ...context }));
      }
      return listener;
    },
    ifGuardFails: alsoAt.length > 0 ? () => closedListener(plan) : undefined,
    needs: ({ routes, clusters }) => [
      ...(routes.includes(destination.cluster) ? [ownRoutes()] : []),
      ...(clusters.includes(destination.cluster) ? [cluster()] : []),
    ],
  };
}
