import { expect, test } from "vitest";
import { codecFor } from "../../pkg/envoy/codec.ts";
import { definePolicy, z } from "../../pkg/policy/index.ts";
import { sampleResources, testMesh } from "../../pkg/testing/index.ts";
import { policy } from "../support/resources.ts";

const CLUSTER = "envoy.config.cluster.v3.Cluster";
const inCluster = (body: string) => `syntax = "proto3"; package envoy.config.cluster.v3; message Cluster { ${body} }`;
const withProtos = (kind: string, ...protos: string[]) =>
  definePolicy({ kind, conf: z.object({}), protos, outbound: { cluster() {} } });

const ADDITIONS = inCluster(`
  string name = 1;
  enum LbPolicy { ROUND_ROBIN = 0; LUCKY = 100; }
  message Luck {
    uint32 dice = 1 [(validate.rules).uint32 = { in: [4, 6] }];
    string seed = 2 [(udpa.annotations.sensitive) = true];
  }
  oneof lb_config { Luck lucky_lb_config = 1000; }
  map<string, core.v3.Address> far_ends = 1001;`);

test("protos add fields, enum values, members of a oneof and nested types to a message that we know", () => {
  const codec = codecFor([{ label: "acme", sources: [ADDITIONS] }]);
  const farEnds = { a: { pipe: { path: "/a" } } };
  const cluster = { name: "c", connectTimeout: "1s", lbPolicy: "LUCKY", luckyLbConfig: { dice: 6 }, farEnds };
  const { bytes } = codec.encode(CLUSTER, cluster);
  expect(codec.decode(CLUSTER, bytes)).toEqual(cluster);
  // Field 1000, of two bytes, in which field 1 is 6.
  expect(Buffer.from(bytes).toString("hex")).toContain("c23e020806");

  const check = (json: object) => () => codec.checked(CLUSTER, { ...cluster, ...json });
  expect(check({ luckyLbConfig: { dice: 5 } })).toThrow("luckyLbConfig.dice: must be one of [4,6]");
  expect(check({ maglevLbConfig: {} })).toThrow(/oneof/);
  // A field that is declared again keeps its rules.
  expect(check({ name: "" })).toThrow("name: must not be empty");
  expect(() => codecFor().checked(CLUSTER, cluster)).toThrow("lbPolicy: must be one of");
});

test.for([
  ["uint32 mine = 4;", ": the field mine = 4 has the number of connect_timeout"],
  ["string name = 1000;", ": the field name = 1000 already has the number 1"],
  ["bytes name = 1;", ": the field name = 1 is declared as bytes, but it is string"],
  [
    "Filter filters = 40;",
    ": the field filters = 40 is declared as envoy.config.cluster.v3.Filter, but it is repeated",
  ],
  ["oneof pick { string name = 1; }", ": the field name = 1 is declared in the oneof pick, but it is in none"],
  ["enum LbPolicy { MINE = 1; }", ".LbPolicy: the value MINE = 1 clashes with LEAST_REQUEST = 1"],
  ["message LbPolicy {}", ".LbPolicy is an enum, not a message"],
])("the clash in %s names the plugin, the message and the field", async ([body, problem]) => {
  await expect(testMesh([withProtos("MeshA", inCluster(body))], [])).rejects.toThrow(
    `plugin MeshA: protos: ${CLUSTER}${problem}`,
  );
});

test("two plugins may declare one field alike, and the later is blamed if they differ", async () => {
  const first = withProtos("MeshA", inCluster("bool fast = 1000;"));
  const beside = (body: string) => testMesh([first, withProtos("MeshB", inCluster(body))], []);
  expect((await beside("bool fast = 1000; bool slow = 1001;")).diagnostics).toEqual([]);
  await expect(beside("bool slow = 1000;")).rejects.toThrow(/^plugin MeshB: .* has the number of fast/);
});

test("MeshProxyPatch sets a plugin's fields, in that control plane alone, and a sensitive one is not shown", async () => {
  const patched = (value: string) => [
    ...sampleResources({ orders: "http" }),
    policy("MeshProxyPatch", "p", { default: { appendModifications: [{ cluster: { operation: "Patch", value } }] } }),
  ];
  const resources = patched("lucky_lb_config: { dice: 4, seed: hunter2 }");
  const [known, unknown] = await Promise.all([
    testMesh([withProtos("MeshA", ADDITIONS)], resources),
    testMesh([], resources),
  ]);
  expect(known.diagnostics).toEqual([]);
  expect((await known.render("default.client")).clusters[0].luckyLbConfig).toEqual({ dice: 4, seed: "[redacted]" });
  expect(unknown.diagnostics).toMatchObject([
    { message: expect.stringMatching(/lucky_lb_config: is not a field of Cluster.*--envoy-api/) },
  ]);
});

test("a type is known only by its full name, as in Envoy", () => {
  const typedConfig = { "@type": "type.googleapis.com/envoy.extensions.filters.network.TcpProxy", statPrefix: "a" };
  const filter = { name: "f", typedConfig: { ...typedConfig, cluster: "c" } };
  expect(() => codecFor().encode("envoy.config.listener.v3.Filter", filter)).toThrow("has the unknown type");
});
