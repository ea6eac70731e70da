import type { EncodedResource } from "../envoy/resource.ts";
import { perType, type ResourceType } from "../envoy/types.ts";

export interface Change {
  type: ResourceType;
  name: string;
  /** Nothing, for a removal. */
  resource: EncodedResource | undefined;
}

/**
 * `loading`: an update is on its way. `withheld`: there is nothing fit to send, and clients keep what they have.
 * Only a `ready` feed is sent, so that no client sees an empty or partial set.
 */
export type FeedState = "loading" | "withheld" | "ready";

export interface FeedWatcher {
  feedChanged(changes: readonly Change[], revision: number): void;
}

/** The resources that one or more streams should have. */
export class Feed {
  readonly resources = perType(() => new Map<string, EncodedResource>());
  readonly watchers = new Set<FeedWatcher>();
  state: FeedState = "loading";

  /** Applies the changes as one step. `revision` is the first revision that they stem from. */
  update(changes: readonly Change[], revision: number, state: FeedState = "ready"): void {
    let idle: Set<Change> | undefined;
    for (const change of changes) {
      const { name, resource } = change;
      const resources = this.resources[change.type];
      if (resources.get(name)?.version === resource?.version) (idle ??= new Set()).add(change);
      if (resource) resources.set(name, resource);
      else resources.delete(name);
    }
    const effective = idle ? changes.filter((change) => !idle.has(change)) : changes;
    if (effective.length === 0 && state === this.state) return;
    this.state = state;
    for (const watcher of this.watchers) watcher.feedChanged(effective, revision);
  }
}
