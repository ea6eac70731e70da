import { diff as configDiff, type ConfigDiff, type Difference } from "../../control-plane/index.ts";
import { printable } from "../../model/diagnostic.ts";
import { offlinePlane, type InputOptions } from "../input.ts";
import { print, printJson, reported, UsageError } from "../output.ts";

interface Options extends InputOptions {
  from: string[];
  to: string[];
  failOn?: "difference" | "drain";
  json?: boolean;
}

const NAMED_AT_MOST = 5;
const FAILED_ON = 3;

function named(names: readonly string[]): string {
  const more = names.length - NAMED_AT_MOST;
  return names.slice(0, NAMED_AT_MOST).join(", ") + (more > 0 ? ` and ${more} more` : "");
}

function differenceLines({ type, change, drains, resources, proxies, fields }: Difference): string[] {
  const shown = (value: unknown) => JSON.stringify(value) ?? "(unset)";
  return [
    "",
    `${type} ${change}: ${named(resources)}${drains ? `  [drains the ${drains.replace("-", " ")}]` : ""}`,
    `  on ${named(proxies)}`,
    ...(change === "changed" ? fields : []).map(
      ({ field, from, to }) => `    ${field}: ${shown(from)} -> ${shown(to)}`,
    ),
  ];
}

function lines({ proxies: { added, removed, changed, unchanged }, differences }: ConfigDiff): string[] {
  const draining = new Set(differences.flatMap(({ drains, proxies }) => (drains ? proxies : [])));
  return [
    `proxies: ${changed.length} changed (${draining.size} draining connections), ${added.length} added, ${removed.length} removed, ${unchanged} unchanged`,
    ...(added.length > 0 ? [`  added: ${named(added)}`] : []),
    ...(removed.length > 0 ? [`  removed: ${named(removed)}`] : []),
    ...differences.flatMap(differenceLines),
  ];
}

export default async function diff({ from, to, failOn, json, ...options }: Options): Promise<number> {
  if (from.includes("-") && to.includes("-"))
    throw new UsageError("standard input can be only one side; give a file or a folder for the other");
  const { diagnostics, ...result } = await configDiff(
    await offlinePlane({ ...options, file: from }),
    await offlinePlane({ ...options, file: to }),
  );
  if (json) printJson(result);
  else print(lines(result).map(printable).join("\n"));
  // Errors in the old files make the comparison unsound. Their warnings are no longer anyone's business.
  if (reported([...diagnostics.before.filter(({ severity }) => severity === "error"), ...diagnostics.after]) !== 0)
    return 1;
  const { added, removed, changed } = result.proxies;
  if (failOn === "difference" && added.length + removed.length + changed.length > 0) return FAILED_ON;
  return failOn === "drain" && result.differences.some(({ drains }) => drains) ? FAILED_ON : 0;
}
