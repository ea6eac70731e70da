import { dump } from "js-yaml";
import { kindsWith } from "../../control-plane/internals.ts";
import { clusterManifests } from "../../sources/kubernetes/manifests.ts";
import { loadedPlugins, type InputOptions } from "../input.ts";
import { note, print } from "../output.ts";

export default async function kubernetes({
  plugin,
  envoyApi,
  namespace,
}: InputOptions & { namespace: string }): Promise<number> {
  const kinds = kindsWith({ plugins: await loadedPlugins(plugin), envoyApi });
  const documents = clusterManifests(kinds, namespace).map((manifest) => dump(manifest, { noRefs: true }));
  print(documents.join("---\n").trimEnd());
  if (namespace === "default")
    note(
      "meshloom: these roles can read and create the Secrets of the namespace default; give --namespace one of the control plane's own, such as kuma-system",
    );
  return 0;
}
