// What the benchmark prints: a row for each measure as it ends, then notes, docs/performance.md's tables, and JSON.

/** What each figure is, and its target if it has one. */
const FIGURES = {
  hotVsFloor: ["sparse: hot endpoint, time", 1.3],
  policyVsFloor: ["sparse: mesh-wide edit, time", 2],
  coldVsFloor: ["sparse: cold start, time", 2.5],
  secureColdVsFloor: ["secure: the same", 2.5],
  openColdVsFloor: ["open: the same", 2],
  addServiceVsFloor: ["open: new service, time", 2],
  sparseCpuVsLinearCache: ["sparse: endpoint", 1],
  hotCpuVsLinearCache: ["sparse: hot endpoint", 1],
  variedCpuVsLinearCache: ["varied: endpoint"],
  cpuVsLinearCache: ["wide: endpoint", 1],
  cpuVsSnapshotCache: ["wide: endpoint", 0.2],
  sparseColdVsLinearCache: ["sparse: cold start, time"],
  variedColdVsLinearCache: ["varied: the same"],
  growthAt10x: ["Endpoint, CPU: 10x over sparse", 1.3],
  loadGrowthAt10x: ["Load, time: 10x over sparse", 12],
  bystanderGrowth: ["open: one proxy's policy, CPU: 2,000 connected over 200", 1.5],
  policyEditGrowth: ["per-service: edit, CPU: 2,000 services over 200", 2],
  registerVsCold: ["sparse: all register, CPU", 1.5],
  reconnectVsCold: ["open: all reconnect, CPU", 0.5],
  longestTurnMs: ["sparse: the event loop's longest turn", 100],
  loadTurnMs: ["In a load"],
  coldTurnMs: ["In a cold start"],
  editTurnMs: ["In a mesh-wide edit"],
  rssMb: ["sparse: memory at rest", 280],
  linearCacheRssMb: ["sparse: the peer's"],
  portsRssMb: ["ports: memory at rest"],
  openRssMb: ["open: the same", 500],
  variedRssMb: ["varied: the same", 650],
  variedLinearCacheRssMb: ["varied: the peer's"],
  podsHeapMb: ["Heap that 10,000 Pods add", 100],
} satisfies Record<string, [measure: string, target?: number]>;

export type Key = keyof typeof FIGURES;

/** All in ms. */
export interface Sample {
  times: number[];
  /** The longest turn of the event loop, in each run that was watched. */
  turns: number[];
  /** The server's mean CPU for a run, in each batch of runs. */
  cpus: number[];
  loadCpuMs?: number;
}

export interface Figure {
  value: number;
  spread?: number[];
}

/** By key, and then by xDS mode, which is "" where none applies. */
const figures = new Map<string, Map<string, Figure>>();
/** By measure and server, and then by mode. */
const rows = new Map<string, Map<string, string>>();
const failed: string[] = [];
export const notes = new Set<string>();

function percentile(values: number[], share: number): number {
  return values.toSorted((a, b) => a - b)[Math.ceil(values.length * share) - 1]!;
}

export const median = (values: number[]): number => percentile(values, 0.5);
const mean = (values: number[]) => values.reduce((sum, each) => sum + each, 0) / values.length;
export const rounded = (value: number): number => Number(value.toPrecision(3));

/** The samples must be of equally many runs. */
export const joined = (samples: Sample[]): Sample => ({
  times: samples.flatMap(({ times }) => times),
  turns: samples.flatMap(({ turns }) => turns),
  cpus: samples.flatMap(({ cpus }) => cpus),
  loadCpuMs: mean(samples.map(({ loadCpuMs }) => loadCpuMs ?? NaN)),
});

/** The spread is the quartiles of the pairs' own ratios, which for three pairs are the least and the greatest. */
export function ratio(over: number[], under: number[], average = median): Figure {
  const pairs = over.map((each, index) => each / under[index]!);
  const value = average(over) / average(under);
  return pairs.length > 1 ? { value, spread: [percentile(pairs, 0.25), percentile(pairs, 0.75)] } : { value };
}

