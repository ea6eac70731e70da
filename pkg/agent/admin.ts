import { once } from "node:events";
import type { IncomingMessage, RequestOptions } from "node:http";
import { createServer, isIP } from "node:net";
import { text } from "node:stream/consumers";
import { errorText } from "../model/diagnostic.ts";
import { send } from "./wire.ts";

/** Calls Envoy's admin interface. The caller must read the response to its end. By default it has ten seconds. */
export type CallAdmin = (path: string, options?: Pick<RequestOptions, "method" | "signal">) => Promise<IncomingMessage>;

export type AdminAddress = { socketPath: string } | { host: string; port: number };

export const adminClient =
  (address: AdminAddress): CallAdmin =>
  (path, options) =>
    send({ ...address, path, signal: AbortSignal.timeout(10_000), ...options });

/** If another Envoy had the port, the agent would report that one's state, and drain it. */
export async function checkAdminPort(address: AdminAddress): Promise<void> {
  if ("socketPath" in address) return;
  const fix = "give an IP address of this machine and a free port, such as 127.0.0.1:9901";
  if (!isIP(address.host) || address.port === 0) throw new Error(`--admin has a host name or the port 0; ${fix}`);
  const probe = createServer().listen(address);
  await once(probe, "listening").catch((error: unknown) => {
    throw new Error(`--admin: ${errorText(error)}; ${fix}`, { cause: error });
  });
  await once(probe.close(), "close");
}

/** Envoy's own word for its state, such as LIVE or PRE_INITIALIZING, or DOWN if it does not answer. */
export const envoyState = (admin: CallAdmin): Promise<string> =>
  admin("/ready")
    .then(text)
    .then(
      (state) => state.trim(),
      () => "DOWN",
    );
