import { pino } from "pino";
import { InvalidResourcesError, startedPlane } from "../../control-plane/control-plane.ts";
import { loadedEngine, type InputOptions } from "../input.ts";
import { note, reported, UsageError } from "../output.ts";

export default async function run(options: InputOptions & { xds: string; kubeconfig?: string }): Promise<number> {
  const { kubernetes, kubeconfig } = options;
  if (kubeconfig !== undefined && !kubernetes)
    throw new UsageError("--kubeconfig has no effect by itself; add --kubernetes");
  const logger = pino({ base: undefined, formatters: { level: (level) => ({ level }) } }, process.stderr);
  const stopped = new Promise<string>((resolve) => {
    for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => resolve(signal));
  });
  try {
    const engine = await loadedEngine(options, { logger, watch: true });
    const starting = startedPlane(engine, { listen: options.xds }, kubernetes ? { kubeconfig } : undefined);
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
