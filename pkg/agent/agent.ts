// The life of a proxy: start Envoy, join the endpoints, and on request leave them, drain and stop.
import { once, setMaxListeners } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { text } from "node:stream/consumers";
import { requiredHostAndPort } from "../envoy/bootstrap.ts";
import { errorText } from "../model/diagnostic.ts";
import { adminClient, checkAdminPort, envoyState, type AdminAddress } from "./admin.ts";
import { writeBootstrap, writeSecrets, type ProxyOptions } from "./bootstrap.ts";
import type { Credentials } from "./credentials.ts";
import { startDns, type DnsOptions } from "./dns/index.ts";
import { Envoy, type EnvoyOptions } from "./envoy.ts";
import { serveMetrics } from "./metrics/index.ts";
import type { AgentContext, Logger } from "./module.ts";
import { pause } from "../util/pause.ts";
import { serveProbes, type ProbeOptions } from "./probes/index.ts";
import { serveReadiness } from "./readiness.ts";
import { Reporter } from "./reporter.ts";
import { startWatchdog, type Watchdog } from "./watchdog.ts";

const [FIRST_POLL_MS, LONGEST_POLL_MS] = [20, 500];
const LEAVE_AT_LEAST_MS = 15_000;
/** A Unix socket's path has at most 103 bytes on macOS and 107 on Linux, and its name needs some. */
const MAX_WORKDIR_BYTES = 80;

interface AgentOptions {
  proxy: ProxyOptions;
  envoy: EnvoyOptions;
  credentials: Credentials;
  /** Where `/ready` is served, as `host:port`. */
  readiness: string | undefined;
  resolvers: DnsOptions["resolvers"];
  /** With 0, DNS is not served. */
  dnsPort: number;
  probes: ProbeOptions | undefined;
  drainSeconds: number;
  logger: Logger;
  /** Aborts when the proxy is to leave the endpoints, drain and stop. */
  leave: AbortSignal;
  /** Aborts when it is to wait for none of that. */
  hurry: AbortSignal;
}

class Agent {
  readonly #options: AgentOptions;
  readonly #adminAddress: AdminAddress;
  readonly #context: AgentContext;
  readonly #envoy: Envoy;
  readonly #reporter: Reporter;
  readonly #stopped = new AbortController();
  #wasAccepted = false;
  #wasLive = false;
  #wasConfirmed = false;

