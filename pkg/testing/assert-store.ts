import { errorText } from "../model/diagnostic.ts";
import type { Store } from "../sources/stores/store.ts";
import { RULES, SHARED_RULES, type Opened, type Place } from "./store-rules.ts";

export interface AssertStoreOptions {
  /** Several control planes may use the store at once, so it must tell each of the others' writes, and honour `basedOn`. */
  shared?: boolean | undefined;
  /** How long each rule may take. By default 30,000. */
  timeoutMs?: number | undefined;
}

const POLL_MS = 10;

/** A place where a rule opens stores, with a deadline, since a broken store may never answer. */
class TimedPlace implements Place {
  readonly shared: boolean;
  readonly #newStore: () => Store | Promise<Store>;
  readonly #unclosed = new Set<Store>();
  #isOver = false;
  /** Why the check that is being repeated failed last time. */
  #waitingFor: unknown;

  constructor(newStore: () => Store | Promise<Store>, shared: boolean) {
    this.#newStore = newStore;
    this.shared = shared;
  }

  open(refusing?: string): Promise<Opened> {
    const opening = this.#open(refusing);
    // A rule may fail before it has awaited this, which must not end the process.
    opening.catch(() => {});
    return opening;
  }

  async #open(refusing: string | undefined): Promise<Opened> {
    const store = await this.#newStore();
    if (this.#isOver) throw new Error("the rule has ended");
    // The control plane closes a store once, so a second call is no part of the contract.
    const close = async () => (this.#unclosed.delete(store) ? store.close() : undefined);
    const opened: Opened = { store, close, records: new Map(), calls: [] };
    this.#unclosed.add(store);
    await store.open((changes) => {
      if (changes.some(({ key }) => key === refusing)) throw new Error(`the record ${refusing} is refused`);
      opened.calls.push([...changes]);
      for (const { key, value } of changes) {
        if (value === undefined) opened.records.delete(key);
        else opened.records.set(key, value);
      }
    });
    return opened;
  }

  async eventually(check: () => unknown): Promise<void> {
    while (!this.#isOver) {
      try {
        await check();
        this.#waitingFor = undefined;
        return;
      } catch (error) {
        this.#waitingFor = error;
        await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      }
    }
    throw this.#waitingFor;
  }

  async run(rule: (place: Place) => Promise<void>, timeoutMs: number): Promise<void> {
    const inTime = (work: Promise<unknown>) =>
      new Promise((resolve, reject) => {
        const reason = () => (this.#waitingFor ? errorText(this.#waitingFor) : "a call has not returned");
        const timer = setTimeout(() => reject(new Error(`after ${timeoutMs} ms, ${reason()}`)), timeoutMs);
        work.finally(() => clearTimeout(timer)).then(resolve, reject);
      });
    const outcomes = await Promise.allSettled([inTime(rule(this))]);
    this.#isOver = true;
    outcomes.push(...(await Promise.allSettled(Array.from(this.#unclosed, async (store) => inTime(store.close())))));
    for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
  }
}

/**
 * Rejects with an `AggregateError` that names each rule of `Store` which a store breaks. For each rule, `newPlace` makes
 * somewhere empty, such as a folder or a table, and returns a function that makes an unopened store there.
 * It closes the stores, but leaves their places for you to delete. It writes keys of 1,000 characters, any JSON value, a
 * value of 2 MB and 1,100 records, and expects `open` to reject if the listener throws.
 *
 * ```ts
 * await assertStore(async () => {
 *   const folder = await mkdtemp(join(tmpdir(), "store-"));
 *   return () => fileStore(folder);
 * });
 * ```
 */
export async function assertStore(
  newPlace: () => (() => Store | Promise<Store>) | Promise<() => Store | Promise<Store>>,
  { shared = false, timeoutMs = 30_000 }: AssertStoreOptions = {},
): Promise<void> {
  const faults: Error[] = [];
  for (const [name, rule] of Object.entries({ ...RULES, ...(shared && SHARED_RULES) })) {
    const newStore = typeof newPlace === "function" && (await newPlace());
    if (typeof newStore !== "function")
      throw new TypeError(
        "assertStore takes a function that makes an empty place, and returns one that makes a store there",
      );
    await new TimedPlace(newStore, shared).run(rule, timeoutMs).catch((error: unknown) => {
      faults.push(new Error(`${name}: ${errorText(error)}`, { cause: error }));
    });
  }
  if (faults.length > 0)
    throw new AggregateError(faults, ["the store breaks these rules:", ...faults.map(errorText)].join("\n- "));
}
