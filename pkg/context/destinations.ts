import { ADS_CLUSTER } from "../envoy/bootstrap.ts";
import { contentHash } from "../envoy/resource.ts";
import { compareText } from "../model/diagnostic.ts";
import type { Labels } from "../model/fields.ts";
import { refersTo, type BackendRef, type Referrer, type TargetRef } from "../model/references.ts";
import { displayName, kri, LABELS, selectableLabels } from "../model/resource.ts";
import { indexed, rarest, selectorTerms, term, terms } from "./indexes.ts";
import type { Reader } from "./state.ts";
import {
  portId,
  serviceId,
  type PortDefinition,
  type ResolvedDestination,
  type Service,
  type ServiceKind,
} from "./types.ts";

/** The family of index terms that services are filed under, by their labels. */
export const SERVICE_LABELS = "service";

// Many namespaces may each have a service of one name, and a reference looks in only one of them.
const nameTerm = (name: string, namespace = "") => `service named ${name} in ${namespace}`;

/** The index terms that a service is filed under. */
export const serviceIndexTerms = (service: Service): string[] => [
  ...terms(SERVICE_LABELS, selectableLabels(service)),
  nameTerm(displayName(service), service.labels[LABELS.namespace]),
];

const NOWHERE: Referrer = { labels: {} };

/** The name that Kuma gives a Kubernetes Service's port in the tag dialect: `<name>_<namespace>_svc_<port>`. */
export function legacyName(
  name: string | undefined,
): { name: string; namespace: string | undefined; port: number } | undefined {
  const [, service, namespace, port] = /^([^_]+)_([^_]+)_svc_(\d+)$/.exec(name ?? "") ?? [];
  return service === undefined ? undefined : { name: service, namespace, port: Number(port) };
}

/** The services of one kind that a reference picks, those in its own namespace first and generated ones last. */
export function referredServices(reader: Reader, kind: ServiceKind, ref: TargetRef, from: Referrer): Service[] {
  const ids =
    ref.name === undefined
      ? indexed(reader, rarest(reader, selectorTerms(SERVICE_LABELS, ref.labels ?? {})))
      : new Set([
          serviceId(kind, ref.name),
          ...indexed(reader, nameTerm(ref.name, ref.namespace ?? from.labels[LABELS.namespace])),
        ]);
  const away = (service: Service) => Number(service.labels[LABELS.namespace] !== from.labels[LABELS.namespace]);
  const generated = (service: Service) => Number(service.isGenerated === true);
  // A reference to a tag must not lead to a workload that took the name while the tag had no endpoint.
  const isEligible = (service: Service) =>
    service.kind === kind && !(service.isGenerated && ref.kind === "MeshServiceSubset");
  return [...ids]
    .flatMap((id) => reader.get("services", id) ?? [])
    .filter((service) => isEligible(service) && refersTo(ref, from, service))
    .toSorted((a, b) => generated(a) - generated(b) || away(a) - away(b) || compareText(a.name, b.name));
}

/** Display names need not be unique, so one is used only if the real name is made from it, or no other service has it. */
function goesByDisplayName(reader: Reader, service: Service): boolean {
  const name = displayName(service);
  if ([name, `${name}.${service.labels[LABELS.namespace]}`].includes(service.name)) return true;
  const ids = [serviceId(service.kind, name), ...indexed(reader, term(SERVICE_LABELS, LABELS.displayName, name))];
  return ids.every((id) => {
    const other = reader.get("services", id);
    return other?.kind !== service.kind || other.name === service.name;
  });
}

/** How the names of other clusters begin: inbounds', other services', and those that Meshloom adds. */
const RESERVED_PREFIX = /^(self_inbound_dp_|kri_(msvc|extsvc)_|meshloom:|(in|out)bound:passthrough:)/;

/** A tag's cluster has the tag's name, unless another cluster may have that. */
function tagClusterName(reader: Reader, tag: string): string {
  const udpTwin = tag.endsWith("_udp") ? reader.get("services", serviceId("Tag", tag.slice(0, -4))) : undefined;
  const isTaken =
    tag === ADS_CLUSTER || RESERVED_PREFIX.test(tag) || udpTwin?.ports.some(({ transport }) => transport === "UDP");
  return isTaken ? `meshloom:tag:${tag}` : tag;
}

function clusterName(reader: Reader, service: Service, { port, name, transport }: PortDefinition): string {
  const suffix = transport === "UDP" && name === undefined ? "_udp" : "";
  if (service.kind === "Tag") return tagClusterName(reader, service.name) + suffix;
  const labels = goesByDisplayName(reader, service)
    ? service.labels
    : { ...service.labels, [LABELS.displayName]: service.name };
  return kri(
    service.kind === "MeshService" ? "msvc" : "extsvc",
    { mesh: reader.mesh, name: service.name, labels },
    `${name ?? port ?? ""}${suffix}`,
  );
}

interface DestinationOptions {
  tags?: Labels | undefined;
  exists?: boolean;
  endpointPort?: number;
}

