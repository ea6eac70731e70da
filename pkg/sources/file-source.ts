import { existsSync, watch, type FSWatcher } from "node:fs";
import { basename, dirname, resolve } from "node:path";
import type { Diagnostic } from "../model/diagnostic.ts";
import type { Catalog, Outcome } from "./catalog.ts";
import { fileContent, fileFault, listedFiles, type FileContent, type Listing } from "./files.ts";

// Long enough to gather the several events of one save.
const GATHER_MS = 20;
/** A file that loses resources must stay so for this long: it may be half written, or about to be renamed into place. */
const SETTLE_MS = 1000;

export interface FileSourceOptions {
  paths: readonly string[];
  catalog: Catalog;
  /** Called with all that one look at the files changed, to be served as one revision. */
  commit(outcomes: Outcome[]): void;
  failed: (error: unknown) => void;
}

/** The nearest folder above the path that exists, which is where its coming, going or renaming shows. */
function existingParent(path: string): string {
  const parent = dirname(path);
  return parent === path || existsSync(parent) ? parent : existingParent(parent);
}

/**
 * Keeps a catalog in step with files and folders. Events only prompt a look, and the files' stamps say what changed:
 * that way a rename, a symlink swap and a lost event are all the same case.
 */
export class FileSource {
  readonly #options: FileSourceOptions;
  /** The stamp of each file as the catalog has it. */
  readonly #stamps = new Map<string, string>();
  readonly #watchers = new Map<string, FSWatcher>();
  /** How the files looked when a removal was first seen, and when that may be believed. */
  #settling: { stamps: string; at: number } | undefined;
  #loaded = false;
  #watching = false;
  #timer: NodeJS.Timeout | undefined;
  #timerAt = Infinity;
  #looking: Promise<void> = Promise.resolve();

  constructor(options: FileSourceOptions) {
    this.#options = options;
  }

  async load(watching: boolean): Promise<void> {
    this.#watching = watching;
    await (this.#looking = this.#look());
    this.#loaded = true;
  }

  async close(): Promise<void> {
    this.#watching = false;
    clearTimeout(this.#timer);
    await this.#looking;
    for (const watcher of this.#watchers.values()) watcher.close();
  }

  #lookIn(delay: number): void {
    const at = performance.now() + delay;
    if (!this.#watching || at >= this.#timerAt) return;
    clearTimeout(this.#timer);
    this.#timerAt = at;
    this.#timer = setTimeout(() => {
      this.#timerAt = Infinity;
      this.#looking = this.#looking.then(() => this.#look()).catch(this.#options.failed);
    }, delay);
  }

  async #look(): Promise<void> {
    const { paths, catalog } = this.#options;
    const listing = await listedFiles(paths);
    if (this.#watching) this.#watch(listing);

    const changed = new Map<string, { stamp: string; content: FileContent }>();
    for (const [path, { stamp }] of listing.files)
      if (this.#stamps.get(path) !== stamp) changed.set(path, { stamp, content: await fileContent(path) });
    for (const [path, fault] of listing.faults)
      if (this.#stamps.get(path) !== fault.message) changed.set(path, { stamp: fault.message, content: { fault } });
    // The files under a folder that cannot be read are not known to be gone.
    const faulty = [...listing.faults.keys()].map((path) => `${resolve(path)}/`);
    const gone = [...this.#stamps.keys()].filter(
      (path) => !listing.files.has(path) && !faulty.some((folder) => `${resolve(path)}/`.startsWith(folder)),
    );

    const losing = [...changed].filter(
      ([path, { content }]) => "documents" in content && catalog.wouldRemove(path, content.documents),
    );
    // Everything waits together, so that moving a resource from one file to another is one change.
    if (
      gone.length + losing.length > 0 &&
      !this.#hasSettled(JSON.stringify([gone, losing.map(([path, { stamp }]) => [path, stamp])]))
    )
      return;
    this.#settling = undefined;

    // What is added goes in before what is removed, so that a moved resource keeps its last good version.
    const order = [...changed].toSorted(
      ([a], [b]) => Number(losing.some(([path]) => path === a)) - Number(losing.some(([path]) => path === b)),
    );
    const outcomes = order.map(([path, { stamp, content }]) => {
      this.#stamps.set(path, stamp);
      return this.#take(path, content);
    });
    for (const path of gone) {
      this.#stamps.delete(path);
      outcomes.push(catalog.replace(path, []));
    }
    if (outcomes.length > 0) this.#options.commit(outcomes);
  }

  #hasSettled(stamps: string): boolean {
    if (this.#settling?.stamps !== stamps) this.#settling = { stamps, at: performance.now() + SETTLE_MS };
    const wait = this.#settling.at - performance.now();
    if (wait > 0) this.#lookIn(Math.ceil(wait));
    return wait <= 0;
  }

  #take(path: string, content: FileContent): Outcome {
    const { catalog } = this.#options;
    if ("fault" in content) return catalog.fail(path, content.fault);
    if (!this.#loaded || !content.blank || !catalog.wouldRemove(path, []))
      return catalog.replace(path, content.documents);
    const message =
      "is empty, so its last resources are kept; delete the file, or leave a comment in it, to remove them";
    const empty: Diagnostic = {
      severity: "warning",
      code: "empty-file",
      resource: null,
      file: path,
      line: 1,
      field: null,
      message,
    };
    return catalog.fail(path, empty);
  }

  #watch({ files, folders }: Listing): void {
    // In a folder that is watched only for the sake of some entries, other entries are noise.
    const wanted = new Map<string, Set<string> | "all">([...folders].map((folder) => [folder, "all"]));
    for (const path of [
      ...this.#options.paths.map((each) => resolve(each)),
      ...Array.from(files.values(), ({ realPath }) => realPath),
    ]) {
      const parent = existingParent(path);
      const names = wanted.get(parent) ?? new Set();
      wanted.set(parent, names === "all" || parent !== dirname(path) ? "all" : names.add(basename(path)));
    }
    // A folder that is deleted and made again needs a new watcher, so all are renewed. The new ones start first.
    const old = [...this.#watchers];
    this.#watchers.clear();
    for (const [folder, names] of wanted) {
      try {
        const watcher = watch(folder, (event, name) => {
          if (names === "all" || event === "rename" || name === null || names.has(name)) this.#lookIn(GATHER_MS);
        });
        this.#watchers.set(
          folder,
          watcher.on("error", () => this.#lookIn(GATHER_MS)),
        );
      } catch (error) {
        if (existsSync(folder))
          this.#options.failed(new Error(`cannot watch ${folder}: ${fileFault(folder, error).message}`));
        this.#lookIn(SETTLE_MS);
      }
    }
    // Something may have changed between the listing and the start of its watcher.
    if ([...wanted.keys()].some((folder) => !old.some(([watched]) => watched === folder))) this.#lookIn(GATHER_MS);
    for (const [, watcher] of old) watcher.close();
  }
}
