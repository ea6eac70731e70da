// Checks what a server has sent against a new Meshloom process, which builds the same resources from nothing.
import type { Mesh, Resource } from "./meshes.ts";
import { startLoad, startMeshloom, type Child } from "./processes.ts";

// A prime, so that the sample falls in step with none of the meshes' patterns.
const STRIDE = 37;

const known = new Map<string, Record<string, string>>();

async function freshDigests(mesh: Mesh, edits: Resource[], proxies: Mesh["proxies"]) {
  const [{ server, address }, load] = [await startMeshloom(mesh), startLoad()];
  await server.ask("apply", { resources: edits });
  await load.ask("connect", { address, mode: "delta", proxies, calls: mesh.calls });
  await server.ask("burst", { changes: [] });
  const digests = await load.ask("digests", { proxies });
  await load.stop();
  await server.stop();
  return digests;
}

/** Throws unless a sample of the load generator's proxies hold just what the mesh, with the edits, gives them. */
export async function checkHoldings(load: Child, mesh: Mesh, edits: Resource[]): Promise<void> {
  const proxies = mesh.proxies.filter((_, index) => index % STRIDE === 0);
  const key = JSON.stringify([mesh.name, edits]);
  if (!known.has(key)) known.set(key, await freshDigests(mesh, edits, proxies));
  const wrong = Object.entries(await load.ask("digests", { proxies })).find(
    ([id, held]) => held !== known.get(key)![id],
  );
  if (wrong) throw new Error(`${mesh.name}: ${wrong[0]} does not hold what a new Meshloom sends it`);
}
