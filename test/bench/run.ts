// `make bench`, or `npx jiti test/bench/run.ts [measure...] [delta|sotw]` for a part. See docs/performance.md.
import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { cpus } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { nowMs } from "./commands.mjs";
import { asYaml, generatedMesh, hotStep, policyStep, serviceStep, type Shape, type Step } from "./meshes.ts";
import { median, printHeading, printRow, rounded } from "./report.ts";
import {
  alternating,
  buildGo,
  joined,
  recorded,
  startedRig,
  startedServer,
  withRig,
  WORK,
  written,
  type Mode,
  type Rig,
  type Sample,
  type ServerName,
} from "./rig.ts";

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
const MEASURES = ["hot", "policy", "cold", "growth", "idle", "load", "wide", "files", "secure", "sustained"] as const;
const MODES = ["delta", "sotw"] as const;
const CHANGES = 200;
const STARTS = 3;
// V8 gives memory back up to 100 s after the work stops.
const SETTLE_MS = 120_000;
// One whole period of the server's pings.
const IDLE_MS = 120_000;
// go-control-plane can take over a second for a change, so it goes last and shares what is left of ten minutes.
const DEADLINE_MS = 560_000;
const LEAST_PEER_MS = 15_000;

const args = process.argv.slice(2);
const unknown = args.find((arg) => ![...MEASURES, ...MODES].some((known) => known === arg));
if (unknown) throw new Error(`${unknown} is not known; choose from ${[...MEASURES, ...MODES].join(", ")}`);

/** Those that the arguments name, or else all. */
function chosen<T extends string>(all: readonly T[]): readonly T[] {
  const named = all.filter((each) => args.includes(each));
  return named.length > 0 ? named : all;
}

const wanted = (...names: (typeof MEASURES)[number][]) => names.some((name) => chosen(MEASURES).includes(name));
const results: Partial<typeof TARGETS> = {};
const notes: string[] = [];
const loadTimes = { sparse: [] as number[], "10x": [] as number[] };

function keepWorst(key: keyof typeof TARGETS, value: number): void {
  results[key] = Math.max(results[key] ?? 0, rounded(value));
}

function shown(measure: string, { name, mode }: Rig, sample: Sample): Sample {
  printRow(measure, name, mode, sample);
  return sample;
}

const range = <T>(length: number, make: (index: number) => T) => Array.from({ length }, (_, index) => make(index));
const hotSteps = range(40, hotStep);
const policySteps = range(11, policyStep);
const serviceSteps = (shape: Shape, warmUp: number) => range(warmUp + CHANGES, (index) => serviceStep(index, shape));
const paced = range(2000, (index) => serviceStep(index, "sparse").apply);

function lazy<T>(make: () => T): () => T {
  let value: T | undefined;
  return () => (value ??= make());
}

const meshes = {
  sparse: lazy(() => {
    const afterPaced = { name: "paced", apply: paced.slice(1000).flat() };
    const steps = [...serviceSteps("sparse", CHANGES), ...hotSteps, ...policySteps];
    return recorded("sparse", generatedMesh("sparse"), [...steps, afterPaced]);
  }),
  wide: lazy(() => recorded("wide", generatedMesh("wide"), serviceSteps("wide", 50))),
  // Its connected proxies must be sent just what the sparse mesh's are.
  "10x": lazy(() => ({ ...meshes.sparse(), mesh: written("10x", generatedMesh("10x")) })),
};

/** Prints a row for each rig, and returns the first's median time over the second's. */
function compared(measure: string, rigs: Rig[], samples: Sample[]) {
  const [first, second] = samples.map((sample, index) => median(shown(measure, rigs[index]!, sample).times));
  return first! / second!;
}

async function growth(small: Rig): Promise<void> {
  const steps = serviceSteps("sparse", CHANGES);
  const batches = range(steps.length / 20, (index) => steps.slice(index * 20, index * 20 + 20));
  await withRig("meshloom", small.mode, meshes["10x"](), async (large) => {
    loadTimes["10x"].push(large.loadMs);
    const [sparse, tenfold] = await alternating([small, large], batches, batches.length / 2, (rig, batch) =>
      rig.series(batch),
    );
    shown("sparse: endpoint, 40 subscribers", small, sparse!);
    shown("10x: endpoint, 40 subscribers", large, tenfold!);
    keepWorst("growthAt10x", tenfold!.cpuMs / sparse!.cpuMs);
  });
}

async function pushes(measure: string, rigs: Rig[], steps: Step[], warmUp: number): Promise<number> {
  const samples = await alternating(rigs, steps, warmUp, (rig, step) => rig.fromRest(step));
  const blocks = samples.map(
    ({ blocks: each }, index) =>
      `${rigs[index]!.name} ${rounded(median(each))}, at worst ${rounded(Math.max(...each))}`,
  );
  notes.push(`${measure}, ${rigs[0]!.mode}: the event loop's longest turn, in ms: ${blocks.join("; ")}`);
  return compared(measure, rigs, samples);
}

