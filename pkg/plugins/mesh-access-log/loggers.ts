import { otlpCollector, otlpService, typed, type HookContext, type Message } from "../../policy/index.ts";
import type { AnyValue, Backend, Format } from "./conf.ts";
import { expanded, type Variables } from "./format.ts";
import { tcpSink } from "./tcp-sink.ts";

type Logger = Message<"envoy.config.accesslog.v3.AccessLog">;

export interface Setting extends Pick<HookContext<unknown, unknown>, "addCluster" | "mesh" | "warn"> {
  readonly unwritableFiles: readonly string[];
  readonly defaultLine: string;
  readonly variables: Variables;
}

const pairList = (pairs: NonNullable<Format["json"]>): AnyValue => ({
  kvlistValue: { values: pairs.map(({ key, value }) => ({ key, value: { stringValue: value } })) },
});

function filled({ stringValue = "", arrayValue, kvlistValue }: AnyValue, variables: Variables): AnyValue {
  if (arrayValue) return { arrayValue: { values: arrayValue.values.map((value) => filled(value, variables)) } };
  if (!kvlistValue) return { stringValue: expanded(stringValue, variables) };
  return {
    kvlistValue: { values: kvlistValue.values.map(({ key, value }) => ({ key, value: filled(value, variables) })) },
  };
}

function otlpLogger(
  grpcService: Message<"envoy.config.core.v3.GrpcService">,
  body: AnyValue,
  attributes?: AnyValue,
): Logger {
  const typedConfig = typed("envoy.extensions.access_loggers.open_telemetry.v3.OpenTelemetryAccessLogConfig", {
    commonConfig: { logName: "MeshAccessLog", grpcService, transportApiVersion: "V3" },
    body,
    attributes: attributes?.kvlistValue,
  });
  return { name: "envoy.access_loggers.open_telemetry", typedConfig };
}

function fileLogger({ path, format }: NonNullable<Backend["file"]>, { defaultLine, variables }: Setting): Logger {
  const lines = format?.json
    ? { jsonFormat: Object.fromEntries(format.json.map(({ key, value }) => [key, expanded(value, variables)])) }
    : { textFormatSource: { inlineString: `${expanded(format?.plain ?? defaultLine, variables)}\n` } };
  const logFormat = { ...lines, omitEmptyValues: format?.omitEmptyValues };
  // These cannot be opened as files when they are sockets, as under systemd.
  if (path === "/dev/stdout" || path === "/dev/stderr") {
    const type = path === "/dev/stdout" ? "StdoutAccessLog" : "StderrAccessLog";
    const typedConfig = typed(`envoy.extensions.access_loggers.stream.v3.${type}`, { logFormat });
    return { name: `envoy.access_loggers.${path.slice("/dev/".length)}`, typedConfig };
  }
  const typedConfig = typed("envoy.extensions.access_loggers.file.v3.FileAccessLog", { path, logFormat });
  return { name: "envoy.access_loggers.file", typedConfig };
}

/** Nothing, for a backend that is not supported or a file that the proxy cannot open. */
export function logger({ file, tcp, openTelemetry: otlp }: Backend, setting: Setting): Logger | undefined {
  const { defaultLine, variables, addCluster } = setting;
  if (file && setting.unwritableFiles.includes(file.path)) {
    setting.warn(
      `file.path: a proxy could not open ${JSON.stringify(file.path)}, so it is served without this log; correct the path, or make the folder on its host and restart it`,
    );
    return undefined;
  }
  if (file) return fileLogger(file, setting);
  if (tcp) {
    const body = tcp.format?.json ? pairList(tcp.format.json) : { stringValue: tcp.format?.plain ?? defaultLine };
    return otlpLogger({ envoyGrpc: { clusterName: addCluster(tcpSink(tcp.address)) } }, filled(body, variables));
  }
  const { endpoint, url } = (otlp && otlpCollector(otlp, setting)) ?? {};
  if (url) setting.warn("backendRef: logs are sent only over gRPC; name a backend whose protocol is grpc");
  if (!otlp || !endpoint) return undefined;
  return otlpLogger(
    otlpService(endpoint, addCluster),
    filled(otlp.body ?? { stringValue: defaultLine }, variables),
    filled(pairList(otlp.attributes ?? []), variables),
  );
}
