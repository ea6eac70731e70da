// A Kubernetes Service's ports and endpoints, from its EndpointSlices and its Endpoints.
import { familyOf, type Family } from "../../model/addresses.ts";
import { protocolAnnotation } from "../../model/annotations.ts";
import { compareText, quoted, type Finding, type Path } from "../../model/diagnostic.ts";
import { ipAddress } from "../../model/fields.ts";
import { requestedAffinity } from "../../model/kinds/affinity.ts";
import { isKind } from "../../model/kinds/index.ts";
import {
  ENDPOINT_SLICE,
  ENDPOINTS,
  NODE,
  SERVICE_NAME_LABEL,
  type EndpointSliceSpec,
  type ServiceSpec,
} from "../../model/kinds/kubernetes.ts";
import { suggestion } from "../../model/nearest.ts";
import { statedProtocol, type StatedProtocol } from "../../model/protocol.ts";
import { LABELS, resourceKey, type Resource } from "../../model/resource.ts";
import { indexed } from "../indexes.ts";
import { resourceOf, type Reader } from "../state.ts";
import type { Endpoint } from "../types.ts";
import type { Declaration, PortWithEndpoints } from "./protocols.ts";

type Slice = Resource<EndpointSliceSpec>;
type Port = ServiceSpec["ports"][number];

const serviceOf = ({ labels }: Slice) => `${labels[SERVICE_NAME_LABEL]}.${labels[LABELS.namespace]}`;

/** The slices that a resource is, or stands for. */
function slicesIn(resource: Resource | undefined): Slice[] {
  if (isKind(ENDPOINT_SLICE, resource)) return [resource];
  if (!isKind(ENDPOINTS, resource) || resource.labels["endpointslice.kubernetes.io/skip-mirror"] === "true") return [];
  return resource.spec.subsets.map((spec) => ({ ...resource, spec }));
}

/** The index terms of an EndpointSlice. Other kinds have none. */
export const sliceTerms = (resource: Resource): string[] =>
  isKind(ENDPOINT_SLICE, resource) ? [`slice of ${serviceOf(resource)}`] : [];

const slices = (cluster: Reader, term: string) =>
  [...indexed(cluster, term)].toSorted(compareText).flatMap((name) => resourceOf(cluster, ENDPOINT_SLICE, name) ?? []);

const slicesOf = (cluster: Reader, service: string) =>
  [...slices(cluster, `slice of ${service}`), ...slicesIn(resourceOf(cluster, ENDPOINTS, service))].filter(
    ({ spec }) => spec.addressType !== "FQDN",
  );

/** Ports are paired by name, which is how a named target port comes to a number for each pod. */
const slicePort = ({ spec }: Slice, port: Port) =>
  spec.ports.find(({ name, protocol }) => name === port.name && protocol === port.protocol);

const standing = ({ ready, terminating }: Endpoint) => (ready ? 2 : terminating ? 0 : 1);

/** A UDP port is `udp` whatever it says, unless it names a protocol that is carried so. */
function overUdp(name: string | undefined, { protocols }: Resource): StatedProtocol {
  const stated = statedProtocol(name, protocols);
  return stated.protocol === "udp" ? stated : { protocol: "udp" };
}

function portEndpoints(cluster: Reader, own: readonly Slice[], port: Port): Endpoint[] {
  const found = new Map<string, Endpoint>();
  for (const slice of own) {
    const target = slicePort(slice, port);
    if (target?.port === undefined) continue;
    for (const {
      addresses: [address = ""],
      conditions = {},
      zone,
      nodeName = "",
    } of slice.spec.endpoints) {
      const { ready = true, serving = true, terminating = false } = conditions;
      const endpoint: Endpoint = {
        address,
        port: target.port,
        // With publishNotReadyAddresses, a pod stays ready while it terminates.
        ready,
        ...(terminating && !ready && { terminating: serving ? "serving" : "stopped" }),
        ...(port.protocol === "UDP"
          ? overUdp(target.appProtocol, slice)
          : statedProtocol(target.appProtocol, slice.protocols)),
        tags: {},
        zone: zone ?? resourceOf(cluster, NODE, nodeName)?.labels[LABELS.zone],
        priority: 0,
        source: resourceKey(slice),
      };
      // A pod is in two slices for a moment when it moves between them.
      const twin = found.get(`${address} ${target.port}`);
      if (!twin || standing(endpoint) > standing(twin)) found.set(`${address} ${target.port}`, endpoint);
    }
  }
  return [...found.values()];
}

/** A dual-stack pod is listed once for each family, and must count once. */
function inOneFamily(endpoints: readonly Endpoint[], { ipFamilies, requested }: ServiceSpec): Endpoint[] {
  const of = (family: Family) => endpoints.filter(({ address }) => familyOf(address) === family);
  const candidates: Family[] = ipFamilies?.length
    ? ipFamilies
    : [familyOf(requested?.addresses[0] ?? ""), "IPv4", "IPv6"];
  return candidates.map(of).find((list) => list.length > 0) ?? [];
}

