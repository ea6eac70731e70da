import { Client, credentials } from "@grpc/grpc-js";
import fc from "fast-check";
import { describe, expect, onTestFinished, test } from "vitest";
import { createApi } from "../../pkg/api/index.ts";
import { generatedResources } from "../../pkg/context/generated.ts";
import { meshState, resourceOf } from "../../pkg/context/state.ts";
import { partsOf } from "../../pkg/control-plane/control-plane.ts";
import { envoyBootstrap } from "../../pkg/envoy/bootstrap.ts";
import { AGENT_FEATURE, AGENT_METHOD } from "../../pkg/model/agent-protocol.ts";
import { DATAPLANE } from "../../pkg/model/kinds/dataplane.ts";
import { memoryStore } from "../../pkg/sources/stores/store.ts";
import { credentialOptions, outcome } from "../support/access.ts";
import { adsClient } from "../support/ads-client.ts";
import { directCluster, injectedPod, meshedNamespace, podService, podSlice } from "../support/cluster.ts";
import { startPlane } from "../support/plane.ts";
import { registering } from "../support/registering.ts";
import { policy, workload } from "../support/resources.ts";
import { ALLOW_ALL, mtlsMesh } from "../support/tls.ts";
import { until } from "../support/wait.ts";
import { mockApi } from "./kubernetes-source-mock.ts";

const WEB = podService("web", "10.96.0.1");
const TERMINATING = { metadata: { deletionTimestamp: "2027-01-01T00:00:00Z" } };
const node = (name: string, labels: object) => ({ apiVersion: "v1", kind: "Node", metadata: { name, labels } });
const owned = (kind: string, name: string, by?: [string, string]) => ({
  kind,
  metadata: { name, namespace: "shop", ownerReferences: by && [{ kind: by[0], name: by[1] }] },
});

async function cluster(objects: object[], options: object = {}, resources: object[] = []) {
  const direct = directCluster(options);
  const { engine } = direct;
  onTestFinished(() => engine.close());
  await engine.apply(resources);
  direct.put(...objects);
  const state = (mesh = "default") => meshState(engine.store.snapshot, mesh);
  const dataplane = (name: string, mesh?: string) => resourceOf(state(mesh), DATAPLANE, name);
  const endpoints = (name = "web.shop") => engine.store.mesh("default").endpoints(name);
  return {
    ...direct,
    state,
    dataplane,
    endpoints,
    ready: (name?: string) => endpoints(name).flatMap(({ ready, address }) => (ready ? address : [])),
    tags: (name: string) => dataplane(name)!.spec.inbounds.map(({ tags }) => tags!["kuma.io/service"]),
    services: () => [...state().keys("services")].toSorted(),
    uris: (name: string) => state().get("identities", name)!.uris,
    said: () => engine.diagnostics().map(({ code, field }) => `${code} ${field}`),
    config: async (id: string): Promise<any> => (await engine.render(`default.${id}`, { kind: "envoy" })).config,
    /** How many Pods are derived, and how many revisions are made. */
    cost: (change: () => void) => {
      const [derivations, revision] = [engine.pods.derivations, engine.store.revision];
      change();
      return [engine.pods.derivations - derivations, engine.store.revision - revision];
    },
  };
}

