import { field, z } from "../../policy/index.ts";

const name = z.string().min(1);

const HASH_FIELDS = {
  Header: "header",
  Cookie: "cookie",
  Connection: "connection",
  SourceIP: "connection",
  QueryParameter: "queryParameter",
  FilterState: "filterState",
} as const;

const hashPolicy = z
  .object({
    type: z.enum(["Header", "Cookie", "Connection", "SourceIP", "QueryParameter", "FilterState"]),
    terminal: field.flag.optional(),
    header: field.httpOnly(z.object({ name: field.headerName })).optional(),
    cookie: field
      .httpOnly(
        z.object({
          name: z.string().regex(/^[\w!#$%&'*+.^`|~-]+$/, 'is not a cookie name; use letters, digits and "-"'),
          ttl: field.duration.optional(),
          path: z
            .string()
            .regex(/^\/[!-:<-~]*$/, 'is not a path; start it with "/", and leave out spaces and ";"')
            .optional(),
        }),
      )
      .optional(),
    connection: z.object({ sourceIP: field.flag.optional() }).optional(),
    queryParameter: field.httpOnly(z.object({ name })).optional(),
    filterState: z.object({ key: name }).optional(),
  })
  .superRefine(field.chosenByType(HASH_FIELDS));

const hashPolicies = z.array(hashPolicy).optional();
const ringSize = z.int().min(1).max(8_000_000).optional();

function isPrime(number: number): boolean {
  for (let divisor = 2; divisor * divisor <= number; divisor++) if (number % divisor === 0) return false;
  return true;
}

const loadBalancer = z.object({
  type: z.enum(["RoundRobin", "LeastRequest", "RingHash", "Random", "Maglev"]),
  roundRobin: z.object({}).optional(),
  random: z.object({}).optional(),
  leastRequest: z
    .object({ choiceCount: field.count.min(2).optional(), activeRequestBias: field.decimal.optional() })
    .optional(),
  ringHash: z
    .object({
      hashFunction: z.enum(["XXHash", "MurmurHash2"]).optional(),
      minRingSize: ringSize,
      maxRingSize: ringSize,
      hashPolicies,
    })
    .refine(({ minRingSize = 0, maxRingSize = Infinity }) => minRingSize <= maxRingSize, {
      path: ["maxRingSize"],
      error: "is less than minRingSize; raise it",
    })
    .optional(),
  maglev: z
    .object({
      tableSize: z
        .int()
        .min(2)
        .max(5_000_011, { abort: true })
        .refine(isPrime, "is not a prime number; write one, such as 65537")
        .optional(),
      hashPolicies,
    })
    .optional(),
});

const zones = z.array(name);

const localityAwareness = z.object({
  disabled: field.flag.optional(),
  localZone: z
    .object({
      // The limits keep the sum of the weights within Envoy's 32 bits.
      affinityTags: z
        .array(z.object({ key: name, weight: z.int().min(1).max(400_000_000).optional() }))
        .max(9)
        .refine(
          (tags) => new Set(tags.map(({ weight }) => weight === undefined)).size < 2,
          "gives a weight to only some tags; give one to all, or to none",
        )
        .optional(),
    })
    .optional(),
  crossZone: field
    .unsupported(
      z.object({
        failover: z
          .array(
            z.object({
              from: z.object({ zones }).optional(),
              to: z.object({ type: z.enum(["None", "Only", "Any", "AnyExcept"]), zones: zones.optional() }),
            }),
          )
          .optional(),
        failoverThreshold: z.object({ percentage: field.percentage }).optional(),
      }),
      "failover between Kuma zones needs a multi-zone mesh",
    )
    .optional(),
});

export const conf = z.object({
  hashPolicies,
  loadBalancer: loadBalancer.optional(),
  localityAwareness: localityAwareness.optional(),
});

export type Conf = z.output<typeof conf>;
export type HashPolicy = z.output<typeof hashPolicy>;
