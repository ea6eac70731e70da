import { isDeepStrictEqual } from "node:util";
import { Map as ImmutableMap } from "immutable";
import { compareText } from "../model/diagnostic.ts";
import { requestedAffinity } from "../model/kinds/affinity.ts";
import { DATAPLANE, type Dataplane } from "../model/kinds/dataplane.ts";
import { MESH_IDENTITY, TLS_READY } from "../model/kinds/identity.ts";
import { CLUSTER_WIDE, SERVICE } from "../model/kinds/kubernetes.ts";
import { ALLOCATION } from "../model/kinds/load-balancer.ts";
import { MESH } from "../model/kinds/mesh.ts";
import { deepFrozen, type ResourceChange } from "../model/resource.ts";
import { balancedService, type BackendRule } from "./balanced.ts";
import { serviceTerms, severalPorts } from "./destinations.ts";
import { identityOf, type ModeOf } from "./identities.ts";
import { reindex } from "./indexes.ts";
import { servicesFedBy } from "./kubernetes.ts";
import { decidedProtocol, statedProtocols } from "./protocols.ts";
import { DEFINITIONS, indexTerms, servicesOf, type PortWithEndpoints } from "./services.ts";
import { protocolTakers, sidecarCoverage } from "./sidecars.ts";
import { Draft, MeshState, resourceOf, type Reader } from "./state.ts";
import { serviceTls } from "./tls.ts";
import { portId, serviceId, type Endpoint, type ServiceKind } from "./types.ts";

/** Every mesh that has a resource, by name. */
export type Snapshot = ImmutableMap<string, MeshState>;

export const EMPTY_SNAPSHOT: Snapshot = ImmutableMap();

export interface ContextOptions {
  /** How a load-balanced Service's backend protocol is chosen. The default is `mixed-only`. */
  backendProtocol?: BackendRule | undefined;
  /** `false` ignores `trafficDistribution`. */
  zonalAffinity?: boolean | undefined;
}

export interface Step {
  changes: readonly ResourceChange[];
  snapshot: Snapshot;
  /** The facts that differ from the previous snapshot's, as `factKey` names them. */
  changed: Set<string>;
  /** The services that were looked at again. */
  services: { mesh: string; id: string }[];
  protocolsComputed: number;
  /** The Dataplanes that are gone or have no identity, where that may be news. */
  identitiesLost: { mesh: string; name: string }[];
}

const endpointOrder = (a: Endpoint, b: Endpoint) =>
  compareText(a.address, b.address) || a.port - b.port || compareText(a.source, b.source);

function store(draft: Draft, { before, after }: ResourceChange): void {
  const resource = after ?? before;
  if (!resource) return;
  const { kind, name } = resource;
  const ofKind = draft.get("kinds", kind) ?? ImmutableMap();
  const next = after ? ofKind.set(name, after) : ofKind.delete(name);
  draft.set("kinds", kind, next.isEmpty() ? undefined : next);
  draft.set("resources", `${kind}/${name}`, after);
  reindex(draft, name, indexTerms(draft, before).possible, indexTerms(draft, after).chosen);
}

/** Returns whether the protocol had to be computed. */
function updatePort(draft: Draft, id: string, name: string, port: PortWithEndpoints, redefined: boolean): boolean {
  const key = portId(id, port);
  const [oldEndpoints = [], oldEntry] = [draft.get("endpoints", key), draft.get("protocols", key)];
  const endpoints = port.endpoints.toSorted(endpointOrder);
  draft.update("endpoints", key, endpoints);
  draft.update("tls", key, serviceTls(draft, port, endpoints));
  draft.update("endpointPorts", key, port.port === null ? severalPorts(endpoints) : undefined);

  const stated = port.port === null ? statedProtocols(endpoints) : [];
  const sameInputs =
    oldEntry?.external === port.external &&
    !redefined &&
    (port.port !== null || isDeepStrictEqual(stated, statedProtocols(oldEndpoints)));
  if (!sameInputs) {
    draft.update("protocols", key, {
      name,
      port: port.port,
      transport: port.transport,
      ...decidedProtocol(port, stated),
      external: port.external,
    });
  }
  draft.update("sidecars", key, sidecarCoverage(draft, key));
  return !sameInputs;
}

