import { expect, test } from "vitest";
import { ENVOY_COMMANDS, NEWER_COMMANDS } from "../../pkg/plugins/mesh-access-log/commands.ts";
import { httpCollector, logFile, otlpCollector, tcpCollector } from "../support/collectors.ts";
import { describeWithEnvoy, MODES, type Mode } from "../support/envoy.ts";
import { get, HOST, httpBackend, nextPort, tcpBackend, tcpSay } from "../support/network.ts";
import { startMesh } from "../support/plane.ts";
import { caller, endpoint, httpRoute, policy, prefixRule, toPolicy } from "../support/resources.ts";
import { until } from "../support/wait.ts";

const plain = (line: string) => ({ type: "Plain", plain: line });
const pairs = (object: object) => Object.entries(object).map(([key, value]) => ({ key, value }));
const eventually = (check: () => void) => until(check, 20_000);

/** `web` calls `api` over HTTP and `db` over TCP. Start the proxy `api-1` to have one on the receiving side. */
async function shop(mode: Mode, policies: object[], { inboundProxy = false } = {}) {
  const [app, store] = [await httpBackend("app"), await tcpBackend("db")];
  const [api, db] = [nextPort(), nextPort()];
  const mesh = await startMesh(mode, [
    inboundProxy
      ? endpoint("api-1", "api", "http", nextPort(), { servicePort: app.port })
      : endpoint("api-1", "api", "http", app.port),
    endpoint("db-1", "db", "tcp", store.port),
    caller("web", { [api]: "api", [db]: "db" }),
    ...policies,
  ]);
  const editBootstrap = ({ layeredRuntime }) =>
    Object.assign(layeredRuntime.layers[0].staticLayer, {
      "tracing.zipkin.min_flush_spans": 1,
      "tracing.opentelemetry.min_flush_spans": 1,
    });
  const start = (name: string) => mesh.proxy(name, { editBootstrap: editBootstrap as never });
  const [web] = await Promise.all([start("web"), inboundProxy && start("api-1")]);
  return { ...mesh, web, api, db };
}

describeWithEnvoy("MeshAccessLog", () => {
  test("writes Kuma's default lines to a file, on both sides and for TCP", async () => {
    const [sent, taken] = [logFile(), logFile()];
    const json = pairs({ code: "%RESPONSE_CODE%", to: "%KUMA_DESTINATION_SERVICE%", way: "%KUMA_TRAFFIC_DIRECTION%" });
    const { api, db } = await shop(
      "delta",
      [
        policy("MeshAccessLog", "all", {
          to: [{ targetRef: { kind: "Mesh" }, default: { backends: [sent.backend()] } }],
          rules: [{ default: { backends: [taken.backend({ type: "Json", json })] } }],
        }),
      ],
      { inboundProxy: true },
    );
    await get(api, "/orders");
    await eventually(() => expect(sent.lines()).toHaveLength(1));
    await tcpSay(db);
    await eventually(() =>
      expect(sent.lines()).toEqual([
        expect.stringMatching(/^\[.+\] default "GET \/orders HTTP\/1.1" 200 .* "web" "api" "127\.[\d.]+" "127.*"$/),
        expect.stringMatching(/ default 127[\d.]+\(web\)->.*\(db\) took \d+ms, sent 5 bytes, received: 2 bytes$/),
      ]),
    );
    await eventually(() =>
      expect(taken.lines().map((line) => JSON.parse(line))).toEqual([{ code: 200, to: "api", way: "INBOUND" }]),
    );
  });

  test("a log aimed at a route takes that route's requests from the service's log", async () => {
    const [cart, rest] = [logFile(), logFile()];
    const logTo = (file: typeof cart) => ({ backends: [file.backend(plain("%REQ(:PATH)%"))] });
    const { api, apply } = await shop("delta", [
      httpRoute("cart", "api", [prefixRule("/cart", {})]),
      httpRoute("other", "api", [prefixRule("/other", {})]),
      toPolicy("MeshAccessLog", "cart", logTo(cart), { kind: "MeshHTTPRoute", name: "cart" }),
    ]);
    for (const path of ["/", "/cart/1"]) await get(api, path);
    await eventually(() => expect(cart.lines()).toEqual(["/cart/1"]));

    await apply(toPolicy("MeshAccessLog", "rest", logTo(rest)));
    await until(async () => (await get(api, "/"), rest.lines().length > 0));
    for (const path of ["/cart/2", "/other"]) await get(api, path);
    await eventually(() => expect([...new Set(rest.lines())]).toEqual(["/", "/other"]));
    await eventually(() => expect(cart.lines()).toEqual(["/cart/1", "/cart/2"]));
  });

  test("a TCP collector that is down costs only its lines", async () => {
    const backends = [{ type: "Tcp", tcp: { address: `${HOST}:${nextPort()}` } }];
    const { api, web } = await shop("delta", [toPolicy("MeshAccessLog", "all", { backends })]);
    await get(api);
    await until(async () => (await web.stat("tcp_log.*upstream_cx_connect_fail$")) > 0);
    expect((await get(api)).body).toBe("app");
  });

  test("Envoy knows the commands that validation lets through", async () => {
    const file = logFile();
    const samples = {
      METADATA: "ROUTE:a",
      COMMON_DURATION: "DS_RX_BEG:DS_RX_END",
      COALESCE: '{"operators":["DURATION"]}',
    };
    const { api, web, apply } = await shop("delta", []);
    const minor = Number(/\/1\.(\d+)\./.exec(JSON.parse(await web.admin("/server_info")).version)![1]);
    const line = [...ENVOY_COMMANDS]
      .filter(([name]) => minor >= 40 || !NEWER_COMMANDS.has(name))
      .map(([name, { argument }]) => (argument === "required" ? `%${name}(${samples[name] ?? "a"})%` : `%${name}%`))
      .join(" ");
    await apply(toPolicy("MeshAccessLog", "all", { backends: [file.backend(plain(`100%% ${line}`))] }));
    await until(async () => (await get(api), file.lines()[0]?.startsWith("100% ") === true));
  });
});

