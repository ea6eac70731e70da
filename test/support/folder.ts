import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { onTestFinished } from "vitest";

/** Takes what is to be undone when a test ends, or a suite whose tests share it. */
export type AtEnd = (undo: () => void | Promise<void>) => void;

/** A folder with these files in it, which is deleted when the test ends. */
export function folderWith(files: Record<string, string | Uint8Array> = {}, atEnd: AtEnd = onTestFinished) {
  const dir = realpathSync(mkdtempSync(join(tmpdir(), "meshloom-")));
  atEnd(() => rmSync(dir, { recursive: true, force: true }));
  const path = (name: string) => join(dir, name);
  const write = (name: string, content: string | Uint8Array) => {
    mkdirSync(dirname(path(name)), { recursive: true });
    writeFileSync(path(name), content);
  };
  for (const [name, content] of Object.entries(files)) write(name, content);
  return { dir, path, write };
}
