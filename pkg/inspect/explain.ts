// Why a proxy has the configuration that it has. It reads the same plan, and asks the same matchers, as serving does.
import { inboundOf } from "../context/mesh-context.ts";
import { resourceOf } from "../context/state.ts";
import type { ResolvedDestination } from "../context/types.ts";
import { joinedAddress } from "../envoy/bootstrap.ts";
import { credentialsOf } from "../generate/plan/credentials.ts";
import { targetOf } from "../generate/plan/effective-policies.ts";
import { closuresOf } from "../generate/plan/guards.ts";
import { parsedProxyId } from "../generate/plan/plan.ts";
import { classOf, inboundClassOf } from "../generate/plan/proxy-class.ts";
import type { InboundPlan, OutboundPlan, PlanItem } from "../generate/plan/types.ts";
import { reachedOutbounds } from "../generate/plan/virtual-outbounds.ts";
import { groupOf } from "../generate/proxies/groups.ts";
import { issuerOf, standingOf } from "../generate/resources/secrets.ts";
import type { Scope } from "../generate/scope.ts";
import { compareText, quoted, sortedDiagnostics, type Diagnostic } from "../model/diagnostic.ts";
import { DATAPLANE, inboundProtocol, type Dataplane, type DataplaneInbound } from "../model/kinds/dataplane.ts";
import { suggestion } from "../model/nearest.ts";
import { briefStatement, type Protocol } from "../model/protocol.ts";
import { displayName } from "../model/resource.ts";
import { flatMapInSteps, runInSlices } from "../util/steps.ts";
import { factsRead, type FactExplanation } from "./explain-facts.ts";
import { invalidPolicies, Misses, placeOf, type PolicyMiss, type SourceLocation } from "./explain-misses.ts";
import { Settings, type PolicyExplanation } from "./explain-settings.ts";
import { previewProxy, type Inspected } from "./render.ts";
import { callVerdict, combinedVerdict, type CallOutcome, type Sidecars, type Verdict } from "./verdict.ts";

export interface PolicyMatches {
  policies: PolicyExplanation[];
  /** The closest first, up to a limit. */
  missed: PolicyMiss[];
  moreMissed: number;
}

export interface TrafficExplanation extends PolicyMatches {
  protocol: Protocol;
  /** Present for a plugin's protocol, which `protocol` carries. */
  appProtocol?: string;
  /** Why it has that protocol. */
  reason: string;
}

export interface DestinationExplanation extends TrafficExplanation {
  service: string;
  port: number | null;
  cluster: string;
  /** For a transparent proxy, the names and the addresses that lead to the service. */
  hostnames?: string[];
  addresses?: string[];
  /** Whether the proxy's calls to it get in. */
  call: { outcome: CallOutcome; reason: string; rule: SourceLocation | null };
}

export interface ListenerExplanation {
  listen: string;
  /** False if the proxy has no listener for it. */
  open: boolean;
  /** What hooks read for its resources, those of its backends included. */
  facts: FactExplanation[];
}

export interface Explanation {
  proxy: string;
  /** `backends` are the other destinations that its routes send to. */
  outbounds: (DestinationExplanation & ListenerExplanation & { backends: DestinationExplanation[] })[];
  inbounds: (TrafficExplanation & ListenerExplanation & { section: string })[];
  /** Its `facts` are those read for what policies add to the proxy. */
  proxyWide: PolicyMatches & Pick<ListenerExplanation, "facts">;
  /** The mesh's resources that are in error, and so may be a policy that was meant for this proxy. */
  invalid: PolicyMiss[];
  /** What went wrong while the proxy's configuration was built. */
  diagnostics: Diagnostic[];
}

class NoOutboundError extends Error {
  override readonly name = "NoOutboundError";
  readonly code = "no-outbound";
}

class NotDataplaneError extends Error {
  override readonly name = "NotDataplaneError";
  readonly code = "not-dataplane";
}

