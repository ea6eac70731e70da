// The tables, and every statement on them. Keys and values reach the database only as parameters.
// Each transaction names meshloom_records first, which is the order that pg_restore locks in; otherwise the two deadlock.
import type { Client } from "pg";
import type { StoreChange } from "./store.ts";

/** Raise it, with a migration, when the tables or a record's meaning change. */
const POSTGRES_FORMAT = 1;

/** For how many revisions a deletion leaves a row. A reader that is further behind reads everything. */
export const HISTORY = 1000;

/** What the database holds is at fault, so the message needs no advice on reaching it. */
export class ContentError extends Error {}

/** How far a reader has read. `table` changes when the tables are restored from a dump. */
export interface Position {
  readonly table: number;
  readonly revision: number;
}

/** A record as it is stored. A deletion has no value. */
export interface Row {
  readonly key: string;
  readonly value: string | null;
}

export interface Reading {
  readonly position: Position;
  /** Whether these are all the records, rather than those that changed. */
  readonly isWhole: boolean;
  readonly rows: readonly Row[];
}

/** JSON in ASCII fits `text` in any encoding. `jsonb` refuses NUL and lone surrogates, and reorders keys. */
const encoded = (value: unknown) =>
  JSON.stringify(value).replaceAll(
    /[\u007f-\uffff]/g,
    (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
const encodedKey = (key: string) => encoded(key).slice(1, -1);

export function decoded({ key, value }: Row): StoreChange {
  try {
    return { key: String(JSON.parse(`"${key}"`)), value: value === null ? undefined : JSON.parse(value) };
  } catch {
    // The parser's message would quote the value, which may hold a key.
    throw new ContentError(
      `the row ${JSON.stringify(key)} of meshloom_records is not JSON; restore it from a backup, or delete it to forget what it held`,
    );
  }
}

// The limits end the transaction of a replica that froze or was cut off, which would block every other's writes.
const BEGIN = `
  BEGIN ISOLATION LEVEL READ COMMITTED;
  SET LOCAL idle_in_transaction_session_timeout = '5s';
  SET LOCAL lock_timeout = '8s';
  SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'`;

/** After a failure the connection must be rolled back or dropped. */
export async function transaction<T>(client: Client, action: () => Promise<T>): Promise<T> {
  await client.query(BEGIN);
  const result = await action();
  await client.query("COMMIT");
  return result;
}

export const rollBack = (client: Client): Promise<unknown> => client.query("ROLLBACK");

export function makeTables(client: Client): Promise<void> {
  return transaction(client, async () => {
    // IF NOT EXISTS fails when replicas race, and needs the right to create even when there is nothing to do.
    await client.query("SELECT pg_advisory_xact_lock(hashtext('meshloom'))");
    const { rowCount } = await client.query(
      "SELECT FROM pg_tables WHERE tablename = 'meshloom_store' AND schemaname = ANY (current_schemas(false))",
    );
    if (rowCount !== 0) return;
    await client.query(`
      CREATE TABLE meshloom_store (
        id boolean PRIMARY KEY DEFAULT true CHECK (id),
        format integer NOT NULL,
        revision bigint NOT NULL
      );
      INSERT INTO meshloom_store (format, revision) VALUES (${POSTGRES_FORMAT}, 0);
      CREATE TABLE meshloom_records (key text COLLATE "C" PRIMARY KEY, value text, revision bigint NOT NULL);
      CREATE INDEX ON meshloom_records (revision)`);
  });
}

export const listen = (client: Client): Promise<unknown> => client.query("LISTEN meshloom");

export async function checkReadWrite(client: Client): Promise<void> {
  const { rowCount } = await client.query("SELECT WHERE current_setting('transaction_read_only') = 'off'");
  if (rowCount === 0) throw new Error("the session is read-only, and the URL has target_session_attrs=read-write");
}

function checkFormat(format: number | undefined): void {
  if (format === undefined) throw new ContentError("meshloom_store is empty; restore the database from a backup");
  if (format > POSTGRES_FORMAT)
    throw new ContentError(
      `it has format ${format}, and this release reads up to ${POSTGRES_FORMAT}; upgrade Meshloom, or use another database`,
    );
}

/**
 * Checks the format. With `lock`, it also keeps other writers out until the transaction ends: so revisions commit in
 * order, and a reader that has seen one has missed none before it.
 */
export async function head(client: Client, lock = false): Promise<Position> {
  const { rows } = await client.query<{ format: number; revision: string; tableoid: number }>(
    `WITH first AS (SELECT FROM meshloom_records) SELECT *, tableoid FROM meshloom_store ${lock ? "FOR UPDATE" : ""}`,
  );
  checkFormat(rows[0]?.format);
  return { table: Number(rows[0]?.tableoid), revision: Number(rows[0]?.revision) };
}

const follows = (now: Position, since: Position) =>
  now.table === since.table && now.revision >= since.revision && now.revision - since.revision <= HISTORY;

/** What has changed since the position, oldest first, or else everything. */
export async function changesSince(client: Client, since: Position | undefined): Promise<Reading> {
  // One statement, so that the position and the rows are of one moment.
  const { rows } = await client.query<{ format: number; head: string; tableoid: number } & (Row | { key: null })>(
    `SELECT s.format, s.revision AS head, s.tableoid, r.key, r.value
     FROM meshloom_records r RIGHT JOIN meshloom_store s ON r.revision > $1
     ORDER BY r.revision, r.key`,
    [since?.revision ?? -1],
  );
  checkFormat(rows[0]?.format);
  const position = { table: Number(rows[0]?.tableoid), revision: Number(rows[0]?.head) };
  if (since && !follows(position, since)) return changesSince(client, undefined);
  return { position, isWhole: !since, rows: rows.filter((row) => row.key !== null) };
}

export async function hasChanged(client: Client, prefix: string, since: Position, now: Position): Promise<boolean> {
  if (!follows(now, since)) return true;
  const { rowCount } = await client.query(
    "SELECT FROM meshloom_records WHERE revision > $1 AND starts_with(key, $2) LIMIT 1",
    [since.revision, encodedKey(prefix)],
  );
  return rowCount !== 0;
}

export async function storedRow(client: Client, key: string): Promise<Row | undefined> {
  const { rows } = await client.query<Row>(
    "SELECT key, value FROM meshloom_records WHERE key = $1 AND value IS NOT NULL",
    [encodedKey(key)],
  );
  return rows[0];
}

/** Stores the next revision. The caller holds the lock, and gives each key once. */
export async function append(client: Client, now: Position, changes: readonly StoreChange[]): Promise<void> {
  const revision = now.revision + 1;
  await client.query("DELETE FROM meshloom_records WHERE revision = $1 AND value IS NULL", [revision - HISTORY]);
  await client.query(
    `WITH written AS (
       INSERT INTO meshloom_records (key, value, revision) SELECT *, $1::bigint FROM unnest($2::text[], $3::text[])
       ON CONFLICT (key) DO UPDATE SET value = excluded.value, revision = excluded.revision
     )
     UPDATE meshloom_store SET revision = $1 RETURNING pg_notify('meshloom', '')`,
    [
      revision,
      changes.map(({ key }) => encodedKey(key)),
      changes.map(({ value }) => (value === undefined ? null : encoded(value))),
    ],
  );
}
