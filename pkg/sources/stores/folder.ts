import { existsSync } from "node:fs";
import { rm, stat } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import { errorText } from "../../model/diagnostic.ts";
import { silentLogger, type Logger } from "../../xds/logger.ts";
import { errorCode, stampOf } from "../files.ts";
import { FolderWatcher } from "../folder-watch.ts";
import { FolderInUseError, FolderLock } from "./folder-lock.ts";
import {
  fileName,
  folderRecords,
  hashOf,
  isDraft,
  isRecord,
  makeFolder,
  namesIn,
  put,
  putIfAbsent,
  readRecord,
  settled,
  syncFolder,
} from "./record-files.ts";
import { deliver, lastChanges, turns, type Store, type StoreChange, type StoreListener } from "./store.ts";

export { folderRecords };

/** `rm -r` takes records one by one, so a missing one is judged only when no other has gone for this long. */
const MISSING_MS = 1000;

/**
 * A file for each record, under `<state>/records`. The folder is made only when something is stored, and other processes'
 * writes are followed. A control plane is the folder's `owner`: it keeps others out, since nothing here checks `basedOn`,
 * and writes the records back if the folder is lost.
 */
export function folderStore(state: string, logger: Logger = silentLogger, { owner = false } = {}): Store {
  const folder = resolve(state, "records");
  const lock = owner ? new FolderLock(resolve(state)) : undefined;
  const watcher = new FolderWatcher({ changed: (path) => suspect(path && basename(path)), failed: report });
  const inTurn = turns();
  /** By file, what the listener has, and the stamp that the file had when it was last read. */
  const known = new Map<string, StoreChange>();
  const stamps = new Map<string, string>();
  /** The files to look at again. `undefined` stands for all. */
  const suspects = new Set<string | undefined>();
  /** The files that the owner has found to be gone, and has yet to judge. */
  const missing = new Set<string>();
  let missingTimer: NodeJS.Timeout | undefined;
  let listener: StoreListener = () => {};
  let outage: string | undefined;
  let closed = false;

  function report(error: unknown): void {
    logger.error({ state, reason: errorText(error) }, "cannot follow a change in the state folder");
  }

  function remember(changes: readonly StoreChange[]): readonly StoreChange[] {
    for (const change of changes) {
      if (change.value === undefined) known.delete(fileName(change.key));
      else known.set(fileName(change.key), change);
    }
    return changes;
  }

  async function readChange(name: string): Promise<StoreChange[]> {
    const path = join(folder, name);
    const stamp = await stat(path, { bigint: true }).then(stampOf, () => undefined);
    if (stamp !== undefined && stamp === stamps.get(name)) return [];
    stamps.delete(name);
    const now = await readRecord(path).catch((error: unknown) => {
      // Damage is reported once. A failed read, as when descriptors run out, may hide a revocation, so it is tried again.
      if (stamp !== undefined && !(error instanceof Error && error.cause)) stamps.set(name, stamp);
      throw error;
    });
    const before = known.get(name);
    if (!now) return before ? [{ key: before.key, value: undefined }] : [];
    if (stamp !== undefined) stamps.set(name, stamp);
    return before && hashOf(now.value) === hashOf(before.value) ? [] : [now];
  }

  /** Events only prompt a look, so our own writes, and one event for several, are no special case. */
  async function look(): Promise<void> {
    const [isComplete, named] = [suspects.has(undefined), [...suspects].filter((name) => name !== undefined)];
    suspects.clear();
    if (closed) return;
    const listed = isComplete
      ? await namesIn(state).catch((error: unknown) => (lock ? [] : Promise.reject(error)))
      : [];
    const names = new Set([...named, ...(isComplete ? known.keys() : []), ...listed.filter(isRecord)]);
    const { done, faults } = await settled([...names], readChange);
    for (const fault of faults) report(fault);
    if (closed) return;
    const changes = done.flat();
    deliver(listener, remember(changes.filter(({ value }) => !lock || value !== undefined)), logger);
    watcher.follow(new Set([folder]), known.size);
    if (!lock) return;
    const missingBefore = missing.size;
    for (const { key, value } of changes) if (value === undefined) missing.add(fileName(key));
    if (missing.size > missingBefore || (isComplete && !missingTimer && (await isLost()))) {
      clearTimeout(missingTimer);
      missingTimer = setTimeout(() => void inTurn(judgeMissing).catch(report), MISSING_MS).unref();
    }
  }

  function suspect(name?: string): void {
    if (name !== undefined && !isRecord(name)) return;
    if (suspects.size === 0) inTurn(look).catch(report);
    suspects.add(name);
  }

  /** Whether the owner's folder has been deleted, emptied or replaced, or has been made by another process. */
  async function isLost(): Promise<boolean> {
    if (!lock || (known.size === 0 && !existsSync(state))) return false;
    return outage !== undefined || !(await lock.isHeld()) || (known.size > 0 && !existsSync(folder));
  }

  /** Someone who deletes a record means it, but nobody means to delete every CA, address and revocation at once. */
  async function judgeMissing(): Promise<void> {
    const gone = [...missing].flatMap((name) => (existsSync(join(folder, name)) ? [] : (known.get(name) ?? [])));
    missing.clear();
    missingTimer = undefined;
    if (closed) return;
    if ((gone.length > 1 && gone.length === known.size) || (await isLost())) return reclaim().catch(() => {});
    deliver(listener, remember(gone.map(({ key }) => ({ key, value: undefined }))), logger);
  }

  /** Takes the lock, and writes back from memory the records that the folder lacks. A failure is an outage until it works. */
  async function reclaim(): Promise<void> {
    const lacking = [...known].flatMap(([name, record]) => (existsSync(join(folder, name)) ? [] : record));
    try {
      await makeFolder(lacking.length > 0 ? folder : resolve(state));
      await lock?.take();
      const { faults } = await settled(lacking, (record) => putIfAbsent(folder, record));
      if (faults.length > 0) throw faults[0];
      if (lacking.length > 0) await syncFolder(folder);
    } catch (error) {
      // With nothing to write back, a folder that cannot be written costs nothing until a write fails and says so.
      if (lacking.length === 0 && !(error instanceof FolderInUseError)) throw error;
      const reason = `cannot keep the state in ${state}: ${errorText(error)}`;
      if (reason !== outage) logger.error({ state }, reason);
      outage = reason;
      throw error;
    }
    outage = undefined;
    if (lacking.length > 0)
      logger.error(
        { state, records: lacking.length },
        `the state folder ${state} lost its records, so they were written back from memory; to start afresh, stop the control plane before deleting it`,
      );
  }

  async function writing<T>(action: () => Promise<T>): Promise<T> {
    if (closed) throw new Error("the store is closed");
    return inTurn(action).catch((error: unknown) => {
      const fix = errorCode(error) === undefined ? "" : "; free some space, or check its permissions";
      throw new Error(`cannot write the state in ${state}: ${errorText(error)}${fix}`, { cause: error });
    });
  }

  async function prepareFolder(): Promise<void> {
    if (lock && (!existsSync(state) || (await isLost()))) await reclaim();
    await makeFolder(folder);
  }

  return {
    get outage() {
      return outage;
    },
    open: (given) =>
      inTurn(async () => {
        listener = given;
        // A folder that is missing or only readable is locked by the first write.
        await lock?.take().catch((error: unknown) => {
          if (error instanceof FolderInUseError) throw error;
        });
        listener(remember(await folderRecords(state)));
        // A folder that is only readable keeps its leftovers, which do no harm.
        await settled((await namesIn(state)).filter(isDraft), (name) => rm(join(folder, name)));
        watcher.follow(new Set([folder]), known.size);
      }),
    write: (changes) =>
      writing(async () => {
        const last = lastChanges(changes);
        if (known.size > 0 || last.some(({ value }) => value !== undefined)) await prepareFolder();
        const { done, faults } = await settled(last, (change) => put(folder, change).then(() => change));
        if (existsSync(folder)) await syncFolder(folder);
        if (done.length > 0) listener(remember(done));
        if (faults.length > 0) throw faults[0];
      }),
    create: (key, value) =>
      writing(async () => {
        const path = join(folder, fileName(key));
        let winner = await readRecord(path);
        if (!winner) {
          await prepareFolder();
          await putIfAbsent(folder, { key, value });
          winner = await readRecord(path);
        }
        if (!winner) throw new Error(`${path} was deleted as it was written; try again`);
        await syncFolder(folder);
        listener(remember([winner]));
        return winner.value;
      }),
    close() {
      closed = true;
      watcher.close();
      return inTurn(async () => {
        clearTimeout(missingTimer);
        // A folder that was lost a moment ago would otherwise stay lost.
        if (known.size > 0 && (await isLost())) await reclaim().catch(() => {});
        await lock?.release();
      });
    },
  };
}
