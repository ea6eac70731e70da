// A resource as the API shows it: in Universal form, with the fields that Kuma's server adds.
import type { Internals } from "../control-plane/internals.ts";
import { withoutKeys } from "../inspect/redact.ts";
import { NATIVE_KINDS, universalContent } from "../inspect/resources.ts";
import { labels as labelsSchema, type Labels } from "../model/fields.ts";
import { isKind } from "../model/kinds/index.ts";
import { MESH_SERVICE } from "../model/kinds/services.ts";
import { displayName, kri, LABELS, resourceKey, type Meta } from "../model/resource.ts";
import type { Definition } from "../sources/catalog.ts";
import { isObject } from "../util/plain.ts";
import { ApiError } from "./errors.ts";
import { apiKind } from "./kinds.ts";

type Json = Record<string, unknown>;

/** To Kuma's clients we are a Universal zone of this name. */
export const ZONE = "default";

/** Go's zero time, which Kuma's clients take for none. */
const NO_TIME = "0001-01-01T00:00:00Z";

export const asObject = (value: unknown): Json => (isObject(value) ? value : {});

/**
 * The labels that Kuma gives a resource that is put. They are only shown, since in a mesh they would
 * change a policy's rank and reach, and a resource must mean the same whether it comes from here or from a file.
 */
export function addedLabels(definition: Definition): Labels {
  const [{ kind, mesh, labels }, document] = [ownMeta(definition), asObject(definition.document.value)];
  if (kind === "Mesh" || NATIVE_KINDS.includes(kind) || "metadata" in document) return {};
  const isLocal = labels[LABELS.origin] !== "global";
  const computed = {
    ...(mesh && { [LABELS.mesh]: mesh }),
    ...(isLocal && { "kuma.io/env": "universal", [LABELS.origin]: "zone", [LABELS.kumaZone]: ZONE }),
    ...(kind === "Dataplane" && {
      "kuma.io/proxy-type": asObject(document.networking).gateway ? "gateway" : "sidecar",
    }),
  };
  return Object.fromEntries(Object.entries(computed).filter(([label]) => !Object.hasOwn(labels, label)));
}

/** An invalid resource has these too. */
export function ownMeta({ document, parsed }: Definition): Meta {
  const [kind = "", mesh = "", name = ""] = parsed.key?.split("/") ?? [];
  const json = asObject(document.value);
  const labels = parsed.resource?.labels ?? labelsSchema.safeParse(asObject(json.metadata ?? json).labels).data ?? {};
  return { kind, mesh, name, labels };
}

export const withLabels = (meta: Meta, added: Labels | undefined): Meta => ({
  ...meta,
  labels: { ...added, ...meta.labels },
});

/** Its labels are those that a GET shows. */
export const shownMeta = (internals: Internals, meta: Meta): Meta =>
  withLabels(meta, internals.stored.get(resourceKey(meta))?.addedLabels);

export function definitionOf(internals: Internals, key: string): Definition {
  const definition = internals.store.catalog.definition(key);
  if (!definition) throw new ApiError(404, `${key} does not exist; check its kind, mesh and name`);
  return definition;
}

/** The fields that every resource starts with. */
function shownEnvelope(internals: Internals, own: Meta): Json {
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

export function kumaSnis(definition: Definition, meta: Meta): { port: number; sni: string }[] | undefined {
  const { resource } = definition.parsed;
  if (!isKind(MESH_SERVICE, resource)) return undefined;
  const place = [meta.mesh, meta.labels[LABELS.kumaZone], meta.labels[LABELS.namespace]].filter(Boolean);
  return resource.spec.ports.map(({ port, name }) => ({
    port,
    sni: ["sni", "msvc", ...place, displayName(meta), name ?? port].join("."),
  }));
}

export function shownResource(internals: Internals, definition: Definition): unknown {
  const document = asObject(definition.document.value);
  const meta = ownMeta(definition);
  const { kind } = meta;
  if (NATIVE_KINDS.includes(kind)) return withoutKeys(document);
  const envelope = shownEnvelope(internals, meta);
  // Twice, so that its fields come first and are not overridden by those of an exported resource.
  return withoutKeys({
    ...envelope,
    ...universalContent(internals.store.registry.kinds, kind, definition),
    ...envelope,
    snis: kumaSnis(definition, shownMeta(internals, meta)),
  });
}
