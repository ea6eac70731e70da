import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { link, mkdir, open, readdir, readFile, rename, rm } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { z } from "zod";
import { contentHash } from "../../envoy/resource.ts";
import { errorText } from "../../model/diagnostic.ts";
import { silentLogger, type Logger } from "../../xds/logger.ts";
import { watchFolder } from "./folder-watch.ts";
import { deliver, lastChanges, turns, type Store, type StoreChange, type StoreListener } from "./store.ts";

/** Raise it, with a migration, when a record's meaning changes. */
const FOLDER_FORMAT = 1;

/** Not `.json`, which would be read as resources if the state were inside a folder given to `-f`. */
const EXTENSION = ".record";
const FILES_AT_ONCE = 32;
const DRAFT_ATTEMPTS = 5;
const RETRY_MS = 2000;
const record = z.object({ format: z.int(), key: z.string(), value: z.unknown().nonoptional() });
const codeOf = (error: unknown) => (error instanceof Error && "code" in error ? error.code : undefined);
const isRecord = (name: string) => name.endsWith(EXTENSION) && !name.startsWith(".");
const isDraft = (name: string) => /^\.[\da-f]{16}\.tmp$/.test(name);
const hashOf = (value: unknown) => contentHash(JSON.stringify(value));

/** The hash keeps keys apart, even where file names ignore case. No part of a key can become a path. */
const fileName = (key: string) => `${key.replaceAll(/[^\w-]+/g, "_").slice(0, 80)}-${hashOf(key)}${EXTENSION}`;

async function settled<T, R>(items: readonly T[], action: (item: T) => Promise<R>) {
  const results: PromiseSettledResult<R>[] = [];
  for (let at = 0; at < items.length; at += FILES_AT_ONCE)
    results.push(...(await Promise.allSettled(items.slice(at, at + FILES_AT_ONCE).map(action))));
  return {
    done: results.flatMap((result) => (result.status === "fulfilled" ? [result.value] : [])),
    faults: results.flatMap((result): unknown[] => (result.status === "rejected" ? [result.reason] : [])),
  };
}

/** Nothing, if there is no such file. */
async function readRecord(path: string): Promise<StoreChange | undefined> {
  let json: unknown;
  try {
    json = JSON.parse(await readFile(path, "utf8"));
  } catch (error) {
    if (codeOf(error) === "ENOENT") return undefined;
    // The parser's message would quote the file, which may hold a key.
    if (!(error instanceof SyntaxError)) throw new Error(`cannot read ${path}: ${errorText(error)}`, { cause: error });
  }
  const format = record.pick({ format: true }).safeParse(json).data?.format ?? FOLDER_FORMAT;
  if (format > FOLDER_FORMAT)
    throw new Error(
      `${path} has format ${format}, and this release reads up to ${FOLDER_FORMAT}; upgrade Meshloom, or use another --state folder`,
    );
  const { data } = record.safeParse(json);
  if (!data)
    throw new Error(`${path} is not a Meshloom record; restore it from a backup, or delete it to forget what it held`);
  // A stray copy would bring its record back after every deletion.
  if (basename(path) !== fileName(data.key))
    throw new Error(`${path} holds the record that belongs in ${fileName(data.key)}; rename it, or move it elsewhere`);
  return { key: data.key, value: data.value };
}

function namesIn(state: string): Promise<string[]> {
  return readdir(join(state, "records")).catch((error: unknown) => {
    if (codeOf(error) === "ENOENT") return [];
    throw new Error(`cannot read the state in ${state}: ${errorText(error)}; check --state and its permissions`, {
      cause: error,
    });
  });
}

/** Every record in a state folder, which need not exist. */
export async function folderRecords(state: string): Promise<StoreChange[]> {
  const names = (await namesIn(state)).filter(isRecord).toSorted();
  const { done, faults } = await settled(names, (name) => readRecord(join(state, "records", name)));
  if (faults.length > 0) throw faults[0];
  return done.filter((each) => each !== undefined);
}

async function syncFolder(folder: string): Promise<void> {
  // Windows cannot open a folder, and needs no such step.
  if (process.platform === "win32") return;
  const handle = await open(folder, "r");
  await handle.sync().finally(() => handle.close());
}

async function makeFolder(folder: string): Promise<void> {
  const first = await mkdir(folder, { recursive: true, mode: 0o700 });
  if (first === undefined) return;
  for (let made = folder; made.length >= first.length; made = dirname(made)) await syncFolder(dirname(made));
}

