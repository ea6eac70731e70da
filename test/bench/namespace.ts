// The measures with real Envoys bind fixed ports, so each runs in a network namespace of its own, which takes no root.
import { execFileSync, spawnSync } from "node:child_process";
import { join } from "node:path";
import { notes } from "./report.ts";

const ROOT = join(import.meta.dirname, "../..");
export const CLI = join(ROOT, "dist/cli/main.js");

export const findEnvoy = (): string => execFileSync(join(ROOT, "test/support/envoy.sh"), { encoding: "utf8" }).trim();

/** Runs a file of `measures/` with the benchmark's arguments. Every process that it starts ends with it. */
export function runInNamespace(file: string): void {
  const unshare = "--map-root-user --net --pid --fork --kill-child --mount-proc".split(" ");
  if (spawnSync("unshare", [...unshare, "ip", "link"]).status !== 0)
    return void notes.add(`${file} was not run: that needs Linux with user namespaces, and iproute2`);
  const script = [process.execPath, join(ROOT, "node_modules/.bin/jiti"), join(import.meta.dirname, "measures", file)];
  const inside = ["sh", "-ec", 'ip link set lo up; exec "$@"', "sh", ...script, ...process.argv.slice(2)];
  const options = { stdio: "inherit", timeout: 300_000, killSignal: "SIGKILL" } as const;
  if (spawnSync("unshare", [...unshare, ...inside], options).status !== 0) throw new Error(`${file} failed`);
}
