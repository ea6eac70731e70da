import type { EncodedResource } from "../../envoy/resource.ts";
import type { ResourceType } from "../../envoy/types.ts";
import { Layer, REFERRED_TYPES, type ReferredType } from "../layer.ts";
import type { ResourceState } from "./resource-state.ts";
import type { Subscription } from "./subscription.ts";

interface Options {
  drainMs: number;
  now: () => number;
}

interface Used extends Record<ReferredType | "endpoints", Set<string>> {
  /** The client holds a listener or route that we cannot see into, and that might use any cluster. */
  anyCluster: boolean;
}

const hasAcceptedAll = ({ desired, baseline, states }: Subscription) =>
  states.size === 0 && desired === (baseline?.accepted ?? Layer.EMPTY);

/** Works out which resources a client may still be using, so that none is removed from under it. */
export class Usage {
  readonly #subscriptions: Record<ResourceType, Subscription>;
  readonly #options: Options;
  /** Routes that no listener names any more, and until when a draining listener may use each. Zero, once that has passed. */
  #drainingRoutes: Map<string, number> | undefined;
  /** The same for clusters that a listener's filters call. Envoy does not tell us when it is done with those. */
  #drainingClusters: Map<string, number> | undefined;
  // Worked out only when something is to be removed, which is rare beside other changes.
  #used: Used | undefined;
  readonly #resumed: boolean;

  constructor(subscriptions: Record<ResourceType, Subscription>, options: Options, previous?: Usage) {
    this.#subscriptions = subscriptions;
    this.#options = options;
    this.#resumed = previous !== undefined;
    this.#drainingClusters = previous && previous.#drainingClusters && new Map(previous.#drainingClusters);
  }

