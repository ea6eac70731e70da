// The agent's DNS server, in this process and on loopback. test/interop/dns.test.ts has real resolvers call it.
import { randomInt } from "node:crypto";
import dgram from "node:dgram";
import { once } from "node:events";
import net from "node:net";
import { Readable } from "node:stream";
import dnsPacket from "dns-packet";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { startDns } from "../../pkg/agent/dns/index.ts";
import { readResolvConf } from "../../pkg/agent/dns/upstream.ts";
import { NAME_TABLE_FEATURE } from "../../pkg/model/name-table.ts";
import { askOverTcp, askOverUdp, MANY, outsideResolver, query, summary } from "../support/dns.ts";
import { describeWithEnvoy, MODES } from "../support/envoy.ts";
import { folderWith } from "../support/folder.ts";
import { HOST, nextPort } from "../support/network.ts";
import { recordingLogger, startMesh } from "../support/plane.ts";
import { endpoint, hostnameGenerator, policy, workload } from "../support/resources.ts";
import { until } from "../support/wait.ts";

const transparent = (name: string, transparentProxying = {}) => ({
  type: "Dataplane",
  name,
  networking: { address: HOST, transparentProxying },
});
const WITH_AGENT = { metadata: { features: [NAME_TABLE_FEATURE] } };
const NO_ENVOY = { admin: () => Promise.reject(new Error("down")) };

async function udpSocket(port = 0, host = HOST) {
  const socket = dgram.createSocket(host.includes(":") ? "udp6" : "udp4");
  await once(socket.bind(port, host), "listening");
  onTestFinished(() => void socket.close());
  return socket;
}

async function startOutside() {
  const [resolver, port] = [outsideResolver(), nextPort()];
  resolver.attach(await udpSocket(port));
  await once(resolver.tcp.listen(port, HOST), "listening");
  onTestFinished(() => void resolver.tcp.close());
  return { host: HOST, port, asked: resolver.asked };
}

/** On 127.0.0.1, which all test processes share. It is below the ports that the kernel hands out to forwarded queries. */
async function freePort(): Promise<number> {
  const port = randomInt(16_000, 20_000);
  const server = net.createServer().listen(port, "127.0.0.1");
  if (!(await once(server, "listening").catch(() => false))) return freePort();
  await once(server.close(), "close");
  return port;
}

async function startServer(envoy, options: object = {}) {
  const [stop, logger, outside, calls] = [new AbortController(), recordingLogger(), await startOutside(), []];
  onTestFinished(() => stop.abort());
  const admin = async (path: string) => Readable.from([await envoy.admin(calls[calls.push(path) - 1])]);
  const resolvConf = folderWith({ "resolv.conf": "search shop.svc.test Corp.Test.\n" }).path("resolv.conf");
  const settings = {
    dataplane: transparent("web"),
    resolvers: [outside],
    resolvConf,
    port: await freePort(),
    ...options,
  };
  const ensure = await startDns({ admin, logger, signal: stop.signal }, settings);
  const raw = async (message: Buffer, host = "127.0.0.1") =>
    askOverUdp(await udpSocket(0, host), message, settings.port, host);
  const ask = async (name: string, type?: string) => summary(await raw(query(name, type)));
  const overTcp = async (host: string, ...names: string[]) =>
    (await askOverTcp(net.connect(settings.port, host), ...names.map((name) => query(name)))).map(summary);
  return { ask, raw, overTcp, outside, ensure, calls, port: settings.port, logs: logger.lines };
}

