import {
  collectorCluster,
  definePolicy,
  otlpCollector,
  otlpService,
  type HookContext,
  type Listener,
  type Route,
  type Sidecar,
} from "../../policy/index.ts";
import { schema, type AgentConfig, type Conf, type Prometheus } from "./conf.ts";
import { metricLabels } from "./labels.ts";
import { agentListener, scrapeListener, scrapeRoute, sourceCluster } from "./resources.ts";

type Context = HookContext<Conf, undefined> & { readonly sidecar: Sidecar };

const EXPORT_METHOD = "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export";

/** A preview has no proxy to ask, and shows what one with an agent would get. */
const PREVIEW_WORKDIR = "/tmp/meshloom";

/** Why the proxy cannot serve the backend as it is written. */
function obstacle({ port, tls: { mode } }: Prometheus, { ports, metadata }: Sidecar): string | undefined {
  if (ports.includes(port) || port === metadata?.admin?.port)
    return "on a proxy that already uses it; choose another port";
  if (mode === "ActiveMTLSBackend") return "since tls.mode ActiveMTLSBackend is not supported; use ProvidedTLS";
  if (mode === "ProvidedTLS" && !metadata?.metricsTls)
    return "on a proxy that has no certificate for ProvidedTLS; give its agent --metrics-cert and --metrics-key";
  return undefined;
}

/** One listener for each port, since backends that differ in `clientId` may share one. */
function scrapeListeners({ conf, sidecar, warn }: Context, upstreamPath: string): Listener[] {
  const backends = conf.backends?.flatMap(({ prometheus }) => prometheus ?? []) ?? [];
  return [...new Map(backends.map((backend) => [backend.port, backend]))].flatMap(([port, backend]) => {
    const why = obstacle(backend, sidecar);
    if (why) {
      warn(`the port ${port} stays closed ${why}`);
      return [];
    }
    const paths = new Set(backends.flatMap((each) => (each.port === port ? each.path : [])));
    const routes = Array.from(paths, (path) => scrapeRoute(path, upstreamPath));
    const tls = backend.tls.mode === "ProvidedTLS" ? sidecar.metadata?.metricsTls : undefined;
    return scrapeListener(sidecar.address, port, routes, tls);
  });
}

function withEnvoyAlone(context: Context) {
  const { conf, sidecar, warn } = context;
  const { appendProfiles = [], exclude = [], include = [] } = conf.sidecar?.profiles ?? {};
  const isAll = appendProfiles.some(({ name }) => name === "All");
  const needsAgent = {
    applications: conf.applications?.length,
    "sidecar.profiles": exclude.length > 0 || (!isAll && appendProfiles.length + include.length > 0),
    "an OpenTelemetry backend": conf.backends?.some(({ openTelemetry }) => openTelemetry),
  };
  for (const [what, isSet] of Object.entries(needsAgent))
    if (isSet) warn(`${what} has no effect on a proxy that has no agent; run it with \`meshloom agent\``);

  const listeners = scrapeListeners(context, `/stats/prometheus${conf.sidecar?.includeUnused ? "" : "?usedonly"}`);
  if (listeners.length === 0) return {};
  const { address, port: portValue } = sidecar.metadata?.admin ?? {};
  if (address) return { listeners, clusters: [sourceCluster({ socketAddress: { address, portValue } })] };
  warn(
    "a proxy that has neither an agent nor an admin interface serves no metrics; run it with `meshloom agent`, or make its bootstrap again with --admin",
  );
  return {};
}

/** Each has a name of its own, which keeps its series apart from the others'. */
function applicationsOf({ conf, sidecar }: Context): AgentConfig["applications"] {
  const all = (conf.applications ?? []).map(({ name, address, port, path }) => {
    const target = `${address ?? ""}:${port}${path}`;
    const isUnique = conf.applications?.filter((other) => other.name === name).length === 1;
    return { name: name && isUnique ? name : target, host: address ?? sidecar.address, port, path };
  });
  return [...new Map(all.map((each) => [each.name, each])).values()];
}

function collectorsOf(context: Context): { collector: AgentConfig["collectors"][number]; route: Route }[] {
  const { conf, addCluster } = context;
  return (conf.backends ?? []).flatMap(({ openTelemetry }, index) => {
    const found = openTelemetry && otlpCollector(openTelemetry, context);
    if (!found) return [];
    const { url, endpoint } = found;
    const grpc = url === undefined ? otlpService(endpoint, addCluster).envoyGrpc : undefined;
    const target = new URL(url === undefined ? `grpc://${grpc?.authority}${EXPORT_METHOD}` : `${url}/v1/metrics`);
    const cluster = grpc?.clusterName ?? addCluster(collectorCluster("otlp-http", target.href));
    const path = `/collectors/${index}`;
    const intervalMs = Number.parseFloat(openTelemetry.refreshInterval) * 1000;
    return {
      collector: { name: url ?? endpoint, path, isGrpc: url === undefined, intervalMs },
      route: {
        match: { path },
        route: { cluster, prefixRewrite: target.pathname, hostRewriteLiteral: target.host, timeout: "10s" },
      },
    };
  });
}

function withAgent(context: Context, workdir: string) {
  const { conf, sidecar } = context;
  const collectors = collectorsOf(context);
  const config: AgentConfig = {
    labels: metricLabels(sidecar),
    includeUnused: conf.sidecar?.includeUnused ?? false,
    profiles: conf.sidecar?.profiles ?? {},
    applications: applicationsOf(context),
    collectors: collectors.map(({ collector }) => collector),
  };
  const pushRoutes = collectors.map(({ route }) => route);
  return {
    listeners: [
      ...scrapeListeners(context, "/metrics"),
      agentListener(`${workdir}/metrics-out.sock`, config, pushRoutes),
    ],
    clusters: [sourceCluster({ pipe: { path: `${workdir}/metrics-in.sock` } })],
  };
}

export default definePolicy({
  kind: "MeshMetric",
  shortName: "mm",
  conf: schema,
  proxy: {
    ownResources(context) {
      const { conf, sidecar, warn } = context;
      if (!conf.backends) warn("no policy gives the proxy backends, so its metrics go nowhere; add one");
      if (!conf.backends?.length) return {};
      const workdir = sidecar.metadata ? sidecar.metadata.workdir : PREVIEW_WORKDIR;
      return workdir === undefined ? withEnvoyAlone(context) : withAgent(context, workdir);
    },
  },
});
