// The five basic commands, as an operator uses them.
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { dump } from "js-yaml";
import { expect, onTestFinished, test } from "vitest";
import { describeWithEnvoy, startEnvoy } from "../support/envoy.ts";
import { folderWith } from "../support/folder.ts";
import { get, HOST, httpBackend, nextPort } from "../support/network.ts";
import { caller, endpoint, toPolicy } from "../support/resources.ts";
import { until } from "../support/wait.ts";

const CLI = new URL("../../dist/cli/main.js", import.meta.url).pathname;
const yaml = (...resources: object[]) => resources.map((resource) => dump(resource)).join("---\n");
const meshloom = (args: string, input = "") =>
  spawnSync(process.execPath, [CLI, ...args.split(" ")], { input, encoding: "utf8", timeout: 60_000 });

const GOOD = yaml(
  endpoint("api-1", "api", "http", 80),
  endpoint("api-2", "api", "http", 81, { state: "NotReady" }),
  caller("web", { 1: "api" }),
);
const FAULTY = `${GOOD}---\n${yaml(toPolicy("MeshTimeout", "t", { idleTimeout: 15 }), { apiVersion: "apps/v1", kind: "Deployment" })}`;

test("an error in the input is exit 1, and the valid rest is still printed", () => {
  const services = meshloom("services -f - --json", FAULTY);
  expect(JSON.parse(services.stdout)).toEqual({
    services: [
      {
        mesh: "default",
        name: "api",
        port: null,
        transport: "TCP",
        protocol: "http",
        reason: "all its endpoints agree",
        endpoints: 2,
        hostnames: ["api.mesh", "api.svc.mesh.local"],
        meshAddresses: ["240.20.194.80"],
        ready: 1,
      },
    ],
  });
  expect([services.status, services.stderr]).toEqual([
    1,
    expect.stringMatching(
      /skipped 1 resource[^]*<stdin>:\d+: error: MeshTimeout\/default\/t: spec.to\[0\].default.idleTimeout: 15 has no unit/,
    ),
  ]);

  const validate = meshloom("validate -f - --json", FAULTY);
  expect([validate.status, Object.keys(JSON.parse(validate.stdout).diagnostics[0])]).toEqual([
    1,
    ["severity", "code", "resource", "file", "line", "field", "message"],
  ]);

  const render = meshloom("render -f - --proxy default.web --json", FAULTY);
  expect([render.status, Object.keys(JSON.parse(render.stdout))]).toEqual([
    1,
    ["clusters", "endpoints", "listeners", "routes"],
  ]);
  expect(meshloom("run -f -", FAULTY)).toMatchObject({ status: 1, stderr: expect.stringContaining("not starting") });
});

test.for([
  ["validate -f -", 0, ""],
  ["validate -f no-such.yaml", 1, ""],
  ["render -f - --proxy default.wbe", 1, 'did you mean "default.web"?'],
  ["validate", 2, "add -f"],
  ["render -f - --proxy web", 2, "<mesh>.<name>"],
  ["bootstrap --proxy default.web --xds 5678", 2, "HOST:PORT"],
  ["frobnicate", 2, "unknown command"],
] as const)("meshloom %s exits %i", ([args, status, message]) => {
  expect(meshloom(args, GOOD)).toMatchObject({ status, stderr: expect.stringContaining(message) });
});

test("a user's text cannot forge a line of output", () => {
  const { stdout } = meshloom("services -f -", yaml(endpoint("a", "x\n\u001b[2Jforged", "http", 80)));
  expect(stdout.trimEnd().split("\n")).toEqual([
    expect.stringContaining("MESH"),
    expect.stringContaining("x\\x0a\\x1b[2Jforged"),
  ]);
});

describeWithEnvoy("meshloom run", () => {
  test("serves an Envoy started from `bootstrap`, follows the files, and stops on SIGTERM", async () => {
    const [first, second, out, xds] = [
      await httpBackend("first"),
      await httpBackend("second"),
      nextPort(),
      `${HOST}:${nextPort()}`,
    ];
    const files = ({ port }) => yaml(endpoint("api-1", "api", "http", port), caller("web", { [out]: "api" }));
    const { dir, path, write } = folderWith({ "mesh.yaml": files(first) });
    const child = spawn(process.execPath, [CLI, "run", "-f", ".", "--xds", xds, "--api", `${HOST}:${nextPort()}`], {
      cwd: dir,
    });
    onTestFinished(() => void child.kill("SIGKILL"));
    let log = "";
    child.stderr.on("data", (chunk) => (log += chunk));
    await until(() => log.includes("serving xDS"));
    expect(meshloom(`run -f ${dir} --xds ${xds}`)).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("cannot listen on"),
    });

    const printed = JSON.parse(meshloom(`bootstrap --proxy default.web --xds ${xds} --sotw --zone z`).stdout);
    expect(printed).toMatchObject({
      node: { locality: { zone: "z" } },
      dynamicResources: { adsConfig: { apiType: "GRPC" } },
    });
    const envoy = await startEnvoy({
      id: "replaced",
      xds,
      editBootstrap: (bootstrap) => Object.assign(bootstrap, printed),
    });
    expect((await get(out)).body).toBe("first");
    write("mesh.yaml", files(second));
    await until(async () => (await get(out)).body === "second");

    child.kill("SIGTERM");
    expect(await once(child, "exit")).toEqual([0, null]);
    expect([(await get(out)).body, existsSync(path(".meshloom"))]).toEqual(["second", false]);
    await envoy.expectNoNacks();
  });
});
