// The HTTP API, as a program uses it.
import { existsSync, readdirSync, writeFileSync } from "node:fs";
import { Server } from "node:net";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { MAX_BODY_BYTES } from "../../pkg/api/limits.ts";
import { apiIfFree, startedApi } from "../../pkg/api/server.ts";
import { definePolicy, z } from "../../pkg/policy/index.ts";
import { folderStore } from "../../pkg/sources/stores/folder.ts";
import { memoryStore } from "../../pkg/sources/stores/store.ts";
import { serverCertificates } from "../support/access.ts";
import { apiAt, startApi } from "../support/api.ts";
import { folderWith } from "../support/folder.ts";
import { HOST } from "../support/network.ts";
import { recordingLogger, rendered } from "../support/plane.ts";
import { caller, endpoint, httpRoute, policy, prefixRule, toPolicy } from "../support/resources.ts";
import { ALLOW_ALL, mtlsMesh, providedBy, secret, testAuthority, tracesOf } from "../support/tls.ts";
import { until } from "../support/wait.ts";

const TIMEOUTS = "/meshes/default/meshtimeouts";
const slow = (idleTimeout: unknown = "9s") => toPolicy("MeshTimeout", "slow", { idleTimeout });
const WORLD = [endpoint("api-1", "api", "http", 80), caller("web", { 1: "api" })];
const stored = (document: object) => ({ document, creationTime: "", modificationTime: "" });
const fields = ({ body }) => body.invalid_parameters.map(({ field }) => field);

