import { expect, test, vi } from "vitest";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { configDiff } from "../../pkg/inspect/diff.ts";
import { definePolicy, typed, z } from "../../pkg/policy/index.ts";
import { describeWithEnvoy } from "../support/envoy.ts";
import { HOST, nextPort, tcpBackend, tcpConnection } from "../support/network.ts";
import { startMesh } from "../support/plane.ts";
import { project } from "../support/project.ts";
import { caller, endpoint, toPolicy } from "../support/resources.ts";
import { until } from "../support/wait.ts";

const MESH = [
  endpoint("a-1", "a", "http", 80),
  endpoint("b-1", "b", "http", 81),
  endpoint("db-1", "db", "tcp", 82),
  caller("web", { 7001: "a", 7002: "db" }),
  caller("shop", { 7001: "b" }),
];
const SLOWER = toPolicy("MeshTimeout", "slower", { http: { requestTimeout: "20s" } });
const IDLE = toPolicy("MeshTimeout", "idle", { idleTimeout: "1m" }, "db");

const tweak = definePolicy({
  kind: "Tweak",
  conf: z.object({ buffer: z.int().optional(), chain: z.boolean().optional(), key: z.string().optional() }),
  outbound: {
    listener(listener, { conf }) {
      listener.perConnectionBufferLimitBytes = conf.buffer;
      const [first] = listener.filterChains;
      if (conf.chain) listener.filterChains.unshift({ ...first, filterChainMatch: { destinationPort: 1 } });
    },
    cluster(cluster, { conf }) {
      if (!conf.key) return;
      const commonTlsContext = { tlsCertificates: [{ privateKey: { inlineString: conf.key } }] };
      const typedConfig = typed("envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext", { commonTlsContext });
      cluster.transportSocket = { name: "tls", typedConfig };
    },
  },
});

async function engineOf(resources: unknown[]) {
  const engine = new Engine({ plugins: [tweak] });
  await engine.publish(engine.store.apply(resources));
  return engine;
}

const diffOf = async (from: unknown[], to: unknown[]) =>
  (await configDiff(await engineOf(from), await engineOf(to))).diff;

test("the command groups identical differences, and puts those that drain first", async () => {
  const after = [...MESH, SLOWER, IDLE, caller("new", {})];
  const { meshloom } = project({ "old/mesh.json": MESH, "new/mesh.json": after, "shuffled.json": after.toReversed() });
  const [text, json, shuffled] = await Promise.all(
    ["new", "new --json", "shuffled.json --json"].map((rest) => meshloom(`diff --from old --to ${rest}`)),
  );
  expect(text).toEqual({
    code: 0,
    stderr: "",
    stdout: `proxies: 2 changed (1 draining connections), 1 added, 0 removed, 3 unchanged
  added: default.new

listeners changed: outbound:${HOST}:7002  [drains the filter chain]
  on default.web
    filterChains[0].filters[0].typedConfig.idleTimeout: "3600s" -> "60s"

routes changed: a, b
  on default.shop, default.web
    virtualHosts[0].routes[0].route.timeout: "15s" -> "20s"
`,
  });
  expect(JSON.parse(json.stdout).differences[1]).toEqual({
    type: "routes",
    change: "changed",
    drains: null,
    resources: ["a", "b"],
    proxies: ["default.shop", "default.web"],
    fields: [{ field: "virtualHosts[0].routes[0].route.timeout", from: "15s", to: "20s" }],
  });
  expect(shuffled).toEqual(json);
});

test.for([
  ["--from old.json --to old.json --fail-on difference", 0],
  ["--from old.json --to slower.json --fail-on difference", 3],
  ["--from old.json --to slower.json --fail-on drain", 0],
  ["--from old.json --to idle.json --fail-on drain", 3],
  ["--from absent.json --to old.json --fail-on difference", 1],
  ["--from - --to -", 2],
])("diff %s exits with %i", async ([flags, code]) => {
  const { meshloom } = project({ "old.json": MESH, "slower.json": [...MESH, SLOWER], "idle.json": [...MESH, IDLE] });
  expect((await meshloom(`diff ${flags}`)).code).toBe(code);
});

