// A client that comes back to a server that has never seen it.
import { describe, expect, test } from "vitest";
import type { ResourceType } from "../../pkg/envoy/types.ts";
import type { AdsClient } from "../support/ads-client.ts";
import { describeWithEnvoy, MODES, startEnvoy } from "../support/envoy.ts";
import { get, httpBackend, nextPort } from "../support/network.ts";
import { startPlane } from "../support/plane.ts";
import { caller, endpoint, toPolicy } from "../support/resources.ts";
import { until } from "../support/wait.ts";
import { startLink } from "./link.ts";
import { cluster, httpListener, route, services, startXds } from "./support.ts";

const ROUTES = { routes: [route("a", "x"), route("b", "x")] };

async function versionsOf(client: AdsClient, type: ResourceType, names: string[] = []) {
  client.subscribe(type, names);
  return (await client.accept()).versions;
}

describe("a delta client that a server has never seen", () => {
  async function returning(names: string[], claimed: (held: Record<string, string>) => Record<string, string>) {
    const held = await versionsOf((await startXds("delta", ROUTES)).connect(), "routes", ["a", "b"]);
    const second = await startXds("delta", ROUTES);
    const client = second.connect();
    client.subscribe("routes", names, { initialResourceVersions: claimed(held) });
    return { ...second, client };
  }

  test("is sent nothing that it has, in whatever order it lists that, and then gets changes", async () => {
    const { client, expectSilence, publish } = await returning(["b", "a"], ({ a, b }) => ({ b, a }));
    await expectSilence(client);
    publish({ routes: [route("a", "x"), route("b", "y")] });
    expect(await client.accept()).toMatchObject({ type: "routes", names: ["b"] });
  });

  test.for([
    ["an old version", ["a", "b"], ({ a }) => ({ a, b: "0123456789abcdef" }), { names: ["b"] }],
    ["another server's version", ["a", "b"], ({ a }) => ({ a, b: "7" }), { names: ["b"] }],
    ["no version", ["a", "b"], ({ a }) => ({ a }), { names: ["b"] }],
    ["a name that is not there", ["a", "c"], (held) => held, { names: [], removed: ["c"] }],
  ] as const)("is not taken to be up to date with %s", async ([, names, claimed, expected]) => {
    const { client } = await returning([...names], claimed);
    expect(await client.accept()).toMatchObject(expected);
  });

  test("is sent a route again when a listener fetches it in a new way", async () => {
    const config = { ...services({ x: 1 }), routes: [route("a", "x")], listeners: [httpListener("l", 1, "a")] };
    const earlier = (await startXds("delta", config)).connect();
    const [listeners, routes] = [await versionsOf(earlier, "listeners"), await versionsOf(earlier, "routes", ["a"])];
    const { connect, publish } = await startXds("delta", config);
    const client = connect();
    client.subscribe("routes", ["a"], { initialResourceVersions: routes });
    client.subscribe("listeners", [], { initialResourceVersions: listeners });
    expect(await client.accept()).toMatchObject({ type: "listeners", names: [] });

    const changed = httpListener("l", 1, "a");
    changed.filterChains[0].filters[0].typedConfig.rds.configSource.initialFetchTimeout = "7s";
    publish({ listeners: [changed] });
    expect([await client.accept(), await client.accept()]).toMatchObject([{ names: ["l"] }, { names: ["a"] }]);
  });

  test("is judged by a configuration that is published after it connects", async () => {
    const held = await versionsOf((await startXds("delta", services({ x: 1, y: 1 }))).connect(), "clusters");
    const { connect, publish, logs } = await startXds("delta");
    const client = connect();
    client.subscribe("clusters", [], { initialResourceVersions: held });
    await until(() => logs.some(({ message }) => message === "proxy connected"));
    publish({ clusters: [cluster("x"), cluster("y", 2)] });
    expect(await client.accept()).toMatchObject({ names: ["y"], removed: [] });
  });
});

test.for(MODES)("a long list of names is told from another that is as long (%s)", async (mode) => {
  const names = Array.from({ length: 200 }, (_, index) => `a-route-with-a-long-name-é-${index}`);
  const { connect } = await startXds(mode, { routes: names.map((name) => route(name, "x")) });
  for (const asked of [names.toReversed(), names.with(7, "another")]) {
    const client = connect({ node: { id: "node", cluster: asked[7] } });
    client.subscribe("routes", asked);
    expect((await client.accept()).names.toSorted()).toEqual(asked.filter((name) => name !== "another").toSorted());
  }
});

describeWithEnvoy("Envoy, when the control plane restarts", () => {
  test("is sent only its endpoints, and goes on to follow an edit and a removal", async () => {
    const [api, other, port, otherPort] = [
      await httpBackend("api"),
      await httpBackend("other"),
      nextPort(),
      nextPort(),
    ];
    const mesh = [
      endpoint("api-1", "api", "http", api.port),
      endpoint("other-1", "other", "http", other.port),
      caller("web", { [port]: "api", [otherPort]: "other" }),
    ];
    const [first, second] = [await startPlane(mesh), await startPlane(mesh)];
    const link = await startLink(first.xds);
    const envoy = await startEnvoy({ id: "default.web", xds: link.xds, mode: "delta" });
    link.target = second.xds;
    link.cut();
    const sent = async (type: string) =>
      Number(new RegExp(`pushed_bytes_total{type="${type}"} (\\d+)`).exec(await second.plane.metrics())![1]);
    await until(async () => (await sent("listeners")) > 0);
    await second.apply();
    // An empty response is the type's name, a version and a nonce.
    expect(await sent("clusters")).toBeLessThan(100);
    expect(await sent("listeners")).toBeLessThan(100);
    expect(await sent("routes")).toBe(0);
    expect(await sent("endpoints")).toBeGreaterThan(100);

    await second.apply(
      toPolicy("MeshTimeout", "api", { http: { requestTimeout: "3s" } }, "api"),
      caller("web", { [port]: "api" }),
    );
    expect(await sent("routes")).toBeGreaterThan(100);
    expect((await get(port)).body).toBe("api");
    await until(async () => (await envoy.stat("listener_manager.listener_removed")) === 1);
    expect(second.logs.filter(({ message }) => message.includes("rejected"))).toEqual([]);
  });
});
