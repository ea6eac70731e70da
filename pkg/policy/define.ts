import type { z } from "zod";
import { suggestion } from "../model/nearest.ts";
import { isObject } from "../util/plain.ts";
import type { Entry, InboundHooks, OutboundHooks, ProxyHooks, Workload } from "./hooks.ts";

export interface ProxyRequirements {
  /** The oldest Envoy that will do, such as `"1.39.0"`. */
  readonly envoy?: string;
  /** Names of Envoy extensions. */
  readonly extensions?: readonly string[];
}

export interface PolicySide<Schema extends z.ZodType, Merged> {
  /** The schema for this side, if it differs from the policy's `conf`. */
  conf?: Schema;
  /** Applies beneath every policy, and where there is none, unless the Mesh lists the kind in `skipCreatingInitialPolicies`. */
  defaults?: NoInfer<z.input<Schema>>;
  /** Takes the place of `defaults` in a Mesh that skips them. It is written as the schema would have parsed it. */
  fallback?: NoInfer<z.output<Schema>>;
  /**
   * Merges entries, given weakest first, into plain data. By default objects merge, and lists replace unless named
   * `append…`. Each entry is parsed first, so a field that the schema requires must be in every one.
   */
  merge?: (entries: readonly Entry<z.output<Schema>>[]) => Merged;
}

export interface PolicyDefinition<
  Conf extends z.ZodType,
  Caller,
  Outbound extends z.ZodType,
  OutboundMerged,
  Inbound extends z.ZodType,
  InboundMerged,
  Proxy extends z.ZodType,
  ProxyMerged,
> {
  /** The resource's `type` or `kind`, such as `MeshBufferLimit`. */
  kind: string;
  /** Its part of a Kuma resource identifier. By default, the kind in lower case. */
  shortName?: string;
  /** The schema of the policy's `default`. An unknown field is an error, and the output must be plain JSON data. */
  conf?: Conf;
  /** Kinds whose hooks must run after, or before, this one's. One that is not loaded gets a `not-found` warning. */
  before?: readonly string[];
  after?: readonly string[];
  /**
   * The policy keeps traffic out. If it is invalid or its hook fails, what it guards is closed: for a `resources` hook
   * the inbounds, and for a guard with only a `passthrough` hook, just those connections.
   */
  guardsTraffic?: boolean;
  /**
   * `.proto` sources for the messages, fields and enum values that Envoy's API, as we ship it, lacks. Other plugins and
   * MeshProxyPatch can use them too. Something known may be declared again, but with another number, name or type it
   * stops the start. A field marked `[(udpa.annotations.sensitive) = true]` is redacted wherever it is shown.
   */
  protos?: readonly string[];
  /** What a proxy must have. One without it goes without this policy and is reported, or if the policy guards traffic, is closed. */
  requires?: ProxyRequirements;
  /** What the hooks may know of the proxy. Proxies for which it returns equal plain data share their configuration. */
  caller?: (workload: Workload) => Caller;
  /** Gives the policy a `to` list. */
  outbound?: PolicySide<Outbound, OutboundMerged> & {
    /** The configuration's fields sit beside `targetRef`, not under `default`. */
    inline?: boolean;
    /** The keys of the caller's tags that an entry depends on. `caller` finds them in `namedTags`. */
    callerTags?: (conf: NoInfer<z.output<Outbound>>) => readonly string[];
    /** If `caller` returns something, the hooks also run where no policy applies, with the merge of no entries. */
    everywhere?: boolean;
    /** Leaves out what only `virtualHost` and `route` read. The other hooks may get just the rest, and so be spared an edit. */
    beyondRoutes?: (conf: NoInfer<OutboundMerged>) => NoInfer<OutboundMerged>;
  } & OutboundHooks<NoInfer<OutboundMerged>, NoInfer<Caller>>;
  /** Gives the policy `rules` and `from` lists. */
  inbound?: PolicySide<Inbound, InboundMerged> & {
    /** The policy gets neither list, and the hooks run with `defaults` alone. */
    defaultsOnly?: boolean;
    /** The hooks use `entries` to tell callers apart. Without this, an entry for only some callers is `unsupported`. */
    matchesCallers?: boolean;
    /** The hooks also run on each inbound that has mutual TLS and no policy, with no entries. */
    everyMutualTls?: boolean;
  } & InboundHooks<NoInfer<InboundMerged>, NoInfer<Caller>, NoInfer<z.output<Inbound>>>;
  /** Gives the policy a top-level `default`. */
  proxy?: PolicySide<Proxy, ProxyMerged> & ProxyHooks<NoInfer<ProxyMerged>, NoInfer<Caller>>;
}

/** A kind of policy, as `definePolicy` returns it. */
export interface PolicyPlugin {
  readonly kind: string;
}

/** A plugin as the host sees it: its types have done their work in `definePolicy`. */
export type Definition = PolicyDefinition<
  z.ZodType,
  unknown,
  z.ZodType,
  unknown,
  z.ZodType,
  unknown,
  z.ZodType,
  unknown
>;

export const SIDES = ["outbound", "inbound", "proxy"] as const;
export type SideName = (typeof SIDES)[number];

