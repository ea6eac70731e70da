import { spawn } from "node:child_process";
import { once } from "node:events";
import { describe, expect, onTestFailed, onTestFinished } from "vitest";
import { envoyBootstrap, type BootstrapOptions } from "../../pkg/envoy/bootstrap.ts";
import { get, HOST, nextPort } from "./network.ts";
import { until } from "./wait.ts";

export const ENVOY = process.env.MESHLOOM_TEST_ENVOY ?? "";
export const MODES = ["delta", "sotw"] as const;
export type Mode = (typeof MODES)[number];

/** The deprecated field that the oldest supported Envoy still requires. */
const NEEDED_BY_OLDEST = /OpenTelemetryAccessLogConfig\.common_config/;

/** For tests that need real Envoy. */
export const describeWithEnvoy = describe.skipIf(ENVOY === "");

export interface EnvoyOptions extends Omit<BootstrapOptions, "admin"> {
  /** By default it returns once Envoy has its first configuration. */
  waitUntilReady?: boolean;
  drainSeconds?: number;
  editBootstrap?: (bootstrap: ReturnType<typeof envoyBootstrap>) => void;
}

/** Starts an Envoy, which is killed when the test ends. The test fails if Envoy is given anything deprecated. */
export async function startEnvoy({ waitUntilReady = true, drainSeconds = 1, editBootstrap, ...options }: EnvoyOptions) {
  const adminPort = nextPort();
  const bootstrap = envoyBootstrap({ ...options, admin: `${HOST}:${adminPort}` });
  editBootstrap?.(bootstrap);
  const flags =
    `--concurrency 1 --disable-hot-restart --log-level warn --file-flush-interval-msec 50 --drain-time-s ${drainSeconds}`.split(
      " ",
    );
  const child = spawn(ENVOY, [...flags, "--config-yaml", JSON.stringify(bootstrap)], {
    stdio: ["ignore", "pipe", "pipe"],
  });
  const exited = once(child, "exit");
  let log = "";
  for (const output of [child.stdout, child.stderr]) output.on("data", (chunk) => (log += chunk));
  const stop = async () => {
    child.kill("SIGKILL");
    await exited;
  };
  onTestFinished(async () => {
    await stop();
    const deprecated = log.split("\n").filter((line) => /deprecated/i.test(line) && !NEEDED_BY_OLDEST.test(line));
    expect(deprecated, "Envoy will drop support for these").toEqual([]);
  });
  onTestFailed(() =>
    console.error(
      `Envoy ${options.id} said:\n${log.replaceAll(/^.*(work-in-progress|no configured limit).*\n/gm, "").slice(-4000)}`,
    ),
  );

  const admin = async (path: string, method = "GET") => (await get(adminPort, path, { method })).body;
  const stats = async (filter = "") => {
    const lines = (await admin(`/stats?filter=${encodeURIComponent(filter)}`)).matchAll(/^(.+): (\d+)$/gm);
    return Object.fromEntries(Array.from(lines, ([, name, value]) => [name, Number(value)])) as Record<string, number>;
  };
  /** The sum of the statistics whose names match. */
  const stat = async (filter: string) => Object.values(await stats(filter)).reduce((sum, value) => sum + value, 0);
  const ready = () =>
    until(
      async () => (await admin("/ready")).trim() === "LIVE" && (await stat("^listener_manager.workers_started$")) === 1,
    );
  await (waitUntilReady ? ready() : until(() => admin("/ready")));
  return {
    child,
    admin,
    stats,
    stat,
    ready,
    stop,
    log: () => log,
    configDump: async () => JSON.parse(await admin("/config_dump?include_eds")),
    async expectNoNacks() {
      expect(log).not.toMatch(/config.* rejected/);
      expect(await stat("update_rejected$")).toBe(0);
    },
  };
}
