// Whatever guards traffic fails closed: this works out what a guard that is invalid, or beyond the proxy, shuts.
import { resourcesOf } from "../context/state.ts";
import type { Finding } from "../model/diagnostic.ts";
import type { Dataplane, DataplaneInbound } from "../model/kinds/dataplane.ts";
import { BROKEN, resourceKey, type BrokenSpec, type Resource } from "../model/resource.ts";
import { validated } from "../model/validate.ts";
import { topTargetRef } from "../policy/kind.ts";
import { selectionMiss, type Selector } from "../policy/select.ts";
import { lackOf } from "./client.ts";
import { policySet, type Profile } from "./profile.ts";
import type { Scope } from "./scope.ts";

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

/** One whose target cannot be read is taken to apply as far as it can reach. */
function selectorOf(broken: Resource<BrokenSpec>): Selector {
  const { value: targetRef, findings } = validated(topTargetRef.optional(), broken.spec.targetRef);
  return { ...broken, spec: findings.length > 0 ? {} : { targetRef } };
}

export function closures(scope: Scope, dataplane: Dataplane, profile: Profile): Closures {
  const { registry } = scope.workshop;
  const guards: Guard[] = resourcesOf<BrokenSpec>(scope, { name: BROKEN }).map((broken) => ({
    selector: selectorOf(broken),
    inbound: true,
    outbound: registry.plugins.some(({ kind, definition }) => kind.name === broken.spec.kind && definition.outbound),
  }));
  const findings: Finding[] = [];
  for (const [index, plugin] of registry.plugins.entries()) {
    const standing = profile.standings[index];
    if (!standing?.lacking) continue;
    const { guardsTraffic, inbound, outbound, proxy } = plugin.definition;
    const set = policySet(scope, plugin, standing.policies);
    const outcome = guardsTraffic ? "so what it guards is closed there" : "so it is left out there";
    const message = `needs ${lackOf(registry, plugin.kind.name)}, which ${scope.mesh}.${dataplane.name} lacks, ${outcome}; ${profile.client === "grpc" ? "give that client an Envoy" : "upgrade that proxy"}`;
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
