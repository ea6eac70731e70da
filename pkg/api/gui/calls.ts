// Which services each Dataplane calls, whether or not its proxy is connected.
import { isDeepStrictEqual } from "node:util";
import type { Reader } from "../../context/state.ts";
import { aimAt, outboundPolicies } from "../../generate/plan/effective-policies.ts";
import { planOf } from "../../generate/plan/plan.ts";
import type { ProxyClass } from "../../generate/plan/proxy-class.ts";
import type { OutboundPlan } from "../../generate/plan/types.ts";
import { ALL_SHARDS, reachedOutbounds, virtualOutbounds } from "../../generate/plan/virtual-outbounds.ts";
import { groupOf } from "../../generate/proxies/groups.ts";
import type { Scope } from "../../generate/scope.ts";
import { append, sameItems } from "../../util/lists.ts";
import type { Callee, CallGroup, ProxyView } from "./browser/view.ts";

/** A MeshService and a `kuma.io/service` tag that share a name are one node. */
export const nodeId = (service: string): string => service.replace(/^(MeshService|Tag)\//, "service/");

export const calleeOf = (reader: Reader, { serviceId, portId }: { serviceId: string; portId: string }): Callee => ({
  to: nodeId(serviceId),
  protocol: reader.get("protocols", portId)?.protocol ?? "unknown",
});

/** The backends are taken from the routes as they are built, so a rule that is overridden or has no effect draws no call. */
function callsThrough(scope: Scope, proxyClass: ProxyClass, outbound: OutboundPlan): readonly Callee[] {
  const via = outbound.destination;
  const compute = () => {
    const isRouted = outboundPolicies(scope, proxyClass, aimAt(scope, via)).length > 0;
    const nodes = isRouted ? scope.environment.graph.read(groupOf(scope, proxyClass, outbound)).nodes : [];
    const backends = nodes
      .flatMap(({ built }) => built.backends ?? [])
      .filter(({ serviceId }) => serviceId !== via.serviceId);
    return [calleeOf(scope, via), ...backends.map((to) => ({ ...calleeOf(scope, to), via: via.name }))];
  };
  return scope.cached(`calls ${proxyClass.key} ${via.key}`, compute, isDeepStrictEqual);
}

function callsToEveryService(scope: Scope, proxyClass: ProxyClass): readonly Callee[] {
  const inShard = (shard: number) =>
    scope.cached(`shard calls ${proxyClass.key} ${shard}`, () =>
      virtualOutbounds(scope, shard, proxyClass).outbounds.flatMap((each) => callsThrough(scope, proxyClass, each)),
    );
  return scope.cached(`every call ${proxyClass.key}`, () => ALL_SHARDS.flatMap(inShard));
}

/** The calls of a Dataplane's `outbound` and reachable lists. With `toEveryService`, it also makes that class's calls at virtual IPs. */
export interface Calls {
  readonly listed: readonly Callee[];
  readonly toEveryService: ProxyClass | undefined;
}

export function callsOf(scope: Scope, name: string): Calls {
  const compute = () => {
    const plan = scope.environment.graph.read(planOf(scope, name, { kind: "envoy" }));
    const isOpen = plan.reach === ALL_SHARDS;
    const reached = isOpen ? [] : reachedOutbounds(scope, plan);
    const outbounds = [...plan.outbounds.filter((each) => each.role === "outbound"), ...plan.closed, ...reached];
    return {
      listed: outbounds.flatMap((each) => callsThrough(scope, plan.proxyClass, each)),
      toEveryService: isOpen ? plan.proxyClass : undefined,
    };
  };
  const same = (a: Calls, b: Calls) => a.toEveryService === b.toEveryService && sameItems(a.listed, b.listed);
  return scope.cached(`calls of ${name}`, compute, same);
}

/** Gathers the callees that have the same callers, without ever listing the pairs. */
export function callGroups(scope: Scope, proxies: readonly { calls: Calls; view: ProxyView }[]): CallGroup[] {
  // The Dataplanes of a class share its list of calls, and so cost as much as one.
  const callersOf = new Map<readonly Callee[], Set<string>>();
  for (const { calls, view } of proxies) {
    for (const list of [calls.listed, calls.toEveryService && callsToEveryService(scope, calls.toEveryService)]) {
      if (!list?.length) continue;
      const callers = callersOf.get(list) ?? new Set();
      for (const id of view.services) callers.add(id);
      callersOf.set(list, callers);
    }
  }
  const byObject = new Map<Callee, number[]>();
  for (const [index, list] of [...callersOf.keys()].entries())
    for (const callee of list) append(byObject, callee, index);
  const byValue = new Map<string, { callee: Callee; lists: Set<number> }>();
  for (const [callee, lists] of byObject) {
    const key = JSON.stringify(callee);
    const known = byValue.get(key) ?? { callee, lists: new Set() };
    for (const index of lists) known.lists.add(index);
    byValue.set(key, known);
  }
  const [callers, groups] = [Array.from(callersOf.values(), (each) => [...each]), new Map<string, CallGroup>()];
  for (const { callee, lists } of byValue.values()) {
    const indexes = [...lists].toSorted((a, b) => a - b);
    const key = indexes.join();
    const group = groups.get(key) ?? { callers: [...new Set(indexes.flatMap((at) => callers[at]!))], callees: [] };
    group.callees.push(callee);
    groups.set(key, group);
  }
  return [...groups.values()];
}
