// The benchmark's child processes: the servers and the load generator.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { asYaml, type Mesh, type Resource } from "./meshes.ts";
import { flags } from "./options.ts";
import { notes, type Sample } from "./report.ts";

const HERE = import.meta.dirname;
export const WORK = join(HERE, "../../.cache/bench");
const GO_BINARY = join(WORK, "bench");
const LONGEST_ANSWER_MS = 300_000;

export interface Child {
  /** Resolves with the process's answer, as JSON. */
  ask(op: string, fields?: object): Promise<any>;
  stop(): Promise<void>;
  kill(): void;
}

export function buildGo(): void {
  mkdirSync(WORK, { recursive: true });
  execFileSync("go", ["build", "-o", GO_BINARY, "."], { cwd: join(HERE, "go"), stdio: "inherit" });
}

/** Those that a failed measure would leave behind. */
export const running = new Set<Child>();

/** It ends when its input does, so none outlives the benchmark. */
function startChild(command: string, ...args: string[]): Child {
  const process = spawn(command, args, { stdio: ["pipe", "pipe", "inherit"] });
  const closed = once(process, "close");
  const lines = createInterface({ input: process.stdout })[Symbol.asyncIterator]();
  // If it has died, `ask` says so.
  process.stdin.on("error", () => {});
  const kill = () => void process.kill("SIGKILL");
  const child: Child = {
    async ask(op, fields) {
      process.stdin.write(`${JSON.stringify({ op, ...fields })}\n`);
      const deadline = setTimeout(kill, LONGEST_ANSWER_MS);
      const { value, done } = await lines.next();
      clearTimeout(deadline);
      const answer = done ? { error: "the process ended, or was ended for taking too long" } : JSON.parse(value);
      if (answer.error) throw new Error(`${args.join(" ")}: ${op}: ${answer.error}`);
      return answer;
    },
    async stop() {
      running.delete(child);
      process.stdin.end();
      await closed;
    },
    kill,
  };
  running.add(child);
  return child;
}

export const startLoad = () => startChild(GO_BINARY, "load");

/** The servers that send what Meshloom was seen to send. */
export type Imitator = "floor" | "snapshot" | "linear";

export const startImitator = (name: Imitator) =>
  name === "floor" ? startChild(process.execPath, join(HERE, "floor.mjs")) : startChild(GO_BINARY, name);

/** Returns a folder that holds them, 30 to a YAML file. */
export function writeFiles(resources: Resource[]): string {
  const folder = join(WORK, "files");
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder);
  for (let at = 0; at < resources.length; at += 30)
    writeFileSync(join(folder, `${at}.yaml`), asYaml(resources.slice(at, at + 30)));
  return folder;
}

/** Resolves once it has loaded the mesh. The options are for `createControlPlane`. */
export async function startMeshloom(mesh: Mesh, options?: object) {
  const nodeFlags = process.env.BENCH_NODE_FLAGS?.split(" ") ?? [];
  const server = startChild(process.execPath, "--expose-gc", ...nodeFlags, join(HERE, "meshloom.mjs"));
  const path = join(WORK, `${mesh.name}.json`);
  writeFileSync(path, JSON.stringify(mesh.resources));
  if (flags["cpu-prof"]) await server.ask("startProfile");
  const { address, loadMs, turnMs } = await server.ask("start", { mesh: path, options });
  return {
    server,
    address: String(address),
    loaded: { times: [Number(loadMs)], turns: [Number(turnMs)], cpus: [] } satisfies Sample,
  };
}

async function save(server: Child, op: string, label: string, extension: string): Promise<void> {
  const path = join(WORK, `${label.replaceAll(/\W+/g, "-")}.${extension}`);
  await server.ask(op, { path });
  notes.add(`wrote ${path}`);
}

/** With `--cpu-prof`, writes a profile of what Meshloom has done since the last one. */
export async function saveProfile(server: Child, label: string): Promise<void> {
  if (flags["cpu-prof"]) await save(server, "saveProfile", label, "cpuprofile");
}

export async function saveHeap(server: Child, label: string): Promise<void> {
  if (flags["heap-snapshot"]) await save(server, "saveHeap", label, "heapsnapshot");
}
