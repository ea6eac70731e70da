import { TokenError, type Claims, type Tokens } from "../identity/tokens.ts";
import type { Authenticator, Grant } from "../xds/access/gate.ts";
import type { TlsFiles } from "../xds/access/tls-files.ts";

/** Who may reach the control plane's ports. */
export interface AccessOptions {
  /** Serves TLS, and requires tokens unless `insecure` is set. */
  tls?: TlsFiles | undefined;
  /** Requires tokens even without TLS: on loopback, or on a gRPC server of your own. */
  requireTokens?: boolean | undefined;
  /** Allows listening beyond loopback without TLS and tokens. Whoever connects can then have any proxy's private keys. */
  insecure?: boolean | undefined;
}

export const needsTokens = ({ tls, requireTokens, insecure }: AccessOptions): boolean =>
  Boolean(requireTokens) || (tls !== undefined && !insecure);

const CLAIMS = new WeakMap<Grant, Claims>();

/** What the caller's token says, if it was let in by one of ours. */
export const claimsOf = (grant: Grant): Claims | undefined => CLAIMS.get(grant);

function nodesOf({ proxy, workload, renewal }: Claims): Grant["proxy"] {
  if (proxy !== undefined || !workload) return proxy;
  return ({ id = "" }) => id.startsWith(`${workload.mesh}.`) && id === (renewal?.proxy ?? id);
}

export const tokenAuthenticator =
  (tokens: Tokens): Authenticator =>
  async ({ token, signal }) => {
    if (token === undefined) return { refused: "no token was sent; get one with `meshloom token`" };
    try {
      const claims = await tokens.verify(token);
      const { operator, workload, expires } = claims;
      const revoked = tokens.revocation(claims, signal);
      const grant = { proxy: nodesOf(claims), workload, operator: operator !== undefined, expires, revoked };
      CLAIMS.set(grant, claims);
      return grant;
    } catch (error) {
      if (error instanceof TokenError) return { refused: error.message };
      throw error;
    }
  };
