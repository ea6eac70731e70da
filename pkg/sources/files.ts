import { createReadStream } from "node:fs";
import { readdir, readFile, realpath, stat } from "node:fs/promises";
import { basename, join } from "node:path";
import { errorText, type Diagnostic } from "../model/diagnostic.ts";
import { fileDocuments, FileError, MAX_FILE_BYTES, oversized, type Document } from "../model/yaml.ts";

const MAX_FOLDER_DEPTH = 16;

/** What a file holds, or why that is not known. */
export type FileContent = { documents: Document[]; blank: boolean } | { fault: Diagnostic };

export interface Listing {
  /** Each file by its path as the user would write it, with a stamp that changes when the file does. */
  files: Map<string, { stamp: string; realPath: string }>;
  /** The real paths of the folders that were searched. */
  folders: Set<string>;
  faults: Map<string, Diagnostic>;
}

const codeOf = (error: unknown) => (error instanceof Error && "code" in error ? error.code : undefined);

export function fileFault(file: string, error: unknown): Diagnostic {
  const base = { severity: "error", resource: null, file, line: null, field: null } as const;
  if (error instanceof FileError)
    return { ...base, code: error.code, line: error.line ?? null, message: error.message };
  if (codeOf(error) === "ENOENT") return { ...base, code: "not-found", message: "does not exist; check the path" };
  return {
    ...base,
    code: "unreadable",
    message: `cannot be read: ${errorText(error)}; check the path and its permissions`,
  };
}

/** Leaves out editors' working files, and the `..data` folders of a mounted ConfigMap. */
const isHidden = (name: string): boolean => /^[.#~]/.test(name) || name === "node_modules";

/** A plugin's package may sit beside the resources, and its own JSON files are none. */
const isResourceFile = (path: string) =>
  /\.(ya?ml|json)$/i.test(path) && !/^(package(-lock)?|tsconfig.*)\.json$/.test(basename(path));

async function fileStamp(path: string): Promise<{ stamp: string; isFolder: boolean }> {
  const stats = await stat(path, { bigint: true });
  return { stamp: `${stats.ino} ${stats.size} ${stats.mtimeNs} ${stats.ctimeNs}`, isFolder: stats.isDirectory() };
}

/** The files that the paths name, searching folders. A file that is reached twice is listed once. */
export async function listedFiles(paths: readonly string[]): Promise<Listing> {
  const listing: Listing = { files: new Map(), folders: new Set(), faults: new Map() };
  const seen = new Set<string>();

  async function visit(path: string, depth: number): Promise<void> {
    try {
      const { stamp, isFolder } = await fileStamp(path);
      if (!isFolder && depth > 0 && !isResourceFile(path)) return;
      // A pipe, as from `<(helm template)`, has no real path.
      const realPath = await realpath(path).catch(() => path);
      if (seen.has(realPath)) return;
      seen.add(realPath);
      if (!isFolder) return void listing.files.set(path, { stamp, realPath });
      if (depth === MAX_FOLDER_DEPTH)
        throw new FileError("too-large", `is more than ${MAX_FOLDER_DEPTH} folders deep; move it up`);
      listing.folders.add(realPath);
      for (const name of (await readdir(path)).toSorted())
        if (!isHidden(name)) await visit(join(path, name), depth + 1);
    } catch (error) {
      // Something that vanishes from a folder while we look has simply been deleted.
      if (depth === 0 || codeOf(error) !== "ENOENT") listing.faults.set(path, fileFault(path, error));
    }
  }

  for (const path of paths) await visit(path, 0);
  return listing;
}

function contentOf(bytes: Uint8Array, file: string): FileContent {
  try {
    const documents = fileDocuments(bytes, file);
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
    return stats.isFile() ? contentOf(await readFile(path), path) : await streamContent(createReadStream(path), path);
  } catch (error) {
    return { fault: fileFault(path, error) };
  }
}
