import { pino } from "pino";
import { InvalidResourcesError, startedPlane } from "../../control-plane/control-plane.ts";
import { loadedEngine, type InputOptions } from "../input.ts";
import { note, reported } from "../output.ts";

export default async function run(options: InputOptions & { xds: string }): Promise<number> {
  const logger = pino({ base: undefined, formatters: { level: (level) => ({ level }) } }, process.stderr);
  const stopped = new Promise<string>((resolve) => {
    for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => resolve(signal));
  });
  try {
    const plane = await startedPlane(await loadedEngine(options, { logger, watch: true }), { listen: options.xds });
    logger.info({ xds: plane.xdsAddress }, "serving xDS");
    logger.info({ signal: await stopped }, "shutting down");
    await plane.close();
    return 0;
  } catch (error) {
    if (!(error instanceof InvalidResourcesError)) throw error;
    reported(error.diagnostics);
    note("meshloom: not starting, since the files have errors");
    return 1;
  }
}
