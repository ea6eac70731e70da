// Stock Envoy with no agent: it registers itself, probes its app, and leaves.
import { readdirSync } from "node:fs";
import { expect, test } from "vitest";
import { formatDiagnostic } from "../../pkg/model/diagnostic.ts";
import { describeWithEnvoy, MODES, startEnvoy } from "../support/envoy.ts";
import { folderWith } from "../support/folder.ts";
import { get, HOST, httpBackend, nextPort, tally } from "../support/network.ts";
import { startMesh, startPlane } from "../support/plane.ts";
import { instance, readyPorts } from "../support/registering.ts";
import { caller, NO_RETRIES, policy } from "../support/resources.ts";
import { until } from "../support/wait.ts";

const registration = { deregisterAfterSeconds: 0.5 };
const PROBE = { serviceProbe: { tcp: {}, interval: "0.1s" } };
const answers = async (port: number) =>
  Object.keys(await tally(12, async () => (await get(port)).body))
    .toSorted()
    .join();

describeWithEnvoy("a proxy that brings its Dataplane", () => {
  test.for(MODES)("gets traffic under mutual TLS, and loses it when it is killed (%s)", async (mode) => {
    const [port, one, two] = [nextPort(), await httpBackend("one"), await httpBackend("two")];
    const mtls = { enabledBackend: "ca", backends: [{ name: "ca", type: "builtin" }] };
    const allow = policy("MeshTrafficPermission", "all", {
      from: [{ targetRef: { kind: "Mesh" }, default: { action: "Allow" } }],
    });
    const state = folderWith({}).dir;
    const options = { registration, state, requireTokens: true };
    const { plane, proxy, logs } = await startMesh(
      mode,
      [{ ...NO_RETRIES, mtls }, allow, caller("web", { [port]: "orders" })],
      options,
    );
    const token = await plane.issueToken({ mesh: "default", tags: { "kuma.io/service": "orders" } });
    const own = await plane.issueToken({ proxy: "default.web" });
    const [web, first] = await Promise.all([
      proxy("web", { token: own }),
      ...[one, two].map((app) =>
        proxy(app.name, { token, health: true, dataplane: instance(app.name, "orders", nextPort(), app.port) }),
      ),
    ]);
    await until(async () => (await answers(port)) === "one,two");

    await first!.stop();
    await until(() => expect(plane.offlineProxies()).toEqual([{ id: "default.one", since: expect.any(String) }]));
    await until(async () => (await answers(port)) === "two");
    expect(plane.resources("Dataplane").map(({ name }: any) => name)).toEqual(["two", "web"]);
    expect(plane.offlineProxies()).toEqual([]);
    await until(() => expect(readdirSync(`${state}/records`).filter((name) => /_one-/.test(name))).toEqual([]));
    const said = logs.filter(({ resource }) => resource === "Dataplane/default/one").map(({ message }) => message);
    expect(said).toEqual(["proxy registered", "proxy deregistered"]);
    await web!.expectNoNacks();
  });

  test("leaves the endpoints while its app does not listen, at the cost of EDS alone", async () => {
    const [port, steady, flapping] = [nextPort(), await httpBackend("steady"), await httpBackend("flapping")];
    const written = instance("steady", "orders", nextPort(), steady.port, PROBE);
    const { plane, proxy } = await startMesh("delta", [NO_RETRIES, written, caller("web", { [port]: "orders" })]);
    const dataplane = instance("flapping", "orders", nextPort(), flapping.port, PROBE);
    const envoys = await Promise.all([
      proxy("web"),
      proxy("steady", { health: true }),
      proxy("flapping", { health: true, dataplane }),
    ]);
    await until(async () => (await answers(port)) === "flapping,steady");
    const counts = async () =>
      (await plane.metrics()).split("\n").filter((line) => /^meshloom_(xds_pushes|builds)_total/.test(line));
    const before = await counts();

    flapping.stop();
    await until(async () => (await answers(port)) === "steady");
    await httpBackend("flapping", undefined, flapping.port);
    steady.stop();
    await until(async () => (await answers(port)) === "flapping");
    const changed = (await counts()).filter((line) => !before.includes(line));
    expect(changed.map((line) => /type="(\w+)"/.exec(line)![1])).toEqual(["endpoints", "endpoints"]);

    await envoys[2].admin("/healthcheck/fail", "POST");
    await until(() => readyPorts(plane, "orders").length === 0);
    for (const envoy of envoys) await envoy.expectNoNacks();
  });

  test("reads in its own log which field is wrong, and the fix", async () => {
    const { xds, plane } = await startPlane();
    const dataplane = instance("one", "orders", 70_000, 80);
    const envoy = await startEnvoy({ id: "default.one", xds, dataplane, waitUntilReady: false });
    await until(() =>
      expect(envoy.log()).toContain("networking.inbound[0].port: 70000 is not a port; write a number from 1 to 65535"),
    );
    expect(plane.resources("Dataplane")).toEqual([]);
  });

  test("stays among the endpoints through a restart of the control plane", async () => {
    const [port, app, state, listen] = [
      nextPort(),
      await httpBackend("one"),
      folderWith({}).dir,
      `${HOST}:${nextPort()}`,
    ];
    const start = () =>
      startMesh("delta", [NO_RETRIES, caller("web", { [port]: "orders" })], { registration, state, xds: { listen } });
    const first = await start();
    const dataplane = instance("one", "orders", nextPort(), app.port, PROBE);
    const [web] = await Promise.all([
      first.proxy("web", { health: true }),
      first.proxy("one", { health: true, dataplane }),
    ]);
    await until(async () => (await answers(port)) === "one");
    const changes = await web.stat("^cluster.*orders.*membership_change$");
    await first.plane.close();

    const { plane } = await start();
    expect(readyPorts(plane, "orders")).toHaveLength(1);
    await until(() => plane.proxies().filter(({ state }) => state === "synced").length === 2);
    expect(await answers(port)).toBe("one");
    expect([changes > 0, await web.stat("^cluster.*orders.*membership_change$")]).toEqual([true, changes]);
  });
});

