// The measures of the sparse mesh, in which each proxy calls a few services.
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { nowMs } from "../commands.mjs";
import { asYaml, range, sparseMesh, type Mesh } from "../meshes.ts";
import { compareCpu, comparePushes, compareStarts, retire } from "../methods.ts";
import { modes, scaled, starts, wanted } from "../options.ts";
import { saveHeap, saveProfile, startMeshloom, WORK, writeFiles } from "../processes.ts";
import { joined, keep, median, notes, printRow, rounded, timeRatio, type Key, type Sample } from "../report.ts";
import { Rig, type Mode } from "../rig.ts";
import { hotStep, policyStep, serviceStep } from "../steps.ts";

const sparse = sparseMesh(scaled(1000));
const tenfold = sparseMesh(sparse.services, "10x");
const hotSteps = range(30, (index) => hotStep(sparse, index));
const policySteps = range(11, (index) => policyStep(sparse, index));
const changeEndpoints = (rig: Rig, indexes: number[], record = false) =>
  rig.series(
    indexes.map((index) => serviceStep(sparse, index)),
    { record },
  );

function keepTurns(key: Key, mode: Mode, { turns }: Sample): void {
  for (const each of [key, "longestTurnMs"] as const) keep(each, mode, { value: Math.max(...turns) });
}

async function measureStarts(ours: Rig): Promise<void> {
  const { loads, colds, ratio } = await compareStarts(ours, "floor");
  keep("coldVsFloor", ours.mode, ratio);
  if (!wanted("turns")) return;
  keepTurns("loadTurnMs", ours.mode, loads);
  keepTurns("coldTurnMs", ours.mode, colds);
}

async function measureAgainstFloor(ours: Rig): Promise<void> {
  const rigs = [ours, await (await ours.imitation())("floor")];
  if (wanted("hot"))
    keep("hotVsFloor", ours.mode, timeRatio(...(await comparePushes("sparse: hot endpoint", rigs, hotSteps, 10))));
  if (wanted("policy", "turns")) {
    const edits = await comparePushes("sparse: mesh-wide edit", rigs, policySteps, 2);
    keep("policyVsFloor", ours.mode, timeRatio(...edits));
    if (wanted("turns")) keepTurns("editTurnMs", ours.mode, edits[0]);
  }
  await rigs[1]!.finish();
}

export async function measureSparse(mode: Mode): Promise<void> {
  const ours = await Rig.start(mode, sparse);
  if (wanted("cold", "turns")) await measureStarts(ours);
  if (wanted("hot", "policy", "turns")) await measureAgainstFloor(ours);
  await retire(ours, wanted("idle") && "rssMb");
}

export async function measurePeer(mode: Mode): Promise<void> {
  const ours = await Rig.start(mode, sparse);
  keep("sparseColdVsLinearCache", mode, (await compareStarts(ours, "linear")).ratio);
  const peer = await (await ours.imitation())("linear");
  await peer.server.ask("collect");
  const both = (measure: string) => [ours, peer].map((rig): [string, Rig] => [measure, rig]);
  const few = await compareCpu(both("sparse: endpoint"), { warmUp: 4, count: 12, size: 100 }, (rig, indexes) =>
    changeEndpoints(rig, indexes, true),
  );
  keep("sparseCpuVsLinearCache", mode, few);
  const hot = await compareCpu(both("sparse: hot endpoint"), { warmUp: 10, count: 30, size: 1 }, (rig, [index]) =>
    rig.series([hotStep(sparse, index!)], { record: true }),
  );
  keep("hotCpuVsLinearCache", mode, hot);
  keep("linearCacheRssMb", mode, { value: (await peer.server.ask("release")).rssMb });
  for (const rig of [peer, ours]) await rig.finish();
}

export async function measureGrowth(mode: Mode): Promise<void> {
  const rigs: [string, Rig][] = [];
  for (const mesh of [tenfold, sparse]) rigs.push([`${mesh.name}: endpoint, collected`, await Rig.start(mode, mesh)]);
  // So many that one full collection more or less moves the ratio by about 5%.
  const batches = { warmUp: 2, count: 12, size: scaled(250), collect: true };
  keep("growthAt10x", mode, await compareCpu(rigs, batches, changeEndpoints));
  for (const [, rig] of rigs) await rig.finish();
}