const NO_LISTENER: Verdict = { outcome: "unreachable", reason: "the caller's proxy has no listener for it" };

const isTcp = ({ destination }: OutboundPlan) => destination.transport === "TCP";
const socketOf = ({ listen, destination }: OutboundPlan) => `${listen.address} ${listen.port} ${destination.serviceId}`;

function inboundReason(dataplane: Dataplane, inbound: DataplaneInbound, protocol: Protocol): string {
  if (inboundProtocol(dataplane, inbound) !== "unknown") return "the inbound states it";
  return protocol === "unknown"
    ? "neither the inbound nor a service that selects it states one"
    : "the services that select the inbound declare it";
}

function namesOf(scope: Scope, destination: ResolvedDestination): string[] {
  const { name, port, portName, cluster } = destination;
  const names = [name, displayName(targetOf(scope, destination).service)];
  const sections = [port ?? [], portName ?? []].flat();
  return [
    ...names,
    ...names.flatMap((each) => sections.map((section) => `${each}:${section}`)),
    cluster,
    ...scope.context.hostnames(destination),
  ];
}

/**
 * With `to`, only the outbounds that lead to that service, directly or by a route. It describes the resources as they
 * are now: a connected proxy may hold a last good version instead. Rejects with `NoProxyError` or `NoOutboundError`.
 */
