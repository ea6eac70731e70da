// The outbounds of a proxy that reaches every service. They are the same for all such proxies of a mesh.
import { isDeepStrictEqual } from "node:util";
import { destinationOf } from "../../context/destinations.ts";
import { servicesInShard, SHARDS, virtualIpOf } from "../../context/tables/virtual-ips.ts";
import type { ResolvedDestination, Service } from "../../context/types.ts";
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

/** One for each TCP port of the services in a shard. Envoy cannot hand datagrams over to a listener that binds nothing. */
export function virtualOutbounds(scope: Scope, shard: number): { outbounds: OutboundPlan[]; findings: Finding[] } {
  const compute = () => {
    const [outbounds, findings]: [OutboundPlan[], Finding[]] = [[], []];
    for (const service of servicesInShard(scope, shard)) {
      const address = virtualIpOf(scope, service);
      if (address === undefined) findings.push(noAddress(service));
      else {
        for (const port of service.ports.filter(({ transport }) => transport === "TCP")) {
          const [destination, listen] = [destinationOf(scope, service, port), { address, port: port.port ?? TAG_PORT }];
          outbounds.push(outboundPlan(listenerName(destination, listen), listen, destination, true));
        }
      }
    }
    return { outbounds, findings };
  };
  return scope.cached(`virtual outbounds ${shard}`, compute, isDeepStrictEqual);
}
