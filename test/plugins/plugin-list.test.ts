import { expect, test } from "vitest";
import { defineFact } from "../../pkg/context/define-fact.ts";
import { definePolicy, z } from "../../pkg/policy/index.ts";
import { createRegistry } from "../../pkg/policy/registry.ts";

const fact = () => defineFact({ name: "team", compute: (mesh, service: string) => mesh.protocol(service) });
const policy = () => definePolicy({ kind: "MeshNothing", conf: z.object({}), outbound: { cluster() {} } });

test("lists may be nested, and what two packages both export counts once", () => {
  const shared = [fact(), policy()];
  const { facts, plugins } = createRegistry([shared, [[...shared]]]);
  expect([facts.map(({ name }) => name), plugins.map(({ kind }) => kind.name)]).toEqual([["team"], ["MeshNothing"]]);
});

test.for([
  [fact, 'two different plugins define the fact "team"; rename one'],
  [policy, "the kind MeshNothing is already defined"],
] as const)("two different plugins of one name are refused (%#)", ([make, message]) => {
  expect(() => createRegistry([make(), make()])).toThrow(message);
});
