import type { Internals } from "../control-plane/internals.ts";
import { quoted } from "../model/diagnostic.ts";
import { displayName, LABELS, type Meta } from "../model/resource.ts";
import { ApiError } from "./errors.ts";
import { apiKinds } from "./kinds.ts";
import { ZONE } from "./views.ts";

export interface Kri {
  kind: string;
  mesh: string;
  zone: string;
  namespace: string;
  /** `<name>_<section>`, unsplit, since our names may have a `_` of their own. */
  rest: string;
}

export function parsedKri(internals: Internals, text: string): Kri {
  const [, shortName, mesh = "", zone = "", namespace = "", rest = ""] =
    /^kri_([^_]+)_([^_]*)_([^_]*)_([^_]*)_(.+_.*)$/.exec(text) ?? [];
  if (shortName === undefined)
    throw new ApiError(
      400,
      `${quoted(text)} is not a KRI; write kri_<kind>_<mesh>_<zone>_<namespace>_<name>_<section>`,
    );
  const kind = apiKinds(internals).find((each) => each.shortName === shortName)?.name;
  if (kind === undefined)
    throw new ApiError(400, `${quoted(shortName)}, in a KRI, is not the short name of a kind here; see /_resources`);
  return { kind, mesh, zone, namespace, rest };
}

/** Its kind is not looked at. Naming no zone is the same as naming ours. */
export const isNamedBy = (wanted: Kri, meta: Meta, section = ""): boolean =>
  wanted.rest === `${displayName(meta)}_${section}` &&
  wanted.mesh === (meta.kind === "Mesh" ? "" : meta.mesh) &&
  wanted.namespace === (meta.labels[LABELS.namespace] ?? "") &&
  (wanted.zone || ZONE) === (meta.labels[LABELS.kumaZone] ?? ZONE);
