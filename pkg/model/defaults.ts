// What a spec leaves unsaid, or says loosely, as Kuma would store it.
import type { z } from "zod";
import { isObject } from "../util/plain.ts";

const isScalar = (value: unknown) => ["string", "number", "boolean"].includes(typeof value);
const defOf = (schema: z.core.$ZodType) => (schema as z.core.$ZodTypes)._zod.def;
const parsedBy = (schema: z.core.$ZodType, value: unknown) => (schema as z.ZodType).safeParse(value).data;

function respelled(schema: z.core.$ZodType, value: unknown, fillsDefaults: boolean): unknown {
  const def = defOf(schema);
  const descend = (inner: z.core.$ZodType, item = value) => respelled(inner, item, fillsDefaults);
  if (def.type === "default" && fillsDefaults && isScalar(def.defaultValue)) {
    // Go prints a choice that is not set as its zero value.
    const isZero = (value === "" || value === 0) && ["enum", "literal"].includes(defOf(def.innerType).type);
    // A default is in the form that the schema gives, which may not be one that it takes.
    if ((value === undefined || isZero) && parsedBy(def.innerType, def.defaultValue) === def.defaultValue)
      return def.defaultValue;
  }
  if (value === undefined) return value;
  if ("innerType" in def) return descend(def.innerType);
  if (def.type === "lazy") return descend(def.getter());
  if (def.type === "pipe") {
    const isPreprocessed = defOf(def.in).type === "transform";
    if (!isScalar(value)) return descend(isPreprocessed ? def.out : def.in);
    if (!isPreprocessed && typeof value === "string") return value;
    const data = parsedBy(schema, value);
    return typeof data !== typeof value && (isPreprocessed ? isScalar(data) : typeof data === "string") ? data : value;
  }
  if (def.type === "array" && Array.isArray(value)) return value.map((item) => descend(def.element, item));
  if (!isObject(value) || (def.type !== "object" && def.type !== "record")) return value;
  const fields: [string, z.core.$ZodType][] =
    def.type === "object" ? Object.entries(def.shape) : Object.keys(value).map((key) => [key, def.valueType]);
  const entries = fields.map(([key, field]) => [key, respelled(field, value[key], fillsDefaults)]);
  return { ...value, ...Object.fromEntries(entries.filter(([, item]) => item !== undefined)) };
}

/** The value with a quoted port as a number, `yes` as a boolean, and a number in a tag as text. Go's decoders need that. */
export const withStrictTypes = (schema: z.ZodType, value: unknown): unknown => respelled(schema, value, false);

/** The same, with the defaults of the fields that it leaves out. It parses to what the value itself does. */
export const withDefaults = (schema: z.ZodType, value: unknown): unknown => respelled(schema, value, true);
