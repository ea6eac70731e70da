import { definePolicy, httpManagers, type Finished, type Listener } from "../../policy/index.ts";
import { conf as schema, type Entry, type Value } from "./conf.ts";
import { foldThresholds, INLINE_ROUTES, patch } from "./patch.ts";

type Filter = Value<"networkFilter" | "httpFilter">;
type FilterModification = NonNullable<Entry["networkFilter" | "httpFilter"]>;

/** These end a chain, and Envoy rejects a filter that comes after one. */
const isTerminal = (filter: Filter | undefined) =>
  /\.(Router|(Tcp|Redis|Thrift|Dubbo)Proxy|HttpConnectionManager|Echo|direct_response\.v3\.Config)$/.test(
    filter?.typedConfig?.["@type"] ?? "",
  );

/** Its name, and the one that it has in Kuma's tag dialect. */
function namesOf(finished: Finished): (string | undefined)[] {
  if (finished.type === "endpoints") return [];
  const { type, direction, value } = finished;
  if (type === "listener" && direction) {
    const { address = "", portValue } = value.address?.socketAddress ?? {};
    return [value.name, `${direction}:${address.includes(":") ? `[${address}]` : address}:${portValue}`];
  }
  const service = finished.tags?.["kuma.io/service"];
  if (type === "routes" && service) return [value.name, `${direction}:${service}`];
  if (type !== "cluster" || direction !== "inbound") return [value.name];
  const workload = value.loadAssignment?.endpoints?.[0]?.lbEndpoints?.[0]?.endpoint?.address?.socketAddress;
  return [value.name, `localhost:${workload?.portValue}`];
}

/** As in Kuma, a patch for every inbound or outbound leaves the capture listeners and their clusters alone. */
const originOf = (finished: Finished) =>
  /^(in|out)bound:passthrough:/.test(namesOf(finished)[0] ?? "") ? "transparent" : finished.direction;

function matches(finished: Finished, origin?: string, name?: string, tags: Record<string, string> = {}): boolean {
  return (
    (origin === undefined || origin === originOf(finished)) &&
    (name === undefined || namesOf(finished).includes(name)) &&
    Object.entries(tags).every(([key, value]) => finished.tags?.[key] === value)
  );
}

function modifiedChain<Item extends Filter>(
  subject: "networkFilter" | "httpFilter",
  chain: Item[],
  modification: FilterModification,
): Item[] {
  const { operation, match, value } = modification;
  const named = (filter: Item) => match?.name === undefined || filter.name === match.name;
  if (operation === "Remove") return chain.filter((filter) => !named(filter));
  if (operation === "Patch") {
    for (const filter of chain.filter(named)) patch(subject, filter, modification);
    return chain;
  }
  const found = chain.findIndex(named);
  if (found === -1 && (operation === "AddBefore" || operation === "AddAfter")) return chain;
  const end = chain.length - Number(isTerminal(chain.at(-1)));
  const index = { AddFirst: 0, AddLast: end, AddBefore: found, AddAfter: found + 1 }[operation];
  return chain.toSpliced(index, 0, structuredClone(value) as Item);
}

const chainsOf = ({ filterChains = [], defaultFilterChain }: Listener) =>
  defaultFilterChain ? [...filterChains, defaultFilterChain] : filterChains;

function modifyFilters(finished: Finished & { type: "listener" }, { networkFilter, httpFilter }: Entry): void {
  const { origin, listenerName, listenerTags } = (networkFilter ?? httpFilter)?.match ?? {};
  if (!matches(finished, origin, listenerName, listenerTags)) return;
  if (networkFilter)
    for (const chain of chainsOf(finished.value))
      chain.filters = modifiedChain("networkFilter", chain.filters ?? [], networkFilter);
  if (httpFilter)
    for (const manager of httpManagers(finished.value))
      manager.httpFilters = modifiedChain("httpFilter", manager.httpFilters ?? [], httpFilter);
}

