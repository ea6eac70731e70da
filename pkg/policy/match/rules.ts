// From the policies that select a proxy to the configuration for one destination, inbound or proxy.
import { legacyName } from "../../context/destinations.ts";
import type { ResolvedDestination, Service } from "../../context/types.ts";
import { contentHash } from "../../envoy/resource.ts";
import { refersTo, type TargetRef } from "../../model/references.ts";
import { displayName, hasLabels, kri, LABELS } from "../../model/resource.ts";
import { append } from "../../util/lists.ts";
import { deepFrozen } from "../../util/plain.ts";
import type { SideName } from "../define.ts";
import type { Entry, InboundEntry, Origin } from "../hooks.ts";
import type { Policy } from "../kind.ts";
import type { Plugin } from "../registry.ts";
import { mergeConfs } from "./merge.ts";
import { compareRank, KIND_STRENGTH, wantedTags, weakestFirst } from "./select.ts";

export interface PolicyEntry extends Entry<unknown> {
  readonly origin: Origin;
  readonly policy: Policy;
  /** Its place among the set's entries, weakest first. */
  readonly position: number;
}

interface ToEntry extends PolicyEntry {
  readonly targetRef: TargetRef;
  /** Set if it is only for the routes that come from some MeshHTTPRoutes. */
  readonly routeRef: TargetRef | undefined;
}

/** An entry of a policy, or the plugin's defaults. */
export type Layer = PolicyEntry | { readonly conf: unknown; readonly origin: undefined };

export interface Merged {
  readonly conf: unknown;
  /** Equal for equal configurations, whichever policies they came from. */
  readonly hash: string;
  /** Weakest first, without the defaults. */
  readonly entries: readonly PolicyEntry[];
  /** The same with the defaults. */
  readonly layers: readonly Layer[];
  /** The plugin's own `merge` threw this. */
  readonly error?: unknown;
  /** What hooks other than the routes' get, if that is less. */
  readonly beyondRoutes?: Merged | undefined;
}

/** What an outbound entry is matched against. */
export interface Target extends Pick<ResolvedDestination, "port" | "portName" | "subset"> {
  readonly service: Pick<Service, "kind" | "name" | "labels">;
}

/** Whether a `to` entry's reference covers the destination. */
export function coversTarget(ref: TargetRef, policy: Policy, { service, port, portName, subset }: Target): boolean {
  if (ref.kind === "Mesh") return true;
  if (ref.kind === "MeshSubset" || ref.kind === "MeshServiceSubset")
    return hasLabels({ ...subset, [LABELS.service]: service.name }, wantedTags(ref));
  if (ref.kind !== (service.kind === "Tag" ? "MeshService" : service.kind)) return false;
  const legacy = service.kind === "MeshService" ? legacyName(ref.name) : undefined;
  if (legacy?.port === port && refersTo({ ...ref, ...legacy }, policy, service)) return true;
  const inSection = ref.sectionName === undefined || ref.sectionName === portName || ref.sectionName === String(port);
  return inSection && refersTo(ref, policy, service);
}

const entryStrength = ({ targetRef: ref }: ToEntry) =>
  2 * KIND_STRENGTH[ref.kind] +
  Number(ref.kind === "MeshService" && (ref.sectionName !== undefined || legacyName(ref.name) !== undefined));

/** The order of entries for a service that is a resource. For a tagged one, the entry's kind does not count. */
export const byResourceOrder = (a: ToEntry, b: ToEntry): number =>
  compareRank(a.policy, b.policy) || entryStrength(a) - entryStrength(b) || a.position - b.position;

const matchOrder = ({ match }: InboundEntry<unknown>) =>
  match.spiffeID ? (match.spiffeID.type === "Exact" ? 0 : 1) : match.sni ? 2 : 3;

/** Merges layers, given weakest first, as the plugin wants them merged. */
export function mergeLayers({ definition }: Plugin, side: SideName, layers: readonly Layer[]): Merged {
  const entries = layers.filter((layer) => layer.origin !== undefined);
  const all = layers.map(({ conf, origin }) => ({ conf, origin }));
  try {
    const merge = definition[side]?.merge;
    const narrow = side === "outbound" ? definition.outbound?.beyondRoutes : undefined;
    const hashed = (conf: unknown) => ({
      conf: deepFrozen(conf),
      entries,
      layers,
      hash: contentHash(JSON.stringify(conf) ?? ""),
    });
    const whole = hashed(merge ? merge(all) : mergeConfs(all.map((entry) => entry.conf)));
    return { beyondRoutes: narrow && hashed(narrow(whole.conf)), ...whole };
  } catch (error) {
    return { conf: undefined, entries, layers, hash: `failed ${String(error)}`, error };
  }
}

/** The entries that have one of its names, or no name. */
const entriesNear = (byName: ReadonlyMap<string | undefined, ToEntry[]>, named: Pick<Service, "name" | "labels">) => [
  ...new Set([undefined, named.name, displayName(named)].flatMap((name) => byName.get(name) ?? [])),
];

