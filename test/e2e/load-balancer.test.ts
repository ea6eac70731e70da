import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { describeWithEnvoy, MODES } from "../support/envoy.ts";
import { balancedService, endpointSlice, loadBalancer, spillover } from "../support/kubernetes.ts";
import { HOST, nextPort, tally, tcpConnection, tcpSay } from "../support/network.ts";
import { startMesh } from "../support/plane.ts";
import { loopback, pod, udpFlow } from "../support/pods.ts";
import { caller, service } from "../support/resources.ts";
import { until } from "../support/wait.ts";

const VIP = loopback(200);
const POOL = loadBalancer([VIP]);
const who = (answer: string | undefined) => answer?.split(/[: ]/)[0] ?? "nobody";

async function pods(count: number, tcpPort: number, udpPort = tcpPort) {
  return Promise.all(
    Array.from({ length: count }, (_, index) => pod(`pod${index}`, loopback(index + 1), tcpPort, udpPort)),
  );
}

describeWithEnvoy.for(MODES)("a load balancer (%s)", (mode) => {
  test("goes TCP, mixed, TCP on one address and port while a connection keeps echoing", async () => {
    const [port, target] = [nextPort(), nextPort()];
    const [tcp, udp] = [`${port}/TCP:${target}`, `${port}/UDP:${target}`];
    const { proxy, apply, plane } = await startMesh(mode, [
      POOL,
      balancedService("dns", [tcp]),
      endpointSlice("dns", [tcp, udp], await pods(1, target)),
    ]);
    const envoy = await proxy("internal");
    const [open, flow] = [await tcpConnection(port, VIP), await udpFlow(VIP, port)];
    expect(await open.say("1")).toBe("pod0:1");

    expect(await apply(balancedService("dns", [tcp, udp]))).toMatchObject([{ code: "recreated" }]);
    expect(plane.mesh().backendProtocol("dns.apps")).toBe("L3");
    await until(async () => who(await flow("hi", 200)) === "pod0");
    expect(await flow(Buffer.alloc(9000))).toMatch(/^pod0 \d+ 9000$/);
    expect([await open.say("2"), await tcpSay(port, "new", VIP)]).toEqual(["pod0:2", "pod0:new"]);

    await apply(balancedService("dns", [tcp]));
    await until(async () => (await envoy.stat("^listener_manager.total_listeners_(active|draining)$")) === 1);
    expect(await flow("hi", 200)).toBeUndefined();
    expect(await open.say("3")).toBe("pod0:3");
    expect(await envoy.stat("^listener_manager.listener_modified$|^cluster_manager.cluster_modified$")).toBe(0);
  });

  test("goes UDP, mixed, UDP while a flow keeps its backend and its session", async () => {
    const [port, target] = [nextPort(), nextPort()];
    const [tcp, udp] = [`${port}/TCP:${target}`, `${port}/UDP:${target}`];
    const { proxy, apply } = await startMesh(mode, [
      POOL,
      balancedService("dns", [udp]),
      endpointSlice("dns", [tcp, udp], await pods(3, target)),
    ]);
    const envoy = await proxy("internal");
    const flow = await udpFlow(VIP, port);
    const first = await flow();
    expect(first).toMatch(/^pod\d \d+ 2$/);

    await apply(balancedService("dns", [udp, tcp]));
    await until(() => tcpSay(port, "hi", VIP));
    expect(await flow()).toBe(first);
    await apply(balancedService("dns", [udp]));
    await until(async () => (await envoy.stat("^listener_manager.total_listeners_(active|draining)$")) === 1);
    await expect(tcpSay(port, "hi", VIP)).rejects.toThrow("ECONNREFUSED");
    expect(await flow()).toBe(first);
  });

  test("ClientIP affinity picks one pod for both transports, whose target ports differ", async () => {
    const [port, tcpTarget, udpTarget] = [nextPort(), nextPort(), nextPort()];
    const ports = [`${port}/TCP:${tcpTarget}`, `${port}/UDP:${udpTarget}`];
    const { proxy, apply } = await startMesh(mode, [
      POOL,
      balancedService("game", ports),
      endpointSlice("game", ports, await pods(4, tcpTarget, udpTarget)),
    ]);
    const envoy = await proxy("internal");
    const reached = async (from: string) =>
      Object.keys({
        ...(await tally(4, async () => who(await tcpSay(port, "hi", VIP, from)))),
        ...(await tally(4, async () => who(await (await udpFlow(VIP, port, from))()))),
      });
    expect(await reached(loopback(100))).toHaveLength(4);

    await apply(balancedService("game", ports, { sessionAffinity: "ClientIP" }));
    await until(async () => (await reached(loopback(100))).length === 1);
    const chosen = new Set();
    for (let client = 101; client <= 116; client++) {
      const names = await reached(loopback(client));
      expect(names).toHaveLength(1);
      chosen.add(names[0]);
    }
    expect(chosen.size).toBeGreaterThan(1);
    expect(await envoy.stat("^listener_manager.listener_modified$")).toBe(0);
  });

  test("source ranges keep others out, on both transports", async () => {
    const [port, target] = [nextPort(), nextPort()];
    const ports = [`${port}/TCP:${target}`, `${port}/UDP:${target}`];
    const [backend] = await pods(1, target);
    const [inside, outside] = [loopback(101), loopback(120)];
    const ranged = (...loadBalancerSourceRanges: string[]) =>
      balancedService("private", ports, { loadBalancerSourceRanges });
    const { proxy, apply } = await startMesh(mode, [
      POOL,
      ranged(`${loopback(100)}/30`, `${inside}/32`, "fd00::/8"),
      endpointSlice("private", ports, [backend]),
    ]);
    await proxy("internal");
    await expect(tcpSay(port, "hi", VIP, outside)).rejects.toThrow("closed");
    const stranger = await udpFlow(VIP, port, outside);
    const unanswered = stranger("hi", 300);
    expect([who(await tcpSay(port, "hi", VIP, inside)), who(await (await udpFlow(VIP, port, inside))())]).toEqual([
      "pod0",
      "pod0",
    ]);
    expect(await unanswered).toBeUndefined();
    expect(backend.counts).toEqual({ tcp: 1, udp: 1 });

    const admitted = await tcpConnection(port, VIP, inside);
    await admitted.say("hi");
    await apply(ranged(`${outside}/32`));
    await until(() => admitted.socket.destroyed);
    await until(
      async () => who(await stranger("hi", 200)) === "pod0" && who(await tcpSay(port, "hi", VIP, outside)) === "pod0",
    );
    await expect(tcpSay(port, "hi", VIP, inside)).rejects.toThrow("closed");
  });

  test("a named target port differs by pod, and a terminating pod drains", async () => {
    const [port, oldTarget, newTarget] = [nextPort(), nextPort(), nextPort()];
    const [old, fresh] = [await pod("old", loopback(1), oldTarget), await pod("new", loopback(2), newTarget)];
    const oldSlice = (conditions = {}) =>
      endpointSlice("api", [`${port}/TCP:${oldTarget}`], [{ ...old, ...conditions }], "old");
    const newSlice = endpointSlice("api", [`${port}/TCP:${newTarget}`], [fresh], "new");
    const { proxy, apply, remove } = await startMesh(mode, [POOL, balancedService("api", [`${port}/TCP`]), oldSlice()]);
    await proxy("internal");
    const open = await tcpConnection(port, VIP);
    expect(await open.say("1")).toBe("old:1");
    const answers = () => tally(6, async () => who(await tcpSay(port, "hi", VIP)));
    await apply(newSlice);
    await until(async () => expect(await answers()).toEqual({ old: 3, new: 3 }));

    await apply(oldSlice({ ready: false, serving: true, terminating: true }));
    await until(async () => expect(await answers()).toEqual({ new: 6 }));
    expect(await open.say("2")).toBe("old:2");
    await remove({ type: "EndpointSlice", name: "api-new.apps" });
    await until(async () => expect(await answers()).toEqual({ old: 6 }));
  });

  test("Services on one port pass their addresses round, and a sidecar falls back to a pod that drains", async () => {
    const [port, target, out] = [nextPort(), nextPort(), nextPort()];
    const [ports, backends] = [[`${port}/TCP:${target}`], await pods(3, target)];
    const vips = backends.map((_, index) => loopback(200 + index));
    const shifted = (by: number) =>
      backends.map(({ name }, index) => balancedService(name, ports, { loadBalancerIP: vips[(index + by) % 3] }));
    const { proxy, apply } = await startMesh(mode, [
      POOL,
      ...shifted(0),
      ...backends.map((each) => endpointSlice(each.name, ports, [{ ...each, ready: false, terminating: true }])),
      caller("web", { [out]: { backendRef: service("pod0.apps", { port }) } }),
    ]);
    await Promise.all([proxy("internal"), proxy("web")]);
    const reached = () => Promise.all(vips.map(async (vip) => who(await tcpSay(port, "hi", vip))));
    expect([await reached(), who(await tcpSay(out))]).toEqual([["pod0", "pod1", "pod2"], "pod0"]);
    expect(await apply(...shifted(1))).toEqual([]);
    await until(async () => expect(await reached()).toEqual(["pod2", "pod0", "pod1"]));
  });

  test("serves IPv6, and both families at once", async ({ skip }) => {
    skip(!readFileSync("/proc/net/if_inet6", "utf8").includes(" lo"), "this machine has no IPv6 loopback");
    const [port, target] = [nextPort(), nextPort()];
    const ports = [`${port}/TCP:${target}`, `${port}/UDP:${target}`];
    const resources = [loadBalancer([VIP, "::1/128"]), endpointSlice("six", ports, [await pod("six", "::1", target)])];
    const { proxy } = await startMesh(mode, [
      ...resources,
      balancedService("six", ports, { ipFamilies: ["IPv6", "IPv4"] }),
    ]);
    await proxy("internal");
    for (const address of ["::1", VIP])
      expect([who(await tcpSay(port, "hi", address)), who(await (await udpFlow(address, port))())]).toEqual([
        "six",
        "six",
      ]);
  });

  test("sidecars carry UDP beside TCP, to a MeshService and to a Kubernetes Service", async () => {
    const [out, nativeOut, inbound, target] = [nextPort(), nextPort(), nextPort(), nextPort()];
    const [backend] = await pods(1, target);
    const both = ["tcp", "udp"];
    const nativePorts = [`53/TCP:${target}`, `53/UDP:${target}`];
    const { proxy } = await startMesh(mode, [
      {
        type: "Dataplane",
        name: "dns-1",
        networking: {
          address: HOST,
          inbound: both.map((protocol) => ({
            port: inbound,
            protocol,
            serviceAddress: backend.address,
            servicePort: target,
          })),
        },
      },
      {
        type: "MeshService",
        name: "dns",
        spec: {
          selector: { dataplaneRef: { name: "dns-1" } },
          ports: both.map((appProtocol) => ({ port: 53, targetPort: inbound, appProtocol })),
        },
      },
      balancedService("native", nativePorts, { type: "ClusterIP" }),
      endpointSlice("native", nativePorts, [backend]),
      caller("web", {
        [out]: { backendRef: service("dns", { port: 53 }) },
        [nativeOut]: { backendRef: service("native.apps", { port: 53 }) },
      }),
    ]);
    const [server] = await Promise.all([proxy("dns-1"), proxy("web")]);
    for (const port of [out, nativeOut])
      expect([who(await tcpSay(port)), who(await (await udpFlow(HOST, port))())]).toEqual(["pod0", "pod0"]);
    expect(await server.stat("^udp.self_inbound.*downstream_sess_total$")).toBe(1);
  });
});