describeWithEnvoy("a proxy whose Dataplane is written", () => {
  test("leaves the endpoints when it dies, is listed as offline, and comes back", async () => {
    const [app, port] = [await httpBackend("one"), nextPort()];
    const { plane, proxy } = await startMesh("delta", [instance("one", "orders", port, app.port)], { registration });
    expect(plane.offlineProxies()).toEqual([{ id: "default.one", since: null }]);
    const envoy = await proxy("one", { health: true });
    await until(() => readyPorts(plane, "orders").length === 1);
    await envoy.stop();
    await until(() => readyPorts(plane, "orders").length === 0);
    expect(plane.offlineProxies()).toEqual([{ id: "default.one", since: expect.any(String) }]);
    await proxy("one");
    await until(() => readyPorts(plane, "orders").length === 1);
    expect((await get(port)).body).toBe("one");
  });
});

test("a probe's times may be written either way, and a bad one is only a warning", async () => {
  const { plane } = await startPlane();
  const warnings = async (serviceProbe: object) =>
    (await plane.apply([instance("one", "orders", 9000, 80, { serviceProbe })])).diagnostics.map(formatDiagnostic);
  expect(await warnings({ interval: { seconds: 2, nanos: 5e8 }, timeout: "500ms", tcp: {} })).toEqual([]);
  expect(await warnings({ interval: 5, timout: "1s" })).toEqual([
    expect.stringMatching(/^warning: .*serviceProbe.interval: is not a time/),
    expect.stringMatching(/^warning: .*serviceProbe.timout: .*timeout/),
  ]);
  expect(readyPorts(plane, "orders")).toEqual([9000]);
});
