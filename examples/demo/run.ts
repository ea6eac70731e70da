// `make demo`: the control plane and real Envoys, on a copy of examples/mesh with its ports moved to free ones.
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import {
  freePorts,
  grpcCall,
  grpcServer,
  httpGet,
  httpServer,
  tcpCall,
  tcpServer,
  udpCall,
  udpServer,
} from "./apps.ts";
import { showCallByName } from "./by-name.ts";

const root = join(import.meta.dirname, "../..");
const [source, cli] = [join(root, "examples/mesh"), join(root, "dist/cli/main.js")];
const meshloom = (...args: string[]) => execFileSync(process.execPath, [cli, ...args], { encoding: "utf8" }).trimEnd();
const heading = (text: string) => console.log(`\n== ${text}`);

const folder = mkdtempSync(join(tmpdir(), "meshloom-demo-"));
const cleanUps: (() => unknown)[] = [() => rmSync(folder, { recursive: true })];
let logs = "";

/** Returns a function that stops the program, and waits for it. */
function start(command: string, ...args: string[]): () => unknown {
  const child = spawn(command, args, { stdio: ["ignore", "ignore", "pipe"] });
  const exited = once(child, "exit");
  child.stderr.on("data", (chunk) => (logs += chunk));
  const stop = () => child.kill() && exited;
  cleanUps.push(stop);
  return stop;
}

/** Calls until the answer is the expected one, since a proxy takes a moment to start or to hear of a change. */
async function show(label: string, call: () => Promise<string>, expected: string): Promise<void> {
  let answer = "";
  for (const deadline = Date.now() + 30_000; Date.now() < deadline; await sleep(100)) {
    answer = await call().catch(String);
    if (answer.startsWith(expected)) return console.log(`${label.padEnd(28)} -> ${answer}`);
  }
  throw new Error(`${label}: expected ${expected}, but got ${answer}\n${logs}`);
}

function edit(file: string, from: string, to: string): void {
  console.log(`${file}: "${from}" becomes "${to}"`);
  writeFileSync(join(folder, file), readFileSync(join(folder, file), "utf8").replace(from, to));
}

async function withTraffic(envoy: string): Promise<void> {
  const free = await freePorts(100);
  const port = (written: number) => free[written - 18_000] ?? 0;
  for (const file of readdirSync(source)) {
    writeFileSync(
      join(folder, file),
      readFileSync(join(source, file), "utf8").replaceAll(/\b180\d\d\b/g, (written) => String(port(Number(written)))),
    );
  }
  cleanUps.push(
    await httpServer(port(18021), "3 orders"),
    await grpcServer(port(18022)),
    await tcpServer(port(18023), "PONG"),
  );
  for (const [at, zone] of [
    [18031, "zone-a"],
    [18032, "zone-b"],
  ] as const)
    cleanUps.push(await tcpServer(port(at), zone), await udpServer(port(at), zone));

  heading("Starting the control plane, two sidecars and a load balancer in zone-a");
  const [xds, api] = [`127.0.0.1:${port(18098)}`, `127.0.0.1:${port(18099)}`];
  start(process.execPath, cli, "run", "-f", folder, "--xds", xds, "--api", api, "--state", join(folder, ".state"));
  for (const name of ["web", "orders-1", "internal"]) {
    const bootstrap = meshloom("bootstrap", "--proxy", `default.${name}`, "--xds", xds, "--zone", "zone-a");
    start(envoy, "--config-yaml", bootstrap, "--concurrency", "1", "--disable-hot-restart", "--log-level", "warn");
  }
  await show("HTTP web > orders", () => httpGet(port(18001), "/"), "200");
  await show("gRPC web > orders", () => grpcCall(port(18002)), "3 orders");
  await show("TCP  web > cache", () => tcpCall(port(18003)), "PONG");

  heading("Adding an instance, which registers itself: meshloom agent --dataplane examples/demo/orders.yaml");
  cleanUps.push(await httpServer(port(18024), "3 orders, from orders-2"));
  const template = join(import.meta.dirname, "orders.yaml");
  const values = `-v name=orders-2 -v port=${port(18014)} -v appPort=${port(18024)}`;
  const flags = `${values} --xds ${xds} --readiness 127.0.0.1:${port(18097)} --drain-time 1 --concurrency 1`.split(" ");
  const stopAgent = start(process.execPath, cli, "agent", "--dataplane", template, "--envoy", envoy, ...flags);
  await show("HTTP web > orders", () => httpGet(port(18001), "/"), "200 3 orders, from orders-2");

  heading("Removing it with SIGTERM, while web goes on calling");
  let [calls, isGone] = [0, false];
  void Promise.resolve(stopAgent()).then(() => (isGone = true));
  for (; !isGone; calls++) {
    const answer = await httpGet(port(18001), "/");
    if (!answer.startsWith("200")) throw new Error(`a call failed with ${answer}\n${logs}`);
    await sleep(10);
  }
  console.log(`${calls} calls, and none failed`);
  await show("HTTP web > orders", () => httpGet(port(18001), "/"), "200");

  heading("Changing a policy while it runs");
  await show("HTTP web > orders /slow", () => httpGet(port(18001), "/slow"), "200");
  edit("timeout.yaml", "requestTimeout: 5s", "requestTimeout: 200ms");
  await show("HTTP web > orders /slow", () => httpGet(port(18001), "/slow"), "504");

  heading("TCP and UDP on one port, in the proxy's own zone until that fails");
  for (const zone of ["zone-a", "zone-b"]) {
    if (zone === "zone-b")
      edit("load-balancer.yaml", "zone-a, conditions: { ready: true }", "zone-a, conditions: { ready: false }");
    await show("TCP  > dns.infra", () => tcpCall(port(18053)), zone);
    await show("UDP  > dns.infra", () => udpCall(port(18053)), zone);
  }
  if (logs.includes("rejected")) throw new Error(`a proxy rejected its configuration:\n${logs}`);

  heading("Calling a service by its name, in a network namespace: meshloom transparent-proxy install");
  await showCallByName(envoy, folder);
}

async function cleanUp(): Promise<void> {
  for (let next = cleanUps.pop(); next; next = cleanUps.pop()) await next();
}

for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => void cleanUp().finally(() => process.exit(1)));
try {
  const found = spawnSync(join(root, "test/support/envoy.sh"), {
    encoding: "utf8",
    stdio: ["ignore", "pipe", "inherit"],
  });
  heading("The protocol map: meshloom services -f examples/mesh");
  console.log(meshloom("services", "-f", source));
  if (found.status === 0) await withTraffic(found.stdout.trim());
  else {
    heading("What web would be sent: meshloom render -f examples/mesh --proxy default.web");
    console.log(meshloom("render", "-f", source, "--proxy", "default.web"));
    heading("No traffic was sent, since there is no Envoy to be had. `make envoy` says why.");
  }
} finally {
  await cleanUp();
}
heading("Done, and cleaned up");
