import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { startedPlane } from "../../pkg/control-plane/control-plane.ts";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { RESOURCE_TYPES } from "../../pkg/envoy/types.ts";
import { reachedOutbounds } from "../../pkg/generate/plan/virtual-outbounds.ts";
import { NodeWalk } from "../../pkg/generate/proxies/config-node.ts";
import { outboundListenerBuilder } from "../../pkg/generate/resources/outbound.ts";
import { definePolicy, isHttp, z } from "../../pkg/policy/index.ts";
import { adsClient } from "../support/ads-client.ts";
import { anyResource, PROXIES } from "../support/arbitrary.ts";
import { MODES } from "../support/envoy.ts";
import { whileOpen } from "../support/generator.ts";
import { HOST } from "../support/network.ts";
import { caller, endpoint, httpRoute, prefixRule, service, toPolicy } from "../support/resources.ts";

const range = (count: number) => Array.from({ length: count }, (_, index) => index);
const put = (engine: Engine, ...resources: unknown[]) => engine.publish(engine.store.apply(resources));

function bytesOf({ set }) {
  if (set.state !== "ready") return set.state;
  // A certificate has a new key each time.
  return RESOURCE_TYPES.flatMap((type) =>
    Array.from(
      set.resources[type].values(),
      ({ name, wire }: any) => `${type} ${name} ${name === "identity" || btoa(wire)}`,
    ),
  ).toSorted();
}

/** Reports each update of a resource set, as a list such as `["+clusters api", "-routes old"]`. */
function onChanges(set, report: (changes: string[]) => void) {
  let before = set.resources;
  set.watch({
    resourcesChanged(after) {
      const named = (type) => after[type].changedSince(before[type]);
      report(
        RESOURCE_TYPES.flatMap((type) =>
          named(type).map((name) => `${after[type].has(name) ? "+" : "-"}${type} ${name}`),
        ),
      );
      before = after;
    },
  });
}

/** What the action adds to the counts of protocols computed and resources built. */
async function workOf(engine: Engine, action: () => Promise<unknown>) {
  const counts = () => ({ protocols: engine.store.builder.protocolsComputed, ...engine.generator.environment.builds });
  const before = counts();
  await action();
  return Object.fromEntries(
    Object.entries(counts()).flatMap(([name, count]) => (count > before[name] ? [[name, count - before[name]]] : [])),
  );
}

describe.for(MODES)("in a mesh of 1,000 services (%s)", (mode) => {
  test("work follows the change", async ({ onTestFinished }) => {
    const engine = new Engine();
    const plane = await startedPlane(engine, { listen: `${HOST}:0` });
    onTestFinished(() => plane.close());
    const backend = (index: number, inbound = {}) =>
      endpoint(`svc-${index}-1`, `svc-${index}`, "http", 1000 + index, { servicePort: 80, ...inbound });
    const calling = (name: string, indexes: number[]) =>
      caller(name, Object.fromEntries(indexes.map((index) => [2000 + index, `svc-${index}`])));
    const callers = [calling("all", range(1000)), calling("some", [7, 8]), calling("others", [8, 9])];
    await plane.apply([
      ...range(1000).map((index) => backend(index)),
      ...callers,
      toPolicy("MeshTimeout", "all", { connectionTimeout: "3s" }),
    ]);
    const clients = ["all", "some", "others", "svc-7-1"].map((name) =>
      adsClient({ xds: plane.xdsAddress!, mode, node: `default.${name}` }),
    );
    // Three proxies and one workload's own share each service's resources.
    expect(await workOf(engine, () => Promise.all(clients.map((client) => client.follow())))).toEqual({
      clusters: 1001,
      endpoints: 1000,
      listeners: 1001,
      routes: 1001,
    });
    await plane.acknowledged(plane.revision);

    const change = async (...resources: unknown[]) => {
      const seen = clients.map(({ replies }) => replies.length);
      const work = await workOf(engine, async () => plane.acknowledged((await plane.apply(resources)).revision));
      return {
        work,
        sent: clients.map(({ replies }, index) =>
          replies.slice(seen[index]).map(({ type, names }) => `${type} ${names.join()}`),
        ),
      };
    };
    const toSubscribers = [["endpoints svc-7"], ["endpoints svc-7"], [], []];
    expect(await change(backend(7, { state: "NotReady" }))).toEqual({ work: { endpoints: 1 }, sent: toSubscribers });
    expect(await change(endpoint("svc-7-2", "svc-7", "http", 999, { servicePort: 80 }))).toEqual({
      work: { endpoints: 1 },
      sent: toSubscribers,
    });
    expect(await change(...callers, backend(8))).toEqual({ work: {}, sent: [[], [], [], []] });
    expect(await change(httpRoute("one", "svc-9", [prefixRule("/x", {})]))).toMatchObject({
      work: { routes: 1 },
      sent: [["routes svc-9"], [], ["routes svc-9"], []],
    });
    expect((await change(endpoint("svc-7-3", "svc-7", "tcp", 998))).work).toMatchObject({
      protocols: 1,
      clusters: 1,
      endpoints: 1,
      listeners: 1,
    });
  });
});

