// The one runtime layer of a proxy, which holds the values of all its plugins.
import { z } from "zod";
import { RUNTIME_LAYER } from "../../envoy/bootstrap.ts";
import { contentHash } from "../../envoy/resource.ts";
import { quoted } from "../../model/diagnostic.ts";
import type { RuntimeValue } from "../../policy/hooks.ts";
import { isObject } from "../../util/plain.ts";
import type { EffectivePolicy } from "../plan/effective-policies.ts";
import type { ProxyClass } from "../plan/proxy-class.ts";
import type { ResourceBuilder } from "../resources/builder.ts";
import type { Built } from "./hook-run.ts";

type Values = Readonly<Record<string, RuntimeValue>>;

const FRACTION = z.strictObject({
  numerator: z.uint32(),
  denominator: z.enum(["HUNDRED", "TEN_THOUSAND", "MILLION"]),
});
const VALUE = z.union([z.string(), z.number(), z.boolean(), FRACTION]);

/** A copy without the keys that are unset. Throws for what Envoy would reject or misread. */
export function checkedRuntime({ plugin }: EffectivePolicy, values: unknown): Values {
  if (plugin.definition.guardsTraffic)
    throw new TypeError("a guard cannot rely on runtime values, which a proxy with an older bootstrap never gets");
  if (!isObject(values)) throw new TypeError("runtime must be an object, with a value for each key");
  const entries = Object.entries(values).flatMap(([key, written]) => {
    if (written === undefined) return [];
    const { data } = VALUE.safeParse(written);
    if (data !== undefined) return [[key, data] as const];
    throw new TypeError(`runtime[${quoted(key)}] must be a string, a number, a boolean or { numerator, denominator }`);
  });
  return Object.fromEntries(entries);
}

function layerBuilder(layer: Values, kind = ""): ResourceBuilder<"runtimes"> {
  return {
    key: `runtime ${kind} ${contentHash(JSON.stringify(layer))}`,
    type: "runtimes",
    name: RUNTIME_LAYER,
    make: () => ({ name: RUNTIME_LAYER, layer }),
  };
}

/** One plugin's values. For a class, it becomes the layer with every plugin's, of which the later ones win. */
export function runtimeBuilder(
  kind: string,
  own: Values,
  pluginsOf: (proxyClass: ProxyClass) => [kind: string, additions: Built][],
): ResourceBuilder<"runtimes"> {
  return {
    ...layerBuilder(own, kind),
    forClass(proxyClass) {
      const plugins = pluginsOf(proxyClass);
      const layer = Object.assign({}, ...plugins.map(([each, { runtime }]) => (each === kind ? own : runtime)));
      // These are the last good values of a hook that now fails. The other plugins' layers lack them, so this must win.
      const isLastGood = plugins.some(([each, { degraded }]) => each === kind && degraded);
      return isLastGood ? { ...layerBuilder(layer, `last good ${kind}`), addedBy: kind } : layerBuilder(layer);
    },
  };
}
