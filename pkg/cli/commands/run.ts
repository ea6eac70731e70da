import { pino } from "pino";
import type { AccessOptions } from "../../control-plane/access.ts";
import { InvalidResourcesError, startedPlane } from "../../control-plane/control-plane.ts";
import { loadedEngine, type InputOptions } from "../input.ts";
import { note, reported, UsageError } from "../output.ts";

interface Options extends InputOptions {
  xds: string;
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
  if (kubeconfig !== undefined && !kubernetes)
    throw new UsageError("--kubeconfig has no effect by itself; add --kubernetes");
  const access = accessOf(options);
  const logger = pino({ base: undefined, formatters: { level: (level) => ({ level }) } }, process.stderr);
  const stopped = new Promise<string>((resolve) => {
    for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => resolve(signal));
  });
  try {
    const engine = await loadedEngine(options, { logger, watch: true });
    const starting = startedPlane(engine, { listen: options.xds }, kubernetes ? { kubeconfig } : undefined, access);
    // A cluster may be away for good, so a signal ends the wait for it.
    const plane = await Promise.race([starting, stopped.then(() => undefined)]);
    if (plane) logger.info({ xds: plane.xdsAddress }, "serving xDS");
    logger.info({ signal: await stopped }, "shutting down");
    if (!plane) await engine.close();
    await (await starting.catch(() => undefined))?.close();
    return 0;
  } catch (error) {
    if (!(error instanceof InvalidResourcesError)) throw error;
    reported(error.diagnostics);
    note("meshloom: not starting, since the files have errors");
    return 1;
  }
}
