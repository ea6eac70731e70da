// The protoc-gen-validate rules that Envoy's protos use, applied to proto3 JSON.
import { isIP } from "node:net";

type Bound = number | { seconds?: number; nanos?: number };

interface Constraints {
  required?: boolean;
  const?: unknown;
  in?: unknown;
  not_in?: unknown;
  gt?: Bound;
  gte?: Bound;
  lt?: Bound;
  lte?: Bound;
  ignore_empty?: boolean;
  len?: number;
  min_len?: number;
  max_len?: number;
  min_bytes?: number;
  max_bytes?: number;
  pattern?: string;
  prefix?: string;
  suffix?: string;
  ip?: boolean;
  well_known_regex?: string;
  strict?: boolean;
  defined_only?: boolean;
  min_items?: number;
  max_items?: number;
  min_pairs?: number;
  unique?: boolean;
  items?: Rules;
  keys?: Rules;
  values?: Rules;
}

/** Keyed by the kind of value: `string`, `uint32`, `duration`, `repeated` and so on. */
export type Rules = Record<string, Constraints>;

/* oxlint-disable no-control-regex -- these exist to keep control characters out of headers */
const HEADER_NAME = /^:?[\w!#$%&'*+.^`|~-]+$/;
const HEADER_VALUE = /^[^\0-\x08\n-\x1f\x7f]*$/;
const LOOSE_HEADER = /^[^\0\n\r]*$/;
/* oxlint-enable no-control-regex */

const magnitude = (bound: Bound) =>
  typeof bound === "number" ? bound : (bound.seconds ?? 0) + (bound.nanos ?? 0) / 1e9;

function rangeProblem(rule: Constraints, value: number, unit: string): string | undefined {
  if (rule.gt !== undefined && !(value > magnitude(rule.gt))) return `must be more than ${magnitude(rule.gt)}${unit}`;
  if (rule.gte !== undefined && !(value >= magnitude(rule.gte)))
    return `must be at least ${magnitude(rule.gte)}${unit}`;
  if (rule.lt !== undefined && !(value < magnitude(rule.lt))) return `must be less than ${magnitude(rule.lt)}${unit}`;
  if (rule.lte !== undefined && !(value <= magnitude(rule.lte))) return `must be at most ${magnitude(rule.lte)}${unit}`;
  return undefined;
}

function sizeProblem(size: number, min = 0, max = Infinity): string | undefined {
  if (size < min) return min === 1 ? "must not be empty" : `must have a length of at least ${min}`;
  return size > max ? `must have a length of at most ${max}` : undefined;
}

function stringProblem(rule: Constraints, value: string): string | undefined {
  if (value === "" && rule.ignore_empty) return undefined;
  if (rule.pattern !== undefined && !new RegExp(rule.pattern).test(value)) return `must match ${rule.pattern}`;
  if (rule.prefix !== undefined && !value.startsWith(rule.prefix)) return `must start with ${rule.prefix}`;
  if (rule.suffix !== undefined && !value.endsWith(rule.suffix)) return `must end with ${rule.suffix}`;
  if (rule.ip && isIP(value) === 0) return "must be an IP address";
  if (rule.well_known_regex !== undefined) {
    const name = rule.well_known_regex === "HTTP_HEADER_NAME";
    const pattern = rule.strict === false ? LOOSE_HEADER : name ? HEADER_NAME : HEADER_VALUE;
    if (!pattern.test(value)) return `is not a valid HTTP header ${name ? "name" : "value"}`;
  }
  return (
    sizeProblem(value.length, rule.len ?? rule.min_len, rule.len ?? rule.max_len) ??
    sizeProblem(Buffer.byteLength(value), rule.min_bytes, rule.max_bytes)
  );
}

const listOf = (values: unknown): unknown[] => (Array.isArray(values) ? values : [values]);

function choiceProblem(rule: Constraints, value: unknown): string | undefined {
  if (rule.const !== undefined && value !== rule.const) return `must be ${JSON.stringify(rule.const)}`;
  if (rule.in !== undefined && !listOf(rule.in).includes(value)) return `must be one of ${JSON.stringify(rule.in)}`;
  if (rule.not_in !== undefined && listOf(rule.not_in).includes(value)) return "must be set to another value";
  return undefined;
}

function constraintProblem(kind: string, rule: Constraints, value: unknown): string | undefined {
  if (value === undefined) return rule.required ? "is required" : undefined;
  if (Array.isArray(value)) {
    if (rule.unique && new Set(value).size < value.length) return "must not repeat an item";
    return sizeProblem(value.length, rule.min_items, rule.max_items);
  }
  if (typeof value === "object" && value !== null) return sizeProblem(Object.keys(value).length, rule.min_pairs);
  if (typeof value !== "string") return choiceProblem(rule, value) ?? rangeProblem(rule, Number(value), "");
  if (kind === "string") return choiceProblem(rule, value) ?? stringProblem(rule, value);
  if (kind === "bytes")
    return sizeProblem(Buffer.byteLength(value, "base64"), rule.len ?? rule.min_len, rule.len ?? rule.max_len);
  return rangeProblem(rule, Number.parseFloat(value), kind === "duration" ? "s" : "");
}

/** What is wrong with the value, if anything. Enums are given by number; an unset message is `undefined`. */
export function ruleProblem(rules: Rules | undefined, value: unknown): string | undefined {
  for (const kind in rules) {
    const problem = constraintProblem(kind, rules[kind] ?? {}, value);
    if (problem !== undefined) return problem;
  }
  return undefined;
}
