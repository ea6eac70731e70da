import { randomBytes } from "node:crypto";
import { link, mkdir, open, readdir, readFile, rename, rm } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { z } from "zod";
import { contentHash } from "../../envoy/resource.ts";
import { errorText } from "../../model/diagnostic.ts";
import type { Store, StoreChange } from "./store.ts";

/** Raise it, with a migration, when a record's meaning changes. */
export const FOLDER_FORMAT = 1;

const WRITES_AT_ONCE = 32;
const record = z.object({ format: z.int(), key: z.string(), value: z.unknown() });
const codeOf = (error: unknown) => (error instanceof Error && "code" in error ? error.code : undefined);

/** The hash keeps keys apart, even where file names ignore case. No part of a key can become a path. */
const fileName = (key: string) => `${key.replaceAll(/[^\w-]+/g, "_").slice(0, 80)}-${contentHash(key)}.json`;

async function readRecord(path: string): Promise<StoreChange> {
  const text = await readFile(path, "utf8");
  let json: unknown;
  try {
    json = JSON.parse(text);
  } catch {
    // The parser's message would quote the file, which may hold a key.
  }
  const format = record.pick({ format: true }).safeParse(json).data?.format ?? FOLDER_FORMAT;
  if (format > FOLDER_FORMAT)
    throw new Error(
      `${path} has format ${format}, and this release reads up to ${FOLDER_FORMAT}; upgrade Meshloom, or use another --state folder`,
    );
  const { data } = record.safeParse(json);
  if (!data)
    throw new Error(`${path} is not a Meshloom record; restore it from a backup, or delete it to forget what it held`);
  return { key: data.key, value: data.value };
}

/** Every record in a state folder, which need not exist. */
export async function folderRecords(state: string): Promise<StoreChange[]> {
  const folder = join(state, "records");
  const names = await readdir(folder).catch((error: unknown) => {
    if (codeOf(error) === "ENOENT") return [];
    throw new Error(`cannot read the state in ${state}: ${errorText(error)}; check --state and its permissions`, {
      cause: error,
    });
  });
  const records: StoreChange[] = [];
  for (const name of names.filter((each) => each.endsWith(".json") && !each.startsWith(".")).toSorted())
    records.push(await readRecord(join(folder, name)));
  return records;
}

async function syncFolder(folder: string): Promise<void> {
  // Windows cannot open a folder, and needs no such step.
  if (process.platform === "win32") return;
  const handle = await open(folder, "r");
  await handle.sync().finally(() => handle.close());
}

/** A file for each record, under `<state>/records`. The folder is made only when something is written. It is for one process at a time. */
export function folderStore(state: string): Store {
  const folder = resolve(state, "records");
  let notify: (changes: readonly StoreChange[]) => void = () => {};
  let queue: Promise<unknown> = Promise.resolve();

  /** One write at a time, so that the listener hears of them in the order that they reached the disk. */
  function inTurn<T>(action: () => Promise<T>): Promise<T> {
    const result = queue.then(async () => {
      const made = await mkdir(folder, { recursive: true, mode: 0o700 });
      if (made !== undefined) for (const parent of [dirname(folder), dirname(made)]) await syncFolder(parent);
      return action();
    });
    queue = result.catch(() => {});
    return result.catch((error: unknown) => {
      throw new Error(
        `cannot write the state in ${state}: ${errorText(error)}; free some space, or check its permissions`,
        { cause: error },
      );
    });
  }

  /** The record is whole on disk before it gets its name, so a crash leaves the old one or the new one. */
  async function put({ key, value }: StoreChange, name: typeof rename): Promise<void> {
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
    } finally {
      await rm(draft, { force: true });
    }
  }

  return {
    async open(listener) {
      notify = listener;
      listener(await folderRecords(state));
    },
    write: (changes) =>
      inTurn(async () => {
        const last = [...new Map(changes.map((change) => [change.key, change])).values()];
        const results: PromiseSettledResult<void>[] = [];
        for (let at = 0; at < last.length; at += WRITES_AT_ONCE) {
          results.push(
            ...(await Promise.allSettled(last.slice(at, at + WRITES_AT_ONCE).map((change) => put(change, rename)))),
          );
        }
        await syncFolder(folder);
        notify(last.filter((_, index) => results[index]?.status === "fulfilled"));
        const failure = results.find((result) => result.status === "rejected");
        if (failure) throw failure.reason;
      }),
    create: (key, value) =>
      inTurn(async () => {
        // Unlike a rename, a link fails if the name is taken.
        await put({ key, value }, link).catch((error: unknown) => {
          if (codeOf(error) !== "EEXIST") throw error;
        });
        await syncFolder(folder);
        const winner = await readRecord(join(folder, fileName(key)));
        notify([winner]);
        return winner.value;
      }),
    close: () => queue.then(() => {}),
  };
}
