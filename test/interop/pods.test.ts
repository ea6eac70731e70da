// Pods of a real API server, read with the roles that we print, and real sidecars at their addresses.
import { expect, onTestFinished, test } from "vitest";
import { kindsWith } from "../../pkg/control-plane/internals.ts";
import { clusterManifests } from "../../pkg/sources/kubernetes/manifests.ts";
import { httpApp, httpCall, startCapturedMesh } from "../support/captured.ts";
import { injectedPod, meshedNamespace, podService, podSlice } from "../support/cluster.ts";
import { describeWithNamespaces, type Host } from "../support/namespaces.ts";
import { mtlsMesh, permission } from "../support/tls.ts";
import { until } from "../support/wait.ts";
import { KUBERNETES, startCluster } from "./kubernetes-cluster.ts";

const CLUSTER_IP = "198.51.100.80";
const UNTIL_DELETED = { finalizers: ["example.com/kubelet"] };

KUBERNETES.announceIfMissing();

describeWithNamespaces("Pods", () => {
  test.runIf(KUBERNETES.available)(
    "are called under mutual TLS, beside a Pod with no sidecar, until they terminate",
    async () => {
      const cluster = await startCluster();
      onTestFinished(() => cluster.close());
      await cluster.apply(...clusterManifests(kindsWith({}), "kuma-system"), meshedNamespace());
      const { kubeconfig } = await cluster.access("kuma-system", "meshloom");
      const fromCart = permission("cart", [{ kind: "MeshService", name: "cart_shop_svc" }, "Allow"]);
      const mesh = await startCapturedMesh([mtlsMesh(), fromCart], { kubernetes: { kubeconfig } });
      const [cart, web, bare] = [await mesh.addHost("cart"), await mesh.addHost("web-1"), await mesh.addHost("web-2")];
      const podOf = ({ name, address }: Host) =>
        injectedPod(name, address, { metadata: { uid: undefined, ...UNTIL_DELETED } });

      const headless = podService("members", "None", {
        selector: { app: "web" },
        ports: [{ name: "http", port: 8080, appProtocol: "http" }],
      });
      await cluster.apply(podService("web", CLUSTER_IP), headless, podSlice("members", [[web.name, web.address]]));
      for (const host of [cart, web]) {
        const { status, ...pod } = podOf(host);
        await cluster.apply(pod);
        await cluster.setStatus(pod, status);
        await host.sh("ip route add default dev eth0");
      }
      for (const host of [web, bare]) await httpApp(host, 8080);
      const [caller] = await Promise.all([cart, web].map((host) => mesh.join(host, `default.${host.name}.shop`)));
      const answers = async () => {
        const seen = new Set<string | number>();
        for (let call = 0; call < 6; call++) seen.add(await httpCall(cart, 80, CLUSTER_IP));
        return [...seen].map(String).toSorted().join();
      };

      expect([await answers(), await httpCall(cart, 8080, web.address)]).toEqual(["web-1", "web-1"]);
      expect(await caller.stat("shop_web_http.upstream_cx_http2_total")).toBe(1);
      expect([await httpCall(bare, 8080, web.address), await httpCall(web, 80, CLUSTER_IP)]).toEqual(["closed", 403]);

      await cluster.apply(
        podSlice(
          "web",
          [web, bare].map(({ name, address }) => [name, address]),
        ),
      );
      await until(async () => (await answers()) === "web-1,web-2");
      await cluster.remove(podOf(web));
      await until(async () => (await answers()) === "web-2");
      // The API server's own Service is called in plaintext too, but no sidecar is expected in its namespace.
      expect(mesh.plane.diagnostics()).toEqual([]);
    },
    180_000,
  );
});
