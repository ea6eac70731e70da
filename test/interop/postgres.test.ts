import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { inspect, promisify } from "node:util";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { PostgresStore, type PostgresOptions } from "../../pkg/sources/stores/postgres.ts";
import { HISTORY } from "../../pkg/sources/stores/postgres-tables.ts";
import { StaleWriteError } from "../../pkg/sources/stores/store.ts";
import { assertStore } from "../../pkg/testing/index.ts";
import { expectReleasedStore, releasedPath } from "../released/stores.ts";
import { folderWith } from "../support/folder.ts";
import { HOST, nextPort } from "../support/network.ts";
import { INSTALLING, packedProject } from "../support/packed.ts";
import { recordingLogger } from "../support/plane.ts";
import { ROOT } from "../support/project.ts";
import { opened, storeContract } from "../support/store-contract.ts";
import { until } from "../support/wait.ts";
import { connected, POSTGRES, relayed, sql, startPostgres, type Postgres } from "./postgres-server.ts";

let postgres: Postgres;

// With no heartbeat to speak of, what arrives has come by notification.
const NO_HEARTBEAT = { heartbeatMs: 3_600_000 };

async function replica(url: string, options: PostgresOptions = NO_HEARTBEAT) {
  const logger = recordingLogger();
  onTestFinished(() => expect(inspect(logger.lines, { depth: 9 })).not.toContain(postgres.password.slice(5)));
  return { logs: logger.lines, ...(await opened(new PostgresStore(url, { logger, ...options }))) };
}

/** It has an encoding that lacks most characters, and an isolation level under which writers that race would fail. */
async function awkwardDatabase() {
  const url = await postgres.database("TEMPLATE template0 ENCODING LATIN1");
  await sql(url, `ALTER DATABASE ${url.split("/").at(-1)} SET default_transaction_isolation = serializable`);
  return () => new PostgresStore(url, NO_HEARTBEAT);
}

POSTGRES.announceIfMissing();

