// Records about proxies. Unlike others they take effect before they are stored: a proxy says it all again when it
// reconnects, so little is lost in a crash, and instances can come and go while the database is away.
import { isDeepStrictEqual } from "node:util";
import type { Store, StoreChange } from "../../sources/stores/store.ts";
import type { Logger } from "../../xds/logger.ts";
import { Writer } from "../writer.ts";

const PREFIX = /^(Registration|Health|Presence|RollCall)\//;

export class ProxyRecords {
  readonly writer: Writer;
  /** Each is told the key of a record that has changed, here or on another replica. */
  readonly listeners: ((key: string) => void)[] = [];
  /** When a write last failed, by `performance.now()`. */
  failedAt = -Infinity;
  readonly #store: Store;
  readonly #stored = new Map<string, unknown>();
  readonly #unwritten = new Map<string, StoreChange & { notBefore: number }>();
  #timer: NodeJS.Timeout | undefined;
  #dueAt = Infinity;

  constructor(store: Store, logger: Logger) {
    this.#store = store;
    this.writer = new Writer(
      () => this.#write(),
      "other replicas, and this one after a restart, do not learn of proxies that come and go",
      (err) => {
        this.failedAt = performance.now();
        logger.error({ err }, "cannot record proxies' registrations and health; trying again");
      },
    );
  }

  get(key: string): unknown {
    return this.#unwritten.has(key) ? this.#unwritten.get(key)?.value : this.#stored.get(key);
  }

  isStored(key: string): boolean {
    return !this.#unwritten.has(key);
  }

  /** No value deletes it. Whatever else is set within `waitMs` goes in the same write. */
  set(key: string, value: unknown, waitMs = 20): void {
    if (this.writer.closed || isDeepStrictEqual(value, this.get(key))) return;
    const notBefore = performance.now() + waitMs;
    this.#unwritten.set(key, { key, value, notBefore });
    this.#writeAt(notBefore);
    this.#announce(key);
  }

  take(changes: readonly StoreChange[]): void {
    for (const { key, value } of changes.filter((change) => PREFIX.test(change.key))) {
      const before = this.get(key);
      if (value === undefined) this.#stored.delete(key);
      else this.#stored.set(key, value);
      if (!isDeepStrictEqual(before, this.get(key))) this.#announce(key);
    }
  }

  close(): Promise<void> {
    clearTimeout(this.#timer);
    for (const change of this.#unwritten.values()) change.notBefore = 0;
    void this.writer.schedule();
    return this.writer.close();
  }

  #announce(key: string): void {
    for (const listener of this.listeners) listener(key);
  }

  #writeAt(time: number): void {
    if (time >= this.#dueAt || this.writer.closed) return;
    clearTimeout(this.#timer);
    this.#dueAt = time;
    this.#timer = setTimeout(() => void this.writer.schedule(), time - performance.now() + 1).unref();
  }

  async #write(): Promise<void> {
    const [now, waiting] = [performance.now(), [...this.#unwritten.values()]];
    const batch = waiting.filter(({ notBefore }) => notBefore <= now);
    if (batch.length > 0) await this.#store.write(batch.map(({ key, value }) => ({ key, value })));
    for (const change of batch) {
      if (this.#unwritten.get(change.key) !== change) continue;
      this.#unwritten.delete(change.key);
      // Another replica may have written it since, and whoever waits for it to be stored must hear either way.
      this.#announce(change.key);
    }
    this.#dueAt = Infinity;
    this.#writeAt([...this.#unwritten.values()].reduce((first, { notBefore }) => Math.min(first, notBefore), Infinity));
  }
}
