// Programs from conda-forge, installed into the ignored .cache/.
import { execFile, spawnSync } from "node:child_process";
import { existsSync, rmSync, symlinkSync } from "node:fs";
import { basename, join } from "node:path";
import { promisify } from "node:util";
import { test } from "vitest";
import { announceSkip } from "../support/announce-skip.ts";

export function condaPrograms(
  folder: string,
  packages: string[],
  programs: string[],
  cache = join(import.meta.dirname, "../../.cache"),
) {
  const prefix = join(cache, folder);
  const path = (program: string) => join(prefix, "bin", program);
  const isInstalled = () => programs.every((program) => existsSync(path(program)));
  const available = isInstalled() || spawnSync("micromamba", ["--version"]).status === 0;
  return {
    path,
    available,
    async install() {
      if (isInstalled()) return;
      const from = ["--override-channels", "--channel", "conda-forge"];
      // Test files run side by side, so each installs apart, and the first to finish is linked into place.
      const own = `${prefix}-${process.pid}`;
      await promisify(execFile)("micromamba", ["create", "-qy", "--prefix", own, ...from, ...packages]);
      if (isInstalled()) return rmSync(own, { recursive: true });
      rmSync(prefix, { recursive: true, force: true });
      symlinkSync(basename(own), prefix);
    },
    /** If they cannot be had, adds a test that says so loudly, and that fails in CI. */
    announceIfMissing() {
      if (available) return;
      test(`${programs.join(" and ")} need micromamba`, (context) => {
        const reason = "micromamba is not on the PATH; install it";
        announceSkip(`every test that needs ${packages.join(" and ")}`, reason);
        context.skip(reason);
      });
    },
  };
}
