// A Kubernetes Service's ports and endpoints, from its EndpointSlices.
import { familyOf, type Family } from "../model/addresses.ts";
import { compareText } from "../model/diagnostic.ts";
import { isKind } from "../model/kinds/index.ts";
import {
  ENDPOINT_SLICE,
  NODE,
  SERVICE_NAME_LABEL,
  type EndpointSliceSpec,
  type ServiceSpec,
} from "../model/kinds/kubernetes.ts";
import { parsedProtocol, type Protocol } from "../model/protocol.ts";
import { LABELS, resourceKey, type Resource } from "../model/resource.ts";
import { indexed } from "./indexes.ts";
import type { PortWithEndpoints } from "./services.ts";
import { resourceOf, type Reader } from "./state.ts";
import type { Endpoint } from "./types.ts";

type Slice = Resource<EndpointSliceSpec>;
type Port = ServiceSpec["ports"][number];

const serviceOf = ({ labels }: Slice) => `${labels[SERVICE_NAME_LABEL]}.${labels[LABELS.namespace]}`;

export function sliceTerms(slice: Slice): string[] {
  const nodes = slice.spec.endpoints.flatMap(({ zone, nodeName }) =>
    zone === undefined && nodeName !== undefined ? `node ${nodeName}` : [],
  );
  return [`slice of ${serviceOf(slice)}`, ...new Set(nodes)];
}

const slices = (cluster: Reader, term: string) =>
  [...indexed(cluster, term)].toSorted(compareText).flatMap((name) => resourceOf(cluster, ENDPOINT_SLICE, name) ?? []);

/** The names of the Services whose endpoints depend on a slice or a node. */
export function servicesFedBy(cluster: Reader, resource: Resource | undefined): string[] {
  if (isKind(ENDPOINT_SLICE, resource)) return [serviceOf(resource)];
  return isKind(NODE, resource) ? slices(cluster, `node ${resource.name}`).map(serviceOf) : [];
}

const standing = ({ ready, terminating }: Endpoint) => (ready ? 2 : terminating ? 0 : 1);

function portEndpoints(cluster: Reader, own: readonly Slice[], port: Port): Endpoint[] {
  const found = new Map<string, Endpoint>();
  for (const slice of own) {
    // By name, which is how a named target port comes to a number for each pod.
    const target = slice.spec.ports.find(({ name, protocol }) => name === port.name && protocol === port.protocol);
    if (target?.port === undefined) continue;
    for (const {
      addresses: [address = ""],
      conditions = {},
      zone,
      nodeName = "",
    } of slice.spec.endpoints) {
      const { ready = true, serving = ready, terminating = false } = conditions;
      const endpoint: Endpoint = {
        address,
        port: target.port,
        ready: ready && !terminating,
        ...(terminating && { terminating: serving ? "serving" : "stopped" }),
        protocol: port.protocol === "UDP" ? "udp" : parsedProtocol(target.appProtocol),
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
function inOneFamily(endpoints: readonly Endpoint[], { ipFamilies, loadBalancerIP }: ServiceSpec): Endpoint[] {
  const of = (family: Family) => endpoints.filter(({ address }) => familyOf(address) === family);
  const candidates: Family[] = ipFamilies?.length ? ipFamilies : [familyOf(loadBalancerIP ?? ""), "IPv4", "IPv6"];
  return candidates.map(of).find((list) => list.length > 0) ?? [];
}

function declaredProtocol({ protocol, appProtocol }: Port): Protocol | undefined {
  if (protocol === "UDP") return "udp";
  // Kubernetes allows any name here, and one that we do not know is still carried as TCP.
  const parsed = parsedProtocol(appProtocol);
  return appProtocol === undefined ? undefined : parsed === "unknown" || parsed === "udp" ? "tcp" : parsed;
}

export function kubernetesPorts(cluster: Reader, service: Resource<ServiceSpec>): PortWithEndpoints[] {
  const { type, externalName, ports } = service.spec;
  const own = slices(cluster, `slice of ${service.name}`).filter(({ spec }) => spec.addressType !== "FQDN");
  const external = type === "ExternalName" && externalName !== undefined;
  return ports.flatMap((port): PortWithEndpoints[] => {
    if (port.protocol === "SCTP") return [];
    const declared = declaredProtocol(port);
    const endpoints = external
      ? [
          {
            address: externalName,
            port: port.port,
            ready: true,
            protocol: declared ?? "tcp",
            tags: {},
            zone: undefined,
            priority: 0,
            source: resourceKey(service),
          },
        ]
      : inOneFamily(portEndpoints(cluster, own, port), service.spec);
    return [{ port: port.port, name: port.name, transport: port.protocol, declared, external, endpoints }];
  });
}
