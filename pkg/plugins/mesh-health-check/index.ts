import { definePolicy, field, headersToAdd, isHttp, z, type Message, type Protocol } from "../../policy/index.ts";

type HealthCheck = Message<"envoy.config.core.v3.HealthCheck">;

const { count, duration, flag, positiveDuration } = field;
const payload = z.base64({ error: 'is not base64; encode the bytes, such as "cGluZw==" for "ping"' }).min(1);

const schema = z.object({
  interval: positiveDuration.optional(),
  timeout: positiveDuration.optional(),
  unhealthyThreshold: count.min(1).optional(),
  healthyThreshold: count.min(1).optional(),
  initialJitter: duration.optional(),
  intervalJitter: duration.optional(),
  intervalJitterPercent: count.max(100).optional(),
  healthyPanicThreshold: field.percentage.optional(),
  failTrafficOnPanic: flag.optional(),
  eventLogPath: z.string().min(1).optional(),
  alwaysLogHealthCheckFailures: flag.optional(),
  noTrafficInterval: positiveDuration.optional(),
  reuseConnection: flag.optional(),
  tcp: z
    .object({ disabled: flag.optional(), send: payload.optional(), receive: z.array(payload).optional() })
    .optional(),
  http: field
    .httpOnly(
      z.object({
        disabled: flag.optional(),
        path: z
          .string()
          .regex(/^\/\S*$/, 'is not a path; start it with "/", and use no spaces')
          .optional(),
        requestHeadersToAdd: field.headerChanges.optional(),
        expectedStatuses: z.array(z.int().min(100).max(599)).optional(),
      }),
    )
    .optional(),
  grpc: field
    .httpOnly(
      z.object({ disabled: flag.optional(), serviceName: z.string().optional(), authority: z.string().optional() }),
    )
    .optional(),
});

// Envoy sends nothing for a payload given as `binary`.
const hexPayload = (base64: string) => ({ text: Buffer.from(base64, "base64").toString("hex") });

/** The most specific check that the service's protocol allows and the policy enables. */
function checker({ grpc, http, tcp }: z.output<typeof schema>, protocol: Protocol): HealthCheck | undefined {
  if (protocol === "grpc" && grpc && !grpc.disabled)
    return { grpcHealthCheck: { serviceName: grpc.serviceName, authority: grpc.authority } };
  if (isHttp(protocol) && protocol !== "grpc" && http && !http.disabled) {
    return {
      httpHealthCheck: {
        path: http.path ?? "/",
        codecClientType: protocol === "http" ? "HTTP1" : "HTTP2",
        requestHeadersToAdd: headersToAdd(http.requestHeadersToAdd ?? {}),
        expectedStatuses: http.expectedStatuses?.map((status) => ({ start: status, end: status + 1 })),
      },
    };
  }
  if (protocol === "udp" || tcp?.disabled || (!tcp && (http || grpc))) return undefined;
  return {
    tcpHealthCheck: {
      send: tcp?.send ? hexPayload(tcp.send) : undefined,
      receive: tcp?.receive?.map(hexPayload),
    },
  };
}

export default definePolicy({
  kind: "MeshHealthCheck",
  shortName: "mhc",
  conf: schema,
  outbound: {
    cluster(cluster, { conf, destination, mesh }) {
      const check = checker(conf, mesh.protocol(destination));
      if (!check) return;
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
        eventLogPath,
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
          eventLogPath,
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
