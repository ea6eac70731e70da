import { describe, expect, test } from "vitest";
import { definePolicy, httpManagers, z } from "../../pkg/policy/index.ts";
import { testMesh } from "../../pkg/testing/index.ts";
import { describeWithEnvoy, MODES } from "../support/envoy.ts";
import { get, httpBackend, nextPort, tcpBackend, tcpSay } from "../support/network.ts";
import { rendered, startMesh } from "../support/plane.ts";
import {
  caller,
  endpoint,
  httpRoute,
  NO_RETRIES,
  policy,
  prefixRule,
  service,
  toPolicy,
} from "../support/resources.ts";
import { until } from "../support/wait.ts";

const conf = z.object({ mark: z.string().optional(), fail: z.string().optional() });

function failIn(where: string, { fail }: { fail?: string }): any {
  if (fail === where) throw new Error(`no ${where} today`);
  return fail === `async ${where}` ? Promise.reject(new Error("later")) : undefined;
}

/** Marks what it touches, and fails wherever its policy says. */
function marker(kind: string, guardsTraffic = false) {
  const hooks = {
    cluster(cluster, { conf }) {
      cluster.altStatName = conf.mark;
      if (conf.fail === "output") cluster.connectTimeout = "0s";
      if (conf.fail === "name") cluster.name = "renamed";
      return failIn("cluster", conf);
    },
    listener(listener, { conf }) {
      for (const manager of httpManagers(listener)) manager.serverName = conf.mark;
      return failIn("listener", conf);
    },
    route(route, { conf }) {
      const value = conf.fail === "header" ? "a\nb" : conf.mark;
      route.responseHeadersToAdd = [...(route.responseHeadersToAdd ?? []), { header: { key: kind, value } }];
      if (conf.fail === "redirects") route.route.timeout = "1s";
      return failIn("route", conf);
    },
    merge(entries) {
      const merged = Object.assign({}, ...entries.map((entry) => entry.conf));
      return failIn("merge", merged) ?? (merged.fail === "map" ? new Map() : merged);
    },
  };
  return definePolicy({
    kind,
    conf,
    guardsTraffic,
    caller: ({ labels }) => failIn("caller", labels),
    outbound: { ...hooks, endpoints: (_, { conf }) => failIn("endpoints", conf) },
    inbound: hooks,
  });
}

const plugins = [marker("Mark"), marker("Guard", true)];
const mark = (fields: object, to: string | object = "a", name = "mark") => toPolicy("Mark", name, fields, to);
const guard = (fields: object, to = "a") => toPolicy("Guard", "guard", fields, to);
const onInbounds = (type: string, fields: object, targetRef: unknown = { kind: "Mesh" }) =>
  policy(type, type.toLowerCase(), { targetRef, rules: [{ default: fields }] });
const MESH = [
  endpoint("a-1", "a", "http", 8001, { servicePort: 9001 }),
  endpoint("b-1", "b", "http", 8002, { servicePort: 9002 }),
  caller("web", { 7001: "a", 7002: "b" }),
];
const errors = (diagnostics) => diagnostics.filter(({ severity }) => severity === "error");
const blamed = (diagnostics) => [...new Set(errors(diagnostics).map(({ resource, code }) => `${resource} ${code}`))];

/** What a proxy that connects now would get, and what would be reported. */
async function fresh(resources: unknown[], proxy = "default.web", loaded = plugins) {
  const { render, diagnostics } = await testMesh(loaded, [...MESH, ...resources]);
  return { ...(await render(proxy)), diagnostics };
}

const marksOn = (routes) => routes.virtualHosts[0].routes.map((route) => route.responseHeadersToAdd?.[0].header.value);

