import type { Client } from "pg";
import { contentHash } from "../../envoy/resource.ts";
import { silentLogger, type Logger } from "../../xds/logger.ts";
import * as tables from "./postgres-tables.ts";
import { databaseUrl, type DatabaseUrl } from "./postgres-url.ts";
import {
  deliver,
  lastChanges,
  StaleWriteError,
  turns,
  type Store,
  type StoreChange,
  type StoreListener,
  type WriteOptions,
} from "./store.ts";

export interface PostgresOptions {
  logger?: Logger | undefined;
  /** How often to ask for changes unprompted, which is how a connection that died in silence is found. */
  heartbeatMs?: number;
  /** How long the database has to answer. */
  timeoutMs?: number;
}

const FIRST_RETRY_MS = 100;
const LONGEST_RETRY_MS = 2000;

/** Records in PostgreSQL, for replicas to share. One connection listens, reads and writes, a turn at a time. */
export class PostgresStore implements Store {
  readonly atomic = true;
  readonly #url: DatabaseUrl;
  readonly #logger: Logger;
  readonly #heartbeatMs: number;
  readonly #timeoutMs: number;
  readonly #inTurn = turns();
  /** The hash of each record that the listener has, by its stored key. */
  readonly #known = new Map<string, string>();
  #listener: StoreListener = () => {};
  /** Replaced whenever everything is read, which outdates what was decided before. */
  #read: { position: tables.Position } | undefined;
  #client: Client | undefined;
  /** Why there is no connection. */
  #fault = "it has not been opened";
  #connecting: Client | undefined;
  /** The next heartbeat, or the next attempt to connect. */
  #timer: NodeJS.Timeout | undefined;
  #isReadDue = false;
  #closed = false;

  constructor(url: string, { logger = silentLogger, heartbeatMs = 5000, timeoutMs = 10_000 }: PostgresOptions = {}) {
    this.#url = databaseUrl(url);
    this.#logger = logger;
    this.#heartbeatMs = heartbeatMs;
    this.#timeoutMs = timeoutMs;
  }

  get outage(): string | undefined {
    return this.#client ? undefined : `cannot use the store ${this.#url.name}: ${this.#fault}`;
  }

  async open(listener: StoreListener): Promise<void> {
    this.#listener = listener;
    const failure = await this.#connect();
    if (!failure) return;
    const advice = failure.isContent ? "" : "; check the URL, and that the database is running and lets this user in";
    throw new Error(`cannot open the store ${this.#url.name}: ${failure.reason}${advice}`);
  }

  async write(changes: readonly StoreChange[], { basedOn }: WriteOptions = {}): Promise<void> {
    const [read, seen] = [this.#read, this.#read?.position];
    const isWritten = await this.#locked(async (client, head) => {
      if (
        basedOn !== undefined &&
        (!seen || read !== this.#read || (await tables.hasChanged(client, basedOn, seen, head)))
      )
        return false;
      await tables.append(client, head, lastChanges(changes));
      return true;
    });
    if (!isWritten) throw new StaleWriteError(`another replica changed ${basedOn} first`);
  }

