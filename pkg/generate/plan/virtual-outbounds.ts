// A transparent proxy's outbounds, at the services' virtual IPs. They come in parts, each shared by all who reach it.
import { isDeepStrictEqual } from "node:util";
import { destinationOf, legacyName, onNamedPort, referredServices } from "../../context/destinations.ts";
import { addressesOf, clusterIpOwner, servicesInShard, SHARDS, virtualIpOf } from "../../context/tables/virtual-ips.ts";
import { hasTagMeshServices } from "../../context/tables/workloads.ts";
import type { PortDefinition, ResolvedDestination, Service } from "../../context/types.ts";
import { joinedAddress } from "../../envoy/bootstrap.ts";
import { outboundUdpSocket } from "../../model/addresses.ts";
import { compareText, quoted, type Finding } from "../../model/diagnostic.ts";
import type { Dataplane } from "../../model/kinds/dataplane.ts";
import { LABELS, resourceKey } from "../../model/resource.ts";
import { NONE } from "../../util/lists.ts";
import type { Scope } from "../scope.ts";
import { UDP_FEATURE } from "./client.ts";
import { NO_CLASS, type ProxyClass } from "./proxy-class.ts";
import { outboundPlan, type OutboundPlan, type ProxyPlan, type Reach, type ReachRef, type Socket } from "./types.ts";

/** As in Kuma, a service that is known only by its tag is called on this port. */
const TAG_PORT = 80;

export const ALL_SHARDS: readonly number[] = Array.from({ length: SHARDS }, (_, shard) => shard);

export const listenerName = ({ port, cluster }: ResolvedDestination, listen: Socket): string =>
  port === null ? `outbound:${joinedAddress(listen.address, listen.port)}` : cluster;

const noAddress = ({ name }: Service): Finding => ({
  severity: "warning",
  code: "no-address",
  message: `the service ${quoted(name)} has no virtual IP, since too many names hash as its does; rename it`,
});

/** Where each port number leads. As in Kuma, a tag also has any in its name, and those of its generated MeshService. */
function numberedPorts(scope: Scope, service: Service, port: PortDefinition): Map<number, ResolvedDestination> {
  const whole = destinationOf(scope, service, port);
  if (port.port !== null) return new Map([[port.port, whole]]);
  const ofEndpoints = ((hasTagMeshServices(scope) && scope.get("endpointPorts", whole.portId)) || []).map(
    (number) => [number, onNamedPort(scope, service, port, { port: number })!] as const,
  );
  const named = legacyName(service.name)?.port ?? 0;
  return new Map(ofEndpoints).set(named > 0 && named < 65_536 ? named : TAG_PORT, whole).set(TAG_PORT, whole);
}

/** A UDP listener's name does not depend on whether it has a TCP twin, which may come and go. */
export const withUdpSuffix = (name: string): string => (name.endsWith("_udp") ? name : `${name}_udp`);

/** One for each port. Only a virtual IP has UDP listeners, since datagrams to a cluster IP are not captured. */
function serviceOutbounds(scope: Scope, service: Service, ports = service.ports): OutboundPlan[] {
  const [address, ...others] = addressesOf(scope, service);
  if (address === undefined) return [];
  return ports.flatMap((port) =>
    [...numberedPorts(scope, service, port)].flatMap(([number, destination]) => {
      const listen = { address, port: number };
      const name = listenerName(destination, listen);
      if (port.transport === "TCP") return outboundPlan(name, listen, destination, true, others);
      return address === virtualIpOf(scope, service)
        ? outboundPlan(withUdpSuffix(name), listen, destination, true)
        : [];
    }),
  );
}

/**
 * A headless Service's Pod is reached at its own address. Its own proxy has its inbounds there, so these listeners, at
 * the virtual IP alone, take the place of those that the other proxies share.
 */
export function outboundsAwayFrom(scope: Scope, address: string): OutboundPlan[] {
  const service = scope.get("services", clusterIpOwner(scope, address) ?? "");
  const clusterIps = service?.clusterIps?.filter((each) => each !== address);
  return service ? serviceOutbounds(scope, { ...service, clusterIps }).filter((each) => !isUdp(each)) : [];
}

const isUdp = ({ destination }: OutboundPlan) => destination.transport === "UDP";
const udpSocketOf = ({ listen }: OutboundPlan) => JSON.stringify(outboundUdpSocket(listen.address, listen.port));

