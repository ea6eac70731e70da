// What is kept, and what a change wakes, when every proxy reaches every service.
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { servedPlane } from "../../pkg/control-plane/control-plane.ts";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { RESOURCE_TYPES } from "../../pkg/envoy/types.ts";
import { sharingLayers } from "../../pkg/xds/server.ts";
import { adsClient } from "../support/ads-client.ts";
import { MODES } from "../support/envoy.ts";
import { HOST } from "../support/network.ts";
import { caller, endpoint, policy, service, toPolicy } from "../support/resources.ts";
import { mtlsMesh } from "../support/tls.ts";
import { until } from "../support/wait.ts";

const range = (count: number) => Array.from({ length: count }, (_, index) => index);
const backend = (index: number, port = 1000 + index) => endpoint(`svc-${index}-1`, `svc-${index}`, "http", port);
const transparent = (index: number, fields = {}) => ({
  type: "Dataplane",
  name: `app-${index}`,
  networking: { address: HOST, transparentProxying: fields },
});
const ownTimeout = (proxy: string, requestTimeout: string, targetRef: object = { kind: "Mesh" }) =>
  policy("MeshTimeout", `of-${proxy}`, {
    targetRef: { kind: "Dataplane", name: proxy },
    to: [{ targetRef, default: { http: { requestTimeout } } }],
  });

async function connected(resources: unknown[], count: number, client = {}) {
  const engine = new Engine();
  onTestFinished(() => engine.close());
  await engine.apply(resources);
  const { generator } = engine;
  const proxies = range(count).map((index) => generator.open(`default.app-${index}`, { kind: "envoy", ...client }));
  await generator.idle();
  const counts = () => ({
    derived: generator.environment.graph.computations + engine.store.builder.graph.computations,
    built: Object.values(generator.environment.builds).reduce((sum, each) => sum + each),
    proxies: generator.updates,
  });
  const workOf = async (...changed: unknown[]) => {
    const before = counts();
    await engine.apply(changed);
    await generator.idle();
    return Object.fromEntries(Object.entries(counts()).map(([name, value]) => [name, value - before[name]]));
  };
  return { engine, generator, proxies, workOf };
}

const openMesh = (services: number, proxies: number, client = {}) =>
  connected(
    [...range(services).map((index) => backend(index)), ...range(proxies).map((index) => transparent(index))],
    proxies,
    client,
  );

test("a further proxy adds as much to the graph whether it reaches 10 services or 300", async () => {
  const added = [];
  for (const services of [10, 300]) {
    const [few, many] = [await openMesh(services, 1), await openMesh(services, 21)];
    added.push(many.generator.environment.graph.size - few.generator.environment.graph.size);
    expect(many.proxies[20].set.resources.clusters.size).toBe(services);
    expect(many.proxies[20].set.resources.clusters).toBe(many.proxies[0].set.resources.clusters);
    expect(many.generator.layers.size).toBe(2);
  }
  expect(added[1]).toBe(added[0]);
});

test("proxies share the name table, of which a new service rebuilds one shard, and an endpoint none", async () => {
  const works = [];
  for (const [services, count] of [
    [300, 2],
    [600, 40],
  ]) {
    const { proxies, workOf } = await openMesh(services, count, { wantsNames: true });
    const { listeners } = proxies[0].set.resources;
    expect(proxies.at(-1).set.resources.listeners).toBe(listeners);
    const work = { service: await workOf(backend(1000)), endpoint: await workOf(backend(7, 999)) };
    expect(work).toMatchObject({ service: { built: 5 }, endpoint: { built: 1 } });
    expect(proxies[0].set.resources.listeners.changedSince(listeners).toSorted()).toEqual([
      expect.stringMatching(/^meshloom:names:/),
      expect.stringMatching(/^outbound:/),
    ]);
    works.push(work.service.derived);
  }
  expect(works[1]).toBe(works[0]);
});

test("an edit derives and builds as much for 100 proxies as for 10, and wakes only those that it concerns", async () => {
  const works = [];
  for (const proxies of [10, 100]) {
    const { workOf } = await openMesh(100, proxies);
    const work = {
      endpoint: await workOf(backend(7, 999)),
      service: await workOf(backend(100)),
      ownPolicy: await workOf(ownTimeout("app-3", "2s", service("svc-7"))),
      ownEdit: await workOf(ownTimeout("app-3", "3s", service("svc-7"))),
      nobodys: await workOf(ownTimeout("absent", "3s")),
    };
    expect(work).toMatchObject({
      endpoint: { built: 1, proxies },
      service: { built: 4, proxies },
      ownPolicy: { built: 1, proxies: 1 },
      ownEdit: { built: 1, proxies: 1 },
      nobodys: { derived: 0, built: 0, proxies: 0 },
    });
    works.push(Object.values(work).map(({ derived }) => derived));
  }
  expect(works[1]).toEqual(works[0]);
});

