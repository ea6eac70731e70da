// What the benchmark's Node servers share: one JSON command a line comes in, and one JSON answer a line goes out.
import { monitorEventLoopDelay } from "node:perf_hooks";
import { createInterface } from "node:readline";

/** The machine's monotonic clock, so that times compare across processes. */
export const nowMs = () => Number(process.hrtime.bigint()) / 1e6;

function usage() {
  const { user, system } = process.cpuUsage();
  return { cpuMs: (user + system) / 1000, rssMb: process.memoryUsage.rss() / 1e6 };
}

const delay = monitorEventLoopDelay({ resolution: 1 });

function longestBlock() {
  delay.disable();
  const ms = delay.max / 1e6;
  delay.reset();
  return { ms };
}

export async function obey(handlers) {
  const all = { usage, watchLoop: () => void delay.enable(), longestBlock, ...handlers };
  for await (const line of createInterface({ input: process.stdin })) {
    const command = JSON.parse(line);
    process.stdout.write(`${JSON.stringify((await all[command.op](command)) ?? {})}\n`);
  }
  process.exit();
}
