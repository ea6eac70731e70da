// `make bench`, or `npx jiti test/bench/run.ts [measure...] [delta|sotw]` for a part. See docs/performance.md.
import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { cpus } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { nowMs } from "./commands.mjs";
import { asYaml, generatedMesh, hotStep, policyStep, serviceStep, type Shape } from "./meshes.ts";
import { median, printHeading, printRow, rounded } from "./report.ts";
import { buildGo, recorded, startedServer, withRig, WORK, type Mode, type Sample, type ServerName } from "./rig.ts";

const TARGETS = {
  hotVsFloor: 1.5,
  growthAt10x: 1.3,
  cpuVsSnapshotCache: 0.2,
  cpuVsLinearCache: 1,
  policyVsFloor: 2.5,
  coldVsFloor: 2.5,
  loadGrowthAt10x: 12,
  rssMb: 350,
};
const CHANGES = 200;
const STARTS = 3;
// Both ends ping every 15 s.
const IDLE_MS = 15_000;

const args = process.argv.slice(2);
const modes = (["delta", "sotw"] as const).filter((mode) => args.includes(mode) || !/delta|sotw/.test(args.join()));
const results: Partial<typeof TARGETS> = {};
const notes: string[] = [];

function keepWorst(key: keyof typeof TARGETS, value: number): void {
  results[key] = Math.max(results[key] ?? 0, rounded(value));
}

const range = <T>(length: number, make: (index: number) => T, from = 0) =>
  Array.from({ length }, (_, index) => make(from + index));
const hotSteps = range(40, hotStep);
const policySteps = range(17, policyStep);
const serviceSteps = (shape: Shape, warmUp: number) => range(warmUp + CHANGES, (index) => serviceStep(index, shape));

const recordings = new Map<Shape, ReturnType<typeof recorded>>();
function mesh(shape: Shape) {
  const steps = [...serviceSteps(shape, CHANGES), ...(shape === "sparse" ? [...hotSteps, ...policySteps] : [])];
  if (!recordings.has(shape)) recordings.set(shape, recorded(shape, generatedMesh(shape), steps));
  return recordings.get(shape)!;
}

function shown(measure: string, server: ServerName, mode: Mode, sample: Sample): Sample {
  printRow(measure, server, mode, sample);
  return sample;
}

async function push(mode: Mode) {
  const on = (server: ServerName) =>
    withRig(server, mode, mesh("sparse"), async (rig) => {
      const hot = shown("sparse: hot endpoint", server, mode, await rig.series(hotSteps, 10, true));
      if (server === "meshloom") await rig.server.ask("watchLoop");
      const policy = shown("sparse: mesh-wide timeout", server, mode, await rig.series(policySteps, 2, true));
      if (server === "meshloom") {
        const { ms } = await rig.server.ask("longestBlock");
        notes.push(
          `${mode}: ${policySteps.length} mesh-wide edits blocked the event loop for at most ${rounded(ms)} ms`,
        );
      }
      return { hot: median(hot.times), policy: median(policy.times) };
    });
  const [ours, floor] = [await on("meshloom"), await on("floor")];
  keepWorst("hotVsFloor", ours.hot / floor.hot);
  keepWorst("policyVsFloor", ours.policy / floor.policy);
}

async function cold(mode: Mode) {
  const on = async (server: ServerName) => {
    const samples: Sample[] = [];
    for (let run = 0; run < STARTS; run++)
      samples.push(await withRig(server, mode, mesh("sparse"), async (rig) => rig.cold));
    const of = (key: "cpuMs" | "loadCpuMs") => median(samples.map((sample) => sample[key]));
    const times = samples.flatMap((sample) => sample.times);
    printRow("sparse: 2,000 connect", server, mode, { times, cpuMs: of("cpuMs"), loadCpuMs: of("loadCpuMs") });
    return median(times);
  };
  keepWorst("coldVsFloor", (await on("meshloom")) / (await on("floor")));
}

async function growth(mode: Mode) {
  const on = (shape: Shape) =>
    withRig("meshloom", mode, mesh(shape), async (rig) => {
      const sample = await rig.series(serviceSteps(shape, CHANGES), CHANGES, false);
      return shown(`${shape}: endpoint, 40 subscribers`, "meshloom", mode, sample).cpuMs;
    });
  const sparse = await on("sparse");
  keepWorst("growthAt10x", (await on("10x")) / sparse);
}

async function wide(mode: Mode) {
  const on = (server: ServerName, warmUp: number) =>
    withRig(server, mode, mesh("wide"), async (rig) => {
      const sample = await rig.series(serviceSteps("wide", warmUp), warmUp, false);
      return shown("wide: endpoint", server, mode, sample).cpuMs;
    });
  const ours = await on("meshloom", 50);
  keepWorst("cpuVsLinearCache", ours / (await on("linear", 50)));
  if (!args.includes("no-snapshot")) keepWorst("cpuVsSnapshotCache", ours / (await on("snapshot", 2)));
}

async function idle(mode: Mode) {
  await withRig("meshloom", mode, mesh("sparse"), async (rig) => {
    await rig.series(serviceSteps("sparse", 0), 0, false);
    await sleep(IDLE_MS);
    const before = await rig.server.ask("usage");
    await sleep(IDLE_MS);
    const { cpuMs, rssMb } = await rig.server.ask("usage");
    const share = rounded(((cpuMs - before.cpuMs) / IDLE_MS) * 100);
    notes.push(`${mode}: idle, it uses ${share}% of a core and ${rounded(rssMb)} MB`);
    keepWorst("rssMb", rssMb);
  });
}

