import { expect, onTestFinished, test } from "vitest";
import { Engine } from "../../pkg/control-plane/engine.ts";
import type { Proxy } from "../../pkg/generate/proxies/proxy.ts";
import { definePolicy, httpManagers, typed, z, type PolicyPlugin } from "../../pkg/policy/index.ts";
import {
  caller,
  endpoint,
  httpRoute,
  NO_RETRIES,
  policy,
  prefixRule,
  service,
  toPolicy,
} from "../support/resources.ts";

const BASE = [caller("client", {}), endpoint("api", "api", "grpc", 1), endpoint("other", "other", "grpc", 2)];

async function engineWith(resources: unknown[], plugins: PolicyPlugin[] = []) {
  const engine = new Engine({ plugins });
  onTestFinished(() => engine.close());
  const applied = await engine.publish(engine.store.apply([...BASE, ...resources]));
  return { engine, errors: applied.diagnostics.filter(({ severity }) => severity === "error") };
}

async function dialled(resources: unknown[], plugins: PolicyPlugin[] = [], listeners = ["api"]) {
  const { engine, errors } = await engineWith(resources, plugins);
  expect(errors).toEqual([]);
  const { config, diagnostics } = await engine.render("default.client", { kind: "grpc", listeners });
  const reported = [
    ...new Set(diagnostics.map(({ resource, field }) => `${resource?.split("/")[2]} ${field}`)),
  ].toSorted();
  return { ...config, diagnostics, reported, clusterNames: config.clusters.map(({ name }) => name) };
}

const plugin = (definition: object) => definePolicy({ kind: "MeshOwn", conf: z.looseObject({}), ...definition });
const own = (conf: object = {}) => toPolicy("MeshOwn", "own", conf, "api");

test.for(["grpc", "http2"])("a %s service's defaults give no deadline, retry or warning", async (protocol) => {
  const action = async (...policies: object[]) => {
    const { routes, diagnostics } = await dialled(
      [endpoint("ticks", "ticks", protocol, 3), ...policies],
      [],
      ["ticks"],
    );
    expect(diagnostics).toEqual([]);
    return routes[0]?.virtualHosts?.[0]?.routes?.[0]?.route;
  };
  expect(await action()).toEqual({ cluster: "ticks" });
  expect(await action(toPolicy("MeshTimeout", "p", { http: { requestTimeout: "15s" } }))).toEqual({
    cluster: "ticks",
    maxStreamDuration: { maxStreamDuration: "15s" },
  });
});

const filtered = (...filters: object[]) =>
  httpRoute("p", "api", [prefixRule("/a", { backendRefs: [service("other")] }), prefixRule("/b", { filters })]);