const SETTINGS = new Set([
  "conf",
  "defaults",
  "fallback",
  "defaultsOnly",
  "inline",
  "everywhere",
  "seesRoutes",
  "matchesCallers",
  "everyMutualTls",
  "finishes",
]);
const SIDE_KEYS = ["conf", "defaults", "fallback", "merge"];
const KEYS = {
  top: ["kind", "shortName", "conf", "before", "after", "guardsTraffic", "protos", "requires", "caller", ...SIDES],
  outbound: [
    ...SIDE_KEYS,
    "inline",
    "callerTags",
    "beyondRoutes",
    "everywhere",
    "seesRoutes",
    "zonalAffinity",
    "cluster",
    "endpoints",
    "listener",
    "virtualHost",
    "route",
  ],
  inbound: [
    ...SIDE_KEYS,
    "defaultsOnly",
    "matchesCallers",
    "everyMutualTls",
    "cluster",
    "listener",
    "virtualHost",
    "route",
  ],
  proxy: [...SIDE_KEYS, "resources", "ownResources", "passthrough", "finishes", "finish"],
};

const FINISHED: readonly unknown[] = ["cluster", "endpoints", "listener", "routes"];

const isStringList = (list: unknown) => Array.isArray(list) && list.every((item) => typeof item === "string");

export function checkKeys(prefix: string, object: object, known: readonly string[]): void {
  const stray = Object.keys(object).find((key) => !known.includes(key));
  if (stray !== undefined)
    throw new TypeError(
      `${prefix}${stray} is not known; ${suggestion(stray, known, `use one of ${known.join(", ")}`)}`,
    );
}

/** Plugins written in JavaScript, or loaded without a type check, get their errors here. */
export function checkedDefinition(plugin: unknown): Definition {
  if (!isObject(plugin) || typeof plugin.kind !== "string" || !/^[A-Z][A-Za-z\d]*$/.test(plugin.kind)) {
    throw new TypeError(
      'a plugin needs a kind such as "MeshBufferLimit"; make it with definePolicy({ kind, conf, ... })',
    );
  }
  const { kind } = plugin;
  checkKeys(`plugin ${kind}: `, plugin, KEYS.top);
  const expect = (field: string, value: unknown, isRight: boolean, wanted: string) => {
    if (value !== undefined && !isRight) throw new TypeError(`plugin ${kind}: ${field} must be ${wanted}`);
  };
  expect("caller", plugin.caller, typeof plugin.caller === "function", "a function");
  expect("guardsTraffic", plugin.guardsTraffic, typeof plugin.guardsTraffic === "boolean", "true or false");
  for (const key of ["before", "after", "protos"])
    expect(key, plugin[key], isStringList(plugin[key]), "a list of strings");
  expect("requires", plugin.requires, isObject(plugin.requires), 'like { envoy: "1.39.0" }');
  if (isObject(plugin.requires)) {
    const { envoy, extensions } = plugin.requires;
    checkKeys(`plugin ${kind}: requires.`, plugin.requires, ["envoy", "extensions"]);
    expect("requires.envoy", envoy, typeof envoy === "string" && /^\d+\.\d+\.\d+$/.test(envoy), 'like "1.39.0"');
    expect("requires.extensions", extensions, isStringList(extensions), "a list of strings");
  }
  if (!SIDES.some((name) => plugin[name]))
    throw new TypeError(`plugin ${kind} has no hooks; add outbound, inbound or proxy`);
  for (const name of SIDES) {
    const side = plugin[name];
    expect(name, side, isObject(side), "an object of hooks");
    if (!isObject(side)) continue;
    checkKeys(`plugin ${kind}: ${name}.`, side, KEYS[name]);
    for (const [key, value] of Object.entries(side))
      expect(`${name}.${key}`, value, SETTINGS.has(key) || typeof value === "function", "a function");
    const isTypeList = Array.isArray(side.finishes) && side.finishes.every((type) => FINISHED.includes(type));
    expect("proxy.finishes", side.finishes, isTypeList, `a list of some of ${FINISHED.join(", ")}`);
    const schema = side.conf ?? plugin.conf;
    if (!isObject(schema) || !("_zod" in schema))
      throw new TypeError(`plugin ${kind}: ${name} has no schema; set conf to a z.object({ ... })`);
  }
  return plugin as object as Definition;
}

/**
 * Defines a kind of policy. The host supplies `targetRef`, `to` and `rules`, validation, matching, merging and caching.
 *
 * @example
 * export default definePolicy({
 *   kind: "MeshBufferLimit",
 *   conf: z.object({ bytes: z.int().positive() }),
 *   outbound: {
 *     cluster(cluster, { conf, destination, mesh }) {
 *       if (isHttp(mesh.protocol(destination))) cluster.perConnectionBufferLimitBytes = conf.bytes;
 *     },
 *   },
 * });
 */
export function definePolicy<
  Conf extends z.ZodType,
  Caller = undefined,
  Outbound extends z.ZodType = Conf,
  OutboundMerged = z.output<Outbound>,
  Inbound extends z.ZodType = Conf,
  InboundMerged = z.output<Inbound>,
  Proxy extends z.ZodType = Conf,
  ProxyMerged = z.output<Proxy>,
>(
  definition: PolicyDefinition<Conf, Caller, Outbound, OutboundMerged, Inbound, InboundMerged, Proxy, ProxyMerged>,
): PolicyPlugin {
  return checkedDefinition(definition);
}
