import { field, z } from "../../policy/index.ts";

const { count, duration, flag, positiveDuration } = field;

/** Base64 is decoded, and any other text is sent as it is written. */
export const payloadBytes = (text: string): Buffer =>
  Buffer.from(text, z.base64().safeParse(text).success ? "base64" : "utf8");

// A word such as "ping" happens to be base64. One that ends in padding was surely meant as that.
const payload = field.caution(z.string().min(1), "ambiguous", (text) => {
  const [bytes, written] = [payloadBytes(text), Buffer.from(text)];
  if (text.endsWith("=") || bytes.equals(written) || !/[^\s -~]|\xA0/.test(bytes.toString("latin1"))) return undefined;
  return `is read as base64, for ${bytes.length} bytes that are not text; if the text itself is meant, write "${written.toString("base64")}"`;
});

const initialJitter = field.caution(duration, "slow-start", (value) =>
  Number.parseFloat(value) > 60
    ? "a proxy does not start, or take other changes to its clusters, until its first checks are done; write a minute or less"
    : undefined,
);

export const conf = z.object({
  interval: positiveDuration.optional(),
  timeout: positiveDuration.optional(),
  unhealthyThreshold: count.min(1).optional(),
  healthyThreshold: count.min(1).optional(),
  initialJitter: initialJitter.optional(),
  intervalJitter: duration.optional(),
  intervalJitterPercent: count.max(100).optional(),
  healthyPanicThreshold: field.percentage.optional(),
  failTrafficOnPanic: flag.optional(),
  eventLogPath: field.logPath.optional(),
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
          .regex(/^\/[^\s\p{Cc}]*$/u, 'is not a path; start it with "/", and use no spaces')
          .optional(),
        requestHeadersToAdd: field.headerChanges.optional(),
        expectedStatuses: z.array(z.int().min(100).max(599)).optional(),
      }),
    )
    .optional(),
  grpc: field
    .httpOnly(
      z.object({
        disabled: flag.optional(),
        serviceName: z.string().optional(),
        authority: z
          .string()
          .regex(/^[^\s\p{Cc}]*$/u, "is not a host; write one such as api.example.com")
          .optional(),
      }),
    )
    .optional(),
});

export type Conf = z.output<typeof conf>;
