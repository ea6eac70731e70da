// Every flag can also be set by a variable. A flag beats its variable, and an empty variable is as good as none.
import { EventEmitter } from "node:events";
import type { Command, Option } from "commander";
import { ListOption } from "./flags.ts";
import { UsageError } from "./output.ts";

const variableOf = (flag: Option) => `MESHLOOM_${flag.name().toUpperCase().replaceAll("-", "_")}`;

const [ON, OFF] = [/^(true|1)$/i, /^(false|0)$/i];

/** Separated by commas, or for items that contain one, a JSON array. */
function items(variable: string, value: string): string[] {
  if (!/^\s*\[\s*["\]]/.test(value)) return value.split(",").flatMap((item) => item.trim() || []);
  try {
    const parsed: unknown[] = JSON.parse(value);
    if (parsed.every((item) => typeof item === "string")) return parsed;
  } catch {
    // The same advice fits.
  }
  throw new UsageError(`${variable} is a list; write it as a,b or as a JSON array of strings, ["a","b"]`);
}

export function addFlag(command: Command, flag: Option): void {
  const variable = variableOf(flag);
  command.addOption(flag.env(variable));
  if (!(command instanceof EventEmitter)) throw new TypeError("commander's Command is no longer an EventEmitter");

  // Commander raises this only if the flag was not given. Left to itself, it takes `false` as on and a list as one item.
  const event = `optionEnv:${flag.name()}`;
  const [set] = command.listeners(event);
  command.removeAllListeners(event).on(event, () => {
    const value = process.env[variable];
    if (!value) return;
    if (flag instanceof ListOption) for (const item of items(variable, value)) set?.(item);
    else if (flag.required) set?.(value);
    else if (ON.test(value)) set?.();
    else if (OFF.test(value)) return;
    else if (flag.optional) set?.(value);
    else throw new UsageError(`${variable} is a switch; set it to true or 1 for on, or to false or 0 for off`);
  });
}
