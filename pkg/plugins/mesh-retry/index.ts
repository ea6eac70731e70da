import {
  definePolicy,
  headerMatcher,
  mergeConfs,
  tcpProxies,
  typed,
  z,
  type Entry,
  type Message,
} from "../../policy/index.ts";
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
import { addSafeRetries, canRepeatPost, markUndelivered, removeMark } from "./safe.ts";

type RetryPolicy = Message<"envoy.config.route.v3.RetryPolicy">;
type Conf = z.output<typeof schema>;
type Merged = Conf & Partial<Record<"http" | "grpc", { safeOnly?: true } | undefined>>;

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
  // Envoy looks at no other condition once a rate limit has marked a response as its own.
  if (statuses.includes(429) && !conditions.includes("envoy-ratelimited")) conditions.push("envoy-ratelimited");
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

/** A section that no policy has written is marked `safeOnly`. One that is written has Kuma's meaning. */
function merge(entries: readonly Entry<Conf>[]): Merged {
  const merged = mergeConfs(entries.map(({ conf }) => conf));
  const marks = (["http", "grpc"] as const)
    .filter((section) => merged[section] && !entries.some(({ conf, origin }) => origin && conf[section]))
    .map((section) => ({ [section]: { safeOnly: true } }));
  return mergeConfs([merged, ...marks]);
}

/** Whether each try is cut short of a request timeout that a MeshTimeout raised above its default of 15 s, or turned off. */
function undercutsTimeout(perTryTimeout = "0s", timeout = "0s", isGrpc: boolean): boolean {
  const [perTry, whole] = [Number.parseFloat(perTryTimeout), Number.parseFloat(timeout)];
  // For gRPC, having no timeout is the default.
  return perTry > 0 && (whole === 0 ? !isGrpc : whole > 15 && whole > perTry);
}

// Kuma also allows 16 s a try. That is longer than the default request timeout, so it could only ever cut a raised one.
const DEFAULT = { numRetries: 5, backOff: { baseInterval: "25ms", maxInterval: "250ms" } };
const CONNECT_ATTEMPTS = 5;

export default definePolicy({
  kind: "MeshRetry",
  shortName: "mr",
  conf: schema,
  after: ["MeshTimeout"],
  outbound: {
    defaults: { tcp: { maxConnectAttempt: CONNECT_ATTEMPTS }, http: DEFAULT, grpc: DEFAULT },
    merge,
    beyondRoutes: ({ tcp }) => ({ tcp }),

    listener(listener, { conf, discoverFilter }) {
      const attempts = conf.tcp?.maxConnectAttempt;
      for (const proxy of tcpProxies(listener)) proxy.maxConnectAttempts = attempts;
      // An extension config is one more resource to send, so a listener that has only the default stays whole.
      if (attempts && attempts !== CONNECT_ATTEMPTS) discoverFilter("envoy.filters.network.tcp_proxy");
    },

    route(route, { conf: { http, grpc }, destination, mesh, warn }) {
      if (!route.route) return;
      removeMark(route);
      const isGrpc = mesh.protocol(destination) === "grpc";
      const section = isGrpc ? grpc : http;
      if (!section || section.numRetries === 0) return;
      if (section.safeOnly) return addSafeRetries(route, commonPolicy(section));

      const policy = (route.route.retryPolicy = isGrpc ? grpcPolicy(grpc!) : httpPolicy(http!));
      if (canRepeatPost(policy))
        warn(
          isGrpc
            ? "grpc can repeat a call that the app has already acted on, since every call is a POST; aim it only at idempotent methods, or remove it to retry only calls that reached no app"
            : "http can repeat a POST that the app has already acted on; add idempotent methods such as HttpMethodGet to retryOn, or remove http to retry a POST only if it reached no app",
          "risky",
        );
      if (undercutsTimeout(section.perTryTimeout, route.route.timeout, isGrpc))
        warn(
          `perTryTimeout ends each try after ${section.perTryTimeout}, though a MeshTimeout sets requestTimeout to ${route.route.timeout}; raise or remove it if one try may need longer`,
          "risky",
        );
    },
  },
  inbound: { conf: z.object({}), defaults: {}, defaultsOnly: true, listener: markUndelivered, route: removeMark },
});
