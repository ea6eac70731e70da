import { isDeepStrictEqual } from "node:util";
import { hasErrors, type Diagnostic } from "../model/diagnostic.ts";
import type { Resource } from "../model/resource.ts";
import { ownDiagnostics, type Catalog, type Definition, type Outcome } from "./catalog.ts";
import { fileNotice } from "./files.ts";
import { riskOf, type Risk } from "./risk.ts";

/** How long files must stay unchanged before a risky change is believed. */
const QUIET_MS: Record<Risk, number> = { opens: 3000, removes: 1000, closes: 1000 };
/** Files that are never quiet must not hold a change for ever, so it is believed after this many quiet periods. */
const MOST_PERIODS = 10;

/** A file as it was last read, of which the catalog does not have everything yet. */
interface PendingFile {
  readonly definitions: readonly Definition[];
  readonly changedAt: number;
  /** What was held, and why, when the catalog was last given the rest. */
  written?: string;
}

/** A risky change to one resource. */
interface Proposal {
  readonly risk: Risk;
  readonly after: Resource | undefined;
  /** A file that must be corrected first. */
  readonly blocker?: string | undefined;
  /** Since when the files have asked for this same change, with no blocker. */
  readonly since: number;
  readonly dueAt: number;
}

const keysOf = (definitions: readonly Definition[]) => definitions.flatMap(({ parsed }) => parsed.key ?? []);

/** Such a document may be any resource at all. */
const isUnidentified = ({ parsed: { key, findings } }: Definition) =>
  hasErrors(key === undefined ? findings : findings.filter(({ code }) => code === "unknown-kind"));

/** Passes what files say on to a catalog, and holds risky changes back until the files are quiet and readable. */
export class PendingFiles {
  readonly #catalog: Catalog;
  readonly #files = new Map<string, PendingFile>();
  /** The files that a missing resource may be in. An empty one may be about to be filled. */
  readonly #broken = new Set<string>();
  readonly #empty = new Set<string>();
  #proposals = new Map<string, Proposal>();
  /** When a file last did anything but edit its own resources in a way that has no risk. */
  #stirredAt = 0;

  constructor(catalog: Catalog) {
    this.#catalog = catalog;
  }

