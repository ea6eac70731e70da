// What one real Envoy needs to reach 1,000 services, under its agent.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { openMesh, range, serviceName, serviceRef, type Mesh } from "../meshes.ts";
import { CLI, findEnvoy } from "../namespace.ts";
import { scaled } from "../options.ts";
import { startMeshloom } from "../processes.ts";
import { median, printTable, rounded } from "../report.ts";

const SERVICES = scaled(1000);
const RUNS = 5;

const rssMbOf = (pid: number) => Number(/VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))![1]) / 1024;

/** Its user and system time, which Linux gives in hundredths of a second. */
function cpuMsOf(pid: number): number {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1]!.split(" ");
  return 10 * (Number(fields[11]) + Number(fields[12]));
}

/** From starting the agent until it is ready, and the memory then. */
async function startProxy(id: string, xds: string, envoy: string) {
  const flags = ["--proxy", id, "--xds", xds, "--envoy", envoy, "--concurrency", "2", "--drain-time", "0"];
  const started = performance.now();
  const agent = spawn(process.execPath, [CLI, "agent", ...flags]);
  const exited = once(agent, "exit");
  let pid = 0;
  for await (const line of createInterface({ input: agent.stderr })) {
    if (line.includes("rejected")) break;
    if (line.includes("started Envoy")) ({ pid } = JSON.parse(line));
    if (!line.includes("the proxy is ready")) continue;
    const sample = {
      ms: performance.now() - started,
      cpuMs: cpuMsOf(pid),
      envoyMb: rssMbOf(pid),
      agentMb: rssMbOf(agent.pid!),
    };
    agent.kill();
    await exited;
    return sample;
  }
  throw new Error(`${id} did not become ready`);
}

const envoy = findEnvoy();
const refs = range(20, (index) => serviceRef(serviceName(index)));
const meshes: Record<string, () => Mesh> = {
  "All, in open": () => openMesh(SERVICES),
  "All, in varied": () => openMesh(SERVICES, { varied: true }),
  "20 of those": () => openMesh(SERVICES, { varied: true, reachableBackends: { refs } }),
};
const rows: unknown[][] = [];
for (const [label, makeMesh] of Object.entries(meshes)) {
  const { server, address } = await startMeshloom(makeMesh());
  const samples: Awaited<ReturnType<typeof startProxy>>[] = [];
  // The proxy has no policies of its own.
  for (let run = 0; run < RUNS; run++) samples.push(await startProxy(`default.${serviceName(2)}-0`, address, envoy));
  await server.stop();
  const keys = ["ms", "cpuMs", "envoyMb", "agentMb"] as const;
  rows.push([label, ...keys.map((key) => rounded(median(samples.map((each) => each[key]))))]);
}
printTable(["It reaches", "Ready, ms", "CPU, ms", "Envoy, MB", "Agent, MB"], rows);
