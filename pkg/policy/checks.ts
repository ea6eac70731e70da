// What can be wrong with a valid resource only in the light of the others.
import { isDeepStrictEqual } from "node:util";
import { meshState, type Snapshot, type Step } from "../context/build.ts";
import { referredServices, resolvedDestination, destinationOf, legacyName } from "../context/destinations.ts";
import { inboundOf } from "../context/mesh-context.ts";
import { statedProtocols } from "../context/protocols.ts";
import { resourceOf, resourcesOf, type Reader } from "../context/state.ts";
import { portId, serviceId, type Endpoint, type PortDefinition, type Service } from "../context/types.ts";
import { isObject } from "../envoy/check.ts";
import { compareText, quoted, type Finding, type Path } from "../model/diagnostic.ts";
import { DATAPLANE, inboundProtocol, inboundTags, type Dataplane } from "../model/kinds/dataplane.ts";
import { isKind } from "../model/kinds/index.ts";
import { MESH } from "../model/kinds/mesh.ts";
import { MESH_SERVICE } from "../model/kinds/services.ts";
import { suggestion } from "../model/nearest.ts";
import { commonProtocol, isHttp, PROTOCOLS, type Protocol } from "../model/protocol.ts";
import { backendRef, describeReference, refersTo, type BackendRef, type TargetRef } from "../model/references.ts";
import { DEFAULT_MESH, displayName, LABELS, resourceKey, type Resource } from "../model/resource.ts";
import type { Policy } from "./kind.ts";
import type { Registry } from "./registry.ts";
import { coversTarget, type Target } from "./rules.ts";
import { isShadow, selectionMiss } from "./select.ts";
import { selectedDataplanes, selectorAdvice } from "./selected.ts";

const ARRIVE = "add it, or correct the reference";
const DECLARE = "declare the protocol as http, http2 or grpc, or remove this";
const DANGLING_AT_MOST = 100;
const NAMED_AT_MOST = 10;

function listed(names: readonly string[]): string {
  const unique = [...new Set(names)].toSorted();
  return (
    unique.slice(0, NAMED_AT_MOST).join(", ") +
    (unique.length > NAMED_AT_MOST ? ` and ${unique.length - NAMED_AT_MOST} more` : "")
  );
}

const adviceGiven = new WeakMap<Reader, Map<string, string>>();

/** Searched for once a snapshot, since a thousand proxies may refer to the same absent service. */
function serviceAdvice(reader: Reader, name: string): string {
  const given = adviceGiven.get(reader) ?? new Map<string, string>();
  const names = () => Array.from(reader.keys("services"), (id) => id.slice(id.indexOf("/") + 1));
  const advice =
    given.get(name) ??
    suggestion(
      name,
      names().filter((other) => other !== name),
      ARRIVE,
    );
  adviceGiven.set(reader, given.set(name, advice));
  return advice;
}

function referredByName(reader: Reader, ref: TargetRef, from: Resource): Service[] {
  if (ref.kind === "MeshExternalService") return referredServices(reader, ref.kind, ref, from);
  return [
    ...referredServices(reader, "MeshService", { ...ref, ...legacyName(ref.name) }, from),
    ...referredServices(reader, "Tag", ref, from),
  ];
}

function missingService(reader: Reader, ref: BackendRef, from: Resource): string {
  const ports = referredByName(reader, ref, from).flatMap((service) =>
    service.ports.map(({ port, name }) => (name ? `${port} (${name})` : String(port ?? "none"))),
  );
  const named = describeReference(ref.kind === "MeshServiceSubset" ? { ...ref, kind: "MeshService" } : ref);
  if (ports.length > 0) return `does not pick one port of ${named}; name one of ${listed(ports)}`;
  const otherKind = ref.kind === "MeshExternalService" ? "MeshService" : "MeshExternalService";
  if (referredByName(reader, { ...ref, kind: otherKind }, from).length > 0)
    return `there is no ${named}, but there is such a ${otherKind}; write that kind`;
  return `there is no ${named}; ${ref.name === undefined ? ARRIVE : serviceAdvice(reader, ref.name)}`;
}

const targetOf = (service: Service, { port, name }: PortDefinition): Target => ({
  service,
  port,
  portName: name,
  subset: undefined,
});
const protocolOf = (reader: Reader, service: Service, port: PortDefinition) =>
  reader.get("protocols", destinationOf(reader, service, port).portId)?.protocol ?? "unknown";
const httpUses = (policy: Resource, index: number) =>
  policy.uses.filter(({ type, path }) => type === "httpOnly" && path[0] === "to" && path[1] === index);

type Warn = (path: Path, code: string, message: string) => void;

function checkBackend(reader: Reader, ref: BackendRef, from: Resource, path: Path, warn: Warn): void {
  if (ref.kind !== "MeshMultiZoneService" && !resolvedDestination(reader, ref, from).exists)
    warn(path, "not-found", missingService(reader, ref, from));
}

