// A mesh as the page draws it. A MeshService and a `kuma.io/service` tag that share a name are one node.
import { setImmediate as pause } from "node:timers/promises";
import { protocolMap } from "../context/mesh-context.ts";
import { servicesOf } from "../context/services.ts";
import { resourcesOf, type MeshState } from "../context/state.ts";
import { portId, serviceId, type Endpoint, type ServiceTls } from "../context/types.ts";
import { joinedAddress } from "../envoy/bootstrap.ts";
import { compareText } from "../model/diagnostic.ts";
import { DATAPLANE, dataplaneZone, type Dataplane } from "../model/kinds/dataplane.ts";
import { LOAD_BALANCER } from "../model/kinds/load-balancer.ts";
import { displayName, LABELS } from "../model/resource.ts";
import type { Calls } from "./gui-calls.ts";
import type { CallView, EndpointsView, PortView, ServiceView } from "./gui/view.ts";

export interface Topology {
  readonly state: MeshState;
  readonly services: ServiceView[];
  readonly calls: CallView[];
  /** By proxy id. */
  readonly proxies: Map<string, { zone: string; services: string[] }>;
  /** By node, the id of each of its ports. */
  readonly portIds: Map<string, string[]>;
}

const SLICE_MS = 10;
const ENDPOINTS_A_ZONE = 25;

const NATURAL = new Intl.Collator("en", { numeric: true });

const nodeId = (service: string) => service.replace(/^(MeshService|Tag)\//, "service/");

const tlsOf = (tls: ServiceTls | undefined): PortView["tls"] =>
  !tls ? "off" : tls.strict ? "strict" : tls.ready ? "permissive" : "pending";

const readyCount = (endpoints: readonly Endpoint[]) => endpoints.filter(({ ready }) => ready).length;

/** Replicas of a workload that serves nothing are one node, if a label ties them together. */
const clientName = (dataplane: Dataplane) =>
  dataplane.spec.gatewayTags?.[LABELS.service] ??
  dataplane.labels["kuma.io/workload"] ??
  dataplane.labels["app"] ??
  displayName(dataplane);

export async function topologyOf(state: MeshState, calls: Calls): Promise<Topology> {
  const nodes = new Map<string, ServiceView>();
  const edges = new Map<string, CallView>();
  const portIds: Topology["portIds"] = new Map();
  const proxies: Topology["proxies"] = new Map();
  const node = (id: string, name: string, role: ServiceView["role"]) => {
    const found = nodes.get(id) ?? { id, name, role, protocol: "unknown", labels: {}, ports: [] };
    nodes.set(id, found);
    return found;
  };
  const edge = (call: CallView) => edges.set(JSON.stringify(call), call);

  for (const [id, { name, port, transport, protocol, reason, external }] of protocolMap(state)) {
    const service = id.slice(0, id.lastIndexOf(":"));
    const view = node(nodeId(service), name, external ? "external" : "service");
    const endpoints = state.get("endpoints", id) ?? [];
    const tls = tlsOf(state.get("tls", id));
    if (view.ports.length === 0) view.protocol = protocol;
    view.ports.push({
      port,
      transport,
      protocol,
      reason,
      tls,
      endpoints: endpoints.length,
      ready: readyCount(endpoints),
    });
    if (!service.startsWith("Tag/")) view.labels = state.get("services", service)?.labels ?? {};
    portIds.set(view.id, [...(portIds.get(view.id) ?? []), id]);
  }

  const callsOf = calls.in(state);
  let sliceEnd = 0;
  for (const dataplane of resourcesOf(state, DATAPLANE)) {
    if (performance.now() > sliceEnd) sliceEnd = await pause().then(() => performance.now() + SLICE_MS);
    const served = servicesOf(state, dataplane).map(([kind, name]) => nodeId(serviceId(kind, name)));
    const own = [...new Set(served)].filter((id) => portIds.has(id));
    const made = callsOf(dataplane);
    if (own.length === 0 && made.length > 0)
      own.push(node(`client/${clientName(dataplane)}`, clientName(dataplane), "client").id);
    proxies.set(`${state.mesh}.${dataplane.name}`, { zone: dataplaneZone(dataplane) ?? "", services: own });
    for (const { to, via } of made) {
      const { id } = node(nodeId(to.serviceId), to.name, "missing");
      const protocol = state.get("protocols", to.portId)?.protocol ?? "unknown";
      for (const from of own) edge({ from, to: id, protocol, ...(via && { via: via.name }) });
    }
  }

  for (const { name, spec } of resourcesOf(state, LOAD_BALANCER)) {
    const { id: from } = node(`balancer/${name}`, name, "balancer");
    proxies.set(`${state.mesh}.${name}`, { zone: "", services: [from] });
    for (const balanced of state.tables.balanced.values()) {
      if (balanced.loadBalancerClass !== spec.loadBalancerClass) continue;
      const service = serviceId("MeshService", balanced.name);
      for (const port of balanced.served)
        edge({
          from,
          to: nodeId(service),
          protocol: state.get("protocols", portId(service, port))?.protocol ?? "unknown",
        });
    }
  }

  return {
    state,
    services: [...nodes.values()].toSorted((a, b) => NATURAL.compare(a.name, b.name) || compareText(a.id, b.id)),
    calls: [...edges].toSorted(([a], [b]) => compareText(a, b)).map(([, call]) => call),
    proxies,
    portIds,
  };
}

export function endpointsView({ state, portIds }: Topology, node: string): EndpointsView {
  return (portIds.get(node) ?? []).map((id) => {
    const zones = new Map<string | null, Endpoint[]>();
    for (const endpoint of state.get("endpoints", id) ?? []) {
      const zone = endpoint.zone ?? null;
      if (!zones.get(zone)?.push(endpoint)) zones.set(zone, [endpoint]);
    }
    return [...zones]
      .toSorted(([a], [b]) => compareText(a ?? "", b ?? ""))
      .map(([zone, endpoints]) => ({
        zone,
        total: endpoints.length,
        ready: readyCount(endpoints),
        endpoints: endpoints
          .toSorted((a, b) => Number(a.ready) - Number(b.ready))
          .slice(0, ENDPOINTS_A_ZONE)
          .map(({ address, port, source, ready }) => ({
            address: joinedAddress(address, port),
            name: source.split("/").slice(2).join("/"),
            ready,
          })),
      }));
  });
}
