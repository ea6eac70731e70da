// Code can write what JSON cannot. A copy would drop it in silence, and a selector with a part missing selects more.
import { isObject } from "../util/plain.ts";
import { hasErrors, type Finding, type Path, type Severity } from "./diagnostic.ts";
import type { Parsed } from "./documents.ts";
import { TEXT_MAPS } from "./plain.ts";

/** The fields whose values choose proxies, callers, endpoints or requests. */
const SELECTORS = new Set(
  "targetRef backendRef backendRefs outbound selector match matches allow allowWithShadowDeny deny".split(" "),
);
/** These narrow a choice that other fields make. */
const QUALIFIERS = new Set(["kind", "namespace", "sectionName"]);
/**
 * Leaving one of these out is ordinary, but a guard then reaches further than its writer may know. A section is part of
 * a selector. The other two are whole selectors, which helpers often pass on as optional arguments.
 */
const GUARD_SCOPES = new Map<string, Severity>([
  ["sectionName", "error"],
  ["targetRef", "warning"],
  ["matches", "warning"],
]);

const HOLE = "is undefined, which selects more than may be meant; give it a value, or leave the field out";

/** What a value is, unless it is one that `plainCopy` keeps whole. */
function foreignType(value: unknown): string | undefined {
  if (typeof value === "function" || typeof value === "symbol") return `a ${typeof value}`;
  if (!isObject(value) || value instanceof Date || Object.getPrototypeOf(value) === Object.prototype) return undefined;
  // A test runner's sandbox has an `Object.prototype` of its own.
  const prototype: object | null = Object.getPrototypeOf(value);
  if (prototype === null || (Object.getPrototypeOf(prototype) === null && Object.keys(prototype).length === 0))
    return undefined;
  const name = Object.hasOwn(prototype, "constructor") && prototype.constructor.name;
  return name ? `an instance of ${name}` : "an object that inherits its fields";
}

export interface NotPlain {
  readonly path: Path;
  readonly message: string;
  /** If it matters only in a guard, how much. */
  readonly inGuard?: Severity | undefined;
}

/** The parts of a resource that are not plain data. It must have passed `plainCopy`, which refuses a cycle. */
export function notPlainParts(resource: unknown): NotPlain[] {
  const parts: NotPlain[] = [];
  const path: (string | number)[] = [];
  const refuse = (message: string, inGuard?: Severity) => void parts.push({ path: [...path], message, inGuard });

  function visit(value: unknown, inSelector: boolean): void {
    const type = foreignType(value);
    if (type) return refuse(`is ${type}, not plain data; write it with object literals, arrays, strings and numbers`);
    if (Array.isArray(value)) {
      for (let index = 0; index < value.length; index++) {
        const item: unknown = value[index];
        path.push(index);
        if (item === undefined) refuse("is a hole in the list; give it a value, or filter it out");
        else visit(item, inSelector);
        path.pop();
      }
    } else if (isObject(value)) {
      const isWholeMesh = value.kind === "Mesh";
      const parent = path.at(-1);
      for (const key of Object.keys(value)) {
        const item = value[key];
        path.push(key);
        if (item !== undefined) visit(item, inSelector || SELECTORS.has(key));
        else if (inSelector && (TEXT_MAPS.has(String(parent)) || (!isWholeMesh && choosesNothing(value)))) refuse(HOLE);
        else if (GUARD_SCOPES.has(key) && !isWholeMesh) refuse(HOLE, GUARD_SCOPES.get(key));
        path.pop();
      }
    }
  }

  visit(resource, false);
  return parts;
}

/** Whether the fields that would have made the choice are all undefined. */
function choosesNothing(selector: Record<string, unknown>): boolean {
  const choices = Object.keys(selector).filter((key) => !QUALIFIERS.has(key));
  return choices.length > 0 && choices.every((key) => selector[key] === undefined);
}

/** Makes the resource invalid, so that it keeps its last good version or, if it is a guard, closes what it selects. */
export function withNotPlainRefused(parsed: Parsed, parts: readonly NotPlain[] = []): Parsed {
  const refused = parts.filter(({ inGuard }) => !inGuard || parsed.standIn);
  if (refused.length === 0 || parsed.skipped) return parsed;
  // What the schema says of the same field is about the copy, and would mislead.
  const others = parsed.findings.filter(({ path = [], inDocument }) => {
    const full = inDocument ? path : [...parsed.specPath, ...path];
    return !refused.some((part) => part.path.every((step, index) => full[index] === step));
  });
  const own = refused.map(({ path, message, inGuard: severity = "error" }): Finding => {
    return { severity, code: severity === "error" ? "invalid" : "undefined-selector", path, inDocument: true, message };
  });
  return {
    ...parsed,
    ...(hasErrors(own) && { resource: undefined, fallback: undefined }),
    findings: [...own, ...others],
  };
}
