// Where a captured workload may go outside the mesh. Every outside host is a namespace of the test's own.
import { once } from "node:events";
import http2 from "node:http2";
import net from "node:net";
import tls from "node:tls";
import fc from "fast-check";
import { expect, test } from "vitest";
import { definePolicy, z } from "../../pkg/policy/index.ts";
import { parsed } from "../conformance/kuma/files.ts";
import { capturedDataplane, httpApp, httpCall, startCapturedMesh } from "../support/captured.ts";
import { describeWithNamespaces, type Host } from "../support/namespaces.ts";
import { say, tcpCall, tcpEcho } from "../support/probes.ts";
import { policy, service, toPolicy } from "../support/resources.ts";
import { opensslCertificate } from "../support/tls.ts";
import { until } from "../support/wait.ts";

const passthrough = (name: string, conf: object) => policy("MeshPassthrough", name, { default: conf });
const matches = (name: string, ...list: [type: string, value: string, protocol: string, port?: number][]) =>
  passthrough(name, { appendMatch: list.map(([type, value, protocol, port]) => ({ type, value, protocol, port })) });
const meshWith = (allowed: boolean) => ({
  type: "Mesh",
  name: "default",
  networking: { outbound: { passthrough: allowed } },
});
const greeter = (text: string) => net.createServer((socket) => socket.write(text));

/** What a server says first, or "closed". */
async function greeting(from: Host, port: number, to: string) {
  const socket = await from.connect(port, to);
  return say(socket, "").finally(() => socket.destroy());
}

async function handshake(from: Host, port: number, to: string, servername: string) {
  const socket = tls.connect({ socket: await from.connect(port, to), servername, rejectUnauthorized: false });
  const ended = new Promise((resolve) => socket.on("error", resolve).on("close", resolve)).then(() => false);
  return Promise.race([once(socket, "secureConnect").then(Boolean, () => false), ended]).finally(() =>
    socket.destroy(),
  );
}

/** A workload, a service of the mesh that speaks first on port 80, and a host outside the mesh. */
async function start(resources: object[] = [], options = {}) {
  const mesh = await startCapturedMesh(resources, options);
  const [web, outside] = [await mesh.addHost("web"), await mesh.addHost("outside")];
  await mesh.hub.listen(greeter("220 mail"), 25);
  const inbound = [{ port: 25, tags: { "kuma.io/service": "mail" } }];
  await mesh.apply({ type: "Dataplane", name: "mail", networking: { address: mesh.hub.address, inbound } });
  await tcpEcho(web, "web", 8080);
  const own = [{ port: 8080, tags: { "kuma.io/service": "web" } }];
  const agent = await mesh.join(web, capturedDataplane(web, { inbound: own }));
  const expectMeshWorks = async () =>
    expect([await greeting(web, 80, mesh.addressOf("mail")), await tcpCall(mesh.hub, 8080, web.address)]).toEqual([
      "220 mail",
      "web:hi",
    ]);
  return { mesh, web, outside, agent, expectMeshWorks };
}