  async create(key: string, value: unknown): Promise<unknown> {
    const winner = await this.#locked(async (client, head) => {
      const row = await tables.storedRow(client, key);
      if (!row) await tables.append(client, head, [{ key, value }]);
      return row;
    });
    return winner ? tables.decoded(winner).value : value;
  }

  close(): Promise<void> {
    this.#closed = true;
    clearTimeout(this.#timer);
    this.#connecting?.connection.stream.destroy();
    return this.#inTurn(async () => {
      const client = this.#client;
      this.#client = undefined;
      if (client) hangUp(client);
    });
  }

  /** Returns why it failed, if it did. The driver's error is not passed on, since it may hold the URL. */
  async #connect(): Promise<{ reason: string; isContent: boolean } | undefined> {
    const isFirst = !this.#read;
    try {
      const client = await this.#logIn();
      if (this.#url.needsReadWrite) await tables.checkReadWrite(client);
      // Tables that vanish later are not made again: empty ones would take everything from the proxies.
      if (isFirst) await tables.makeTables(client);
      await tables.head(client);
      await tables.listen(client);
      // All of it, since after a failover or a restore the same revision may stand for other records.
      const reading = await tables.changesSince(client, undefined);
      if (this.#closed) throw new Error("the store is closed");
      this.#take(reading, isFirst);
      this.#client = client;
      // A notification may have come in the meantime.
      this.#catchUp();
      return undefined;
    } catch (error) {
      if (this.#connecting) hangUp(this.#connecting);
      return { reason: this.#url.reason(error), isContent: error instanceof tables.ContentError };
    } finally {
      this.#connecting = undefined;
    }
  }

  async #logIn(): Promise<Client> {
    const { default: pg } = await import("pg");
    const refusals: unknown[] = [];
    for (const connectionString of this.#url.connectionStrings) {
      if (this.#closed) throw new Error("the store is closed");
      const client = (this.#connecting = new pg.Client({
        connectionString,
        fallback_application_name: "meshloom",
        connectionTimeoutMillis: this.#timeoutMs,
        query_timeout: this.#timeoutMs,
      }));
      client.on("error", (error) => this.#drop(client, error)).on("notification", () => this.#catchUp());
      try {
        await client.connect();
        return client;
      } catch (error) {
        if (!mayBeAboutTls(error)) throw error;
        refusals.push(error);
        hangUp(client);
      }
    }
    throw new AggregateError(refusals);
  }

  #drop(client: Client, error: unknown): void {
    if (client !== this.#client) return;
    this.#client = undefined;
    hangUp(client);
    this.#report(this.#url.reason(error));
    this.#reconnect(0);
  }

  #report(reason: string): void {
    this.#fault = reason;
    this.#logger.error(
      { store: this.#url.name, reason },
      "cannot use the store; serving what it last held, and trying again",
    );
  }

  #reconnect(delay: number): void {
    this.#after(delay * (0.5 + Math.random() / 2), async () => {
      const failure = await this.#connect();
      if (this.#closed) return;
      if (!failure) return this.#logger.info({ store: this.#url.name }, "connected to the store again");
      if (failure.reason !== this.#fault) this.#report(failure.reason);
      this.#reconnect(Math.min(Math.max(delay * 2, FIRST_RETRY_MS), LONGEST_RETRY_MS));
    });
  }

  #after(delay: number, action: () => unknown): void {
    clearTimeout(this.#timer);
    if (!this.#closed) this.#timer = setTimeout(action, delay);
  }

  /** Notifications carry nothing and only prompt a read, so one that is lost or repeated does no harm. */
  #catchUp(): void {
    if (this.#isReadDue) return;
    this.#isReadDue = true;
    void this.#inTurn(async () => {
      this.#isReadDue = false;
      const client = this.#client;
      if (!client || this.#closed) return;
      try {
        const reading = await tables.changesSince(client, this.#read?.position);
        if (client !== this.#client) return;
        this.#after(this.#heartbeatMs, () => this.#catchUp());
        this.#take(reading);
      } catch (error) {
        this.#drop(client, error);
      }
    });
  }

  /** Runs the action while no other replica can write, and then tells the listener of everything up to its end. */
  async #locked<T>(action: (client: Client, head: tables.Position) => Promise<T>): Promise<T> {
    if (this.#closed) throw new Error("the store is closed");
    const failure = (reason: string, outcome: string) =>
      new Error(
        `cannot write to the store ${this.#url.name}: ${reason}; ${outcome}, so try again once the database is well`,
      );
    return this.#inTurn(async () => {
      const client = this.#client;
      if (!client) throw failure(this.#fault, "nothing was stored");
      let outcome = "nothing was stored";
      try {
        const [result, reading] = await tables.transaction(client, async () => {
          const done = await action(client, await tables.head(client, true));
          const changes = await tables.changesSince(client, this.#read?.position);
          outcome = "the change may or may not be stored";
          return [done, changes] as const;
        });
        this.#take(reading);
        return result;
      } catch (error) {
        // A refusal, as on a full disk, leaves the connection sound.
        if (error instanceof Error && "severity" in error && error.severity === "ERROR")
          await tables.rollBack(client).catch(() => this.#drop(client, error));
        else this.#drop(client, error);
        // With no cause, since the driver's error may quote a record.
        throw failure(this.#url.reason(error), outcome);
      }
    });
  }

  /** At the start a damaged record is an error. Later it is logged, and its last good value stays. */
  #take({ position, isWhole, rows }: tables.Reading, isFirst = false): void {
    if (isWhole || !this.#read) this.#read = { position };
    else this.#read.position = position;
    const present = new Set(rows.map(({ key }) => key));
    const gone = isWhole ? [...this.#known.keys()].filter((key) => !present.has(key)) : [];
    const changes: StoreChange[] = [];
    for (const row of [...gone.map((key) => ({ key, value: null })), ...rows]) {
      const hash = row.value === null ? undefined : contentHash(row.value);
      if (hash === this.#known.get(row.key)) continue;
      if (hash === undefined) this.#known.delete(row.key);
      else this.#known.set(row.key, hash);
      try {
        changes.push(tables.decoded(row));
      } catch (error) {
        if (isFirst) throw error;
        this.#logger.error({ reason: this.#url.reason(error) }, "ignoring a change in the store");
      }
    }
    if (!isFirst) return deliver(this.#listener, changes, this.#logger);
    try {
      this.#listener(changes);
    } catch (error) {
      throw new tables.ContentError(this.#url.reason(error));
    }
  }
}

/** The server has no TLS, or its pg_hba.conf has no entry for this user with, or without, it. */
const mayBeAboutTls = (error: unknown) =>
  error instanceof Error &&
  (error.message === "The server does not support SSL connections" || ("code" in error && error.code === "28000"));

/** Says goodbye without waiting for an answer, which a dead connection would never give. */
function hangUp(client: Client): void {
  client.end().catch(() => {});
  client.connection.stream.destroy();
}
