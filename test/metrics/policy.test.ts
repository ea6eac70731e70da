import { expect, onTestFinished, test } from "vitest";
import { createApi } from "../../pkg/api/index.ts";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { proxyMetadata } from "../../pkg/generate/plan/metadata.ts";
import { AGENT_FEATURE } from "../../pkg/model/agent-protocol.ts";
import meshMetricPlugin from "../../pkg/plugins/mesh-metric/index.ts";
import { definePolicy, z } from "../../pkg/policy/index.ts";
import { testMesh } from "../../pkg/testing/index.ts";
import { startApi } from "../support/api.ts";
import { httpCollector, otlpCollector } from "../support/collectors.ts";
import { describeWithEnvoy } from "../support/envoy.ts";
import { backendRef, meshMetric, openTelemetry, otelBackend, prometheus } from "../support/metrics.ts";
import { get, HOST, httpBackend, nextPort } from "../support/network.ts";
import { rendered, startMesh } from "../support/plane.ts";
import { caller, endpoint, policy } from "../support/resources.ts";
import { until } from "../support/wait.ts";

const range = (count: number) => Array.from({ length: count }, (_, index) => index);
const web = endpoint("web", "web", "http", 80, { servicePort: 8080, tags: { "1st": 'a"b', le: "x", mesh: "forged" } });

test.for([10, 200])(
  "a mesh-wide policy builds three resources for each proxy, and shares those of %i services",
  async (services) => {
    const engine = new Engine();
    onTestFinished(() => engine.close());
    await engine.apply([
      ...range(services).map((index) => endpoint(`svc-${index}-1`, `svc-${index}`, "http", 1000 + index)),
      ...range(20).map((index) => ({
        type: "Dataplane",
        name: `app-${index}`,
        networking: { address: `127.0.1.${index + 1}`, transparentProxying: {} },
      })),
    ]);
    const { generator } = engine;
    const proxies = range(20).map((index) =>
      generator.open(`default.app-${index}`, { kind: "envoy", metadata: { workdir: `/tmp/${index}` } }),
    );
    await generator.idle();
    const built = () => Object.values(generator.environment.builds).reduce((sum, each) => sum + each);
    const builtBy = async (conf: object) => {
      const before = built();
      await engine.apply([meshMetric({ backends: [prometheus(5670)], ...conf })]);
      await generator.idle();
      return built() - before;
    };
    const layers = generator.layers.size;
    expect(await builtBy({})).toBe(3 * 20);
    expect(await builtBy({ sidecar: { includeUnused: true } })).toBe(20);
    expect(generator.layers.size).toBe(layers);
    expect(new Set(proxies.map(({ plan }) => plan.proxyClass)).size).toBe(1);
    expect(proxies[7].set.resources.listeners.get("meshloom:metrics:5670")?.socket).toBe("TCP 127.0.1.8:5670");
  },
);

test.for(["relative", "@abstract", "/a\0b", "/a\nb", `/${"é".repeat(45)}`, 7, { a: 1 }])(
  "the workdir %j is ignored",
  (workdir) => {
    expect(proxyMetadata({ metadata: { workdir, features: [AGENT_FEATURE] } }).workdir).toBeUndefined();
  },
);

test("a workdir counts only with the agent's feature, and an admin address only if it is an IP address", () => {
  const admin = (address: string) => ({ "dataplane.admin.address": address, "dataplane.admin.port": "9901" });
  expect(proxyMetadata({ metadata: { workdir: "/tmp/a", ...admin("name.test") } })).toEqual({});
  expect(proxyMetadata({ metadata: { workdir: "/tmp/a", features: [AGENT_FEATURE], ...admin("0.0.0.0") } })).toEqual({
    workdir: "/tmp/a",
    admin: { address: "127.0.0.1", port: 9901 },
  });
});

test.for([
  [{ backends: [prometheus(1, { path: "metrics" })] }, "backends[0].prometheus.path"],
  [{ backends: [prometheus(1), prometheus(1, { tls: { mode: "ProvidedTLS" } })] }, "backends[1].prometheus.port"],
  [{ backends: [{ type: "Prometheus" }] }, "backends[0].prometheus"],
  [
    { backends: [openTelemetry({ endpoint: "a:1", refreshInterval: "5ms" })] },
    "backends[0].openTelemetry.refreshInterval",
  ],
  [{ applications: [{ port: 1, path: "/a\r\nb: c" }] }, "applications[0].path"],
  [{ applications: range(17).map((index) => ({ port: index + 1 })) }, "applications"],
  [{ sidecar: { profiles: { include: [{ type: "Regex", match: "(" }] } } }, "sidecar.profiles.include[0].match"],
] as const)("%j is an error", async ([conf, field]) => {
  const { diagnostics } = await rendered([web, meshMetric(conf)]);
  expect(diagnostics).toMatchObject([{ severity: "error", field: `spec.default.${field}` }]);
});

