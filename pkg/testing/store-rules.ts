// What the control plane relies on in a store. Each rule is given a place of its own, which starts empty.
import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";
import { StaleWriteError, type Store, type StoreChange } from "../sources/stores/store.ts";

/** An open store, and what its listener has been told. */
export interface Opened {
  readonly store: Store;
  readonly records: Map<string, unknown>;
  readonly calls: (readonly StoreChange[])[];
  close(): Promise<void>;
}

export interface Place {
  /** Opens another store there. Its listener throws at a batch that has the key `refusing`. */
  open(refusing?: string): Promise<Opened>;
  /** Repeats the check until it no longer throws. */
  eventually(check: () => unknown): Promise<void>;
  readonly shared: boolean;
}

type Rules = Record<string, (place: Place) => Promise<void>>;

const AWKWARD_KEYS = [
  "'); DROP TABLE records; --",
  '"$1 \\ %_*?[a] {a,b}',
  "NULL",
  "__proto__",
  "żółć 🧵",
  "a",
  "A",
  "a ",
  "a/b",
  "a_b",
  "a/../b",
  `${"long".repeat(250)}1`,
  `${"long".repeat(250)}2`,
];
const AWKWARD_VALUES = [null, false, 0, "", [], {}, "null", "1", 1e21, 0.1, 2 ** 53 - 1, "\0\r\n\\u0000\ud800🧵"];
/** More than the page of 1,000 that many databases list at a time. */
const MANY = 1100;
/** JSON has no such value, so most stores fail at it. Nothing else makes a write fail from outside. */
const UNSTORABLE = [1, 1n, 1].map((value, index) => ({ key: `batch/${index}`, value }));

const range = (length: number) => Array.from({ length }, (_, index) => index);
const changesOf = (records: object) => Object.entries(records).map(([key, value]) => ({ key, value }));
const put = ({ store }: Opened, key: string, value?: unknown) => store.write([{ key, value }]);
const openMany = (place: Place, count: number) => Promise.all(range(count).map(() => place.open()));
const shown = (value: unknown) => JSON.stringify(value)?.slice(0, 60) ?? "nothing";

function assertHas({ records }: Opened, expected: object, who = "the listener"): void {
  const wanted = new Map(Object.entries(expected));
  for (const key of new Set([...wanted.keys(), ...records.keys()]))
    if (!isDeepStrictEqual(records.get(key), wanted.get(key)))
      assert.fail(`for ${shown(key)} ${who} has ${shown(records.get(key))}, not ${shown(wanted.get(key))}`);
}

async function reopen(place: Place, opened: Opened): Promise<Opened> {
  await opened.close();
  return place.open();
}

async function assertKept(place: Place, opened: Opened, expected: object): Promise<void> {
  assertHas(opened, expected);
  assertHas(await reopen(place, opened), expected, "the next to open the store");
}

function assertRising({ calls }: Opened, key: string): void {
  const heard = calls.flat().flatMap((change) => (change.key === key ? Number(change.value) : []));
  assert.ok(
    heard.every((value, index) => value >= (heard[index - 1] ?? value)),
    `the listener heard ${heard.join(", ")}`,
  );
}

/** Returns whether the changes were written, and not found stale. */
async function writeUnlessStale({ store }: Opened, basedOn: string, records: object): Promise<boolean> {
  try {
    await store.write(changesOf(records), { basedOn });
    return true;
  } catch (error) {
    if (error instanceof StaleWriteError) return false;
    throw error;
  }
}