describe("resources", () => {
  test("are created, updated, kept over a restart, and deleted", async () => {
    const { dir } = folderWith();
    const first = await startApi({ records: folderStore(dir) });
    expect((await first.call(`PUT ${TIMEOUTS}/slow`, { body: slow() })).status).toBe(201);
    const created = (await first.call(`GET ${TIMEOUTS}/slow`)).body;
    expect((await first.call(`PUT ${TIMEOUTS}/slow`, { body: slow("7s") })).status).toBe(200);
    const updated = (await first.call(`GET ${TIMEOUTS}/slow`)).body;
    expect(updated).toMatchObject({ ...slow("7s"), mesh: "default", creationTime: created.creationTime });
    await first.close();

    const { call } = await startApi({ records: folderStore(dir) });
    expect((await call(`GET ${TIMEOUTS}`)).body).toEqual({ total: 1, items: [updated], next: null });
    for (const status of [200, 404]) expect((await call(`DELETE ${TIMEOUTS}/slow`)).status).toBe(status);
  });

  test("mean what they would in a file, even after being got and put back", async () => {
    const { call, plane } = await startApi();
    const backendRef = { kind: "MeshService", name: "db", port: 5432 };
    const all = [
      caller("web", { 1: { backendRef } }),
      policy("MeshService", "db", { ports: [{ port: 5432 }] }),
      slow(),
    ];
    expect((await call("POST /_apply", { body: all })).body.revision).toBe(1);
    const lists = ["dataplanes", "meshservices", "meshtimeouts"].map(async (kind) => (await call(`GET /${kind}`)).body);
    const again = (await call("POST /_apply", { body: await Promise.all(lists) })).body;
    expect(again.resources.map(({ result }) => result)).toEqual(["unchanged", "unchanged", "unchanged"]);
    const { plane: _, diagnostics: __, ...expected } = await rendered(all);
    expect(await plane.render("default.web")).toEqual(expected);
  });

  test("are all refused if one is invalid, and nothing is stored", async () => {
    const { path } = folderWith();
    const { call, plane } = await startApi({ records: folderStore(path("state")) });
    const put = await call(`PUT ${TIMEOUTS}/slow`, { body: slow(15) });
    expect([put.status, fields(put)]).toEqual([400, ["spec.to[0].default.idleTimeout"]]);
    expect(fields(await call(`PUT ${TIMEOUTS}/other`, { body: slow() }))).toEqual(["name"]);
    expect(fields(await call("PUT /meshes/m/meshretries/slow", { body: { ...slow(), mesh: "n" } }))).toEqual([
      "type",
      "mesh",
    ]);
    for (const body of ["", "{", "7", "[]", "a: &a [*a]", { name: "slow" }])
      expect((await call(`PUT ${TIMEOUTS}/slow`, { body })).status).toBe(400);
    for (const fault of [slow(15), WORLD[0], { type: "MeshGateway", name: "m", spec: {} }, "text"])
      expect((await call("POST /_apply", { body: [...WORLD, fault] })).status).toBe(400);
    expect([plane.revision, existsSync(path("state"))]).toEqual([0, false]);
  });

  test("from a file can be read, but not changed", async () => {
    const { path } = folderWith({ "slow.json": JSON.stringify(slow()) });
    const { call } = await startApi({ files: [path("slow.json")] });
    for (const answer of [
      await call(`PUT ${TIMEOUTS}/slow`, { body: slow("1s") }),
      await call(`DELETE ${TIMEOUTS}/slow`),
    ])
      expect(answer.body).toMatchObject({ status: 409, detail: expect.stringContaining(`${path("slow.json")}:1`) });
    expect((await call(`GET ${TIMEOUTS}/slow`)).body).toMatchObject(slow());
  });

  test("that a file comes to define too do not stop a start, and can be deleted", async () => {
    const [records, { path }] = [memoryStore(), folderWith({ "slow.json": JSON.stringify(slow("1s")) })];
    await (await startApi({ records })).call("POST /_apply", { body: slow() });
    const { call, plane } = await startApi({ records, files: [path("slow.json")] });
    expect(plane.diagnostics().map(({ code }) => code)).toContain("duplicate");
    expect((await call(`DELETE ${TIMEOUTS}/slow`)).status).toBe(200);
    expect((await call(`GET ${TIMEOUTS}/slow`)).body).toMatchObject(slow("1s"));
  });

  test.for([stored({ ...ALLOW_ALL, spec: { from: 7 } }), stored({}), "damaged"])(
    "that are invalid at a start fail closed until they are mended",
    async (value) => {
      const records = memoryStore([{ key: "resources/MeshTrafficPermission/default/all", value }]);
      const { call } = await startApi({ records });
      await call("POST /_apply", {
        body: [mtlsMesh(), { ...ALLOW_ALL, name: "other" }, endpoint("api-1", "api", "http", 80, { servicePort: 81 })],
      });
      const config = async () => (await call("GET /_proxies/default.api-1/render")).raw;
      const closed = await config();
      expect((await call("GET /_diagnostics")).body.diagnostics).toContainEqual(
        expect.objectContaining({ severity: "error", resource: "MeshTrafficPermission/default/all" }),
      );
      expect(closed).not.toContain('"cluster":');
      await call("POST /_apply", { body: ALLOW_ALL });
      expect(await config()).toContain('"cluster":');
    },
  );

  test("of a plugin's kind are served, and can be deleted once the plugin is gone", async () => {
    const plugin = definePolicy({
      kind: "MeshBufferPolicy",
      conf: z.object({ bytes: z.int() }),
      outbound: { cluster() {} },
    });
    const [records, path] = [memoryStore(), "/meshes/default/meshbufferpolicies/b"];
    const first = await startApi({ records, plugins: [plugin] });
    expect((await first.call(`PUT ${path}`, { body: toPolicy("MeshBufferPolicy", "b", { bytes: 1 }) })).status).toBe(
      201,
    );
    expect((await (await startApi({ records })).call(`DELETE ${path}`)).status).toBe(200);
  });

  test("reach a replica through the store", async () => {
    const { dir } = folderWith();
    const [one, two] = [await startApi({ records: folderStore(dir) }), await startApi({ records: folderStore(dir) })];
    await one.call("POST /_apply", { body: WORLD });
    await until(async () => (await two.call("GET /dataplanes")).body.total === 2);
    expect((await two.call("GET /dataplanes")).body).toEqual((await one.call("GET /dataplanes")).body);
  });

  test("are not served if the store cannot keep them", async () => {
    const { call, plane } = await startApi({
      records: { ...memoryStore(), write: () => Promise.reject(new Error("the disk is full")) },
    });
    expect((await call("POST /_apply", { body: WORLD })).body).toMatchObject({
      status: 503,
      detail: "the disk is full",
    });
    expect(plane.revision).toBe(0);
  });

  test("keep a Mesh until its Dataplanes are gone", async () => {
    const { call } = await startApi();
    const all = [mtlsMesh(), ...WORLD];
    await call("POST /_apply", { body: all });
    expect(fields(await call("DELETE /meshes/default"))).toEqual(["mesh"]);
    expect((await call("POST /_delete", { body: all })).status).toBe(200);
  });

  test("have names that never become paths, and labels that stay text", async () => {
    const { dir, path } = folderWith();
    const { call } = await startApi({ records: folderStore(path("a/state")) });
    for (const name of ["../x", "../../x", "a/b"])
      for (const body of [
        { ...slow(), name },
        { ...slow(), mesh: name },
      ]) {
        expect((await call(`PUT ${TIMEOUTS}/${encodeURIComponent(name)}`, { body })).status).toBe(400);
        expect((await call("POST /_apply", { body })).status).toBe(400);
      }
    expect(readdirSync(dir)).toEqual([]);
    const labels = { note: `<script>"'\n` };
    await call(`PUT ${TIMEOUTS}/slow`, { body: { ...slow(), labels } });
    expect((await call(`GET ${TIMEOUTS}/slow`)).body.labels).toMatchObject(labels);
  });

  test("come in pages, and bodies and pages have limits", async () => {
    const { call } = await startApi();
    await call("POST /_apply", {
      body: Array.from({ length: 101 }, (_, index) => endpoint(`d${index}`, "api", "http", index + 1)),
    });
    const { items, next } = (await call("GET /dataplanes")).body;
    const rest = await (await fetch(next)).json();
    expect([new Set([...items, ...rest.items].map(({ name }) => name)).size, rest.next]).toEqual([101, null]);
    expect(fields(await call("GET /dataplanes?size=1001"))).toEqual(["size"]);
    const declared = { headers: { "content-length": MAX_BODY_BYTES + 1 } };
    const chunked = { headers: { "transfer-encoding": "chunked" }, body: " ".repeat(MAX_BODY_BYTES + 1) };
    for (const sent of [declared, chunked]) expect((await call("POST /_apply", sent)).status).toBe(413);
  });
});

