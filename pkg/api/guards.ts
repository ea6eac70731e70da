// Who may use the API.
import { subscribe } from "node:diagnostics_channel";
import type { Socket } from "node:net";
import type { Context, HonoRequest, MiddlewareHandler } from "hono";
import type { Logger } from "../control-plane/index.ts";
import type { Internals } from "../control-plane/internals.ts";
import { TokenError } from "../identity/tokens.ts";
import { quoted } from "../model/diagnostic.ts";
import { isLoopback } from "../xds/access/loopback.ts";
import { ApiError } from "./errors.ts";

export const isRead = ({ method }: HonoRequest): boolean => method === "GET" || method === "HEAD";

const CALLERS = new WeakMap<Context, string>();

/** Who was let in, in words for the log. */
export const callerOf = (c: Context): string => CALLERS.get(c) ?? "a local caller of the HTTP API";

/** For a server that has no tokens, and has checked where it listens. */
export const everyone =
  (isLocal: boolean): MiddlewareHandler =>
  (c, next) => {
    if (!isLocal) CALLERS.set(c, "an anonymous caller of the HTTP API");
    return next();
  };

/** A request that was made in this process, or came over HTTP/2, has no Host header. */
const hostOf = (request: HonoRequest) => request.header("host") ?? new URL(request.url).host;

const namesLoopback = (host: string) => isLoopback(/:\d+$/.test(host) ? host : `${host}:80`);

/** A page whose name was pointed at 127.0.0.1 is its own origin, and only its Host gives it away. */
export const loopbackHostOnly: MiddlewareHandler = ({ req }, next) => {
  const host = req.header("host") ?? "";
  if (!namesLoopback(host))
    throw new ApiError(403, `the Host ${quoted(host)} is not this machine; call the API as localhost or 127.0.0.1`);
  return next();
};

/** Keeps out pages from other sites. Behind a proxy that rewrites Host, only the browser knows which page is ours. */
export const sameOrigin: MiddlewareHandler = ({ req }, next) => {
  const origin = req.header("origin");
  const isOurs =
    origin === undefined ||
    req.header("sec-fetch-site") === "same-origin" ||
    origin.replace(/^https?:\/\//, "").toLowerCase() === hostOf(req).toLowerCase();
  if (!isOurs)
    throw new ApiError(403, `a page from ${quoted(origin)} may not use this API; call it from a program instead`);
  return next();
};

const RELAYED = ["forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip", "via"];

// A `Request` does not say who sent it, and its Host can be forged. So Host is believed only for as long as every
// connection that this process has accepted came over loopback. Node reports a connection before any of its requests.
let isReachedFromElsewhere = false;
subscribe("net.server.socket", (message) => {
  isReachedFromElsewhere ||= !isLoopback((message as { socket: Socket }).socket.localAddress ?? "");
});

/** Lets in programs on this machine, as the command's API does on loopback, and asks anyone else for a token. */
export const localCallersOr =
  (operators: MiddlewareHandler): MiddlewareHandler =>
  (c, next) => {
    const { req } = c;
    const isDirect = namesLoopback(hostOf(req)) && !RELAYED.some((name) => req.header(name));
    if (isDirect && !isReachedFromElsewhere) return next();
    if (req.header("authorization")) return operators(c, next);
    const reason = isDirect
      ? "this process takes connections from beyond loopback"
      : "the request is not for localhost";
    const fix = "send one as `Authorization: Bearer TOKEN`, or give createApi an `authorize` function";
    throw new ApiError(401, `an operator's token is needed, since ${reason}; ${fix}`);
  };

export const authorized =
  (authorize: (request: Request) => unknown, logger: Logger): MiddlewareHandler =>
  async (c, next) => {
    const { req } = c;
    let granted: unknown;
    try {
      granted = await authorize(req.raw);
      if (granted && granted !== "read" && granted !== "write")
        throw new TypeError(`authorize returned ${quoted(granted)}; return "read", "write" or false`);
    } catch (error) {
      // The caller is a stranger so far, and the error may quote the host's secrets.
      logger.error({ err: error }, "authorize failed");
      throw new ApiError(500, "the host's `authorize` failed; see the control plane's log");
    }
    if (!granted) throw new ApiError(403, "you may not use this API; sign in to the server that it is part of");
    if (granted === "read" && !isRead(req)) throw new ApiError(403, "you may only read; ask for the right to write");
    CALLERS.set(c, "a caller whom the host's authorize let in");
    return next();
  };

function presentedToken(authorization = ""): string | undefined {
  const [, scheme, value] = /^(bearer|basic) +(\S+)$/i.exec(authorization) ?? [];
  if (value === undefined || scheme?.toLowerCase() === "bearer") return value;
  return Buffer.from(value, "base64")
    .toString()
    .replace(/^[^:]*:/, "");
}

export const operatorsOnly =
  (tokens: Internals["tokens"]): MiddlewareHandler =>
  async (c, next) => {
    const token = presentedToken(c.req.header("authorization"));
    if (!token) throw new ApiError(401, "an operator's token is needed; send it as `Authorization: Bearer TOKEN`");
    const { operator } = await tokens.verify(token).catch((error: unknown) => {
      throw error instanceof TokenError ? new ApiError(401, error.message) : error;
    });
    if (operator === undefined)
      throw new ApiError(403, "that is a proxy's token; get an operator's with `meshloom token`");
    CALLERS.set(c, `the operator ${operator}`);
    return next();
  };
