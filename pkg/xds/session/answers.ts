// What an ACK or a NACK tells us about the client.
import { hideKeys, hideQuotes } from "../../envoy/redact.ts";
import type { Rejection, Request } from "../protocol.ts";
import { blame } from "./blame.ts";
import type { ResourceState } from "./resource-state.ts";
import type { Subscription } from "./subscription.ts";
import type { Usage } from "./usage.ts";

function accept(subscription: Subscription, state: ResourceState, usage: Usage): void {
  subscription.suspects.delete(state);
  if (state.sent) subscription.strays?.delete(state.name);
  state.accepted = state.sent;
  state.unanswered = undefined;
  state.usable = state.sent !== undefined;
  if (subscription.type === "extensionConfigs") usage.drain(state.superseded ?? []);
  // An accepted listener may still be warming while its predecessor serves, so `Usage` lets that go.
  if (subscription.type === "listeners") state.supersededOpaque ||= state.opaque;
  else state.superseded = undefined;
  state.opaque = false;
  state.unconfirmed = false;
  // Envoy ignores the removal of a route, so we remember that it has an outdated one.
  if (state.sent || subscription.type === "routes") return;
  usage.drain(state.versions);
  state.vacate();
  subscription.prune(state);
}

/** Records an ACK of the responses up to `sequence`. */
export function recordAck(subscription: Subscription, sequence: number, usage: Usage): void {
  for (const state of subscription.answered(sequence, true).batch) accept(subscription, state, usage);
  if (sequence < subscription.lastSent) return;
  subscription.replacedSecrets = undefined;
  if (!subscription.wholeState) return;
  for (const state of subscription.rejected.list) {
    // It was repeated in a response that has now been accepted, so the fault was another resource's.
    if (!state.sent || state.offered !== state.sent) continue;
    subscription.setSent(state, state.sent);
    accept(subscription, state, usage);
  }
}

/** Envoy remembers an extension config that it refused: it would give that to new listeners, and ACK it if sent it again. */
function replaceRejected(subscription: Subscription, state: ResourceState): void {
  state.accepted = state.sent?.ifRejected ?? state.accepted;
  if (state.accepted) (subscription.replacements ??= []).push(state.accepted);
}

/** Envoy's complaint may quote what it refuses, which may have come from a Secret. */
function shownReason(error: string, subscription: Subscription, suspects: Iterable<ResourceState>): string {
  const sent = [...suspects, ...subscription.unanswered.list].flatMap((state) => state.sent?.confidential?.data ?? []);
  return [...new Set([...sent, ...(subscription.replacedSecrets ?? [])])].reduce(hideQuotes, hideKeys(error));
}

/** Records a NACK. What it does not blame is sent again without the culprits, and counts as applied if the client says so. */
export function recordNack(
  subscription: Subscription,
  sequence: number,
  { nonce, error = "" }: Request,
  usage: Usage,
): Rejection {
  const { type, wholeState } = subscription;
  const { batch, complete } = subscription.answered(sequence, false);
  // A response that lists every resource also repeats whatever the client has yet to accept, so that may be the fault.
  const repeated = wholeState ? subscription.heldStates().filter((each) => each.sent !== each.accepted) : [];
  const suspects = new Set([...batch, ...repeated.filter((each) => !each.rejection || each.offered === each.sent)]);
  const { names, itemised } = blame(
    error,
    Array.from(suspects, ({ name }) => name),
  );
  const restApplied = itemised && names.length > 0;
  const guessed = names.length > 0 ? names : Array.from(suspects, ({ name }) => name);
  const rejection = { type, nonce, message: shownReason(error, subscription, suspects), names: guessed };
  // What was merely repeated is blamed too, since only blame takes it out of later responses.
  const named = new Set([
    ...guessed,
    ...(restApplied ? [] : repeated.filter((each) => !batch.includes(each)).map(({ name }) => name)),
  ]);
  // Where a culprit cannot be left out, sending the others again would only be rejected again.
  const stuck = wholeState && [...suspects].some((each) => named.has(each.name) && each.opaque);
  // If part of the response has been replaced since, the fault may have gone with it.
  const isCulprit = ({ name }: ResourceState) =>
    (restApplied || complete) && (named.has(name) || (stuck && !restApplied));

  for (const state of suspects) {
    if (!restApplied && suspects.size > 1) subscription.suspects.add(state);
    if (!isCulprit(state) || subscription.unanswered.has(state)) continue;
    state.rejection = rejection;
    if (state.unanswered === state.sent) state.unanswered = undefined;
    state.usable &&= state.accepted !== undefined;
    subscription.rejected.add(state);
    if (type === "extensionConfigs") replaceRejected(subscription, state);
    // Nobody will correct what is already deleted, so it is rolled back.
    if (subscription.retained?.has(state.name)) subscription.mark(state.name, state.from);
  }
  for (const state of batch) {
    if (isCulprit(state)) continue;
    // Envoy notes no version from a response that it rejects, and would misreport what it holds on reconnecting.
    if (!restApplied || !stuck) subscription.force(state.name, state.from, state.to);
    if (restApplied) accept(subscription, state, usage);
  }
  return rejection;
}
