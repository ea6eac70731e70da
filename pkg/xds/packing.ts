import type { EncodedResource } from "../envoy/resource.ts";
import type { Holding } from "./holding.ts";
import type { Response } from "./protocol.ts";
import type { Subscription } from "./subscription.ts";

export interface Update {
  readonly holding: Holding;
  /** Nothing, for a removal. */
  readonly resource: EncodedResource | undefined;
}

export interface Packing {
  maxResponseBytes: number;
  revision: number;
  /** Starts a response, and gives it its place in the stream. */
  next(): { sequence: number; nonce: string };
}

/** Turns updates into responses, as few as the size limit allows, and records them as sent. */
export function packed(subscription: Subscription, updates: readonly Update[], packing: Packing): Response[] {
  const { type, wholeState } = subscription;
  const responses: Response[] = [];
  let room = 0;
  function begin(): Response {
    const { sequence, nonce } = packing.next();
    const response: Response = { type, version: "", nonce, resources: [], removed: [] };
    subscription.lastSent = sequence;
    responses.push(response);
    room = wholeState ? Infinity : packing.maxResponseBytes;
    return response;
  }

  for (const { holding, resource } of updates) {
    const { name } = holding;
    // These types have no way to say "gone" in this mode; the client lets go when it unsubscribes.
    if (!resource && subscription.mode === "sotw" && !wholeState) {
      subscription.setSent(holding, undefined);
      subscription.clean(holding);
      continue;
    }
    const size = resource?.wire.length ?? name.length;
    const response = (size <= room && responses.at(-1)) || begin();
    room -= size;
    if (resource) response.resources.push(resource);
    else if (!wholeState) response.removed.push(name);
    subscription.dispatch(holding, resource, packing.revision);
  }
  if (subscription.owed && responses.length === 0) begin();
  subscription.owed = false;

  for (const response of responses) {
    response.version = subscription.version;
    if (!wholeState) continue;
    response.resources = [];
    for (const { offered } of subscription.all()) if (offered) response.resources.push(offered);
  }
  return responses;
}
