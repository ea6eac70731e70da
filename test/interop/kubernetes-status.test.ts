// The status of routes and policies, against a real API server and with only the printed roles.
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { startedPlane } from "../../pkg/control-plane/control-plane.ts";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { attachCluster } from "../../pkg/control-plane/kubernetes.ts";
import { clusterManifests } from "../../pkg/sources/kubernetes/manifests.ts";
import { TIMING } from "../../pkg/sources/kubernetes/timing.ts";
import { MeshStore } from "../../pkg/sources/mesh-store.ts";
import { startEnvoy } from "../support/envoy.ts";
import { GATEWAY_API_CRDS, grpcRoute, httpRoute, serviceParent } from "../support/gateway-api.ts";
import { HOST, nextPort } from "../support/network.ts";
import { until } from "../support/wait.ts";
import { KUBERNETES, startCluster, type Cluster } from "./kubernetes-cluster.ts";

const MANIFESTS: any[] = clusterManifests(new MeshStore().registry.kinds, "kuma-system");

const service = (name: string) => ({
  apiVersion: "v1",
  kind: "Service",
  metadata: { name, namespace: "shop" },
  spec: { ports: [{ port: 80, appProtocol: "grpc" }] },
});
const custom = (kind: string, name: string, spec: object, namespace = "shop") => ({
  apiVersion: "kuma.io/v1alpha1",
  kind,
  metadata: { name, namespace },
  spec,
});
const aimed = (name: string, conf: object = { idleTimeout: "1m" }) => ({
  to: [{ targetRef: { kind: "MeshService", name, namespace: "shop" }, default: conf }],
});

let cluster: Cluster;

async function replica() {
  const [access, engine] = [await cluster.access("kuma-system", "meshloom"), new Engine()];
  const plane = await startedPlane(engine, { listen: "127.0.0.1:0" });
  onTestFinished(() => plane.close());
  await attachCluster(engine, access, { ...TIMING, statusMs: 50 });
  return { engine, plane };
}

const brief = ({ conditions }: any) =>
  conditions.map((each: any) => `${each.type} ${each.status} ${each.reason} ${each.observedGeneration}`).join(", ");
const hasParents = (route: object, ...expected: string[]) =>
  until(async () => expect((await cluster.get(route)).status.parents.map(brief)).toEqual(expected));
const hasCondition = (policy: object, expected: string) =>
  until(async () => expect(brief((await cluster.get(policy)).status)).toBe(`Applied ${expected}`));

KUBERNETES.announceIfMissing();

