// How a request changes the names that a client subscribes to.
import { NONE } from "../../util/lists.ts";
import { hasWildcard, type Request } from "../protocol.ts";
import { Baseline } from "./baseline.ts";
import type { Subscription } from "./subscription.ts";

interface Difference {
  added: readonly string[];
  dropped: readonly string[];
}

const SAME: Difference = { added: NONE, dropped: NONE };

function differenceOf(
  subscription: Subscription,
  { names, subscribe = NONE, unsubscribe = NONE }: Request,
): Difference {
  if (!names) return subscribe.length + unsubscribe.length > 0 ? { added: subscribe, dropped: unsubscribe } : SAME;
  if (names === subscription.lastNames || (names.length === 0 && !subscription.hasNamed)) return SAME;
  subscription.lastNames = names;
  const { wildcard, hasNamed } = subscription;
  const wanted = new Set(names);
  const current = wildcard ? ["*", ...subscription.names()] : subscription.names();
  return {
    added: [...wanted].filter((name) => (name === "*" ? !wildcard || !hasNamed : !subscription.isNamed(name))),
    dropped: current.filter((name) => !wanted.has(name)),
  };
}

/** Gives a new client that asks for most of the resources a baseline at once. Returns whether it did. */
function subscribeInBulk(subscription: Subscription, names: readonly string[]): boolean {
  const { desired } = subscription;
  if (subscription.baseline || subscription.states.size > 0 || subscription.strays?.size) return false;
  const wanted = new Set(names);
  if (wanted.has("*")) {
    if (wanted.size > 1) return false;
    subscription.wildcard = subscription.owed = true;
  } else {
    if (wanted.size * 2 < desired.size) return false;
    subscription.nameCount = wanted.size;
    for (const { name } of desired.values()) if (!wanted.delete(name)) subscription.state(name);
    for (const missing of wanted) subscription.force(missing, 0).named = true;
  }
  subscription.baseline = Baseline.empty();
  return true;
}

function unsubscribe(subscription: Subscription, name: string, request: Request): void {
  if (name === "*") subscription.wildcard = false;
  if (!subscription.isNamed(name)) return;
  const state = subscription.state(name);
  state.named = false;
  subscription.nameCount--;
  if (!subscription.wildcard) subscription.forget(state);
  // A delta client drops its copy, so under a wildcard it must be told the resource's fate.
  else if (!request.names) subscription.force(name, 0);
  else subscription.prune(state);
}

/** Applies the request's names. Returns whether the client now wants something else. */
export function applyNames(subscription: Subscription, request: Request): boolean {
  const { type, opened, wildcard: wasWildcard } = subscription;
  if (request.namesAll) {
    Object.assign(subscription, { nameCount: subscription.desired.size, hasNamed: true, lastNames: request.names });
    subscription.baseline = Baseline.empty();
    return true;
  }
  const difference = differenceOf(subscription, request);
  if (opened && difference === SAME) return false;
  // The wildcard is implied only until the client names something.
  const implied = !opened && difference.added.length === 0 && hasWildcard(type);
  const [added, dropped] = [implied ? ["*"] : difference.added, difference.dropped];
  subscription.hasNamed ||= difference.added.length > 0;
  // What a returning client holds is settled name by name.
  if (added.length > 0 && (opened || !request.resumes) && subscribeInBulk(subscription, added)) return true;

  if (wasWildcard ? dropped.includes("*") : added.includes("*")) subscription.dropBaseline();
  for (const name of dropped) unsubscribe(subscription, name, request);
  for (const name of added) {
    if (name === "*") subscription.wildcard = true;
    else {
      const state = subscription.force(name, 0);
      if (!state.named) subscription.nameCount++;
      state.named = true;
    }
  }
  if (subscription.wildcard && !wasWildcard) {
    subscription.owed = true;
    for (const name of subscription.desired.keys()) subscription.mark(name, 0);
  }
  if (!subscription.wildcard && (wasWildcard || !opened))
    for (const state of subscription.states.values()) if (!state.named) subscription.forget(state);
  if (!subscription.wildcard && subscription.nameCount === 0) {
    // A client that wants nothing may never answer what is in flight.
    subscription.dropBaseline();
    Object.assign(subscription, {
      lastAnswered: subscription.lastSent,
      deadline: Infinity,
      stalled: false,
      owed: false,
    });
  }
  return added.length + dropped.length > 0;
}
