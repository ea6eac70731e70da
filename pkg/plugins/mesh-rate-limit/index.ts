import {
  addHttpFilter,
  callerFilter,
  checkedMessage,
  definePolicy,
  field,
  headersToAdd,
  mergeConfs,
  typed,
  warnOfUnmatchable,
  z,
  type InboundContext,
  type Message,
} from "../../policy/index.ts";

const HTTP_LIMIT = "envoy.extensions.filters.http.local_ratelimit.v3.LocalRateLimit";
const TCP_FILTER = "envoy.filters.network.local_ratelimit";
const STAT_PREFIX = "rate_limit";
const ALWAYS = { defaultValue: { numerator: 100 } };

// These tell a caller's Envoy, and a gRPC client, not to retry, whatever the status is.
const NO_RETRY = { name: "x-envoy-ratelimited", value: "true" };
const NO_GRPC_RETRY = { name: "grpc-retry-pushback-ms", value: "-1" };

const rate = z.object({
  num: field.count.min(1),
  interval: field.duration.refine((value) => Number.parseFloat(value) >= 0.05, 'is too short; write "50ms" or more'),
});

/** Envoy takes only the codes that it has names for. */
function envoyStatus(code: number): Message<"envoy.type.v3.HttpStatus"> | undefined {
  try {
    return checkedMessage("envoy.type.v3.HttpStatus", { code });
  } catch {
    return undefined;
  }
}

// Envoy would answer 429 in place of any below 400.
const status = z
  .int()
  .min(400, { abort: true })
  .refine(envoyStatus, "is not a status that Envoy knows; write a standard one, such as 429 or 503");

const schema = z.object({
  local: z
    .object({
      http: field
        .httpOnly(
          z.object({
            disabled: field.flag.optional(),
            requestRate: rate.optional(),
            onRateLimit: z.object({ status: status.optional(), headers: field.headerChanges.optional() }).optional(),
          }),
        )
        .optional(),
      tcp: z.object({ disabled: field.flag.optional(), connectionRate: rate.optional() }).optional(),
    })
    .optional(),
});

const bucket = ({ num, interval }: z.output<typeof rate>): Message<"envoy.type.v3.TokenBucket"> => ({
  maxTokens: num,
  tokensPerFill: num,
  fillInterval: interval,
});

/** A filter for each match, and one for everyone else. A request counts against only the most specific that it fits. */
function httpLimits({ conf, entries, inbound }: InboundContext<z.output<typeof schema>, undefined>) {
  const matched = entries.filter((entry) => (entry.match.spiffeID ?? entry.match.sni) && entry.conf.local?.http);
  const matches = [...new Map(matched.map(({ match }) => [JSON.stringify(match), match])).values()];
  // The host has ordered them by type. Within one, a longer prefix or an added SNI says more.
  const ordered = matches.toSorted(
    (a, b) =>
      Number(b.spiffeID?.type === "Exact") - Number(a.spiffeID?.type === "Exact") ||
      (b.spiffeID?.value.length ?? 0) - (a.spiffeID?.value.length ?? 0) ||
      Number(b.sni !== undefined) - Number(a.sni !== undefined),
  );
  return [...ordered, {}].flatMap((match, index) => {
    const own = matched.filter((entry) => JSON.stringify(entry.match) === JSON.stringify(match));
    const { disabled, requestRate, onRateLimit } =
      mergeConfs([conf, ...own.map((entry) => entry.conf)]).local?.http ?? {};
    if (disabled || !requestRate) return [];
    const idle = {
      name: "envoy.filters.http.local_ratelimit",
      typedConfig: typed(HTTP_LIMIT, { statPrefix: STAT_PREFIX }),
    };
    const settings = typed(HTTP_LIMIT, {
      statPrefix: STAT_PREFIX,
      tokenBucket: bucket(requestRate),
      status: envoyStatus(onRateLimit?.status ?? 429),
      responseHeadersToAdd: [
        ...headersToAdd({ set: inbound.protocol === "grpc" ? [NO_RETRY, NO_GRPC_RETRY] : [NO_RETRY] }),
        ...headersToAdd(onRateLimit?.headers ?? {}),
      ],
      filterEnabled: ALWAYS,
      filterEnforced: ALWAYS,
    });
    return { filter: callerFilter(idle, match, ordered.slice(0, index)), settings };
  });
}

export default definePolicy({
  kind: "MeshRateLimit",
  shortName: "mrl",
  conf: schema,
  outbound: { conf: field.unsupported(schema, "a rate limit under to is for built-in gateways, so use rules") },
  inbound: {
    matchesCallers: true,

    listener(listener, context) {
      warnOfUnmatchable(listener, context);
      for (const { filter } of httpLimits(context)) addHttpFilter(listener, filter);
      if (context.entries.some(({ match, conf }) => (match.spiffeID ?? match.sni) && conf.local?.tcp))
        context.warn("a connection rate cannot depend on the caller; move local.tcp to a rule with no matches");
      const { disabled, connectionRate } = context.conf.local?.tcp ?? {};
      if (disabled || !connectionRate) return;
      context.discoverFilter(TCP_FILTER);
      for (const { filters } of listener.filterChains ?? []) {
        const typedConfig = typed("envoy.extensions.filters.network.local_ratelimit.v3.LocalRateLimit", {
          statPrefix: "tcp_rate_limit",
          tokenBucket: bucket(connectionRate),
        });
        filters?.unshift({ name: TCP_FILTER, typedConfig });
      }
    },

    // The numbers travel with the routes, so that changing them drains nothing.
    virtualHost(host, context) {
      for (const { filter, settings } of httpLimits(context))
        (host.typedPerFilterConfig ??= {})[filter.name] = settings;
    },
  },
});
