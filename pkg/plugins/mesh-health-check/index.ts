import {
  definePolicy,
  headersToAdd,
  isHttp,
  typed,
  type Cluster,
  type Message,
  type OutboundContext,
  type Workload,
} from "../../policy/index.ts";
import { conf as schema, payloadBytes, type Conf } from "./conf.ts";

type HealthCheck = Message<"envoy.config.core.v3.HealthCheck">;

// Envoy sends nothing for a payload given as `binary`.
const hexPayload = (text: string) => ({ text: payloadBytes(text).toString("hex") });

function tcpChecker({ disabled, send, receive }: Conf["tcp"] = {}): HealthCheck | undefined {
  if (disabled) return undefined;
  return { tcpHealthCheck: { send: send ? hexPayload(send) : undefined, receive: receive?.map(hexPayload) } };
}

/** The check in the section for the service's protocol. */
function checker({ conf, destination, mesh, warn }: OutboundContext<Conf, unknown>): HealthCheck | undefined {
  const { grpc, http, tcp } = conf;
  const protocol = mesh.protocol(destination);
  if (protocol === "udp") return undefined;
  if (!grpc && !http && !tcp) return tcpChecker();
  const section = protocol === "grpc" ? "grpc" : "http";
  if (!isHttp(protocol) || conf[section]?.disabled) return tcp && tcpChecker(tcp);
  // By default Envoy names the cluster as the host, and no server knows itself by that.
  if (section === "grpc" && grpc)
    return { grpcHealthCheck: { serviceName: grpc.serviceName, authority: grpc.authority || destination.name } };
  if (section === "http" && http) {
    return {
      httpHealthCheck: {
        host: destination.name,
        path: http.path ?? "/",
        codecClientType: protocol === "http" ? "HTTP1" : "HTTP2",
        requestHeadersToAdd: headersToAdd(http.requestHeadersToAdd ?? {}),
        expectedStatuses: http.expectedStatuses?.map((status) => ({ start: status, end: status + 1 })),
      },
    };
  }
  warn(
    `${destination.name} is not checked, since it speaks ${protocol} and there is no ${section} section; add one, or write ${section}: { disabled: true } to use the tcp section`,
  );
  return undefined;
}

/** Requests to an endpoint that is found by DNS carry its name as their host, so its checks must too. */
function nameCheckedHosts({ type, loadAssignment }: Cluster): void {
  if (type !== "STRICT_DNS") return;
  for (const { endpoint } of loadAssignment?.endpoints?.flatMap((group) => group.lbEndpoints ?? []) ?? [])
    if (endpoint) endpoint.healthCheckConfig = { hostname: endpoint.address?.socketAddress?.address };
}

function eventLogger({
  conf: { eventLogPath },
  caller: unwritable,
  warn,
}: OutboundContext<Conf, Workload["unwritableFiles"]>) {
  if (eventLogPath === undefined) return undefined;
  if (unwritable?.includes(eventLogPath)) {
    warn(
      `eventLogPath: a proxy could not open ${JSON.stringify(eventLogPath)}, so its checks are not logged; correct the path, or make the folder on its host and restart it`,
    );
    return undefined;
  }
  const typedConfig = typed("envoy.extensions.health_check.event_sinks.file.v3.HealthCheckEventFileSink", {
    eventLogPath,
  });
  return [{ name: "envoy.health_check.event_sink.file", typedConfig }];
}

export default definePolicy({
  kind: "MeshHealthCheck",
  shortName: "mhc",
  conf: schema,
  caller: ({ unwritableFiles }) => unwritableFiles,
  outbound: {
    cluster(cluster, context) {
      const { conf } = context;
      const check = checker(context);
      if (!check) return;
      if (check.httpHealthCheck || (check.grpcHealthCheck && !conf.grpc?.authority)) nameCheckedHosts(cluster);
      const {
        interval = "60s",
        timeout = "15s",
        unhealthyThreshold = 5,
        healthyThreshold = 1,
        healthyPanicThreshold = 50,
      } = conf;
      const {
        initialJitter,
        intervalJitter,
        intervalJitterPercent,
        noTrafficInterval,
        reuseConnection,
        alwaysLogHealthCheckFailures,
      } = conf;
      const timing = { interval, timeout, initialJitter, intervalJitter, intervalJitterPercent, noTrafficInterval };
      cluster.healthChecks = [
        {
          ...check,
          ...timing,
          unhealthyThreshold,
          healthyThreshold,
          reuseConnection,
          eventLogger: eventLogger(context),
          alwaysLogHealthCheckFailures,
        },
      ];
      // Otherwise a removed endpoint keeps its traffic for as long as it passes the check.
      cluster.ignoreHealthOnHostRemoval = true;
      cluster.commonLbConfig = { ...cluster.commonLbConfig, healthyPanicThreshold: { value: healthyPanicThreshold } };
      if (conf.failTrafficOnPanic) cluster.commonLbConfig.zoneAwareLbConfig = { failTrafficOnPanic: true };
    },
  },
});
