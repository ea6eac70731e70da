import { z } from "zod";
import { hasFeature } from "../../envoy/bootstrap.ts";
import type { SentNode } from "../../envoy/node.ts";
import type { Node } from "../../envoy/types.ts";
import type { Capture } from "../../model/capture.ts";
import { port } from "../../model/fields.ts";
import type { Dataplane } from "../../model/kinds/dataplane.ts";
import { NAME_TABLE_FEATURE } from "../../model/name-table.ts";
import type { ProxyRequirements } from "../../policy/define.ts";
import type { ProxyMetadata } from "../../policy/hooks.ts";
import type { Registry } from "../../policy/registry.ts";
import { isProxyless } from "../../xds/stream.ts";
import { proxyMetadata } from "./metadata.ts";

/** What a connection tells us, beyond which proxy it is. */
export interface Client {
  readonly kind: "envoy" | "grpc";
  /** The zone in its bootstrap. */
  readonly zone?: string | undefined;
  /** The features that it lacks. */
  readonly missing?: readonly string[] | undefined;
  /** How it says that its traffic is captured. */
  readonly capture?: Capture | undefined;
  /** The files that it has said it cannot open. */
  readonly unwritableFiles?: readonly string[] | undefined;
  /** It is no part of the class, since it differs from proxy to proxy. */
  readonly metadata?: ProxyMetadata | undefined;
  /** An agent beside it can answer DNS. */
  readonly wantsNames?: true | undefined;
  /** The targets that a gRPC client has asked for, in order. */
  readonly listeners?: readonly string[] | undefined;
}

/** The host's own features. Plugins are features too, named by their kind. */
export const UDP_FEATURE = "udp";
const HOST_FEATURES: Record<string, ProxyRequirements> = {
  [UDP_FEATURE]: { extensions: ["envoy.filters.udp_listener.udp_proxy"] },
};

/** What an Envoy that reports no version is taken to be. */
const OLDEST_SUPPORTED = [1, 36, 0];

function featuresOf({ plugins }: Registry): Record<string, ProxyRequirements> {
  return {
    ...HOST_FEATURES,
    ...Object.fromEntries(
      plugins.flatMap(({ kind, definition }) => (definition.requires ? [[kind.name, definition.requires]] : [])),
    ),
  };
}

function isAtLeast(node: Node, wanted: string): boolean {
  const reported = node.userAgentBuildVersion?.version;
  const version = reported?.majorNumber
    ? [reported.majorNumber, reported.minorNumber ?? 0, reported.patch ?? 0]
    : OLDEST_SUPPORTED;
  const differences = wanted.split(".").map((part, index) => (version[index] ?? 0) - Number(part));
  // A gRPC client's version says nothing about Envoy.
  return !isProxyless(node) && (differences.find((difference) => difference !== 0) ?? 0) >= 0;
}

const redirection = z
  .object({ enabled: z.literal(true), port })
  .optional()
  .catch(undefined);

/** Kuma's `transparentProxy` in a node's metadata. */
const captureMetadata = z.object({
  ipFamilyMode: z.unknown().optional(),
  redirect: z.object({ inbound: redirection, outbound: redirection }),
});

export function reportedCapture({ metadata }: Node): Capture | undefined {
  if (!metadata?.transparentProxy) return undefined;
  const { redirect, ipFamilyMode } = captureMetadata.safeParse(metadata.transparentProxy).data ?? {};
  const [inboundPort, outboundPort] = [redirect?.inbound?.port, redirect?.outbound?.port];
  return { inboundPort, outboundPort, isIpv4Only: ipFamilyMode === "ipv4" };
}

/** The proxy's word fills in a `transparentProxying` that names no port. */
export function captureOf({ spec: { capture } }: Dataplane, reported: Capture | undefined): Capture {
  if (!capture || !reported || capture.inboundPort || capture.outboundPort) return capture ?? {};
  return { ...reported, isIpv4Only: capture.isIpv4Only || reported.isIpv4Only };
}

/** Only what is missing is kept, so proxies that differ in nothing that matters still share their configuration. */
export function clientOf(sent: SentNode, registry: Registry): Client {
  const node = sent.slim;
  const missing = Object.entries(featuresOf(registry))
    .filter(
      ([, { envoy, extensions = [] }]) =>
        (envoy !== undefined && !isAtLeast(node, envoy)) || extensions.some((name) => !sent.has(name)),
    )
    .map(([name]) => name);
  return {
    kind: isProxyless(node) ? "grpc" : "envoy",
    zone: node.locality?.zone || undefined,
    capture: reportedCapture(node),
    missing: missing.length > 0 ? missing : undefined,
    metadata: proxyMetadata(node),
    wantsNames: hasFeature(node, NAME_TABLE_FEATURE) || undefined,
  };
}

/** Says what the feature needs, for a proxy that lacks it. */
export function lackOf(registry: Registry, feature: string): string {
  const { envoy, extensions = [] } = featuresOf(registry)[feature] ?? {};
  return [
    ...(envoy === undefined ? [] : [`Envoy ${envoy} or newer`]),
    ...extensions.map((name) => `the extension ${name}`),
  ].join(" and ");
}
