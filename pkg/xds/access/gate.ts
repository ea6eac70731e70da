import { Metadata, status, type ServerDuplexStream } from "@grpc/grpc-js";
import type { SentNode } from "../../envoy/node.ts";
import type { Node } from "../../envoy/types.ts";
import type { XdsLimits } from "../limits.ts";
import type { Logger } from "../logger.ts";

export type Call = ServerDuplexStream<Buffer, Buffer>;

/** What is known of a call before any of its requests is read. */
export interface Caller {
  /** From the header `authorization: Bearer <token>`. As in Kuma, `Bearer` may be left out. */
  token: string | undefined;
  metadata: Metadata;
  /** Its address and port. */
  peer: string;
  /** Aborts when the call is over. */
  signal: AbortSignal;
}

export interface WorkloadGrant {
  labels?: Readonly<Record<string, string | readonly string[]>> | undefined;
  tags?: Readonly<Record<string, string | readonly string[]>> | undefined;
}

/** What a caller may do. It may do nothing that is not given here. */
export interface Grant {
  /** The node id whose configuration it may have, or a test of the node that it claims to be. */
  proxy?: string | ((node: Node) => boolean) | undefined;
  /**
   * On a control plane: the labels and tags that its Dataplane must have. One that it registers may have no others.
   * Each has a value or a list of them, in which `*` stands for any value or none.
   */
  workload?: WorkloadGrant | undefined;
  /** Whether it may read every proxy's status, over CSDS. */
  operator?: boolean | undefined;
  /** When its stream is ended, in milliseconds since the epoch. */
  expires?: number | undefined;
  /** Ends its stream by aborting. */
  revoked?: AbortSignal | undefined;
}

export type AuthVerdict = Grant | { refused: string } | undefined;

/** Called once for each stream. To refuse, return nothing, or `{ refused }` with a reason that the caller is told. */
export type Authenticator = (caller: Caller) => AuthVerdict | Promise<AuthVerdict>;

/** What is served on a call that was let in. */
export interface Served {
  end(code: status, details: string): void;
}

export interface GateHost {
  readonly limits: XdsLimits;
  readonly logger: Logger;
  /** A call has arrived on the peer's connection. */
  knocked(peer: string): void;
  /** Keeps the peer's connection open until the signal aborts. */
  vouch(peer: string, until: AbortSignal): void;
}

/** What every caller may do where there is no authenticator. */
export const OPEN: Grant = { proxy: () => true, operator: true };
const DETAILS_AT_MOST = 1500;
const LOG_WINDOW_MS = 10_000;
const LOGS_IN_WINDOW = 20;
// Timers stand still while a machine sleeps, and overflow after 24 days.
const CLOCK_CHECK_MS = 60_000;

/** `=== true`, since a test that returns a promise must not pass. */
export const allowsNode = ({ proxy }: Grant, node: Pick<SentNode, "slim" | "whole">): boolean =>
  (typeof proxy === "function" ? (proxy(node.whole) as unknown) : proxy === node.slim.id) === true;

/** Thrown to end a stream with this status. The caller is told the message. */
export class Refusal extends Error {
  readonly code: status;

  constructor(code: status, message: string) {
    super(message);
    this.code = code;
  }
}

/** `destroy` would send no status, and leave the client waiting. */
export function endCall(call: Call, code: status, text: string): void {
  const [details, metadata] = [text.slice(0, DETAILS_AT_MOST).toWellFormed(), new Metadata()];
  // Envoy logs the header as it comes, and the library would escape even spaces.
  metadata.set("grpc-message", details.replaceAll(/[^ -$&-~]+/gu, encodeURIComponent).trim());
  call.emit("error", { code, details, metadata });
}

function bearerToken(metadata: Metadata): string | undefined {
  const [header] = metadata.get("authorization");
  return typeof header === "string" ? /^(?:Bearer +)?(\S+)$/i.exec(header)?.[1] : undefined;
}

/** Decides on each call from its headers alone. Until then nothing of it is read, so flow control holds the caller back. */
export class Gate {
  readonly #authenticate: Authenticator | undefined;
  readonly #host: GateHost;
  readonly #pending = new Set<Served>();
  #window = { until: 0, count: 0 };

