// The settings that a merged configuration was made from. To learn what one of them does, whatever its plugin,
// the configuration is merged again without it: that is how `explain` and the warnings for gRPC clients find their source.
import type { Path } from "../../model/diagnostic.ts";
import { isSecretRef } from "../../model/secret-ref.ts";
import { isObject } from "../../util/plain.ts";
import type { SideName } from "../define.ts";
import type { Plugin } from "../registry.ts";
import type { Layer, PolicyEntry } from "./rules.ts";

/** One layer's configuration, or a part of it. */
export interface Setting<Of extends Layer = Layer> {
  readonly layer: Of;
  readonly path: Path;
  readonly value: unknown;
}

/** A reference to a Secret is one value, as it is written. */
export const childrenOf = (value: unknown): [string | number, unknown][] =>
  Array.isArray(value) ? [...value.entries()] : isObject(value) && !isSecretRef(value) ? Object.entries(value) : [];

export const partsOf = <Whole extends Setting>(whole: Whole): Whole[] =>
  childrenOf(whole.value).map(([key, value]) => ({ ...whole, path: [...whole.path, key], value }));

export const startsWith = (path: Path, prefix: Path): boolean => prefix.every((part, index) => part === path[index]);

/** All that does not hold the field stays the same object. */
function withoutField(value: unknown, [key, ...rest]: Path): unknown {
  const kept = childrenOf(value).flatMap(([name, item]): [string | number, unknown][] =>
    name !== key ? [[name, item]] : rest.length > 0 ? [[name, withoutField(item, rest)]] : [],
  );
  return Array.isArray(value) ? kept.map(([, item]) => item) : Object.fromEntries(kept);
}

export function withoutSettings(layers: readonly Layer[], settings: readonly Setting[]): Layer[] {
  return layers.flatMap((layer) => {
    const paths = settings.filter((each) => each.layer === layer).map(({ path }) => path);
    if (paths.some((path) => path.length === 0)) return [];
    return { ...layer, conf: paths.reduce(withoutField, layer.conf) };
  });
}

/** Where an entry's configuration is in its policy's spec. */
export function confPath({ definition }: Plugin, side: SideName, { policy, origin }: PolicyEntry): Path {
  if (side === "proxy") return ["default"];
  if (side === "inbound") return [policy.spec.rules?.length ? "rules" : "from", origin.index, "default"];
  return definition.outbound?.inline ? ["to", origin.index] : ["to", origin.index, "default"];
}