test("ten plugins that ask for a protocol cause one computation, and an endpoint change runs none of them", async () => {
  let asked = 0;
  const plugins = range(10).map((index) =>
    definePolicy({
      kind: `Asker${index}`,
      conf: z.object({}),
      outbound: {
        defaults: {},
        cluster: (_, { mesh, destination }) => void (asked += Number(isHttp(mesh.protocol(destination)))),
      },
    }),
  );
  const engine = new Engine({ plugins });
  for (const name of ["a", "b"]) engine.generator.open(`default.${name}`, { kind: "envoy" });
  const work = await workOf(engine, () =>
    put(engine, endpoint("api-1", "api", "http", 1), caller("a", { 1: "api" }), caller("b", { 2: "api" })),
  );
  expect([work.protocols, work.clusters, asked]).toEqual([1, 1, 10]);
  await put(engine, endpoint("api-2", "api", "http", 2));
  expect(asked).toBe(10);
});

test("proxies with different policies still share the resources that those leave alone", async () => {
  const engine = new Engine();
  const [a, b] = ["a", "b"].map((name) => engine.generator.open(`default.${name}`, { kind: "envoy", zone: name }));
  const own = toPolicy("MeshTimeout", "own", { connectionTimeout: "1s" }, service("x"));
  const resources = [
    endpoint("x-1", "x", "http", 1),
    endpoint("y-1", "y", "http", 2),
    caller("a", { 1: "x", 2: "y" }),
    caller("b", { 1: "x", 2: "y" }),
  ];
  await put(engine, ...resources, { ...own, spec: { ...own.spec, targetRef: { kind: "Dataplane", name: "a" } } });
  expect(a.set.resources.clusters.get("y")).toBe(b.set.resources.clusters.get("y"));
  expect(a.set.resources.endpoints.get("x")).toBe(b.set.resources.endpoints.get("x"));
  expect(a.set.resources.clusters.get("x")?.version).not.toBe(b.set.resources.clusters.get("x")?.version);
});

test("an edit that only routes can see builds nothing else", async () => {
  const engine = new Engine();
  const { set } = engine.generator.open("default.web", { kind: "envoy" });
  const timeout = (requestTimeout: string, connectionTimeout = "1s") =>
    toPolicy("MeshTimeout", "all", { connectionTimeout, http: { requestTimeout } });
  await put(engine, endpoint("api-1", "api", "http", 1), caller("web", { 1: "api" }), timeout("1s"));
  const versions = () => RESOURCE_TYPES.map((type) => set.resources[type].get("api")?.version);
  const edited = async (policy: object) => {
    const before = versions();
    const built = Object.keys(await workOf(engine, () => put(engine, policy)));
    return [built.toSorted(), RESOURCE_TYPES.filter((_, index) => versions()[index] !== before[index]).toSorted()];
  };
  expect(await edited(timeout("2s"))).toEqual([["routes"], ["routes"]]);
  expect(await edited(timeout("2s", "3s"))).toEqual([["clusters", "listeners", "routes"], ["clusters"]]);
  await put(engine, toPolicy("MeshRetry", "all", { http: { numRetries: 1 } }));
  expect(await edited(toPolicy("MeshRetry", "all", { http: { numRetries: 2 } }))).toEqual([["routes"], ["routes"]]);
});

