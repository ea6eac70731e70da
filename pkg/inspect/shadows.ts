import type { Snapshot } from "../context/state.ts";
import { CLUSTER_WIDE } from "../model/kinds/kubernetes.ts";
import { LABELS, type Resource } from "../model/resource.ts";
import type { MeshStore } from "../sources/mesh-store.ts";
import { runInSlices } from "../util/steps.ts";

const isShadow = ({ labels }: Resource) => labels[LABELS.effect] === "shadow";

function withoutEffectLabel(resource: Resource): Resource {
  const { [LABELS.effect]: _, ...labels } = resource.labels;
  return isShadow(resource) ? { ...resource, labels } : resource;
}

/** A snapshot in which the mesh's shadow policies are in force. It is built anew, so that the live one is left alone. */
export async function withShadowsInForce({ snapshot, builder }: MeshStore, mesh: string): Promise<Snapshot> {
  const resources = [mesh, CLUSTER_WIDE].flatMap((name) => [...(snapshot.get(name)?.tables.resources.values() ?? [])]);
  if (!resources.some(isShadow)) return snapshot;
  const changes = resources.map((resource) => ({ before: undefined, after: withoutEffectLabel(resource) }));
  return (await runInSlices(builder.another().apply(changes))).snapshot;
}
