import { hideKeys, withKeysHidden } from "../envoy/redact.ts";
import { formatDiagnostic, hasErrors, printable, type Diagnostic } from "../model/diagnostic.ts";

/** The command was called wrongly. */
export class UsageError extends Error {}

export const print = (text: string): void => void process.stdout.write(`${hideKeys(text)}\n`);

export const printJson = (value: unknown): void =>
  void process.stdout.write(`${JSON.stringify(withKeysHidden(value), null, 2)}\n`);

export const note = (text: string): void => void process.stderr.write(`${hideKeys(text)}\n`);

export const counted = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? "" : "s"}`;

export const offlineText = ({ id, since }: { id: string; since: string | null }): string =>
  printable(`${id} is offline${since ? ` since ${since}` : ", and has not connected since the control plane started"}`);

/** Prints diagnostics beside a command's result, and returns the exit code. */
export function reported(diagnostics: readonly Diagnostic[]): number {
  for (const diagnostic of diagnostics) note(formatDiagnostic(diagnostic));
  return hasErrors(diagnostics) ? 1 : 0;
}

export function table(rows: readonly (readonly string[])[]): string {
  const cells = rows.map((row) => row.map(printable));
  const widths = (cells[0] ?? []).map((_, column) =>
    cells.reduce((width, row) => Math.max(width, row[column]?.length ?? 0), 0),
  );
  return cells
    .map((row) =>
      row
        .map((cell, column) => cell.padEnd(widths[column] ?? 0))
        .join("  ")
        .trimEnd(),
    )
    .join("\n");
}
