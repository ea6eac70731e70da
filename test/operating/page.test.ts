// What the page is told, and how it is laid out. test/interop/gui.test.ts opens it in a browser.
import { generateKeyPairSync } from "node:crypto";
import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { guiRoutes } from "../../pkg/api/routes/gui.ts";
import { anyone, callsBetween } from "../../pkg/api/gui/browser/calls.ts";
import { layered, NODE } from "../../pkg/api/gui/browser/layout.ts";
import { startedPlane } from "../../pkg/control-plane/control-plane.ts";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { internalsOf } from "../../pkg/control-plane/internals.ts";
import { adsClient } from "../support/ads-client.ts";
import { workload } from "../support/meshes.ts";
import { caller, endpoint, httpRoute, prefixRule, service, tcpRoute } from "../support/resources.ts";
import { running } from "../support/running.ts";
import { until } from "../support/wait.ts";

/** The routes with no server, on a clock that moves only when told to. */
async function page(resources) {
  const engine = new Engine();
  await engine.records.open();
  const plane = await startedPlane(engine);
  onTestFinished(() => plane.close());
  const apply = async (...changed) => {
    const { diagnostics } = await engine.publish(engine.store.apply(changed));
    expect(diagnostics.filter(({ severity }) => severity === "error")).toEqual([]);
  };
  await apply(...resources);
  vi.useFakeTimers({ toFake: ["performance"] });
  onTestFinished(() => void vi.useRealTimers());
  const checks = vi.spyOn(plane, "diagnostics");
  const app = guiRoutes({ plane, internals: internalsOf(plane), basePath: "" });
  const data = async (path = "data") => (await app.request(`/gui/${path}`)).json();
  const calls = async () =>
    callsBetween(await data(), anyone, anyone).map(({ from, to, protocol, via }) =>
      [from, to, protocol, via ?? []].flat().join(" "),
    );
  return { app, engine, apply, checks, data, calls, later: () => vi.advanceTimersByTime(1000) };
}

test("calls are outbounds and the backends of the routes that take effect for the caller", async () => {
  const canary = (to) =>
    httpRoute("canary", "api", [prefixRule("/", { backendRefs: [service(to), service("unused", { weight: 0 })] })]);
  const forWeb = ({ spec, ...rest }) => ({
    ...rest,
    spec: { ...spec, targetRef: { kind: "Dataplane", labels: { app: "web" } } },
  });
  const { calls, apply, later, engine, data } = await page([
    ...["api", "api-v2", "api-v3", "unused"].map((name) => endpoint(name, name, "http", 80)),
    ...["db", "replica"].map((name) => endpoint(name, name, "tcp", 80)),
    ...["web-1", "web-2"].map((name) => caller(name, { 1: "api", 2: "gone" }, { app: "web" })),
    workload("jobs-1", "jobs", "grpc", ["api", "db"]),
    forWeb(canary("api-v2")),
    tcpRoute("moved", "db", [service("replica")]),
    httpRoute("no-effect", "db", [prefixRule("/", { backendRefs: [service("unused")] })]),
  ]);
  expect(await calls()).toEqual([
    "service/jobs service/api http",
    "service/jobs service/db tcp",
    "service/jobs service/replica tcp db",
    "client/web service/api http",
    "client/web service/api-v2 http api",
    "client/web service/gone unknown",
  ]);
  expect((await data()).services.find(({ name }) => name === "gone").role).toBe("missing");
  expect([...engine.generator.environment.pluginCounts.values()].filter(({ wanted }) => wanted > 0)).toEqual([]);

  await apply(forWeb(canary("api-v3")));
  later();
  expect((await calls())[4]).toBe("client/web service/api-v3 http api");
  await apply(endpoint("gone", "gone", "grpc", 80));
  later();
  expect((await calls())[5]).toBe("client/web service/gone grpc");
});

