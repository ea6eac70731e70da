import { definePolicy, field, z, type Cluster, type HookContext, type Message } from "../../policy/index.ts";

const { count, flag, positiveDuration } = field;
const consecutive = z.object({ consecutive: count.min(1).optional() });
const sample = z.object({ minimumHosts: count.optional(), requestVolume: count.optional() });

const outlierDetection = z.object({
  disabled: flag.optional(),
  interval: positiveDuration.optional(),
  baseEjectionTime: positiveDuration.optional(),
  maxEjectionPercent: count.max(100).optional(),
  splitExternalAndLocalErrors: flag.optional(),
  healthyPanicThreshold: field.percentage.optional(),
  detectors: z
    .object({
      totalFailures: consecutive.optional(),
      gatewayFailures: consecutive.optional(),
      localOriginFailures: consecutive.optional(),
      successRate: sample.extend({ standardDeviationFactor: field.decimal.optional() }).optional(),
      failurePercentage: sample.extend({ threshold: count.max(100).optional() }).optional(),
    })
    .optional(),
});

const schema = z.object({
  connectionLimits: z
    .object({
      maxConnections: count.optional(),
      maxConnectionPools: count.min(1).optional(),
      maxPendingRequests: count.optional(),
      maxRequests: count.optional(),
      maxRetries: count.optional(),
    })
    .optional(),
  outlierDetection: outlierDetection.optional(),
});

/** Envoy turns some detectors on by default, and Kuma only those that are named. */
const enforcing = (detector: object | undefined) => (detector ? 100 : 0);

function envoyDetection(conf: z.output<typeof outlierDetection>): Message<"envoy.config.cluster.v3.OutlierDetection"> {
  const { totalFailures, gatewayFailures, localOriginFailures, successRate, failurePercentage } = conf.detectors ?? {};
  const factor = successRate?.standardDeviationFactor;
  return {
    interval: conf.interval,
    baseEjectionTime: conf.baseEjectionTime,
    maxEjectionPercent: conf.maxEjectionPercent,
    // Otherwise the default of 10% ejects nothing from a service with fewer than ten endpoints.
    alwaysEjectOneHost: true,
    splitExternalLocalOriginErrors: conf.splitExternalAndLocalErrors,
    consecutive5xx: totalFailures?.consecutive,
    enforcingConsecutive5xx: enforcing(totalFailures),
    consecutiveGatewayFailure: gatewayFailures?.consecutive,
    enforcingConsecutiveGatewayFailure: enforcing(gatewayFailures),
    consecutiveLocalOriginFailure: localOriginFailures?.consecutive,
    enforcingConsecutiveLocalOriginFailure: enforcing(localOriginFailures),
    successRateMinimumHosts: successRate?.minimumHosts,
    successRateRequestVolume: successRate?.requestVolume,
    successRateStdevFactor: factor === undefined ? undefined : Math.round(factor * 1000),
    enforcingSuccessRate: enforcing(successRate),
    enforcingLocalOriginSuccessRate: enforcing(successRate),
    failurePercentageMinimumHosts: failurePercentage?.minimumHosts,
    failurePercentageRequestVolume: failurePercentage?.requestVolume,
    failurePercentageThreshold: failurePercentage?.threshold,
    enforcingFailurePercentage: enforcing(failurePercentage),
    enforcingFailurePercentageLocalOrigin: enforcing(failurePercentage),
  };
}

function cluster(draft: Cluster, { conf, warn }: HookContext<z.output<typeof schema>, undefined>): void {
  const { connectionLimits: limits, outlierDetection: detection } = conf;
  if (limits) draft.circuitBreakers = { thresholds: [{ ...limits, trackRemaining: true }] };
  if (!detection || detection.disabled) return;
  if (Object.keys(detection.detectors ?? {}).length === 0)
    warn("outlierDetection has no detector, so it ejects nothing; add one, such as detectors.totalFailures");
  if (detection.detectors?.localOriginFailures && !detection.splitExternalAndLocalErrors)
    warn("localOriginFailures counts nothing on its own; set splitExternalAndLocalErrors to true");
  draft.outlierDetection = envoyDetection(detection);
  // A health check has already set its own.
  const value = detection.healthyPanicThreshold ?? (draft.healthChecks ? undefined : 50);
  if (value !== undefined) draft.commonLbConfig = { ...draft.commonLbConfig, healthyPanicThreshold: { value } };
}

export default definePolicy({
  kind: "MeshCircuitBreaker",
  shortName: "mcb",
  conf: schema,
  after: ["MeshHealthCheck"],
  outbound: {
    defaults: {
      connectionLimits: { maxConnections: 1024, maxPendingRequests: 1024, maxRequests: 1024, maxRetries: 3 },
    },
    cluster,
  },
  inbound: { cluster },
});