/** Leaves the rig alone, while the other measures go on, and then ends it. */
async function idle(rig: Rig): Promise<void> {
  const busy = await rig.server.ask("usage");
  await sleep(SETTLE_MS);
  const before = await rig.server.ask("usage");
  await sleep(IDLE_MS);
  const { cpuMs, rssMb } = await rig.server.ask("usage");
  const share = rounded(((cpuMs - before.cpuMs) / IDLE_MS) * 100);
  notes.push(
    `${rig.mode}: idle, it uses ${share}% of a core and ${rounded(rssMb)} MB; ${rounded(busy.rssMb)} MB right after the edits`,
  );
  keepWorst("rssMb", rssMb);
}

const idling: Promise<void>[] = [];

async function sparseMesh(mode: Mode) {
  const ours = await startedRig("meshloom", mode, meshes.sparse());
  const floor = wanted("hot", "policy", "cold") && (await startedRig("floor", mode, meshes.sparse()));
  loadTimes.sparse.push(ours.loadMs);
  if (wanted("growth")) await growth(ours);
  if (floor) {
    const rigs = [ours, floor];
    if (wanted("hot")) keepWorst("hotVsFloor", await pushes("sparse: hot endpoint", rigs, hotSteps, 10));
    if (wanted("policy")) keepWorst("policyVsFloor", await pushes("sparse: mesh-wide timeout", rigs, policySteps, 2));
    await floor.finish();
  }
  if (wanted("idle")) idling.push(idle(ours).then(() => ours.finish()));
  else await ours.finish();
  if (!floor || !wanted("cold")) return;
  const again = ({ name }: Rig) => withRig(name, mode, meshes.sparse(), async ({ cold }) => cold);
  const later = await alternating([ours, floor], range(STARTS - 1, String), 0, again);
  const starts = [ours, floor].map(({ cold }, index) => joined([cold, later[index]!]));
  keepWorst("coldVsFloor", compared("sparse: 2,000 connect", [ours, floor], starts));
}

async function wide() {
  let peersLeft = 2 * chosen(MODES).length;
  const on = (server: ServerName, mode: Mode) =>
    withRig(server, mode, meshes.wide(), async (rig) => {
      // Go has no JIT to warm up.
      const warmUp = server === "meshloom" ? 50 : 2;
      const steps = serviceSteps("wide", warmUp);
      await rig.series(steps.slice(0, warmUp));
      const share = server === "meshloom" ? Infinity : (DEADLINE_MS - process.uptime() * 1000) / peersLeft--;
      return shown("wide: endpoint", rig, await rig.series(steps.slice(warmUp), Math.max(share, LEAST_PEER_MS))).cpuMs;
    });
  for (const mode of chosen(MODES)) {
    const ours = await on("meshloom", mode);
    keepWorst("cpuVsLinearCache", ours / (await on("linear", mode)));
    keepWorst("cpuVsSnapshotCache", ours / (await on("snapshot", mode)));
  }
}

async function load() {
  for (const shape of ["sparse", "10x"] as const) {
    const times = loadTimes[shape];
    while (times.length < STARTS) {
      const { server, loadMs } = await startedServer("meshloom", "mixed", meshes[shape]());
      times.push(loadMs);
      await server.stop();
    }
    printRow(`${shape}: load and build`, "meshloom", "", { times });
  }
  keepWorst("loadGrowthAt10x", median(loadTimes["10x"]) / median(loadTimes.sparse));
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
    meshes.sparse(),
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
      shown("sparse: hot endpoint, in a file", rig, sample);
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
      shown("TLS and mTLS: 2,000 connect", rig, rig.cold);
      const [sample] = await alternating([rig], hotSteps, 10, (_, step) => rig.fromRest(step));
      shown("TLS and mTLS: hot endpoint", rig, sample!);
    },
    access,
  );
}

async function sustained() {
  // Dataplanes that are never seen again, so that anything kept by name would show.
  const passing = range(5000, (index) => ({ ...serviceStep(index, "sparse").apply[0], name: `passing-${index}` }));
  const changes = passing.flatMap((each) => [{ apply: [each] }, { remove: [each] }]);
  await withRig("meshloom", "mixed", meshes.sparse(), async (rig) => {
    const sample = await rig.sampled(
      async () => (await rig.server.ask("pace", { changes: paced, perSecond: 200 })).lags,
    );
    const { times } = shown("sparse: 200 a second, to last ACK", rig, sample);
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

buildGo();
console.log(
  `Node ${process.versions.node}, ${cpus().length} cores of ${cpus()[0]?.model}. CPU is in ms for each run.\n`,
);
printHeading();
if (wanted("hot", "policy", "cold", "growth", "idle")) for (const mode of chosen(MODES)) await sparseMesh(mode);
if (wanted("load")) await load();
if (wanted("files")) await files();
if (wanted("secure")) await secure();
if (wanted("sustained")) await sustained();
if (wanted("wide")) await wide();
await Promise.all(idling);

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
