// An endpoint change through real Envoys, from the call of `meshloom run`'s HTTP API until traffic through each has moved.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { rmSync } from "node:fs";
import http from "node:http";
import http2 from "node:http2";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { dataplane, meshService, outbound, outboundTo, range, sparseMesh } from "../meshes.ts";
import { CLI, findEnvoy } from "../namespace.ts";
import { modes, scaled } from "../options.ts";
import { WORK, writeFiles } from "../processes.ts";
import { median, printTable, rounded } from "../report.ts";

const [ENVOYS, WARM_UP, RUNS] = [20, 10, 30];
const [PORT, ADMIN_PORT] = [19_000, 9901];
const BACKENDS = ["127.0.2.1", "127.0.2.2"];
const hosts = range(ENVOYS, (index) => `127.0.1.${index + 1}`);
const agent = new http.Agent({ keepAlive: true });

async function call(url: string, method = "GET", body = ""): Promise<string> {
  const [response] = await once(http.request(url, { agent, method }).end(body), "response");
  const answer = await text(response);
  if (response.statusCode >= 300) throw new Error(`${url} answered ${response.statusCode}: ${answer}`);
  return answer;
}

/** A backend answers with its own address. */
const backendOf = (host: string) => call(`http://${host}:${PORT}`);

const moveTo = (address: string) =>
  call(
    "http://127.0.0.1:5681/meshes/default/dataplanes/moving",
    "PUT",
    JSON.stringify(dataplane("moving", "moving", address)),
  );

async function retry(attempt: () => Promise<string>): Promise<string> {
  for (const deadline = performance.now() + 60_000; ; await sleep(200)) {
    try {
      return await attempt();
    } catch (error) {
      if (performance.now() > deadline) throw error;
    }
  }
}

/** Each Envoy is asked again and again until it has moved. A failed request fails the measure. */
async function timeMove(address: string) {
  const started = performance.now();
  await moveTo(address);
  const answered = performance.now() - started;
  async function follow(host: string): Promise<void> {
    while ((await backendOf(host)) !== address) {
      if (performance.now() > started + 30_000) throw new Error(`the traffic of ${host} did not move`);
      await sleep(1);
    }
  }
  await Promise.all(hosts.map(follow));
  const moved = performance.now() - started;
  // The same requests with nothing to wait for, which is what the asking itself adds.
  await Promise.all(hosts.map(follow));
  return { answered, moved, asking: performance.now() - started - moved };
}

/** The sparse mesh, and a Dataplane for each Envoy, which calls 20 of its services and the one that moves. */
function writeMesh(): string {
  const { resources, services } = sparseMesh(scaled(1000));
  const callers = hosts.map((address, index) => {
    const calls = [outbound("moving", PORT), ...range(20, (at) => outboundTo((index * 20 + at) % services))];
    return dataplane(`caller-${index}`, "caller", address, { outbound: calls.map((each) => ({ ...each, address })) });
  });
  return writeFiles([...resources, meshService("moving"), ...callers]);
}

async function measure(mode: string, envoy: string): Promise<unknown[]> {
  const state = join(WORK, "state");
  rmSync(state, { recursive: true, force: true });
  const flags = ["--file", writeMesh(), "--state", state, "--log-level", "error"];
  const children = [spawn(process.execPath, [CLI, "run", ...flags], { stdio: ["ignore", "ignore", "inherit"] })];
  await retry(() => moveTo(BACKENDS[1]!));
  for (const [index, host] of hosts.entries()) {
    const proxy = ["--proxy", `default.caller-${index}`, "--admin", `${host}:${ADMIN_PORT}`];
    const bootstrap = execFileSync(process.execPath, [
      CLI,
      "bootstrap",
      ...proxy,
      ...(mode === "sotw" ? ["--sotw"] : []),
    ]);
    const options = "--concurrency 1 --disable-hot-restart --log-level error --config-yaml".split(" ");
    children.push(spawn(envoy, [...options, String(bootstrap)], { stdio: ["ignore", "ignore", "inherit"] }));
  }
  for (const host of hosts) await retry(() => backendOf(host));

  const runs: Awaited<ReturnType<typeof timeMove>>[] = [];
  for (let run = 0; run < WARM_UP + RUNS; run++) runs.push(await sleep(100).then(() => timeMove(BACKENDS[run % 2]!)));
  for (const host of hosts) {
    const counts = await call(`http://${host}:${ADMIN_PORT}/stats?filter=update_rejected`);
    if (!counts.includes(": 0") || /: [1-9]/.test(counts)) throw new Error(`${host} rejected something: ${counts}`);
  }
  for (const child of children) if (child.kill("SIGKILL")) await once(child, "exit");
  const of = (key: keyof (typeof runs)[number]) => runs.slice(WARM_UP).map((each) => each[key]);
  return [
    mode,
    ...[median(of("moved")), Math.max(...of("moved")), median(of("answered")), median(of("asking"))].map(rounded),
  ];
}

// They stand for the service's sidecar, to which Envoy speaks HTTP/2.
for (const address of BACKENDS) {
  const backend = http2.createServer((_, response) => response.end(address));
  backend.listen(8080, address).unref();
}
const rows: unknown[][] = [];
for (const mode of modes) rows.push(await measure(mode, findEnvoy()));
printTable(["Mode", "Until all have moved", "At worst", "The API's answer", "Asking each once"], rows);
