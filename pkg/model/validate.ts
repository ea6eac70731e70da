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

type Step = Path[number];
type Report = { findings: Finding[]; uses: Use[] };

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
 * which a plugin's plain `z.object` would drop in silence. It runs for every value of every resource, so `path` is a
 * stack that is copied only to be reported.
 */
function inspect(schema: z.core.$ZodType, value: unknown, path: Step[], report: Report): void {
  if (value === undefined) return;
  const { findings, uses } = report;
  const mark = markOf(schema);
  if (mark?.type === "unsupported") {
    if (mark.when(value)) {
      const [severity, fix] = mark.guardsTraffic
        ? (["error", "ignoring it would be unsafe, so remove it"] as const)
        : (["warning", "it is ignored"] as const);
      findings.push({ severity, code: "unsupported", path: [...path], message: `${mark.why}; ${fix}` });
    }
  } else if (mark?.type === "caution") {
    const message = mark.warning(value);
    if (message !== undefined) findings.push({ severity: "warning", code: mark.code, path: [...path], message });
  } else if (mark) uses.push({ type: mark.type, path: [...path], value });

  const def = (schema as z.core.$ZodTypes)._zod.def;
  if ("innerType" in def) inspect(def.innerType, value, path, report);
  else if (def.type === "pipe") inspect(def.in._zod.def.type === "transform" ? def.out : def.in, value, path, report);
  else if (def.type === "lazy") inspect(def.getter(), value, path, report);
  else if (def.type === "array" && Array.isArray(value))
    for (let index = 0; index < value.length; index++) inspectAt(index, def.element, value[index], path, report);
  else if (!isObject(value)) return;
  else if (def.type === "record") for (const key in value) inspectAt(key, def.valueType, value[key], path, report);
  else if (def.type === "union") {
    const chosen = chosenOption(def.options, value);
    if (chosen) inspect(chosen, value, path, report);
  } else if (def.type === "object") {
    for (const key in value) {
      const field = Object.hasOwn(def.shape, key)
        ? def.shape[key]
        : def.catchall?._zod.def.type === "never"
          ? undefined
          : def.catchall;
      if (field) inspectAt(key, field, value[key], path, report);
      else findings.push(unknownField([...path, key], Object.keys(def.shape)));
    }
  }
}

function inspectAt(step: Step, schema: z.core.$ZodType, value: unknown, path: Step[], report: Report): void {
  path.push(step);
  inspect(schema, value, path, report);
  path.pop();
}

/** If none fits, the only one that takes a mapping can still say which of its fields is misspelt. */
function chosenOption(options: readonly z.core.$ZodType[], value: unknown): z.core.$ZodType | undefined {
  const mappings = options.filter((option) => option._zod.def.type === "object");
  return (
    options.find((option) => (option as z.ZodType).safeParse(value).success) ??
    (mappings.length === 1 ? mappings[0] : undefined)
  );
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
  inspect(schema, value, [], { findings, uses });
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
