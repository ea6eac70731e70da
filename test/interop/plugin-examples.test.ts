// The example packages for facts and Secrets, installed beside the packed tarball.
import { readFileSync, writeFileSync } from "node:fs";
import http from "node:http";
import { createRequire } from "node:module";
import { join } from "node:path";
import { exportJWK, generateKeyPair, generateSecret, SignJWT } from "jose";
import { loadAll } from "js-yaml";
import { expect, onTestFinished, test } from "vitest";
import { adsClient } from "../support/ads-client.ts";
import { describeWithEnvoy, MODES, startEnvoy } from "../support/envoy.ts";
import { get, HOST, httpBackend, nextPort, tcpSay } from "../support/network.ts";
import { INSTALLING, packedProject } from "../support/packed.ts";
import { ROOT } from "../support/project.ts";
import { caller, endpoint } from "../support/resources.ts";
import { until } from "../support/wait.ts";
import { steadyLoad } from "../xds/envoy/load.ts";

const readmeResources = (example: string) =>
  loadAll(/^```yaml\n([^]*?)^```/m.exec(readFileSync(join(ROOT, "examples", example, "README.md"), "utf8"))[1]);

/** Has the installed fact note each key that it is computed for, in a list that its module exports. */
function recordComputations(file: string) {
  const counting = readFileSync(file, "utf8").replace(/mesh\.resource.*"unowned"/, "(computed.push(service), $&)");
  writeFileSync(file, `export const computed = [];\n${counting}`);
}

