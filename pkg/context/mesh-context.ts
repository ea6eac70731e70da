import { compareText } from "../model/diagnostic.ts";
import type { Labels } from "../model/fields.ts";
import { inboundSection, inboundStatement, type Dataplane, type DataplaneInbound } from "../model/kinds/dataplane.ts";
import type { BackendProtocol } from "../model/kinds/load-balancer.ts";
import { portStatement } from "../model/kinds/services.ts";
import { commonProtocol, commonStatement, type Protocol, type Transport } from "../model/protocol.ts";
import type { BackendRef, Referrer } from "../model/references.ts";
import { hasLabels } from "../model/resource.ts";
import { resolvedDestination } from "./destinations.ts";
import type { Reader } from "./state.ts";
import { customResource, customResources, type KindPlugin } from "./tables/custom.ts";
import { hostnamesOf } from "./tables/hostnames.ts";
import { issuers, socketKey } from "./tables/identities.ts";
import { selectingServices, servesPort } from "./tables/selection.ts";
import { addressesOf } from "./tables/virtual-ips.ts";
import {
  portId,
  serviceId,
  type CustomResource,
  type Destination,
  type Endpoint,
  type Inbound,
  type ResolvedDestination,
  type Service,
  type ServiceKind,
  type ServicePort,
  type ServiceTls,
  type ZonalAffinity,
} from "./types.ts";
import { NO_AFFINITY } from "./zonal.ts";

/**
 * The facts of one mesh at one moment. It never changes.
 *
 * A service is given by name or as a destination. Where a MeshService and a `kuma.io/service` tag
 * share a name, the name means the MeshService.
 */
export interface MeshContext {
  readonly name: string;
  /** Without a port, the common protocol of the service's TCP ports. `unknown` if there is no such service. */
  protocol(service: string | Destination | Inbound, port?: number, transport?: Transport): Protocol;
  /** The entry of the protocol map, with its reason. Without a port, that of the service's first. */
  service(service: string | Destination, port?: number, transport?: Transport): ServicePort | undefined;
  /** Ready or not, in a stable order. Without a port, those of every port. */
  endpoints(service: string | Destination, port?: number, transport?: Transport): readonly Endpoint[];
  /** Where a reference leads, if anywhere. `from` is the policy that holds it, for its namespace. */
  destination(ref: BackendRef, from?: Referrer): Destination | undefined;
  /** Nothing, if none of its endpoints has mutual TLS. Without a port, it is ready when all its ports are. */
  tls(service: string | Destination, port?: number): ServiceTls | undefined;
  /** Where a transparent proxy reaches it: its virtual IP, and then a Kubernetes Service's cluster IPs. */
  addresses(service: string | Destination): string[];
  /** The names that resolve to the first of those. */
  hostnames(service: string | Destination): string[];
  /** The trust domains in which the control plane issues this mesh's certificates, in order. */
  trustDomains(): string[];
  /** What the service's `trafficDistribution` comes to. */
  zonalAffinity(service: string | Destination): ZonalAffinity;
  /** What a load balancer's backend for the Service carries. Nothing, unless it is of type LoadBalancer. */
  backendProtocol(service: string): BackendProtocol | undefined;
  /** The whole protocol map, by name and port. */
  services(): ServicePort[];
  /** A resource of a plugin's kind. An invalid one keeps its last good version, and without one it is absent. */
  resource<Spec>(kind: KindPlugin<Spec>, name: string): CustomResource<Spec> | undefined;
  /** The resources of a plugin's kind that have all the labels, in order of name. */
  resources<Spec>(kind: KindPlugin<Spec>, filter?: { readonly labels?: Labels | undefined }): CustomResource<Spec>[];
  /**
   * Computed once for each key, whoever asks, and again only when something that it read has changed. The result is
   * frozen. Throws if the fact does, or if it reads itself.
   */
  fact<Key extends readonly unknown[], Value>(fact: FactPlugin<Key, Value>, ...key: NoInfer<Key>): Value;
}

/** Something that is computed from the mesh, as `defineFact` returns it. `Key` is `[]` for a fact without a key. */
export interface FactPlugin<Key extends readonly unknown[] = never, Value = unknown> {
  readonly defines: "fact";
  readonly name: string;
  readonly compute: (mesh: MeshContext, ...key: Key) => Value;
}

/** All of a context but plugins' facts. */
export type BuiltInContext = Omit<MeshContext, "fact">;

const BY_PRECEDENCE: readonly ServiceKind[] = ["MeshService", "MeshExternalService", "Tag"];

export const isResolved = (value: object): value is ResolvedDestination => "portId" in value;

