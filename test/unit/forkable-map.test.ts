import fc from "fast-check";
import { expect, test } from "vitest";
import { ForkableMap } from "../../pkg/util/forkable-map.ts";

test("every fork behaves as a Map that was copied, whichever of them is edited", () => {
  const step = fc.record({
    which: fc.nat(),
    fork: fc.boolean(),
    key: fc.constantFrom("a", "b", "c", "d", "e"),
    value: fc.option(fc.option(fc.nat()), { nil: undefined, freq: 2 }),
  });
  const property = fc.property(fc.array(step, { size: "medium" }), (steps) => {
    const pairs = [[new ForkableMap(), new Map()]];
    for (const { which, fork, key, value } of steps) {
      const [ours, model] = pairs[which % pairs.length];
      if (fork) pairs.push([ours.fork(), new Map(model)]);
      ours.set(key, value);
      if (value === undefined) model.delete(key);
      else model.set(key, value);
    }
    const seen = (map) => [map.size, [...map], [...map.keys()], [...map.values()], map.has("a"), map.get("a")];
    for (const [ours, model] of pairs) expect(seen(ours)).toEqual(seen(model));
  });
  fc.assert(property, { seed: 1 });
});

test("maps that share an index are still edited apart", () => {
  const [a, b] = [1, 2].map((value) => {
    const map = new ForkableMap();
    for (let key = 0; key < 100; key++) map.set(String(key), value);
    map.shareIndex();
    return map;
  });
  a.set("new", 3);
  b.set("0", undefined);
  expect([a, b].map((map) => [map.size, map.get("new"), map.get("0"), map.get("1")])).toEqual([
    [101, 3, 1, 1],
    [99, undefined, undefined, 2],
  ]);
});
