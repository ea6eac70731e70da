import { spawnSync } from "node:child_process";
import { copyFileSync, existsSync, readdirSync, renameSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { folderStore } from "../../pkg/sources/stores/folder.ts";
import { storeAt } from "../../pkg/sources/stores/location.ts";
import { memoryStore } from "../../pkg/sources/stores/store.ts";
import { assertStore } from "../../pkg/testing/index.ts";
import { silentLogger } from "../../pkg/xds/logger.ts";
import { folderWith } from "../support/folder.ts";
import { opened, storeContract } from "../support/store-contract.ts";
import { killWriters, WRITER } from "../support/store-crashes.ts";
import { until } from "../support/wait.ts";

test("memory keeps the rules of a store", async () => {
  const place = () => {
    const store = memoryStore();
    return () => store;
  };
  await expect(assertStore(place)).resolves.toBeUndefined();
});

async function emptyFolder(role?: { owner: boolean }) {
  const state = folderWith().path("not/yet/made");
  return () => folderStore(state, silentLogger, role);
}

describe("a folder", () => {
  test("keeps the rules of a store for one control plane", { timeout: 120_000 }, async () => {
    await expect(assertStore(() => emptyFolder({ owner: true }))).resolves.toBeUndefined();
  });

  test(
    "keeps those of a shared store but for basedOn, which is why it has one owner",
    { timeout: 120_000 },
    async () => {
      const { errors } = await assertStore(emptyFolder, { shared: true }).catch((error) => error);
      expect(errors.map(({ message }) => message.split(",")[0])).toEqual(["with `basedOn`", "with `basedOn`"]);
    },
  );

  storeContract(emptyFolder);

  async function withOneRecord() {
    const state = folderWith().path("state");
    const errors: any[] = [];
    const reader = await opened(folderStore(state, { ...silentLogger, error: (fields) => void errors.push(fields) }));
    await reader.put("a", 1);
    const folder = join(state, "records");
    return { ...reader, state, errors, folder, file: join(folder, readdirSync(folder)[0]) };
  }

  test("is made only when something is stored, for its owner alone, and no key leads out of it", async () => {
    const { dir, path } = folderWith();
    const { put } = await opened(folderStore(path("state")));
    await put("deleted");
    expect(existsSync(path("state"))).toBe(false);
    await put("../../x", 1);
    const names = readdirSync(dir, { recursive: true, encoding: "utf8" }).toSorted();
    expect(names).toEqual(["state", "state/records", expect.stringMatching(/^state\/records\/_x-\w+\.record$/)]);
    expect(names.map((name) => statSync(path(name)).mode & 0o777)).toEqual([0o700, 0o700, 0o600]);
  });

  test("is followed when another is moved into its place", async () => {
    const { state, all } = await withOneRecord();
    await (await opened(folderStore(`${state}.new`))).put("b", 2);
    renameSync(state, `${state}.old`);
    renameSync(`${state}.new`, state);
    await until(() => expect(all()).toEqual({ b: 2 }));
    await (await opened(folderStore(state))).put("c", 3);
    await until(() => expect(all()).toEqual({ b: 2, c: 3 }));
  });

  test("loses what a crash left half written, and nothing else", async () => {
    const { state, folder } = await withOneRecord();
    for (const name of [".0123456789abcdef.tmp", "notes.txt"]) writeFileSync(join(folder, name), '{"format": 1, "k');
    expect((await opened(folderStore(state))).all()).toEqual({ a: 1 });
    expect(readdirSync(folder).toSorted()).toEqual([expect.stringMatching(/^a-/), "notes.txt"]);
  });

  test.for([
    ['{"format": 2, "entries": []}', "has format 2, and this release reads up to 1; upgrade Meshloom"],
    ['{"format": 1, "key": "a", "value": secret', "is not a Meshloom record; restore it"],
    ['{"format": 1, "key": "a"}', "is not a Meshloom record; restore it"],
  ])("with the record %s is refused at the start, and keeps its last good value meanwhile", async ([text, message]) => {
    const { state, file, errors, all } = await withOneRecord();
    writeFileSync(file, text);
    await until(() => expect(errors.at(-1).reason).toContain(`${file} ${message}`));
    expect(JSON.stringify(errors)).not.toContain("secret");
    expect(all()).toEqual({ a: 1 });
    await expect(opened(folderStore(state))).rejects.toThrow(`${file} ${message}`);
  });

  test("with a stray copy of a record is refused", async () => {
    const { state, folder, file } = await withOneRecord();
    copyFileSync(file, join(folder, "copy.record"));
    await expect(opened(folderStore(state))).rejects.toThrow("copy.record holds the record that belongs in a-");
  });

  test("loses no acknowledged write to kill -9, and tears none", async () => {
    const { dir, path } = folderWith();
    await killWriters({ state: dir }, 4);
    expect(readdirSync(path("records"))).toHaveLength(3);
  });

  test("keeps the old record, and no draft, when the new one cannot be written in full", async () => {
    const { state, folder } = await withOneRecord();
    const job = JSON.stringify({ location: { state }, from: 0, keys: ["a"], size: 100_000 });
    const limited = ["-c", 'ulimit -f 16 && exec "$@"', "sh", process.execPath, WRITER, job];
    expect(spawnSync("sh", limited, { encoding: "utf8", timeout: 60_000 })).toMatchObject({
      status: 1,
      stdout: "",
      stderr: expect.stringContaining(`cannot write the state in ${state}: EFBIG`),
    });
    expect(readdirSync(folder)).toHaveLength(1);
    expect((await opened(folderStore(state))).all()).toEqual({ a: 1 });
  });
});

test.for([
  { store: "mysql://user:hunter2@127.0.0.1/db" },
  { store: "postgres://user:hunter2/x@127.0.0.1/db" },
  { store: "postgres://user:1/hunter2@127.0.0.1/db" },
  { store: "postgres://user:1#hunter2@127.0.0.1/db" },
  { store: "postgres://user:hunter2%@127.0.0.1/db" },
  { store: "host=127.0.0.1 password=hunter2" },
  { state: "postgres://user:hunter2@127.0.0.1/db" },
])("%j is refused without being quoted", (location) => {
  expect(() => storeAt(location)).toThrow(/^(?!.*hunter2).*URL/);
});
