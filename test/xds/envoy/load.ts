import http from "node:http";
import net from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { onTestFinished } from "vitest";
import { get, HOST } from "../../support/network.ts";
import { until } from "../../support/wait.ts";

/** Makes the calls over and over, each in a loop of its own, until stopped or the test ends. */
export function steadyLoad(...calls: (() => Promise<string>)[]) {
  const answers: Record<string, number> = {};
  const failures: string[] = [];
  const done = calls.map(() => 0);
  let running = true;
  const loops = calls.map(async (call, index) => {
    while (running && failures.length < 20) {
      await call().then(
        (answer) => (answers[answer] = (answers[answer] ?? 0) + 1),
        (error: unknown) => failures.push(`call ${index}: ${String(error)}`),
      );
      done[index]!++;
      // Leaves the machine, and its ephemeral ports, to others too.
      await sleep(1);
    }
  });
  const stop = async () => {
    running = false;
    await Promise.all(loops);
  };
  onTestFinished(stop);
  return {
    answers,
    failures,
    stop,
    /** Resolves when every loop has finished the call that it is making now, and made another. */
    turn: async () => {
      const before = [...done];
      await until(() => failures.length > 0 || done.every((count, index) => count > before[index]! + 1));
    },
  };
}

/** A request that must succeed: on a new connection each time, or on one that is kept. */
export function httpCall(port: number, keepAlive = false) {
  const agent = keepAlive && new http.Agent({ keepAlive });
  if (agent) onTestFinished(() => agent.destroy());
  return async () => {
    const { status, body } = await get(port, "/", { agent });
    if (status !== 200) throw new Error(`${status} ${body}`);
    return body;
  };
}

/** One exchange on a new connection, which is forgotten at once: a load makes thousands. */
export const tcpCall = (port: number) => () =>
  new Promise<string>((resolve, reject) => {
    const socket = net.connect(port, HOST);
    socket.on("error", reject).on("close", () => reject(new Error("closed with no answer")));
    socket.once("data", (data) => {
      resolve(String(data));
      socket.destroy();
    });
    socket.write("hi");
  });
