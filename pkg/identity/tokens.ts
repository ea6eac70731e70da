import { createHash, randomBytes } from "node:crypto";
import { decodeJwt, errors, jwtVerify, SignJWT } from "jose";
import { z } from "zod";

type StoreChange = { readonly key: string; readonly value: unknown };

/** Where the signing key and the revocations are kept. */
interface TokenStore {
  create(key: string, value: unknown): Promise<unknown>;
  write(changes: readonly StoreChange[]): Promise<void>;
}

/** Whom a token is for: one proxy, as `<mesh>.<name>`, or an operator. */
export type TokenHolder = { proxy: string; operator?: undefined } | { operator: string; proxy?: undefined };

export type Claims = TokenHolder & {
  /** Names the token, and is no secret. */
  id: string;
  /** In milliseconds since the epoch. */
  expires: number;
  /** How many times all of the holder's tokens had been revoked when this one was issued. */
  generation: number;
  keyId: string;
};

/** The message is fit for the caller and for a log: it never quotes the token. */
export class TokenError extends Error {
  override readonly name = "TokenError";
  readonly code: "invalid-token" | "expired-token" | "revoked-token";

  constructor(code: TokenError["code"]) {
    const problem = {
      "invalid-token": "is not one that this control plane issued",
      "expired-token": "has expired",
      "revoked-token": "has been revoked",
    }[code];
    super(`the token ${problem}; get a new one with \`meshloom token\``);
    this.code = code;
  }
}

const DAY_SECONDS = 86_400;
const LONGEST_DAYS = 3650;
// Only the control plane verifies, so a public key would serve nobody.
const ALGORITHM = "HS256";
const AUDIENCE = "meshloom";
const SIGNING_KEY = "TokenKey//signing";
// A revocation's key says it all, so a damaged value cannot undo one.
const REVOKED_TOKEN = "RevokedToken//";
const REVOKED_HOLDER = /^RevokedHolder\/(\d+)\/(.+)$/;

const keyRecord = z.object({ secret: z.base64url().min(43) });
const revocation = z.object({ expires: z.number() });
const payload = z.object({
  sub: z.string().regex(/^(proxy|operator):./),
  jti: z.string(),
  exp: z.number(),
  gen: z.int(),
});

function subjectOf({ proxy, operator }: TokenHolder): string {
  if ((proxy === undefined) === (operator === undefined))
    throw new TypeError("a token is for a proxy or for an operator; give exactly one");
  if (proxy !== undefined && !/^[^.]+\../.test(proxy))
    throw new TypeError(`${JSON.stringify(proxy)} is not a proxy's ID; write <mesh>.<name>, such as default.web-1`);
  if (!/^[^\p{C}\s]{1,512}$/u.test(proxy ?? operator))
    throw new TypeError("the name in a token must be 1 to 512 characters, with no spaces");
  return proxy === undefined ? `operator:${operator}` : `proxy:${proxy}`;
}

/** Whom a token says it is for, as `proxy:<id>` or `operator:<name>`, unverified. Nothing, if it is not of our kind. */
export function claimedSubject(token: string): string | undefined {
  try {
    return payload.safeParse(decodeJwt(token)).data?.sub;
  } catch {
    return undefined;
  }
}

/** Issues, checks and revokes tokens. Whoever opens the store passes its changes to `take`. */
export class Tokens {
  readonly #store: TokenStore;
  readonly #revoked = new Map<string, unknown>();
  readonly #generations = new Map<string, number>();
  readonly #watchers = new Set<() => void>();
  #keyRecord: unknown;
  #creating: Promise<unknown> | undefined;

  constructor(store: TokenStore) {
    this.#store = store;
  }

