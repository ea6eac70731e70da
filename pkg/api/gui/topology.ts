// A mesh as the page draws it. Each part is a derivation, so a change costs only the parts that it reaches.
import { isDeepStrictEqual } from "node:util";
import { indexed } from "../../context/indexes.ts";
import {
  meshState,
  resourceOf,
  resourcesOf,
  type MeshState,
  type Reader,
  type Rows,
  type Snapshot,
} from "../../context/state.ts";
import { DATAPLANE_LABELS } from "../../context/tables/selection.ts";
import { hostnamesOf } from "../../context/tables/hostnames.ts";
import { servicesOf } from "../../context/tables/services.ts";
import { addressesOf } from "../../context/tables/virtual-ips.ts";
import { portId, serviceId, type Endpoint, type Service, type ServiceTls } from "../../context/types.ts";
import { joinedAddress } from "../../envoy/bootstrap.ts";
import type { Environment, Scope } from "../../generate/scope.ts";
import { compareText } from "../../model/diagnostic.ts";
import { DATAPLANE, dataplaneZone, type Dataplane } from "../../model/kinds/dataplane.ts";
import { LOAD_BALANCER } from "../../model/kinds/load-balancer.ts";
import { displayName, LABELS } from "../../model/resource.ts";
import { oncePer } from "../../policy/match/label-index.ts";
import { append, sameItems } from "../../util/lists.ts";
import type { Steps } from "../../util/steps.ts";
import type { CallGroup, EndpointsView, PortView, ProxyView, ServiceView, ZoneView } from "./browser/view.ts";
import { calleeOf, callGroups, callsOf, nodeId, type Calls } from "./calls.ts";

export interface Topology {
  readonly state: MeshState;
  readonly services: ServiceView[];
  readonly calls: CallGroup[];
  /** By id, each as it is while it is offline. */
  readonly proxies: Map<string, ProxyView>;
}

const ENDPOINTS_A_ZONE = 25;

const NATURAL = new Intl.Collator("en", { numeric: true });

const tlsOf = (tls: ServiceTls | undefined): PortView["tls"] =>
  !tls ? "off" : tls.strict ? "strict" : tls.ready ? "permissive" : "pending";

const readyCount = (endpoints: readonly Endpoint[]) => endpoints.filter(({ ready }) => ready).length;

/** Replicas of a workload that serves nothing are one node, if a label ties them together. */
const clientName = (dataplane: Dataplane) =>
  dataplane.spec.gatewayTags?.[LABELS.service] ??
  dataplane.labels["kuma.io/workload"] ??
  dataplane.labels["app"] ??
  displayName(dataplane);

const nameOf = (node: string) => node.slice(node.indexOf("/") + 1);

/** The services with ports that a node stands for. */
function servicesAt(reader: Reader, node: string): Service[] {
  const ids = node.startsWith("service/") ? [`MeshService/${nameOf(node)}`, `Tag/${nameOf(node)}`] : [node];
  return ids.flatMap((id) => reader.get("services", id) ?? []).filter(({ ports }) => ports.length > 0);
}

function readiness(reader: Reader, ports: readonly PortView[]): Pick<ServiceView, "endpoints" | "ready"> {
  const distinct = new Map<string, Endpoint>();
  for (const { id, transport } of ports)
    for (const each of reader.get("endpoints", id) ?? [])
      distinct.set(`${each.source} ${each.address} ${each.port} ${transport}`, each);
  return { endpoints: distinct.size, ready: readyCount([...distinct.values()]) };
}

function serviceView(reader: Reader, node: string): ServiceView {
  const services = servicesAt(reader, node);
  const rows = services
    .flatMap(({ kind, name, ports }) => ports.map((port) => portId(serviceId(kind, name), port)))
    .map((id) => ({ id, ...reader.get("protocols", id)! }))
    .toSorted((a, b) => (a.port ?? 65536) - (b.port ?? 65536) || compareText(a.id, b.id));
  const ports = rows.map(({ id, port, transport, protocol, reason }) => {
    const [endpoints, tls] = [reader.get("endpoints", id) ?? [], tlsOf(reader.get("tls", id))];
    return { id, port, transport, protocol, reason, tls, endpoints: endpoints.length, ready: readyCount(endpoints) };
  });
  const [first] = rows;
  const caller = (["client", "balancer"] as const).find((role) => node.startsWith(`${role}/`));
  return {
    id: node,
    name: nameOf(node),
    role: first ? (first.external ? "external" : "service") : (caller ?? "missing"),
    protocol: first?.protocol ?? "unknown",
    labels: services.find(({ kind }) => kind !== "Tag")?.labels ?? {},
    hostnames: services.flatMap((service) => hostnamesOf(reader, service)),
    addresses: services.flatMap((service) => addressesOf(reader, service)),
    ports,
    ...readiness(reader, ports),
  };
}

interface Caller {
  readonly view: ProxyView;
  readonly calls: Calls;
}

