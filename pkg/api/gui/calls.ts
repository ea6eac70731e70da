// Which services each Dataplane calls, whether or not its proxy is connected.
import { resourcesOf, type MeshState, type Snapshot } from "../../context/state.ts";
import type { ResolvedDestination } from "../../context/types.ts";
import { aimAt, outboundPolicies } from "../../generate/plan/effective-policies.ts";
import { planOf } from "../../generate/plan/plan.ts";
import type { ProxyClass } from "../../generate/plan/proxy-class.ts";
import type { OutboundPlan } from "../../generate/plan/types.ts";
import { ALL_SHARDS, virtualOutbounds } from "../../generate/plan/virtual-outbounds.ts";
import { groupOf } from "../../generate/proxies/groups.ts";
import type { Environment, Scope } from "../../generate/scope.ts";
import type { Derivation, Watcher } from "../../incremental/graph.ts";
import { sameItems } from "../../util/lists.ts";
import type { Steps } from "../../util/steps.ts";

export interface Call {
  readonly to: ResolvedDestination;
  /** For a route's backend, where the outbound leads. */
  readonly via?: ResolvedDestination;
}

const callKey = ({ to, via }: Call) => `${to.key} ${via?.key}`;
const sameCalls = (a: readonly Call[], b: readonly Call[]) => sameItems(a.map(callKey), b.map(callKey));

/** The backends are taken from the routes as they are built, so a rule that is overridden or has no effect draws no call. */
function callsThrough(scope: Scope, proxyClass: ProxyClass, outbound: OutboundPlan): readonly Call[] {
  const via = outbound.destination;
  const compute = () => {
    const isRouted = outboundPolicies(scope, proxyClass, aimAt(scope, via)).length > 0;
    const nodes = isRouted ? scope.environment.graph.read(groupOf(scope, proxyClass, outbound)).nodes : [];
    const backends = nodes
      .flatMap(({ built }) => built.backends ?? [])
      .filter(({ serviceId }) => serviceId !== via.serviceId);
    return [{ to: via }, ...backends.map((to) => ({ to, via }))];
  };
  return scope.cached(`calls ${proxyClass.key} ${via.key}`, compute, sameCalls);
}

/** One list for all the Dataplanes of a class, which is what lets the page group them. */
function callsToEveryService(scope: Scope, proxyClass: ProxyClass): readonly Call[] {
  const inShard = (shard: number) =>
    virtualOutbounds(scope, shard).outbounds.flatMap((each) => callsThrough(scope, proxyClass, each));
  return scope.cached(`every call ${proxyClass.key}`, () => ALL_SHARDS.flatMap(inShard));
}

function callsOf(scope: Scope, name: string): readonly Call[] {
  const { proxyClass, outbounds, closed, everyService } = scope.environment.graph.read(
    planOf(scope, name, { kind: "envoy" }),
  );
  const listed = [...outbounds.filter((each) => each.role === "outbound"), ...closed].flatMap((each) =>
    callsThrough(scope, proxyClass, each),
  );
  if (!everyService) return listed;
  return listed.length > 0
    ? [...listed, ...callsToEveryService(scope, proxyClass)]
    : callsToEveryService(scope, proxyClass);
}

/** Keeps a preview in step with the snapshots that it is asked about, so a change costs only the plans that it reaches. */
export class Calls {
  readonly #live: Environment;
  preview: Environment | undefined;
  #watched: [Derivation, Watcher][] = [];

  constructor(live: Environment) {
    this.#live = live;
  }

  /** By the name of the Dataplane. */
  *in(snapshot: Snapshot, state: MeshState): Steps<Map<string, readonly Call[]>> {
    const { registry } = this.#live;
    // Only plugins that can name backends matter here, and without the others far more Dataplanes share a class.
    const plugins = registry.plugins.filter(({ kind }) =>
      resourcesOf(state, kind).some(({ uses }) => uses.some(({ type }) => type === "backend")),
    );
    if (this.preview && sameItems(plugins, this.preview.registry.plugins)) this.preview.moveTo(snapshot);
    else [this.preview, this.#watched] = [this.#live.preview(snapshot, { ...registry, plugins }), []];
    const [scope, { graph, inputs }] = [this.preview.scope(state.mesh), this.preview];
    const [calls, before] = [new Map<string, readonly Call[]>(), this.#watched];
    this.#watched = [];
    for (const name of state.get("kinds", "Dataplane")?.keys() ?? []) {
      const [derivation, watcher] = [
        scope.derivation(`calls of ${name}`, () => callsOf(scope, name)),
        { position: 0, changed() {} },
      ];
      graph.watch(derivation, watcher);
      this.#watched.push([derivation, watcher]);
      yield void calls.set(name, graph.read(derivation));
    }
    for (const [derivation, watcher] of before) graph.unwatch(derivation, watcher);
    graph.suspects.clear();
    yield* inputs.sweep();
    return calls;
  }
}
