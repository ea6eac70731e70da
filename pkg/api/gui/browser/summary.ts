// A service in a few words.
import type { ServiceView } from "./view.ts";

const ROLES = { client: "client", balancer: "load balancer", missing: "not found" };

export function summary({ role, protocol, ports, ready, endpoints }: ServiceView): string {
  if (role !== "service" && role !== "external") return ROLES[role];
  const more = new Set(ports.map((port) => port.protocol)).size - 1;
  const health = role === "external" ? "external" : `${ready}/${endpoints} ready`;
  return `${protocol}${more > 0 ? ` +${more}` : ""} · ${health}`;
}

export function trouble({ role, ports }: ServiceView, rejecting: boolean): string | undefined {
  if (rejecting) return "a proxy rejects its configuration";
  if (role === "missing") return "it is called, but does not exist";
  return ports.some(({ ready }) => ready === 0) ? "a port has no ready endpoint" : undefined;
}
