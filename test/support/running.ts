// `meshloom run` as an operator starts it, on files that the test can change.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { dump } from "js-yaml";
import { onTestFinished } from "vitest";
import { folderWith } from "./folder.ts";
import { HOST, nextPort } from "./network.ts";
import { ROOT } from "./project.ts";
import { until } from "./wait.ts";

const yaml = (resources: object[]) => resources.map((resource) => dump(resource, { noRefs: true })).join("---\n");

/** With `terminal`, it runs under a pty. It is killed when the test ends. */
export async function running(resources: object[], { flags = [] as string[], env = {}, terminal = false } = {}) {
  const { dir, write } = folderWith({ "mesh/mesh.yaml": yaml(resources) });
  const [xds, api] = [`${HOST}:${nextPort()}`, `${HOST}:${nextPort()}`];
  const command = [process.execPath, join(ROOT, "dist/cli/main.js"), "run", "-f", "mesh", "--xds", xds, "--api", api];
  const pty = terminal ? ["python3", "-c", "import pty, sys; pty.spawn(sys.argv[1:])"] : [];
  const [file, ...args] = [...pty, ...command, ...flags];
  const child = spawn(file!, args, { cwd: dir, env: { PATH: process.env.PATH, ...env } });
  const exited = once(child, "exit");
  onTestFinished(() => void child.kill("SIGKILL"));
  let log = "";
  for (const output of [child.stdout, child.stderr]) output.setEncoding("utf8").on("data", (text) => (log += text));

  const origin = `http://${api}`;
  const get = (path: string, init?: RequestInit) => fetch(origin + path, init);
  await until(async () => child.exitCode !== null || (await get("/readyz")).ok);
  if (child.exitCode !== null) throw new Error(`meshloom run ended:\n${log}`);
  return {
    child,
    exited,
    dir,
    xds,
    origin,
    get,
    log: () => log,
    write: (changed: object[], name = "mesh.yaml") => write(`mesh/${name}`, yaml(changed)),
  };
}
