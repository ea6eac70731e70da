// Filters that are sent apart from their listeners, runtime values, and what a draft may not ask for.
import { expect, test } from "vitest";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { decodedResource } from "../../pkg/envoy/resource.ts";
import { configDiff } from "../../pkg/inspect/diff.ts";
import { addHttpFilter, definePolicy, field, httpManagers, tcpProxies, typed, z } from "../../pkg/policy/index.ts";
import { assertPure, sampleResources, testMesh } from "../../pkg/testing/index.ts";
import { rendered } from "../support/plane.ts";
import { caller, endpoint, policy, service, tcpRoute, toPolicy } from "../support/resources.ts";

const TCP_FILTER = "envoy.filters.network.tcp_proxy";
const ADS = { ads: {} };
const MESH = sampleResources({ api: "http", db: "tcp", spare: "tcp" });
const MOVED = tcpRoute("move", "db", [service("spare")]);
const ON = toPolicy("Mine", "mine", {}, "api");

const plugin = (fields: object, kind = "Mine") => definePolicy({ kind, conf: z.looseObject({}), ...fields });
const patch = (...appendModifications: object[]) => policy("MeshProxyPatch", "p", { default: { appendModifications } });
const client = (resources: unknown[], ...plugins) => rendered([...MESH, ...resources], "default.client", { plugins });

function buffering(listener, { conf, discoverFilter }) {
  const typedConfig = typed("envoy.extensions.filters.http.buffer.v3.Buffer", { maxRequestBytes: conf.bytes ?? 1 });
  addHttpFilter(listener, { name: "buffer", typedConfig });
  discoverFilter("buffer");
}

async function engineOf(resources: unknown[], ...plugins) {
  const engine = new Engine({ plugins });
  await engine.publish(engine.store.apply(resources));
  return engine;
}

test("a mesh with only the defaults has no extension config and no runtime layer", async () => {
  const { plane } = await client([]);
  for (const id of ["default.client", "default.db"])
    expect(Object.keys(await plane.render(id))).toEqual(["clusters", "endpoints", "listeners", "routes"]);
});

test("a patch and a later plugin find a built-in's filter whole, and so does a plugin's test", async () => {
  const later = plugin({
    outbound: { listener: (listener) => void (tcpProxies(listener)[0]!.statPrefix += "_seen") },
  });
  const match = { name: TCP_FILTER };
  const sniCluster = typed("envoy.extensions.filters.network.sni_cluster.v3.SniCluster", {});
  const resources = [
    MOVED,
    toPolicy("Mine", "mine", {}, "db"),
    patch(
      { networkFilter: { operation: "Patch", match, jsonPatches: [{ op: "add", path: "/idleTimeout", value: "7s" }] } },
      {
        networkFilter: {
          operation: "AddBefore",
          match,
          value: JSON.stringify({ name: "sni", typedConfig: sniCluster }),
        },
      },
    ),
  ];
  const typedConfig = { cluster: "spare", statPrefix: "db_seen", idleTimeout: "7s" };
  const { listeners, extensionConfigs } = await client(resources, later);
  expect(extensionConfigs).toMatchObject([{ typedConfig }]);
  expect(listeners[1].filterChains[0].filters).toEqual([
    { name: "sni", typedConfig: sniCluster },
    { name: TCP_FILTER, typedConfig: expect.objectContaining(typedConfig) },
  ]);
});

test("diff shows an edit as one change that all proxies share and that drains nothing", async () => {
  const mesh = [...MESH, caller("one", { 1: "db" }), caller("two", { 1: "db" })];
  const idle = (idleTimeout: string) => engineOf([...mesh, toPolicy("MeshTimeout", "idle", { idleTimeout }, "db")]);
  const { diff } = await configDiff(await idle("1m"), await idle("2m"));
  expect(diff.differences).toMatchObject([
    { type: "extensionConfigs", drains: null, fields: [{ field: "typedConfig.idleTimeout", from: "60s", to: "120s" }] },
  ]);
  expect([diff.differences[0].proxies.length, diff.differences[0].resources.length]).toEqual([3, 2]);
});

