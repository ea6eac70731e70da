// What a load balancer serves of a Service.
import type { Cidr } from "../../model/addresses.ts";
import type { ServiceSpec } from "../../model/kinds/kubernetes.ts";
import type { Allocation, BackendProtocol } from "../../model/kinds/load-balancer.ts";
import type { Transport } from "../../model/protocol.ts";

export const BACKEND_RULES = ["mixed-only", "sticky", "first-port"] as const;

/** How a Service's backend protocol is chosen. */
export type BackendProtocolRule = (typeof BACKEND_RULES)[number];

export interface Balanced {
  readonly name: string;
  readonly loadBalancerClass: string | undefined;
  /** One for each IP family. None until they are allocated. */
  readonly addresses: readonly string[];
  readonly backend: BackendProtocol;
  readonly served: readonly { readonly port: number; readonly transport: Transport }[];
  /** Ports that the backend cannot carry, with their place in `spec.ports`. */
  readonly unserved: readonly { readonly port: number; readonly protocol: string; readonly index: number }[];
  readonly sourceRanges: readonly Cidr[];
  readonly clientAffinity: boolean;
}

function backendProtocol(
  rule: BackendProtocolRule,
  existing: BackendProtocol | undefined,
  transports: readonly Transport[],
): BackendProtocol {
  if (rule === "sticky")
    return existing !== undefined && transports.every((transport) => transport === existing) ? existing : "L3";
  return rule === "mixed-only" && new Set(transports).size > 1 ? "L3" : (transports[0] ?? "TCP");
}

export function balancedService(
  name: string,
  spec: ServiceSpec,
  recorded: Allocation | undefined,
  rule: BackendProtocolRule,
): Balanced | undefined {
  if (spec.type !== "LoadBalancer") return undefined;
  const carriable = spec.ports.flatMap(({ port, protocol }) =>
    protocol === "SCTP" ? [] : { port, transport: protocol },
  );
  const backend = backendProtocol(
    rule,
    recorded?.backend,
    carriable.map(({ transport }) => transport),
  );
  const isCarried = (protocol: string) => protocol === backend || (backend === "L3" && protocol !== "SCTP");
  // Sorted, so that listing the ranges in another order drains nothing.
  const ranges = new Map(
    (spec.loadBalancerSourceRanges ?? []).map((range) => [`${range.address}/${range.bits}`, range]),
  );
  return {
    name,
    loadBalancerClass: spec.loadBalancerClass,
    addresses: recorded?.addresses ?? [],
    backend,
    served: carriable.filter(({ transport }) => isCarried(transport)),
    unserved: spec.ports.flatMap(({ port, protocol }, index) => (isCarried(protocol) ? [] : { port, protocol, index })),
    sourceRanges: [...ranges.keys()].toSorted().flatMap((key) => ranges.get(key) ?? []),
    clientAffinity: spec.sessionAffinity === "ClientIP",
  };
}
