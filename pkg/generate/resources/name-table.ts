import { hostnamesOf } from "../../context/tables/hostnames.ts";
import { addressesOf } from "../../context/tables/virtual-ips.ts";
import { socketAddress } from "../../envoy/builders.ts";
import { contentHash } from "../../envoy/resource.ts";
import { NAME_TABLE_LISTENER, NAME_TABLE_METADATA, type NameEntry } from "../../model/name-table.ts";
import { append } from "../../util/lists.ts";
import type { OutboundPlan } from "../plan/types.ts";
import type { Scope } from "../scope.ts";
import type { ResourceBuilder } from "./builder.ts";

/** One for each service that the outbounds lead to. */
export function nameEntries(scope: Scope, outbounds: readonly OutboundPlan[]): NameEntry[] {
  const listeners = new Map<string, string[]>();
  for (const { name, destination } of outbounds) append(listeners, destination.serviceId, name);
  return [...listeners].flatMap(([id, names]): NameEntry[] => {
    const service = scope.get("services", id);
    const [address] = service ? addressesOf(scope, service) : [];
    return service && address ? [[address, hostnamesOf(scope, service), names]] : [];
  });
}

/** A listener that takes no traffic, and only carries a shard of the table to the agent. */
export function nameTableBuilder(shard: number, entries: readonly NameEntry[]): ResourceBuilder<"listeners"> {
  const [name, text] = [NAME_TABLE_LISTENER + shard, JSON.stringify(entries)];
  const version = contentHash(name + text);
  return {
    key: `names ${version}`,
    type: "listeners",
    name,
    isSealed: true,
    make: () => ({
      name,
      // 100::/64 is set aside for traffic that is to be discarded.
      address: socketAddress(`100::${version.match(/.{4}/g)!.slice(0, 4).join(":")}`, 53),
      bindToPort: false,
      statPrefix: "meshloom_names",
      filterChains: [{ filters: [] }],
      metadata: { filterMetadata: { [NAME_TABLE_METADATA]: { entries: text } } },
    }),
  };
}
