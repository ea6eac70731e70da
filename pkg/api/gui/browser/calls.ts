// Reads the calls, which come in groups. A mesh may have a million, so only those that are shown are listed.
import type { Callee, CallGroup, Overview } from "./view.ts";

export interface Call extends Callee {
  from: string;
}

type Side = (id: string) => boolean;

export const anyone: Side = () => true;

/** In the order of the services, by caller and then by callee. */
export function callsBetween({ services, calls }: Overview, isCaller: Side, isCallee: Side): Call[] {
  const order = new Map(services.map(({ id }, at) => [id, at]));
  const compare = (a: string, b: string) => (order.get(a) ?? 0) - (order.get(b) ?? 0);
  return calls
    .flatMap(({ callers, callees }) => {
      const wanted = callees.filter(({ to }) => isCallee(to));
      return callers.filter(isCaller).flatMap((from) => wanted.map((callee) => ({ from, ...callee })));
    })
    .sort((a, b) => compare(a.from, b.from) || compare(a.to, b.to) || a.protocol.localeCompare(b.protocol));
}

/** By service, the calls that it makes and takes. */
export function callCounts(groups: readonly CallGroup[]): Map<string, number> {
  const counts = new Map<string, number>();
  const add = (id: string, count: number) => counts.set(id, (counts.get(id) ?? 0) + count);
  for (const { callers, callees } of groups) {
    for (const id of callers) add(id, callees.length);
    for (const { to } of callees) add(to, callers.length);
  }
  return counts;
}
