// The plugin in the reference folder's design.md, as it is written there, through the built command and real Envoy.
import assert from "node:assert/strict";
import { execFileSync, spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import http from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { envoyBootstrap } from "../../../pkg/envoy/bootstrap.ts";
import { get, HOST, nextPort } from "../../support/network.ts";
import { ROOT } from "../../support/project.ts";
import { caller, endpoint, toPolicy } from "../../support/resources.ts";
import { until } from "../../support/wait.ts";
import { judged, type Suite } from "../case.ts";

const PLUGIN = /^## An open MeshContext[^]*?^```ts\n([^]*?)^```/m;

async function check(plugin: string, cwd: string, start: (file: string, args: string[]) => void, backend: number) {
  const [orders, carts, cache] = [nextPort(), nextPort(), nextPort()];
  const [xds, api, admin] = [`${HOST}:${nextPort()}`, nextPort(), nextPort()];
  const writeMesh = (team: string) => {
    const items = [
      ...["orders", "carts"].map((name) => endpoint(name, name, "http", backend)),
      endpoint("cache", "cache", "redis", backend),
      caller("web", { [orders]: "orders", [carts]: "carts", [cache]: "cache" }),
      { type: "ServiceOwner", name: "orders", spec: { team } },
      toPolicy("MeshTeamHeader", "all", { header: "x-team" }),
    ];
    writeFileSync(join(cwd, "mesh.json"), JSON.stringify({ items }));
  };
  writeFileSync(join(cwd, "plugin.ts"), plugin);
  writeMesh("checkout");
  const run = `run -f mesh.json --plugin plugin.ts --xds ${xds} --api ${HOST}:${api}`;
  start(process.execPath, [join(ROOT, "dist/cli/main.js"), ...run.split(" ")]);
  await until(async () => (await get(api, "/readyz")).status === 200);
  const envoy = execFileSync(join(ROOT, "test/support/envoy.sh"), { encoding: "utf8" }).trim();
  const bootstrap = JSON.stringify(envoyBootstrap({ id: "default.web", xds, admin: `${HOST}:${admin}` }));
  start(envoy, ["--concurrency", "1", "--disable-hot-restart", "--config-yaml", bootstrap]);

  // The service that speaks `redis` is carried as TCP, so its requests gain no header.
  const teams = () => Promise.all([orders, carts, cache].map(async (port) => (await get(port)).body));
  await until(async () => assert.deepEqual(await teams(), ["checkout", "nobody", "no header"]));
  writeMesh("payments");
  await until(async () => assert.deepEqual(await teams(), ["payments", "nobody", "no header"]));
  // It would warn of a protocol that it did not know, and report a NACK.
  assert.deepEqual(JSON.parse((await get(api, "/_diagnostics")).body), { diagnostics: [] });
}

const suite: Suite = async (referenceDir) => {
  const page = join(referenceDir, "design.md");
  const plugin = existsSync(page) && PLUGIN.exec(readFileSync(page, "utf8"))?.[1];
  if (!plugin) return {};
  const [cwd, port, children] = [mkdtempSync(join(tmpdir(), "meshloom-design-")), nextPort(), [] as ChildProcess[]];
  const backend = http.createServer(({ headers }, response) => response.end(headers["x-team"] ?? "no header"));
  await once(backend.listen(port, HOST), "listening");
  const start = (file: string, args: string[]) => children.push(spawn(file, args, { cwd, stdio: "ignore" }));
  const result = await judged("open-mesh-context", () => check(plugin, cwd, start, port));
  for (const child of children) child.kill("SIGKILL");
  backend.close();
  rmSync(cwd, { recursive: true });
  return { design: [result] };
};

export default suite;
