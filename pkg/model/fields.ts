// Schemas for the values that resources and policies share.
import { isIP } from "node:net";
import { z } from "zod";
import { regexProblem } from "../envoy/regex.ts";
import type { Duration } from "../envoy/types.ts";
import { quoted } from "./diagnostic.ts";

/** What the host should do on finding a value for a field. */
type Mark =
  | { type: "unsupported"; why: string; guardsTraffic: boolean; when: (value: unknown) => boolean }
  | { type: "caution"; code: string; warning: (value: unknown) => string | undefined }
  | { type: "httpOnly" }
  | { type: "meshWide" }
  | { type: "backend" }
  | { type: "secret" };

// A property, not a registry, so that it still works when a plugin brings its own copy of this package.
const MARK = Symbol.for("meshloom.mark");

export const markOf = (schema: z.core.$ZodType): Mark | undefined => Reflect.get(schema._zod.def, MARK);

export function marked<Schema extends z.ZodType>(schema: Schema, mark: Mark): Schema {
  return schema.clone(Object.assign(z.core.util.cloneDef(schema), { [MARK]: mark }));
}

/**
 * A real Kuma field that has no effect here. Setting it is a warning with the code `unsupported`,
 * or an error if ignoring it would let traffic in or out, or leave it unencrypted.
 */
export function unsupported<Schema extends z.ZodType>(
  schema: Schema,
  why: string,
  {
    guardsTraffic = false,
    when = () => true,
  }: { guardsTraffic?: boolean; when?: (value: z.output<Schema>) => boolean } = {},
): Schema {
  const applies = (value: unknown) => {
    const parsed = schema.safeParse(value);
    return parsed.success && when(parsed.data);
  };
  return marked(schema, { type: "unsupported", why, guardsTraffic, when: applies });
}

/** A field whose valid values may not do what their author expects. `warning` gives the problem and the fix, if there is one. */
export function caution<Schema extends z.ZodType>(
  schema: Schema,
  code: string,
  warning: (value: z.output<Schema>) => string | undefined,
): Schema {
  const ifValid = (value: unknown) => {
    const parsed = schema.safeParse(value);
    return parsed.success ? warning(parsed.data) : undefined;
  };
  return marked(schema, { type: "caution", code, warning: ifValid });
}

/** A setting that has no effect on a TCP service, so that aiming it at one is reported. */
export const httpOnly = <Schema extends z.ZodType>(schema: Schema): Schema => marked(schema, { type: "httpOnly" });

/** A setting that every proxy must agree on, so that only a policy for the whole mesh may set it. */
export const meshWide = <Schema extends z.ZodType>(schema: Schema): Schema => marked(schema, { type: "meshWide" });

/** Fields of an object that may hold anything, and that nothing reads. */
export const ignored = (...fields: string[]) =>
  Object.fromEntries(fields.map((field) => [field, z.unknown().optional()]));

/** A string. YAML turns unquoted `1` and `true` into other types, so those are taken too. */
export const text = z
  .union([z.string(), z.number(), z.boolean()], {
    error: (issue) => (issue.input === undefined ? undefined : `${quoted(issue.input)} is not text; write a string`),
  })
  .transform(String);

export const nonEmptyText = text
  .refine((value) => value !== "", "is empty; give it a value")
  .refine((value) => !/\p{Cs}/u.test(value), "has half of a surrogate pair; write the whole character");

const YAML_1_1_BOOLEANS = new Map([
  ["yes", true],
  ["on", true],
  ["no", false],
  ["off", false],
]);

/** A boolean, including the spellings that Kuma's YAML 1.1 reader takes. */
export const flag = z.preprocess(
  (value) => (typeof value === "string" ? (YAML_1_1_BOOLEANS.get(value.toLowerCase()) ?? value) : value),
  z.boolean(),
);

export const labels = z.record(z.string().min(1), text);
export type Labels = Readonly<Record<string, string>>;

export const count = z
  .int()
  .min(0)
  .max(2 ** 32 - 1);

/** Templates often quote it. */
export const port = z.preprocess(
  (value) => (typeof value === "string" && /^\d{1,5}$/.test(value) ? Number(value) : value),
  z.int().refine((value) => value >= 1 && value <= 65535, {
    error: ({ input }) => `${quoted(input)} is not a port; write a number from 1 to 65535`,
  }),
);

