// What one real Envoy needs to reach 1,000 services, under its agent. The capture listeners bind fixed ports, so this
// runs in a network namespace of its own, which takes no root.
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { openMesh, range, serviceName, serviceRef, type Mesh } from "../meshes.ts";
import { scaled } from "../options.ts";
import { startMeshloom } from "../processes.ts";
import { median, notes, printRow, rounded } from "../report.ts";

const ROOT = join(import.meta.dirname, "../../..");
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
  const agent = spawn(process.execPath, [join(ROOT, "dist/cli/main.js"), "agent", ...flags]);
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

async function measureInNamespace(): Promise<void> {
  const envoy = spawnSync(join(ROOT, "test/support/envoy.sh"), { encoding: "utf8" }).stdout.trim();
  const refs = range(20, (index) => serviceRef(serviceName(index)));
  const meshes: Record<string, () => Mesh> = {
    [`all ${SERVICES} services`]: () => openMesh(SERVICES),
    [`all ${SERVICES}, with mutual TLS`]: () => openMesh(SERVICES, { varied: true }),
    [`20 of ${SERVICES}, with mutual TLS`]: () => openMesh(SERVICES, { varied: true, reachableBackends: { refs } }),
  };
  for (const [label, makeMesh] of Object.entries(meshes)) {
    const mesh = makeMesh();
    const { server, address } = await startMeshloom(mesh);
    const samples: Awaited<ReturnType<typeof startProxy>>[] = [];
    // The proxy has no policies of its own.
    for (let run = 0; run < RUNS; run++) samples.push(await startProxy(`default.${serviceName(2)}-0`, address, envoy));
    await server.stop();
    printRow(`one Envoy: ${label}`, "meshloom", "delta", { times: samples.map(({ ms }) => ms) });
    const of = (key: keyof (typeof samples)[number]) => rounded(median(samples.map((each) => each[key])));
    console.log(
      `  when ready, Envoy has used ${of("cpuMs")} ms of CPU and holds ${of("envoyMb")} MB; its agent holds ${of("agentMb")} MB`,
    );
  }
}

export function measureEnvoy(): void {
  const script = [
    process.execPath,
    join(ROOT, "node_modules/.bin/jiti"),
    import.meta.filename,
    ...process.argv.slice(2),
  ];
  const unshare = "--map-root-user --net --pid --fork --kill-child --mount-proc".split(" ");
  if (spawnSync("unshare", [...unshare, "ip", "link"]).status !== 0)
    return void notes.add("one Envoy was not measured: that needs Linux with user namespaces, and iproute2");
  const inside = ["sh", "-ec", 'ip link set lo up; exec "$@"', "sh", ...script];
  if (spawnSync("unshare", [...unshare, ...inside], { stdio: "inherit" }).status !== 0)
    throw new Error("the measure of one Envoy failed");
}

if (process.argv[1] === import.meta.filename) await measureInNamespace();
