// Each effective value of the policies that apply, with where it was set.
import type { ResolvedDestination } from "../context/types.ts";
import {
  aimAt,
  inboundPolicies,
  outboundPolicies,
  policySetWith,
  proxyPolicies,
  type EffectivePolicy,
} from "../generate/plan/effective-policies.ts";
import type { ProxyClass } from "../generate/plan/proxy-class.ts";
import type { Scope } from "../generate/scope.ts";
import { fieldName, type Path } from "../model/diagnostic.ts";
import { isHttp, type Protocol } from "../model/protocol.ts";
import { isSecretRef } from "../model/secret-ref.ts";
import { validated } from "../model/validate.ts";
import type { SideName } from "../policy/define.ts";
import type { CallerMatch } from "../policy/hooks.ts";
import type { Policy } from "../policy/kind.ts";
import { mergeLayers, type Merged } from "../policy/match/rules.ts";
import { confPath, startsWith, type Setting } from "../policy/match/settings.ts";
import type { Plugin } from "../policy/registry.ts";
import type { Catalog } from "../sources/catalog.ts";
import { withReplaced } from "../util/plain.ts";
import { placeOf, type PolicyMiss, type SourceLocation } from "./explain-misses.ts";
import { mergedValues, type MergedValue } from "./provenance.ts";

/** `default` is the kind's own, and `merge` a value that the plugin computed from several. */
export type ValueSource = SourceLocation | "default" | "merge";

export interface EffectiveValue {
  field: string;
  value: unknown;
  setBy: ValueSource;
  /** Strongest first. */
  overrode: { value: unknown; setBy: ValueSource }[];
}

/** One kind's configuration. */
export interface PolicyExplanation {
  kind: string;
  /** Set if it is only for the routes that come from this policy, as `<kind>/<name>`. */
  route?: string;
  /** Set if it is only for these callers. */
  callers?: CallerMatch;
  values: EffectiveValue[];
}

/** What is being explained, and the settings that are found to have no effect on it. */
interface Subject {
  readonly side: SideName;
  readonly protocol?: Protocol;
  readonly unused: PolicyMiss[];
}

const asWritten = (value: unknown) => withReplaced(value, (each) => (isSecretRef(each) ? each.$secret : undefined));

export class Settings {
  readonly #scope: Scope;
  readonly #catalog: Catalog;
  /** Most destinations share their merges. */
  readonly #values = new Map<Merged, MergedValue[]>();

  constructor(scope: Scope, catalog: Catalog) {
    this.#scope = scope;
    this.#catalog = catalog;
  }

