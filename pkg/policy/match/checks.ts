// What can be wrong with a valid resource only in the light of the others.
import { isDeepStrictEqual } from "node:util";
import { Map as ImmutableMap } from "immutable";
import { legacyName, referredServices, resolvedDestination } from "../../context/destinations.ts";
import { inboundOf } from "../../context/mesh-context.ts";
import type { Step } from "../../context/snapshot.ts";
import { meshState, resourceOf, resourcesOf, type Reader, type Snapshot } from "../../context/state.ts";
import { portId, serviceId, type Service } from "../../context/types.ts";
import { compareText, quoted, type Finding, type Path } from "../../model/diagnostic.ts";
import { DATAPLANE, inboundProtocol, inboundTags, type Dataplane } from "../../model/kinds/dataplane.ts";
import { MESH_IDENTITY } from "../../model/kinds/identity.ts";
import { isKind } from "../../model/kinds/index.ts";
import { MESH } from "../../model/kinds/mesh.ts";
import { MESH_SERVICE } from "../../model/kinds/services.ts";
import { shortlister, suggestion } from "../../model/nearest.ts";
import { isHttp, protocolNames, type Protocol } from "../../model/protocol.ts";
import {
  backendRef,
  describeReference,
  refersTo,
  type BackendRef,
  type Referrer,
  type TargetRef,
} from "../../model/references.ts";
import {
  DEFAULT_MESH,
  displayName,
  LABELS,
  resourceKey,
  selectableLabels,
  type Resource,
} from "../../model/resource.ts";
import { isObject } from "../../util/plain.ts";
import type { Policy } from "../kind.ts";
import type { Registry } from "../registry.ts";
import { cached, cachedData } from "./check-scope.ts";
import { LabelIndex, oncePer } from "./label-index.ts";
import { checkCallers, checkMeshIdentity, checkMeshService, checkSubset, type Warn } from "./match-checks.ts";
import { httpSettings, listed, protocolOf, targetOf } from "./protocol-checks.ts";
import { coversTarget } from "./rules.ts";
import { isShadow, selectionMiss } from "./select.ts";
import { selectedDataplanes, selectorFault } from "./selected.ts";
import { checkWorkload } from "./workload-checks.ts";

const ARRIVE = "add it, or correct the reference";
const DECLARE = "declare the protocol as http, http2 or grpc, or remove this";
const DANGLING_AT_MOST = 100;

const serviceNames = (reader: Reader) =>
  cached(reader, "service names", () =>
    shortlister(Array.from(reader.keys("services"), (id) => id.slice(id.indexOf("/") + 1))),
  );

function serviceAdvice(reader: Reader, name: string): string {
  const others = serviceNames(reader)(name).filter((other) => other !== name);
  return suggestion(name, others, ARRIVE);
}

function referredByName(reader: Reader, ref: TargetRef, from: Referrer): Service[] {
  if (ref.kind === "MeshExternalService") return referredServices(reader, ref.kind, ref, from);
  return [
    ...referredServices(reader, "MeshService", { ...ref, ...legacyName(ref.name) }, from),
    ...referredServices(reader, "Tag", ref, from),
  ];
}

function missingService(reader: Reader, ref: BackendRef, from: Referrer): string {
  const ports = referredByName(reader, ref, from).flatMap((service) =>
    service.ports.flatMap((each) => {
      // A tagged service has no ports of its own, only those of its endpoints.
      const several = reader.get("endpointPorts", portId(serviceId(service.kind, service.name), each));
      return several?.map(String) ?? (each.name ? `${each.port} (${each.name})` : String(each.port ?? "none"));
    }),
  );
  const named = describeReference(ref.kind === "MeshServiceSubset" ? { ...ref, kind: "MeshService" } : ref);
  if (ports.length > 0) return `does not pick one port of ${named}; name one of ${listed(ports)}`;
  if (ref.kind === "MeshServiceSubset" && reader.get("services", serviceId("MeshService", ref.name ?? ""))?.isGenerated)
    return `names a tag, but ${quoted(ref.name)} is a workload; refer to it with a backendRef of kind MeshService`;
  const otherKind = ref.kind === "MeshExternalService" ? "MeshService" : "MeshExternalService";
  if (referredByName(reader, { ...ref, kind: otherKind }, from).length > 0)
    return `there is no ${named}, but there is such a ${otherKind}; write that kind`;
  return `there is no ${named}; ${ref.name === undefined ? ARRIVE : serviceAdvice(reader, ref.name)}`;
}

function backendFaults(reader: Reader, ref: BackendRef, from: Referrer): [code: string, message: string][] {
  const destination = resolvedDestination(reader, ref, from);
  if (!destination.exists) return [["not-found", missingService(reader, ref, from)]];
  const faults: [string, string][] = [];
  checkSubset(reader, destination, [], (_, code, message) => faults.push([code, message]));
  return faults;
}

