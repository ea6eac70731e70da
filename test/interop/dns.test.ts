// Real resolvers, the real agent and real Envoy, with DNS captured in a network namespace.
import { execFileSync, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { announceSkip } from "../support/announce-skip.ts";
import { askOverTcp, askOverUdp, MANY, outsideResolver, query, summary } from "../support/dns.ts";
import { describeWithNamespaces, MESHLOOM, startNetwork } from "../support/namespaces.ts";
import { startPlane } from "../support/plane.ts";
import { tcpCall, tcpEcho } from "../support/probes.ts";
import { hostnameGenerator, policy } from "../support/resources.ts";
import { until } from "../support/wait.ts";

const COMPILERS = {
  glibc: ["cc", "resolve.c"],
  musl: ["musl-gcc", "-static", "resolve.c"],
  go: ["go", "resolve.go"],
};
const missing = Object.values(COMPILERS).flatMap(([name]) => (spawnSync(name).error ? name : []));
if (missing.length > 0)
  announceSkip("the tests of the glibc, musl and Go resolvers", `They need ${missing.join(", ")}.`);

const WEB = {
  type: "Dataplane",
  name: "web",
  networking: {
    address: "192.0.2.2",
    transparentProxying: { redirectPortInbound: 15_006, redirectPortOutbound: 15_001 },
  },
};

/** A workload on the hub, which has no proxy. */
const onHub = (name: string, port: number) => ({
  type: "Dataplane",
  name,
  labels: { "kuma.io/workload": name },
  networking: { address: "192.0.2.1", inbound: [{ port }] },
});

async function startWeb(resources: object[], { resolvConf, flags = ["--proxy-uid", "5678"] } = {}) {
  const [network, mesh, outside] = [await startNetwork(), await startPlane([WEB, ...resources]), outsideResolver()];
  const { hub } = network;
  const sockets = [await hub.bind(53, hub.address), await hub.bind(53, hub.address6)];
  for (const socket of sockets) outside.attach(socket);
  await hub.listen(outside.tcp, 53);
  const web = await network.addHost("web", { resolvConf });
  expect((await web.meshloom("transparent-proxy", "install")).status).toBe(0);
  const xds = await network.expose(mesh.xds);
  const agent = web.daemon([
    ...MESHLOOM,
    "agent",
    "--proxy",
    "default.web",
    "--xds",
    xds,
    "--envoy",
    web.envoyPath,
    ...flags,
  ]);
  await until(() => agent.log().includes("the proxy is ready"));
  const ask = async (name: string, socket?) =>
    summary(await askOverUdp(socket ?? (await web.bind()), query(name), 53, hub.address));
  return { ...mesh, hub, web, agent, ask, outside, outsideSocket: sockets[0] };
}

describeWithNamespaces("captured DNS", () => {
  describe.skipIf(missing.length > 0)("works for", () => {
    let programs: string;
    beforeAll(() => {
      programs = mkdtempSync(join(tmpdir(), "meshloom-"));
      const options = { cwd: join(import.meta.dirname, "resolvers"), env: { ...process.env, CGO_ENABLED: "0" } };
      for (const [name, [compiler, ...args]] of Object.entries(COMPILERS))
        execFileSync(compiler, [...(name === "go" ? ["build"] : []), "-o", join(programs, name), ...args], options);
    }, 300_000);
    afterAll(() => rmSync(programs, { recursive: true, force: true }));

    test.for(["192.0.2.1", "2001:db8::1"])("glibc, musl and Go, with the resolver at %s", async (resolver) => {
      const resolvConf = `nameserver ${resolver}\nsearch shop.svc.test svc.mesh.local\noptions ndots:5\n`;
      const { plane, web, outside } = await startWeb([onHub("orders", 7000)], { resolvConf });
      const virtualIp = plane.mesh().addresses("orders");
      async function resolve(name: string) {
        const results = [];
        for (const program of Object.keys(COMPILERS))
          results.push((await web.run(join(programs, program), name)).stdout.split("\n").filter(Boolean));
        return results;
      }
      for (const name of ["orders.mesh", "ORDERS.Mesh.", "orders.svc.mesh.local"])
        expect(await resolve(name), name).toEqual([virtualIp, virtualIp, virtualIp]);
      expect(outside.asked).toEqual([]);
      expect(await resolve("orders")).toEqual([virtualIp, virtualIp, virtualIp]);
      expect(await resolve("outside.test")).toEqual(Array(3).fill(["198.51.100.200"]));
      expect(await resolve("absent.mesh")).toEqual([[], [], []]);
      // The answer does not fit a datagram, so each must ask again over TCP. musl does so only from 1.2.4.
      const counts = (await resolve("big.test.")).map(
        (addresses) => addresses.filter((each) => MANY.includes(each)).length,
      );
      expect(counts).toEqual([100, expect.toSatisfy((count) => count >= 2), 100]);

      await plane.close();
      expect(await resolve("orders.mesh")).toEqual([virtualIp, virtualIp, virtualIp]);
    });
  });

  test("is not escaped by a query from a port that the agent has just used, over either transport", async () => {
    const { plane, web, hub, ask, outside, outsideSocket } = await startWeb([onHub("orders", 7000)]);
    const answer = `NOERROR ${plane.mesh().addresses("orders")[0]}`;
    for (let round = 0; round < 5; round++) {
      const [[, { port }], forwarded] = await Promise.all([once(outsideSocket, "message"), ask("outside.test")]);
      expect(forwarded).toBe("NOERROR 198.51.100.200");
      expect(await ask("orders.mesh", await until(() => web.bind(port)))).toBe(answer);
    }
    expect((await askOverTcp(await web.connect(53, hub.address), query("orders.mesh"))).map(summary)).toEqual([answer]);
    expect(new Set(outside.asked)).toEqual(new Set(["UDP outside.test"]));
  });

  test("goes to --dns-resolver in place of resolv.conf's", async () => {
    const flags = ["--proxy-uid", "5678", "--dns-resolver", "[2001:db8::1]:53"];
    const { ask, web } = await startWeb([], { resolvConf: "nameserver 127.0.0.1\n", flags });
    expect(await ask("outside.test")).toBe("NOERROR 198.51.100.200");
    const { status, stderr } = await web.meshloom("agent", "--proxy", "default.web", "--dns-resolver", "dns.test");
    expect([status, stderr]).toEqual([2, expect.stringContaining("is not an address")]);
  });

  test("gives a name only once a call to it gets through", async () => {
    const { plane, web, hub, ask } = await startWeb([]);
    await tcpEcho(hub, "app", 7000);
    const socket = await web.bind();
    for (let index = 0; index < 40; index++) {
      const applied = plane.apply([onHub(`app-${index}`, 7000)]);
      let address;
      for (let tries = 0; !address && tries < 20_000; tries++)
        [, address] = (await ask(`app-${index}.mesh`, socket)).split(" ");
      expect(await tcpCall(web, 7000, address)).toBe("app:hi");
      await applied;
    }
  });

  test("has only the names that the proxy reaches", async () => {
    const { apply, ask, web, hub } = await startWeb([onHub("orders", 7000), onHub("vault", 7000)]);
    await tcpEcho(hub, "app", 7000);
    expect(await ask("vault.mesh")).toMatch(/^NOERROR 241\./);
    const narrowed = structuredClone(WEB);
    narrowed.networking.transparentProxying.reachableBackends = { refs: [{ kind: "MeshService", name: "orders" }] };
    await apply(narrowed);
    await until(async () => (await ask("vault.mesh")) === "NXDOMAIN");
    expect(await tcpCall(web, 7000, "orders.mesh")).toBe("app:hi");
  });

  test("keeps a cached address from reaching another service", async () => {
    // These two names hash alike, and the newcomer sorts first.
    const [first, newcomer] = [onHub("app-141791", 7000), onHub("app-136941", 7000)];
    const { apply, remove, web, hub, ask } = await startWeb([first]);
    await tcpEcho(hub, "app", 7000);
    const [, cached] = (await ask(`${first.name}.mesh`)).split(" ");
    await apply(newcomer);
    await until(async () => (await tcpCall(web, 7000, `${newcomer.name}.mesh`)) === "app:hi");
    expect([await ask(`${first.name}.mesh`), await tcpCall(web, 7000, cached)]).toEqual([
      `NOERROR ${cached}`,
      "app:hi",
    ]);
    await remove(first);
    await until(async () => (await tcpCall(web, 7000, cached)) === "closed");
    expect(await tcpCall(web, 7000, `${newcomer.name}.mesh`)).toBe("app:hi");
  });

  test("gives a name that two services claim to one, with all its ports, and reaches a Service at its cluster IP", async () => {
    const native = { apiVersion: "v1", metadata: { name: "till", namespace: "shop" } };
    const ports = [7000, 7001].map((port) => ({ name: `p${port}`, port }));
    const { plane, web, hub, ask } = await startWeb([
      hostnameGenerator("inside", "db.corp.test"),
      hostnameGenerator("outside", "db.corp.test", {}, "meshExternalService"),
      { ...native, kind: "Service", spec: { ports, clusterIP: "192.0.2.200" } },
      { ...native, kind: "Endpoints", subsets: [{ addresses: [{ ip: "192.0.2.1" }], ports }] },
      policy("MeshExternalService", "bank", {
        match: { port: 7002 },
        endpoints: [{ address: "192.0.2.1", port: 7002 }],
      }),
    ]);
    for (const port of [7000, 7001, 7002]) await tcpEcho(hub, String(port), port);
    const calls = (to: string) => Promise.all([7000, 7001, 7002].map((port) => tcpCall(web, port, to)));
    expect(await ask("db.corp.test")).toBe(`NOERROR ${plane.mesh().addresses("till.shop")[0]}`);
    expect(await calls("db.corp.test")).toEqual(["7000:hi", "7001:hi", "closed"]);
    expect(await calls("bank.extsvc.mesh.local")).toEqual(["closed", "closed", "7002:hi"]);
    expect(await tcpCall(web, 7001, "192.0.2.200")).toBe("7001:hi");
    expect(plane.diagnostics()).toMatchObject([
      { code: "hostname-conflict", resource: "MeshExternalService/default/bank" },
    ]);
  });
});
