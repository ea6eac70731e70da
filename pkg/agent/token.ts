// What a token says of itself. Only the control plane can verify that.
import { isObject } from "../util/plain.ts";

interface TokenClaims {
  /** Such as `proxy:default.web-1`. */
  readonly subject: string;
  /** In milliseconds since the epoch. */
  readonly issued: number;
  readonly expires: number;
}

/**
 * Nothing, if the token is not of our kind, as when an embedder has its own `authenticate`. A Pod's is not, since its
 * audience is a list. The kubelet replaces that one, so there is nothing to renew or to warn of.
 */
export function claimsOf(token: string | undefined): TokenClaims | undefined {
  try {
    const payload: unknown = JSON.parse(Buffer.from(token?.split(".")[1] ?? "", "base64url").toString());
    if (!isObject(payload) || payload.aud !== "meshloom") return undefined;
    return { subject: String(payload.sub), issued: Number(payload.iat) * 1000, expires: Number(payload.exp) * 1000 };
  } catch {
    return undefined;
  }
}

/** 0 when the token is issued, and 1 when it expires. One that does not say stays at 0. */
export function lifeSpent(token: string | undefined): number {
  const { issued = NaN, expires = NaN } = claimsOf(token) ?? {};
  return (Date.now() - issued) / (expires - issued) || 0;
}
