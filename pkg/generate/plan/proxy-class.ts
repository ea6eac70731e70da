// A class is all that makes one proxy's resources differ from another's, apart from which ones it has: the policies that
// select it, its zone, and whether it has a certificate. Proxies of one class share everything that is built for it.
import { isDeepStrictEqual } from "node:util";
import { resourcesOf } from "../../context/state.ts";
import { contentHash } from "../../envoy/resource.ts";
import { compareText } from "../../model/diagnostic.ts";
import { dataplaneZone, inboundTags, type Dataplane, type DataplaneInbound } from "../../model/kinds/dataplane.ts";
import type { Sidecar, Workload } from "../../policy/hooks.ts";
import type { Policy } from "../../policy/kind.ts";
import { policiesNear } from "../../policy/match/policy-index.ts";
import { selectionMiss, selectsEveryProxy, wantedTags, type Selector } from "../../policy/match/select.ts";
import type { Plugin } from "../../policy/registry.ts";
import { NONE } from "../../util/lists.ts";
import { once } from "../../util/once.ts";
import { deepFrozen } from "../../util/plain.ts";
import type { Scope } from "../scope.ts";
import type { Client } from "./client.ts";

/** What a plugin's `caller` function made of a proxy's workload. */
export interface CallerData {
  /** Equal for equal data. */
  readonly key: string;
  readonly value?: unknown;
  /** The function failed so. */
  readonly error?: string;
}

export interface ProxyClass {
  readonly key: string;
  readonly client: Client["kind"];
  readonly zone: string | undefined;
  /** It has a certificate. */
  readonly secured: boolean;
  /** The ids of the policies that select it. Those that select every proxy are left out, so they change no class. */
  readonly policies: readonly string[];
  /** In the class of an inbound, those that select that inbound. */
  readonly inboundPolicies?: readonly string[];
  /** By kind, for the plugins that have any. */
  readonly callers: Readonly<Record<string, CallerData>>;
  /** The kinds of the plugins that do not run for it. */
  readonly without: readonly string[];
}

/** For resources that no policy has a say in. */
export const NO_CLASS: ProxyClass = {
  key: "none",
  client: "envoy",
  zone: undefined,
  secured: false,
  policies: NONE,
  callers: {},
  without: NONE,
};

export const policyById = (scope: Scope, id: string): Policy | undefined =>
  (scope.get("resources", id) ?? scope.get("derivedPolicies", id)) as Policy | undefined;

export const ofKind = (ids: readonly string[], { kind }: Plugin): string[] =>
  ids.filter((id) => id.startsWith(kind.name) && id[kind.name.length] === "/");

/** Only the part that selects, so that editing a policy's values has no proxy matched again. */
function selectorOf(scope: Scope, id: string): Selector | undefined {
  const compute = () => {
    const policy = policyById(scope, id);
    return policy && { name: policy.name, labels: policy.labels, spec: { targetRef: policy.spec.targetRef } };
  };
  return scope.cached(`selector ${id}`, compute, isDeepStrictEqual);
}

function selecting(scope: Scope, ids: readonly string[], dataplane: Dataplane, inbound?: DataplaneInbound): string[] {
  return ids.filter((id) => {
    const selector = selectorOf(scope, id);
    return selector && selectionMiss(selector, dataplane, inbound) === undefined;
  });
}

type Facts = Omit<Workload, "namedTags">;

function workloadOf(dataplane: Dataplane, client: Client): Facts {
  const { mesh, name, labels, spec } = dataplane;
  const tags = new Map<string, Set<string>>();
  for (const set of [spec.gatewayTags ?? {}, ...spec.inbounds.map((inbound) => inboundTags(dataplane, inbound))]) {
    for (const [key, value] of Object.entries(set)) tags.set(key, (tags.get(key) ?? new Set<string>()).add(value));
  }
  const sorted = [...tags]
    .toSorted(([a], [b]) => compareText(a, b))
    .map(([key, values]) => [key, [...values].toSorted()]);
  return deepFrozen({
    mesh,
    name,
    labels,
    tags: Object.fromEntries(sorted),
    zone: client.zone ?? dataplaneZone(dataplane),
    unwritableFiles: client.unwritableFiles,
  });
}

