// What a client holds when its stream begins: our memory of its last stream, set against what it claims.
import type { Request } from "../protocol.ts";
import type { Subscription } from "./subscription.ts";

export function inherit(subscription: Subscription, previous: Subscription): void {
  previous.dropBaseline();
  subscription.reportedVersion = previous.reportedVersion;
  subscription.strays = previous.strays && new Map(previous.strays);
  // It may still claim one that it removed as part of a response that it rejected.
  if (previous.wildcard) for (const { name } of previous.forced.list) subscription.hold(name).unconfirmed = true;
  for (const old of previous.heldStates()) {
    const { accepted, unanswered, opaque, supersededOpaque, usable, used } = old;
    const state = subscription.hold(old.name);
    subscription.setSent(state, old.sent);
    Object.assign(state, { accepted, unanswered, opaque, supersededOpaque, usable, used });
    state.rejection = old.rejection;
    state.superseded = old.superseded?.slice();
    state.unconfirmed = old.unconfirmed || previous.forced.has(old);
  }
}

/** Takes in the first request of a type. */
export function open(subscription: Subscription, { version, versions }: Request): void {
  const { type, desired, wholeState } = subscription;
  subscription.opened = true;
  subscription.owed = subscription.wildcard;
  // It may have missed our last response, or be another client with the same id.
  const remembered = subscription.heldStates();
  const hasLatest = remembered.length > 0 && version === subscription.version;
  // One that has accepted nothing since we last heard from it can hold only what we know that we sent.
  const asRemembered = hasLatest || (remembered.length > 0 && !!version && version === subscription.reportedVersion);
  for (const state of remembered) {
    // Its version proves that it accepted our last response, even if the ACK was lost.
    // That covers this resource only if every response lists them all.
    if (hasLatest && wholeState && state.sent && !state.rejection) state.accepted = state.sent;
    state.usable &&= asRemembered || versions?.has(state.name) === true;
    subscription.force(state.name, 0);
  }

  if (version && !asRemembered && type !== "endpoints" && type !== "secrets")
    for (const { name } of subscription.dirty.list) subscription.hold(name).opaque = true;

  for (const [name, claimed] of versions ?? []) {
    if (!subscription.wants(name)) continue;
    const state = subscription.hold(name);
    // It may have applied what we last sent without noting its version.
    const uncertain = state.unconfirmed || (state.sent !== undefined && state.sent.version !== claimed);
    const known = [desired.get(name), state.sent, state.accepted].find((each) => each?.version === claimed);
    if (known) subscription.setSent(state, known);
    // A cluster may be warming, and waits for its assignment whatever the client says that it has.
    const resend = uncertain || type === "endpoints";
    Object.assign(state, { accepted: known, opaque: !known, usable: state.usable || !uncertain });
    // A listener that it claims may still be warming, while an earlier one serves.
    state.supersededOpaque = type === "listeners";
    if (resend) subscription.force(name, 0);
    else {
      subscription.mark(name, 0);
      subscription.forced.delete(state);
    }
  }
}
