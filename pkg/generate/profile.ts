// A profile is all that makes one proxy's configuration differ from another's. Proxies with equal ones share everything.
import { isDeepStrictEqual } from "node:util";
import { resourceOf, resourcesOf } from "../context/state.ts";
import { contentHash } from "../envoy/resource.ts";
import { compareText } from "../model/diagnostic.ts";
import { dataplaneZone, inboundTags, type Dataplane, type DataplaneInbound } from "../model/kinds/dataplane.ts";
import { MESH } from "../model/kinds/mesh.ts";
import { deepFrozen } from "../model/resource.ts";
import type { Workload } from "../policy/hooks.ts";
import type { Plugin } from "../policy/registry.ts";
import { PolicySet } from "../policy/rules.ts";
import { selectionMiss, selectsEveryProxy, wantedTags, type Selector } from "../policy/select.ts";
import { credentialsOf } from "./mutual-tls.ts";
import type { Scope } from "./scope.ts";

/** What a connection tells us, beyond which proxy it is. */
export interface Client {
  readonly kind: "envoy" | "grpc";
  /** The zone in its bootstrap. */
  readonly zone?: string | undefined;
  /** The features that it lacks. */
  readonly missing?: readonly string[] | undefined;
  /** The files that it has said it cannot open. */
  readonly unwritableFiles?: readonly string[] | undefined;
  /** The targets that a gRPC client has asked for, in order. */
  readonly listeners?: readonly string[] | undefined;
}

/** How one plugin applies to a proxy. */
export interface Standing {
  /** The policies that select this proxy, other than those that select all. So a mesh-wide policy changes no profile. */
  readonly policies: readonly string[];
  /** The same for one inbound, in an inbound's profile. */
  readonly inboundPolicies?: readonly string[] | undefined;
  readonly caller?: unknown;
  /** The proxy lacks what the plugin requires. */
  readonly lacking?: boolean | undefined;
  /** The plugin's `caller` function failed so. */
  readonly callerError?: string;
}

export interface Profile {
  readonly key: string;
  readonly client: Client["kind"];
  readonly zone: string | undefined;
  /** It has a certificate. */
  readonly secured?: boolean;
  /** One for each plugin, in the registry's order. */
  readonly standings: readonly Standing[];
}

/** For each plugin, the policies that select only some proxies. */
function selectors(scope: Scope): readonly Selector[][] {
  const ofKind = ({ kind }: Plugin) => {
    // Only the part that selects, so that editing a policy's values matches nothing again.
    const compute = () =>
      resourcesOf(scope, kind)
        .filter((policy) => !selectsEveryProxy(policy))
        .map(({ name, labels, spec: { targetRef } }) => ({ name, labels, spec: { targetRef } }))
        .toSorted((a, b) => compareText(a.name, b.name));
    return scope.cached(`selectors ${kind.name}`, compute, isDeepStrictEqual);
  };
  return scope.cached("selectors", () => scope.workshop.registry.plugins.map(ofKind));
}

const selecting = (among: readonly Selector[] = [], dataplane: Dataplane, inbound?: DataplaneInbound) =>
  among.filter((policy) => selectionMiss(policy, dataplane, inbound) === undefined).map(({ name }) => name);

export function policySet(scope: Scope, plugin: Plugin, names: readonly string[]): PolicySet {
  const { kind } = plugin;
  return scope.cached(`policies ${kind.name} ${names.join()}`, () => {
    const meshWide = scope.cached(
      `mesh-wide ${kind.name}`,
      () => resourcesOf(scope, kind).filter(selectsEveryProxy),
      sameMembers,
    );
    const skipped = resourceOf(scope, MESH, scope.mesh)?.spec.skipCreatingInitialPolicies ?? [];
    const own = names.flatMap((name) => resourceOf(scope, kind, name) ?? []);
    const isSkipped = skipped.includes("*") || skipped.includes(kind.name);
    return new PolicySet(plugin, [...meshWide, ...own], isSkipped ? "fallback" : true);
  });
}

const sameMembers = <T>(a: readonly T[], b: readonly T[]) =>
  a.length === b.length && new Set([...a, ...b]).size === a.length;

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

function callerData(
  scope: Scope,
  plugin: Plugin,
  selected: boolean,
  facts: () => Facts,
): Pick<Standing, "caller" | "callerError"> {
  const { caller, outbound } = plugin.definition;
  if (!caller) return {};
  try {
    const { meshWide, keys, pairs } = questions(scope, plugin);
    // A plugin with nothing to do for the proxy must not set its profile apart.
    if (!selected && !meshWide && !outbound?.everywhere && Object.keys(plugin.defaults).length === 0) return {};
    const { labels, tags } = facts();
    const named = [...new Set([...Object.keys(tags), ...Object.keys(labels)])].toSorted().flatMap((key) => {
      const values = (Object.hasOwn(tags, key) ? (tags[key] ?? []) : [labels[key]]).filter(
        (value) => keys.has(key) || pairs.has(JSON.stringify([key, value])),
      );
      return values.length > 0 ? [[key, values]] : [];
    });
    // Through JSON, so that hooks get exactly what the cache key holds.
    const json = JSON.stringify(caller(deepFrozen({ namedTags: Object.fromEntries(named), ...facts() })));
    return json === undefined ? {} : { caller: deepFrozen(JSON.parse(json)) };
  } catch (error) {
    return { callerError: String(error) };
  }
}

function interned(
  scope: Scope,
  { client, zone, secured }: Omit<Profile, "key" | "standings">,
  standings: Standing[],
): Profile {
  const key = contentHash(JSON.stringify([client, zone, secured, standings]));
  return scope.cached(`profile ${key}`, () => ({ key, client, zone, secured, standings }));
}

export function proxyProfile(scope: Scope, dataplane: Dataplane, client: Client): Profile {
  let workload: Facts | undefined;
  const all = selectors(scope);
  const standings = scope.workshop.registry.plugins.map((plugin, index) => {
    const policies = selecting(all[index], dataplane);
    const facts = () => (workload ??= workloadOf(dataplane, client));
    const lacking = client.missing?.includes(plugin.kind.name) || undefined;
    return { policies, lacking, ...callerData(scope, plugin, policies.length > 0, facts) };
  });
  const secured = client.kind === "envoy" && credentialsOf(scope, dataplane).secrets.length > 0;
  return interned(scope, { client: client.kind, secured, zone: client.zone ?? dataplaneZone(dataplane) }, standings);
}

export function inboundProfile(scope: Scope, proxy: Profile, dataplane: Dataplane, inbound: DataplaneInbound): Profile {
  const all = selectors(scope);
  const standings = scope.workshop.registry.plugins.map((plugin, index) => ({
    policies: [],
    ...proxy.standings[index],
    inboundPolicies: plugin.definition.inbound && selecting(all[index], dataplane, inbound),
  }));
  return interned(scope, proxy, standings);
}