  constructor(options: AgentOptions, workdir: string, watchdog: Watchdog) {
    const { proxy, credentials, logger } = options;
    this.#options = options;
    this.#adminAddress =
      proxy.admin === undefined ? { socketPath: join(workdir, "admin.sock") } : requiredHostAndPort(proxy.admin);
    this.#context = { workdir, admin: adminClient(this.#adminAddress), logger, signal: this.#stopped.signal };
    this.#envoy = new Envoy(options.envoy, watchdog, logger).on("exit", () => this.#report("DOWN"));
    this.#reporter = new Reporter(proxy, credentials, logger).once("ready", () => {
      this.#wasConfirmed = true;
      logger.info({ proxy: proxy.id }, "the proxy is ready");
    });
  }

  async run(): Promise<void> {
    const { proxy, credentials, readiness, resolvers, dnsPort, probes, logger, leave } = this.#options;
    const { workdir, signal } = this.#context;
    const draining = new AbortController();
    setMaxListeners(Infinity, signal);
    try {
      await checkAdminPort(this.#adminAddress);
      const readinessPort = await serveReadiness(readiness, () => this.#readiness(), this.#context);
      await serveMetrics(this.#context);
      const ensureDns = await startDns(this.#context, { dataplane: proxy.dataplane, resolvers, port: dnsPort });
      if (probes) await serveProbes(probes, async () => (await this.#readiness()) === "READY", this.#context);
      credentials.on("change", () => this.#updateSecrets());
      const writeFiles = () =>
        writeBootstrap(proxy, credentials, { workdir, admin: this.#adminAddress, readinessPort });
      if (leave.aborted) return;
      // None of these ends before the agent does, unless it fails.
      const work = Promise.all([
        this.#envoy.supervise(writeFiles, draining.signal),
        this.#followEnvoy(ensureDns),
        this.#reporter.run(signal),
        credentials.follow(logger, signal),
      ]);
      await Promise.race([once(leave, "abort"), work]);
      // No caller can know of an Envoy that never served.
      if (!this.#wasLive) return;
      await this.#leaveEndpoints();
      draining.abort();
      await this.#drain();
    } finally {
      draining.abort();
      await this.#envoy.stop();
      this.#stopped.abort();
    }
  }

  async #readiness(): Promise<string> {
    if (this.#options.leave.aborted) return "TERMINATING";
    const state = await envoyState(this.#context.admin);
    if (state !== "LIVE") return state;
    return this.#wasConfirmed ? "READY" : "UNCONFIRMED";
  }

  async #followEnvoy(ensureDns: () => Promise<void>): Promise<void> {
    const { leave } = this.#options;
    const { admin, signal } = this.#context;
    for (let delay = FIRST_POLL_MS; !signal.aborted; await pause(delay, signal)) {
      const state = await envoyState(admin);
      const isLive = state === "LIVE";
      if (isLive) await ensureDns();
      if (leave.aborted) return;
      this.#report(state);
      // Often at first, for a quick start.
      delay = isLive ? LONGEST_POLL_MS : Math.min(delay * 1.1, LONGEST_POLL_MS);
    }
  }

  #report(state: string): void {
    this.#wasLive ||= state === "LIVE";
    // Envoy gets this far only with clusters from the control plane.
    this.#wasAccepted ||= this.#wasLive || state === "INITIALIZING";
    // Until our Dataplane is accepted, its name may be another instance's, which `starting` would take out of service.
    if (this.#wasAccepted || !this.#options.proxy.dataplane)
      this.#reporter.report(state === "LIVE" ? "ready" : "starting");
  }

  #updateSecrets(): void {
    const { credentials, logger } = this.#options;
    try {
      writeSecrets(this.#context.workdir, credentials);
    } catch (error) {
      logger.error({ reason: errorText(error) }, "cannot hand Envoy its new token or CA, so it keeps the old");
    }
  }

  async #leaveEndpoints(): Promise<void> {
    const { drainSeconds, logger, hurry } = this.#options;
    const confirmed = once(this.#reporter, "leaving");
    this.#reporter.report("leaving");
    const limit = Math.max(drainSeconds * 1000, LEAVE_AT_LEAST_MS);
    if (!(await Promise.race([confirmed, pause(limit, hurry)])) && !hurry.aborted)
      logger.warn({}, "the control plane has not confirmed that the proxy left, so callers may still send to it");
  }

  async #drain(): Promise<void> {
    const { drainSeconds, logger, hurry } = this.#options;
    if (hurry.aborted) return;
    const exited = once(this.#envoy, "exit");
    try {
      // Listeners stay open, so the app's own calls still work, but each HTTP connection is told to close.
      await text(await this.#context.admin("/healthcheck/fail", { method: "POST" }));
    } catch (error) {
      return logger.warn({ reason: errorText(error) }, "cannot drain Envoy");
    }
    logger.info({ seconds: drainSeconds }, "draining");
    await Promise.race([exited, pause(drainSeconds * 1000, hurry)]);
  }
}

/** Resolves once the proxy has stopped. */
export async function runAgent(options: AgentOptions): Promise<void> {
  const prefix = resolve(tmpdir(), "meshloom-");
  if (Buffer.byteLength(`${prefix}XXXXXX`) > MAX_WORKDIR_BYTES)
    throw new Error(`${tmpdir()} is too long a path to hold Unix sockets; set TMPDIR to a shorter one`);
  const workdir = mkdtempSync(prefix);
  const watchdog = startWatchdog(workdir, options.logger);
  const done = new AbortController();
  try {
    await new Agent({ ...options, hurry: AbortSignal.any([options.hurry, done.signal]) }, workdir, watchdog).run();
  } finally {
    done.abort();
    rmSync(workdir, { recursive: true, force: true });
    watchdog.stop();
  }
}
