// What gets in and out of a captured workload, with real Envoys and agents in network namespaces.
import net from "node:net";
import { expect, test } from "vitest";
import { capturedDataplane, httpApp, httpCall, startCapturedMesh } from "../support/captured.ts";
import { describeWithNamespaces, type Host } from "../support/namespaces.ts";
import { say, tcpCall, tcpEcho, udpCall, udpEcho } from "../support/probes.ts";
import { policy, service } from "../support/resources.ts";
import { ALLOW_ALL, mtlsMesh, permission } from "../support/tls.ts";
import { until } from "../support/wait.ts";

const tagged = (name: string, port: number, protocol: string, fields = {}) => ({
  port,
  tags: { "kuma.io/service": name, "kuma.io/protocol": protocol },
  ...fields,
});
const meshTls = (mode: string, targetRef: object = { kind: "Mesh" }) =>
  policy("MeshTLS", "mode", { targetRef, rules: [{ default: { mode } }] });
const bothFamilies = (from: Host, port: number, to: Host, call: typeof httpCall = tcpCall) =>
  Promise.all([to.address, to.address6].map((address) => call(from, port, address)));
const CLOSED = ["closed", "closed"];

describeWithNamespaces("a captured workload", () => {
  test.for(["address", "address6"] as const)(
    "is reached at its own %s and port, by the mesh and by itself, and by no outsider",
    async (family) => {
      const mesh = await startCapturedMesh([mtlsMesh(), ALLOW_ALL]);
      const [web, shop] = [await mesh.addHost("web"), await mesh.addHost("shop")];
      const requests = await httpApp(shop, 8080);
      await Promise.all([tcpEcho(shop, "debug", 6060), tcpEcho(web, "debug", 6060), tcpEcho(shop, "moved", 7001)]);
      const datagrams = await udpEcho(shop, "stats", 8125, "::");
      const inbound = [
        tagged("shop", 8080, "http", { serviceProbe: { interval: "0.2s", tcp: {} } }),
        tagged("moved", 7000, "tcp", { servicePort: 7001 }),
        tagged("stats", 8125, "udp"),
      ];
      const [, agent] = await Promise.all([
        // The agent's word stands in for the ports.
        mesh.join(web, { ...capturedDataplane(web), networking: { address: web[family], transparentProxying: {} } }),
        mesh.join(shop, capturedDataplane(shop, { address: shop[family], inbound })),
      ]);

      await until(async () => (await httpCall(web, 80, mesh.addressOf("shop"))) === "shop");
      await until(async () => (await tcpCall(web, 80, mesh.addressOf("moved"))) === "moved:hi");
      await until(async () => (await httpCall(shop, 80, mesh.addressOf("shop"))) === "shop");
      const [first, last] = [requests[0], requests.at(-1)!];
      expect(first.headers["x-forwarded-client-cert"]).toContain("URI=spiffe://default/web");
      expect(last.headers["x-forwarded-client-cert"]).toContain("URI=spiffe://default/shop");
      expect(first.socket.remoteAddress).toBe(family === "address" ? "::ffff:127.0.0.6" : "::6");

      // Listed ports, the workload's port behind one, unlisted ones, and a workload with no inbounds.
      for (const port of [8080, 7000, 7001, 6060])
        expect(await bothFamilies(mesh.hub, port, shop, httpCall)).toEqual(CLOSED);
      expect(await bothFamilies(mesh.hub, 6060, web)).toEqual(CLOSED);
      for (const to of [shop.address, shop.address6]) expect(await udpCall(mesh.hub, 8125, to)).toBe("closed");
      expect(datagrams.received).toEqual([]);

      // Envoy itself always accepts, so a probe that came back to it would never fail.
      const ready = () => mesh.plane.mesh().endpoints("gone")[0]?.ready;
      agent.kill();
      await agent.ended;
      const probed = [tagged("gone", 9000, "tcp", { serviceProbe: { interval: "0.2s", tcp: {} } })];
      const app = await tcpEcho(shop, "gone", 9000, shop[family]);
      await mesh.startAgent(shop, capturedDataplane(shop, { address: shop[family], inbound: probed }));
      await until(() => ready() === true);
      app.close();
      await until(() => ready() === false);
    },
  );

  test("lets plaintext through to unlisted ports only while all of it is permissive and every guard is valid", async () => {
    const mesh = await startCapturedMesh([mtlsMesh(), ALLOW_ALL, meshTls("Permissive")]);
    const [{ hub }, shop] = [mesh, await mesh.addHost("shop")];
    await Promise.all([tcpEcho(shop, "shop", 8080), tcpEcho(shop, "debug", 6060), udpEcho(shop, "debug", 6060)]);
    await mesh.join(shop, capturedDataplane(shop, { inbound: [tagged("shop", 8080, "tcp", { name: "main" })] }));
    const calls = async () => [await bothFamilies(hub, 8080, shop), await bothFamilies(hub, 6060, shop)];

    // The listed port has its listener, and so its policies, at one address only.
    const open = [["shop:hi", "closed"], Array(2).fill("debug:hi")];
    await until(async () => expect(await calls()).toEqual(open));
    expect(await udpCall(hub, 6060, shop.address)).toBe("closed");

    const broken = permission("typo", [{ kind: "Mesh" }, "Alow"]);
    await mesh.plane.apply([broken]);
    await until(async () => expect(await calls()).toEqual([CLOSED, CLOSED]));
    await mesh.remove(broken);
    await until(async () => expect(await calls()).toEqual(open));

    await mesh.apply(meshTls("Permissive", { kind: "Dataplane", name: "shop", sectionName: "main" }));
    await until(async () => expect(await calls()).toEqual([["shop:hi", "closed"], CLOSED]));
  });

  test("keeps a port that the app has only on loopback to itself, even with no mutual TLS", async () => {
    const mesh = await startCapturedMesh([]);
    const [{ hub }, shop] = [mesh, await mesh.addHost("shop")];
    await Promise.all([tcpEcho(shop, "listed", 8080, "127.0.0.1"), tcpEcho(shop, "private", 6060, "127.0.0.1")]);
    await tcpEcho(shop, "public", 6061);
    await mesh.join(shop, capturedDataplane(shop, { inbound: [tagged("shop", 8080, "tcp")] }));
    expect(await tcpCall(hub, 6061, shop.address)).toBe("public:hi");
    for (const port of [8080, 6060, 9901]) expect(await tcpCall(hub, port, shop.address)).toBe("closed");

    // The hub gives up its own loopback range, and routes it through the workload.
    for (const host of [hub, shop]) await host.sh("echo 1 > /proc/sys/net/ipv4/conf/eth0/route_localnet");
    await hub.sh(`ip address flush dev lo; ip route add 127.0.0.1 via ${shop.address}`);
    expect(await tcpCall(hub, 6060, "127.0.0.1", { timeout: 500 })).toBe("closed");
    await shop.meshloom("transparent-proxy", "uninstall");
    expect(await tcpCall(hub, 6060, "127.0.0.1")).toBe("private:hi");
  });

  test("lends its identity to no neighbour that routes through it, or calls an explicit outbound", async () => {
    const mesh = await startCapturedMesh([mtlsMesh(), permission("web", [service("web"), "Allow"])]);
    const [{ hub }, web, vault] = [mesh, await mesh.addHost("web"), await mesh.addHost("vault")];
    const requests = await httpApp(vault, 8080);
    const listed = ["127.0.0.1", "0.0.0.0", web.address, "198.51.100.9"];
    const outbound = listed.map((address, index) => ({
      address,
      port: 7000 + index,
      tags: { "kuma.io/service": "vault" },
    }));
    await Promise.all([
      mesh.join(web, capturedDataplane(web, { outbound })),
      mesh.join(vault, capturedDataplane(vault, { inbound: [tagged("vault", 8080, "http")] })),
    ]);
    const virtualIp = mesh.addressOf("vault");
    await web.sh(`ip route add default via ${hub.address}; echo 1 > /proc/sys/net/ipv4/ip_forward`);
    await until(async () => (await httpCall(web, 80, virtualIp)) === "vault");
    for (const [index, address] of listed.entries())
      expect(await httpCall(web, 7000 + index, index === 1 ? "127.0.0.1" : address), address).toBe("vault");

    requests.length = 0;
    await hub.sh(`ip route add 240.0.0.0/6 via ${web.address}; ip route add 198.51.100.9 via ${web.address}`);
    const attempts = [
      [80, virtualIp],
      [7001, web.address],
      [7002, web.address],
      [7003, "198.51.100.9"],
    ] as const;
    const text = "GET / HTTP/1.1\r\nhost: vault\r\n\r\n";
    for (const [port, to] of attempts) {
      const socket = await hub.connect(port, to, { timeout: 500 }).catch(() => undefined);
      expect(socket ? await say(socket, text) : "closed", `${to}:${port}`).toBe("closed");
    }
    expect(requests).toEqual([]);
  });

  test("passes no connection through twice: to a capture port, an undeclared port or an unserved virtual IP", async () => {
    const mesh = await startCapturedMesh([]);
    const [{ hub }, shop] = [mesh, await mesh.addHost("shop")];
    await tcpEcho(shop, "shop", 8080);
    const agent = await mesh.join(shop, capturedDataplane(shop, { inbound: [tagged("shop", 8080, "tcp")] }));
    const accepted = () => agent.stat("^listener\\..*_1500[16]\\.downstream_cx_total$");
    const calls = [15_001, 15_006].flatMap((port) => [
      ...[shop.address, shop.address6].map((to) => [hub, port, to] as const),
      ...[shop.address, shop.address6, "127.0.0.1", "::1", hub.address].map((to) => [shop, port, to] as const),
    ]);
    calls.push([hub, 7777, shop.address], [shop, 8080, mesh.addressOf("shop")], [shop, 8080, "243.1.2.3"]);
    for (const [from, port, to] of calls) expect(await tcpCall(from, port, to), `${to}:${port}`).toBe("closed");
    expect(await accepted()).toBeGreaterThan(0);
    expect(await accepted()).toBeLessThanOrEqual(calls.length);

    // Nor does Envoy loop without the rules, on a machine that tracks connections for other reasons.
    await shop.meshloom("transparent-proxy", "uninstall");
    await shop.sh(
      "nft 'add table inet other; add chain inet other in { type nat hook prerouting priority 0; }; add rule inet other in ct state new'",
    );
    const before = await accepted();
    expect([await tcpCall(hub, 15_006, shop.address), await tcpCall(shop, 15_001, "127.0.0.1")]).toEqual(CLOSED);
    expect((await accepted()) - before).toBe(2);
  });

  test("is closed in both directions while its Envoy is down", async () => {
    const mesh = await startCapturedMesh([]);
    const [{ hub }, shop] = [mesh, await mesh.addHost("shop")];
    await Promise.all([tcpEcho(shop, "shop", 8080), udpEcho(shop, "shop", 8080), tcpEcho(hub, "hub", 80)]);
    const inbound = [tagged("shop", 8080, "tcp"), tagged("shop", 8080, "udp")];
    const agent = await mesh.join(shop, capturedDataplane(shop, { inbound }));
    const calls = () =>
      Promise.all([tcpCall(hub, 8080, shop.address), udpCall(hub, 8080, shop.address), tcpCall(shop, 80, hub.address)]);
    await until(async () => expect(await calls()).toEqual(["shop:hi", "shop:hi", "hub:hi"]));
    agent.kill("SIGKILL");
    await until(async () => expect(await calls()).toEqual(Array(3).fill("closed")));
  });

  test("has listeners that Envoy accepts with two inbounds on one port, with none, and with nothing let through", async () => {
    const mesh = await startCapturedMesh([
      { type: "Mesh", name: "default", networking: { outbound: { passthrough: false } } },
    ]);
    const [{ hub }, shop] = [mesh, await mesh.addHost("shop")];
    await tcpEcho(shop, "shop", 8080);
    await mesh.apply(capturedDataplane(shop, { inbound: [tagged("shop", 8080, "tcp"), tagged("till", 8080, "tcp")] }));
    const agent = await mesh.join(shop, "default.shop");
    expect(await tcpCall(hub, 8080, shop.address)).toBe("shop:hi");
    await mesh.apply(mtlsMesh(), capturedDataplane(shop));
    await until(async () => (await httpCall(hub, 8080, shop.address)) === "closed");
    expect(await agent.stat("update_rejected$")).toBe(0);
  });

  test("can stop being captured, and start again, while its Envoy runs", async () => {
    const mesh = await startCapturedMesh([]);
    const [{ hub }, shop] = [mesh, await mesh.addHost("shop")];
    await Promise.all([tcpEcho(shop, "moved", 8081), tcpEcho(shop, "local", 8080, "127.0.0.1")]);
    const captured = capturedDataplane(shop, {
      inbound: [tagged("shop", 8080, "tcp", { serviceAddress: "127.0.0.1" })],
    });
    const explicit = {
      ...captured,
      networking: { address: shop.address, inbound: [tagged("shop", 8080, "tcp", { servicePort: 8081 })] },
    };
    await mesh.apply(captured);
    await mesh.join(shop, "default.shop");
    for (const [dataplane, action, answer] of [
      [explicit, "uninstall", "moved:hi"],
      [captured, "install", "local:hi"],
    ] as const) {
      await shop.meshloom("transparent-proxy", action);
      await mesh.apply(dataplane);
      await until(async () => (await tcpCall(hub, 8080, shop.address)) === answer);
    }
  });

  test("works where IPv6 is turned off", async () => {
    const mesh = await startCapturedMesh([]);
    const shop = await mesh.addHost("shop");
    await shop.sh("echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6");
    await tcpEcho(shop, "shop", 8080, "0.0.0.0");
    await mesh.join(shop, capturedDataplane(shop, { inbound: [tagged("shop", 8080, "tcp")] }));
    await until(async () => (await tcpCall(shop, 80, "shop.mesh")) === "shop:hi");
    expect(await shop.meshloom("transparent-proxy", "uninstall")).toMatchObject({ status: 0 });
  });

  test.for(["prerouting", "output"])(
    "keeps an upload going past segments that conntrack calls invalid (%s)",
    async (hook) => {
      const mesh = await startCapturedMesh([]);
      const shop = await mesh.addHost("shop");
      const [from, to] = hook === "output" ? [shop, mesh.hub] : [mesh.hub, shop];
      let received = 0;
      await to.listen(
        net.createServer((socket) => socket.on("data", (data) => (received += data.length))),
        8080,
      );
      await mesh.join(shop, capturedDataplane(shop, { inbound: [tagged("shop", 8080, "tcp")] }));
      const socket = await from.connect(8080, to.address);
      // Some segments are looked up in a zone that does not know the connection.
      await shop.sh("echo 0 > /proc/sys/net/netfilter/nf_conntrack_tcp_loose");
      await shop.sh(`nft 'add table inet test; add chain inet test early { type filter hook ${hook} priority -310; }
      add rule inet test early ip saddr ${from.address} tcp sport ${socket.localPort} numgen inc mod 20 0 ct zone set 9'`);
      socket.resume().write(Buffer.alloc(2 ** 22));
      await until(() => received === 2 ** 22 || socket.destroyed);
      expect(received).toBe(2 ** 22);
    },
  );
});
