import { lstat } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import type { Diagnostic } from "../model/diagnostic.ts";
import {
  fileContent,
  fileNotice,
  isResourceName,
  listedFiles,
  stampOf,
  type FileContent,
  type Listing,
} from "./files.ts";

const isWithin = (path: string, folder: string) => `${resolve(path)}/`.startsWith(`${resolve(folder)}/`);

/**
 * Finds and reads the files that have changed since it last looked. Events only say where to look, and the files' stamps
 * say what changed: that way a rename, a symlink swap and a lost event are all the same case.
 */
export class FileScanner {
  readonly #paths: readonly string[];
  /** For each path, the stamp that it had when it was read, or the reason that it could not be. */
  readonly #stamps = new Map<string, string>();
  /** The identity that each folder had when it last held files. */
  readonly #identities = new Map<string, string>();
  #listing: Listing | undefined;
  #byRealPath = new Map<string, string>();

  constructor(paths: readonly string[]) {
    this.#paths = paths;
  }

  get size(): number {
    return this.#stamps.size;
  }

  /** The folders in which a change can show. */
  folders(): Set<string> {
    const named = this.#paths.map((path) => (this.#listing?.files.has(path) ? dirname(resolve(path)) : resolve(path)));
    const holding = [...this.#byRealPath.keys()].map((path) => dirname(resolve(path)));
    return new Set([...named, ...holding, ...(this.#listing?.folders.keys() ?? [])]);
  }

  /**
   * The new content of each file that has changed, or nothing for one that is gone. Given the real paths that events
   * named, it looks only at those if it can, and `isComplete` says whether it looked at everything.
   */
  async scan(suspects?: Iterable<string>) {
    const updated = suspects && this.#listing && (await this.#update(this.#listing, suspects));
    const { files, faults } = updated && this.#listing ? this.#listing : await this.#list();
    const changes = new Map<string, FileContent | undefined>();
    for (const path of new Set(updated ?? [...files.keys(), ...faults.keys(), ...this.#stamps.keys()])) {
      const [fault, before] = [faults.get(path), this.#stamps.get(path)];
      const stamp = fault?.message ?? files.get(path)?.stamp;
      if (stamp === before) continue;
      if (stamp !== undefined) {
        const content = fault ? { fault } : await fileContent(path);
        // A failed read may be a passing fault of the disk, so its stamp is not kept, and the next poll tries again.
        const failure = "fault" in content && content.fault.code === "unreadable" ? content.fault.message : undefined;
        this.#stamps.set(path, failure ?? stamp);
        if (failure === undefined || failure !== before) changes.set(path, content);
      } else if (![...faults.keys()].some((folder) => isWithin(path, folder))) {
        // The files under a folder that cannot be read are not known to be gone.
        this.#stamps.delete(path);
        changes.set(path, undefined);
      }
    }
    return { changes, isComplete: !updated };
  }

  async #list(): Promise<Listing> {
    const listing = await listedFiles(this.#paths);
    // These two are how a volume looks when it is unmounted, which is not a request to delete what was on it.
    const doubts: Diagnostic[] = listing.danglingLinks.map((link) =>
      fileNotice(link, "not-found", "links to nothing, so its last resources are kept; mend the link, or delete it"),
    );
    for (const { path, identity, isEmpty } of listing.folders.values()) {
      const message =
        "was replaced by an empty folder, so its last resources are kept; put a file in it, if only a comment";
      if (!isEmpty) this.#identities.set(path, identity);
      else if ((this.#identities.get(path) ?? identity) !== identity)
        doubts.push(fileNotice(path, "not-found", message));
    }
    for (const doubt of doubts) {
      const path = doubt.file ?? "";
      if ([...this.#stamps.keys()].some((known) => isWithin(known, path))) listing.faults.set(path, doubt);
    }
    this.#byRealPath = new Map(Array.from(listing.files, ([path, { realPath }]) => [realPath, path]));
    return (this.#listing = listing);
  }

  /** Updates the listing for ordinary files, and returns their paths. Returns nothing if a link or a folder is involved. */
  async #update({ files, folders, faults }: Listing, suspects: Iterable<string>): Promise<string[] | undefined> {
    const updated: string[] = [];
    for (const realPath of suspects) {
      const stats = await lstat(realPath, { bigint: true }).catch(() => undefined);
      const [folder, name] = [folders.get(dirname(realPath))?.path, basename(realPath)];
      const entry = folder !== undefined && isResourceName(name) ? join(folder, name) : undefined;
      const known = this.#byRealPath.get(realPath);
      const path = known ?? entry;
      if (stats && !stats.isFile()) return undefined;
      if (!(stats && known) && this.#paths.some((each) => resolve(each) === realPath)) return undefined;
      if (path === undefined) continue;
      const wasLink = known === undefined ? files.has(path) : !stats && known !== entry;
      if (wasLink || faults.has(path)) return undefined;
      updated.push(path);
      if (stats) {
        files.set(path, { stamp: stampOf(stats), realPath });
        this.#byRealPath.set(realPath, path);
      } else {
        files.delete(path);
        this.#byRealPath.delete(realPath);
      }
    }
    return updated;
  }
}
