import { field, z } from "../../policy/index.ts";

/** Kuma's names for the conditions, in lower case, and Envoy's. */
export const HTTP_CONDITIONS = new Map([
  ["5xx", "5xx"],
  ["gatewayerror", "gateway-error"],
  ["reset", "reset"],
  ["retriable4xx", "retriable-4xx"],
  ["connectfailure", "connect-failure"],
  ["envoyratelimited", "envoy-ratelimited"],
  ["refusedstream", "refused-stream"],
  ["http3postconnectfailure", "http3-post-connect-failure"],
]);

export const GRPC_CONDITIONS = {
  Canceled: "cancelled",
  DeadlineExceeded: "deadline-exceeded",
  Internal: "internal",
  ResourceExhausted: "resource-exhausted",
  Unavailable: "unavailable",
} as const;

export const METHOD = /^HttpMethod(Connect|Delete|Get|Head|Options|Patch|Post|Put|Trace)$/;
export const STATUS = /^[1-5]\d\d$/;

const httpCondition = field.text.refine(
  (name) => HTTP_CONDITIONS.has(name.toLowerCase()) || METHOD.test(name) || STATUS.test(name),
  {
    error: ({ input }) =>
      `${JSON.stringify(input)} is not a retry condition; write a status code, 5XX, GatewayError, Reset, Retriable4xx, ConnectFailure, EnvoyRatelimited, RefusedStream, Http3PostConnectFailure, or a method such as HttpMethodGet`,
  },
);

// Envoy reserves memory for every allowed retry of a request, and picks hosts and connects again in loops that do not pause.
const attempts = z.int().min(0).max(1000);

const common = z.object({
  numRetries: attempts.optional(),
  perTryTimeout: field.duration
    .refine(
      (value) => !value.startsWith("0.000"),
      'is less than Envoy can count; write "1ms" or more, or "0s" for none',
    )
    .optional(),
  backOff: z
    .object({ baseInterval: field.positiveDuration.optional(), maxInterval: field.positiveDuration.optional() })
    .refine(
      ({ baseInterval = "0s", maxInterval }) =>
        maxInterval === undefined || Number.parseFloat(maxInterval) >= Number.parseFloat(baseInterval),
      {
        path: ["maxInterval"],
        error: "is less than baseInterval; raise it",
      },
    )
    .optional(),
  rateLimitedBackOff: z
    .object({
      maxInterval: field.positiveDuration.optional(),
      resetHeaders: z
        .array(z.object({ name: field.headerName, format: z.enum(["Seconds", "UnixTimestamp"]) }))
        .optional(),
    })
    .optional(),
});

const hostPredicate = z
  .object({
    predicate: z.enum(["OmitPreviousHosts", "OmitHostsWithTags", "OmitPreviousPriorities"]),
    tags: field.labels.optional(),
    updateFrequency: attempts.min(1).default(2),
  })
  .refine(({ predicate, tags = {} }) => predicate !== "OmitHostsWithTags" || Object.keys(tags).length > 0, {
    path: ["tags"],
    error: "is missing; add the tags of the hosts to omit",
  });

export const conf = z.object({
  tcp: z.object({ maxConnectAttempt: attempts.min(1).optional() }).optional(),
  http: field
    .httpOnly(
      common.extend({
        retryOn: z.array(httpCondition).optional(),
        retriableRequestHeaders: z.array(field.headerMatch).optional(),
        retriableResponseHeaders: z.array(field.headerMatch).optional(),
        hostSelection: z.array(hostPredicate).optional(),
        hostSelectionMaxAttempts: attempts.optional(),
      }),
    )
    .optional(),
  grpc: field
    .httpOnly(
      common.extend({
        retryOn: z
          .array(z.enum(["Canceled", "DeadlineExceeded", "Internal", "ResourceExhausted", "Unavailable"]))
          .optional(),
      }),
    )
    .optional(),
});

export type Common = z.output<typeof common>;
export type Http = NonNullable<z.output<typeof conf>["http"]>;
export type Grpc = NonNullable<z.output<typeof conf>["grpc"]>;