describe.runIf(POSTGRES.available)("PostgreSQL", () => {
  beforeAll(async () => {
    postgres = await startPostgres();
  }, 600_000);
  afterAll(() => postgres?.close());

  test("keeps the rules of a shared store", { timeout: 300_000 }, async () => {
    await expect(assertStore(awkwardDatabase, { shared: true })).resolves.toBeUndefined();
  });

  storeContract(awkwardDatabase);

  test("is the --store of an installed command, with nothing else to install", INSTALLING, async () => {
    const [url, api] = [await postgres.database(), `${HOST}:${nextPort()}`];
    const { meshloom, startMeshloom } = await packedProject({ files: { "mesh.json": { type: "Mesh", name: "kept" } } });
    startMeshloom(`run --store ${url} --xds ${HOST}:0 --api ${api}`);
    await until(async () => (await fetch(`http://${api}/readyz`)).ok, 60_000);
    expect(await meshloom(`apply -f mesh.json --api ${api}`)).toMatchObject({ code: 0 });
    expect([...(await replica(url)).records.keys()]).toContainEqual(expect.stringMatching(/^resources\/Mesh\/.*kept$/));
  });

  test("replicas that start together make the tables once, and a user who may not create any can use them", async () => {
    const url = await postgres.database();
    await Promise.all(Array.from({ length: 12 }, () => replica(url)));
    expect(await sql(url, "SELECT format, revision FROM meshloom_store")).toEqual([{ format: 1, revision: "0" }]);
    await sql(
      url,
      `CREATE ROLE modest LOGIN PASSWORD 'in the query';
       GRANT SELECT, INSERT, UPDATE, DELETE ON meshloom_store, meshloom_records TO modest`,
    );
    const { put, all } = await replica(`${url.replace(/admin:.*@/, "modest@")}?password=in%20the%20query`);
    await put("a", 1);
    expect(all()).toEqual({ a: 1 });
  });

  test("a database of format 1 opens whole", async () => {
    const store = await postgres.database();
    await sql(store, readFileSync(releasedPath("postgres-1", "dump.sql"), "utf8"));
    await expectReleasedStore("postgres-1", { store });
  });

  test("a newer format is refused, at the start and while running", async () => {
    const url = await postgres.database();
    const { put, all } = await replica(url);
    await put("a", 1);
    await sql(url, "UPDATE meshloom_store SET format = 2");
    const refusal = "it has format 2, and this release reads up to 1; upgrade Meshloom";
    await expect(put("a", 2)).rejects.toThrow(refusal);
    await expect(replica(url)).rejects.toThrow(refusal);
    expect([all(), await sql(url, "SELECT value FROM meshloom_records")]).toEqual([{ a: 1 }, [{ value: "1" }]]);
  });

  test("a damaged row is named but not quoted, and a running replica keeps its last good value", async () => {
    const url = await postgres.database();
    const { put, all, logs } = await replica(url);
    await put("a", 1);
    await sql(url, "UPDATE meshloom_records SET value = 'secret', revision = 2");
    await put("b", 2);
    expect(all()).toEqual({ a: 1, b: 2 });
    expect(logs).toMatchObject([{ reason: expect.stringMatching(/^(?!.*secret)the row "a" .* is not JSON/) }]);
    await expect(replica(url)).rejects.toThrow(/^(?!.*secret).*the row "a" of meshloom_records is not JSON/);
  });

  test("no failure to connect shows the password", async () => {
    const url = await postgres.database();
    const closed = await relayed(url);
    closed.cut();
    for (const [wrong, reason] of [
      [url.replace("admin:", "admin:x"), "password authentication failed"],
      [`${url}_missing`, "does not exist"],
      [`${url}?sslmode=verify-full`, "self-signed certificate"],
      [closed.url, "check the URL"],
    ]) {
      const error = inspect(await replica(wrong).catch((thrown) => thrown), { depth: 9 });
      expect(error).toContain("cannot open the store postgres://127.");
      expect(error).toContain(reason);
      expect(error).not.toContain(postgres.password.slice(5));
    }
  });

  test("TLS works with a CA of one's own", async () => {
    const { put, all } = await replica(
      `${await postgres.database()}?sslmode=verify-full&sslrootcert=${postgres.certificate}`,
    );
    await put("a", 1);
    expect(all()).toEqual({ a: 1 });
  });

  test("a URL gets in, with or without TLS, exactly where it does for psql", async () => {
    const [either, tlsOnly, plainOnly] = [
      await postgres.database(),
      await postgres.database(),
      await postgres.database(),
    ];
    await postgres.refuse(`hostnossl ${tlsOnly.split("/").at(-1)}`, `hostssl ${plainOnly.split("/").at(-1)}`);
    const { port, pathname, password } = new URL(either);
    const root = `sslrootcert=${postgres.certificate}`;
    const modes = ["", "sslmode=disable", "sslmode=allow", "sslmode=prefer", "sslmode=require", "sslrootcert=system"];
    const urls = [
      ...[either, tlsOnly, plainOnly].flatMap((url) => modes.map((mode) => `${url}?${mode}`)),
      `${either}?sslmode=verify-ca&${root}`,
      `${either}?target_session_attrs=read-write`,
      `${either}?target_session_attrs=read-write&options=-c%20default_transaction_read_only%3Don`,
      `postgresql://admin:${password}@${pathname}?host=${postgres.socketFolder}&port=${port}&sslmode=require`,
    ];
    const outcomes = new Set<string>();
    for (const [index, url] of urls.entries()) {
      const query = (name: string) =>
        `SELECT ssl::text FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = '${name}'`;
      const named = (name: string) => `${url}${url.endsWith("?") ? "" : "&"}application_name=${name}`;
      const expected = await promisify(execFile)(POSTGRES.path("psql"), [
        "-XAtc",
        query(`psql${index}`),
        named(`psql${index}`),
      ]).then(
        ({ stdout }) => stdout.trim(),
        () => "refused",
      );
      const actual = await replica(named(`store${index}`)).then(
        async () => (await sql(either, query(`store${index}`)))[0].ssl,
        () => "refused",
      );
      expect(actual, `URL ${index}`).toBe(expected);
      outcomes.add(expected);
    }
    expect(outcomes).toEqual(new Set(["true", "false", "refused"]));
  });

  test("a server with no TLS is used unless the URL requires it", async () => {
    const url = await postgres.database();
    const setTls = async (value: string) => {
      await sql(url, `ALTER SYSTEM SET ssl = ${value}`);
      await postgres.crash();
      await postgres.start();
    };
    onTestFinished(() => setTls("on"));
    await setTls("off");
    await (await replica(url)).put("a", 1);
    await expect(replica(`${url}?sslmode=require`)).rejects.toThrow("does not support SSL");
  });

  test("a write that the database refuses does not fail the next", async () => {
    const url = await postgres.database();
    const { put, all } = await replica(url);
    await sql(url, "ALTER TABLE meshloom_records ADD CHECK (key <> 'refused')");
    const [refused] = await Promise.all([put("refused", "secret").catch(inspect), put("next", 1)]);
    expect(refused).toContain("nothing was stored");
    expect(refused).not.toContain("secret");
    expect(all()).toEqual({ next: 1 });
  });

  test("`meshloom token` takes the URL and its password from the environment, and ends by itself", async () => {
    const url = await postgres.database();
    const { records } = await replica(url);
    const env = { MESHLOOM_STORE: url.replace(/admin:.*@/, "admin@"), PGPASSWORD: postgres.password };
    const args = [join(ROOT, "dist/cli/main.js"), "token", "--operator", "ada"];
    await promisify(execFile)(process.execPath, args, { env, cwd: folderWith().dir, timeout: 60_000 });
    await until(() => records.has("TokenKey//signing"));
  });

  test("while cut off a replica keeps what it has and refuses writes, and then hears just what it missed", async () => {
    const url = await postgres.database();
    const link = await relayed(url);
    const [writer, reader] = [await replica(url), await replica(link.url)];
    await reader.store.write(["same", "changed", "deleted"].map((key) => ({ key, value: 1 })));
    link.cut();
    await until(() => expect(reader.store.outage).toContain("cannot use the store postgres://127."));
    await expect(reader.put("refused", 1)).rejects.toThrow(/^cannot write to the store postgres:.*nothing was stored/);
    await writer.put("deleted");
    await writer.put("changed", 2);
    await writer.put("added", 3);
    expect(reader.all()).toEqual({ same: 1, changed: 1, deleted: 1 });
    link.mend();
    await until(() => expect(reader.all()).toEqual({ same: 1, changed: 2, added: 3 }));
    expect(reader.heard.slice(3).map(({ key }) => key)).toEqual(["deleted", "changed", "added"]);
    expect(reader.store.outage).toBeUndefined();
    await writer.put("later", 4);
    await until(() => reader.records.has("later"));
  });

  test("a connection that died in silence is noticed and replaced", async () => {
    const url = await postgres.database();
    const link = await relayed(url);
    const [writer, reader] = [await replica(url), await replica(link.url, { heartbeatMs: 50, timeoutMs: 2000 })];
    await reader.put("deleted", 1);
    link.silence();
    await writer.put("deleted");
    await writer.put("added", 2);
    await until(() => expect(reader.all()).toEqual({ added: 2 }));
    link.silence();
    await reader.store.close();
  });

  test("a replica that goes silent in mid-write holds the others up only for a while", async () => {
    const url = await postgres.database();
    const link = await relayed(url);
    const [other, silent] = [await replica(url), await replica(link.url, { timeoutMs: 2000 })];
    const silenced = link.silenceAt("COMMIT\0");
    const lost = silent.put("lost", 1).catch(String);
    await silenced;
    await other.put("kept", 2);
    expect(await lost).toContain("may or may not be stored");
    await until(() => expect([other.all(), silent.all()]).toEqual([{ kept: 2 }, { kept: 2 }]));
  });

  test("a slow commit is not overtaken, so no reader skips it", async () => {
    const url = await postgres.database();
    const [slow, quick, reader] = await Promise.all([replica(url), replica(url), replica(url)]);
    const gate = await connected(url);
    onTestFinished(() => gate.end());
    await gate.query(`
      SELECT pg_advisory_lock(7);
      CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END';
      CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON meshloom_records INITIALLY DEFERRED
        FOR EACH ROW WHEN (NEW.key = 'slow') EXECUTE FUNCTION hold()`);
    const waiting = (count: number) =>
      until(async () => (await gate.query("SELECT FROM pg_locks WHERE NOT granted")).rowCount === count);
    const first = slow.put("slow", 1);
    await waiting(1);
    const second = quick.put("quick", 2);
    await waiting(2);
    await gate.query("SELECT pg_advisory_unlock(7)");
    await Promise.all([first, second]);
    await until(() => expect(reader.heard.map(({ key }) => key)).toEqual(["slow", "quick"]));
  });

  test("of writes based on the same records one wins, and the loser has heard why", async () => {
    const url = await postgres.database();
    const replicas = await Promise.all([replica(url), replica(url)]);
    const race = (basedOn: string[]) =>
      Promise.all(
        replicas.map(({ store, records }, index) =>
          store.write([{ key: `${basedOn[index]}${index}`, value: 1 }], { basedOn: basedOn[index] }).then(
            () => "written",
            (error) => `${error instanceof StaleWriteError} ${records.size}`,
          ),
        ),
      );
    expect(new Set(await race(["a/", "a/"]))).toEqual(new Set(["written", "true 1"]));
    expect(await race(["b/", "c/"])).toEqual(["written", "written"]);
  });

  test("deletions leave no rows for good, and a reader that is too far behind still learns of them", async () => {
    const url = await postgres.database();
    const { put, all } = await replica(url);
    await put("deleted", 1);
    await put("deleted");
    await put("missed", 1);
    for (let count = 1; count < HISTORY; count++) await put("count", count);
    expect(await sql(url, "SELECT key FROM meshloom_records ORDER BY key")).toEqual([
      { key: "count" },
      { key: "missed" },
    ]);
    await sql(
      url,
      `DELETE FROM meshloom_records WHERE key = 'missed';
       UPDATE meshloom_store SET revision = revision + ${HISTORY + 1};
       NOTIFY meshloom`,
    );
    await until(() => expect(all()).toEqual({ count: HISTORY - 1 }));
  });

  test("a dump can be restored under a running replica, and tables that vanish are not made afresh", async () => {
    const [url, dump] = [await postgres.database(), folderWith().path("dump")];
    const tool = (name: string, ...args: string[]) => promisify(execFile)(POSTGRES.path(name), ["-d", url, ...args]);
    const restore = () => tool("pg_restore", "--clean", "--if-exists", "--single-transaction", dump);
    const { put, all, logs } = await replica(url, { heartbeatMs: 1 });
    await put("a", 1);
    await tool("pg_dump", "--format", "custom", "--table", "meshloom_*", "--file", dump);
    await put("a", 2);
    await put("b", 2);
    await restore();
    await until(() => expect(all()).toEqual({ a: 1 }));

    let isRestoring = true;
    const writing = (async () => {
      for (let count = 0; isRestoring && count < 100_000; count++) await put("c", count);
    })();
    for (let round = 0; round < 10; round++) await restore();
    isRestoring = false;
    await writing;

    await put("c", 3);
    logs.length = 0;
    await sql(url, "DROP TABLE meshloom_records, meshloom_store");
    await until(() => logs.length > 0);
    await expect(put("d", 4)).rejects.toThrow('"meshloom_records" does not exist');
    expect(all()).toEqual({ a: 1, c: 3 });
    await restore();
    await until(() => expect(all()).toEqual({ a: 1 }));
  });

  test("what was acknowledged outlives a crash of a database that is set not to wait for its disk", async () => {
    const url = await postgres.database();
    await sql(url, `ALTER DATABASE ${url.split("/").at(-1)} SET synchronous_commit = off`);
    const { put } = await replica(url);
    for (let count = 1; count <= 20; count++) await put("count", count);
    await postgres.crash();
    await expect(put("refused", 1)).rejects.toThrow("cannot write to the store");
    await postgres.start();
    await until(() => put("later", 1));
    expect((await replica(url)).all()).toEqual({ count: 20, later: 1 });
  });
});
