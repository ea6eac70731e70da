import { readFileSync } from "node:fs";

/** The most resident memory that a process has had, in bytes. */
export const peakMemoryOf = (pid?: number) =>
  Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))![1]) * 1024;
