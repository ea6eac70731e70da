// Services and Workloads that come from Dataplanes' labels and tags.
import { expect, test } from "vitest";
import { generatedResource, generatedResources } from "../../pkg/context/generated.ts";
import { meshState } from "../../pkg/context/state.ts";
import { MeshStore } from "../../pkg/sources/mesh-store.ts";
import { rendered } from "../support/plane.ts";
import { caller, endpoint, policy, service, toPolicy, workload } from "../support/resources.ts";

const HTTP = { port: 8080, protocol: "http" };
const written = (name: string, labels = {}) => ({
  ...policy("MeshService", name, { selector: { dataplaneTags: { app: "old" } }, ports: [{ port: 8080 }] }),
  labels,
});

function storeWith(...resources: object[]) {
  const store = new MeshStore();
  const { diagnostics } = store.apply(resources);
  const sources = (ref: object) => {
    const destination = store.mesh("default").destination(ref);
    return (
      destination &&
      store
        .mesh("default")
        .endpoints(destination)
        .map(({ source }) => source.split("/")[2])
    );
  };
  return { store, diagnostics, sources, state: () => meshState(store.snapshot, "default") };
}

test("a workload label alone yields a service, with its protocol in the first snapshot", async () => {
  const { plane, diagnostics, clusters, routes } = await rendered([
    workload("orders-1", "orders", { ...HTTP, name: "api" }, { port: 5432 }),
    caller("web", { 10_001: { backendRef: service("orders", { port: 8080 }) } }),
    toPolicy("MeshTimeout", "slow", { http: { requestTimeout: "3s" } }, service("orders", { sectionName: "api" })),
  ]);
  expect([plane.revision, diagnostics]).toEqual([1, []]);
  expect(plane.mesh().services()).toMatchObject([
    { name: "orders", kind: "MeshService", port: 5432, protocol: "tcp" },
    { name: "orders", kind: "MeshService", port: 8080, protocol: "http" },
  ]);
  expect(clusters.map(({ name }) => name)).toEqual(["kri_msvc_default___orders_api"]);
  expect(routes[0].virtualHosts[0].routes[0].route.timeout).toBe("3s");
  expect(JSON.stringify(await plane.explain("default.web"))).toContain("declared by its Dataplanes");
  expect(plane.resources("MeshService")).toEqual([]);
});

test.for([undefined, "Disabled", "Everywhere", "ReachableBackends", "Exclusive"])(
  "a Dataplane with a tag and a label keeps the tag's names in the mode %s",
  async (mode) => {
    const { plane, clusters, listeners } = await rendered([
      { type: "Mesh", name: "default", meshServices: { mode } },
      { ...endpoint("orders-1", "orders", "http", 8080), labels: { "kuma.io/workload": "orders" } },
      { ...endpoint("cart-1", "cart", "http", 8080), labels: { "kuma.io/workload": "cart-app" } },
      caller("web", { 10_001: "orders", 10_002: { backendRef: service("cart", { port: 8080 }) } }),
    ]);
    expect(
      plane
        .mesh()
        .services()
        .map(({ kind, name }) => `${kind} ${name}`),
    ).toEqual(["Tag cart", "Tag orders"]);
    expect(clusters.map(({ name }) => name)).toEqual(["cart", "orders"]);
    expect(listeners.map(({ name }) => name.replace(/:.*:/, " "))).toEqual(["outbound 10001", "outbound 10002"]);
  },
);

test.for([
  ["a tag", endpoint("other", "orders", "http", 8080)],
  ["a tag whose inbounds are ignored", endpoint("other", "orders", "http", 8080, { state: "Ignored" })],
  ["a MeshService", written("orders")],
  ["a MeshService that Kuma generated", written("orders", { "kuma.io/managed-by": "meshservice-generator" })],
  ["a display name", written("orders-x7", { "kuma.io/display-name": "orders" })],
  [
    "a MeshExternalService",
    policy("MeshExternalService", "orders", { match: { port: 80 }, endpoints: [{ address: "db.test", port: 80 }] }),
  ],
  [
    "an ExternalService",
    {
      type: "ExternalService",
      name: "x",
      tags: { "kuma.io/service": "orders" },
      networking: { address: "db.test:80" },
    },
  ],
])("a label takes nothing from %s, in either order, and has the name once that is gone", ([, other]) => {
  const intruder = workload("intruder", "orders", HTTP);
  for (const [first, second] of [
    [other, intruder],
    [intruder, other],
  ]) {
    const { store, sources } = storeWith(first);
    store.apply([second]);
    for (const ref of [
      { name: "orders" },
      { name: "orders", port: 8080 },
      { labels: { "kuma.io/display-name": "orders" } },
    ])
      expect(sources({ kind: "MeshService", ...ref }) ?? []).not.toContain("intruder");
    expect(store.diagnostics().find(({ resource }) => resource.endsWith("/intruder")).message).toContain("goes first");
    store.delete([other]);
    expect(sources(service("orders"))).toEqual(["intruder"]);
    expect(store.diagnostics()).toEqual([]);
  }
});

