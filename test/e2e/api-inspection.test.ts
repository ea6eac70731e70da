// What the API works out about proxies, services and policies, as `kumactl inspect` asks for it.
import { describe, expect, test } from "vitest";
import { adsClient } from "../support/ads-client.ts";
import { startApi } from "../support/api.ts";
import { HOST } from "../support/network.ts";
import { instance, readyPorts, registering } from "../support/registering.ts";
import { caller, endpoint, httpRoute, policy, prefixRule, service, toPolicy, workload } from "../support/resources.ts";
import { ALLOW_ALL, mtlsMesh } from "../support/tls.ts";
import { until } from "../support/wait.ts";

async function startWith(...resources: object[]) {
  const started = await startApi();
  expect((await started.call("POST /_apply", { body: resources })).body).toHaveProperty("revision");
  const get = async (path: string) =>
    (await started.call(`GET ${path.startsWith("/") ? "" : "/meshes/default/"}${path}`)).body;
  return {
    ...started,
    get,
    names: async (path: string) => (await get(path)).items.map(({ name }) => name),
    connect: (name: string) =>
      adsClient({ xds: started.plane.xdsAddress!, mode: "delta", node: `default.${name}` }).follow(),
  };
}

const port = (number: number, state = "Ready") => ({
  port: number,
  servicePort: number + 1000,
  protocol: "http",
  state,
});
const SHOP = [
  workload("shop-1", "shop", port(80), port(81)),
  workload("shop-2", "shop", port(80), port(81, "NotReady")),
  workload("shop-3", "shop", port(80), port(81)),
  {
    type: "Dataplane",
    name: "edge",
    networking: { address: HOST, gateway: { tags: { "kuma.io/service": "edge-proxy" } } },
  },
];

describe("statuses", () => {
  test("follow proxies as they connect and leave", async () => {
    const { get, names, connect } = await startWith(...SHOP);
    const withStatus = (status: string) => names(`dataplanes/_overview?filter[status]=${encodeURIComponent(status)}`);
    expect(await withStatus("offline")).toHaveLength(4);
    const [first] = await Promise.all(["shop-1", "shop-2", "edge"].map(connect));
    expect(await Promise.all(["Online", "Partially degraded", "Offline"].map(withStatus))).toEqual([
      ["edge", "shop-1"],
      ["shop-2"],
      ["shop-3"],
    ]);
    expect((await get("/mesh-insights")).items).toMatchObject([
      {
        name: "default",
        dataplanes: { total: 4, online: 2, partiallyDegraded: 1, offline: 1 },
        resources: { MeshService: { total: 1 } },
      },
    ]);
    expect((await get("service-insights")).items).toMatchObject([
      { name: "shop", status: "partially_degraded", dataplanes: { online: 1, total: 3 } },
    ]);
    expect((await get("meshservices/shop")).status.dataplaneProxies).toEqual({ total: 3, connected: 2, healthy: 2 });
    expect((await get("workloads/shop")).status.dataplaneProxies).toEqual({ total: 3, connected: 2, healthy: 3 });

    const subscriptions = async (name: string) =>
      (await get(`dataplanes/${name}/_overview`)).dataplaneInsight.subscriptions;
    expect(await subscriptions("shop-3")).toEqual([]);
    expect((await subscriptions("shop-1"))[0]).not.toHaveProperty("disconnectTime");
    first.close();
    await until(async () => (await subscriptions("shop-1"))[0].disconnectTime !== undefined);
    expect((await get("service-insights/shop")).status).toBe("offline");
  });

  test("of a service have its addresses, its identities and whether it can serve, whatever was exported", async () => {
    const stale = { vips: [{ ip: "241.0.0.1" }], dataplaneProxies: { total: 9 } };
    const gone = { ...policy("MeshService", "gone", { state: "Available", ports: [{ port: 1 }] }), status: stale };
    const { get, plane } = await startWith(mtlsMesh(), ALLOW_ALL, ...SHOP);
    await plane.apply([gone]);
    expect(await get("meshservices/shop")).toMatchObject({
      labels: { "kuma.io/managed-by": "meshservice-generator" },
      spec: { state: "Available", identities: [{ type: "SpiffeID", value: "spiffe://default/shop" }] },
      status: {
        tls: { status: "Ready" },
        vips: plane
          .mesh()
          .addresses("shop")
          .map((ip) => ({ ip })),
        addresses: expect.arrayContaining([expect.objectContaining({ hostname: "shop.svc.mesh.local" })]),
      },
    });
    expect(await get("meshservices/gone")).toMatchObject({
      spec: { state: "Unavailable" },
      status: { dataplaneProxies: { total: 0 } },
    });
    expect((await get("dataplanes/shop-1/_overview")).dataplaneInsight.mTLS).toEqual({
      issuedBackend: "ca",
      supportedBackends: ["ca"],
    });
  });
});