test.for([
  [prometheus(5670, { tls: { mode: "ProvidedTLS" } }), "--metrics-cert"],
  [prometheus(5670, { tls: { mode: "ActiveMTLSBackend" } }), "ActiveMTLSBackend is not supported"],
  [prometheus(80), "already uses it"],
  [prometheus(8080), "already uses it"],
  [openTelemetry(backendRef("absent")), "no MeshOpenTelemetryBackend has the labels"],
] as const)("%j opens no port, and says why", async ([backend, reason]) => {
  const { render, diagnostics } = await testMesh([], [web, meshMetric({ backends: [backend] })]);
  expect(diagnostics).toMatchObject([{ severity: "warning", message: expect.stringContaining(reason) }]);
  const { listeners } = await render("default.web");
  expect(listeners.map(({ name }) => name).toSorted()).toEqual(["meshloom:metrics:agent", "self_inbound_dp_80"]);
});

test("a fault in ownResources is reported, and costs only that proxy what the hook adds", async () => {
  const own = definePolicy({
    kind: "Own",
    conf: z.object({}),
    proxy: {
      resources: () => ({ clusters: [{ name: "common" }] }),
      ownResources: ({ sidecar: { name, ports } }) => ({
        clusters: [{ name: `${name}-${ports.join()}` }],
        ...(name === "odd" && { runtime: { key: 1 } }),
      }),
    },
  });
  const resources = [caller("job", { 5670: "web" }), caller("odd", {}), web, policy("Own", "all", { default: {} })];
  const { render, diagnostics } = await testMesh([own], resources);
  const clusters = async (name: string) =>
    (await render(`default.${name}`)).clusters.map((each) => each.name).toSorted();
  expect([await clusters("job"), await clusters("odd")]).toEqual([["common", "job-5670", "web"], ["common"]]);
  expect(diagnostics).toMatchObject([{ code: "plugin-failed", message: expect.stringContaining("runtime values") }]);
});

test("discovery lists each proxy that a policy selects, for the client that it names", async () => {
  const secure = prometheus(9000, { clientId: "second", path: "/m", tls: { mode: "ProvidedTLS" } });
  const { plane } = await rendered([
    web,
    caller("job", {}),
    meshMetric({ backends: [prometheus(5670), secure] }, "of-web", { kind: "Dataplane", name: "web" }),
  ]);
  const api = createApi(plane, { authorize: () => "write" });
  const ask = (path: string, init?: RequestInit) => api.fetch(new Request(`http://localhost${path}`, init));
  const listed = async (query = ""): Promise<any> => (await ask(`/_scrape-targets${query}`)).json();
  const [first, ...others] = await listed();
  expect(others).toEqual([]);
  expect(first).toMatchObject({
    targets: [`${HOST}:5670`],
    labels: { mesh: "default", dataplane: "web", kuma_workload: "web", kuma_io_services: ",web,", label_1st: 'a"b' },
  });
  expect(first.labels).not.toHaveProperty("le");
  expect((await listed("?clientId=second"))[1].labels).toMatchObject({ __scheme__: "https", __metrics_path__: "/m" });

  const post = (body: string) => ask("/v3/discovery:monitoringassignments", { method: "POST", body });
  expect(await (await post('{"node":{"id":"second"}}')).json()).toMatchObject({ resources: [{ mesh: "default" }, {}] });
  expect([(await post("{")).status, (await post(" ".repeat(70_000))).status]).toEqual([400, 413]);
  await plane.delete([{ type: "Dataplane", name: "web" }]);
  expect(await listed()).toEqual([]);
});

test("discovery takes a chunked request, up to the same limit", async () => {
  const { call } = await startApi();
  const post = (body: string) =>
    call("POST /v3/discovery:monitoringassignments", { body, headers: { "transfer-encoding": "chunked" } });
  expect([(await post("{}")).status, (await post(" ".repeat(70_000))).status]).toEqual([200, 413]);
});