const offlineView = ({ mesh }: Reader, name: string, zone: string, services: string[]): ProxyView => ({
  id: `${mesh}.${name}`,
  state: "offline",
  client: "",
  nacks: [],
  zone,
  services,
});

function sidecarOf(scope: Scope, name: string): Caller {
  const compute = () => {
    const [dataplane, calls] = [resourceOf(scope, DATAPLANE, name)!, callsOf(scope, name)];
    const served = servicesOf(scope, dataplane).map((service) => nodeId(serviceId(...service)));
    const own = [...new Set(served)].filter((node) => servicesAt(scope, node).length > 0);
    if (own.length === 0 && (calls.listed.length > 0 || calls.toEveryService))
      own.push(`client/${clientName(dataplane)}`);
    return { view: offlineView(scope, name, dataplaneZone(dataplane) ?? "", own), calls };
  };
  return scope.cached(`sidecar ${name}`, compute, (a, b) => a.calls === b.calls && isDeepStrictEqual(a.view, b.view));
}

function balancersOf(reader: Reader): Caller[] {
  return resourcesOf(reader, LOAD_BALANCER).map(({ name, spec }) => {
    const listed = [...reader.keys("balanced")]
      .map((key) => reader.get("balanced", key)!)
      .filter(({ loadBalancerClass }) => loadBalancerClass === spec.loadBalancerClass)
      .flatMap((balanced) => {
        const service = serviceId("MeshService", balanced.name);
        return balanced.served.map((port) => calleeOf(reader, { serviceId: service, portId: portId(service, port) }));
      });
    return { view: offlineView(reader, name, "", [`balancer/${name}`]), calls: { listed, toEveryService: undefined } };
  });
}

/** Every Dataplane is filed under this term, which changes only when one comes or goes. */
const dataplaneNames = (reader: Reader) => [...indexed(reader, DATAPLANE_LABELS)].toSorted();

function layoutOf(scope: Scope) {
  const callers = [
    ...dataplaneNames(scope).map((name) => sidecarOf(scope, name)),
    ...scope.cached("balancers", () => balancersOf(scope), isDeepStrictEqual),
  ];
  const calls = callGroups(scope, callers);
  const named = new Set([
    ...callers.flatMap(({ view }) => view.services),
    ...calls.flatMap(({ callees }) => callees.map(({ to }) => to)),
  ]);
  const nodes = [...new Set([...named, ...Array.from(scope.keys("services"), nodeId)])].toSorted(
    (a, b) => NATURAL.compare(nameOf(a), nameOf(b)) || compareText(a, b),
  );
  return { nodes, named, calls, proxies: new Map(callers.map(({ view }) => [view.id, view])) };
}

function partsOf(scope: Scope): Omit<Topology, "state"> {
  // It is a derivation of its own since it is costly, and does not depend on the endpoints.
  const { nodes, named, calls, proxies } = scope.cached("layout", () => layoutOf(scope));
  const services = nodes
    .map((node) => scope.cached(`view ${node}`, () => serviceView(scope, node), isDeepStrictEqual))
    .filter(({ id, ports }) => ports.length > 0 || named.has(id));
  return { services, calls, proxies };
}

const nameBackends = oncePer((policies: Rows["kinds"]) =>
  policies.some(({ uses }) => uses.some(({ type }) => type === "backend")),
);

/** Keeps a preview of one mesh in step with the snapshots that it is asked about. */
export class TopologyBuilder {
  readonly #live: Environment;
  readonly #mesh: string;
  #preview: Environment | undefined;

  constructor(live: Environment, mesh: string) {
    this.#live = live;
    this.#mesh = mesh;
  }

  *build(snapshot: Snapshot): Steps<Topology> {
    const [state, { registry }] = [meshState(snapshot, this.#mesh), this.#live];
    // Only plugins that can name backends matter here, and without the others far more Dataplanes share a class.
    const plugins = registry.plugins.filter(({ kind }) => {
      const policies = state.get("kinds", kind.name);
      return policies && nameBackends(policies);
    });
    if (this.#preview && sameItems(plugins, this.#preview.registry.plugins)) this.#preview.moveTo(snapshot);
    else this.#preview = this.#live.preview(snapshot, { ...registry, plugins });
    const [scope, { graph, inputs }] = [this.#preview.scope(this.#mesh), this.#preview];
    const parts = scope.derivation("topology", () => partsOf(scope));
    if (!parts.watchers) graph.watch(parts, { position: 0, changed() {} });
    // The plans are most of the work, so they are made first, in steps.
    for (const name of parts.current ? [] : dataplaneNames(state)) yield void sidecarOf(scope, name);
    const topology = { state, ...graph.read(parts) };
    yield* inputs.sweep();
    return topology;
  }
}

function zonesOf(all: readonly Endpoint[]): ZoneView[] {
  const zones = new Map<string | null, Endpoint[]>();
  for (const endpoint of all) {
    const zone = endpoint.zone ?? null;
    append(zones, zone, endpoint);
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
