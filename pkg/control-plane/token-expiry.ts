// When the connected proxies' tokens expire, for `status`, the metrics and the page.
import { keyOfProxy } from "../controllers/workloads/registrations.ts";
import { hasFeature } from "../envoy/bootstrap.ts";
import { AGENT_FEATURE } from "../model/agent-protocol.ts";
import { compareText, type Finding } from "../model/diagnostic.ts";
import type { Stream } from "../xds/stream.ts";
import { claimsOf } from "./access.ts";

const WARNING_MS = 7 * 86_400_000;

/** Of the token that was issued, even if the stream has one that was renewed from it. */
export function tokenOf({ grant, node }: Stream): { id: string; expires: number; isRenewed: boolean } | undefined {
  const { id, expires = 0, renewal } = claimsOf(grant) ?? {};
  if (id === undefined) return undefined;
  return { id, expires: renewal?.issuedUntil ?? expires, isRenewed: !!renewal && hasFeature(node, AGENT_FEATURE) };
}

export function firstExpiries(streams: readonly Stream[]): Record<string, number> {
  const first: Record<string, number> = {};
  for (const { expires, isRenewed } of streams.flatMap((stream) => tokenOf(stream) ?? []))
    first[String(isRenewed)] = Math.min(first[String(isRenewed)] ?? Infinity, expires / 1000);
  return first;
}

/** One for each token, however many instances share it. */
export function expiringTokens(streams: readonly Stream[]): Finding[] {
  const findings = new Map<string, Finding>();
  const expiring = streams.filter((stream) => (tokenOf(stream)?.expires ?? Infinity) < Date.now() + WARNING_MS);
  for (const stream of expiring.toSorted((a, b) => compareText(b.id, a.id))) {
    const { id, expires, isRenewed } = tokenOf(stream)!;
    const outcome = isRenewed ? "no proxy can start with it" : "the proxies that use it are cut off";
    const message = `the token of ${stream.id} is valid until ${new Date(expires).toISOString()}, and after that ${outcome}; replace it with one from meshloom token`;
    findings.set(id, { severity: "warning", code: "token-expiring", resource: keyOfProxy(stream.id), message });
  }
  return [...findings.values()];
}
