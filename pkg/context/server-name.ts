import { displayName, LABELS } from "../model/resource.ts";
import type { Reader } from "./state.ts";
import type { ResolvedDestination } from "./types.ts";

/** The SNI that a sidecar sends when it calls the destination with mutual TLS. */
export function serverName(
  reader: Reader,
  { serviceId, name, port, portName }: Pick<ResolvedDestination, "serviceId" | "name" | "port" | "portName">,
): string {
  const service = reader.get("services", serviceId);
  const place =
    service?.kind === "MeshService"
      ? [service.labels[LABELS.kumaZone], service.labels[LABELS.namespace], displayName(service), portName ?? port]
      : [name];
  return ["sni", "msvc", reader.mesh, ...place]
    .filter(Boolean)
    .join(".")
    .replaceAll(/[^\w.-]/g, "_")
    .slice(0, 253);
}