test("proxies with one list of what they reach share it, and only a service on the list wakes them", async () => {
  const works = [];
  for (const count of [4, 40]) {
    const reaching = (index: number) => transparent(index, { reachableServices: ["svc-1", `svc-${50 + (index % 2)}`] });
    const mesh = [...range(50).map((index) => backend(index)), ...range(count).map(reaching)];
    const { proxies, generator, workOf } = await connected(mesh, count);
    expect(generator.layers.size).toBe(4);
    expect(proxies[2].set.resources.routes).toBe(proxies[0].set.resources.routes);
    const work = { unlisted: await workOf(backend(99)), endpoint: await workOf(backend(1, 999)) };
    expect(work).toMatchObject({ unlisted: { built: 0, proxies: 0 }, endpoint: { built: 1, proxies: count } });
    expect(await workOf(backend(50))).toMatchObject({ built: 4, proxies: count / 2 });
    works.push([work.unlisted.derived, work.endpoint.derived]);
  }
  expect(works[1]).toEqual(works[0]);
});

test("editing one service's policy costs the same among 200 such policies as among 20", async () => {
  const timeout = (index: number, requestTimeout: string) =>
    toPolicy("MeshTimeout", `to-${index}`, { http: { requestTimeout } }, `svc-${index}`);
  const works = [];
  for (const count of [20, 200]) {
    const mesh = range(count).flatMap((index) => [
      backend(index),
      timeout(index, "1s"),
      caller(`app-${index}`, { 1: `svc-${index}`, 2: `svc-${(index + 1) % count}` }),
    ]);
    works.push(await (await connected(mesh, count)).workOf(timeout(7, "2s")));
  }
  expect(works[0]).toMatchObject({ built: 1, proxies: 2 });
  expect(works[1]).toEqual(works[0]);
});

test("a class's overlay holds only what its policies change", async () => {
  const { workOf, proxies } = await openMesh(50, 2);
  await workOf(ownTimeout("app-0", "2s"));
  const [own, other] = proxies.map(({ set }) => set.resources);
  expect([own.clusters, own.endpoints, own.listeners]).toEqual([other.clusters, other.endpoints, other.listeners]);
  expect(own.clusters).toBe(other.clusters);
  expect(own.routes.changedSince(other.routes)).toHaveLength(50);
});

describe.for(MODES)("over xDS (%s)", (mode) => {
  test("a session in step holds nothing for each resource, and nothing is left when the last proxy goes", async () => {
    const engine = new Engine();
    const { plane, serving } = await servedPlane(engine, { listen: `${HOST}:0` });
    onTestFinished(() => plane.close());
    await plane.apply([...range(100).map((index) => backend(index)), ...range(3).map((index) => transparent(index))]);
    const clients = range(3).map((index) => adsClient({ xds: plane.xdsAddress, mode, node: `default.app-${index}` }));
    await Promise.all(clients.map((client) => client.follow()));
    const states = () =>
      [...serving.ads.streams].flatMap(({ session }) =>
        RESOURCE_TYPES.flatMap((type) => [...session.subscriptions[type].states.keys()]),
      );
    const changes = [
      () => plane.apply([backend(7, 999)]),
      () => plane.apply([backend(100)]),
      () => plane.apply([ownTimeout("app-1", "2s")]),
      () => plane.apply([toPolicy("MeshTimeout", "all", { connectionTimeout: "2s" })]),
      () => plane.delete([{ type: "Dataplane", name: "svc-3-1" }]),
    ];
    for (const [index, change] of changes.entries()) {
      await plane.acknowledged((await change()).revision);
      const services = index === 0 || index === 4 ? 100 : 101;
      await until(() => clients.every(({ held }) => held.clusters.size === services && held.routes.size === services));
      await until(() => states().length === 0);
    }

    const { generator } = engine;
    expect(generator.environment.graph.size).toBeGreaterThan(400);
    for (const client of clients) client.close();
    await until(() => serving.ads.streams.size === 0);
    await generator.idle();
    expect([generator.environment.graph.size, generator.layers.size, generator.findings()]).toEqual([0, 0, []]);
  });
});

test("looking at a proxy builds nothing live, keeps nothing and starts no timer", async () => {
  const inbound = { ...endpoint("app-0", "app", "http", 1, { servicePort: 2 }) };
  const { engine, generator } = await connected([mtlsMesh(), backend(1), inbound], 0);
  const timers = vi.spyOn(globalThis, "setTimeout");
  onTestFinished(() => timers.mockRestore());
  const { config } = await engine.render("default.app-0", { kind: "envoy" });
  await engine.fullDiagnostics();
  expect(JSON.stringify(config.listeners)).toContain("requireClientCertificate");
  const { graph, builds } = generator.environment;
  expect([graph.size, graph.computations, builds.secrets, timers.mock.calls.length]).toEqual([0, 0, 0, 0]);

  generator.open("default.app-0", { kind: "envoy" });
  await generator.idle();
  expect(timers, "a proxy that connects has its certificate renewed").toHaveBeenCalled();
});

test("groups of meshloom/xds that are mostly alike share one table", () => {
  const layerOf = sharingLayers();
  const common = range(100).map((index) => [`c${index}`, { name: `c${index}`, version: "1" }]);
  const layers = range(3).map((index) =>
    layerOf("clusters", new Map([...common, [`own-${index}`, { name: `own-${index}`, version: "1" }]])),
  );
  expect(layers.map((layer) => [layer.size, layer.entries.size])).toEqual([
    [101, 101],
    [101, 2],
    [101, 2],
  ]);
  expect([layers[2].has("own-2"), layers[2].has("own-0")]).toEqual([true, false]);
});