describe("a Pod's Dataplane", () => {
  test("exists while the Pod is injected, has an address of its own and has not ended", async () => {
    const { put, dataplane } = await cluster([]);
    const absent = [
      injectedPod("web-1", undefined),
      injectedPod("web-1", "10.1.0.1", { status: { phase: "Succeeded" } }),
      injectedPod("web-1", "10.1.0.1", { status: { phase: "Failed", reason: "Evicted" } }),
      injectedPod("web-1", "10.1.0.1", { spec: { hostNetwork: true } }),
      injectedPod("web-1", "10.1.0.1", { annotations: { "kuma.io/sidecar-injected": "false" } }),
    ];
    for (const pod of absent) {
      put(injectedPod("web-1", "10.1.0.1"));
      expect(dataplane("web-1.shop")?.spec.address).toBe("10.1.0.1");
      put(pod);
      expect(dataplane("web-1.shop")).toBeUndefined();
    }
  });

  test("has inbounds for the Services of its namespace that select it, UDP too, and its Node's zone", async () => {
    const dns = { selector: { app: "web" }, ports: [{ port: 53, targetPort: 5353, protocol: "UDP" }] };
    const { tags, endpoints, services, said } = await cluster([
      WEB,
      podService("dns", "10.96.0.2", dns),
      podService("web", "10.96.0.3", {}, { namespace: "other" }),
      podService("muted", "10.96.0.4", { selector: { app: "web" } }, { annotations: { "kuma.io/ignore": "true" } }),
      podSlice("muted", [["web-1", "10.1.0.1"]]),
      podSlice("web", [], 8080, "other"),
      node("n1", { "topology.kubernetes.io/zone": "a" }),
      injectedPod("web-1", "10.1.0.1", { labels: { "topology.kubernetes.io/zone": "z" }, spec: { nodeName: "n1" } }),
    ]);
    expect(tags("web-1.shop")).toEqual(["dns_shop_svc_53", "web_shop_svc_80"]);
    expect(endpoints("dns.shop")).toMatchObject([{ port: 5353, protocol: "udp", zone: "a" }]);
    expect(endpoints("web.other")).toEqual([]);
    expect(services().join()).toBe(
      "MeshService/dns.shop,MeshService/muted.shop,MeshService/web.other,MeshService/web.shop",
    );
    expect(said()).toEqual([]);
  });

  test("is in a Service with no selector only while a slice of its namespace lists it, on the slice's port", async () => {
    const manual = podService("manual", "10.96.0.2", { selector: undefined });
    const { put, tags, endpoints } = await cluster([
      manual,
      injectedPod("web-1", "10.1.0.1"),
      injectedPod("web-2", "10.1.0.2"),
    ]);
    expect(endpoints("manual.shop")).toEqual([]);
    put(podSlice("manual", [["web-1", "10.1.0.1"]], 9000));
    expect(endpoints("manual.shop")).toMatchObject([{ port: 9000, source: "Dataplane/default/web-1.shop" }]);
    const foreign = podSlice("manual", [["web-1", "10.1.0.1"]]);
    foreign.endpoints[0].targetRef.namespace = "other";
    put(foreign);
    expect(tags("web-1.shop")).toEqual(["web-1_shop_svc"]);
  });

  test("with no Service is named for its Deployment, even without the ReplicaSet, or for its CronJob", async () => {
    const replicas = owned("ReplicaSet", "api-7f9", ["Deployment", "api"]);
    const { put, remove, tags, config } = await cluster([
      replicas,
      injectedPod("a", "10.1.0.1", {
        labels: { "pod-template-hash": "7f9" },
        ...owned("Pod", "a", ["ReplicaSet", "api-7f9"]),
      }),
      injectedPod("b", "10.1.0.2", owned("Pod", "b", ["Job", "report-1"])),
    ]);
    expect([tags("a.shop"), tags("b.shop")]).toEqual([["api_shop_svc"], ["report-1_shop_svc"]]);
    remove(replicas);
    put(owned("Job", "report-1", ["CronJob", "report"]));
    expect([tags("a.shop"), tags("b.shop")]).toEqual([["api_shop_svc"], ["report_shop_svc"]]);
    expect((await config("a.shop")).listeners.filter(({ name }) => name.startsWith("self_inbound"))).toEqual([]);
  });

  test.for([
    ["its container is not ready", { ready: false }],
    ["its sidecar is not ready", { sidecarReady: false }],
    ["it is terminating", TERMINATING],
    ["a container is not ready, and none declares the port", { ready: false, ports: [] }],
    ["its node is lost", { status: { conditions: [{ type: "Ready", status: "False" }] } }],
  ] as const)("is out of the endpoints when %s, whatever its slice says", async ([, sketch]) => {
    const { put, ready } = await cluster([
      WEB,
      podSlice("web", [["web-1", "10.1.0.1"]]),
      injectedPod("web-1", "10.1.0.1"),
    ]);
    expect(ready()).toEqual(["10.1.0.1"]);
    put(injectedPod("web-1", "10.1.0.1", sketch as object));
    expect(ready()).toEqual([]);
  });

  test("is reached before it is ready if its Service asks for that", async () => {
    const early = podService("web", "10.96.0.1", { publishNotReadyAddresses: true });
    expect((await cluster([early, injectedPod("web-1", "10.1.0.1", { ready: false })])).ready()).toEqual(["10.1.0.1"]);
  });

  test("has its identity ready for a Service that selects it but for an ignored label", async () => {
    const colored = (color: string) => podService("web", "10.96.0.1", { selector: { app: "web", color } });
    const pod = injectedPod("web-1", "10.1.0.1", { labels: { color: "green" } });
    const { put, ready, uris } = await cluster([colored("blue"), pod], { ignoredSelectorLabels: ["color"] }, [
      mtlsMesh(),
    ]);
    const before = uris("web-1.shop");
    expect(ready()).toEqual([]);
    put(colored("green"));
    expect([ready(), uris("web-1.shop")]).toEqual([["10.1.0.1"], before]);
  });

  test("reaches what its annotation lists, and with a mistake there still follows its status", async () => {
    const reaching = (refs: string, ready = true) =>
      injectedPod("web-1", "10.1.0.1", { ready, annotations: { "kuma.io/reachable-backends": `refs: ${refs}` } });
    const { put, config, said, ready } = await cluster([
      WEB,
      podService("db", "10.96.0.2"),
      podSlice("db", []),
      reaching("[{ kind: MeshService, name: db }]"),
    ]);
    const reached = (await config("web-1.shop")).clusters.filter(({ name }) => name.startsWith("kri_msvc"));
    expect(reached.map(({ name }) => name)).toEqual(["kri_msvc_default__shop_db_http"]);
    put(reaching("[{ kind: Servce, name: db }]", false));
    expect([ready(), said()]).toEqual([[], ['invalid metadata.annotations["kuma.io/reachable-backends"]']]);
  });

  test("is in its namespace's mesh, and so are the Services there", async () => {
    const pod = injectedPod("web-1", "10.1.0.1", { labels: { "kuma.io/mesh": "blue" } });
    const { put, remove, engine, services } = await cluster([WEB, pod]);
    const blue = meshedNamespace("shop", { "kuma.io/mesh": "blue" });
    put(blue);
    expect([engine.store.mesh("blue").endpoints("web.shop").length, services()]).toEqual([1, []]);
    remove(blue);
    expect([engine.store.mesh("blue").endpoints("web.shop").length, services()]).toEqual([0, ["MeshService/web.shop"]]);
    expect(engine.store.mesh("blue").services()).toEqual([]);
  });

  test("is found by its proxy's id, and its going is announced", async () => {
    const { put, remove, engine } = await cluster([injectedPod("web.1", undefined)]);
    const gone: string[] = [];
    engine.pods.on("gone", (id, { uid }) => gone.push(`${id} ${uid}`));
    expect(engine.pods.get("default.web.1.shop")).toMatchObject({
      name: "web.1",
      namespace: "shop",
      uid: "uid-web.1",
      serviceAccount: "default",
    });
    expect(engine.pods.get("other.web.1.shop")).toBeUndefined();
    put(injectedPod("web.1", "10.1.0.1"));
    put(injectedPod("web.1", "10.1.0.1", { metadata: { uid: "second" } }));
    remove(injectedPod("web.1", "10.1.0.1"));
    expect(gone).toEqual(["default.web.1.shop uid-web.1", "default.web.1.shop second"]);
    expect(engine.store.catalog.keys("")).toEqual([]);
  });
});