export const RULES: Rules = {
  async "the listener has a write by the time that it resolves"(place) {
    const opened = await place.open();
    assertHas(opened, {});
    await opened.store.write(["a", "b", "a"].map((key, value) => ({ key, value })));
    assertHas(opened, { a: 2, b: 1 });
    await opened.store.write([]);
    for (const value of [3, 4]) await opened.store.write(changesOf({ a: value, b: undefined }), { basedOn: "a" });
    assertHas(opened, { a: 4 });
  },

  async "writes and deletions are kept"(place) {
    const first = await place.open();
    await first.store.write(changesOf({ a: { old: 1 }, b: 1, "b/inner": 1, c: 1 }));
    const second = await reopen(place, first);
    await second.store.write(changesOf({ a: { new: 2 }, b: undefined, absent: undefined }));
    await assertKept(place, second, { a: { new: 2 }, "b/inner": 1, c: 1 });
  },

  async "a write is stored before it resolves, and not only on closing"(place) {
    await put(await place.open(), "a", 1);
    // A store for one control plane may keep a second one out.
    const next = await place.open().catch((error: unknown) => (place.shared ? Promise.reject(error) : undefined));
    if (next) assertHas(next, { a: 1 }, "the next to open the store");
  },

  async "writes take effect in the order of the calls, and closing waits for them"(place) {
    const opened = await place.open();
    const writes = Promise.allSettled(range(20).map((count) => put(opened, "count", count)));
    assertHas(await reopen(place, opened), { count: 19 }, "the next to open the store");
    for (const write of await writes) if (write.status === "rejected") throw write.reason;
    assertRising(opened, "count");
  },

  async "keys and values come back as they were written"(place) {
    const opened = await place.open();
    const records = Object.fromEntries([
      ...AWKWARD_KEYS.map((key) => [key, { [key]: key }]),
      ...AWKWARD_VALUES.map((value, index) => [`value/${index}`, value]),
    ]);
    await opened.store.write(changesOf(records));
    await assertKept(place, opened, records);
  },

  async "it holds many records, and large ones"(place) {
    const opened = await place.open();
    const records = { large: "x".repeat(2 ** 21), ...Object.fromEntries(range(MANY).map((at) => [`many/${at}`, at])) };
    await opened.store.write(changesOf(records));
    await assertKept(place, opened, records);
  },

  async "create writes only where there is no record"(place) {
    const first = await place.open();
    await first.store.write(changesOf({ taken: 0, deleted: 1 }));
    const opened = await reopen(place, first);
    await put(opened, "deleted");
    for (const [key, expected] of Object.entries({ taken: 0, deleted: 2, free: 2 })) {
      const given = await opened.store.create(key, 2);
      assert.equal(given, expected, `for the ${key} key it returned ${shown(given)}, not ${expected}`);
    }
    await assertKept(place, opened, { taken: 0, deleted: 2, free: 2 });
  },

  async "of those that race to create a record, one wins, and all are given its value"(place) {
    const stores = await openMany(place, place.shared ? 4 : 1);
    const race = range(4).map(async (racer) => {
      const { store, records } = stores[racer % stores.length]!;
      return [await store.create("key", racer), records.get("key")];
    });
    const given = (await Promise.all(race)).flat();
    assert.equal(new Set(given).size, 1, `the racers and their listeners were given ${shown(given)}`);
    await assertKept(place, stores[0]!, { key: given[0] });
  },

  async "a write that fails rejects, is not heard, and does not stop later ones"(place) {
    const opened = await place.open();
    const [outcome] = await Promise.allSettled([opened.store.write(UNSTORABLE)]);
    await place.eventually(() => put(opened, "later", 1));
    const { records } = await reopen(place, opened);
    const promised = [...opened.records.keys(), ...(outcome.status === "fulfilled" ? ["batch/1"] : [])];
    for (const key of promised) assert.ok(records.has(key), `${shown(key)} seemed to be written, but is not stored`);
  },

  async "with `atomic`, a batch is heard in one call, and is stored whole or not at all"(place) {
    const [opened, ...others] = await openMany(place, place.shared ? 2 : 1);
    if (!opened?.store.atomic) return;
    await opened.store.write(changesOf({ a: 1, b: 1 }));
    for (const each of [opened, ...others]) {
      await place.eventually(() => assertHas(each, { a: 1, b: 1 }));
      assert.ok(each.calls.find((changes) => changes.length > 0)!.length > 1, "a listener heard part of a batch");
    }
    await opened.store.write(UNSTORABLE).catch(() => {});
    const { records } = await reopen(place, opened);
    const stored = UNSTORABLE.filter(({ key }) => records.has(key));
    assert.ok([0, UNSTORABLE.length].includes(stored.length), "part of a batch that failed was stored");
  },

  // The listener throws at a damaged record, and a control plane must not start without what may be a guard.
  async "open rejects if the listener throws"(place) {
    const opened = await place.open();
    await put(opened, "damaged", 1);
    await opened.close();
    await assert.rejects(place.open("damaged"), "it resolved");
  },
};