function portIds(reader: Reader, subject: string | Destination, port?: number, transport?: Transport): string[] {
  if (typeof subject !== "string")
    return isResolved(subject)
      ? [subject.portId]
      : portIds(reader, subject.name, subject.port ?? undefined, subject.transport);
  for (const kind of BY_PRECEDENCE) {
    const id = serviceId(kind, subject);
    const service = reader.get("services", id);
    if (!service?.ports.length) continue;
    const ports = service.ports.filter((each) => port === undefined || each.port === null || each.port === port);
    const carried = ports.filter((each) => each.transport === (transport ?? "TCP"));
    return (carried.length > 0 || transport ? carried : ports).map((each) => portId(id, each));
  }
  return [];
}

/** The service as a list of one, if it exists. */
function serviceOf(reader: Reader, subject: string | Destination): Service[] {
  const entry = reader.get("protocols", portIds(reader, subject)[0] ?? "");
  return entry ? [reader.get("services", serviceId(entry.kind, entry.name))!] : [];
}

/** Port ids with their entries, in the order that they are listed. */
export function protocolMap(reader: Reader): [id: string, entry: ServicePort][] {
  const rows = [...reader.keys("protocols")].flatMap((id): [string, ServicePort][] => {
    const entry = reader.get("protocols", id);
    return entry ? [[id, entry]] : [];
  });
  return rows.toSorted(
    ([idA, a], [idB, b]) =>
      compareText(a.name, b.name) || (a.port ?? 65536) - (b.port ?? 65536) || compareText(idA, idB),
  );
}

export function builtInContext(reader: Reader): BuiltInContext {
  return {
    name: reader.mesh,
    protocol(subject, port, transport) {
      if (typeof subject !== "string" && "section" in subject) return subject.protocol;
      return commonProtocol(
        portIds(reader, subject, port, transport).map((id) => reader.get("protocols", id)?.protocol ?? "unknown"),
      );
    },
    service: (subject, port, transport) => reader.get("protocols", portIds(reader, subject, port, transport)[0] ?? ""),
    endpoints(subject, port, transport) {
      const endpoints = portIds(reader, subject, port, transport).flatMap((id) => reader.get("endpoints", id) ?? []);
      if (typeof subject === "string") return endpoints;
      const only = isResolved(subject) ? subject.endpointPort : undefined;
      return subject.subset || only !== undefined
        ? endpoints.filter((each) => hasLabels(each.tags, subject.subset) && each.port === (only ?? each.port))
        : endpoints;
    },
    destination(ref, from) {
      const destination = resolvedDestination(reader, ref, from);
      return destination.exists ? destination : undefined;
    },
    tls(subject, port) {
      const ports = portIds(reader, subject, port).map((id) => reader.get("tls", id));
      if (ports.length < 2 || !ports.some(Boolean)) return ports[0];
      const identities = [...new Set(ports.flatMap((each) => each?.identities ?? []))].toSorted();
      return { ready: ports.every((each) => each?.ready), strict: ports.some((each) => each?.strict), identities };
    },
    addresses: (subject) => serviceOf(reader, subject).flatMap((service) => addressesOf(reader, service)),
    hostnames: (subject) => serviceOf(reader, subject).flatMap((service) => hostnamesOf(reader, service)),
    trustDomains: () => [...new Set(issuers(reader).map(({ trustDomain }) => trustDomain))].toSorted(),
    zonalAffinity(subject) {
      const id =
        typeof subject === "string" ? serviceId("MeshService", subject) : isResolved(subject) ? subject.serviceId : "";
      return reader.get("affinities", id) ?? NO_AFFINITY;
    },
    backendProtocol: (service) => reader.get("balanced", service)?.backend,
    services: () => protocolMap(reader).map(([, entry]) => entry),
    resource: (kind, name) => customResource(reader, kind, name),
    resources: (kind, filter) => customResources(reader, kind, filter),
  };
}

/** An inbound speaks what it says, or else what the services that select it declare. */
export function inboundOf(reader: Reader, dataplane: Dataplane, inbound: DataplaneInbound): Inbound {
  const own = inboundStatement(dataplane, inbound);
  const declared = () =>
    selectingServices(reader, dataplane).flatMap((service) =>
      service.spec.ports.flatMap((port) =>
        servesPort(service, port, dataplane, inbound) ? (portStatement(port) ?? []) : [],
      ),
    );
  const mode =
    inbound.transport === "TCP"
      ? reader.get("identities", dataplane.name)?.inbounds[socketKey(inbound)]?.mode
      : undefined;
  const { protocol, appProtocol } = commonStatement(own.protocol === "unknown" ? declared() : [own]);
  return Object.freeze({
    section: inboundSection(inbound),
    port: inbound.port,
    transport: inbound.transport,
    protocol,
    appProtocol,
    tls: mode ?? "off",
  });
}
