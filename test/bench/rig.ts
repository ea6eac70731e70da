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

/** Connects every proxy to a new server, runs `use`, and then checks what every proxy holds. */
export async function withRig<T>(
  name: ServerName,
  mode: Mode,
  paths: Paths,
  use: (rig: Rig) => Promise<T>,
  { options, ca }: RigOptions = {},
): Promise<T> {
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
  const result = await use(rig);
  await load.ask("verify", { steps: rig.applied });
  await load.stop();
  await server.stop();
  return result;
}

/** Times in ms, and the CPU that each took on average. */
export interface Sample {
  times: number[];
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
    return { times, cpuMs: (server - serverBefore) / times.length, loadCpuMs: (load - loadBefore) / times.length };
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

  /** Runs the steps one after another; if `spaced`, each from rest. The first `warmUp` do not count. */
  async series(steps: Step[], { warmUp = 0, spaced = false, budgetMs = Infinity }): Promise<Sample> {
    const run = async (some: Step[]) => {
      const times: number[] = [];
      const until = performance.now() + budgetMs;
      for (const step of some) {
        if (performance.now() > until) break;
        if (this.name === "floor") await this.server.ask("prepare", { step: step.name });
        if (spaced) await this.quiet();
        times.push(await this.timed(step));
      }
      return times;
    };
    await this.sampled(() => run(steps.slice(0, warmUp)));
    return this.sampled(() => run(steps.slice(warmUp)));
  }
}
