import type { Logger } from "../../xds/logger.ts";
import { folderStore } from "./folder.ts";
import { PostgresStore } from "./postgres.ts";
import { memoryStore, type Store } from "./store.ts";

export interface StoreLocation {
  /** A folder. */
  state?: string | undefined;
  /** A PostgreSQL URL. With one, the folder is not used. */
  store?: string | undefined;
}

/** A store that is yet to be opened. With no location, it is memory. A control plane is the `owner` of its folder. */
export function storeAt({ state, store }: StoreLocation, logger?: Logger, role?: { owner: boolean }): Store {
  if (store !== undefined) return new PostgresStore(store, { logger });
  // It would become a folder with a password in its name.
  if (state?.includes("://")) throw new Error("--state takes a folder; give a database's URL with --store");
  return state === undefined ? memoryStore() : folderStore(state, logger, role);
}