test.for<[string, object[], string[]]>([
  [
    "only the lost settings of a policy",
    [
      toPolicy("MeshTimeout", "p", {
        connectionTimeout: "2s",
        http: { requestTimeout: "1s", maxStreamDuration: "9s", streamIdleTimeout: "3s" },
      }),
    ],
    ["p spec.to[0].default.connectionTimeout", "p spec.to[0].default.http.streamIdleTimeout"],
  ],
  ["nothing for what is turned off", [toPolicy("MeshTimeout", "p", { http: { streamIdleTimeout: "0s" } })], []],
  [
    "only the policy that wins",
    [
      toPolicy("MeshTimeout", "z", { connectionTimeout: "2s" }),
      toPolicy("MeshTimeout", "a", { connectionTimeout: "3s" }, "api"),
    ],
    ["a spec.to[0].default.connectionTimeout"],
  ],
  [
    "both policies that say the same",
    [
      toPolicy("MeshTimeout", "a", { connectionTimeout: "2s" }),
      toPolicy("MeshTimeout", "b", { connectionTimeout: "2s" }),
    ],
    ["a spec.to[0].default", "b spec.to[0].default"],
  ],
  [
    "a limit, and a per-try timeout",
    [toPolicy("MeshRetry", "p", { grpc: { numRetries: 9, perTryTimeout: "1s", retryOn: ["Internal"] } })],
    ["p null", "p spec.to[0].default.grpc.numRetries", "p spec.to[0].default.grpc.perTryTimeout"],
  ],
  [
    "the same with the defaults skipped",
    [NO_RETRIES, toPolicy("MeshRetry", "p", { grpc: { numRetries: 2, perTryTimeout: "16s" } })],
    ["p null", "p spec.to[0].default.grpc.perTryTimeout"],
  ],
  [
    "a route's filter",
    [filtered({ type: "RequestMirror", requestMirror: { backendRef: service("other") } })],
    ["p spec.to[0].rules[1].default.filters[0].requestMirror"],
  ],
  [
    "a redirect",
    [filtered({ type: "RequestRedirect", requestRedirect: { hostname: "x" } })],
    ["p spec.to[0].rules[1].default.filters[0].requestRedirect"],
  ],
  [
    "a match on the query",
    [httpRoute("p", "api", [{ matches: [{ queryParams: [{ name: "q", type: "Exact", value: "1" }] }], default: {} }])],
    ["p spec.to[0].rules[0].matches[0].queryParams[0]"],
  ],
  [
    "a setting aimed at a route, and not the route",
    [
      httpRoute("r", "api", [prefixRule("/a", {})]),
      toPolicy("MeshTimeout", "p", { http: { streamIdleTimeout: "3s" } }, { kind: "MeshHTTPRoute", name: "r" }),
    ],
    ["p spec.to[0].default.http.streamIdleTimeout"],
  ],
  [
    "the detectors and limits that gRPC lacks, and not those that it has",
    [
      toPolicy("MeshCircuitBreaker", "p", {
        connectionLimits: { maxRequests: 5, maxConnections: 5 },
        outlierDetection: {
          interval: "1s",
          detectors: { totalFailures: { consecutive: 3 }, failurePercentage: { threshold: 50 }, successRate: {} },
        },
      }),
    ],
    [
      "p spec.to[0].default.connectionLimits.maxConnections",
      "p spec.to[0].default.outlierDetection.detectors.totalFailures",
    ],
  ],
  [
    "a hash on a cookie, and not the ring",
    [
      toPolicy("MeshLoadBalancingStrategy", "p", {
        loadBalancer: { type: "RingHash" },
        hashPolicies: [
          { type: "Header", header: { name: "user" } },
          { type: "Cookie", cookie: { name: "c" } },
        ],
      }),
    ],
    ["p spec.to[0].default.hashPolicies[1]"],
  ],
  [
    "a balancer that is replaced",
    [toPolicy("MeshLoadBalancingStrategy", "p", { loadBalancer: { type: "Random" } })],
    ["p spec.to[0].default.loadBalancer"],
  ],
  [
    "an access log",
    [toPolicy("MeshAccessLog", "p", { backends: [{ type: "File", file: { path: "/dev/null" } }] })],
    ["p spec.to[0].default.backends[0].file"],
  ],
  [
    "a tracer",
    [
      policy("MeshTrace", "p", {
        default: { backends: [{ type: "Zipkin", zipkin: { url: "http://127.0.0.1:1/spans" } }] },
      }),
    ],
    ["p spec.default.backends[0].zipkin"],
  ],
  [
    "a patch",
    [
      policy("MeshProxyPatch", "p", {
        default: {
          appendModifications: [
            { cluster: { operation: "Patch", value: "outlierDetection: { interval: 3s }" } },
            { cluster: { operation: "Patch", value: "perConnectionBufferLimitBytes: 5" } },
          ],
        },
      }),
    ],
    ["p spec.default.appendModifications[1].cluster"],
  ],
  [
    "a fault for some callers",
    [
      policy("MeshFaultInjection", "p", {
        from: [
          {
            targetRef: { kind: "MeshSubset", tags: { app: "client" } },
            default: { http: [{ abort: { httpStatus: 500, percentage: 100 } }] },
          },
        ],
      }),
    ],
    ["p spec.from[0]"],
  ],
  ["a health check", [toPolicy("MeshHealthCheck", "p", { grpc: {} })], ["p spec.to[0].default"]],
])("a warning names %s", async ([, resources, expected]) => {
  const { reported, diagnostics } = await dialled(resources);
  expect(reported).toEqual(expected);
  // The warning with no field is that a written MeshRetry can repeat a call.
  for (const diagnostic of diagnostics.filter(({ field }) => field !== null))
    expect(diagnostic).toMatchObject({ severity: "warning", code: "unsupported" });
});

