import { dump } from "js-yaml";
import { clusterManifests } from "../../sources/kubernetes/manifests.ts";
import { MeshStore } from "../../sources/mesh-store.ts";
import { loadedPlugins } from "../input.ts";
import { print } from "../output.ts";

export default async function kubernetes(options: { plugin?: string[]; namespace: string }): Promise<number> {
  const { kinds } = new MeshStore({ plugins: await loadedPlugins(options.plugin) }).registry;
  const documents = clusterManifests(kinds, options.namespace).map((manifest) => dump(manifest, { noRefs: true }));
  print(documents.join("---\n").trimEnd());
  return 0;
}