export async function explanation(
  inspected: Inspected,
  id: string,
  { to, zone }: { to?: string | undefined; zone?: string | undefined } = {},
): Promise<Explanation> {
  const client = { kind: "envoy", zone } as const;
  const { store } = inspected;
  const { proxy, preview } = await previewProxy(inspected, id, client);
  const { mesh, name } = parsedProxyId(id);
  const scope = preview.environment.scope(mesh);
  const dataplane = resourceOf(scope, DATAPLANE, name);
  if (!dataplane)
    throw new NotDataplaneError(`${quoted(id)} is not a Dataplane, so no policy applies to it; use render to see it`);

  const { plan } = proxy;
  const { proxyClass } = plan;
  const groupFor = (item: PlanItem, of = proxyClass) => preview.environment.graph.read(groupOf(scope, of, item));
  // A hook may yet have removed a listener that is in the plan.
  const nodesOf = (item: InboundPlan | OutboundPlan, of = proxyClass) => {
    const { nodes } = groupFor(item, of);
    return nodes[0]?.built.resource ? nodes : undefined;
  };
  const [settings, misses] = [new Settings(scope, store.catalog), new Misses(scope, store.catalog, dataplane)];

  const sidecars: Sidecars = {
    uris: (other) => credentialsOf(scope, other).certificate?.uris ?? [],
    isTrusted: ({ name: other }) => {
      const identity = scope.get("identities", other);
      const issuer = identity && issuerOf(scope, identity);
      return issuer !== undefined && standingOf(scope, issuer).anchored;
    },
    isClosed: (other, inbound) => closuresOf(scope, other, classOf(scope, other, client, false)).inbound(inbound),
  };
  const verdictOf = (destination: ResolvedDestination) =>
    scope.cached(`verdict ${destination.key}`, () =>
      callVerdict(scope, store.registry, dataplane, destination, sidecars),
    );

  function explained(
    destination: ResolvedDestination,
    isBackend: boolean,
    { rule, ...verdict }: Verdict,
  ): DestinationExplanation {
    const protocol = scope.context.protocol(destination);
    const { policies, unused, routes } = settings.outbound(proxyClass, destination, protocol, isBackend);
    return {
      service: destination.name,
      port: destination.port,
      cluster: destination.cluster,
      ...(dataplane!.spec.transparent && {
        hostnames: scope.context.hostnames(destination),
        addresses: scope.context.addresses(destination),
      }),
      call: { ...verdict, rule: rule ? placeOf(store.catalog, rule.policy, rule.path) : null },
      ...briefStatement(scope.context.service(destination) ?? { protocol }),
      reason: scope.context.service(destination)?.reason ?? "there is no such service or port",
      policies,
      ...misses.outbound(targetOf(scope, destination), routes, unused, to !== undefined),
    };
  }

  const known = new Set<string>();
  const isWanted = (destination: ResolvedDestination) => {
    const names = namesOf(scope, destination);
    for (const each of names) known.add(each);
    return to === undefined || names.includes(to);
  };
  const closed = new Set(plan.closed);
  const listed = [...plan.outbounds.filter((each) => each.role === "outbound"), ...closed];
  const position = ({ listen }: OutboundPlan) =>
    dataplane.spec.outbounds.findIndex(({ address, port }) => address === listen.address && port === listen.port);
  // A service with both transports on one port is explained once.
  const withoutTwins = (all: readonly OutboundPlan[]) => {
    const sockets = new Set(all.filter(isTcp).map(socketOf));
    return all.filter((each) => isTcp(each) || !sockets.has(socketOf(each)));
  };
  const [written, virtual] = [withoutTwins(listed), withoutTwins(reachedOutbounds(scope, plan))];
  const planned = [
    ...(closed.size > 0 ? written.toSorted((a, b) => position(a) - position(b)) : written),
    ...virtual.toSorted((a, b) => compareText(a.destination.key, b.destination.key)),
  ];
  const explainOutbound = (outbound: OutboundPlan): Explanation["outbounds"] => {
    const { destination } = outbound;
    const tree = closed.has(outbound) ? undefined : nodesOf(outbound);
    const backends = new Map(tree?.flatMap(({ built }) => built?.backends ?? []).map((each) => [each.key, each]));
    backends.delete(destination.key);
    const isRoutedAway =
      backends.size > 0 && !tree?.some(({ built }) => built?.resource?.clusters.includes(destination.cluster));
    const shown = isWanted(destination) ? [...backends.values()] : [...backends.values()].filter(isWanted);
    if (!isWanted(destination) && shown.length === 0) return [];
    const listen = joinedAddress(outbound.listen.address, outbound.listen.port);
    const verdict = isRoutedAway
      ? combinedVerdict([...backends.values()].map(verdictOf), "backends")
      : verdictOf(destination);
    return [
      {
        listen,
        open: tree !== undefined,
        facts: factsRead(tree),
        ...explained(destination, false, tree ? verdict : NO_LISTENER),
        backends: shown.map((each) => explained(each, true, verdictOf(each))),
      },
    ];
  };
  const outbounds = await runInSlices(flatMapInSteps(planned, explainOutbound));
  if (to !== undefined && outbounds.length === 0) {
    const fix = suggestion(to, known, "add it to the Dataplane's outbound list");
    throw new NoOutboundError(`${id} has no outbound or route to ${quoted(to)}; ${fix}`);
  }

  const inbounds = (to === undefined ? dataplane.spec.inbounds : []).map((inbound, index) => {
    const item = plan.inbounds.find((each) => each.index === index);
    const { section, protocol, appProtocol } = inboundOf(scope, dataplane, inbound);
    const { policies, unused } = settings.inbound(inboundClassOf(scope, proxyClass, dataplane, inbound), protocol);
    const tree = item && nodesOf(item, item.proxyClass);
    return {
      section,
      listen: joinedAddress(inbound.address, inbound.port),
      open: tree !== undefined,
      facts: factsRead(tree),
      ...briefStatement({ protocol, appProtocol }),
      reason: inboundReason(dataplane, inbound, protocol),
      policies,
      ...misses.inbound(inbound, unused),
    };
  });

  const added = plan.additions.flatMap((item) => groupFor(item).nodes);
  return {
    proxy: id,
    outbounds,
    inbounds,
    proxyWide: { policies: settings.proxyWide(proxyClass), ...misses.proxyWide(), facts: factsRead(added) },
    invalid: invalidPolicies(scope, store.catalog),
    diagnostics: sortedDiagnostics(store.traced(proxy.findings())),
  };
}
