// Services' host names and addresses, as facts.
import { expect, test } from "vitest";
import { createControlPlane } from "../../pkg/control-plane/index.ts";
import { MeshStore } from "../../pkg/sources/mesh-store.ts";
import { memoryStore } from "../../pkg/sources/stores/store.ts";
import { startApi } from "../support/api.ts";
import { rendered } from "../support/plane.ts";
import { endpoint, hostnameGenerator, policy, service, workload } from "../support/resources.ts";

const written = (name: string, labels = {}) => ({
  ...policy("MeshService", name, { selector: { dataplaneTags: {} }, ports: [{ port: 80 }] }),
  labels,
});
const external = (name: string, labels = {}) => ({
  ...policy("MeshExternalService", name, { match: { port: 443 }, endpoints: [{ address: "db.test", port: 443 }] }),
  labels,
});
const native = (name: string, spec = {}) => ({
  apiVersion: "v1",
  kind: "Service",
  metadata: { name, namespace: "shop" },
  spec: { ports: [{ port: 80 }], ...spec },
});
const WEB = { type: "Dataplane", name: "web", networking: { address: "10.0.0.1", transparentProxying: {} } };

function storeWith(...resources: object[]) {
  const store = new MeshStore();
  store.apply(resources);
  const names = (name: string) => store.mesh("default").hostnames(name);
  const warnings = (code: string) => store.diagnostics().filter((each) => each.code === code);
  return { store, names, warnings };
}

test("each kind of service has its default names", () => {
  const { names, warnings } = storeWith(
    endpoint("a", "orders", "http", 80),
    endpoint("b", "Cart_shop_svc_80", "http", 80),
    endpoint("c", "no spaces, please", "http", 80),
    workload("d", "stock", { port: 80 }),
    written("pay-x7", { "kuma.io/display-name": "pay" }),
    external("bank"),
    native("till"),
  );
  expect(
    ["orders", "Cart_shop_svc_80", "no spaces, please", "stock", "pay-x7", "bank", "till.shop", "none"].map(names),
  ).toEqual([
    ["orders.mesh", "orders.svc.mesh.local"],
    ["cart_shop_svc_80.mesh", "cart.shop.svc.80.mesh"],
    [],
    ["stock.mesh", "stock.svc.mesh.local"],
    ["pay-x7.mesh", "pay.svc.mesh.local"],
    ["bank.mesh", "bank.extsvc.mesh.local"],
    ["till.shop.mesh"],
    [],
  ]);
  expect(warnings("hostname-conflict")).toEqual([]);
});

test("a tag and a MeshService of one name share the names out as in Kuma, with no warning", () => {
  const { store, warnings } = storeWith(endpoint("a", "orders", "http", 80), written("orders"));
  const mesh = store.mesh("default");
  const names = [{}, { port: 80 }].map((port) => mesh.hostnames(mesh.destination(service("orders", port))));
  expect([names, warnings("hostname-conflict")]).toEqual([[["orders.mesh"], ["orders.svc.mesh.local"]], []]);
});

test("a HostnameGenerator names the services that it selects in every mesh, until it is deleted", () => {
  const template = '{{.Name}}.{{ .Namespace }}.{{ label "team" }}.{{ .Zone }}.{{ .Mesh }}.internal';
  const inCluster = hostnameGenerator("teams", template, { "kuma.io/env": "kubernetes" });
  const { store, names, warnings } = storeWith(
    { ...native("till"), metadata: { name: "till", namespace: "shop", labels: { team: "red" } } },
    native("bare"),
    endpoint("a", "orders", "http", 80),
    { ...workload("b", "stock", { port: 80 }), mesh: "other" },
    external("bank"),
    inCluster,
    hostnameGenerator("apps", "{{ .DisplayName }}.apps", { "kuma.io/managed-by": "meshservice-generator" }),
    hostnameGenerator("outside", "{{ .DisplayName }}.example.com", { "kuma.io/origin": "zone" }, "meshExternalService"),
  );
  const last = ["till.shop", "orders", "bank"].map((name) => names(name).at(-1));
  expect(last).toEqual(["till.shop.red.default.default.internal", "orders.apps", "bank.example.com"]);
  expect(store.mesh("other").hostnames("stock")).toContain("stock.apps");
  expect(warnings("no-hostname")).toMatchObject([
    { resource: "Service/default/bare.shop", message: expect.stringContaining('{{ label "team" }} comes to nothing') },
  ]);
  expect(store.delete([inCluster]).diagnostics).toEqual([]);
  expect([names("till.shop"), warnings("no-hostname")]).toEqual([["till.shop.mesh"], []]);
});

