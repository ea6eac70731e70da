// The measures of the meshes in which proxies reach every service, or every service has policies.
import { openMesh, perServiceMesh, range, wideMesh } from "../meshes.ts";
import { compareCpu, comparePushes, compareStarts, retire } from "../methods.ts";
import { flags, scaled, starts, wanted } from "../options.ts";
import { cpuRatio, joined, keep, printRow, timeRatio, type Sample } from "../report.ts";
import { Rig, type Mode } from "../rig.ts";
import { addServiceStep, bystanderStep, policyEditStep, serviceStep, type Step } from "../steps.ts";

const SERVICES = scaled(1000);
const listOutbounds = flags["list-outbounds"];

async function measureAddService(ours: Rig): Promise<void> {
  const steps = range(11, (index) => addServiceStep(ours.mesh, index));
  // In state of the world every proxy is sent all its clusters and listeners again, which is most of a cold start.
  if (ours.mode === "sotw") {
    await ours.report("open: new service", await ours.fromRest(steps[0]!));
    return;
  }
  const floor = await (await ours.imitation())("floor");
  keep(
    "addServiceVsFloor",
    ours.mode,
    timeRatio(...(await comparePushes("open: new service", [ours, floor], steps, 2))),
  );
  await floor.finish();
}

async function measureBystanders(all: Rig): Promise<void> {
  const proxies = all.mesh.proxies.slice(0, Math.max(20, scaled(200)));
  const few = await Rig.start(all.mode, all.mesh, { connected: proxies.length });
  const rigs: [string, Rig][] = [
    ["open: one proxy's policy", all],
    ["open, a tenth connected: the same", few],
  ];
  const growth = await compareCpu(rigs, { warmUp: 4, count: 12, size: 20 }, async (rig, indexes) => {
    const steps = indexes.map((index) => bystanderStep({ ...all.mesh, proxies }, index));
    const sample = await rig.series(steps);
    // Otherwise the mesh would come to be a varied one.
    await rig.remove(steps.flatMap(({ apply }) => apply));
    return sample;
  });
  keep("bystanderGrowth", all.mode, growth);
  await few.finish();
}

export async function measureOpen(mode: Mode): Promise<void> {
  const ours = await Rig.start(mode, openMesh(SERVICES, { listOutbounds }));
  if (wanted("open-cold")) keep("openColdVsFloor", mode, (await compareStarts(ours, "floor")).ratio);
  else await ours.report("open: cold start", ours.cold);
  if (wanted("bystander")) await measureBystanders(ours);
  // A list of outbounds does not reach a new service.
  if (wanted("add-service") && !listOutbounds) await measureAddService(ours);
  await retire(ours, wanted("open-idle") && "openRssMb");
}

export async function measureReconnect(): Promise<void> {
  const [colds, reconnections]: [Sample[], Sample[]] = [[], []];
  let resent = {};
  while (colds.length < starts) {
    const rig = await Rig.start("delta", openMesh(SERVICES, { listOutbounds }));
    colds.push(rig.cold);
    reconnections.push(await rig.restart());
    resent = { ...resent, ...(await rig.load.ask("resent")).resent };
    // A server that had only ignored the proxies would not now tell them of a change.
    await rig.fromRest(serviceStep(rig.mesh, 0));
    await rig.finish();
  }
  printRow("open: cold start", "meshloom", "delta", joined(colds));
  printRow("open: reconnection", "meshloom", "delta", joined(reconnections));
  keep("reconnectVsCold", "delta", cpuRatio(joined(reconnections), joined(colds)));
  // Endpoints always go again, since a cluster may be waiting for them.
  if (Object.keys(resent).some((type) => !type.endsWith(".ClusterLoadAssignment")))
    throw new Error(`resources were sent again: ${JSON.stringify(resent)}`);
}

/** Five batches, so that a ratio has a spread. */
async function changeEndpoints(rig: Rig, steps: Step[]): Promise<Sample> {
  const [size, samples] = [steps.length / 5, [] as Sample[]];
  for (let at = 0; at < steps.length; at += size) samples.push(await rig.series(steps.slice(at, at + size)));
  return rig.report(`${rig.mesh.name}: endpoint`, joined(samples));
}

/** A peer repeats only the first few steps. Go has no JIT to warm up, and go-control-plane can take seconds for one. */
async function repeatEndpoints(peer: Rig, [first, ...steps]: Step[]): Promise<Sample> {
  await peer.series([first!]);
  await peer.server.ask("collect");
  return changeEndpoints(peer, steps);
}

async function measureVariedPeer(ours: Rig): Promise<void> {
  // One Dataplane joins, and then moves. Each that joined would bring an identity, and so change a cluster too.
  const [join, ...moves] = range(17, (index) => serviceStep(ours.mesh, index, 0));
  await ours.series([join!]);
  const startImitator = await ours.imitation();
  await ours.series(moves.slice(0, 6), { record: true });
  const our = await changeEndpoints(ours, moves.slice(6));
  const peer = await startImitator("linear");
  keep("variedColdVsLinearCache", ours.mode, timeRatio(ours.cold, await peer.report("varied: cold start", peer.cold)));
  keep("variedCpuVsLinearCache", ours.mode, cpuRatio(our, await repeatEndpoints(peer, moves.slice(0, 6))));
  keep("variedLinearCacheRssMb", ours.mode, { value: (await peer.server.ask("release")).rssMb });
  await peer.finish();
}

export async function measureVaried(mode: Mode): Promise<void> {
  const ours = await Rig.start(mode, openMesh(SERVICES, { varied: true, listOutbounds }));
  await ours.report("varied: cold start", ours.cold);
  if (wanted("varied-peer")) await measureVariedPeer(ours);
  await retire(ours, wanted("varied-idle") && "variedRssMb");
}

export async function measurePolicyEdit(mode: Mode): Promise<void> {
  const rigs: [string, Rig][] = [];
  for (const services of [scaled(2000), scaled(200)])
    rigs.push([`per-service, ${services}: edit`, await Rig.start(mode, perServiceMesh(services))]);
  const run = (rig: Rig, indexes: number[]) => rig.series(indexes.map((index) => policyEditStep(rig.mesh, index)));
  keep("policyEditGrowth", mode, await compareCpu(rigs, { warmUp: 4, count: 12, size: 20 }, run));
  for (const [, rig] of rigs) await rig.finish();
}

export async function measureWide(mode: Mode): Promise<void> {
  const ours = await Rig.start(mode, wideMesh(SERVICES));
  const startImitator = await ours.imitation();
  const steps = range(250, (index) => serviceStep(ours.mesh, index));
  await ours.series(steps.slice(0, 50), { record: true });
  const our = await changeEndpoints(ours, steps.slice(50));
  await ours.finish();
  for (const [name, key] of [
    ["linear", "cpuVsLinearCache"],
    ["snapshot", "cpuVsSnapshotCache"],
  ] as const) {
    const peer = await startImitator(name);
    keep(key, mode, cpuRatio(our, await repeatEndpoints(peer, steps.slice(0, 16))));
    await peer.finish();
  }
}
