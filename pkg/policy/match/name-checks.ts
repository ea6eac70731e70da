// Warnings for a service that goes without a host name or an address that it should have.
import { resourceOf, type Reader } from "../../context/state.ts";
import { claimantsOf, claimedHostnames } from "../../context/tables/hostnames.ts";
import { clusterIpOwner } from "../../context/tables/virtual-ips.ts";
import { portId, splitServiceId } from "../../context/types.ts";
import { quoted, type Finding } from "../../model/diagnostic.ts";
import { SERVICE } from "../../model/kinds/kubernetes.ts";
import { resourceKey } from "../../model/resource.ts";

function described(id: string): string {
  const [kind, name] = splitServiceId(id);
  return `the ${kind === "Tag" ? "tagged service" : kind} ${quoted(name)}`;
}

/** The resource that defines the service, or else its first endpoint's. */
function sourceOf(reader: Reader, id: string): string | undefined {
  const [kind, name] = splitServiceId(id);
  const written =
    (kind === "MeshService" && resourceOf(reader, SERVICE, name)) || resourceOf(reader, { name: kind }, name);
  const [port] = reader.get("services", id)?.ports ?? [];
  return written ? resourceKey(written) : port && reader.get("endpoints", portId(id, port))?.[0]?.source;
}

/** A tag and a MeshService of one name are usually one application, and share its names out between them. */
function areTwins(a: string, b: string): boolean {
  const [[kindA, nameA], [kindB, nameB]] = [splitServiceId(a), splitServiceId(b)];
  return nameA === nameB && kindA !== "MeshExternalService" && kindB !== "MeshExternalService";
}

export function nameFindings(reader: Reader, id: string): Finding[] {
  const findings: Finding[] = [];
  const warn = (about: string, code: string, message: string) =>
    findings.push({ severity: "warning", code, resource: sourceOf(reader, about), message });
  for (const each of reader.get("generatedNames", id) ?? []) {
    if (!("fault" in each)) continue;
    const message = `the HostnameGenerator ${quoted(each.generator)} gives ${described(id)} no name, since ${each.fault}`;
    warn(id, "no-hostname", `${message}; change its template or its selector`);
  }
  for (const hostname of claimedHostnames(reader, id)) {
    const [owner = id, next] = claimantsOf(reader, hostname);
    // The owner reports it too, so that whoever adds either service is told.
    const loser = owner === id ? next : id;
    if (loser === undefined || areTwins(owner, loser)) continue;
    const message = `the host name ${quoted(hostname)} leads to ${described(owner)}, and so not to ${described(loser)}`;
    warn(loser, "hostname-conflict", `${message}; rename one, or change the HostnameGenerator`);
  }
  for (const address of reader.get("services", id)?.clusterIps ?? []) {
    const owner = clusterIpOwner(reader, address)!;
    if (owner !== id)
      warn(id, "address-conflict", `its cluster IP ${address} leads to ${described(owner)}; give it another`);
  }
  return findings;
}
