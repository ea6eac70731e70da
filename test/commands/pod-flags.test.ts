import { expect, test } from "vitest";
import { injectedPod, podService } from "../support/cluster.ts";
import { running } from "../support/running.ts";
import { mockApi } from "../unit/kubernetes-source-mock.ts";

async function dataplaneWith(flags: string) {
  const { kubeconfig } = await mockApi([
    { kind: "Node", metadata: { name: "n", labels: { rack: "7" } } },
    podService("web", "10.96.0.1", { selector: { app: "web", color: "blue" } }),
    injectedPod("web-1", "10.1.0.1", { labels: { color: "green" }, spec: { nodeName: "n" } }),
  ]);
  const { get } = await running([], { flags: `--kubernetes --kubeconfig ${kubeconfig} ${flags}`.trim().split(" ") });
  return (await get("/meshes/default/dataplanes/web-1.shop")).json();
}

test("the flags of run decide a Pod's labels and inbounds", async () => {
  const [plain, flagged, untagged] = await Promise.all([
    dataplaneWith(""),
    dataplaneWith("--workload-label app --node-label rack --ignored-selector-label color --kuma-zone east"),
    dataplaneWith("--ignored-selector-label color --no-inbound-tags"),
  ]);
  expect([plain.labels["kuma.io/workload"], flagged.labels["kuma.io/workload"]]).toEqual(["default", "web"]);
  expect(plain.networking.inbound).toMatchObject([{ tags: { "kuma.io/zone": "default" } }]);
  expect(plain.networking.inbound[0].state).not.toBe("Ignored");
  expect(flagged.networking.inbound).toMatchObject([{ state: "Ignored", tags: { rack: "7", "kuma.io/zone": "east" } }]);
  expect(untagged.networking.inbound.map(({ port, tags = {} }) => [port, tags])).toEqual([[8080, {}]]);
});