function checkBackend(reader: Reader, ref: BackendRef, { labels }: Referrer, path: Path, warn: Warn): void {
  if (ref.kind === "MeshMultiZoneService") return;
  // Many resources have the same reference, and only their namespace and zone have a say in where it leads.
  const key = `backend ${JSON.stringify([ref, labels[LABELS.namespace], labels[LABELS.kumaZone]])}`;
  for (const fault of cachedData(reader, key, () => backendFaults(reader, ref, { labels }))) warn(path, ...fault);
}

function checkDataplane(reader: Reader, dataplane: Dataplane, warn: Warn): void {
  checkWorkload(reader, dataplane, warn);
  for (const [index, { backend }] of dataplane.spec.outbounds.entries())
    checkBackend(reader, backend, dataplane, ["networking", "outbound", index], warn);
  for (const [index, inbound] of dataplane.spec.inbounds.entries()) {
    const written = inbound.protocol ?? inboundTags(dataplane, inbound)[LABELS.protocol];
    if (!written || inboundProtocol(dataplane, inbound) !== "unknown") continue;
    const known = protocolNames(dataplane.protocols);
    warn(
      ["networking", "inbound", index],
      "unknown-protocol",
      `${quoted(written)} is not a protocol, so it is treated as TCP; ${suggestion(written, known, `write one of ${known.join(", ")}`)}`,
    );
  }
}

const routesIn = oncePer((byName: ImmutableMap<string, Resource>) => ({
  index: new LabelIndex([...byName.values()], (route) => [selectableLabels(route)]),
  names: shortlister(byName.keys()),
}));

function checkRouteRef(reader: Reader, ref: TargetRef, policy: Policy, path: Path, warn: Warn): void {
  const namespace = ref.namespace ?? policy.labels[LABELS.namespace];
  const likely = [ref.name ?? "", `${ref.name}.${namespace}`].flatMap(
    (name) => resourceOf(reader, { name: ref.kind }, name) ?? [],
  );
  if (likely.some((route) => refersTo(ref, policy, route))) return;
  const { index, names } = routesIn(reader.get("kinds", ref.kind) ?? ImmutableMap());
  const wanted =
    ref.name === undefined
      ? (ref.labels ?? {})
      : { [LABELS.displayName]: ref.name, ...(namespace !== undefined && { [LABELS.namespace]: namespace }) };
  for (const route of index.has(wanted) ? index.having(wanted) : []) if (refersTo(ref, policy, route)) return;
  const advice =
    ref.name === undefined ? index.advice(wanted, "label") : `; ${suggestion(ref.name, names(ref.name), ARRIVE)}`;
  warn(path, "not-found", `there is no ${describeReference(ref)}${advice}`);
}

/** HTTP settings for inbounds, where none of those that the policy selects speaks HTTP. */
function checkInbounds(reader: Reader, policy: Policy, warn: Warn): void {
  const uses = policy.uses.filter(
    ({ type, path }) => type === "httpOnly" && ["rules", "from"].includes(String(path[0])),
  );
  if (uses.length === 0) return;
  const protocols: Protocol[] = [];
  for (const dataplane of selectedDataplanes(reader, policy)) {
    for (const inbound of dataplane.spec.inbounds.filter((each) => !selectionMiss(policy, dataplane, each))) {
      const { protocol } = inboundOf(reader, dataplane, inbound);
      if (isHttp(protocol)) return;
      protocols.push(protocol);
    }
  }
  const message = `has no effect, since the inbounds that it selects speak ${listed(protocols)}; ${DECLARE}`;
  if (protocols.length > 0) for (const { path } of uses) warn(path, "no-effect", message);
}

function checkSelector(reader: Reader, policy: Policy, warn: Warn): void {
  const ref = policy.spec.targetRef;
  if (ref?.kind === "MeshHTTPRoute") return checkRouteRef(reader, ref, policy, ["targetRef"], warn);
  if (!ref || ref.kind === "Mesh" || ref.kind === "MeshGateway" || isShadow(policy)) return;
  const fault = selectorFault(reader, policy);
  if (fault) warn(["targetRef"], "no-match", fault);
  else checkInbounds(reader, policy, warn);
}

function checkBackendFields(reader: Reader, resource: Resource, warn: Warn): void {
  for (const { type, path, value } of resource.uses) {
    const ref = type === "backend" ? backendRef.safeParse(value).data : undefined;
    if (ref) checkBackend(reader, ref, resource, path, warn);
  }
}

