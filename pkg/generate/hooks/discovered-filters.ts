// Takes filters' configurations out of a finished listener, to be sent as extension configs (ECDS). It happens after
// the last hook, so that plugins and patches find every filter whole, under its usual name.
import { adsSource, HTTP_MANAGER, httpManagers, typed, unpacked } from "../../envoy/builders.ts";
import { contentHash } from "../../envoy/resource.ts";
import type { Any, HttpFilter, Listener } from "../../envoy/types.ts";
import { isObject } from "../../util/plain.ts";
import type { ResourceBuilder } from "../resources/builder.ts";
import { secretsIn } from "./policy-secrets.ts";

type Filter = Pick<HttpFilter, "name" | "typedConfig" | "configDiscovery">;

/** It has no policy that allows, so it refuses every request. */
const DENY_ALL = typed("envoy.extensions.filters.http.rbac.v3.RBAC", { rules: {} });

const networkFilters = ({ filterChains = [], defaultFilterChain }: Listener): Filter[] =>
  [...filterChains, defaultFilterChain].flatMap((chain) => chain?.filters ?? []);

const httpFilters = (listener: Listener): Filter[] => httpManagers(listener).flatMap((each) => each.httpFilters ?? []);

/** Envoy goes by the type inside a TypedStruct. */
const typeOf = (config: Any): string =>
  config["@type"].endsWith(".TypedStruct") ? String(config.typeUrl ?? config.type_url) : config["@type"];

function configBuilder(name: string, text: string, secrets: readonly string[], closes: boolean): ResourceBuilder {
  return {
    key: `extension-config ${name} ${closes} ${contentHash(text + secrets.join())}`,
    type: "extensionConfigs",
    name,
    secrets,
    ifRejected: closes ? { name, typedConfig: DENY_ALL } : undefined,
    make: () => ({ name, typedConfig: JSON.parse(text) }),
  };
}

/** Has routes refuse settings for these filters. Envoy would look for those under the new name, and so ignore them. */
export function withoutSettingsFor(filters: readonly string[], need: ResourceBuilder): ResourceBuilder {
  if (filters.length === 0 || need.type !== "routes") return need;
  return { ...need, key: `${need.key} ${JSON.stringify(filters)}`, renamedFilters: filters };
}

/** Throws if the routes have settings for one of the filters. */
export function checkRouteSettings(routes: unknown, renamed: readonly string[]): void {
  if (typeof routes !== "object" || routes === null) return;
  const settings = isObject(routes) && (routes.typedPerFilterConfig ?? routes.typed_per_filter_config);
  const name = isObject(settings) && renamed.find((each) => settings[each]);
  if (name)
    throw new TypeError(
      `typedPerFilterConfig cannot reach the filter ${JSON.stringify(name)}, which discoverFilter renames (use only one of the two)`,
    );
  for (const inner of Object.values(routes)) checkRouteSettings(inner, renamed);
}

export const hasFilter = (listener: Listener, names: readonly string[]): boolean =>
  [...networkFilters(listener), ...httpFilters(listener)].some(({ name = "" }) => names.includes(name));

interface Options {
  /** The names that hooks gave to `discoverFilter`. */
  readonly wanted: readonly string[];
  readonly secrets: readonly string[];
  /** The listener as it would be without its guards, if it has any. */
  readonly unguarded: Listener | undefined;
}

interface Discovered {
  readonly listener: Listener;
  readonly configs: readonly ResourceBuilder[];
  /** The former names of the HTTP filters among them. */
  readonly renamed: readonly string[];
}

export function discoverFilters(builder: ResourceBuilder, draft: Listener, options: Options): Discovered {
  const { wanted, secrets, unguarded } = options;
  // Parts of a draft may be frozen, or shared between its chains.
  const listener: Listener = JSON.parse(JSON.stringify(draft));
  const [http, configs, renamed] = [httpFilters(listener), new Map<string, ResourceBuilder>(), new Set<string>()];
  const withoutGuards =
    unguarded && [...networkFilters(unguarded), ...httpFilters(unguarded)].map((f) => JSON.stringify(f));
  const variants = new Map<string, string[]>();
  for (const filter of [...networkFilters(listener), ...http]) {
    const { name: usualName = "", typedConfig } = filter;
    if (!typedConfig || !wanted.includes(usualName)) continue;
    const isHttp = http.includes(filter);
    const guards = withoutGuards !== undefined && !withoutGuards.includes(JSON.stringify(filter));
    // An open connection keeps the network filters that it began with, and the list of HTTP filters in its manager.
    // Only a drain makes it answer to a guard's new decision.
    if (!isHttp && (guards || unpacked(HTTP_MANAGER, typedConfig))) continue;
    if (isHttp) {
      renamed.add(usualName);
      for (const manager of httpManagers(listener)) checkRouteSettings(manager.routeConfig, [usualName]);
    }
    const typeUrls = [...new Set([typeOf(typedConfig), ...(guards ? [DENY_ALL["@type"]] : [])])];
    // A draining listener still takes what is sent under its names, so whatever it could not take gets another name.
    const role = JSON.stringify([usualName, typeUrls, builder.destination?.cluster, builder.addedBy]);
    const [text, seen] = [JSON.stringify(typedConfig), variants.get(role) ?? []];
    // Chains whose configurations are equal share one.
    if (!seen.includes(text)) variants.set(role, seen).get(role)?.push(text);
    const name = `${usualName}~${contentHash(role + seen.indexOf(text)).slice(0, 8)}~${listener.name}`;
    configs.set(name, configBuilder(name, text, secretsIn(text, secrets), guards));
    // With no timeout and no default, the listener takes no traffic until it has the configuration.
    const configDiscovery = { configSource: { ...adsSource(), initialFetchTimeout: "0s" as const }, typeUrls };
    Object.assign(filter, { name, typedConfig: undefined, configDiscovery });
  }
  return { listener, configs: [...configs.values()], renamed: [...renamed] };
}

/** Undoes `discoverFilters`, for people to read, in each filter whose configuration `configOf` gives. */
export function withFiltersWhole(served: Listener, configOf: (name: string) => Any | undefined): Listener {
  const listener = structuredClone(served);
  for (const filter of [...networkFilters(listener), ...httpFilters(listener)]) {
    const typedConfig = filter.configDiscovery && configOf(filter.name ?? "");
    if (!typedConfig) continue;
    delete filter.configDiscovery;
    Object.assign(filter, { name: filter.name?.replace(/~[\da-f]{8}~.*/s, ""), typedConfig });
  }
  return listener;
}