test("a name has one owner across kinds, whoever is added is told, and the next in line inherits it", () => {
  const shared = { alias: "db" };
  const { store, names, warnings } = storeWith(
    hostnameGenerator("inside", '{{ label "alias" }}.corp', shared),
    hostnameGenerator("outside", '{{ label "alias" }}.corp', shared, "meshExternalService"),
    external("bank", shared),
  );
  expect(names("bank")).toContain("db.corp");
  const message =
    'the host name "db.corp" leads to the MeshService "rows", and so not to the MeshExternalService "bank"';
  const conflict = { resource: "MeshExternalService/default/bank", message: expect.stringContaining(message) };
  expect(store.apply([written("rows", shared)]).diagnostics).toContainEqual(expect.objectContaining(conflict));
  expect([names("rows").at(-1), names("bank").at(-1)]).toEqual(["db.corp", "bank.extsvc.mesh.local"]);
  expect(warnings("hostname-conflict")).toMatchObject([conflict]);
  store.delete([written("rows")]);
  expect([names("bank").at(-1), warnings("hostname-conflict")]).toEqual(["db.corp", []]);
});

test("a workload's label takes no name from a written service, and neither a generator nor another spelling a service's own", () => {
  const { names, warnings } = storeWith(
    hostnameGenerator("aliases", '{{ label "alias" }}.mesh', { named: "yes" }),
    written("pay", { named: "yes", alias: "api" }),
    written("thief", { named: "yes", alias: "pay" }),
    workload("w", "api", { port: 80 }),
    workload("x", "stock", { port: 80 }),
    endpoint("y", "Stock", "http", 80),
  );
  expect(["pay", "thief", "api", "Stock"].map(names)).toEqual([
    ["pay.mesh", "pay.svc.mesh.local", "api.mesh"],
    ["thief.mesh", "thief.svc.mesh.local"],
    ["api.svc.mesh.local"],
    [],
  ]);
  expect(warnings("hostname-conflict")).toHaveLength(3);
});

test("adding a service costs only its own names, even if all claim one", () => {
  const costs = [10, 300].map((size) => {
    const { store, warnings } = storeWith(
      hostnameGenerator("apps", "{{ .Name }}.apps"),
      hostnameGenerator("careless", "all.apps"),
      ...Array.from({ length: size }, (_, at) => written(`app-${at}`)),
    );
    expect(warnings("hostname-conflict")).toHaveLength(size - 1);
    const before = store.builder.graph.computations;
    const { step } = store.apply([written("new")]);
    return [step.services.length, store.builder.graph.computations - before];
  });
  expect(costs).toEqual([
    [1, 2],
    [1, 2],
  ]);
});

test.for([
  ["error", "invalid", { template: "{{ .Nmae }}.apps" }],
  ["error", "invalid", { template: "{{ .Name }}.Apps" }],
  ["error", "invalid", { template: "{{ .Name }}..apps" }],
  ["error", "invalid", { template: "{{ .Name .apps" }],
  ["error", "invalid", { template: "{{".repeat(100_000) }],
  ["error", "invalid", { selector: {} }],
  ["error", "invalid", { selector: { meshService: {}, meshExternalService: {} } }],
  ["warning", "unsupported", { template: '{{ .Name | printf "%s" }}.apps' }],
  ["warning", "unsupported", { selector: { meshMultiZoneService: {} } }],
])("a generator that cannot work names nothing, and is reported: %s %s %#", ([severity, code, fields]) => {
  const good = hostnameGenerator("apps", "{{ .Name }}.apps");
  const { store, names } = storeWith(workload("w", "pay", { port: 80 }), {
    ...good,
    spec: { ...good.spec, ...fields },
  });
  expect(store.diagnostics()).toMatchObject([
    {
      severity,
      code,
      field: `spec.${Object.keys(fields)[0]}`.concat(
        severity === "warning" && fields.selector ? ".meshMultiZoneService" : "",
      ),
    },
  ]);
  expect(names("pay")).toHaveLength(2);
});

