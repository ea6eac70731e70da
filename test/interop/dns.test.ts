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
});
