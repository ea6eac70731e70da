// What can be wrong with a valid resource only in the light of the others. Nothing here is cached: it runs on request.
import { referredServices, resolvedDestination, destinationOf, legacyName } from "../context/destinations.ts";
import { statedProtocols } from "../context/protocols.ts";
import { resourceOf, resourcesOf, type Reader } from "../context/state.ts";
import { portId, serviceId, type Endpoint, type PortDefinition, type Service } from "../context/types.ts";
import { quoted, type Finding, type Path } from "../model/diagnostic.ts";
import { DATAPLANE, inboundProtocol, inboundTags, type Dataplane } from "../model/kinds/dataplane.ts";
import { isKind } from "../model/kinds/index.ts";
import { MESH } from "../model/kinds/mesh.ts";
import { MESH_SERVICE } from "../model/kinds/services.ts";
import { suggestion } from "../model/nearest.ts";
import { commonProtocol, isHttp, PROTOCOLS, type Protocol } from "../model/protocol.ts";
import { backendRef, describeReference, refersTo, type BackendRef, type TargetRef } from "../model/references.ts";
import { DEFAULT_MESH, LABELS, resourceKey, type Resource } from "../model/resource.ts";
import type { Policy } from "./kind.ts";
import type { Registry } from "./registry.ts";
import { coversTarget, type Target } from "./rules.ts";
import { isShadow, selectionMiss, wantedTags } from "./select.ts";

const ARRIVE = "add it, or correct the reference";
const NAMED_AT_MOST = 10;

function listed(names: readonly string[]): string {
  const unique = [...new Set(names)].toSorted();
  return (
    unique.slice(0, NAMED_AT_MOST).join(", ") +
    (unique.length > NAMED_AT_MOST ? ` and ${unique.length - NAMED_AT_MOST} more` : "")
  );
}

const serviceNames = (reader: Reader) => Array.from(reader.keys("services"), (id) => id.slice(id.indexOf("/") + 1));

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
  if (ports.length > 0) return `does not pick one port of ${describeReference(ref)}; name one of ${listed(ports)}`;
  return `there is no ${describeReference(ref.kind === "MeshServiceSubset" ? { ...ref, kind: "MeshService" } : ref)}; ${suggestion(ref.name ?? "", serviceNames(reader), ARRIVE)}`;
}

const targetOf = (service: Service, { port, name }: PortDefinition): Target => ({
  service,
  port,
  portName: name,
  subset: undefined,
});
const protocolOf = (reader: Reader, service: Service, port: PortDefinition) =>
  reader.get("protocols", destinationOf(reader.mesh, service, port).portId)?.protocol ?? "unknown";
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

function checkSelector(reader: Reader, policy: Policy, warn: Warn): void {
  const ref = policy.spec.targetRef;
  if (ref?.kind === "MeshHTTPRoute") return checkRouteRef(reader, ref, policy, ["targetRef"], warn);
  if (!ref || ref.kind === "Mesh" || ref.kind === "MeshGateway" || isShadow(policy)) return;
  const dataplanes = resourcesOf(reader, DATAPLANE);
  if (dataplanes.some((dataplane) => selectionMiss(policy, dataplane) === undefined)) return;
  const wanted = ref.kind === "Dataplane" ? ref.labels : wantedTags(ref);
  const [key = "", value = ""] = Object.entries(wanted ?? {}).at(-1) ?? [];
  const values = dataplanes.flatMap((dataplane) =>
    wanted
      ? [dataplane.labels, ...dataplane.spec.inbounds.map(({ tags }) => tags)].flatMap((set) => set?.[key] ?? [])
      : dataplane.name,
  );
  const name = wanted ? value : (ref.name ?? "");
  warn(
    ["targetRef"],
    "no-match",
    `selects no Dataplane; ${suggestion(
      name,
      values.filter((other) => other !== name),
      "check its name, labels, namespace and sectionName",
    )}`,
  );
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
    if (ref.kind !== "MeshService" && ref.kind !== "MeshExternalService") continue;
    const protocols = referredByName(reader, ref, policy).flatMap((service) =>
      service.ports
        .filter((port) => coversTarget(ref, policy, targetOf(service, port)))
        .map((port) => protocolOf(reader, service, port)),
    );
    if (protocols.length === 0) warn(path, "not-found", missingService(reader, ref, policy));
    else if (!protocols.some(isHttp)) {
      const message = `has no effect, since ${describeReference(ref)} speaks ${listed(protocols)}; declare its protocol as http, http2 or grpc, or remove this`;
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
