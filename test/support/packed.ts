// A user's project outside the checkout, with Meshloom installed from its tarball. The tarball holds `dist` as it was last built.
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { inject, onTestFailed, onTestFinished } from "vitest";
import { project, ROOT } from "./project.ts";
import { until } from "./wait.ts";

/** A test's timeout, since it may be the one that waits for the install. */
export const INSTALLING = { timeout: 600_000 };

/** Packs the folders into the project, and installs them together so that they can be each other's peers. */
async function install(cwd: string, folders: string[]) {
  const npm = (...args: string[]) => promisify(execFile)("npm", args, { cwd, maxBuffer: 2 ** 26 });
  const { stdout } = await npm("pack", "--json", "--ignore-scripts", ...folders);
  const tarballs = JSON.parse(stdout).map(({ filename }) => `./${filename}`);
  await npm("install", "--no-audit", "--prefer-offline", ...tarballs);
}

/** npm 10 runs `prepare` despite --ignore-scripts, which would build again under the tests that are running. */
function withoutScripts(copy: string): string {
  const manifest = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
  for (const name of [...manifest.files, "README.md", "LICENSE"])
    cpSync(join(ROOT, name), join(copy, name), { recursive: true });
  writeFileSync(join(copy, "package.json"), JSON.stringify({ ...manifest, scripts: undefined }));
  return copy;
}

/** The project that the others are copies of, to be read and never changed. Test files run in separate processes, so whoever makes its folder installs. */
export async function installedProject() {
  const [dir, copy, outcome] = ["project", "package", "outcome"].map((name) => join(inject("packedDir"), name));
  if (mkdirSync(dir, { recursive: true })) {
    writeFileSync(join(dir, "package.json"), '{ "type": "module" }');
    const installing = (async () => install(dir, [withoutScripts(copy)]))();
    writeFileSync(`${outcome}.part`, await installing.then(() => "", String));
    renameSync(`${outcome}.part`, outcome);
  }
  const failure = await until(() => readFileSync(outcome, "utf8"), INSTALLING.timeout);
  if (failure) throw new Error(failure);
  return dir;
}

/** `examples` names folders of examples/. The project is deleted, and what it started is killed, when the test ends. */
export async function packedProject({ examples = [] as string[], files = {} as Record<string, unknown> } = {}) {
  const { dir, write, tool, run } = project(files);
  cpSync(await installedProject(), dir, { recursive: true, verbatimSymlinks: true });
  const folders = examples.map((name) => join(ROOT, "examples", name));
  if (folders.length > 0) await install(dir, folders);
  const command = join(dir, "node_modules/.bin/meshloom");

  /** Starts Node, and leaves it running. */
  function startNode(args: string[], env: Record<string, string> = {}) {
    const child = spawn(process.execPath, args, { cwd: dir, env: { PATH: process.env.PATH, ...env } });
    const exited = once(child, "exit");
    let log = "";
    for (const output of [child.stdout, child.stderr]) output.setEncoding("utf8").on("data", (text) => (log += text));
    onTestFailed(() => console.error(`node ${args.join(" ")} said:\n${log.slice(-4000)}`));
    const kill = async () => {
      child.kill("SIGKILL");
      await exited;
    };
    onTestFinished(kill);
    return { child, exited, kill, log: () => log };
  }

  return {
    dir,
    write,
    tool,
    meshloom: (line: string) => run(command, ...line.split(" ")),
    node: (...args: string[]) => run(process.execPath, ...args),
    startMeshloom: (line: string, env?: Record<string, string>) => startNode([command, ...line.split(" ")], env),
    startNode,
  };
}
