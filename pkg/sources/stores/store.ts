import { errorText } from "../../model/diagnostic.ts";
import type { Logger } from "../../xds/logger.ts";

export interface StoreChange {
  readonly key: string;
  /** Plain JSON, or nothing for a deletion. */
  readonly value: unknown;
}

export type StoreListener = (changes: readonly StoreChange[]) => void;

export interface WriteOptions {
  /**
   * The changes were worked out from the records whose keys start with this, as the listener knew them. If another
   * replica has changed one since, nothing is written: the listener is told, and the write rejects with `StaleWriteError`.
   * A store that only one control plane uses can ignore it.
   */
  readonly basedOn?: string;
}

export class StaleWriteError extends Error {
  override readonly name = "StaleWriteError";
}

/**
 * Where the control plane keeps what it must remember: JSON values by key. It reads only through the listener, so what is
 * written must come back there. It opens the store once, and closes it when it closes.
 */
export interface Store {
  /** Gives the listener every record before it resolves, and from then on every change in order, whoever made it. */
  open(listener: StoreListener): Promise<void>;
  /** Resolves once the changes are durable and the listener has had them. Each is atomic; the batch need not be. */
  write(changes: readonly StoreChange[], options?: WriteOptions): Promise<void>;
  /** Writes the value unless the key has one, and returns whichever it then has. Of writers that race, one wins. */
  create(key: string, value: unknown): Promise<unknown>;
  /** Each batch is stored whole or not at all, and reaches a listener in one call. Without this, batches of resources are journaled. */
  readonly atomic?: boolean | undefined;
  /** Why it cannot be reached or kept at present, if it cannot. */
  readonly outage?: string | undefined;
  /** Waits for the writes under way. */
  close(): Promise<void>;
}

/** Of several changes to one key, the last. */
export const lastChanges = (changes: readonly StoreChange[]): StoreChange[] => [
  ...new Map(changes.map((change) => [change.key, change])).values(),
];

/** For changes that nobody here waits on. One that the listener refuses is logged, and does not hold up the rest. */
export function deliver(listener: StoreListener, changes: readonly StoreChange[], logger: Logger): void {
  try {
    if (changes.length > 0) listener(changes);
  } catch (error) {
    if (changes.length > 1) for (const change of changes) deliver(listener, [change], logger);
    else logger.error({ key: changes[0]?.key, reason: errorText(error) }, "ignoring a change in the store");
  }
}

/** Runs actions one at a time, so that a listener hears of changes in the order that they were stored. */
export function turns(): <T>(action: () => Promise<T>) => Promise<T> {
  let queue: Promise<unknown> = Promise.resolve();
  return (action) => {
    const result = queue.then(action);
    queue = result.catch(() => {});
    return result;
  };
}

/** The stores that only one control plane can use at a time. */
export const UNSHARED_STORES = new WeakSet<Store>();

export function memoryStore(initial: readonly StoreChange[] = []): Store {
  const records = new Map(initial.map(({ key, value }) => [key, value]));
  let notify: StoreListener = () => {};
  const write = async (changes: readonly StoreChange[]) => {
    for (const { key, value } of changes) {
      if (value === undefined) records.delete(key);
      else records.set(key, value);
    }
    notify(changes);
  };
  const store: Store = {
    atomic: true,
    write,
    async open(listener) {
      notify = listener;
      listener(Array.from(records, ([key, value]) => ({ key, value })));
    },
    async create(key, value) {
      if (!records.has(key)) await write([{ key, value }]);
      return records.get(key);
    },
    async close() {},
  };
  UNSHARED_STORES.add(store);
  return store;
}