test("a generated service is listed and found like any other, and can be replaced but not deleted", async () => {
  const { call, get, names } = await startWith(...SHOP, policy("MeshService", "basket", {}));
  expect(await names("/meshservices")).toEqual(["basket", "shop"]);
  for (const kind of ["meshservices", "workloads"]) {
    const shown = await get(`${kind}/shop`);
    expect(await get(`/_kri/${shown.kri}`)).toEqual(shown);
    expect((await call(`DELETE /meshes/default/${kind}/shop`)).status).toBe(409);
  }
  expect(await names("meshservices/shop/_dataplanes")).toEqual(["shop-1", "shop-2", "shop-3"]);
  expect(
    (await call("PUT /meshes/default/meshservices/shop", { body: policy("MeshService", "shop", {}) })).status,
  ).toBe(201);
  expect([await names("meshservices"), await names("meshservices/shop/_dataplanes")]).toEqual([["basket", "shop"], []]);
});

test("a registered Dataplane shows its real state, can be overridden, and cannot be deleted", async () => {
  const { call, get, plane } = await startWith();
  const [dataplane, path] = [instance("api-1", "api", 81, 82), "/meshes/default/dataplanes/api-1"];
  const client = registering(plane.xdsAddress!, dataplane);
  client.request("clusters");
  await client.next();
  const inbound = async () => (await get(path)).networking.inbound[0];
  expect(await inbound()).toMatchObject({ state: "NotReady", health: { ready: false } });
  client.close();
  await registering(plane.xdsAddress!, dataplane).follow();
  await until(async () => (await inbound()).state === "Ready");
  expect((await call(`DELETE ${path}`)).body).toMatchObject({
    status: 409,
    detail: expect.stringContaining("stop the proxy"),
  });
  expect((await call(`PUT ${path}`, { body: instance("api-1", "api", 91, 82) })).status).toBe(201);
  expect([(await inbound()).port, readyPorts(plane, "api").includes(81)]).toEqual([91, false]);
});

test("lists filter by tag and gateway, and refuse what they cannot mean", async () => {
  const { get, names } = await startWith(
    ...SHOP,
    endpoint("api-1", "api", "http", 80),
    endpoint("api-2", "api-next", "http", 80),
  );
  expect(await names("dataplanes?tag=kuma.io/service:api")).toEqual(["api-1"]);
  expect(await names("dataplanes/_overview?tag=kuma.io/service:api")).toEqual(["api-1", "api-2"]);
  expect(await names("/dataplanes+insights?gateway=true")).toEqual(["edge"]);
  expect(await names("dataplanes?gateway=false&name=e")).toEqual([]);
  for (const query of [
    "?gateway=maybe",
    "?filter[labels.a]=1&filter[labels.a]=2",
    "?filter[status]=Online",
    "/_overview?filter[status]=Up",
  ])
    expect(await get(`dataplanes${query}`)).toMatchObject({ status: 400, invalid_parameters: [{ source: "query" }] });
  for (const path of ["dataplanes", "dataplanes/_overview", "service-insights"])
    expect((await get(`/meshes/nowhere/${path}`)).status).toBe(404);
  expect([
    (await get("/_kri/kri_nokind_default___edge_")).status,
    (await get("/_kri/kri_dp_default___nobody_")).status,
  ]).toEqual([400, 404]);
});

