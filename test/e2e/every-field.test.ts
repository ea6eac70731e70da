import { existsSync } from "node:fs";
import { expect, test } from "vitest";
import { httpCollector, logFile, otlpCollector, tcpCollector } from "../support/collectors.ts";
import { describeWithEnvoy } from "../support/envoy.ts";
import { get, HOST, httpBackend, nextPort, tcpBackend, tcpSay } from "../support/network.ts";
import { startMesh } from "../support/plane.ts";
import { policy, service, toPolicy } from "../support/resources.ts";

const hashPolicies = [
  { type: "Header", header: { name: "x-user" }, terminal: true },
  { type: "Cookie", cookie: { name: "user", ttl: "1h", path: "/" } },
  { type: "QueryParameter", queryParameter: { name: "user" } },
  { type: "FilterState", filterState: { key: "user" } },
  { type: "SourceIP", connection: { sourceIP: true } },
];

const BALANCERS = [
  { type: "RoundRobin", roundRobin: {} },
  { type: "Random", random: {} },
  { type: "LeastRequest", leastRequest: { choiceCount: 3, activeRequestBias: "1.5" } },
  { type: "RingHash", ringHash: { hashFunction: "MurmurHash2", maxRingSize: 64, hashPolicies } },
  { type: "Maglev", maglev: { tableSize: 101, hashPolicies } },
];

const sample = { minimumHosts: 2, requestVolume: 5 };
const BREAKER = {
  connectionLimits: { maxConnections: 9, maxConnectionPools: 9, maxPendingRequests: 9, maxRequests: 9, maxRetries: 0 },
  outlierDetection: {
    disabled: false,
    interval: "5s",
    baseEjectionTime: "10m",
    maxEjectionPercent: 20,
    splitExternalAndLocalErrors: true,
    healthyPanicThreshold: "30.5",
    detectors: {
      totalFailures: { consecutive: 9 },
      gatewayFailures: { consecutive: 9 },
      localOriginFailures: { consecutive: 9 },
      successRate: { ...sample, standardDeviationFactor: "1.9" },
      failurePercentage: { ...sample, threshold: 85 },
    },
  },
};

const rate = { num: 1000, interval: "50ms" };
const headers = { set: [{ name: "a", value: "b" }], add: [{ name: "c", value: "d" }] };
const LIMIT = {
  local: {
    http: { disabled: false, requestRate: rate, onRateLimit: { status: 503, headers } },
    tcp: { disabled: false, connectionRate: rate },
  },
};

const FAULT = {
  abort: { httpStatus: 500, percentage: 0 },
  delay: { value: "1ms", percentage: "0.5" },
  responseBandwidth: { limit: "1Gbps", percentage: 50 },
};

const bothSides = (type: string, conf: object) =>
  policy(type, "all", { to: [{ targetRef: { kind: "Mesh" }, default: conf }], rules: [{ default: conf }] });

describeWithEnvoy("every field of the traffic policies", () => {
  test("is accepted on HTTP, gRPC, TCP and UDP, and traffic still flows", async () => {
    const [app, db] = [await httpBackend("app"), await tcpBackend("db")];
    const [file, tcp, otlp, zipkin] = [logFile(), await tcpCollector(), await otlpCollector(), await httpCollector()];
    const ports = Object.entries({ http: app.port, grpc: nextPort(), tcp: db.port, udp: nextPort() }).map(
      ([name, servicePort]) => ({ name, servicePort, port: nextPort(), out: nextPort() }),
    );
    const json = { type: "Json", json: [{ key: "who", value: "%KUMA_WORKLOAD% %KUMA_ZONE% %KUMA_SOURCE_ADDRESS%" }] };
    const body = {
      kvlistValue: { values: [{ key: "a", value: { arrayValue: { values: [{ stringValue: "%DURATION%" }] } } }] },
    };
    const backends = [
      file.backend({ ...json, omitEmptyValues: true }),
      { type: "File", file: { path: "/dev/stdout" } },
      { type: "Tcp", tcp: { address: tcp.address } },
      { type: "OpenTelemetry", openTelemetry: { endpoint: otlp.endpoint, body, attributes: json.json } },
    ];
    const trace = (url: string) =>
      policy("MeshTrace", "all", {
        default: {
          backends: [{ type: "Zipkin", zipkin: { url, apiVersion: "httpProto", sharedSpanContext: false } }],
          sampling: { overall: 80, client: "0.5", random: 60 },
        },
      });
    const labels = { app: "all", node: "n1", "kuma.io/workload": "all" };
    const { proxy, apply } = await startMesh("delta", [
      {
        type: "Dataplane",
        name: "web",
        labels,
        networking: {
          address: HOST,
          inbound: ports.map(({ out: _, ...port }) => ({ ...port, protocol: port.name })),
          outbound: ports.map(({ out, port }) => ({
            address: HOST,
            port: out,
            backendRef: service("all", { port }),
          })),
        },
      },
      {
        type: "MeshService",
        name: "all",
        spec: {
          selector: { dataplaneLabels: { matchLabels: { app: "all" } } },
          ports: ports.map(({ name, port }) => ({ name, port, appProtocol: name })),
        },
      },
      bothSides("MeshCircuitBreaker", BREAKER),
      bothSides("MeshAccessLog", { backends }),
      policy("MeshRateLimit", "all", { rules: [{ default: LIMIT }] }),
      policy("MeshFaultInjection", "all", { rules: [{ default: { http: [FAULT, FAULT] } }] }),
      trace(zipkin.url),
    ]);
    const web = await proxy("web");
    expect(await web.stat("^listener_manager.total_listeners_active$")).toBe(8);

    for (const loadBalancer of BALANCERS) {
      const localityAwareness = { localZone: { affinityTags: [{ key: "node" }] } };
      await apply(toPolicy("MeshLoadBalancingStrategy", "all", { loadBalancer, localityAwareness }));
      expect([(await get(ports[0]!.out)).body, await tcpSay(ports[2]!.out)]).toEqual(["app", "db:hi"]);
    }
    if (existsSync("/etc/ssl/certs/ca-certificates.crt")) await apply(trace(`https://${HOST}:${nextPort()}/spans`));
    await web.expectNoNacks();
  });
});
