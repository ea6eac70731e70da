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
import { selectionMiss, selectsEveryProxy, type Selector } from "../policy/select.ts";
import type { Scope } from "./scope.ts";

/** What a connection tells us, beyond which proxy it is. */
export interface Client {
  readonly kind: "envoy" | "grpc";
  /** The zone in its bootstrap. */
  readonly zone?: string | undefined;
  /** The features that it lacks. */
  readonly missing?: readonly string[] | undefined;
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
  /** The plugin's `caller` function failed so. */
  readonly callerError?: string;
}

export interface Profile {
  readonly key: string;
  readonly client: Client["kind"];
  /** One for each plugin, in the registry's order. */
  readonly standings: readonly Standing[];
}

function selectors(scope: Scope, { kind }: Plugin): Selector[] {
  // Only the part that selects, so that editing a policy's values matches nothing again.
  const compute = () =>
    resourcesOf(scope, kind)
      .filter((policy) => !selectsEveryProxy(policy))
      .map(({ name, labels, spec: { targetRef } }) => ({ name, labels, spec: { targetRef } }))
      .toSorted((a, b) => compareText(a.name, b.name));
  return scope.cached(`selectors ${kind.name}`, compute, isDeepStrictEqual);
}

const selecting = (scope: Scope, plugin: Plugin, dataplane: Dataplane, inbound?: DataplaneInbound) =>
  selectors(scope, plugin).flatMap((policy) =>
    selectionMiss(policy, dataplane, inbound) === undefined ? policy.name : [],
  );

export function policySet(scope: Scope, plugin: Plugin, names: readonly string[]): PolicySet {
  const { kind } = plugin;
  return scope.cached(`policies ${kind.name} ${names.join()}`, () => {
    const meshWide = scope.cached(
      `mesh-wide ${kind.name}`,
      () => resourcesOf(scope, kind).filter(selectsEveryProxy),
      sameItems,
    );
    const skipped = resourceOf(scope, MESH, scope.mesh)?.spec.skipCreatingInitialPolicies ?? [];
    const own = names.flatMap((name) => resourceOf(scope, kind, name) ?? []);
    return new PolicySet(plugin, [...meshWide, ...own], !skipped.includes("*") && !skipped.includes(kind.name));
  });
}

const sameItems = <T>(a: readonly T[], b: readonly T[]) =>
  a.length === b.length && new Set([...a, ...b]).size === a.length;

function workloadOf(dataplane: Dataplane, client: Client): Workload {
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
  });
}

function callerData({ definition }: Plugin, workload: () => Workload): Pick<Standing, "caller" | "callerError"> {
  try {
    // Through JSON, so that hooks get exactly what the cache key holds.
    const json = definition.caller && JSON.stringify(definition.caller(workload()));
    return json === undefined ? {} : { caller: deepFrozen(JSON.parse(json)) };
  } catch (error) {
    return { callerError: String(error) };
  }
}

function interned(scope: Scope, client: Client["kind"], standings: Standing[]): Profile {
  const key = contentHash(JSON.stringify([client, standings]));
  return scope.cached(`profile ${key}`, () => ({ key, client, standings }));
}

export function proxyProfile(scope: Scope, dataplane: Dataplane, client: Client): Profile {
  let workload: Workload | undefined;
  const standings = scope.workshop.registry.plugins.map((plugin) => ({
    policies: selecting(scope, plugin, dataplane),
    ...callerData(plugin, () => (workload ??= workloadOf(dataplane, client))),
  }));
  return interned(scope, client.kind, standings);
}

export function inboundProfile(scope: Scope, proxy: Profile, dataplane: Dataplane, inbound: DataplaneInbound): Profile {
  const standings = scope.workshop.registry.plugins.map((plugin, index) => ({
    policies: [],
    ...proxy.standings[index],
    inboundPolicies: plugin.definition.inbound && selecting(scope, plugin, dataplane, inbound),
  }));
  return interned(scope, proxy.client, standings);
}