describeWithEnvoy.for(MODES)("the mesh's names (%s)", (mode) => {
  test("are answered in any spelling, follow changes shard by shard, and outlast the control plane", async () => {
    const { plane, proxy, apply, remove } = await startMesh(mode, [
      transparent("web"),
      endpoint("orders-1", "orders", "http", 8080),
      ...Array.from({ length: 20 }, (_, index) => workload(`w-${index}`, `w-${index}`, { port: 80 })),
    ]);
    const envoy = await proxy("web", WITH_AGENT);
    const { ask, raw, overTcp, outside, calls } = await startServer(envoy);
    const answerFor = (name: string) => `NOERROR ${plane.mesh().addresses(name)[0]}`;
    const orders = answerFor("orders");
    for (const name of ["orders.mesh", "orders.svc.mesh.local", "OrDeRs.MeSh", "orders.mesh.corp.test"])
      expect(await ask(name)).toBe(orders);
    expect(dnsPacket.decode(await raw(query("OrDeRs.MeSh", "A", 99)))).toMatchObject({
      id: 99,
      questions: [{ name: "OrDeRs.MeSh" }],
      answers: [{ ttl: 30 }],
    });
    expect(await Promise.all(["AAAA", "SRV", "TXT"].map((type) => ask("orders.mesh", type)))).toEqual(
      Array(3).fill("NOERROR"),
    );
    expect(await overTcp("127.0.0.1", "orders.mesh", "w-3.mesh")).toEqual([orders, answerFor("w-3")]);
    expect(outside.asked).toEqual([]);
    expect([await ask("absent.mesh"), await ask("outside.test")]).toEqual(["NXDOMAIN", "NOERROR 198.51.100.200"]);

    calls.length = 0;
    const stock = workload("stock-1", "stock", { port: 80, protocol: "http" });
    await apply(stock);
    await until(async () => (await ask("stock.mesh")) === answerFor("stock"));
    const dumps = calls.filter((path) => path.startsWith("/config_dump")).map(decodeURIComponent);
    expect(dumps).toEqual([expect.stringMatching(/names:\(\d+\)$/)]);
    await apply(hostnameGenerator("apps", "{{ .Name }}.apps.test"));
    await until(async () => (await ask("orders.apps.test")) === orders);
    await remove(stock);
    await until(async () => (await ask("stock.mesh")) === "NXDOMAIN");
    await envoy.expectNoNacks();

    await plane.close();
    await until(async () => (await envoy.stat("^control_plane.connected_state$")) === 0);
    expect(await (await startServer(envoy)).ask("orders.mesh")).toBe(orders);
    await envoy.stop();
    await until(async () => (await ask("orders.apps.test")) === "SERVFAIL");
  });
});

describeWithEnvoy("a name", () => {
  test("does not resolve until its listener is there, and no patch reaches the table", async () => {
    const patch = policy("MeshProxyPatch", "none", {
      default: { appendModifications: [{ listener: { operation: "Remove", match: {} } }] },
    });
    const { proxy, remove } = await startMesh("delta", [
      transparent("web"),
      patch,
      workload("w", "stock", { port: 80 }),
    ]);
    const { ask, outside } = await startServer(await proxy("web", WITH_AGENT));
    expect([await ask("stock.mesh"), await ask("absent.mesh")]).toEqual(["SERVFAIL", "NXDOMAIN"]);
    expect(outside.asked).toEqual(["UDP absent.mesh"]);
    await remove(patch);
    await until(async () => (await ask("stock.mesh")).startsWith("NOERROR 241."));
  });

  test("waits for all its service's listeners, but not for ever", async () => {
    const removal = { listener: { operation: "Remove", match: { name: "kri_msvc_default___stock_81" } } };
    const { proxy } = await startMesh("delta", [
      transparent("web"),
      policy("MeshProxyPatch", "one", { default: { appendModifications: [removal] } }),
      workload("w", "stock", { port: 80 }, { port: 81 }),
    ]);
    const { ask } = await startServer(await proxy("web", WITH_AGENT));
    await until(async () => (await ask("absent.mesh")) === "NXDOMAIN");
    expect(await ask("stock.mesh")).toBe("SERVFAIL");
    const now = performance.now.bind(performance);
    vi.spyOn(performance, "now").mockImplementation(() => now() + 6000);
    expect(await ask("stock.mesh")).toMatch(/^NOERROR 241\./);
  });

  test("is served for a proxy that is defined elsewhere once that turns out to be transparent", async () => {
    const plain = { type: "Dataplane", name: "web", networking: { address: HOST } };
    const { proxy, apply } = await startMesh("delta", [plain]);
    const { ask, ensure, overTcp } = await startServer(await proxy("web", WITH_AGENT), { dataplane: undefined });
    await ensure();
    await expect(overTcp("127.0.0.1", "outside.test")).rejects.toThrow("ECONNREFUSED");
    await apply(transparent("web"));
    await until(() => ensure().then(() => overTcp("127.0.0.1", "outside.test")));
    expect(await ask("absent.mesh")).toBe("NXDOMAIN");
  });
});

