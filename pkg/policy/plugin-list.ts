// What users give as `plugins`, sorted by what each entry defines.
import type { FactPlugin } from "../context/mesh-context.ts";
import type { KindPlugin } from "../context/tables/custom.ts";
import { isObject } from "../util/plain.ts";
import { checkedDefinition, type Definition, type PolicyPlugin } from "./define.ts";
import type { ProtocolPlugin } from "./define-protocol.ts";

/** A list may hold other lists, so that a package's default export can go in as it is. */
export type PluginList = readonly (PolicyPlugin | FactPlugin | KindPlugin | ProtocolPlugin | PluginList)[];

interface SortedPlugins {
  readonly policies: readonly Definition[];
  readonly facts: readonly FactPlugin[];
  readonly kinds: readonly KindPlugin[];
  readonly protocols: readonly ProtocolPlugin[];
}

const flattened = (entry: unknown): unknown[] => (Array.isArray(entry) ? entry.flatMap(flattened) : [entry]);

/** An entry that is listed twice counts once, since two packages may both export what they share. */
export function sortedPlugins(list: unknown): SortedPlugins {
  const [policies, facts]: [Definition[], FactPlugin[]] = [[], []];
  const [kinds, protocols]: [KindPlugin[], ProtocolPlugin[]] = [[], []];
  for (const plugin of new Set(flattened(list))) {
    // A field says what it is, and not its class, since a plugin may import another copy of Meshloom.
    const defines = isObject(plugin) && plugin.defines;
    if (defines === "fact") facts.push(plugin as FactPlugin);
    else if (defines === "kind") kinds.push(plugin as KindPlugin);
    else if (defines === "protocol") protocols.push(plugin as ProtocolPlugin);
    else policies.push(checkedDefinition(plugin));
  }
  return { policies, facts, kinds, protocols };
}