test("a control plane without the policy lists nothing", async () => {
  const { plane } = await rendered([web], "default.web", {
    builtIns: (all) => all.filter((each) => each !== meshMetricPlugin),
  });
  const answer = await createApi(plane, { authorize: () => "read" }).fetch(
    new Request("http://localhost/_scrape-targets"),
  );
  expect(await answer.json()).toEqual([]);
});

describeWithEnvoy("with no agent", () => {
  const messages = (plane) => plane.diagnostics().map(({ message }) => message);

  test("Envoy serves its statistics and no other admin path, and the rest is reported", async () => {
    const port = nextPort();
    const backends = [prometheus(port)];
    const { plane, proxy, apply, remove } = await startMesh("delta", [caller("web", {}), meshMetric({ backends })]);
    const envoy = await proxy("web", { health: true });
    const { status, body } = await get(port, "/metrics");
    expect([status, messages(plane)]).toEqual([200, []]);
    expect(body).toMatch(/^envoy_server_live\{\} 1$/m);
    expect(body).not.toContain("envoy_server_envoy_bug_failures");

    const paths = [
      "/",
      "/config_dump",
      "/metrics/",
      "/metrics/../config_dump",
      "/metrics%2f..%2fcerts",
      "/metrics?&filter=a",
      "/metrics;a",
    ];
    for (const path of paths) expect([path, (await get(port, path)).status]).toEqual([path, 404]);
    expect((await get(port, "/metrics", { method: "POST" })).status).toBe(404);

    const sidecar = { includeUnused: true, profiles: { appendProfiles: [{ name: "Basic" }] } };
    await apply(
      meshMetric({
        backends: [...backends, openTelemetry({ endpoint: `${HOST}:1` })],
        applications: [{ port: 1 }],
        sidecar,
      }),
    );
    await until(async () => (await get(port, "/metrics")).body.includes("envoy_server_envoy_bug_failures"));
    expect(messages(plane)).toEqual(
      Array(3).fill(expect.stringContaining("has no effect on a proxy that has no agent")),
    );

    await remove({ type: "MeshMetric", name: "metrics" });
    await until(() => expect(get(port, "/metrics")).rejects.toThrow("ECONNREFUSED"));
    await envoy.expectNoNacks();
  });

  test("a proxy that names no admin interface is reported", async () => {
    const port = nextPort();
    const { plane, proxy } = await startMesh("sotw", [caller("web", {}), meshMetric({ backends: [prometheus(port)] })]);
    await proxy("web");
    expect(messages(plane)).toEqual([expect.stringContaining("neither an agent nor an admin interface")]);
    await expect(get(port, "/metrics")).rejects.toThrow("ECONNREFUSED");
  });

  test("logs and spans follow a MeshOpenTelemetryBackend, as it changes", async () => {
    const [app, grpc, http, port] = [
      await httpBackend("app"),
      await otlpCollector(),
      await httpCollector(),
      nextPort(),
    ];
    const at = (address: string, path?: string) => ({ address: HOST, port: address.split(":").at(-1), path });
    const backends = [{ type: "OpenTelemetry", openTelemetry: backendRef("central") }];
    const { plane, proxy, apply } = await startMesh("delta", [
      endpoint("api-1", "api", "http", app.port),
      caller("web", { [port]: "api" }),
      otelBackend("central", { endpoint: at(grpc.endpoint) }),
      policy("MeshTrace", "all", { default: { backends } }),
      policy("MeshAccessLog", "all", { to: [{ targetRef: { kind: "Mesh" }, default: { backends } }] }),
    ]);
    const editBootstrap = ({ layeredRuntime }: any) =>
      Object.assign(layeredRuntime.layers[0].staticLayer, { "tracing.opentelemetry.min_flush_spans": 1 });
    await proxy("web", { editBootstrap });
    await get(port, "/first");
    await until(() => grpc.received.logs.includes("/first") && grpc.received.trace.includes("/first"));

    await apply(otelBackend("central", { protocol: "http", endpoint: at(http.url, "/base/") }));
    await until(async () => (await get(port, "/second"), http.received().includes("/second")));
    expect(http.requests[0].url).toBe("/base/v1/traces");
    expect(messages(plane)).toEqual([expect.stringContaining("logs are sent only over gRPC")]);
  });
});
