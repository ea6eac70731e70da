// What the route policies share: sending traffic to weighted backends.
import type { Route } from "../../envoy/types.ts";
import type { BackendRef } from "../../model/references.ts";
import type { HookContext, Origin } from "../hooks.ts";

export type BackendContext = Pick<HookContext<unknown, unknown>, "mesh" | "useCluster">;
export type WeightedBackendRef = BackendRef & { readonly weight: number };

const MILLION = 1_000_000;

/** The clusters of the backends that exist, and the total weight of those that do not. Backends of weight 0 are left out. */
export function weightedClusters(
  refs: readonly WeightedBackendRef[],
  origin: Origin | undefined,
  { mesh, useCluster }: BackendContext,
): { clusters: { name: string; weight: number }[]; missing: number } {
  const weights = new Map<string, number>();
  let missing = 0;
  // Envoy adds the weights up in 32 bits. Scaling to 31 leaves room to round each one up.
  const total = refs.reduce((sum, { weight }) => sum + weight, 0);
  const scale = total < 2 ** 32 ? 1 : 2 ** 31 / total;
  for (const ref of refs.filter(({ weight }) => weight > 0)) {
    const weight = Math.ceil(ref.weight * scale);
    const destination = mesh.destination(ref, origin);
    if (destination?.transport === "TCP")
      weights.set(useCluster(destination), (weights.get(destination.cluster) ?? 0) + weight);
    else missing += weight;
  }
  return { clusters: Array.from(weights, ([name, weight]) => ({ name, weight })), missing };
}

/**
 * The routes that split one route's requests between backends. The share of a backend that does not exist
 * is answered with 500, not handed to the others; if every weight is zero, the answer is 503.
 */
export function splitRoutes(
  route: Route,
  refs: readonly WeightedBackendRef[],
  origin: Origin | undefined,
  context: BackendContext,
): Route[] {
  const { clusters, missing } = weightedClusters(refs, origin, context);
  const { route: { cluster: _, ...action } = {}, ...rest } = route;
  const [first] = clusters;
  if (!first) return [{ ...rest, directResponse: { status: missing > 0 ? 500 : 503 } }];
  const forward: Route = {
    ...rest,
    route: { ...action, ...(clusters.length > 1 ? { weightedClusters: { clusters } } : { cluster: first.name }) },
  };
  if (missing === 0) return [forward];
  const numerator = Math.round((MILLION * missing) / clusters.reduce((sum, { weight }) => sum + weight, missing));
  const refuse = structuredClone(rest);
  return [
    {
      ...refuse,
      match: { ...refuse.match, runtimeFraction: { defaultValue: { numerator, denominator: "MILLION" } } },
      directResponse: { status: 500 },
    },
    forward,
  ];
}
