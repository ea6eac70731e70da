import type { FactPlugin } from "../context/mesh-context.ts";
import type { EnvoyApi } from "../envoy/api/descriptor-set.ts";
import type { Codec } from "../envoy/codec.ts";
import { fieldName, quoted, type Finding } from "../model/diagnostic.ts";
import { coreKinds, RESERVED_KINDS } from "../model/kinds/index.ts";
import { ENDPOINTS } from "../model/kinds/kubernetes.ts";
import { WORKLOAD } from "../model/kinds/services.ts";
import { suggestion } from "../model/nearest.ts";
import { pluralOf, type Kind } from "../model/resource.ts";
import { validated } from "../model/validate.ts";
import { deepFrozen } from "../util/plain.ts";
import { plainData, synchronous } from "../util/results.ts";
import { customKinds } from "./define-kind.ts";
import { pluginProtocols } from "./define-protocol.ts";
import { SIDES, type Definition, type SideName } from "./define.ts";
import { boundToCodec, extendedCodec } from "./envoy-api.ts";
import { withCodec } from "./helpers/messages.ts";
import { policyKind, type PolicySpec } from "./kind.ts";
import { sortedPlugins, type PluginList } from "./plugin-list.ts";

/** A plugin, ready for use. */
export interface Plugin {
  readonly kind: Kind<PolicySpec>;
  readonly shortName: string;
  readonly definition: Definition;
  readonly defaults: Partial<Record<SideName, unknown>>;
}

export interface Registry {
  /** In the order that their hooks run. */
  readonly plugins: readonly Plugin[];
  readonly kinds: ReadonlyMap<string, Kind>;
  readonly facts: readonly FactPlugin[];
  /** Present if plugins or the user have added to the Envoy API that we ship. */
  readonly codec: Codec | undefined;
  /** Warnings about the plugins themselves. */
  readonly findings: readonly Finding[];
}

/** A `merge` or `caller` whose result cannot be a cache key throws, and so is contained like any other fault. */
function withCheckedResults({ ...definition }: Definition): Definition {
  const checking =
    <Input>(run: (input: Input) => unknown) =>
    (input: Input) =>
      plainData(synchronous(run(input), "it"), "its result");
  if (definition.caller) definition.caller = checking(definition.caller);
  for (const name of SIDES) {
    const side = definition[name];
    if (side?.merge) Object.assign(definition, { [name]: { ...side, merge: checking(side.merge) } });
  }
  return definition;
}

function preparedPlugin(definition: Definition, codec: Codec | undefined): Plugin {
  const validating = <T>(validate: () => T) => withCodec(codec, validate);
  const defaults: Plugin["defaults"] = {};
  for (const name of SIDES) {
    const side = definition[name];
    const schema = side?.conf ?? definition.conf;
    if (side?.defaults === undefined || !schema) continue;
    const {
      value,
      findings: [fault],
    } = validating(() => validated(schema, side.defaults));
    if (fault)
      throw new TypeError(
        `plugin ${definition.kind}: ${fieldName([name, "defaults", ...(fault.path ?? [])])}: ${fault.message}`,
      );
    defaults[name] = deepFrozen(value);
  }
  return {
    definition: withCheckedResults(codec ? boundToCodec(definition, codec) : definition),
    defaults,
    kind: { ...policyKind(definition), validating },
    shortName: definition.shortName ?? definition.kind.toLowerCase(),
  };
}

/** As given, except where `before` and `after` say otherwise. */
function inHookOrder(definitions: readonly Definition[]): Definition[] {
  const ordered = new Set<Definition>();
  const visit = (definition: Definition, trail: readonly string[]) => {
    const { kind, after } = definition;
    if (ordered.has(definition)) return;
    if (trail.includes(kind))
      throw new TypeError(
        `plugins cannot be ordered: ${[...trail, kind].join(" is after ")}; remove one before or after`,
      );
    for (const other of definitions)
      if (after?.includes(other.kind) || other.before?.includes(kind)) visit(other, [...trail, kind]);
    ordered.add(definition);
  };
  for (const definition of definitions) visit(definition, []);
  return [...ordered];
}

/** These are not errors, since a plugin may order itself around one that is optional. */
function orderFindings(plugins: readonly Plugin[]): Finding[] {
  const loaded = plugins.map(({ kind }) => kind.name);
  return plugins.flatMap(({ definition }) =>
    (["before", "after"] as const).flatMap((field) =>
      (definition[field] ?? [])
        .filter((kind) => !loaded.includes(kind))
        .map((kind): Finding => {
          const others = loaded.filter((each) => each !== definition.kind);
          const advice = suggestion(kind, others, "load that plugin, or remove the name");
          const message = `plugin ${definition.kind}: ${field} has no effect, since there is no policy ${quoted(kind)}; ${advice}`;
          return { severity: "warning", code: "not-found", message };
        }),
    ),
  );
}

/** Names must differ as paths too, since those are in lower case and plural. */
function kindsByName(kinds: readonly Kind[]): Map<string, Kind> {
  const byPath = new Map(RESERVED_KINDS.map((name) => [name === ENDPOINTS.name ? "endpoints" : pluralOf(name), name]));
  for (const { name } of kinds) {
    const other = RESERVED_KINDS.includes(name) ? name : byPath.get(pluralOf(name));
    if (other !== undefined) {
      const clash = other === name ? "is already defined" : `would have the same path in the API as ${other}`;
      throw new TypeError(`the kind ${name} ${clash}; give the plugin another`);
    }
    byPath.set(pluralOf(name), name);
  }
  return new Map(kinds.map((kind) => [kind.name, kind]));
}

export function createRegistry(given: PluginList, envoyApi?: EnvoyApi): Registry {
  const { policies, facts, kinds: custom, protocols } = sortedPlugins(given);
  const codec = extendedCodec(policies, envoyApi);
  const plugins = inHookOrder(policies).map((definition) => preparedPlugin(definition, codec));
  const validating = <T>(validate: () => T) => withCodec(codec, validate);
  const added = [
    ...plugins.map((plugin) => plugin.kind),
    ...customKinds(custom).map((kind) => ({ ...kind, validating })),
  ];
  // Earlier releases left that name to plugins.
  const core = coreKinds(pluginProtocols(protocols)).filter(
    (kind) => kind !== WORKLOAD || !added.some(({ name }) => name === kind.name),
  );
  const kinds = kindsByName([...core, ...added]);
  return { plugins, kinds, facts, codec, findings: orderFindings(plugins) };
}
