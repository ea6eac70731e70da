// Real Prometheus finds the proxies, scrapes them through Envoy and the agent, and answers a dashboard's queries.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { ENVOY, startEnvoy } from "../support/envoy.ts";
import { folderWith } from "../support/folder.ts";
import { agentFor, meshMetric, prometheus } from "../support/metrics.ts";
import { get, HOST, httpBackend, nextPort, tcpBackend, tcpSay } from "../support/network.ts";
import { caller, endpoint, policy, service, toPolicy } from "../support/resources.ts";
import { running } from "../support/running.ts";
import { mtlsMesh, permission } from "../support/tls.ts";
import { until } from "../support/wait.ts";
import { condaPrograms } from "./conda.ts";

const programs = condaPrograms("prometheus", ["prometheus=2.34.0"], ["prometheus"]);
programs.announceIfMissing();

/** Returns a function that gives the series for a query. */
function startPrometheus(job: object) {
  const config = { global: { scrape_interval: "1s" }, scrape_configs: [{ job_name: "mesh", ...job }] };
  const { dir } = folderWith({ "prometheus.yml": JSON.stringify(config) });
  const port = nextPort();
  const child = spawn(programs.path("prometheus"), [`--web.listen-address=${HOST}:${port}`], {
    cwd: dir,
    stdio: "ignore",
  });
  onTestFinished(async () => {
    if (child.kill("SIGKILL")) await once(child, "exit");
  });
  return async (query: string): Promise<{ metric: Record<string, string>; value: [number, string] }[]> =>
    JSON.parse((await get(port, `/api/v1/query?query=${encodeURIComponent(query)}`)).body).data.result;
}

const ORDERS = 'mesh="default",kuma_io_zone=~"east",kuma_workload="orders"';
const INBOUND = 'envoy_http_conn_manager_prefix=~"self_inbound_dp_.*"';
const TO_SERVICE = 'kuma_workload="web",envoy_cluster_name=~".*_m?svc_.*"';
const BY_TAGS = 'mesh="default",kuma_io_services=~".*orders.*"';

/** Each selects as some of Kuma's panels do, and must come out above zero. */
const QUERIES = [
  `count by (k8s_kuma_io_namespace, pod) (envoy_server_live{${ORDERS},k8s_kuma_io_namespace="shop",pod="orders-1"})`,
  `envoy_server_uptime{${ORDERS}} * envoy_server_memory_allocated * envoy_control_plane_connected_state`,
  `envoy_server_days_until_first_cert_expiring{${ORDERS}} + 1`,
  `rate(envoy_http_downstream_rq_total{${ORDERS},${INBOUND}}[1m])`,
  `rate(envoy_http_downstream_rq_xx{${ORDERS},${INBOUND},envoy_response_code_class="2"}[1m])`,
  `histogram_quantile(0.9, sum by (le) (envoy_http_downstream_rq_time_bucket{${ORDERS},${INBOUND}}))`,
  `envoy_http_downstream_cx_rx_bytes_total{${ORDERS},${INBOUND}}`,
  `envoy_listener_ssl_handshake{${ORDERS}}`,
  `envoy_listener_server_ssl_socket_factory_ssl_context_update_by_sds{${ORDERS}}`,
  `envoy_rbac_allowed{${ORDERS},listener="self_inbound_dp_api"}`,
  `envoy_rbac_allowed{${ORDERS},listener="self_inbound_dp_feed"}`,
  `envoy_rbac_denied{${ORDERS}}`,
  `envoy_cluster_ssl_handshake{${TO_SERVICE}}`,
  `envoy_cluster_membership_healthy{${TO_SERVICE}} / envoy_cluster_membership_total`,
  `envoy_cluster_circuit_breakers_default_remaining_rq{${TO_SERVICE}}`,
  `histogram_quantile(0.9, envoy_cluster_upstream_rq_time_bucket{${TO_SERVICE}})`,
  `envoy_cluster_upstream_rq_total{${BY_TAGS},envoy_cluster_name=~"localhost_.*"}`,
  `envoy_cluster_external_upstream_rq_xx{${BY_TAGS},envoy_cluster_name=~"localhost_.*",dataplane="orders-1"}`,
  `envoy_cluster_upstream_cx_tx_bytes_total{kuma_io_service="web",envoy_cluster_name!~"localhost.*|ads_cluster"}`,
  `orders_total{${ORDERS},meshloom_application="orders",exported_mesh="own"}`,
  `exported_envoy_server_live{${ORDERS}}`,
];

