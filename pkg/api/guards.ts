// Who may use the API.
import type { MiddlewareHandler } from "hono";
import { TokenError, type Tokens } from "../identity/tokens.ts";
import { quoted } from "../model/diagnostic.ts";
import { isLoopback } from "../xds/access/loopback.ts";
import { ApiError } from "./errors.ts";

/** Keeps out pages from other sites. One whose name was pointed at 127.0.0.1 is its own origin, and only its Host gives it away. */
export const sameSite =
  (onLoopback: boolean): MiddlewareHandler =>
  ({ req }, next) => {
    const [host = "", origin] = [req.header("host"), req.header("origin")];
    if (onLoopback && !isLoopback(/:\d+$/.test(host) ? host : `${host}:80`))
      throw new ApiError(403, `the Host ${quoted(host)} is not this machine; call the API as localhost or 127.0.0.1`);
    if (origin !== undefined && origin.replace(/^https?:\/\//, "").toLowerCase() !== host.toLowerCase())
      throw new ApiError(403, `a page from ${quoted(origin)} may not use this API; call it from a program instead`);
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
  (tokens: Tokens): MiddlewareHandler =>
  async ({ req }, next) => {
    const token = presentedToken(req.header("authorization"));
    if (!token) throw new ApiError(401, "an operator's token is needed; send it as `Authorization: Bearer TOKEN`");
    const { operator } = await tokens.verify(token).catch((error: unknown) => {
      throw error instanceof TokenError ? new ApiError(401, error.message) : error;
    });
    if (operator === undefined)
      throw new ApiError(403, "that is a proxy's token; get an operator's with `meshloom token`");
    return next();
  };
