// The agent's part in MeshMetric. Envoy brings scrapes to one socket, and takes the agent's requests on another.
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { errorText } from "../../model/diagnostic.ts";
import type { AgentConfig } from "../../plugins/mesh-metric/conf.ts";
import type { AgentContext } from "../module.ts";
import { pause } from "../../util/pause.ts";
import { grpcFrame, send } from "../wire.ts";
import { APPLICATION_MS, collect } from "./collect.ts";
import { writeFamilies } from "./exposition.ts";
import { preferSmallHeap } from "./memory.ts";
import { exportRequests } from "./otlp.ts";

type Collector = AgentConfig["collectors"][number];

const POLL_MS = 1000;
const REQUEST_MS = 15_000;

class Metrics {
  readonly #context: AgentContext;
  readonly #socketPath: string;
  /** What is failing now, and why. */
  readonly #failures = new Map<string, string | undefined>();

  constructor(context: AgentContext) {
    this.#context = context;
    this.#socketPath = join(context.workdir, "metrics-out.sock");
  }

  async answerScrape({ headers }: IncomingMessage, response: ServerResponse): Promise<void> {
    // A slow application must leave time for the rest.
    const half = Math.ceil(Number(headers["x-prometheus-scrape-timeout-seconds"]) * 500);
    try {
      const config = await this.#readConfig();
      const families = collect(
        config,
        this.#context,
        this.#report,
        half > 0 && half < APPLICATION_MS ? half : undefined,
      );
      response.setHeader("content-type", "text/plain; version=0.0.4; charset=utf-8");
      await pipeline(writeFamilies(families, config.labels), response);
      this.#report("answer a scrape");
    } catch (error) {
      this.#report("answer a scrape", errorText(error));
      response.destroy();
    }
  }

  async pushUntilStopped(): Promise<void> {
    const { signal } = this.#context;
    /** When each collector's last push began, or Infinity while it lasts. */
    const pushed = new Map<string, number>();
    for (; !signal.aborted; await pause(POLL_MS, signal)) {
      // Without a MeshMetric, nothing listens.
      const config = await this.#readConfig().catch(() => undefined);
      for (const collector of config?.collectors ?? []) {
        const now = performance.now();
        if (now - (pushed.get(collector.name) ?? -Infinity) < collector.intervalMs - POLL_MS / 2) continue;
        pushed.set(collector.name, Infinity);
        void this.#push(config!, collector).then(() => pushed.set(collector.name, now));
      }
    }
  }

  async #readConfig(): Promise<AgentConfig> {
    const response = await send({
      socketPath: this.#socketPath,
      path: "/config",
      signal: AbortSignal.timeout(REQUEST_MS),
    });
    return (await json(response)) as AgentConfig;
  }

  async #push(config: AgentConfig, collector: Collector): Promise<void> {
    const subject = `push metrics to ${collector.name}`;
    try {
      const families = collect(config, this.#context, this.#report);
      for await (const message of exportRequests(families, config.labels)) await this.#post(collector, message);
      this.#report(subject);
    } catch (error) {
      this.#report(subject, errorText(error));
    }
  }

  async #post({ path, isGrpc }: Collector, message: Buffer): Promise<void> {
    const headers = isGrpc
      ? { "content-type": "application/grpc", te: "trailers" }
      : { "content-type": "application/x-protobuf" };
    const response = await send(
      { socketPath: this.#socketPath, path, method: "POST", headers, signal: AbortSignal.timeout(REQUEST_MS) },
      isGrpc ? grpcFrame(message) : message,
    );
    await once(response.resume(), "end");
    const { "grpc-status": status = "0", "grpc-message": detail = "" } = response.headers;
    if (status !== "0") throw new Error(`gRPC status ${String(status)} ${String(detail)}`);
    if (response.statusCode! >= 300) throw new Error(`it answered ${response.statusCode}`);
  }

  /** Logs a failure once, however often it happens. */
  readonly #report = (subject: string, reason?: string): void => {
    const { logger, signal } = this.#context;
    if (reason === this.#failures.get(subject) || signal.aborted) return;
    if (reason === undefined) logger.info({}, `can ${subject} again`);
    else if (this.#failures.get(subject) === undefined) logger.warn({ reason }, `cannot ${subject}`);
    this.#failures.set(subject, reason);
  };
}

export async function serveMetrics(context: AgentContext): Promise<void> {
  preferSmallHeap();
  const metrics = new Metrics(context);
  const server = createServer((request, response) => void metrics.answerScrape(request, response));
  context.signal.addEventListener("abort", () => server.close().closeAllConnections());
  await once(server.listen(join(context.workdir, "metrics-in.sock")), "listening");
  void metrics.pushUntilStopped();
}
