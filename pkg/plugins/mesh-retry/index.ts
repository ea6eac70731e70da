import { definePolicy, headerMatcher, tcpProxies, typed, type Message } from "../../policy/index.ts";
import {
  conf as schema,
  GRPC_CONDITIONS,
  HTTP_CONDITIONS,
  METHOD,
  STATUS,
  type Common,
  type Grpc,
  type Http,
} from "./conf.ts";

type RetryPolicy = Message<"envoy.config.route.v3.RetryPolicy">;

const HTTP_DEFAULT = ["gateway-error", "connect-failure", "refused-stream"];
const GRPC_DEFAULT = [...HTTP_DEFAULT, "cancelled", "reset", "resource-exhausted", "unavailable"];

function backOffOf({
  baseInterval = "0.025s",
  maxInterval,
}: NonNullable<Common["backOff"]>): RetryPolicy["retryBackOff"] {
  // The two may come from different policies, and Envoy rejects a ceiling below the base.
  const tooLow = maxInterval !== undefined && Number.parseFloat(maxInterval) < Number.parseFloat(baseInterval);
  return { baseInterval, maxInterval: tooLow ? baseInterval : maxInterval };
}

function commonPolicy({ numRetries, perTryTimeout, backOff, rateLimitedBackOff }: Common): RetryPolicy {
  const resetHeaders = rateLimitedBackOff?.resetHeaders?.map(({ name, format }) => ({
    name,
    format: format === "Seconds" ? ("SECONDS" as const) : ("UNIX_TIMESTAMP" as const),
  }));
  return {
    numRetries,
    perTryTimeout,
    retryBackOff: backOff && backOffOf(backOff),
    rateLimitedRetryBackOff: resetHeaders?.length
      ? { resetHeaders, maxInterval: rateLimitedBackOff?.maxInterval }
      : undefined,
  };
}

function hostSelection({ hostSelection: predicates = [], hostSelectionMaxAttempts }: Http): RetryPolicy {
  const policy: RetryPolicy = { hostSelectionRetryMaxAttempts: hostSelectionMaxAttempts };
  for (const { predicate, tags = {}, updateFrequency } of predicates) {
    if (predicate === "OmitPreviousPriorities") {
      const typedConfig = typed("envoy.extensions.retry.priority.previous_priorities.v3.PreviousPrioritiesConfig", {
        updateFrequency,
      });
      policy.retryPriority = { name: "envoy.retry_priorities.previous_priorities", typedConfig };
    } else if (predicate === "OmitPreviousHosts") {
      const typedConfig = typed("envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate", {});
      (policy.retryHostPredicate ??= []).push({ name: "envoy.retry_host_predicates.previous_hosts", typedConfig });
    } else {
      const typedConfig = typed("envoy.extensions.retry.host.omit_host_metadata.v3.OmitHostMetadataConfig", {
        metadataMatch: { filterMetadata: { "envoy.lb": tags } },
      });
      (policy.retryHostPredicate ??= []).push({ name: "envoy.retry_host_predicates.omit_host_metadata", typedConfig });
    }
  }
  return policy;
}

function httpPolicy(http: Http): RetryPolicy {
  const { retryOn = [], retriableRequestHeaders = [], retriableResponseHeaders = [] } = http;
  const statuses = retryOn.filter((name) => STATUS.test(name)).map(Number);
  const methods = retryOn.flatMap((name) => METHOD.exec(name)?.[1]?.toUpperCase() ?? []);
  const conditions = retryOn.flatMap((name) => HTTP_CONDITIONS.get(name.toLowerCase()) ?? []);
  if (statuses.length > 0) conditions.push("retriable-status-codes");
  // A method says which requests may be retried, not after what.
  if (conditions.length === 0) conditions.push(...HTTP_DEFAULT);
  if (retriableResponseHeaders.length > 0) conditions.push("retriable-headers");
  return {
    retryOn: conditions.join(","),
    ...commonPolicy(http),
    ...hostSelection(http),
    retriableStatusCodes: statuses,
    retriableHeaders: retriableResponseHeaders.map(headerMatcher),
    retriableRequestHeaders: [
      ...methods.map((exact) => ({ name: ":method", stringMatch: { exact } })),
      ...retriableRequestHeaders.map(headerMatcher),
    ],
  };
}

function grpcPolicy(grpc: Grpc): RetryPolicy {
  const conditions = grpc.retryOn?.length ? grpc.retryOn.map((name) => GRPC_CONDITIONS[name]) : GRPC_DEFAULT;
  return { ...commonPolicy(grpc), retryOn: conditions.join(",") };
}

const DEFAULT = { numRetries: 5, perTryTimeout: "16s", backOff: { baseInterval: "25ms", maxInterval: "250ms" } };

export default definePolicy({
  kind: "MeshRetry",
  shortName: "mr",
  conf: schema,
  outbound: {
    defaults: { tcp: { maxConnectAttempt: 5 }, http: DEFAULT, grpc: DEFAULT },
    beyondRoutes: ({ tcp }) => ({ tcp }),

    listener(listener, { conf }) {
      for (const proxy of tcpProxies(listener)) proxy.maxConnectAttempts = conf.tcp?.maxConnectAttempt;
    },

    route({ route }, { conf: { http, grpc }, destination, mesh }) {
      const policy = mesh.protocol(destination) === "grpc" ? grpc && grpcPolicy(grpc) : http && httpPolicy(http);
      if (route && policy && policy.numRetries !== 0) route.retryPolicy = policy;
    },
  },
});
