import http from "node:http";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { createControlPlane, type ControlPlane } from "../../pkg/control-plane/index.ts";
import { adsClient } from "../support/ads-client.ts";
import { describeWithEnvoy, startEnvoy } from "../support/envoy.ts";
import { balancedService, loadBalancer } from "../support/kubernetes.ts";
import { get, HOST, httpBackend, nextPort } from "../support/network.ts";
import { project } from "../support/project.ts";
import { caller, endpoint, httpRoute, prefixRule } from "../support/resources.ts";
import { ALLOW_ALL, mtlsMesh } from "../support/tls.ts";
import { until } from "../support/wait.ts";
import { POSTGRES, relayed, sql, startPostgres, type Postgres } from "./postgres-server.ts";
import { front, startReplica, type Replica } from "./replica.ts";

let postgres: Postgres;

/** Requests to each port, on a kept-alive connection and on new ones, until it is stopped. */
function load(ports: number[]) {
  const [agent, failures] = [new http.Agent({ keepAlive: true }), [] as string[]];
  const lanes = ports.flatMap((port) => [{ agent }, {}].map((options) => ({ port, options, done: 0 })));
  let running = true;
  const loops = lanes.map(async (lane) => {
    for (; running && lane.done < 200_000; lane.done++) {
      const result = await get(lane.port, "/", lane.options).then(({ status, body }) => `${status} ${body}`, String);
      if (result !== "200 api") failures.push(result);
    }
  });
  const stop = async () => {
    running = false;
    await Promise.all(loops);
    agent.destroy();
    return { failures, requests: lanes.reduce((sum, { done }) => sum + done, 0) };
  };
  onTestFinished(() => stop().then(() => {}));
  const more = (from = lanes.map(({ done }) => done)) =>
    until(() => lanes.every(({ done }, index) => done >= from[index] + 100));
  return { stop, more };
}

/** The version of every resource that the replica gives the proxy. Certificates are not asked for. */
async function versions({ xds }: Replica, node: string) {
  const client = await adsClient({ xds, mode: "delta", node }).follow();
  client.close();
  return Object.fromEntries(
    client.replies.flatMap((reply) => reply.names.map((name) => [`${reply.type} ${name}`, reply.versions[name]])),
  );
}

const addresses = async (plane: ControlPlane) =>
  Object.fromEntries(
    (await plane.render("default.internal")).listeners.map(({ name, address }) => [
      /lb_(\w+)/.exec(name!)![1],
      address?.socketAddress?.address,
    ]),
  );

async function embedded(store: string, resources: unknown[]) {
  const plane = await createControlPlane({ store });
  onTestFinished(() => plane.close());
  await plane.apply(resources);
  return plane;
}

const web = (name: string, spec = {}) => balancedService(name, ["80/TCP"], spec);

POSTGRES.announceIfMissing();