describe("with no last good version", () => {
  test.for([
    ["cluster", "plugin-failed", 'Mark failed on the cluster "a": no cluster today'],
    ["async cluster", "plugin-failed", "a hook returned a promise"],
    ["merge", "plugin-failed", "its merge threw Error: no merge today"],
    ["async merge", "plugin-failed", "returned a promise"],
    ["map", "plugin-failed", "holds a Map, but must be plain JSON data"],
    ["name", "invalid-output", "its name was changed"],
    ["output", "invalid-output", "connectTimeout: must be more than 0s"],
  ])("a fault in %s builds that resource without the plugin", async ([fail, code, message]) => {
    const { clusters, diagnostics } = await fresh([mark({ mark: "m", fail }), mark({ mark: "m" }, "b", "other")]);
    expect(clusters.map(({ altStatName }) => altStatName)).toEqual([undefined, "m"]);
    expect(clusters[0]).toEqual((await fresh([])).clusters[0]);
    expect(blamed(diagnostics)).toEqual([`Mark/default/mark ${code}`]);
    expect(errors(diagnostics)).toContainEqual(expect.objectContaining({ message: expect.stringContaining(message) }));
  });

  test.for(["caller", "async caller"])("a fault in %s affects only the proxies that it is on", async (fail) => {
    const resources = [caller("odd", { 7001: "a" }, { fail }), mark({ mark: "m" })];
    const [odd, web] = [await fresh(resources, "default.odd"), await fresh(resources)];
    expect([odd.clusters[0].altStatName, web.clusters[0].altStatName]).toEqual([undefined, "m"]);
    expect(blamed(odd.diagnostics)).toEqual(["Mark/default/mark plugin-failed"]);
    expect(errors(odd.diagnostics)[0].message).toContain("its caller function threw");
  });

  test("two valid policies that merge into bad output are both named, and other plugins stay", async () => {
    const ring = definePolicy({
      kind: "Ring",
      conf: z.object({ hosts: z.int().optional(), each: z.int().optional() }),
      outbound: {
        cluster(cluster, { conf: { hosts = 1, each = 1 } }) {
          cluster.ringHashLbConfig = { minimumRingSize: hosts * each };
        },
      },
    });
    const both = [toPolicy("Ring", "x", { hosts: 4000 }, "a"), toPolicy("Ring", "y", { each: 4000 }, "a")];
    for (const one of both) expect(blamed((await fresh([one], "default.web", [ring])).diagnostics)).toEqual([]);
    const { clusters, diagnostics } = await fresh([...both, mark({ mark: "m" })], "default.web", [ring, ...plugins]);
    expect(blamed(diagnostics)).toEqual(["Ring/default/x invalid-output", "Ring/default/y invalid-output"]);
    expect([clusters[0].ringHashLbConfig, clusters[0].altStatName]).toEqual([undefined, "m"]);
  });

  const redirect = { filters: [{ type: "RequestRedirect", requestRedirect: { hostname: "example.com" } }] };

  test("a hook that fails on one route still runs on the others", async () => {
    const route = httpRoute("r", "a", [prefixRule("/old", redirect)]);
    const { routes, diagnostics } = await fresh([route, mark({ mark: "m", fail: "redirects" })]);
    expect(marksOn(routes[0])).toEqual([undefined, undefined, "m"]);
    expect(blamed(diagnostics)).toEqual(["Mark/default/mark plugin-failed"]);
  });

  test("the fault is not laid on the plugin that made the route, although that comes later", async () => {
    const early = definePolicy({
      kind: "Early",
      conf,
      before: ["MeshHTTPRoute"],
      outbound: {
        route({ redirect }) {
          if (redirect) redirect.hostRedirect = "a\nb";
        },
      },
    });
    const resources = [httpRoute("r", "a", [prefixRule("/old", redirect)]), toPolicy("Early", "early", {}, "a")];
    const { routes, diagnostics } = await fresh(resources, "default.web", [early]);
    expect(routes[0].virtualHosts[0].routes[0].redirect.hostRedirect).toBe("example.com");
    expect(blamed(diagnostics)).toEqual(["Early/default/early invalid-output"]);
  });

  test.for(["route", "header"])("a faulty policy for one route (%s) leaves the others theirs", async (fail) => {
    const aimed = (name: string, fields: object) => mark(fields, { kind: "MeshHTTPRoute", name }, `on-${name}`);
    const { routes, diagnostics } = await fresh([
      ...["x", "y"].map((name) => httpRoute(name, "a", [prefixRule(`/${name}`, {})])),
      aimed("x", { mark: "x", fail }),
      aimed("y", { mark: "y" }),
    ]);
    expect(marksOn(routes[0]).filter(Boolean)).toEqual(["y", "y"]);
    expect(blamed(diagnostics)).toEqual([expect.stringContaining("Mark/default/on-x ")]);
  });

  test("a hook that fails on every one of many routes is left out", async () => {
    const rules = Array.from({ length: 40 }, (_, index) => prefixRule(`/${index}`, {}));
    const { routes, diagnostics } = await fresh([httpRoute("r", "a", rules), mark({ mark: "m", fail: "route" })]);
    expect(marksOn(routes[0])).toEqual(Array(81).fill(undefined));
    expect(blamed(diagnostics)).toEqual(["Mark/default/mark plugin-failed"]);
  });
});

