// For messages that users write themselves.
import protobuf from "protobufjs";
import { codecFor, type Codec } from "../../envoy/codec.ts";
import type { Message, Messages } from "../../envoy/types.ts";
import { duration } from "../../model/fields.ts";
import { isObject } from "../../util/plain.ts";

type JsonObject = Record<string, unknown>;

/** Schemas and hooks are synchronous, so control planes with different APIs can take turns at this. */
let inUse: Codec | undefined;
const codec = () => inUse ?? codecFor();

/** Runs a plugin's code so that the helpers here know its control plane's API, which may be larger than ours. */
export function withCodec<T>(given: Codec | undefined, run: () => T): T {
  const outer = inUse;
  inUse = given;
  try {
    return run();
  } finally {
    inUse = outer;
  }
}

/**
 * A copy of proto3 JSON in lowerCamelCase, whichever spelling it had. Durations may be Kuma's, such as `3h`.
 * If Envoy's rules forbid it, this throws an error that names the field. A `partial` message, such as a patch, may lack
 * required fields. In a schema or a hook, it also knows the fields of `protos` and of `envoyApi`.
 */
export function checkedMessage<Name extends keyof Messages>(
  name: Name,
  json: unknown,
  options?: { partial?: boolean },
): Message<Name> {
  return codec().checked(name, json, { ...options, duration: (written) => duration.safeParse(written).data });
}

function mergedValue({ resolvedType: type }: protobuf.Field, old: unknown, patch: unknown): unknown {
  if (!(type instanceof protobuf.Type) || !isObject(old) || !isObject(patch)) return patch;
  if (type.parent?.name !== "protobuf") return mergedInto(type, old, patch);
  if (type.name !== "Any") return { ...old, ...patch };
  const url = String(patch["@type"]);
  return old["@type"] === url ? mergedInto(type.root.lookupType(`.${url.split("/").at(-1)}`), old, patch) : patch;
}

function mergedInto(type: protobuf.Type, target: JsonObject, patch: JsonObject): JsonObject {
  for (const field of type.fieldsArray) {
    const name = field.jsonName;
    const [old, value] = [target[name], patch[name]];
    if (value === undefined) continue;
    for (const sibling of field.partOf?.fieldsArray ?? []) if (sibling !== field) delete target[sibling.jsonName];
    if (field.repeated) target[name] = [old ?? [], value].flat();
    else if (field.map && isObject(old) && isObject(value)) {
      const changed = Object.entries(value).map(([key, item]) => [key, mergedValue(field, old[key], item)]);
      target[name] = { ...old, ...Object.fromEntries(changed) };
    } else target[name] = mergedValue(field, old, value);
  }
  return target;
}

/**
 * Merges a checked patch into a message as protobuf does: lists are appended to, and a member of a `oneof` displaces
 * the others. Beyond that, two `Any`s of one type merge, and a written `false` or `0` counts.
 */
export function mergeMessage<Name extends keyof Messages>(
  name: Name,
  target: Message<Name>,
  patch: Message<Name>,
): void {
  mergedInto(codec().type(name), target as JsonObject, structuredClone(patch) as JsonObject);
}
