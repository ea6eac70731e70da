// Asks a `PolicySet` the questions that Kuma's rule tables answer.
import { createHash } from "node:crypto";
import { SnapshotBuilder } from "../../../pkg/context/snapshot.ts";
import { hasLabels, kri, LABELS } from "../../../pkg/model/resource.ts";
import { PolicySet } from "../../../pkg/policy/match/rules.ts";
import { wantedTags } from "../../../pkg/policy/match/select.ts";
import { runAtOnce } from "../../../pkg/util/steps.ts";
import { assertAlike, assertTable, deepEntries } from "./compare.ts";
import { pluginFor } from "./files.ts";

export const ROUTE = "MeshHTTPRoute";
const RULE_HASH = "__rule-matches-hash__";
const FROM_COUNTS_AS_RULES = new Set([
  "MeshAccessLog",
  "MeshCircuitBreaker",
  "MeshRateLimit",
  "MeshTLS",
  "MeshTimeout",
]);

export const setOf = (kind: string, policies) => new PolicySet(pluginFor(kind), policies, false);

/** The merged configuration, without the notes on origins that a plugin's own merge adds for its hooks. */
export function mergedConf(set: PolicySet, side, entries) {
  const merged = set.merged(side, entries);
  if (merged?.error) throw merged.error;
  if (!set.plugin.definition[side].merge) return merged?.conf;
  const written = new Set(entries.flatMap(({ conf }) => deepEntries(conf).map(([key]) => key)));
  const kept = (key: string, value) => (/^\d*$/.test(key) || written.has(key) ? value : undefined);
  return merged && JSON.parse(JSON.stringify(merged.conf, kept));
}

const ourOrigin = ({ origin }) => `${origin.name}[${origin.index}]`;
const theirOrigin = ({ Resource, RuleIndex }) => `${Resource.name ?? Resource.Name}[${RuleIndex}]`;

export function assertInboundRules(set: PolicySet, expected, what: string): void {
  const entries = set
    .inboundEntries()
    .filter(({ list }) => list === "rules" || FROM_COUNTS_AS_RULES.has(set.plugin.kind.name));
  assertAlike(
    entries.map((entry) => ({ conf: entry.conf, match: entry.match, origin: ourOrigin(entry) })),
    expected?.map(({ conf, match, origin }) => ({ conf, match, origin: theirOrigin(origin) })),
    what,
  );
}

export function assertFromRules(set: PolicySet, expected, what: string): void {
  const entries = set.inboundEntries().filter(({ list }) => list === "from");
  const lookUp = (tags) =>
    mergedConf(
      set,
      "inbound",
      entries.filter(({ match }) => hasLabels(tags, match.tags)),
    );
  const written = entries.flatMap(({ match }) => Object.entries(match.tags ?? {}));
  assertTable(expected, written, lookUp, what);
}

/** Kuma hashes the JSON that Go writes, so the order of fields is that of its structs. */
function ruleHash({ matches }): string {
  const named = (list) => (list?.length ? list.map(({ type, name, value }) => ({ type, name, value })) : undefined);
  const ordered = matches.map(({ path, method, queryParams, headers }) => ({
    path: path && { value: path.value, type: path.type },
    method,
    queryParams: named(queryParams),
    headers: named(headers),
  }));
  return createHash("sha256").update(JSON.stringify(ordered)).digest("base64");
}

export function assertToRules(set: PolicySet, routes, expected): void {
  const routeSet = setOf(ROUTE, routes);
  const lookUp = ({ [LABELS.service]: name = "", [RULE_HASH]: hash, ...subset }) => {
    const target = { service: { kind: "Tag", name, labels: {} }, port: null, portName: undefined, subset };
    const rules = routeSet.merged("outbound", routeSet.outboundEntries(target))?.conf.rules ?? [];
    const origin = rules.find((rule) => ruleHash(rule) === hash)?.origin;
    const route = routes.find((each) => each.name === origin?.name);
    // Kuma's table holds a route's entries only if the policy's top-level reference is to the route.
    const aimed = (route ? set.routeEntries(target, route) : []).filter(({ targetRef }) => targetRef.kind !== ROUTE);
    return mergedConf(set, "outbound", [...set.outboundEntries(target), ...aimed]);
  };
  const written = [
    ...[...set.to, ...routeSet.to].flatMap(({ targetRef }) => Object.entries(wantedTags(targetRef))),
    ...routeSet.to.flatMap(({ conf }) => conf.rules.map((rule) => [RULE_HASH, ruleHash(rule)])),
  ];
  assertTable(expected, written, lookUp, "Rules");
}

/** Kuma keeps a rule for each resource that has entries beyond those of the level above it. */
function resourceEntries(set: PolicySet, resources) {
  const mesh = resources.find(({ kind }) => kind === "Mesh");
  // With no Mesh, Kuma cannot resolve a reference to it.
  const entriesFor = (target) =>
    set.outboundEntries(target).filter(({ targetRef }) => mesh || targetRef.kind !== "Mesh");
  const nowhere = { service: { kind: "MeshService", name: "", labels: {} }, port: null };
  const forMesh = entriesFor(nowhere);
  const levels = mesh ? [{ key: kri("m", { ...mesh, mesh: "" }), entries: forMesh, above: [] }] : [];

  const changes = resources.map((after) => ({ before: undefined, after }));
  for (const state of runAtOnce(new SnapshotBuilder().apply(changes)).snapshot.values()) {
    for (const service of state.tables.services.values()) {
      if (service.kind === "Tag") continue;
      const key = (section) =>
        kri(service.kind === "MeshService" ? "msvc" : "extsvc", { ...service, mesh: state.mesh }, section);
      const forService = entriesFor({ service, port: null });
      levels.push({ key: key(""), entries: forService, above: forMesh });
      for (const { port, name } of service.ports) {
        const entries = entriesFor({ service, port, portName: name });
        levels.push({ key: key(name ?? String(port)), entries, above: forService });
      }
    }
  }
  for (const route of resources.filter(({ kind }) => kind === ROUTE)) {
    const aimed = set.routeEntries(nowhere, route).filter(({ targetRef }) => targetRef.kind === ROUTE);
    levels.push({ key: kri("mhttpr", route), entries: [...forMesh, ...aimed], above: forMesh });
  }
  return levels.filter(({ entries, above }) => entries.length > above.length);
}

export function assertResourceRules(set: PolicySet, resources, expected): void {
  const ours = resourceEntries(set, resources).map(({ key, entries }) => [
    key,
    { conf: [mergedConf(set, "outbound", entries)], origins: set.merged("outbound", entries).entries.map(ourOrigin) },
  ]);
  const theirs = Object.entries(expected ?? {}).map(([key, { Conf, Origin }]) => [
    key,
    { conf: Conf, origins: Origin.map(theirOrigin) },
  ]);
  assertAlike(Object.fromEntries(ours), Object.fromEntries(theirs), "ResourceRules");
}
