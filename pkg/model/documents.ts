// Reads any document that we know: Kuma's kinds and ours as they are, and Kubernetes' own by way of the same reader.
import { z } from "zod";
import { deepFrozen, isObject } from "../util/plain.ts";
import { annotatedService, ignoredAnnotations } from "./annotations.ts";
import { errorText, hasErrors, quoted, type Finding } from "./diagnostic.ts";
import { ipAddress } from "./fields.ts";
import { affinityFindings } from "./kinds/affinity.ts";
import { isKind } from "./kinds/index.ts";
import { CLUSTER_WIDE, ENDPOINT_SLICE, ENDPOINTS, NODE, SERVICE, SERVICE_NAME_LABEL } from "./kinds/kubernetes.ts";
import { MESH_SERVICE } from "./kinds/services.ts";
import { KUMA_SECRET_TYPE, SECRET } from "./kinds/tls.ts";
import { parsedDocument, type Parsed as ParsedDocument } from "./parse.ts";
import { plainCopy } from "./plain.ts";
import { NO_PROTOCOLS, type PluginProtocols } from "./protocol.ts";
import { LABELS, resourceKey, SYSTEM_NAMESPACE, type Kind, type Resource } from "./resource.ts";

export interface Parsed extends ParsedDocument {
  /** What is served of an invalid resource that has no last good version. */
  fallback?: Resource;
}

type Json = Record<string, unknown>;

const NATIVE_KINDS = new Map<string, Kind>(
  [SERVICE, ENDPOINT_SLICE, ENDPOINTS, NODE, SECRET].map((kind) => [kind.name, kind]),
);

const serviceStatus = z.object({
  loadBalancer: z.object({ ingress: z.array(z.object({ ip: ipAddress.optional() })) }),
});

/** `null` leaves the namespace out. */
function parsedNative(
  document: Json,
  metadata: Json,
  namespace: unknown,
  kinds: ReadonlyMap<string, Kind> = NATIVE_KINDS,
): Parsed {
  const { namespace: _, ...rest } = metadata;
  return parsedDocument(
    { ...document, apiVersion: "meshloom.io/v1alpha1", metadata: namespace === null ? rest : { ...rest, namespace } },
    kinds,
  );
}

function clusterWide(parsed: Parsed, labels?: Resource["labels"]): Parsed {
  const [kind = "", , name = ""] = parsed.key?.split("/") ?? [];
  const resource =
    parsed.resource &&
    deepFrozen({ ...parsed.resource, mesh: CLUSTER_WIDE, annotations: {}, labels: labels ?? parsed.resource.labels });
  return { ...parsed, resource, key: parsed.key && resourceKey({ kind, name, mesh: CLUSTER_WIDE }) };
}

function parsedService(document: Json, metadata: Json, protocols: PluginProtocols): Parsed {
  const parsed = parsedNative(document, metadata, metadata.namespace ?? "default");
  const { resource } = parsed;
  if (!isKind(SERVICE, resource)) return parsed;
  const { spec, findings } = annotatedService({ ...resource, protocols });
  const published = serviceStatus.safeParse(document.status).data?.loadBalancer.ingress.flatMap(({ ip }) => ip ?? []);
  return {
    ...parsed,
    findings: [...parsed.findings, ...findings],
    resource: hasErrors(findings)
      ? undefined
      : deepFrozen({ ...resource, spec: { ...spec, published, isLive: LIVE in document } }),
  };
}

/** These kinds have their fields at the top level, not under `spec`. */
function parsedEndpoints({ apiVersion, kind, metadata: _, ...spec }: Json, metadata: Json): Parsed {
  const parsed = parsedNative({ apiVersion, kind, spec }, metadata, metadata.namespace ?? "default");
  return { ...clusterWide(parsed), specPath: [] };
}

function parsedSlice(document: Json, metadata: Json): Parsed {
  const parsed = parsedEndpoints(document, metadata);
  if (!parsed.resource || SERVICE_NAME_LABEL in parsed.resource.labels) return parsed;
  const message = `has no ${SERVICE_NAME_LABEL} label, so it belongs to no Service; add the label`;
  return {
    ...parsed,
    findings: [
      ...parsed.findings,
      { severity: "warning", code: "no-effect", path: ["metadata", "labels"], inDocument: true, message },
    ],
  };
}

function parsedNode({ kind }: Json, metadata: Json): Parsed {
  const parsed = parsedNative({ kind }, metadata, null);
  // Nodes change all the time, and only a change of zone should ripple.
  const zone = parsed.resource?.labels[LABELS.zone];
  return clusterWide(parsed, zone === undefined ? {} : { [LABELS.zone]: zone });
}

/** Kuma keeps its Secrets in Kubernetes' own, under a type of its own. All others are none of our business. */
function parsedSecret({ kind, type, data, stringData }: Json, metadata: Json): Parsed {
  if (type !== KUMA_SECRET_TYPE) return { specPath: [], findings: [], skipped: true };
  const plain = isObject(stringData) ? stringData.value : undefined;
  const value =
    typeof plain === "string" ? Buffer.from(plain).toString("base64") : isObject(data) ? data.value : undefined;
  const parsed = parsedNative({ kind, spec: { data: value } }, metadata, metadata.namespace ?? null);
  return {
    ...parsed,
    findings: parsed.findings.map((finding) =>
      finding.inDocument ? finding : { ...finding, path: ["data", "value"], inDocument: true },
    ),
  };
}

