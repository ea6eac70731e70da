import http from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { describeWithEnvoy, MODES } from "../support/envoy.ts";
import { get, HOST, httpBackend, nextPort, tally, tcpBackend, tcpConnection, tcpSay } from "../support/network.ts";
import { startMesh } from "../support/plane.ts";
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
import { until } from "../support/wait.ts";

const status = async (port: number, options?: http.RequestOptions) => (await get(port, "/", options)).status;
const forAll = (type: string, conf: object) => policy(type, "inbound", { rules: [{ default: conf }] });
const abort = (httpStatus: number) => ({ http: [{ abort: { httpStatus, percentage: 100 } }] });

/** One connection, kept open, as another sidecar would keep it. */
function keptAlive() {
  const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
  onTestFinished(() => agent.destroy());
  return { agent };
}

describeWithEnvoy("MeshCircuitBreaker", () => {
  test("ejects one of two endpoints after consecutive failures, and only if a detector is named", async () => {
    const good = await httpBackend("good");
    const bad = await httpBackend("bad", (_, response) => response.writeHead(500).end());
    const out = nextPort();
    const breaker = (detectors: object) =>
      toPolicy("MeshCircuitBreaker", "eject", { outlierDetection: { baseEjectionTime: "1h", detectors } });
    const { proxy, apply } = await startMesh("delta", [
      endpoint("good", "api", "http", good.port),
      endpoint("bad", "api", "http", bad.port),
      caller("web", { [out]: "api" }),
      breaker({ gatewayFailures: { consecutive: 2 } }),
    ]);
    const web = await proxy("web");
    expect(await tally(16, () => status(out))).toEqual({ 200: 8, 500: 8 });

    await apply(breaker({ totalFailures: { consecutive: 2 } }));
    await until(async () => (await status(out), await web.stat("api.outlier_detection.ejections_active")) === 1);
    await until(async () => expect(await tally(10, () => status(out))).toEqual({ 200: 10 }));
  });

  test("an inbound refuses requests beyond its limit", async () => {
    const held: http.ServerResponse[] = [];
    const app = await httpBackend("app", (_, response) => held.push(response));
    const port = nextPort();
    const { proxy } = await startMesh("delta", [
      endpoint("api-1", "api", "http", port, { servicePort: app.port }),
      forAll("MeshCircuitBreaker", { connectionLimits: { maxRequests: 1 } }),
    ]);
    await proxy("api-1");
    const first = status(port);
    await until(() => held.length === 1);
    expect(await get(port)).toMatchObject({ status: 503, headers: { "x-envoy-overloaded": "true" } });
    held[0]!.end();
    expect(await first).toBe(200);
  });
});

describeWithEnvoy("MeshRateLimit", () => {
  test("answers 429 beyond the rate, and takes new settings on an open connection", async () => {
    const app = await httpBackend("app");
    const port = nextPort();
    const limit = (settings: object) => forAll("MeshRateLimit", { local: { http: settings } });
    const { proxy, apply } = await startMesh("delta", [
      endpoint("api-1", "api", "http", port, { servicePort: app.port }),
      limit({ requestRate: { num: 3, interval: "10h" } }),
    ]);
    const envoy = await proxy("api-1");
    const connection = keptAlive();
    expect(await tally(5, () => status(port, connection))).toEqual({ 200: 3, 429: 2 });

    const onRateLimit = { status: 423, headers: { set: [{ name: "x-limited", value: "100%" }] } };
    await apply(limit({ requestRate: { num: 1, interval: "10h" }, onRateLimit }));
    await until(async () =>
      expect(await get(port, "/", connection)).toMatchObject({ status: 423, headers: { "x-limited": "100%" } }),
    );
    expect(app.requests).toHaveLength(4);
    expect(await envoy.stat("^http.self_inbound.*downstream_cx_total$")).toBe(1);
  });

  test("closes TCP connections beyond the rate", async () => {
    const db = await tcpBackend("db");
    const port = nextPort();
    const { proxy } = await startMesh("delta", [
      endpoint("db-1", "db", "tcp", port, { servicePort: db.port }),
      forAll("MeshRateLimit", { local: { tcp: { connectionRate: { num: 1, interval: "10h" } } } }),
    ]);
    await proxy("db-1");
    const first = await tcpConnection(port);
    expect(await first.say("a")).toBe("db:a");
    await expect(tcpSay(port)).rejects.toThrow();
    expect(await first.say("b")).toBe("db:b");
  });
});

