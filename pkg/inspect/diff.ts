// Which proxies a change of resources reaches, and how their configuration differs.
import { isDeepStrictEqual } from "node:util";
import { Draft } from "../context/draft.ts";
import { meshState, resourceOf, resourcesOf, type Snapshot } from "../context/state.ts";
import { rowsBetween } from "../context/tracking.ts";
import type { Codec } from "../envoy/codec.ts";
import { decodedResource, valueBytes, type EncodedResource } from "../envoy/resource.ts";
import {
  MESSAGE_NAMES,
  RESOURCE_TYPES,
  type Listener,
  type ResourceType,
  type TypedExtensionConfig,
} from "../envoy/types.ts";
import { withFiltersWhole } from "../generate/hooks/discovered-filters.ts";
import { compareText, fieldName, sortedDiagnostics, type Diagnostic } from "../model/diagnostic.ts";
import { AUTHORITY } from "../model/kinds/identity.ts";
import { runInSlices } from "../util/steps.ts";
import type { Resources } from "../xds/resource-set.ts";
import { fieldChanges } from "./field-changes.ts";
import type { Inspected } from "./render.ts";

/** One way in which resources differ, with all the resources and proxies that differ in just that way. */
export interface Difference {
  type: ResourceType;
  change: "added" | "removed" | "changed";
  /** Whose open connections Envoy drains, and then closes. */
  drains: "listener" | "filter-chain" | null;
  resources: string[];
  proxies: string[];
  /** For what is added or removed, one entry with an empty `field` and the whole resource. */
  fields: { field: string; from?: unknown; to?: unknown }[];
}

export interface ConfigDiff {
  /** The resources of a proxy that is added or removed are not among the differences. */
  proxies: { added: string[]; removed: string[]; changed: string[]; unchanged: number };
  /** Those that drain come first, and then those that reach the most proxies. */
  differences: Difference[];
}

/** Envoy keeps a connection if its filter chain is still there, and nothing changed outside the chains. */
function drained(from: Listener, to: Listener | undefined): Difference["drains"] {
  const outside = ({ filterChains: _, defaultFilterChain: __, filterChainMatcher: ___, ...rest }: Listener) => rest;
  if (!to?.filterChains?.length || !isDeepStrictEqual(outside(from), outside(to))) return "listener";
  const kept =
    (from.filterChains ?? []).every((chain) => to.filterChains?.some((other) => isDeepStrictEqual(chain, other))) &&
    (!from.defaultFilterChain || isDeepStrictEqual(from.defaultFilterChain, to.defaultFilterChain));
  return kept ? null : "filter-chain";
}

type Shape = Omit<Difference, "resources" | "proxies">;

/** One side's version of a resource, with the extension configs that it names and that the other side lacks. */
interface Version {
  readonly resource: EncodedResource | undefined;
  readonly configs: readonly EncodedResource[];
}

function versionOf(type: ResourceType, name: string, side: Resources, other: Resources): Version {
  const resource = side[type].get(name);
  const names = resource?.extensionConfigs?.filter((each) => !other.extensionConfigs.has(each)) ?? [];
  return { resource, configs: names.flatMap((each) => side.extensionConfigs.get(each) ?? []) };
}

/** A filter that moves into an extension config, or back, is put in its listener, where its fields can be compared. */
function decodedVersion({ resource, configs }: Version, decode: (resource: EncodedResource) => object) {
  const sent = resource && decode(resource);
  if (!sent || configs.length === 0) return { sent, whole: sent };
  const decoded: TypedExtensionConfig[] = configs.map(decode);
  return { sent, whole: withFiltersWhole(sent, (name) => decoded.find((each) => each.name === name)?.typedConfig) };
}

function shapeOf(codec: Codec, type: ResourceType, before: Version, after: Version): Shape {
  // They are compared with the data of Secrets in them, since a change to that drains a listener like any other.
  const withData = (each: EncodedResource): object => codec.decode(MESSAGE_NAMES[each.type], valueBytes(each));
  const [old, now] = [decodedVersion(before, withData), decodedVersion(after, withData)];
  // If the move is all that happens, that is what to show.
  const form = isDeepStrictEqual(old.whole, now.whole) ? "sent" : "whole";
  const [from, to] = [old[form], now[form]];
  const redact = (message: object) => {
    const version = message === from ? before : after;
    const hasData = [version.resource, ...version.configs].some((each) => each?.confidential);
    const shown = hasData ? decodedVersion(version, (each) => decodedResource(codec, each.type, each))[form] : message;
    return codec.redacted(MESSAGE_NAMES[type], shown ?? {});
  };
  const whole = () => ({ path: [], ...(from && { from: redact(from) }), ...(to && { to: redact(to) }) });
  const changes = from && to ? fieldChanges(from, to, redact) : [whole()];
  return {
    type,
    change: from && to ? "changed" : to ? "added" : "removed",
    drains: type === "listeners" && old.sent ? drained(old.sent, now.sent) : null,
    fields: changes.map(({ path, ...values }) => ({ field: fieldName(path), ...values })),
  };
}

