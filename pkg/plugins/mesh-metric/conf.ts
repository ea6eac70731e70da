import { field, z } from "../../policy/index.ts";

const MOST_ENTRIES = 16;
const MOST_SELECTORS = 256;

const selectors = z
  .array(
    z
      .object({ type: z.enum(["Prefix", "Regex", "Exact", "Contains"]), match: field.text })
      .superRefine(({ type, match }, context) => {
        const issues = type === "Regex" ? field.regex.safeParse(match).error?.issues : undefined;
        for (const { message } of issues ?? []) context.addIssue({ code: "custom", path: ["match"], message });
      }),
  )
  .max(MOST_SELECTORS);

const profiles = z.object({
  appendProfiles: z.array(z.object({ name: z.enum(["All", "Basic", "None"]) })).optional(),
  exclude: selectors.optional(),
  include: selectors.optional(),
});

const application = z.object({
  name: field.text.optional(),
  address: field.host.optional(),
  port: field.port,
  path: z
    .string()
    .regex(/^\/[!-~]*$/, 'is not a path; write one such as "/metrics", with no spaces')
    .default("/metrics"),
});

const prometheus = z.object({
  clientId: field.text.optional(),
  port: field.port.default(5670),
  path: z
    .string()
    .regex(/^\/[\w.~%/:@+=,-]*$/, 'is not a path; write one such as "/metrics", with no query')
    .default("/metrics"),
  tls: z.object({ mode: z.enum(["Disabled", "ProvidedTLS", "ActiveMTLSBackend"]).default("Disabled") }).prefault({}),
});

const refreshInterval = field.duration.refine(
  (value) => Number.parseFloat(value) >= 1,
  'is too short; write "1s" or more',
);

const backend = z
  .object({
    type: z.enum(["Prometheus", "OpenTelemetry"]),
    prometheus: prometheus.optional(),
    openTelemetry: field.openTelemetryCollector
      .safeExtend({ refreshInterval: refreshInterval.default("60s") })
      .optional(),
  })
  .superRefine(field.chosenByType({ Prometheus: "prometheus", OpenTelemetry: "openTelemetry" }));

const backends = z
  .array(backend)
  .max(MOST_ENTRIES)
  .superRefine((list, context) => {
    for (const [index, { prometheus: own }] of list.entries()) {
      const first = list.find((each) => each.prometheus?.port === own?.port)?.prometheus;
      if (own?.tls.mode === first?.tls.mode) continue;
      const message = "is also that of a backend with another tls.mode; give each its own port";
      context.addIssue({ code: "custom", path: [index, "prometheus", "port"], message });
    }
  });

export const schema = z.object({
  sidecar: z.object({ includeUnused: field.flag.optional(), profiles: profiles.optional() }).optional(),
  applications: z.array(application).max(MOST_ENTRIES).optional(),
  backends: backends.optional(),
});

export type Conf = z.output<typeof schema>;
export type Profiles = z.output<typeof profiles>;
export type Prometheus = z.output<typeof prometheus>;

/** What the agent is told. It asks its Envoy for this, so it needs no control plane once Envoy is configured. */
export interface AgentConfig {
  readonly labels: Readonly<Record<string, string>>;
  readonly includeUnused: boolean;
  readonly profiles: Profiles;
  readonly applications: readonly { name: string; host: string; port: number; path: string }[];
  /** Envoy passes on to the collector whatever is posted to `path`. */
  readonly collectors: readonly { name: string; path: string; isGrpc: boolean; intervalMs: number }[];
}
