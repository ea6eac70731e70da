import type { Logger } from "../../xds/logger.ts";
import { folderStore } from "./folder.ts";
import { PostgresStore } from "./postgres.ts";
import { memoryStore, UNSHARED_STORES, type Store } from "./store.ts";

export interface StoreLocation {
  /** A folder. */
  state?: string | undefined;
  /** A PostgreSQL URL, or a store of the program's own. With one, the folder is not used. */
  store?: string | Store | undefined;
}

const STORE_METHODS = ["open", "write", "create", "close"] as const;

/** A store that is yet to be opened. With no location, it is memory. A control plane is the `owner` of its folder. */
export function storeAt({ state, store }: StoreLocation, logger?: Logger, role?: { owner: boolean }): Store {
  if (typeof store === "string") return new PostgresStore(store, { logger });
  if (store !== undefined) {
    const lacking = STORE_METHODS.find((method) => typeof store?.[method] !== "function");
    if (lacking)
      throw new TypeError(`store has no ${lacking}(); give a URL, or an object with ${STORE_METHODS.join(", ")}`);
    return store;
  }
  // It would become a folder with a password in its name.
  if (state?.includes("://")) throw new Error("--state takes a folder; give a database's URL with --store");
  const own = state === undefined ? memoryStore() : folderStore(state, logger, role);
  UNSHARED_STORES.add(own);
  return own;
}
