// Reads a URL as libpq does, so that the one that works for psql works here, and rewrites it for the driver.
import { errorText } from "../../model/diagnostic.ts";

export interface DatabaseUrl {
  /** The ways to connect, in order. There are two when TLS is optional. */
  readonly connectionStrings: readonly string[];
  /** Whether a session that is read-only by default must be refused. */
  readonly needsReadWrite: boolean;
  /** For messages: the URL without its user, password and parameters. */
  readonly name: string;
  /** What went wrong, without the password. */
  reason(error: unknown): string;
}

// An @ after the host is refused, since it means that a / or ? in the password ended the host early.
const URL_PARTS = /^(postgres(?:ql)?:\/\/)([^/?#]*@)?([^/?#@]*)(?:\/([^?#@]*))?(?:\?([^#@]*))?$/;
const HOST_AND_PORT = /^(\[.*\]|[^:]*)(?::(\d*))?$/;

/** The driver's modes that each `sslmode` stands for. The driver's own `prefer` never goes without TLS. */
const SSL_MODES = new Map([
  ["disable", ["disable"]],
  ["allow", ["disable", "prefer"]],
  ["prefer", ["prefer", "disable"]],
  ["no-verify", ["prefer"]],
  ["require", ["require"]],
  ["verify-ca", ["verify-ca"]],
  ["verify-full", ["verify-full"]],
]);

/** The driver's `ssl` parameter, as an `sslmode`. */
const SSL_FLAGS = new Map([
  ["0", "disable"],
  ["no-verify", "no-verify"],
]);

/** Puts the root certificate into the parameters as the driver needs it, and returns the modes to try. */
function resolveTls(parameters: URLSearchParams): string[] {
  const [flag, root] = [parameters.get("ssl"), parameters.get("sslrootcert") ?? process.env.PGSSLROOTCERT];
  const mode =
    parameters.get("sslmode") ??
    (flag ? (SSL_FLAGS.get(flag) ?? "verify-full") : process.env.PGSSLMODE || (root ? "verify-full" : "prefer"));
  const modes = SSL_MODES.get(mode);
  if (!modes) throw new Error(`the store's sslmode is unknown; write one of ${[...SSL_MODES.keys()].join(", ")}`);
  // Anyone can get a certificate from a public CA, so only the name in it proves anything.
  if (root === "system" && mode !== "verify-full")
    throw new Error("the store's sslrootcert=system needs sslmode=verify-full; write that, or name the CA's file");
  if (root && root !== "system") parameters.set("sslrootcert", root);
  else parameters.delete("sslrootcert");
  return modes;
}

function decoded(text: string): string | undefined {
  try {
    return decodeURIComponent(text);
  } catch {
    return undefined;
  }
}

/** No error quotes the text, since a password could be anywhere in one that is malformed. */
export function databaseUrl(text: string): DatabaseUrl {
  const [, scheme, user = "", server = "", path = "", query] = URL_PARTS.exec(text.replaceAll(" ", "%20")) ?? [];
  const parameters = new URLSearchParams(query);
  if ([server, parameters.get("host"), parameters.get("port")].some((list) => list?.includes(",")))
    throw new Error("the store's URL names several hosts, which is not supported; give one that leads to the primary");
  const [, host, port] = HOST_AND_PORT.exec(server) ?? [];
  if (!scheme || host === undefined || decoded(user + server + path) === undefined)
    throw new Error(
      "the store is not a PostgreSQL URL; write postgres://USER:PASSWORD@HOST:PORT/DATABASE, and percent-encode any @ / ? # or % within a part",
    );
  const session = parameters.get("target_session_attrs") ?? "any";
  if (!["any", "read-write", "primary", "prefer-standby"].includes(session))
    throw new Error("the store must be written to, so write target_session_attrs=read-write, or leave it out");

  // The driver takes no port without a host, and no database from the parameters.
  if (port && !parameters.has("port")) parameters.set("port", port);
  const database = parameters.has("dbname") ? encodeURI(parameters.get("dbname") ?? "") : path;
  parameters.set("uselibpqcompat", "true");
  // As in libpq, a Unix socket is never encrypted.
  const isSocket = (parameters.get("host") || decoded(host) || process.env.PGHOST)?.startsWith("/");
  const password = /:(.*)@/.exec(user)?.[1] ?? "";
  const secrets = [password, decoded(password) ?? "", ...parameters.getAll("password")].filter((each) => each !== "");
  return {
    connectionStrings: (isSocket ? ["disable"] : resolveTls(parameters)).map((mode) => {
      parameters.set("sslmode", mode);
      return `${scheme}${user}${host}/${database}?${parameters.toString()}`;
    }),
    needsReadWrite: session === "read-write",
    name: `${scheme}${server}/${database}`,
    reason(error) {
      // A host with several addresses fails with an error for each, and no message of its own.
      const errors: unknown[] = error instanceof AggregateError ? error.errors : [error];
      return secrets.reduce((rest, secret) => rest.replaceAll(secret, "***"), errors.map(errorText).join(", "));
    },
  };
}