const NATIVE_READERS = new Map<string, typeof parsedService>([
  ["v1 Service", parsedService],
  ["v1 Secret", parsedSecret],
  ["v1 Endpoints", parsedEndpoints],
  ["v1 Node", parsedNode],
  ["discovery.k8s.io/v1 EndpointSlice", parsedSlice],
]);

const LIVE = Symbol("live");

/** An object as an API server gave it. That server has checked its own kinds' fields, and may know more than we do. */
export function liveDocument({ metadata, ...object }: Json & { metadata: Json }): unknown {
  const { name, namespace, labels, annotations, creationTimestamp } = metadata;
  const envelope = plainCopy({ metadata: { name, namespace, labels, annotations, creationTimestamp } });
  try {
    return Object.assign({ [LIVE]: true }, envelope, plainCopy(object));
  } catch (error) {
    // It keeps its name, so that it is invalid rather than missing.
    return Object.assign({ apiVersion: object.apiVersion, kind: object.kind, spec: errorText(error) }, envelope);
  }
}

/** Reads it without the fields that we do not know, and warns once of each. */
function parsedLeniently(document: Json, read: (document: Json) => Parsed): Parsed {
  const strict = read(document);
  const unknown = strict.findings.filter(({ code }) => code === "unknown-field");
  if (unknown.length === 0) return strict;
  const pruned = Object.assign(structuredClone(document), { [LIVE]: true });
  const warnings = new Map<unknown, Finding>();
  for (const { path = [], inDocument } of unknown.toReversed()) {
    const steps = [...(inDocument ? [] : strict.specPath), ...path];
    const field = steps.pop() ?? "";
    Reflect.deleteProperty(
      steps.reduce<object>((parent, step) => Reflect.get(parent, step), pruned),
      field,
    );
    const message = "is newer than this release of Meshloom; it is ignored";
    warnings.set(field, { severity: "warning", code: "unsupported", path, inDocument, message });
  }
  const parsed = read(pruned);
  return { ...parsed, findings: [...parsed.findings, ...warnings.values()] };
}

/** Reads a namespaced object of another project's, by one of these kinds. */
export function parsedForeign(document: Json, kinds: ReadonlyMap<string, Kind>): Parsed {
  const read = (each: Json) => {
    const metadata = isObject(each.metadata) ? each.metadata : {};
    return parsedNative(each, metadata, metadata.namespace ?? "default", kinds);
  };
  return LIVE in document ? parsedLeniently(document, read) : read(document);
}

/** A tenant's invalid guard closes its own namespace, and cannot take the whole mesh down. */
function confined(parsed: Parsed, { metadata }: Json): Parsed {
  const { standIn } = parsed;
  const namespace = isObject(metadata) ? standIn?.labels[LABELS.namespace] : undefined;
  if (!standIn || namespace === undefined || namespace === SYSTEM_NAMESPACE) return parsed;
  return {
    ...parsed,
    standIn: deepFrozen({ ...standIn, labels: { ...standIn.labels, [LABELS.role]: "workload-owner" } }),
  };
}

/** Another project may have a kind of the same name, so one under its API group is skipped, but not in silence. */
function asCustom(parsed: Parsed, { apiVersion, kind }: Json): Parsed {
  const { resource, skipped } = parsed;
  if (!skipped) return { ...parsed, resource: resource && deepFrozen({ isCustom: true, ...resource }) };
  const message = `${quoted(apiVersion)} is not the version of the plugin's ${String(kind)}, so this is not read; write kuma.io/v1alpha1`;
  const finding: Finding = {
    severity: "warning",
    code: "unsupported",
    path: ["apiVersion"],
    inDocument: true,
    message,
  };
  return { ...parsed, findings: [finding] };
}

function withProtocols(parsed: Parsed, protocols: PluginProtocols): Parsed {
  const { resource } = parsed;
  // A spread that came first would give each resource a hidden class of its own.
  return resource && protocols.size > 0 ? { ...parsed, resource: Object.freeze({ protocols, ...resource }) } : parsed;
}

export function parsedResource(document: unknown, kinds: ReadonlyMap<string, Kind>): Parsed {
  // Whatever a MeshService may declare, any other resource may name.
  const protocols = kinds.get(MESH_SERVICE.name)?.protocols ?? NO_PROTOCOLS;
  const json = isObject(document) ? document : {};
  const native =
    typeof json.apiVersion === "string" &&
    typeof json.kind === "string" &&
    NATIVE_READERS.get(`${json.apiVersion} ${json.kind}`);
  const read = native && ((each: Json) => native(each, isObject(each.metadata) ? each.metadata : {}, protocols));
  const found = read ? (LIVE in json ? parsedLeniently(json, read) : read(json)) : parsedDocument(document, kinds);
  const kind = found.resource?.kind ?? json.kind;
  const parsed =
    typeof kind === "string" && kinds.get(kind)?.isCustom ? asCustom(found, json) : withProtocols(found, protocols);
  const { resource } = parsed;
  if (!resource) return confined(parsed, json);
  const metadataPath = "metadata" in json ? ["metadata"] : [];
  const own = [
    ...ignoredAnnotations(resource, metadataPath),
    ...(isKind(SERVICE, resource) || isKind(MESH_SERVICE, resource) ? affinityFindings(resource, metadataPath) : []),
  ];
  // A mistyped annotation must not take a service off the air, so with no last good version it is served without it.
  return {
    ...confined(parsed, json),
    findings: [...parsed.findings, ...own],
    ...(hasErrors(own) && { resource: undefined, fallback: resource }),
  };
}
