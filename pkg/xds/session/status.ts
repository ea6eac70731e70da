import type { EncodedResource } from "../../envoy/resource.ts";
import { RESOURCE_TYPES, type ResourceType } from "../../envoy/types.ts";
import type { Rejection, SyncStatus } from "../protocol.ts";
import type { Session } from "./session.ts";
import type { Subscription } from "./subscription.ts";

interface ResourceStatus {
  type: ResourceType;
  name: string;
  status: SyncStatus;
  resource: EncodedResource | undefined;
  rejection: Rejection | undefined;
}

function statusOf(subscription: Subscription, name: string): ResourceStatus {
  const { type, opened, baseline, desired } = subscription;
  const state = opened ? subscription.states.get(name) : undefined;
  const [sent, rejection] = [opened ? subscription.sent(name) : undefined, state?.rejection];
  const behind =
    subscription.isDirty(name) || (state ? subscription.unanswered.has(state) : baseline?.isInFlight(name));
  const status = rejection ? "ERROR" : !sent ? "NOT_SENT" : behind ? "STALE" : "SYNCED";
  return { type, name, status, resource: sent ?? desired.get(name), rejection };
}

/** Every Envoy asks for a runtime layer, so one that was never published is not worth listing. */
const exceptionsOf = ({ type, states, desired }: Subscription) =>
  [...states.values()].flatMap(({ name, held, named }) =>
    desired.has(name) || (type !== "runtimes" && (held || named)) ? name : [],
  );

/** Where each resource that a client has or wants stands. */
export function* resourceStatuses(session: Session): Generator<ResourceStatus> {
  for (const subscription of RESOURCE_TYPES.map((type) => session.subscriptions[type]))
    for (const name of new Set([...subscription.desired.keys(), ...exceptionsOf(subscription)]))
      yield statusOf(subscription, name);
}

/** How many resources stand each way. For a client that is in step, this looks at none of them. */
export function countStatuses(session: Session | undefined): Record<SyncStatus, number> {
  const counts = { SYNCED: 0, STALE: 0, NOT_SENT: 0, ERROR: 0 };
  for (const subscription of Object.values(session?.subscriptions ?? {})) {
    const { baseline, desired } = subscription;
    const inStep = baseline && !baseline.due && !baseline.inFlight;
    const names = new Set([...(inStep ? [] : desired.keys()), ...exceptionsOf(subscription)]);
    for (const name of names) counts[statusOf(subscription, name).status]++;
    if (inStep) counts.SYNCED += desired.size - [...names].filter((name) => desired.has(name)).length;
  }
  return counts;
}