describe.skipIf(!programs.available || ENVOY === "")("Prometheus", () => {
  beforeAll(() => programs.install(), 900_000);

  test("scrapes a proxy and its app, with the labels of Kuma's dashboards", { timeout: 180_000 }, async () => {
    const app = await httpBackend(
      'orders_total{mesh="own"} 3\n# TYPE envoy_server_live counter\nenvoy_server_live 1\n',
    );
    const feed = await tcpBackend("feed");
    const [api, tcp, webApi, webFeed, strangerApi] = Array.from({ length: 5 }, nextPort);
    const tags = { "kuma.io/service": "orders" };
    const inbound = [
      { name: "api", port: api, servicePort: app.port, tags },
      { name: "feed", port: tcp, servicePort: feed.port, tags },
    ];
    const ports = [
      { port: 80, targetPort: api, appProtocol: "http" },
      { port: 81, targetPort: tcp, appProtocol: "tcp" },
    ];
    const to = (port: number) => ({ backendRef: service("orders", { port }) });
    const web = endpoint("web", "web", "http", nextPort(), { servicePort: app.port });
    Object.assign(web.networking, caller("web", { [webApi]: to(80), [webFeed]: to(81) }).networking);
    const of = (name: string, conf: object = {}) =>
      meshMetric({ backends: [prometheus(nextPort())], ...conf }, name, { kind: "Dataplane", name });
    const resources = [
      mtlsMesh(),
      permission("web", [service("web"), "Allow"]),
      {
        type: "Dataplane",
        name: "orders-1",
        labels: { "kuma.io/workload": "orders", "kuma.io/zone": "east", "k8s.kuma.io/namespace": "shop" },
        networking: {
          address: HOST,
          inbound: inbound.map((each, index) => ({ ...each, protocol: ports[index].appProtocol })),
        },
      },
      { type: "MeshService", name: "orders", spec: { selector: { dataplaneTags: tags }, ports } },
      web,
      toPolicy("MeshCircuitBreaker", "limits", { connectionLimits: { maxRequests: 100 } }),
      policy("MeshMetric", "orders", {
        targetRef: { kind: "Dataplane", labels: { "kuma.io/workload": "orders" } },
        default: {
          backends: [prometheus(nextPort(), { path: "/all" })],
          applications: [{ name: "orders", port: app.port }],
        },
      }),
      of("web"),
    ];
    const stranger = endpoint("stranger", "stranger", "http", nextPort(), { servicePort: app.port });
    Object.assign(stranger.networking, caller("stranger", { [strangerApi]: to(80) }).networking);
    const { xds, origin, write } = await running([...resources, stranger, of("stranger")]);
    const query = startPrometheus({
      honor_labels: true,
      http_sd_configs: [{ url: `${origin}/_scrape-targets`, refresh_interval: "1s" }],
    });
    const queryByMads = startPrometheus({
      kuma_sd_configs: [{ server: origin, refresh_interval: "1s" }],
      relabel_configs: [{ action: "labelmap", regex: "__meta_kuma_(?:label_)?(.+)" }],
    });
    await Promise.all([
      agentFor("orders-1", xds),
      agentFor("web", xds),
      startEnvoy({ id: "default.stranger", xds, health: true }),
    ]);

    const callAll = async () =>
      expect([(await get(webApi)).status, await tcpSay(webFeed), (await get(strangerApi)).status]).toEqual([
        200,
        "feed:hi",
        403,
      ]);
    await until(callAll);
    await until(async () => {
      await callAll();
      const found = await Promise.all(QUERIES.map((each) => query(`(${each}) > 0`)));
      expect(QUERIES.filter((_, index) => found[index].length === 0)).toEqual([]);
    }, 60_000);

    // The proxy with no agent has its labels from discovery alone.
    const live = async (ask: typeof query) =>
      (await ask('envoy_server_live{mesh="default"}')).map(({ metric }) => metric.kuma_workload).toSorted();
    for (const ask of [query, queryByMads])
      await until(async () => expect(await live(ask)).toEqual(["orders", "stranger", "web"]));
    write(resources);
    for (const ask of [query, queryByMads]) await until(async () => expect(await live(ask)).toEqual(["orders", "web"]));
  });
});
