// The control plane's xDS port, with TLS and tokens.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { inspect } from "node:util";
import { status } from "@grpc/grpc-js";
import { describe, expect, onTestFinished, test } from "vitest";
import { folderRecords } from "../../pkg/sources/stores/folder.ts";
import { csds, outcome, securedClient, SERVER_NAME, serverCertificates } from "../support/access.ts";
import { describeWithEnvoy, MODES, startEnvoy } from "../support/envoy.ts";
import { folderWith } from "../support/folder.ts";
import { get, HOST, httpBackend, nextPort } from "../support/network.ts";
import { startPlane } from "../support/plane.ts";
import { project, ROOT } from "../support/project.ts";
import { caller, endpoint } from "../support/resources.ts";
import { ALLOW_ALL, mtlsMesh, tracesOf } from "../support/tls.ts";
import { until } from "../support/wait.ts";

const WEB = { proxy: "default.web" };

async function securedPlane(resources: object[] = [caller("web", {})], options = {}) {
  const { tls, caCert, key } = await serverCertificates();
  const started = await startPlane(resources, { tls, ...options });
  const as = { xds: started.xds, mode: "delta" as const, node: WEB.proxy, caCert };
  return { ...started, as, key, caCert, token: await started.plane.issueToken(WEB) };
}

/** Tokens that must not let `default.web` in, with the status that each gets. */
async function badTokens({ plane }: Awaited<ReturnType<typeof securedPlane>>) {
  const [expired, revoked] = [await plane.issueToken(WEB, { validForSeconds: 1 }), await plane.issueToken(WEB)];
  const stale = Date.now() + 2000;
  await plane.revokeToken(revoked);
  const foreign = await (await startPlane()).plane.issueToken(WEB);
  await until(() => Date.now() > stale);
  return [
    [undefined, "UNAUTHENTICATED", "no token was sent"],
    [foreign, "UNAUTHENTICATED", "not one that this control plane issued"],
    [expired, "UNAUTHENTICATED", "has expired"],
    [revoked, "UNAUTHENTICATED", "has been revoked"],
    [await plane.issueToken({ proxy: "default.db" }), "PERMISSION_DENIED", "is for default.db"],
    [await plane.issueToken({ proxy: "other.web" }), "PERMISSION_DENIED", "is for other.web"],
    [await plane.issueToken({ operator: "default.web" }), "PERMISSION_DENIED", "credential of a proxy"],
  ] as const;
}