test("no route gives out a key, a Secret or a record of our own", async () => {
  const { call } = await startApi();
  const ca = await testAuthority();
  const verification = { clientCert: { inline: btoa(ca.certificate) }, clientKey: { inline: btoa(ca.key) } };
  const endpoints = [{ address: HOST, port: 1 }];
  const body = [
    mtlsMesh(providedBy(ca)),
    mtlsMesh({}, "built-in"),
    secret("word", "open sesame"),
    policy("MeshExternalService", "out", { match: { port: 1 }, endpoints, tls: { enabled: true, verification } }),
    caller("web", { 1: { backendRef: { kind: "MeshExternalService", name: "out", port: 1 } } }),
  ];
  expect((await call("POST /_apply", { body })).status).toBe(200);
  const paths = (await call("GET /_resources")).body.resources.map(({ path }) => path);
  for (const path of [...paths, "_diagnostics", "_proxies/default.web/render", "_proxies/default.web/explain"]) {
    const { status, raw } = await call(`GET /${path}`);
    const traces = [...tracesOf(ca.key), "PRIVATE KEY", btoa("open sesame"), "open sesame"];
    expect([path, status, traces.filter((trace) => raw.includes(trace))]).toEqual([path, 200, []]);
  }
  // What was hidden must not be stored in the key's place.
  const shown = (await call("GET /meshes/default")).body;
  expect((await call("PUT /meshes/default", { body: shown })).status).toBe(400);
});

test("the inspect routes lead from a proxy to the policies of its outbounds", async () => {
  const { call } = await startApi();
  await call("POST /_apply", { body: [...WORLD, slow(), httpRoute("r", "api", [prefixRule("/a", {})])] });
  const inspected = async (path: string) => (await call(`GET /meshes/default/dataplanes/web/${path}`)).body;
  const { kri, outbounds } = await inspected("_layout");
  expect((await call(`GET /_kri/${kri}`)).body.name).toBe("web");
  expect(outbounds).toMatchObject([{ protocol: "http", proxyResourceName: "api" }]);
  const { routes } = await inspected(`_outbounds/${outbounds[0].kri}/_routes`);
  expect(await inspected(`_outbounds/${outbounds[0].kri}/_routes/${routes[0].rules[0].kri}/_policies`)).toEqual({
    policies: [
      { kind: "MeshTimeout", conf: [{ idleTimeout: "9s" }], origins: [{ kri: "kri_mt_default_default__slow_" }] },
    ],
  });
  expect((await call(`GET ${TIMEOUTS}/slow/_resources/dataplanes?name=we`)).body.items).toMatchObject([
    { name: "web" },
  ]);
});

