// A PostgreSQL of the tests' own, on loopback, and a relay to it that can fail.
import { execFile, execFileSync, spawn, type ChildProcess } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { appendFileSync, chownSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import net from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import pg from "pg";
import { onTestFinished } from "vitest";
import { HOST, nextPort } from "../support/network.ts";
import { until } from "../support/wait.ts";
import { condaPrograms } from "./conda.ts";

// Under root it runs as nobody, who may not be able to read root's checkout.
const cache = process.getuid?.() === 0 ? "/var/cache/meshloom-tests" : undefined;
export const POSTGRES = condaPrograms(
  "postgresql",
  ["postgresql"],
  ["initdb", "postgres", "pg_dump", "pg_restore", "psql"],
  cache,
);

export async function connected(url: string) {
  const client = new pg.Client(url);
  client.on("error", () => {});
  await client.connect();
  return client;
}

export async function sql(url: string, text: string) {
  const client = await connected(url);
  return (await client.query(text).finally(() => client.end())).rows;
}

const nobody = (which: string) => Number(execFileSync("id", [which, "nobody"]));

export async function startPostgres() {
  await POSTGRES.install();
  const dir = mkdtempSync(join(tmpdir(), "meshloom-postgres-"));
  // PostgreSQL refuses to run as root.
  const user = process.getuid?.() === 0 ? { uid: nobody("-u"), gid: nobody("-g") } : undefined;
  // The password is this server's alone, so the tests cannot get into any other.
  const [port, password, data] = [nextPort(), `p@ss/${randomUUID()}`, join(dir, "data")];
  writeFileSync(join(dir, "password"), password);
  if (user) for (const path of [dir, join(dir, "password")]) chownSync(path, user.uid, user.gid);
  const init = ["-D", data, ..."-U admin --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync".split(" ")];
  await promisify(execFile)(POSTGRES.path("initdb"), init, { cwd: dir, ...user });
  const certify = `req -x509 -days 1 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:${HOST}`;
  execFileSync("openssl", `${certify} -keyout server.key -out server.crt`.split(" "), {
    cwd: data,
    stdio: "pipe",
    ...user,
  });
  appendFileSync(join(data, "postgresql.conf"), "ssl = on\n");
  const urlOf = (name: string) => `postgres://admin:${encodeURIComponent(password)}@${HOST}:${port}/${name}`;

  let [server, output, databases] = [undefined as ChildProcess | undefined, "", 0];
  async function start() {
    const flags = ["-D", data, "-h", HOST, "-p", String(port), "-k", dir, "-c", "shared_buffers=16MB"];
    server = spawn(POSTGRES.path("postgres"), flags, { cwd: dir, stdio: ["ignore", "ignore", "pipe"], ...user });
    server.stderr!.on("data", (chunk) => (output = (output + String(chunk)).slice(-3000)));
    await until(() => sql(urlOf("postgres"), "SELECT")).catch((error) => {
      throw new Error(`PostgreSQL did not start:\n${output}`, { cause: error });
    });
  }
  /** With no checkpoint, as in a crash, so the next start recovers from the log. */
  async function crash() {
    if (server?.exitCode === null && server.signalCode === null && server.kill("SIGQUIT")) await once(server, "exit");
  }
  async function close() {
    await crash();
    rmSync(dir, { recursive: true, force: true });
  }
  await start().catch(async (error) => {
    await close();
    throw error;
  });

  return {
    start,
    crash,
    close,
    password,
    socketFolder: dir,
    certificate: join(data, "server.crt"),
    /** A new folder that the server may use. */
    folderIn(parent: string) {
      const folder = mkdtempSync(join(parent, "postgres-"));
      if (user) chownSync(folder, user.uid, user.gid);
      return folder;
    },
    /** Each rule is a connection type and a database, as pg_hba.conf has them. */
    async refuse(...rules: string[]) {
      const file = join(data, "pg_hba.conf");
      writeFileSync(file, rules.map((rule) => `${rule} all all reject\n`).join("") + readFileSync(file, "utf8"));
      await crash();
      await start();
    },
    /** The URL of a new, empty database. */
    async database(options = "") {
      const name = `test_${++databases}`;
      await sql(urlOf("postgres"), `CREATE DATABASE ${name} ${options}`);
      return urlOf(name);
    },
  };
}

export type Postgres = Awaited<ReturnType<typeof startPostgres>>;

/** The same database, by way of a relay. */
export async function relayed(url: string) {
  const [target, port] = [new URL(url), nextPort()];
  const links = new Set<{ sockets: net.Socket[]; isSilent: boolean }>();
  let [isDown, trap] = [false, undefined as string | undefined];
  const relay = net.createServer((client) => {
    if (isDown) return void client.destroy();
    const server = net.connect(Number(target.port), target.hostname);
    const link = { sockets: [client, server], isSilent: false };
    links.add(link);
    client.on("data", (chunk) => {
      if (trap !== undefined && chunk.includes(trap)) [link.isSilent, trap] = [true, undefined];
    });
    for (const [from, to] of [link.sockets, link.sockets.toReversed()]) {
      from.setNoDelay().on("error", () => {});
      from.on("data", (chunk) => link.isSilent || to.write(chunk)).on("close", () => link.isSilent || to.destroy());
    }
  });
  await once(relay.listen(port, HOST), "listening");
  function cut() {
    isDown = true;
    for (const { sockets } of links) for (const socket of sockets) socket.destroy();
  }
  onTestFinished(() => {
    cut();
    relay.close();
  });
  return {
    // Unencrypted, so that the relay can read what passes.
    url: `${url.replace(`:${target.port}/`, `:${port}/`)}?sslmode=disable`,
    cut,
    mend: () => void (isDown = false),
    /** The present connections pass nothing more, and neither end is told. */
    silence() {
      for (const link of links) link.isSilent = true;
    },
    /** The same, for the first connection that sends this text. Resolves when one has. */
    silenceAt(text: string) {
      trap = text;
      return until(() => trap === undefined);
    },
  };
}
