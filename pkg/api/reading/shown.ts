// A resource as the API shows it: with the fields that Kuma's server adds, and in the types that Kuma's clients decode.
import { meshState } from "../../context/state.ts";
import { isInboundReady } from "../../context/tables/health.ts";
import type { Internals } from "../../control-plane/internals.ts";
import { REDACTED, REDACTED_BYTES } from "../../envoy/redact.ts";
import { withoutKeys } from "../../inspect/redact.ts";
import { NATIVE_KINDS, universalContent } from "../../inspect/resources.ts";
import { withDefaults, withStrictTypes } from "../../model/defaults.ts";
import { quoted } from "../../model/diagnostic.ts";
import { DATAPLANE } from "../../model/kinds/dataplane.ts";
import { isKind } from "../../model/kinds/index.ts";
import { KUMA_SECRET_TYPE, SECRET } from "../../model/kinds/tls.ts";
import { displayName, kri, LABELS, resourceKey, SYSTEM_NAMESPACE, type Meta } from "../../model/resource.ts";
import { REGISTERED, type Definition } from "../../sources/catalog.ts";
import { apiVersionOf, customCollection } from "../../sources/kubernetes/collections.ts";
import { withReplaced } from "../../util/plain.ts";
import { invalidParameter } from "../errors.ts";
import { apiKind } from "../kinds.ts";
import { asObject, kumaSnis, ownMeta, shownMeta, type Json } from "../views.ts";
import { computedFields } from "./status.ts";

/** Go's zero time, which Kuma's clients take for none. */
const NO_TIME = "0001-01-01T00:00:00Z";

/** The fields that every resource starts with. */
export function shownEnvelope(internals: Internals, own: Meta): Json {
  const meta = shownMeta(internals, own);
  const { shortName, scope } = apiKind(internals, meta.kind);
  const written = internals.stored.get(resourceKey(meta));
  return {
    type: meta.kind,
    ...(scope === "Mesh" && { mesh: meta.mesh }),
    name: meta.name,
    creationTime: written?.creationTime || NO_TIME,
    modificationTime: written?.modificationTime || NO_TIME,
    ...(Object.keys(meta.labels).length > 0 && { labels: meta.labels }),
    ...(shortName !== undefined && { kri: kri(shortName, scope === "Mesh" ? meta : { ...meta, mesh: "" }) }),
  };
}

const ENVELOPE = new Set(["type", "mesh", "name", "creationTime", "modificationTime", "labels", "kri", "snis"]);

/** What follows the envelope. It says what the document says, and no more, however that was spelt. */
export function writtenContent({ store }: Internals, definition: Definition): Json {
  const { kind: name } = ownMeta(definition);
  const fields = Object.entries(universalContent(store.registry.kinds, name, definition));
  const [kind, content] = [
    store.registry.kinds.get(name),
    Object.fromEntries(fields.filter(([key]) => !ENVELOPE.has(key))),
  ];
  if (!kind || !definition.parsed.resource) return content;
  // Kuma's older kinds, which are the flat ones, have no defaults.
  if (kind.flat) return asObject(withStrictTypes(kind.schema, content));
  const fill = () => withDefaults(kind.schema, content.spec ?? {});
  return { ...content, spec: kind.validating?.(fill) ?? fill() };
}

/** A Dataplane's content, in which each inbound's `state` also says what its proxy has reported. */
export function withRealStates(internals: Internals, definition: Definition): Json {
  const [content, { resource }] = [writtenContent(internals, definition), definition.parsed];
  const networking = asObject(content.networking);
  if (!isKind(DATAPLANE, resource) || !Array.isArray(networking.inbound)) return content;
  const reader = meshState(internals.store.snapshot, resource.mesh);
  const inbound = networking.inbound.map((written, index) => {
    const parsed = resource.spec.inbounds[index]!;
    const ready = isInboundReady(reader, resource, parsed);
    return parsed.state === "Ignored"
      ? written
      : { ...written, state: ready ? "Ready" : "NotReady", health: { ready } };
  });
  return { ...content, networking: { ...networking, inbound } };
}

/** Kuma's clients decode a Secret's `data` and an `inline` as base64, so the marker must be that too. */
function redactedContent(kind: string, content: Json): Json {
  if (kind === SECRET.name) return { ...asObject(withoutKeys(content)), data: REDACTED_BYTES };
  return withReplaced(asObject(withoutKeys(content)), (object) =>
    object.inline === REDACTED ? { ...object, inline: REDACTED_BYTES } : undefined,
  );
}

function shownContent(internals: Internals, definition: Definition): Json {
  const { resource } = definition.parsed;
  const content = (definition.owner === REGISTERED ? withRealStates : writtenContent)(internals, definition);
  const { spec, status } = resource ? computedFields(internals, resource, content.status) : {};
  return redactedContent(ownMeta(definition).kind, {
    ...content,
    ...(spec && { spec: { ...asObject(content.spec), ...spec } }),
    ...(status !== undefined && { status }),
  });
}

/** In Universal form, unless it is one of Kubernetes' own kinds. */
export function shownResource(internals: Internals, definition: Definition): unknown {
  const meta = ownMeta(definition);
  if (NATIVE_KINDS.includes(meta.kind)) return withoutKeys(definition.document.value);
  const snis = kumaSnis(definition, shownMeta(internals, meta));
  return {
    ...asObject(withoutKeys({ ...shownEnvelope(internals, meta), snis })),
    ...shownContent(internals, definition),
  };
}

/** Kubernetes has these outside every namespace. */
const UNNAMESPACED_KINDS = new Set(["Mesh", "ExternalService"]);

function kubernetesForm(internals: Internals, definition: Definition, chosenNamespace: string | undefined): unknown {
  const meta = shownMeta(internals, ownMeta(definition));
  const { kind, mesh } = meta;
  if (NATIVE_KINDS.includes(kind)) return shownResource(internals, definition);
  const { annotations, status, ...content } = shownContent(internals, definition);
  const { [LABELS.namespace]: ownNamespace, [LABELS.displayName]: _, ...labels } = meta.labels;
  const isInMesh = apiKind(internals, kind).scope === "Mesh";
  const metadata = withoutKeys({
    name: displayName(meta),
    ...(!UNNAMESPACED_KINDS.has(kind) && { namespace: chosenNamespace || (ownNamespace ?? SYSTEM_NAMESPACE) }),
    labels: { ...labels, ...(isInMesh && { [LABELS.mesh]: mesh }) },
    annotations,
  });
  if (kind === SECRET.name)
    return { apiVersion: "v1", kind, metadata, type: KUMA_SECRET_TYPE, data: { value: content.data } };
  const isFlat = internals.store.registry.kinds.get(kind)?.flat;
  return {
    apiVersion: apiVersionOf(customCollection(kind)),
    kind,
    ...(isFlat && isInMesh && { mesh }),
    metadata,
    spec: isFlat ? content : content.spec,
    status,
  };
}

/** In the `format` that the query asks for. */
export function formattedResource(
  internals: Internals,
  definition: Definition,
  { format = "", namespace }: Record<string, string | undefined>,
): unknown {
  if (format === "" || format === "universal") return shownResource(internals, definition);
  if (format === "k8s" || format === "kubernetes") return kubernetesForm(internals, definition, namespace);
  throw invalidParameter("format", `${quoted(format)} is not a format; write universal, kubernetes or k8s`);
}
