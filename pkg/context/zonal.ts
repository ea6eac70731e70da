import type { Endpoint, ZonalAffinity } from "./types.ts";

export const NO_AFFINITY: ZonalAffinity = Object.freeze({ mode: "DISABLED", ratio: 0 });

export interface ZonalDecision {
  /** Where new connections go. */
  readonly targets: readonly Endpoint[];
  /** The targets are not ready, and are chosen only for want of any that are. */
  readonly lastResort: boolean;
}

/** The one place where it is decided which endpoints a client in a zone uses. */
export function zonalDecision(
  endpoints: readonly Endpoint[],
  zone: string | undefined,
  { mode, ratio }: ZonalAffinity,
): ZonalDecision {
  const ready = endpoints.filter((endpoint) => endpoint.ready);
  const eligible = ready.length > 0 ? ready : endpoints.filter(({ terminating }) => terminating !== "stopped");
  const isLocal = (endpoint: Endpoint) => endpoint.zone === zone && !endpoint.terminating;
  const local = mode === "DISABLED" || !zone ? [] : endpoints.filter(isLocal);
  const preferred = local.length > 0 ? eligible.filter(isLocal) : [];
  let targets = eligible;
  if (local.length > 0 && mode === "STAY_WITHIN_ZONE") targets = preferred.length > 0 ? preferred : local;
  // Divided, not multiplied: 7 >= 0.28 * 25 is false in doubles.
  else if (preferred.length > 0 && preferred.length / local.length >= ratio) targets = preferred;
  return { targets, lastResort: targets.some((endpoint) => !endpoint.ready) };
}

/** For sidecars and gRPC clients: the ready targets first, and when spilling, the other ready endpoints to fail over to. */
export function prioritized(
  endpoints: readonly Endpoint[],
  zone: string | undefined,
  affinity: ZonalAffinity,
): Endpoint[] {
  const ready = endpoints.filter((endpoint) => endpoint.ready);
  if (affinity.mode === "DISABLED" || !zone) return ready;
  const targets = new Set(zonalDecision(endpoints, zone, affinity).targets);
  return ready.flatMap((endpoint) =>
    targets.has(endpoint)
      ? endpoint
      : affinity.mode === "SPILL_CROSS_ZONE"
        ? { ...endpoint, priority: endpoint.priority + 1 }
        : [],
  );
}
