import protobuf from "protobufjs";
import protojson from "protobufjs/ext/protojson.js";
import { createChecker, EnvoyConfigError, type Leniency, type References } from "./check.ts";
import { createDirectEncoder } from "./direct.ts";
import { descriptor } from "./generated/descriptor.ts";
import type { Message, Messages } from "./types.ts";

/** Turns Envoy's messages from proto3 JSON into bytes and back. */
export interface Codec {
  /** The message in canonical lowerCamelCase form. Throws `EnvoyConfigError` if Envoy's rules forbid it. */
  checked<Name extends keyof Messages>(name: Name, json: unknown, leniency?: Leniency): Message<Name>;
  /** Checks, then encodes. The bytes may share a pool with others: copy them to keep them. */
  encode<Name extends keyof Messages>(name: Name, json: Message<Name>): { bytes: Uint8Array; references: References };
  decode<Name extends keyof Messages>(name: Name, bytes: Uint8Array): Message<Name>;
  type(name: keyof Messages): protobuf.Type;
}

/** Puts the validation rules of freshly parsed sources where the descriptor keeps those of Envoy's own. */
function liftRules(object: protobuf.ReflectionObject): void {
  if (object instanceof protobuf.Namespace) object.nestedArray.forEach(liftRules);
  if (!(object instanceof protobuf.Type)) return;
  for (const field of object.fieldsArray) {
    const found = (field.parsedOptions ?? []).flatMap((option): unknown => option["(validate.rules)"] ?? []);
    if (found.length > 0) field.setOption("rules", Object.assign({}, ...found));
  }
  for (const oneof of object.oneofsArray) if (oneof.getOption("(validate.required)")) oneof.setOption("needed", true);
}

function tidy(object: protobuf.ReflectionObject): void {
  // protobufjs joins a full name afresh each time, and its JSON reader asks for one at every field.
  Object.defineProperty(object, "fullName", { value: object.fullName });
  if (!(object instanceof protobuf.Namespace)) return;
  // Resolving leaves 5 MB of lookups that nothing makes again.
  Reflect.set(object, "_lookupCache", {});
  object.nestedArray.forEach(tidy);
  if (object instanceof protobuf.Type) object.fieldsArray.forEach(tidy);
}

function loadedCodec(protos: readonly string[]): Codec {
  const root = protobuf.Root.fromJSON(JSON.parse(descriptor));
  for (const source of protos) protobuf.parse(source, root);
  if (protos.length > 0) liftRules(root);
  root.resolveAll();
  tidy(root);
  const check = createChecker(root);
  const direct = createDirectEncoder(root);
  const types = new Map<string, protobuf.Type>();
  const type = (name: string) => types.get(name) ?? types.set(name, root.lookupType(`.${name}`)).get(name)!;

  function parsed(name: string, json: unknown, leniency?: Leniency) {
    const references: References = { clusters: [], routes: [], secrets: [] };
    const canonical: object = check(type(name), json, references, leniency);
    try {
      return { canonical, references, message: protojson.fromJson(type(name), canonical) };
    } catch (error) {
      throw new EnvoyConfigError("", error instanceof Error ? error.message : String(error));
    }
  }

  return {
    type,
    checked: (name, json, leniency) => parsed(name, json, leniency).canonical,
    encode(name, json) {
      const found: References = { clusters: [], routes: [], secrets: [] };
      const bytes = direct(type(name), json, found);
      if (bytes) return { bytes: Buffer.from(bytes), references: found };
      const { message, references } = parsed(name, json);
      return { bytes: type(name).encode(message).finish(), references };
    },
    decode: (name, bytes) => protojson.toJson(type(name), type(name).decode(bytes)),
  };
}

// Loading takes about 150 ms and the result never changes, so it is done once, on first use.
let standard: Codec | undefined;

/** A codec for Envoy's API, and for any further `.proto` sources. */
export function codecFor(protos: readonly string[] = []): Codec {
  return protos.length > 0 ? loadedCodec(protos) : (standard ??= loadedCodec([]));
}
