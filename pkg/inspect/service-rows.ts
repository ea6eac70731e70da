import { protocolMap } from "../context/mesh-context.ts";
import type { MeshState } from "../context/state.ts";
import { hostnamesOf } from "../context/tables/hostnames.ts";
import { addressesOf } from "../context/tables/virtual-ips.ts";
import { portId, serviceId } from "../context/types.ts";
import type { BackendProtocol } from "../model/kinds/load-balancer.ts";
import { briefStatement, type Protocol, type Transport } from "../model/protocol.ts";

export interface ServiceRow {
  mesh: string;
  name: string;
  port: number | null;
  transport: Transport;
  protocol: Protocol;
  /** Present for a plugin's protocol, which `protocol` carries. */
  appProtocol?: string;
  reason: string;
  endpoints: number;
  ready: number;
  /** Where transparent proxies reach it: its virtual IP, and then any cluster IPs. */
  meshAddresses: string[];
  hostnames: string[];
  /** These two are for a Service of type LoadBalancer. */
  backendProtocol?: BackendProtocol;
  addresses?: readonly string[];
}

/** The protocol map as `services` prints it, a row for each port. */
export function serviceRows(state: MeshState): ServiceRow[] {
  return protocolMap(state).map(([id, entry]) => {
    const { name, port, transport, reason } = entry;
    const endpoints = state.get("endpoints", id) ?? [];
    const balanced = id === portId(serviceId("MeshService", name), entry) ? state.get("balanced", name) : undefined;
    const service = state.get("services", serviceId(entry.kind, name))!;
    const counts = { endpoints: endpoints.length, ready: endpoints.filter(({ ready }) => ready).length };
    return {
      mesh: state.mesh,
      name,
      port,
      transport,
      ...briefStatement(entry),
      reason,
      ...counts,
      meshAddresses: addressesOf(state, service),
      hostnames: hostnamesOf(state, service),
      ...(balanced && { backendProtocol: balanced.backend, addresses: balanced.addresses }),
    };
  });
}