/** The record is whole on disk before it gets its name, so a crash leaves the old one or the new one. */
async function put(folder: string, { key, value }: StoreChange, name: typeof rename, attempt = 1): Promise<void> {
  const path = join(folder, fileName(key));
  if (value === undefined) return rm(path, { force: true });
  const draft = join(folder, `.${randomBytes(8).toString("hex")}.tmp`);
  try {
    const handle = await open(draft, "wx", 0o600);
    await handle
      .writeFile(`${JSON.stringify({ format: FOLDER_FORMAT, key, value }, null, 2)}\n`)
      .then(() => handle.sync())
      .finally(() => handle.close());
    await name(draft, path);
  } catch (error) {
    // A process that opens the store cannot tell our draft from one that a crash left, and deletes both.
    if (codeOf(error) !== "ENOENT" || attempt === DRAFT_ATTEMPTS) throw error;
    await put(folder, { key, value }, name, attempt + 1);
  } finally {
    await rm(draft, { force: true });
  }
}

/**
 * A file for each record, under `<state>/records`. The folder is made only when something is stored.
 * It follows other processes' writes, but has no lock for `basedOn`, so it is for one control plane at a time.
 */
export function folderStore(state: string, logger: Logger = silentLogger): Store {
  const folder = resolve(state, "records");
  const inTurn = turns();
  /** By file, what the listener has. */
  const known = new Map<string, { key: string; hash: string }>();
  /** The files to look at again. `undefined` stands for all. */
  const suspects = new Set<string | undefined>();
  let listener: StoreListener = () => {};
  let unwatch = () => {};
  let closed = false;
  let retry: NodeJS.Timeout | undefined;

  function report(error: unknown): void {
    logger.error({ state, reason: errorText(error) }, "cannot follow a change in the state folder");
    // What could not be read, as when descriptors run out, may be a revocation, and no event will come for it again.
    if (!(error instanceof Error && error.cause) || closed) return;
    clearTimeout(retry);
    retry = setTimeout(suspect, RETRY_MS).unref();
  }

  function remember(changes: readonly StoreChange[]): readonly StoreChange[] {
    for (const { key, value } of changes) {
      if (value === undefined) known.delete(fileName(key));
      else known.set(fileName(key), { key, hash: hashOf(value) });
    }
    return changes;
  }

  /** Events only prompt a look, so our own writes, and one event for several, are no special case. */
  async function look(): Promise<void> {
    const named = [...suspects];
    suspects.clear();
    const names = named.includes(undefined) ? [...known.keys(), ...(await namesIn(state)).filter(isRecord)] : named;
    const { done, faults } = await settled([...new Set(names)], async (name = "") => {
      const [before, now] = [known.get(name), await readRecord(join(folder, name))];
      if (now) return hashOf(now.value) === before?.hash ? [] : [now];
      return before ? [{ key: before.key, value: undefined }] : [];
    });
    for (const fault of faults) report(fault);
    if (!closed) deliver(listener, remember(done.flat()), logger);
  }

  function suspect(name?: string): void {
    if (name !== undefined && !isRecord(name)) return;
    if (suspects.size === 0) inTurn(look).catch(report);
    suspects.add(name);
  }

  async function writing<T>(action: () => Promise<T>): Promise<T> {
    if (closed) throw new Error("the store is closed");
    return inTurn(action).catch((error: unknown) => {
      const fix = codeOf(error) === undefined ? "" : "; free some space, or check its permissions";
      throw new Error(`cannot write the state in ${state}: ${errorText(error)}${fix}`, { cause: error });
    });
  }

  return {
    open: (given) =>
      inTurn(async () => {
        listener = given;
        unwatch = watchFolder(folder, suspect, report);
        try {
          listener(remember(await folderRecords(state)));
          // A folder that is only readable keeps its leftovers, which do no harm.
          await settled((await namesIn(state)).filter(isDraft), (name) => rm(join(folder, name)));
        } catch (error) {
          unwatch();
          throw error;
        }
      }),
    write: (changes) =>
      writing(async () => {
        const last = lastChanges(changes);
        if (last.some(({ value }) => value !== undefined)) await makeFolder(folder);
        const { done, faults } = await settled(last, (change) => put(folder, change, rename).then(() => change));
        if (existsSync(folder)) await syncFolder(folder);
        if (done.length > 0) listener(remember(done));
        if (faults.length > 0) throw faults[0];
      }),
    create: (key, value) =>
      writing(async () => {
        const path = join(folder, fileName(key));
        let winner = await readRecord(path);
        if (!winner) {
          await makeFolder(folder);
          // Unlike a rename, a link fails if the name is taken.
          await put(folder, { key, value }, link).catch((error: unknown) => {
            if (codeOf(error) !== "EEXIST") throw error;
          });
          winner = await readRecord(path);
        }
        if (!winner) throw new Error(`${path} was deleted as it was written; try again`);
        await syncFolder(folder);
        listener(remember([winner]));
        return winner.value;
      }),
    close() {
      closed = true;
      clearTimeout(retry);
      return inTurn(async () => unwatch());
    },
  };
}