export const timeRatio = (over: Sample, under: Sample): Figure => ratio(over.times, under.times);
export const cpuRatio = (over: Sample, under: Sample): Figure => ratio(over.cpus, under.cpus, mean);

const WIDTHS = [36, 9, 6, 6, 9, 9, 11, 9, 13];
const line = (cells: unknown[]) =>
  console.log(cells.map((cell, at) => String(cell)[at < 3 ? "padEnd" : "padStart"](WIDTHS[at]!)).join(" "));

export const printHeading = (): void =>
  line(["measure", "server", "mode", "runs", "p50 ms", "p99 ms", "server CPU", "load CPU", "longest turn"]);

export function printRow(measure: string, server: string, mode: string, sample: Partial<Sample> & { times: number[] }) {
  const { times, cpus = [], turns = [], loadCpuMs = NaN } = sample;
  const all = [median(times), percentile(times, 0.99), mean(cpus), loadCpuMs, Math.max(...turns)];
  const cells = all.map((each) => (Number.isFinite(each) ? rounded(each) : "-"));
  line([measure, server, mode, times.length, ...cells]);
  const row = `${measure}${server === "meshloom" ? "" : `, ${server}`}`;
  const byMode = rows.get(row) ?? new Map<string, string>();
  // Meshloom runs some measures again for another comparison. The table has the first.
  if (!byMode.has(mode)) rows.set(row, byMode.set(mode, cells.slice(0, 3).join("/")));
}

/** Of several figures for one key and mode, it keeps the worst. */
export function keep(key: Key, mode: string, figure: Figure): void {
  const byMode = figures.get(key) ?? new Map<string, Figure>();
  if (!(figure.value < (byMode.get(mode)?.value ?? -Infinity))) figures.set(key, byMode.set(mode, figure));
}

export function fail(measure: string, error: unknown): void {
  console.error(`${measure} FAILED:`, error);
  notes.add(`${measure} FAILED: ${String(error)}`);
  failed.push(measure);
  process.exitCode = 1;
}

export function printTable(heading: string[], body: unknown[][]): void {
  console.log();
  for (const cells of [heading, ...body])
    console.log(`| ${cells.join(" | ")} |${cells === heading ? `\n|${"---|".repeat(heading.length)}` : ""}`);
}

/** What was measured in neither mode, or in both at once, goes in the first column. */
const columns = <T>(byMode: Map<string, T>) => [
  byMode.get("delta") ?? byMode.get("mixed") ?? byMode.get(""),
  byMode.get("sotw"),
];

/** The last line has the worse mode's figures, and whatever makes them other than the targets' own. */
export function printResults(settings: object): void {
  console.log(`\n${[...notes, `${Math.round(process.uptime())} s in all`].join("\n")}`);
  printTable(
    ["Measure", "Delta", "State of the world"],
    Array.from(rows, ([row, byMode]) => [row, ...columns(byMode)]),
  );
  const worst: Record<string, number> = {};
  const body = Object.entries<[string, number?]>(FIGURES).flatMap(([key, [measure, target]]) => {
    const byMode = figures.get(key);
    if (!byMode) return [];
    worst[key] = rounded(Math.max(...Array.from(byMode.values(), ({ value }) => value)));
    const cells = columns(byMode).map(
      (each) => each && `${rounded(each.value)}${each.spread ? ` (${each.spread.map(rounded).join("–")})` : ""}`,
    );
    return [[`\`${key}\``, measure, ...cells, target && worst[key] > target ? `${target}, missed` : target]];
  });
  printTable(["Key", "Measure", "Delta", "State of the world", "Target"], body);
  console.log(`\n${JSON.stringify({ ...worst, ...settings, ...(failed.length > 0 && { failed }) })}`);
}