test("a beyondRoutes that throws is the plugin's fault, and is laid at its policy", async () => {
  const outbound = { beyondRoutes: () => JSON.parse("{"), cluster() {} };
  const engine = new Engine({ plugins: [definePolicy({ kind: "Narrow", conf: z.object({}), outbound })] });
  const { set } = engine.generator.open("default.web", { kind: "envoy" });
  const resources = [endpoint("api-1", "api", "http", 1), caller("web", { 1: "api" }), toPolicy("Narrow", "all", {})];
  const { diagnostics } = await put(engine, ...resources);
  expect(diagnostics).toMatchObject([{ code: "plugin-failed", resource: "Narrow/default/all" }]);
  expect(set.resources.clusters.has("api")).toBe(true);
});

test("a cluster that several listeners share follows its endpoints, and goes with the last of them", async () => {
  const engine = new Engine();
  const { set } = engine.generator.open("default.web", { kind: "envoy" });
  const sent: string[] = [];
  onChanges(set, (changes) => sent.push(...changes));
  const after = async (...resources: unknown[]) => {
    sent.length = 0;
    await put(engine, ...resources);
    return sent.filter((change) => /(clusters|endpoints) api/.test(change)).toSorted();
  };
  await put(engine, endpoint("api-1", "api", "http", 1), caller("web", { 1: "api", 2: "api", 3: "api" }));
  for (const port of [2, 3]) {
    expect(await after(endpoint("api-1", "api", "http", port))).toEqual(["+endpoints api"]);
    expect(bytesOf({ set })).toEqual(await whileOpen(engine.generator, "default.web", { kind: "envoy" }, bytesOf));
  }
  expect(await after(caller("web", { 2: "api" }))).toEqual([]);
  expect(await after(endpoint("api-1", "api", "http", 4))).toEqual(["+endpoints api"]);
  expect(await after(caller("web", { 2: "other" }))).toEqual(["-clusters api", "-endpoints api"]);
});

test("generation yields to the event loop, and a proxy still gets one revision at a time", async () => {
  let turns = 0;
  const turnsSeen = new Set();
  const slow = definePolicy({
    kind: "Slow",
    conf: z.object({ bytes: z.int() }),
    outbound: {
      cluster(cluster, { conf }) {
        turnsSeen.add(turns);
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 3);
        cluster.perConnectionBufferLimitBytes = conf.bytes;
      },
    },
  });
  const engine = new Engine({ plugins: [slow] });
  const { set } = engine.generator.open("default.web", { kind: "envoy" });
  const updates: number[] = [];
  onChanges(set, (changes) => updates.push(changes.filter((change) => change.startsWith("+clusters")).length));
  const first = put(
    engine,
    caller("web", Object.fromEntries(range(20).map((index) => [index + 1, `svc-${index}`]))),
    toPolicy("Slow", "all", { bytes: 1 }),
  );
  const later: Promise<unknown>[] = [];
  for (; turns < 4; turns++) {
    await new Promise(setImmediate);
    if (turnsSeen.size > 0) later.push(put(engine, toPolicy("Slow", "all", { bytes: 2 + turns })));
  }
  await Promise.all([first, ...later]);
  expect(turnsSeen.size).toBeGreaterThan(2);
  expect(updates).toEqual([20, 20]);
});