  take(changes: readonly StoreChange[]): void {
    let relevant = false;
    for (const { key, value } of changes) {
      const [, generation, subject] = REVOKED_HOLDER.exec(key) ?? [];
      if (key === SIGNING_KEY) this.#keyRecord = value;
      else if (subject !== undefined)
        this.#generations.set(subject, Math.max(this.#generation(subject), Number(generation)));
      else if (!key.startsWith(REVOKED_TOKEN)) continue;
      else if (value === undefined) this.#revoked.delete(key);
      else this.#revoked.set(key, value);
      relevant = true;
    }
    if (relevant) for (const watcher of this.#watchers) watcher();
  }

  /** Makes the signing key if there is none. Call it at the start, so that a store that cannot be written shows then. */
  async prepare(): Promise<void> {
    await this.#key();
  }

  async issue(holder: TokenHolder, validForSeconds = 30 * DAY_SECONDS): Promise<string> {
    const subject = subjectOf(holder);
    if (!(validForSeconds >= 1 && validForSeconds <= LONGEST_DAYS * DAY_SECONDS))
      throw new RangeError(`a token must be valid for between 1 second and ${LONGEST_DAYS} days`);
    const { secret } = await this.#key();
    return new SignJWT({ gen: this.#generation(subject) })
      .setProtectedHeader({ alg: ALGORITHM, typ: "JWT" })
      .setAudience(AUDIENCE)
      .setSubject(subject)
      .setJti(randomBytes(16).toString("hex"))
      .setIssuedAt()
      .setExpirationTime(Math.ceil(Date.now() / 1000 + validForSeconds))
      .sign(secret);
  }

  /** Rejects with `TokenError` unless the token is good now. */
  async verify(token: string): Promise<Claims> {
    const { secret, id: keyId } = await this.#key();
    const verified = await jwtVerify(token, secret, { algorithms: [ALGORITHM], audience: AUDIENCE }).catch(
      (error: unknown) => {
        // With no cause, since the library's errors hold parts of the token.
        throw new TokenError(error instanceof errors.JWTExpired ? "expired-token" : "invalid-token");
      },
    );
    const { data } = payload.safeParse(verified.payload);
    if (!data) throw new TokenError("invalid-token");
    const name = data.sub.slice(data.sub.indexOf(":") + 1);
    const holder = data.sub.startsWith("proxy:") ? { proxy: name } : { operator: name };
    const claims = { ...holder, id: data.jti, expires: data.exp * 1000, generation: data.gen, keyId };
    if (this.#isRevoked(claims)) throw new TokenError("revoked-token");
    return claims;
  }

  /** Revokes one token, or every token that a holder has been issued so far. One that no longer works is left alone. */
  async revoke(target: string | TokenHolder): Promise<void> {
    // Otherwise naming the wrong store would seem to work.
    if (this.#keyRecord === undefined)
      throw new Error("no token was ever issued from this store; give the --state or --store that `run` uses");
    if (typeof target !== "string") {
      // Counted, so that no two machines' clocks need agree; and a record for each, so that a slow writer undoes nothing.
      const subject = subjectOf(target);
      const key = `RevokedHolder/${this.#generation(subject) + 1}/${subject}`;
      return this.#store.write([{ key, value: {} }]);
    }
    const claims = await this.verify(target).catch((error: unknown) => {
      if (!(error instanceof TokenError) || error.code === "invalid-token") throw error;
    });
    if (!claims) return;
    // A day late, for replicas whose clocks are behind.
    const longAgo = Date.now() - DAY_SECONDS * 1000;
    const spent = [...this.#revoked].filter(
      ([, value]) => (revocation.safeParse(value).data?.expires ?? Infinity) < longAgo,
    );
    await this.#store.write([
      { key: REVOKED_TOKEN + claims.id, value: { expires: claims.expires } },
      ...spent.map(([key]) => ({ key, value: undefined })),
    ]);
  }

  /** A signal that aborts when the token is revoked. It is watched until `until` aborts. */
  revocation(claims: Claims, until: AbortSignal): AbortSignal {
    const controller = new AbortController();
    const check = () => {
      if (this.#isRevoked(claims)) controller.abort();
    };
    check();
    if (!until.aborted) this.#watchers.add(check);
    until.addEventListener("abort", () => this.#watchers.delete(check));
    return controller.signal;
  }

  #generation(subject: string): number {
    return this.#generations.get(subject) ?? 0;
  }

  #isRevoked(claims: Claims): boolean {
    return (
      claims.keyId !== parsedKey(this.#keyRecord)?.id ||
      this.#revoked.has(REVOKED_TOKEN + claims.id) ||
      claims.generation < this.#generation(subjectOf(claims))
    );
  }

  async #key(): Promise<{ secret: Buffer; id: string }> {
    if (this.#keyRecord === undefined) {
      const created = await (this.#creating ??= this.#store
        .create(SIGNING_KEY, { secret: randomBytes(32).toString("base64url") })
        .finally(() => (this.#creating = undefined)));
      this.#keyRecord ??= created;
    }
    const key = parsedKey(this.#keyRecord);
    if (!key)
      throw new Error(
        `the stored record ${SIGNING_KEY} is damaged; restore it from a backup, or delete it and issue every token again`,
      );
    return key;
  }
}

function parsedKey(record: unknown): { secret: Buffer; id: string } | undefined {
  const { data } = keyRecord.safeParse(record);
  return (
    data && {
      secret: Buffer.from(data.secret, "base64url"),
      id: createHash("sha256").update(data.secret).digest("hex"),
    }
  );
}
