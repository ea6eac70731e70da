import { spawn } from "node:child_process";
import { once } from "node:events";
import net from "node:net";
import { join } from "node:path";
import { onTestFailed, onTestFinished } from "vitest";
import { HOST, nextPort } from "../support/network.ts";
import { ROOT } from "../support/project.ts";
import { until } from "../support/wait.ts";

/** A `meshloom run` with these flags, which can be killed and started again on the same ports. */
export async function startReplica(...flags: string[]) {
  const [xdsPort, api] = [nextPort(), `${HOST}:${nextPort()}`];
  const xds = `${HOST}:${xdsPort}`;
  let log = "";
  let end = async (_signal: NodeJS.Signals): Promise<unknown> => undefined;
  onTestFinished(() => end("SIGKILL").then(() => {}));
  onTestFailed(() => console.error(`The replica at ${api} said:\n${log.slice(-4000)}`));

  async function call(method: string, path: string, body?: unknown) {
    const response = await fetch(`http://${api}${path}`, {
      method,
      ...(body !== undefined && { body: JSON.stringify(body), headers: { "content-type": "application/json" } }),
    });
    return { status: response.status, body: await response.text() };
  }

  async function start() {
    const args = [join(ROOT, "dist/cli/main.js"), "run", "--xds", xds, "--api", api, ...flags];
    const child = spawn(process.execPath, args, { stdio: ["ignore", "ignore", "pipe"] });
    const [exited, logged] = [once(child, "close"), log.length];
    child.stderr.on("data", (chunk) => (log += chunk));
    end = (signal) => {
      child.kill(signal);
      return exited;
    };
    await until(() => log.includes("serving xDS", logged), 60_000);
  }
  await start();

  return {
    xds,
    xdsPort,
    api,
    call,
    start,
    log: () => log,
    /** Resolves with its exit code and signal. */
    stop: (signal: NodeJS.Signals) => end(signal),
    put: (path: string, resource: { name: string }) =>
      call("PUT", `/meshes/default/${path}/${resource.name}`, resource),
  };
}

export type Replica = Awaited<ReturnType<typeof startReplica>>;

/** A load balancer in front of the replicas, which takes the first that answers. */
export async function front(...replicas: Replica[]) {
  async function relay(client: net.Socket) {
    client.on("error", () => {});
    for (const { xdsPort } of replicas) {
      const upstream = net.connect(xdsPort, HOST).on("error", () => {});
      if (!(await once(upstream, "connect").catch(() => false))) continue;
      upstream.on("close", () => client.destroy());
      client.on("close", () => upstream.destroy());
      client.pipe(upstream).pipe(client);
      return;
    }
    client.destroy();
  }
  const server = net.createServer((client) => void relay(client));
  const port = nextPort();
  await once(server.listen(port, HOST), "listening");
  onTestFinished(() => void server.close());
  return `${HOST}:${port}`;
}