/** A fresh build uses overlays too, so this builds every virtual outbound for the class with no base. Returns the count. */
function expectNoOverlayFault({ generator, store }: Engine, { id, plan, set, layer }) {
  const scope = generator.environment.preview(store.snapshot).scope(id.split(".")[0]);
  const walk = new NodeWalk(scope, plan.proxyClass);
  for (const each of reachedOutbounds(scope, plan)) walk.visit(outboundListenerBuilder(scope, each));
  const versions = (resources) =>
    [
      ...new Set(
        resources.flatMap((each) => (each.name.startsWith("meshloom:names:") ? [] : `${each.type} ${each.version}`)),
      ),
    ].toSorted();
  const overlay = plan.outbounds.length > 0 ? layer.below.below : layer.below;
  const expected = versions(walk.nodes.flatMap(({ built }) => built.resource ?? []));
  expect(set.state).toBe("ready");
  expect(versions(RESOURCE_TYPES.flatMap((type) => overlay.table.resources[type].values()))).toEqual(expected);
  return expected.length;
}

test("after any adds, edits and deletes, the output equals a fresh build of the shuffled resources", async () => {
  const steps = fc.array(
    fc.array(fc.record({ resource: anyResource, remove: fc.nat(4).map((roll) => roll === 0) }), {
      minLength: 1,
      maxLength: 8,
    }),
    { minLength: 4, maxLength: 10 },
  );
  let [compared, overlaid] = [0, 0];
  const property = fc.asyncProperty(steps, fc.infiniteStream(fc.nat()), async (batches, rolls) => {
    const engine = new Engine();
    const proxies = PROXIES.map(([id, zone]) => engine.generator.open(id, { kind: "envoy", zone, wantsNames: true }));
    const live = new Map();
    for (const batch of batches) {
      const commits = batch.map(({ resource: { ref, document }, remove }) => {
        if (remove) live.delete(JSON.stringify(ref));
        else live.set(JSON.stringify(ref), { ref, document });
        return engine.publish(remove ? engine.store.delete([ref]) : engine.store.apply([document]));
      });
      for (const { diagnostics } of await Promise.all(commits))
        expect(diagnostics.filter(({ severity }) => severity === "error")).toEqual([]);

      await engine.generator.idle();
      const shuffled = Array.from(live.values(), ({ document }) => [rolls.next().value, document]).toSorted(
        ([a], [b]) => a - b,
      );
      const fresh = new Engine();
      await put(fresh, ...shuffled.map(([, document]) => document));
      for (const [index, [id, zone]] of PROXIES.entries()) {
        await fresh.generator.idle();
        expect(fresh.generator.environment.graph.size, "nothing is cached from the proxy before").toBe(0);
        const expected = await whileOpen(fresh.generator, id, { kind: "envoy", zone, wantsNames: true }, bytesOf);
        expect(bytesOf(proxies[index])).toEqual(expected);
        if (proxies[index].plan.reach.length > 0) overlaid += expectNoOverlayFault(engine, proxies[index]);
        expect(engine.store.mesh("default").services()).toEqual(fresh.store.mesh("default").services());
        compared += Array.isArray(expected) ? expected.length : 0;
      }
    }

    await engine.publish(engine.store.delete(Array.from(live.values(), ({ ref }) => ref)));
    expect([engine.store.snapshot.size, engine.store.diagnostics(), engine.generator.findings()]).toEqual([0, [], []]);
    for (const { set } of proxies)
      expect(RESOURCE_TYPES.flatMap((type) => [...set.resources[type].keys()])).toEqual([]);
    // What is left is each proxy's wait for its own resource to return: one value, and the few facts that it read.
    expect(engine.generator.environment.graph.size).toBeLessThanOrEqual(PROXIES.length * 5);
    for (const proxy of proxies) engine.generator.close(proxy);
    await engine.generator.idle();
    expect([engine.generator.environment.graph.size, engine.generator.layers.size]).toEqual([0, 0]);
  });
  await fc.assert(property, { seed: 20_261_225, numRuns: Number(process.env.PROPERTY_RUNS ?? 30) });
  expect(compared).toBeGreaterThan(1000);
  expect(overlaid).toBeGreaterThan(150);
});
