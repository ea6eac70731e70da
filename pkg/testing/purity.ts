import type { MeshContext } from "../context/mesh-context.ts";
import { Engine } from "../control-plane/engine.ts";
import { resourceName } from "../envoy/resource.ts";
import { fieldChanges } from "../inspect/field-changes.ts";
import { fieldName, formatDiagnostic, quoted } from "../model/diagnostic.ts";
import { SIDES } from "../policy/define.ts";
import { sortedPlugins, type PluginList } from "../policy/plugin-list.ts";
import { isObject } from "../util/plain.ts";
import { plainResources, type TestOptions } from "./test-mesh.ts";
import { watched, Wrapper, type AnyFact, type Around } from "./watching.ts";

const ALONE_AT_MOST = 8;

type Fields = Record<string, unknown>;

function withObjects(value: unknown, edit: (object: Fields) => Fields): unknown {
  if (Array.isArray(value)) return value.map((item) => withObjects(item, edit));
  if (!isObject(value)) return value;
  return Object.fromEntries(Object.entries(edit(value)).map(([key, item]) => [key, withObjects(item, edit)]));
}

const reversed = (object: Fields) => Object.fromEntries(Object.entries(object).toReversed());

/** The resources, with each Dataplane's first outbound alone, and then its second, and so on. */
function* withSingleOutbounds(resources: readonly unknown[]): Generator<unknown[]> {
  let most = 0;
  for (let index = 0; index < ALONE_AT_MOST && (index === 0 || index < most); index++) {
    const single = (object: Fields) => {
      if (!("address" in object) || !Array.isArray(object.outbound)) return object;
      most = Math.max(most, object.outbound.length);
      return { ...object, outbound: object.outbound.slice(index, index + 1) };
    };
    yield resources.map((resource) => withObjects(resource, single));
  }
}

interface Loaded {
  /** What messages call it. */
  readonly name: string;
  readonly plugins: PluginList;
  readonly facts: readonly AnyFact[];
}

function loaded(subject: PluginList[number], around: Around): Loaded {
  const [{ policies, facts, ...others }, wrapper] = [sortedPlugins(subject), new Wrapper(around)];
  return {
    name: [...policies.map(({ kind }) => kind), ...(policies.length > 0 ? [] : facts.map(({ name }) => name))].join(
      ", ",
    ),
    plugins: [policies.map((policy) => wrapper.policy(policy)), Object.values<PluginList>(others)],
    facts: facts.map((fact) => wrapper.fact(fact)),
  };
}

/** The results of the facts, by their descriptions. One that takes a key is given each service's name, and may refuse it. */
function factResults(mesh: MeshContext, facts: readonly AnyFact[]): [string, object][] {
  const keys = [undefined, ...new Set(mesh.services().map(({ name }) => name))];
  return facts.flatMap((fact, index) =>
    keys.flatMap((key): [string, object][] => {
      const name = `fact ${index + 1}, ${quoted(fact.name)}${key === undefined ? "" : ` for ${quoted(key)}`}`;
      try {
        return [[`${name} in the mesh ${mesh.name}`, { result: mesh.fact(fact, key) }]];
      } catch {
        return [];
      }
    }),
  );
}

/** Every proxy's Envoy resources and every listed fact, by their descriptions, from an engine with nothing cached. */
async function rendering(
  { name, plugins, facts, envoyApi }: Loaded & TestOptions,
  resources: unknown[],
  backwards = false,
): Promise<Map<string, object>> {
  const engine = new Engine({ plugins, envoyApi });
  const { diagnostics } = await engine.publish(engine.store.apply(resources));
  const built = new Map<string, object>();
  for (const id of backwards ? engine.store.proxyIds().toReversed() : engine.store.proxyIds()) {
    const { config, diagnostics: own } = await engine.render(id, { kind: "envoy" });
    diagnostics.push(...own);
    for (const type of ["clusters", "endpoints", "listeners", "routes", "extensionConfigs", "runtimes"] as const)
      for (const json of config[type] ?? []) built.set(`the ${type} of ${id}, ${quoted(resourceName(json))}`, json);
  }
  const error = diagnostics.find(({ severity }) => severity === "error");
  if (error) throw new Error(`${name} cannot be checked: ${formatDiagnostic(error)}`);
  return new Map([
    ...built,
    ...engine.store.meshes().flatMap(({ mesh }) => factResults(engine.store.mesh(mesh), facts)),
  ]);
}

/**
 * Rejects if a plugin, or a fact that it reads, reads a clock or a source of chance, keeps state between calls, or
 * depends on the order of resources, proxies or keys. It sees only what runs, so give it resources that reach each hook.
 * A fact in the list is also asked directly, with no key and with each service's name.
 *
 * State that is set by the first call and never again shows only in a fresh copy of the plugin: to find that,
 * pass a function that makes one.
 */
export async function assertPure(
  plugin: PluginList[number] | (() => PluginList[number] | Promise<PluginList[number]>),
  resources: readonly unknown[],
  { envoyApi }: TestOptions = {},
): Promise<void> {
  const [ran, impure, running] = [new Set<string>(), new Set<string>(), [] as string[]];
  const around: Around = (name, call) => {
    running.push(name);
    try {
      const result =
        running.length > 1 ? call() : watched(call, (what) => impure.add(`${running.at(-1)} calls ${what}`));
      ran.add(name);
      return result;
    } finally {
      running.pop();
    }
  };
  const load = async () => ({ ...loaded(typeof plugin === "function" ? await plugin() : plugin, around), envoyApi });
  const [definition, written] = [await load(), plainResources(resources)];
  const refuse = (why: string) => new Error(`${definition.name} is not pure: ${why}`);

  const first = await rendering(definition, written);
  const hasPolicy = sortedPlugins(definition.plugins).policies.length > 0;
  if (hasPolicy && ![...ran].some((name) => SIDES.some((side) => name.startsWith(`${side}.`))))
    throw new Error(`${definition.name} cannot be checked: none of its hooks ran; add a policy that selects a proxy`);
  if (ran.size === 0)
    throw new Error(`${definition.name} cannot be checked: no fact gave a result; list a policy that reads one`);
  const compare = (other: Map<string, object>, when: string, names = [...first.keys(), ...other.keys()]) => {
    if (impure.size > 0) throw refuse([...impure].join("; "));
    for (const name of names) {
      const [change] = fieldChanges(first.get(name) ?? {}, other.get(name) ?? {});
      if (!change) continue;
      const { path, from, to } = change;
      throw refuse(`${when}, in ${name}, ${fieldName(path)} is ${quoted(to)}, not ${quoted(from)}`);
    }
  };
  compare(await rendering(definition, written), "when it is built again");
  const backwards = written.toReversed().map((resource) => withObjects(resource, reversed));
  compare(await rendering(await load(), backwards, true), "when it is built in another order");
  for (const fewer of withSingleOutbounds(written)) {
    const alone = await rendering(await load(), fewer);
    compare(alone, "when it is built without the other outbounds", [...alone.keys()]);
  }
}
