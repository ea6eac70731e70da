import { setTimeout as sleep } from "node:timers/promises";
import { DEFAULT_API } from "../../api/limits.ts";
import { apiIfFree, startedApi } from "../../api/server.ts";
import { InvalidResourcesError } from "../../control-plane/index.ts";
import type { AccessOptions } from "../../control-plane/internals.ts";
import { isInCluster } from "../../sources/stores/location.ts";
import { runningPlane, type InputOptions } from "../input.ts";
import { createLogger } from "../log.ts";
import { note, reported, UsageError } from "../output.ts";

interface Options extends InputOptions {
  xds: string;
  api?: string;
  logLevel: string;
  shutdownDelay: number;
  deregisterAfter: number;
  kubeconfig?: string;
  tlsCert?: string;
  tlsKey?: string;
  requireTokens?: boolean;
  insecure?: boolean;
}

function accessOf({ tlsCert: certFile, tlsKey: keyFile, requireTokens, insecure }: Options): AccessOptions {
  if (certFile === undefined && keyFile === undefined) return { requireTokens, insecure };
  if (certFile === undefined || keyFile === undefined)
    throw new UsageError("TLS needs a certificate and its key; give both --tls-cert and --tls-key");
  return { tls: { certFile, keyFile }, requireTokens, insecure };
}

export default async function run(options: Options): Promise<number> {
  const { kubernetes, kubeconfig } = options;
  if (kubeconfig !== undefined && !kubernetes && !isInCluster(options.store))
    throw new UsageError("--kubeconfig has no effect by itself; add --kubernetes");
  const access = accessOf(options);
  const logger = createLogger(options.logLevel);
  const stopped = new Promise<string>((resolve) => {
    for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => resolve(signal));
  });
  // A cluster may be away for good, so a signal ends the wait for it.
  const starting = new AbortController();
  void stopped.then(() => starting.abort());
  const apiOptions = { ...access, logger, listen: options.api ?? DEFAULT_API };
  const api = await (options.api === undefined ? apiIfFree(apiOptions) : startedApi(apiOptions));
  try {
    const plane = await runningPlane(options, {
      ...access,
      logger,
      xds: { listen: options.xds },
      registration: { deregisterAfterSeconds: options.deregisterAfter },
      kubernetes: kubernetes ? { kubeconfig } : undefined,
      signal: starting.signal,
    }).catch((error: unknown) => {
      if (error !== starting.signal.reason) throw error;
    });
    if (plane) {
      api?.serve(plane);
      logger.info({ xds: plane.xdsAddress, api: api?.address }, "serving xDS");
    }
    const signal = await stopped;
    api?.drain();
    logger.info({ signal }, "shutting down");
    if (plane && signal === "SIGTERM") await sleep(options.shutdownDelay * 1000);
    await plane?.close();
    return 0;
  } catch (error) {
    if (!(error instanceof InvalidResourcesError)) throw error;
    reported(error.diagnostics);
    note("meshloom: not starting, since the files have errors");
    return 1;
  } finally {
    await api?.close();
  }
}
