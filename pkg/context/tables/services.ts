// Turns each way of writing a service into the one model: ports, each with its endpoints.
import type { Distributed } from "../../model/kinds/affinity.ts";
import {
  DATAPLANE,
  dataplaneZone,
  inboundStatement,
  inboundTags,
  type Dataplane,
  type DataplaneInbound,
} from "../../model/kinds/dataplane.ts";
import { isKind } from "../../model/kinds/index.ts";
import { SERVICE, servicePortKey } from "../../model/kinds/kubernetes.ts";
import {
  EXTERNAL_SERVICE,
  GENERATED_MESH_SERVICE,
  MESH_EXTERNAL_SERVICE,
  MESH_SERVICE,
  portStatement,
} from "../../model/kinds/services.ts";
import { statedProtocol, transportOf, type Transport } from "../../model/protocol.ts";
import { displayName, LABELS, resourceKey, type Resource } from "../../model/resource.ts";
import { allocationTerms } from "../allocation.ts";
import { indexed, rarest, term, type Filing } from "../indexes.ts";
import { resourceOf, type Reader } from "../state.ts";
import { serviceId, type Endpoint, type Service, type ServiceKind } from "../types.ts";
import { customTerms } from "./custom.ts";
import { isInboundReady } from "./health.ts";
import { clusterIpsOf, kubernetesPorts, sliceTerms } from "./kubernetes.ts";
import type { PortWithEndpoints } from "./protocols.ts";
import {
  candidateDataplanes,
  dataplaneTerms,
  kubernetesServicesOf,
  meshServiceTerms,
  selectingServices,
  servesPort,
  servingTerm,
  TAGS,
} from "./selection.ts";
import {
  generatedLabels,
  isServiceName,
  mergedPorts,
  taggedDataplanes,
  untaggedInbounds,
  workloadDataplanes,
  workloadServiceName,
} from "./workloads.ts";

interface Definition extends Pick<Service, "labels" | "isGenerated" | "clusterIps"> {
  readonly ports: PortWithEndpoints[];
  /** The resource, if it is of a kind that can ask for zonal affinity. */
  readonly distributed?: Distributed;
}

const externalTerm = (name: string | undefined) => `external ${name}`;
const aliasTerm = (kind: string, name: string) => `${kind} also called ${name}`;
const WRITTEN_KINDS = [MESH_SERVICE.name, SERVICE.name, MESH_EXTERNAL_SERVICE.name];

/** For a service that references can also name by a display name. */
function aliasTerms(resource: Resource): string[] {
  const alias = displayName(resource);
  return WRITTEN_KINDS.includes(resource.kind) && alias !== resource.name ? [aliasTerm(resource.kind, alias)] : [];
}

export function filingOf(reader: Reader, resource: Resource): Filing {
  const [item, aliases] = [resource.name, aliasTerms(resource)];
  if (!isKind(MESH_SERVICE, resource)) return { item, terms: [...fixedTerms(resource), ...aliases] };
  const possible = meshServiceTerms(resource);
  const chosen = possible.length > 0 ? [rarest(reader, possible)] : [];
  return { item, terms: [...chosen, ...aliases], possible: [...possible, ...aliases] };
}

function fixedTerms(resource: Resource): string[] {
  if (resource.isCustom) return customTerms(resource);
  if (isKind(DATAPLANE, resource)) return dataplaneTerms(resource);
  return isKind(EXTERNAL_SERVICE, resource)
    ? [externalTerm(resource.spec.tags[LABELS.service])]
    : [...sliceTerms(resource), ...allocationTerms(resource)];
}

