import type { DataplaneInbound } from "../model/kinds/dataplane.ts";

/** Where the workload listens. Nothing if that is the inbound's own socket, which a listener would forward to itself. */
export function workloadSocket({
  address,
  port,
  serviceAddress,
  servicePort = port,
}: DataplaneInbound): { address: string; port: number } | undefined {
  const own = (candidate: string) =>
    servicePort === port && (candidate === address || address === "0.0.0.0" || address === "::");
  const chosen =
    serviceAddress ?? (own(address) && !address.startsWith("127.") && address !== "::1" ? "127.0.0.1" : address);
  return own(chosen) ? undefined : { address: chosen, port: servicePort };
}
