import { commonProtocol, type Protocol } from "../../model/protocol.ts";
import type { Endpoint, PortDefinition, ServicePort } from "../types.ts";

/** The protocols that the endpoints state, each once. Unready ones count, so that health never changes a protocol. */
export const statedProtocols = (endpoints: readonly Endpoint[]): Protocol[] =>
  [...new Set(endpoints.map((endpoint) => endpoint.protocol))].toSorted();

/** What a port says of its protocol, and where, if not in the usual field. */
export type Declaration = Pick<PortDefinition, "declared"> & { readonly declaredBy?: string };

/** The one place where a service's protocol is decided. */
export function decidedProtocol(
  { port, declared, declaredBy = "the service" }: PortDefinition & Declaration,
  stated: readonly Protocol[],
): Pick<ServicePort, "protocol" | "reason"> {
  if (declared) return { protocol: declared, reason: `declared by ${declaredBy}` };
  if (port !== null) return { protocol: "tcp", reason: "the service declares none" };
  const protocol = commonProtocol(stated);
  if (stated.length > 1) return { protocol, reason: `its endpoints disagree: ${stated.join(", ")}` };
  return {
    protocol,
    reason: protocol === "unknown" ? "its endpoints state no known protocol" : "all its endpoints agree",
  };
}

export interface PortWithEndpoints extends PortDefinition, Declaration {
  readonly endpoints: Endpoint[];
  readonly external: boolean;
}