/** One kind's policies that select a proxy. Proxies that the same policies select share one, and so share its merges. */
export class PolicySet {
  readonly plugin: Plugin;
  /** Weakest first. */
  readonly policies: readonly Policy[];
  readonly to: readonly ToEntry[];
  readonly #withDefaults: boolean | "fallback";
  /** So that a mesh with a route for every service does not try each route on each service. */
  readonly #byName = new Map<string | undefined, ToEntry[]>();
  readonly #byRouteName = new Map<string | undefined, ToEntry[]>();
  readonly #merges = new Map<string, Merged | undefined>();

  constructor(plugin: Plugin, policies: readonly Policy[], withDefaults: boolean | "fallback") {
    this.plugin = plugin;
    this.policies = weakestFirst(policies);
    this.#withDefaults = withDefaults;
    this.to = this.#entries((spec) => spec.to).map(({ written: { targetRef }, ...entry }): ToEntry => {
      const top = entry.policy.spec.targetRef;
      return { ...entry, targetRef, routeRef: [targetRef, top].find((ref) => ref?.kind === "MeshHTTPRoute") };
    });
    for (const entry of this.to) {
      const { name } = entry.targetRef;
      const index = entry.routeRef ? this.#byRouteName : this.#byName;
      for (const key of entry.routeRef ? [entry.routeRef.name] : new Set([name, legacyName(name)?.name ?? name]))
        append(index, key, entry);
    }
  }

  /** The entries for a destination, weakest first. */
  outboundEntries(target: Target): ToEntry[] {
    const { service } = target;
    const entries = entriesNear(this.#byName, service).filter((entry) =>
      coversTarget(entry.targetRef, entry.policy, target),
    );
    return entries.toSorted(service.kind === "Tag" ? (a, b) => a.position - b.position : byResourceOrder);
  }

  /** The entries aimed at the routes of one route policy. Merge them after the destination's. */
  routeEntries(target: Target, route: Policy): ToEntry[] {
    const entries = entriesNear(this.#byRouteName, route).filter(
      ({ routeRef, targetRef, policy }) =>
        routeRef?.kind === route.kind &&
        refersTo(routeRef, policy, route) &&
        (targetRef === routeRef || coversTarget(targetRef, policy, target)),
    );
    return entries.toSorted((a, b) => a.position - b.position);
  }

  /** One entry for each match, from `rules` and `from`. */
  inboundEntries(): (PolicyEntry & InboundEntry<unknown>)[] {
    const entries = this.#entries<{
      targetRef?: TargetRef;
      matches?: readonly InboundEntry<unknown>["match"][] | undefined;
      default?: unknown;
    }>((spec) => (spec.rules?.length ? spec.rules : spec.from));
    return entries
      .flatMap(({ written: { targetRef, matches }, ...entry }): (PolicyEntry & InboundEntry<unknown>)[] => {
        if (targetRef)
          return [{ ...entry, list: "from", match: targetRef.kind === "Mesh" ? {} : { tags: wantedTags(targetRef) } }];
        return (matches?.length ? matches : [{}]).map((match) => ({ ...entry, list: "rules", match }));
      })
      .toSorted((a, b) => matchOrder(a) - matchOrder(b));
  }

  proxyEntries(): PolicyEntry[] {
    return this.#entries((spec) => (spec.default === undefined ? [] : [spec]));
  }

  /** The entries merged over the plugin's defaults. Nothing if there are neither, unless `always`. */
  merged(side: SideName, entries: readonly PolicyEntry[], always = false): Merged | undefined {
    const key = `${side}${always} ${entries.map(({ position }) => position).join()}`;
    if (!this.#merges.has(key)) {
      // A route's entries follow its destination's, but do not beat those of a policy that outranks theirs.
      const ranked = side === "outbound" ? entries.toSorted((a, b) => compareRank(a.policy, b.policy)) : entries;
      const defaults = this.#defaults(side);
      const layers = defaults === undefined ? ranked : [{ conf: defaults, origin: undefined }, ...ranked];
      this.#merges.set(key, layers.length > 0 || always ? mergeLayers(this.plugin, side, layers) : undefined);
    }
    return this.#merges.get(key);
  }

  #defaults(side: SideName): unknown {
    if (this.#withDefaults === "fallback") return this.plugin.definition[side]?.fallback;
    return this.#withDefaults ? this.plugin.defaults[side] : undefined;
  }

  #entries<Written extends { default?: unknown }>(
    list: (spec: Policy["spec"]) => readonly Written[] | undefined,
  ): (PolicyEntry & { written: Written })[] {
    let position = 0;
    return this.policies.flatMap((policy) => {
      const { kind, name, labels } = policy;
      return (list(policy.spec) ?? []).map((written, index) => {
        const origin = Object.freeze({ kind, name, labels, kri: kri(this.plugin.shortName, policy), index });
        return { written, conf: written.default, origin, policy, position: position++ };
      });
    });
  }
}