describeWithEnvoy.for(MODES)("collectors (%s)", (mode) => {
  test("log lines reach a TCP and an OpenTelemetry collector", async () => {
    const [text, json, otlp] = [await tcpCollector(), await tcpCollector(), await otlpCollector()];
    const tcp = ({ address }: typeof text, format: object) => ({ type: "Tcp", tcp: { address, format } });
    const backends = [
      tcp(text, plain("%KUMA_SOURCE_SERVICE% asked for %REQ(:PATH)%")),
      tcp(json, { type: "Json", json: pairs({ path: "%REQ(:PATH)%", note: "%REQ(X-NOTE)%" }) }),
      {
        type: "OpenTelemetry",
        openTelemetry: {
          endpoint: otlp.endpoint,
          body: "got %RESPONSE_CODE%",
          attributes: pairs({ mesh: "mesh-%KUMA_MESH%" }),
        },
      },
    ];
    const { api, apply } = await shop(mode, []);
    await apply(toPolicy("MeshAccessLog", "all", { backends }, "api"));
    await until(async () => (await get(api, "/first"), text.lines().length > 0));

    // Enough for several batches, with lengths that take more than one byte to write.
    const note = `"quoted" \\ ${"x".repeat(2000)}`;
    const paths = Array.from({ length: 20 }, (_, index) => `/item/${index}`);
    for (const path of paths) await get(api, path, { headers: { "x-note": note } });
    const items = ({ lines }: typeof text) => lines().filter((line) => line.includes("/item/"));
    await eventually(() => expect(items(text)).toEqual(paths.map((path) => `web asked for ${path}`)));
    await eventually(() =>
      expect(new Set(items(json).map((line) => JSON.parse(line)))).toEqual(
        new Set(paths.map((path) => ({ path, note }))),
      ),
    );
    await eventually(() => expect(otlp.received.logs).toMatch(/got 200.*mesh-default/s));
  });
});

describeWithEnvoy("MeshTrace", () => {
  const tags = [
    { name: "team", literal: "team-core" },
    { name: "env", header: { name: "x-env", default: "env-prod" } },
  ];
  const trace = (backend: object, sampling = {}) =>
    policy("MeshTrace", "all", { default: { backends: [backend], tags, sampling } });

  test("both sidecars report spans of one trace to Zipkin, as sampling allows", async () => {
    const zipkin = await httpCollector();
    const backend = { type: "Zipkin", zipkin: { url: `${zipkin.url}/api/v2/spans`, traceId128bit: true } };
    const { api, web } = await shop("delta", [trace(backend, { random: 0 })], { inboundProxy: true });
    await get(api, "/unsampled");
    await get(api, "/sampled", { headers: { "x-client-trace-id": "1", "x-env": "env-test" } });

    const spans = () => JSON.parse(zipkin.received().replaceAll("][", ","));
    await eventually(() => expect(new Set(spans().map(({ kind }) => kind))).toEqual(new Set(["CLIENT", "SERVER"])));
    const span = { traceId: spans()[0].traceId, tags: { team: "team-core", env: "env-test" } };
    expect(spans()).toMatchObject([span, span]);
    expect(span.traceId).toHaveLength(32);
    expect(zipkin.requests[0]).toMatchObject({
      url: "/api/v2/spans",
      headers: { host: expect.stringContaining(HOST) },
    });
    expect(await web.stat("tracing.not_traceable$")).toBeGreaterThan(0);
  });

  test("spans reach OpenTelemetry, and then Datadog", async () => {
    const [otlp, datadog] = [await otlpCollector(), await httpCollector()];
    const { api, apply } = await shop("delta", [
      trace({ type: "OpenTelemetry", openTelemetry: { endpoint: otlp.endpoint } }),
    ]);
    await get(api, "/orders");
    await eventually(() => expect(otlp.received.trace).toMatch(/service\.name.{4}web.*\/orders.*env-prod/s));

    await apply(trace({ type: "Datadog", datadog: { url: datadog.url, splitService: true } }));
    await until(async () => (await get(api), datadog.received().includes("team-core")));
    expect(datadog.received()).toContain("web_OUTBOUND_api");
  });
});