function modifyHosts(finished: Finished & { type: "routes" }, modification: NonNullable<Entry["virtualHost"]>): void {
  const { operation, match, value } = modification;
  if (!matches(finished, match?.origin, match?.routeConfigurationName)) return;
  const hosts = finished.value.virtualHosts ?? [];
  // Kuma names the generated host for its service.
  const wanted = [match?.name, match?.name === finished.tags?.["kuma.io/service"] && finished.value.name];
  const named = hosts.filter(({ name }) => match?.name === undefined || wanted.includes(name));
  if (operation === "Patch") for (const host of named) patch("virtualHost", host, modification);
  else if (operation === "Remove") finished.value.virtualHosts = hosts.filter((host) => !named.includes(host));
  else if (value) finished.value.virtualHosts = [...hosts, structuredClone(value)];
}

/** Returns whether the resource is to be removed. */
function modify(finished: Finished, entry: Entry): boolean {
  const { cluster, listener, virtualHost } = entry;
  if (finished.type === "routes" && virtualHost) modifyHosts(finished, virtualHost);
  if (finished.type === "listener") modifyFilters(finished, entry);
  const whole = finished.type === "cluster" ? cluster : finished.type === "listener" ? listener : undefined;
  if (!whole || !matches(finished, whole.match?.origin, whole.match?.name, listener?.match?.tags)) return false;
  if (whole.operation !== "Patch") return whole.operation === "Remove";
  if (finished.type === "listener" && listener) patch("listener", finished.value, listener);
  if (finished.type === "cluster" && cluster) {
    patch("cluster", finished.value, cluster);
    if (cluster.value?.circuitBreakers) foldThresholds(finished.value);
  }
  return false;
}

/** Throws for what Envoy is sure to reject, although the protos' rules allow it. */
function checkResult(finished: Finished): void {
  if (finished.type === "routes") {
    const domains = (finished.value.virtualHosts ?? []).flatMap((host) => host.domains ?? []);
    const twice = domains.find((domain, index) => domains.indexOf(domain) !== index);
    if (twice !== undefined) throw new Error(`the domain ${JSON.stringify(twice)} would be listed twice`);
  }
  if (finished.type !== "listener") return;
  if (httpManagers(finished.value).some(({ rds, routeConfig }) => rds && routeConfig)) throw new Error(INLINE_ROUTES);
  const chains = [
    ...chainsOf(finished.value).map(({ filters }) => filters),
    ...httpManagers(finished.value).map(({ httpFilters }) => httpFilters),
  ];
  const early = chains.flatMap((filters: Filter[] = []) => filters.slice(0, -1)).find(isTerminal);
  if (early) throw new Error(`a filter would come after ${early.name}, which must be last (use AddBefore)`);
}

/** The last of each name, since a later one replaces an earlier. */
function added<Item extends { name?: string }>(
  modifications: ({ operation: string; value: Item | undefined } | undefined)[],
): Item[] {
  const values = modifications.flatMap((each) => (each?.operation === "Add" && each.value ? [each.value] : []));
  return [...new Map(values.map((value) => [value.name, value])).values()];
}

export default definePolicy({
  kind: "MeshProxyPatch",
  shortName: "mpp",
  conf: schema,
  after: ["MeshTrace"],
  proxy: {
    finishes: ["cluster", "listener", "routes"],

    resources: ({ conf: { appendModifications: entries = [] } }) => ({
      clusters: added(entries.map(({ cluster }) => cluster)),
      listeners: added(entries.map(({ listener }) => listener)),
    }),

    finish(finished, { conf: { appendModifications: entries = [] }, remove, warn }) {
      const { type, direction, value } = finished;
      // A resource that this policy adds is not there yet for the modifications before its Add.
      const addedAt = entries.findLastIndex((entry) => {
        const whole = (type === "cluster" || type === "listener") && !direction ? entry[type] : undefined;
        return whole?.operation === "Add" && "name" in value && whole.value?.name === value.name;
      });
      for (const entry of entries.slice(addedAt + 1)) if (modify(finished, entry)) return remove();
      checkResult(finished);
      if (type !== "listener" || addedAt === -1 || value.address?.socketAddress?.protocol === "UDP") return;
      if (chainsOf(value).length > 0) return;
      warn(`the added listener ${JSON.stringify(value.name)} has no filter chain, so it is left out; add filterChains`);
      remove();
    },
  },
});