test.for([
  ["a network filter that a guard edits", true, "db", TCP_FILTER],
  ["an HTTP connection manager", false, "api", "envoy.filters.network.http_connection_manager"],
] as const)(
  "%s stays in its listener, so that an edit reaches open connections",
  async ([, guardsTraffic, to, name]) => {
    const listener = (draft, { discoverFilter }) => {
      for (const proxy of tcpProxies(draft)) proxy.maxDownstreamConnectionDuration = "9s";
      discoverFilter(name);
    };
    const resources = [...(to === "db" ? [MOVED] : []), toPolicy("Mine", "mine", {}, to)];
    const { listeners, extensionConfigs } = await client(resources, plugin({ guardsTraffic, outbound: { listener } }));
    expect([listeners.length, extensionConfigs]).toEqual([3, undefined]);
  },
);

test("chains share a configuration only where theirs are equal", async () => {
  const listener = (draft) => {
    const chain = (destinationPort) => ({
      ...structuredClone(draft.filterChains[0]),
      filterChainMatch: { destinationPort },
    });
    draft.filterChains.push(chain(1), chain(2));
    tcpProxies(draft)[2]!.statPrefix = "other";
  };
  const resources = [MOVED, toPolicy("Mine", "mine", {}, "db")];
  const { listeners, extensionConfigs } = await client(resources, plugin({ outbound: { listener } }));
  const prefixOf = ({ filters }) => filters[0].typedConfig.statPrefix;
  expect([listeners[1].filterChains.map(prefixOf), extensionConfigs.length]).toEqual([["db", "db", "other"], 2]);
});

test("a Secret's data in a filter that is sent apart reaches the proxy, and no view", async () => {
  const keyed = definePolicy({
    kind: "Mine",
    conf: z.object({ script: field.secretRef }),
    outbound: {
      listener(listener, { conf, discoverFilter, useSecretData }) {
        const defaultSourceCode = useSecretData(conf.script);
        addHttpFilter(listener, {
          name: "lua",
          typedConfig: typed("envoy.extensions.filters.http.lua.v3.Lua", { defaultSourceCode }),
        });
        discoverFilter("lua");
      },
    },
  });
  const data = btoa("-- hush");
  const secret = { type: "Secret", name: "script", data };
  const engine = await engineOf(
    [...MESH, secret, toPolicy("Mine", "mine", { script: { name: "script" } }, "api")],
    keyed,
  );
  const { config, diagnostics } = await engine.render("default.client", { kind: "envoy" });
  expect([diagnostics, config.extensionConfigs?.length]).toEqual([[], 1]);
  expect(JSON.stringify(config)).not.toContain(data);
  const { diff } = await configDiff(await engineOf(MESH, keyed), engine);
  expect(JSON.stringify(diff)).toContain("[Secret script]");
  expect(JSON.stringify(diff)).not.toContain(data);
  const proxy = engine.generator.open("default.client", { kind: "envoy" });
  await engine.generator.idle();
  expect(proxy.set.resources.extensionConfigs.values()[0].wire).toContain("-- hush");
});

test("a gRPC client gets the filter in its listener", async () => {
  const listener = (draft, { discoverFilter }) => {
    const abort = { httpStatus: 500, percentage: { numerator: 1 } };
    addHttpFilter(draft, {
      name: "fault",
      typedConfig: typed("envoy.extensions.filters.http.fault.v3.HTTPFault", { abort }),
    });
    discoverFilter("fault");
  };
  const { plane, extensionConfigs } = await client([ON], plugin({ outbound: { listener } }));
  const grpc = await plane.render("default.client", { grpc: ["api"] });
  expect([extensionConfigs.length, grpc.extensionConfigs]).toEqual([1, undefined]);
  expect(httpManagers(grpc.listeners[0])[0].httpFilters[0]).toMatchObject({
    name: "fault",
    typedConfig: { abort: {} },
  });
});

