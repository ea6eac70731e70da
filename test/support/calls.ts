import { Session } from "node:inspector/promises";

/** By function, how often the work called those of the files that match. V8 counts them, so work is measured with no clock. */
export async function callsMade(files: RegExp, work: () => unknown): Promise<Map<string, number>> {
  const session = new Session();
  session.connect();
  await session.post("Profiler.enable");
  await session.post("Profiler.startPreciseCoverage", { callCount: true });
  await session.post("Profiler.takePreciseCoverage");
  await work();
  const { result } = await session.post("Profiler.takePreciseCoverage");
  await session.post("Profiler.stopPreciseCoverage");
  session.disconnect();
  return new Map(
    result
      .filter(({ url }) => files.test(url))
      .flatMap(({ url, functions }) =>
        functions.map(({ functionName, ranges: [{ startOffset, count }] }) => [
          `${url} ${functionName} ${startOffset}`,
          count,
        ]),
      ),
  );
}

/** The calls of every function, or of those with one name. */
export const total = (calls: Map<string, number>, name?: string) =>
  [...calls].reduce((sum, [key, count]) => (!name || key.includes(` ${name} `) ? sum + count : sum), 0);