  get deadline(): number {
    let deadline = Infinity;
    if (!this.#drainingRoutes && !this.#drainingClusters) return deadline;
    for (const draining of [this.#drainingRoutes, this.#drainingClusters])
      for (const until of draining?.values() ?? []) if (until > 0) deadline = Math.min(deadline, until);
    return deadline;
  }

  invalidate(): void {
    this.#used = undefined;
  }

  /** Lets go of what has had its time to drain. */
  expire(): void {
    const now = this.#options.now();
    for (const [name, until] of this.#drainingRoutes ?? []) if (until <= now) this.#drainingRoutes?.set(name, 0);
    for (const [name, until] of this.#drainingClusters ?? []) if (until <= now) this.#drainingClusters?.delete(name);
    if (this.#drainingClusters?.size === 0) this.#drainingClusters = undefined;
    this.invalidate();
  }

  /** Notes that these versions of a listener or an extension config have been replaced or removed, and now drain. */
  drain(listeners: readonly EncodedResource[]): void {
    const { now, drainMs } = this.#options;
    for (const name of listeners.flatMap(({ drainClusters = [] }) => drainClusters))
      (this.#drainingClusters ??= new Map()).set(name, now() + drainMs);
  }

  /** Finds the listeners that have taken over from their predecessors. */
  reviewListeners(): void {
    const { listeners, routes, extensionConfigs } = this.#subscriptions;
    if (listeners.mayBeWarming && hasAcceptedAll(routes) && hasAcceptedAll(extensionConfigs))
      listeners.mayBeWarming = false;
    for (const state of listeners.states.values()) {
      if (!(state.superseded || state.supersededOpaque) || !this.#isServing(state)) continue;
      this.drain(state.superseded ?? []);
      Object.assign(state, { superseded: undefined, supersededOpaque: false });
      listeners.untidy = true;
    }
  }

  needs(type: ResourceType, name: string): boolean {
    const { clusters } = this.#subscriptions;
    if (type === "listeners" || type === "runtimes") return false;
    // Envoy obeys its removal even in a listener that is draining, and unsubscribes once no listener has the filter.
    if (type === "extensionConfigs") return true;
    // A client that names its clusters goes on using one until it unsubscribes.
    if (type === "clusters" && !clusters.wildcard && clusters.states.get(name)?.used) return true;
    const used = (this.#used ??= this.#scan());
    if (used[type].has(name) || (type === "clusters" && (used.anyCluster || this.#drainingClusters?.has(name))))
      return true;
    return type !== "endpoints" && this.#neededByBaseline(type, name);
  }

  #neededByBaseline(type: ReferredType, name: string): boolean {
    const { listeners, routes, extensionConfigs, clusters } = this.#subscriptions;
    return [listeners, routes, extensionConfigs, ...(type === "secrets" ? [clusters] : [])].some(
      ({ baseline, states }) =>
        baseline?.sent
          .referrers(type, name)
          .some((each) => !states.has(each.name) && baseline.sent.get(each.name) === each),
    );
  }

  /** What is used by the resources that have states of their own. */
  #scan(): Used {
    const { listeners, routes, extensionConfigs, clusters } = this.#subscriptions;
    const { now, drainMs } = this.#options;
    const used: Used = {
      clusters: new Set(),
      endpoints: new Set(),
      secrets: new Set(),
      routes: new Set(),
      extensionConfigs: new Set(),
      anyCluster: false,
    };
    const add = (state: ResourceState) => {
      used.anyCluster ||= state.opaque || state.supersededOpaque;
      for (const version of state.versions) {
        for (const type of REFERRED_TYPES) for (const name of version[type] ?? []) used[type].add(name);
      }
    };
    const isUsed = (type: ReferredType, name: string) => used[type].has(name) || this.#neededByBaseline(type, name);

    if (listeners.mayBeWarming) listeners.dropBaseline();
    this.reviewListeners();
    for (const state of [...listeners.heldStates(), ...extensionConfigs.heldStates()]) add(state);
    for (const type of ["extensionConfigs", "routes"] as const) {
      const subscription = this.#subscriptions[type];
      for (const [name, versions] of subscription.strays ?? []) {
        if (!isUsed(type, name) && !subscription.isNamed(name)) subscription.strays?.delete(name);
        else for (const cluster of versions.flatMap((version) => version.clusters)) used.clusters.add(cluster);
      }
    }
    // Envoy unsubscribes from a route when the last listener that uses it has drained, which removes its state.
    const draining = new Map<string, number>();
    const hasListeners = listeners.opened || this.#resumed;
    for (const state of routes.heldStates()) {
      const { name } = state;
      if (hasListeners && !routes.desired.has(name) && !isUsed("routes", name)) {
        const until = this.#drainingRoutes?.get(name) ?? now() + drainMs;
        draining.set(name, until);
        if (until === 0) continue;
        used.routes.add(name);
      }
      add(state);
    }
    this.#drainingRoutes = draining.size > 0 ? draining : undefined;

    for (const state of clusters.heldStates()) {
      const wanted = clusters.desired.get(state.name);
      for (const cluster of [state.accepted, ...state.versions]) {
        // An assignment that goes while its cluster stays means "no endpoints", and is not kept.
        if (cluster?.assignment !== undefined && cluster.assignment !== wanted?.assignment)
          used.endpoints.add(cluster.assignment);
        for (const name of cluster?.secrets ?? []) used.secrets.add(name);
      }
      if (state.opaque && !wanted) used.endpoints.add(state.name);
    }
    return used;
  }

  /** The listener is accepted and has its routes and extension configs, so it has taken over from its predecessors. */
  #isServing(state: ResourceState): boolean {
    const { listeners, routes, extensionConfigs } = this.#subscriptions;
    const { sent } = state;
    if (!listeners.opened || !sent || state.accepted !== sent || state.unconfirmed) return false;
    // A route that was never published is not waited for; one that was deleted along with this version never comes.
    const current = listeners.desired.get(state.name)?.version === sent.version;
    const hasArrived = (from: Subscription) => (name: string) =>
      from.isUsable(name) || (current && !from.desired.has(name));
    return sent.routes.every(hasArrived(routes)) && (sent.extensionConfigs ?? []).every(hasArrived(extensionConfigs));
  }
}
