import { setTimeout as sleep } from "node:timers/promises";
import { DEFAULT_API } from "../../api/limits.ts";
import { apiIfFree, startedApi } from "../../api/server.ts";
import { InvalidResourcesError, type PodOptions } from "../../control-plane/index.ts";
import { isInCluster } from "../../sources/stores/location.ts";
import type { TlsFiles } from "../../xds/access/tls-files.ts";
import { runningPlane, type InputOptions } from "../input.ts";
import { createLogger } from "../log.ts";
import { note, reported, UsageError } from "../output.ts";
import { webhooksFromFlags, type WebhookFlags } from "../webhooks.ts";

interface Options extends InputOptions, WebhookFlags {
  logLevel: string;
  shutdownDelay: number;
  deregisterAfter: number;
  tlsCert?: string;
  tlsKey?: string;
  requireTokens?: boolean;
  insecure?: boolean;
  workloadLabel?: string[];
  nodeLabel?: string[];
  ignoredSelectorLabel?: string[];
  inboundTags: boolean;
  kumaZone?: string;
}

const podOptionsOf = (options: Options): PodOptions => ({
  workloadLabels: options.workloadLabel,
  nodeLabels: options.nodeLabel,
  ignoredSelectorLabels: options.ignoredSelectorLabel,
  inboundTags: options.inboundTags,
  kumaZone: options.kumaZone,
});

function tlsFilesOf({ tlsCert: certFile, tlsKey: keyFile }: Options): TlsFiles | undefined {
  if (certFile === undefined && keyFile === undefined) return undefined;
  if (certFile === undefined || keyFile === undefined)
    throw new UsageError("TLS needs a certificate and its key; give both --tls-cert and --tls-key");
  return { certFile, keyFile };
}

export default async function run(options: Options): Promise<number> {
  const { kubernetes, kubeconfig, requireTokens, insecure } = options;
  if (kubeconfig !== undefined && !kubernetes && !isInCluster(options.store))
    throw new UsageError("--kubeconfig has no effect by itself; add --kubernetes");
  const tls = tlsFilesOf(options);
  const logger = createLogger(options.logLevel);
  const webhooks = await webhooksFromFlags(options, tls, logger);
  const access = { tls: webhooks?.tls ?? tls, requireTokens, insecure };
  const stopped = new Promise<string>((resolve) => {
    for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => resolve(signal));
  });
  // A cluster may be away for good, so a signal ends the wait for it.
  const starting = new AbortController();
  void stopped.then(() => starting.abort());
  const apiOptions = { ...access, logger, listen: options.api ?? DEFAULT_API };
  const api = await (options.api === undefined ? apiIfFree(apiOptions) : startedApi(apiOptions));
  try {
    const settings = {
      ...access,
      logger,
      xds: { listen: options.xds },
      registration: { deregisterAfterSeconds: options.deregisterAfter },
      kubernetes: kubernetes ? { kubeconfig, ...podOptionsOf(options) } : undefined,
      signal: starting.signal,
    };
    const plane = await runningPlane(options, settings, { useStore: webhooks?.useStore }).catch((error: unknown) => {
      if (error !== starting.signal.reason) throw error;
    });
    if (plane) {
      await webhooks?.serve(plane).catch(async (error: unknown) => {
        await plane.close();
        throw error;
      });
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
    await Promise.all([api?.close(), webhooks?.close()]);
  }
}
