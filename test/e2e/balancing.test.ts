import { expect, test } from "vitest";
import { describeWithEnvoy } from "../support/envoy.ts";
import { get, HOST, httpBackend, nextPort, tally, tcpBackend, tcpSay } from "../support/network.ts";
import { startMesh } from "../support/plane.ts";
import { caller, endpoint, httpRoute, prefixRule, service, toPolicy } from "../support/resources.ts";
import { until } from "../support/wait.ts";

const KIND = "MeshLoadBalancingStrategy";
const ZONE = "topology.kubernetes.io/zone";
const reached = async (times: number, call: () => Promise<string>) => Object.keys(await tally(times, call)).toSorted();
const body = async (...request: Parameters<typeof get>) => (await get(...request)).body;

describeWithEnvoy(KIND, () => {
  test("a hash sticks: by header, by cookie on one route, and by address over TCP", async () => {
    const names = ["a", "b", "c"];
    const webs = await Promise.all(names.map((name) => httpBackend(name)));
    const dbs = await Promise.all(names.map((name) => tcpBackend(name)));
    const [api, db] = [nextPort(), nextPort()];
    const byUser = [{ type: "Header", header: { name: "X-User" } }];
    const { proxy } = await startMesh("delta", [
      ...webs.map(({ name, port }) => endpoint(`api-${name}`, "api", "http", port)),
      ...dbs.map(({ name, port }) => endpoint(`db-${name}`, "db", "tcp", port)),
      caller("web", { [api]: "api", [db]: "db" }),
      httpRoute("cart", "api", [prefixRule("/cart", {})]),
      toPolicy(KIND, "api", { loadBalancer: { type: "RingHash", ringHash: { hashPolicies: byUser } } }, "api"),
      toPolicy(
        KIND,
        "cart",
        { hashPolicies: [{ type: "Cookie", cookie: { name: "cart", ttl: "1h" } }] },
        { kind: "MeshHTTPRoute", name: "cart" },
      ),
      toPolicy(
        KIND,
        "db",
        { loadBalancer: { type: "Maglev" }, hashPolicies: [{ type: "Connection", connection: { sourceIP: true } }] },
        "db",
      ),
    ]);
    await proxy("web");

    const asUser = (user: number) => body(api, "/", { headers: { "x-user": `user-${user}` } });
    let user = 0;
    expect(await reached(60, () => asUser(user++))).toEqual(names);
    expect(await reached(20, () => asUser(7))).toHaveLength(1);

    expect((await get(api)).headers["set-cookie"]).toBeUndefined();
    const first = await get(api, "/cart");
    const cookie = first.headers["set-cookie"]![0]!.split(";")[0]!;
    expect(await reached(20, () => body(api, "/cart", { headers: { cookie, "x-user": user++ } }))).toEqual([
      first.body,
    ]);

    expect(await reached(20, () => tcpSay(db))).toHaveLength(1);
  });

  test("a locality setting wins over trafficDistribution, and affinity tags share traffic by weight", async () => {
    const places = { near: ["east", "n1"], east: ["east", "n2"], west: ["west", "n3"] };
    const dataplanes = await Promise.all(
      Object.entries(places).map(async ([name, [zone, node]]) => ({
        type: "Dataplane",
        name,
        labels: { app: "api", [ZONE]: zone, node },
        networking: { address: HOST, inbound: [{ name: "http", port: (await httpBackend(name)).port }] },
      })),
    );
    const out = nextPort();
    const api = (spec: object) => ({
      type: "MeshService",
      name: "api",
      spec: {
        selector: { dataplaneLabels: { matchLabels: { app: "api" } } },
        ports: [{ port: 80, targetPort: "http", appProtocol: "http" }],
        ...spec,
      },
    });
    const backendRef = service("api", { port: 80 });
    const { proxy, apply } = await startMesh("delta", [
      ...dataplanes,
      api({ trafficDistribution: "PreferClose" }),
      caller("web", { [out]: { backendRef } }, { [ZONE]: "east", node: "n1" }),
    ]);
    await proxy("web");
    const locality = (localityAwareness: object) => toPolicy(KIND, "locality", { localityAwareness });
    const expectReached = (names: string[]) =>
      until(async () => expect(await reached(30, () => body(out))).toEqual(names));

    await expectReached(["east", "near"]);
    await apply(locality({ disabled: true }));
    await expectReached(["east", "near", "west"]);
    await apply(api({}), locality({ disabled: false }));
    await expectReached(["east", "near"]);

    const affinityTags = [
      { key: "node", weight: 6 },
      { key: "rack", weight: 100 },
      { key: ZONE, weight: 3 },
    ];
    await apply(api({ trafficDistribution: "PreferClose" }), locality({ localZone: { affinityTags } }));
    await until(async () => expect(await tally(50, () => body(out))).toEqual({ near: 30, east: 15, west: 5 }));
  });
});