describeWithEnvoy("example packages", () => {
  test("two share a fact: 2,000 proxies, one computation a key, one rebuild an edit", INSTALLING, async () => {
    const [SERVICES, PROXIES] = [100, 2000];
    const { dir } = await packedProject({ examples: ["service-owners", "owner-header"] });
    const load = createRequire(join(dir, "host.js"));
    recordComputations(load.resolve("meshloom-plugin-service-owners"));
    const computations = () => load("meshloom-plugin-service-owners").computed.splice(0).toSorted();
    const plugins = ["service-owners", "owner-header"].map((name) => load(`meshloom-plugin-${name}`).default);
    const plane = await load("meshloom").createControlPlane({ plugins, xds: { listen: `${HOST}:0` } });
    onTestFinished(() => plane.close());
    const apply = async (...resources) => {
      const { revision, diagnostics } = await plane.apply(resources);
      expect(diagnostics).toEqual([]);
      await plane.acknowledged(revision);
    };

    const [backend, port] = [await httpBackend("orders"), nextPort()];
    const names = Array.from({ length: SERVICES }, (_, index) => (index === 0 ? "orders" : `service-${index}`));
    const [owner, ...policies] = readmeResources("service-owners");
    const callers = Array.from({ length: PROXIES }, (_, index) =>
      caller(`web-${index}`, { [port]: names[index % SERVICES] }),
    );
    await apply(
      ...names.flatMap((name) => [endpoint(name, name, "http", backend.port), { ...owner, name }]),
      ...policies,
      ...callers,
    );
    const xds = plane.xdsAddress;
    const envoy = await startEnvoy({ id: "default.web-0", xds });
    // The streams share a connection, since 2,000 of those are slow to open and to close.
    const channelOptions = { "grpc.use_local_subchannel_pool": 0 };
    const clients = [];
    for (let first = 1; first < PROXIES; first += 100) {
      const crowd = callers.slice(first, first + 100);
      const connect = ({ name }) => adsClient({ xds, mode: "delta", node: `default.${name}`, channelOptions }).follow();
      clients.push(...(await Promise.all(crowd.map(connect))));
    }
    expect((await get(port)).headers["x-owner"]).toBe("checkout");
    expect(await envoy.stat("route.checkout.upstream_rq_total$")).toBe(1);
    expect([clients.length + 1, computations()]).toEqual([PROXIES, names.toSorted()]);

    const builds = async () => {
      const lines = (await plane.metrics()).matchAll(/^meshloom_builds_total\{type="(\w+)"} (\d+)$/gm);
      return Array.from(lines, ([, type, count]) => [type, Number(count)]);
    };
    const replies = () => clients.reduce((sum, client) => sum + client.replies.length, 0);
    const costOf = async (spec) => {
      const [before, sent] = [new Map(await builds()), replies()];
      await apply({ ...owner, spec });
      const built = (await builds()).map(([type, count]) => [type, count - before.get(type)]);
      const changed = Object.fromEntries(built.filter(([, count]) => count > 0));
      return { computed: computations(), built: changed, sent: replies() - sent };
    };
    // Twenty proxies call the service, and one of those is the Envoy.
    expect(await costOf({ team: "payments" })).toEqual({ computed: ["orders"], built: { routes: 1 }, sent: 19 });
    expect((await get(port)).headers["x-owner"]).toBe("payments");
    expect(await costOf({ team: "payments", pager: "555-0199" })).toEqual({ computed: ["orders"], built: {}, sent: 0 });
    await envoy.expectNoNacks();
  });

  test.for(MODES)("JWT keys rotate under load, and a missing Secret closes (%s)", INSTALLING, async (mode) => {
    const [jwt] = readmeResources("jwt");
    const { issuer, audiences } = jwt.spec.rules[0].default;
    const keyOf = async (kid: string, alg: string) => {
      const shared = alg === "HS256" && (await generateSecret(alg, { extractable: true }));
      const { publicKey, privateKey } = shared ? { publicKey: shared, privateKey: shared } : await generateKeyPair(alg);
      const claims = new SignJWT({}).setIssuer(issuer).setAudience(audiences).setExpirationTime("1h");
      const token = await claims.setProtectedHeader({ alg, kid }).sign(privateKey);
      return { token, jwk: { ...(await exportJWK(publicKey)), kid, alg } };
    };
    const keys = await Promise.all(["HS256", "ES256", "HS256", "RS256"].map((alg, index) => keyOf(`k${index}`, alg)));
    const secretOf = (...held) => ({
      type: "Secret",
      name: "login-keys",
      data: btoa(JSON.stringify({ keys: held.map(({ jwk }) => jwk) })),
    });

    const [backend, port] = [await httpBackend("orders"), nextPort()];
    const orders = {
      ...endpoint("orders", "orders", "http", port, { servicePort: backend.port }),
      labels: { app: "orders" },
    };
    const files = { "mesh/orders.json": orders, "mesh/jwt.json": jwt };
    const { startMeshloom } = await packedProject({ examples: ["jwt"], files });
    const [xds, api] = [`${HOST}:${nextPort()}`, `${HOST}:${nextPort()}`];
    const plane = startMeshloom(`run -f mesh --plugin meshloom-plugin-jwt --xds ${xds} --api ${api}`);
    const write = async (method: string, body?: object) => {
      const url = `http://${api}/meshes/default/secrets/login-keys`;
      const headers = { "content-type": "application/json" };
      expect((await fetch(url, { method, headers, body: JSON.stringify(body) })).ok).toBe(true);
    };
    await until(async () => (await fetch(`http://${api}/readyz`)).ok);
    const envoy = await startEnvoy({ id: "default.orders", xds, mode, drainSeconds: 600 });
    const status = async ({ token }, agent?: http.Agent) =>
      (await get(port, "/", { agent: agent ?? false, headers: { authorization: `Bearer ${token}` } })).status;

    await expect(status(keys[0])).rejects.toThrow("ECONNREFUSED");
    expect(plane.log()).toContain("there is no Secret");
    await write("PUT", secretOf(keys[0]));
    await until(async () => (await status(keys[0])) === 200);
    expect([(await get(port)).status, await status(keys[1])]).toEqual([401, 401]);
    expect(await tcpSay(port, "CONNECT orders:80 HTTP/1.1\r\nhost: orders:80\r\n\r\n")).toMatch(/^HTTP\/1.1 4/);

    let [signer] = keys;
    const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
    onTestFinished(() => agent.destroy());
    const call = (over?: http.Agent) => async () => String(await status(signer, over));
    const load = steadyLoad(call(agent), call(), call(), call());
    await load.turn();
    const [connection] = [...Object.values(agent.sockets), ...Object.values(agent.freeSockets)].flat();
    for (const next of keys.slice(1)) {
      const old = signer;
      await write("PUT", secretOf(old, next));
      await until(async () => (await status(next)) === 200);
      signer = next;
      await load.turn();
      await write("PUT", secretOf(next));
      await until(async () => (await status(old)) === 401);
      await load.turn();
    }
    await load.stop();
    expect([load.failures, Object.keys(load.answers), connection.destroyed]).toEqual([[], ["200"], false]);
    expect(await envoy.stat("^listener_manager.listener_(modified|in_place_updated|removed)$")).toBe(0);

    await write("DELETE");
    await until(() => status(signer).then(() => false, Boolean));
    expect(await status(signer, agent), "on the connection that was open").toBe(403);
    await write("PUT", secretOf(signer));
    await until(async () => (await status(signer)) === 200);
    for (const { jwk } of keys) expect(plane.log()).not.toContain(jwk.k ?? jwk.x ?? jwk.n);
    await envoy.expectNoNacks();
  });
});
