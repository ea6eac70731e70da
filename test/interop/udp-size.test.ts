// Loopback carries any datagram whole, so only a real link shows whether a large one gets through.
import { expect, test } from "vitest";
import { startCapturedMesh } from "../support/captured.ts";
import { balancedService, endpointSlice, loadBalancer } from "../support/kubernetes.ts";
import { describeWithNamespaces } from "../support/namespaces.ts";
import { udpCall, udpEcho } from "../support/probes.ts";
import { until } from "../support/wait.ts";

const text = "x".repeat(20_000);

describeWithNamespaces("an answer that is larger than the network's MTU", () => {
  test("comes back through a load balancer that an agent runs, in both families", async () => {
    const mesh = await startCapturedMesh([]);
    const host = await mesh.addHost("balancer");
    await udpEcho(mesh.hub, "dns", 5353);
    await mesh.apply(
      loadBalancer([host.address, host.address6]),
      balancedService("dns", ["5300/UDP"], { ipFamilies: ["IPv4", "IPv6"], ipFamilyPolicy: "RequireDualStack" }),
      endpointSlice("dns", ["5300/UDP:5353"], [{ address: mesh.hub.address }]),
    );
    await mesh.startAgent(host, "default.internal");
    for (const address of [host.address, host.address6]) {
      await until(async () => expect(await udpCall(mesh.hub, 5300, address)).toBe("dns:hi"));
      expect((await udpCall(mesh.hub, 5300, address, { text, waitMs: 5000 })).length).toBe(text.length + 4);
    }
  });

  test.for(["address", "address6"] as const)("comes back through a sidecar's inbound (%s)", async (family) => {
    const mesh = await startCapturedMesh([]);
    const host = await mesh.addHost("dns");
    await udpEcho(host, "dns", 5353, "::");
    const tags = { "kuma.io/service": "dns", "kuma.io/protocol": "udp" };
    const networking = { address: host[family], inbound: [{ port: 5300, servicePort: 5353, tags }] };
    await mesh.startAgent(host, { type: "Dataplane", name: "dns", networking });
    await until(async () => expect(await udpCall(mesh.hub, 5300, host[family])).toBe("dns:hi"));
    expect((await udpCall(mesh.hub, 5300, host[family], { text, waitMs: 5000 })).length).toBe(text.length + 4);
  });
});