  /** The file now defines these. One that is gone defines none. */
  set(path: string, definitions: readonly Definition[]): void {
    const changedAt = performance.now();
    const sameKeys = isDeepStrictEqual(new Set(keysOf(definitions)), new Set(keysOf(this.#catalog.ownedBy(path))));
    const wasUnread = [this.#broken.delete(path), this.#empty.delete(path)].includes(true);
    if (!sameKeys || wasUnread) this.#stirredAt = changedAt;
    if (definitions.some(isUnidentified)) this.#broken.add(path);
    this.#files.set(path, { definitions, changedAt });
  }

  /** What the file defines is not known, so it keeps what the catalog has. */
  setUnknown(path: string, { isEmpty }: { isEmpty: boolean }): void {
    this.#files.delete(path);
    (isEmpty ? this.#broken : this.#empty).delete(path);
    (isEmpty ? this.#empty : this.#broken).add(path);
  }

  /**
   * Gives the catalog all that need not wait any longer, going by how the files were at `seenAt`. A change that can open
   * something needs `sawAll`, since an event may have been lost. Returns the changes that only wait for time to pass.
   */
  release(seenAt: number, sawAll: boolean): { outcomes: Outcome[]; waiting: Proposal[] } {
    const files = Array.from(this.#files, ([path, file]) => {
      const owned = this.#catalog.ownedBy(path);
      return { path, file, owned, keys: [...new Set([...keysOf(file.definitions), ...keysOf(owned)])] };
    });
    this.#propose(files);
    const risky = new Map(
      [...this.#proposals].filter(
        ([, { risk, blocker, dueAt }]) => blocker !== undefined || dueAt > seenAt || (risk === "opens" && !sawAll),
      ),
    );
    const isWaiting = (key: string) => risky.has(key) && risky.get(key)?.blocker === undefined;
    // A short wait holds the whole file, so that one save is one revision. A blocker may stay for long, so it does not.
    const held = new Set([...risky.keys(), ...files.flatMap(({ keys }) => (keys.some(isWaiting) ? keys : []))]);
    const isHeld = ({ parsed }: Definition) => held.has(parsed.key ?? "");

    const writes = files.flatMap(({ path, file, owned, keys }) => {
      const [heldKeys, notices] = [keys.filter((key) => held.has(key)), waitNotices(path, keys, risky)];
      const written = JSON.stringify([heldKeys, notices]);
      if (heldKeys.length === 0) this.#files.delete(path);
      if (written === file.written) return [];
      file.written = written;
      const definitions = [...file.definitions.filter((each) => !isHeld(each)), ...owned.filter(isHeld)];
      const documents = definitions.map(({ document }) => document);
      return { path, documents, notices: [...notices, ...file.definitions.filter(isHeld).flatMap(ownDiagnostics)] };
    });
    // Every addition goes in before any removal, so that a resource that has moved keeps its last good version.
    const added = writes.map(({ path, documents }) => this.#catalog.put(path, documents).changes);
    const replaced = writes.map(({ path, documents, notices }) => this.#catalog.replace(path, documents, notices));
    return {
      outcomes: replaced.length === 0 ? [] : [{ changes: added.flat(), diagnostics: [], keys: [] }, ...replaced],
      waiting: [...risky.values()].filter(({ blocker }) => blocker === undefined),
    };
  }

  /** Works out, resource by resource, what taking all of the pending files would risk. A move between files risks nothing. */
  #propose(files: readonly { path: string; file: PendingFile; keys: readonly string[] }[]): void {
    const resources = new Map<string, { definitions: Definition[]; changedAt: number; faulty?: string }>();
    for (const { path, file, keys } of files) {
      const isFaulty = file.definitions.some(({ parsed }) => hasErrors(parsed.findings));
      for (const key of keys) {
        const settled = this.#catalog.definitions(key).filter(({ owner }) => !this.#files.has(owner));
        const resource = resources.get(key) ?? { definitions: settled, changedAt: 0 };
        resource.changedAt = Math.max(resource.changedAt, file.changedAt);
        if (isFaulty) resource.faulty = path;
        resources.set(key, resource);
      }
      for (const definition of file.definitions)
        resources.get(definition.parsed.key ?? "")?.definitions.push(definition);
    }
    const risky = [...resources].flatMap(([key, resource]) => {
      const change = this.#catalog.preview(key, resource.definitions);
      const risk = riskOf(change, this.#catalog);
      if (risk) this.#stirredAt = Math.max(this.#stirredAt, resource.changedAt);
      return risk ? { ...resource, key, risk, after: change.after } : [];
    });
    const [[broken], [empty], earlier] = [this.#broken, this.#empty, this.#proposals];
    this.#proposals = new Map();
    for (const { key, risk, after, changedAt, faulty } of risky) {
      const blocker = { opens: faulty ?? broken ?? empty, removes: faulty ?? broken, closes: undefined }[risk];
      const last = earlier.get(key);
      const isSame = last && last.blocker === undefined && isDeepStrictEqual(last.after, after);
      const since = isSame ? last.since : performance.now();
      const quietAt = (risk === "opens" ? this.#stirredAt : changedAt) + QUIET_MS[risk];
      const dueAt = Math.min(quietAt, since + MOST_PERIODS * QUIET_MS[risk]);
      this.#proposals.set(key, { risk, after, blocker, since, dueAt });
    }
  }
}

/** Says why the file's changes wait. The second that an ordinary removal takes is not worth a warning. */
function waitNotices(path: string, keys: readonly string[], risky: ReadonlyMap<string, Proposal>): Diagnostic[] {
  return keys.flatMap((resource) => {
    const { risk, after, blocker } = risky.get(resource) ?? {};
    if (blocker === undefined && risk !== "opens") return [];
    const change = after ? "this change could open traffic, so it" : "its removal";
    const message =
      blocker === undefined
        ? `${change} waits until the files have been unchanged for ${QUIET_MS.opens / 1000} s, in case one is half written`
        : `${change} waits while ${blocker} is empty or has errors, since what is missing may be there; correct that file, or delete it`;
    return { ...fileNotice(path, "change-held", message), resource };
  });
}