describeWithEnvoy.for(MODES.flatMap((mode) => ["load balancer", "sidecar"].map((role) => [role, mode] as const)))(
  "zonal affinity for a %s (%s)",
  ([role, mode]) => {
    test("stays local down to the ratio, spills below it, comes back, and cuts no connection", async () => {
      const [port, target] = [nextPort(), nextPort()];
      const ports = [`${port}/TCP:${target}`, `${port}/UDP:${target}`];
      const zones = ["a", "a", "a", "a", "b", "c"];
      const backends = await pods(zones.length, target);
      const slice = (down: number) =>
        endpointSlice(
          "api",
          ports,
          backends.map(({ address }, index) => ({ address, zone: zones[index], ready: index >= down })),
        );
      const preferring = (annotations: object) =>
        balancedService("api", ports, { trafficDistribution: "PreferSameZone" }, annotations);
      const spilling = preferring(spillover("SpillCrossZone", 0.75));
      const web = caller("web", { [port]: { address: VIP, backendRef: service("api.apps", { port }) } });
      const { proxy, apply } = await startMesh(mode, [POOL, web, spilling, slice(0)]);
      const name = role === "sidecar" ? "web" : "internal";
      const envoy = await proxy(name, { zone: "a" });

      /** Counted at the backends. 60 divides evenly between any number of them. */
      const expectByZone = (expected: object) =>
        until(async () => {
          const before = backends.map(({ counts }) => counts.tcp);
          await tally(60, () => tcpSay(port, "hi", VIP).catch(() => "closed"));
          const byZone = {};
          for (const [index, { counts }] of backends.entries())
            if (counts.tcp > before[index])
              byZone[zones[index]] = (byZone[zones[index]] ?? 0) + counts.tcp - before[index];
          expect(byZone).toEqual(expected);
        });
      await expectByZone({ a: 60 });
      const open = await Promise.all([0, 1, 2, 3].map(() => tcpConnection(port, VIP)));
      const pinned = await Promise.all(open.map(({ say }) => say("hi")));

      await apply(slice(1));
      await expectByZone({ a: 60 });
      await apply(slice(2));
      await expectByZone({ a: 30, b: 15, c: 15 });
      // A flow that starts in another zone during a spill outlives the spill.
      const flows = await Promise.all([0, 1, 2, 3].map(() => udpFlow(VIP, port)));
      const sessions = await Promise.all(flows.map((flow) => flow()));
      await apply(slice(0));
      await expectByZone({ a: 60 });
      if (role !== "sidecar") expect(await Promise.all(flows.map((flow) => flow()))).toEqual(sessions);

      await apply(balancedService("api", ports));
      await expectByZone({ a: 40, b: 10, c: 10 });
      await apply(preferring(spillover("StayWithinZone")), slice(3));
      await expectByZone({ a: 60 });
      await apply(slice(4));
      await expectByZone(role === "sidecar" ? {} : { a: 60 });
      await apply(spilling, slice(0));
      await expectByZone({ a: 60 });

      expect(await Promise.all(open.map(({ say }) => say("hi")))).toEqual(pinned);
      expect(await envoy.stat("^listener_manager.listener_modified$|^cluster_manager.cluster_modified$")).toBe(0);
      await envoy.stop();
      await proxy(name, { zone: "no-endpoints-here" });
      await expectByZone({ a: 40, b: 10, c: 10 });
    });
  },
);
