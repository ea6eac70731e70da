import { expect, test, vi } from "vitest";
import { Graph } from "../../pkg/incremental/graph.ts";

/** A graph with one table of numbers. `ran` lists the derivations that were computed since it was last called. */
function graphOf(rows: Record<string, number>) {
  const [graph, table, computed, released] = [new Graph(), new Map(), [] as string[], [] as string[]];
  return {
    graph,
    released,
    ran: () => computed.splice(0),
    sweep: () => Array.from(graph.sweep()),
    get: (key: string) => {
      graph.track(table, key, () => released.push(key));
      return rows[key];
    },
    set: (key: string, value: number) => {
      rows[key] = value;
      graph.invalidate(table, key);
    },
    derive: <T>(key: string, compute: () => T) =>
      graph.derivation(key, () => {
        computed.push(key);
        return compute();
      }),
    watch: (derivation) => {
      const watcher = { position: 0, changed: vi.fn() };
      graph.watch(derivation, watcher);
      return watcher;
    },
  };
}

test("a derivation that threw recovers when what it read changes, and so do its readers", () => {
  const { graph, get, set, derive, watch, ran } = graphOf({ seats: 2 });
  const share = derive("share", () => {
    if (get("seats") === 0) throw new Error("no seats");
    return 12 / get("seats");
  });
  const label = derive("label", () => `${graph.read(share)} each`);
  expect(graph.read(label)).toBe("6 each");
  const { changed } = watch(label);

  set("seats", 0);
  expect(() => graph.read(label)).toThrow("no seats");
  ran();
  expect(() => graph.read(label)).toThrow("no seats");
  expect(ran()).toEqual([]);

  // The first of these gives the value from before the throw, which must not pass for no change.
  for (const seats of [2, 4]) {
    graph.suspects.clear();
    set("seats", seats);
    expect([...graph.suspects]).toEqual([label]);
    expect(graph.read(label)).toBe(`${12 / seats} each`);
  }
  expect(changed).toHaveBeenCalledTimes(3);
});

test("one that throws the first time still follows what it had read", () => {
  const { graph, get, set, derive } = graphOf({});
  const text = derive("text", () => get("late").toFixed(1));
  expect(() => graph.read(text)).toThrow(TypeError);
  set("late", 1);
  expect(graph.read(text)).toBe("1.0");
});

test("an equal result stops a change, and an unread row starts none", () => {
  const { graph, get, set, derive, watch, ran } = graphOf({ count: 2, other: 0 });
  const isEven = derive("isEven", () => get("count") % 2 === 0);
  const word = derive("word", () => (graph.read(isEven) ? "even" : "odd"));
  graph.read(word);
  const { changed } = watch(word);
  ran();

  set("other", 1);
  expect([graph.read(word), ran()]).toEqual(["even", []]);
  set("count", 4);
  expect([graph.read(word), ran(), changed.mock.calls.length]).toEqual(["even", ["isEven"], 0]);
  set("count", 5);
  expect([graph.read(word), ran(), changed.mock.calls.length]).toEqual(["odd", ["isEven", "word"], 1]);
});

test("a branch that is no longer taken is not computed again, and is swept", () => {
  const { graph, get, set, derive, watch, ran, sweep, released } = graphOf({ open: 1, price: 5 });
  const [isOpen, price] = [derive("isOpen", () => get("open") === 1), derive("price", () => get("price"))];
  const offer = derive("offer", () => graph.read(isOpen) && graph.read(price));
  watch(offer);
  expect(graph.read(offer)).toBe(5);
  ran();

  set("price", 6);
  set("open", 0);
  expect([graph.read(offer), ran()]).toEqual([false, ["isOpen", "offer"]]);
  sweep();
  expect([graph.size, released]).toEqual([3, ["price"]]);
});

test("a sweep keeps what any watcher needs, and leaves nothing after the last", () => {
  const { graph, get, derive, watch, ran, sweep, released } = graphOf({ base: 1 });
  const shared = derive("shared", () => get("base"));
  // More readers than a node keeps in a list.
  const readers = Array.from({ length: 20 }, (_, index) => derive(`reader ${index}`, () => graph.read(shared) + index));
  const watchers = readers.map(watch);
  for (const reader of readers) graph.read(reader);
  ran();

  for (const [index, reader] of readers.entries()) {
    expect([graph.size, graph.read(reader), ran(), released]).toEqual([22 - index, 1 + index, [], []]);
    graph.unwatch(reader, watchers[index]);
    sweep();
  }
  expect([graph.size, released]).toEqual([0, ["base"]]);
});
