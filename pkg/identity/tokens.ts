import { hash, randomBytes, subtle, type webcrypto } from "node:crypto";
import { jwtVerify, SignJWT } from "jose";
import { z } from "zod";
import { holderOf, workloadClaim, type TokenHolder, type WorkloadClaim } from "./token-holder.ts";

type StoreChange = { readonly key: string; readonly value: unknown };

/** It is imported once, since the library would import bytes again for each token. */
type SigningKey = { readonly secret: Promise<webcrypto.CryptoKey>; readonly id: string };

/** Where the signing key and the revocations are kept. */
interface TokenStore {
  create(key: string, value: unknown): Promise<unknown>;
  write(changes: readonly StoreChange[]): Promise<void>;
}

export interface Claims {
  /** As `holderOf` gives it. */
  subject: string;
  /** The one proxy that it is for, if its issuer named one. */
  proxy?: string | undefined;
  operator?: string | undefined;
  workload?: WorkloadClaim | undefined;
  /** Names the token and all that are renewed from it, and is no secret. */
  id: string;
  /** In milliseconds since the epoch. */
  expires: number;
  /** If it can be renewed: for how many seconds, when the token that was issued expires, and the proxy that has renewed it. */
  renewal?: z.output<typeof renewal> | undefined;
  /** How many times all of the holder's tokens had been revoked when this one was issued. */
  generation: number;
  keyId: string;
}

export interface TokenOptions {
  /** By default 30 days. */
  validForSeconds?: number | undefined;
  /** `false` keeps an agent from renewing a proxy's token, so that the proxy is cut off when it expires. */
  renewable?: boolean | undefined;
}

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
const renewal = z.object({ seconds: z.number(), issuedUntil: z.number(), proxy: z.string().optional() });
const payload = z.object({
  sub: z.string().regex(/^(proxy|operator|workload):./),
  jti: z.string(),
  exp: z.number(),
  gen: z.int(),
  workload: workloadClaim.optional(),
  renewal: renewal.optional(),
});

const expiryIn = (seconds: number) => Math.ceil(Date.now() / 1000 + seconds) * 1000;

/** What the record with this key revokes, if it is a revocation: one token, or all of a holder's so far. */
export function revokedBy(key: string): { id: string } | { holder: string } | undefined {
  const holder = REVOKED_HOLDER.exec(key)?.[2];
  return key.startsWith(REVOKED_TOKEN) ? { id: key.slice(REVOKED_TOKEN.length) } : holder ? { holder } : undefined;
}

/** Issues, checks and revokes tokens. Whoever opens the store passes its changes to `take`. */
export class Tokens {
  readonly #store: TokenStore;
  readonly #revoked = new Map<string, unknown>();
  readonly #generations = new Map<string, number>();
  readonly #watchers = new Set<() => void>();
  #keyRecord: unknown;
  /** Nothing, while the record is missing or damaged. */
  #signingKey: SigningKey | undefined;
  #creating: Promise<unknown> | undefined;

  constructor(store: TokenStore) {
    this.#store = store;
  }

