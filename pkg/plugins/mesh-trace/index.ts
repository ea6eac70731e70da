import {
  collectorCluster,
  definePolicy,
  field,
  httpManagers,
  otlpCollector,
  otlpService,
  typed,
  workloadName,
  z,
  type Finished,
  type HookContext,
  type Message,
} from "../../policy/index.ts";

const { flag, percentage } = field;

const backend = z
  .object({
    type: z.enum(["Zipkin", "Datadog", "OpenTelemetry"]),
    zipkin: z
      .object({
        url: field.collectorUrl,
        apiVersion: z.enum(["httpJson", "httpProto"]).default("httpJson"),
        traceId128bit: flag.default(false),
        sharedSpanContext: flag.default(true),
      })
      .optional(),
    datadog: z
      .object({
        url: field.collectorUrl.refine(
          (url) => /^https?:\/\/[^/?]+\/?$/.test(url),
          "has a path; give only the scheme, host and port",
        ),
        splitService: flag.default(false),
      })
      .optional(),
    openTelemetry: field.openTelemetryCollector.optional(),
  })
  .superRefine(field.chosenByType({ Zipkin: "zipkin", Datadog: "datadog", OpenTelemetry: "openTelemetry" }));

const tag = z
  .object({
    name: z.string().min(1),
    literal: field.text.refine((value) => value !== "", "is empty; give it a value").optional(),
    header: z.object({ name: field.headerName, default: field.text.optional() }).optional(),
  })
  .refine(({ literal, header }) => !literal !== !header, "needs exactly one of literal and header; set one");

const schema = z.object({
  backends: z.array(backend).max(1, "has more than one backend, but Envoy has one tracer; keep one").optional(),
  sampling: z
    .object({ overall: percentage.optional(), client: percentage.optional(), random: percentage.optional() })
    .optional(),
  tags: z.array(tag).optional(),
});

function provider(
  { direction, tags }: Finished,
  { conf, caller, addCluster, mesh, warn }: HookContext<z.output<typeof schema>, string>,
): Message<"envoy.config.trace.v3.Tracing.Http"> | undefined {
  const { zipkin, datadog, openTelemetry } = conf.backends?.[0] ?? {};
  if (zipkin) {
    const { url, apiVersion, ...options } = zipkin;
    const { host, pathname, search } = new URL(url);
    const typedConfig = typed("envoy.config.trace.v3.ZipkinConfig", {
      ...options,
      collectorCluster: addCluster(collectorCluster("zipkin", url)),
      collectorHostname: host,
      collectorEndpoint: pathname + search,
      collectorEndpointVersion: apiVersion === "httpJson" ? "HTTP_JSON" : "HTTP_PROTO",
    });
    return { name: "envoy.tracers.zipkin", typedConfig };
  }
  if (datadog) {
    const side = direction === "inbound" ? "INBOUND" : `OUTBOUND_${tags?.["kuma.io/service"]}`;
    const typedConfig = typed("envoy.config.trace.v3.DatadogConfig", {
      collectorCluster: addCluster(collectorCluster("datadog", datadog.url)),
      collectorHostname: new URL(datadog.url).host,
      serviceName: datadog.splitService ? `${caller}_${side}` : caller,
    });
    return { name: "envoy.tracers.datadog", typedConfig };
  }
  const collector = openTelemetry && otlpCollector(openTelemetry, { mesh, warn });
  if (!collector) return undefined;
  const { url, endpoint } = collector;
  const typedConfig = typed("envoy.config.trace.v3.OpenTelemetryConfig", {
    ...(url === undefined
      ? { grpcService: otlpService(endpoint, addCluster) }
      : {
          httpService: {
            httpUri: {
              uri: `${url}/v1/traces`,
              cluster: addCluster(collectorCluster("otlp-http", url)),
              timeout: "10s",
            },
          },
        }),
    serviceName: caller,
  });
  return { name: "envoy.tracers.opentelemetry", typedConfig };
}

const percent = (value: number | undefined) => (value === undefined ? undefined : { value });

export default definePolicy({
  kind: "MeshTrace",
  shortName: "mtr",
  conf: schema,
  caller: workloadName,
  proxy: {
    finishes: ["listener"],

    finish(finished, context) {
      if (finished.type !== "listener" || !finished.direction) return;
      const { sampling, tags = [] } = context.conf;
      for (const manager of httpManagers(finished.value)) {
        const tracer = provider(finished, context);
        if (!tracer) return;
        manager.tracing = {
          provider: tracer,
          overallSampling: percent(sampling?.overall),
          clientSampling: percent(sampling?.client),
          randomSampling: percent(sampling?.random),
          customTags: tags.map(({ name, literal, header }) =>
            header
              ? { tag: name, requestHeader: { name: header.name, defaultValue: header.default } }
              : { tag: name, literal: { value: literal } },
          ),
        };
      }
    },
  },
});
