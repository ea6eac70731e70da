import {
  definePolicy,
  httpManagers,
  isHttp,
  mergeConfs,
  tcpProxies,
  typed,
  udpProxies,
  warnOfUnmatchable,
  workloadName,
  type CallerMatch,
  type Destination,
  type HookContext,
  type Inbound,
  type Listener,
  type Workload,
} from "../../policy/index.ts";
import { conf as schema, type Conf } from "./conf.ts";
import { escaped, HTTP_LINE, TCP_LINE } from "./format.ts";
import { logger, type Setting } from "./loggers.ts";

/** Where a route's metadata names the policy that it came from. */
const ROUTE_METADATA = "meshloom.access_log";

const TCP_FILTER = "envoy.filters.network.tcp_proxy";

function caller(workload: Workload) {
  const { mesh, labels } = workload;
  const { "kuma.io/zone": zone = "", "k8s.kuma.io/namespace": namespace = "", "kuma.io/workload": name } = labels;
  return {
    service: workloadName(workload),
    zone,
    unwritableFiles: workload.unwritableFiles,
    workload: name ? `kri_wl_${mesh}_${zone}_${namespace}_${name}_` : "",
  };
}

function settingFor(
  subject: Destination | Inbound,
  { caller: own, mesh, addCluster, warn }: HookContext<Conf, ReturnType<typeof caller>>,
): Setting {
  const destination = "cluster" in subject ? subject.name : undefined;
  // Left to Envoy, as writing in a proxy's own address would stop it from sharing its listeners.
  const source = destination ? "UPSTREAM_LOCAL_ADDRESS" : "DOWNSTREAM_REMOTE_ADDRESS";
  return {
    addCluster,
    mesh,
    warn,
    unwritableFiles: own.unwritableFiles ?? [],
    defaultLine: isHttp(mesh.protocol(subject)) ? HTTP_LINE : TCP_LINE,
    variables: {
      KUMA_MESH: escaped(mesh.name),
      KUMA_ZONE: escaped(own.zone),
      KUMA_WORKLOAD: escaped(own.workload),
      KUMA_SOURCE_SERVICE: destination ? escaped(own.service) : "unknown",
      KUMA_DESTINATION_SERVICE: escaped(destination ?? own.service),
      KUMA_SOURCE_ADDRESS: `%${source}%`,
      KUMA_SOURCE_ADDRESS_WITHOUT_PORT: `%${source}_WITHOUT_PORT%`,
      KUMA_TRAFFIC_DIRECTION: destination ? "OUTBOUND" : "INBOUND",
    },
  };
}

/** `expression` is in CEL. Without one, everything is logged. */
function addLoggers(listener: Listener, { backends = [] }: Conf, setting: Setting, expression?: string): void {
  for (const proxy of [...httpManagers(listener), ...tcpProxies(listener), ...udpProxies(listener)]) {
    for (const each of backends.flatMap((backend) => logger(backend, setting) ?? [])) {
      if (expression) {
        const typedConfig = typed("envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter", { expression });
        each.filter = { extensionFilter: { name: "envoy.access_loggers.extension_filters.cel", typedConfig } };
      }
      (proxy.accessLog ??= []).push(each);
    }
  }
}

function callerExpression({ spiffeID, sni }: CallerMatch): string {
  const id = JSON.stringify(spiffeID?.value);
  return [
    spiffeID && `connection.uri_san_peer_certificate${spiffeID.type === "Exact" ? ` == ${id}` : `.startsWith(${id})`}`,
    sni && `connection.requested_server_name == ${JSON.stringify(sni.value)}`,
  ]
    .filter(Boolean)
    .join(" && ");
}

// Guarded at each step, since Envoy logs nothing if an expression fails.
const routeExpression = (policies: readonly string[]) =>
  `has(xds.route_metadata) && "${ROUTE_METADATA}" in xds.route_metadata.filter_metadata && ` +
  `xds.route_metadata.filter_metadata["${ROUTE_METADATA}"].policy in ${JSON.stringify(policies)}`;

export default definePolicy({
  kind: "MeshAccessLog",
  shortName: "mal",
  conf: schema,
  caller,
  outbound: {
    seesRoutes: true,

    listener(listener, context) {
      const setting = settingFor(context.destination, context);
      const routes = isHttp(context.mesh.protocol(context.destination)) ? [...context.routeConfs] : [];
      const others = routes.length > 0 ? `!(${routeExpression(routes.map(([policy]) => policy))})` : undefined;
      addLoggers(listener, context.conf, setting, others);
      context.discoverFilter(TCP_FILTER);
      for (const [policy, conf] of routes) addLoggers(listener, conf, setting, routeExpression([policy]));
    },

    route(route, { origin }) {
      if (!origin) return;
      ((route.metadata ??= {}).filterMetadata ??= {})[ROUTE_METADATA] = { policy: `${origin.kind}/${origin.name}` };
    },
  },
  inbound: {
    matchesCallers: true,

    listener(listener, context) {
      warnOfUnmatchable(listener, context);
      const byMatch = new Map<string, Conf>();
      for (const { match, conf } of context.entries.filter((entry) => !entry.match.tags)) {
        const expression = callerExpression(match);
        byMatch.set(expression, mergeConfs([byMatch.get(expression) ?? {}, conf]));
      }
      for (const [expression, conf] of byMatch)
        addLoggers(listener, conf, settingFor(context.inbound, context), expression);
      context.discoverFilter(TCP_FILTER);
    },
  },
});
