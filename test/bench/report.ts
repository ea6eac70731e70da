// What the benchmark prints: a row for each measure, then notes, then the targets' figures.

const TARGETS = {
  hotVsFloor: 1.3,
  growthAt10x: 1.3,
  cpuVsSnapshotCache: 0.2,
  cpuVsLinearCache: 1,
  policyVsFloor: 2,
  coldVsFloor: 2.5,
  loadGrowthAt10x: 12,
  rssMb: 280,
  openRssMb: 500,
  variedRssMb: 650,
  openColdVsFloor: 2,
  addServiceVsFloor: 2,
  bystanderGrowth: 1.5,
  policyEditGrowth: 2,
  registerVsCold: 1.5,
  podsHeapMb: 100,
};

export type Key = keyof typeof TARGETS;

/** Times in ms, and the CPU that each took on average. */
export interface Sample {
  times: number[];
  /** The longest turn of the event loop, for each step that was made from rest. */
  blocks: number[];
  cpuMs: number;
  loadCpuMs: number;
}

const results = new Map<string, number>();
export const notes = new Set<string>();

export function percentile(values: number[], share: number): number {
  return values.toSorted((a, b) => a - b)[Math.ceil(values.length * share) - 1]!;
}

export const median = (values: number[]): number => percentile(values, 0.5);

export const rounded = (value: number): number => Number(value.toPrecision(3));

const WIDTHS = [42, 9, 6, 6, 9, 9, 11, 9];
const line = (cells: unknown[]) =>
  console.log(cells.map((cell, at) => String(cell)[at < 3 ? "padEnd" : "padStart"](WIDTHS[at]!)).join(" "));

export const printHeading = (): void =>
  line(["measure", "server", "mode", "runs", "p50 ms", "p99 ms", "server CPU", "load CPU"]);

export function printRow(measure: string, server: string, mode: string, sample: Partial<Sample> & { times: number[] }) {
  const { times, cpuMs, loadCpuMs } = sample;
  const figures = [median(times), percentile(times, 0.99), cpuMs, loadCpuMs];
  line([measure, server, mode, times.length, ...figures.map((each) => (each === undefined ? "" : rounded(each)))]);
}

export function keepWorst(key: Key, value: number): void {
  results.set(key, Math.max(results.get(key) ?? 0, rounded(value)));
}

/** The last line has the figures, and the settings that make them other than the targets' own. */
export function printResults(settings: object): void {
  console.log(`\n${[...notes, `${Math.round(process.uptime())} s in all`].join("\n")}\n`);
  const measured = Object.entries(TARGETS).flatMap(([key, target]) => {
    const value = results.get(key);
    if (value === undefined) return [];
    console.log(`${key.padEnd(20)} ${String(value).padStart(8)}  at most ${target}${value > target ? ": missed" : ""}`);
    return [[key, value]];
  });
  console.log(JSON.stringify({ ...Object.fromEntries(measured), ...settings }));
}
