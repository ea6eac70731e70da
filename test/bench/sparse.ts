// The measures of the sparse mesh, in which each proxy calls a few services.
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { nowMs } from "./commands.mjs";
import { asYaml, range, sparseMesh } from "./meshes.ts";
import { alternate, compareGrowth, comparePushes, compareStarts, retire } from "./methods.ts";
import { scaled, wanted } from "./options.ts";
import { saveHeap, saveProfile, startMeshloom, WORK, writeFiles } from "./processes.ts";
import { keepWorst, median, notes, printRow, rounded } from "./report.ts";
import { Rig, type Mode } from "./rig.ts";
import { hotStep, policyStep, serviceStep } from "./steps.ts";

const STARTS = 3;

const sparse = sparseMesh(scaled(1000));
const tenfold = sparseMesh(sparse.services, { tenfold: true });
const hotSteps = range(30, (index) => hotStep(sparse, index));
const loadTimes = new Map([sparse, tenfold].map((mesh) => [mesh, [] as number[]]));

async function measureGrowth(small: Rig): Promise<void> {
  const large = await Rig.start(small.mode, tenfold);
  loadTimes.get(tenfold)!.push(large.loadMs);
  const rigs = { "sparse: endpoint, 40 subscribers": small, "10x: endpoint, 40 subscribers": large };
  const run = (rig: Rig, indexes: number[]) => rig.series(indexes.map((index) => serviceStep(sparse, index)));
  keepWorst("growthAt10x", await compareGrowth(rigs, 18, run));
  await large.finish();
}

export async function measureSparse(mode: Mode): Promise<void> {
  const ours = await Rig.start(mode, sparse);
  loadTimes.get(sparse)!.push(ours.loadMs);
  if (wanted("cold")) keepWorst("coldVsFloor", await compareStarts(ours, STARTS));
  if (wanted("growth")) await measureGrowth(ours);
  if (wanted("hot", "policy")) {
    const floor = await (await ours.imitation())("floor");
    const policySteps = range(11, (index) => policyStep(sparse, index));
    if (wanted("hot")) keepWorst("hotVsFloor", await comparePushes("sparse: hot endpoint", ours, floor, hotSteps, 10));
    if (wanted("policy"))
      keepWorst("policyVsFloor", await comparePushes("sparse: mesh-wide timeout", ours, floor, policySteps, 2));
    await floor.finish();
  }
  await retire(ours, wanted("idle") && "rssMb");
}

export async function measureLoad(): Promise<void> {
  for (const [mesh, times] of loadTimes) {
    while (times.length < STARTS) {
      const { server, loadMs } = await startMeshloom(mesh);
      times.push(loadMs);
      await saveProfile(server, `${mesh.name} load`);
      await saveHeap(server, `${mesh.name} load`);
      await server.stop();
    }
    printRow(`${mesh.name}: load and build`, "meshloom", "", { times });
  }
  keepWorst("loadGrowthAt10x", median(loadTimes.get(tenfold)!) / median(loadTimes.get(sparse)!));
}

export async function measureFiles(): Promise<void> {
  const folder = writeFiles(sparse.resources);
  const rig = await Rig.start("mixed", sparse, { options: { files: [folder] } });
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
  await rig.report("sparse: hot endpoint, in a file", sample);
  await rig.finish();
}

export async function measureSecure(): Promise<void> {
  const tls = { certFile: join(WORK, "cert.pem"), keyFile: join(WORK, "key.pem") };
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench";
  const output = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", tls.certFile, "-keyout", tls.keyFile];
  execFileSync("openssl", [...request.split(" "), ...output], { stdio: "pipe" });
  const access = { options: { tls, requireTokens: true }, ca: readFileSync(tls.certFile, "utf8") };
  const rig = await Rig.start("mixed", sparseMesh(sparse.services, { mutualTls: true }), access);
  await rig.report("TLS and mTLS: all connect", rig.cold);
  const [sample] = await alternate([rig], hotSteps, 10, (_, step) => rig.fromRest(step));
  await rig.report("TLS and mTLS: hot endpoint", sample!);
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
