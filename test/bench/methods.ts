// The ways of measuring that several meshes share.
import { setTimeout as sleep } from "node:timers/promises";
import { range } from "./meshes.ts";
import { starts } from "./options.ts";
import { running, type Imitator } from "./processes.ts";
import {
  cpuRatio,
  fail,
  joined,
  keep,
  notes,
  printRow,
  rounded,
  timeRatio,
  type Figure,
  type Key,
  type Sample,
} from "./report.ts";
import { Rig } from "./rig.ts";
import type { Step } from "./steps.ts";

/** How long memory must stay as it is to count as at rest. It is one period of the proxies' pings. */
const STEADY_SECONDS = 15;
/** V8 starts the collections that give memory back about 100 s, at most, after its last full one. */
const LONGEST_REST_SECONDS = 130;

type Pair = [Sample, Sample];

/** Gives each rig each turn in order, so that a noisy machine slows them alike. The first `warmUp` turns do not count. */
async function alternate<Turn>(
  rigs: Rig[],
  turns: Turn[],
  warmUp: number,
  run: (rig: Rig, turn: Turn) => Promise<Sample>,
): Promise<Sample[]> {
  const samples = rigs.map((): Sample[] => []);
  for (const turn of turns) for (const [index, rig] of rigs.entries()) samples[index]!.push(await run(rig, turn));
  return samples.map((each) => joined(each.slice(warmUp)));
}

/** Both servers make each step, from rest. Returns their samples. */
export async function comparePushes(measure: string, rigs: Rig[], steps: Step[], warmUp: number): Promise<Pair> {
  const samples = await alternate(rigs, steps, warmUp, (rig, step) => rig.fromRest(step));
  for (const [index, rig] of rigs.entries()) await rig.report(measure, samples[index]!);
  return samples as Pair;
}

/** Starts Meshloom and the other server in turn. The rig's own start is the first. */
export async function compareStarts(first: Rig, other: Imitator) {
  const startImitator = await first.imitation();
  const ended = (rig: Rig) => rig.finish().then(() => rig);
  const [ours, others] = [[first], [await ended(await startImitator(other))]];
  while (ours.length < starts) {
    ours.push(await ended(await Rig.start(first.mode, first.mesh, first.settings)));
    others.push(await ended(await startImitator(other)));
  }
  const [colds, theirs] = [ours, others].map((rigs) => joined(rigs.map(({ cold }) => cold))) as Pair;
  printRow(`${first.mesh.name}: cold start`, "meshloom", first.mode, colds);
  printRow(`${first.mesh.name}: cold start`, other, first.mode, theirs);
  return { loads: joined(ours.map(({ loaded }) => loaded)), colds, ratio: timeRatio(colds, theirs) };
}

/** Returns a function that notes Meshloom's collections since. One full one can cost as much as 200 changes. */
async function watchCollections(measure: string, rig: Rig): Promise<() => Promise<void>> {
  if (rig.name !== "meshloom") return async () => {};
  const before = await rig.server.ask("collections");
  return async () => {
    const after = await rig.server.ask("collections");
    const [full, fullMs, young, youngMs] = ["full", "fullMs", "young", "youngMs"].map((key) =>
      Math.round(after[key] - before[key]),
    );
    notes.add(
      `${measure}, ${rig.mode}: ${full} full collections paused it for ${fullMs} ms, and ${young} young for ${youngMs} ms`,
    );
  };
}

const cpuToCollect = async (rig: Rig) => (await rig.sampled(() => rig.server.ask("heap").then(() => [0]))).cpus[0]!;

interface Batches {
  warmUp: number;
  count: number;
  size: number;
  /**
   * Makes each side pay for at least one full collection, whenever V8 starts its own. The heaps are collected
   * before the batches, which clears what starting left, and again after them, which is shared among the batches.
   */
  collect?: boolean;
}

/** Two rigs take turns at batches of steps. Returns the first one's CPU for a step over the second's. */
export async function compareCpu(
  sides: [measure: string, rig: Rig][],
  { warmUp, count, size, collect }: Batches,
  run: (rig: Rig, indexes: number[]) => Promise<Sample>,
): Promise<Figure> {
  const rigs = sides.map(([, rig]) => rig);
  const batches = range(warmUp + count, (batch) => range(size, (index) => batch * size + index));
  await alternate(rigs, batches.slice(0, warmUp), 0, run);
  if (collect) for (const rig of rigs) await cpuToCollect(rig);
  const watches = await Promise.all(sides.map((side) => watchCollections(...side)));
  const samples = await alternate(rigs, batches.slice(warmUp), 0, run);
  for (const note of watches) await note();
  for (const [index, [measure, rig]] of sides.entries()) {
    const sample = samples[index]!;
    if (collect) {
      const cpuMs = await cpuToCollect(rig);
      notes.add(`${measure}, ${rig.mode}: the closing collection took ${rounded(cpuMs)} ms of CPU`);
      sample.cpus = sample.cpus.map((each) => each + cpuMs / sample.times.length);
    }
    await rig.report(measure, sample);
  }
  return cpuRatio(samples[0]!, samples[1]!);
}

/** Nothing is forced. It waits for V8 to collect by itself, as in any idle process, and for the figure to settle. */
async function readMemoryAtRest(rig: Rig, key: Key): Promise<void> {
  const read = async () => ({ ...(await rig.server.ask("usage")), ...(await rig.server.ask("collections")) });
  const [readings, began] = [[await read()], performance.now()];
  // A collection that the work itself began may still be under way, and it would return little.
  await sleep(5000);
  const { full } = await rig.server.ask("collections");
  const isAtRest = (earlier = readings.at(-1 - STEADY_SECONDS), now = readings.at(-1)) =>
    earlier?.full > full && earlier.full === now.full && now.rssMb > earlier.rssMb * 0.99;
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
  keep(key, rig.mode, { value: rssMb });
}

/** The rigs that are being left idle while other measures run. */
export const resting: Promise<void>[] = [];

/** Ends the rig. Given a key, it first leaves it to come to rest, in the background, and reads its memory. */
export async function retire(rig: Rig, key: Key | false): Promise<void> {
  await rig.check();
  if (!key) return rig.stop();
  // A later measure's failure must not end them.
  for (const child of [rig.load, rig.server]) running.delete(child);
  const read = readMemoryAtRest(rig, key).then(() => rig.stop());
  resting.push(
    read.catch((error) => {
      fail(`${key} ${rig.mode}`, error);
      for (const child of [rig.load, rig.server]) child.kill();
    }),
  );
}
