import { dump } from "js-yaml";
import { describe, expect, onTestFinished, test } from "vitest";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { createControlPlane } from "../../pkg/control-plane/index.ts";
import { attachCluster } from "../../pkg/control-plane/kubernetes.ts";
import { TIMING } from "../../pkg/sources/kubernetes/timing.ts";
import { folderWith } from "../support/folder.ts";
import { GATEWAY_API_CRDS, grpcRoute, httpRoute, serviceParent } from "../support/gateway-api.ts";
import { rendered } from "../support/plane.ts";
import { caller, httpRoute as meshRoute, prefixRule, service } from "../support/resources.ts";
import { until } from "../support/wait.ts";
import { mockApi, type MockApi } from "./kubernetes-source-mock.ts";

const PORTS = [
  { name: "web", port: 80, appProtocol: "http" },
  { name: "calls", port: 90, appProtocol: "grpc" },
  { name: "db", port: 5432 },
];
const native = (name: string, spec: object = {}, namespace = "shop") => ({
  apiVersion: "v1",
  kind: "Service",
  metadata: { name, namespace },
  spec: { ports: PORTS, ...spec },
});
const outbound = (namespace: string, port: number) => ({ backendRef: service("cart", { namespace, port }) });
const callerIn = (name: string) =>
  caller(
    name,
    { 1080: outbound("shop", 80), 1090: outbound("shop", 90), 2080: outbound("bank", 80) },
    { "k8s.kuma.io/namespace": name },
  );
const MESH = [
  ...["cart", "next", "last"].map((name) => native(name)),
  native("cart", {}, "bank"),
  native("headless", { clusterIP: "None" }),
  native("outside", { type: "ExternalName", externalName: "localhost" }),
  ...["web", "bank"].map(callerIn),
];
const CART = [serviceParent("cart")];
const to = (name: string, port = 80) => [{ backendRefs: [{ name, namespace: "shop", port }] }];

/** For each port of a cart, the service that its first route leads to. */
async function routing(resources: object[], proxy = "default.web") {
  const { routes, diagnostics } = await rendered([...MESH, ...resources], proxy);
  const first = routes.map(({ name, virtualHosts }: any) => [
    name.split("__")[1],
    virtualHosts[0].routes[0].route?.cluster.split("_").at(-2),
  ]);
  return { ...Object.fromEntries(first), said: diagnostics.map(({ code, field }) => `${code} ${field}`) };
}

test.for([
  [{}, ["next", "next"]],
  [{ port: 90 }, ["cart", "next"]],
  [{ sectionName: "web" }, ["next", "cart"]],
  [{ sectionName: "web", port: 90 }, ["cart", "cart"]],
] as const)("a parent with %o picks its ports", async ([fields, expected]) => {
  const found = await routing([httpRoute("r", "shop", [serviceParent("cart", fields)], to("next"))]);
  expect([found.shop_cart_web, found.shop_cart_calls, found.bank_cart_web]).toEqual([...expected, "cart"]);
});

test("of equal matches a MeshHTTPRoute's wins, then the oldest route's, then the first by name", async () => {
  const made = (name: string, backend: string, creationTimestamp?: string) =>
    httpRoute(name, "shop", CART, to(backend), { creationTimestamp });
  const winner = async (...routes: object[]) => (await routing(routes)).shop_cart_web;
  const [old, recent] = ["2025-01-01T00:00:00Z", "2026-01-01T00:00:00Z"];
  expect(await winner(made("a", "next", recent), made("b", "last", old))).toBe("last");
  expect(await winner(made("b", "last"), made("a", "next"))).toBe("next");
  const own = meshRoute("z", "cart.shop", [prefixRule("/", { backendRefs: [service("last.shop", { port: 80 })] })]);
  expect(await winner(made("a", "next", old), own)).toBe("last");
});

test("one route may be a producer's for one parent and a consumer's for another", async () => {
  const route = httpRoute("r", "bank", [...CART, serviceParent("cart", { namespace: "shop" })], to("next"));
  expect(await routing([route])).toMatchObject({ bank_cart_web: "next", shop_cart_web: "cart", said: [] });
  expect(await routing([route], "default.bank")).toMatchObject({ bank_cart_web: "next", shop_cart_web: "next" });
});