test("SNIs are in order of port, and an external service has one", async () => {
  const spec = { match: { port: 443 }, endpoints: [{ address: "pay.test", port: 8443 }] };
  const { call, get } = await startWith(
    policy("MeshService", "db", { ports: [{ port: 9, name: "admin" }, { port: 5 }] }),
    policy("MeshExternalService", "pay", spec),
  );
  expect((await get("meshservices/db")).snis.map(({ sni }) => sni)).toEqual([
    "sni.msvc.default.default.db.5",
    "sni.msvc.default.default.db.admin",
  ]);
  expect((await get("meshexternalservices/pay")).snis).toEqual([
    { port: 443, sni: "sni.extsvc.default.default.pay.443" },
  ]);
  const dotted = await call("PUT /meshes/default/meshexternalservices/pay.eu", {
    body: policy("MeshExternalService", "pay.eu", spec),
  });
  expect(dotted.body.warnings).toEqual([expect.stringContaining("deprecated"), expect.stringContaining("SNI")]);
});

describe("policies", () => {
  const timeout = (name: string, idleTimeout: string, to?: object) =>
    toPolicy("MeshTimeout", name, { idleTimeout }, to);
  const WORLD = [
    policy("MeshService", "db", {
      selector: { dataplaneTags: { tier: "data" } },
      ports: [{ port: 5, name: "sql", appProtocol: "http" }],
    }),
    endpoint("db-1", "store", "http", 6, { name: "main", servicePort: 7, tags: { tier: "data" } }),
    caller("web", { 1: { backendRef: service("db", { port: 5 }) } }),
    timeout("all", "1s"),
    timeout("db", "2s", service("db")),
    timeout("sql", "3s", service("db", { sectionName: "sql" })),
    httpRoute("split", "db", [prefixRule("/a", {})]),
    policy("MeshTimeout", "in", {
      targetRef: { kind: "Dataplane", name: "db-1" },
      rules: [{ default: { idleTimeout: "4s" } }],
    }),
  ];

  test("of an outbound are its port's, else its service's, else the mesh's, and include its routes", async () => {
    const { get } = await startWith(...WORLD);
    const confs = async (rest: string) =>
      (await get(`dataplanes/web/_outbounds/kri_msvc_default___${rest}/_policies`)).policies.map(({ conf }) => conf[0]);
    const route = { rules: [prefixRule("/a", {})] };
    expect(await confs("db_sql")).toEqual([route, { idleTimeout: "3s" }]);
    expect(await confs("db_")).toEqual([route, { idleTimeout: "2s" }]);
    expect(await confs("other_80")).toEqual([{ idleTimeout: "1s" }]);
    expect(await confs("db_sql/_routes/kri_mhttpr_default___other_")).toEqual([{ idleTimeout: "3s" }]);
    expect((await get("dataplanes/web/_outbounds/kri_msvc_default___other_80/_routes/no-kri/_policies")).status).toBe(
      400,
    );
    expect((await get("dataplanes/db-1/_inbounds/kri_dp_default___db-1_6/_policies")).policies).toMatchObject([
      { rules: [{ conf: { idleTimeout: "4s" } }] },
    ]);
  });

  test("and Dataplanes lead to each other, in 2.14's form too", async () => {
    const { get, names } = await startWith(...WORLD);
    expect(await get("dataplanes/web/policies")).toMatchObject({
      kind: "SidecarDataplane",
      items: [
        {
          type: "service",
          matchedPolicies: {
            MeshHTTPRoute: [{ name: "split" }],
            MeshTimeout: [{ name: "all" }, { name: "db" }, { name: "sql" }],
          },
        },
      ],
    });
    expect((await get("dataplanes/db-1/policies")).items[0]).toMatchObject({
      type: "inbound",
      name: `${HOST}:6`,
      service: "store",
      matchedPolicies: { MeshTimeout: [{ name: "in" }] },
    });
    expect((await get("meshtimeouts/in/dataplanes")).items).toMatchObject([
      { kind: "SidecarDataplane", dataplane: { name: "db-1" } },
    ]);
    const { next } = await get("meshtimeouts/all/_resources/dataplanes?size=1");
    expect(await (await fetch(next)).json()).toMatchObject({ items: [{ name: "web" }], next: null });
    // A service selects a Dataplane whether or not that has its port.
    expect(await names("meshservices/db/_resources/dataplanes")).toEqual(["db-1"]);
  });

  test("in shadow show in a proxy's configuration only when asked for, with the patch that leads there", async () => {
    const conf = { connectionTimeout: "7s" };
    const shadow = { ...toPolicy("MeshTimeout", "next", conf), labels: { "kuma.io/effect": "shadow" } };
    const { get, plane } = await startWith(...WORLD, shadow);
    const [type, name] = ["type.googleapis.com/envoy.config.cluster.v3.Cluster", "kri_msvc_default___db_sql"];
    const live = await get("dataplanes/web/_config?shadow=false&include=diff");
    expect([live.xds[type][name], live.diff]).toEqual([(await plane.render("default.web")).clusters[0], []]);
    const { xds, diff } = await get("dataplanes/web/_config?shadow=true&include=diff");
    expect(xds[type][name].connectTimeout).toBe("7s");
    expect(diff).toEqual([{ op: "replace", path: `/${type.replace("/", "~1")}/${name}/connectTimeout`, value: "7s" }]);
    expect(await get("dataplanes/web/_config")).toEqual({ xds: live.xds });
    const statuses = ["web/_config?shadow=maybe", "web/_config?include=all", "nobody/_config"].map(
      async (path) => (await get(`dataplanes/${path}`)).status,
    );
    expect(await Promise.all(statuses)).toEqual([400, 400, 404]);
  });
});

