import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** Gives a run's test files one folder, in which the first to need it installs the package; see packed.ts. */
export default function setup({ provide }) {
  const dir = mkdtempSync(join(tmpdir(), "meshloom-packed-"));
  provide("packedDir", dir);
  return () => rmSync(dir, { recursive: true, force: true });
}
