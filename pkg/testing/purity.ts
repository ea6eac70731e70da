import crypto from "node:crypto";
import { syncBuiltinESMExports } from "node:module";
import { Engine } from "../control-plane/engine.ts";
import { resourceName } from "../envoy/resource.ts";
import { fieldChanges } from "../inspect/field-changes.ts";
import { fieldName, formatDiagnostic, quoted } from "../model/diagnostic.ts";
import { checkedDefinition, SIDES, type Definition, type PolicyPlugin } from "../policy/define.ts";
import { isObject } from "../util/plain.ts";
import { plainResources } from "./test-mesh.ts";

const ALONE_AT_MOST = 8;

const IMPURE: [label: string, owner: object, keys: string[]][] = [
  ["Math.", Math, ["random"]],
  ["Date.", Date, ["now"]],
  ["", globalThis, ["Date"]],
  ["performance.", performance, ["now"]],
  ["process.hrtime.", process.hrtime, ["bigint"]],
  ["process.", process, ["hrtime", "uptime"]],
  ["crypto.", globalThis.crypto, ["getRandomValues", "randomUUID"]],
  ["crypto.", crypto, ["randomBytes", "randomFillSync", "randomInt", "randomUUID"]],
];

/**
 * Runs synchronous code, and reports its calls to clocks and sources of chance. Comparing output would miss
 * one that matters once a day, or one time in a thousand.
 */
function watched<T>(run: () => T, report: (call: string) => void): T {
  const restorers = IMPURE.flatMap(([label, owner, keys]) =>
    keys.map((key) => {
      const own = Object.getOwnPropertyDescriptor(owner, key);
      const value = new Proxy(Reflect.get(owner, key), {
        apply(target, self, values) {
          report(`${label}${key}()`);
          return Reflect.apply(target, self, values);
        },
        construct(target, values) {
          if (values.length === 0) report(`new ${key}()`);
          return Reflect.construct(target, values);
        },
      });
      Object.defineProperty(owner, key, { value, configurable: true, writable: true });
      return () => (own ? Object.defineProperty(owner, key, own) : Reflect.deleteProperty(owner, key));
    }),
  );
  syncBuiltinESMExports();
  try {
    return run();
  } finally {
    for (const restore of restorers) restore();
    syncBuiltinESMExports();
  }
}

type Around = (name: string, call: () => unknown) => unknown;

function wrapped(definition: Definition, around: Around): Definition {
  const functionsOf = (object: object, prefix: string) =>
    Object.fromEntries(
      Object.entries(object).map(([key, value]: [string, unknown]) => [
        key,
        typeof value === "function" ? (...values: unknown[]) => around(prefix + key, () => value(...values)) : value,
      ]),
    );
  const sides = SIDES.flatMap((name) => (definition[name] ? [[name, functionsOf(definition[name], `${name}.`)]] : []));
  return { ...functionsOf(definition, ""), ...Object.fromEntries(sides) };
}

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

/** Every proxy's Envoy resources, by their descriptions, from an engine with nothing cached. */
async function rendering(plugin: Definition, resources: unknown[], backwards = false): Promise<Map<string, object>> {
  const engine = new Engine({ plugins: [plugin] });
  const { diagnostics } = await engine.publish(engine.store.apply(resources));
  const built = new Map<string, object>();
  for (const id of backwards ? engine.store.proxyIds().toReversed() : engine.store.proxyIds()) {
    const { config, diagnostics: own } = await engine.render(id, { kind: "envoy" });
    diagnostics.push(...own);
    for (const type of ["clusters", "endpoints", "listeners", "routes"] as const)
      for (const json of config[type]) built.set(`the ${type} of ${id}, ${quoted(resourceName(json))}`, json);
  }
  const error = diagnostics.find(({ severity }) => severity === "error");
  if (error) throw new Error(`${plugin.kind} cannot be checked: ${formatDiagnostic(error)}`);
  return built;
}

/**
 * Rejects if the plugin reads a clock or a source of chance, keeps state between calls, or depends on the order
 * of resources, proxies or keys. It sees only what runs, so give it resources that reach each hook.
 *
 * State that is set by the first call and never again shows only in a fresh copy of the plugin: to find that,
 * pass a function that makes one.
 */
export async function assertPure(
  plugin: PolicyPlugin | (() => PolicyPlugin | Promise<PolicyPlugin>),
  resources: readonly unknown[],
): Promise<void> {
  const [ran, impure] = [new Set<string>(), new Set<string>()];
  const around: Around = (name, call) => {
    ran.add(name);
    return watched(call, (what) => impure.add(`${name} calls ${what}`));
  };
  const load = async () => wrapped(checkedDefinition(typeof plugin === "function" ? await plugin() : plugin), around);
  const [definition, written] = [await load(), plainResources(resources)];
  const refuse = (why: string) => new Error(`${definition.kind} is not pure: ${why}`);

  const first = await rendering(definition, written);
  if ([...ran].every((name) => name === "caller"))
    throw new Error(`${definition.kind} cannot be checked: none of its hooks ran; add a policy that selects a proxy`);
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
