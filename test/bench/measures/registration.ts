// The sparse mesh's proxies all bring their own Dataplanes at once, against a start with those Dataplanes in files.
import { readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { sparseMesh, type Mesh } from "../meshes.ts";
import { flags, scaled, starts } from "../options.ts";
import { saveProfile, WORK, writeFiles } from "../processes.ts";
import { checkHoldings } from "../reference.ts";
import { keep, printRow, ratio } from "../report.ts";
import { Rig, type Mode } from "../rig.ts";

const listed = sparseMesh(scaled(1000));
const byId = new Map(
  listed.resources.flatMap((each) => (each.type === "Dataplane" ? [[`default.${each.name}`, each]] : [])),
);
const carried = new Set(listed.proxies.map(({ id }) => byId.get(id)));
const registering: Mesh = {
  ...listed,
  name: "registering",
  resources: listed.resources.filter((each) => !carried.has(each)),
  proxies: listed.proxies.map(({ id }) => ({ id, dataplane: JSON.stringify(byId.get(id)) })),
};

/** All the CPU of a process that loads the files, until its proxies hold everything and it has stored what it must. */
async function cpuToStart(mode: Mode, mesh: Mesh): Promise<number> {
  const state = join(WORK, "state");
  rmSync(state, { recursive: true, force: true });
  const rig = await Rig.start(mode, mesh, { options: { files: [writeFiles(mesh.resources)], state } });
  const isStored = () =>
    mesh === listed ||
    readdirSync(join(state, "records")).filter((name) => name.startsWith("Registration")).length === carried.size;
  while ((await rig.server.ask("unready")).unready > 0 || !isStored()) await sleep(250);
  await rig.quiet();
  const { cpuMs } = await rig.server.ask("usage");
  await saveProfile(rig.server, `${mesh.name} settle ${mode}`);
  if (!flags["skip-check"]) await checkHoldings(rig.load, listed, []);
  await rig.stop();
  return cpuMs;
}

export async function measureRegistration(mode: Mode): Promise<void> {
  const [cold, registered]: number[][] = [[], []];
  for (let start = 0; start < starts; start++) {
    cold!.push(await cpuToStart(mode, listed));
    registered!.push(await cpuToStart(mode, registering));
  }
  printRow("sparse: CPU to start from files", "meshloom", mode, { times: cold! });
  printRow("sparse: CPU for all to register", "meshloom", mode, { times: registered! });
  keep("registerVsCold", mode, ratio(registered!, cold!));
}
