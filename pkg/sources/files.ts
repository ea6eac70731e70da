import { createReadStream, type BigIntStats } from "node:fs";
import { readdir, readFile, realpath, stat } from "node:fs/promises";
import { basename, join } from "node:path";
import { compareText, errorText, type Diagnostic } from "../model/diagnostic.ts";
import { FileError, MAX_FILE_BYTES, oversized, parseFile, type Document } from "../model/yaml.ts";
import { runInSlices } from "../util/steps.ts";

const MAX_FOLDER_DEPTH = 16;

/** What a file holds, or why that is not known. */
export type FileContent = { documents: Document[]; blank: boolean } | { fault: Diagnostic };

export interface Listing {
  /** Each file by its path as the user would write it, with a stamp that changes when the file does. */
  files: Map<string, { stamp: string; realPath: string }>;
  /** The folders that were searched, by their real paths. The identity changes when one is replaced or unmounted. */
  folders: Map<string, { path: string; identity: string; isEmpty: boolean }>;
  danglingLinks: string[];
  faults: Map<string, Diagnostic>;
}

export const errorCode = (error: unknown) => (error instanceof Error && "code" in error ? error.code : undefined);

/** A warning about a file as a whole. */
export function fileNotice(file: string, code: string, message: string): Diagnostic {
  return { severity: "warning", code, resource: null, file, line: null, field: null, message };
}

function fileFault(file: string, error: unknown): Diagnostic {
  const base = { severity: "error", resource: null, file, line: null, field: null } as const;
  if (error instanceof FileError)
    return { ...base, code: error.code, line: error.line ?? null, message: error.message };
  if (errorCode(error) === "ENOENT") return { ...base, code: "not-found", message: "does not exist; check the path" };
  return {
    ...base,
    code: "unreadable",
    message: `cannot be read: ${errorText(error)}; check the path and its permissions`,
  };
}

/** Leaves out editors' working files, and the `..data` folders of a mounted ConfigMap. */
const isHidden = (name: string): boolean => /^[.#~]/.test(name) || name === "node_modules";

/** A plugin's package may sit beside the resources, and its own JSON files are none. */
export const isResourceName = (name: string) =>
  /\.(ya?ml|json)$/i.test(name) && !/^(package(-lock)?|tsconfig.*)\.json$/.test(name) && !isHidden(name);

/** Changes when the file does. A pipe can be read only once, so its stamp never changes. */
export const stampOf = (stats: BigIntStats): string =>
  stats.isFile() ? `${stats.ino} ${stats.size} ${stats.mtimeNs} ${stats.ctimeNs}` : "not a file";

/** The files that the paths name, searching folders. A file that is reached twice is listed once. */
export async function listedFiles(paths: readonly string[]): Promise<Listing> {
  const listing: Listing = { files: new Map(), folders: new Map(), danglingLinks: [], faults: new Map() };
  const seen = new Set<string>();

  /** The real path is given where it is known, which is for every entry of a folder but a link. */
  async function visit(path: string, depth: number, knownRealPath?: string): Promise<void> {
    try {
      const stats = await stat(path, { bigint: true });
      if (!stats.isDirectory() && depth > 0 && !isResourceName(basename(path))) return;
      // A pipe, as from `<(helm template)`, has no real path.
      const realPath = knownRealPath ?? (await realpath(path).catch(() => path));
      if (seen.has(realPath)) return;
      seen.add(realPath);
      if (!stats.isDirectory()) return void listing.files.set(path, { stamp: stampOf(stats), realPath });
      if (depth === MAX_FOLDER_DEPTH)
        throw new FileError("too-large", `is more than ${MAX_FOLDER_DEPTH} folders deep; move it up`);
      const filesBefore = listing.files.size;
      const entries = (await readdir(path, { withFileTypes: true })).filter(({ name }) => !isHidden(name));
      for (const entry of entries.toSorted((a, b) => compareText(a.name, b.name)))
        await visit(join(path, entry.name), depth + 1, entry.isSymbolicLink() ? undefined : join(realPath, entry.name));
      const identity = `${stats.dev} ${stats.ino} ${stats.birthtimeNs}`;
      listing.folders.set(realPath, { path, identity, isEmpty: listing.files.size === filesBefore });
    } catch (error) {
      // Any other entry that vanishes from a folder while we look has simply been deleted.
      if (depth === 0 || errorCode(error) !== "ENOENT") listing.faults.set(path, fileFault(path, error));
      else if (knownRealPath === undefined) listing.danglingLinks.push(path);
    }
  }

  for (const path of paths) await visit(path, 0);
  return listing;
}

async function contentOf(bytes: Uint8Array, file: string): Promise<FileContent> {
  try {
    const documents = await runInSlices(parseFile(bytes, file));
    const blank = documents.length === 0 && bytes.every((byte) => byte <= 0x20 || byte >= 0x80);
    return { documents, blank };
  } catch (error) {
    return { fault: fileFault(file, error) };
  }
}

/** Reads a pipe or a device, which may never end, up to the limit. */
export async function streamContent(stream: AsyncIterable<Uint8Array>, file: string): Promise<FileContent> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of stream) {
    if ((size += chunk.length) > MAX_FILE_BYTES) return { fault: fileFault(file, oversized()) };
    chunks.push(chunk);
  }
  return contentOf(Buffer.concat(chunks), file);
}

export async function fileContent(path: string): Promise<FileContent> {
  try {
    const stats = await stat(path);
    if (stats.size > MAX_FILE_BYTES) throw oversized();
    return await (stats.isFile() ? contentOf(await readFile(path), path) : streamContent(createReadStream(path), path));
  } catch (error) {
    return { fault: fileFault(path, error) };
  }
}
