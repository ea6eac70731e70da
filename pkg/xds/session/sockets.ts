// The order in which listeners can be sent, given that only one at a time can have a socket.
import type { EncodedResource } from "../../envoy/resource.ts";
import type { Update } from "./packing.ts";
import type { ResourceState } from "./resource-state.ts";

/** Leaves out the updates whose turn has not come. `waiting` are the listeners that cannot be sent yet. */
export function listenersInTurn(due: readonly Update[], waiting: readonly EncodedResource[]): Update[] {
  const awaited = new Set(waiting.map((listener) => listener.socket));
  const freed = new Map<string, EncodedResource>();
  for (const { state, resource } of due) {
    const { sent } = state;
    if (!resource && sent?.socket !== undefined && !awaited.has(sent.socket)) freed.set(sent.socket, sent);
  }
  return due.filter(({ state: { sent }, resource }) => {
    // A listener keeps its port until its successor can take it.
    if (!resource) return sent?.socket === undefined || !awaited.has(sent.socket);
    // Envoy closes a socket a moment after removing its listener, too late for one that must bind it anew.
    const leaving = resource.socket === undefined ? undefined : freed.get(resource.socket);
    return !leaving || leaving.binding === resource.binding;
  });
}

/**
 * Envoy refuses a listener whose socket another still has, even one that the same response moves away. It does remove
 * before it adds, so the one that moves is removed now, and added again by the next response. Returns those.
 */
export function withdrawDisplaced(updates: Update[]): ResourceState[] {
  const wanted = new Set(updates.map(({ resource }) => resource?.socket));
  return updates.flatMap(({ state, resource }, index) => {
    const socket = state.sent?.socket;
    if (!resource || socket === undefined || socket === resource.socket || !wanted.has(socket)) return [];
    updates[index] = { state, resource: undefined };
    return state;
  });
}
