// Builders for the resources that carry traffic from a proxy's port to its workload.
import { socketAddress } from "../../envoy/builders.ts";
import { familyOf } from "../../model/addresses.ts";
import { isHttp, type Protocol } from "../../model/protocol.ts";
import { LABELS } from "../../model/resource.ts";
import type { HookContext } from "../../policy/hooks.ts";
import { guardsRoutes } from "../hooks/guard-placement.ts";
import type { EffectivePolicy } from "../plan/effective-policies.ts";
import type { InboundPlan } from "../plan/types.ts";
import type { Scope } from "../scope.ts";
import type { ResourceBuilder } from "./builder.ts";
import { inboundSource, takeCaptured } from "./capture.ts";
import { clusterDraft, listenerDraft, virtualHostDraft } from "./drafts.ts";
import { secureListener } from "./mutual-tls.ts";

const hooksOf = ({ plugin }: EffectivePolicy) => plugin.definition.inbound;

export function inboundListenerBuilder(
  scope: Scope,
  { name, inbound, tags, listen, workload, isCaptured }: InboundPlan,
): ResourceBuilder<"listeners"> {
  const key = `${name} ${JSON.stringify(inbound)}`;
  const full = (context: HookContext<unknown, unknown>, { inboundEntries: entries = [] }: EffectivePolicy) => ({
    inbound,
    entries,
    ...context,
  });

  const cluster: ResourceBuilder<"clusters"> = {
    key: `inbound-cluster ${key} ${workload.address} ${workload.port} ${isCaptured}`,
    direction: "inbound",
    type: "clusters",
    name,
    hooked: (definition) => definition.inbound?.cluster,
    make(policies, run) {
      const endpoints = [{ lbEndpoints: [{ endpoint: { address: socketAddress(workload.address, workload.port) } }] }];
      const draft = {
        ...clusterDraft(name, inbound.protocol),
        type: "STATIC" as const,
        loadAssignment: { clusterName: name, endpoints },
        ...(isCaptured &&
          inbound.transport === "TCP" && { upstreamBindConfig: inboundSource(familyOf(workload.address)) }),
      };
      for (const each of policies) run(each, (context) => hooksOf(each)?.cluster?.(draft, full(context, each)));
      return draft;
    },
  };

  const service = tags[LABELS.service];
  // Sent by RDS, like outbound routes, so that editing them drains nothing.
  const routes: ResourceBuilder<"routes"> = {
    key: `inbound-routes ${key} ${service}`,
    direction: "inbound",
    type: "routes",
    name,
    tags: service === undefined ? undefined : Object.freeze({ [LABELS.service]: service }),
    hooked: (definition) => definition.inbound?.virtualHost ?? definition.inbound?.route,
    make(policies, run) {
      const host = virtualHostDraft(name, name);
      for (const each of policies) run(each, (context) => hooksOf(each)?.virtualHost?.(host, full(context, each)));
      for (const route of host.routes ?? [])
        for (const each of policies) run(each, (context) => hooksOf(each)?.route?.(route, full(context, each)));
      // A caller's proxy sets this for ours alone, and the workload must not pass it on as its own.
      return { name, virtualHosts: [host], requestHeadersToRemove: ["x-kuma-tags"] };
    },
  };

  const listenerBuilder = (protocol: Protocol): ResourceBuilder<"listeners"> => ({
    key: `inbound-listener ${cluster.key} ${listen.address} ${JSON.stringify(tags)}`,
    direction: "inbound",
    type: "listeners",
    name,
    tags: Object.freeze(Object.assign({}, tags)),
    usesIdentity: inbound.tls !== "off",
    hooked: (definition) => definition.inbound?.listener ?? (!isHttp(protocol) && guardsRoutes(definition, "inbound")),
    asHttp: () => (isHttp(protocol) ? undefined : { protocol, listener: listenerBuilder("http"), routes }),
    make(policies, run) {
      const listener = listenerDraft(name, listen, "INBOUND", protocol, name);
      if (isCaptured) takeCaptured(listener, listen, workload);
      if (inbound.tls !== "off") secureListener(scope, listener, inbound.tls, protocol);
      for (const each of policies) run(each, (context) => hooksOf(each)?.listener?.(listener, full(context, each)));
      return listener;
    },
    needs: (listener) => (listener.routes.includes(name) ? [routes, cluster] : [cluster]),
  });
  return listenerBuilder(inbound.protocol);
}
