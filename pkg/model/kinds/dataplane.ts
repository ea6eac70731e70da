import { z } from "zod";
import type { Capture } from "../capture.ts";
import { quoted, type Finding, type Path } from "../diagnostic.ts";
import { flag, hostname, ipAddress, labels, nonEmptyText, port, unsupported, type Labels } from "../fields.ts";
import {
  NO_PROTOCOLS,
  parsedProtocol,
  statedProtocol,
  transportOf,
  type PluginProtocols,
  type Protocol,
  type StatedProtocol,
  type Transport,
} from "../protocol.ts";
import { unmarkedBackendRef, type BackendRef } from "../references.ts";
import { LABELS, type Kind, type Resource } from "../resource.ts";
import { probeFindings, probeOf, type ServiceProbe } from "./health.ts";

export interface DataplaneInbound {
  readonly name: string | undefined;
  readonly address: string;
  readonly port: number;
  readonly transport: Transport;
  readonly serviceAddress: string | undefined;
  readonly servicePort: number | undefined;
  /** As written, if it was. */
  readonly protocol: string | undefined;
  readonly tags: Labels | undefined;
  readonly state: "Ready" | "NotReady" | "Ignored";
  readonly probe: ServiceProbe | undefined;
  /** For a Pod's, the Kubernetes Services' ports that it serves, by `servicePortKey`. */
  readonly servicePorts?: readonly string[];
}

export interface DataplaneOutbound {
  readonly address: string;
  readonly port: number;
  readonly backend: BackendRef;
}

/** An entry of `reachableBackends`, or with the kind `Tag`, of `reachableServices`. */
export interface ReachableRef extends Pick<BackendRef, "name" | "namespace" | "labels" | "port"> {
  readonly kind: "MeshService" | "MeshExternalService" | "Tag";
  readonly path: Path;
}

export interface DataplaneSpec {
  readonly address: string;
  readonly advertisedAddress: string | undefined;
  readonly inbounds: readonly DataplaneInbound[];
  readonly outbounds: readonly DataplaneOutbound[];
  /** It reaches services at their virtual IPs. */
  readonly transparent: boolean;
  /** Present for a transparent one. */
  readonly capture: Capture | undefined;
  /** Present if a transparent one reaches only some services. */
  readonly reachable: readonly ReachableRef[] | undefined;
  /** Present for a delegated gateway. */
  readonly gatewayTags: Labels | undefined;
  /** Present if it stands for a Pod. No document can say so. */
  readonly pod?: { readonly isSidecarReady: boolean; readonly runsToCompletion: boolean };
}

export type Dataplane = Resource<DataplaneSpec>;

const anything = z.looseObject({});

const inbound = z.object({
  name: nonEmptyText.optional(),
  address: ipAddress.optional(),
  port,
  serviceAddress: ipAddress.optional(),
  servicePort: port.optional(),
  protocol: z.string().optional(),
  tags: labels.optional(),
  state: z.enum(["Ready", "NotReady", "Ignored"]).optional(),
  // An export leaves out `ready: false`, so a bare `health` means not ready.
  health: z.object({ ready: flag.default(false) }).optional(),
  serviceProbe: anything.optional(),
});

// A service's replicas, and often all its callers, write an outbound alike. Outbounds are most of a large mesh.
const recentOutbounds = new Map<string, DataplaneOutbound>();
const RECENT_AT_MOST = 10_000;

function sharedOutbound(address: string, number: number, backend: BackendRef): DataplaneOutbound {
  const key = JSON.stringify([address, number, backend]);
  if (recentOutbounds.size >= RECENT_AT_MOST) recentOutbounds.clear();
  if (!recentOutbounds.has(key)) recentOutbounds.set(key, { address, port: number, backend });
  return recentOutbounds.get(key)!;
}

const outbound = z
  .object({
    address: ipAddress.default("127.0.0.1"),
    port,
    tags: labels.optional(),
    backendRef: unmarkedBackendRef.optional(),
  })
  .transform(({ address, port: number, tags = {}, backendRef: ref }, context): DataplaneOutbound => {
    const { [LABELS.service]: name, [LABELS.protocol]: _, ...subset } = tags;
    if (ref) return sharedOutbound(address, number, ref);
    if (name) return sharedOutbound(address, number, { kind: "MeshServiceSubset", name, tags: subset });
    context.addIssue({
      code: "custom",
      path: ["backendRef"],
      message: `is missing; add it, or a ${LABELS.service} tag`,
    });
    return z.NEVER;
  });

/** To Kuma, 0 is no port. */
const redirectPort = z.preprocess((value) => (value === 0 ? undefined : value), port.optional());

const reachableBackend = z
  .object({
    kind: unsupported(
      z.enum(["MeshService", "MeshExternalService", "MeshMultiZoneService"]),
      "multi-zone services are not supported",
      { when: (kind) => kind === "MeshMultiZoneService" },
    ),
    name: nonEmptyText.optional(),
    namespace: nonEmptyText.optional(),
    labels: labels.optional(),
    port: port.optional(),
  })
  .refine(
    (ref) => (ref.name === undefined ? ref.labels && !ref.namespace : Object.keys(ref.labels ?? {}).length === 0),
    "needs either a name, with any namespace, or labels; keep one of them",
  );

const transparentProxying = z.object({
  ipFamilyMode: unsupported(z.enum(["UnSpecified", "DualStack", "IPv4", "IPv6"]), "IPv4 is captured as well", {
    when: (mode) => mode === "IPv6",
  }).optional(),
  redirectPortInbound: redirectPort,
  redirectPortOutbound: redirectPort,
  reachableServices: z.array(nonEmptyText).default([]),
  reachableBackends: z.object({ refs: z.array(reachableBackend).default([]) }).optional(),
  directAccessServices: unsupported(z.unknown(), "endpoints are not given listeners of their own").optional(),
});

