import { spawn, type ChildProcess } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { createInterface } from "node:readline";
import { errorText } from "../model/diagnostic.ts";
import { envoyLogger, LOG_FLAGS } from "./envoy-log.ts";
import type { Logger } from "./module.ts";
import { pause } from "../util/pause.ts";
import type { Watchdog } from "./watchdog.ts";

const [FIRST_RESTART_MS, LONGEST_RESTART_MS] = [100, 10_000];
const STOP_MS = 5000;

export interface EnvoyOptions {
  binary: string;
  logLevel: string;
  concurrency?: number | undefined;
}

/** The Envoy process. */
export class Envoy extends EventEmitter<{ exit: [] }> {
  readonly #options: EnvoyOptions;
  readonly #watchdog: Watchdog;
  readonly #logger: Logger;
  #child: ChildProcess | undefined;

  constructor(options: EnvoyOptions, watchdog: Watchdog, logger: Logger) {
    super();
    this.#options = options;
    this.#watchdog = watchdog;
    this.#logger = logger;
  }

  /**
   * Starts Envoy again whenever it exits, until the signal aborts. Rejects if the program cannot be run the first time.
   * The bootstrap is written for each start, since a cleaner of old temporary files may have removed it.
   */
  async supervise(writeBootstrap: () => string, signal: AbortSignal): Promise<void> {
    for (let attempt = 0, delay = 0; !signal.aborted; attempt++) {
      const started = performance.now();
      const ending = await this.#run(writeBootstrap()).catch((error: unknown) => {
        if (attempt > 0) return { reason: errorText(error) };
        const fix = "install Envoy where this user can run it, and name it with --envoy, ENVOY_BIN or PATH";
        throw new Error(`cannot run Envoy: ${errorText(error)}; ${fix}`, { cause: error });
      });
      if (signal.aborted) return;
      const wasStable = performance.now() - started > LONGEST_RESTART_MS + delay;
      delay = Math.min(Math.max(wasStable ? 0 : delay * 2, FIRST_RESTART_MS), LONGEST_RESTART_MS);
      this.#logger.error({ ...ending, delayMs: delay }, "Envoy has exited; starting it again");
      await pause(delay, signal);
    }
  }

  /** Call it once supervision has been aborted. */
  async stop(): Promise<void> {
    const child = this.#child;
    if (child?.pid === undefined || !child.kill("SIGTERM")) return;
    const timer = setTimeout(() => child.kill("SIGKILL"), STOP_MS);
    await once(child, "exit");
    clearTimeout(timer);
  }

  async #run(bootstrap: string): Promise<object> {
    const { binary, logLevel, concurrency } = this.#options;
    const flags = [
      ["--config-path", bootstrap, "--disable-hot-restart", "--drain-strategy", "immediate"],
      ["--log-level", logLevel, ...LOG_FLAGS],
      concurrency === undefined ? [] : ["--concurrency", String(concurrency)],
    ];
    // In a session of its own, so that a terminal's Ctrl-C reaches only the agent.
    const child = spawn(binary, flags.flat(), { detached: true, stdio: ["ignore", "inherit", "pipe"] });
    this.#child = child;
    this.#watchdog.guard(child.pid);
    await once(child, "spawn");
    this.#logger.info({ pid: child.pid, bootstrap }, "started Envoy");
    createInterface({ input: child.stderr }).on("line", envoyLogger(this.#logger));
    const [code, signal] = await once(child, "exit");
    this.#watchdog.guard(undefined);
    this.emit("exit");
    return { code, signal };
  }
}
