import crypto from "node:crypto";
import { syncBuiltinESMExports } from "node:module";
import { isObject } from "../envoy/check.ts";
import { fieldName, formatDiagnostic, quoted } from "../model/diagnostic.ts";
import { checkedDefinition, SIDES, type Definition, type PolicyPlugin } from "../policy/define.ts";
import { Engine } from "./engine.ts";
import { fieldChanges } from "./field-changes.ts";
import { plainResources } from "./test-mesh.ts";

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

function withKeysReversed(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withKeysReversed);
  if (!isObject(value)) return value;
  const entries = Object.entries(value).toReversed();
  // A Dataplane's outbounds are a set, and the order that they are written in is the order that hooks see them in.
  return Object.fromEntries(
    entries.map(([key, item]) => [
      key,
      key === "networking" && isObject(item) && Array.isArray(item.outbound)
        ? withKeysReversed({ ...item, outbound: item.outbound.toReversed() })
        : withKeysReversed(item),
    ]),
  );
}

/** Each proxy's configuration, from an engine with nothing cached. */
async function rendering(plugin: Definition, resources: unknown[], backwards: boolean): Promise<object> {
  const engine = new Engine({ plugins: [plugin] });
  const { diagnostics } = await engine.publish(engine.store.apply(resources));
  const ids = backwards ? engine.proxyIds().toReversed() : engine.proxyIds();
  const configs: Record<string, unknown> = {};
  for (const id of ids) {
    const rendered = await engine.render(id, { kind: "envoy" });
    diagnostics.push(...rendered.diagnostics);
    configs[id] = rendered.config;
  }
  const error = diagnostics.find(({ severity }) => severity === "error");
  if (error) throw new Error(`${plugin.kind} cannot be checked: ${formatDiagnostic(error)}`);
  return configs;
}

/**
 * Rejects if the plugin reads a clock or a source of chance, keeps state between calls, or depends on the order
 * of resources, proxies or keys. It builds every proxy three times, so give it resources that reach each hook.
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

  const first = await rendering(definition, written, false);
  if (impure.size > 0) throw refuse([...impure].join("; "));
  if ([...ran].every((name) => name === "caller"))
    throw new Error(`${definition.kind} cannot be checked: none of its hooks ran; add a policy that selects a proxy`);
  const compare = (other: object, when: string) => {
    const [change] = fieldChanges(first, other);
    if (change) throw refuse(`${when}, ${fieldName(change.path)} is ${quoted(change.to)}, not ${quoted(change.from)}`);
  };
  compare(await rendering(definition, written, false), "when it is built again");
  compare(
    await rendering(await load(), written.toReversed().map(withKeysReversed), true),
    "when it is built in another order",
  );
}
