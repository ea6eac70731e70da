// Starts a server and the load generator, each in its own process, and times changes between them.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { codecFor } from "../../dist/envoy/codec.js";
import { MESSAGE_NAMES, typeUrl } from "../../dist/envoy/types.js";
import { featuresOf } from "../../dist/generate/client.js";
import { BUILT_IN_PLUGINS } from "../../dist/plugins/index.js";
import { createRegistry } from "../../dist/policy/registry.js";
import type { Step } from "./meshes.ts";

export type ServerName = "meshloom" | "floor" | "snapshot" | "linear";
/** In `mixed`, half of the proxies use each. */
export type Mode = "delta" | "sotw" | "mixed";

const HERE = import.meta.dirname;
export const WORK = join(HERE, "../../.cache/bench");
const GO_BINARY = join(WORK, "bench");

export function buildGo(): void {
  mkdirSync(WORK, { recursive: true });
  execFileSync("go", ["build", "-o", GO_BINARY, "."], { cwd: join(HERE, "go"), stdio: "inherit" });
}

/** Envoy's first request lists its few hundred extensions, which is most of what a server reads from it. */
function envoyNode(): string {
  const needed = Object.values(featuresOf(createRegistry(BUILT_IN_PLUGINS))).flatMap((each) => each.extensions ?? []);
  const others = Array.from({ length: 300 }, (_, index) => `envoy.filters.http.extension_${index}`);
  const extensions = [...needed, ...others].map((name) => ({
    name,
    category: "envoy.filters.http",
    typeUrls: [`${name}.v3.Configuration`],
  }));
  const userAgentBuildVersion = { version: { majorNumber: 1, minorNumber: 40 } };
  const node = { userAgentName: "envoy", userAgentBuildVersion, extensions };
  return Buffer.from(codecFor().encode("envoy.config.core.v3.Node", node).bytes).toString("base64");
}

/** Returns the path of a file for the processes to read. */
export function written(name: string, value: object): string {
  const path = join(WORK, `${name}.json`);
  writeFileSync(path, JSON.stringify(value));
  return path;
}

/** Writes a mesh, and a recording of it and of the steps. */
export function recorded(name: string, mesh: object, steps: Pick<Step, "name" | "apply">[]) {
  const paths = { mesh: written(name, mesh), recording: join(WORK, `${name}.recording.json`) };
  const stepsPath = written(`${name}.steps`, steps);
  execFileSync(process.execPath, [join(HERE, "record.mjs"), paths.mesh, stepsPath, paths.recording], {
    stdio: "inherit",
  });
  return paths;
}

type Paths = ReturnType<typeof recorded>;

/** It ends when its input does, so none outlives the benchmark. */
function child(command: string, ...args: string[]) {
  const process = spawn(command, args, { stdio: ["pipe", "pipe", "inherit"] });
  const closed = once(process, "close");
  const lines = createInterface({ input: process.stdout })[Symbol.asyncIterator]();
  return {
    async ask(op: string, fields: object = {}) {
      process.stdin.write(`${JSON.stringify({ op, ...fields })}\n`);
      const { value, done } = await lines.next();
      const answer = done ? { error: "the process ended" } : JSON.parse(value);
      if (answer.error) throw new Error(`${args.join(" ")}: ${op}: ${answer.error}`);
      return answer;
    },
    async stop() {
      process.stdin.end();
      await closed;
    },
  };
}

function serverProcess(name: ServerName, { mesh, recording }: Paths) {
  if (name === "floor") return child(process.execPath, join(HERE, "floor.mjs"), recording);
  if (name !== "meshloom") return child(GO_BINARY, name, recording);
  const flags = process.env.BENCH_NODE_FLAGS?.split(" ") ?? [];
  return child(process.execPath, "--expose-gc", ...flags, join(HERE, "meshloom.mjs"), mesh);
}

export interface RigOptions {
  /** For `createControlPlane`. */
  options?: object;
  /** The server's certificate. With it, proxies connect by TLS, each with its own token. */
  ca?: string;
}

export async function startedServer(name: ServerName, mode: Mode, paths: Paths, options?: object) {
  const server = serverProcess(name, paths);
  const { address, loadMs } = await server.ask("start", { mode, options });
  return { server, address, loadMs };
}