describe.runIf(POSTGRES.available)("two replicas on one PostgreSQL", () => {
  beforeAll(async () => {
    postgres = await startPostgres();
  }, 600_000);
  afterAll(() => postgres?.close());

  test("never give one resource to two owners, and one's prune follows the other's", async () => {
    const url = await postgres.database();
    const planes = await Promise.all([0, 1].map(() => embedded(url, [])));
    const apps = (...names) => names.map((name) => endpoint(name, name, "http", 80));
    const names = (plane) =>
      plane
        .mesh()
        .services()
        .map(({ name }) => name);
    const claims = await Promise.all(
      planes.map((plane, side) => plane.apply(apps("prize"), { owner: `side ${side}` })),
    );
    expect(claims.flatMap(({ diagnostics }) => diagnostics)).toMatchObject([{ code: "not-owner" }]);

    await Promise.all(
      planes.map((plane, side) => plane.apply(apps(`a${side}`, `b${side}`), { owner: "sync", prune: true })),
    );
    const stored = names(await embedded(url, []));
    expect(["a0,b0,prize", "a1,b1,prize"]).toContain(stored.join());
    await until(() => expect(planes.map(names)).toEqual([stored, stored]));
  });

  test("never give one address to two Services", async () => {
    const url = await postgres.database();
    const planes = await Promise.all([0, 1].map(() => embedded(url, [loadBalancer(["10.9.0.0/27"])])));
    // Each has Services of its own, and together they need every address of the pool.
    await Promise.all(
      planes.map((plane, side) => plane.apply(Array.from({ length: 15 }, (_, index) => web(`s${side}x${index}`)))),
    );
    const given = (await Promise.all(planes.map(addresses))).flatMap((each) => Object.values(each));
    expect([given.length, new Set(given).size]).toEqual([30, 30]);
  });

  test("agree on the addresses of Services that they are given in opposite orders", async () => {
    const url = await postgres.database();
    const planes = await Promise.all([0, 1].map(() => embedded(url, [loadBalancer(["10.9.0.0/27"])])));
    const services = Array.from({ length: 20 }, (_, index) => web(`s${index}`));
    await Promise.all(
      [services, services.toReversed()].map(async (order, side) => {
        for (const service of order) await planes[side].apply([service]);
      }),
    );
    const [first, second] = await Promise.all(planes.map(addresses));
    expect([second, new Set(Object.values(first)).size]).toEqual([first, 20]);
    expect(await sql(url, "SELECT revision FROM meshloom_store")).toEqual([{ revision: "20" }]);
  });

  test.for([
    [
      "a Service asks each for another address",
      web("a", { loadBalancerIP: "10.7.0.1" }),
      web("a", { loadBalancerIP: "10.7.0.2" }),
    ],
    ["each has its own Service for the last address", web("a"), web("b")],
  ] as const)("do not undo each other's records when %s", async ([, older, newer]) => {
    const [url, pool] = [await postgres.database(), loadBalancer(["10.9.0.1-10.9.0.1"])];
    const planes = [await embedded(url, [pool, older]), await embedded(url, [pool, newer])];
    const stored = () =>
      sql(url, "SELECT key, value, revision FROM meshloom_records WHERE key NOT LIKE '%/probe%' ORDER BY key");
    const settled = await stored();
    // A replica's own write comes after whatever it does about the writes before it.
    for (let turn = 0; turn < 6; turn++)
      await planes[turn % 2].apply([web(`probe${turn}`, { loadBalancerIP: `10.6.0.${turn + 1}` })]);
    expect(await stored()).toEqual(settled);
    expect(await sql(url, "SELECT count(*) FROM meshloom_records WHERE key LIKE '%/probe%'")).toEqual([{ count: "6" }]);
  });

  test("hand an address that one frees to a Service that waits on the other", async () => {
    const [url, pool] = [await postgres.database(), loadBalancer(["10.9.0.1-10.9.0.1"])];
    const link = await relayed(url);
    const [first, second] = [
      await embedded(url, [pool, web("a")]),
      await embedded(link.url, [pool, web("a"), web("b")]),
    ];
    expect(await addresses(second)).toEqual({ a: "10.9.0.1" });
    link.cut();
    await first.delete([{ type: "Service", name: "a.apps" }]);
    await second.delete([{ type: "Service", name: "a.apps" }]);
    link.mend();
    await until(async () => expect(await addresses(second)).toEqual({ b: "10.9.0.1" }));
  });

  test("they agree on the virtual IPs of services whose names hash alike, and so does one that starts later", async () => {
    const url = await postgres.database();
    const client = { type: "Dataplane", name: "web", networking: { address: HOST, transparentProxying: {} } };
    const names = ["app-136941", "app-141791"];
    const apps = names.map((name) => endpoint(name, name, "http", 80));
    async function start(...first: object[]) {
      const plane = await embedded(url, [client, ...first]);
      await plane.apply(apps);
      return () => names.flatMap((name) => plane.mesh().addresses(name));
    }
    const [one, two] = await Promise.all([start(apps[1]), start(apps[0])]);
    await until(() => expect(one()).toEqual(two()));
    expect(new Set(one()).size).toBe(2);
    expect((await start())()).toEqual(one());
  });

  test("one that cannot start exits, whether or not it got into the database", async () => {
    const [url, { meshloom }] = [await postgres.database(), project({ "bad.yaml": "type: [" })];
    const run = `run --xds ${HOST}:0 --api ${HOST}:0 --store`;
    for (const [line, reason] of [
      [`${run} ${url.replace("admin:", "admin:x")}`, "password authentication failed"],
      [`${run} ${url} -f bad.yaml`, "not starting"],
    ]) {
      const { code, stderr } = await meshloom(line);
      expect([code, stderr]).toEqual([1, expect.stringContaining(reason)]);
      expect(stderr).not.toContain(postgres.password.slice(5));
    }
  });

  describeWithEnvoy("with Envoys under load, over mutual TLS", () => {
    test("fail no request when one is killed or the database crashes", { timeout: 240_000 }, async ({ annotate }) => {
      const url = await postgres.database();
      const [one, two] = await Promise.all([startReplica("--store", url), startReplica("--store", url)]);
      const [backend, inbound, outs] = [await httpBackend("api"), nextPort(), [nextPort(), nextPort()]];
      const resources = [
        mtlsMesh(),
        ALLOW_ALL,
        endpoint("server", "api", "http", inbound, { servicePort: backend.port }),
        ...outs.map((out, index) => caller(`web-${index}`, { [out]: "api" }, { "kuma.io/service": "web" })),
      ];
      // To both at once, so that they race to make the CA.
      for (const { status } of await Promise.all([one, two].map(({ call }) => call("POST", "/_apply", resources))))
        expect(status).toBe(200);
      const [oneFirst, twoFirst] = [await front(one, two), await front(two, one)];
      const envoys = await Promise.all([
        startEnvoy({ id: "default.server", xds: oneFirst }),
        startEnvoy({ id: "default.web-0", xds: oneFirst, mode: "sotw" }),
        startEnvoy({ id: "default.web-1", xds: twoFirst }),
      ]);
      const [server] = envoys;
      const proxiesOf = async ({ call }: Replica) =>
        JSON.parse((await call("GET", "/_proxies")).body).items.map(({ id, state }) => `${id.slice(8)} ${state}`);
      const serves = (replica: Replica, ...names: string[]) =>
        until(async () => expect(await proxiesOf(replica)).toEqual(names.map((name) => `${name} synced`)), 60_000);
      for (const out of outs) await until(async () => (await get(out)).body === "api");
      await serves(one, "server", "web-0");
      await serves(two, "web-1");
      await expect(get(inbound), "a request in plaintext").rejects.toThrow();

      const mark = (value: string) => {
        const filters = [
          { type: "ResponseHeaderModifier", responseHeaderModifier: { set: [{ name: "x-mark", value }] } },
        ];
        return httpRoute("mark", "api", [prefixRule("/", { filters })]);
      };
      async function reachesAll(replica: Replica, value: string) {
        await until(async () => expect((await replica.put("meshhttproutes", mark(value))).status).toBeLessThan(300));
        for (const out of outs) await until(async () => (await get(out)).headers["x-mark"] === value);
        await traffic.more();
      }
      const traffic = load(outs);
      await reachesAll(one, "from-one");
      await reachesAll(two, "from-two");
      const listenerChanges = () => Promise.all(envoys.map(({ stat }) => stat("listener_(added|modified|removed)$")));
      const before = await listenerChanges();

      await one.stop("SIGKILL");
      await serves(two, "server", "web-0", "web-1");
      await reachesAll(two, "alone");
      await one.start();

      await postgres.crash();
      const refused = await two.put("meshhttproutes", mark("refused"));
      expect(refused.status).toBeGreaterThanOrEqual(500);
      expect(refused.body).toContain("cannot write to the store");
      await traffic.more();
      expect((await two.call("GET", "/readyz")).status).toBe(200);
      expect((await two.call("GET", "/_diagnostics")).body).toContain("cannot use the store postgres://");
      // With no database, the replica that is left still takes the proxies in and certifies them.
      await two.stop("SIGKILL");
      await serves(one, "server", "web-0", "web-1");
      await traffic.more();
      await postgres.start();
      await two.start();
      await reachesAll(two, "recovered");

      const { failures, requests } = await traffic.stop();
      await annotate(`${requests} requests`);
      expect(failures).toEqual([]);
      expect(await listenerChanges()).toEqual(before);
      expect(await server.stat("^listener.*ssl.handshake$")).toBeGreaterThan(0);
      for (const envoy of envoys) await envoy.expectNoNacks();
      for (const node of ["default.server", "default.web-0", "default.web-1"]) {
        const held = await versions(one, node);
        expect(Object.keys(held).length).toBeGreaterThan(1);
        expect(await versions(two, node)).toEqual(held);
      }
      for (const replica of [one, two]) {
        expect(await replica.stop("SIGTERM")).toEqual([0, null]);
        expect(replica.log() + refused.body).not.toContain(postgres.password.slice(5));
      }
    });
  });
});
