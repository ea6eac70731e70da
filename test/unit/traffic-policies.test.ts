import { describe, expect, test } from "vitest";
import { createControlPlane } from "../../pkg/control-plane/index.ts";
import { codecFor } from "../../pkg/envoy/codec.ts";
import { checkedMessage, httpManagers, mergeMessage } from "../../pkg/policy/index.ts";
import { rendered } from "../support/plane.ts";
import { caller, endpoint, NO_RETRIES, policy, toPolicy } from "../support/resources.ts";

const CLUSTER = "envoy.config.cluster.v3.Cluster";
const OPTIONS = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
const MESH = [endpoint("api-1", "api", "http", 8080), caller("web", { 10001: "api" })];

const inbound = (type: string, conf: object) => policy(type, "it", { rules: [{ default: conf }] });
const line = (plain: string) =>
  inbound("MeshAccessLog", {
    backends: [{ type: "File", file: { path: "/dev/stdout", format: { type: "Plain", plain } } }],
  });
const balance = (conf: object) => toPolicy("MeshLoadBalancingStrategy", "it", conf);
const limit = (http: object) => inbound("MeshRateLimit", { local: { http } });
const trace = (backend: object) => policy("MeshTrace", "it", { default: { backends: [backend] } });
const patch = (...appendModifications: object[]) =>
  policy("MeshProxyPatch", "it", { default: { appendModifications } });
const patchCluster = (fields: object) => ({ cluster: { operation: "Patch", ...fields } });
const addFilter = (subject: string, type: string) => {
  const typedConfig = { "@type": `type.googleapis.com/envoy.extensions.filters.${type}` };
  return patch({ [subject]: { operation: "AddFirst", value: JSON.stringify({ name: "it", typedConfig }) } });
};

describe("validation names the field and the fault", () => {
  test.for<[string, RegExp, object]>([
    ["format.plain", /%RESPONSE_COD% is not a command/, line("%RESPONSE_COD%")],
    ["format.plain", /write "%%"/, line("100% done")],
    ["format.plain", /needs an argument/, line("%REQ()%")],
    ["format.plain", /takes no length/, line("%DURATION:3%")],
    ["format.plain", /does not take "a\?b\?c"/, line("%REQ(a?b?c)%")],
    ["format.plain", /does not take/, line("%START_TIME(%s%n)%")],
    ["format.plain", /does not take "7"/, line("%COALESCE(7)%")],
    ["format.plain", /does not take "all"/, line("%PATH(all)%")],
    ["tcp.address", /host:port/, inbound("MeshAccessLog", { backends: [{ type: "Tcp", tcp: { address: "logs" } }] })],
    ["maglev.tableSize", /not a prime/, balance({ loadBalancer: { type: "Maglev", maglev: { tableSize: 100 } } })],
    ["hashPolicies[0].header", /type Header needs it/, balance({ hashPolicies: [{ type: "Header" }] })],
    ["requestRate.interval", /50ms/, limit({ requestRate: { num: 1, interval: "10ms" } })],
    ["onRateLimit.status", /not a status/, limit({ onRateLimit: { status: 499 } })],
    ["limit", /kbps/, inbound("MeshFaultInjection", { http: [{ responseBandwidth: { limit: "5", percentage: 1 } }] })],
    ["zipkin.url", /not an HTTP URL/, trace({ type: "Zipkin", zipkin: { url: "collector:9411" } })],
    ["datadog.url", /has a path/, trace({ type: "Datadog", datadog: { url: "http://agent:8126/v1" } })],
    ["cluster.value", /conect_timeout: is not a field/, patch(patchCluster({ value: "conect_timeout: 1s" }))],
    ["cluster.value", /alias/i, patch(patchCluster({ value: "name: &a x\nalt_stat_name: *a" }))],
    ["cluster.value", /is missing/, patch(patchCluster({}))],
    [
      "jsonPatches[0].path",
      /no field/,
      patch(patchCluster({ jsonPatches: [{ op: "add", path: "/__proto__/x", value: 1 }] })),
    ],
    ["httpFilter.value", /compressor/, addFilter("httpFilter", "http.gzip.v3.Gzip")],
    ["networkFilter.value", /http layer/, addFilter("networkFilter", "http.cors.v3.Cors")],
    ["match.name", /name of a filter/, patch({ httpFilter: { operation: "AddBefore", value: "name: a" } })],
  ])("%s: %s", async ([field, message, resource]) => {
    const { diagnostics } = await rendered([...MESH, resource]);
    expect(diagnostics).toMatchObject([
      { severity: "error", field: expect.stringContaining(field), message: expect.stringMatching(message) },
    ]);
  });
});

