import type { EncodedResource } from "../../envoy/resource.ts";
import { NONE } from "../../util/lists.ts";
import type { Response } from "../protocol.ts";
import type { ResourceState } from "./resource-state.ts";
import type { Subscription } from "./subscription.ts";

export interface Update {
  readonly state: ResourceState;
  /** Nothing, for a removal. */
  readonly resource: EncodedResource | undefined;
}

export interface Packing {
  readonly maxResponseBytes: number;
  revision(): number;
  /** Starts a response, and gives it its place in the stream. */
  next(): { sequence: number; nonce: string };
}

export function sizeOf(resources: readonly EncodedResource[]): number {
  let size = 0;
  for (const { wire } of resources) size += wire.length;
  return size;
}

/** Each extension config goes alone, since Envoy does not say which one it refused, and a wrong guess could close a guard. */
export const responseLimit = ({ type }: Subscription, { maxResponseBytes }: Packing): number =>
  type === "extensionConfigs" ? 0 : maxResponseBytes;

/**
 * Turns the baseline's resources, which must fit in one response, and the updates into as few responses as the size
 * limit allows, and records them as sent.
 */
export function packResponses(
  subscription: Subscription,
  bulk: readonly EncodedResource[],
  updates: readonly Update[],
  packing: Packing,
): Response[] {
  const { type, wholeState } = subscription;
  const [responses, revision]: [Response[], number] = [[], packing.revision()];
  let room = 0;
  function begin(): Response {
    const { sequence, nonce } = packing.next();
    const response: Response = { type, version: "", nonce, resources: [], removed: [] };
    subscription.lastSent = sequence;
    responses.push(response);
    room = wholeState ? Infinity : responseLimit(subscription, packing);
    return response;
  }

  // They change no state: the rejection stands, and the next version of the resource goes as usual.
  for (const replacement of subscription.replacements ?? NONE)
    if (subscription.accepted(replacement.name) === replacement) begin().resources.push(replacement);
  subscription.replacements = undefined;
  if (bulk.length > 0) {
    begin().resources = bulk.slice();
    if (updates.length > 0) room -= sizeOf(bulk);
  }
  subscription.dispatchBaseline(bulk, revision);
  for (const { state, resource } of updates) {
    // These types have no way to say "gone" in this mode; the client lets go when it unsubscribes.
    if (!resource && subscription.mode === "sotw" && !wholeState) {
      subscription.setSent(state, undefined);
      subscription.clean(state);
      continue;
    }
    const size = resource?.wire.length ?? state.name.length;
    const response = (size <= room && responses.at(-1)) || begin();
    room -= size;
    if (resource) response.resources.push(resource);
    else if (!wholeState) response.removed.push(state.name);
    subscription.dispatch(state, resource, revision);
  }
  if (subscription.owed && responses.length === 0) begin();
  subscription.owed = false;

  for (const response of responses) {
    response.version = subscription.version;
    if (wholeState) response.resources = subscription.offered().slice();
  }
  return responses;
}
