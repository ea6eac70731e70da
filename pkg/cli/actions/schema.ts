import { resourceSchema } from "../../inspect/schema.ts";
import { MeshStore } from "../../sources/mesh-store.ts";
import { loadedPlugins } from "../input.ts";
import { printJson } from "../output.ts";

export default async function schema({ plugin }: { plugin?: string[] }): Promise<number> {
  printJson(resourceSchema(new MeshStore({ plugins: await loadedPlugins(plugin) }).registry.kinds));
  return 0;
}
