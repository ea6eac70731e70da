export interface XdsLimits {
  /** How long to wait for an ACK before reporting a stall and carrying on. Default 10 s. */
  ackTimeoutMs: number;
  /** How long a client may read or answer nothing before it is disconnected, a held-back CDS ACK aside. Default 60 s. */
  stallTimeoutMs: number;
  /** How long a replaced listener may drain, and so keep what it uses: Envoy's `--drain-time-s`. Default 10 min. */
  drainMs: number;
  /** How often a connection is pinged, and how long the answer may take. Default 2 min; TCP probes start after 15 s. */
  keepaliveMs: number;
  /** How long `close` may take. Streams are ended at times spread over the first half. Default 2 s. */
  shutdownMs: number;
  /** The largest request accepted. Default 64 MiB. */
  maxRequestBytes: number;
  /** Responses are split at this size, where the protocol allows. Default 3 MiB. */
  maxResponseBytes: number;
  /** How many streams may wait for their first configuration; more get UNAVAILABLE. Default 5,000. */
  maxWaitingStreams: number;
  /** How many names a stream may subscribe to, per type. Default 100,000. */
  maxNames: number;
  /** How long an authenticator may take, and a connection may stay with no authenticated stream. Default 10 s. */
  authTimeoutMs: number;
  /** How many connections and streams, together, may be unauthenticated; the oldest are dropped. Default 5,000. */
  maxUnauthenticated: number;
}

const DEFAULT_LIMITS: XdsLimits = {
  ackTimeoutMs: 10_000,
  stallTimeoutMs: 60_000,
  drainMs: 600_000,
  keepaliveMs: 120_000,
  shutdownMs: 2000,
  maxRequestBytes: 64 * 2 ** 20,
  maxResponseBytes: 3 * 2 ** 20,
  maxWaitingStreams: 5000,
  maxNames: 100_000,
  authTimeoutMs: 10_000,
  maxUnauthenticated: 5000,
};

export function limitsWith(overrides: Partial<XdsLimits> = {}): XdsLimits {
  const given = Object.entries(overrides).filter(([, value]) => value !== undefined);
  for (const [name, value] of given) {
    if (!Object.hasOwn(DEFAULT_LIMITS, name))
      throw new TypeError(`limits.${name} is not a limit; choose from ${Object.keys(DEFAULT_LIMITS).join(", ")}`);
    if (!Number.isInteger(value) || value < 1 || value >= 2 ** 31)
      throw new TypeError(`limits.${name} must be a whole number from 1 to 2147483647`);
  }
  return { ...DEFAULT_LIMITS, ...Object.fromEntries(given) };
}
