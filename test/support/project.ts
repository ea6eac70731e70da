// A user's folder, outside the repository, and the built command run in it.
import { execFile } from "node:child_process";
import { mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { folderWith } from "./folder.ts";

export const ROOT = join(import.meta.dirname, "../..");

/** A file's content is text, or else is written as JSON. The folder is removed when the test ends. */
export function project(files: Record<string, unknown> = {}) {
  const { dir, path: pathOf, write: writeText } = folderWith();
  const write = (path: string, content: unknown) =>
    writeText(path, typeof content === "string" ? content : JSON.stringify(content, null, 1));
  for (const [path, content] of Object.entries(files)) write(path, content);

  const run = (file: string, ...args: string[]) =>
    new Promise<{ code: unknown; stdout: string; stderr: string }>((resolve) => {
      const done = (error, stdout: string, stderr: string) => resolve({ code: error?.code ?? 0, stdout, stderr });
      execFile(file, args, { cwd: dir, maxBuffer: 2 ** 26 }, done).stdin?.end();
    });
  return {
    dir,
    write,
    run,
    meshloom: (line: string) => run(process.execPath, join(ROOT, "dist/cli/main.js"), ...line.split(" ")),
    tool: (name: string, ...args: string[]) => run(join(ROOT, "node_modules/.bin", name), ...args),
    installMeshloom: () => {
      mkdirSync(pathOf("node_modules"), { recursive: true });
      symlinkSync(ROOT, pathOf("node_modules/meshloom"));
    },
  };
}