test("a GRPCRoute displaces the HTTPRoutes of its own namespace alone", async () => {
  const http = httpRoute("a", "shop", [serviceParent("cart", { port: 90 })], to("next"));
  const grpc = (namespace: string) =>
    grpcRoute("b", namespace, [serviceParent("cart", { namespace: "shop" })], to("last", 90));
  const said = ["no-effect spec.parentRefs[0]"];
  expect(await routing([http, grpc("shop")])).toMatchObject({ shop_cart_calls: "last", shop_cart_web: "cart", said });
  expect(await routing([http, grpc("bank")])).toMatchObject({ shop_cart_calls: "next", said: [] });
});

const withRule = (rule: object, make = httpRoute) => make("r", "shop", CART, [{ ...to("next", 90)[0], ...rule }]);
const withParent = (parent: object) => httpRoute("r", "shop", [parent], to("next"));
const BACKEND = "spec.rules[0].backendRefs[0]";

test.for([
  [withParent(serviceParent("gone")), "not-found spec.parentRefs[0]"],
  [withParent(serviceParent("cart", { port: 5432 })), "unsupported spec.parentRefs[0]"],
  [withParent(serviceParent("cart", { kind: "service" })), "unsupported spec.parentRefs[0]"],
  [withParent({ group: "kuma.io", kind: "MeshService", name: "cart" }), "unsupported spec.parentRefs[0]"],
  [withParent(serviceParent("headless")), "unsupported spec.parentRefs[0]"],
  [withRule(to("next", 81)[0]!), `not-found ${BACKEND}`],
  [withRule(to("outside")[0]!), `unsupported ${BACKEND}`],
  [withRule(to("next")[0]!, grpcRoute), `unsupported ${BACKEND}`],
  [withRule({ backendRefs: [{ kind: "Bucket", name: "next" }] }), `unsupported ${BACKEND}`],
  [withRule({ retry: { attempts: 2 } }), "unsupported spec.rules[0].retry"],
  [withRule({ timeouts: { backendRequest: "1s" } }), "unsupported spec.rules[0].timeouts.backendRequest"],
  [withRule({ filters: [{ type: "CORS", cors: {} }] }), "unsupported spec.rules[0].filters[0]"],
  [withRule({ backendRefs: [] }), "risky spec.rules[0]"],
  [withRule({ backendRef: [] }), "unknown-field spec.rules[0].backendRef"],
  [withRule({ matches: [{ path: { value: "api" } }] }), "invalid spec.rules[0].matches[0].path.value"],
  [withRule({ matches: [{ header: [] }] }), "unknown-field spec.rules[0].matches[0].header"],
  [
    withRule({ matches: [{ method: { service: "a/b" } }] }, grpcRoute),
    "invalid spec.rules[0].matches[0].method.service",
  ],
] as const)("a fault is named at the route's own field (%#)", async ([route, said]) => {
  expect((await routing([route])).said).toEqual([said]);
});

test("a route for a Gateway is not read, however it is written", async () => {
  const route = httpRoute("r", "shop", [{ name: "cart" }], [{ nonsense: true }]);
  expect(await routing([route])).toMatchObject({ shop_cart_web: "cart", said: [] });
});

test("a route says so when MeshHTTPRoute is left out", async () => {
  const builtIns = (all: any[]) => all.filter(({ kind }) => kind !== "MeshHTTPRoute");
  const { diagnostics } = await rendered([...MESH, withRule({})], "default.web", { builtIns });
  expect(diagnostics).toMatchObject([{ resource: "HTTPRoute/default/r.shop", code: "unsupported" }]);
});

