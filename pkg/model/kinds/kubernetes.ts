// Kubernetes' own kinds, as far as they decide where traffic goes.
import { z } from "zod";
import { cidr } from "../addresses.ts";
import { flag, host, ignored, ipAddress, labels, port, text, unsupported } from "../fields.ts";
import type { Kind } from "../resource.ts";
import { trafficDistribution } from "./affinity.ts";

const unlessEmpty = <Schema extends z.ZodType>(schema: Schema) =>
  z.preprocess((value) => (value === "" ? undefined : value), schema.optional());
const transport = z.enum(["TCP", "UDP", "SCTP"]);
const nodeLocal = unsupported(z.enum(["Cluster", "Local"]), "a proxy does not know its node", {
  when: (policy) => policy === "Local",
}).optional();

const servicePorts = z
  .array(
    z.object({
      name: unlessEmpty(text),
      port,
      protocol: unsupported(transport, "Envoy cannot carry SCTP", { when: (value) => value === "SCTP" }).default("TCP"),
      appProtocol: z.string().optional(),
      // An EndpointSlice says what the target port comes to for each pod.
      targetPort: z.union([z.int(), z.string()]).optional(),
      nodePort: z.int().optional(),
    }),
  )
  // First, since the next check compares each port with every other.
  .max(1000, { abort: true })
  .superRefine((list, context) => {
    for (const [index, item] of list.entries()) {
      const earlier = list.slice(0, index);
      const refuse = (field: string, message: string) =>
        context.addIssue({ code: "custom", path: [index, field], message });
      if (earlier.some((other) => other.port === item.port && other.protocol === item.protocol))
        refuse("port", `${item.port}/${item.protocol} is listed twice; remove or change one`);
      else if (item.name !== undefined && earlier.some((other) => other.name === item.name))
        refuse("name", "is used by another port; give each port its own");
    }
  });

const service = z.object({
  ...ignored("healthCheckNodePort", "allocateLoadBalancerNodePorts"),
  publishNotReadyAddresses: z.unknown().optional(),
  // Manifests have "None" and placeholders here, so whatever is no address counts as none.
  clusterIP: z.unknown().optional(),
  clusterIPs: z.unknown().optional(),
  selector: labels.nullish(),
  type: unsupported(z.enum(["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"]), "node ports are not served", {
    when: (type) => type === "NodePort",
  }).default("ClusterIP"),
  ports: servicePorts.default([]),
  externalName: host.optional(),
  externalIPs: unsupported(z.array(z.string()), "external IPs are not served", {
    when: (list) => list.length > 0,
  }).optional(),
  ipFamilies: z
    .array(z.enum(["IPv4", "IPv6"]))
    .max(2)
    .optional(),
  ipFamilyPolicy: unlessEmpty(z.enum(["SingleStack", "PreferDualStack", "RequireDualStack"])),
  loadBalancerIP: unlessEmpty(ipAddress),
  loadBalancerClass: z.string().optional(),
  loadBalancerSourceRanges: z.array(cidr).optional(),
  sessionAffinity: z.enum(["None", "ClientIP"]).optional(),
  sessionAffinityConfig: z
    .object({
      // The API server fills in three hours.
      clientIP: z
        .object({
          timeoutSeconds: unsupported(z.int(), "affinity is by hash, which never expires", {
            when: (value) => value !== 10_800,
          }).optional(),
        })
        .optional(),
    })
    .optional(),
  trafficDistribution: trafficDistribution.optional(),
  externalTrafficPolicy: nodeLocal,
  internalTrafficPolicy: nodeLocal,
});

const endpointPorts = z
  .array(
    z.object({
      name: unlessEmpty(text),
      port: port.optional(),
      protocol: transport.default("TCP"),
      appProtocol: z.string().optional(),
    }),
  )
  .default([]);

const endpointSlice = z
  .object({
    addressType: unsupported(z.enum(["IPv4", "IPv6", "FQDN"]), "FQDN endpoints are not supported", {
      when: (type) => type === "FQDN",
    }).optional(),
    ports: endpointPorts,
    endpoints: z
      .array(
        z.object({
          ...ignored("hostname", "deprecatedTopology"),
          targetRef: z.unknown().optional(),
          hints: z.unknown().optional(),
          addresses: z.array(host).min(1),
          conditions: z
            .object({ ready: flag.optional(), serving: flag.optional(), terminating: flag.optional() })
            .optional(),
          nodeName: text.optional(),
          zone: unlessEmpty(text),
        }),
      )
      .default([]),
  })
  .superRefine(({ addressType, endpoints }, context) => {
    for (const [index, { addresses }] of addressType === "FQDN" ? [] : endpoints.entries()) {
      for (const { message } of ipAddress.safeParse(addresses[0]).error?.issues ?? [])
        context.addIssue({ code: "custom", path: ["endpoints", index, "addresses", 0], message });
    }
  });

const endpointAddresses = (ready: boolean) =>
  z
    .array(
      z
        .object({ ...ignored("hostname", "targetRef"), ip: ipAddress, nodeName: text.optional() })
        .transform(({ ip, nodeName }) => ({ addresses: [ip], nodeName, conditions: { ready } })),
    )
    .default([]);

/** Each subset becomes the slice that a cluster would mirror it into. */
const endpointsSubset = z
  .object({ addresses: endpointAddresses(true), notReadyAddresses: endpointAddresses(false), ports: endpointPorts })
  .transform(({ addresses, notReadyAddresses, ports }): EndpointSliceSpec => ({
    ports,
    endpoints: [...addresses, ...notReadyAddresses],
  }));

export type ServiceSpec = z.output<typeof service> & {
  /** It was read from a cluster, and not from a file. */
  readonly isLive?: boolean;
  /** The addresses in its status. */
  readonly published?: readonly string[];
  /** The addresses that it asks for, one a family at most, and the annotation if that is where it asks. */
  readonly requested?: { readonly addresses: readonly string[]; readonly annotation?: string };
};
export type EndpointSliceSpec = z.output<typeof endpointSlice>;

export const SERVICE: Kind<ServiceSpec> = { name: "Service", schema: service };
export const ENDPOINT_SLICE: Kind<EndpointSliceSpec> = { name: "EndpointSlice", schema: endpointSlice };
/** The older way to list a Service's endpoints. It has the name of its Service. */
export const ENDPOINTS: Kind<{ subsets: EndpointSliceSpec[] }> = {
  name: "Endpoints",
  schema: z.object({ subsets: z.array(endpointsSubset).default([]) }),
};
/** Only its labels matter. */
export const NODE: Kind<Record<string, never>> = { name: "Node", schema: z.object({}) };

/** A Service that has this gives its Pods no inbounds. */
export const IGNORE_ANNOTATION = "kuma.io/ignore";

/** How a Pod's inbound names the Service's port that it serves. */
export const servicePortKey = (name: string, { port: number, protocol }: ServiceSpec["ports"][number]): string =>
  `${name}:${number}/${protocol}`;

export const SERVICE_NAME_LABEL = "kubernetes.io/service-name";

/** The mesh that holds what the Services of every mesh use. No real mesh has this name. */
export const CLUSTER_WIDE = "";
export const CLUSTER_WIDE_KINDS: readonly string[] = [ENDPOINT_SLICE.name, ENDPOINTS.name, NODE.name];