test("a third party's settings are stripped and reported, with the clusters that only they used", async () => {
  const third = plugin({
    conf: z.object({ bytes: z.int().optional(), requests: z.int().optional() }),
    outbound: {
      cluster(cluster, { conf, addCluster }) {
        cluster.perConnectionBufferLimitBytes = conf.bytes;
        cluster.circuitBreakers = { thresholds: [{ maxRequests: conf.requests }] };
        addCluster({ name: "collector" });
      },
    },
  });
  const { clusters, reported } = await dialled([own({ bytes: 1, requests: 2 })], [third]);
  expect(clusters).toMatchObject([{ name: "api", circuitBreakers: { thresholds: [{ maxRequests: 2 }] } }]);
  expect(clusters[0]).not.toHaveProperty("perConnectionBufferLimitBytes");
  expect(reported).toEqual(["own spec.to[0].default.bytes"]);
});

test("endpoints that a plugin leaves in disorder are put as gRPC wants them", async () => {
  const at = (portValue: number) => ({ endpoint: { address: { socketAddress: { address: "127.0.0.1", portValue } } } });
  const endpoints = [
    { priority: 5, lbEndpoints: [at(1), at(3)] },
    { priority: 2, lbEndpoints: [at(1)] },
    { priority: 2, lbEndpoints: [at(2)] },
  ];
  const untidy = plugin({ outbound: { endpoints: (assignment) => void Object.assign(assignment, { endpoints }) } });
  expect((await dialled([own()], [untidy])).endpoints[0]?.endpoints).toEqual([
    { locality: {}, loadBalancingWeight: 2, lbEndpoints: [at(1), at(2)] },
    { locality: {}, loadBalancingWeight: 1, priority: 1, lbEndpoints: [at(3)] },
  ]);
});

const RBAC = { name: "rbac", typedConfig: typed("envoy.extensions.filters.network.rbac.v3.RBAC", { statPrefix: "x" }) };
const TLS = { name: "tls", typedConfig: typed("envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext", {}) };
const refuseQueries = (host) =>
  void host.routes.unshift({
    match: { prefix: "/", queryParameters: [{ name: "q" }] },
    directResponse: { status: 403 },
  });
const fail = () => {
  throw new Error("broken");
};

test.for<[string, object]>([
  ["a network filter", { outbound: { listener: (listener) => void listener.filterChains[0].filters.unshift(RBAC) } }],
  ["a match that gRPC lacks", { outbound: { virtualHost: refuseQueries } }],
  [
    "a limit of zero",
    { outbound: { cluster: (cluster) => void (cluster.circuitBreakers = { thresholds: [{ maxConnections: 0 }] }) } },
  ],
  ["a hook that throws", { outbound: { listener: fail } }],
  [
    "TLS, from any plugin",
    { guardsTraffic: false, outbound: { cluster: (cluster) => void (cluster.transportSocket = TLS) } },
  ],
])("a guard fails closed on %s", async ([, definition]) => {
  const { listeners, endpoints, diagnostics } = await dialled(
    [own()],
    [plugin({ guardsTraffic: true, ...definition })],
  );
  expect(listeners.map(({ name }) => name)).toEqual(["api"]);
  expect(endpoints.flatMap((assignment) => assignment.endpoints ?? [])).toEqual([]);
  expect(diagnostics).toMatchObject([{ severity: "error", resource: "MeshOwn/default/own" }]);
});

