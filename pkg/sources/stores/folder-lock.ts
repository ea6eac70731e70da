// Node.js has no file lock that ends with its process, so the holder writes its name in a file and keeps touching it.
import { randomUUID } from "node:crypto";
import { readFile, rm, stat, utimes, writeFile } from "node:fs/promises";
import { hostname } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { errorCode } from "../files.ts";

const TOUCH_MS = 1000;
/** A lock that nobody touches for this long was left by a crash, or came with a copy of the folder. */
const ABANDONED_MS = 5000;
const CHECK_MS = 100;

const holderRecord = z.object({ pid: z.int().positive(), host: z.string(), id: z.string() });
type Holder = z.output<typeof holderRecord>;

/** A restarted container has the same process id as before, so the id tells them apart. */
const SELF: Holder = { pid: process.pid, host: hostname(), id: randomUUID() };

export class FolderInUseError extends Error {}

function hasEnded({ pid, host }: Holder): boolean {
  if (host !== SELF.host) return false;
  try {
    return process.kill(pid, 0) && pid === SELF.pid;
  } catch (error) {
    return errorCode(error) === "ESRCH";
  }
}

/** Keeps other processes' control planes out of a state folder. */
export class FolderLock {
  readonly #state: string;
  readonly #path: string;
  #timer: NodeJS.Timeout | undefined;

  constructor(state: string) {
    this.#state = state;
    this.#path = join(state, "lock");
  }

  async isHeld(): Promise<boolean> {
    return (await this.#holder())?.id === SELF.id;
  }

  /** The folder must exist. Throws `FolderInUseError` if a process that is still running has it. */
  async take(): Promise<void> {
    for (;;) {
      try {
        await writeFile(this.#path, `${JSON.stringify(SELF)}\n`, { flag: "wx", mode: 0o600 });
        break;
      } catch (error) {
        // A full disk leaves the file there with no name in it.
        if (errorCode(error) === "ENOSPC") await rm(this.#path, { force: true });
        if (errorCode(error) !== "EEXIST") throw error;
      }
      if (await this.isHeld()) break;
      await this.#removeIfAbandoned();
    }
    this.#timer ??= setInterval(() => void this.#touch(), TOUCH_MS).unref();
  }

  async release(): Promise<void> {
    clearInterval(this.#timer);
    if (await this.isHeld()) await rm(this.#path, { force: true }).catch(() => {});
  }

  async #removeIfAbandoned(): Promise<void> {
    // Times are compared only with each other, since another machine's clock may differ from ours.
    const touchedAt = async () => (await stat(this.#path).catch(() => undefined))?.mtimeMs;
    const first = await touchedAt();
    const holder = await this.#holder();
    for (let waited = 0; waited < ABANDONED_MS && !(holder && hasEnded(holder)); waited += CHECK_MS) {
      await sleep(CHECK_MS);
      const latest = await touchedAt();
      if (latest === first) continue;
      if (latest === undefined || !holder || (await this.#holder())?.id !== holder.id) return;
      throw new FolderInUseError(
        `the state folder ${this.#state} is in use by process ${holder.pid} on ${holder.host}; stop that control plane, or give this one another --state`,
      );
    }
    await rm(this.#path, { force: true });
  }

  async #touch(): Promise<void> {
    if (await this.isHeld()) await utimes(this.#path, new Date(), new Date()).catch(() => {});
  }

  #holder(): Promise<Holder | undefined> {
    return readFile(this.#path, "utf8")
      .then((text) => holderRecord.parse(JSON.parse(text)))
      .catch(() => undefined);
  }
}