test("explain names the lines of a route's file, and a route follows its backend", async () => {
  const theirs = httpRoute("theirs", "bank", [serviceParent("cart", { namespace: "shop" })], to("last"));
  const { dir, path } = folderWith({ "r.yaml": dump(withRule(to("late")[0]!)), "theirs.yaml": dump(theirs) });
  const plane = await createControlPlane({ files: [dir] });
  onTestFinished(() => plane.close());
  await plane.apply(MESH);
  expect(plane.diagnostics()).toMatchObject([{ file: path("r.yaml"), line: 13, field: BACKEND }]);
  await plane.apply([native("late")]);
  expect(plane.diagnostics()).toEqual([]);
  const [{ policies, missed, backends }] = (await plane.explain("default.web", { to: "cart.shop:80" })).outbounds;
  const { values } = policies.find(({ kind }) => kind === "MeshHTTPRoute")!;
  expect(values.map(({ setBy }) => setBy)).toContainEqual({
    resource: "HTTPRoute/default/r.shop",
    file: path("r.yaml"),
    line: 12,
    field: "spec.rules[0].backendRefs",
  });
  expect(backends).toMatchObject([{ service: "late.shop" }]);
  expect(missed).toContainEqual(expect.objectContaining({ file: path("theirs.yaml"), field: "spec.parentRefs[0]" }));
});

describe("in a cluster", () => {
  const QUICK = { ...TIMING, firstRetryMs: 5, lastRetryMs: 20, renewMs: 30, statusMs: 10 };
  const TIMEOUTS = { kind: "CustomResourceDefinition", metadata: { name: "meshtimeouts.kuma.io" } };
  const route = (name: string) => httpRoute(name, "shop", CART, to("cart"), { generation: 1 });
  async function attached({ kubeconfig }: MockApi) {
    const engine = new Engine();
    onTestFinished(() => engine.close());
    await attachCluster(engine, { kubeconfig }, QUICK);
    return engine;
  }

  test.for([403, 404])("routes that are answered with %i are a warning, and the rest is served", async (status) => {
    const api = await mockApi([...GATEWAY_API_CRDS, native("cart")]);
    api.intercept = ({ plural }) => (plural === "grpcroutes" ? status : undefined);
    const engine = await attached(api);
    expect(engine.store.catalog.keys("Service/")).toHaveLength(1);
    expect(engine.diagnostics()).toMatchObject([{ severity: "warning", code: "cluster-failed" }]);
  });

  test.for([403, 404])("a status that is refused with %i is tried once, and holds up no other", async (status) => {
    const policy = { kind: "MeshTimeout", metadata: { name: "t", namespace: "shop", uid: "t" }, spec: {} };
    const api = await mockApi([...GATEWAY_API_CRDS, TIMEOUTS, native("cart"), policy]);
    api.intercept = ({ verb, plural }) => (verb === "patch" && plural === "meshtimeouts" ? status : undefined);
    const engine = await attached(api);
    for (const name of ["a", "b", "c"]) {
      api.put(route(name));
      await until(() => api.get("httproutes", name).status.parents.length === 1);
    }
    expect([api.count("patch", "meshtimeouts"), api.count("patch", "httproutes")]).toEqual([1, 3]);
    expect(engine.diagnostics().filter(({ code }) => code === "cluster-failed")).toHaveLength(status === 403 ? 1 : 0);
  });

  test("only the Lease's holder writes a status", async () => {
    const lease = (holderIdentity: string) => ({
      kind: "Lease",
      metadata: { name: "meshloom" },
      spec: { holderIdentity, leaseDurationSeconds: 3600 },
    });
    const api = await mockApi([...GATEWAY_API_CRDS, native("cart"), route("a"), lease("other")]);
    await attached(api);
    await until(() => api.count("get", "leases") > 5);
    expect(api.count("patch", "httproutes")).toBe(0);
    api.put(lease(""));
    await until(() => api.count("patch", "httproutes") === 1);
  });

  test("a route is in its namespace's mesh", async () => {
    const labels = { "kuma.io/sidecar-injection": "enabled", "kuma.io/mesh": "blue" };
    const api = await mockApi([...GATEWAY_API_CRDS, native("cart"), route("a")]);
    const { store } = await attached(api);
    api.put({ kind: "Namespace", metadata: { name: "shop", labels } });
    await until(() => expect(store.catalog.keys("HTTPRoute/")).toEqual(["HTTPRoute/blue/a.shop"]));
    expect(store.snapshot.has("default")).toBe(false);
  });
});
