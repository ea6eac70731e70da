// Warnings about protocols: endpoints that disagree, and HTTP settings for what does not speak HTTP.
import { destinationOf, legacyName, SERVICE_LABELS } from "../../context/destinations.ts";
import { rarest, selectorTerms, terms } from "../../context/indexes.ts";
import { resourcesOf, type Reader } from "../../context/state.ts";
import { statedProtocols } from "../../context/tables/protocols.ts";
import { portId, serviceId, type Endpoint, type PortDefinition, type Service } from "../../context/types.ts";
import { compareText, quoted, type Finding, type Path } from "../../model/diagnostic.ts";
import { MESH_SERVICE } from "../../model/kinds/services.ts";
import { appProtocolOf, commonStatement, isHttp, type StatedProtocol } from "../../model/protocol.ts";
import type { TargetRef } from "../../model/references.ts";
import { displayName, LABELS, resourceKey, selectableLabels } from "../../model/resource.ts";
import type { Policy } from "../kind.ts";
import type { Registry } from "../registry.ts";
import { cached } from "./check-scope.ts";
import { oncePer, remembered } from "./label-index.ts";
import { coversTarget, type Target } from "./rules.ts";
import { wantedTags } from "./select.ts";

const NAMED_AT_MOST = 10;

export function listed(names: readonly string[]): string {
  const unique = [...new Set(names)].toSorted();
  return unique.slice(0, NAMED_AT_MOST).join(", ") + (unique.length > NAMED_AT_MOST ? " and more" : "");
}

export const targetOf = (service: Service, { port, name }: PortDefinition): Target => ({
  service,
  port,
  portName: name,
  subset: undefined,
});
export const protocolOf = (reader: Reader, service: Service, port: PortDefinition) =>
  reader.get("protocols", destinationOf(reader, service, port).portId)?.protocol ?? "unknown";

/** Where the policy has HTTP settings, by the index of their `to` entry. */
export const httpSettings = oncePer((policy: Policy) => {
  const byEntry = new Map<unknown, Path[]>();
  for (const { type, path } of policy.uses)
    if (type === "httpOnly" && path[0] === "to") remembered(byEntry, path[1], () => []).push(path);
  return byEntry;
});

/** Terms under which to file a `to` entry. Every service that it covers has one of them among its `serviceTerms`. */
function entryTerms(reader: Reader, ref: TargetRef, policy: Policy): string[] {
  const name = ref.kind.endsWith("Subset") ? wantedTags(ref)[LABELS.service] : ref.name;
  if (name === undefined) return [rarest(reader, selectorTerms(SERVICE_LABELS, ref.labels ?? {}))];
  const { name: short, namespace } = legacyName(name) ?? { name, namespace: ref.namespace };
  return [name, `${short}.${namespace ?? policy.labels[LABELS.namespace]}`];
}

const serviceTerms = (service: Target["service"]) => [
  service.name,
  `${displayName(service)}.${service.labels[LABELS.namespace]}`,
  ...terms(SERVICE_LABELS, selectableLabels(service)),
];

/** The `to` entries that have HTTP settings, by term. */
const httpEntries = (reader: Reader, registry: Registry) =>
  cached(reader, "http entries", () => {
    const byTerm = new Map<string, { policy: Policy; ref: TargetRef }[]>();
    const policies = registry.plugins.flatMap(({ kind }) => resourcesOf(reader, kind));
    for (const policy of policies.toSorted((a, b) => compareText(resourceKey(a), resourceKey(b)))) {
      for (const [index, { targetRef: ref }] of (policy.spec.to ?? []).entries()) {
        if (!httpSettings(policy).has(index)) continue;
        for (const key of entryTerms(reader, ref, policy)) remembered(byTerm, key, () => []).push({ policy, ref });
      }
    }
    return byTerm;
  });

/** The policies whose HTTP settings would apply to the port if it spoke HTTP, or enough of them to fill a message. */
function lostPolicies(reader: Reader, registry: Registry, target: Target): string[] {
  const lost = new Set<string>();
  for (const key of serviceTerms(target.service)) {
    for (const { policy, ref } of httpEntries(reader, registry).get(key) ?? []) {
      if (coversTarget(ref, policy, target)) lost.add(`${policy.kind} ${policy.name}`);
      if (lost.size > NAMED_AT_MOST) return [...lost];
    }
  }
  return [...lost];
}

function whoSaysWhat(endpoints: readonly Endpoint[], stated: readonly StatedProtocol[]): string {
  const names = (protocol: string) =>
    listed(endpoints.flatMap((each) => (appProtocolOf(each) === protocol ? (each.source.split("/")[2] ?? "") : [])));
  return stated
    .map(appProtocolOf)
    .map((protocol) => `${protocol} from ${names(protocol)}`)
    .join("; ");
}

/** Warnings for a service whose endpoints disagree, or say more than it declares. */
export function serviceFindings(reader: Reader, registry: Registry, id: string): Finding[] {
  const service = reader.get("services", id);
  if (!service) return [];
  return service.ports.flatMap((port, index): Finding[] => {
    const key = portId(serviceId(service.kind, service.name), port);
    const endpoints = reader.get("endpoints", key) ?? [];
    const stated = statedProtocols(endpoints);
    const { protocol, appProtocol } = reader.get("protocols", key)!;
    const disagree = service.kind === "Tag" && stated.length > 1;
    const undeclared =
      service.kind === "MeshService" &&
      !port.declared &&
      stated.some((each) => ![appProtocol, "tcp", "unknown"].includes(appProtocolOf(each)));
    if (!disagree && !undeclared) return [];
    const lost = isHttp(protocol) ? [] : lostPolicies(reader, registry, targetOf(service, port));
    const loss = lost.length > 0 ? `, and the HTTP settings of ${listed(lost)} have no effect` : "";
    if (undeclared) {
      const message = `declares no protocol, so it is tcp although its endpoints say more (${whoSaysWhat(endpoints, stated)})${loss}; set appProtocol: ${commonStatement(stated.filter((each) => each.protocol !== "unknown")).appProtocol}`;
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
      endpoints.filter((other) => appProtocolOf(other) === appProtocolOf(each)).length +
      (isHttp(each.protocol) ? 0.5 : 0);
    const [odd] = stated
      .flatMap((each) => endpoints.find((endpoint) => appProtocolOf(endpoint) === appProtocolOf(each)) ?? [])
      .toSorted((a, b) => size(a) - size(b));
    const message = `the endpoints of ${quoted(service.name)} disagree (${whoSaysWhat(endpoints, stated)}), so its protocol is ${protocol}${loss}; give them all the same one`;
    return [{ severity: "warning", code: "protocol-conflict", resource: odd?.source, path: ["networking"], message }];
  });
}
