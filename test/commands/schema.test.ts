import { expect, test } from "vitest";
import { project } from "../support/project.ts";

const PLUGIN = `import { definePolicy, z } from "meshloom/plugin";
const tree = z.object({ name: z.string(), get children() { return z.array(tree).optional(); } });
export default definePolicy({ kind: "MeshTree", conf: z.object({ depth: z.int(), tree }), proxy: { finish() {} } });`;

test("`kubernetes` warns if its roles would reach the Secrets of the namespace default", async () => {
  const { meshloom } = project();
  const [shared, own] = await Promise.all([meshloom("kubernetes"), meshloom("kubernetes --namespace kuma-system")]);
  expect(shared).toMatchObject({ code: 0, stderr: expect.stringMatching(/Secrets of the namespace default; give/) });
  expect(own).toMatchObject({ code: 0, stderr: "" });
});

test("the schema has each kind in both forms, a plugin's too, and every reference in it resolves", async () => {
  const { code, stdout } = await project({ "tree.ts": PLUGIN }).meshloom("schema --plugin tree.ts");
  const schema = JSON.parse(stdout);
  expect(code).toBe(0);
  expect(schema.definitions.MeshTree.properties.default).toMatchObject({
    additionalProperties: false,
    required: ["depth", "tree"],
    properties: { depth: { type: "integer" } },
  });
  const forms = { type: schema.else.then.allOf, kind: schema.then.then.allOf };
  const fieldsOf = (key: string, kind: string) =>
    Object.keys(forms[key].find((each) => each.if.properties[key].const === kind).then.properties);
  expect(fieldsOf("type", "Dataplane")).toContain("networking");
  expect(fieldsOf("type", "MeshTree")).toContain("spec");
  expect(fieldsOf("kind", "Dataplane")).toEqual(expect.arrayContaining(["metadata", "spec"]));
  const references = Array.from(stdout.matchAll(/"\$ref": "#\/(.+)"/g), ([, path]) => path.split("/"));
  expect(references.filter((path) => path[1] === "MeshTree" && path.length > 2)).not.toEqual([]);
  expect(references.filter((path) => !path.reduce((node, key) => node?.[key], schema))).toEqual([]);
});
