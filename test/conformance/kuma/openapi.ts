// Reading Kuma's OpenAPI files, and checking a value against one of their schemas.
import { basename, dirname, join } from "node:path";
import { yamlIn } from "./files.ts";

const read = new Map<string, any>();

/** Follows `$ref`. One to another file keeps Kuma's build path, of which only the last folder is real. */
export function resolved(node, file: string): { node: any; file: string } {
  if (!node.$ref) return { node, file };
  const [other, pointer] = node.$ref.split("#/");
  const target = other ? join(file, "../..", basename(dirname(other)), basename(other)) : file;
  if (!read.has(target)) read.set(target, yamlIn(target));
  const found = pointer.split("/").reduce((value, key) => value[key], read.get(target));
  return resolved(found, target);
}

const typeOf = (value) => (Array.isArray(value) ? "array" : Number.isInteger(value) ? "integer" : typeof value);

const FORMATS = {
  byte: (text) => /^[A-Za-z\d+/]*={0,2}$/.test(text),
  "date-time": (text) => /^\d{4}-\d\d-\d\dT[\d:.]+Z$/.test(text),
};

/** Where the value does not fit. As in the reference cases, `null` is the same as absent. */
export function misfits(value, written, from: string, path = "$"): string[] {
  const { node, file } = resolved(written, from);
  if (value === null || value === undefined) return [];
  const [type, options] = [typeOf(value), node.anyOf ?? node.oneOf];
  if (node.type && node.type !== type && !(node.type === "number" && type === "integer"))
    return [`${path} is of type ${type}, not ${node.type}`];
  if (node.enum && !node.enum.includes(value)) return [`${path} is ${JSON.stringify(value)}, which is not listed`];
  if (type === "string" && FORMATS[node.format]?.(value) === false)
    return [`${path} is not in the format ${node.format}`];
  if (options?.every((option) => misfits(value, option, file, path).length > 0)) return [`${path} fits no option`];
  const ofParts = (node.allOf ?? []).flatMap((part) => misfits(value, part, file, path));
  if (type === "array")
    return [...ofParts, ...value.flatMap((item, index) => misfits(item, node.items ?? {}, file, `${path}[${index}]`))];
  if (type !== "object") return ofParts;
  return [
    ...ofParts,
    ...(node.required ?? []).filter((key) => value[key] === undefined).map((key) => `${path}.${key} is missing`),
    ...Object.entries(value).flatMap(([key, item]) =>
      misfits(item, node.properties?.[key] ?? Object(node.additionalProperties), file, `${path}.${key}`),
    ),
  ];
}

/** The value with the schema's defaults, as Kuma stores it. */
export function withDefaults(value, schema) {
  if (Array.isArray(value)) return value.map((item) => withDefaults(item, schema?.items));
  if (typeof value !== "object" || value === null || !schema?.properties) return value;
  const fields = Object.entries<any>(schema.properties).flatMap(([key, field]) => {
    const given = value[key] ?? field.default;
    return given === undefined ? [] : [[key, withDefaults(given, field)]];
  });
  return { ...value, ...Object.fromEntries(fields) };
}
