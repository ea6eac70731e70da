// A policy that guards traffic must fail closed. If one is invalid, or needs something that the proxy lacks, the
// listeners that it would have guarded are left out.
import { resourcesOf } from "../../context/state.ts";
import type { Finding } from "../../model/diagnostic.ts";
import type { Dataplane, DataplaneInbound } from "../../model/kinds/dataplane.ts";
import { BROKEN, resourceKey, type BrokenSpec, type Resource } from "../../model/resource.ts";
import { brokenSelector, policiesNear, policyId, resourcesAmong } from "../../policy/match/policy-index.ts";
import { selectionMiss, selectsEveryProxy, type Selector } from "../../policy/match/select.ts";
import type { Scope } from "../scope.ts";
import { lackOf } from "./client.ts";
import { policySet } from "./effective-policies.ts";
import { ofKind, type ProxyClass } from "./proxy-class.ts";

export interface Closures {
  inbound(inbound: DataplaneInbound): boolean;
  readonly outbounds: boolean;
  /** The policies that the proxy cannot carry out. */
  readonly findings: readonly Finding[];
}

interface Guard {
  readonly selector: Selector;
  readonly inbound: boolean;
  readonly outbound: boolean;
}

const EVERYWHERE: Selector = { name: "", labels: {}, spec: {} };

const brokenNear = (scope: Scope, dataplane: Dataplane): Resource<BrokenSpec>[] =>
  scope.get("kinds", BROKEN) ? resourcesAmong(scope, BROKEN, policiesNear(scope, dataplane)) : [];

export function closuresOf(scope: Scope, dataplane: Dataplane, proxyClass: ProxyClass): Closures {
  const { registry } = scope.environment;
  const guards: Guard[] = brokenNear(scope, dataplane).map((broken) => ({
    selector: brokenSelector(broken),
    inbound: true,
    outbound: registry.plugins.some(({ kind, definition }) => kind.name === broken.spec.kind && definition.outbound),
  }));
  const findings: Finding[] = [];
  for (const plugin of registry.plugins.filter(({ kind }) => proxyClass.without.includes(kind.name))) {
    const { guardsTraffic, inbound, outbound, proxy } = plugin.definition;
    const meshWide = resourcesOf(scope, plugin.kind).filter(selectsEveryProxy).map(policyId).toSorted();
    const set = policySet(scope, plugin, [...meshWide, ...ofKind(proxyClass.policies, plugin)]);
    const outcome = guardsTraffic ? "so what it guards is closed there" : "so it is left out there";
    const message = `needs ${lackOf(registry, plugin.kind.name)}, which ${scope.mesh}.${dataplane.name} lacks, ${outcome}; ${proxyClass.client === "grpc" ? "give that client an Envoy" : "upgrade that proxy"}`;
    const byDefault = (["inbound", "outbound", "proxy"] as const).some((side) => set.merged(side, []));
    const selectors = [
      ...set.policies.map((policy) => ({ selector: policy, from: policy })),
      ...(byDefault ? [{ selector: EVERYWHERE, from: dataplane }] : []),
    ];
    for (const { selector, from } of selectors) {
      findings.push({
        severity: guardsTraffic ? "error" : "warning",
        code: "missing-feature",
        resource: resourceKey(from),
        message: `${plugin.kind.name} ${message}`,
      });
      if (guardsTraffic)
        guards.push({ selector, inbound: Boolean(inbound ?? proxy), outbound: Boolean(outbound ?? proxy) });
    }
  }
  return {
    findings,
    inbound: (one) =>
      guards.some(({ inbound, selector }) => inbound && selectionMiss(selector, dataplane, one) === undefined),
    outbounds: guards.some(({ outbound, selector }) => outbound && selectionMiss(selector, dataplane) === undefined),
  };
}
