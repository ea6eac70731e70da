import { EventEmitter } from "node:events";
import { errorText } from "../model/diagnostic.ts";
import type { Logger } from "./module.ts";
import { pause } from "../util/pause.ts";
import { claimsOf, lifeSpent } from "./token.ts";

const CHECK_MS = 500;
const MAX_TOKENS = 4;
const EXPIRES_SOON = 0.8;

/** A file with a token or a CA, and what it held at the start. `read` rejects if it is unfit for use. */
export interface CredentialFile {
  readonly path: string;
  readonly initial: string;
  read(): Promise<string>;
}

/** Reading a small file sees renames, swapped links and network mounts alike, which file events do not. */
async function followFile(file: CredentialFile, take: (text: string) => void, logger: Logger, signal: AbortSignal) {
  let [seen, handled] = [file.initial, file.initial];
  while (!signal.aborted) {
    const found = await file.read().catch((error: unknown) => new Error(errorText(error)));
    // The same twice running, so that a writer has finished.
    const isNew = String(found) === seen && seen !== handled;
    seen = String(found);
    if (isNew && !signal.aborted) {
      handled = seen;
      try {
        if (found instanceof Error) throw found;
        take(found);
        logger.info({ file: file.path }, "read a changed file");
      } catch (error) {
        logger.warn({ file: file.path, reason: errorText(error) }, "cannot use a file; keeping its last good contents");
      }
    }
    await pause(CHECK_MS, signal);
  }
}

/** The token and the CA with which the agent and Envoy reach the control plane. */
export class Credentials extends EventEmitter<{ change: [] }> {
  readonly #files: { token?: CredentialFile | undefined; caCert?: CredentialFile | undefined };
  /** The newest first. The others are kept in case that one is refused, or expires before them. */
  #tokens: string[];
  #fileToken: string | undefined;
  #caCert: string | undefined;

  constructor(files: { token?: CredentialFile | undefined; caCert?: CredentialFile | undefined }) {
    super();
    this.#files = files;
    this.#fileToken = files.token?.initial;
    this.#tokens = files.token ? [files.token.initial] : [];
    this.#caCert = files.caCert?.initial;
  }

  get token(): string | undefined {
    return this.#tokens[0];
  }

  get caCert(): string | undefined {
    return this.#caCert;
  }

  useToken(token: string): void {
    const others = this.#tokens.filter((other) => other !== token && lifeSpent(other) < 1);
    this.#tokens = [token, ...others].slice(0, MAX_TOKENS);
    this.emit("change");
  }

  /** Moves on to the next token, if the refused one is in use and there is another. */
  refuseToken(token: string | undefined): void {
    if (token === undefined || token !== this.token || this.#tokens.length === 1) return;
    this.#tokens = [...this.#tokens.slice(1), token];
    this.emit("change");
  }

  /** Takes up changes to the files until the signal aborts. */
  async follow(logger: Logger, signal: AbortSignal): Promise<void> {
    const { token, caCert } = this.#files;
    const takeToken = (text: string) => {
      this.#fileToken = text;
      if (lifeSpent(text) < 1) this.useToken(text);
    };
    const takeCaCert = (text: string) => {
      this.#caCert = text;
      this.emit("change");
    };
    await Promise.all([
      token && followFile(token, takeToken, logger, signal),
      token && this.#warnOfExpiry(token.path, logger, signal),
      caCert && followFile(caCert, takeCaCert, logger, signal),
    ]);
  }

  /** A renewed token is lost at exit, so the next start depends on the file's. */
  async #warnOfExpiry(file: string, logger: Logger, signal: AbortSignal): Promise<void> {
    for (let warned = ""; !signal.aborted; await pause(CHECK_MS, signal)) {
      const [claims, spent] = [claimsOf(this.#fileToken), lifeSpent(this.#fileToken)];
      const problem = spent < 1 ? "expires soon" : "has expired";
      if (!claims || spent < EXPIRES_SOON || warned === problem + claims.expires) continue;
      warned = problem + claims.expires;
      logger.warn(
        { file, expires: new Date(claims.expires) },
        `the token in the file ${problem}, and the agent cannot start again without a good one; replace it with one from \`meshloom token\``,
      );
    }
  }
}