const captureOf = (written: z.output<typeof transparentProxying>): Capture => ({
  inboundPort: written.redirectPortInbound,
  outboundPort: written.redirectPortOutbound,
  isIpv4Only: written.ipFamilyMode === "IPv4",
});

function reachableOf({ reachableServices: names, reachableBackends: backends }: z.output<typeof transparentProxying>) {
  if (names.length === 0 && !backends) return undefined;
  const at = (...path: Path) => ({ path: ["networking", "transparentProxying", ...path] });
  return [
    ...names.map((name, index): ReachableRef => ({ kind: "Tag", name, ...at("reachableServices", index) })),
    ...(backends?.refs ?? []).flatMap(({ kind, ...ref }, index): ReachableRef[] =>
      kind === "MeshMultiZoneService" ? [] : [{ kind, ...ref, ...at("reachableBackends", "refs", index) }],
    ),
  ];
}

const networking = z.object({
  address: ipAddress,
  advertisedAddress: ipAddress.optional(),
  inbound: z.array(inbound).default([]),
  outbound: z.array(outbound).default([]),
  gateway: z
    .object({
      type: unsupported(z.enum(["DELEGATED", "BUILTIN"]), "built-in gateways are not supported", {
        when: (type) => type === "BUILTIN",
      }).optional(),
      tags: labels.default({}),
    })
    .optional(),
  admin: unsupported(anything, "the admin port is set by `bootstrap --admin`").optional(),
  listeners: unsupported(z.array(anything), "zone ingress and egress listeners are not supported").optional(),
  transparentProxying: transparentProxying.optional(),
});

const schema = (defined: PluginProtocols) =>
  z
    .object({
      networking,
      metrics: unsupported(anything, "metrics backends need kuma-dp").optional(),
      probes: unsupported(anything, "virtual probes are not supported").optional(),
    })
    .transform(({ networking: written }): DataplaneSpec => ({
      address: written.address,
      advertisedAddress: written.advertisedAddress,
      gatewayTags: written.gateway?.tags,
      outbounds: written.outbound,
      transparent: written.transparentProxying !== undefined,
      capture: written.transparentProxying && captureOf(written.transparentProxying),
      reachable: written.transparentProxying && reachableOf(written.transparentProxying),
      inbounds: written.inbound.map(
        ({ name, address, port: number, serviceAddress, servicePort, protocol, tags, state, health, serviceProbe }) => {
          const stated = protocol || tags?.[LABELS.protocol];
          return {
            name,
            address: address ?? written.address,
            port: number,
            transport: transportOf(parsedProtocol(stated, defined)),
            serviceAddress,
            servicePort,
            protocol: stated,
            tags: tags && Object.keys(tags).length > 0 ? tags : undefined,
            state: state !== "Ignored" && health?.ready === false ? "NotReady" : (state ?? "Ready"),
            probe: serviceProbe && probeOf(serviceProbe),
          };
        },
      ),
    }));

/** Kuma takes a host name in these two fields, so one is a feature that we lack, not the user's mistake. */
function withHostNameUnsupported(written: unknown, finding: Finding): Finding {
  const [, field] = /^networking,(address|advertisedAddress)$/.exec(String(finding.path)) ?? [];
  const name = field && hostname.safeParse((written as { networking: Labels }).networking[field]).data;
  if (!name) return finding;
  const message = `${quoted(name)} is a host name, and those are not yet resolved; write its IP address`;
  return { ...finding, code: "unsupported", message };
}

/** A Dataplane that is already stored may have any field in `transparentProxying`, and must still load. */
const withStrayFieldAllowed = (finding: Finding): Finding =>
  finding.code === "unknown-field" && finding.path?.[1] === "transparentProxying"
    ? { ...finding, severity: "warning" }
    : finding;

export const dataplaneKind = (defined: PluginProtocols): Kind<DataplaneSpec> => ({
  name: "Dataplane",
  schema: schema(defined),
  flat: true,
  reviewed: (written, findings) => [
    ...findings.map((each) => withStrayFieldAllowed(withHostNameUnsupported(written, each))),
    ...probeFindings(written),
  ],
});

export const DATAPLANE = dataplaneKind(NO_PROTOCOLS);

/** The 3.0 dialect has no inbound tags, and the Dataplane's labels take their place. */
export const inboundTags = (dataplane: Dataplane, { tags }: DataplaneInbound): Labels => tags ?? dataplane.labels;

export const inboundStatement = (dataplane: Dataplane, one: DataplaneInbound): StatedProtocol =>
  statedProtocol(one.protocol ?? inboundTags(dataplane, one)[LABELS.protocol], dataplane.protocols);

export const inboundProtocol = (dataplane: Dataplane, one: DataplaneInbound): Protocol =>
  inboundStatement(dataplane, one).protocol;

/** A Pod has an inbound for each Service, and those on one socket share a listener. */
export const inboundsOnSocket = ({ spec }: Dataplane, one: DataplaneInbound): readonly DataplaneInbound[] =>
  spec.pod && spec.inbounds.includes(one)
    ? spec.inbounds.filter(
        (each) =>
          each === one || (each.port === one.port && each.transport === one.transport && each.state !== "Ignored"),
      )
    : [one];

export const inboundSection = ({ name, port: number }: DataplaneInbound): string => name ?? String(number);

export function dataplaneZone(dataplane: Dataplane): string | undefined {
  return (
    dataplane.labels[LABELS.zone] ??
    dataplane.spec.inbounds.find(({ tags }) => tags?.[LABELS.zone])?.tags?.[LABELS.zone]
  );
}
