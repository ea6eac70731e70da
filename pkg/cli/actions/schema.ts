import { kindsWith } from "../../control-plane/internals.ts";
import { resourceSchema } from "../../inspect/schema.ts";
import { loadedPlugins, type InputOptions } from "../input.ts";
import { printJson } from "../output.ts";

export default async function schema({ plugin, envoyApi }: InputOptions): Promise<number> {
  printJson(resourceSchema(kindsWith({ plugins: await loadedPlugins(plugin), envoyApi })));
  return 0;
}
