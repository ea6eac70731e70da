import type { EncodedResource } from "../envoy/resource.ts";
import type { Response } from "./protocol.ts";
import type { Subscription } from "./subscription.ts";

/** New content by name; nothing, for a removal. */
export type Updates = Map<string, EncodedResource | undefined>;

export interface Packing {
  maxResponseBytes: number;
  revision: number;
  /** Starts a response, and gives it its place in the stream. */
  next(): { sequence: number; nonce: string };
}

/** Turns updates into responses, as few as the size limit allows, and records them as sent. */
export function packed(subscription: Subscription, updates: Updates, packing: Packing): Response[] {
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

  for (const [name, resource] of updates) {
    const from = subscription.dirty.get(name)?.from ?? 0;
    subscription.clean(name);
    // These types have no way to say "gone" in this mode; the client lets go when it unsubscribes.
    if (!resource && subscription.mode === "sotw" && !wholeState) {
      const holding = subscription.held.get(name);
      if (holding) subscription.setSent(holding, undefined);
      continue;
    }
    const size = resource?.wire.length ?? name.length;
    const response = (size <= room && responses.at(-1)) || begin();
    room -= size;
    if (resource) response.resources.push(resource);
    else if (!wholeState) response.removed.push(name);
    subscription.dispatch(name, resource, from, packing.revision);
  }
  if (subscription.owed && responses.length === 0) begin();
  subscription.owed = false;

  for (const response of responses) {
    response.version = subscription.version;
    if (!wholeState) continue;
    response.resources = [];
    for (const { offered } of subscription.held.values()) if (offered) response.resources.push(offered);
  }
  return responses;
}
