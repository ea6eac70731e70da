// A resource's name and labels, as Kuma's server would have them.
import type { Internals } from "../control-plane/internals.ts";
import { NATIVE_KINDS } from "../inspect/resources.ts";
import { labels as labelsSchema, type Labels } from "../model/fields.ts";
import { isKind } from "../model/kinds/index.ts";
import { MESH_EXTERNAL_SERVICE, MESH_SERVICE } from "../model/kinds/services.ts";
import { displayName, LABELS, resourceKey, type Meta } from "../model/resource.ts";
import type { Definition } from "../sources/catalog.ts";
import { isObject } from "../util/plain.ts";

export type Json = Record<string, unknown>;

/** To Kuma's clients we are a Universal zone of this name. */
export const ZONE = "default";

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

/** In order of port. */
export function kumaSnis(
  { parsed: { resource } }: Definition,
  meta: Meta,
): { port: number; sni: string }[] | undefined {
  const [shortName, ports]: [string?, { port: number; name?: string | undefined }[]?] = isKind(MESH_SERVICE, resource)
    ? ["msvc", resource.spec.ports]
    : isKind(MESH_EXTERNAL_SERVICE, resource)
      ? ["extsvc", [resource.spec.match]]
      : [];
  const zone = meta.labels[LABELS.kumaZone];
  const place = [meta.mesh, zone, zone && meta.labels[LABELS.namespace]].filter(Boolean);
  return ports
    ?.toSorted((a, b) => a.port - b.port)
    .map(({ port, name }) => ({ port, sni: ["sni", shortName, ...place, displayName(meta), name ?? port].join(".") }));
}