describeWithNamespaces("passthrough", () => {
  test("follows the Mesh, which a MeshPassthrough overrides either way, and closes alone when that is invalid", async () => {
    const failing = definePolicy({
      kind: "Failing",
      guardsTraffic: true,
      conf: z.object({}),
      proxy: { passthrough: () => JSON.parse("") },
    });
    const { mesh, web, outside, expectMeshWorks } = await start([], { plugins: [failing] });
    await outside.listen(greeter("hello"), 3306);
    async function expectOpen(isOpen: boolean) {
      const greetings = () => Promise.all([outside.address, outside.address6].map((to) => greeting(web, 3306, to)));
      await until(async () => expect(await greetings()).toEqual(Array(2).fill(isOpen ? "hello" : "closed")));
      await expectMeshWorks();
    }
    await expectOpen(true);
    for (const [resource, isOpen] of [
      [meshWith(false), false],
      [passthrough("it", { passthroughMode: "All" }), true],
      [meshWith(true), true],
      [passthrough("it", { passthroughMode: "None" }), false],
      [passthrough("it", { passthroughMode: "All" }), true],
    ] as const) {
      await mesh.apply(resource);
      await expectOpen(isOpen);
    }
    for (const faulty of [passthrough("typo", { passthroughMode: "Non" }), policy("Failing", "it", { default: {} })]) {
      await mesh.plane.apply([faulty]);
      await expectOpen(false);
      await mesh.remove(faulty);
      await expectOpen(true);
    }
  });

  test("is no way round a guard that fails on a service with a cluster IP", async () => {
    const failing = definePolicy({
      kind: "Failing",
      guardsTraffic: true,
      conf: z.object({}),
      outbound: { listener: () => JSON.parse("") },
    });
    const { mesh, web, outside, expectMeshWorks } = await start([], { plugins: [failing] });
    await outside.listen(greeter("hello"), 3306);
    expect(await greeting(web, 3306, outside.address)).toBe("hello");
    const spec = { clusterIP: outside.address, ports: [{ port: 3306 }] };
    const metadata = { name: "db", namespace: "shop" };
    const { revision } = await mesh.plane.apply([
      { apiVersion: "v1", kind: "Service", metadata, spec },
      toPolicy("Failing", "db", {}, service("db", { namespace: "shop" })),
    ]);
    await mesh.plane.acknowledged(revision);
    await until(async () => (await greeting(web, 3306, outside.address)) === "closed");
    await expectMeshWorks();
  });

  test("keeps all that is allowed reachable where matches overlap, and sniffs nothing that speaks first", async () => {
    const { mesh, web, outside, expectMeshWorks } = await start();
    const [{ hub }, { certificate: cert, key }] = [mesh, opensslCertificate("outside", [])];
    for (const host of [hub, outside]) await host.listen(tls.createServer({ cert, key }), 443);
    await Promise.all([httpApp(hub, 80), outside.listen(greeter("hello"), 80), outside.listen(greeter("db"), 3306)]);
    await hub.listen(
      http2.createServer((_, response) => response.end("h2")),
      50_051,
    );
    await mesh.apply(
      matches("a", ["Domain", "docs.example.test", "http", 80], ["Domain", "*.cdn.example.test", "tls"]),
      matches("b", ["IP", outside.address, "tcp"], ["Domain", "API.example.test", "grpc"]),
      matches("c", ["CIDR", "2001:DB8:0::5/64", "mysql", 3306], ["Domain", "docs.example.test", "http2", 80]),
    );
    const get = (host: string) => httpCall(web, 80, hub.address, { headers: { host } });
    await until(async () => (await get("other.example.test")) === 503);
    expect([await get("docs.example.test"), await get("api.example.test:80")]).toEqual(["hub", "hub"]);
    expect(await greeting(web, 80, outside.address)).toBe("hello");
    expect(await httpCall(web, 80, outside.address6)).toBe(503);
    expect(await greeting(web, 3306, outside.address6)).toBe("db");
    for (const to of [hub.address, hub.address6]) {
      const names = ["a.b.cdn.example.test", "cdn.example.test", "evilcdn.example.test", "docs.example.test"];
      expect(await Promise.all(names.map((name) => handshake(web, 443, to, name)))).toEqual([
        true,
        false,
        false,
        false,
      ]);
    }
    const socket = await web.connect(50_051, hub.address);
    const session = http2.connect("http://api.example.test:50051", { createConnection: () => socket });
    expect(String(await once(session.request().end(), "data"))).toBe("h2");
    session.destroy();
    await expectMeshWorks();
  });

  test("ends the connections of a match that is taken away, and no others", async () => {
    const { mesh, web, outside, agent } = await start();
    for (const port of [7001, 7002]) await tcpEcho(outside, "outside", port);
    const [kept, revoked] = [7001, 7002].map((port) => matches(`p${port}`, ["IP", outside.address, "tcp", port]));
    await mesh.apply(kept, revoked);
    await until(async () => (await tcpCall(web, 7002, outside.address)) === "outside:hi");
    const [first, second] = [await web.connect(7001, outside.address), await web.connect(7002, outside.address)];
    expect([await say(first), await say(second)]).toEqual(["outside:hi", "outside:hi"]);
    await mesh.remove(revoked);
    await until(async () => (await agent.stat("^listener_manager.total_filter_chains_draining$")) > 0);
    expect(await tcpCall(web, 7002, outside.address)).toBe("closed");
    expect([await say(first), await say(second)]).toEqual(["outside:hi", "outside:hi"]);
  });

  test("policies that are each valid never merge into a listener that Envoy rejects", async () => {
    const { mesh, agent } = await start();
    const values = {
      Domain: ["a.test", "A.Test", "a.test.", "*.a.test", "*.test", "*", "localhost", "x_y.test"],
      IP: ["192.0.2.9", "2001:db8::9", "2001:DB8:0:0::09", "::ffff:192.0.2.9", "0.0.0.0", "::"],
      CIDR: ["192.0.2.9/32", "192.0.2.9/24", "192.0.2.0/024", "0.0.0.0/0", "::/0", "2001:db8::9/128", "::ffff:0:0/96"],
    };
    const match = fc.record({
      target: fc.constantFrom(
        ...Object.entries(values).flatMap(([type, all]) => all.map((value) => ({ type, value }))),
      ),
      port: fc.constantFrom(undefined, 80, 443, 15_001),
      protocol: fc.constantFrom(undefined, "tcp", "tls", "http", "http2", "grpc", "mysql"),
    });
    const conf = fc.record({
      passthroughMode: fc.constantFrom(...Array(12).fill(undefined), "Matched", "All", "None"),
      appendMatch: fc.array(
        match.map(({ target, ...rest }) => ({ ...target, ...rest })),
        { maxLength: 3 },
      ),
    });
    const isValid = (each) => parsed(JSON.parse(JSON.stringify(each))).resource !== undefined;
    const policies = fc.array(conf.map((each) => passthrough("it", each)).filter(isValid), {
      minLength: 2,
      maxLength: 8,
    });
    for (const sample of fc.sample(policies, { seed: 16, numRuns: 150 })) {
      const named = sample.map((each, index) => ({ ...each, name: `p${index}` }));
      const { revision } = await mesh.plane.apply(named, { owner: "sample", prune: true });
      await mesh.plane.acknowledged(revision, { signal: AbortSignal.timeout(20_000) });
      const errors = mesh.plane.diagnostics().filter(({ severity }) => severity === "error");
      expect(errors, JSON.stringify(named)).toEqual([]);
    }
    expect(await agent.stat("^listener_manager.listener_modified$")).toBeGreaterThan(150);
    expect(await agent.stat("update_rejected$")).toBe(0);
  });
});