test("it shows ports, TLS readiness, endpoints by zone and load balancers, a mesh at a time", async () => {
  const zoned = (name, zone, state) =>
    endpoint(name, "api", "http", 80, { state, tags: { "topology.kubernetes.io/zone": zone } });
  const backends = [{ name: "ca", type: "builtin", mode: "PERMISSIVE" }];
  const ports = [
    { name: "a", port: 53, protocol: "UDP" },
    { name: "b", port: 80, appProtocol: "http" },
  ];
  const { data, calls } = await page([
    { type: "Mesh", name: "secure", mtls: { enabledBackend: "ca", backends } },
    ...[zoned("a", "z1", "Ready"), zoned("b", "z1", "NotReady"), zoned("c", "z2", "Ready")].map((each) => ({
      ...each,
      mesh: "secure",
    })),
    { type: "LoadBalancer", name: "edge", spec: { addresses: ["127.0.0.0/30"] } },
    {
      apiVersion: "v1",
      kind: "Service",
      metadata: { name: "dns", namespace: "ns" },
      spec: { type: "LoadBalancer", ports },
    },
  ]);
  expect(await calls()).toEqual(["balancer/edge service/dns.ns http", "balancer/edge service/dns.ns udp"]);
  expect(await data("data?mesh=secure")).toMatchObject({
    meshes: ["default", "secure"],
    services: [
      {
        name: "api",
        ports: [{ protocol: "http", reason: "all its endpoints agree", tls: "pending", endpoints: 3, ready: 2 }],
      },
    ],
  });
  expect(Object.values(await data("endpoints?mesh=secure&service=service/api"))).toMatchObject([
    [
      { zone: "z1", total: 2, ready: 1, endpoints: [{ name: "b", ready: false }, { name: "a" }] },
      { zone: "z2", total: 1, ready: 1 },
    ],
  ]);
});

test("the mesh is looked at only when asked for, once a second at most, and an answer says how old it is", async () => {
  const { app, apply, checks, data, later } = await page([endpoint("a", "a", "http", 80)]);
  await apply(endpoint("b", "b", "http", 80));
  later();
  expect(checks).toHaveBeenCalledTimes(0);
  await Promise.all([data(), data(), data("data?mesh=default")]);
  await apply(endpoint("c", "c", "http", 80));
  expect([(await data()).services.length, checks.mock.calls.length]).toEqual([2, 1]);
  const lag = async (headers = {}) => {
    const response = await app.request("/gui/data", { headers });
    return [response.status, response.headers.get("x-age-ms"), response.headers.get("x-revisions-behind")];
  };
  vi.advanceTimersByTime(400);
  expect(await lag()).toEqual([200, "400", "1"]);
  later();
  expect([(await data()).services.length, checks.mock.calls.length]).toEqual([3, 2]);
  const headers = { "if-none-match": (await app.request("/gui/data")).headers.get("etag") };
  later();
  expect(await lag(headers)).toEqual([304, "0", "0"]);
});

test("the ready count covers every port, and an endpoint with two names counts once", async () => {
  const replica = (name, address, state) => {
    const tags = { "kuma.io/service": "mail" };
    const inbound = [
      { port: 25, tags },
      { port: 587, tags, state },
    ];
    return { type: "Dataplane", name, networking: { address, inbound } };
  };
  const spec = { selector: { dataplaneTags: { "kuma.io/service": "mail" } }, ports: [{ port: 25 }, { port: 587 }] };
  const { data } = await page([
    replica("mail-1", "10.0.0.1", "Ready"),
    replica("mail-2", "10.0.0.2", "NotReady"),
    { type: "MeshService", name: "mail", spec },
  ]);
  expect((await data()).services).toMatchObject([
    { endpoints: 4, ready: 3, ports: [{ ready: 2 }, { ready: 1 }, { ready: 3 }] },
  ]);
});

test("where everyone calls everything, the calls sent grow with the services and not with their pairs", async () => {
  const names = Array.from({ length: 30 }, (_, at) => `peer-${at}`);
  const { data, calls } = await page([
    ...names.map((name) => workload(name, name, "http", names)),
    workload("peer-0-twin", "peer-0", "http", ["peer-1", "vault"]),
  ]);
  const sizes = (await data()).calls.map(({ callers, callees }) => `${callers.length} call ${callees.length}`);
  expect(sizes.toSorted()).toEqual(["1 call 1", "30 call 1", "30 call 29"]);
  expect(await calls()).toHaveLength(901);
});

