import { quoted } from "../model/diagnostic.ts";
import { isObject } from "../util/plain.ts";
import type { MeshContext } from "./mesh-context.ts";

/** Something that is computed from the mesh, as `defineFact` returns it. `Key` is `[]` for a fact without a key. */
export interface FactPlugin<Key extends readonly unknown[] = never, Value = unknown> {
  readonly defines: "fact";
  readonly name: string;
  readonly compute: (mesh: MeshContext, ...key: Key) => Value;
}

/** Defines a fact: a pure function of the mesh, and perhaps of a key. */
export function defineFact<Key extends [key?: unknown], Value>(definition: {
  name: string;
  compute: (mesh: MeshContext, ...key: Key) => Value;
}): FactPlugin<Key, Value> {
  if (!isObject(definition) || typeof definition.name !== "string" || definition.name === "")
    throw new TypeError('a fact needs a name; write defineFact({ name: "team", compute })');
  const { name, compute } = definition;
  if (typeof compute !== "function")
    throw new TypeError(`fact ${quoted(name)}: compute must be a function, like (mesh, key) => value`);
  return Object.freeze({ defines: "fact", name, compute });
}
