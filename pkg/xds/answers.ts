// What an ACK or a NACK tells us about the client.
import { blame } from "./blame.ts";
import type { Holding } from "./holding.ts";
import type { Rejection } from "./protocol.ts";
import type { Subscription } from "./subscription.ts";

function accept(subscription: Subscription, holding: Holding): void {
  subscription.suspects.delete(holding);
  if (holding.sent && subscription.strays.size > 0) subscription.strays.delete(holding.name);
  holding.accepted = holding.sent;
  holding.usable = holding.sent !== undefined;
  // An accepted listener may still be warming while its predecessor serves, so `Usage` lets that go.
  if (subscription.type === "listeners") holding.supersededOpaque ||= holding.opaque;
  else holding.superseded = undefined;
  holding.opaque = false;
  holding.unconfirmed = false;
  // Envoy ignores the removal of a route, so we remember that it has an outdated one.
  if (!holding.sent && subscription.type !== "routes") subscription.vacate(holding);
}

/** Records an ACK of the responses up to `sequence`. */
export function recordAck(subscription: Subscription, sequence: number): void {
  for (const holding of subscription.answered(sequence).batch) accept(subscription, holding);
  if (!subscription.wholeState || sequence < subscription.lastSent) return;
  for (const holding of subscription.rejected.list) {
    // It had to be repeated, and has now been accepted, so the fault was another's.
    if (!holding.sent || holding.offered !== holding.sent) continue;
    subscription.setSent(holding, holding.sent);
    accept(subscription, holding);
  }
}

/** Records a NACK. What it does not blame is sent again without the culprits, and counts as applied if the client says so. */
export function recordNack(subscription: Subscription, sequence: number, nonce: string, message: string): Rejection {
  const { type, wholeState } = subscription;
  const { batch, complete } = subscription.answered(sequence);
  // A whole-state response also repeats whatever the client has yet to accept, so that may be the fault.
  const repeated = wholeState ? subscription.holdings().filter((each) => each.sent !== each.accepted) : [];
  const suspects = new Set([...batch, ...repeated.filter((each) => !each.rejection || each.offered === each.sent)]);
  const { names, itemised } = blame(
    message,
    Array.from(suspects, ({ name }) => name),
  );
  const restApplied = itemised && names.length > 0;
  const guessed = names.length > 0 ? names : Array.from(suspects, ({ name }) => name);
  const rejection = { type, nonce, message, names: guessed };
  // What was merely repeated is blamed on suspicion, as only that takes it out of later responses.
  const named = new Set([
    ...guessed,
    ...(restApplied ? [] : repeated.filter((each) => !batch.includes(each)).map(({ name }) => name)),
  ]);
  // Where a culprit cannot be left out, sending the others again would only be rejected again.
  const stuck = wholeState && [...suspects].some((each) => named.has(each.name) && each.opaque);
  // If part of the response has been replaced since, the fault may have gone with it.
  const isCulprit = ({ name }: Holding) => (restApplied || complete) && (named.has(name) || (stuck && !restApplied));

  for (const holding of suspects) {
    if (!restApplied && suspects.size > 1) subscription.suspects.add(holding);
    if (!isCulprit(holding) || subscription.unanswered.has(holding)) continue;
    holding.rejection = rejection;
    holding.usable &&= holding.accepted !== undefined;
    subscription.rejected.add(holding);
    // Nobody will correct what is already deleted, so it is rolled back.
    if (subscription.retained.has(holding.name)) subscription.mark(holding.name, holding.from);
  }
  for (const holding of batch) {
    if (isCulprit(holding)) continue;
    // Envoy notes no version from a response that it rejects, and would misreport what it holds on reconnecting.
    if (!restApplied || !stuck) subscription.force(holding.name, holding.from, holding.to);
    if (restApplied) accept(subscription, holding);
  }
  return rejection;
}