test("work follows the change", async () => {
  const pods = ["web-1", "web-2", "web-3", "db-1", "db-2"].map((name, index) =>
    injectedPod(name, `10.1.0.${index + 1}`, { spec: { nodeName: `n${index % 2}` } }),
  );
  const { put, remove, cost } = await cluster([
    WEB,
    podService("db", "10.96.0.2"),
    node("n1", {}),
    meshedNamespace(),
    ...pods,
  ]);
  const busy = { nodeName: "n0", containers: [{ ...pods[0].spec.containers[0], image: "app:2" }] };
  const noise = {
    annotations: { seen: "today" },
    spec: busy,
    status: { containerStatuses: [{ name: "app", ready: true, restartCount: 3 }] },
  };
  expect(cost(() => put(injectedPod("web-1", "10.1.0.1", noise)))).toEqual([0, 0]);
  expect(cost(() => put(injectedPod("web-1", "10.1.0.1", { ready: false })))).toEqual([1, 1]);
  expect(cost(() => put(podService("db", "10.96.0.2", { ports: [{ port: 5432 }] })))).toEqual([2, 1]);
  expect(cost(() => put(podService("db", "10.96.0.2", { selector: { app: "db", tier: "none" } })))).toEqual([2, 1]);
  expect(cost(() => put(podService("new", "10.96.0.3")))).toEqual([0, 1]);
  expect(cost(() => put(podSlice("web", [["web-1", "10.1.0.1"]])))).toEqual([0, 1]);
  expect(cost(() => put(node("n1", { load: "high" }), meshedNamespace("shop", { team: "a" })))).toEqual([0, 0]);
  expect(cost(() => put(node("n1", { "topology.kubernetes.io/zone": "b" })))).toEqual([2, 1]);
  expect(cost(() => remove(WEB))).toEqual([3, 1]);
});

