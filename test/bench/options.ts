// What the command line asks of the benchmark.
import { parseArgs } from "node:util";

const MEASURES = [
  "hot",
  "policy",
  "cold",
  "growth",
  "idle",
  "turns",
  "peer",
  "ports",
  "open-cold",
  "add-service",
  "bystander",
  "open-idle",
  "reconnect",
  "varied-idle",
  "varied-peer",
  "policy-edit",
  "load",
  "files",
  "register",
  "pods",
  "secure",
  "sustained",
  "wide",
  "envoy",
  "traffic",
] as const;
const MODES = ["delta", "sotw"] as const;

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    scale: { type: "string", default: "1" },
    starts: { type: "string" },
    "cpu-prof": { type: "boolean" },
    "heap-snapshot": { type: "boolean" },
    "list-outbounds": { type: "boolean" },
    "skip-check": { type: "boolean" },
  },
});

export const flags = values;
export const starts = Number(values.starts ?? 3);
export const scale = Number(values.scale);

const unknown = positionals.find((arg) => ![...MEASURES, ...MODES].some((known) => known === arg));
if (unknown) throw new Error(`${unknown} is not known; choose from ${[...MEASURES, ...MODES].join(", ")}`);
// A proxy of the sparse mesh calls 20 different services, and 10x numbers its addresses in 16 bits.
if (!(scale >= 0.02 && scale <= 6)) throw new Error("--scale takes a number from 0.02 to 6");
if (!(Number.isInteger(starts) && starts > 0)) throw new Error("--starts takes a whole number, from 1");

/** Those that the arguments name, or else all. */
function chosen<T extends string>(all: readonly T[]): readonly T[] {
  const named = all.filter((each) => positionals.includes(each));
  return named.length > 0 ? named : all;
}

export const modes = chosen(MODES);

export type Measure = (typeof MEASURES)[number];

export const wanted = (...names: Measure[]) => names.some((name) => chosen(MEASURES).includes(name));

/** A count of services or proxies, at the scale that was asked for. */
export const scaled = (count: number) => Math.max(1, Math.round(count * scale));