test("a layout has a SPIFFE ID only if the proxy can have it, and its MeshIdentity is ready", async () => {
  const identity = (path: string) =>
    policy("MeshIdentity", "all", {
      selector: { dataplane: {} },
      spiffeID: { trustDomain: "shop.test", path },
      provider: { type: "Bundled", bundled: { autogenerate: { enabled: true } } },
    });
  const { get, plane, connect } = await startWith(...SHOP);
  const idWith = async (resource: object) =>
    (await plane.apply([resource])) && (await get("dataplanes/shop-1/_layout")).spiffeId;
  expect(await idWith(identity('/{{ label "team" }}'))).toBeUndefined();
  expect(await idWith(identity("/{{ .Workload }}"))).toBe("spiffe://shop.test/shop");
  const waiting = { ...identity("/w"), status: { conditions: [{ type: "Ready", status: "False" }] } };
  expect(await idWith(waiting)).toBeUndefined();
  await connect("shop-1");
  expect(await idWith(waiting)).toBe("spiffe://shop.test/w");
});

test("a transparent proxy's layout has what it reaches, generated and tagged services included", async () => {
  const transparent = (name: string, transparentProxying: object) => ({
    type: "Dataplane",
    name,
    networking: { address: HOST, transparentProxying },
  });
  const { get } = await startWith(
    ...SHOP,
    endpoint("api-1", "api", "http", 8080),
    toPolicy("MeshTimeout", "api", { idleTimeout: "2s" }, "api"),
    transparent("open", {}),
    transparent("narrow", { reachableBackends: { refs: [service("shop", { port: 81 })] } }),
    transparent("closed", { reachableBackends: {} }),
  );
  const reached = async (name: string) => (await get(`dataplanes/${name}/_layout`)).outbounds.map(({ kri }) => kri);
  const [api, ...shop] = await reached("open");
  expect([api, ...shop]).toEqual(["api_80", "shop_80", "shop_81"].map((end) => `kri_msvc_default___${end}`));
  expect([await reached("narrow"), await reached("closed")]).toEqual([[shop[1]], []]);
  expect((await get(`dataplanes/open/_outbounds/${api}/_policies`)).policies).toMatchObject([
    { conf: [{ idleTimeout: "2s" }] },
  ]);
});
