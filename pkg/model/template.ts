// The part of Go's templates that Kuma's resources use: `{{ .Name }}` and `{{ label "key" }}`.
import { z } from "zod";
import { quoted } from "./diagnostic.ts";

const ACTION = /\{\{-?(.*?)-?\}\}/gs;
const KNOWN_ACTION = /^\s*(?:label\s+"([^"]+)"|\.(\w+))\s*$/;

type Variables = Readonly<Record<string, string | undefined>>;
type LabelOf = (key: string) => string | undefined;

function evaluated(action: string, variables: Variables, label: LabelOf): unknown {
  const [, key, name] = KNOWN_ACTION.exec(action) ?? [];
  return key === undefined ? name && variables[name] : label(key);
}

/** A value that is missing, or that could pass for other segments of a path, makes it fail. */
export function filledTemplate(template: string, variables: Variables, label: LabelOf): string | { fault: string } {
  let fault: string | undefined;
  const filled = template.replaceAll(ACTION, (whole, action: string) => {
    const value = evaluated(action, variables, label);
    if (typeof value === "string" && /^(?!\.+$)[\w.-]+$/.test(value)) return value;
    fault ??= `${whole} comes to ${typeof value === "string" ? quoted(value) : "nothing"}`;
    return "";
  });
  return fault === undefined ? filled : { fault };
}

/** Whether it has only variables and labels, and none of Go's conditions, pipes and other functions. */
export const isSimpleTemplate = (template: string): boolean =>
  [...template.matchAll(ACTION)].every(([, action = ""]) => KNOWN_ACTION.test(action));

/** What the template comes to if every variable and label is "x". */
export const sampleOf = (template: string, names: readonly string[]): ReturnType<typeof filledTemplate> =>
  filledTemplate(template, Object.fromEntries(names.map((name) => [name, "x"])), () => "x");

export const templateAdvice = (names: readonly string[]): string =>
  `is not a template that we can fill in; use only ${names.map((name) => `{{ .${name} }}`).join(", ")} and {{ label "KEY" }}`;

export const templateField = (names: readonly string[]): z.ZodString =>
  z.string().refine((value) => typeof sampleOf(value, names) === "string", templateAdvice(names));
