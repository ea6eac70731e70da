// Recipes for the resources that carry traffic from a proxy's port to its workload.
import type { Inbound } from "../context/types.ts";
import { socketAddress } from "../envoy/builders.ts";
import type { Labels } from "../model/fields.ts";
import { isHttp, type Protocol } from "../model/protocol.ts";
import { LABELS } from "../model/resource.ts";
import type { HookContext } from "../policy/hooks.ts";
import { inboundApplied, type Applied } from "./applied.ts";
import { clusterDraft, listenerDraft, virtualHostDraft, type Socket } from "./drafts.ts";
import { guardsRoutes, type ListenerRecipe } from "./guard-placement.ts";
import { secureListener } from "./mutual-tls.ts";
import type { Recipe } from "./recipe.ts";
import type { Scope } from "./scope.ts";

export interface InboundPlan {
  readonly name: string;
  readonly inbound: Inbound;
  readonly tags: Labels;
  readonly listen: Socket;
  readonly workload: Socket;
}

const hooksOf = ({ plugin }: Applied) => plugin.definition.inbound;

export function inboundListenerRecipe(
  scope: Scope,
  { name, inbound, tags, listen, workload }: InboundPlan,
): Recipe<"listeners"> {
  const common: Pick<Recipe, "direction" | "applied"> = {
    direction: "inbound",
    applied: (profile) => inboundApplied(scope, profile),
  };
  const key = `${name} ${JSON.stringify(inbound)}`;
  const full = (context: HookContext<unknown, unknown>, { inboundEntries: entries = [] }: Applied) => ({
    inbound,
    entries,
    ...context,
  });

  const cluster: Recipe<"clusters"> = {
    key: `inbound-cluster ${key} ${workload.address} ${workload.port}`,
    ...common,
    type: "clusters",
    name,
    hooked: (definition) => definition.inbound?.cluster,
    make(applied, run) {
      const endpoints = [{ lbEndpoints: [{ endpoint: { address: socketAddress(workload.address, workload.port) } }] }];
      const draft = {
        ...clusterDraft(name, inbound.protocol),
        type: "STATIC" as const,
        loadAssignment: { clusterName: name, endpoints },
      };
      for (const each of applied) run(each, (context) => hooksOf(each)?.cluster?.(draft, full(context, each)));
      return draft;
    },
  };

  const service = tags[LABELS.service];
  // Sent by RDS, like outbound routes, so that editing them drains nothing.
  const routes: Recipe<"routes"> = {
    key: `inbound-routes ${key} ${service}`,
    ...common,
    type: "routes",
    name,
    tags: service === undefined ? undefined : Object.freeze({ [LABELS.service]: service }),
    hooked: (definition) => definition.inbound?.virtualHost ?? definition.inbound?.route,
    make(applied, run) {
      const host = virtualHostDraft(name, name);
      for (const each of applied) run(each, (context) => hooksOf(each)?.virtualHost?.(host, full(context, each)));
      for (const route of host.routes ?? [])
        for (const each of applied) run(each, (context) => hooksOf(each)?.route?.(route, full(context, each)));
      // A caller's proxy sets this for ours alone, and the workload must not pass it on as its own.
      return { name, virtualHosts: [host], requestHeadersToRemove: ["x-kuma-tags"] };
    },
  };

  const listenerRecipe = (protocol: Protocol): ListenerRecipe => ({
    key: `inbound-listener ${cluster.key} ${listen.address} ${JSON.stringify(tags)}`,
    ...common,
    type: "listeners",
    name,
    tags: Object.freeze(Object.assign({}, tags)),
    hooked: (definition) => definition.inbound?.listener ?? (!isHttp(protocol) && guardsRoutes(definition, "inbound")),
    asHttp: () => (isHttp(protocol) ? undefined : { protocol, listener: listenerRecipe("http"), routes }),
    make(applied, run) {
      const listener = listenerDraft(name, listen, "INBOUND", protocol, name);
      if (inbound.tls !== "off") secureListener(scope, listener, inbound.tls, protocol);
      for (const each of applied) run(each, (context) => hooksOf(each)?.listener?.(listener, full(context, each)));
      return listener;
    },
    needs: (listener) => (listener.routes.includes(name) ? [routes, cluster] : [cluster]),
  });
  return listenerRecipe(inbound.protocol);
}
