// A file that is half written can be valid, and then looks like an edit. This says what believing it could cost.
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { DATAPLANE, type Dataplane } from "../model/kinds/dataplane.ts";
import { MESH_TRUST } from "../model/kinds/identity.ts";
import { isKind } from "../model/kinds/index.ts";
import { SERVICE } from "../model/kinds/kubernetes.ts";
import { EXTERNAL_SERVICE, MESH_EXTERNAL_SERVICE } from "../model/kinds/services.ts";
import { BROKEN, hasLabels, LABELS, type Resource, type ResourceChange } from "../model/resource.ts";
import type { Catalog } from "./catalog.ts";

/** A change may let traffic in or leave it unencrypted, take a resource away, or close what an invalid guard selects. */
export type Risk = "opens" | "removes" | "closes";

const denials = z.object({
  from: z.array(z.object({ default: z.strictObject({ action: z.literal("Deny") }) })).optional(),
  rules: z.array(z.object({ default: z.strictObject({ deny: z.unknown() }) })).optional(),
});

const onlyDenies = ({ kind, spec }: Resource) => kind === "MeshTrafficPermission" && denials.safeParse(spec).success;

/** Guards select a Dataplane, and know it as a caller, by these. */
function keepsLabels(before: Dataplane, after: Dataplane): boolean {
  return (
    hasLabels(after.labels, before.labels) &&
    hasLabels(after.spec.gatewayTags ?? {}, before.spec.gatewayTags) &&
    before.spec.inbounds.every(({ name, tags = {} }, index) => {
      const { [LABELS.protocol]: _, ...selectable } = tags;
      const inbound = after.spec.inbounds[index];
      return inbound && (name === undefined || name === inbound.name) && hasLabels(inbound.tags ?? {}, selectable);
    })
  );
}

/** The part of a service that restricts its callers or encrypts its traffic. */
function protectionOf(resource: Resource): unknown {
  if (isKind(SERVICE, resource)) return resource.spec.loadBalancerSourceRanges;
  if (isKind(MESH_EXTERNAL_SERVICE, resource)) return resource.spec.tls;
  return isKind(EXTERNAL_SERVICE, resource) ? resource.spec.networking.tls : undefined;
}

export function riskOf({ before, after }: ResourceChange, catalog: Catalog): Risk | undefined {
  if (before === after) return undefined;
  // It is no guard, since an invalid one need close nothing, but it says whose certificates the whole mesh believes.
  if (after?.kind === MESH_TRUST.name) return "opens";
  if (!before) {
    if (after?.kind === BROKEN) return "closes";
    return after && catalog.isGuard(after) && !onlyDenies(after) ? "opens" : undefined;
  }
  if (catalog.isGuard(before)) return "opens";
  if (!after) return "removes";
  if (isKind(DATAPLANE, before) && isKind(DATAPLANE, after))
    return catalog.hasGuards(before.mesh) && !keepsLabels(before, after) ? "opens" : undefined;
  return isDeepStrictEqual(protectionOf(before), protectionOf(after)) ? undefined : "opens";
}
