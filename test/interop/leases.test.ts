// Leases where the network is at fault, with real Envoys.
import { once } from "node:events";
import net from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { envoyBootstrap, requiredHostAndPort } from "../../pkg/envoy/bootstrap.ts";
import { memoryStore } from "../../pkg/sources/stores/store.ts";
import { describeWithEnvoy } from "../support/envoy.ts";
import { describeWithNamespaces, MESHLOOM, startNetwork } from "../support/namespaces.ts";
import { get, HOST, httpBackend, nextPort } from "../support/network.ts";
import { startMesh } from "../support/plane.ts";
import { instance, readyPorts } from "../support/registering.ts";
import { caller, NO_RETRIES } from "../support/resources.ts";
import { until } from "../support/wait.ts";

const registration = { deregisterAfterSeconds: 0.5 };

describeWithEnvoy("a control plane", () => {
  test("that is cut off from its proxies fails no call, before or after they are back", async () => {
    const [port, app, relayPort] = [nextPort(), await httpBackend("one"), nextPort()];
    const { xds, proxy, plane } = await startMesh("delta", [NO_RETRIES, caller("web", { [port]: "orders" })], {
      registration,
    });
    const sockets = new Set<net.Socket>();
    let [isCut, attempts] = [false, 0];
    const relay = net.createServer((socket) => {
      attempts += Number(isCut);
      if (isCut) return void socket.destroy();
      const server = net.connect(requiredHostAndPort(xds));
      for (const each of [socket, server]) sockets.add(each.on("error", () => {}));
      socket.pipe(server).pipe(socket);
    });
    await once(relay.listen(relayPort, HOST), "listening");
    onTestFinished(() => void relay.close());
    const through = { xds: `${HOST}:${relayPort}`, health: true };
    const dataplane = instance("one", "orders", nextPort(), app.port);
    await Promise.all([proxy("web", through), proxy("one", { ...through, dataplane })]);
    await until(async () => (await get(port)).status === 200);

    const statuses = new Set<number>();
    const callUntil = (isDone: () => boolean) => until(async () => statuses.add((await get(port)).status) && isDone());
    isCut = true;
    for (const socket of sockets) socket.destroy();
    await callUntil(() => attempts > 20);
    expect(readyPorts(plane, "orders")).toHaveLength(1);
    isCut = false;
    await callUntil(() => plane.proxies().filter(({ state }) => state === "synced").length === 2);
    expect([...statuses]).toEqual([200]);
  });

  test("writes nothing while a proxy only repeats its health report", async () => {
    const [app, inner, written] = [await httpBackend("one"), memoryStore(), [] as string[]];
    const write = (changes: any) =>
      inner.write(changes).then(() => void written.push(...changes.map(({ key }: any) => key)));
    const { proxy, plane } = await startMesh("delta", [], { store: { ...inner, write } });
    const dataplane = instance("one", "orders", nextPort(), app.port, { serviceProbe: { tcp: {} } });
    const envoy = await proxy("one", { health: true, dataplane });
    await until(() => readyPorts(plane, "orders").length === 1);
    const reports = async (more: number) => {
      const wanted = (await envoy.stat("^hds_delegate.responses$")) + more;
      await until(async () => (await envoy.stat("^hds_delegate.responses$")) >= wanted);
    };
    await reports(1);
    const before = [written.length, plane.revision];
    expect(written).toContain("Registration/default.one");
    await reports(4);
    expect([written.length, plane.revision]).toEqual(before);
  });

  test("keeps a permissive service on TLS while a new instance joins it", async () => {
    const [port, app] = [nextPort(), await httpBackend("app")];
    const mtls = { enabledBackend: "ca", backends: [{ name: "ca", type: "builtin", mode: "PERMISSIVE" }] };
    const { proxy, plane } = await startMesh("delta", [{ ...NO_RETRIES, mtls }, caller("web", { [port]: "orders" })]);
    const join = (name: string) =>
      proxy(name, { health: true, dataplane: instance(name, "orders", nextPort(), app.port) });
    await Promise.all([proxy("web"), join("one")]);
    await until(() => readyPorts(plane, "orders").length === 1);
    const seen = new Set();
    plane.on("revision", () => seen.add(plane.mesh().tls("orders")?.ready));
    await join("two");
    await until(() => readyPorts(plane, "orders").length === 2);
    expect([...seen]).toEqual([true]);
  });
});

describeWithNamespaces("a host that falls silent", () => {
  test(
    "loses its endpoint where the service has another, and keeps it where there is none",
    { timeout: 120_000 },
    async () => {
      const network = await startNetwork();
      const [{ hub }, far] = [network, await network.addHost("far")];
      const plane = hub.daemon([
        ...MESHLOOM,
        "run",
        "--insecure",
        "--xds",
        `${hub.address}:5678`,
        "--deregister-after",
        "1",
      ]);
      await until(() => plane.log().includes("serving xDS"));
      for (const [host, name, service, port] of [
        [hub, "near", "orders", 9000],
        [far, "far", "orders", 9000],
        [far, "only", "payments", 9001],
      ] as const) {
        const dataplane = instance(name, service, port, 80);
        dataplane.networking.address = host.address;
        const bootstrap = envoyBootstrap({
          id: `default.${name}`,
          xds: `${hub.address}:5678`,
          dataplane,
          health: true,
        });
        host.daemon([
          host.envoyPath,
          "--concurrency",
          "1",
          "--disable-hot-restart",
          "--config-yaml",
          JSON.stringify(bootstrap),
        ]);
      }
      const ready = async () =>
        JSON.parse((await hub.meshloom("services", "--api", "127.0.0.1:5681", "--json")).stdout).services.map(
          (each: any) => each.ready,
        );
      await until(async () => expect(await ready()).toEqual([2, 1]));
      await far.sh(
        "nft add table inet silent; nft add chain inet silent out '{ type filter hook output priority 0; policy drop; }'",
      );
      await until(
        async () =>
          (await hub.meshloom("status")).stdout.includes("default.only is offline") &&
          plane.log().includes("proxy deregistered"),
        60_000,
      );
      await until(async () => expect(await ready()).toEqual([1, 1]));
      await far.sh("nft delete table inet silent");
      await until(async () => expect(await ready()).toEqual([2, 1]), 60_000);
      expect(plane.log().match(/proxy deregistered/g)).toHaveLength(1);
    },
  );
});
