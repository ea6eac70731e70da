// What every store must do. Memory and the folder pass it in `make test`, and PostgreSQL in `make interop`.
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

const AWKWARD_TEXTS = [
  "'); DROP TABLE meshloom_records; --",
  '"<script>alert(1)</script>"',
  "$1 $$ \\ \\u0000 %_ {a,b}",
  "NULL",
  "line\nbreak\r\n",
  "nul\0byte",
  "lone\ud800",
  "lone\udc00",
  "lone\ufffd",
  "żółć 🧵",
  "../../x",
  "/etc/x",
  "Case",
  "case",
  "long".repeat(250),
  "",
];

/** `place` makes somewhere empty, and returns a function that gives a store there. With `shared`, each is a new one. */
export function storeContract(place: () => Promise<() => Store>, { shared }: { shared: boolean }) {
  test("the listener has a write by the time that it resolves, and the next to open has it too", async () => {
    const at = await place();
    const { store, put, all } = await opened(at());
    expect(all()).toEqual({});
    await store.write(["a", "b", "c", "a"].map((key, index) => ({ key, value: { index } })));
    expect(all()).toEqual({ a: { index: 3 }, b: { index: 1 }, c: { index: 2 } });
    await put("b");
    await put("never written");
    await store.write([]);
    await put("c", null);
    expect(all()).toEqual({ a: { index: 3 }, c: null });
    await store.close();
    expect((await opened(at())).all()).toEqual({ a: { index: 3 }, c: null });
  });

  test("writes take effect in the order that they were asked for, and closing waits for them", async () => {
    const at = await place();
    const { store, put, heard } = await opened(at());
    const values = Array.from({ length: 20 }, (_, index) => index);
    const writes = values.map((value) => put("key", value));
    await store.close();
    expect(heard.map(({ value }) => value)).toEqual(values);
    await Promise.all(writes);
    expect((await opened(at())).all()).toEqual({ key: 19 });
  });

  test("any text stays as it is, in keys and in values", async () => {
    const at = await place();
    const { store, records } = await opened(at());
    const expected = new Map<string, unknown>(AWKWARD_TEXTS.map((text) => [text, { [text]: [text, 1e21, 0.1] }]));
    expected.set("large", "x".repeat(2 ** 21));
    await store.write(Array.from(expected, ([key, value]) => ({ key, value })));
    for (const text of AWKWARD_TEXTS) {
      expect(await store.create(`made ${text}`, text)).toBe(text);
      expected.set(`made ${text}`, text);
    }
    expect(records).toEqual(expected);
    expect((await opened(at())).records).toEqual(expected);
  });

  test("of those that race to create a record, one wins, and all are given its value", async () => {
    const at = await place();
    const first = await opened(at());
    const racers = await Promise.all([0, 1, 2, 3].map(async () => (shared ? opened(at()) : first)));
    const results = await Promise.all(racers.map(({ store }, racer) => store.create("ca", { racer })));
    expect(results[0]).toEqual({ racer: expect.any(Number) });
    expect(results).toEqual(racers.map(() => results[0]));
    expect(racers.map(({ records }) => records.get("ca"))).toEqual(results);
    await first.put("ca");
    expect(await first.store.create("ca", "again")).toBe("again");
  });

  if (!shared) return;

  test("another writer's additions, changes and deletions arrive, and never go backwards", async () => {
    const at = await place();
    const [reader, writer] = await Promise.all([opened(at()), opened(at())]);
    await writer.put("doomed", true);
    await until(() => reader.records.has("doomed"));
    for (let count = 1; count <= 30; count++) await writer.put("count", count);
    await writer.put("doomed");
    await until(() => expect(reader.all()).toEqual({ count: 30 }));
    const counts = reader.heard.filter(({ key }) => key === "count").map(({ value }) => Number(value));
    expect(counts).toEqual([...new Set(counts)].toSorted((a, b) => a - b));
  });

  test("writers that race on the same keys end up agreeing", async () => {
    const at = await place();
    const writers = await Promise.all([0, 1, 2].map(() => opened(at())));
    await Promise.all(
      writers.map(async ({ put }, writer) => {
        for (let step = 0; step < 30; step++)
          await put(`key ${step % 4}`, (step + writer) % 5 === 0 ? undefined : { writer, step });
        await put(`done ${writer}`, true);
      }),
    );
    const stored = (await opened(at())).all();
    expect(stored).toMatchObject({ "done 0": true, "done 1": true, "done 2": true });
    for (const { all } of writers) await until(() => expect(all()).toEqual(stored));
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

  test("a closed store hears nothing and refuses writes", async () => {
    const at = await place();
    const [closed, reader, writer] = await Promise.all([opened(at()), opened(at()), opened(at())]);
    await closed.store.close();
    await writer.put("a", 1);
    await until(() => reader.records.has("a"));
    expect(closed.heard).toEqual([]);
    await expect(closed.put("b", 1)).rejects.toThrow("the store is closed");
  });
}
