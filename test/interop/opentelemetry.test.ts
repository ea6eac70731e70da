// The agent's pushes, as gRPC's and OpenTelemetry's own Python libraries read them, and the memory that it takes.
import { execFile, spawn } from "node:child_process";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { describeWithEnvoy } from "../support/envoy.ts";
import { peakMemoryOf } from "../support/memory.ts";
import { agentFor, backendRef, meshMetric, openTelemetry, otelBackend, prometheus } from "../support/metrics.ts";
import { get, grpcBackend, HOST, httpBackend, nextPort } from "../support/network.ts";
import { startPlane } from "../support/plane.ts";
import { caller, endpoint } from "../support/resources.ts";
import { until } from "../support/wait.ts";

const venv = join(import.meta.dirname, "../../.cache/interop/collector");
const python = join(venv, "bin/python");
const range = (count: number) => Array.from({ length: count }, (_, index) => index);

const APP = String.raw`# HELP orders_total Orders, né "sales".
# TYPE orders_total counter
orders_total{shop="café \"x\"\n"} 3
# TYPE wait histogram
wait_bucket{le="0.5"} 2
wait_bucket{le="2"} 7
wait_bucket{le="+Inf"} 8
wait_sum 11.5
wait_count 8
# TYPE size summary
size{quantile="0.9"} 40
size_sum 100
size_count 4
temperature -1.5
`;

function startCollector(grpcPort: number, httpPort: number, take: (line: string) => void) {
  const args = [join(import.meta.dirname, "python/collector.py"), HOST, String(grpcPort), String(httpPort)];
  const child = spawn(python, args, { stdio: ["ignore", "pipe", "ignore"] });
  onTestFinished(() => void child.kill("SIGKILL"));
  createInterface({ input: child.stdout }).on("line", take);
}

const attributesOf = ({ attributes }) =>
  Object.fromEntries(attributes.map(({ key, value }) => [key, value.stringValue]));

describeWithEnvoy("OpenTelemetry", () => {
  beforeAll(async () => {
    const run = promisify(execFile);
    await run("python3", ["-m", "venv", venv]);
    await run(python, ["-m", "pip", "install", "-qr", join(import.meta.dirname, "python/collector-requirements.txt")]);
  }, 900_000);

  test("every type of metric arrives, over gRPC and HTTP, once the collector is there", async () => {
    const [app, stranger] = [await httpBackend(APP), await grpcBackend("not a collector")];
    const [grpcPort, httpPort] = [nextPort(), nextPort()];
    const backends = [
      openTelemetry({ endpoint: `${HOST}:${grpcPort}` }),
      openTelemetry({ endpoint: `${HOST}:${stranger.port}` }),
      openTelemetry(backendRef("central")),
    ];
    const { plane, xds } = await startPlane([
      caller("web", {}),
      otelBackend("central", { protocol: "http", endpoint: { address: HOST, port: httpPort, path: "/otlp" } }),
      meshMetric({ backends, applications: [{ name: "shop", port: app.port }] }),
    ]);
    const agent = await agentFor("web", xds);
    await until(() => agent.log().match(/cannot push metrics/g)?.length === 3);
    expect(agent.log()).toContain("gRPC status 12");
    expect(plane.diagnostics()).toEqual([]);
    await plane.close();

    const requests: any[] = [];
    startCollector(grpcPort, httpPort, (line) => requests.push(JSON.parse(line)));
    for (const via of ["grpc", "/otlp/v1/metrics application/x-protobuf"]) {
      const find = (name: string) =>
        requests
          .flatMap((request) => (request.via === via ? request.resourceMetrics[0].scopeMetrics[0].metrics : []))
          .filter((metric) => metric.name === name);
      await until(() => find("temperature").length >= 2);
      const [[orders], [wait], [size], [temperature], [live]] = [
        "orders_total",
        "wait",
        "size",
        "temperature",
        "envoy_server_live",
      ].map(find);
      const cumulative = { aggregationTemporality: "AGGREGATION_TEMPORALITY_CUMULATIVE" };
      expect(orders).toMatchObject({
        description: 'Orders, né "sales".',
        sum: { ...cumulative, isMonotonic: true, dataPoints: [{ asDouble: 3 }] },
      });
      const [point] = orders.sum.dataPoints;
      expect(attributesOf(point)).toMatchObject({
        shop: 'café "x"\n',
        mesh: "default",
        "kuma.workload": "web",
        meshloom_application: "shop",
      });
      expect(Math.abs(point.timeUnixNano / 1e6 - Date.now())).toBeLessThan(600_000);
      expect(wait.histogram).toMatchObject({
        ...cumulative,
        dataPoints: [{ count: "8", sum: 11.5, explicitBounds: [0.5, 2], bucketCounts: ["2", "5", "1"] }],
      });
      expect(attributesOf(wait.histogram.dataPoints[0])).toMatchObject({ dataplane: "web" });
      expect(size.summary.dataPoints).toMatchObject([
        { count: "4", sum: 100, quantileValues: [{ quantile: 0.9, value: 40 }] },
      ]);
      expect(temperature.gauge.dataPoints).toMatchObject([{ asDouble: -1.5 }]);
      expect(live.gauge.dataPoints).toMatchObject([{ asDouble: 1 }]);
    }
    expect(attributesOf(requests[0].resourceMetrics[0].resource)).toMatchObject({ "service.name": "web" });
    expect(requests.filter(({ unknownBytes }) => unknownBytes !== 0)).toEqual([]);
  });

  test("the agent stays under 70 MB with 300 services, every statistic, and an app that sends 2 MB", async () => {
    const app = await httpBackend(
      range(30_000)
        .map((id) => `requests_total{route="/orders/${id}",method="GET",code="200",a="b"} 17\n`)
        .join(""),
    );
    const [port, grpcPort] = [nextPort(), nextPort()];
    const sidecar = {
      includeUnused: true,
      profiles: { appendProfiles: [{ name: "All" }], exclude: [{ type: "Regex", match: "^none" }] },
    };
    const backends = [prometheus(port), openTelemetry({ endpoint: `${HOST}:${grpcPort}` })];
    const { xds } = await startPlane([
      ...range(300).map((id) => endpoint(`svc-${id}-1`, `svc-${id}`, "http", app.port)),
      caller("web", Object.fromEntries(range(300).map((id) => [nextPort(), `svc-${id}`]))),
      meshMetric({ backends, sidecar, applications: [{ port: app.port }] }),
    ]);
    let pushes = 0;
    startCollector(grpcPort, nextPort(), (line) => void (pushes += Number(line.includes("/orders/29999"))));
    const agent = await agentFor("web", xds);
    const scrape = async () => expect((await get(port, "/metrics")).body.includes("/orders/29999")).toBe(true);
    for (let round = 0; round < 3; round++) await Promise.all([scrape(), scrape()]);
    await until(() => pushes > 0, 120_000);
    const peak = peakMemoryOf(agent.child.pid);
    console.log(`the agent's peak was ${(peak / 1e6).toFixed(1)} MB`);
    expect(peak).toBeLessThan(70e6);
  }, 300_000);
});