async function load() {
  const on = async (shape: Shape) => {
    const times: number[] = [];
    for (let run = 0; run < STARTS; run++) {
      const { server, loadMs } = await startedServer("meshloom", "mixed", mesh(shape));
      times.push(loadMs);
      await server.stop();
    }
    printRow(`${shape}: load and build`, "meshloom", "", { times });
    return median(times);
  };
  const sparse = await on("sparse");
  keepWorst("loadGrowthAt10x", (await on("10x")) / sparse);
}

async function files() {
  const folder = join(WORK, "files");
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder);
  const { resources } = generatedMesh("sparse");
  for (let at = 0; at < resources.length; at += 30)
    writeFileSync(join(folder, `${at}.yaml`), asYaml(resources.slice(at, at + 30)));
  await withRig(
    "meshloom",
    "mixed",
    mesh("sparse"),
    async (rig) => {
      printRow("sparse: load from YAML", "meshloom", "", { times: [rig.loadMs] });
      const sample = await rig.sampled(async () => {
        const times: number[] = [];
        for (const step of hotSteps.slice(0, 15)) {
          await rig.quiet();
          const edit = async () => {
            const [text, at] = [asYaml(step.apply), nowMs()];
            writeFileSync(join(folder, "hot.yaml"), text);
            return { at };
          };
          times.push(await rig.timed(step, edit));
        }
        return times;
      });
      shown("sparse: hot endpoint, in a file", "meshloom", "mixed", sample);
    },
    { options: { files: [folder] } },
  );
}

async function secure() {
  const tls = { certFile: join(WORK, "cert.pem"), keyFile: join(WORK, "key.pem") };
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench";
  const output = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", tls.certFile, "-keyout", tls.keyFile];
  execFileSync("openssl", [...request.split(" "), ...output], { stdio: "pipe" });
  const paths = recorded("secure", generatedMesh("sparse", { mutualTls: true }), hotSteps);
  const access = { options: { tls, requireTokens: true }, ca: readFileSync(tls.certFile, "utf8") };
  await withRig(
    "meshloom",
    "mixed",
    paths,
    async (rig) => {
      shown("TLS and mTLS: 2,000 connect", "meshloom", "mixed", rig.cold);
      shown("TLS and mTLS: hot endpoint", "meshloom", "mixed", await rig.series(hotSteps, 10, true));
    },
    access,
  );
}

async function sustained() {
  const paced = range(2000, (index) => serviceStep(index, "sparse").apply);
  // Dataplanes that are never seen again, so that anything kept by name would show.
  const passing = range(5000, (index) => ({ ...serviceStep(index, "sparse").apply[0], name: `passing-${index}` }));
  const changes = passing.flatMap((each) => [{ apply: [each] }, { remove: [each] }]);
  const paths = recorded("sustained", generatedMesh("sparse"), [{ name: "paced", apply: paced.slice(1000).flat() }]);
  await withRig("meshloom", "mixed", paths, async (rig) => {
    const sample = await rig.sampled(
      async () => (await rig.server.ask("pace", { changes: paced, perSecond: 200 })).lags,
    );
    const { times } = shown("sparse: 200 a second, to last ACK", "meshloom", "mixed", sample);
    const [first, last] = [times.slice(0, 200), times.slice(-200)].map((some) => rounded(median(some)));
    notes.push(`at 200 changes a second, one takes ${first} ms in the first second and ${last} ms in the tenth`);
    rig.applied.push("paced");

    const heap = [(await rig.server.ask("heap")).mb];
    for (let at = 0; at < changes.length; at += 100) {
      await Promise.all([
        rig.server.ask("burst", { changes: changes.slice(at, at + 100) }),
        rig.load.ask("reconnect", { from: at / 5, count: 20 }),
      ]);
      if ((at + 100) % 2000 === 0) heap.push((await rig.server.ask("heap")).mb);
    }
    await rig.server.ask("burst", { changes: [] });
    notes.push(`heap over 10,000 changes and 2,000 reconnections, in MB: ${heap.map(rounded).join(", ")}`);
  });
}

const inEachMode = (measure: (mode: Mode) => Promise<void>) => async () => {
  for (const mode of modes) await measure(mode);
};
const measures = {
  push: inEachMode(push),
  cold: inEachMode(cold),
  growth: inEachMode(growth),
  wide: inEachMode(wide),
  idle: inEachMode(idle),
  load,
  files,
  secure,
  sustained,
};

const unknown = args.find((arg) => !(arg in measures) && !["delta", "sotw", "no-snapshot"].includes(arg));
if (unknown) throw new Error(`${unknown} is no measure or mode; choose from ${Object.keys(measures).join(", ")}`);
const chosen = Object.entries(measures).filter(([name]) => args.includes(name));

buildGo();
console.log(
  `Node ${process.versions.node}, ${cpus().length} cores of ${cpus()[0]?.model}. CPU is in ms for each run.\n`,
);
printHeading();
for (const [, measure] of chosen.length > 0 ? chosen : Object.entries(measures)) await measure();

console.log(
  `\n${[...notes, `every proxy's configuration was checked; ${Math.round(process.uptime())} s in all`].join("\n")}\n`,
);
const measured = Object.entries(TARGETS).flatMap(([key, target]) => {
  const value = results[key as keyof typeof TARGETS];
  if (value === undefined) return [];
  console.log(`${key.padEnd(20)} ${String(value).padStart(8)}  at most ${target}${value > target ? ": missed" : ""}`);
  return [[key, value]];
});
console.log(JSON.stringify(Object.fromEntries(measured)));