  outbound(proxyClass: ProxyClass, destination: ResolvedDestination, protocol: Protocol, isBackend: boolean) {
    const subject: Subject = { side: "outbound", protocol, unused: [] };
    const effective = outboundPolicies(this.#scope, proxyClass, aimAt(this.#scope, destination)).filter(
      ({ plugin, merged }) => {
        const { cluster, endpoints, zonalAffinity } = plugin.definition.outbound ?? {};
        if (!isBackend || (cluster ?? endpoints ?? zonalAffinity)) return true;
        const reason =
          "a backend has no listener or routes of its own; aim it at the service that is called, or the route";
        for (const { policy, origin } of merged?.entries ?? []) {
          const path = ["to", origin.index, "targetRef"];
          if (policy.spec.to?.[origin.index]?.targetRef.kind !== "Mesh")
            subject.unused.push({ ...placeOf(this.#catalog, policy, path), reason });
        }
        return false;
      },
    );
    const policies = effective.flatMap(({ plugin, merged, byRoute = [] }) => [
      ...this.#effective(subject, plugin, merged),
      ...[...(isHttp(protocol) ? byRoute : [])].flatMap(([route, aimed]) =>
        this.#effective(subject, plugin, aimed, { route }),
      ),
    ]);
    const makesRoutes = ({ plugin }: EffectivePolicy) => isHttp(protocol) && plugin.definition.outbound?.virtualHost;
    const routes: Policy[] = effective
      .filter(makesRoutes)
      .flatMap(({ merged }) => merged?.entries.map(({ policy }) => policy) ?? []);
    return { policies, routes, unused: subject.unused };
  }

  inbound(proxyClass: ProxyClass, protocol: Protocol) {
    const subject: Subject = { side: "inbound", protocol, unused: [] };
    const effective = inboundPolicies(this.#scope, proxyClass);
    const policies = this.#scope.environment.registry.plugins.flatMap((plugin) => {
      const { merged, inboundEntries = [] } = effective.find((each) => each.plugin === plugin) ?? {};
      const set = policySetWith(this.#scope, plugin, proxyClass.inboundPolicies ?? []);
      const forSome = set.inboundEntries().filter(({ match }) => Object.values(match).some(Boolean));
      const own = forSome.flatMap((entry) => {
        if (inboundEntries.length > 0 && plugin.definition.inbound?.matchesCallers) {
          const alone = { conf: entry.conf, hash: "", entries: [entry], layers: [entry] };
          this.#values.set(
            alone,
            mergedValues([entry], () => entry.conf),
          );
          return this.#effective(subject, plugin, alone, { callers: entry.match });
        }
        const reason = `it is for only some callers, which ${plugin.kind.name} cannot tell apart`;
        subject.unused.push({ ...placeOf(this.#catalog, entry.policy, [entry.list, entry.origin.index]), reason });
        return [];
      });
      return [...this.#effective(subject, plugin, merged), ...own];
    });
    return { policies, unused: subject.unused };
  }

  proxyWide(proxyClass: ProxyClass): PolicyExplanation[] {
    return proxyPolicies(this.#scope, proxyClass).flatMap(({ plugin, merged }) =>
      this.#effective({ side: "proxy", unused: [] }, plugin, merged),
    );
  }

  #mergedValues(plugin: Plugin, side: SideName, merged: Merged): MergedValue[] {
    const values =
      this.#values.get(merged) ?? mergedValues(merged.layers, (layers) => mergeLayers(plugin, side, layers).conf);
    this.#values.set(merged, values);
    return values;
  }

  #effective(
    { side, protocol, unused }: Subject,
    plugin: Plugin,
    merged: Merged | undefined,
    only: Pick<PolicyExplanation, "route" | "callers"> = {},
  ): PolicyExplanation[] {
    if (!merged || "error" in merged) return [];
    const sourceOf = (setting: Setting | undefined): ValueSource => {
      if (!setting?.layer.origin) return setting ? "default" : "merge";
      return placeOf(this.#catalog, setting.layer.policy, [...confPath(plugin, side, setting.layer), ...setting.path]);
    };

    let httpOnly: Path[] = [];
    if (protocol !== undefined && !isHttp(protocol)) {
      const { conf = plugin.definition.conf, defaults } = plugin.definition[side] ?? {};
      const marked = conf ? validated(conf, defaults).uses.filter(({ type }) => type === "httpOnly") : [];
      httpOnly = marked.map(({ path }) => path);
      for (const entry of merged.entries) {
        const prefix = confPath(plugin, side, entry);
        for (const { type, path } of entry.policy.uses) {
          if (type !== "httpOnly" || !startsWith(path, prefix)) continue;
          httpOnly.push(path.slice(prefix.length));
          const reason = `it is an HTTP setting, and the protocol is ${protocol}`;
          unused.push({ ...placeOf(this.#catalog, entry.policy, path), reason });
        }
      }
    }

    const values = this.#mergedValues(plugin, side, merged)
      .filter(({ path, setting }) => !httpOnly.some((prefix) => startsWith(setting?.path ?? path, prefix)))
      .map(({ path, value, setting, overrode }) => ({
        field: fieldName(path),
        value: asWritten(value),
        setBy: sourceOf(setting),
        overrode: overrode.map((each) => ({ value: asWritten(each.value), setBy: sourceOf(each) })),
      }));
    return values.length > 0 ? [{ kind: plugin.kind.name, ...only, values }] : [];
  }
}