/** For a store that several control planes use at once. */
export const SHARED_RULES: Rules = {
  async "another's writes and deletions arrive unasked, and in order"(place) {
    const [reader, writer] = [await place.open(), await place.open()];
    await put(writer, "doomed", true);
    await place.eventually(() => assertHas(reader, { doomed: true }));
    for (const count of range(30)) await put(writer, "count", count);
    await put(writer, "doomed");
    await place.eventually(() => assertHas(reader, { count: 29 }));
    assertRising(reader, "count");
  },

  async "nothing that is written during an open is missed"(place) {
    const [writer, readers] = [await place.open(), [] as Promise<Opened>[]];
    for (const count of range(20)) {
      if (count % 5 === 0) readers.push(place.open());
      await put(writer, `key/${count}`, count);
    }
    for (const reader of await Promise.all(readers))
      await place.eventually(() => assertHas(reader, Object.fromEntries(writer.records)));
  },

  async "writers that race on the same keys end up agreeing"(place) {
    const writers = await openMany(place, 3);
    await Promise.all(
      writers.map(async (opened, writer) => {
        for (const step of range(20)) {
          const contested = (step + writer) % 5 === 0 ? undefined : { writer, step };
          await opened.store.write(changesOf({ [`key/${step % 4}`]: contested, [`own/${writer}/${step}`]: 1 }));
        }
      }),
    );
    const stored = Object.fromEntries((await place.open()).records);
    for (const writer of writers) await place.eventually(() => assertHas(writer, stored));
  },

  async "a listener that throws at another's write still hears later ones"(place) {
    const [reader, writer] = [await place.open("damaged"), await place.open()];
    for (const key of ["damaged", "later"]) await put(writer, key, 1);
    await place.eventually(() => assertHas(reader, { later: 1 }));
  },

  async "a closed store hears nothing more"(place) {
    const [closed, reader, writer] = [await place.open(), await place.open(), await place.open()];
    await closed.close();
    await put(writer, "a", 1);
    await place.eventually(() => assertHas(reader, { a: 1 }));
    assertHas(closed, {});
  },

  async "with `basedOn`, no update is lost, and whoever is refused has heard why"(place) {
    const counting = (await openMany(place, 3)).map(async (opened) => {
      const count = () => Number(opened.records.get("a/count") ?? 0);
      for (let added = 0; added < 10;) {
        const known = count();
        assert.ok(known < 30, "a write that was refused has been counted");
        if (await writeUnlessStale(opened, "a/", { "a/count": known + 1 })) added++;
        else assert.ok(count() > known, "a write was refused before its listener had the newer record");
      }
    });
    await Promise.all(counting);
    assertHas(await place.open(), { "a/count": 30 }, "the next to open the store");
  },

  async "with `basedOn`, a deletion is a change, and a refused write stores nothing"(place) {
    await put(await place.open(), "a/ticket", 1);
    const race = (await openMany(place, 3)).map(async (opened, racer) => {
      const claim = { [`winner/${racer}`]: true, "a/ticket": undefined };
      return opened.records.has("a/ticket") && (await writeUnlessStale(opened, "a/", claim));
    });
    const winner = (await Promise.all(race)).indexOf(true);
    assertHas(await place.open(), { [`winner/${winner}`]: true }, "the next to open the store");
  },

  async "with `basedOn`, a change to other keys is no obstacle"(place) {
    const writes = (await openMany(place, 3)).map((opened, at) =>
      writeUnlessStale(opened, `${at}/`, { [`${at}/a`]: 1 }),
    );
    assert.ok((await Promise.all(writes)).every(Boolean), "a write was refused");
  },
};