describe("MeshProxyPatch", () => {
  test("merges by the message's type", () => {
    const options = (fields: object) => ({ [OPTIONS]: { "@type": `type.googleapis.com/${OPTIONS}`, ...fields } });
    const cluster = {
      respectDnsTtl: true,
      maglevLbConfig: {},
      filters: [{ name: "a" }],
      typedExtensionProtocolOptions: options({ explicitHttpConfig: { httpProtocolOptions: {} } }),
    };
    const written = {
      respect_dns_ttl: false,
      ring_hash_lb_config: {},
      filters: [{ name: "b" }],
      typed_extension_protocol_options: options({ common_http_protocol_options: { idle_timeout: "1m" } }),
    };
    mergeMessage(CLUSTER, cluster, checkedMessage(CLUSTER, written, { partial: true }));
    expect(cluster).toEqual({
      respectDnsTtl: false,
      ringHashLbConfig: {},
      filters: [{ name: "a" }, { name: "b" }],
      typedExtensionProtocolOptions: options({
        explicitHttpConfig: { httpProtocolOptions: {} },
        commonHttpProtocolOptions: { idleTimeout: "60s" },
      }),
    });
  });

  test("applies modifications in order, to added resources too", async () => {
    const jsonPatches = [
      { op: "copy", from: "/connectTimeout", path: "/outlierDetection/interval" },
      { op: "remove", path: "/absent/too" },
    ];
    const { clusters } = await rendered([
      ...MESH,
      patch(
        { cluster: { operation: "Remove" } },
        { cluster: { operation: "Add", value: "{\n  name: own,\n  connect_timeout: 2s,\n  common_lb_config: {}\n}" } },
        patchCluster({ match: { origin: "outbound" }, value: "connect_timeout: 9s" }),
        patchCluster({ match: { name: "own" }, jsonPatches }),
      ),
    ]);
    expect(clusters).toEqual([
      { name: "own", connectTimeout: "2s", commonLbConfig: {}, outlierDetection: { interval: "2s" } },
    ]);
  });

  test("places filters, and serves nothing after the router", async () => {
    const add = (operation: string, value: string, name?: string) => ({
      httpFilter: { operation, value: `name: ${value}`, match: name ? { name } : {} },
    });
    const filters = async (...modifications: object[]) => {
      const { listeners } = await rendered([...MESH, patch(...modifications)]);
      return httpManagers(listeners[0]!)[0]!.httpFilters!.map(({ name }) => name);
    };
    const router = "envoy.filters.http.router";
    const adds = [add("AddLast", "d"), add("AddFirst", "a"), add("AddAfter", "b", "a"), add("AddBefore", "c", "d")];
    expect(await filters(...adds, add("AddBefore", "never", "absent"))).toEqual(["a", "b", "c", "d", router]);
    expect(await filters(...adds, { httpFilter: { operation: "Remove", match: { name: "b" } } })).toEqual([
      "a",
      "c",
      "d",
      router,
    ]);
    expect(await filters(add("AddAfter", "late", router))).toEqual([router]);
  });

  test.for([
    ["redis_proxy.v3.RedisProxy", { statPrefix: "a", settings: { opTimeout: "1s" } }],
    ["thrift_proxy.v3.ThriftProxy", { statPrefix: "a" }],
    ["dubbo_proxy.v3.DubboProxy", { statPrefix: "a" }],
    ["direct_response.v3.Config", {}],
    ["echo.v3.Echo", {}],
  ] as const)("AddLast goes before %s, which must end its chain", async ([type, settings]) => {
    const typedConfig = { "@type": `type.googleapis.com/envoy.extensions.filters.network.${type}`, ...settings };
    const add = (filter: object) => ({ networkFilter: { operation: "AddLast", value: JSON.stringify(filter) } });
    const modifications = [
      { networkFilter: { operation: "Remove" } },
      add({ name: "end", typedConfig }),
      add({ name: "a" }),
    ];
    const { listeners } = await rendered([...MESH, patch(...modifications)]);
    expect(listeners[0]!.filterChains![0]!.filters!.map(({ name }) => name)).toEqual(["a", "end"]);
  });
});

test("only a caller with a tag that some fault names sends it, encoded", async () => {
  const plane = await createControlPlane();
  const callers = [
    caller("a", { 10001: "api" }, { team: "x&y", pod: "1" }),
    caller("b", { 10001: "api" }, { team: "z" }),
  ];
  const sent = async (name: string) =>
    (await plane.render(`default.${name}`)).routes[0]!.virtualHosts![0]!.routes![0]!.requestHeadersToAdd;
  await plane.apply([NO_RETRIES, MESH[0], ...callers]);
  expect(await sent("a")).toBeUndefined();

  const from = [{ targetRef: { kind: "MeshSubset", tags: { team: "x&y" } }, default: { http: [] } }];
  await plane.apply([policy("MeshFaultInjection", "it", { from })]);
  expect(await sent("a")).toMatchObject([{ header: { key: "x-kuma-tags", value: "&team=x%%26y&" } }]);
  expect(await sent("b")).toBeUndefined();
  await plane.close();
});

test("a plugin's own protos keep their validation rules", () => {
  const codec = codecFor([
    {
      label: "acme",
      sources: [
        `syntax = "proto3"; package acme;
     message Quota {
       uint32 size = 1 [(validate.rules).uint32 = {gt: 0}];
       oneof owner { option (validate.required) = true; string user = 2; string team = 3; }
     }`,
      ],
    },
  ]);
  const check = (json: object) => () => codec.checked("acme.Quota" as never, json);
  expect(check({ size: 0, user: "a" })).toThrow("size: must be more than 0");
  expect(check({ size: 1 })).toThrow("needs one of user, team");
  expect(check({ size: 1, team: "b" })).not.toThrow();
});
