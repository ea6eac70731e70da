// Which endpoints are known to be a sidecar's HTTP inbound. Those take HTTP/2, whatever their workload speaks.
import { DATAPLANE, type Dataplane, type DataplaneInbound } from "../../model/kinds/dataplane.ts";
import { SERVICE } from "../../model/kinds/kubernetes.ts";
import { GENERATED_MESH_SERVICE } from "../../model/kinds/services.ts";
import { isHttp } from "../../model/protocol.ts";
import { LABELS } from "../../model/resource.ts";
import { term } from "../indexes.ts";
import { inboundOf } from "../mesh-context.ts";
import { resourceOf, type Reader } from "../state.ts";
import type { Endpoint, ServicePort, SidecarCoverage } from "../types.ts";
import { isListedOnly } from "./kubernetes.ts";
import { DATAPLANE_LABELS } from "./selection.ts";

export const isLoopbackIp = (address: string): boolean => address.startsWith("127.") || address === "::1";
const isWildcard = (address: string) => address === "0.0.0.0" || address === "::";

interface InboundSockets {
  /** Where callers send to. */
  readonly listen: { readonly address: string; readonly port: number };
  /** Where the workload listens. */
  readonly workload: { readonly address: string; readonly port: number };
  /** Its traffic is redirected to the proxy, so the two sockets may be the same. */
  readonly isCaptured: boolean;
}

/** Nothing if a listener would forward to itself. */
export function inboundSockets(
  { spec }: Dataplane,
  { address, port, serviceAddress, servicePort = port }: DataplaneInbound,
  capture = spec.capture,
): InboundSockets | undefined {
  // A listener on a wildcard would also be handed the workload's own calls to that port of other hosts.
  const own = isWildcard(address) ? spec.address : address;
  if (capture?.inboundPort && !isLoopbackIp(own) && !isWildcard(own)) {
    const workload = { address: serviceAddress ?? own, port: servicePort };
    return { listen: { address: own, port }, workload, isCaptured: true };
  }
  const isOwn = (candidate: string) => servicePort === port && (candidate === address || isWildcard(address));
  const chosen = serviceAddress ?? (isOwn(address) && !isLoopbackIp(address) ? "127.0.0.1" : address);
  if (isOwn(chosen)) return undefined;
  return { listen: { address, port }, workload: { address: chosen, port: servicePort }, isCaptured: false };
}

function isProxiedHttp(reader: Reader, dataplane: Dataplane, inbound: DataplaneInbound): boolean {
  const { protocol, tls } = inboundOf(reader, dataplane, inbound);
  // A Dataplane that gives only an address and a port may describe a server that runs no proxy.
  const runsProxy =
    (inbound.servicePort ?? inbound.serviceAddress) !== undefined ||
    dataplane.spec.outbounds.length > 0 ||
    dataplane.spec.transparent ||
    tls === "strict";
  return runsProxy && isHttp(protocol) && inboundSockets(dataplane, inbound) !== undefined;
}

function isSidecar(reader: Reader, { source, port }: Endpoint): boolean {
  const [kind, , name = ""] = source.split("/");
  const dataplane = kind === DATAPLANE.name ? resourceOf(reader, DATAPLANE, name) : undefined;
  const inbounds = dataplane?.spec.inbounds.filter((each) => each.port === port && each.transport === "TCP");
  return dataplane !== undefined && inbounds!.every((inbound) => isProxiedHttp(reader, dataplane, inbound));
}

/** Whether it is a Kubernetes Service, and not one of a cluster's namespaces that neither have sidecars nor ask for them. */
export function expectsSidecars(reader: Reader, name: string): boolean {
  const service = resourceOf(reader, SERVICE, name);
  if (!service?.spec.isLive || resourceOf(reader, GENERATED_MESH_SERVICE, name)) return service !== undefined;
  return reader.get("index", term(DATAPLANE_LABELS, LABELS.namespace, service.labels[LABELS.namespace]!)) !== undefined;
}

/** For a port that speaks `http`. Unready endpoints count, so that a change of health never changes the answer. */
export function sidecarCoverage(
  reader: Reader,
  port: ServicePort,
  endpoints: readonly Endpoint[],
): SidecarCoverage | undefined {
  if (port.protocol !== "http") return undefined;
  // A MeshService that is scaled to zero is expected to come back with sidecars.
  if (endpoints.length === 0) return port.external || resourceOf(reader, SERVICE, port.name) ? undefined : "all";
  // A Pod that has been deleted stays in its slice for a moment.
  const staying = endpoints.filter((endpoint) => !endpoint.terminating || !isListedOnly(endpoint));
  const sidecars = staying.filter((endpoint) => isSidecar(reader, endpoint)).length;
  return sidecars === 0 ? undefined : sidecars === staying.length ? "all" : "some";
}
