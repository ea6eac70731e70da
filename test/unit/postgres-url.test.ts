import pg from "pg";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { databaseUrl } from "../../pkg/sources/stores/postgres-url.ts";

beforeEach(() => {
  for (const name of ["PGHOST", "PGPORT", "PGSSLMODE", "PGSSLROOTCERT"]) vi.stubEnv(name, undefined);
});
afterEach(() => void vi.unstubAllEnvs());

/** What the driver makes of each way to connect. Nothing is connected to. */
const clients = (url: string) => databaseUrl(url).connectionStrings.map((each) => new pg.Client(each));

function security({ ssl }: any) {
  if (!ssl) return "plaintext";
  if (ssl.rejectUnauthorized === false) return "encrypted";
  return `${ssl.checkServerIdentity ? "chain" : "chain and name"} by ${ssl.ca ? "file" : "roots"}`;
}

const ROOT_FILE = `sslrootcert=${encodeURIComponent(import.meta.filename)}`;

test.for([
  ["", "encrypted, plaintext"],
  ["sslmode=disable", "plaintext"],
  ["sslmode=allow", "plaintext, encrypted"],
  ["sslmode=prefer", "encrypted, plaintext"],
  ["sslmode=require", "encrypted"],
  ["sslmode=no-verify", "encrypted"],
  ["sslmode=require&uselibpqcompat=true", "encrypted"],
  [`sslmode=require&${ROOT_FILE}`, "chain by file"],
  [`sslmode=verify-ca&${ROOT_FILE}`, "chain by file"],
  [`sslmode=verify-full&${ROOT_FILE}`, "chain and name by file"],
  [ROOT_FILE, "chain and name by file"],
  ["sslmode=verify-full", "chain and name by roots"],
  ["sslrootcert=system", "chain and name by roots"],
  ["ssl=true", "chain and name by roots"],
  ["ssl=0", "plaintext"],
  ["sslmode=verify-full&host=/run/db", "plaintext"],
])("?%s is %s", ([query, expected]) => {
  expect(clients(`postgres://db.test/mesh?${query}`).map(security).join(", ")).toBe(expected);
});

test("libpq's variables fill in what the URL leaves out", () => {
  vi.stubEnv("PGSSLMODE", "verify-ca");
  vi.stubEnv("PGSSLROOTCERT", import.meta.filename);
  expect(clients("postgres://db.test/mesh").map(security)).toEqual(["chain by file"]);
  expect(clients("postgres://db.test/mesh?sslmode=disable").map(security)).toEqual(["plaintext"]);
});

test.for([
  ["postgresql://ada@/mesh?host=/run/db", { user: "ada", host: "/run/db", database: "mesh" }],
  ["postgresql://ada@:6000/mesh?host=/run/db", { host: "/run/db", port: 6000 }],
  ["postgresql://ada@?host=/run/db&dbname=mesh", { user: "ada", host: "/run/db", database: "mesh" }],
  ["postgres://%2Frun%2Fdb/mesh", { host: "/run/db", database: "mesh" }],
  ["postgres://[::1]:6000/mesh?target_session_attrs=primary", { host: "::1", port: 6000 }],
  ["postgres://ada:a b,c%2F@db.test:6000/mesh?port=7000", { password: "a b,c/", host: "db.test", port: 7000 }],
] as const)("%s is understood", ([url, expected]) => {
  const [{ user, password, host, port, database }] = clients(url);
  expect({ user, password, host, port, database }).toMatchObject(expected);
});

test.for([
  ["one:5432,two:5432/mesh", "several hosts"],
  ["one,two/mesh", "several hosts"],
  ["/mesh?host=one,two", "several hosts"],
  ["one/mesh?target_session_attrs=standby", "target_session_attrs=read-write"],
  ["one/mesh?sslmode=verify_full", "sslmode is unknown"],
  ["one/mesh?sslmode=require&sslrootcert=system", "needs sslmode=verify-full"],
  ["one:port/mesh", "not a PostgreSQL URL"],
])("%s is refused, without the password", ([rest, advice]) => {
  expect(() => databaseUrl(`postgres://ada:swordfish@${rest}`)).toThrow(new RegExp(`^(?!.*swordfish).*${advice}`));
});