  take(changes: readonly StoreChange[]): void {
    let relevant = false;
    for (const { key, value } of changes) {
      const [, generation, subject] = REVOKED_HOLDER.exec(key) ?? [];
      if (key === SIGNING_KEY) this.#takeKey(value);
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

  async issue(holder: TokenHolder, options: TokenOptions = {}): Promise<string> {
    const { validForSeconds: seconds = 30 * DAY_SECONDS, renewable = true } = options;
    const { subject, workload } = holderOf(holder);
    if (!(seconds >= 1 && seconds <= LONGEST_DAYS * DAY_SECONDS))
      throw new RangeError(`a token must be valid for between 1 second and ${LONGEST_DAYS} days`);
    const [id, expires] = [randomBytes(16).toString("hex"), expiryIn(seconds)];
    const renewal = renewable && holder.operator === undefined ? { seconds, issuedUntil: expires } : undefined;
    return this.#sign({ subject, workload, id, expires, renewal, generation: this.#generation(subject) });
  }

  /**
   * A token like that one, valid for as long again, or nothing if it cannot be renewed. It is for this proxy alone,
   * so that no new instance can join once the token that was issued has expired.
   */
  async renew({ renewal, ...claims }: Claims, proxy: string): Promise<string | undefined> {
    return renewal && this.#sign({ ...claims, expires: expiryIn(renewal.seconds), renewal: { ...renewal, proxy } });
  }

  /** Rejects with `TokenError` unless the token is good now. */
  async verify(token: string): Promise<Claims> {
    const claims = await this.#read(token);
    if (claims.expires <= Date.now()) throw new TokenError("expired-token");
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
      const { subject } = holderOf(target);
      const key = `RevokedHolder/${this.#generation(subject) + 1}/${subject}`;
      return this.#store.write([{ key, value: {} }]);
    }
    const claims = await this.#read(target);
    // Tokens that were renewed from it may outlive it, but by no more than one lifetime from now.
    const expires = claims.renewal ? expiryIn(claims.renewal.seconds) : claims.expires;
    if (expires <= Date.now() || this.#isRevoked(claims)) return;
    // A day late, for replicas whose clocks are behind.
    const longAgo = Date.now() - DAY_SECONDS * 1000;
    const spent = [...this.#revoked].filter(
      ([, value]) => (revocation.safeParse(value).data?.expires ?? Infinity) < longAgo,
    );
    await this.#store.write([
      { key: REVOKED_TOKEN + claims.id, value: { expires } },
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

  async #sign({ subject, id, expires, generation, workload, renewal }: Omit<Claims, "keyId">): Promise<string> {
    return new SignJWT({ gen: generation, workload, renewal })
      .setProtectedHeader({ alg: ALGORITHM, typ: "JWT" })
      .setAudience(AUDIENCE)
      .setSubject(subject)
      .setJti(id)
      .setIssuedAt()
      .setExpirationTime(expires / 1000)
      .sign(await (await this.#key()).secret);
  }

  /** The claims of a token that we signed, even if it has expired. */
  async #read(token: string): Promise<Claims> {
    const { secret, id: keyId } = await this.#key();
    const checks = { algorithms: [ALGORITHM], audience: AUDIENCE, currentDate: new Date(0) };
    // The library's error is dropped, since it holds parts of the token.
    const verified = await jwtVerify(token, await secret, checks).catch(() => undefined);
    const { data } = payload.safeParse(verified?.payload);
    if (!data) throw new TokenError("invalid-token");
    const { sub: subject, jti: id, exp, gen: generation, workload, renewal } = data;
    const [proxy, operator] = [/^proxy:(.*)/, /^operator:(.*)/].map((role) => role.exec(subject)?.[1]);
    return { subject, proxy, operator, workload, id, expires: exp * 1000, renewal, generation, keyId };
  }

  #generation(subject: string): number {
    return this.#generations.get(subject) ?? 0;
  }

  #isRevoked(claims: Claims): boolean {
    return (
      claims.keyId !== this.#signingKey?.id ||
      this.#revoked.has(REVOKED_TOKEN + claims.id) ||
      claims.generation < this.#generation(claims.subject)
    );
  }

  #takeKey(record: unknown): void {
    this.#keyRecord = record;
    this.#signingKey = parsedKey(record);
  }

  async #key(): Promise<SigningKey> {
    if (this.#keyRecord === undefined) {
      const created = await (this.#creating ??= this.#store
        .create(SIGNING_KEY, { secret: randomBytes(32).toString("base64url") })
        .finally(() => (this.#creating = undefined)));
      this.#takeKey(this.#keyRecord ?? created);
    }
    if (!this.#signingKey)
      throw new Error(
        `the stored record ${SIGNING_KEY} is damaged; restore it from a backup, or delete it and issue every token again`,
      );
    return this.#signingKey;
  }
}

function parsedKey(record: unknown): SigningKey | undefined {
  const { data } = keyRecord.safeParse(record);
  if (!data) return undefined;
  const bytes = Buffer.from(data.secret, "base64url");
  const secret = subtle.importKey("raw", bytes, { name: "HMAC", hash: "SHA-256" }, false, ["sign", "verify"]);
  return { secret, id: hash("sha256", data.secret) };
}
