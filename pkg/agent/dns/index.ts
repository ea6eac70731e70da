// DNS for a transparent proxy's workload, whose queries the capture rules send here.
import { CAPTURE_PORTS } from "../../model/capture.ts";
import { errorText } from "../../model/diagnostic.ts";
import { isObject } from "../../util/plain.ts";
import type { AgentContext } from "../module.ts";
import { NameTable } from "./names.ts";
import { createResponder, type Respond } from "./responder.ts";
import { serveDns } from "./server.ts";
import { readResolvConf, Upstream, type Resolver } from "./upstream.ts";

export interface DnsOptions {
  /** The Dataplane, if the agent registers it. */
  dataplane?: unknown;
  /** In place of those of resolv.conf. */
  resolvers?: readonly Resolver[] | undefined;
  resolvConf?: string;
  port?: number;
}

const RESOLV_CONF_FRESH_MS = 5000;

function responderFor(table: NameTable, { resolvers, resolvConf = "/etc/resolv.conf" }: DnsOptions): Respond {
  let [known, readAt] = [readResolvConf(resolvConf), performance.now()];
  function settings() {
    if (performance.now() - readAt > RESOLV_CONF_FRESH_MS)
      [known, readAt] = [readResolvConf(resolvConf), performance.now()];
    return known;
  }
  return createResponder(table, new Upstream(() => resolvers ?? settings().resolvers), () => settings().search);
}

/**
 * Returns a function to call whenever Envoy is found live, before that is reported. It starts serving if that has
 * become necessary or possible: for a proxy that is defined elsewhere, only Envoy can tell whether it is transparent.
 */
export async function startDns(
  { admin, logger, signal }: AgentContext,
  options: DnsOptions,
): Promise<() => Promise<void>> {
  const { dataplane, port = CAPTURE_PORTS.dns } = options;
  const networking = isObject(dataplane) && dataplane.networking;
  const isTransparent = isObject(networking) && isObject(networking.transparentProxying);
  if (port === 0 || (dataplane !== undefined && !isTransparent)) return async () => {};
  const table = new NameTable(admin);
  const respond = responderFor(table, options);
  let [isServing, hasWarned] = [false, false];
  async function serve(): Promise<void> {
    if (isServing) return;
    if (!isTransparent) await table.refresh();
    if (!isTransparent && !table.isLoaded) return;
    try {
      await serveDns("127.0.0.1", port, respond, signal);
      isServing = true;
      await serveDns("::1", port, respond, signal);
    } catch (error) {
      // The host may have no IPv6.
      if (isServing) logger.info({ reason: errorText(error) }, "DNS is served over IPv4 only");
      else if (!hasWarned) logger.warn({ reason: errorText(error) }, "cannot serve DNS; trying again");
      hasWarned = true;
    }
  }
  if (isTransparent) await serve();
  return serve;
}
