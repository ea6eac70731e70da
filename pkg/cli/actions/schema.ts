import { resourceSchema } from "../../inspect/schema.ts";
import { MeshStore } from "../../sources/mesh-store.ts";
import { loadedPlugins, type InputOptions } from "../input.ts";
import { printJson } from "../output.ts";

export default async function schema({ plugin, envoyApi }: InputOptions): Promise<number> {
  printJson(resourceSchema(new MeshStore({ plugins: await loadedPlugins(plugin), envoyApi }).registry.kinds));
  return 0;
}