test("assertPure sees into extension configs and runtime values", async () => {
  let count = 0;
  const listener = (draft, context) => buffering(draft, { ...context, conf: { bytes: ++count } });
  await expect(assertPure(plugin({ outbound: { listener } }), [...MESH, ON])).rejects.toThrow(/maxRequestBytes/);
  const counting = plugin({ proxy: { resources: () => ({ runtime: { count: ++count } }) } });
  await expect(assertPure(counting, [...MESH, policy("Mine", "all", { default: {} })])).rejects.toThrow(/layer\.count/);
});

const onManager = (edit) => ({ listener: (listener) => void edit(httpManagers(listener)[0]) });
const OUR_CLUSTER = {
  apiConfigSource: { apiType: "DELTA_GRPC", grpcServices: [{ envoyGrpc: { clusterName: "ads_cluster" } }] },
};
const onDemand = (source: object) => ({
  listener: (listener) =>
    addHttpFilter(listener, {
      name: "on-demand",
      typedConfig: typed("envoy.extensions.filters.http.on_demand.v3.OnDemand", { odcds: { source } }),
    }),
});
const discovery = (more = {}) => ({
  listener: (listener) =>
    addHttpFilter(listener, { name: "x", configDiscovery: { configSource: ADS, typeUrls: ["a"], ...more } }),
});
const vhds = (source: object) => ({
  proxy: { finish: ({ type, value }) => void Object.assign(value, type === "routes" && { vhds: source }) },
});
const scopedRoutes = {
  name: "scopes",
  scopeKeyBuilder: { fragments: [{ headerValueExtractor: { name: "x-scope" } }] },
  rdsConfigSource: ADS,
  scopedRds: { scopedRdsConfigSource: ADS },
};
const ledsClusterLocalityConfig = { ledsConfig: ADS, ledsCollectionName: "all" };
const loadAssignment = { clusterName: "far", endpoints: [{ ledsClusterLocalityConfig }] };
const perRoute = typed("envoy.extensions.filters.http.buffer.v3.BufferPerRoute", { disabled: true });
const setting = (runtime: unknown, more = {}) => ({ proxy: { resources: () => ({ runtime }) }, ...more });

test.for<[string, any, string]>([
  ["VHDS", vhds({ configSource: OUR_CLUSTER }), "asks for virtual hosts (VHDS), which Meshloom does not serve"],
  ["VHDS in snake case", vhds({ config_source: { self: {} } }), "(VHDS)"],
  ["SRDS", { outbound: onManager((manager) => Object.assign(manager, { rds: undefined, scopedRoutes })) }, "(SRDS)"],
  ["LEDS", { outbound: { endpoints: (draft) => void draft.endpoints.push({ ledsClusterLocalityConfig }) } }, "(LEDS)"],
  [
    "LEDS in an added cluster",
    { outbound: { cluster: (_, { addCluster }) => void addCluster({ name: "far", loadAssignment }) } },
    "(LEDS)",
  ],
  ["on-demand CDS", { outbound: onDemand(ADS) }, "(ODCDS)"],
  ["RDS outside ADS", { outbound: onManager(({ rds }) => (rds.configSource = OUR_CLUSTER)) }, "serves only ADS"],
  ["an extension config", { outbound: discovery() }, "an extension config that nothing provides"],
  [
    "a route's settings for a renamed filter",
    { outbound: { listener: buffering, route: (route) => void (route.typedPerFilterConfig = { buffer: perRoute }) } },
    'typedPerFilterConfig cannot reach the filter "buffer"',
  ],
  [
    "discoverFilter on a cluster",
    { outbound: { cluster: (_, { discoverFilter }) => discoverFilter("x") } },
    "given a listener",
  ],
  ["a list as a runtime value", setting({ "a.b": [1] }), 'runtime["a.b"] must be a string, a number'],
  ["NaN as a runtime value", setting({ a: Number.NaN }), 'runtime["a"] must be'],
  ["a guard's runtime value", setting({ a: 1 }, { guardsTraffic: true }), "a guard cannot rely on runtime values"],
])("%s is reported on the policy, and is not sent", async ([, fields, message]) => {
  const resource = fields.proxy ? policy("Mine", "mine", { default: {} }) : ON;
  const { diagnostics, render } = await testMesh([plugin(fields)], [...MESH, resource]);
  expect(diagnostics.length).toBeGreaterThan(0);
  for (const each of diagnostics)
    expect(each).toMatchObject({
      severity: "error",
      resource: "Mine/default/mine",
      message: expect.stringContaining(message),
    });
  const sent = JSON.stringify(await render("default.client"));
  expect(sent).not.toMatch(/vhds|scopedRds|ledsConfig|odcds|ads_cluster|configDiscovery|BufferPerRoute|runtimes/);
});

