import { mkdir, open, readdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { createHash } from "node:crypto";
import { join } from "node:path";

/**
 * A store with one file for each record, for one process at a time. A crash can cut a batch short, so it does not say
 * `atomic`, and Meshloom journals its batches.
 *
 * @returns {import("meshloom").Store}
 */
export function fileStore(folder) {
  const records = new Map();
  let listener;
  let queue = Promise.resolve();

  function inTurn(action) {
    const result = queue.then(action);
    queue = result.catch(() => {});
    return result;
  }

  async function save(changes) {
    for (const { key, value } of changes) {
      // A key can be longer than a file's name may be.
      const file = join(folder, `${createHash("sha256").update(key).digest("hex")}.json`);
      if (value === undefined) await rm(file, { force: true });
      else {
        // The records include private keys.
        await writeFile(`${file}.part`, JSON.stringify({ key, value }), { mode: 0o600, flush: true });
        await rename(`${file}.part`, file);
      }
      records.set(key, value);
    }
    const directory = await open(folder);
    await directory.sync().finally(() => directory.close());
    listener(changes);
  }

  return {
    async open(onChanges) {
      listener = onChanges;
      await mkdir(folder, { recursive: true, mode: 0o700 });
      for (const name of (await readdir(folder)).filter((each) => each.endsWith(".json"))) {
        const { key, value } = JSON.parse(await readFile(join(folder, name), "utf8"));
        records.set(key, value);
      }
      listener(Array.from(records, ([key, value]) => ({ key, value })));
    },
    write: (changes) => inTurn(() => save(changes)),
    create: (key, value) =>
      inTurn(async () => {
        if (records.get(key) === undefined) await save([{ key, value }]);
        return records.get(key);
      }),
    close: () => queue,
  };
}