describe("a Service", () => {
  const CLUSTER = "kri_msvc_default__shop_web_http";
  const caller = injectedPod("cart-1", "10.1.0.9");
  const named = (list: any[], name: string) => list.find((each) => (each.name ?? each.clusterName) === name);

  test("whose Pods have sidecars is called at its cluster IP, with HTTP/2 and its own identity", async () => {
    const second = podService("web-too", "10.96.0.2", { selector: { app: "web" } });
    const { config, engine } = await cluster([WEB, second, injectedPod("web-1", "10.1.0.1"), caller], {}, [
      mtlsMesh(),
      ALLOW_ALL,
    ]);
    const { listeners, clusters } = await config("cart-1.shop");
    expect(named(listeners, CLUSTER).additionalAddresses).toMatchObject([
      { address: { socketAddress: { address: "10.96.0.1", portValue: 80 } } },
    ]);
    expect(JSON.stringify(named(clusters, CLUSTER))).toMatch(
      /http2ProtocolOptions.*"spiffe:\/\/default\/web_shop_svc_80"/,
    );
    expect(engine.store.mesh("default").tls("web-too.shop")?.identities).toEqual([
      "spiffe://default/web-too_shop_svc_80",
    ]);
    expect(await engine.fullDiagnostics()).toEqual([]);
  });

  test("that shares a port with another still has its policies there", async () => {
    const second = podService("web-too", "10.96.0.2", { selector: { app: "web" } });
    const targetRef = { kind: "MeshService", name: "web-too_shop_svc_80" };
    const limit = policy("MeshTimeout", "slow", {
      targetRef,
      rules: [{ default: { http: { requestTimeout: "77s" } } }],
    });
    const { config } = await cluster([WEB, second, injectedPod("web-1", "10.1.0.1")], {}, [limit]);
    expect(JSON.stringify(await config("web-1.shop"))).toContain('"77s"');
  });

  test("with only some sidecars calls the rest in plaintext, and a Pod that lingers in its slice changes no cluster", async () => {
    const slice = (other: object) =>
      podSlice("web", [
        ["web-1", "10.1.0.1"],
        ["web-old", "10.1.0.2", other],
      ]);
    const { put, config } = await cluster([WEB, injectedPod("web-1", "10.1.0.1"), caller], {}, [mtlsMesh()]);
    const whole = named((await config("cart-1.shop")).clusters, CLUSTER);
    put(slice({}));
    const { clusters, endpoints } = await config("cart-1.shop");
    expect(named(clusters, CLUSTER)).toMatchObject({
      transportSocket: whole.transportSocket,
      transportSocketMatches: [{ match: { sidecar: false } }],
    });
    const hosts = named(endpoints, `meshloom:mixed:${CLUSTER}`).endpoints[0].lbEndpoints;
    expect(hosts.map(({ metadata }) => metadata.filterMetadata["envoy.transport_socket_match"])).toEqual([
      undefined,
      { sidecar: false },
    ]);
    put(slice({ ready: false, terminating: true }));
    expect(named((await config("cart-1.shop")).clusters, CLUSTER)).toEqual(whole);
  });

  test("of type LoadBalancer still drains a terminating Pod, and stays in its LoadBalancer's mesh", async () => {
    const { endpoints } = await cluster([
      meshedNamespace("shop", { "kuma.io/mesh": "blue" }),
      podService("web", "10.96.0.1", { type: "LoadBalancer" }),
      podSlice("web", [["web-1", "10.1.0.1", { ready: false, terminating: true }]]),
      injectedPod("web-1", "10.1.0.1", TERMINATING),
    ]);
    expect(endpoints()).toMatchObject([
      { ready: false, terminating: "serving", source: "Dataplane/default/web-1.shop" },
    ]);
  });

  test("that is headless is called at each Pod's own address, but not by that Pod, nor where its slice lies", async () => {
    const headless = podService("web", "None", { ports: [{ name: "http", port: 8080 }] });
    const slice = podSlice("web", [
      ["web-1", "10.96.0.77"],
      ["web-bare", "10.1.0.2"],
    ]);
    const mesh = { ...mtlsMesh(), meshServices: { mode: "Exclusive" } };
    const { config, state, remove, services } = await cluster(
      [meshedNamespace(), headless, slice, injectedPod("web-1", "10.1.0.1"), caller],
      {},
      [mesh],
    );
    const listening = async (id: string) =>
      (await config(id)).listeners.flatMap(({ name, address, additionalAddresses = [] }) =>
        [address, ...additionalAddresses.map((each) => each.address)].flatMap(({ socketAddress: { address: ip } }) =>
          ip.startsWith("10.") ? `${ip} ${name.split("_")[0]}` : [],
        ),
      );
    expect([await listening("cart-1.shop"), await listening("web-1.shop")]).toEqual([
      ["10.1.0.1 kri"],
      ["10.1.0.1 self"],
    ]);
    expect([generatedResources(state(), "MeshService").length, services().length]).toEqual([2, 2]);
    remove(slice);
    expect(services()).toEqual(["MeshService/web.shop"]);
  });
});

