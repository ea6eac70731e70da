// The measures of the meshes in which proxies reach every service, or every service has policies.
import { openMesh, perServiceMesh, range, wideMesh } from "./meshes.ts";
import { compareGrowth, comparePushes, compareStarts, retire } from "./methods.ts";
import { flags, scaled, wanted } from "./options.ts";
import { keepWorst } from "./report.ts";
import { Rig, type Mode } from "./rig.ts";
import { addServiceStep, bystanderStep, policyEditStep, serviceStep } from "./steps.ts";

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
  keepWorst("addServiceVsFloor", await comparePushes("open: new service", ours, floor, steps, 2));
  await floor.finish();
}

async function measureBystanders(all: Rig): Promise<void> {
  const proxies = all.mesh.proxies.slice(0, Math.max(20, scaled(200)));
  const few = await Rig.start(all.mode, all.mesh, { connected: proxies.length });
  const rigs = { "open: one proxy's policy, a tenth connect": few, "open: one proxy's policy, all connect": all };
  const growth = await compareGrowth(rigs, 6, async (rig, indexes) => {
    const steps = indexes.map((index) => bystanderStep({ ...all.mesh, proxies }, index));
    const sample = await rig.series(steps);
    // Otherwise the mesh would come to be a varied one.
    await rig.remove(steps.flatMap(({ apply }) => apply));
    return sample;
  });
  keepWorst("bystanderGrowth", growth);
  await few.finish();
}

export async function measureOpen(mode: Mode): Promise<void> {
  const ours = await Rig.start(mode, openMesh(SERVICES, { listOutbounds }));
  if (wanted("open-cold")) keepWorst("openColdVsFloor", await compareStarts(ours, 1));
  else await ours.report("open: all connect", ours.cold);
  if (wanted("bystander")) await measureBystanders(ours);
  // A list of outbounds does not reach a new service.
  if (wanted("add-service") && !listOutbounds) await measureAddService(ours);
  await retire(ours, wanted("open-idle") && "openRssMb");
}

export async function measureVaried(mode: Mode): Promise<void> {
  const rig = await Rig.start(mode, openMesh(SERVICES, { varied: true, listOutbounds }));
  await rig.report("varied: all connect", rig.cold);
  await retire(rig, "variedRssMb");
}

export async function measurePolicyEdit(mode: Mode): Promise<void> {
  const rigs: Record<string, Rig> = {};
  for (const services of [scaled(200), scaled(2000)])
    rigs[`per-service, ${services}: edit`] = await Rig.start(mode, perServiceMesh(services));
  const run = (rig: Rig, indexes: number[]) => rig.series(indexes.map((index) => policyEditStep(rig.mesh, index)));
  keepWorst("policyEditGrowth", await compareGrowth(rigs, 9, run));
  for (const rig of Object.values(rigs)) await rig.finish();
}

export async function measureWide(mode: Mode): Promise<void> {
  const ours = await Rig.start(mode, wideMesh(SERVICES));
  const startImitator = await ours.imitation();
  const steps = range(250, (index) => serviceStep(ours.mesh, index));
  await ours.series(steps.slice(0, 50), { record: true });
  const { cpuMs } = await ours.report("wide: endpoint", await ours.series(steps.slice(50)));
  await ours.finish();
  for (const [name, key] of [
    ["linear", "cpuVsLinearCache"],
    ["snapshot", "cpuVsSnapshotCache"],
  ] as const) {
    // Go has no JIT to warm up, and go-control-plane can take a second for a change, so it is given few.
    const peer = await startImitator(name);
    await peer.series(steps.slice(0, 2));
    keepWorst(key, cpuMs / (await peer.report("wide: endpoint", await peer.series(steps.slice(2, 17)))).cpuMs);
    await peer.finish();
  }
}
