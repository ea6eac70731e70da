import { existsSync, watch, type FSWatcher } from "node:fs";
import { basename, dirname, join } from "node:path";
import { errorText } from "../model/diagnostic.ts";

const RESTART_MS = 10;
const POLL_MS = 2000;
/** A large folder is polled less often, so that the cost of a second spent idle does not grow with it. */
const POLL_MS_PER_FILE = 4;

interface FolderWatcherOptions {
  /** Called with the path of an entry that may have changed, or with none when any may have. */
  changed: (path?: string) => void;
  failed: (error: unknown) => void;
  keepsProcessAlive?: boolean;
}

/**
 * Watches folders, which need not exist and may be replaced. Network and virtual-machine mounts may give no events at
 * all, so every few seconds it also reports that anything may have changed.
 */
export class FolderWatcher {
  readonly #options: FolderWatcherOptions;
  #folders: ReadonlySet<string> = new Set();
  #watchers: FSWatcher[] = [];
  #pollMs = POLL_MS;
  #timer: NodeJS.Timeout | undefined;
  #isRestarting = false;
  #isFailing = false;
  #isClosed = false;

  constructor(options: FolderWatcherOptions) {
    this.#options = options;
  }

  /** Sets the absolute paths to watch, and says how many files they hold. */
  follow(folders: ReadonlySet<string>, files: number): void {
    this.#pollMs = Math.max(POLL_MS, files * POLL_MS_PER_FILE);
    const hasNew = [...folders].some((folder) => !this.#folders.has(folder));
    this.#folders = folders;
    // The restart also reports whatever changed between the caller's listing and the start of the new watcher.
    if (hasNew) this.#restartSoon();
  }

  close(): void {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    for (const watcher of this.#watchers) watcher.close();
  }

  #restartSoon(): void {
    if (!this.#isRestarting) this.#restartIn(RESTART_MS);
    this.#isRestarting = true;
  }

  #restartIn(delay: number): void {
    if (this.#isClosed) return;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#restart(), delay);
    if (!this.#options.keepsProcessAlive) this.#timer.unref();
  }

  /** A folder that is deleted and made again needs a new watcher, so all are renewed. */
  #restart(): void {
    const ancestry = this.#ancestry();
    const [old, wasFailing] = [this.#watchers, this.#isFailing];
    this.#watchers = [];
    this.#isRestarting = this.#isFailing = false;
    // From the top down, so that a folder made meanwhile is either found or reported.
    for (const folder of [...ancestry].toSorted()) {
      try {
        const watcher = watch(folder, { persistent: false }, (_, name) => {
          // An event about the folder itself comes under its own name.
          if (name === null || name === basename(folder) || ancestry.has(join(folder, name))) this.#restartSoon();
          else if (this.#folders.has(folder)) this.#options.changed(join(folder, name));
        });
        this.#watchers.push(watcher.on("error", () => this.#restartSoon()));
      } catch (error) {
        if (!this.#folders.has(folder) || !existsSync(folder)) continue;
        if (!wasFailing && !this.#isFailing)
          this.#options.failed(new Error(`cannot watch ${folder}, so it is only polled: ${errorText(error)}`));
        this.#isFailing = true;
      }
    }
    for (const watcher of old) watcher.close();
    this.#restartIn(this.#pollMs);
    this.#options.changed();
  }

  /** The folders, and the ones above them in which their coming, going or renaming shows. */
  #ancestry(): Set<string> {
    const ancestry = new Set<string>();
    for (const folder of this.#folders) {
      let path = folder;
      for (let above = 0; path !== dirname(path) && (above < 2 || !existsSync(path)); above++) {
        ancestry.add(path);
        path = dirname(path);
      }
      ancestry.add(path);
    }
    return ancestry;
  }
}