/** As in Kuma, the annotation counts unless `appProtocol` is a protocol that we know. */
function declaration(service: Resource, { port, protocol, appProtocol }: Port): Declaration {
  if (protocol === "UDP") return { declared: overUdp(appProtocol, service) };
  const key = protocolAnnotation(port);
  const [own, annotated] = [appProtocol, service.annotations[key]]
    .map((name) => statedProtocol(name, service.protocols))
    .map((each) => (each.protocol === "unknown" || each.protocol === "udp" ? undefined : each));
  if (!own && annotated) return { declared: annotated, declaredBy: `the annotation ${key}` };
  // Kubernetes allows any name in appProtocol, and one that we do not know is still carried as TCP.
  return { declared: own ?? (appProtocol === undefined ? undefined : { protocol: "tcp" }) };
}

/** It comes from a slice, so it has no sidecar that we know of. */
export const isListedOnly = ({ source }: Endpoint): boolean => source.startsWith("Endpoint");

/** The Pods that have sidecars, whose own status says whether they are ready, and whatever else the slices list. */
function withSidecars(listed: Endpoint[], sidecars: readonly Endpoint[], spec: ServiceSpec): Endpoint[] {
  if (sidecars.length === 0) return inOneFamily(listed, spec);
  const inFamily = inOneFamily(listed, { ...spec, ipFamilies: [familyOf(sidecars[0]!.address)] });
  const others = new Map(inFamily.map((endpoint) => [endpoint.address, endpoint]));
  const own = sidecars.map((endpoint) => {
    const { terminating } = others.get(endpoint.address) ?? {};
    // A load balancer keeps its connections to a Pod that is terminating, and falls back on it.
    return spec.type === "LoadBalancer" && terminating && !endpoint.ready ? { ...endpoint, terminating } : endpoint;
  });
  const addresses = new Set(sidecars.map(({ address }) => address));
  return [...own, ...inFamily.filter(({ address }) => !addresses.has(address))];
}

/** Without `cluster`, its slices are left out. */
export function kubernetesPorts(
  cluster: Reader | undefined,
  service: Resource<ServiceSpec>,
  sidecarsOf: (port: Port) => Endpoint[],
): PortWithEndpoints[] {
  const { type, externalName, ports } = service.spec;
  const own = cluster ? slicesOf(cluster, service.name) : [];
  const external = type === "ExternalName" && externalName !== undefined;
  return ports.flatMap((port): PortWithEndpoints[] => {
    if (port.protocol === "SCTP") return [];
    const said = declaration(service, port);
    const endpoints = external
      ? [
          {
            address: externalName,
            port: port.port,
            ready: true,
            ...(said.declared ?? { protocol: "tcp" as const }),
            tags: {},
            zone: undefined,
            priority: 0,
            source: resourceKey(service),
          },
        ]
      : withSidecars(cluster ? portEndpoints(cluster, own, port) : [], sidecarsOf(port), service.spec);
    return [{ port: port.port, name: port.name, transport: port.protocol, ...said, external, endpoints }];
  });
}

/** None for a headless Service. A listener on a wildcard or loopback address would take other connections too. */
export function clusterIpsOf({ spec }: Resource<ServiceSpec>): string[] {
  const addresses = [spec.clusterIP, spec.clusterIPs].flat().flatMap((each) => ipAddress.safeParse(each).data ?? []);
  return [...new Set(addresses)].filter((address) => !/^(0\.|127\.|::)/.test(address)).slice(0, 2);
}

/** Warnings for a Service whose slices do not give it the endpoints that its author expects. */
export function sliceFindings(cluster: Reader, service: Resource<ServiceSpec>, isOfPods: boolean): Finding[] {
  const { type, selector, ports } = service.spec;
  if (type === "ExternalName") return [];
  const findings: Finding[] = [];
  const warn = (path: Path, code: string, message: string) =>
    findings.push({ severity: "warning", code, path, message, resource: resourceKey(service) });
  const own = slicesOf(cluster, service.name);
  if (own.length === 0 && !isOfPods && Object.keys(selector ?? {}).length > 0)
    warn(
      ["selector"],
      "no-match",
      `selects nothing, since only a cluster's Pods with sidecars are read and the Service has no EndpointSlice; add one with the label ${SERVICE_NAME_LABEL}: ${service.labels[LABELS.displayName]}`,
    );
  const populated = own.filter(({ spec }) => spec.endpoints.length > 0);
  for (const [index, port] of ports.entries()) {
    if (port.protocol === "SCTP" || populated.length === 0) continue;
    if (populated.some((slice) => slicePort(slice, port))) continue;
    const names = populated.flatMap(({ spec }) => spec.ports.flatMap(({ name }) => name ?? []));
    const others = names.filter((name) => name !== port.name);
    warn(
      ["ports", index],
      "no-match",
      `has no endpoints, since they list no ${port.protocol} port named ${quoted(port.name ?? "")}; ${suggestion(port.name ?? "", others, "give both the same name and protocol")}`,
    );
  }
  if (!requestedAffinity(service) && own.some(({ spec }) => spec.endpoints.some(({ hints }) => hints)))
    warn(
      [],
      "unsupported",
      "the hints in its EndpointSlices are ignored; set spec.trafficDistribution to PreferSameZone",
    );
  return findings;
}