test("only the page's own files are served", async () => {
  const { app } = await page([]);
  const status = async (path) => (await app.request(path)).status;
  expect(await Promise.all(["/gui", "/gui/assets/main.js", "/gui/assets/page.css", "/gui/"].map(status))).toEqual([
    200, 200, 200, 302,
  ]);
  for (const name of ["none.js", "..%2Fserver.js", "%2e%2e%2fserver.js", "main.js%00", "main.js/..%2F..%2Fserver.js"])
    expect(await status(`/gui/assets/${name}`)).toBe(404);
});

test("no Secret or key reaches the page, even one that is invalid or that a proxy quotes", async () => {
  const good = [
    endpoint("api", "api", "http", 80),
    caller("web", { 1: "api" }),
    { type: "Secret", name: "good", data: btoa("hunter2") },
  ];
  const run = await running(good);
  run.write([{ type: "Secret", name: "bad", data: "hunter2!" }], "bad.yaml");
  const client = adsClient({ xds: run.xds, mode: "delta", node: "default.web" });
  client.subscribe("clusters");
  const pem = generateKeyPairSync("ec", { namedCurve: "P-256" }).privateKey.export({ type: "pkcs8", format: "pem" });
  const lines = pem.split("\n").slice(0, 3);
  client.nack(await client.next(), `inline_string: "${lines.join("\\n")}" (cut short)`);
  const text = await until(async () => {
    const body = await (await run.get("/gui/data")).text();
    return body.includes("Secret/default/bad") && body.includes('"code":"nack"') && body.includes('"rejected"') && body;
  });
  expect(text).not.toMatch(/hunter2|aHVudGVyMg/);
  expect(lines.filter((line) => text.includes(line.slice(0, 24)))).toEqual([]);
});

test("a key that was typed as a tag does not reach the page", async () => {
  const key = generateKeyPairSync("ed25519").privateKey.export({ type: "pkcs8", format: "der" }).toString("base64");
  const { data } = await page([endpoint("a", "api", "http", 80, { tags: { "topology.kubernetes.io/zone": key } })]);
  const zones = [(await data()).proxies, ...Object.values(await data("endpoints?service=service/api"))];
  expect(zones).toMatchObject([[{ zone: "[key material]" }], [{ zone: "[key material]" }]]);
});

test("in any graph, cycles included, nothing overlaps and every link has a lane through each column that it skips", () => {
  const ids = Array.from({ length: 12 }, (_, at) => `n${at}`);
  const link = fc
    .record({ from: fc.constantFrom(...ids), to: fc.constantFrom(...ids) })
    .filter(({ from, to }) => from !== to);
  const heightOf = (id) => NODE.height + 30 * (ids.indexOf(id) % 3);
  const property = fc.property(fc.array(link, { maxLength: 40, size: "max" }), (links) => {
    const { nodes, links: routed, width, height } = layered(ids, links, heightOf);
    const boxes = Array.from(nodes, ([id, { x, y }]) => ({ x, y, reach: heightOf(id) / 2 }));
    const lanes = routed.flatMap((each) => each.lanes);
    expect([nodes.size, routed.length]).toEqual([ids.length, links.length]);
    for (const box of boxes) {
      const near = (others) =>
        others.filter(({ x, y, reach = 0 }) => x === box.x && Math.abs(y - box.y) < box.reach + reach).length;
      expect([near(boxes), near(lanes)]).toEqual([1, 0]);
      expect(box.x >= 0 && box.x + NODE.width <= width && box.y > 0 && box.y + box.reach <= height).toBe(true);
    }
    for (const {
      link: { from, to },
      backward,
      lanes: own,
    } of routed) {
      const [left, right] = (backward ? [to, from] : [from, to]).map((id) => nodes.get(id).x);
      expect(left).toBeLessThan(right);
      expect(own.map(({ x }) => x)).toEqual(
        [...new Set([...boxes, ...lanes].map(({ x }) => x))]
          .filter((x) => x > left && x < right)
          .toSorted((a, b) => a - b),
      );
    }
  });
  fc.assert(property, { seed: 1, numRuns: 100 });
});
