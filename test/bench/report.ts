import type { Sample } from "./rig.ts";

export function percentile(values: number[], share: number): number {
  return values.toSorted((a, b) => a - b)[Math.ceil(values.length * share) - 1]!;
}

export const median = (values: number[]): number => percentile(values, 0.5);

export const rounded = (value: number): number => Number(value.toPrecision(3));

const WIDTHS = [34, 9, 6, 6, 9, 9, 11, 9];
const line = (cells: unknown[]) =>
  console.log(cells.map((cell, at) => String(cell)[at < 3 ? "padEnd" : "padStart"](WIDTHS[at]!)).join(" "));

export const printHeading = (): void =>
  line(["measure", "server", "mode", "runs", "p50 ms", "p99 ms", "server CPU", "load CPU"]);

export function printRow(measure: string, server: string, mode: string, sample: Partial<Sample> & { times: number[] }) {
  const { times, cpuMs, loadCpuMs } = sample;
  const figures = [median(times), percentile(times, 0.99), cpuMs, loadCpuMs];
  line([measure, server, mode, times.length, ...figures.map((each) => (each === undefined ? "" : rounded(each)))]);
}
