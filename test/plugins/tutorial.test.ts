import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { createJiti } from "jiti";
import { loadAll } from "js-yaml";
import { expect, test } from "vitest";
import { extractDescriptorSet } from "../../pkg/envoy/api/binary.ts";
import { assertPure, sampleResources, testMesh } from "../../pkg/testing/index.ts";
import * as api from "../../pkg/policy/index.ts";
import { startApi } from "../support/api.ts";
import { describeWithEnvoy, ENVOY } from "../support/envoy.ts";
import { get, HOST, httpBackend, nextPort } from "../support/network.ts";
import { startMesh } from "../support/plane.ts";
import { project, ROOT } from "../support/project.ts";
import { caller, endpoint, policy, toPolicy } from "../support/resources.ts";
import { until } from "../support/wait.ts";

const PAGE = ["plugins", "facts"].map((name) => readFileSync(join(ROOT, `docs/${name}.md`), "utf8")).join("\n");
const FILES = Object.fromEntries(
  Array.from(PAGE.matchAll(/^```\w+ title="(.+)"\n([^]*?)^```/gm), ([, name, text]) => [name, text]),
);
const EXAMPLE = join(ROOT, "examples/request-mirror");
const MIRROR = readFileSync(join(EXAMPLE, "index.js"), "utf8");

/** The plugin in the text, on the sources that these tests run. */
const loaded = (text: string) =>
  createJiti(import.meta.url, {
    virtualModules: { "meshloom/plugin": api },
    fsCache: false,
    moduleCache: false,
  }).import(join(project({ "plugin.ts": text }).dir, "plugin.ts"), { default: true });

test("the tutorial's commands print what it says, in a folder with nothing installed", async () => {
  const { meshloom } = project(FILES);
  const sessions = /^```console\n([^]*?)^```/m.exec(PAGE)[1].split("$ meshloom ").slice(1);
  expect(sessions).toHaveLength(2);
  for (const session of sessions) {
    const [command, ...lines] = session.trimEnd().split("\n");
    expect(await meshloom(command)).toEqual({ code: 0, stderr: "", stdout: expect.stringContaining(lines.join("\n")) });
  }
});

test("the tutorial's test passes, and fails when the plugin is wrong", async () => {
  const { tool, write, installMeshloom } = project({ ...FILES, "package.json": { type: "module" } });
  installMeshloom();
  expect(await tool("jiti", "buffer-limit.test.ts")).toMatchObject({ code: 0, stderr: "" });
  write("buffer-limit.ts", FILES["buffer-limit.ts"].replace("= conf.bytes", "= 1"));
  expect((await tool("jiti", "buffer-limit.test.ts")).stderr).toContain("AssertionError");
});

test("the tutorial and the example compile, and each misspelling is a compile error", async () => {
  const misspelt = {
    "envoy-field.ts": FILES["buffer-limit.ts"].replace("LimitBytes", "LimitByte"),
    "conf-field.ts": FILES["buffer-limit.ts"].replace("conf.bytes", "conf.byte"),
    "conf-type.ts": FILES["buffer-limit.ts"].replace("z.int().positive()", "z.string()"),
    "hook.ts": FILES["buffer-limit.ts"].replace("cluster(", "clusters("),
    "caller.ts": FILES["team-header.ts"].replace("value: caller", "value: caller.team"),
    "nested.js": MIRROR.replace("lbEndpoints", "lbEndpoint"),
    "any.ts": `import { typed } from "meshloom/plugin";
      typed("envoy.extensions.filters.http.buffer.v3.Buffer", { maxRequestByte: 1 });`,
  };
  const compilerOptions = {
    strict: true,
    module: "nodenext",
    target: "es2023",
    noEmit: true,
    allowJs: true,
    allowImportingTsExtensions: true,
    skipLibCheck: true,
    types: ["node"],
    typeRoots: [join(ROOT, "node_modules/@types")],
  };
  const setup = { "package.json": { type: "module" }, "tsconfig.json": { compilerOptions } };
  const { tool, installMeshloom } = project({ ...FILES, ...misspelt, ...setup, "mirror.js": MIRROR });
  installMeshloom();
  const { stdout } = await tool("tsc", "--pretty", "false");
  const faulty = new Set(Array.from(stdout.matchAll(/^(\S+)\(\d+,\d+\): error/gm), ([, file]) => file));
  expect(faulty, stdout).toEqual(new Set(Object.keys(misspelt)));
});