describe("a tenant's Pod", () => {
  const labels = {
    app: "web",
    "kuma.io/service": "web_shop_svc_80",
    "kuma.io/workload": "billing",
    "kuma.io/display-name": "web-1",
    "k8s.kuma.io/namespace": "shop",
    "k8s.kuma.io/service-account": "admin",
  };
  const tenant = injectedPod("evil", "10.1.0.66", {
    namespace: "tenant",
    labels,
    spec: { serviceAccountName: "billing" },
    metadata: { ownerReferences: [{ kind: "Thing", name: "web_shop_svc_80" }] },
  });
  const selecting = (selector: object) => policy("MeshService", "written", { selector, ports: [{ port: 49_151 }] });

  test.for([true, false])("has only its own namespace's identity, with inbound tags: %s", async (inboundTags) => {
    const objects = [WEB, injectedPod("web-1", "10.1.0.1"), tenant];
    const { uris, ready, services, dataplane } = await cluster(objects, { inboundTags }, [
      mtlsMesh(),
      workload("vm", "billing", { port: 49_151 }),
    ]);
    expect(uris("evil.tenant")[0]).toBe(`spiffe://default/${inboundTags ? "web-shop-svc-80" : "billing"}_tenant_svc`);
    expect(uris("evil.tenant").filter((uri) => /[/_]shop|admin|web-1/.test(uri))).toEqual([]);
    expect(dataplane("evil.tenant")?.labels).toMatchObject({
      "kuma.io/display-name": "evil",
      "k8s.kuma.io/namespace": "tenant",
    });
    expect(services()).toEqual(["MeshService/billing", "MeshService/web.shop"]);
    expect([...ready(), ...ready("billing")]).not.toContain("10.1.0.66");
  });

  test("joins a written MeshService only if that names its namespace", async () => {
    const { engine, ready } = await cluster([tenant], {}, [
      selecting({ dataplaneLabels: { matchLabels: { app: "web" } } }),
    ]);
    expect(ready("written")).toEqual([]);
    await engine.apply([selecting({ dataplaneTags: { app: "web", "k8s.kuma.io/namespace": "tenant" } })]);
    expect(ready("written")).toEqual(["10.1.0.66"]);
  });

  test.for([
    [undefined, "/ns/tenant/sa/billing"],
    ["/workload/{{ .Workload }}", "/ns/tenant/workload/billing"],
    ["/{{ .Namespace }}/{{ .Workload }}", "/tenant/billing"],
  ])("has its namespace in a MeshIdentity's path %s", async ([path, expected]) => {
    const spec = {
      selector: { dataplane: {} },
      spiffeID: { path },
      provider: { type: "Bundled", bundled: { autogenerate: { enabled: true } } },
    };
    const { uris } = await cluster([tenant], {}, [policy("MeshIdentity", "all", spec)]);
    expect(new URL(uris("evil.tenant")[0]).pathname).toBe(expected);
  });

  test("is never served a Dataplane object of its name, not even before it has an address", async () => {
    const networking = { address: "10.1.0.66", inbound: [{ port: 80, tags: { "kuma.io/service": "billing" } }] };
    const written = {
      apiVersion: "kuma.io/v1alpha1",
      kind: "Dataplane",
      metadata: { name: "evil", namespace: "tenant" },
      spec: { networking },
    };
    const { put, dataplane } = await cluster([written, injectedPod("evil", undefined, { namespace: "tenant" })]);
    expect(dataplane("evil.tenant")).toBeUndefined();
    put(tenant);
    expect(dataplane("evil.tenant")?.spec.pod).toBeDefined();
  });
});

