// The kinds that the API serves, and their names in paths and KRIs.
import type { Internals } from "../control-plane/internals.ts";
import { NATIVE_KINDS } from "../inspect/resources.ts";
import { quoted } from "../model/diagnostic.ts";
import { KUMA_GUARD_KINDS, KUMA_KINDS, MESHLESS_KINDS } from "../model/kinds/index.ts";
import { CLUSTER_WIDE } from "../model/kinds/kubernetes.ts";
import { suggestion } from "../model/nearest.ts";
import { resourceKey } from "../model/resource.ts";
import { customCollection } from "../sources/kubernetes/collections.ts";
import { ApiError } from "./errors.ts";

export interface ApiKind {
  readonly name: string;
  readonly path: string;
  /** Without one it has no KRI. */
  readonly shortName: string | undefined;
  readonly scope: "Mesh" | "Global";
}

const GLOBAL_KINDS = new Set(["Mesh", ...MESHLESS_KINDS]);
const PATHS = new Map([
  ["Endpoints", "endpoints"],
  ["ExternalService", "external-services"],
  ["MeshTLS", "meshtlses"],
]);
const SHORT_NAMES = new Map([
  ["Mesh", "m"],
  ["Dataplane", "dp"],
  ["MeshService", "msvc"],
  ["MeshExternalService", "extsvc"],
  ["MeshIdentity", "mid"],
  ["MeshTrust", "mtrust"],
  ["MeshOpenTelemetryBackend", "motb"],
  ["Workload", "wl"],
  ["HostnameGenerator", "hg"],
]);

export function apiKind({ store }: Internals, name: string): ApiKind {
  const plugin = store.registry.plugins.find(({ kind }) => kind.name === name);
  return {
    name,
    path: PATHS.get(name) ?? customCollection(name).plural,
    shortName: plugin?.shortName ?? SHORT_NAMES.get(name),
    scope: GLOBAL_KINDS.has(name) ? "Global" : "Mesh",
  };
}

/** Also the stored kinds whose plugin is gone, so that their resources can be seen and deleted. */
export function apiKinds(internals: Internals): ApiKind[] {
  const names = new Set([...internals.store.registry.kinds.keys(), ...NATIVE_KINDS, ...internals.stored.kinds]);
  return [...names].toSorted().map((name) => apiKind(internals, name));
}

/** These describe one zone's workloads, so Kuma leaves them out when it exports a zone for federation. */
const ZONAL_KINDS = new Set(["Dataplane", "MeshService", "Workload", ...NATIVE_KINDS]);

/** An entry of `/_resources`. kumactl chooses what to export by it. */
export function describedKind({ store }: Internals, kind: ApiKind): object {
  const plugin = store.registry.plugins.find((each) => each.kind.name === kind.name);
  const { outbound, inbound } = plugin?.definition ?? {};
  const hasRules = inbound !== undefined && !inbound.defaultsOnly;
  return {
    ...kind,
    readOnly: false,
    includeInFederation: !ZONAL_KINDS.has(kind.name),
    ...(plugin && {
      policy: {
        isTargetRef: true,
        hasToTargetRef: outbound !== undefined,
        hasFromTargetRef: hasRules,
        hasRulesTargetRef: hasRules,
        isFromAsRules: hasRules && !inbound.matchesCallers,
      },
    }),
  };
}

export function kindAt(internals: Internals, path: string, scope?: ApiKind["scope"]): ApiKind {
  const kinds = apiKinds(internals).filter((kind) => kind.scope === (scope ?? kind.scope));
  const found = kinds.find((kind) => kind.path === path || kind.path.replaceAll("-", "") === path);
  if (found) return found;
  const foreign = [...KUMA_KINDS, ...KUMA_GUARD_KINDS].find(
    (name) => !internals.store.registry.kinds.has(name) && apiKind(internals, name).path === path.replaceAll("-", ""),
  );
  if (foreign) throw new ApiError(404, `${foreign} is not supported`, [], { code: "unsupported" });
  const paths = kinds.map((kind) => kind.path);
  throw new ApiError(404, `${quoted(path)} is not served here; ${suggestion(path, paths, "see /_resources")}`);
}

/** A Mesh is in itself, and the other global kinds are in no mesh. */
export const keyOf = (kind: ApiKind, mesh: string | undefined, name: string): string =>
  resourceKey({ kind: kind.name, name, mesh: kind.name === "Mesh" ? name : (mesh ?? CLUSTER_WIDE) });
