import { createPrivateKey, X509Certificate } from "node:crypto";
import { readFile } from "node:fs/promises";
import { createSecureContext } from "node:tls";
import type { Logger } from "../logger.ts";

/** A server's certificate (with any chain) and its key, as PEM files. They are read again when they change. */
export interface TlsFiles {
  certFile: string;
  keyFile: string;
}

/** Fits `tls.createServer`, `https.createServer` and their `setSecureContext`. */
export interface TlsPair {
  cert: string;
  key: string;
}

export interface WatchedTls {
  readonly current: TlsPair;
  onChange(listener: (pair: TlsPair) => void): void;
  close(): void;
}

const CHECK_MS = 500;

const reason = (error: unknown) => (error instanceof Error ? error.message : String(error));

async function readPair({ certFile, keyFile }: TlsFiles): Promise<TlsPair> {
  // The error would quote the "path".
  if ([certFile, keyFile].some((path) => typeof path !== "string" || /-----BEGIN|\n/.test(path)))
    throw new TypeError("TLS needs the paths of a certificate file and a key file, not their contents");
  const read = (what: string, path: string) =>
    readFile(path, "utf8").catch((error: unknown) => {
      throw new Error(`cannot read the TLS ${what} ${path}: ${reason(error)}`, { cause: error });
    });
  return { cert: await read("certificate", certFile), key: await read("key", keyFile) };
}

function checked(pair: TlsPair, { certFile, keyFile }: TlsFiles): TlsPair {
  const attempt = <T>(action: () => T, problem: string): T => {
    try {
      return action();
    } catch (error) {
      throw new Error(problem, { cause: error });
    }
  };
  const certificate = attempt(
    () => new X509Certificate(pair.cert),
    `${certFile} is not a PEM certificate; give the file that starts with BEGIN CERTIFICATE`,
  );
  const key = attempt(
    () => createPrivateKey({ key: pair.key, passphrase: "" }),
    `${keyFile} is not an unencrypted PEM private key; give one`,
  );
  if (!certificate.checkPrivateKey(key))
    throw new Error(`${keyFile} is not the key of the first certificate in ${certFile}; give the matching pair`);
  attempt(() => createSecureContext(pair), `${certFile} has a broken chain or too weak a key; replace it`);
  return pair;
}

const IN_MEMORY = new WeakMap<TlsFiles, WatchedTls>();

/** Lets a certificate that is only in memory be given wherever files are. */
export function asTlsFiles(tls: WatchedTls): TlsFiles {
  const files = { certFile: "", keyFile: "" };
  IN_MEMORY.set(files, tls);
  return files;
}

/** Throws if the files are bad now. If they turn bad later, it logs that and keeps the last good pair. */
export async function watchedTls(files: TlsFiles, logger: Logger): Promise<WatchedTls> {
  if (IN_MEMORY.has(files)) return IN_MEMORY.get(files)!;
  let current = checked(await readPair(files), files);
  const listeners: ((pair: TlsPair) => void)[] = [];
  let seen = JSON.stringify(current);
  let handled = seen;
  let closed = false;

  // Reading two small files sees renames, swapped links and network mounts alike, which file events do not.
  async function check(): Promise<void> {
    const pair = await readPair(files).catch(reason);
    if (closed) return;
    timer.refresh();
    const before = seen;
    seen = JSON.stringify(pair);
    // The same twice running, so that a writer has finished with both files.
    if (seen !== before || seen === handled) return;
    handled = seen;
    try {
      if (typeof pair === "string") throw new Error(pair);
      current = checked(pair, files);
      for (const listener of listeners) listener(current);
      logger.info({ file: files.certFile }, "reloaded the TLS certificate");
    } catch (error) {
      logger.error({ reason: reason(error) }, "cannot reload the TLS certificate; keeping the last good one");
    }
  }
  const timer = setTimeout(() => void check(), CHECK_MS).unref();

  return {
    get current() {
      return current;
    },
    onChange: (listener) => void listeners.push(listener),
    close() {
      closed = true;
      clearTimeout(timer);
    },
  };
}
