// Warnings for what matches nothing: a service's or an identity's selector, a subset's tags, and a policy's callers.
import { serverName } from "../../context/server-name.ts";
import { resourceOf, resourcesOf, type Reader } from "../../context/state.ts";
import { issuers } from "../../context/tables/identities.ts";
import { likelyDataplane } from "../../context/tables/selection.ts";
import { portId, serviceId, type Endpoint, type ResolvedDestination } from "../../context/types.ts";
import { quoted, type Path } from "../../model/diagnostic.ts";
import { MESH_TRUST, type MeshIdentitySpec } from "../../model/kinds/identity.ts";
import { SERVICE } from "../../model/kinds/kubernetes.ts";
import type { MeshServiceSpec } from "../../model/kinds/services.ts";
import { shortlister, suggestion } from "../../model/nearest.ts";
import { transportOf } from "../../model/protocol.ts";
import type { TargetRef } from "../../model/references.ts";
import { hasLabels, LABELS, type Resource } from "../../model/resource.ts";
import { isObject } from "../../util/plain.ts";
import type { CallerMatch } from "../hooks.ts";
import { callerMatch, type Policy } from "../kind.ts";
import { cached, cachedData } from "./check-scope.ts";
import { LabelIndex, oncePer } from "./label-index.ts";
import { wantedTags, type Selector } from "./select.ts";
import { byTag, dataplanesBy, selectedDataplanes, selectorFault, tagSets } from "./selected.ts";

export type Warn = (path: Path, code: string, message: string) => void;

/** The selector of a policy that would pick the same Dataplanes. The resource's place counts only for finding a name. */
function asSelector({ name, labels }: Resource, targetRef: TargetRef): Selector {
  const place = Object.entries(labels).filter(([key]) => key === LABELS.namespace || key === LABELS.kumaZone);
  return { name, labels: targetRef.name === undefined ? {} : Object.fromEntries(place), spec: { targetRef } };
}

export function checkMeshService(reader: Reader, service: Resource<MeshServiceSpec>, warn: Warn): void {
  // A Kubernetes Service of its name goes first, which has a warning of its own.
  if (resourceOf(reader, SERVICE, service.name)) return;
  const { dataplaneTags, dataplaneLabels, dataplaneRef } = service.spec.selector;
  if (!(dataplaneTags ?? dataplaneLabels ?? dataplaneRef))
    return warn(["selector"], "no-match", "selects no Dataplane; add dataplaneTags, dataplaneLabels or dataplaneRef");
  const selector = asSelector(
    service,
    dataplaneTags
      ? { kind: "MeshSubset", tags: dataplaneTags }
      : { kind: "Dataplane", name: dataplaneRef?.name, labels: dataplaneLabels?.matchLabels },
  );
  const fault = selectorFault(reader, selector);
  if (fault) return warn(["selector"], "no-match", fault);

  const id = serviceId("MeshService", service.name);
  for (const [index, { port, targetPort = port, appProtocol }] of service.spec.ports.entries()) {
    const transport = transportOf(appProtocol);
    if (reader.get("endpoints", portId(id, { port, transport }))?.length) continue;
    const [example] = selectedDataplanes(reader, selector);
    const inbounds = example?.spec.inbounds ?? [];
    // An inbound is ignored on purpose, as before a switch from one version to another.
    if (inbounds.some(({ state }) => state === "Ignored")) continue;
    const has = inbounds.map((each) => `${each.port}/${each.transport}${each.name ? ` (${each.name})` : ""}`);
    warn(
      ["ports", index],
      "no-match",
      `has no endpoints, since no selected inbound is ${targetPort}/${transport}; set targetPort to an inbound's port or name, of which ${quoted(example?.name)} has ${has.join(", ") || "none"}`,
    );
  }
}

export function checkMeshIdentity(reader: Reader, identity: Resource<MeshIdentitySpec>, warn: Warn): void {
  const { selector: { dataplane } = {}, provider } = identity.spec;
  const fault = dataplane
    ? selectorFault(reader, asSelector(identity, { kind: "Dataplane", labels: dataplane.matchLabels }))
    : provider && "selects no Dataplane; add selector.dataplane, which selects them all if it is empty";
  if (fault) warn(["selector"], "no-match", fault);
}

const endpointsByTag = oncePer((endpoints: readonly Endpoint[]) => new LabelIndex(endpoints, ({ tags }) => [tags]));