test.for([true, false])("a plugin loads as a package (meshloom installed beside it: %s)", async (installed) => {
  const policyText = /^```yaml\n([^]*?)^```/m.exec(readFileSync(join(EXAMPLE, "README.md"), "utf8"))[1];
  const { dir, meshloom, installMeshloom } = project({ ...FILES, "mirror.yaml": policyText });
  cpSync(EXAMPLE, join(dir, "node_modules/meshloom-plugin-request-mirror"), { recursive: true });
  if (installed) installMeshloom();
  const { code, stdout, stderr } = await meshloom(
    "render -f mesh.yaml mirror.yaml --plugin buffer-limit.ts --plugin meshloom-plugin-request-mirror --proxy default.web --json",
  );
  expect({ code, stderr }).toEqual({ code: 0, stderr: "" });
  expect(JSON.parse(stdout).clusters.map(({ name }) => name)).toEqual(["orders", "recorder_recorder.example.com_8080"]);
});

test("the reference names everything that the entry point exports", () => {
  const names = [...Object.keys(api), ...Object.keys(api.field)];
  expect(names.filter((name) => !new RegExp(`[\`.]${name}\\b|\\b${name}\\(`).test(PAGE))).toEqual([]);
});

const apiKeys = (key: string) =>
  policy("MeshApiKey", "keys", { rules: [{ default: { clients: [{ client: "c", key }] } }] });

test("a plugin's own proto has its validation rules enforced", async () => {
  const resources = [...sampleResources({ orders: "http" }), apiKeys("")];
  const { diagnostics, render } = await testMesh([await loaded(FILES["api-key.ts"])], resources);
  expect(diagnostics).toMatchObject([
    { code: "invalid-output", message: expect.stringContaining("credentials[0].key: must not be empty") },
  ]);
  expect((await render("default.orders")).listeners).toEqual([]);
});

test("the tutorial's fact counts a service's zones", async () => {
  const zoned = ["a", "b", "a"].map((zone, index) =>
    endpoint(`orders-${index}`, "orders", "http", 80 + index, { tags: { "topology.kubernetes.io/zone": zone } }),
  );
  const budget = toPolicy("MeshZoneBudget", "budget", { connectionsPerZone: 10 });
  const resources = [...zoned, caller("web", { 1: "orders" }), budget];
  const { render } = await testMesh([await loaded(FILES["zone-budget.ts"])], resources);
  expect((await render("default.web")).clusters[0].circuitBreakers.thresholds).toEqual([{ maxConnections: 20 }]);
});

test("the tutorial's kind has a schema, a custom resource definition and a place in `get`", async () => {
  const { meshloom } = project(FILES);
  const { api: server, call } = await startApi({ plugins: [await loaded(FILES["maintenance.ts"])] });
  await call("POST /_apply", { body: FILES["maintenance.yaml"], headers: { "content-type": "application/yaml" } });
  const [schema, manifests, listed] = await Promise.all([
    meshloom("schema --plugin maintenance.ts"),
    meshloom("kubernetes --plugin maintenance.ts"),
    meshloom(`get maintenances --api ${server.address}`),
  ]);
  const spec = { required: ["notice"], properties: { notice: { type: "string" } } };
  expect(JSON.parse(schema.stdout).definitions.Maintenance).toMatchObject(spec);
  const definition = loadAll(manifests.stdout).find(({ metadata }) => metadata.name === "maintenances.kuma.io");
  expect(definition.spec.versions[0].schema.openAPIV3Schema.properties.spec).toMatchObject(spec);
  expect(listed).toMatchObject({ code: 0, stdout: expect.stringContaining("orders") });
});

