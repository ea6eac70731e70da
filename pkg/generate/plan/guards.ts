// A policy that guards traffic must fail closed. If one is invalid, or needs something that the proxy lacks, the
// listeners that it would have guarded are left out.
import { resourcesOf } from "../../context/state.ts";
import type { Finding } from "../../model/diagnostic.ts";
import type { Dataplane, DataplaneInbound } from "../../model/kinds/dataplane.ts";
import { BROKEN, resourceKey, type BrokenSpec, type Resource } from "../../model/resource.ts";
import { brokenSelector, policiesNear, policyId, resourcesAmong } from "../../policy/match/policy-index.ts";
import { selectionMiss, selectsEveryProxy, type Selector } from "../../policy/match/select.ts";
import type { Definition } from "../../policy/define.ts";
import type { Scope } from "../scope.ts";
import { lackOf } from "./client.ts";
import { policySet } from "./effective-policies.ts";
import { ofKind, type ProxyClass } from "./proxy-class.ts";

interface Closures {
  /** Without an inbound, the ports that the Dataplane does not list. */
  inbound(inbound?: DataplaneInbound): boolean;
  readonly outbounds: boolean;
  readonly passthrough: boolean;
  /** The policies that the proxy cannot carry out. */
  readonly findings: readonly Finding[];
}

interface Guard {
  readonly selector: Selector;
  readonly inbound: boolean;
  readonly outbound: boolean;
  readonly passthrough: boolean;
}

/** Such a guard closes nothing but passthrough. */
const guardsOnlyPassthrough = ({ inbound, outbound, proxy = {} }: Definition) =>
  proxy.passthrough !== undefined && !(inbound ?? outbound ?? proxy.resources ?? proxy.ownResources ?? proxy.finish);

const EVERYWHERE: Selector = { name: "", labels: {}, spec: {} };

const brokenNear = (scope: Scope, dataplane: Dataplane): Resource<BrokenSpec>[] =>
  scope.get("kinds", BROKEN) ? resourcesAmong(scope, BROKEN, policiesNear(scope, dataplane)) : [];

export function closuresOf(scope: Scope, dataplane: Dataplane, proxyClass: ProxyClass): Closures {
  const { registry } = scope.environment;
  const guards: Guard[] = brokenNear(scope, dataplane).map((broken) => {
    const definition = registry.plugins.find(({ kind }) => kind.name === broken.spec.kind)?.definition;
    return {
      selector: brokenSelector(broken),
      inbound: !definition || !guardsOnlyPassthrough(definition),
      outbound: definition?.outbound !== undefined,
      passthrough: !definition || definition.proxy?.passthrough !== undefined,
    };
  });
  const findings: Finding[] = [];
  for (const plugin of registry.plugins.filter(({ kind }) => proxyClass.without.includes(kind.name))) {
    const { guardsTraffic, inbound, outbound, proxy } = plugin.definition;
    const meshWide = resourcesOf(scope, plugin.kind).filter(selectsEveryProxy).map(policyId).toSorted();
    const set = policySet(scope, plugin, [...meshWide, ...ofKind(proxyClass.policies, plugin)]);
    const outcome = guardsTraffic ? "so what it guards is closed there" : "so it is left out there";
    const message = `needs ${lackOf(registry, plugin.kind.name)}, which ${scope.mesh}.${dataplane.name} lacks, ${outcome}; ${proxyClass.client === "grpc" ? "give that client an Envoy" : "upgrade that proxy"}`;
    const wholeProxy = proxy !== undefined && !guardsOnlyPassthrough(plugin.definition);
    const guarded = { inbound: !!inbound || wholeProxy, outbound: !!outbound || wholeProxy, passthrough: !!proxy };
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
      if (guardsTraffic) guards.push({ selector, ...guarded });
    }
  }
  const closes = (side: Exclude<keyof Guard, "selector">, inbound?: DataplaneInbound) =>
    guards.some((guard) => guard[side] && selectionMiss(guard.selector, dataplane, inbound) === undefined);
  return {
    findings,
    inbound: (inbound) => closes("inbound", inbound),
    outbounds: closes("outbound"),
    passthrough: closes("outbound") || closes("passthrough"),
  };
}