/** Connects every proxy to a new server. */
export async function startedRig(name: ServerName, mode: Mode, paths: Paths, { options, ca }: RigOptions = {}) {
  const { server, address, loadMs } = await startedServer(name, mode, paths, options);
  const load = child(GO_BINARY, "load", paths.recording);
  const rig = new Rig(name, mode, server, load, loadMs);
  const connect = { address, mode, node: envoyNode(), ...(ca && { ca, ...(await server.ask("tokens")) }) };
  await load.ask("usage");
  await rig.quiet();
  rig.cold = await rig.sampled(async () => {
    const { started, at } = await load.ask("connect", connect);
    return [at - started];
  });
  return rig;
}

export async function withRig<T>(
  name: ServerName,
  mode: Mode,
  paths: Paths,
  use: (rig: Rig) => Promise<T>,
  options?: RigOptions,
): Promise<T> {
  const rig = await startedRig(name, mode, paths, options);
  const result = await use(rig);
  await rig.finish();
  return result;
}

/** Gives each rig each turn in order, so that a noisy machine slows them alike. The first `warmUp` turns do not count. */
export async function alternating<Turn>(
  rigs: Rig[],
  turns: Turn[],
  warmUp: number,
  run: (rig: Rig, turn: Turn) => Promise<Sample>,
): Promise<Sample[]> {
  const samples = rigs.map((): Sample[] => []);
  for (const turn of turns) for (const [index, rig] of rigs.entries()) samples[index]!.push(await run(rig, turn));
  return samples.map((each) => joined(each.slice(warmUp)));
}

export function joined(samples: Sample[]): Sample {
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

/** Times in ms, and the CPU that each took on average. */
export interface Sample {
  times: number[];
  /** The longest turn of the event loop, for each step that was made from rest. */
  blocks: number[];
  cpuMs: number;
  loadCpuMs: number;
}

type Child = ReturnType<typeof child>;

export class Rig {
  /** The names of the steps so far. */
  readonly applied: string[] = [];
  cold!: Sample;

  constructor(
    readonly name: ServerName,
    readonly mode: Mode,
    readonly server: Child,
    readonly load: Child,
    readonly loadMs: number,
  ) {}

  /** Checks what every proxy holds, and ends both processes. */
  async finish(): Promise<void> {
    await this.load.ask("verify", { steps: this.applied });
    await this.load.stop();
    await this.server.stop();
  }

  /** Waits until the server has dealt with the last ACKs. */
  async quiet(): Promise<void> {
    for (let before = -Infinity, tries = 0; tries < 1000; tries++) {
      const { cpuMs } = await this.server.ask("usage");
      if (cpuMs - before < 3) return;
      before = cpuMs;
      await sleep(20);
    }
    throw new Error(`${this.name} stays busy`);
  }

  async sampled(run: () => Promise<number[]>): Promise<Sample> {
    const cpu = async () => [(await this.server.ask("usage")).cpuMs, (await this.load.ask("usage")).cpuMs];
    const [serverBefore, loadBefore] = await cpu();
    const times = await run();
    await this.quiet();
    const [server, load] = await cpu();
    return {
      times,
      blocks: [],
      cpuMs: (server - serverBefore) / times.length,
      loadCpuMs: (load - loadBefore) / times.length,
    };
  }

  /** From the change to the last proxy's receipt. `change` returns when it was made. */
  async timed(step: Step, change = () => this.server.ask("apply", { step: step.name, resources: step.apply })) {
    const { type, marker, receipts } = step;
    await this.load.ask("expect", { type: typeUrl(MESSAGE_NAMES[type]), marker: marker.toString("base64"), receipts });
    const made = await change();
    const received = await this.load.ask("wait");
    this.applied.push(step.name);
    return received.at - made.at;
  }

  /** One step, on a server that has nothing else to do. */
  async fromRest(step: Step): Promise<Sample> {
    if (this.name === "floor") await this.server.ask("prepare", { step: step.name });
    await this.quiet();
    await this.server.ask("watchLoop");
    const sample = await this.sampled(async () => [await this.timed(step)]);
    return { ...sample, blocks: [(await this.server.ask("longestBlock")).ms] };
  }

  /** Runs the steps one after another, or as many as fit in the time. */
  series(steps: Step[], budgetMs = Infinity): Promise<Sample> {
    return this.sampled(async () => {
      const times: number[] = [];
      const until = performance.now() + budgetMs;
      for (const step of steps) if (performance.now() < until) times.push(await this.timed(step));
      return times;
    });
  }
}