test("the tutorial's protocol is listed as it says, and its policy leaves other services alone", async () => {
  const [, command, output] = /^\$ meshloom (services .*postgres.*)\n([^]*?)^```/m.exec(PAGE);
  expect(await project(FILES).meshloom(command)).toEqual({ code: 0, stderr: "", stdout: output });
  const keepalive = toPolicy("MeshPostgresKeepalive", "all", { seconds: 30 });
  const servers = ["postgres", "tcp"].map((protocol) => endpoint(protocol, protocol, protocol, 5432));
  const resources = [...servers, caller("web", { 1: "postgres", 2: "tcp" }), keepalive];
  const { render } = await testMesh([await loaded(FILES["postgres.ts"])], resources);
  expect((await render("default.web")).clusters.map((each) => each.upstreamConnectionOptions)).toEqual([
    { tcpKeepalive: { keepaliveTime: 30 } },
    undefined,
  ]);
});

describeWithEnvoy("through Envoy", () => {
  test("a filter's limit changes with no drain, and a runtime value pauses faults", async () => {
    const [orders, port] = [await httpBackend("orders"), nextPort()];
    const inbound = (kind: string, conf: object) => policy(kind, "all", { rules: [{ default: conf }] });
    const mesh = [
      endpoint("orders", "orders", "http", port, { servicePort: orders.port }),
      inbound("MeshFaultInjection", { http: [{ abort: { httpStatus: 418, percentage: 100 } }] }),
      inbound("MeshBodyLimit", { bytes: 1 }),
    ];
    const plugins = await Promise.all([FILES["body-limit.ts"], FILES["pause-faults.ts"]].map(loaded));
    const { proxy, apply } = await startMesh("delta", mesh, { plugins });
    const envoy = await proxy("orders");
    const answers = (status: number) =>
      until(async () => (await fetch(`http://${HOST}:${port}`, { method: "POST", body: "four" })).status === status);
    await answers(418);
    await apply(policy("MeshPauseFaults", "all", { default: {} }));
    await answers(413);
    await apply(inbound("MeshBodyLimit", { bytes: 4 }));
    await answers(200);
    expect(await envoy.stat("^listener_manager.listener_modified$")).toBe(0);
    await envoy.expectNoNacks();
  });

  test("a resource of a plugin's kind takes a service out of use, until it is deleted", async () => {
    const [orders, port] = [await httpBackend("orders"), nextPort()];
    const mesh = [endpoint("orders", "orders", "http", orders.port), caller("web", { [port]: "orders" })];
    const { plane, proxy } = await startMesh("delta", [...mesh, ...loadAll(FILES["maintenance.yaml"])], {
      plugins: [await loaded(FILES["maintenance.ts"])],
    });
    const envoy = await proxy("web");
    expect(await get(port)).toMatchObject({ status: 503, body: "Back at noon" });
    await plane.delete([{ type: "Maintenance", name: "orders" }]);
    await until(async () => (await get(port)).body === "orders");
    await envoy.expectNoNacks();
  });

  test("a plugin sends a credential from a Secret", async () => {
    const [orders, port] = [await httpBackend("orders"), nextPort()];
    const mesh = [endpoint("orders", "orders", "http", orders.port), caller("web", { [port]: "orders" })];
    const { proxy } = await startMesh("delta", [...mesh, ...loadAll(FILES["credential.yaml"])], {
      plugins: [await loaded(FILES["credential.ts"])],
    });
    const envoy = await proxy("web");
    await get(port);
    expect(orders.requests.map(({ headers }) => headers.authorization)).toEqual(["Bearer s3cret"]);
    await envoy.expectNoNacks();
  });

  test("a plugin sets a newer field with Envoy's own API, beside one that declares a filter of that API again", async () => {
    const envoyApi = extractDescriptorSet(readFileSync(ENVOY)).bytes;
    const plugins = await Promise.all([FILES["flush-timeout.ts"], FILES["api-key.ts"]].map(loaded));
    const resources = [...sampleResources({ orders: "http" }), toPolicy("MeshFlushTimeout", "f", { timeout: "1m" })];
    const { diagnostics, render } = await testMesh(plugins, resources, { envoyApi });
    expect(diagnostics).toEqual([]);
    const { listeners } = await render("default.client");
    expect(listeners.flatMap(api.httpManagers)).toMatchObject([{ streamFlushTimeout: "60s" }]);
    await assertPure(plugins, resources, { envoyApi });
  });

  test("plugins add a filter whose proto we lack, a cluster, and a header from the caller", async () => {
    const [orders, recorder] = [await httpBackend("orders"), await httpBackend("recorder")];
    const [inbound, outbound] = [nextPort(), nextPort()];
    const plugins = await Promise.all([FILES["api-key.ts"], FILES["team-header.ts"], MIRROR].map(loaded));
    const { proxy } = await startMesh(
      "delta",
      [
        endpoint("orders", "orders", "http", inbound, { servicePort: orders.port }),
        caller("web", { [outbound]: "orders" }, { team: "100%-shop" }),
        apiKeys("open-sesame"),
        toPolicy("MeshTeamHeader", "team", { header: "x-team" }),
        toPolicy("MeshRequestMirror", "mirror", { recorder: { host: HOST, port: recorder.port } }),
      ],
      { plugins },
    );
    const envoys = await Promise.all([proxy("orders"), proxy("web")]);
    expect((await get(outbound)).status).toBe(401);
    expect((await get(outbound, "/", { headers: { "x-api-key": "open-sesame" } })).body).toBe("orders");
    expect(orders.requests.map(({ headers }) => headers["x-team"])).toEqual(["100%-shop"]);
    await until(() => recorder.requests.length === 2);
    for (const envoy of envoys) await envoy.expectNoNacks();
  });
});
