// Which endpoints are known to be a sidecar's HTTP inbound. Those take HTTP/2, whatever their workload speaks.
import { DATAPLANE, type Dataplane, type DataplaneInbound } from "../../model/kinds/dataplane.ts";
import { SERVICE } from "../../model/kinds/kubernetes.ts";
import { isHttp } from "../../model/protocol.ts";
import { inboundOf } from "../mesh-context.ts";
import { resourceOf, type Reader } from "../state.ts";
import type { Endpoint, ServicePort, SidecarCoverage } from "../types.ts";

/** Where the workload listens. Nothing if that is the inbound's own socket, which a listener would forward to itself. */
export function workloadSocket(inbound: DataplaneInbound): { address: string; port: number } | undefined {
  const { address, port, serviceAddress, servicePort = port } = inbound;
  const isOwn = (candidate: string) =>
    servicePort === port && (candidate === address || address === "0.0.0.0" || address === "::");
  const isLoopback = address.startsWith("127.") || address === "::1";
  const chosen = serviceAddress ?? (isOwn(address) && !isLoopback ? "127.0.0.1" : address);
  return isOwn(chosen) ? undefined : { address: chosen, port: servicePort };
}

function isProxiedHttp(reader: Reader, dataplane: Dataplane, inbound: DataplaneInbound): boolean {
  const { protocol, tls } = inboundOf(reader, dataplane, inbound);
  // A Dataplane that gives only an address and a port may describe a server that runs no proxy.
  const runsProxy =
    (inbound.servicePort ?? inbound.serviceAddress) !== undefined ||
    dataplane.spec.outbounds.length > 0 ||
    dataplane.spec.transparent ||
    tls === "strict";
  return runsProxy && isHttp(protocol) && workloadSocket(inbound) !== undefined;
}

function isSidecar(reader: Reader, { source, port }: Endpoint): boolean {
  const [kind, , name = ""] = source.split("/");
  const dataplane = kind === DATAPLANE.name ? resourceOf(reader, DATAPLANE, name) : undefined;
  const inbounds = dataplane?.spec.inbounds.filter((each) => each.port === port && each.transport === "TCP");
  return dataplane !== undefined && inbounds!.every((inbound) => isProxiedHttp(reader, dataplane, inbound));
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
  const sidecars = endpoints.filter((endpoint) => isSidecar(reader, endpoint)).length;
  return sidecars === endpoints.length ? "all" : sidecars > 0 ? "some" : undefined;
}
