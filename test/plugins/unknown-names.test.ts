// A name that a plugin or a patch gives, and that nothing answers to, is reported.
import { expect, test } from "vitest";
import { definePolicy, httpManagers, typed, z } from "../../pkg/policy/index.ts";
import { testMesh } from "../../pkg/testing/index.ts";
import { caller, endpoint, httpRoute, policy, prefixRule, toPolicy } from "../support/resources.ts";

const MESH = [
  endpoint("mill-1", "mill", "http", 8001, { servicePort: 9001 }),
  endpoint("oven-1", "oven", "http", 8002),
  caller("baker", { 7001: "mill", 7002: "oven" }),
  httpRoute("fine", "mill", [prefixRule("/fine", {})]),
];
const ON_MILL = toPolicy("Sloppy", "mill", {}, "mill");
const ADS = { ads: {} };

const plugin = (fields: object, kind = "Sloppy") => definePolicy({ kind, conf: z.object({}), outbound: {}, ...fields });

const routeTo = (cluster: string) => ({ route: ({ route }) => void (route.cluster = cluster) });

const certificate = (name: string, sdsConfig?: object) => ({
  cluster(cluster) {
    const typedConfig = typed("envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext", {
      commonTlsContext: { tlsCertificateSdsSecretConfigs: [{ name, sdsConfig }] },
    });
    cluster.transportSocket = { name: "tls", typedConfig };
  },
});

const adding = (cluster: object) => ({ listener: (_, { addCluster }) => void addCluster(cluster) });

test.for<[string, object, RegExp]>([
  ["a cluster", routeTo("silo"), /^Sloppy names the cluster "silo", .*useCluster or addCluster/],
  ["a secret", certificate("mill", ADS), /^Sloppy names the secret "mill"/],
  ["a certificate that this proxy lacks", certificate("identity", ADS), /^Sloppy names the secret "identity"/],
  [
    "a route configuration",
    { listener: (listener) => void (httpManagers(listener)[0]!.rds!.routeConfigName = "detour") },
    /^Sloppy names the route configuration "detour"/,
  ],
  [
    "an added cluster's endpoints",
    adding({ name: "silo", type: "EDS", edsClusterConfig: { edsConfig: ADS } }),
    /^Sloppy names the endpoints "silo"/,
  ],
])("%s that nothing serves is an error, and the proxy is still served", async ([, outbound, message]) => {
  const { diagnostics, render } = await testMesh([plugin({ outbound })], [...MESH, ON_MILL]);
  expect(diagnostics).toMatchObject([
    { severity: "error", code: "invalid-output", message: expect.stringMatching(message) },
  ]);
  expect((await render("default.baker")).listeners).toHaveLength(2);
});

test("a patch's route to a cluster that nothing serves is laid at the patch", async () => {
  const value = JSON.stringify({ routes: [{ match: { prefix: "/grain" }, route: { cluster: "silo" } }] });
  const virtualHost = { operation: "Patch", match: { name: "mill" }, value };
  const patch = policy("MeshProxyPatch", "grain", { default: { appendModifications: [{ virtualHost }] } });
  const { diagnostics } = await testMesh([], [...MESH, patch]);
  expect(diagnostics).toMatchObject([
    { resource: "MeshProxyPatch/default/grain", message: expect.stringContaining('names the cluster "silo"') },
  ]);
});

test.for<[string, object]>([
  ["another outbound's cluster", routeTo("oven")],
  ["the bootstrap's cluster", routeTo("ads_cluster")],
  ["a cluster that another plugin adds", routeTo("granary")],
  ["a secret from a file", certificate("own", { pathConfigSource: { path: "/etc/own.yaml" } })],
  ["a secret from the bootstrap", certificate("own")],
])("%s may be named", async ([, outbound]) => {
  const supplier = plugin({ proxy: { resources: () => ({ clusters: [{ name: "granary" }] }) } }, "Supplier");
  const resources = [...MESH, ON_MILL, policy("Supplier", "all", { default: {} })];
  expect((await testMesh([plugin({ outbound }), supplier], resources)).diagnostics).toEqual([]);
});

test("a plugin's cluster may not have the name of the bootstrap's", async () => {
  const { diagnostics } = await testMesh([plugin({ outbound: adding({ name: "ads_cluster" }) })], [...MESH, ON_MILL]);
  expect(diagnostics).toMatchObject([
    {
      resource: "Sloppy/default/mill",
      message: expect.stringContaining('bootstrap has a cluster named "ads_cluster"'),
    },
  ]);
});

test("before and after warn of a kind that is not loaded", async () => {
  const { diagnostics } = await testMesh([plugin({ before: ["MeshRetrys", "MeshTrace"], after: ["Audit"] })], MESH);
  expect(diagnostics.map(({ severity, message }) => `${severity} ${message}`).toSorted()).toEqual([
    'warning plugin Sloppy: after has no effect, since there is no policy "Audit"; load that plugin, or remove the name',
    'warning plugin Sloppy: before has no effect, since there is no policy "MeshRetrys"; did you mean "MeshRetry"?',
  ]);
});
