import { existsSync } from "node:fs";
import { extname, join, resolve } from "node:path";
import type { ContextOptions } from "../context/tables/fact.ts";
import { Engine, type EngineOptions } from "../control-plane/engine.ts";
import { errorText } from "../model/diagnostic.ts";
import { sortedPlugins, type PluginList } from "../policy/plugin-list.ts";
import { streamContent } from "../sources/files.ts";
import { folderRecords } from "../sources/stores/folder.ts";
import { storeAt, type StoreLocation } from "../sources/stores/location.ts";
import { memoryStore, type Store } from "../sources/stores/store.ts";
import { counted, note, UsageError } from "./output.ts";

export interface InputOptions extends ContextOptions, StoreLocation {
  allowFile?: string[];
  allowEnv?: string[];
  file?: string[];
  plugin?: string[];
  envoyApi?: string;
  kubernetes?: boolean;
}

const STDIN = "<stdin>";

export async function loadedPlugins(specifiers: readonly string[] = []): Promise<PluginList> {
  if (specifiers.length === 0) return [];
  const { createJiti } = await import("jiti");
  // The alias lets a lone file import `meshloom/plugin` with nothing installed beside it.
  const alias = { "meshloom/plugin": join(import.meta.dirname, `../policy/index${extname(import.meta.filename)}`) };
  const jiti = createJiti(join(process.cwd(), "meshloom.js"), { alias, fsCache: false });
  const plugins: PluginList[] = [];
  for (const specifier of new Set(specifiers)) {
    try {
      const exported: unknown = await jiti.import(existsSync(specifier) ? resolve(specifier) : specifier, {
        default: true,
      });
      // Checked here too, so that the error names the module.
      sortedPlugins(exported);
      plugins.push([exported] as PluginList);
    } catch (error) {
      throw new Error(
        `cannot load the plugin ${specifier}: ${errorText(error).split("\nRequire stack")[0]}\nGive a file or an installed package whose default export is definePolicy({ ... }), or a list of plugins.`,
        { cause: error },
      );
    }
  }
  return plugins;
}

/** The store that `--store` names, or else `--state`. The caller opens and closes it. */
export function storeFromFlags(...settings: Parameters<typeof storeAt>): Store {
  try {
    return storeAt(...settings);
  } catch (error) {
    throw new UsageError(errorText(error));
  }
}

async function load(engine: Engine, file: readonly string[], watch: boolean): Promise<void> {
  await engine.records.open();
  const { store } = engine;
  await engine.load(
    file.filter((path) => path !== "-"),
    watch,
  );
  if (file.includes("-")) {
    const content = await streamContent(process.stdin, STDIN);
    await engine.publish(
      store.commit([
        "fault" in content ? store.catalog.fail(STDIN, content.fault) : store.catalog.replace(STDIN, content.documents),
      ]),
    );
  }
}

/** An engine that holds what `-f` and `--plugin` name. */
export async function loadedEngine(
  input: InputOptions,
  { watch = false, ...options }: Omit<EngineOptions, "plugins"> & { watch?: boolean } = {},
): Promise<Engine> {
  const { file = [], plugin, kubernetes, state, backendProtocol, zonalAffinity, allowFile, allowEnv } = input;
  // A control plane that goes on running can be given its resources through the API.
  if (file.length === 0 && !kubernetes && !watch)
    throw new UsageError("no resources were given; add -f with a file, a folder, or - for standard input");
  // Only a command that goes on running writes its state.
  const records = watch
    ? storeFromFlags(input, options.logger, { owner: true })
    : memoryStore(state === undefined ? [] : await folderRecords(state));
  const engine = new Engine({
    ...options,
    records,
    hostAccess: { files: allowFile, variables: allowEnv },
    backendProtocol,
    zonalAffinity,
    plugins: await loadedPlugins(plugin),
    envoyApi: input.envoyApi,
  });
  try {
    await load(engine, file, watch);
  } catch (error) {
    // An open database would keep the process alive.
    await engine.close();
    throw error;
  }
  const { skipped } = engine.store.catalog;
  if (skipped > 0 && options.logger) options.logger.info({ skipped }, "skipped resources of other Kubernetes kinds");
  else if (skipped > 0) note(`skipped ${counted(skipped, "resource")} of other Kubernetes kinds`);
  return engine;
}
