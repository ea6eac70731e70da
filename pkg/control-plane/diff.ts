import { configDiff, type ConfigDiff } from "../inspect/diff.ts";
import { quoted, sortedDiagnostics, type Diagnostic } from "../model/diagnostic.ts";
import type { MeshOptions } from "../sources/mesh-store.ts";
import { createControlPlane, partsOf, type ControlPlane, type ControlPlaneOptions } from "./control-plane.ts";

/** How the lists of resources are read. If one side is a control plane, give the options that it has. */
export interface DiffOptions extends MeshOptions, Pick<ControlPlaneOptions, "hostAccess"> {}

export interface DiffResult extends ConfigDiff {
  /** What is wrong with each side. An invalid resource is left out of its side, so an error makes the comparison unsound. */
  diagnostics: { before: Diagnostic[]; after: Diagnostic[] };
}

/**
 * Which proxies a change reaches, and how their configuration differs. Each side is a whole list of resources, or a
 * control plane, which stands for all that it holds and is left as it is.
 *
 * @example
 * const { differences } = await diff(resources, [...resources, timeout]);
 * const isSafe = differences.every(({ drains }) => !drains);
 */
export async function diff(
  before: readonly unknown[] | ControlPlane,
  after: readonly unknown[] | ControlPlane,
  { plugins, builtIns, envoyApi, backendProtocol, zonalAffinity, hostAccess }: DiffOptions = {},
): Promise<DiffResult> {
  const opened: ControlPlane[] = [];
  async function load(side: readonly unknown[] | ControlPlane, name: string) {
    const engine = partsOf(side)?.engine;
    if (engine) return { engine, refusals: [] };
    if (!Array.isArray(side))
      throw new TypeError(`${name} is ${quoted(side)}; give a list of resources, or a control plane`);
    const plane = await createControlPlane({ plugins, builtIns, envoyApi, backendProtocol, zonalAffinity, hostAccess });
    opened.push(plane);
    // One that has no name is not kept, so only `apply` tells of it.
    const refusals = (await plane.apply(side)).diagnostics.filter(({ resource }) => resource === null);
    return { engine: partsOf(plane)!.engine, refusals };
  }
  try {
    const [from, to] = [await load(before, "before"), await load(after, "after")];
    const { diff: result, diagnostics } = await configDiff(from.engine, to.engine);
    return {
      ...result,
      diagnostics: {
        before: sortedDiagnostics([...from.refusals, ...diagnostics.from]),
        after: sortedDiagnostics([...to.refusals, ...diagnostics.to]),
      },
    };
  } finally {
    await Promise.all(opened.map((plane) => plane.close()));
  }
}