/** The sockets that the capture rules send more than one UDP port of the mesh to, which chance all but never brings about. */
function contestedUdpSockets(scope: Scope): Set<string> {
  const udpPorts = ({ ports }: Service) => ports.filter(({ transport }) => transport === "UDP");
  const inShard = (shard: number) => {
    const plans = () => servicesInShard(scope, shard).flatMap((each) => serviceOutbounds(scope, each, udpPorts(each)));
    return scope.cached(`udp sockets ${shard}`, () => plans().map(udpSocketOf), isDeepStrictEqual);
  };
  const compute = () => {
    const seen = new Set<string>();
    return new Set(ALL_SHARDS.flatMap(inShard).filter((socket) => seen.has(socket) || !seen.add(socket)));
  };
  return scope.cached("contested udp sockets", compute, isDeepStrictEqual);
}

const contested = ({ destination, listen }: OutboundPlan): Finding => ({
  severity: "warning",
  code: "no-address",
  message: `the UDP port ${listen.port} of ${quoted(destination.name)} has no listener, since capture would send it to the same socket as another service's; rename either service`,
});

/** The dialects mix, as for an outbound: a reference that picks nothing of its own kind may mean the other. */
function pickedServices(scope: Scope, { ref, from }: ReachRef): { services: Service[]; port: number | undefined } {
  const legacy = ref.kind === "Tag" ? legacyName(ref.name) : undefined;
  const kinds = { Tag: ["Tag", "MeshService"], MeshService: ["MeshService", "Tag"] } as const;
  for (const kind of ref.kind === "MeshExternalService" ? [ref.kind] : kinds[ref.kind]) {
    const wanted = { ...ref, kind: "MeshService" as const, ...(kind === "MeshService" && legacy) };
    const services = referredServices(scope, kind, wanted, from);
    if (services.length > 0) return { services, port: wanted.port };
  }
  return { services: [], port: undefined };
}

export const reachKey = (part: Reach): string => (typeof part === "number" ? String(part) : part.key);

interface VirtualOutbounds {
  readonly outbounds: readonly OutboundPlan[];
  readonly findings: readonly Finding[];
}

function planPart(scope: Scope, part: Reach, withUdp: boolean): VirtualOutbounds {
  const { services, port: wanted } =
    typeof part === "number"
      ? { services: servicesInShard(scope, part), port: undefined }
      : pickedServices(scope, part);
  const isWanted = ({ port, transport }: PortDefinition) =>
    (withUdp || transport === "TCP") && (wanted === undefined || port === null || port === wanted);
  const all = services.flatMap((service) => serviceOutbounds(scope, service, service.ports.filter(isWanted)));
  const lost = all.filter((each) => isUdp(each) && contestedUdpSockets(scope).has(udpSocketOf(each)));
  const homeless = services.filter((service) => addressesOf(scope, service).length === 0);
  return {
    outbounds: all.filter((each) => !lost.includes(each)),
    findings: [...homeless.map(noAddress), ...lost.map(contested)],
  };
}

/** The listeners for one part of a plan's `reach`. A class that goes without UDP has only those for TCP. */
export function virtualOutbounds(scope: Scope, part: Reach, { without }: ProxyClass = NO_CLASS): VirtualOutbounds {
  const withUdp = !without.includes(UDP_FEATURE);
  const key = `virtual outbounds ${reachKey(part)} ${withUdp}`;
  return scope.cached(key, () => planPart(scope, part, withUdp), isDeepStrictEqual);
}

/** Each once, though several references may pick it. */
export function reachedOutbounds(
  scope: Scope,
  { reach, proxyClass }: Pick<ProxyPlan, "reach" | "proxyClass">,
): OutboundPlan[] {
  const all = reach.flatMap((part) => virtualOutbounds(scope, part, proxyClass).outbounds);
  return [...new Map(all.map((each) => [each.key, each])).values()];
}

/** What a transparent Dataplane reaches, and a warning for each of its references that picks nothing. */
export function reachOf(scope: Scope, dataplane: Dataplane): { reach: readonly Reach[]; findings: Finding[] } {
  const { labels, spec } = dataplane;
  if (!spec.reachable) return { reach: spec.transparent ? ALL_SHARDS : NONE, findings: [] };
  // A name is resolved in the Dataplane's namespace and zone, and nothing else of the Dataplane matters.
  const place = [LABELS.namespace, LABELS.kumaZone].flatMap((key) => (labels[key] ? [[key, labels[key]]] : []));
  const findings: Finding[] = [];
  const reach = spec.reachable.map(({ path, ...ref }) => {
    const part = { key: JSON.stringify([ref, place]), ref, from: { labels: Object.fromEntries(place) } };
    if (scope.cached(`picks nothing ${part.key}`, () => virtualOutbounds(scope, part).outbounds.length === 0)) {
      const message = "picks no port of any service, so it adds nothing to what the proxy reaches; check the spelling";
      findings.push({ severity: "warning", code: "not-found", resource: resourceKey(dataplane), path, message });
    }
    return part;
  });
  return { reach: reach.toSorted((a, b) => compareText(a.key, b.key)), findings };
}
