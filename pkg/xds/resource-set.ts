import { perType, RESOURCE_TYPES, type ResourceType } from "../envoy/types.ts";
import { Layer } from "./layer.ts";

/** All that a client should have at one moment. */
export type Resources = Readonly<Record<ResourceType, Layer>>;

export const NO_RESOURCES: Resources = perType(() => Layer.EMPTY);

/**
 * `loading`: an update is on its way. `withheld`: there is nothing fit to send, and clients keep what they have.
 * Only a `ready` set is sent, so that no client sees an empty or partial one.
 */
export type Readiness = "loading" | "withheld" | "ready";

export interface Watcher {
  resourcesChanged(resources: Resources, revision: number): void;
}

export const sameResources = (a: Resources, b: Resources): boolean =>
  RESOURCE_TYPES.every((type) => a[type].changedSince(b[type]).length === 0);

/** The resources that one or more streams should have, as they change over time. */
export class ResourceSet {
  resources = NO_RESOURCES;
  state: Readiness = "loading";
  watchers: readonly Watcher[] = [];

  /** Returns a function that stops the watching. */
  watch(watcher: Watcher): () => void {
    this.watchers = [...this.watchers, watcher];
    return () => void (this.watchers = this.watchers.filter((other) => other !== watcher));
  }

  /** Replaces the resources in one step. `revision` is the first revision that the change stems from. */
  update(resources: Resources, revision: number, state: Readiness = "ready"): void {
    if (resources === this.resources && state === this.state) return;
    this.resources = resources;
    this.state = state;
    for (const watcher of this.watchers) watcher.resourcesChanged(resources, revision);
  }
}
