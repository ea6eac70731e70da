import type { Logger } from "../../xds/logger.ts";
import { folderStore } from "./folder.ts";
import { KubernetesStore } from "./kubernetes.ts";
import { PostgresStore } from "./postgres.ts";
import { memoryStore, UNSHARED_STORES, type Store } from "./store.ts";

export interface StoreLocation {
  /** A folder. */
  state?: string | undefined;
  /** A PostgreSQL URL, `kubernetes`, `kubernetes://<namespace>`, or a store of the program's own. With one, the folder is not used. */
  store?: string | Store | undefined;
  /** How to reach a store in a cluster. */
  kubeconfig?: string | undefined;
}

const STORE_METHODS = ["open", "write", "create", "close"] as const;

export const isInCluster = (store: StoreLocation["store"]): boolean =>
  typeof store === "string" && /^(kubernetes|k8s)\b/i.test(store);

function storeInCluster(
  url: string,
  kubeconfig: string | undefined,
  logger: Logger | undefined,
  isOwner = false,
): Store {
  const [isValid, namespace] = /^kubernetes(?::\/\/([a-z\d-]{1,63})\/?)?$/.exec(url) ?? [];
  if (!isValid) throw new Error("a store in a cluster is written kubernetes, or kubernetes://NAMESPACE");
  // A person's kubeconfig seldom names the control plane's namespace, and a token from a new store there would be of no use.
  return new KubernetesStore({ namespace, kubeconfig, logger, mustExist: !isOwner && namespace === undefined });
}

/** A store that is yet to be opened. With no location, it is memory. A control plane is the `owner` of its folder. */
export function storeAt(
  { state, store, kubeconfig }: StoreLocation,
  logger?: Logger,
  role?: { owner: boolean },
): Store {
  if (typeof store === "string" && isInCluster(store)) return storeInCluster(store, kubeconfig, logger, role?.owner);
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