export function destinationOf(
  reader: Reader,
  service: Service,
  port: PortDefinition,
  { tags = {}, exists = true, endpointPort }: DestinationOptions = {},
): ResolvedDestination {
  const id = serviceId(service.kind, service.name);
  const pairs = Object.entries(tags).toSorted(([a], [b]) => compareText(a, b));
  const narrowing = endpointPort === undefined ? pairs : [...pairs, endpointPort];
  const cluster =
    clusterName(reader, service, port) + (narrowing.length > 0 ? `-${contentHash(JSON.stringify(narrowing))}` : "");
  const ofPort = portId(id, port);
  return Object.freeze({
    name: service.name,
    port: port.port,
    transport: port.transport,
    subset: pairs.length > 0 ? Object.freeze(Object.fromEntries(pairs)) : undefined,
    cluster,
    key: `${ofPort} ${cluster}${exists ? "" : " missing"}`,
    serviceId: id,
    portId: ofPort,
    portName: port.name,
    exists,
    endpointPort,
  });
}

/** A tag has no ports of its own. Where its endpoints have several, a reference that names one must not reach the others. */
export function onNamedPort(
  reader: Reader,
  service: Service,
  port: PortDefinition,
  { tags, port: number, sectionName }: Omit<BackendRef, "kind">,
): ResolvedDestination | undefined {
  const named = number ?? sectionName;
  const several =
    named !== undefined && reader.get("endpointPorts", portId(serviceId(service.kind, service.name), port));
  if (!several || several.length < 2) return destinationOf(reader, service, port, { tags });
  const endpointPort = several.find((each) => each === Number(named));
  return endpointPort === undefined ? undefined : destinationOf(reader, service, port, { tags, endpointPort });
}

/** The port that is named, or else the only one. TCP goes before UDP. */
function chosenPort(service: Service | undefined, { port, sectionName }: BackendRef): PortDefinition | undefined {
  const named = (service?.ports ?? []).filter(
    (each) =>
      each.port === null ||
      ((port === undefined || each.port === port) &&
        (sectionName === undefined || sectionName === each.name || sectionName === String(each.port))),
  );
  const tcp = named.filter((each) => each.transport === "TCP");
  const candidates = tcp.length > 0 ? tcp : named;
  const chosen = candidates.length > 1 ? candidates.filter(({ isSecondary }) => !isSecondary) : candidates;
  return chosen.length === 1 ? chosen[0] : undefined;
}

/**
 * Where a reference leads. The dialects mix: a name with no port means the tagged service first, one with a port
 * means the MeshService first, and each falls back to the other. What does not exist still gets a destination.
 */
export function resolvedDestination(
  reader: Reader,
  ref: BackendRef,
  from: Referrer = NOWHERE,
  { ignoreTagPort = false } = {},
): ResolvedDestination {
  const byTag =
    ref.kind !== "MeshExternalService" &&
    ref.name !== undefined &&
    ref.namespace === undefined &&
    ref.port === undefined &&
    ref.sectionName === undefined;
  const kinds: ServiceKind[] =
    ref.kind === "MeshExternalService" ? [ref.kind] : byTag ? ["Tag", "MeshService"] : ["MeshService", "Tag"];
  const legacy = legacyName(ref.name);
  for (const kind of ref.kind === "MeshMultiZoneService" ? [] : kinds) {
    const wanted = kind === "MeshService" && legacy ? { ...ref, ...legacy } : ref;
    const [service] = referredServices(reader, kind, wanted, from);
    const port = chosenPort(service, wanted);
    const found = service && port && onNamedPort(reader, service, port, ignoreTagPort ? { tags: ref.tags } : wanted);
    if (found) return found;
    // A MeshService that lacks the port is a mistake to report, not a reason to use some other port.
    if (service && kind !== "Tag") break;
  }
  const name =
    ref.name === undefined
      ? `labels-${contentHash(JSON.stringify(ref.labels))}`
      : [ref.name, ref.namespace].filter(Boolean).join(".");
  const kind = kinds[0] ?? "Tag";
  const port = {
    port: kind === "Tag" ? null : (ref.port ?? 0),
    name: ref.sectionName,
    transport: "TCP",
    declared: undefined,
  } as const;
  return destinationOf(reader, { kind, name, labels: {}, ports: [] }, port, { tags: ref.tags, exists: false });
}

/** Where an outbound leads: to both transports, if the service has both on the port and the outbound names neither. */
export function outboundDestinations(reader: Reader, ref: BackendRef, from: Referrer): ResolvedDestination[] {
  const first = resolvedDestination(reader, ref, from);
  const service =
    first.exists && first.transport === "TCP" && ref.sectionName === undefined
      ? reader.get("services", first.serviceId)
      : undefined;
  const twin = service?.ports.find(({ port, transport }) => port === first.port && transport === "UDP");
  const second = service && twin && onNamedPort(reader, service, twin, ref);
  return second ? [first, second] : [first];
}
