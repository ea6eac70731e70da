// Hides the fields that the protos mark as sensitive, as Envoy does in its own config dump.
import protobuf from "protobufjs";
import { isObject } from "../util/plain.ts";
import { messageNamed } from "./api/merge.ts";

const REDACTED = "[redacted]";
/** These say what a value is or where it is kept, and give nothing away. */
const HARMLESS = new Set(["@type", "filename", "environmentVariable"]);

const mapValues = (object: object, change: (value: unknown, key: string) => unknown) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value, key)]));

function hidden(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(hidden);
  if (!isObject(value)) return REDACTED;
  if ("inlineBytes" in value) return { inlineString: REDACTED };
  return mapValues(value, (item, key) => (HARMLESS.has(key) && typeof item === "string" ? item : hidden(item)));
}

/** A copy of a message in proto3 JSON, with a marker in place of each sensitive value. */
export function withSensitiveHidden(root: protobuf.Root, type: protobuf.Type | undefined, json: unknown): unknown {
  if (Array.isArray(json)) return json.map((item) => withSensitiveHidden(root, type, item));
  if (!type || !isObject(json)) return json;
  const typeAt = (url: unknown) => messageNamed(root, String(url).split("/").at(-1)!);
  if (type.name === "TypedStruct")
    return { ...json, ...("value" in json && { value: withSensitiveHidden(root, typeAt(json.typeUrl), json.value) }) };
  if (type.parent?.name === "protobuf") {
    const packed = type.name === "Any" ? typeAt(json["@type"]) : undefined;
    return packed === type ? json : withSensitiveHidden(root, packed, json);
  }
  return mapValues(json, (value, key) => {
    const field = type.fieldsArray.find(({ jsonName, protoName }) => key === jsonName || key === protoName);
    const inner = field?.resolvedType instanceof protobuf.Type ? field.resolvedType : undefined;
    const shown = (item: unknown) =>
      field?.options?.sensitive ? hidden(item) : withSensitiveHidden(root, inner, item);
    return field?.map && isObject(value) ? mapValues(value, shown) : shown(value);
  });
}
