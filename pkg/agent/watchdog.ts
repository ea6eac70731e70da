// A killed agent can clean nothing up, and Node cannot ask the kernel to end a child with its parent. So a shell waits
// on a pipe from the agent, which closes however the agent ends. The last line that it read is Envoy's pid, or empty.
// An Envoy so new that its pid was not yet sent finds its bootstrap gone, and exits by itself.
import { spawn } from "node:child_process";
import { errorText } from "../model/diagnostic.ts";
import type { Logger } from "./module.ts";

const SCRIPT = `trap '' HUP INT TERM
pid=
while read -r line; do pid=$line; done
[ -z "$pid" ] || kill -KILL "$pid"
rm -rf -- "$1"`;

export interface Watchdog {
  /** Names the process to kill if the agent dies, or none. */
  guard(pid: number | undefined): void;
  stop(): void;
}

export function startWatchdog(workdir: string, logger: Logger): Watchdog {
  // In a session of its own, so that it survives a signal to the agent's whole process group.
  const shell = spawn("/bin/sh", ["-c", SCRIPT, "meshloom-watchdog", workdir], {
    detached: true,
    env: {},
    stdio: ["pipe", "ignore", "ignore"],
  });
  const warn = (error: Error) =>
    logger.warn({ reason: errorText(error) }, "there is no watchdog, so Envoy will go on if the agent is killed");
  shell.on("error", warn).stdin.on("error", warn);
  return { guard: (pid) => void shell.stdin.write(`${pid ?? ""}\n`), stop: () => void shell.stdin.end() };
}
