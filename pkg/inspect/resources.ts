// Users' resources, read back.
import { catalogOwner } from "../controllers/stored-resources.ts";
import { REDACTED } from "../envoy/redact.ts";
import { quoted } from "../model/diagnostic.ts";
import { KUMA_GUARD_KINDS, KUMA_KINDS } from "../model/kinds/index.ts";
import { CLUSTER_WIDE, CLUSTER_WIDE_KINDS, SERVICE } from "../model/kinds/kubernetes.ts";
import { suggestion } from "../model/nearest.ts";
import { hasLabels, type Kind } from "../model/resource.ts";
import { BUILT_IN_PLUGINS } from "../plugins/index.ts";
import { sortedPlugins } from "../policy/plugin-list.ts";
import type { Definition } from "../sources/catalog.ts";
import { ROUTE_KINDS } from "../sources/gateway-api/route.ts";
import type { MeshStore } from "../sources/mesh-store.ts";
import { isObject } from "../util/plain.ts";
import { withoutKeys } from "./redact.ts";

/** A resource in Universal form. Kubernetes' own kinds have none, so they have their `kind` and `metadata` instead. */
export interface ResourceDocument {
  type: string;
  /** A Mesh and a HostnameGenerator have none. */
  mesh?: string;
  name: string;
  labels?: Record<string, string>;
  spec?: unknown;
  [field: string]: unknown;
}

export interface ResourceFilter {
  /** By default, every mesh. */
  mesh?: string | undefined;
  /** Only those that have all of these. */
  labels?: Readonly<Record<string, string>> | undefined;
  /** Only those that were applied with this owner. */
  owner?: string | undefined;
}

/** Kubernetes' own kinds, which have no Universal form. */
export const NATIVE_KINDS: readonly string[] = [SERVICE.name, ...CLUSTER_WIDE_KINDS, ...ROUTE_KINDS.keys()];

/** What follows the name and the labels in Universal form, whichever form it was written in. */
export function universalContent(kinds: ReadonlyMap<string, Kind>, kind: string, { document, parsed }: Definition) {
  const json = isObject(document.value) ? document.value : {};
  const { annotations = {} } = parsed.resource ?? {};
  const { spec, status } = json;
  const converted = kinds.get(kind)?.flat
    ? isObject(spec)
      ? spec
      : {}
    : { spec, ...(status !== undefined && { status }) };
  return {
    ...(Object.keys(annotations).length > 0 && { annotations }),
    ...(kind === "Secret" ? { data: REDACTED } : "metadata" in json ? converted : json),
  };
}

function checkType({ registry }: MeshStore, type: string): void {
  const known = [...registry.kinds.keys(), ...NATIVE_KINDS];
  const builtIn = sortedPlugins(BUILT_IN_PLUGINS).policies.map(({ kind }) => kind);
  if ([...known, ...builtIn, ...KUMA_KINDS, ...KUMA_GUARD_KINDS].includes(type)) return;
  const fix = typeof type === "string" ? suggestion(type, known, "load its plugin") : 'write one like "MeshTimeout"';
  throw new TypeError(`${quoted(type)} is not a type of resource; ${fix}`);
}

/** Copies of the versions that are in force, in order of type, mesh and name. */
export function listResources(store: MeshStore, type: string | undefined, filter: ResourceFilter): ResourceDocument[] {
  const { catalog } = store;
  if (type !== undefined) checkType(store, type);
  return catalog.keys(type === undefined ? "" : `${type}/`).flatMap((key) => {
    const definition = catalog.lastGood(key);
    const resource = definition?.parsed.resource ?? definition?.parsed.fallback;
    // What the control plane records for itself has no document.
    if (!definition || !resource || definition.document.value === undefined) return [];
    const { kind, mesh, name, labels } = resource;
    const { owner, labels: wanted = {} } = filter;
    if (mesh !== (filter.mesh ?? mesh) || !hasLabels(labels, wanted)) return [];
    if (owner !== undefined && definition.owner !== catalogOwner(owner)) return [];
    const envelope = { type: kind, ...(kind !== "Mesh" && mesh !== CLUSTER_WIDE && { mesh }), name };
    const document = NATIVE_KINDS.includes(kind)
      ? definition.document.value
      : {
          ...envelope,
          ...(Object.keys(labels).length > 0 && { labels }),
          ...universalContent(catalog.kinds, kind, definition),
          ...envelope,
        };
    return withoutKeys(document) as ResourceDocument;
  });
}
