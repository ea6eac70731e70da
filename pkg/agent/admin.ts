import { request, type IncomingMessage, type RequestOptions } from "node:http";
import { text } from "node:stream/consumers";

/** Calls Envoy's admin interface. The caller must read the response to its end. By default it has ten seconds. */
export type CallAdmin = (path: string, options?: Pick<RequestOptions, "method" | "signal">) => Promise<IncomingMessage>;

export type AdminAddress = { socketPath: string } | { host: string; port: number };

export const adminClient =
  (address: AdminAddress): CallAdmin =>
  (path, options) =>
    new Promise((resolve, reject) => {
      request({ ...address, path, agent: false, signal: AbortSignal.timeout(10_000), ...options }, resolve)
        .on("error", reject)
        .end();
    });

/** Envoy's own word for its state, such as LIVE or PRE_INITIALIZING, or DOWN if it does not answer. */
export const envoyState = (admin: CallAdmin): Promise<string> =>
  admin("/ready")
    .then(text)
    .then(
      (state) => state.trim(),
      () => "DOWN",
    );