describe("access", () => {
  test("on loopback, a page from another site is refused", async () => {
    const { call, api } = await startApi();
    const status = async (headers) => (await call("POST /_apply", { headers, body: WORLD })).status;
    for (const host of ["other.test", "other.test:5681", "localhost.other.test"])
      expect(await status({ host, origin: `http://${host}` })).toBe(403);
    for (const origin of ["http://other.test", "null", `http://${HOST}:1`]) expect(await status({ origin })).toBe(403);
    expect((await call("GET /dataplanes")).body.total).toBe(0);
    for (const headers of [{ origin: `http://${api.address}` }, { host: "localhost:8080" }, { host: "[::1]" }])
      expect(await status(headers)).toBe(200);
  });

  test("beyond loopback it is refused without TLS and tokens", async () => {
    // So that nothing is bound even if the refusal is missing.
    const listen = vi.spyOn(Server.prototype, "listen").mockImplementation(() => {
      throw new Error("it would listen");
    });
    onTestFinished(() => listen.mockRestore());
    const { tls } = await serverCertificates();
    for (const address of ["0.0.0.0:0", "[::]:0"]) {
      for (const access of [{}, { requireTokens: true }])
        await expect(startedApi({ listen: address, ...access })).rejects.toThrow("refusing to listen");
      for (const access of [{ tls }, { insecure: true }])
        await expect(startedApi({ listen: address, ...access })).rejects.toThrow("it would listen");
    }
  });

  test("with TLS, all but the health checks need an operator's token, and the certificate reloads", async () => {
    const { tls, caCert } = await serverCertificates();
    const { api, plane } = await startApi({ access: { tls } });
    const call = apiAt(api.address, { ca: caCert });
    const status = async (path: string, authorization = "") =>
      (await call(`GET ${path}`, { headers: { authorization } })).status;
    for (const path of ["/meshes", "/metrics", "/gui", "/_proxies", "/nothing"]) expect(await status(path)).toBe(401);
    for (const path of ["/healthz", "/readyz"]) expect(await status(path)).toBe(200);
    const token = await plane.issueToken({ operator: "ann" });
    expect(await status("/meshes", `Bearer ${token}`)).toBe(200);
    expect(await status("/meshes", `Basic ${btoa(`ann:${token}`)}`)).toBe(200);
    expect(await status("/meshes", `Bearer ${await plane.issueToken({ proxy: "default.web" })}`)).toBe(403);
    await plane.revokeToken(token);
    expect(await status("/meshes", `Bearer ${token}`)).toBe(401);

    const next = await serverCertificates();
    writeFileSync(tls.certFile, next.cert);
    writeFileSync(tls.keyFile, next.key);
    expect((await until(() => apiAt(api.address, { ca: next.caCert })("GET /healthz"))).status).toBe(200);
  });
});

test("while it loads it is alive, but neither ready nor serving", async () => {
  const api = await startedApi({ listen: `${HOST}:0` });
  onTestFinished(() => api.close());
  const answers = await Promise.all(["healthz", "readyz", "meshes"].map((path) => apiAt(api.address)(`GET /${path}`)));
  expect(answers.map(({ status }) => status)).toEqual([200, 503, 503]);
});

test("a taken address is an error if it was chosen, and otherwise a warning", async () => {
  const [{ api }, logger] = [await startApi(), recordingLogger()];
  await expect(startedApi({ listen: api.address })).rejects.toThrow(`cannot serve the API on ${api.address}`);
  expect(await apiIfFree({ listen: api.address, logger })).toBeUndefined();
  expect(logger.lines.map(({ level }) => level)).toEqual(["warn"]);
});
