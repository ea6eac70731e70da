// A guard that works on HTTP requests does nothing to a TCP or UDP listener, which would leave that wide open.
// Its author need not check: we run its hooks on the same listener as if it spoke HTTP, and compare.
import { httpManagers } from "../../envoy/builders.ts";
import type { Listener } from "../../envoy/types.ts";
import type { Definition } from "../../policy/define.ts";
import type { ResourceBuilder } from "../resources/builder.ts";

/** A guard's route hooks bear on a listener that has no routes, since they may close it. */
export const guardsRoutes = (definition: Definition, side: "inbound" | "outbound"): unknown =>
  definition.guardsTraffic && (definition[side]?.virtualHost ?? definition[side]?.route);

/** What a connection or datagram passes on its way to the filter that proxies it. */
const gatesOf = ({ listenerFilters, filterChains = [], defaultFilterChain }: Listener = {}) => [
  listenerFilters,
  [...filterChains, defaultFilterChain].map((chain) => ({ ...chain, filters: chain?.filters?.slice(0, -1) })),
];

const managersOf = (listener: Listener = {}) => httpManagers(listener);
const httpFiltersOf = (listener?: Listener) => managersOf(listener).map(({ httpFilters }) => httpFilters);
const differ = (a: unknown, b: unknown) => JSON.stringify(a) !== JSON.stringify(b);

/** Why the guard leaves the listener open, if it does. `draft` makes a resource with that guard's hooks, or with none. */
export function placementFault(
  builder: ResourceBuilder,
  draft: (builder: ResourceBuilder, guarded: boolean) => object | undefined,
): string | undefined {
  const twin = builder.asHttp?.();
  const guarded = twin && draft(builder, true);
  if (!twin || !guarded) return undefined;
  const [http, bareHttp] = [draft(twin.listener, true), draft(twin.listener, false)];
  const gatesConnections = differ(gatesOf(guarded), gatesOf(draft(builder, false)));
  // A network filter that HTTP listeners get as well does not stand in for an HTTP filter.
  const isOpen = gatesConnections
    ? !differ(gatesOf(guarded), gatesOf(http)) && differ(httpFiltersOf(http), httpFiltersOf(bareHttp))
    : differ(managersOf(http), managersOf(bareHttp)) || differ(draft(twin.routes, true), draft(twin.routes, false));
  const fix = "declare it as http, http2 or grpc, or aim the policy at other ports";
  return isOpen ? `it works only on HTTP requests, and this port's protocol is ${twin.protocol} (${fix})` : undefined;
}
