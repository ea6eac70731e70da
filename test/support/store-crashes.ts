import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { expect, onTestFinished } from "vitest";
import { storeAt, type StoreLocation } from "../../pkg/sources/stores/location.ts";
import { opened } from "./store-contract.ts";

export const WRITER = join(import.meta.dirname, "store-writer.mjs");

const [KEYS, SIZE] = [["a", "b", "c"], 20_000];

/** Kills a writer in mid-flow, again and again. Each record must then be whole, and be the last acknowledged or the next. */
export async function killWriters(location: StoreLocation, rounds: number) {
  for (let round = 1; round <= rounds; round++) {
    const from = round * 10_000;
    const job = JSON.stringify({ location, from, keys: KEYS, size: SIZE });
    const child = spawn(process.execPath, [WRITER, job], { stdio: ["ignore", "pipe", "inherit"] });
    onTestFinished(() => void child.kill("SIGKILL"));
    const acknowledged = new Map<string, number>();
    let kill: NodeJS.Timeout | undefined;
    createInterface(child.stdout).on("line", (line) => {
      const [key, count] = line.split(" ");
      acknowledged.set(key, Number(count));
      // The delay varies, so that the signal finds the writer at each step of a write.
      if (acknowledged.size === KEYS.length) kill ??= setTimeout(() => child.kill("SIGKILL"), round % 17);
    });
    expect(await once(child, "close")).toEqual([null, "SIGKILL"]);

    const { store, records } = await opened(storeAt(location));
    await store.close();
    expect([...records.keys()].toSorted()).toEqual(KEYS);
    for (const [key, { count, filler }] of records) {
      expect(count - acknowledged.get(key)!, `round ${round}`).toBeOneOf([0, 1]);
      expect(filler === `${count},`.repeat(SIZE), `round ${round}: ${key} is whole`).toBe(true);
    }
  }
}
