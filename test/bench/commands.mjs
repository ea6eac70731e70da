// What the benchmark's Node servers share: one JSON command a line comes in, and one JSON answer a line goes out.
import { monitorEventLoopDelay } from "node:perf_hooks";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

/** The machine's monotonic clock, so that times compare across processes. */
export const nowMs = () => Number(process.hrtime.bigint()) / 1e6;

function usage() {
  const { user, system } = process.cpuUsage();
  return { cpuMs: (user + system) / 1000, rssMb: process.memoryUsage.rss() / 1e6 };
}

const delay = monitorEventLoopDelay({ resolution: 1 });

// The monitor times the gaps between its own ticks, so it must tick once before the work and once after it.
export async function watchLoop() {
  delay.enable();
  await sleep(3);
  delay.reset();
  await sleep(3);
}

export async function longestTurn() {
  await sleep(3);
  delay.disable();
  return { turnMs: delay.max / 1e6 };
}

export async function obey(handlers) {
  const all = { usage, watchLoop, longestTurn, ...handlers };
  for await (const line of createInterface({ input: process.stdin })) {
    const command = JSON.parse(line);
    process.stdout.write(`${JSON.stringify((await all[command.op](command)) ?? {})}\n`);
  }
  process.exit();
}
