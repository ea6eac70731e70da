export interface StoreChange {
  readonly key: string;
  /** Plain JSON, or nothing for a deletion. */
  readonly value: unknown;
}

/** Where the control plane keeps what it must remember. What is written comes back through the listener, and so into the snapshot. */
export interface Store {
  /** Gives the listener every record, and from then on every change, whoever made it. */
  open(listener: (changes: readonly StoreChange[]) => void): Promise<void>;
  /** Resolves once the changes are durable and the listener has had them. Each is atomic; the batch need not be. */
  write(changes: readonly StoreChange[]): Promise<void>;
  /** Writes the value unless the key has one, and returns whichever it then has. Of writers that race, one wins. */
  create(key: string, value: unknown): Promise<unknown>;
  close(): Promise<void>;
}

export function memoryStore(initial: readonly StoreChange[] = []): Store {
  const records = new Map(initial.map(({ key, value }) => [key, value]));
  let notify: (changes: readonly StoreChange[]) => void = () => {};
  const write = async (changes: readonly StoreChange[]) => {
    for (const { key, value } of changes) {
      if (value === undefined) records.delete(key);
      else records.set(key, value);
    }
    notify(changes);
  };
  return {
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
}
