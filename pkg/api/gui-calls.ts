// Which services each Dataplane calls, whether or not its proxy is connected.
import { outboundDestinations } from "../context/destinations.ts";
import { resourcesOf, type MeshState } from "../context/state.ts";
import type { ResolvedDestination } from "../context/types.ts";
import { perType } from "../envoy/types.ts";
import { outboundApplied } from "../generate/applied.ts";
import { Memo } from "../generate/memo.ts";
import { outboundListenerRecipe } from "../generate/outbound.ts";
import { pieceCell } from "../generate/piece.ts";
import { proxyProfile } from "../generate/profile.ts";
import type { Need } from "../generate/recipe.ts";
import { Scope, type Workshop } from "../generate/scope.ts";
import type { Dataplane } from "../model/kinds/dataplane.ts";

export interface Call {
  readonly to: ResolvedDestination;
  /** For a route's backend, where the outbound leads. */
  readonly via?: ResolvedDestination;
}

// Backends do not depend on the socket, so with one for all, callers share their listeners.
const ANY_SOCKET = { address: "127.0.0.1", port: 1 };

/** From the routes as they are built, so that a rule that is overridden or has no effect draws no call. */
function backendsOf(scope: Scope, need: Need): ResolvedDestination[] {
  const { built, needs } = scope.workshop.memo.read(pieceCell(scope, need));
  const routes = needs.filter(({ recipe }) => recipe.type === "routes");
  return [...(built?.backends ?? []), ...routes.flatMap((each) => backendsOf(scope, each))];
}

/** Keeps its answers for as long as the services and the routes stay the same, as they do when endpoints come and go. */
export class Calls {
  readonly #workshop: Workshop;
  #inputs: unknown[] = [];
  #known = new WeakMap<Dataplane, Call[]>();

  constructor(workshop: Workshop) {
    this.#workshop = workshop;
  }

  in(state: MeshState): (dataplane: Dataplane) => Call[] {
    const { registry } = this.#workshop;
    const plugins = registry.plugins.filter(({ kind }) =>
      resourcesOf(state, kind).some(({ uses }) => uses.some(({ type }) => type === "backend")),
    );
    const { services, protocols } = state.tables;
    const inputs = [services, protocols, plugins.length, ...plugins.map(({ kind }) => state.get("kinds", kind.name))];
    if (inputs.some((input, index) => input !== this.#inputs[index])) this.#known = new WeakMap();
    this.#inputs = inputs;
    const known = this.#known;

    // A cache and counts of its own, so that looking at the page changes no metric.
    const own = { memo: new Memo(), builds: perType(() => 0), pluginCounts: new Map(), expire() {} };
    const workshop = { ...this.#workshop, ...own, registry: { ...registry, plugins }, state: () => state };
    const scope = new Scope(workshop, state.mesh);
    return (dataplane) => {
      const calls = known.get(dataplane) ?? callsOf(scope, dataplane);
      known.set(dataplane, calls);
      return calls;
    };
  }
}

function callsOf(scope: Scope, dataplane: Dataplane): Call[] {
  const destinations = dataplane.spec.outbounds.flatMap(({ backend }) =>
    outboundDestinations(scope, backend, dataplane),
  );
  if (destinations.length === 0) return [];
  const profile = proxyProfile(scope, dataplane, { kind: "envoy" });
  return destinations.flatMap((via) => {
    const isRouted = outboundApplied(scope, profile, via).length > 0;
    const recipe = outboundListenerRecipe(scope, via, "outbound", ANY_SOCKET);
    const backends = isRouted ? backendsOf(scope, { recipe, profile }) : [];
    return [{ to: via }, ...backends.filter(({ serviceId }) => serviceId !== via.serviceId).map((to) => ({ to, via }))];
  });
}
