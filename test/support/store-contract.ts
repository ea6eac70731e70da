// What our own stores do beyond the rules of `assertStore`.
import { expect, onTestFinished, test } from "vitest";
import type { Store, StoreChange } from "../../pkg/sources/stores/store.ts";
import { until } from "./wait.ts";

/** Opens the store until the test ends, and keeps what its listener is told. */
export async function opened(store: Store) {
  const records = new Map<string, any>();
  const heard: StoreChange[] = [];
  onTestFinished(() => store.close());
  await store.open((changes) => {
    for (const change of changes) {
      heard.push(change);
      if (change.value === undefined) records.delete(change.key);
      else records.set(change.key, change.value);
    }
  });
  const put = (key: string, value?: unknown) => store.write([{ key, value }]);
  return { store, records, heard, put, all: () => Object.fromEntries(records) };
}

/** `place` makes somewhere empty, and returns a function that gives a new store there. */
export function storeContract(place: () => Promise<() => Store>) {
  test("a key may be any text, even what no resource is called", async () => {
    const at = await place();
    const { store, put, records } = await opened(at());
    const keys = ["line\nbreak\r\n", "nul\0byte", "lone\ud800", "lone\udc00", "lone\ufffd", "../../x", "/etc/x", ""];
    for (const key of keys) await put(key, await store.create(`made ${key}`, key));
    const expected = new Map(keys.flatMap((key) => [key, `made ${key}`].map((each) => [each, key])));
    expect(records).toEqual(expected);
    expect((await opened(at())).records).toEqual(expected);
  });

  test("a change that the listener refuses does not hold up the others", async () => {
    const at = await place();
    const [store, taken] = [at(), new Set()];
    onTestFinished(() => store.close());
    await store.open((changes) => {
      if (changes.some(({ key }) => key === "bad")) throw new Error("damaged");
      for (const { key } of changes) taken.add(key);
    });
    await (await opened(at())).store.write(["a", "bad", "z"].map((key) => ({ key, value: 1 })));
    await until(() => expect(taken).toEqual(new Set(["a", "z"])));
  });

  test("a closed store refuses writes", async () => {
    const { store, put } = await opened((await place())());
    await store.close();
    await expect(put("b", 1)).rejects.toThrow("the store is closed");
  });
}
