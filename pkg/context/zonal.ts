import type { Endpoint, ZonalAffinity } from "./types.ts";

export const NO_AFFINITY: ZonalAffinity = Object.freeze({ mode: "DISABLED", ratio: 0 });

const isReady = ({ ready }: Endpoint) => ready;
const isDraining = ({ terminating }: Endpoint) => terminating === "serving";
const isStaying = ({ terminating }: Endpoint) => !terminating;

/** The ready endpoints. Failing those, like kube-proxy, the ones that still serve while they terminate; then the rest. */
const bestOf = (endpoints: readonly Endpoint[]): Endpoint[] =>
  [isReady, isDraining, isStaying].map((isUsable) => endpoints.filter(isUsable)).find((usable) => usable.length > 0) ??
  [];

/** The one place where it is decided which endpoints get the new connections of a client in a zone. */
export function zonalTargets(
  endpoints: readonly Endpoint[],
  zone: string | undefined,
  { mode, ratio }: ZonalAffinity,
): Endpoint[] {
  const inZone = mode === "DISABLED" || !zone ? [] : endpoints.filter((endpoint) => endpoint.zone === zone);
  const size = inZone.filter(isStaying).length;
  if (size > 0 && mode === "STAY_WITHIN_ZONE") return bestOf(inZone);
  const eligible = bestOf(endpoints);
  const preferred = size > 0 ? eligible.filter((endpoint) => endpoint.zone === zone && isStaying(endpoint)) : [];
  // Divided, not multiplied: 7 >= 0.28 * 25 is false in doubles.
  return preferred.length > 0 && preferred.length / size >= ratio ? preferred : eligible;
}

/** For sidecars and gRPC clients: the targets that can serve, and when spilling, the other ready endpoints to fail over to. */
export function prioritized(
  endpoints: readonly Endpoint[],
  zone: string | undefined,
  affinity: ZonalAffinity,
): Endpoint[] {
  const targets = new Set(zonalTargets(endpoints, zone, affinity));
  return endpoints.flatMap((endpoint) => {
    if (targets.has(endpoint)) return isReady(endpoint) || isDraining(endpoint) ? endpoint : [];
    return endpoint.ready && affinity.mode === "SPILL_CROSS_ZONE"
      ? { ...endpoint, priority: endpoint.priority + 1 }
      : [];
  });
}