export function sidecarOf(dataplane: Dataplane, client: Client): Sidecar {
  const { unwritableFiles: _, ...workload } = workloadOf(dataplane, client);
  const { address, inbounds, outbounds, gatewayTags, capture } = dataplane.spec;
  const ports = inbounds.flatMap(({ transport, port, servicePort = port }) =>
    transport === "TCP" ? [port, servicePort] : [],
  );
  for (const outbound of outbounds) if (outbound.address === address) ports.push(outbound.port);
  if (capture?.inboundPort) ports.push(capture.inboundPort);
  return deepFrozen({ ...workload, address, ports, isGateway: gatewayTags !== undefined, metadata: client.metadata });
}

/** What the mesh's policies of one kind ask about callers. Editing their other values leaves it equal. */
function questions(scope: Scope, { kind, definition }: Plugin) {
  const compute = () => {
    const policies = resourcesOf(scope, kind);
    const keys = policies.flatMap(({ spec: { to = [] } }) =>
      to.flatMap((entry) => definition.outbound?.callerTags?.(entry.default) ?? []),
    );
    const pairs = policies.flatMap(({ spec: { from = [] } }) =>
      from.flatMap(({ targetRef }) => Object.entries(wantedTags(targetRef)).map((pair) => JSON.stringify(pair))),
    );
    return { meshWide: policies.some(selectsEveryProxy), keys: new Set(keys), pairs: new Set(pairs) };
  };
  return scope.cached(`questions ${kind.name}`, compute, isDeepStrictEqual);
}

function callerData(scope: Scope, plugin: Plugin, selected: boolean, facts: () => Facts): CallerData | undefined {
  const { caller, outbound } = plugin.definition;
  try {
    const { meshWide, keys, pairs } = questions(scope, plugin);
    // A plugin with nothing to do for the proxy must not set its class apart.
    if (!selected && !meshWide && !outbound?.everywhere && Object.keys(plugin.defaults).length === 0) return undefined;
    const { labels, tags } = facts();
    const named = [...new Set([...Object.keys(tags), ...Object.keys(labels)])].toSorted().flatMap((key) => {
      const values = (Object.hasOwn(tags, key) ? (tags[key] ?? []) : [labels[key]]).filter(
        (value) => keys.has(key) || pairs.has(JSON.stringify([key, value])),
      );
      return values.length > 0 ? [[key, values]] : [];
    });
    // Through JSON, so that hooks get exactly what the cache key holds.
    const json = JSON.stringify(caller?.(deepFrozen({ namedTags: Object.fromEntries(named), ...facts() })));
    return json === undefined ? undefined : { key: contentHash(json), value: deepFrozen(JSON.parse(json)) };
  } catch (error) {
    return { key: `threw ${String(error)}`, error: String(error) };
  }
}

function interned(
  scope: Scope,
  { client, zone, secured, policies, inboundPolicies, callers, without }: Omit<ProxyClass, "key">,
): ProxyClass {
  const key = contentHash(JSON.stringify([client, zone, secured, policies, inboundPolicies, callers, without]));
  return scope.cached(`class ${key}`, () => ({
    key,
    client,
    zone,
    secured,
    policies,
    inboundPolicies,
    callers,
    without,
  }));
}

export function classOf(scope: Scope, dataplane: Dataplane, client: Client, secured: boolean): ProxyClass {
  const { plugins } = scope.environment.registry;
  const near = policiesNear(scope, dataplane);
  const policies = selecting(
    scope,
    plugins.flatMap((plugin) => ofKind(near, plugin)),
    dataplane,
  );
  const facts = once(() => workloadOf(dataplane, client));
  const callers: Record<string, CallerData> = {};
  for (const plugin of plugins) {
    const data = plugin.definition.caller && callerData(scope, plugin, ofKind(policies, plugin).length > 0, facts);
    if (data) callers[plugin.kind.name] = data;
  }
  const [zone, without] = [client.zone ?? dataplaneZone(dataplane), client.missing ?? NONE];
  return interned(scope, { client: client.kind, zone, secured, policies, callers, without });
}

export function inboundClassOf(
  scope: Scope,
  proxy: ProxyClass,
  dataplane: Dataplane,
  inbound: DataplaneInbound,
): ProxyClass {
  return interned(scope, { ...proxy, inboundPolicies: selecting(scope, proxy.policies, dataplane, inbound) });
}

/** What the class has in common with the rest of its mesh: no policies of its own, and no plugin that tells callers apart. */
export function baseClassOf(scope: Scope, proxy: ProxyClass): ProxyClass {
  const without = [...proxy.without, ...Object.keys(proxy.callers)];
  return interned(scope, { ...proxy, policies: NONE, callers: {}, without });
}