export async function measurePorts(mode: Mode): Promise<void> {
  const rig = await Rig.start(mode, sparseMesh(sparse.services, "ports"));
  await rig.report("ports: cold start", rig.cold);
  await comparePushes("ports: mesh-wide edit", [rig], policySteps.slice(0, 7), 2);
  await retire(rig, "portsRssMb");
}

async function loadOnce(mesh: Mesh, options?: object): Promise<Sample> {
  const { server, loaded } = await startMeshloom(mesh, options);
  await saveProfile(server, `${mesh.name} load${options ? " from YAML" : ""}`);
  await saveHeap(server, `${mesh.name} load`);
  await server.stop();
  return loaded;
}

export async function measureLoad(): Promise<void> {
  const loads: [Sample[], Sample[]] = [[], []];
  for (let start = 0; start < starts; start++)
    for (const [index, mesh] of [sparse, tenfold].entries()) loads[index]!.push(await loadOnce(mesh));
  const [small, large] = [joined(loads[0]), joined(loads[1])];
  printRow("sparse: load", "meshloom", "", small);
  printRow("10x: load", "meshloom", "", large);
  keep("loadGrowthAt10x", "", timeRatio(large, small));
}

export async function measureYamlLoad(): Promise<void> {
  const [loads, files] = [[] as Sample[], [writeFiles(sparse.resources)]];
  while (loads.length < starts) loads.push(await loadOnce(sparse, { files }));
  printRow("sparse: load from YAML", "meshloom", "", joined(loads));
  if (wanted("turns")) for (const mode of modes) keepTurns("loadTurnMs", mode, joined(loads));
}

export async function measureFiles(): Promise<void> {
  const folder = writeFiles(sparse.resources);
  const rig = await Rig.start("mixed", sparse, { options: { files: [folder] } });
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
  await rig.report("sparse: hot endpoint, in a file", sample);
  await rig.finish();
}

export async function measureSecure(mode: Mode): Promise<void> {
  const tls = { certFile: join(WORK, "cert.pem"), keyFile: join(WORK, "key.pem") };
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench";
  const output = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", tls.certFile, "-keyout", tls.keyFile];
  execFileSync("openssl", [...request.split(" "), ...output], { stdio: "pipe" });
  const rig = await Rig.start(mode, sparseMesh(sparse.services, "secure"), { tls });
  keep("secureColdVsFloor", mode, (await compareStarts(rig, "floor")).ratio);
  await comparePushes("secure: hot endpoint", [rig], hotSteps, 10);
  await rig.finish();
}

export async function measureSustained(): Promise<void> {
  const rig = await Rig.start("mixed", sparse);
  const paced = range(2000, (index) => serviceStep(sparse, index).apply);
  const sample = await rig.sampled(async () => (await rig.server.ask("pace", { changes: paced, perSecond: 200 })).lags);
  rig.noteEdits(paced.flat());
  const { times } = await rig.report("sparse: 200 a second, to last ACK", sample);
  const [first, last] = [times.slice(0, 200), times.slice(-200)].map((some) => rounded(median(some)));
  notes.add(`at 200 changes a second, one takes ${first} ms in the first second and ${last} ms in the tenth`);

  // Dataplanes that are never seen again, so that anything kept by name would show.
  const passing = range(scaled(5000), (index) => ({
    ...serviceStep(sparse, index).apply[0],
    name: `passing-${index}`,
  }));
  const changes = passing.flatMap((each) => [{ apply: [each] }, { remove: [each] }]);
  const heap = [(await rig.server.ask("heap")).mb];
  for (let at = 0; at < changes.length; at += 100) {
    await Promise.all([
      rig.server.ask("burst", { changes: changes.slice(at, at + 100) }),
      rig.load.ask("reconnect", { from: at / 5, count: 20 }),
    ]);
    if ((at + 100) % 2000 === 0 || at + 100 >= changes.length) heap.push((await rig.server.ask("heap")).mb);
  }
  await rig.server.ask("burst", { changes: [] });
  const churn = `${changes.length} changes and ${changes.length / 5} reconnections`;
  notes.add(`heap over ${churn}, in MB: ${heap.map(rounded).join(", ")}`);
  await rig.finish();
}
