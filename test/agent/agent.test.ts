import { existsSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { createControlPlane } from "../../pkg/control-plane/index.ts";
import { endpointPorts, isRunning, startAgent } from "../support/agent.ts";
import { describeWithEnvoy } from "../support/envoy.ts";
import { folderWith } from "../support/folder.ts";
import { get, HOST, httpBackend, nextPort } from "../support/network.ts";
import { caller, endpoint, NO_RETRIES } from "../support/resources.ts";
import { until } from "../support/wait.ts";

async function servingPlane(...resources: object[]) {
  const plane = await createControlPlane({ xds: { listen: `${HOST}:${nextPort()}` } });
  onTestFinished(() => plane.close());
  await plane.apply([NO_RETRIES, ...resources]);
  return { plane, xds: plane.xdsAddress! };
}

const nowhere = () => `${HOST}:${nextPort()}`;

test("an Envoy that cannot be run is an error with its fix, and leaves nothing behind", async () => {
  const { dir } = folderWith();
  const agent = startAgent(nowhere(), caller("web", {}), ["--envoy", join(dir, "envoy")], { TMPDIR: dir });
  expect(await agent.exited).toEqual([1, null]);
  await until(() => expect(agent.log()).toMatch(/meshloom: cannot run Envoy: .*ENOENT; install Envoy/));
  expect(readdirSync(dir)).toEqual([]);
});

test.for(["--admin", "--readiness"])("a port for %s that is taken is an error, and gets no request", async (flag) => {
  const other = await httpBackend("LIVE");
  const agent = startAgent(nowhere(), caller("web", {}), ["--envoy", "false", flag, `${HOST}:${other.port}`]);
  expect(await agent.exited).toEqual([1, null]);
  await until(() => expect(agent.log()).toMatch(new RegExp(`meshloom: ${flag}.*EADDRINUSE.*; give`)));
  expect(other.requests).toEqual([]);
});

test("an Envoy that keeps exiting is started again, ever more slowly", async () => {
  const agent = startAgent(nowhere(), caller("web", {}), ["--envoy", "false"]);
  await until(() => agent.entries("Envoy has exited").length >= 3);
  expect(agent.entries("Envoy has exited").slice(0, 3)).toMatchObject([100, 200, 400].map((delayMs) => ({ delayMs })));
  expect(await agent.readiness()).toBe("503 DOWN");
  agent.child.kill("SIGTERM");
  expect(await agent.exited).toEqual([0, null]);
});

test("a new token is taken up even if it is an embedder's own, for our audience and with no times", async () => {
  const token = (jti: string) =>
    `e30.${Buffer.from(JSON.stringify({ aud: "meshloom", sub: "proxy:default.web", jti })).toString("base64url")}.x`;
  const { path, write } = folderWith({ token: token("first") });
  const agent = startAgent(nowhere(), caller("web", {}), ["--envoy", "false", "--token-file", path("token")]);
  await agent.logged("started Envoy");
  write("token", token("second"));
  await until(() => expect(readFileSync(join(agent.workdir(), "token.json"), "utf8")).toContain(token("second")));
});

test("the agent loads no control-plane code", async () => {
  const { path } = folderWith({
    "hooks.mjs": `import { appendFileSync } from "node:fs";
      export const load = (url, context, next) => (appendFileSync(new URL("loaded", import.meta.url), url + "\\n"), next(url, context));`,
    "register.mjs": `import { register } from "node:module"; register("./hooks.mjs", import.meta.url);`,
  });
  const env = { NODE_OPTIONS: `--import ${path("register.mjs")}` };
  await startAgent(nowhere(), caller("web", {}), ["--envoy", "false"], env).logged("Envoy has exited");
  const loaded = readFileSync(path("loaded"), "utf8");
  const found = (pattern: RegExp) => [...new Set(loaded.match(pattern))].toSorted();
  expect(found(/(?<=node_modules\/)[^/]+/g)).toEqual(["commander", "js-yaml", "re2js"]);
  // Of these, only the few lines that check flags and files are used.
  expect(found(/(?<=\/dist\/)(?!agent|cli|envoy|model|util|vendor)[\w-]+\/.+/g)).toEqual([
    "api/limits.js",
    "identity/certificates.js",
    "identity/der.js",
    "identity/path.js",
    "xds/access/loopback.js",
  ]);
  expect(found(/generated|protobufjs|hono/g)).toEqual([]);
});

describeWithEnvoy("the agent", () => {
  test("joins the endpoints, outlives its Envoy, and on Ctrl-C leaves them before it drains", async () => {
    const [app, database] = [await httpBackend("orders"), await httpBackend("database")];
    const [toOrders, inbound, toDatabase] = [nextPort(), nextPort(), nextPort()];
    const { xds } = await servingPlane(
      caller("web", { [toOrders]: "orders" }),
      endpoint("database", "database", "http", database.port),
    );
    const web = startAgent(xds, undefined, ["--proxy", "default.web", "--sotw"]);
    await web.ready();
    const instance = endpoint("orders-1", "orders", "http", inbound, { servicePort: app.port, serviceAddress: HOST });
    Object.assign(instance.networking, caller("orders-1", { [toDatabase]: "database" }).networking);
    const orders = startAgent(xds, instance, ["--drain-time", "600"]);
    await orders.ready();
    expect(await endpointPorts(web, "orders")).toEqual([inbound]);
    await until(async () => (await get(toOrders)).body === "orders");
    expect(statSync(orders.workdir()).mode & 0o777).toBe(0o700);

    rmSync(join(orders.workdir(), "bootstrap.json"));
    process.kill(orders.envoyPids()[0], "SIGKILL");
    await until(() => orders.envoyPids().length === 2);
    await orders.ready();
    await until(async () => (await get(toOrders)).body === "orders");
    const states = () => orders.entries("state has changed").map(({ state }) => state);
    await until(() => expect(states().slice(-3)).toEqual(["ready", "starting", "ready"]));

    process.kill(-orders.child.pid!, "SIGINT");
    await orders.logged("draining");
    expect(await endpointPorts(web, "orders")).toEqual([]);
    expect(await orders.readiness()).toBe("503 TERMINATING");
    const keepAlive = { headers: { connection: "keep-alive" } };
    expect(await get(inbound, "/", keepAlive)).toMatchObject({ body: "orders", headers: { connection: "close" } });
    expect((await get(toDatabase)).body).toBe("database");

    orders.child.kill("SIGTERM");
    expect(await orders.exited).toEqual([0, null]);
    expect(orders.envoyPids().filter(isRunning)).toEqual([]);
    expect(existsSync(orders.workdir())).toBe(false);
    expect(web.log() + orders.log()).not.toMatch(/rejected|deprecated/i);
  });

  test("logs why its Dataplane is refused, and when it is killed, takes its Envoy and its folder along", async () => {
    const { xds } = await servingPlane();
    const agent = startAgent(xds, endpoint("orders-1", "orders", "http", 70_000));
    const { level, msg } = await agent.logged("refused the proxy");
    expect(level).toBe("error");
    expect(msg).toMatch(/networking\.inbound\[0\]\.port: 70000 .*; \w+ \w+/);
    expect(await agent.readiness()).toMatch(/^503 /);

    expect(agent.envoyPids().filter(isRunning)).toHaveLength(1);
    process.kill(-agent.child.pid!, "SIGKILL");
    await until(() => !agent.envoyPids().some(isRunning) && !existsSync(agent.workdir()));
  });
});