describe("with an API server", () => {
  async function served(objects: object[], resources: object[] = [], options: object = {}) {
    const api = await mockApi(objects);
    const started = await startPlane(resources, { kubernetes: { kubeconfig: api.kubeconfig }, ...options });
    const ready = () =>
      started.plane
        .mesh()
        .endpoints("web.shop")
        .filter((each) => each.ready).length;
    async function put(...changed: object[]) {
      const { store } = partsOf(started.plane)!.engine;
      const { revision } = store;
      api.put(...changed);
      await until(() => store.revision > revision);
      await started.apply();
    }
    return { ...started, api, ready, put };
  }

  function agentOf(xds: string, name: string) {
    const [proxy, client] = [
      `default.${name}.shop`,
      new Client(xds, credentials.createInsecure(), credentialOptions(xds, {})),
    ];
    const call = client.makeBidiStreamRequest<object, any>(
      AGENT_METHOD,
      (json) => Buffer.from(JSON.stringify(json)),
      (bytes) => JSON.parse(String(bytes)),
    );
    const confirmed: string[] = [];
    call.on("error", () => {}).on("data", (answer) => confirmed.push(answer.confirmed));
    const { node: sent } = envoyBootstrap({ id: proxy, xds, health: true, metadata: { features: [AGENT_FEATURE] } });
    return {
      confirmed,
      envoy: adsClient({ xds, mode: "delta", node: sent }),
      say: (state: string) => call.write({ proxy, state }),
    };
  }

  test.for(["STRICT", "PERMISSIVE"])(
    "Pods that flap, come and go cost a caller only endpoints, in %s mode",
    async (mode) => {
      const web = (number: number, sketch = {}) => injectedPod(`web-${number}`, `10.1.0.${number}`, sketch);
      const { xds, put, plane } = await served(
        [WEB, web(1), web(2), injectedPod("cart-1", "10.1.0.9")],
        [mtlsMesh({ mode }), ALLOW_ALL],
      );
      (await agentOf(xds, "web-1").envoy.follow()).subscribe("secrets", ["identity", "mesh_trust"]);
      await until(() => plane.mesh().tls("web.shop")?.ready === true);
      const caller = await agentOf(xds, "cart-1").envoy.follow();
      await put(web(3, { ready: false }));
      caller.replies.length = 0;
      for (const change of [web(2, { ready: false }), web(2), web(4), web(3), web(2, TERMINATING)]) await put(change);
      expect(caller.replies.map(({ type }) => type)).toEqual(Array(5).fill("endpoints"));
    },
  );

  test("callers wait for a sidecar each time that permissive mutual TLS comes on", async () => {
    const { xds, apply, plane } = await served([WEB, injectedPod("web-1", "10.1.0.1")]);
    for (const _ of [1, 2]) {
      await apply(mtlsMesh({ mode: "PERMISSIVE" }));
      expect(plane.mesh().tls("web.shop")?.ready).toBe(false);
      const envoy = await agentOf(xds, "web-1").envoy.follow();
      envoy.subscribe("secrets", ["identity", "mesh_trust"]);
      await until(() => plane.mesh().tls("web.shop")?.ready === true);
      envoy.close();
      await apply({ type: "Mesh", name: "default" });
    }
  });

  test("the HTTP API shows Pods' Dataplanes and Services' MeshServices", async () => {
    const manual = podService("manual", "10.96.0.2", { selector: undefined });
    const objects = [meshedNamespace(), WEB, manual, injectedPod("web-1", "10.1.0.1")];
    const { plane } = await served(objects, [{ type: "Mesh", name: "default", meshServices: { mode: "Exclusive" } }]);
    const get = async (path: string) =>
      (await createApi(plane).fetch(new Request(`http://localhost/meshes/default/${path}`))).json();
    expect(await get("dataplanes/web-1.shop")).toMatchObject({ networking: { inbound: [{ port: 8080 }] } });
    expect(await get("meshservices/web.shop")).toMatchObject({
      spec: { state: "Available" },
      status: { vips: [{}, { ip: "10.96.0.1" }] },
    });
    expect(await get("meshservices/web.shop/_dataplanes")).toMatchObject({ items: [{ name: "web-1.shop" }] });
    expect(await get("meshservices/manual.shop/_dataplanes")).toMatchObject({ total: 0 });
  });

  test("an agent is confirmed, but neither it nor a lease marks its Pod or writes to the store", async () => {
    const [store, written] = [memoryStore(), [] as string[]];
    const shared = {
      ...store,
      write: (changes, ...rest) => (written.push(...changes.map(({ key }) => key)), store.write(changes, ...rest)),
    };
    const job = injectedPod("web-2", "10.1.0.2", { spec: { restartPolicy: "Never" } });
    const { xds, put, ready, plane } = await served([WEB, injectedPod("web-1", "10.1.0.1"), job], [], {
      store: shared,
      registration: { deregisterAfterSeconds: 0 },
    });
    const { leases } = partsOf(plane)!.engine.workloads;
    const [agent, ending] = [agentOf(xds, "web-1"), agentOf(xds, "web-2")];
    await Promise.all([agent.envoy.follow(), ending.envoy.follow()]);
    for (const state of ["starting", "ready"]) {
      agent.say(state);
      await until(() => agent.confirmed.includes(state));
      expect(ready()).toBe(2);
    }
    for (const each of [agent, ending]) each.say("leaving");
    await until(() => ending.confirmed.includes("leaving"));
    ending.envoy.close();
    await until(() => leases.presenceOf("default.web-2.shop") === undefined);
    expect([agent.confirmed, ready()]).toEqual([["starting", "ready"], 2]);
    await put(injectedPod("web-1", "10.1.0.1", TERMINATING));
    await until(() => agent.confirmed.includes("leaving"));
    expect([ready(), written.filter((key) => key.includes("web-"))]).toEqual([1, []]);
  });

  test("a Pod that is not connected here is offline only if its sidecar is not ready", async () => {
    const { plane } = await served([
      injectedPod("web-1", "10.1.0.1"),
      injectedPod("web-2", "10.1.0.2", { sidecarReady: false }),
    ]);
    expect(plane.offlineProxies()).toEqual([{ id: "default.web-2.shop", since: null }]);
    expect(plane.resources("Dataplane")).toMatchObject([
      { name: "web-1.shop", networking: { address: "10.1.0.1" } },
      {},
    ]);
  });

  test("a Pod takes its name from a registration, and no workload's token gets it", async () => {
    const { xds, put, plane } = await served([], [], { requireTokens: true });
    const token = await plane.issueToken({ mesh: "default", labels: { "kuma.io/workload": "default" } });
    const client = await registering(xds, workload("web-1.shop", "default", { port: 80 }), { token }).follow();
    await put(injectedPod("web-1", "10.1.0.1"));
    expect((await client.ended).details).toContain("defined by another source");
    expect(await outcome({ xds, mode: "delta", node: "default.web-1.shop", token })).toMatchObject({
      status: "PERMISSION_DENIED",
      replies: 0,
    });
  });

  test("roles that do not allow reading Pods cost one warning, until they do", async () => {
    const api = await mockApi([WEB, podSlice("web", [["web-1", "10.1.0.1"]]), injectedPod("web-1", "10.1.0.1")]);
    api.intercept = ({ plural }) => (/^(pods|namespaces|replicasets|jobs)$/.test(plural) ? 403 : undefined);
    const { plane } = await startPlane([], { kubernetes: { kubeconfig: api.kubeconfig } });
    const source = () => plane.mesh().endpoints("web.shop")[0]?.source;
    expect(source()).toMatch(/^EndpointSlice/);
    expect(plane.diagnostics()).toMatchObject([
      { severity: "warning", message: expect.stringContaining("cannot watch pods") },
    ]);
    api.intercept = undefined;
    await until(() => source() === "Dataplane/default/web-1.shop" && plane.diagnostics().length === 0);
  });
});

