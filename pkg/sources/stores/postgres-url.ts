import { errorText } from "../../model/diagnostic.ts";

export interface DatabaseUrl {
  readonly connectionString: string;
  /** For messages: the URL without its user, password and parameters. */
  readonly name: string;
  /** What went wrong, without the password. */
  reason(error: unknown): string;
}

/** No error quotes the text, since a password could be anywhere in one that is malformed. */
export function databaseUrl(text: string): DatabaseUrl {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  let password: string | undefined;
  try {
    password = url && decodeURIComponent(url.password);
  } catch {
    // A stray %, which the error below covers.
  }
  // An @ after the host means that a / or ? in the password ended the host early.
  if (
    !url ||
    password === undefined ||
    !/^postgres(ql)?:\/\//.test(text) ||
    /[@#]/.test(url.pathname + url.search + url.hash)
  )
    throw new Error(
      "the store is not a PostgreSQL URL; write postgres://USER:PASSWORD@HOST:PORT/DATABASE, and percent-encode any @ / ? # or % within a part",
    );
  const secrets = [url.password, password, ...url.searchParams.getAll("password")].filter((each) => each !== "");
  return {
    connectionString: text,
    name: `${url.protocol}//${url.host}${url.pathname}`,
    reason(error) {
      // A host with several addresses fails with an error for each, and no message of its own.
      const errors: unknown[] = error instanceof AggregateError ? error.errors : [error];
      return secrets.reduce((rest, secret) => rest.replaceAll(secret, "***"), errors.map(errorText).join(", "));
    },
  };
}
