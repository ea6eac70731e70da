import type { ResourceType } from "../envoy/types.ts";
import type { Holding } from "./holding.ts";
import type { Desired } from "./protocol.ts";
import type { Subscription } from "./subscription.ts";

interface Options {
  desired: Desired;
  ackTimeoutMs: number;
  now: () => number;
}

interface Used extends Record<ResourceType, Set<string>> {
  /** The client holds a listener or route that we cannot see into, and that might use any cluster. */
  anyCluster: boolean;
}

/** Works out which resources a client may still be using, so that none is removed from under it. */
export class Usage {
  readonly #subscriptions: Record<ResourceType, Subscription>;
  readonly #options: Options;
  /** Routes that no listener names any more, and until when a draining listener is assumed to use each. */
  #draining: Map<string, number> | undefined;
  // Worked out only when something is to be removed, which is rare beside other changes.
  #used: Used | undefined;

  constructor(subscriptions: Record<ResourceType, Subscription>, options: Options) {
    this.#subscriptions = subscriptions;
    this.#options = options;
  }

  get deadline(): number {
    let deadline = Infinity;
    if (!this.#draining) return deadline;
    for (const until of this.#draining.values()) if (until > 0) deadline = Math.min(deadline, until);
    return deadline;
  }

  invalidate(): void {
    this.#used = undefined;
    if (!this.#draining) return;
    const now = this.#options.now();
    for (const [name, until] of this.#draining) if (until <= now) this.#draining.set(name, 0);
  }

  needs(type: ResourceType, name: string): boolean {
    const { clusters } = this.#subscriptions;
    if (type === "listeners") return false;
    // A client that names its clusters goes on using one until it unsubscribes.
    if (type === "clusters" && !clusters.wildcard && clusters.held(name)?.used) return true;
    const used = (this.#used ??= this.#scan());
    return used[type].has(name) || (used.anyCluster && type === "clusters");
  }

  #scan(): Used {
    const { listeners, routes, clusters } = this.#subscriptions;
    const { desired, now, ackTimeoutMs } = this.#options;
    const used: Used = {
      clusters: new Set(),
      endpoints: new Set(),
      secrets: new Set(),
      listeners: new Set(),
      routes: new Set(),
      anyCluster: false,
    };
    const add = (holding: Holding) => {
      used.anyCluster ||= holding.opaque || holding.supersededOpaque;
      for (const version of holding.versions) {
        for (const type of ["clusters", "routes", "secrets"] as const)
          for (const name of version[type]) used[type].add(name);
      }
    };

    for (const holding of listeners.holdings()) {
      if (this.#isServing(holding)) Object.assign(holding, { superseded: undefined, supersededOpaque: false });
      add(holding);
    }
    for (const [name, versions] of routes.strays) {
      if (!used.routes.has(name)) routes.strays.delete(name);
      else for (const cluster of versions.flatMap((version) => version.clusters)) used.clusters.add(cluster);
    }
    const draining = new Map<string, number>();
    const beforeListeners = listeners.lastSent === 0 && listeners.holdings().length === 0;
    for (const holding of routes.holdings()) {
      const { name } = holding;
      if (!desired.routes.has(name) && !used.routes.has(name)) {
        if (beforeListeners) {
          add(holding);
          continue;
        }
        const until = this.#draining?.get(name) ?? now() + ackTimeoutMs / 2;
        draining.set(name, until);
        if (until === 0) continue;
        used.routes.add(name);
      }
      add(holding);
    }
    this.#draining = draining.size > 0 ? draining : undefined;

    for (const holding of clusters.holdings()) {
      const wanted = desired.clusters.get(holding.name);
      for (const cluster of [holding.accepted, ...holding.versions]) {
        // An assignment that goes while its cluster stays means "no endpoints", and is not kept.
        if (cluster?.assignment !== undefined && cluster.assignment !== wanted?.assignment)
          used.endpoints.add(cluster.assignment);
        for (const name of cluster?.secrets ?? []) used.secrets.add(name);
      }
      if (holding.opaque && !wanted) used.endpoints.add(holding.name);
    }
    return used;
  }

  /** The listener is accepted and has its routes, so it has taken over from its predecessors. */
  #isServing(listener: Holding): boolean {
    const { listeners, routes } = this.#subscriptions;
    if (
      !listeners.opened ||
      listener.accepted !== listener.sent ||
      listeners.unanswered.has(listener) ||
      !listener.sent
    )
      return false;
    const { desired } = this.#options;
    // A route that was never published is not waited for; one that was deleted along with this version never comes.
    const current = desired.listeners.get(listener.name)?.version === listener.sent.version;
    return listener.sent.routes.every((name) => routes.held(name)?.usable || (current && !desired.routes.has(name)));
  }
}
