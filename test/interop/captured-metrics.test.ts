import { expect, test } from "vitest";
import { capturedDataplane, httpApp, httpCall, startCapturedMesh } from "../support/captured.ts";
import { meshMetric, prometheus } from "../support/metrics.ts";
import { describeWithNamespaces } from "../support/namespaces.ts";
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
});
