import type { Endpoint, Message, Workload } from "../../policy/index.ts";
import type { Conf } from "./conf.ts";

type Group = Message<"envoy.config.endpoint.v3.LocalityLbEndpoints">;
type LbEndpoint = Message<"envoy.config.endpoint.v3.LbEndpoint">;

export type Caller = Pick<Workload, "namedTags" | "zone">;

interface Affinity {
  key: string;
  values: readonly string[];
  weight: number;
}

/** A proxy's zone may come from its bootstrap and an endpoint's from its EndpointSlice, so neither need be a tag. */
const ZONE = "topology.kubernetes.io/zone";

export const affinityTags = ({ localityAwareness }: Conf) => localityAwareness?.localZone?.affinityTags ?? [];

/** The policy's tags that the caller has. By default each takes nine tenths of what the earlier ones leave. */
export function affinities(conf: Conf, { namedTags, zone }: Caller): Affinity[] {
  return affinityTags(conf).flatMap(({ key, weight }, index, { length }) => {
    const values = key === ZONE && zone ? [zone] : Object.hasOwn(namedTags, key) ? namedTags[key] : undefined;
    return values ? { key, values, weight: weight ?? 9 * 10 ** (length - index - 1) } : [];
  });
}

/** Within each priority, an endpoint goes with the first tag that it shares with the caller. The rest have weight 1. */
export function regrouped(
  groups: readonly Group[],
  wanted: readonly Affinity[],
  endpointOf: (endpoint: LbEndpoint) => Endpoint | undefined,
): Group[] {
  const byPlace = new Map<string, Group>();
  for (const { priority, lbEndpoints = [] } of groups) {
    for (const lbEndpoint of lbEndpoints) {
      const endpoint = endpointOf(lbEndpoint);
      const shared = wanted.find(({ key, values }) =>
        values.some((value) => value === (key === ZONE ? endpoint?.zone : endpoint?.tags[key])),
      );
      const subZone = shared ? `${shared.key}=${shared.values.join()}` : "";
      const place = `${priority} ${subZone}`;
      const group = byPlace.get(place) ?? { locality: { subZone }, priority, loadBalancingWeight: shared?.weight ?? 1 };
      (group.lbEndpoints ??= []).push(lbEndpoint);
      byPlace.set(place, group);
    }
  }
  return [...byPlace.values()];
}
