import { randomUUID } from "node:crypto";
import { describe, expect, test } from "vitest";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { definePolicy, field, z } from "../../pkg/policy/index.ts";
import { assertPure, sampleResources, testMesh } from "../../pkg/testing/index.ts";
import { caller, toPolicy } from "../support/resources.ts";

const conf = z.object({ names: field.labels.optional() });
const naming = (name: (context) => unknown, more = {}) =>
  definePolicy({
    kind: "Name",
    conf,
    outbound: { cluster: (cluster, context) => void (cluster.altStatName = String(name(context))) },
    ...more,
  });
const RESOURCES = [...sampleResources({ a: "http", b: "tcp" }), toPolicy("Name", "all", { names: { x: "1", y: "2" } })];

test("caller data joins the cache key, and proxies with equal data share their bytes", async () => {
  let runs = 0;
  const plugin = naming((context) => ++runs && context.caller, { caller: ({ labels }) => labels.team });
  const engine = new Engine({ plugins: [plugin] });
  const member = (name: string, team: string) => caller(name, { 7001: "a" }, { team, app: name });
  await engine.publish(engine.store.apply([...RESOURCES, member("p", "red"), member("q", "red"), member("r", "blue")]));
  const proxies = ["p", "q", "r"].map((name) => engine.generator.open(`default.${name}`, { kind: "envoy" }));
  const held = (type: string) => proxies.map(({ set }) => set.resources[type].get("a"));
  await engine.generator.idle();
  const [p, q, r] = held("clusters");
  expect([p === q, p.version === r.version, runs]).toEqual([true, false, 2]);
  expect(new Set(held("routes")).size).toBe(1);

  await engine.publish(engine.store.apply([member("q", "blue")]));
  expect([held("clusters")[1] === r, runs]).toEqual([true, 2]);
});

test("testMesh reads YAML, and reports what is wrong with it", async () => {
  const { mesh, diagnostics } = await testMesh([], [...sampleResources({ a: "grpc" }), "type: Dataplan\nname: x"]);
  expect(mesh().protocol("a")).toBe("grpc");
  expect(diagnostics).toMatchObject([{ code: "unknown-kind" }]);
});

test.for<[object, string]>([
  [{ outbound: { clustr() {} } }, 'outbound.clustr is not known; did you mean "cluster"?'],
  [{ outbound: { cluster: {} } }, "outbound.cluster must be a function"],
  [{ proxy: { finishes: ["clusters"], finish() {} } }, "proxy.finishes must be a list of some of cluster, endpoints"],
  [{ after: "MeshRetry" }, "after must be a list of strings"],
  [{ guardsTraffic: "yes" }, "guardsTraffic must be true or false"],
  [{ requires: { envoy: "1.39" } }, 'requires.envoy must be like "1.39.0"'],
  [{ protos: ['syntax = "proto3"; message A { Absent b = 1; }'] }, "protos: no such Type or Enum 'Absent'"],
])("a faulty definition is refused by name: %j", async ([fields, message]) => {
  await expect(async () => testMesh([naming(() => "", fields)], [])).rejects.toThrow(`plugin Name: ${message}`);
});

describe("assertPure", () => {
  test("passes a pure plugin, and leaves the globals as they were", async () => {
    const globals = () => [Date, Date.now, Math.random, process.hrtime, randomUUID];
    const before = globals();
    await assertPure(
      naming(({ destination }) => destination.name + new Date(0).getUTCFullYear()),
      RESOURCES,
    );
    expect(globals()).toEqual(before);
  });

  test.for<[string, () => unknown]>([
    ["Math.random()", () => Math.random() < 2],
    ["Date.now()", () => Date.now() > 0],
    ["new Date()", () => new Date().getFullYear() > 0],
    ["performance.now()", () => performance.now() > 0],
    ["process.hrtime.bigint()", () => process.hrtime.bigint() > 0n],
    ["crypto.randomUUID()", () => crypto.randomUUID().length],
  ])("finds %s even where the output is the same", async ([call, name]) => {
    await expect(assertPure(naming(name), RESOURCES)).rejects.toThrow(`outbound.cluster calls ${call}`);
  });

  test("finds a clock in caller", async () => {
    const plugin = naming(() => "", { caller: () => Date.now() > 0 });
    await expect(assertPure(plugin, RESOURCES)).rejects.toThrow("Name is not pure: caller calls Date.now()");
  });

  test("finds state kept between calls", async () => {
    let calls = 0;
    await expect(
      assertPure(
        naming(() => ++calls),
        RESOURCES,
      ),
    ).rejects.toThrow(/when it is built again, in the clusters of default.client, "a", altStatName is "\d", not "\d"/);
  });

  test("finds dependence on the order of calls, and of keys", async () => {
    const firstSeen = () => {
      let first: string | undefined;
      return naming(({ destination }) => (first ??= destination.name));
    };
    await expect(assertPure(firstSeen, RESOURCES)).rejects.toThrow("without the other outbounds");
    const keys = naming((context) => Object.keys(context.conf.names).join());
    await expect(assertPure(keys, RESOURCES)).rejects.toThrow('is "y,x", not "x,y"');
  });

  test("does not pass a plugin that never ran, or that failed", async () => {
    await expect(
      assertPure(
        naming(() => ""),
        RESOURCES.slice(0, -1),
      ),
    ).rejects.toThrow("none of its hooks ran");
    await expect(
      assertPure(
        naming(({ absent }) => absent.name),
        RESOURCES,
      ),
    ).rejects.toThrow("[plugin-failed]");
  });
});
