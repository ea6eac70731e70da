import { z } from "zod";
import { hostAndPort } from "../../envoy/bootstrap.ts";
import { quoted } from "../diagnostic.ts";
import { count, flag, host, labels, nonEmptyText, port, unsupported } from "../fields.ts";
import {
  NO_PROTOCOLS,
  parsedProtocol,
  protocolNames,
  statedProtocol,
  transportOf,
  type PluginProtocols,
  type Protocol,
  type StatedProtocol,
} from "../protocol.ts";
import { LABELS, type Kind } from "../resource.ts";
import { trafficDistribution } from "./affinity.ts";
import { externalTls, legacyExternalTls, publicRootsFindings } from "./tls.ts";

/** A plugin's protocol becomes what it is carried as, and its own name goes in `pluginProtocol`. */
function servicePort(defined: PluginProtocols) {
  const appProtocol = z.string().refine((name) => parsedProtocol(name, defined) !== "unknown", {
    error: ({ input }) =>
      `${quoted(input)} is not a protocol; write one of ${protocolNames(defined).join(", ")}, or load the plugin that defines it`,
  });
  const written = z.object({
    name: nonEmptyText.optional(),
    port,
    targetPort: z.union([port, z.string().min(1)]).optional(),
    appProtocol: appProtocol.optional(),
  });
  type Port = Omit<z.output<typeof written>, "appProtocol"> & { appProtocol?: Protocol; pluginProtocol?: string };
  return written.transform(({ appProtocol: name, ...rest }): Port => {
    if (name === undefined) return rest;
    const { protocol, appProtocol: pluginProtocol } = statedProtocol(name, defined);
    return Object.assign(rest, { appProtocol: protocol }, pluginProtocol && { pluginProtocol });
  });
}

const ports = (defined: PluginProtocols) =>
  z.array(servicePort(defined)).superRefine((list, context) => {
    const seen = new Set<string>();
    for (const [index, item] of list.entries()) {
      const identities = { port: `${item.port}/${transportOf(item.appProtocol)}`, name: item.name };
      for (const [field, identity] of Object.entries(identities)) {
        if (identity === undefined) continue;
        if (seen.has(identity))
          context.addIssue({
            code: "custom",
            path: [index, field],
            message: `${identity} is listed twice; remove or change one`,
          });
        seen.add(identity);
      }
    }
  });

const meshService = (defined: PluginProtocols) =>
  z.object({
    selector: z
      .object({
        dataplaneTags: labels.optional(),
        dataplaneLabels: z.object({ matchLabels: labels.optional() }).optional(),
        dataplaneRef: z.object({ name: nonEmptyText }).optional(),
      })
      .refine(
        (selector) => Object.keys(selector).length <= 1,
        "has more than one way to select; keep one of dataplaneTags, dataplaneLabels and dataplaneRef",
      )
      .default({}),
    ports: ports(defined).default([]),
    trafficDistribution: trafficDistribution.optional(),
    // Kuma's controllers set these two.
    identities: z.array(z.object({ type: z.enum(["ServiceTag", "SpiffeID"]), value: z.string() })).optional(),
    state: z.enum(["Available", "Unavailable"]).optional(),
  });

const overTcp = (defined: PluginProtocols) => [...defined.keys()].filter((name) => defined.get(name) !== "udp");

const meshExternalService = (defined: PluginProtocols) =>
  z
    .object({
      match: z.object({
        type: z.enum(["HostnameGenerator"]).optional(),
        port,
        protocol: z.enum(["tcp", "grpc", "http", "http2", ...overTcp(defined)]).optional(),
      }),
      endpoints: z.array(z.object({ address: host, port, priority: count.max(128).optional() })).optional(),
      extension: unsupported(z.looseObject({}), "extensions are not supported").optional(),
      tls: externalTls.optional(),
    })
    .refine(({ endpoints, extension }) => endpoints?.length || extension, {
      path: ["endpoints"],
      error: "is missing; add at least one address and port",
    });

const socket = z.object({ host, port });

const externalService = z.object({
  tags: labels.refine((tags) => tags[LABELS.service], {
    path: [LABELS.service],
    error: "is missing; add the name of the service",
  }),
  networking: z.object({
    address: z.string().transform((address, context) => {
      const parts = hostAndPort(address);
      const checked = socket.safeParse(parts);
      if (checked.success) return checked.data;
      context.addIssue(`${quoted(address)} is not a host and port; write it like example.com:443 or [::1]:443`);
      return z.NEVER;
    }),
    // The host itself never resolves to a virtual IP, so there is no entry to disable.
    disableHostDNSEntry: flag.optional(),
    tls: legacyExternalTls.optional(),
  }),
});

export type MeshServiceSpec = z.output<ReturnType<typeof meshService>>;
type MeshExternalServiceSpec = z.output<ReturnType<typeof meshExternalService>>;
type ExternalServiceSpec = z.output<typeof externalService>;

export const portStatement = ({
  appProtocol,
  pluginProtocol,
}: MeshServiceSpec["ports"][number]): StatedProtocol | undefined =>
  appProtocol && { protocol: appProtocol, ...(pluginProtocol && { appProtocol: pluginProtocol }) };

export const meshServiceKind = (defined: PluginProtocols): Kind<MeshServiceSpec> => ({
  name: "MeshService",
  schema: meshService(defined),
  protocols: defined,
});
export const meshExternalServiceKind = (defined: PluginProtocols): Kind<MeshExternalServiceSpec> => ({
  name: "MeshExternalService",
  schema: meshExternalService(defined),
});

export const MESH_SERVICE = meshServiceKind(NO_PROTOCOLS);
export const MESH_EXTERNAL_SERVICE = meshExternalServiceKind(NO_PROTOCOLS);

export interface GeneratedMeshServiceSpec {
  /** The Kubernetes Service that it is for. */
  readonly service: string;
  readonly selector: MeshServiceSpec["selector"];
  readonly ports: readonly { name: string; port: number; targetPort: number | string; appProtocol: string }[];
  readonly vips: readonly string[];
}

/**
 * The MeshService that Kuma would write for a Kubernetes Service, or for one Pod of a headless one. Its selector is only
 * shown: the endpoints are the inbounds that name the Service. Only the control plane writes it.
 */
export const GENERATED_MESH_SERVICE: Kind<GeneratedMeshServiceSpec> = {
  name: "GeneratedMeshService",
  schema: z.custom<GeneratedMeshServiceSpec>(),
};
/** It only names the Dataplanes that have it as their `kuma.io/workload`. */
export const WORKLOAD: Kind = { name: "Workload", schema: z.object({}) };
export const EXTERNAL_SERVICE: Kind<ExternalServiceSpec> = {
  name: "ExternalService",
  schema: externalService,
  flat: true,
  reviewed: (written, findings) => [...findings, ...publicRootsFindings(written)],
};