describe("the raw client", () => {
  test("gets no bytes with a bad token, and no token reaches a log or an error", async () => {
    const mesh = await securedPlane();
    const tokens = await badTokens(mesh);
    const before = mesh.logs.length;
    for (const [token, code, reason] of tokens) {
      for (const mode of MODES) {
        const result = await outcome({ ...mesh.as, mode, token });
        expect(result).toEqual({ status: code, details: expect.stringContaining(reason), replies: 0 });
        expect(inspect([result, mesh.logs])).not.toMatch(/eyJ/);
      }
    }
    expect(new Set(mesh.logs.slice(before).map(({ message }) => message))).toEqual(new Set(["refused an xDS caller"]));
  });

  test.for(MODES)("gets only its own keys, whatever it asks for, and CSDS shows none (%s)", async (mode) => {
    const state = folderWith().dir;
    const proxies = ["web", "db"].map((name, index) => endpoint(name, name, "http", 80 + index, { servicePort: 90 }));
    const { plane, as, token, key, logs } = await securedPlane([mtlsMesh(), ALLOW_ALL, ...proxies], { state });
    const db = securedClient({
      ...as,
      mode,
      node: "default.db",
      token: await plane.issueToken({ proxy: "default.db" }),
    });
    const web = securedClient({ ...as, mode, token });
    await Promise.all([db.follow(), web.follow()]);
    const named = JSON.stringify([...db.held.listeners.values()]).matchAll(/"name":"([^"]+)","sdsConfig"/g);
    const names = [...new Set(Array.from(named, ([, name]) => name))];
    db.subscribe("secrets", names);
    web.subscribe("secrets", ["*", "default.db", ...names, ...names.map((name) => `default.db/${name}`)]);
    web.subscribe("listeners", ["*", ...db.held.listeners.keys()]);
    const keys = ({ replies }) =>
      replies
        .flatMap(({ resources }) => Object.values(resources))
        .flatMap(({ tlsCertificate }) => tlsCertificate?.privateKey.inlineString ?? []);
    await until(() => keys(db).length > 0 && keys(web).length > 0);

    const report = await csds(as.xds, { ...as, token: await plane.issueToken({ operator: "ana" }) });
    expect(report).toContain("default.db");
    expect(await csds(as.xds, { ...as, token })).toBe("PERMISSION_DENIED");
    const { secret } = (await folderRecords(state)).find((record) => record.key.startsWith("TokenKey"))!.value as any;
    for (const trace of [token, secret, ...[key, ...keys(db), ...keys(web)].flatMap(tracesOf)])
      expect(report + JSON.stringify(logs)).not.toContain(trace);

    web.request("secrets", { node: { id: "default.db" } });
    expect((await web.ended).code).toBe(status.INVALID_ARGUMENT);
    expect(new Set(keys(web)).size).toBe(1);
    expect(keys(web)).not.toContain(keys(db)[0]);
    for (const name of db.held.listeners.keys()) expect(web.held.listeners.has(name)).toBe(false);
  });

  test("loses its stream when its token expires or is revoked, and others keep theirs", async () => {
    const { plane, as, token, apply } = await securedPlane();
    const other = await plane.issueToken(WEB);
    const [kept, revoked] = await Promise.all(
      [token, other].map((each) => securedClient({ ...as, token: each }).follow()),
    );
    await plane.revokeToken(other);
    expect(await revoked.ended).toMatchObject({
      code: status.UNAUTHENTICATED,
      details: "the credential has been revoked",
    });
    // A busy machine may let a short token lapse before it is first used.
    await until(async () => {
      const { details, replies } = await outcome({ ...as, token: await plane.issueToken(WEB, { validForSeconds: 1 }) });
      return replies > 0 && details === "the credential has expired";
    });
    await apply(endpoint("api", "api", "http", 80), caller("web", { 1: "api" }));
    await until(() => kept.held.listeners.size === 1);
    await plane.revokeToken(WEB);
    expect((await kept.ended).code).toBe(status.UNAUTHENTICATED);
  });

  test("needs a token without TLS if asked, none with `insecure`, and the embedder's if there is an authenticator", async () => {
    const plain = await securedPlane(undefined, { tls: undefined, requireTokens: true });
    expect((await outcome({ ...plain.as, caCert: undefined })).status).toBe("UNAUTHENTICATED");
    await securedClient({ ...plain.as, caCert: undefined, token: plain.token }).follow();
    await securedClient((await securedPlane(undefined, { insecure: true })).as).follow();
    const own = await securedPlane(undefined, {
      xds: { authenticate: async ({ token }) => (token === "ours" ? WEB : { refused: "ask Ana" }) },
    });
    expect(await outcome({ ...own.as, token: own.token })).toMatchObject({ details: "ask Ana", replies: 0 });
    await securedClient({ ...own.as, token: "ours" }).follow();
  });
});

