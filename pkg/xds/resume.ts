// What a client holds when its stream begins: our memory of its last stream, set against what it claims.
import type { EncodedResource } from "../envoy/resource.ts";
import type { Request } from "./protocol.ts";
import type { Subscription } from "./subscription.ts";

export function inherit(subscription: Subscription, previous: Subscription): void {
  for (const [name, versions] of previous.strays) subscription.addStray(name, versions);
  // It may still claim one that it removed as part of a response that it rejected.
  if (previous.wildcard) for (const { name } of previous.forced.list) subscription.hold(name).unconfirmed = true;
  for (const old of previous.holdings()) {
    const { accepted, opaque, supersededOpaque, usable, used } = old;
    const holding = subscription.hold(old.name);
    subscription.setSent(holding, old.sent);
    Object.assign(holding, { accepted, opaque, supersededOpaque, usable, used });
    holding.rejection = old.rejection;
    holding.superseded = old.superseded?.slice();
    holding.unconfirmed = old.unconfirmed || previous.forced.has(old);
  }
}

/** Takes in the first request of a type. */
export function open(
  subscription: Subscription,
  { version, versions }: Request,
  desired: ReadonlyMap<string, EncodedResource>,
): void {
  const { type } = subscription;
  subscription.opened = true;
  subscription.owed = subscription.wildcard;
  // It may have missed our last response, or be another client with the same id.
  const remembered = subscription.holdings();
  const asRemembered = remembered.length > 0 && version === subscription.version;
  for (const holding of remembered) {
    // Its version proves that it accepted our last response, even if the ACK was lost.
    if (asRemembered && holding.sent && !holding.rejection) holding.accepted = holding.sent;
    holding.usable &&= asRemembered || versions?.has(holding.name) === true;
    subscription.force(holding.name, 0);
  }

  if (version && !asRemembered && type !== "endpoints" && type !== "secrets")
    for (const { name } of subscription.dirty.list) subscription.hold(name).opaque = true;

  for (const [name, claimed] of versions ?? []) {
    if (!subscription.wants(name)) continue;
    const holding = subscription.hold(name);
    // It may have applied what we last sent without noting its version.
    const uncertain = holding.unconfirmed || (holding.sent !== undefined && holding.sent.version !== claimed);
    const known = [desired.get(name), holding.sent, holding.accepted].find((each) => each?.version === claimed);
    if (known) subscription.setSent(holding, known);
    // A cluster may be warming, and waits for its assignment whatever the client says that it has.
    const resend = uncertain || type === "endpoints";
    Object.assign(holding, { accepted: known, opaque: !known, usable: holding.usable || !uncertain });
    // A listener that it claims may still be warming, while an earlier one serves.
    holding.supersededOpaque = type === "listeners";
    if (resend) subscription.force(name, 0);
    else {
      subscription.mark(name, 0);
      subscription.forced.delete(holding);
    }
  }
}
