// Our own stores pass in test/unit/stores.test.ts and test/interop/postgres.test.ts. Here, each store has one fault.
import { afterEach, expect, test, vi } from "vitest";
import { StaleWriteError } from "../../pkg/control-plane/index.ts";
import { assertStore } from "../../pkg/testing/index.ts";
import { RULES, SHARED_RULES } from "../../pkg/testing/store-rules.ts";

afterEach(() => void vi.useRealTimers());

const travel = (ms = 1) => new Promise((resolve) => setTimeout(resolve, ms));

/** A database with a log of batches, and a client for it that is sound but for the fault. */
function database(fault?: string) {
  const has = (name: string) => name === fault;
  const [rows, log, followers] = [new Map<string, string>(), [], new Set<() => void>()];
  const rowOf = (key: string) => (has("folds case") ? key.toLowerCase() : has("cuts keys") ? key.slice(0, 255) : key);

  function commit(changes) {
    if (!has("tears a batch")) JSON.stringify(changes);
    for (const { key, value } of changes) {
      const text = JSON.stringify({ key, value });
      if (has("refuses NUL") && text.includes("\\u0000")) throw new Error("unsupported Unicode escape");
      if (has("limits size") && text.length > 2 ** 20) throw new Error("too large");
      if (value !== undefined && (value || !has("drops falsy values"))) rows.set(rowOf(key), text);
      else if (!has("keeps what is deleted")) rows.delete(rowOf(key));
    }
    log.push(changes);
    for (const follow of followers) setTimeout(follow, 5);
  }

  return () => {
    let [listener, seen, delay, queue] = [undefined, 0, 30, Promise.resolve()];
    const unsaved = [];
    function catchUp(backwards = false) {
      const news = log.slice(seen);
      seen += news.length;
      for (const changes of backwards ? news.toReversed() : news) {
        try {
          for (const part of has("splits a batch") ? changes.map((each) => [each]) : [changes]) listener(part);
        } catch {
          if (has("goes deaf after a throw")) return void (seen = Infinity);
        }
      }
    }
    function follow() {
      while (has("passes on no deletion") && log[seen]?.every(({ value }) => value === undefined)) seen++;
      catchUp(has("passes on in reverse"));
    }
    function inTurn(action) {
      const result = (has("reorders writes") ? travel(Math.max(delay--, 1)) : queue.then(() => travel())).then(action);
      queue = has("stops after a failure") ? result : Promise.allSettled([queue, result]);
      return result;
    }
    const stored = (key) => JSON.parse(rows.get(key) ?? "{}").value;

    return {
      atomic: true,
      async open(given) {
        listener = given;
        const records = Array.from(rows.values(), (text) => JSON.parse(text));
        seen = log.length;
        await travel(3);
        if (has("leaves a gap at the start")) seen = log.length;
        try {
          if (has("opens before it has read"))
            void travel(50)
              .then(() => listener(records))
              .catch(() => {});
          else listener(has("reads one page") ? records.slice(0, 1000) : records);
        } catch (error) {
          if (!has("hides the listener's error")) throw error;
        }
        if (!has("follows nobody")) followers.add(follow);
        catchUp();
      },
      write(changes, { basedOn } = {}) {
        const known = seen;
        const isRival = ({ key, value }) =>
          (key.startsWith(basedOn) || has("refuses for any change")) &&
          (value !== undefined || !has("overlooks a deletion"));
        const isStale = () => basedOn !== undefined && log.slice(known).flat().some(isRival);
        const wasStale = isStale();
        const written = inTurn(() => {
          if (!has("ignores basedOn") && (has("checks basedOn too early") ? wasStale : isStale())) {
            if (has("writes what it refuses")) commit(changes);
            if (!has("refuses without telling")) catchUp();
            throw has("refuses with another error") ? new Error("conflict") : new StaleWriteError();
          }
          if (has("tells before it stores")) listener(changes);
          if (has("saves on closing")) return listener(changes, unsaved.push(...changes));
          commit(changes);
          if (has("ignores others after its write")) return listener(changes, (seen = log.length));
          if (!has("tells late")) catchUp();
        });
        return has("hangs") ? new Promise(() => {}) : has("hides a failure") ? written.catch(() => {}) : written;
      },
      create(key, value) {
        const wasFree = !rows.has(key);
        return inTurn(() => {
          if (has("creates over a record") || (has("creates in two steps") ? wasFree : !rows.has(key)))
            commit([{ key, value }]);
          if (!has("creates without telling")) catchUp();
          return has("returns the loser's value") ? value : stored(key);
        });
      },
      async close() {
        if (!has("closes at once")) await queue;
        if (unsaved.length > 0) commit(unsaved);
        if (!has("listens after closing")) followers.delete(follow);
        if (has("keeps nothing")) rows.clear();
      },
    };
  };
}

