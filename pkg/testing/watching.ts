// How `assertPure` sees what a plugin's functions call.
import crypto from "node:crypto";
import { syncBuiltinESMExports } from "node:module";
import type { FactPlugin, MeshContext } from "../context/mesh-context.ts";
import { quoted } from "../model/diagnostic.ts";
import { SIDES, type Definition } from "../policy/define.ts";
import { isObject } from "../util/plain.ts";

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
export function watched<T>(run: () => T, report: (call: string) => void): T {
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

export type AnyFact = FactPlugin<[key?: unknown]>;

export type Around = (name: string, call: () => unknown) => unknown;

/** Copies of plugins, in which each function runs inside `around`. That includes the facts that they import. */
export class Wrapper {
  readonly #around: Around;
  readonly #facts = new Map<FactPlugin, FactPlugin>();

  constructor(around: Around) {
    this.#around = around;
  }

  policy(definition: Definition): Definition {
    const argument = (value: unknown) =>
      isObject(value) && "useCluster" in value ? { ...value, mesh: this.#mesh(value.mesh as MeshContext) } : value;
    const functionsOf = (object: object, prefix: string) =>
      Object.fromEntries(
        Object.entries(object).map(([key, value]: [string, unknown]) => [
          key,
          typeof value === "function"
            ? (...values: unknown[]) => this.#around(prefix + key, () => value(...values.map(argument)))
            : value,
        ]),
      );
    const sides = SIDES.flatMap((name) =>
      definition[name] ? [[name, functionsOf(definition[name], `${name}.`)]] : [],
    );
    return { ...functionsOf(definition, ""), ...Object.fromEntries(sides) };
  }

  fact(fact: FactPlugin): AnyFact {
    const compute = (mesh: MeshContext, key?: unknown) =>
      this.#around(`the fact ${quoted(fact.name)}`, () => (fact as AnyFact).compute(this.#mesh(mesh), key));
    if (!this.#facts.has(fact)) this.#facts.set(fact, { ...fact, compute });
    return this.#facts.get(fact) as AnyFact;
  }

  #mesh(mesh: MeshContext): MeshContext {
    const fact = (plugin: FactPlugin, key?: unknown) => mesh.fact(this.fact(plugin), key);
    return { ...mesh, fact: fact as MeshContext["fact"] };
  }
}
