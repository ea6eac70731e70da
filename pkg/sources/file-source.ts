import type { Catalog, Outcome } from "./catalog.ts";
import { FileScanner } from "./file-scanner.ts";
import { fileNotice, type FileContent } from "./files.ts";
import { FolderWatcher } from "./folder-watch.ts";
import { PendingFiles } from "./pending-files.ts";

// Long enough to gather the several events of one save.
const GATHER_MS = 20;

interface FileSourceOptions {
  paths: readonly string[];
  catalog: Catalog;
  /** Called with all that one look at the files changed, to be served as one revision. */
  commit(outcomes: Outcome[]): Promise<void>;
  failed: (error: unknown) => void;
}

/** Keeps a catalog in step with files and folders. */
export class FileSource {
  readonly #options: FileSourceOptions;
  readonly #scanner: FileScanner;
  readonly #pending: PendingFiles;
  #watcher: FolderWatcher | undefined;
  /** The paths that events have named since the last look. Nothing, if every file is to be looked at. */
  #suspects: Set<string> | undefined = new Set();
  #isLookScheduled = false;
  #gatherTimer: NodeJS.Timeout | undefined;
  #releaseTimer: NodeJS.Timeout | undefined;
  #looking: Promise<void> = Promise.resolve();

  constructor(options: FileSourceOptions) {
    this.#options = options;
    this.#scanner = new FileScanner(options.paths);
    this.#pending = new PendingFiles(options.catalog);
  }

  /** Nothing is held back at first, since nothing is being served yet. */
  async load(watching: boolean): Promise<void> {
    const { catalog, failed } = this.#options;
    const { changes } = await this.#read();
    const outcomes = Array.from(changes, ([path, content]) =>
      content && "fault" in content
        ? catalog.fail(path, content.fault)
        : catalog.replace(path, content?.documents ?? []),
    );
    if (outcomes.length > 0) await this.#options.commit(outcomes);
    if (!watching) return;
    const changed = (path?: string) => this.#suspect(path === undefined ? undefined : [path]);
    this.#watcher = new FolderWatcher({ changed, failed, keepsProcessAlive: true });
    this.#watcher.follow(this.#scanner.folders(), this.#scanner.size);
  }

  async close(): Promise<void> {
    this.#watcher?.close();
    this.#watcher = undefined;
    await this.#looking;
    clearTimeout(this.#gatherTimer);
    clearTimeout(this.#releaseTimer);
  }

  /** Has these paths looked at soon, or with none, every file. */
  #suspect(paths?: readonly string[]): void {
    if (!paths) this.#suspects = undefined;
    for (const path of paths ?? []) this.#suspects?.add(path);
    if (this.#isLookScheduled) return;
    this.#isLookScheduled = true;
    this.#gatherTimer = setTimeout(() => {
      this.#looking = this.#looking.then(() => this.#look()).catch(this.#options.failed);
    }, GATHER_MS);
  }

  /** Validates as well, since that may pause here, and may not once the catalog is being written. */
  async #read(suspects?: Set<string>) {
    const scan = await this.#scanner.scan(suspects);
    const documents = [...scan.changes.values()].flatMap((each) => (each && "documents" in each ? each.documents : []));
    await this.#options.catalog.validateInSlices(documents);
    return scan;
  }

  async #look(): Promise<void> {
    if (!this.#watcher) return;
    const [suspects, startedAt] = [this.#suspects, performance.now()];
    this.#suspects = new Set();
    this.#isLookScheduled = false;
    const { changes, isComplete } = await this.#read(suspects);
    if (isComplete) this.#watcher?.follow(this.#scanner.folders(), this.#scanner.size);

    const faults = [...changes].flatMap(([path, content]) => this.#take(path, content));
    const { outcomes, waiting } = this.#pending.release(startedAt, isComplete);
    clearTimeout(this.#releaseTimer);
    const [next] = waiting.toSorted((a, b) => a.dueAt - b.dueAt);
    if (next) {
      const lookAgain = () => this.#suspect(next.risk === "opens" ? undefined : []);
      this.#releaseTimer = setTimeout(lookAgain, Math.max(0, next.dueAt - performance.now()));
    }
    if (faults.length + outcomes.length > 0) await this.#options.commit([...faults, ...outcomes]);
  }

  #take(path: string, content: FileContent | undefined): Outcome[] {
    const { catalog } = this.#options;
    if (content && "fault" in content) {
      this.#pending.setUnknown(path, { isEmpty: false });
      return [catalog.fail(path, content.fault)];
    }
    if (!content?.blank) {
      this.#pending.set(path, catalog.read(path, content?.documents ?? []));
      return [];
    }
    this.#pending.setUnknown(path, { isEmpty: true });
    if (catalog.ownedBy(path).length === 0) return [catalog.replace(path, [])];
    const message =
      "is empty, so its last resources are kept; delete the file, or leave a comment in it, to remove them";
    return [catalog.fail(path, { ...fileNotice(path, "empty-file", message), line: 1 })];
  }
}
