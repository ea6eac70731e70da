// What happens to the files and the state folder of a control plane that is serving traffic.
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createControlPlane } from "../../pkg/control-plane/index.ts";
import { folderRecords } from "../../pkg/sources/stores/folder.ts";
import { describeWithEnvoy } from "../support/envoy.ts";
import { folderWith } from "../support/folder.ts";
import { get, HOST, httpBackend, nextPort } from "../support/network.ts";
import { startMesh, startPlane } from "../support/plane.ts";
import { project } from "../support/project.ts";
import { caller, endpoint, policy } from "../support/resources.ts";
import { running } from "../support/running.ts";
import { mtlsMesh } from "../support/tls.ts";
import { until } from "../support/wait.ts";

const permission = (name: string, action: string, targetRef: object) =>
  policy("MeshTrafficPermission", name, { from: [{ targetRef, default: { action } }] });
const authorities = async (state: string) =>
  (await folderRecords(state)).filter(({ key }) => key.startsWith("Authority/"));

describeWithEnvoy("with Envoy", () => {
  test("a deny outlasts a bad rename and traffic outlasts the state folder, and the deny can still be deleted", async () => {
    const [app, asGuest, asClerk] = [await httpBackend("ledger"), nextPort(), nextPort()];
    const deny = JSON.stringify(permission("a-no-guests", "Deny", { kind: "MeshSubset", tags: { app: "guest" } }));
    const { path, write } = folderWith({
      "mesh/deny.json": deny,
      "mesh/rest.json": JSON.stringify([
        mtlsMesh(),
        permission("b-all", "Allow", { kind: "Mesh" }),
        endpoint("ledger", "ledger", "http", nextPort(), { servicePort: app.port }),
        caller("guest", { [asGuest]: "ledger" }),
        caller("clerk", { [asClerk]: "ledger" }),
      ]),
    });
    const state = path("state");
    const { proxy, logs, plane } = await startMesh("delta", [], { files: [path("mesh")], state });
    await Promise.all([proxy("ledger"), proxy("guest")]);
    await until(async () => (await get(asGuest)).status === 403);
    const before = await authorities(state);

    rmSync(path("mesh/deny.json"));
    write("mesh/renamed.json", deny.slice(0, -1));
    rmSync(state, { recursive: true });
    const statuses = new Set<number>();
    await until(async () => {
      statuses.add((await get(asGuest)).status);
      return logs.some(({ level, message }) => level === "error" && message.includes(`${state} lost its records`));
    });
    expect(await authorities(state)).toEqual(before);
    await proxy("clerk");
    await until(async () => (await get(asClerk)).status === 200);
    expect([...statuses, (await get(asGuest)).status]).toEqual([403, 403]);
    expect(plane.diagnostics().map(({ code }) => code)).toContain("change-held");

    rmSync(path("mesh/renamed.json"));
    await until(async () => (await get(asGuest)).status === 200);
  });
});

test("lost records are written back, and a CA that is deleted by itself is made anew", async () => {
  const records = (state: string) => readdirSync(join(state, "records")).map((name) => join(state, "records", name));
  const losses: ((state: string) => void)[] = [
    (state) => rmSync(join(state, "records"), { recursive: true }),
    (state) => records(state).forEach((file) => rmSync(file)),
  ];
  async function started() {
    const state = folderWith().path("state");
    const { plane } = await startPlane([mtlsMesh()], { state });
    await plane.revokeToken(await plane.issueToken({ operator: "former" }));
    return { plane, state, before: await folderRecords(state) };
  }
  const lost = async (lose: (state: string) => void) => {
    const { state, before } = await started();
    lose(state);
    await until(async () => expect(await folderRecords(state)).toEqual(before));
  };
  async function blocked() {
    const { plane, state, before } = await started();
    rmSync(state, { recursive: true });
    writeFileSync(state, "a file in the way");
    await until(() => plane.diagnostics().length > 0);
    expect(plane.diagnostics()).toMatchObject([{ code: "store-failed", message: expect.stringContaining(state) }]);
    rmSync(state);
    await until(() => plane.diagnostics().length === 0);
    expect(await folderRecords(state)).toEqual(before);
  }
  async function rotated() {
    const { state } = await started();
    const [old] = await authorities(state);
    rmSync(records(state).find((file) => file.includes("Authority"))!);
    expect(await until(async () => (await authorities(state))[0] ?? false)).not.toEqual(old);
  }
  await Promise.all([...losses.map(lost), blocked(), rotated()]);
});

test("a second control plane is refused the state folder, `token` is not, and kill -9 frees it", async () => {
  const { child, dir } = await running([mtlsMesh()]);
  const [state, { meshloom }] = [join(dir, ".meshloom"), project()];
  const [second, token] = await Promise.all([
    meshloom(`run --state ${state} --xds ${HOST}:${nextPort()} --api ${HOST}:${nextPort()}`),
    meshloom(`token --state ${state} --operator someone`),
    expect(createControlPlane({ state })).rejects.toThrow("is in use"),
  ]);
  expect(second).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(`${state} is in use by process ${child.pid} on ${hostname()}`),
  });
  expect(token).toMatchObject({ code: 0, stdout: expect.stringMatching(/^ey/) });

  child.kill("SIGKILL");
  await once(child, "exit");
  const { plane } = await startPlane([], { state });
  expect(JSON.parse(readFileSync(join(state, "lock"), "utf8")).pid).toBe(process.pid);
  await plane.close();
  expect(existsSync(join(state, "lock"))).toBe(false);
});
