import type { EncodedResource } from "../../envoy/resource.ts";
import type { ResourceType } from "../../envoy/types.ts";
import { NONE } from "../../util/lists.ts";
import type { Subscription } from "./subscription.ts";

const FETCHED = ["secrets", "routes"] as const;

/** Has a client sent what it will wait for after a resource, but will not ask for again. */
export class Followers {
  /** The client holds resources that we never sent it, and `#sources` has yet to take them in. */
  hasUnseen: boolean;
  readonly #subscriptions: Record<ResourceType, Subscription>;
  /** How the client's listeners and clusters fetch routes and secrets: `null` once it has had more than one way. */
  readonly #sources: { routes?: string | null; secrets?: string | null };

  constructor(subscriptions: Record<ResourceType, Subscription>, previous: Followers | undefined) {
    this.#subscriptions = subscriptions;
    this.#sources = { ...(previous && previous.#sources) };
    this.hasUnseen = previous?.hasUnseen ?? false;
  }

  /** `gated` is whether the client is sent every cluster, rather than asking for them by name. */
  follow(resources: readonly EncodedResource[], revision: number, gated: boolean): void {
    const { clusters, endpoints, extensionConfigs } = this.#subscriptions;
    // A changed cluster warms until it is sent its endpoints again, changed or not.
    const assignments = new Set<string>();
    for (const resource of resources) {
      const { assignment, configSources } = resource;
      if (assignment !== undefined && endpoints.nameCount > 0 && endpoints.isNamed(assignment))
        assignments.add(assignment);
      if (configSources !== undefined) this.#resendForNewSource(resource, revision);
      // The listener may fetch one in a new way, and Envoy would then wait for it without asking again.
      for (const name of resource.extensionConfigs ?? NONE)
        if (extensionConfigs.isNamed(name)) extensionConfigs.force(name, revision);
      if (gated) continue;
      for (const name of resource.clusters)
        if (clusters.desired.has(name) || clusters.states.get(name)?.held) clusters.hold(name).used = true;
    }
    const all = endpoints.baseline && assignments.size === endpoints.nameCount;
    if (all) endpoints.baseline?.resend(revision);
    for (const name of assignments) if (!all || endpoints.states.has(name)) endpoints.force(name, revision);
  }

  /** Envoy starts a second watch on a name that is fetched in a new way, but does not ask for it again. */
  #resendForNewSource(resource: EncodedResource, revision: number): void {
    if (this.hasUnseen) this.#noteHeldSources();
    this.#noteSources(resource);
    // A version from an earlier stream may have had any source.
    const isOpaque = this.#subscriptions[resource.type].states.get(resource.name)?.opaque;
    for (const type of FETCHED) {
      if (this.#sources[type] !== null && !isOpaque) continue;
      const subscription = this.#subscriptions[type];
      for (const name of resource[type]) if (subscription.isNamed(name)) subscription.force(name, revision);
    }
  }

  #noteHeldSources(): void {
    this.hasUnseen = false;
    for (const type of ["clusters", "listeners", "extensionConfigs"] as const) {
      const { baseline, states } = this.#subscriptions[type];
      for (const resource of baseline?.accepted.values() ?? NONE) this.#noteSources(resource);
      for (const { accepted } of states.values()) if (accepted) this.#noteSources(accepted);
    }
  }

  #noteSources(resource: EncodedResource): void {
    for (const type of FETCHED) {
      if (resource[type].length === 0) continue;
      const [seen, source] = [this.#sources[type], resource.configSources?.[type]];
      this.#sources[type] = seen === undefined || seen === source ? source : null;
    }
  }
}