describe.runIf(KUBERNETES.available)("statuses", () => {
  beforeAll(async () => {
    cluster = await startCluster();
    await cluster.apply(...MANIFESTS, { apiVersion: "v1", kind: "Namespace", metadata: { name: "shop" } });
    await cluster.apply(service("cart"));
  }, 900_000);
  afterAll(() => cluster?.close());

  test("each Service parent has its conditions, beside another controller's", async () => {
    const { engine } = await replica();
    await cluster.apply(...GATEWAY_API_CRDS);
    const [gateway, rules] = [{ name: "edge" }, [{ backendRefs: [{ name: "next", port: 80 }] }]];
    const route = httpRoute("r", "shop", [gateway], rules);
    await cluster.apply(route);
    const theirs = { parentRef: gateway, controllerName: "example.com/edge", conditions: [] };
    await cluster.setStatus(route, { parents: [theirs] });

    await cluster.apply(httpRoute("r", "shop", [gateway, serviceParent("cart"), serviceParent("gone")], rules));
    const both = (refs: string, first = "True Accepted") => [
      `Accepted ${first} 2, ResolvedRefs ${refs} 2`,
      `Accepted False NoMatchingParent 2, ResolvedRefs ${refs} 2`,
    ];
    await hasParents(route, "", ...both("False BackendNotFound"));
    await cluster.apply(service("next"));
    await hasParents(route, "", ...both("True ResolvedRefs"));

    // Our entries are taken away and come back, and neither write is a revision.
    const { revision } = engine.store;
    await cluster.setStatus(route, { parents: [theirs] });
    await hasParents(route, "", ...both("True ResolvedRefs"));
    const calls = grpcRoute("g", "shop", [serviceParent("cart")], rules);
    await cluster.apply(calls);
    await hasParents(calls, "Accepted True Accepted 1, ResolvedRefs True ResolvedRefs 1");
    await hasParents(route, "", ...both("True ResolvedRefs", "False Conflicted"));
    expect(engine.store.revision).toBe(revision + 1);

    const { resourceVersion } = (await cluster.get(calls)).metadata;
    await cluster.apply(httpRoute("r", "shop", [serviceParent("next")], [{ matches: [{ path: { value: "x" } }] }]));
    await hasParents(route, "", "Accepted False UnsupportedValue 3, ResolvedRefs Unknown Pending 3");
    await cluster.apply(route);
    await until(async () => expect((await cluster.get(route)).status.parents).toEqual([theirs]));
    expect((await cluster.get(calls)).metadata.resourceVersion).toBe(resourceVersion);
  });

  test("a policy says whether it applies, and if not, why", async () => {
    const { plane } = await replica();
    const timeout = (spec: object) => custom("MeshTimeout", "t", spec);
    const policy = timeout(aimed("late"));
    await cluster.apply(policy);
    await hasCondition(policy, "False TargetNotFound 1");
    await cluster.apply(service("late"));
    await hasCondition(policy, "True Applied 1");
    await cluster.apply(timeout(aimed("late", { idleTimout: "1m" })));
    await hasCondition(policy, "False Invalid 2");
    const path = "/apis/kuma.io/v1alpha1/namespaces/shop/meshtimeouts";
    const { columnDefinitions, rows } = await cluster.table(path);
    expect(
      Object.fromEntries(columnDefinitions.map(({ name }: any, at: number) => [name, rows[0].cells[at]])),
    ).toMatchObject({
      Applied: "False",
      Reason: "Invalid",
      Message: expect.stringMatching(/^An earlier version applies\. spec\.to\[0\]\.default\.idleTimout: /),
    });
    await cluster.apply(timeout({ to: [{ targetRef: { kind: "Mesh" }, default: {} }] }));
    await hasCondition(policy, "False NoProxySelected 3");
    await cluster.apply(custom("Dataplane", "web", { networking: { address: HOST, inbound: [{ port: nextPort() }] } }));
    await hasCondition(policy, "True Applied 3");
    await cluster.apply(timeout({ targetRef: { kind: "Dataplane", labels: { app: "wbe" } }, ...aimed("late") }));
    await hasCondition(policy, "False NoProxySelected 4");

    const value = "{ name: extra, type: STATIC, connectTimeout: 1s, transportSocket: { name: no.such.socket } }";
    const patch = custom(
      "MeshProxyPatch",
      "p",
      { default: { appendModifications: [{ cluster: { operation: "Add", value } }] } },
      "kuma-system",
    );
    await startEnvoy({ id: "default.web.shop", xds: plane.xdsAddress!, mode: "delta" });
    await cluster.apply(patch);
    await hasCondition(patch, "False Rejected 1");
  });

  test("a definition with no status subresource, as Kuma's are, is no fault", async () => {
    const definition = structuredClone(MANIFESTS.find(({ metadata }) => metadata.name === "meshretries.kuma.io"));
    delete definition.spec.versions[0].subresources;
    const [retry, later] = [custom("MeshRetry", "r", aimed("cart", {})), custom("MeshTimeout", "u", aimed("cart"))];
    await cluster.apply(definition);
    const { plane } = await replica();
    await cluster.apply(retry, later);
    await hasCondition(later, "True Applied 1");
    expect(plane.resources("MeshRetry")).toHaveLength(1);
    expect((await cluster.get(retry)).status).toBeUndefined();
    expect(plane.diagnostics().filter(({ code }) => code === "cluster-failed")).toEqual([]);
  });
});
