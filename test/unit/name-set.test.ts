import fc from "fast-check";
import { expect, test } from "vitest";
import { NameSet } from "../../pkg/util/name-set.ts";

test("a NameSet agrees with a Set, and its earlier versions stay as they were", () => {
  const step = fc.tuple(fc.nat(3), fc.nat(400).map(String));
  const agrees = fc.property(fc.array(step, { minLength: 600, maxLength: 900 }), (steps) => {
    const [model, versions] = [new Set<string>(), [] as [NameSet, string][]];
    let set = NameSet.EMPTY;
    for (const [kind, name] of [...steps, ...steps.map(([, each]) => [0, each] as const)]) {
      const next = kind ? set.add(name) : set.delete(name);
      expect([set.has(name), next === set]).toEqual([model.has(name), model.has(name) === kind > 0]);
      model[kind ? "add" : "delete"](name);
      versions.push([(set = next), `${model.size} ${[...model].toSorted().join()}`]);
    }
    expect(versions.filter(([each, held]) => `${each.size} ${[...each].join()}` !== held)).toEqual([]);
  });
  fc.assert(agrees, { seed: 1, numRuns: 3 });
});