describeWithEnvoy("Envoy", () => {
  test.for(MODES)("is served with the right token, and carries on when it is revoked (%s)", async (mode) => {
    const [backend, port] = [await httpBackend("api"), nextPort()];
    const { plane, xds, caCert, token } = await securedPlane([
      endpoint("api", "api", "http", backend.port),
      caller("web", { [port]: "api" }),
    ]);
    const tls = { caCert, serverName: mode === "delta" ? SERVER_NAME : undefined };
    const envoy = await startEnvoy({ id: WEB.proxy, xds, mode, tls, token });
    expect((await get(port)).status).toBe(200);
    await plane.revokeToken(token);
    await until(() => expect(envoy.log()).toMatch(/16, .*revoked/));
    expect((await get(port)).status).toBe(200);
    expect(envoy.log()).not.toContain(token);
    await envoy.expectNoNacks();
  });

  test("gets nothing with a bad token", async () => {
    const mesh = await securedPlane([endpoint("api", "api", "http", 80), caller("web", { [nextPort()]: "api" })]);
    for (const [index, [token, code, reason]] of (await badTokens(mesh)).entries()) {
      const { xds, caCert } = mesh;
      const mode = MODES[index % 2];
      const envoy = await startEnvoy({ id: WEB.proxy, xds, mode, tls: { caCert }, token, waitUntilReady: false });
      await until(() => expect(envoy.log()).toMatch(new RegExp(`${status[code]}, .*${reason}`)));
      expect(await envoy.stat("update_success$|listener_added$")).toBe(0);
      await envoy.stop();
    }
  });

  test("sends nothing to a server with another name or another CA", async () => {
    const { xds, caCert, token, logs } = await securedPlane();
    const before = logs.length;
    for (const [tls, counter] of [
      [{ caCert, serverName: "other.test" }, "fail_verify_san"],
      [{ caCert, serverName: "127.0.0.254" }, "fail_verify_san"],
      [{ caCert: (await serverCertificates()).caCert }, "fail_verify_error"],
    ] as const) {
      const envoy = await startEnvoy({ id: WEB.proxy, xds, tls, token, waitUntilReady: false });
      await until(async () => (await envoy.stat(`ads_cluster.ssl.${counter}`)) > 0);
      await envoy.stop();
    }
    expect(logs.slice(before)).toEqual([]);
  });

  test("runs from `token` and `bootstrap`, and `token --revoke` reaches the running control plane", async () => {
    const { tls, caFile, caCert, key } = await serverCertificates();
    const [backend, port, xds] = [await httpBackend("api"), nextPort(), `${HOST}:${nextPort()}`];
    const { dir, write, meshloom } = project({
      "mesh/api.json": endpoint("api", "api", "http", backend.port),
      "mesh/web.json": caller("web", { [port]: "api" }),
    });
    write("web.token", (await meshloom("token --proxy default.web --valid-for 7d")).stdout);
    const flags = `run -f mesh --xds ${xds} --api ${HOST}:0 --tls-cert ${tls.certFile} --tls-key ${tls.keyFile}`;
    const child = spawn(process.execPath, [join(ROOT, "dist/cli/main.js"), ...flags.split(" ")], { cwd: dir });
    onTestFinished(() => void child.kill("SIGKILL"));
    let log = "";
    child.stderr.on("data", (chunk) => (log += chunk));

    const bootstrap = `bootstrap --proxy default.web --xds ${xds} --ca-cert ${caFile} --server-name ${SERVER_NAME}`;
    const printed = JSON.parse((await meshloom(`${bootstrap} --token-file web.token`)).stdout);
    await until(() => expect(log).toContain("serving xDS"));
    const envoy = await startEnvoy({ id: WEB.proxy, xds, editBootstrap: (base) => Object.assign(base, printed) });
    expect((await get(port)).status).toBe(200);

    const operator = (await meshloom("token --operator ana")).stdout;
    expect(operator).not.toContain("\n");
    write("ana.token", `${operator}\n`);
    const report = () => csds(xds, { caCert, token: operator });
    expect(await report()).toContain("default.web");
    expect(await meshloom(`${bootstrap} --token-file ana.token`)).toMatchObject({
      code: 1,
      stdout: "",
      stderr: expect.stringContaining("is for operator ana"),
    });
    for (const target of ["--proxy default.web", "ana.token"])
      expect((await meshloom(`token --revoke ${target}`)).code).toBe(0);
    await until(() => expect(envoy.log()).toMatch(/16, .*revoked/));
    await until(async () => (await report()) === "UNAUTHENTICATED");

    child.kill("SIGTERM");
    expect(await once(child, "exit")).toEqual([0, null]);
    for (const trace of ["eyJ", ...tracesOf(key)]) expect(log).not.toContain(trace);
  });
});

describe("the commands", () => {
  test("bootstrap --grpc names the files", async () => {
    const { dir, meshloom } = project();
    const { stdout } = await meshloom("bootstrap --grpc --proxy default.web --ca-cert ca.pem --token-file token");
    expect(JSON.parse(stdout).xds_servers[0]).toMatchObject({
      channel_creds: [{ type: "tls", config: { ca_certificate_file: join(dir, "ca.pem") } }],
      call_creds: [{ type: "jwt_token_file", config: { jwt_token_file: join(dir, "token") } }],
    });
  });

  test.for([
    ["token --proxy a.b --operator c", 2, "exactly one"],
    ["token --proxy a.b --valid-for 15", 2, "write it like"],
    ["token --revoke --proxy a.b", 1, "no token was ever issued"],
    ["token --revoke eyJabc.def.ghi", 1, "not its contents"],
    ["bootstrap --proxy a.b --xds mesh.test:1 --token-file empty", 2, "in the clear"],
    ["bootstrap --proxy a.b --token-file empty", 1, "--token-file empty: the token is empty"],
    ["bootstrap --proxy a.b --ca-cert empty", 1, "--ca-cert empty: the certificate is not PEM"],
    ["bootstrap --proxy a.b --grpc --token-file empty", 2, "only over TLS"],
    ["run -f empty --tls-cert empty", 2, "give both"],
  ] as const)("%s exits %i", async ([line, code, text]) => {
    expect(await project({ empty: "" }).meshloom(line)).toEqual({
      code,
      stdout: "",
      stderr: expect.stringContaining(text),
    });
  });
});
