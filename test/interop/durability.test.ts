import { spawnSync } from "node:child_process";
import { readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test, type TestContext } from "vitest";
import type { StoreLocation } from "../../pkg/sources/stores/location.ts";
import { folderWith } from "../support/folder.ts";
import { endpoint } from "../support/resources.ts";
import { killWriters } from "../support/store-crashes.ts";
import { until } from "../support/wait.ts";
import { POSTGRES, sql, startPostgres, type Postgres } from "./postgres-server.ts";
import { startReplica, type Replica } from "./replica.ts";

const flagsOf = (location: StoreLocation) => Object.entries(location).flatMap(([flag, value]) => [`--${flag}`, value]);
const numbered = (name: string, count: number) => endpoint(name, "api", "http", count, { tags: { count: `${count}` } });

async function storedCounts({ call }: Replica): Promise<Record<string, number>> {
  const { items } = JSON.parse((await call("GET", "/meshes/default/dataplanes?size=1000")).body);
  for (const { name, networking } of items)
    expect(networking).toEqual(numbered(name, networking.inbound[0].port).networking);
  return Object.fromEntries(items.map(({ name, networking }) => [name, networking.inbound[0].port]));
}

/** A small file system of the test's own. `fill` takes all the room that is left on it. */
function smallDisk(context: TestContext) {
  const { dir, path } = folderWith();
  if (spawnSync("mount", ["-t", "tmpfs", "-o", "size=2m,mode=0777", "tmpfs", dir]).status !== 0)
    context.skip("mounting a tmpfs needs privileges; `make test` covers failed writes with a file-size limit");
  onTestFinished(() => void spawnSync("umount", ["--lazy", dir]));
  return {
    dir,
    fill: () => expect(() => writeFileSync(path("ballast"), Buffer.alloc(2 ** 22))).toThrow("ENOSPC"),
    free: () => rmSync(path("ballast")),
  };
}

function durability(place: (disk?: string) => Promise<StoreLocation>) {
  test("100 rounds of kill -9 lose no acknowledged write, and tear none", { timeout: 600_000 }, async () => {
    await killWriters(await place(), 100);
  });

  test("what PUT has answered outlives kill -9 of `meshloom run`", { timeout: 300_000 }, async () => {
    const replica = await startReplica(...flagsOf(await place()));
    const names = ["a", "b", "c", "d"];
    for (let round = 1; round <= 5; round++) {
      const [answered, from] = [{} as Record<string, number>, round * 10_000];
      const writers = names.map(async (name) => {
        for (let count = from; count < from + 9000; count++) {
          const answer = await replica.put("dataplanes", numbered(name, count)).catch(() => undefined);
          if (!answer) return "cut off";
          if (answer.status >= 300) return answer.body;
          answered[name] = count;
        }
        return "never cut off";
      });
      await until(() => names.every((name) => answered[name] > from + round));
      await replica.stop("SIGKILL");
      expect(await Promise.all(writers)).toEqual(names.map(() => "cut off"));
      await replica.start();
      const stored = await storedCounts(replica);
      for (const name of names) expect(stored[name] - answered[name]).toBeOneOf([0, 1]);
    }
  });

  test("a full disk gives an error, and harms nothing", async (context) => {
    const disk = smallDisk(context);
    const replica = await startReplica(...flagsOf(await place(disk.dir)));
    const stored: Record<string, number> = {};
    async function put(name: string, count: number) {
      const answer = await replica.put("dataplanes", numbered(name, count));
      if (answer.status < 300) stored[name] = count;
      return answer;
    }
    expect((await put("first", 1)).status).toBe(201);
    disk.fill();
    // A database has some room left in the pages that it already has.
    let answer = await put("first", 2);
    for (let count = 3; answer.status < 300 && count < 500; count++) answer = await put(`more-${count}`, count);
    expect(answer.status).toBeGreaterThanOrEqual(500);
    expect(answer.body).toMatch(/cannot write .*no space left on device/i);
    expect(await storedCounts(replica)).toEqual(stored);

    await replica.stop("SIGKILL");
    await replica.start();
    expect(await storedCounts(replica)).toEqual(stored);
    disk.free();
    expect((await put("last", 1)).status).toBe(201);
    expect(await storedCounts(replica)).toEqual(stored);
    expect(readdirSync(disk.dir, { recursive: true }).join()).not.toContain(".tmp");
  });
}

describe("a folder", () => {
  durability(async (disk = folderWith().dir) => ({ state: join(disk, "state") }));
});

POSTGRES.announceIfMissing();

describe.runIf(POSTGRES.available)("PostgreSQL", () => {
  let postgres: Postgres;
  beforeAll(async () => {
    postgres = await startPostgres();
  }, 600_000);
  afterAll(() => postgres?.close());

  durability(async (disk) => {
    const store = await postgres.database();
    if (disk === undefined) return { store };
    await sql(store, `CREATE TABLESPACE small LOCATION '${postgres.folderIn(disk)}'`);
    return { store: `${store}?options=${encodeURIComponent("-c default_tablespace=small")}` };
  });
});
