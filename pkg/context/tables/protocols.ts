import { appProtocolOf, commonStatement, type StatedProtocol } from "../../model/protocol.ts";
import type { Endpoint, PortDefinition, ServicePort } from "../types.ts";

/** The protocols that the endpoints state, each once. Unready ones count, so that health never changes a protocol. */
export function statedProtocols(endpoints: readonly Endpoint[]): StatedProtocol[] {
  const byName = new Map<string, StatedProtocol>();
  for (const endpoint of endpoints) byName.set(appProtocolOf(endpoint), endpoint);
  return [...byName.keys()].toSorted().map((name) => byName.get(name)!);
}

/** What a port says of its protocol, and where, if not in the usual field. */
export type Declaration = Pick<PortDefinition, "declared"> & { readonly declaredBy?: string };

/** Those of the endpoints' statements that bear on the port's protocol. */
export function decidingStatements({ port, declared, endpoints }: PortWithEndpoints): StatedProtocol[] {
  const stated = declared ? [] : statedProtocols(endpoints);
  if (port === null) return stated;
  // As in Kuma, a port that declares nothing is tcp. Its endpoints can only say what that carries.
  return stated.length === 1 && stated[0]!.protocol === "tcp" && stated[0]!.appProtocol ? stated : [];
}

/** The one place where a service's protocol is decided. */
export function decidedProtocol(
  { port, declared, declaredBy = "the service" }: PortDefinition & Declaration,
  stated: readonly StatedProtocol[],
): Pick<ServicePort, "protocol" | "appProtocol" | "reason"> {
  if (declared) return { ...commonStatement([declared]), reason: `declared by ${declaredBy}` };
  if (port !== null && stated.length === 0)
    return { protocol: "tcp", appProtocol: "tcp", reason: "the service declares none" };
  const common = commonStatement(stated);
  if (stated.length > 1)
    return { ...common, reason: `its endpoints disagree: ${stated.map(appProtocolOf).join(", ")}` };
  return {
    ...common,
    reason: common.protocol === "unknown" ? "its endpoints state no known protocol" : "all its endpoints agree",
  };
}

export interface PortWithEndpoints extends PortDefinition, Declaration {
  readonly endpoints: Endpoint[];
  readonly external: boolean;
}