test("a guard that adds listeners of its own fails closed", async () => {
  const guard = plugin({ guardsTraffic: true, proxy: { resources: () => ({ listeners: [{ name: "gate" }] }) } });
  const { clusterNames, diagnostics } = await dialled([policy("MeshOwn", "own", { default: {} })], [guard]);
  expect(clusterNames).toEqual(["meshloom:refused"]);
  expect(diagnostics).toMatchObject([{ severity: "error", resource: "MeshOwn/default/own" }]);
});

test("an invalid guard with no last good version closes every target", async () => {
  const guard = plugin({ guardsTraffic: true, conf: z.object({ open: z.boolean() }), outbound: { cluster() {} } });
  const { engine, errors } = await engineWith([own({ open: "perhaps" })], [guard]);
  expect(errors).toHaveLength(1);
  const { config } = await engine.render("default.client", { kind: "grpc", listeners: ["api", "other"] });
  expect(config.listeners).toHaveLength(2);
  expect(config.endpoints).toEqual([{ clusterName: "meshloom:refused" }]);
});

test("a guard that gRPC can enforce closes only what it refuses", async () => {
  const virtualHost = (host) =>
    void host.routes.unshift({ match: { prefix: "/admin" }, directResponse: { status: 403 } });
  const { routes, diagnostics } = await dialled([own()], [plugin({ guardsTraffic: true, outbound: { virtualHost } })]);
  expect(routes[0]?.virtualHosts?.[0]?.routes?.map(({ route }) => route?.cluster)).toEqual(["meshloom:refused", "api"]);
  expect(diagnostics).toEqual([]);
});

test("a fault keeps its place unless it has conditions that gRPC would ignore", async () => {
  const FAULT = "envoy.extensions.filters.http.fault.v3.HTTPFault";
  const abort = { grpcStatus: 7, percentage: { numerator: 100 } };
  const listener = (draft) =>
    void httpManagers(draft)[0]!.httpFilters!.unshift(
      { name: "all", typedConfig: typed(FAULT, { abort }) },
      { name: "some", typedConfig: typed(FAULT, { abort, headers: [{ name: "x" }] }) },
    );
  const { listeners, reported } = await dialled([own()], [plugin({ outbound: { listener } })]);
  expect(httpManagers(listeners[0]!)[0]?.httpFilters?.map(({ name }) => name)).toEqual([
    "all",
    "envoy.filters.http.router",
  ]);
  expect(reported).toEqual(["own spec.to[0].default"]);
});

test("several host names of one priority are tried in order, with a warning", async () => {
  const endpoints = ["a.example", "b.example"].map((address) => ({ address, port: 1 }));
  const spec = { match: { type: "HostnameGenerator", port: 443, protocol: "grpc" }, endpoints };
  const { clusters, reported } = await dialled([{ type: "MeshExternalService", name: "out", spec }], [], ["out:443"]);
  expect(clusters.map(({ type, clusterType }) => type ?? clusterType?.name)).toEqual([
    "envoy.clusters.aggregate",
    "LOGICAL_DNS",
    "LOGICAL_DNS",
  ]);
  expect(reported).toEqual(["out null"]);
});

test("a resource set is ready only with the targets that its client last asked for", async () => {
  let duringRound = () => {};
  const { engine } = await engineWith([own()], [plugin({ outbound: { listener: () => duringRound() } })]);
  const { generator } = engine;
  const proxy: Proxy = generator.open("default.client", { kind: "grpc" });
  const whenReady: string[][] = [];
  proxy.set.watch({
    resourcesChanged() {
      if (proxy.set.state === "ready") whenReady.push([...proxy.set.resources.listeners.keys()]);
    },
  });
  await generator.idle();
  duringRound = () => {
    duringRound = () => {};
    generator.reopen(proxy, { kind: "grpc", listeners: ["api", "other"] });
  };
  generator.reopen(proxy, { kind: "grpc", listeners: ["api"] });
  await generator.idle();
  expect(whenReady).toEqual([["api", "other"]]);
});