/** Time is simulated, so that a store which never answers costs none, and each race goes the same way every time. */
async function brokenRules(newPlace, options = { shared: true }): Promise<string[]> {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  const outcome = assertStore(newPlace, { ...options, timeoutMs: 500 }).catch((error) => error);
  await vi.runAllTimersAsync();
  return (await outcome)?.errors.map(({ message }) => message) ?? [];
}

const FAULTS = {
  "tells late": "the listener has a write by",
  hangs: "the listener has a write by",
  "keeps nothing": "writes and deletions are kept",
  "keeps what is deleted": "writes and deletions are kept",
  "opens before it has read": "writes and deletions are kept",
  "saves on closing": "a write is stored before",
  "reorders writes": "writes take effect in the order",
  "closes at once": "writes take effect in the order",
  "folds case": "keys and values come back",
  "cuts keys": "keys and values come back",
  "refuses NUL": "keys and values come back",
  "drops falsy values": "keys and values come back",
  "reads one page": "it holds many",
  "limits size": "it holds many",
  "creates over a record": "create writes only",
  "returns the loser's value": "create writes only",
  "creates without telling": "create writes only",
  "creates in two steps": "of those that race to create",
  "hides a failure": "a write that fails",
  "tells before it stores": "a write that fails",
  "stops after a failure": "a write that fails",
  "splits a batch": "with `atomic`",
  "tears a batch": "with `atomic`",
  "hides the listener's error": "open rejects",
  "follows nobody": "another's writes",
  "passes on no deletion": "another's writes",
  "passes on in reverse": "another's writes",
  "leaves a gap at the start": "nothing that is written during",
  "ignores others after its write": "writers that race",
  "goes deaf after a throw": "a listener that throws",
  "listens after closing": "a closed store",
  "ignores basedOn": "with `basedOn`, no update",
  "checks basedOn too early": "with `basedOn`, no update",
  "refuses without telling": "with `basedOn`, no update",
  "refuses with another error": "with `basedOn`, no update",
  "overlooks a deletion": "with `basedOn`, a deletion",
  "writes what it refuses": "with `basedOn`, a deletion",
  "refuses for any change": "with `basedOn`, a change to other",
};

test("a sound store passes, and no timer is left", async () => {
  expect(await brokenRules(() => database())).toEqual([]);
  expect(vi.getTimerCount()).toBe(0);
});

test.for(Object.entries(FAULTS))("a store that %s is caught", async ([fault, rule]) => {
  expect(await brokenRules(() => database(fault))).toContainEqual(expect.stringMatching(`^${rule}`));
});

test("every rule catches one of those faults", () => {
  const catches = (rule: string) => Object.values(FAULTS).some((start) => rule.startsWith(start));
  expect(Object.keys({ ...RULES, ...SHARED_RULES }).filter((rule) => !catches(rule))).toEqual([]);
});

test("a store for one control plane may keep others out, and each is closed exactly once", async () => {
  const closings: number[] = [];
  const newPlace = () => {
    const connect = database("ignores basedOn");
    let holder;
    return () => {
      const [store, at] = [connect(), closings.push(0) - 1];
      return {
        ...store,
        open: async (listener) => ((holder ??= store) === store ? store.open(listener) : Promise.reject(new Error())),
        async close() {
          await store.close();
          closings[at]++;
          if (holder === store) holder = undefined;
        },
      };
    };
  };
  expect(await brokenRules(newPlace, { shared: false })).toEqual([]);
  expect(new Set(closings)).toEqual(new Set([1]));
});

test("a fault is told with its key and values", async () => {
  expect(await brokenRules(() => database("keeps what is deleted"))).toContain(
    'writes and deletions are kept: for "b" the next to open the store has 1, not nothing',
  );
  expect(await brokenRules(() => database("follows nobody"))).toContainEqual(
    expect.stringContaining('in order: after 500 ms, for "doomed" the listener has nothing, not true'),
  );
});

test("a store given in place of a function that makes them is refused", async () => {
  for (const wrong of [database()(), database()]) await expect(assertStore(wrong)).rejects.toThrow("takes a function");
});
