// Writes to a real store until it is killed or a write fails, and prints each write once it is acknowledged.
import { writeSync } from "node:fs";
import { storeAt } from "../../dist/sources/stores/location.js";

const { location, from, keys, size } = JSON.parse(process.argv[2]);
const store = storeAt(location);
await store.open(() => {});
await Promise.all(
  keys.map(async (key) => {
    for (let count = from; count < from + 5000; count++) {
      await store.write([{ key, value: { count, filler: `${count},`.repeat(size) } }]);
      writeSync(1, `${key} ${count}\n`);
    }
  }),
).catch((error) => {
  writeSync(2, error.message);
  process.exitCode = 1;
});
await store.close();
