import { hideKeys } from "../envoy/redact.ts";

export type Severity = "error" | "warning";

/** Something wrong with, or without effect in, the input. What does not apply is `null`. */
export interface Diagnostic {
  severity: Severity;
  code: string;
  /** `<kind>/<mesh>/<name>`. */
  resource: string | null;
  file: string | null;
  line: number | null;
  /** Such as `spec.to[0].default.http`. */
  field: string | null;
  /** The problem, and then the fix. */
  message: string;
}

export type Path = readonly (string | number)[];

/** A diagnostic that has not been traced to its file and line yet. */
export interface Finding {
  severity: Severity;
  code: string;
  message: string;
  resource?: string | undefined;
  /** From the root of the resource's spec, or of its document if `inDocument`. */
  path?: Path | undefined;
  inDocument?: boolean;
}

export function fieldName(path: Path): string {
  const parts = path.map((part) =>
    typeof part === "number" ? `[${part}]` : /^[\w-]+$/.test(part) ? `.${part}` : `[${JSON.stringify(part)}]`,
  );
  return parts.join("").replace(/^\./, "");
}

/** The user's value, short and on one line, for a message. */
export function quoted(value: unknown): string {
  // Before it is cut short, since part of a key is harder to recognise.
  const text = hideKeys(JSON.stringify(value) ?? String(value));
  return text.length > 80 ? `${text.slice(0, 77)}...` : text;
}

export const errorText = (error: unknown): string => hideKeys(error instanceof Error ? error.message : String(error));

export const hasErrors = (diagnostics: readonly Pick<Diagnostic, "severity">[]): boolean =>
  diagnostics.some(({ severity }) => severity === "error");

/** Escapes control characters, so that users' text cannot forge a line or drive a terminal. */
export const printable = (text: string): string =>
  text.replaceAll(/\p{Cc}/gu, (character) => `\\x${character.charCodeAt(0).toString(16).padStart(2, "0")}`);

export function formatDiagnostic({ severity, code, resource, file, line, field, message }: Diagnostic): string {
  const place = file === null ? null : line === null ? file : `${file}:${line}`;
  return printable(
    `${[place, severity, resource, field, message].filter((part) => part !== null).join(": ")} [${code}]`,
  );
}

/** The fields and their problems as one text, for a reader who knows which resource they are of. */
export const joinedMessages = (diagnostics: readonly Pick<Diagnostic, "field" | "message">[]): string =>
  diagnostics.map(({ field, message }) => (field ? `${field}: ${message}` : message)).join(". ");

/** In order of place, each once. */
export function sortedDiagnostics(diagnostics: Iterable<Diagnostic>): Diagnostic[] {
  const unique = new Map([...diagnostics].map((diagnostic) => [formatDiagnostic(diagnostic), diagnostic]));
  return [...unique]
    .toSorted(
      ([textA, a], [textB, b]) =>
        compareText(a.file ?? "", b.file ?? "") || (a.line ?? 0) - (b.line ?? 0) || compareText(textA, textB),
    )
    .map(([, diagnostic]) => diagnostic);
}

/** By code unit, so that no locale changes an order that reaches the output. */
export const compareText = (a: string, b: string): number => (a < b ? -1 : a > b ? 1 : 0);