describeWithEnvoy.for(MODES)("MeshFaultInjection (%s)", (mode) => {
  test("delays, throttles and aborts, and stops at once on an open connection", async () => {
    const app = await httpBackend("app");
    const port = nextPort();
    const faults = (...list: object[]) => forAll("MeshFaultInjection", { http: list });
    const { proxy, apply, remove } = await startMesh(mode, [
      endpoint("api-1", "api", "http", port, { servicePort: app.port }),
      faults({ delay: { value: "20ms", percentage: 100 } }, { responseBandwidth: { limit: "1Mbps", percentage: 100 } }),
    ]);
    const envoy = await proxy("api-1", { drainSeconds: 600 });
    const connection = keptAlive();
    expect(await get(port, "/", connection)).toMatchObject({ status: 200, body: "app" });
    expect(await envoy.stat("fault.delays_injected$")).toBe(1);
    expect(await envoy.stat("fault.response_rl_injected$")).toBe(1);

    const aborts = faults(
      { abort: { httpStatus: 500, percentage: 0 } },
      { abort: { httpStatus: 418, percentage: "100.0" } },
    );
    await apply(aborts);
    await until(async () => (await status(port, connection)) === 418);
    await remove(aborts);
    await until(async () => (await status(port, connection)) === 200);
  });

  test("picks callers by tags, in a header that reaches no workload and no external service", async () => {
    const [app, outside] = [await httpBackend("app"), await httpBackend("outside")];
    const [inbound, external] = [nextPort(), nextPort()];
    const ports = { v1: nextPort(), v10: nextPort(), v2: nextPort() };
    const client = (version: keyof typeof ports, more = {}) => {
      const { networking, ...rest } = caller(version, { [ports[version]]: "api", ...more });
      const gateway = { tags: { "kuma.io/service": "web", version } };
      return { ...rest, networking: { ...networking, gateway } };
    };
    const from = (tags: object, conf: object) => ({ targetRef: { kind: "MeshSubset", tags }, default: conf });
    const { proxy } = await startMesh(mode, [
      NO_RETRIES,
      endpoint("api-1", "api", "http", inbound, { servicePort: app.port }),
      {
        type: "ExternalService",
        name: "outside",
        tags: { "kuma.io/service": "outside", "kuma.io/protocol": "http" },
        networking: { address: `${HOST}:${outside.port}` },
      },
      client("v1"),
      client("v10"),
      client("v2", { [external]: "outside" }),
      httpRoute("out", "api", [prefixRule("/out", { backendRefs: [service("outside")] })]),
      policy("MeshFaultInjection", "by-tags", {
        from: [
          { targetRef: { kind: "Mesh" }, default: abort(500) },
          from({ "kuma.io/service": "web", version: "v1" }, abort(418)),
          from({ version: "v2" }, { http: [] }),
        ],
      }),
    ]);
    await Promise.all(["api-1", ...Object.keys(ports)].map((name) => proxy(name)));

    expect([await status(ports.v1), await status(ports.v10), await status(ports.v2)]).toEqual([418, 500, 200]);
    expect(await status(inbound)).toBe(500);
    expect([(await get(external)).body, (await get(ports.v2, "/out")).body]).toEqual(["outside", "outside"]);
    const seen = [...app.requests, ...outside.requests].map(({ headers }) => headers["x-kuma-tags"]);
    expect(seen).toEqual([undefined, undefined, undefined]);
  });
});