  constructor(authenticate: Authenticator | undefined, host: GateHost) {
    this.#authenticate = authenticate;
    this.#host = host;
  }

  /** A handler that serves the callers who have the role. */
  guarding(role: "proxy" | "operator", serve: (call: Call, grant: Grant) => Served): (call: Call) => void {
    const authenticate = this.#authenticate;
    return (call) => void (authenticate ? this.#check(call, role, authenticate, serve) : serve(call, OPEN));
  }

  /** Logs a refusal, unless strangers are filling the log. */
  refused(peer: string, reason: string, level: "warn" | "error" = "warn"): void {
    const [now, { until, count }] = [performance.now(), this.#window];
    const unlogged = now >= until ? count - LOGS_IN_WINDOW : 0;
    if (now >= until) this.#window = { until: now + LOG_WINDOW_MS, count: 0 };
    if (++this.#window.count <= LOGS_IN_WINDOW)
      this.#host.logger[level]({ peer, reason, ...(unlogged > 0 && { unlogged }) }, "refused an xDS caller");
  }

  close(): void {
    for (const each of this.#pending) each.end(status.UNAVAILABLE, "the server is shutting down");
  }

  async #check(
    call: Call,
    role: "proxy" | "operator",
    authenticate: Authenticator,
    serve: (call: Call, grant: Grant) => Served,
  ): Promise<void> {
    const { limits } = this.#host;
    const [peer, token, over] = [call.getPeer(), bearerToken(call.metadata), new AbortController()];
    const { signal } = over;
    let timer: NodeJS.Timeout | undefined;
    let served: Served | undefined;
    const visit: Served = {
      end(code, details) {
        if (signal.aborted) return;
        over.abort();
        if (served) served.end(code, details);
        else endCall(call, code, details);
      },
    };
    const refuse = (code: status, details: string) => {
      if (!signal.aborted) this.refused(peer, details);
      visit.end(code, details);
    };
    signal.addEventListener("abort", () => {
      clearTimeout(timer);
      this.#pending.delete(visit);
    });
    for (const event of ["cancelled", "close"]) call.once(event, () => over.abort());

    this.#host.knocked(peer);
    if (this.#pending.size >= limits.maxUnauthenticated)
      return refuse(status.UNAVAILABLE, "too many streams are waiting to be authenticated; try again");
    this.#pending.add(visit);
    timer = setTimeout(refuse, limits.authTimeoutMs, status.UNAVAILABLE, "authentication took too long; try again");
    timer.unref();
    try {
      const grant = await authenticate({ token, metadata: call.metadata, peer, signal });
      if (signal.aborted) return;
      clearTimeout(timer);
      this.#pending.delete(visit);
      if (!grant || "refused" in grant) {
        const reason = token === undefined ? "no token was sent; send authorization: Bearer <token>" : "wrong token";
        return refuse(status.UNAUTHENTICATED, grant ? grant.refused : reason);
      }
      if (role === "proxy" ? !grant.proxy : (grant.operator as unknown) !== true)
        return refuse(
          status.PERMISSION_DENIED,
          `this needs the credential of ${role === "proxy" ? "a" : "an"} ${role}`,
        );

      const revoked = () => refuse(status.UNAUTHENTICATED, "the credential has been revoked");
      const watchClock = () => {
        const left = (grant.expires ?? Infinity) - Date.now();
        if (!(left > 0)) refuse(status.UNAUTHENTICATED, "the credential has expired");
        else if (left < Infinity) timer = setTimeout(watchClock, Math.min(left, CLOCK_CHECK_MS)).unref();
      };
      if (grant.revoked?.aborted) return revoked();
      // Not by the `signal` option, with which Node 20 may collect the remover and leave the listener.
      grant.revoked?.addEventListener("abort", revoked);
      signal.addEventListener("abort", () => grant.revoked?.removeEventListener("abort", revoked));
      watchClock();
      if (signal.aborted) return;
      this.#host.vouch(peer, signal);
      served = serve(call, grant);
    } catch (error) {
      // Only its text, and without the token, which an authenticator's error may well quote.
      const text = token === undefined ? String(error) : String(error).replaceAll(token, "[token]");
      this.refused(peer, `the authenticator failed: ${text}`, "error");
      visit.end(status.UNAVAILABLE, "credentials cannot be checked now; try again");
    }
  }
}