/** The services that may exist because of a resource. */
export function servicesNamedBy(resource: Resource): [ServiceKind, string][] {
  if ([MESH_SERVICE, SERVICE, GENERATED_MESH_SERVICE].some(({ name }) => name === resource.kind))
    return [["MeshService", resource.name]];
  if (isKind(MESH_EXTERNAL_SERVICE, resource)) return [["MeshExternalService", resource.name]];
  if (isKind(EXTERNAL_SERVICE, resource)) return [["Tag", resource.spec.tags[LABELS.service] ?? ""]];
  if (!isKind(DATAPLANE, resource) || resource.spec.pod) return [];
  const tagged = resource.spec.inbounds.flatMap((inbound) => inboundTags(resource, inbound)[LABELS.service] || []);
  const [named, workload] = [tagged.map((name): [ServiceKind, string] => ["Tag", name]), workloadServiceName(resource)];
  return workload === undefined ? named : [...named, ["MeshService", workload]];
}

/** The services that a Dataplane is an endpoint of. */
export const servicesOf = (reader: Reader, dataplane: Dataplane): [ServiceKind, string][] => [
  ...servicesNamedBy(dataplane).filter(
    ([kind, name]) => kind === "Tag" || reader.get("services", serviceId(kind, name))?.isGenerated,
  ),
  ...[...selectingServices(reader, dataplane).map(({ name }) => name), ...kubernetesServicesOf(dataplane)].map(
    (name): [ServiceKind, string] => ["MeshService", name],
  ),
];

// An endpoint that did not change stays the same object, so a large service is cheap to compare and to keep.
const knownEndpoints = new WeakMap<DataplaneInbound, Endpoint>();

export function inboundEndpoint(reader: Reader, dataplane: Dataplane, inbound: DataplaneInbound): Endpoint {
  const [known, ready] = [knownEndpoints.get(inbound), isInboundReady(reader, dataplane, inbound)];
  if (known?.ready === ready) return known;
  const endpoint = {
    address: dataplane.spec.advertisedAddress ?? inbound.address,
    port: inbound.port,
    ready,
    ...inboundStatement(dataplane, inbound),
    tags: { ...dataplane.labels, ...inbound.tags },
    zone: dataplaneZone(dataplane),
    priority: 0,
    source: resourceKey(dataplane),
  };
  knownEndpoints.set(inbound, endpoint);
  return endpoint;
}

function endpointsOf(
  reader: Reader,
  dataplanes: readonly Dataplane[],
  serves: (dataplane: Dataplane, inbound: DataplaneInbound) => boolean,
): Endpoint[] {
  return dataplanes.flatMap((dataplane) =>
    dataplane.spec.inbounds
      .filter((inbound) => serves(dataplane, inbound))
      .map((inbound) => inboundEndpoint(reader, dataplane, inbound)),
  );
}

function taggedService(reader: Reader, name: string): Definition | undefined {
  const internal = endpointsOf(
    reader,
    taggedDataplanes(reader, name),
    (dataplane, inbound) => inbound.state !== "Ignored" && inboundTags(dataplane, inbound)[LABELS.service] === name,
  );
  const external = [...indexed(reader, externalTerm(name))]
    .flatMap((key) => resourceOf(reader, EXTERNAL_SERVICE, key) ?? [])
    .map((resource): Endpoint => {
      const { tags, networking } = resource.spec;
      const { host: address, port } = networking.address;
      return {
        address,
        port,
        ready: true,
        ...statedProtocol(tags[LABELS.protocol], resource.protocols),
        tags,
        zone: tags[LABELS.zone],
        priority: 0,
        source: resourceKey(resource),
      };
    });
  const ports = (["TCP", "UDP"] satisfies Transport[]).flatMap((transport): PortWithEndpoints[] => {
    const carried = (endpoint: Endpoint) => transportOf(endpoint.protocol) === transport;
    const endpoints = [...internal, ...external].filter(carried);
    return endpoints.length > 0
      ? [{ port: null, name: undefined, transport, declared: undefined, endpoints, external: external.some(carried) }]
      : [];
  });
  return ports.length > 0 ? { labels: { [LABELS.service]: name }, ports } : undefined;
}

/** Any other service goes before a workload's, so that a label can draw no traffic from it. */
function isNameTaken(reader: Reader, name: string): boolean {
  const others = [
    term(TAGS, LABELS.service, name),
    externalTerm(name),
    ...WRITTEN_KINDS.map((kind) => aliasTerm(kind, name)),
  ];
  return (
    others.some((key) => reader.get("index", key)) || resourceOf(reader, MESH_EXTERNAL_SERVICE, name) !== undefined
  );
}