const inReportOrder = (a: Difference, b: Difference) =>
  Number(b.drains !== null) - Number(a.drains !== null) ||
  b.proxies.length - a.proxies.length ||
  RESOURCE_TYPES.indexOf(a.type) - RESOURCE_TYPES.indexOf(b.type) ||
  compareText(a.resources[0] ?? "", b.resources[0] ?? "") ||
  compareText(a.proxies[0] ?? "", b.proxies[0] ?? "");

/** The `to` side's snapshot with the other's generated CAs, since two loads of one mesh each make their own. */
function withSameAuthorities(from: Snapshot, to: Snapshot): Snapshot {
  return to.map((state, mesh) => {
    const draft = new Draft(state, () => {});
    for (const { name } of resourcesOf(state, AUTHORITY)) {
      const earlier = resourceOf(meshState(from, mesh), AUTHORITY, name);
      if (earlier) draft.set("resources", `${AUTHORITY.name}/${name}`, earlier);
    }
    return draft.finished();
  });
}

type Group = { shape: Shape; resources: Set<string>; proxies: Set<string> };

/**
 * Opens every proxy on the first snapshot, and then takes them to the second as a running control plane would. So only
 * what the change reaches is built twice, and each pair of versions that differ is decoded once.
 */
export async function configDiff(
  from: Inspected,
  to: Inspected,
): Promise<{ diff: ConfigDiff; diagnostics: Record<"from" | "to", Diagnostic[]> }> {
  const [fromSnapshot, toSnapshot] = [from.store.snapshot, withSameAuthorities(from.store.snapshot, to.store.snapshot)];
  const preview = to.generator.preview(fromSnapshot);
  const ids = [...new Set([...from.store.proxyIds(), ...to.store.proxyIds()])].toSorted();
  const opened = ids.map((id) => preview.open(id, { kind: "envoy" }));
  const side = async ({ store }: Inspected) => {
    await preview.idle();
    const served = opened.map(({ plan, set }) => (plan.withheld === undefined ? set.resources : undefined));
    const checked = await runInSlices(store.checkAll());
    return { served, diagnostics: sortedDiagnostics([...checked, ...store.traced(preview.findings())]) };
  };
  const old = await side(from);
  await preview.advance({ snapshot: toSnapshot, changed: rowsBetween(fromSnapshot, toSnapshot) }, 1);
  const now = await side(to);

  const [byVersions, byShape] = [new Map<string, Group>(), new Map<string, Group>()];
  function groupOf(type: ResourceType, name: string, earlier: Resources, later: Resources): Group {
    const [before, after] = [versionOf(type, name, earlier, later), versionOf(type, name, later, earlier)];
    const all = [before, after].map(({ resource, configs }) => [resource, ...configs].map((each) => each?.version));
    const versions = `${type} ${all.join(" ")}`;
    let group = byVersions.get(versions);
    if (!group) {
      const shape = shapeOf(preview.environment.codec, type, before, after);
      const key = JSON.stringify(shape);
      group = byShape.get(key) ?? { shape, resources: new Set(), proxies: new Set() };
      byShape.set(key, group);
      byVersions.set(versions, group);
    }
    group.resources.add(name);
    return group;
  }

  // Proxies whose differences are all in a shared layer get the same list of names.
  const byNames = new Map<readonly string[], Set<Group>>();
  const groupsBetween = (type: ResourceType, before: Resources, after: Resources) => {
    const names = after[type].changedSince(before[type]);
    // An extension config comes and goes only with a change of its listener, which shows it.
    const isListed = (name: string) => type !== "extensionConfigs" || (before[type].has(name) && after[type].has(name));
    if (!byNames.has(names))
      byNames.set(names, new Set(names.filter(isListed).map((name) => groupOf(type, name, before, after))));
    return [...byNames.get(names)!];
  };

  const proxies: ConfigDiff["proxies"] = { added: [], removed: [], changed: [], unchanged: 0 };
  for (const [index, id] of ids.entries()) {
    const [before, after] = [old.served[index], now.served[index]];
    if (!before || !after) {
      if (before ?? after) proxies[after ? "added" : "removed"].push(id);
      continue;
    }
    const groups = RESOURCE_TYPES.flatMap((type) => groupsBetween(type, before, after));
    for (const group of groups) group.proxies.add(id);
    if (groups.length > 0) proxies.changed.push(id);
    else proxies.unchanged++;
  }

  const differences = Array.from(byShape.values(), ({ shape: { fields, ...kind }, ...reach }) => ({
    ...kind,
    resources: [...reach.resources].toSorted(),
    proxies: [...reach.proxies],
    fields,
  }));
  return {
    diff: { proxies, differences: differences.toSorted(inReportOrder) },
    diagnostics: { from: old.diagnostics, to: now.diagnostics },
  };
}
