import { isObject } from "../util/plain.ts";

export const MAX_DEPTH = 64;
export const MAX_VALUES = 1_000_000;

/** An unquoted YAML scalar whose spelling would be lost in its value, such as `1.10`. */
export class Spelled {
  readonly value: number | boolean;
  readonly source: string;

  constructor(value: number | boolean, source: string) {
    this.value = value;
    this.source = source;
  }

  toString(): string {
    return this.source;
  }
}

export class LimitError extends Error {}

export const TEXT_MAPS = new Set(["labels", "annotations", "tags", "matchLabels", "dataplaneTags"]);
const TEXT_FIELDS = new Set(["name", "namespace", "mesh", "sectionName"]);

/**
 * A private copy of a document, as plain JSON. A null field is dropped, as Kuma drops it, and labels keep their spelling.
 * `budget` counts values across calls, which is what stops an alias bomb or a cycle.
 */
export function plainCopy(value: unknown, budget = { values: MAX_VALUES }, depth = 0, isText = false): unknown {
  if (--budget.values < 0) throw new LimitError("expands to too many values; split it, or use fewer aliases");
  if (depth > MAX_DEPTH)
    throw new LimitError(`is nested more than ${MAX_DEPTH} deep; flatten it, and remove any cycle`);
  if (typeof value !== "object") return typeof value === "bigint" ? Number(value) : value;
  if (value instanceof Spelled) return isText ? value.source : value.value;
  if (value instanceof Date) return value.toJSON();
  if (Array.isArray(value)) return value.map((item) => plainCopy(item, budget, depth + 1));
  if (!isObject(value)) return value;
  const copy: Record<string, unknown> = {};
  for (const key of Object.keys(value)) {
    const item = value[key];
    // `key:` in a label map is the empty string, and a JSON patch may set a null.
    const keepsNull = isText || (key === "value" && "op" in value);
    if (item === undefined || (item === null && !keepsNull)) continue;
    const textual =
      item instanceof Spelled
        ? isText || TEXT_FIELDS.has(key) || (key === "value" && "name" in value)
        : TEXT_MAPS.has(key);
    const field = item === null && isText ? "" : plainCopy(item, budget, depth + 1, textual);
    // Assigning to this name would set the prototype, and hide the field from the schema.
    if (key === "__proto__")
      Object.defineProperty(copy, key, { value: field, enumerable: true, configurable: true, writable: true });
    else copy[key] = field;
  }
  return copy;
}

/** Replaces each item of the lists in a private copy by an equal one that is `known`. Outbounds are most of a large mesh. */
export function shareItems(value: unknown, known: Map<string, unknown>): void {
  if (isObject(value)) for (const field of Object.values(value)) shareItems(field, known);
  if (!Array.isArray(value)) return;
  for (const [index, item] of value.entries()) {
    const json = isObject(item) && JSON.stringify(item);
    // JSON has "null" for NaN and the infinities too.
    if (!json || json.includes("null")) continue;
    if (known.has(json)) value[index] = known.get(json);
    else known.set(json, item);
  }
}
