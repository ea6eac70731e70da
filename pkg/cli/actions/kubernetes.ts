import { dump } from "js-yaml";
import { clusterManifests } from "../../sources/kubernetes/manifests.ts";
import { MeshStore } from "../../sources/mesh-store.ts";
import { loadedPlugins, type InputOptions } from "../input.ts";
import { print } from "../output.ts";

export default async function kubernetes({
  plugin,
  envoyApi,
  namespace,
}: InputOptions & { namespace: string }): Promise<number> {
  const { kinds } = new MeshStore({ plugins: await loadedPlugins(plugin), envoyApi }).registry;
  const documents = clusterManifests(kinds, namespace).map((manifest) => dump(manifest, { noRefs: true }));
  print(documents.join("---\n").trimEnd());
  return 0;
}
