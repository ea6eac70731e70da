import type { z } from "zod";
import { isObject } from "../util/plain.ts";
import { quoted, type Finding, type Path } from "./diagnostic.ts";
import { markOf } from "./fields.ts";
import { suggestion } from "./nearest.ts";

/** A marked field that a resource sets. */
export interface Use {
  type: "httpOnly" | "meshWide" | "backend" | "secret";
  path: Path;
  value: unknown;
}

const TYPE_NAMES: Record<string, string> = {
  object: "a mapping of fields",
  record: "a mapping",
  array: "a list",
  int: "a whole number",
  number: "a number",
  string: "a string",
  boolean: "true or false",
};

function issueMessage(issue: z.core.$ZodRawIssue): string | undefined {
  const { input } = issue;
  if (input === undefined) return "is missing; add it";
  if (issue.code === "invalid_type")
    return `${quoted(input)} has the wrong type; write ${TYPE_NAMES[issue.expected] ?? issue.expected}`;
  if (issue.code === "invalid_value") {
    const choices = issue.values.map(String);
    return `${quoted(input)} is not one of ${choices.join(", ")}; ${suggestion(typeof input === "string" ? input : "", choices, "choose one of those")}`;
  }
  if (issue.code === "too_small") {
    if (typeof input === "number")
      return `${input} is too small; write ${issue.inclusive ? "at least" : "more than"} ${issue.minimum}`;
    return issue.minimum === 1
      ? "is empty; give it a value"
      : `is too short; give it a length of at least ${issue.minimum}`;
  }
  if (issue.code === "too_big") {
    if (typeof input === "number")
      return `${input} is too large; write ${issue.inclusive ? "at most" : "less than"} ${issue.maximum}`;
    return `is too long; give it a length of at most ${issue.maximum}`;
  }
  return undefined;
}

/**
 * Walks a value beside its schema, for what zod does not report: marked fields, and unknown ones,
 * which a plugin's plain `z.object` would drop in silence.
 */
function inspect(schema: z.core.$ZodType, value: unknown, path: Path, findings: Finding[], uses: Use[]): void {
  if (value === undefined) return;
  const mark = markOf(schema);
  if (mark?.type === "unsupported") {
    if (mark.when(value)) {
      const [severity, fix] = mark.guardsTraffic
        ? (["error", "ignoring it would be unsafe, so remove it"] as const)
        : (["warning", "it is ignored"] as const);
      findings.push({ severity, code: "unsupported", path, message: `${mark.why}; ${fix}` });
    }
  } else if (mark?.type === "caution") {
    const message = mark.warning(value);
    if (message !== undefined) findings.push({ severity: "warning", code: mark.code, path, message });
  } else if (mark) uses.push({ type: mark.type, path, value });

  const def = (schema as z.core.$ZodTypes)._zod.def;
  const descend = (inner: z.core.$ZodType, item = value, at = path) => inspect(inner, item, at, findings, uses);
  if ("innerType" in def) descend(def.innerType);
  else if (def.type === "pipe") descend(def.in._zod.def.type === "transform" ? def.out : def.in);
  else if (def.type === "lazy") descend(def.getter());
  else if (def.type === "array" && Array.isArray(value))
    for (const [index, item] of value.entries()) descend(def.element, item, [...path, index]);
  else if (!isObject(value)) return;
  else if (def.type === "record") for (const key in value) descend(def.valueType, value[key], [...path, key]);
  else if (def.type === "union") {
    // If none fits, the only one that takes a mapping can still say which of its fields is misspelt.
    const mappings = def.options.filter((option) => option._zod.def.type === "object");
    const chosen =
      def.options.find((option) => (option as z.ZodType).safeParse(value).success) ??
      (mappings.length === 1 ? mappings[0] : undefined);
    if (chosen) descend(chosen);
  } else if (def.type === "object") {
    for (const key in value) {
      const field = Object.hasOwn(def.shape, key)
        ? def.shape[key]
        : def.catchall?._zod.def.type === "never"
          ? undefined
          : def.catchall;
      if (field) descend(field, value[key], [...path, key]);
      else findings.push(unknownField([...path, key], Object.keys(def.shape)));
    }
  }
}

function unknownField(path: Path, known: readonly string[]): Finding {
  const fix = suggestion(
    String(path.at(-1)),
    known,
    known.length > 0 ? `remove it, or use one of ${known.join(", ")}` : "remove it",
  );
  return { severity: "error", code: "unknown-field", path, message: `is not a known field; ${fix}` };
}

/** The parsed value is present unless the schema itself refused it. */
export function validated<T>(schema: z.ZodType<T>, value: unknown): { value?: T; findings: Finding[]; uses: Use[] } {
  const findings: Finding[] = [];
  const uses: Use[] = [];
  inspect(schema, value, [], findings, uses);
  const result = schema.safeParse(value, { error: issueMessage });
  if (result.success) return { value: result.data, findings, uses };
  for (const { code, path, message } of result.error.issues) {
    if (code !== "unrecognized_keys")
      findings.push({
        severity: "error",
        code: "invalid",
        path: path.filter((part) => typeof part !== "symbol"),
        message,
      });
  }
  return { findings, uses };
}
