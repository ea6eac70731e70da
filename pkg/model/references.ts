// How resources point at each other.
import { z } from "zod";
import { count, labels, marked, nonEmptyText, port, unsupported, type Labels } from "./fields.ts";
import { displayName, hasLabels, LABELS, selectableLabels, type Meta } from "./resource.ts";

const TARGET_KINDS = [
  "Mesh",
  "Dataplane",
  "MeshSubset",
  "MeshGateway",
  "MeshService",
  "MeshExternalService",
  "MeshMultiZoneService",
  "MeshServiceSubset",
  "MeshHTTPRoute",
] as const;
export type TargetKind = (typeof TARGET_KINDS)[number];

export interface TargetRef {
  readonly kind: TargetKind;
  readonly name?: string | undefined;
  readonly namespace?: string | undefined;
  readonly labels?: Labels | undefined;
  readonly sectionName?: string | undefined;
  readonly tags?: Labels | undefined;
  readonly proxyTypes?: readonly ("Sidecar" | "Gateway")[] | undefined;
}

/** Names a service, and perhaps one port or a subset of its endpoints. */
export interface BackendRef extends TargetRef {
  readonly port?: number | undefined;
}

const BY_RESOURCE = ["name", "namespace", "labels", "sectionName"] as const;
const NARROWING = [...BY_RESOURCE, "tags", "proxyTypes"] as const;
const FIELDS: Record<TargetKind, readonly (keyof TargetRef)[]> = {
  Mesh: ["proxyTypes"],
  MeshSubset: ["tags", "proxyTypes"],
  MeshServiceSubset: ["name", "tags"],
  MeshGateway: [...BY_RESOURCE, "tags"],
  Dataplane: BY_RESOURCE,
  MeshService: BY_RESOURCE,
  MeshExternalService: BY_RESOURCE,
  MeshMultiZoneService: BY_RESOURCE,
  MeshHTTPRoute: BY_RESOURCE,
};

/** To Kuma an empty map or list is an absent one, and templates often leave them behind. */
const isSet = (value: string | object | undefined) =>
  typeof value === "object" ? Object.keys(value).length > 0 : Boolean(value);

function checkReference(ref: TargetRef, context: z.RefinementCtx): void {
  const refuse = (field: string, message: string) => context.addIssue({ code: "custom", path: [field], message });
  for (const field of NARROWING) {
    if (isSet(ref[field]) && !FIELDS[ref.kind].includes(field))
      refuse(field, `cannot be used with kind ${ref.kind}; remove it, or change the kind`);
  }
  if (isSet(ref.labels) && (ref.name !== undefined || ref.namespace !== undefined))
    refuse("labels", "cannot be used with a name or namespace; keep one of them");
  if (ref.name === undefined && !isSet(ref.labels) && ref.kind !== "Dataplane" && FIELDS[ref.kind].includes("name")) {
    refuse(
      "name",
      `is missing; add the name of the ${ref.kind}${ref.kind === "MeshServiceSubset" ? "" : ", or select by labels"}`,
    );
  }
}

function referenceFields(kinds: readonly TargetKind[]) {
  return {
    kind: unsupported(z.enum(kinds), "built-in gateways and multi-zone services are not supported", {
      when: (kind) => kind === "MeshGateway" || kind === "MeshMultiZoneService",
    }),
    name: nonEmptyText.optional(),
    namespace: nonEmptyText.optional(),
    labels: labels.optional(),
    sectionName: nonEmptyText.optional(),
    tags: labels.optional(),
    proxyTypes: z.array(z.enum(["Sidecar", "Gateway"])).optional(),
    mesh: unsupported(z.string(), "references across meshes are not supported").optional(),
  };
}

export const targetRef = (kinds: readonly TargetKind[]): z.ZodType<TargetRef> =>
  z.object(referenceFields(kinds)).superRefine(checkReference);

/** For a kind that checks its own references, and so need not keep a `Use` for each. */
export const unmarkedBackendRef: z.ZodType<BackendRef & { weight: number }> = z
  .object({
    ...referenceFields(["MeshService", "MeshServiceSubset", "MeshExternalService", "MeshMultiZoneService"]),
    port: port.optional(),
    weight: count.default(1),
  })
  .superRefine(checkReference);

/** A reference to a service, with a `weight` that defaults to 1. The host reports one that names nothing. */
export const backendRef: z.ZodType<BackendRef & { weight: number }> = marked(unmarkedBackendRef, { type: "backend" });

/** Where a reference was written. Names resolve in that zone and, by default, that namespace. */
export interface Referrer {
  readonly labels: Labels;
}

/** Whether the reference's name or labels pick the resource. Its kind is not looked at. */
export function refersTo(ref: TargetRef, from: Referrer, target: Pick<Meta, "name" | "labels">): boolean {
  if (ref.name === undefined) return hasLabels(selectableLabels(target), ref.labels);
  const [ownZone, zone] = [from.labels[LABELS.kumaZone], target.labels[LABELS.kumaZone]];
  if (ownZone !== undefined && zone !== undefined && ownZone !== zone) return false;
  if (ref.namespace === undefined && ref.name === target.name) return true;
  return (
    ref.name === displayName(target) &&
    (ref.namespace ?? from.labels[LABELS.namespace]) === target.labels[LABELS.namespace]
  );
}

export function describeReference(ref: BackendRef): string {
  const name =
    ref.name === undefined
      ? `with labels ${JSON.stringify(ref.labels ?? ref.tags ?? {})}`
      : JSON.stringify([ref.name, ref.namespace].filter(Boolean).join("."));
  return `${ref.kind} ${name}`;
}
