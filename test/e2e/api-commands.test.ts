// The commands that call a running control plane, as an operator uses them.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { dump, load } from "js-yaml";
import { expect, onTestFinished, test } from "vitest";
import { serverCertificates } from "../support/access.ts";
import { adsClient } from "../support/ads-client.ts";
import { apiAt, startApi } from "../support/api.ts";
import { describeWithEnvoy, startEnvoy } from "../support/envoy.ts";
import { get, HOST, httpBackend, nextPort } from "../support/network.ts";
import { project, ROOT } from "../support/project.ts";
import { caller, endpoint, toPolicy } from "../support/resources.ts";
import { until } from "../support/wait.ts";

const yaml = (...resources: object[]) => resources.map((resource) => dump(resource)).join("---\n");
const slow = (idleTimeout: unknown) => toPolicy("MeshTimeout", "slow", { idleTimeout });
const SERVICE = { apiVersion: "v1", kind: "Service", metadata: { name: "db" }, spec: { ports: [{ port: 5432 }] } };
const WORLD = [endpoint("api-1", "api", "http", 80), caller("web", { 1: "api" }), slow("9s"), SERVICE];

async function operator(files: Record<string, unknown>, options?: Parameters<typeof startApi>[0]) {
  const [started, folder] = [await startApi(options), project(files)];
  return { ...started, ...folder, ask: (line: string) => folder.meshloom(`${line} --api ${started.api.address}`) };
}

test("apply, get and delete", async () => {
  const { ask, plane } = await operator({ "mesh.yaml": yaml(...WORLD), "bad.yaml": yaml(caller("new", {}), slow(15)) });
  const applied = await ask("apply -f mesh.yaml");
  expect([applied.code, applied.stdout.match(/ created$/gm)?.length, plane.revision]).toEqual([0, 4, 1]);
  const [refused, list, one] = await Promise.all(["apply -f bad.yaml", "get dp", "get MeshTimeout slow"].map(ask));
  expect(refused).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("bad.yaml:16: error: MeshTimeout/default/slow: spec.to[0].default.idleTimeout: 15"),
  });
  expect(list.stdout).toMatch(/^MESH +NAME +STORED\ndefault +api-1 .*\ndefault +web .*\n$/);
  expect(load(one.stdout)).toMatchObject(slow("9s"));
  const [deleted, missing] = await Promise.all(["delete service db.default", "delete dataplanes web nope"].map(ask));
  expect([deleted.stdout, missing.code, plane.revision]).toEqual(["Service/default/db.default deleted\n", 1, 2]);
});

test("services, render and explain say of a control plane what they say of its files", async () => {
  const { meshloom, dir } = project({ "mesh.yaml": yaml(...WORLD) });
  const file = join(dir, "mesh.yaml");
  const { api } = await startApi({ files: [file] });
  for (const line of ["services", "render --proxy default.web", "explain --proxy default.web --to api"]) {
    const [offline, online] = await Promise.all(
      [`-f ${file}`, `--api ${api.address}`].map((from) => meshloom(`${line} ${from}`)),
    );
    expect(offline).toMatchObject({ code: 0, stdout: expect.stringContaining("api") });
    expect(online).toEqual(offline);
  }
});

test("over TLS, the commands need the CA and a token", async () => {
  const { tls, caFile } = await serverCertificates();
  const { ask, write, plane } = await operator({}, { access: { tls } });
  write("token", await plane.issueToken({ operator: "ann" }));
  const lines = ["status", `status --ca-cert ${caFile}`, `status --ca-cert ${caFile} --token-file token`];
  expect(await Promise.all(lines.map(ask))).toMatchObject([
    { code: 1, stderr: expect.stringContaining("--ca-cert") },
    { code: 1, stderr: expect.stringContaining("--token-file") },
    { code: 0, stdout: "revision 0, 0 connected\n" },
  ]);
});

test("--wait gives up on a proxy that does not answer, and names it", async () => {
  const { ask, plane, call } = await operator({ "slow.json": slow("1s") });
  await call("POST /_apply", { body: WORLD });
  const client = adsClient({ xds: plane.xdsAddress!, node: "default.web", mode: "delta" });
  client.subscribe("clusters");
  await until(() => client.replies.length > 0);
  expect(await ask("apply -f slow.json --wait --timeout 0.1")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("not yet acknowledged by default.web"),
  });
});

describeWithEnvoy("with Envoy", () => {
  test("run starts with no files, and apply --wait returns with the change in effect, or with the NACK", async () => {
    const [backend, taken, port] = [nextPort(), nextPort(), nextPort()];
    await Promise.all([httpBackend("api", undefined, backend), httpBackend("other", undefined, taken)]);
    const { dir, meshloom } = project({
      "mesh.yaml": yaml(endpoint("api-1", "api", "http", backend), caller("web", {})),
      "good.json": caller("web", { [port]: "api" }),
      "bad.json": caller("web", { [port]: "api", [taken]: "api" }),
    });
    const flags = `run --xds ${HOST}:0 --api ${HOST}:0`.split(" ");
    const child = spawn(process.execPath, [join(ROOT, "dist/cli/main.js"), ...flags], { cwd: dir });
    const exited = once(child, "exit");
    onTestFinished(() => void child.kill("SIGKILL"));
    let log = "";
    child.stderr.on("data", (chunk) => (log += chunk));
    const { xds, api } = await until(() => JSON.parse(/^.*serving xDS.*$/m.exec(log)![0]));
    const ask = (line: string) => meshloom(`${line} --api ${api}`);
    await ask("apply -f mesh.yaml");
    await startEnvoy({ id: "default.web", xds });

    expect(await ask("apply -f good.json --wait")).toMatchObject({
      code: 0,
      stdout: "Dataplane/default/web updated\n",
    });
    expect((await until(() => get(port))).status).toBe(200);
    expect((await apiAt(api)("GET /_proxies")).body.items).toMatchObject([{ id: "default.web", state: "synced" }]);

    const reason = expect.stringMatching(/default.web rejected listeners: .*Address already in use/);
    expect(await ask("apply -f bad.json --wait")).toMatchObject({ code: 1, stderr: reason });
    expect(await ask("status")).toMatchObject({ code: 1, stdout: reason });
    expect((await ask("apply -f good.json --wait")).code).toBe(0);

    child.kill("SIGTERM");
    expect(await exited).toEqual([0, null]);
  });
});
