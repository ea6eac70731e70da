// What `apply` and `delete` share: reading files, sending them, and saying what came of it.
import type { ItemDiagnostic, WriteResult } from "../api/writes.ts";
import type { OfflineProxy } from "../control-plane/index.ts";
import { printable, sortedDiagnostics, type Diagnostic } from "../model/diagnostic.ts";
import type { Document } from "../model/yaml.ts";
import { fileContent, listedFiles, streamContent } from "../sources/files.ts";
import { pathOf, Refusal, type Client, type ClientOptions } from "./client.ts";
import { counted, note, offlineText, print, printJson, reported } from "./output.ts";

export interface ChangeOptions extends ClientOptions {
  file?: string[];
  wait?: boolean;
  timeout: number;
  json?: boolean;
}

interface Input {
  documents: Document[];
  faults: Diagnostic[];
}

export async function filesInput(paths: readonly string[]): Promise<Input> {
  const { files, faults } = await listedFiles(paths.filter((path) => path !== "-"));
  const contents = paths.includes("-") ? [await streamContent(process.stdin, "<stdin>")] : [];
  for (const file of files.keys()) contents.push(await fileContent(file));
  return {
    documents: contents.flatMap((content) => ("fault" in content ? [] : content.documents)),
    faults: [...faults.values(), ...contents.flatMap((content) => ("fault" in content ? content.fault : []))],
  };
}

/** Undoes `fieldName`. */
const fieldPath = (field: string) =>
  Array.from(field.matchAll(/\[(\d+|"(?:\\.|[^"\\])*")\]|[\w-]+/g), ([whole, inner]): string | number =>
    inner === undefined ? whole : JSON.parse(inner),
  );

/** The control plane never saw the files, so their names and lines are added here. */
const placed = (diagnostics: readonly ItemDiagnostic[], documents: readonly Document[]): Diagnostic[] =>
  sortedDiagnostics(
    diagnostics.map(({ item, ...diagnostic }) => {
      const document = documents[item ?? -1];
      if (document?.file === undefined) return diagnostic;
      return { ...diagnostic, file: document.file, line: document.line?.(fieldPath(diagnostic.field ?? "")) ?? null };
    }),
  );

async function awaited(client: Client, revision: number, timeout: number): Promise<number> {
  try {
    const path = pathOf("_revisions", revision, "acknowledged");
    const { offline = [] } = await client.get<{ offline?: OfflineProxy[] }>(path, { timeout });
    note(`revision ${revision} is accepted by every connected proxy that it affects`);
    for (const proxy of offline) note(`warning: ${offlineText(proxy)}; it gets the change when it connects`);
    return 0;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    const sources = error.body.nack?.sources ?? [];
    note(`meshloom: the change is stored, but ${printable(error.message.trim())}`);
    if (sources.length > 0) note(`  what it rejected is made from ${printable(sources.join(", "))}`);
    return 1;
  }
}

/** Returns the exit code. */
export async function sendChange(
  client: Client,
  path: "/_apply" | "/_delete",
  { documents, faults }: Input,
  { json, wait, timeout }: ChangeOptions,
): Promise<number> {
  const refused = (diagnostics: Diagnostic[]) => {
    if (json) printJson({ resources: [], diagnostics });
    reported(diagnostics);
    note("meshloom: nothing was changed");
    return 1;
  };
  if (faults.length > 0) return refused(faults);
  if (documents.length === 0) throw new Error("the files hold no resources; check -f");
  const values = documents.map(({ value }) => value);
  const result = await client.post<WriteResult>(path, values).catch((error: unknown) => {
    if (error instanceof Refusal && error.body.diagnostics) return error.body.diagnostics;
    throw error;
  });
  if (Array.isArray(result)) return refused(placed(result, documents));

  const diagnostics = placed(result.diagnostics, documents);
  if (json) printJson({ ...result, diagnostics });
  else for (const { resource, result: outcome } of result.resources) print(`${printable(resource)} ${outcome}`);
  const skipped = path === "/_apply" ? documents.length - result.resources.length : 0;
  if (skipped > 0) note(`skipped ${counted(skipped, "resource")} of other Kubernetes kinds`);
  return Math.max(reported(diagnostics), wait ? await awaited(client, result.revision, timeout) : 0);
}
