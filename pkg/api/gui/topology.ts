// A mesh as the page draws it. A MeshService and a `kuma.io/service` tag that share a name are one node.
import { setImmediate as pause } from "node:timers/promises";
import { protocolMap } from "../../context/mesh-context.ts";
import { resourcesOf, type MeshState } from "../../context/state.ts";
import { servicesOf } from "../../context/tables/services.ts";
import { portId, serviceId, type Endpoint, type ServiceTls } from "../../context/types.ts";
import { joinedAddress } from "../../envoy/bootstrap.ts";
import { compareText } from "../../model/diagnostic.ts";
import { DATAPLANE, dataplaneZone, type Dataplane } from "../../model/kinds/dataplane.ts";
import { LOAD_BALANCER } from "../../model/kinds/load-balancer.ts";
import { displayName, LABELS } from "../../model/resource.ts";
import type { Call } from "./calls.ts";
import type { Callee, CallGroup, EndpointsView, PortView, ServiceView, ZoneView } from "./browser/view.ts";

export interface Topology {
  readonly state: MeshState;
  readonly services: ServiceView[];
  readonly calls: CallGroup[];
  /** By proxy id. */
  readonly proxies: Map<string, { zone: string; services: string[] }>;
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

/** Gathers the callees that have the same callers, without ever listing the pairs. */
class CallGroups {
  #listCount = 0;
  readonly #callees = new Map<string, { callee: Callee; lists: Set<{ id: number; callers: Set<string> }> }>();

  /** Returns the set that the callers of these callees are to be added to. */
  add(callees: readonly Callee[]): Set<string> {
    const list = { id: this.#listCount++, callers: new Set<string>() };
    for (const callee of callees) {
      const key = JSON.stringify(callee);
      const known = this.#callees.get(key) ?? { callee, lists: new Set() };
      this.#callees.set(key, known);
      known.lists.add(list);
    }
    return list.callers;
  }

  groups(): CallGroup[] {
    const groups = new Map<string, CallGroup>();
    for (const { callee, lists } of this.#callees.values()) {
      const key = [...lists].map(({ id }) => id).join();
      const group = groups.get(key) ?? {
        callers: [...new Set([...lists].flatMap(({ callers }) => [...callers]))],
        callees: [],
      };
      groups.set(key, group);
      group.callees.push(callee);
    }
    return [...groups.values()];
  }
}

function readiness(state: MeshState, ports: readonly PortView[]): Pick<ServiceView, "endpoints" | "ready"> {
  const distinct = new Map<string, Endpoint>();
  for (const { id, transport } of ports)
    for (const each of state.get("endpoints", id) ?? [])
      distinct.set(`${each.source} ${each.address} ${each.port} ${transport}`, each);
  return { endpoints: distinct.size, ready: readyCount([...distinct.values()]) };
}

export async function topologyOf(state: MeshState, calls: ReadonlyMap<string, readonly Call[]>): Promise<Topology> {
  const nodes = new Map<string, Omit<ServiceView, "endpoints" | "ready">>();
  const groups = new CallGroups();
  const proxies: Topology["proxies"] = new Map();
  const node = (id: string, name: string, role: ServiceView["role"]) => {
    const found = nodes.get(id) ?? { id, name, role, protocol: "unknown", labels: {}, ports: [] };
    nodes.set(id, found);
    return found;
  };
  const protocolOf = (port: string) => state.get("protocols", port)?.protocol ?? "unknown";
  const calleeOf = ({ to, via }: Call): Callee => ({
    to: node(nodeId(to.serviceId), to.name, "missing").id,
    protocol: protocolOf(to.portId),
    ...(via && { via: via.name }),
  });

  for (const [id, { name, port, transport, protocol, reason, external }] of protocolMap(state)) {
    const service = id.slice(0, id.lastIndexOf(":"));
    const view = node(nodeId(service), name, external ? "external" : "service");
    const endpoints = state.get("endpoints", id) ?? [];
    const tls = tlsOf(state.get("tls", id));
    if (view.ports.length === 0) view.protocol = protocol;
    view.ports.push({
      id,
      port,
      transport,
      protocol,
      reason,
      tls,
      endpoints: endpoints.length,
      ready: readyCount(endpoints),
    });
    if (!service.startsWith("Tag/")) view.labels = state.get("services", service)?.labels ?? {};
  }

  // Dataplanes that share one list of calls cost as much as one.
  const callersOf = new Map<readonly Call[], Set<string>>();
  let sliceEnd = 0;
  for (const dataplane of resourcesOf(state, DATAPLANE)) {
    if (performance.now() > sliceEnd) sliceEnd = await pause().then(() => performance.now() + SLICE_MS);
    const served = servicesOf(state, dataplane).map(([kind, name]) => nodeId(serviceId(kind, name)));
    const own = [...new Set(served)].filter((id) => nodes.get(id)?.ports.length);
    const made = calls.get(dataplane.name) ?? [];
    if (own.length === 0 && made.length > 0)
      own.push(node(`client/${clientName(dataplane)}`, clientName(dataplane), "client").id);
    proxies.set(`${state.mesh}.${dataplane.name}`, { zone: dataplaneZone(dataplane) ?? "", services: own });
    const callers = callersOf.get(made) ?? groups.add(made.map(calleeOf));
    callersOf.set(made, callers);
    for (const id of own) callers.add(id);
  }

  for (const { name, spec } of resourcesOf(state, LOAD_BALANCER)) {
    const { id } = node(`balancer/${name}`, name, "balancer");
    proxies.set(`${state.mesh}.${name}`, { zone: "", services: [id] });
    const callees = [...state.tables.balanced.values()]
      .filter(({ loadBalancerClass }) => loadBalancerClass === spec.loadBalancerClass)
      .flatMap((balanced) => {
        const service = serviceId("MeshService", balanced.name);
        return balanced.served.map((port) => ({ to: nodeId(service), protocol: protocolOf(portId(service, port)) }));
      });
    groups.add(callees).add(id);
  }

  const services = Array.from(nodes.values(), (view) => ({ ...view, ...readiness(state, view.ports) }));
  services.sort((a, b) => NATURAL.compare(a.name, b.name) || compareText(a.id, b.id));
  return { state, services, calls: groups.groups(), proxies };
}

function zonesOf(all: readonly Endpoint[]): ZoneView[] {
  const zones = new Map<string | null, Endpoint[]>();
  for (const endpoint of all) {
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
}

export function endpointsView({ state, services }: Topology, node: string): EndpointsView {
  const ports = services.find(({ id }) => id === node)?.ports ?? [];
  return Object.fromEntries(ports.map(({ id }) => [id, zonesOf(state.get("endpoints", id) ?? [])]));
}
