// Makes a batch of resources all or nothing, in a store where only single records are. The batch is first stored as one
// record, the journal, and counts from that moment. Then its records are written, and the journal is deleted. Readers lay
// the journal over the records, so a crash needs no recovery, and the next write finishes what is left.
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { lastChanges, StaleWriteError, type Store, type StoreChange } from "../sources/stores/store.ts";

export const RESOURCES = "resources/";
const JOURNAL = "resources.journal";
/** It covers the resources and the journal, so that no replica writes on the strength of an outdated view of either. */
const BASED_ON = { basedOn: "resources" };
const NO_JOURNAL = { key: JOURNAL, value: undefined };

const journalRecord = z.array(z.object({ key: z.string().startsWith(RESOURCES), value: z.unknown().optional() }));

function journalChanges(record: unknown): Map<string, unknown> {
  const { data } = journalRecord.safeParse(record ?? []);
  if (!data) throw new Error(`the stored record ${JOURNAL} is damaged; restore the store from a backup`);
  return new Map(data.map(({ key, value }) => [key, value]));
}

const listed = (changes: ReadonlyMap<string, unknown>) => Array.from(changes, ([key, value]) => ({ key, value }));

export class Journal {
  readonly #store: Store;
  readonly #failed: (error: unknown) => void;
  readonly #records = new Map<string, unknown>();
  #pending = new Map<string, unknown>();

  constructor(store: Store, failed: (error: unknown) => void) {
    this.#store = store;
    this.#failed = failed;
  }

  /** Takes the store's changes, and returns what they do to the resources. */
  take(changes: readonly StoreChange[]): StoreChange[] {
    const journal = changes.findLast(({ key }) => key === JOURNAL);
    const pending = journal ? journalChanges(journal.value) : this.#pending;
    const records = changes.filter(({ key }) => key.startsWith(RESOURCES));
    const keys = [...records.map(({ key }) => key), ...(journal ? [...this.#pending.keys(), ...pending.keys()] : [])];
    const before = new Map(keys.map((key) => [key, this.#valueOf(key)]));
    this.#pending = pending;
    for (const { key, value } of records) {
      if (value === undefined) this.#records.delete(key);
      else this.#records.set(key, value);
    }
    return [...before].flatMap(([key, earlier]) => {
      const value = this.#valueOf(key);
      return isDeepStrictEqual(earlier, value) ? [] : { key, value };
    });
  }

  /** One call at a time. Rejects with `StaleWriteError`, having changed nothing, if another replica got in first. */
  async write(changes: readonly StoreChange[]): Promise<void> {
    const isUnfinished = this.#pending.size > 0;
    const batch: StoreChange[] = JSON.parse(JSON.stringify(lastChanges([...listed(this.#pending), ...changes])));
    if (!isUnfinished && (this.#store.atomic || batch.length <= 1)) return this.#store.write(batch, BASED_ON);
    await this.#store.write([{ key: JOURNAL, value: batch }], BASED_ON);
    await this.#finish().catch((error: unknown) => {
      if (!(error instanceof StaleWriteError)) this.#failed(error);
    });
  }

  async #finish(): Promise<void> {
    const pending = this.#pending;
    await this.#store.write(listed(pending), BASED_ON);
    // Otherwise another replica has added to the journal, and is finishing it.
    if (pending === this.#pending) await this.#store.write([NO_JOURNAL], BASED_ON);
  }

  #valueOf(key: string): unknown {
    return (this.#pending.has(key) ? this.#pending : this.#records).get(key);
  }
}
