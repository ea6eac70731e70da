// The ways of measuring that several meshes share.
import { setTimeout as sleep } from "node:timers/promises";
import { range } from "./meshes.ts";
import { flags } from "./options.ts";
import { keepWorst, median, notes, printRow, rounded, type Key, type Sample } from "./report.ts";
import { Rig } from "./rig.ts";
import type { Step } from "./steps.ts";

/** How long memory must stay as it is to count as at rest. It is one period of the proxies' pings. */
const STEADY_SECONDS = 15;
/** V8 starts the collections that give memory back about 100 s, at most, after its last full one. */
const LONGEST_REST_SECONDS = 130;

function joined(samples: Sample[]): Sample {
  const times = samples.flatMap((each) => each.times);
  const mean = (key: "cpuMs" | "loadCpuMs") =>
    samples.reduce((sum, each) => sum + each[key] * each.times.length, 0) / times.length;
  return {
    times,
    blocks: samples.flatMap(({ blocks }) => blocks),
    cpuMs: mean("cpuMs"),
    loadCpuMs: mean("loadCpuMs"),
  };
}

/** Gives each rig each turn in order, so that a noisy machine slows them alike. The first `warmUp` turns do not count. */
export async function alternate<Turn>(
  rigs: Rig[],
  turns: Turn[],
  warmUp: number,
  run: (rig: Rig, turn: Turn) => Promise<Sample>,
): Promise<Sample[]> {
  const samples = rigs.map((): Sample[] => []);
  for (const turn of turns) for (const [index, rig] of rigs.entries()) samples[index]!.push(await run(rig, turn));
  return samples.map((each) => joined(each.slice(warmUp)));
}

/** Returns Meshloom's median time for a step over the floor's. */
export async function comparePushes(measure: string, ours: Rig, floor: Rig, steps: Step[], warmUp: number) {
  const [our, least] = await alternate([ours, floor], steps, warmUp, (rig, step) => rig.fromRest(step));
  const turns = ({ blocks }: Sample) => `${rounded(median(blocks))}, at worst ${rounded(Math.max(...blocks))}`;
  notes.add(`${measure}, ${ours.mode}: the event loop's longest turn, in ms: ${turns(our!)}; floor ${turns(least!)}`);
  return median((await ours.report(measure, our!)).times) / median((await floor.report(measure, least!)).times);
}

/** Returns Meshloom's median time to configure every proxy over the floor's. The rig's own start is the first. */
export async function compareStarts(first: Rig, usualStarts: number): Promise<number> {
  const startImitator = await first.imitation();
  const coldOf = (rig: Rig) => rig.finish().then(() => rig.cold);
  const [ours, floors] = [[first.cold], [await coldOf(await startImitator("floor"))]];
  while (ours.length < Number(flags.starts ?? usualStarts)) {
    ours.push(await coldOf(await Rig.start(first.mode, first.mesh)));
    floors.push(await coldOf(await startImitator("floor")));
  }
  const [measure, our, least] = [`${first.mesh.name}: all connect`, joined(ours), joined(floors)];
  printRow(measure, "meshloom", first.mode, our);
  printRow(measure, "floor", first.mode, least);
  return median(our.times) / median(least.times);
}

/** Returns the second rig's CPU for a step over the first's. They take turns at batches of 20, of which a third warm up. */
export async function compareGrowth(
  rigs: Record<string, Rig>,
  batches: number,
  run: (rig: Rig, indexes: number[]) => Promise<Sample>,
): Promise<number> {
  const turns = range(batches, (batch) => range(20, (index) => batch * 20 + index));
  const samples = await alternate(Object.values(rigs), turns, batches / 3, run);
  for (const [index, [measure, rig]] of Object.entries(rigs).entries()) await rig.report(measure, samples[index]!);
  return samples[1]!.cpuMs / samples[0]!.cpuMs;
}

/** Nothing is forced. It waits for V8 to collect by itself, as in any idle process, and for the figure to settle. */
async function readMemoryAtRest(rig: Rig, key: Key): Promise<void> {
  const read = async () => ({ ...(await rig.server.ask("usage")), ...(await rig.server.ask("collections")) });
  const [readings, began] = [[await read()], performance.now()];
  // A collection that the work itself began may still be under way, and it would return little.
  await sleep(5000);
  await rig.server.ask("watchCollections");
  const isAtRest = (earlier = readings.at(-1 - STEADY_SECONDS), now = readings.at(-1)) =>
    earlier?.fullCollections > 0 && earlier.fullCollections === now.fullCollections && now.rssMb > earlier.rssMb * 0.99;
  while (!isAtRest() && performance.now() < began + LONGEST_REST_SECONDS * 1000)
    readings.push(await sleep(1000).then(read));
  const [{ rssMb, cpuMs, memory }, earlier] = [readings.at(-1), readings.at(-1 - STEADY_SECONDS)];
  const share = rounded((cpuMs - earlier.cpuMs) / STEADY_SECONDS / 10);
  notes.add(
    `${rig.mesh.name}, ${rig.mode}: ${rounded(readings[0].rssMb)} MB after its work, and ${rounded(rssMb)} MB and ${share}% of a core at rest, ${rounded((performance.now() - began) / 1000)} s later`,
  );
  const [used, total, external] = [memory.heapUsed, memory.heapTotal, memory.external].map((each) =>
    rounded(each / 1e6),
  );
  notes.add(`  its heap holds ${used} MB in ${total} MB of pages, and its buffers ${external} MB`);
  keepWorst(key, rssMb);
  await rig.stop();
}

/** The rigs that are being left idle while other measures run. */
export const resting: Promise<void>[] = [];

/** Ends the rig. Given a key, it first leaves it to come to rest, in the background, and reads its memory. */
export async function retire(rig: Rig, key: Key | false): Promise<void> {
  await rig.check();
  if (key) resting.push(readMemoryAtRest(rig, key));
  else await rig.stop();
}