function checkDataplane(reader: Reader, dataplane: Dataplane, warn: Warn): void {
  for (const [index, { backend }] of dataplane.spec.outbounds.entries())
    checkBackend(reader, backend, dataplane, ["networking", "outbound", index], warn);
  for (const [index, inbound] of dataplane.spec.inbounds.entries()) {
    const written = inbound.protocol ?? inboundTags(dataplane, inbound)[LABELS.protocol];
    if (!written || inboundProtocol(dataplane, inbound) !== "unknown") continue;
    warn(
      ["networking", "inbound", index],
      "unknown-protocol",
      `${quoted(written)} is not a protocol, so it is treated as TCP; ${suggestion(written, PROTOCOLS, `write one of ${PROTOCOLS.join(", ")}`)}`,
    );
  }
}

function checkRouteRef(reader: Reader, ref: TargetRef, policy: Policy, path: Path, warn: Warn): void {
  const names = [ref.name, `${ref.name}.${ref.namespace ?? policy.labels[LABELS.namespace]}`];
  const likely = names.flatMap((name) => resourceOf(reader, { name: ref.kind }, name ?? "") ?? []);
  if (likely.some((route) => refersTo(ref, policy, route))) return;
  const routes = resourcesOf(reader, { name: ref.kind });
  if (routes.some((route) => refersTo(ref, policy, route))) return;
  warn(
    path,
    "not-found",
    `there is no ${describeReference(ref)}; ${suggestion(
      ref.name ?? "",
      routes.map(({ name }) => name),
      ARRIVE,
    )}`,
  );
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
  if (selectedDataplanes(reader, policy).next().done)
    warn(["targetRef"], "no-match", `selects no Dataplane${selectorAdvice(reader, policy, ref)}`);
  else checkInbounds(reader, policy, warn);
}

function checkPolicy(reader: Reader, policy: Policy, warn: Warn): void {
  checkSelector(reader, policy, warn);
  for (const { type, path, value } of policy.uses) {
    const ref = type === "backend" ? backendRef.safeParse(value).data : undefined;
    if (ref) checkBackend(reader, ref, policy, path, warn);
  }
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
      for (const use of httpUses(policy, index)) warn(use.path, "no-effect", message);
    }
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
  for (const { kind } of registry.plugins) if (isKind(kind, resource)) checkPolicy(reader, resource, warn);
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

/** The policies whose HTTP settings would apply to the port, if it spoke HTTP. */
function lostPolicies(reader: Reader, registry: Registry, target: Target): string[] {
  return registry.plugins
    .flatMap(({ kind }) => resourcesOf(reader, kind))
    .filter((policy) =>
      policy.spec.to?.some(
        ({ targetRef }, index) => httpUses(policy, index).length > 0 && coversTarget(targetRef, policy, target),
      ),
    )
    .map(({ kind, name }) => `${kind} ${name}`);
}

function whoSaysWhat(endpoints: readonly Endpoint[], stated: readonly Protocol[]): string {
  const names = (protocol: Protocol) =>
    listed(endpoints.flatMap((each) => (each.protocol === protocol ? (each.source.split("/")[2] ?? "") : [])));
  return stated.map((protocol) => `${protocol} from ${names(protocol)}`).join("; ");
}

/** Warnings for a service whose endpoints disagree, or say more than it declares. */
export function serviceFindings(reader: Reader, registry: Registry, id: string): Finding[] {
  const service = reader.get("services", id);
  if (!service) return [];
  return service.ports.flatMap((port, index): Finding[] => {
    const endpoints = reader.get("endpoints", portId(serviceId(service.kind, service.name), port)) ?? [];
    const stated = statedProtocols(endpoints);
    const protocol = protocolOf(reader, service, port);
    const disagree = service.kind === "Tag" && stated.length > 1;
    const undeclared =
      service.kind === "MeshService" && !port.declared && stated.some((each) => !["tcp", "unknown"].includes(each));
    if (!disagree && !undeclared) return [];
    const lost = isHttp(protocol) ? [] : lostPolicies(reader, registry, targetOf(service, port));
    const loss = lost.length > 0 ? `, and the HTTP settings of ${listed(lost)} have no effect` : "";
    if (undeclared) {
      const message = `declares no protocol, so it is tcp although its endpoints say more (${whoSaysWhat(endpoints, stated)})${loss}; set appProtocol: ${commonProtocol(stated.filter((each) => each !== "unknown"))}`;
      return [
        {
          severity: "warning",
          code: "protocol-undeclared",
          resource: resourceKey({ kind: MESH_SERVICE.name, mesh: reader.mesh, name: service.name }),
          path: ["ports", index],
          message,
        },
      ];
    }
    // It is laid at the door of the smallest group, which is the likeliest mistake.
    const size = (each: Endpoint) =>
      endpoints.filter((other) => other.protocol === each.protocol).length + (isHttp(each.protocol) ? 0.5 : 0);
    const [odd] = stated
      .flatMap((each) => endpoints.find((endpoint) => endpoint.protocol === each) ?? [])
      .toSorted((a, b) => size(a) - size(b));
    const message = `the endpoints of ${quoted(service.name)} disagree (${whoSaysWhat(endpoints, stated)}), so its protocol is ${protocol}${loss}; give them all the same one`;
    return [{ severity: "warning", code: "protocol-conflict", resource: odd?.source, path: ["networking"], message }];
  });
}
