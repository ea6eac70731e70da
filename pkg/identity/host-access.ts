import { readFileSync, realpathSync, statSync } from "node:fs";
import { resolve, sep } from "node:path";
import { CertificateError } from "./certificates.ts";

/** What resources may read of the control plane's host. By default, nothing. */
export interface HostAccess {
  /** Files, and folders with all that is in them. */
  files?: readonly string[] | undefined;
  /** Names of environment variables. */
  variables?: readonly string[] | undefined;
}

const MAX_BYTES = 2 ** 20;

const isWithin = (path: string, root: string) =>
  path === root || path.startsWith(root.endsWith(sep) ? root : root + sep);

function realPathOf(path: string): string | undefined {
  try {
    return realpathSync(path);
  } catch {
    return undefined;
  }
}

/** Throws `CertificateError`. Of a path that is not allowed, it does not even say whether it exists. */
export function hostFile(path: string, { files = [] }: HostAccess): string {
  const refusal = new CertificateError(
    `the file ${JSON.stringify(path)} may not be read; use a Secret, or have the operator run with --allow-file`,
  );
  const roots = files.flatMap((root) => [resolve(root), realPathOf(root) ?? resolve(root)]);
  if (!roots.some((root) => isWithin(resolve(path), root))) throw refusal;
  const real = realPathOf(path);
  // A link may lead out of the folder.
  if (real !== undefined && !roots.some((root) => isWithin(real, root))) throw refusal;
  try {
    const stats = statSync(real ?? path);
    if (stats.isFile() && stats.size <= MAX_BYTES) return readFileSync(real ?? path, "utf8");
  } catch {
    // Said below.
  }
  throw new CertificateError(
    `${JSON.stringify(path)} is not a readable file of at most 1 MiB; check the path and its permissions`,
  );
}

export function hostVariable(name: string, { variables = [] }: HostAccess): string {
  if (!variables.includes(name))
    throw new CertificateError(
      `the variable ${JSON.stringify(name)} may not be read; use a Secret, or have the operator run with --allow-env`,
    );
  const value = process.env[name];
  if (value === undefined)
    throw new CertificateError(`the variable ${JSON.stringify(name)} is not set; set it for the control plane`);
  return value;
}
