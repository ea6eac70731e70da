// The records of a state folder as files: their names, their format, and writes that survive a crash.
import { randomBytes } from "node:crypto";
import { link, mkdir, open, readdir, readFile, rename, rm } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { z } from "zod";
import { contentHash } from "../../envoy/resource.ts";
import { errorText } from "../../model/diagnostic.ts";
import { errorCode } from "../files.ts";
import type { StoreChange } from "./store.ts";

/** Raise it, with a migration, when a record's meaning changes. */
const FOLDER_FORMAT = 1;

/** Not `.json`, which would be read as resources if the state were inside a folder given to `-f`. */
const EXTENSION = ".record";
const FILES_AT_ONCE = 32;
const DRAFT_ATTEMPTS = 5;
const versioned = z.object({ format: z.int() });
const record = versioned.extend({ key: z.string(), value: z.unknown().nonoptional() });
export const isRecord = (name: string) => name.endsWith(EXTENSION) && !name.startsWith(".");
export const isDraft = (name: string) => /^\.[\da-f]{16}\.tmp$/.test(name);
export const hashOf = (value: unknown) => contentHash(JSON.stringify(value));

/** The hash keeps keys apart, even where file names ignore case. No part of a key can become a path. */
export const fileName = (key: string) => `${key.replaceAll(/[^\w-]+/g, "_").slice(0, 80)}-${hashOf(key)}${EXTENSION}`;

export async function settled<T, R>(items: readonly T[], action: (item: T) => Promise<R>) {
  const results: PromiseSettledResult<R>[] = [];
  for (let at = 0; at < items.length; at += FILES_AT_ONCE)
    results.push(...(await Promise.allSettled(items.slice(at, at + FILES_AT_ONCE).map(action))));
  return {
    done: results.flatMap((result) => (result.status === "fulfilled" ? [result.value] : [])),
    faults: results.flatMap((result): unknown[] => (result.status === "rejected" ? [result.reason] : [])),
  };
}

/** Nothing, if there is no such file. */
export async function readRecord(path: string): Promise<StoreChange | undefined> {
  let json: unknown;
  try {
    json = JSON.parse(await readFile(path, "utf8"));
  } catch (error) {
    if (errorCode(error) === "ENOENT") return undefined;
    // The parser's message would quote the file, which may hold a key.
    if (!(error instanceof SyntaxError)) throw new Error(`cannot read ${path}: ${errorText(error)}`, { cause: error });
  }
  const format = versioned.safeParse(json).data?.format ?? FOLDER_FORMAT;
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

export function namesIn(state: string): Promise<string[]> {
  return readdir(join(state, "records")).catch((error: unknown) => {
    if (errorCode(error) === "ENOENT") return [];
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

export async function syncFolder(folder: string): Promise<void> {
  // Windows cannot open a folder, and needs no such step.
  if (process.platform === "win32") return;
  const handle = await open(folder, "r");
  await handle.sync().finally(() => handle.close());
}

export async function makeFolder(folder: string): Promise<void> {
  const first = await mkdir(folder, { recursive: true, mode: 0o700 });
  if (first === undefined) return;
  for (let made = folder; made.length >= first.length; made = dirname(made)) await syncFolder(dirname(made));
}

/** The record is whole on disk before it gets its name, so a crash leaves the old one or the new one. */
export async function put(folder: string, { key, value }: StoreChange, name = rename, attempt = 1): Promise<void> {
  const path = join(folder, fileName(key));
  if (value === undefined) return rm(path, { force: true });
  const text = `${JSON.stringify({ format: FOLDER_FORMAT, key, value }, null, 2)}\n`;
  const draft = join(folder, `.${randomBytes(8).toString("hex")}.tmp`);
  try {
    const handle = await open(draft, "wx", 0o600);
    await handle
      .writeFile(text)
      .then(() => handle.sync())
      .finally(() => handle.close());
    await name(draft, path);
    if (name !== rename) await rm(draft, { force: true });
  } catch (error) {
    await rm(draft, { force: true });
    // A process that opens the store cannot tell our draft from one that a crash left, and deletes both.
    if (errorCode(error) !== "ENOENT" || attempt === DRAFT_ATTEMPTS) throw error;
    await put(folder, { key, value }, name, attempt + 1);
  }
}

/** Leaves a record that is there already. Unlike a rename, a link fails if the name is taken. */
export function putIfAbsent(folder: string, change: StoreChange): Promise<void> {
  return put(folder, change, link).catch((error: unknown) => {
    if (errorCode(error) !== "EEXIST") throw error;
  });
}
