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

test("two different policies of one kind are refused, but two packages' facts may share a name", () => {
  expect(() => createRegistry([policy(), policy()])).toThrow("the kind MeshNothing is already defined");
  expect(createRegistry([fact(), fact()]).facts).toHaveLength(2);
});