test("in Kubernetes form, only the system namespace may name services", () => {
  const { spec } = hostnameGenerator("", "{{ .Name }}.apps");
  const inNamespace = (namespace: string) => ({
    apiVersion: "kuma.io/v1alpha1",
    kind: "HostnameGenerator",
    metadata: { name: "apps", namespace },
    spec,
  });
  const { store, names, warnings } = storeWith(workload("w", "pay", { port: 80 }), inNamespace("tenant"));
  expect([names("pay").length, warnings("no-effect")]).toMatchObject([2, [{ field: "metadata.namespace" }]]);
  store.apply([inNamespace("kuma-system")]);
  expect(names("pay")).toContain("pay.apps");
});

test("a generator that an earlier release stored in a mesh does not stop the start", async () => {
  const value = { document: hostnameGenerator("apps", "{{ .Name }}.apps"), creationTime: "", modificationTime: "" };
  const plane = await createControlPlane({
    store: memoryStore([{ key: "resources/HostnameGenerator/default/apps", value }]),
  });
  expect(plane.diagnostics()).toEqual([]);
  await plane.close();
});

test("a Kubernetes Service's listener is also at its cluster IPs, which no other service has", async () => {
  const { plane, listeners } = await rendered([
    WEB,
    native("a", { clusterIP: "10.96.0.5", clusterIPs: ["10.96.0.5", "FD00:0::5"] }),
    native("b", { clusterIP: "10.96.0.5" }),
    native("headless", { clusterIP: "None" }),
    native("wild", { clusterIP: "0.0.0.0" }),
  ]);
  const further = ["a", "b", "headless", "wild"].map((name) => plane.mesh().addresses(`${name}.shop`).slice(1));
  expect(further).toEqual([["10.96.0.5", "fd00::5"], [], [], []]);
  const { additionalAddresses } = listeners.find(({ name }) => name.includes("_shop_a_"));
  expect(additionalAddresses.map(({ address }) => address.socketAddress.address)).toEqual(further[0]);
  expect(plane.diagnostics().filter(({ code }) => code === "address-conflict")).toMatchObject([
    { resource: "Service/default/b.shop" },
  ]);

  const [virtualIp] = plane.mesh().addresses("wild.shop");
  await plane.apply([native("b", { clusterIP: virtualIp })]);
  expect([plane.mesh().addresses("wild.shop"), plane.mesh().addresses("b.shop")[1]]).toEqual([[], virtualIp]);
});

test("a tag is called on port 80, on the port in its name, and with meshServices on each of its endpoints' alone", async () => {
  const tag = "cart_shop_svc_90";
  const { plane } = await rendered([
    { type: "Mesh", name: "default", meshServices: { mode: "Everywhere" } },
    WEB,
    endpoint("a", tag, "tcp", 8080),
    endpoint("b", tag, "tcp", 8081),
  ]);
  const { outbounds } = await plane.explain("default.web");
  expect(Object.fromEntries(outbounds.map(({ listen, cluster }) => [listen.split(":")[1], cluster === tag]))).toEqual({
    80: true,
    90: true,
    8080: false,
    8081: false,
  });
});

test("the API, explain and the page show names and addresses", async () => {
  const { plane, call: api } = await startApi();
  await plane.apply([WEB, workload("w", "pay", { port: 80 })]);
  expect(
    (await api("PUT /hostnamegenerators/apps", { body: hostnameGenerator("apps", "{{ .Name }}.apps") })).status,
  ).toBe(201);
  const [hostnames, addresses] = [["pay.mesh", "pay.svc.mesh.local", "pay.apps"], plane.mesh().addresses("pay")];
  expect(addresses).toEqual([expect.stringMatching(/^241\./)]);
  expect((await api("GET /_services")).body.services).toMatchObject([{ hostnames, meshAddresses: addresses }]);
  expect((await plane.explain("default.web", { to: "pay.apps" })).outbounds).toMatchObject([{ hostnames, addresses }]);
  expect((await api("GET /gui/data?mesh=default")).body.services).toContainEqual(
    expect.objectContaining({ hostnames, addresses }),
  );
  expect((await api("GET /meshes/default/meshservices/pay/_hostnames")).body.items).toEqual([
    { hostname: "pay.apps", zones: [{ name: "default" }] },
  ]);
  expect(plane.resources("HostnameGenerator")).toEqual([hostnameGenerator("apps", "{{ .Name }}.apps")]);
  expect((await api("DELETE /hostnamegenerators/apps")).status).toBe(200);
  expect(plane.mesh().hostnames("pay")).toHaveLength(2);
});