export function checkSubset(reader: Reader, destination: ResolvedDestination, path: Path, warn: Warn): void {
  const { subset, name } = destination;
  const endpoints = subset && reader.get("endpoints", destination.portId);
  if (!subset || !endpoints?.length) return;
  const index = endpointsByTag(endpoints);
  if (!index.has(subset))
    warn(path, "no-match", `selects no endpoint of ${quoted(name)}${index.advice(subset, "tag")}`);
}

/** A certificate names a caller's tags. Where a header says who calls, its labels count too. */
const byTagOrLabel = dataplanesBy("tag or label", (traits) => [traits.writtenLabels, ...traits.tagSets]);

const trustDomainOf = (id: string) => id.split("/")[2] ?? "";

/** A replica of a workload that is already there leaves this equal. */
function certifiedNames(reader: Reader) {
  const uris = [...reader.keys("identities")].flatMap((name) => reader.get("identities", name)?.uris ?? []);
  const own = new Set(issuers(reader).map(({ trustDomain }) => trustDomain));
  const serverNames = [...reader.keys("services")].flatMap((id) => {
    const { name = "", ports = [] } = reader.get("services", id) ?? {};
    return ports.map(({ port, name: portName }) => serverName(reader, { serviceId: id, name, port, portName }));
  });
  return {
    exist: uris.length > 0,
    ids: new Set(uris.filter((uri) => uri.startsWith("spiffe:"))),
    serverNames: new Set(serverNames),
    foreignDomains: resourcesOf(reader, MESH_TRUST).flatMap(({ spec }) =>
      own.has(spec.trustDomain) ? [] : spec.trustDomain,
    ),
  };
}

const certifiedCallers = (reader: Reader) =>
  cached(reader, "certified callers", () => {
    const names = cachedData(reader, "certified names", () => certifiedNames(reader));
    return { ...names, ids: shortlister(names.ids), serverNames: shortlister(names.serverNames) };
  });

function checkMatch(reader: Reader, { spiffeID, sni }: CallerMatch, path: Path, warn: Warn): void {
  const { exist, ids, serverNames, foreignDomains } = certifiedCallers(reader);
  // With no mutual TLS at all, the inbound that the rule is for says so.
  if (!exist) return;
  const check = (field: string, { type, value }: { type: string; value: string }, near: string[], lack: string) => {
    const isPrefix = type === "Prefix";
    if (near.some((each) => (isPrefix ? each.startsWith(value) : each === value))) return;
    const fix = suggestion(value, near, `write one such as ${quoted(near[0])}`);
    warn(
      [...path, field],
      "no-match",
      `fits no caller, since ${lack} ${isPrefix ? "starts with" : "is"} ${quoted(value)}; ${fix}`,
    );
  };
  // We do not know the workloads of a trust domain that a MeshTrust brings in from elsewhere.
  if (spiffeID && !foreignDomains.includes(trustDomainOf(spiffeID.value)))
    check("spiffeID", spiffeID, ids(spiffeID.value), "no Dataplane's SPIFFE ID");
  if (sni) check("sni", sni, serverNames(sni.value), "no service's SNI");
}

/** A plugin may have caller matches anywhere in its configuration, as MeshTrafficPermission has in its lists. */
function* callerMatches(value: unknown, path: Path): Generator<[CallerMatch, Path]> {
  if (Array.isArray(value)) for (const [index, item] of value.entries()) yield* callerMatches(item, [...path, index]);
  if (!isObject(value)) return;
  const match = (value.spiffeID ?? value.sni) ? callerMatch.safeParse(value).data : undefined;
  if (match) yield [match, path];
  else for (const [key, item] of Object.entries(value)) yield* callerMatches(item, [...path, key]);
}

/** A guard knows its callers by their certificates. */
export function checkCallers(
  reader: Reader,
  { spec: { from = [], rules } }: Policy,
  isGuard: boolean,
  warn: Warn,
): void {
  for (const [index, { targetRef }] of from.entries()) {
    if (targetRef.kind === "Mesh") continue;
    const tags = wantedTags(targetRef);
    // Most entries are right, and then need no index of the whole mesh.
    const likely = likelyDataplane(reader, { dataplaneTags: tags });
    if (likely && tagSets(likely).some((each) => hasLabels(each, tags))) continue;
    const callers = (isGuard ? byTag : byTagOrLabel)(reader);
    if (!callers.has(tags))
      warn(["from", index, "targetRef"], "no-match", `fits no caller${callers.advice(tags, "tag")}`);
  }
  for (const [match, path] of callerMatches({ from, rules }, [])) checkMatch(reader, match, path, warn);
}