describe("an invalid guard with no last good version", () => {
  const listenerCounts = async (broken: object) => {
    const other = [
      { type: "Mesh", name: "other" },
      { ...MESH[0], mesh: "other" },
    ];
    const { plane, diagnostics } = await rendered([...MESH, ...other, broken], "default.web", { plugins });
    expect(errors(diagnostics)).not.toEqual([]);
    const count = async (id: string) => (await plane.render(id)).listeners.length;
    return [await count("default.a-1"), await count("default.b-1"), await count("other.a-1")];
  };

  test("closes the inbounds that it selects", async () => {
    expect(await listenerCounts(onInbounds("Guard", { mark: 1 }, service("a")))).toEqual([0, 1, 1]);
  });

  test.for([{ kind: "Dataplan" }, "a", { kind: "Dataplane", lables: {} }])(
    "closes its mesh for the target %j",
    async (ref) => {
      expect(await listenerCounts(onInbounds("Guard", {}, ref))).toEqual([0, 0, 1]);
    },
  );

  test("is unlike any other invalid policy, which closes nothing", async () => {
    expect(await listenerCounts(onInbounds("Mark", { mark: 1 }))).toEqual([1, 1, 1]);
  });
});

describeWithEnvoy.for(MODES)("through Envoy (%s)", (mode) => {
  async function running(extra: unknown[] = [], loaded = plugins) {
    const [a, b, db] = [await httpBackend("a"), await httpBackend("b"), await tcpBackend("db")];
    const ports = { a: nextPort(), b: nextPort(), db: nextPort(), inbound: nextPort() };
    const web = caller("web", { [ports.a]: "a", [ports.b]: "b", [ports.db]: "db" });
    const tags = { "kuma.io/service": "web", "kuma.io/protocol": "http" };
    web.networking.inbound = [{ port: ports.inbound, servicePort: b.port, tags }];
    const backends = [
      endpoint("a", "a", "http", a.port),
      endpoint("b", "b", "http", b.port),
      endpoint("db", "db", "tcp", db.port),
    ];
    const mesh = await startMesh(mode, [NO_RETRIES, ...backends, web, ...extra], { plugins: loaded });
    const envoy = await mesh.proxy("web");
    /** Applies what is expected to be faulty, and returns who is blamed. */
    const faulty = async (...resources: unknown[]) => {
      const { revision, diagnostics } = await mesh.plane.apply(resources);
      await mesh.plane.acknowledged(revision);
      return blamed(diagnostics);
    };
    const outcome = (port: number) =>
      get(port).then(
        ({ status }) => status,
        () => "refused",
      );
    const marks = async (port: number, header = "mark") => (await get(port)).headers[header];
    return { ...mesh, envoy, ports, web, faulty, outcome, marks };
  }

  test("a resource keeps its last good version until the fault is corrected", async () => {
    const { plane, apply, remove, faulty, marks, ports, web, envoy, logs } = await running([mark({ mark: "1" })]);
    let round = 0;
    const expectHeld = async (value: string) => {
      // A later change to another service shows that the proxy is up to date, and that it still follows.
      await apply(mark({ mark: `b${++round}` }, "b", "other"));
      await until(async () => (await marks(ports.b)) === `b${round}`);
      expect(await marks(ports.a)).toBe(value);
    };
    for (const fail of ["route", "async route", "merge", "header"]) {
      expect(await faulty(mark({ mark: "2", fail }))).toEqual([expect.stringContaining("Mark/default/mark ")]);
      await expectHeld("1");
    }
    await apply(mark({ mark: "3" }));
    await expectHeld("3");

    // A new policy that selects only this proxy gives it another profile.
    const added = mark({ mark: "4", fail: "route" }, "a", "added");
    added.spec.targetRef = { kind: "Dataplane", name: "web" };
    expect(await faulty(added)).toContain("Mark/default/added plugin-failed");
    await expectHeld("3");
    await remove(added);

    expect(await faulty({ ...web, labels: { fail: "caller" } })).toContain("Mark/default/mark plugin-failed");
    expect(await marks(ports.a)).toBe("3");
    await apply(web);
    await expectHeld("3");
    expect(errors(plane.diagnostics())).toEqual([]);
    expect(logs).toContainEqual(expect.objectContaining({ level: "error", resource: "Mark/default/added" }));
    await envoy.expectNoNacks();
  });

  test("a guard that fails leaves no way through, and nothing else is closed", async () => {
    const { plane, apply, remove, faulty, outcome, ports, envoy } = await running([guard({})]);
    const closes = async (broken: object, port: number, as: number | string, fixed: object) => {
      expect(await faulty(broken)).toEqual([expect.stringContaining("Guard/default/guard ")]);
      await until(async () => (await outcome(port)) === as);
      expect(await outcome(ports.b)).toBe(200);
      await apply(fixed);
      await until(async () => (await outcome(port)) === 200);
    };
    for (const fail of ["route", "cluster", "endpoints", "output"])
      await closes(guard({ fail }), ports.a, 503, guard({}));
    for (const fail of ["listener", "merge"]) await closes(guard({ fail }), ports.a, "refused", guard({}));
    for (const [fail, as] of [
      ["route", 503],
      ["listener", "refused"],
    ])
      await closes(onInbounds("Guard", { fail }), ports.inbound, as, onInbounds("Guard", {}));

    expect(await tcpSay(ports.db)).toBe("db:hi");
    await faulty(guard({ fail: "cluster" }, "db"));
    await until(() => expect(tcpSay(ports.db)).rejects.toThrow("closed"));
    await remove(guard({}));
    await until(async () => (await tcpSay(ports.db)) === "db:hi");
    expect(errors(plane.diagnostics())).toEqual([]);
    await envoy.expectNoNacks();
  });

  test("an invalid guard closes an inbound only if it has no last good version", async () => {
    const { apply, faulty, outcome, marks, ports } = await running();
    expect(await faulty(onInbounds("Guard", { mark: 1 }))).toEqual(["Guard/default/guard invalid"]);
    await until(async () => (await outcome(ports.inbound)) === "refused");
    await apply(onInbounds("Guard", { mark: "good" }));
    await until(async () => (await marks(ports.inbound, "guard")) === "good");
    await faulty(onInbounds("Guard", { mark: 1 }));
    expect(await marks(ports.inbound, "guard")).toBe("good");
  });

  test("another plugin's fault does not hold back a guard's new decision", async () => {
    const { faulty, marks, ports } = await running([mark({ mark: "1" })]);
    await faulty(mark({ fail: "route" }));
    await faulty(guard({ mark: "strict" }));
    await until(async () => (await marks(ports.a, "guard")) === "strict");
  });

  test("a closed resource is not a last good version", async () => {
    const { plane, faulty, outcome, ports } = await running([mark({ mark: "1" })]);
    await faulty(guard({ fail: "route" }), mark({ fail: "route" }));
    await until(async () => (await outcome(ports.a)) === 503);
    await plane.delete([guard({})]);
    await until(async () => (await outcome(ports.a)) === 200);
  });

  test("what a failed resources hook had added stays", async () => {
    const adder = definePolicy({
      kind: "Adder",
      conf,
      proxy: {
        resources: ({ conf }) => failIn("resources", conf) ?? { clusters: [{ name: conf.mark, type: "STATIC" }] },
      },
    });
    const adds = (fields: object) => policy("Adder", "adder", { default: fields });
    const { apply, faulty, envoy } = await running([adds({ mark: "added_1" })], [adder]);
    const added = async () => Object.keys(await envoy.stats(String.raw`^cluster\.added_.*membership_total`)).join();
    expect(await faulty(adds({ mark: "added_2", fail: "resources" }))).toEqual(["Adder/default/adder plugin-failed"]);
    expect(JSON.stringify(await envoy.configDump())).toContain("added_1");
    await apply(adds({ mark: "added_2" }));
    await until(async () => (await added()) === "cluster.added_2.membership_total");
  });
});
