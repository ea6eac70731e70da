import type { EncodedResource } from "../envoy/resource.ts";
import { RESOURCE_TYPES, type ResourceType } from "../envoy/types.ts";
import type { Rejection, SyncStatus } from "./protocol.ts";
import type { Stream } from "./stream.ts";

export interface ResourceStatus {
  type: ResourceType;
  name: string;
  status: SyncStatus;
  resource: EncodedResource | undefined;
  rejection: Rejection | undefined;
}

/** Where each resource that a stream has or wants stands. */
export function* resourceStatuses({ session, lease }: Stream): Generator<ResourceStatus> {
  if (!session || !lease) return;
  for (const type of RESOURCE_TYPES) {
    const subscription = session.subscriptions[type];
    const desired = lease.feed.resources[type];
    for (const name of new Set([
      ...desired.keys(),
      ...subscription.names(),
      ...subscription.holdings().map((each) => each.name),
    ])) {
      const holding = subscription.opened ? subscription.held(name) : undefined;
      const rejection = holding?.rejection;
      const behind = subscription.isDirty(name) || subscription.unanswered.has(holding);
      const status = rejection ? "ERROR" : !holding?.sent ? "NOT_SENT" : behind ? "STALE" : "SYNCED";
      yield { type, name, status, resource: holding?.sent ?? desired.get(name), rejection };
    }
  }
}
