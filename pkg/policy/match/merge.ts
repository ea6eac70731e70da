import { isSecretRef } from "../../model/secret-ref.ts";
import { isObject } from "../../util/plain.ts";

function mergedPair(weaker: unknown, stronger: unknown, key = ""): unknown {
  if (Array.isArray(weaker) && Array.isArray(stronger) && key.startsWith("append")) return [...weaker, ...stronger];
  if (!isObject(weaker) || !isObject(stronger) || isSecretRef(stronger))
    return stronger === undefined ? weaker : stronger;
  const merged = new Map(Object.entries(weaker));
  for (const [name, value] of Object.entries(stronger)) merged.set(name, mergedPair(merged.get(name), value, name));
  return Object.fromEntries(merged);
}

/** Merges configurations, given weakest first: objects merge, and lists replace unless their name starts with `append`. */
export function mergeConfs<Conf>(confs: readonly Conf[]): Conf {
  return confs.reduce<unknown>((merged, conf) => mergedPair(merged, conf), {}) as Conf;
}
