// Gives plugins the API that a control plane really has: ours, with its Envoy's and with every plugin's protos.
import type { EnvoyApi } from "../envoy/api/descriptor-set.ts";
import { codecFor, type Codec } from "../envoy/codec.ts";
import { SIDES, type Definition } from "./define.ts";
import { withCodec } from "./helpers/messages.ts";

/** Nothing, if ours is all that there is. Otherwise it is loaded now, so that a fault in it stops the start. */
export function extendedCodec(definitions: readonly Definition[], envoyApi: EnvoyApi | undefined): Codec | undefined {
  const protos = definitions.flatMap(({ kind, protos: sources = [] }) =>
    sources.length > 0 ? { label: `plugin ${kind}: protos`, sources } : [],
  );
  return protos.length > 0 || envoyApi !== undefined ? codecFor(protos, envoyApi) : undefined;
}

/** A copy in whose functions `checkedMessage` and `mergeMessage` know the codec's fields. */
export function boundToCodec(definition: Definition, codec: Codec): Definition {
  const bound = <T extends object>(hooks: T): T => {
    const functions = Object.entries(hooks).filter(([, value]) => typeof value === "function");
    const wrapped = functions.map(([name, run]) => [
      name,
      (...inputs: unknown[]) => withCodec(codec, () => Reflect.apply(run, hooks, inputs)),
    ]);
    return { ...hooks, ...Object.fromEntries(wrapped) };
  };
  const sides = SIDES.flatMap((name) => (definition[name] ? [[name, bound(definition[name])]] : []));
  return { ...bound(definition), ...Object.fromEntries(sides) };
}
