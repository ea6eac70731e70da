import { expect, test } from "vitest";
import { adsSource, typed, type Cluster } from "../../../pkg/xds/index.ts";
import { describeWithEnvoy, MODES } from "../../support/envoy.ts";
import { get, nextPort, tcpBackend, tcpSay } from "../../support/network.ts";
import { until } from "../../support/wait.ts";
import { assignment, cluster, route, services, tcpListener } from "../support.ts";
import { httpCall, steadyLoad, tcpCall } from "./load.ts";
import { proxying } from "./proxying.ts";

/** A cluster that warms until it is sent the secret `trust`. */
const needingSecret = (name: string): Cluster => ({
  ...cluster(name),
  transportSocket: {
    name: "tls",
    typedConfig: typed("envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext", {
      commonTlsContext: {
        validationContextSdsSecretConfig: { name: "trust", sdsConfig: { ...adsSource(), initialFetchTimeout: "0s" } },
      },
    }),
  },
});

describeWithEnvoy.for(MODES)("clusters in Envoy (%s)", (mode) => {
  test("X18 the last endpoint goes, whether its assignment is emptied or deleted", async () => {
    const { apply, port, envoy, initial } = await proxying(mode);
    for (const endpoints of [[assignment("a")], []]) {
      await apply(initial);
      await until(async () => (await get(port)).body === "a");
      await apply({ endpoints });
      await until(async () => (await get(port)).body === "no healthy upstream");
    }
    await envoy.expectNoNacks();
  });

  test("X21 X31 a reconnect with the current versions is answered, and changes nothing", async () => {
    const { restart, envoy, port, warming } = await proxying(mode);
    const { acks, acknowledged } = await restart({});
    await until(() => acks.includes("listeners"));
    await acknowledged(1);
    expect(new Set(acks)).toEqual(
      new Set(["runtimes", "clusters", "endpoints", "listeners", ...(mode === "sotw" ? ["routes"] : [])]),
    );
    expect(await envoy.stat("cluster_modified|listener_modified")).toBe(0);
    expect([await warming(), (await get(port)).body]).toEqual([0, "a"]);
  });

  test("X24 a cluster that changed during a restart finishes warming", async () => {
    const { restart, envoy, warming } = await proxying(mode);
    const { acknowledged } = await restart({ clusters: [cluster("a", 2)] });
    await acknowledged(1);
    expect([await envoy.stat("cluster_modified"), await warming()]).toEqual([1, 0]);
  });

  test("X22 a reconnect while a cluster warms, to a server that no longer has it, is not stuck", async () => {
    const { restart, publish, link, a, port, warming, clusters } = await proxying(mode);
    link.loses = (bytes) => bytes.includes("fleeting");
    publish(services({ a: a.port, fleeting: 1 }));
    await until(async () => (await warming()) === 1);
    const { acks } = await restart({});
    await until(async () => String(await clusters()) === "a" && (await warming()) === 0);
    expect([...acks.slice(0, 2), (await get(port)).body]).toEqual(["runtimes", "endpoints", "a"]);
  });

  test("X23 a changed cluster with the same endpoints finishes warming", async () => {
    const { apply, envoy, port, warming } = await proxying(mode);
    for (const seconds of [2, 3, 4]) await apply({ clusters: [cluster("a", seconds)] });
    expect([await envoy.stat("cluster_modified"), await warming(), (await get(port)).body]).toEqual([3, 0, "a"]);
  });

  test("X25 Envoy holds back its CDS ACK until the cluster has endpoints and secrets, and is sent both", async () => {
    const { publish, apply, acks, a, warming } = await proxying(mode);
    acks.length = 0;
    publish({ ...services({ a: a.port, tls: 1 }), clusters: [cluster("a"), needingSecret("tls")] });
    await until(() => acks.includes("endpoints"));
    expect([await warming(), acks.includes("clusters")]).toEqual([1, false]);
    await apply({ secrets: [{ name: "trust", validationContext: {} }] });
    expect([await warming(), acks.includes("clusters")]).toEqual([0, true]);
  });

  test("X26 a cluster that cannot warm is reported, and holds up neither other changes nor its own removal", async () => {
    const { publish, apply, a, b, port, logs, warming } = await proxying(mode, { limits: { ackTimeoutMs: 500 } });
    const clusters = [cluster("a"), needingSecret("stuck")];
    publish({ ...services({ a: a.port, stuck: 1 }), clusters });
    await until(() => logs.some(({ type, names }) => type === "clusters" && String(names) === "stuck"));
    publish({
      ...services({ a: a.port, b: b.port, stuck: 1 }),
      clusters: [...clusters, cluster("b")],
      routes: [route("r", "b")],
    });
    await until(async () => (await get(port)).body === "b");
    expect(await warming()).toBe(1);
    await apply(services({ b: b.port }));
    await until(async () => (await warming()) === 0);
  });

  test.for([
    ["X28", "stays"],
    ["X29", "is deleted"],
  ])("%s no request fails while a route and a TCP proxy move, and the old cluster %s", async ([, fate]) => {
    const { apply, envoy, a, b, port, initial, clusters } = await proxying(mode);
    const [db, tcpPort] = [await tcpBackend("db"), nextPort()];
    const ports: Record<string, number> = { a: a.port };
    const moved = (step: number) => {
      const fresh = { [`h${step}`]: (step % 2 ? a : b).port, [`t${step}`]: db.port };
      return {
        ...services(fate === "stays" ? Object.assign(ports, fresh) : fresh),
        routes: [route("r", `h${step}`)],
        listeners: [...initial.listeners, tcpListener("t", tcpPort, `t${step}`)],
      };
    };
    await apply(moved(0));
    await until(() => tcpSay(tcpPort));
    const load = steadyLoad(httpCall(port), httpCall(port, true), tcpCall(tcpPort));
    for (let step = 1; step <= 20; step++) {
      await apply(moved(step));
      await load.turn();
    }
    if (fate !== "stays") await until(async () => String(await clusters()) === "h20,t20");
    await load.stop();
    expect(load.failures).toEqual([]);
    expect(Object.keys(load.answers).toSorted()).toEqual(["a", "b", "db:hi"]);
    await envoy.expectNoNacks();
  });

  test("X29 the old cluster and its endpoints stay when Envoy rejects the move", async () => {
    const { apply, b, port, clusters } = await proxying(mode);
    const { virtualHosts = [] } = route("r", "b");
    const twice = { name: "r", virtualHosts: [...virtualHosts, ...virtualHosts] };
    await expect(apply({ ...services({ b: b.port }), routes: [twice] })).rejects.toThrow(/wildcard domain/);
    await apply({ endpoints: [assignment("b", b.port, 1)] });
    expect([await clusters(), (await get(port)).body]).toEqual([["a", "b"], "a"]);
    await apply({ ...services({ b: b.port }), routes: [route("r", "b")] });
    await until(async () => String(await clusters()) === "b");
  });

  test("X30 moves that overtake one another fail no request, and leave no cluster behind", async () => {
    const { publish, acknowledged, envoy, a, b, port, clusters } = await proxying(mode);
    const load = steadyLoad(httpCall(port), httpCall(port, true));
    let revision = 0;
    for (let step = 1; step <= 90; step++) {
      const name = `c${step % 7}`;
      revision = publish({ ...services({ [name]: (step % 2 ? a : b).port }), routes: [route("r", name)] });
      await (step % 3 === 0 ? load.turn() : new Promise((resolve) => setTimeout(resolve, step % 4)));
    }
    await acknowledged(revision);
    await until(async () => String(await clusters()) === "c6");
    await load.stop();
    expect([load.failures, (await get(port)).body]).toEqual([[], "b"]);
    await envoy.expectNoNacks();
  });

  test("X4 the good part of a rejected batch is rolled back, even by a server that never sent it", async () => {
    const { apply, restart, acks, a, clusters, envoy } = await proxying(mode);
    const bad: Cluster = { name: "bad", type: "STATIC", lbPolicy: "CLUSTER_PROVIDED" };
    acks.length = 0;
    const batch = { ...services({ a: a.port, added: 1 }), clusters: [cluster("a", 2), cluster("added"), bad] };
    await expect(apply(batch)).rejects.toMatchObject({ resources: ["bad"] });
    await until(() => acks.includes("clusters"));
    expect(await clusters()).toEqual(["a", "added"]);
    await restart({});
    await until(async () => String(await clusters()) === "a" && (await envoy.stat("cluster_modified")) === 2);
  });

  test("a server that starts with a cluster and a listener that Envoy rejects deletes neither's working version", async () => {
    const { restart, port, initial } = await proxying(mode);
    const clusters = [{ ...cluster("a"), lbPolicy: "CLUSTER_PROVIDED" as const }];
    const listeners = initial.listeners.map(({ filterChains = [], ...listener }) => ({
      ...listener,
      filterChains: [...filterChains, ...filterChains],
    }));
    const { publish, nacks } = await restart({ clusters, listeners });
    await until(() => nacks.length === 2);
    const [db, extra] = [await tcpBackend("db"), nextPort()];
    publish({
      clusters: [...clusters, cluster("db")],
      endpoints: [...initial.endpoints, assignment("db", db.port)],
      listeners: [...listeners, tcpListener("extra", extra, "db")],
    });
    await until(() => tcpSay(extra));
    expect((await get(port)).body).toBe("a");
  });
});
