// The outbounds of a proxy that reaches every service. They are the same for all such proxies of a mesh.
import { isDeepStrictEqual } from "node:util";
import { destinationOf, legacyName, onNamedPort } from "../../context/destinations.ts";
import { addressesOf, servicesInShard, SHARDS } from "../../context/tables/virtual-ips.ts";
import { hasTagMeshServices } from "../../context/tables/workloads.ts";
import type { PortDefinition, ResolvedDestination, Service } from "../../context/types.ts";
import { joinedAddress } from "../../envoy/bootstrap.ts";
import { quoted, type Finding } from "../../model/diagnostic.ts";
import type { Scope } from "../scope.ts";
import { outboundPlan, type OutboundPlan, type Socket } from "./types.ts";

/** As in Kuma, a service that is known only by its tag is called on this port. */
const TAG_PORT = 80;

export const ALL_SHARDS: readonly number[] = Array.from({ length: SHARDS }, (_, shard) => shard);

export const listenerName = ({ port, cluster }: ResolvedDestination, listen: Socket): string =>
  port === null ? `outbound:${joinedAddress(listen.address, listen.port)}` : cluster;

const noAddress = ({ name }: Service): Finding => ({
  severity: "warning",
  code: "no-address",
  message: `the service ${quoted(name)} has no virtual IP, since too many names hash as its does; rename it`,
});

/** Where each port number leads. As in Kuma, a tag also has any in its name, and those of its generated MeshService. */
function numberedPorts(scope: Scope, service: Service, port: PortDefinition): Map<number, ResolvedDestination> {
  const whole = destinationOf(scope, service, port);
  if (port.port !== null) return new Map([[port.port, whole]]);
  const ofEndpoints = ((hasTagMeshServices(scope) && scope.get("endpointPorts", whole.portId)) || []).map(
    (number) => [number, onNamedPort(scope, service, port, { port: number })!] as const,
  );
  const named = legacyName(service.name)?.port ?? 0;
  return new Map(ofEndpoints).set(named > 0 && named < 65_536 ? named : TAG_PORT, whole).set(TAG_PORT, whole);
}

/** One for each TCP port of the services in a shard. Envoy cannot hand datagrams over to a listener that binds nothing. */
export function virtualOutbounds(scope: Scope, shard: number): { outbounds: OutboundPlan[]; findings: Finding[] } {
  const compute = () => {
    const [outbounds, findings]: [OutboundPlan[], Finding[]] = [[], []];
    for (const service of servicesInShard(scope, shard)) {
      const [address, ...others] = addressesOf(scope, service);
      if (address === undefined) findings.push(noAddress(service));
      else {
        for (const port of service.ports.filter(({ transport }) => transport === "TCP")) {
          for (const [number, destination] of numberedPorts(scope, service, port)) {
            const listen = { address, port: number };
            outbounds.push(outboundPlan(listenerName(destination, listen), listen, destination, true, others));
          }
        }
      }
    }
    return { outbounds, findings };
  };
  return scope.cached(`virtual outbounds ${shard}`, compute, isDeepStrictEqual);
}