function checkPolicy(reader: Reader, policy: Policy, warn: Warn): void {
  checkSelector(reader, policy, warn);
  checkBackendFields(reader, policy, warn);
  for (const [index, { targetRef: ref }] of (policy.spec.to ?? []).entries()) {
    const path = ["to", index, "targetRef"];
    if (ref.kind === "MeshHTTPRoute") checkRouteRef(reader, ref, policy, path, warn);
    if (!["MeshService", "MeshServiceSubset", "MeshExternalService"].includes(ref.kind)) continue;
    const protocols = referredByName(reader, ref, policy).flatMap((service) =>
      service.ports
        .filter((port) => coversTarget(ref, policy, { ...targetOf(service, port), subset: ref.tags }))
        .map((port) => protocolOf(reader, service, port)),
    );
    if (protocols.length === 0) warn(path, "not-found", missingService(reader, ref, policy));
    else if (!protocols.some(isHttp)) {
      const message = `has no effect, since ${describeReference(ref)} speaks ${listed(protocols)}; ${DECLARE}`;
      for (const at of httpSettings(policy).get(index) ?? []) warn(at, "no-effect", message);
    }
    if (protocols.length > 0 && ref.tags) checkSubset(reader, resolvedDestination(reader, ref, policy), path, warn);
  }
}

export function resourceFindings(reader: Reader, registry: Registry, resource: Resource): Finding[] {
  const findings: Finding[] = [];
  const warn: Warn = (path, code, message) =>
    findings.push({ severity: "warning", code, path, message, resource: resourceKey(resource) });
  if (reader.mesh !== DEFAULT_MESH && !resourceOf(reader, MESH, reader.mesh)) {
    findings.push({
      severity: "warning",
      code: "not-found",
      path: ["mesh"],
      inDocument: true,
      resource: resourceKey(resource),
      message: `there is no Mesh ${quoted(reader.mesh)}, so its proxies are sent nothing; ${ARRIVE}`,
    });
  }
  if (isKind(DATAPLANE, resource)) checkDataplane(reader, resource, warn);
  if (isKind(MESH_SERVICE, resource)) checkMeshService(reader, resource, warn);
  if (isKind(MESH_IDENTITY, resource)) checkMeshIdentity(reader, resource, warn);
  if (resource.isCustom) checkBackendFields(reader, resource, warn);
  for (const { kind, definition } of registry.plugins) {
    if (!isKind(kind, resource)) continue;
    checkPolicy(reader, resource, warn);
    if (definition.inbound?.matchesCallers) checkCallers(reader, resource, kind.guardsTraffic === true, warn);
  }
  return findings;
}

function serviceRefs(resource: Resource): unknown[] {
  if (isKind(DATAPLANE, resource)) return resource.spec.outbounds.map(({ backend }) => backend);
  const { to = [] } = (resource as Policy).spec;
  const backends = resource.uses.flatMap(({ type, value }) => (type === "backend" ? value : []));
  return [...to.map(({ targetRef }) => targetRef), ...backends];
}

/** Warnings for what still refers to a service or port that the step took away. Only such a step is searched. */
export function danglingFindings(before: Snapshot, step: Step, registry: Registry): Finding[] {
  const lost = new Map<string, Set<unknown>>();
  for (const { mesh, id } of step.services) {
    const [was, now] = [before, step.snapshot].map((snapshot) => snapshot.get(mesh)?.get("services", id));
    if (!was || (now && isDeepStrictEqual(was.ports, now.ports))) continue;
    // A reference by labels has no name.
    lost.set(mesh, (lost.get(mesh) ?? new Set([undefined])).add(was.name).add(displayName(was)));
  }
  return [...lost].flatMap(([mesh, names]) => {
    const [earlier, reader] = [meshState(before, mesh), meshState(step.snapshot, mesh)];
    const mentions = (ref: unknown) =>
      isObject(ref) &&
      ref.kind !== "Mesh" &&
      (names.has(ref.name) || names.has(legacyName(String(ref.name))?.name ?? ""));
    const referrers = [...registry.plugins.map(({ kind }) => kind.name), DATAPLANE.name].flatMap((name) =>
      resourcesOf(reader, { name })
        .filter((resource) => serviceRefs(resource).some(mentions))
        .toSorted((a, b) => compareText(a.name, b.name)),
    );
    const findings: Finding[] = [];
    for (const resource of referrers) {
      if (findings.length >= DANGLING_AT_MOST) break;
      const absent = (at: Reader) =>
        resourceFindings(at, registry, resource).filter(({ code }) => code === "not-found");
      const known = new Set(absent(earlier).map(({ path }) => String(path)));
      findings.push(...absent(reader).filter(({ path }) => !known.has(String(path))));
    }
    return findings;
  });
}
