// The ways of measuring that several meshes share.
import { setTimeout as sleep } from "node:timers/promises";
import { range } from "./meshes.ts";
import { starts } from "./options.ts";
import { running, type Imitator } from "./processes.ts";
import { fail, joined, keep, notes, printRow, rounded, timeRatio, type Key, type Sample } from "./report.ts";
import { Rig } from "./rig.ts";
import type { Step } from "./steps.ts";

/** How long memory must stay as it is to count as at rest. It is one period of the proxies' pings. */
const STEADY_SECONDS = 15;
/** V8 starts the collections that give memory back about 100 s, at most, after its last full one. */
const LONGEST_REST_SECONDS = 130;

type Pair = [Sample, Sample];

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

/** Both servers make each step, from rest. Returns their samples. */
export async function comparePushes(measure: string, rigs: Rig[], steps: Step[], warmUp: number): Promise<Pair> {
  const samples = await alternate(rigs, steps, warmUp, (rig, step) => rig.fromRest(step));
  for (const [index, rig] of rigs.entries()) await rig.report(measure, samples[index]!);
  return samples as Pair;
}

/** Returns the loads and cold starts of Meshloom, and the cold starts of the others. The rig's own start is the first. */
export async function compareStarts(first: Rig, others: Imitator[]) {
  const startImitator = others.length > 0 ? await first.imitation() : undefined;
  const rigs: Rig[] = [];
  for (let start = 0; start < starts; start++) {
    rigs.push(start === 0 ? first : await Rig.start(first.mode, first.mesh, first.settings));
    if (start > 0) await rigs.at(-1)!.finish();
    for (const name of others) {
      rigs.push(await startImitator!(name));
      await rigs.at(-1)!.finish();
    }
  }
  const of = (name: Rig["name"], part: "cold" | "loaded" = "cold") =>
    joined(rigs.filter((rig) => rig.name === name).map((rig) => rig[part]));
  for (const name of ["meshloom", ...others] as const)
    printRow(`${first.mesh.name}: all connect`, name, first.mode, of(name));
  return {
    loads: of("meshloom", "loaded"),
    colds: of("meshloom"),
    over: (name: Imitator) => timeRatio(of("meshloom"), of(name)),
  };
}

/** The rigs take turns at batches of steps, of which a third warm up. Returns their samples. */
export async function compareBatches(
  rigs: [measure: string, rig: Rig][],
  [batches, size]: [number, number],
  run: (rig: Rig, indexes: number[]) => Promise<Sample>,
): Promise<Pair> {
  const turns = range(batches, (batch) => range(size, (index) => batch * size + index));
  const samples = await alternate(
    rigs.map(([, rig]) => rig),
    turns,
    batches / 3,
    run,
  );
  for (const [index, [measure, rig]] of rigs.entries()) await rig.report(measure, samples[index]!);
  return samples as Pair;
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
