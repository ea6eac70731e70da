import { quoted } from "../model/diagnostic.ts";
import { isObject } from "../util/plain.ts";
import type { FactPlugin, MeshContext } from "./mesh-context.ts";

/**
 * Defines a fact: a pure function of the mesh, and perhaps of a key. Its key and its result are plain data.
 *
 * @example
 * const size = defineFact({ name: "size", compute: (mesh, service: string) => mesh.endpoints(service).length });
 * mesh.fact(size, "orders");
 */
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