/** Returns how many protocols it computed. */
function updateService(
  draft: Draft,
  kind: ServiceKind,
  name: string,
  cluster: Reader,
  options: ContextOptions,
): number {
  const id = serviceId(kind, name);
  const before = draft.get("services", id);
  const definition = DEFINITIONS[kind](draft, name, cluster);
  const asked =
    options.zonalAffinity === false ? undefined : definition?.distributed && requestedAffinity(definition.distributed);
  draft.update(
    "affinities",
    id,
    asked && { mode: asked.stay ? "STAY_WITHIN_ZONE" : "SPILL_CROSS_ZONE", ratio: asked.ratio },
  );
  if (kind === "MeshService") {
    const [native, recorded] = [resourceOf(draft, SERVICE, name), resourceOf(draft, ALLOCATION, name)];
    draft.update(
      "balanced",
      name,
      native && balancedService(name, native.spec, recorded?.spec, options.backendProtocol ?? "mixed-only"),
    );
  }
  const ports = definition?.ports ?? [];
  const after = definition && {
    kind,
    name,
    labels: definition.labels,
    ports: ports.map(({ endpoints: _, external: __, ...port }) => port),
  };
  const redefined = !isDeepStrictEqual(before, after);
  if (redefined) {
    draft.set("services", id, deepFrozen(after));
    reindex(draft, id, serviceTerms(before), serviceTerms(after));
    const kept = new Set(ports.map((port) => portId(id, port)));
    for (const key of (before?.ports ?? []).map((port) => portId(id, port)).filter((old) => !kept.has(old))) {
      for (const table of ["endpoints", "protocols", "tls", "sidecars", "endpointPorts"] as const)
        draft.set(table, key, undefined);
    }
  }
  return ports.filter((port) => updatePort(draft, id, name, port, redefined)).length;
}

const SECURITY_KINDS = new Set([MESH.name, MESH_IDENTITY.name, "MeshTLS"]);

/** Returns the Dataplanes whose services may now be called in another way. */
function updateIdentities(
  draft: Draft,
  changes: readonly ResourceChange[],
  modeOf: ModeOf | undefined,
  step: Step,
): Dataplane[] {
  const changed = changes.flatMap(({ before, after }) => after ?? before ?? []);
  const names = new Set(
    changed.flatMap(({ kind, name }) => (kind === DATAPLANE.name || kind === TLS_READY.name ? name : [])),
  );
  const everyone = changed.some(({ kind }) => SECURITY_KINDS.has(kind));
  return [...new Set([...names, ...((everyone && draft.get("kinds", DATAPLANE.name)?.keys()) || [])])].flatMap(
    (name) => {
      const [dataplane, before] = [resourceOf(draft, DATAPLANE, name), draft.get("identities", name)];
      draft.update("identities", name, dataplane && identityOf(draft, dataplane, modeOf));
      const after = draft.get("identities", name);
      // A record with no Dataplane at all may be for one that has yet to be loaded.
      if (!after && (before || (dataplane && resourceOf(draft, TLS_READY, name))))
        step.identitiesLost.push({ mesh: draft.mesh, name });
      return dataplane && (before !== after || (after && names.has(name))) ? dataplane : [];
    },
  );
}

/** The snapshot after the changes. Only the services that they touch are looked at, and the previous one stays as it was. */
export function nextSnapshot(
  previous: Snapshot,
  changes: readonly ResourceChange[],
  options: ContextOptions & { modeOf?: ModeOf } = {},
): Step {
  const step: Step = {
    changes,
    snapshot: previous,
    changed: new Set(),
    services: [],
    protocolsComputed: 0,
    identitiesLost: [],
  };
  // What the whole cluster shares goes first, since any mesh's Services may be made from it.
  const byMesh = new Map<string, ResourceChange[]>([[CLUSTER_WIDE, []]]);
  for (const change of changes) {
    const mesh = (change.after ?? change.before)?.mesh ?? "";
    if (!byMesh.get(mesh)?.push(change)) byMesh.set(mesh, [change]);
  }
  const fed = new Set<string>();
  for (const [mesh, own] of byMesh) {
    if (mesh === CLUSTER_WIDE && own.length === 0) continue;
    const state = previous.get(mesh) ?? new MeshState(mesh);
    const draft = new Draft(state, step.changed);
    for (const change of own) store(draft, change);
    const touched = new Map<string, [ServiceKind, string]>();
    for (const { before, after } of own) {
      for (const service of [...servicesOf(state, before), ...servicesOf(draft, after)])
        touched.set(serviceId(...service), service);
    }
    const affected = new Set([
      ...updateIdentities(draft, own, options.modeOf, step),
      ...own.flatMap(({ before, after }) => [...protocolTakers(draft, before), ...protocolTakers(draft, after)]),
    ]);
    for (const dataplane of affected) {
      for (const service of servicesOf(draft, dataplane)) touched.set(serviceId(...service), service);
    }
    if (mesh === CLUSTER_WIDE) {
      for (const { before, after } of own)
        for (const name of [...servicesFedBy(state, before), ...servicesFedBy(draft, after)]) fed.add(name);
      for (const other of previous.keys()) if (!byMesh.has(other)) byMesh.set(other, []);
    }
    for (const name of fed)
      if (resourceOf(draft, SERVICE, name)) touched.set(serviceId("MeshService", name), ["MeshService", name]);
    if (own.length + touched.size === 0) continue;
    for (const [id, [kind, name]] of touched) {
      step.protocolsComputed += updateService(draft, kind, name, meshState(step.snapshot, CLUSTER_WIDE), options);
      step.services.push({ mesh, id });
    }
    const next = draft.finished();
    step.snapshot = next.tables.resources.isEmpty() ? step.snapshot.delete(mesh) : step.snapshot.set(mesh, next);
  }
  return step;
}

export const meshState = (snapshot: Snapshot, mesh: string): MeshState => snapshot.get(mesh) ?? new MeshState(mesh);
