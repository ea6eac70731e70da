// UDP by virtual IP, between captured workloads.
import { expect, test } from "vitest";
import { capturedDataplane, startCapturedMesh } from "../support/captured.ts";
import { describeWithNamespaces } from "../support/namespaces.ts";
import { say, tcpCall, tcpEcho, udpCall, udpEcho } from "../support/probes.ts";
import { policy } from "../support/resources.ts";
import { ALLOW_ALL, mtlsMesh } from "../support/tls.ts";
import { until } from "../support/wait.ts";

const ZONE = "topology.kubernetes.io/zone";
const inbound = [
  { name: "stream", port: 53, protocol: "tcp" },
  { name: "datagram", port: 53, protocol: "udp" },
];
const resolver = policy("MeshService", "resolver", {
  selector: { dataplaneLabels: { matchLabels: { serves: "names" } } },
  trafficDistribution: "PreferSameZone",
  ports: [
    { port: 53, targetPort: "stream", name: "stream", appProtocol: "tcp" },
    { port: 53, targetPort: "datagram", name: "datagram", appProtocol: "udp" },
  ],
});
const plainDatagrams = policy("MeshTLS", "datagrams", {
  targetRef: { kind: "Dataplane", labels: { serves: "names" }, sectionName: "datagram" },
  rules: [{ default: { mode: "Permissive" } }],
});

describeWithNamespaces("a service with TCP and UDP on one port", () => {
  test.for(["address", "address6"] as const)(
    "is reached over both in the caller's zone, while workloads have that port themselves (%s)",
    async (family) => {
      const mesh = await startCapturedMesh([mtlsMesh(), ALLOW_ALL, resolver, plainDatagrams]);
      const [web, near, far] = [await mesh.addHost("web"), await mesh.addHost("near"), await mesh.addHost("far")];
      // Each takes the port on every address: one before its proxy starts, and the others after.
      await udpEcho(near, "near", 53, "::");
      const server = (host, zone) =>
        capturedDataplane(host, { address: host[family], inbound }, { serves: "names", [ZONE]: zone });
      const [caller, nearAgent] = await Promise.all([
        mesh.join(web, capturedDataplane(web, {}, { [ZONE]: "a" }), ["--concurrency", "3"]),
        mesh.join(near, server(near, "a"), ["--concurrency", "3"]),
        mesh.join(far, server(far, "b")),
      ]);
      await Promise.all([tcpEcho(near, "near", 53), tcpEcho(far, "far", 53), udpEcho(far, "far", 53, "::")]);
      const own = await Promise.all([53, 54].map((port) => udpEcho(web, "web", port)));

      const address = mesh.addressOf("resolver");
      const calls = (from) => Promise.all([tcpCall(from, 53, address), udpCall(from, 53, address)]);
      await until(async () => expect(await calls(far)).toEqual(["far:hi", "far:hi"]));
      await until(async () => expect(await calls(web)).toEqual(["near:hi", "near:hi"]));
      for (let count = 0; count < 10; count++) expect(await calls(web)).toEqual(["near:hi", "near:hi"]);
      const large = "x".repeat(20_000);
      expect(await udpCall(web, 53, address, { text: large, waitMs: 5000 })).toBe(`near:${large}`);

      // A port that the service lacks leads nowhere, though the caller has a socket on it.
      expect([await udpCall(web, 54, address), await udpCall(web, 53, "243.0.0.1")]).toEqual(["closed", "closed"]);
      expect(own.flatMap(({ received }) => received)).toEqual([]);

      // Another UDP service comes and goes.
      const [kept, before] = [await web.connect(53, address), await caller.listenerTimes()];
      const tags = { "kuma.io/service": "stats", "kuma.io/protocol": "udp" };
      const stats = {
        type: "Dataplane",
        name: "stats",
        networking: { address: mesh.hub.address, inbound: [{ port: 8125, tags }] },
      };
      await udpEcho(mesh.hub, "stats", 8125);
      await mesh.apply(stats);
      await until(async () => (await udpCall(web, 80, mesh.addressOf("stats"))) === "stats:hi");
      await mesh.remove(stats);
      expect(await say(kept)).toBe("near:hi");
      expect(await caller.listenerTimes()).toMatchObject(before);

      nearAgent.kill();
      await until(async () => expect(await calls(web)).toEqual(["far:hi", "far:hi"]));
    },
  );
});
