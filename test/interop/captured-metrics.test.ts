import { expect, test } from "vitest";
import { capturedDataplane, httpApp, httpCall, startCapturedMesh } from "../support/captured.ts";
import { peakMemoryOf } from "../support/memory.ts";
import { meshMetric, prometheus } from "../support/metrics.ts";
import { describeWithNamespaces, forkedBy } from "../support/namespaces.ts";
import { endpoint } from "../support/resources.ts";
import { mtlsMesh } from "../support/tls.ts";

describeWithNamespaces("with traffic captured and mutual TLS strict", () => {
  test.for(["address", "address6"] as const)(
    "the metrics port is open at %s, and the app's stay closed",
    async (field) => {
      const applications = [{ port: 8080 }, { port: 9100 }];
      const mesh = await startCapturedMesh([mtlsMesh(), meshMetric({ applications, backends: [prometheus(5670)] })]);
      const web = await mesh.addHost("web");
      for (const { port } of applications) await httpApp(web, port, "::", (_, response) => response.end(`own ${port}`));
      const inbound = [{ port: 8080, tags: { "kuma.io/service": "web", "kuma.io/protocol": "http" } }];
      await mesh.join(web, capturedDataplane(web, { address: web[field], inbound }));

      const call = (port: number) => httpCall(mesh.hub, port, web[field], { path: "/metrics" });
      expect(String(await call(5670)).match(/(?<=^own\{.*\} )\d+/gm)).toEqual(["8080", "9100"]);
      expect([await call(8080), await call(9100)]).toEqual(["closed", "closed"]);
    },
  );

  test("the agent stays under 70 MB while it serves both the names of 300 services and their metrics", async () => {
    const services = Array.from({ length: 300 }, (_, id) => endpoint(`svc-${id}-1`, `svc-${id}`, "http", 8080));
    const sidecar = { includeUnused: true, profiles: { appendProfiles: [{ name: "All" }] } };
    const mesh = await startCapturedMesh([
      mtlsMesh(),
      ...services,
      meshMetric({ sidecar, backends: [prometheus(5670)] }),
    ]);
    const web = await mesh.addHost("web");
    const agent = await mesh.join(web);
    for (let round = 0; round < 5; round++) {
      expect((await web.run("getent", "hosts", `svc-${round}.mesh`)).stdout).toContain(mesh.addressOf(`svc-${round}`));
      expect(await httpCall(mesh.hub, 5670, web.address, { path: "/metrics" })).toContain("svc-299");
    }
    const peak = peakMemoryOf(forkedBy(agent.child.pid));
    console.log(`the agent's peak was ${(peak / 1e6).toFixed(1)} MB`);
    expect(peak).toSatisfy((bytes) => bytes > 30e6 && bytes < 70e6);
  });
});
