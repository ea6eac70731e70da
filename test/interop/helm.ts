// Real Helm, on our chart.
import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { folderWith } from "../support/folder.ts";
import { condaPrograms } from "./conda.ts";

export const HELM = condaPrograms("helm", ["kubernetes-helm"], ["helm"]);
export const CHART = join(import.meta.dirname, "../../chart");

/** Returns what it printed. It has a home of its own, and so knows of no cluster but one that `--kubeconfig` names. */
export async function helm(...args: string[]): Promise<string> {
  await HELM.install();
  const options = { env: { HOME: folderWith().dir }, maxBuffer: 2 ** 24 };
  return (await promisify(execFile)(HELM.path("helm"), args, options)).stdout;
}
