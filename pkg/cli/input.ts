import { existsSync } from "node:fs";
import { extname, join, resolve } from "node:path";
import type { MeshContextOptions } from "../context/tables/fact.ts";
import type { ControlPlane, ControlPlaneOptions } from "../control-plane/index.ts";
import { internalsOf, startControlPlane, type Launch } from "../control-plane/internals.ts";
import { errorText } from "../model/diagnostic.ts";
import { sortedPlugins, type PluginList } from "../policy/plugin-list.ts";
import { folderRecords } from "../sources/stores/folder.ts";
import { storeAt, type StoreLocation } from "../sources/stores/location.ts";
import { memoryStore, type Store } from "../sources/stores/store.ts";
import { counted, note, UsageError } from "./output.ts";

export interface InputOptions extends MeshContextOptions, StoreLocation {
  allowFile?: string[];
  allowEnv?: string[];
  file?: string[];
  plugin?: string[];
  envoyApi?: string;
  kubernetes?: boolean;
}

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

/** A control plane that holds what `-f` and `--plugin` name. */
async function startWith(input: InputOptions, options: ControlPlaneOptions, launch: Launch): Promise<ControlPlane> {
  const { file = [], plugin, envoyApi, backendProtocol, zonalAffinity, allowFile, allowEnv } = input;
  return startControlPlane(
    {
      ...options,
      files: file.filter((path) => path !== "-"),
      hostAccess: { files: allowFile, variables: allowEnv },
      plugins: await loadedPlugins(plugin),
      envoyApi,
      backendProtocol,
      zonalAffinity,
    },
    { stdin: file.includes("-") ? process.stdin : undefined, ...launch },
  );
}

/** One that goes on running. It needs no files, since it can be given its resources through the API. */
export const runningPlane = (
  input: InputOptions,
  options: ControlPlaneOptions,
  launch: Launch = {},
): Promise<ControlPlane> =>
  startWith(input, { ...options, store: storeFromFlags(input, options.logger, { owner: true }) }, launch);

/** One to look at. It reads `--state`, but writes nothing there, and needs no closing. */
export async function offlinePlane(input: InputOptions): Promise<ControlPlane> {
  const { file = [], state } = input;
  if (file.length === 0)
    throw new UsageError("no resources were given; add -f with a file, a folder, or - for standard input");
  const store = memoryStore(state === undefined ? [] : await folderRecords(state));
  const plane = await startWith(input, { store }, { isOffline: true });
  const { skipped } = internalsOf(plane).store.catalog;
  if (skipped > 0) note(`skipped ${counted(skipped, "resource")} of other Kubernetes kinds`);
  return plane;
}