test.for<[string, object]>([
  ["another source", onDemand({ pathConfigSource: { path: "/etc/clusters.yaml" } })],
  ["a config that is not waited for", discovery({ applyDefaultConfigWithoutWarming: true, defaultConfig: perRoute })],
])("%s may be named", async ([, outbound]) => {
  expect((await testMesh([plugin({ outbound })], [...MESH, ON])).diagnostics).toEqual([]);
});

test("a patch that asks for clusters on demand is reported, and a guard that does is closed", async () => {
  const jsonPatches = [{ op: "add", path: "/onDemand", value: { odcdsConfig: ADS } }];
  const patched = patch({ networkFilter: { operation: "Patch", match: { name: TCP_FILTER }, jsonPatches } });
  const { diagnostics } = await testMesh([], [endpoint("db-1", "db", "tcp", 1, { servicePort: 2 }), patched]);
  expect(diagnostics).toMatchObject([
    { resource: "MeshProxyPatch/default/p", message: expect.stringContaining("ODCDS") },
  ]);
  const { listeners } = await client([ON], plugin({ guardsTraffic: true, outbound: discovery() }));
  expect(listeners.flatMap(httpManagers)).toEqual([]);
});

test("plugins' runtime values make one layer, which proxies share and which outlasts a hook's failure", async () => {
  const resources = ({ conf }) => ({ runtime: conf });
  const plugins = ["First", "Second"].map((kind) => plugin({ proxy: { resources } }, kind));
  const values = (kind: string, conf: object) => policy(kind, "all", { default: conf });
  const share = { numerator: 5, denominator: "MILLION" };
  const engine = await engineOf(
    [...MESH, values("First", { a: 1, b: "first", share }), values("Second", { b: false })],
    ...plugins,
  );
  const { config } = await engine.render("default.db", { kind: "envoy" });
  expect(config.runtimes).toEqual([{ name: "meshloom", layer: { a: 1, b: false, share } }]);

  const proxies = ["default.db", "default.api"].map((id) => engine.generator.open(id, { kind: "envoy" }));
  const layers = async (...changed: object[]) => {
    await engine.publish(engine.store.apply(changed));
    await engine.generator.idle();
    const [one, other] = proxies.map(({ set }) => set.resources.runtimes.get("meshloom"));
    expect(one).toBe(other);
    return decodedResource(engine.generator.environment.codec, "runtimes", one).layer;
  };
  expect(await layers(values("Second", { c: 2 }))).toEqual({ a: 1, b: "first", c: 2, share });
  expect(await layers(values("First", { a: [] }))).toEqual({ a: 1, b: "first", c: 2, share });
  expect(await layers(values("Second", { c: 3 }))).toEqual({ a: 1, b: "first", c: 3, share });
  expect(await layers(values("First", { a: 4 }))).toEqual({ a: 4, c: 3 });
});
