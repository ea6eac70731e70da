// What the telemetry policies share: the files, and the servers outside the mesh, that a proxy reports to.
import { isIP } from "node:net";
import { posix } from "node:path";
import { z } from "zod";
import { hostAndPort, joinedAddress } from "../../envoy/bootstrap.ts";
import { HTTP_OPTIONS, socketAddress, typed } from "../../envoy/builders.ts";
import type { Cluster, Message } from "../../envoy/types.ts";
import { quoted } from "../../model/diagnostic.ts";
import { caution, flag, host, labels, port, unsupported } from "../../model/fields.ts";
import { displayName, hasLabels, LABELS, selectableLabels } from "../../model/resource.ts";
import { defineKind } from "../define-kind.ts";
import type { HookContext, Workload } from "../hooks.ts";

const OTLP_PORT = 4317;

// Envoy has no default trust store. This is where its own images keep one.
const SYSTEM_ROOTS = "/etc/ssl/certs/ca-certificates.crt";

const socket = z.object({ host, port });

const addressSocket = (text: string, defaultPort?: number) =>
  socket.safeParse(hostAndPort(text) ?? { host: text, port: defaultPort }).data;

function urlSocket(text: string) {
  if (!/^https?:\/\/[^@#]+$/.test(text) || !URL.canParse(text)) return undefined;
  const url = new URL(text);
  const defaultPort = url.protocol === "https:" ? 443 : 80;
  return addressSocket(`${url.hostname}:${url.port || defaultPort}`);
}

const notAnAddress = {
  error: ({ input }: { input?: unknown }) =>
    `${quoted(input)} is not an address; write host:port, with no scheme or path`,
};

/** `host:port`, for `collectorCluster`. */
export const collectorAddress = z.string().refine((text) => addressSocket(text), notAnAddress);

/** An HTTP or HTTPS URL, for `collectorCluster`. */
export const collectorUrl = z.string().refine(urlSocket, {
  error: 'is not an HTTP URL; write it like "http://collector:9411", with no user, password or fragment',
  abort: true,
});

/**
 * A file for the proxy to log to. One that is not directly in `/dev` or `/tmp` gets a warning, since Envoy rejects a whole
 * resource over a file that it cannot open. `caller` then finds it in `unwritableFiles`, and can have it left out.
 */
export const logPath = caution(
  z.string().regex(/^[^\0\n]*[^\0\n/]$/, "is not the path of a file; write one such as /dev/stdout"),
  "proxy-file",
  (path) =>
    ["/dev", "/tmp"].includes(posix.dirname(path))
      ? undefined
      : `a proxy that cannot open this file goes without the log; make sure that the folder ${quoted(posix.dirname(path))} exists on each proxy's host, and that Envoy may write there`,
);

/** A collector that MeshMetric, MeshTrace and MeshAccessLog name by its labels. */
export const openTelemetryBackend = defineKind({
  kind: "MeshOpenTelemetryBackend",
  spec: z
    .object({
      endpoint: z
        .object({
          address: host.default("127.0.0.1"),
          port: port.default(OTLP_PORT),
          path: z
            .string()
            .regex(/^(\/[\w.~%/-]*)?$/, 'is not a path; write one such as "/otlp"')
            .default(""),
        })
        .prefault({}),
      protocol: z.enum(["grpc", "http"]).default("grpc"),
      env: unsupported(
        z.object({
          mode: z.enum(["Disabled", "Optional", "Required"]).optional(),
          precedence: z.enum(["ExplicitFirst", "EnvFirst"]).optional(),
          allowSignalOverrides: flag.optional(),
        }),
        "the OTEL_ variables are not read, so write the collector's address in endpoint",
        { when: ({ mode }) => mode !== "Disabled" },
      ).optional(),
    })
    .refine(({ endpoint, protocol }) => protocol === "http" || endpoint.path === "", {
      path: ["endpoint", "path"],
      error: "does not go with gRPC; remove it, or set protocol to http",
    }),
});

/** Kuma's fields for an OTLP collector. `otlpCollector` says where they lead. */
export const openTelemetryCollector = z
  .object({
    endpoint: z
      .string()
      .refine((text) => text === "" || addressSocket(text, OTLP_PORT), notAnAddress)
      .default(""),
    backendRef: z.object({ kind: z.enum(["MeshOpenTelemetryBackend"]), labels: labels.optional() }).optional(),
  })
  .refine(
    ({ endpoint, backendRef }) => !endpoint !== !backendRef,
    "needs exactly one of endpoint and backendRef; set endpoint",
  );

/** Where to send: over gRPC to an `endpoint`, or over HTTP to paths below a `url`. If there is nowhere, it warns. */
export function otlpCollector(
  { endpoint, backendRef }: z.output<typeof openTelemetryCollector>,
  { mesh, warn }: Pick<HookContext<unknown, unknown>, "mesh" | "warn">,
): { endpoint: string; url?: undefined } | { url: string; endpoint?: undefined } | undefined {
  if (!backendRef) return { endpoint };
  const wanted = backendRef.labels ?? {};
  const [backend, other] = mesh
    .resources(openTelemetryBackend)
    .filter((each) => Object.keys(wanted).length > 0 && hasLabels(selectableLabels(each), wanted));
  if (!backend) {
    warn(`backendRef: no MeshOpenTelemetryBackend has the labels ${quoted(wanted)}; add one, or correct the labels`);
    return undefined;
  }
  if (other) warn(`backendRef: also fits ${quoted(other.name)}, but only ${quoted(backend.name)} is used; add a label`);
  const { address, port: number, path } = backend.spec.endpoint;
  const authority = joinedAddress(address, number);
  if (backend.spec.protocol === "grpc") return { endpoint: authority };
  return { url: `${number === 443 ? "https" : "http"}://${authority}${path.replace(/\/$/, "")}` };
}

/** A cluster for `addCluster`, from a `collectorAddress` or `collectorUrl`. Those with one purpose and address are one. */
export function collectorCluster(purpose: string, collector: string): Cluster {
  const { host: address, port: portValue } = socket.parse(urlSocket(collector) ?? addressSocket(collector));
  const tls = collector.startsWith("https://");
  const name = `meshloom:${purpose}:${tls ? "tls:" : ""}${joinedAddress(address, portValue)}`;
  const isName = isIP(address) === 0;
  const cluster: Cluster = {
    name,
    altStatName: name.replaceAll(/\W/g, "_"),
    connectTimeout: "5s",
    ...(isName ? { type: "STRICT_DNS", dnsLookupFamily: "V4_PREFERRED" } : { type: "STATIC" }),
    loadAssignment: {
      clusterName: name,
      endpoints: [{ lbEndpoints: [{ endpoint: { address: socketAddress(address, portValue) } }] }],
    },
  };
  if (tls) {
    const typedConfig = typed("envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext", {
      sni: isName ? address : undefined,
      commonTlsContext: {
        validationContext: {
          trustedCa: { filename: SYSTEM_ROOTS },
          matchTypedSubjectAltNames: [{ sanType: isName ? "DNS" : "IP_ADDRESS", matcher: { exact: address } }],
        },
      },
    });
    cluster.transportSocket = { name: "envoy.transport_sockets.tls", typedConfig };
  }
  return cluster;
}

/** The gRPC service of an OpenTelemetry collector, whose cluster this adds. */
export function otlpService(
  endpoint: string,
  addCluster: HookContext<unknown, unknown>["addCluster"],
): Message<"envoy.config.core.v3.GrpcService"> {
  const authority = hostAndPort(endpoint) ? endpoint : joinedAddress(endpoint, OTLP_PORT);
  const options = typed(HTTP_OPTIONS, { explicitHttpConfig: { http2ProtocolOptions: {} } });
  const cluster = {
    ...collectorCluster("otlp", authority),
    typedExtensionProtocolOptions: { [HTTP_OPTIONS]: options },
  };
  return { envoyGrpc: { clusterName: addCluster(cluster), authority } };
}

/** What logs and traces call a workload: its service, else its workload or app label, else its own name. */
export const workloadName = (workload: Workload): string =>
  workload.tags[LABELS.service]?.[0] ??
  workload.labels["kuma.io/workload"] ??
  workload.labels.app ??
  displayName(workload);