test("an endpoint that is put first in a list is one difference", async () => {
  const { differences } = await diffOf(MESH, [...MESH, endpoint("a-0", "a", "http", 79)]);
  expect(differences.flatMap(({ fields }) => fields.map(({ field }) => field))).toEqual([
    "endpoints[0].lbEndpoints[0]",
    "endpoints[0].loadBalancingWeight",
  ]);
});

test("a private key is never shown, but a change to it is", async () => {
  const keyed = (key: string) => [...MESH, toPolicy("Tweak", "t", { key }, "db")];
  const rotated = await diffOf(keyed("hush-1"), keyed("hush-2"));
  expect(rotated.differences).toMatchObject([{ fields: [{ field: expect.stringContaining("privateKey") }] }]);
  const gone = [...keyed("hush-1").filter(({ name }) => name !== "web"), caller("web", {})];
  for (const diff of [rotated, await diffOf(MESH, keyed("hush-1")), await diffOf(keyed("hush-1"), gone)]) {
    expect(JSON.stringify(diff)).toContain("[redacted]");
    expect(JSON.stringify(diff)).not.toContain("hush");
  }
});

test("a shared resource is built once, and only what differs is decoded", async () => {
  const mesh = [...MESH, ...Array.from({ length: 120 }, (_, index) => caller(`p${index}`, { 7001: "a", 7002: "db" }))];
  const [from, to] = [await engineOf(mesh), await engineOf([...mesh, IDLE])];
  const codecs = new Set([from, to].map(({ generator }) => generator.environment.codec));
  const decodes = [...codecs].map((codec) => vi.spyOn(codec, "decode"));
  const previews = vi.spyOn(to.generator, "preview");
  const { diff } = await configDiff(from, to);
  expect(diff.differences.map(({ proxies }) => proxies.length)).toEqual([121]);
  // The listener on each side, and the extension config that its filter moves to.
  expect(decodes.flatMap(({ mock }) => mock.calls)).toHaveLength(3);
  // Three for the first side, and for the second only the one that the policy is aimed at.
  expect(previews.mock.results[0].value.environment.builds.clusters).toBe(4);
  vi.restoreAllMocks();
});

describeWithEnvoy("what is flagged as draining is what Envoy drains", () => {
  const to = (type: string, conf: object) => () => toPolicy(type, "change", conf, "db");
  test.for([
    ["a filter's setting", "filter-chain", to("MeshTimeout", { idleTimeout: "1m" })],
    ["a listener's setting", "listener", to("Tweak", { buffer: 4096 })],
    ["a listener's removal", "listener", () => caller("web", {})],
    ["a further filter chain", null, to("Tweak", { chain: true })],
    ["a cluster's setting", null, to("MeshTimeout", { connectionTimeout: "1s" })],
    ["an endpoint's removal", null, () => endpoint("db-1", "db", "tcp", nextPort())],
  ])("%s: %s", async ([, drains, change]) => {
    const [db, port, changed] = [await tcpBackend("db"), nextPort(), change()];
    const before = [endpoint("db-1", "db", "tcp", db.port), caller("web", { [port]: "db" })];
    const { differences } = await diffOf(before, [...before.filter(({ name }) => name !== changed.name), changed]);
    expect(differences[0].drains).toBe(drains);

    const { proxy, apply } = await startMesh("delta", before, { plugins: [tweak] });
    const envoy = await proxy("web");
    const { say, socket } = await tcpConnection(port);
    await say("before");
    await apply(changed);
    // Whatever is going to be closed has been, once nothing is warming or draining.
    await until(async () => (await envoy.stat("^listener_manager.total_.*_(warming|draining)$")) === 0);
    if (drains) await until(() => socket.destroyed);
    else expect(await say("after")).toBe("db:after");
    expect(await envoy.stat("listener_in_place_updated$")).toBe(
      Number(differences[0].type === "listeners" && drains !== "listener"),
    );
  });
});
