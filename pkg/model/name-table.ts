// How a transparent proxy's host names reach its agent. They travel to Envoy as the metadata of listeners that bind
// nothing, and the agent reads them from Envoy's admin interface, where it also sees which services have their listeners.

/** In a node's `features`, it asks for the table. */
export const NAME_TABLE_FEATURE = "feature-meshloom-dns";

/** How those listeners' names begin. Each has one shard of the table, and its address changes whenever that does. */
export const NAME_TABLE_LISTENER = "meshloom:names:";

/** The key in `filter_metadata` whose field `entries` is a shard's entries, as JSON text. */
export const NAME_TABLE_METADATA = "io.meshloom.names";

/** One service. */
export type NameEntry = [address: string, hostnames: string[], listeners: string[]];