describe("other names", () => {
  test("are forwarded with Envoy down, keeping the truncation bit and carrying the retry over TCP", async () => {
    const { ask, overTcp, outside } = await startServer(NO_ENVOY);
    expect(await ask("big.test")).toBe(`NOERROR TC ${MANY[0]} ${MANY[1]}`);
    expect(await overTcp("127.0.0.1", "big.test")).toEqual([`NOERROR ${MANY.join(" ")}`]);
    expect(await ask("orders.mesh")).toBe("SERVFAIL");
    expect(outside.asked).toEqual(["UDP big.test", "TCP big.test"]);
  });

  test("go to the next resolver if one is silent or absent, and to that one first from then on", async () => {
    const [silent, working] = [await udpSocket(nextPort()), await startOutside()];
    let unanswered = 0;
    silent.on("message", () => unanswered++);
    const resolvers = [{ host: HOST, port: nextPort() }, { host: HOST, port: silent.address().port }, working];
    const { ask } = await startServer(NO_ENVOY, { resolvers });
    expect([await ask("outside.test"), await ask("absent.test"), unanswered]).toEqual([
      "NOERROR 198.51.100.200",
      "NXDOMAIN",
      1,
    ]);
  });

  test("are passed on once, even to a resolver that sends them back", async () => {
    const [mirror, working, port] = [await udpSocket(nextPort()), await startOutside(), await freePort()];
    let mirrored = 0;
    mirror.on("message", (message) => {
      if (dnsPacket.decode(message).type === "query")
        mirror.send(query("outside.test", "A", ++mirrored), port, "127.0.0.1");
    });
    const { ask } = await startServer(NO_ENVOY, {
      port,
      resolvers: [{ host: HOST, port: mirror.address().port }, working],
    });
    expect([await ask("outside.test"), mirrored]).toEqual(["NOERROR 198.51.100.200", 1]);
  });

  test("wait in limited numbers, beyond which they fail at once", async () => {
    const { ask, outside, port } = await startServer(NO_ENVOY);
    const socket = await udpSocket(0, "127.0.0.1");
    for (let batch = 1; batch <= 8; batch++) {
      for (let index = 0; index < 32; index++) socket.send(query(`silent-${batch}-${index}.test`), port, "127.0.0.1");
      await until(() => outside.asked.length === batch * 32);
    }
    expect([await ask("outside.test"), outside.asked.length]).toEqual(["SERVFAIL", 256]);
  });
});

test("equal queries wait in limited numbers too, and so do connections", async () => {
  const { ask, port, outside } = await startServer(NO_ENVOY);
  const socket = await udpSocket(0, "127.0.0.1");
  let [sent, answer] = [0, ""];
  for (; answer !== "SERVFAIL" && sent < 2000; answer = await ask("absent.test"))
    for (let index = 0; index < 32; index++) socket.send(query("silent.test", "A", ++sent), port, "127.0.0.1");
  expect([sent, outside.asked.filter((each) => each.includes("silent")).length]).toEqual([1024, 1]);

  const connections = Array.from({ length: 129 }, () =>
    net
      .connect(port, "127.0.0.1")
      .on("error", () => {})
      .resume(),
  );
  await until(() => connections.some(({ destroyed }) => destroyed));
  expect(connections.filter(({ destroyed }) => destroyed)).toHaveLength(1);
});

test("what is no query gets no answer, and stops nothing", async () => {
  const { raw, port, outside } = await startServer(NO_ENVOY);
  const whole = query("outside.test");
  const bad = [Buffer.alloc(0), Buffer.from("hello"), whole.subarray(0, 20), await raw(whole)];
  const socket = await udpSocket(0, "127.0.0.1");
  for (const message of bad) {
    socket.send(message, port, "127.0.0.1");
    expect(await askOverTcp(net.connect(port, "127.0.0.1"), message)).toEqual([]);
  }
  expect(dnsPacket.decode(await askOverUdp(socket, query("outside.test", "A", 42), port, "127.0.0.1")).id).toBe(42);
  expect(outside.asked).toHaveLength(2);
});

test("a port that is taken is logged once, and served when it comes free", async () => {
  const port = await freePort();
  const taken = net.createServer().listen(port, "127.0.0.1");
  await once(taken, "listening");
  const { ask, ensure, logs } = await startServer(NO_ENVOY, { port });
  await ensure();
  expect(logs).toMatchObject([{ level: "warn", reason: expect.stringContaining("EADDRINUSE") }]);
  await once(taken.close(), "close");
  await ensure();
  expect(await ask("absent.test")).toBe("NXDOMAIN");
});

test("resolv.conf is read as people save it", () => {
  const text =
    "\uFEFFnameserver 10.0.0.2 # ours\r\n; nameserver 10.0.0.3\r\ndomain old\r\n\tnameserver\tfe80::1%eth0\r\nnameserver bad\r\nsearch A.test. b.test";
  const { path } = folderWith({ odd: text, empty: "" });
  expect(readResolvConf(path("odd"))).toEqual({
    resolvers: ["10.0.0.2", "fe80::1%eth0"].map((host) => ({ host, port: 53 })),
    search: ["a.test", "b.test"],
  });
  for (const name of ["empty", "absent"])
    expect(readResolvConf(path(name))).toEqual({ resolvers: [{ host: "127.0.0.1", port: 53 }], search: [] });
});