function workloadService(reader: Reader, name: string): Definition | undefined {
  if (!isServiceName(name) || isNameTaken(reader, name)) return undefined;
  const ports = mergedPorts(workloadDataplanes(reader, name), untaggedInbounds, inboundEndpoint.bind(null, reader));
  return ports.length > 0 ? { labels: generatedLabels(reader.mesh, name), ports, isGenerated: true } : undefined;
}

function podEndpoints(reader: Reader, servicePort: string, names = indexed(reader, servingTerm(servicePort))) {
  const pods = [...names].flatMap((name) => resourceOf(reader, DATAPLANE, name) ?? []);
  return endpointsOf(reader, pods, (_, { servicePorts }) => servicePorts?.includes(servicePort) === true);
}

/**
 * One Pod of a headless Service, which callers dial at the Pod's own address. That is taken from the Pod, since anyone
 * may list any address in a slice. Calls to a Pod that has no sidecar pass through.
 */
function headlessMember(reader: Reader, name: string): Definition | undefined {
  const member = resourceOf(reader, GENERATED_MESH_SERVICE, name);
  const pod = member && resourceOf(reader, DATAPLANE, member.spec.selector.dataplaneRef?.name ?? "");
  const service = pod?.spec.pod && resourceOf(reader, SERVICE, member!.spec.service);
  if (!service) return undefined;
  const ports = kubernetesPorts(undefined, service, (port) =>
    podEndpoints(reader, servicePortKey(service.name, port), [pod.name]),
  );
  return {
    labels: member!.labels,
    ports: ports.filter(({ endpoints }) => endpoints.length > 0),
    clusterIps: [pod.spec.address],
  };
}

/** A Kubernetes Service is referred to as a MeshService, and goes before one of its name, which Kuma would have made from it. */
function meshService(reader: Reader, name: string, cluster: Reader): Definition | undefined {
  const native = resourceOf(reader, SERVICE, name);
  if (native) {
    const ports = kubernetesPorts(cluster, native, (port) => podEndpoints(reader, servicePortKey(name, port)));
    const { labels } = resourceOf(reader, GENERATED_MESH_SERVICE, name) ?? native;
    return { labels, ports, clusterIps: clusterIpsOf(native), distributed: native };
  }
  const service = resourceOf(reader, MESH_SERVICE, name);
  if (!service) return headlessMember(reader, name) ?? workloadService(reader, name);
  const dataplanes = candidateDataplanes(reader, service);
  const ports = service.spec.ports.map((port) => ({
    port: port.port,
    name: port.name,
    transport: transportOf(port.appProtocol),
    declared: portStatement(port),
    external: false,
    endpoints: endpointsOf(reader, dataplanes, (dataplane, inbound) => servesPort(service, port, dataplane, inbound)),
  }));
  return { labels: service.labels, ports, distributed: service };
}

function meshExternalService(reader: Reader, name: string): Definition | undefined {
  const service = resourceOf(reader, MESH_EXTERNAL_SERVICE, name);
  if (!service) return undefined;
  const { match, endpoints = [] } = service.spec;
  const stated = statedProtocol(match.protocol ?? "tcp", service.protocols);
  const shared = {
    ready: true,
    ...stated,
    tags: {},
    zone: undefined,
    source: resourceKey(service),
  };
  const listed = endpoints.map(({ address, port, priority = 0 }) => ({ ...shared, address, port, priority }));
  return {
    labels: service.labels,
    ports: [
      {
        port: match.port,
        name: undefined,
        transport: "TCP",
        declared: match.protocol === undefined ? undefined : stated,
        external: true,
        endpoints: listed,
      },
    ],
  };
}

export const DEFINITIONS: Record<
  ServiceKind,
  (reader: Reader, name: string, cluster: Reader) => Definition | undefined
> = {
  MeshService: meshService,
  MeshExternalService: meshExternalService,
  Tag: taggedService,
};
