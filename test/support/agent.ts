// `meshloom agent` as a process, with real Envoy.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { onTestFailed, onTestFinished } from "vitest";
import { ENVOY } from "./envoy.ts";
import { get, HOST, nextPort } from "./network.ts";
import { ROOT } from "./project.ts";
import { until } from "./wait.ts";

/** A zombie counts as gone, since a container's first process may never collect it. */
export function isRunning(pid: number) {
  try {
    process.kill(pid, 0);
    return !existsSync("/proc/self") || !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch {
    return false;
  }
}

/**
 * A Dataplane is given on standard input. The agent leads a process group, as it would under a shell, and is killed
 * when the test ends. A later flag beats an earlier one.
 */
export function startAgent(xds: string, dataplane: object | undefined, flags: string[] = [], env: object = {}) {
  const port = nextPort();
  const defaults = `--xds ${xds} --concurrency 1 --drain-time 0`.split(" ");
  const args = [join(ROOT, "dist/cli/main.js"), "agent", ...defaults, ...(dataplane ? ["--dataplane", "-"] : [])];
  const child = spawn(process.execPath, [...args, ...flags], {
    detached: true,
    env: { PATH: process.env.PATH, ENVOY_BIN: ENVOY, MESHLOOM_READINESS: `${HOST}:${port}`, ...env },
  });
  child.stdin.end(JSON.stringify(dataplane));
  const exited = once(child, "exit");
  let log = "";
  for (const output of [child.stdout, child.stderr]) output.setEncoding("utf8").on("data", (text) => (log += text));
  onTestFinished(() => void child.kill("SIGKILL"));
  onTestFailed(() => console.error(`The agent ${child.pid} said:\n${log.slice(-4000)}`));

  const entries = (message: string) =>
    Array.from(log.matchAll(/^\{.*\}\n/gm), ([line]) => JSON.parse(line)).filter(({ msg }) => msg.includes(message));
  const readiness = () => get(port, "/ready").then(({ status, body }) => `${status} ${body}`);
  const workdir = (): string => dirname(entries("started Envoy")[0].bootstrap);
  return {
    child,
    exited,
    entries,
    readiness,
    workdir,
    log: () => log,
    /** Resolves with the first entry whose message has this text. */
    logged: (message: string) => until(() => entries(message)[0] ?? false),
    ready: () => until(async () => (await readiness()) === "200 READY"),
    envoyPids: (): number[] => entries("started Envoy").map(({ pid }) => pid),
    admin: async (path: string, method = "GET") =>
      (await get(0, path, { socketPath: join(workdir(), "admin.sock"), method })).body,
  };
}

export type RunningAgent = ReturnType<typeof startAgent>;

/** The ports of the endpoints to which an agent's Envoy would send. */
export async function endpointPorts(agent: RunningAgent, cluster: string) {
  const lines = (await agent.admin("/clusters")).matchAll(/^(.+)::[\d.]+:(\d+)::health_flags::healthy$/gm);
  return [...lines].flatMap(([, name, port]) => (name.includes(cluster) ? Number(port) : [])).toSorted();
}