test("a reference by labels prefers a written service, and one to a tag never reaches a workload", () => {
  const zone = { "kuma.io/origin": "zone" };
  const { store, sources } = storeWith(
    written("shop", zone),
    workload("a-1", "aaa", HTTP),
    caller("web", { 1: "aaa" }),
  );
  expect(store.mesh("default").destination({ kind: "MeshService", labels: zone }).name).toBe("shop");
  expect(sources({ kind: "MeshServiceSubset", name: "aaa" })).toBeUndefined();
  expect(store.diagnostics().find(({ code }) => code === "not-found").message).toContain("is a workload");
});

test("a label that cannot name a service is reported", () => {
  const { store, diagnostics } = storeWith(workload("a-1", "web_shop_svc_80", HTTP));
  expect(store.mesh("default").services()).toEqual([]);
  expect(diagnostics).toMatchObject([{ code: "no-match", message: expect.stringContaining("cannot name a service") }]);
});

test("while ports change, every way to refer to the service has a ready endpoint", () => {
  const old = workload("old", "orders", { ...HTTP, port: 9090, name: "api" });
  const fresh = (state: string) => workload("new", "orders", { ...HTTP, name: "api", state });
  const { store, sources } = storeWith(old);
  const reached = () =>
    [{}, { sectionName: "api" }, { port: 9090 }, { port: 8080 }].map((ref) => sources(service("orders", ref))?.join());
  expect(store.apply([fresh("NotReady")]).diagnostics).toMatchObject([
    { code: "port-conflict", message: expect.stringContaining("8080/http (api) from new; 9090/http (api) from old") },
  ]);
  expect(reached()).toEqual(["old", "old", "old", "new"]);
  store.apply([fresh("Ready")]);
  expect(reached()).toEqual(["new", "new", "old", "new"]);
  const replica = storeWith(fresh("Ready"), old).store;
  expect([replica.mesh("default").services(), replica.diagnostics()]).toEqual([
    store.mesh("default").services(),
    store.diagnostics(),
  ]);
  store.delete([old]);
  expect([reached(), store.diagnostics()]).toEqual([["new", "new", undefined, "new"], []]);
});

test("Dataplanes that disagree on a port's protocol get one that carries them all", () => {
  const { store } = storeWith(
    workload("a", "orders", { port: 80, protocol: "grpc" }),
    workload("b", "orders", { port: 80, protocol: "http2" }),
  );
  expect(store.mesh("default").protocol("orders")).toBe("http2");
  store.apply([workload("c", "orders", { port: 80 })]);
  expect(store.mesh("default").protocol("orders")).toBe("tcp");
});

test("a Dataplane that comes, changes or goes costs only its own service", () => {
  const costs = [10, 300].map((size) => {
    const { store } = storeWith(...Array.from({ length: size }, (_, at) => workload(`w-${at}`, `app-${at}`, HTTP)));
    const before = store.builder.graph.computations;
    const steps = [
      store.apply([workload("extra", "app-3", HTTP)]),
      store.apply([workload("extra", "app-3", { port: 81 })]),
      store.delete([{ type: "Dataplane", name: "extra" }]),
    ];
    for (const { step } of steps) expect(step.services).toEqual([{ mesh: "default", id: "MeshService/app-3" }]);
    return store.builder.graph.computations - before;
  });
  expect(costs[1]).toBe(costs[0]);
});

test("generated resources are listed as Kuma has them, load back, and yield to written ones", () => {
  const { store, state } = storeWith(
    workload("o-1", "orders", HTTP),
    endpoint("c-1", "cart", undefined, 81, { name: "db" }),
  );
  const names = (type: string) => generatedResources(state(), type).map(({ name }) => name);
  expect(generatedResource(state(), "MeshService", "orders")).toEqual({
    type: "MeshService",
    mesh: "default",
    name: "orders",
    labels: {
      "kuma.io/display-name": "orders",
      "kuma.io/env": "universal",
      "kuma.io/managed-by": "meshservice-generator",
      "kuma.io/mesh": "default",
      "kuma.io/origin": "zone",
      "kuma.io/zone": "default",
    },
    spec: {
      selector: { dataplaneLabels: { matchLabels: { "kuma.io/workload": "orders" } } },
      ports: [{ name: "8080", port: 8080, targetPort: 8080, appProtocol: "http" }],
    },
  });
  expect([names("MeshService"), names("Workload"), names("MeshTimeout")]).toEqual([["orders"], ["orders"], []]);
  store.apply([{ type: "Mesh", name: "default", meshServices: { mode: "Everywhere" } }]);
  expect(generatedResource(state(), "MeshService", "cart").spec).toEqual({
    selector: { dataplaneTags: { "kuma.io/service": "cart" } },
    ports: [{ name: "db", port: 81, targetPort: 81, appProtocol: "tcp" }],
  });
  const all = ["MeshService", "Workload"].flatMap((type) => generatedResources(state(), type));
  expect(store.apply(all).diagnostics).toEqual([]);
  expect([names("MeshService"), names("Workload")]).toEqual([[], []]);
});