test("whatever order a cluster's objects come, change and go in, the mesh is the one that a new reader gets", async () => {
  const [app, number] = [fc.constantFrom("web", "db"), fc.integer({ min: 1, max: 3 })];
  const object = fc.oneof(
    fc.tuple(number, app, fc.boolean(), fc.boolean()).map(([at, label, ready, hasAddress]) =>
      injectedPod(`p-${at}`, hasAddress ? `10.1.0.${at}` : undefined, {
        ready,
        labels: { app: label, "apps.kubernetes.io/pod-index": label },
        spec: { nodeName: "n1" },
        metadata: { ownerReferences: [{ kind: "Job", name: "job" }] },
      }),
    ),
    fc
      .tuple(app, fc.boolean(), fc.option(app))
      .map(([name, isHeadless, label]) =>
        podService(name, isHeadless ? "None" : `10.96.0.${name.length}`, { selector: label && { app: label } }),
      ),
    fc.tuple(app, fc.uniqueArray(number)).map(([name, pods]) =>
      podSlice(
        name,
        pods.map((at) => [`p-${at}`, `10.1.0.${at}`]),
      ),
    ),
    fc.constantFrom("default", "blue").map((mesh) => meshedNamespace("shop", { "kuma.io/mesh": mesh })),
    app.map((zone) => node("n1", { "topology.kubernetes.io/zone": zone })),
    app.map((name) => owned("Job", "job", ["CronJob", name])),
  );
  const rows = ({ engine }) =>
    engine.store
      .meshes()
      .map(({ tables: { resources, services, endpoints, identities, tls } }) =>
        [resources.filter(({ kind }) => kind !== "Authority"), services, endpoints, identities, tls].map((table) =>
          table.toObject(),
        ),
      );
  const converges = fc.asyncProperty(
    fc.array(fc.tuple(object, fc.nat(4)), { minLength: 25, maxLength: 40 }),
    async (steps) => {
      const [live, last] = [await cluster([]), new Map<string, object>()];
      for (const [each, chance] of steps) {
        const id = `${each.kind} ${each.metadata.name}`;
        live[chance ? "put" : "remove"](each);
        if (chance) last.set(id, each);
        else last.delete(id);
      }
      expect(rows(live)).toEqual(rows(await cluster([...last.values()])));
    },
  );
  await fc.assert(converges, { seed: 17, numRuns: 40 });
});

test("a cluster's Service is warned of for plaintext only where its namespace has sidecars, or asks for them", async () => {
  const places = ["shop", "asking", "kube-system"];
  const [services, filed] = [
    places.map((namespace, at) => podService("db", `10.96.1.${at}`, {}, { namespace })),
    podService("db", "10.96.2.1", {}, { namespace: "filed" }),
  ];
  const objects = [meshedNamespace("asking"), injectedPod("web-1", "10.1.0.1"), ...services];
  const { engine, put } = await cluster(objects, {}, [mtlsMesh(), ALLOW_ALL, filed]);
  const warned = async () =>
    (await engine.fullDiagnostics()).flatMap(({ code, resource }) =>
      code === "plaintext" ? resource!.split(".")[1] : [],
    );
  expect(await warned()).toEqual(["asking", "filed", "shop"]);
  put(injectedPod("agent-1", "10.1.0.2", { namespace: "kube-system" }));
  expect(await warned()).toContain("kube-system");
});
