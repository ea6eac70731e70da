import { meshState, resourceOf, type Snapshot } from "../../context/state.ts";
import { servicesOf } from "../../context/tables/services.ts";
import { portId, serviceId, type Endpoint } from "../../context/types.ts";
import { parsedProxyId } from "../../generate/plan/plan.ts";
import { DATAPLANE } from "../../model/kinds/dataplane.ts";
import type { Leases } from "./leases.ts";

/** Whether the proxy serves some port whose ready endpoints are all of proxies that are missing. */
export function isLastEndpoint(snapshot: Snapshot, id: string, leases: Leases): boolean {
  const { mesh, name } = parsedProxyId(id);
  const state = meshState(snapshot, mesh);
  const dataplane = resourceOf(state, DATAPLANE, name);
  const mayServe = ({ ready, source }: Endpoint) =>
    ready && leases.presenceOf(`${mesh}.${source.split("/")[2]}`)?.isConnected !== false;
  return (dataplane ? servicesOf(state, dataplane) : [])
    .map((service) => serviceId(...service))
    .flatMap((service) => state.get("services", service)?.ports.map((port) => portId(service, port)) ?? [])
    .some((port) => !state.get("endpoints", port)?.some(mayServe));
}