/** In one spelling, so that equal addresses are equal strings. */
export const canonicalIp = (address: string): string =>
  isIP(address) === 6 ? new URL(`http://[${address}]`).hostname.slice(1, -1) : address;

const isIpAddress = (value: string) => isIP(value) !== 0 && !value.includes("%");

export const ipAddress = z
  .string()
  .refine(isIpAddress, {
    error: ({ input }) => `${quoted(input)} is not an IP address; write one such as 10.0.0.1 or ::1`,
  })
  .transform(canonicalIp);

const isHostname = (value: string): boolean =>
  value.length <= 253 && /^(?!-)[\w-]{1,63}(\.(?!-)[\w-]{1,63})*\.?$/.test(value) && !/^[\d.]+$/.test(value);

export const hostname = z.string().refine(isHostname, {
  error: ({ input }) => `${quoted(input)} is not a host name; write one such as api.example.com`,
});

export const host = z
  .string()
  .refine((value) => isIpAddress(value) || isHostname(value), {
    error: ({ input }) => `${quoted(input)} is not an IP address or host name; write one with no scheme or port`,
  })
  .transform(canonicalIp);

export const regex = z.string().superRefine((pattern, context) => {
  const problem = pattern === "" ? "is empty" : regexProblem(pattern);
  if (problem !== undefined)
    context.addIssue(
      `${quoted(pattern)} ${problem}; Envoy uses RE2, which matches bytes and has no lookaround or backreferences`,
    );
});

/** 0 to 100, as a number or as a decimal string such as `"0.5"`. */
export const percentage = z.union([z.number(), z.string()]).transform((value, context) => {
  const number = typeof value === "string" && !/^\d+(\.\d+)?$/.test(value) ? Number.NaN : Number(value);
  if (!(number >= 0 && number <= 100))
    context.addIssue(`${quoted(value)} is not a percentage; write a number from 0 to 100`);
  return number;
});

const SECOND = 1_000_000_000n;
const NANOSECONDS: Record<string, bigint> = {
  ns: 1n,
  us: 1000n,
  µs: 1000n,
  μs: 1000n,
  ms: 1_000_000n,
  s: SECOND,
  m: 60n * SECOND,
  h: 3600n * SECOND,
};
const DURATION_PART = /(\d*)(?:\.(\d*))?(ns|us|µs|μs|ms|s|m|h)/g;
const GO_DURATION = /^(?:(?:\d+(?:\.\d*)?|\.\d+)(?:ns|us|µs|μs|ms|s|m|h))+$/;
const LONGEST = 100n * 365n * 24n * 3600n * SECOND;

function parsedDuration(value: string | number): Duration | { problem: string } {
  const written = String(value);
  if (written === "0") return "0s";
  if (written.startsWith("-")) return { problem: `${quoted(value)} is negative; write "0s" or more` };
  if (/^\d+(\.\d+)?$/.test(written))
    return { problem: `${written} has no unit; write "${written}s" or "${written}ms"` };
  if (written.length > 64 || !GO_DURATION.test(written))
    return { problem: `${quoted(value)} is not a duration; write it like "250ms", "15s" or "1m30s"` };
  let total = 0n;
  for (const [, whole = "", fraction = "", unit = ""] of written.matchAll(DURATION_PART)) {
    total += (BigInt(whole + fraction) * (NANOSECONDS[unit] ?? 0n)) / 10n ** BigInt(fraction.length);
  }
  if (total > LONGEST) return { problem: `${quoted(value)} is more than 100 years; write a shorter time` };
  const fraction = String(total % SECOND)
    .padStart(9, "0")
    .replace(/0+$/, "");
  return `${total / SECOND}${fraction && `.${fraction}`}s` as Duration;
}

/** A duration as Kuma writes it, such as `1m30s`. It is parsed to the form that Envoy's fields take, `"90s"`. */
export const duration = z
  .union([z.string(), z.number()], {
    error: (issue) =>
      issue.input === undefined ? undefined : `${quoted(issue.input)} is not a duration; write it like "15s"`,
  })
  .transform((value, context): Duration => {
    const parsed = parsedDuration(value);
    if (typeof parsed === "string") return parsed;
    context.addIssue(parsed.problem);
    return z.NEVER;
  });

export const seconds = (value: Duration): number => Number.parseFloat(value);

export const positiveDuration = duration.refine(
  (value) => seconds(value) >= 0.001,
  'is too short; write "1ms" or more',
);
