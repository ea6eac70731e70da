// The part of the demo in which an app calls a service by its name. It runs again as a process of its own, in new
// namespaces, so it needs no root and leaves the machine's firewall and resolver alone.
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { httpServer } from "./apps.ts";

const root = join(import.meta.dirname, "../..");
const cli = join(root, "dist/cli/main.js");
const UNSHARE = ["--map-root-user", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"];

/** Says why not, if this machine cannot capture traffic in a namespace. Its files go in `folder`. */
export async function showCallByName(envoy: string, folder: string): Promise<void> {
  const env = { ...process.env, PATH: `${process.env.PATH}:/usr/sbin:/sbin` };
  const setUp = 'ip link set lo up; "$0" "$1" transparent-proxy install';
  const inside = (script: string, ...args: string[]) => [
    ...UNSHARE,
    "sh",
    "-ec",
    script,
    process.execPath,
    cli,
    ...args,
  ];
  const trial = spawnSync("unshare", inside(setUp), { env, encoding: "utf8" });
  if (trial.status !== 0) {
    const reason = trial.error?.message ?? trial.stderr.trim();
    return console.log(`Skipped, since it needs Linux with user namespaces, iproute2 and nftables: ${reason}`);
  }
  const args = inside(
    `${setUp}; shift; exec "$0" "$@"`,
    join(root, "node_modules/.bin/jiti"),
    import.meta.filename,
    envoy,
  );
  const [status] = await once(
    spawn("unshare", args, { cwd: folder, env: { ...env, TMPDIR: folder }, stdio: "inherit" }),
    "exit",
  );
  if (status !== 0) throw new Error("the call by name failed");
}

async function callByName(envoy: string): Promise<void> {
  for (const [name, text] of Object.entries({ "resolv.conf": "nameserver 127.0.0.1", "nsswitch.conf": "hosts: dns" })) {
    writeFileSync(`.${name}`, `${text}\n`);
    execFileSync("mount", ["--bind", `.${name}`, `/etc/${name}`]);
  }
  await httpServer(8080, "3 orders");
  let logs = "";
  // Everything here has one uid, so the rules cannot tell Envoy from the app. They leave its calls alone since those are local.
  for (const args of [
    ["run", "-f", join(import.meta.dirname, "by-name.yaml"), "--state", ".state-by-name"],
    ["agent", "--proxy", "default.web", "--envoy", envoy, "--concurrency", "1"],
  ])
    spawn(process.execPath, [cli, ...args], { stdio: ["ignore", "ignore", "pipe"] }).stderr.on(
      "data",
      (text) => (logs += text),
    );

  for (const deadline = Date.now() + 30_000; Date.now() < deadline; await sleep(100)) {
    const response = await fetch("http://orders.mesh/", { signal: AbortSignal.timeout(3000) }).catch(() => undefined);
    if (!response?.ok) continue;
    const server = response.headers.get("server");
    console.log(`${"GET http://orders.mesh/".padEnd(28)} -> 200 ${await response.text()}, by way of ${server}`);
    // The kernel ends the other processes with this one.
    process.exit(0);
  }
  console.error(logs);
  process.exit(1);
}

if (process.argv[1] === import.meta.filename) await callByName(process.argv[2]!);
