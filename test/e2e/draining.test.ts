// Which edits leave open connections alone, through real Envoy.
import http from "node:http";
import { expect, onTestFinished, test, vi } from "vitest";
import { addHttpFilter, definePolicy, typed, z } from "../../pkg/policy/index.ts";
import { Session } from "../../pkg/xds/session/session.ts";
import { logFile, otlpCollector } from "../support/collectors.ts";
import { describeWithEnvoy, MODES, startEnvoy } from "../support/envoy.ts";
import { folderWith } from "../support/folder.ts";
import { get, httpBackend, nextPort, tcpBackend, tcpConnection, tcpSay } from "../support/network.ts";
import { startMesh, startPlane } from "../support/plane.ts";
import { caller, endpoint, policy, service, tcpRoute, toPolicy } from "../support/resources.ts";
import { mtlsMesh, permission } from "../support/tls.ts";
import { until } from "../support/wait.ts";
import { steadyLoad, tcpCall } from "../xds/envoy/load.ts";

type Envoy = Awaited<ReturnType<typeof startEnvoy>>;

const inbound = (kind: string, conf: object) => policy(kind, "in", { rules: [{ default: conf }] });
const listenerUpdates = (envoy: Envoy) => envoy.stats("^listener_manager.listener_(added|modified|removed)$");
const settled = (envoy: Envoy) =>
  until(async () => (await envoy.stat("^listener_manager.total_.*_(warming|draining)$")) === 0);
const isRefused = (port: number) =>
  tcpSay(port).then(
    () => false,
    () => true,
  );

/** Its filter is a Lua script, which only Envoy can check. */
const gate = (guardsTraffic: boolean) =>
  definePolicy({
    kind: "Gate",
    guardsTraffic,
    conf: z.object({ script: z.string() }),
    inbound: {
      listener(listener, { conf, discoverFilter }) {
        const defaultSourceCode = { inlineString: conf.script };
        const typedConfig = typed("envoy.extensions.filters.http.lua.v3.Lua", { defaultSourceCode });
        addHttpFilter(listener, { name: "gate", typedConfig });
        discoverFilter("gate");
      },
    },
  });
const OPEN = inbound("Gate", { script: "function envoy_on_request() end" });
const SHUT = inbound("Gate", { script: 'function envoy_on_request(r) r:respond({ [":status"] = "401" }, "") end' });
const BROKEN = inbound("Gate", { script: "not lua" });

const flags = definePolicy({
  kind: "Flags",
  conf: z.object({ percent: z.int() }),
  proxy: { resources: ({ conf }) => ({ runtime: { "fault.http.abort.abort_percent": conf.percent } }) },
});
const aborting = (percent: number) => policy("Flags", "flags", { default: { percent } });

describeWithEnvoy.for(MODES)("edits and open connections (%s)", (mode) => {
  test("a TCP outbound's route, log, retries, hash and timeout change under an open connection", async () => {
    const [blue, green, port, log] = [await tcpBackend("blue"), await tcpBackend("green"), nextPort(), logFile()];
    const openTelemetry = { endpoint: (await otlpCollector()).endpoint };
    const logging = (plain: string) => {
      const backends = [log.backend({ type: "Plain", plain }), { type: "OpenTelemetry", openTelemetry }];
      return toPolicy("MeshAccessLog", "log", { backends });
    };
    const { proxy, apply } = await startMesh(mode, [
      endpoint("db-1", "db", "tcp", nextPort()),
      endpoint("blue-1", "blue", "tcp", blue.port),
      endpoint("green-1", "green", "tcp", green.port),
      caller("web", { [port]: "db" }),
      tcpRoute("move", "db", [service("blue")]),
      logging("first"),
    ]);
    const envoy = await proxy("web");
    const [held, before, load] = [await tcpConnection(port), await listenerUpdates(envoy), steadyLoad(tcpCall(port))];
    expect(await held.say("1")).toBe("blue:1");

    await apply(tcpRoute("move", "db", [service("green")]));
    await until(async () => load.answers["green:hi"] && !(await envoy.admin("/clusters")).includes("blue::"));
    await apply(logging("second"));
    await until(() => log.lines().includes("second"));
    await apply(toPolicy("MeshRetry", "retry", { tcp: { maxConnectAttempt: 2 } }));
    const hashPolicies = [{ type: "Connection", connection: { sourceIP: true } }];
    await apply(toPolicy("MeshLoadBalancingStrategy", "hash", { hashPolicies, loadBalancer: { type: "Maglev" } }));
    expect(await envoy.admin("/config_dump?resource=ecds_filters")).toMatch(/attempts": 2,[^]*"source_ip"/);
    await load.stop();
    expect(load.failures).toEqual([]);
    await apply(toPolicy("MeshTimeout", "idle", { idleTimeout: "100ms" }));
    await until(async () => {
      await tcpConnection(port);
      return (await envoy.stat("^tcp.*idle_timeout$")) > 0;
    });

    expect([await held.say("2"), await listenerUpdates(envoy)]).toEqual(["blue:2", before]);
    // Its end frees the first configuration, on a worker thread.
    const logged = () => log.lines().filter((line) => line === "first").length;
    const earlier = logged();
    held.socket.end();
    await until(() => logged() > earlier);
    await envoy.expectNoNacks();
  });

  test("an inbound's connection rate changes under an open connection, which a new deny still ends", async () => {
    const [db, port, out] = [await tcpBackend("db"), nextPort(), nextPort()];
    const rate = (num: number) =>
      inbound("MeshRateLimit", { local: { tcp: { connectionRate: { num, interval: "1h" } } } });
    const web = endpoint("web", "web", "tcp", nextPort());
    const { proxy, apply, plane } = await startMesh(mode, [
      mtlsMesh({ mode: "PERMISSIVE" }),
      permission("all", [{ kind: "Mesh" }, "Allow"]),
      endpoint("db-1", "db", "tcp", port, { servicePort: db.port }),
      { ...web, networking: { ...web.networking, ...caller("web", { [out]: "db" }).networking } },
      inbound("MeshTimeout", { idleTimeout: "10m" }),
      rate(1000),
    ]);
    const [server, client] = await Promise.all([proxy("db-1"), proxy("web")]);
    await until(() => plane.mesh().tls("db")?.ready);
    await plane.acknowledged(plane.revision);
    await until(async () => (await tcpSay(out)) && (await server.stat("^listener.*ssl.handshake$")) > 0);
    const held = await tcpConnection(out);
    await held.say("1");
    // The chain of the held connection now belongs to a listener that was updated in place.
    await apply(mtlsMesh());
    await settled(server);
    const before = await listenerUpdates(server);

    await apply(rate(1), inbound("MeshTimeout", { idleTimeout: "20m" }));
    await until(() => isRefused(out));
    expect(await server.stat("tcp_rate_limit.rate_limited$")).toBeGreaterThan(0);
    await apply(rate(1000));
    await until(() => tcpSay(out));
    expect([await held.say("2"), await listenerUpdates(server)]).toEqual(["db:2", before]);

    await apply(permission("all", [{ kind: "Mesh" }, "Deny"]));
    await until(() => held.socket.destroyed);
    expect(await isRefused(out)).toBe(true);
    for (const envoy of [server, client]) await envoy.expectNoNacks();
  });

  test("a TCP log file that cannot be opened is left out and reported", async () => {
    const [db, port, { path }] = [await tcpBackend("db"), nextPort(), folderWith()];
    const { plane, xds } = await startPlane([
      endpoint("db-1", "db", "tcp", db.port),
      caller("web", { [port]: "db" }),
      toPolicy("MeshAccessLog", "log", { backends: [{ type: "File", file: { path: path("absent/calls") } }] }),
    ]);
    await startEnvoy({ id: "default.web", xds, mode });
    await until(() => tcpSay(port));
    await until(() => expect(JSON.stringify(plane.diagnostics())).toMatch(/could not open/));
    await until(() => plane.diagnostics().every(({ code }) => code !== "nack"));
  });

  test("a guard's HTTP filter changes on an open connection, and lets nothing past while Envoy rejects it", async () => {
    const [app, port] = [await httpBackend("app"), nextPort()];
    const mesh = [endpoint("app-1", "app", "http", port, { servicePort: app.port }), BROKEN];
    const { plane, xds, apply } = await startPlane(mesh, { plugins: [gate(true)] });
    const envoy = await startEnvoy({ id: "default.app-1", xds, mode });
    const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
    onTestFinished(() => agent.destroy());
    const answers = (status: number) => until(async () => (await get(port, "/", { agent })).status === status);
    await answers(403);
    expect(app.requests).toEqual([]);
    const counts = async () => [
      await listenerUpdates(envoy),
      await envoy.stat("^listener.[0-9].*_[0-9]+.downstream_cx_total$"),
    ];
    const before = await counts();
    expect(before[1]).toBeGreaterThan(0);

    for (const [edit, status] of [
      [OPEN, 200],
      [SHUT, 401],
      [OPEN, 200],
    ] as const) {
      await apply(edit);
      await answers(status);
    }
    const { revision } = await plane.apply([BROKEN]);
    await expect(plane.acknowledged(revision)).rejects.toMatchObject({
      sources: expect.arrayContaining(["Gate/default/in"]),
    });
    await answers(403);
    await apply(OPEN);
    await answers(200);
    expect(await counts()).toEqual(before);
  });

  test("a filter that has never had a good configuration lets nothing past, though it is no guard", async () => {
    const [app, port] = [await httpBackend("app"), nextPort()];
    const mesh = [endpoint("app-1", "app", "http", port, { servicePort: app.port }), BROKEN];
    const { xds } = await startPlane(mesh, { plugins: [gate(false)] });
    await startEnvoy({ id: "default.app-1", xds, mode });
    expect([(await get(port)).status, app.requests]).toEqual([500, []]);
  });

  test("Envoy starts although the server never answers for its runtime layer", async () => {
    // oxlint-disable-next-line typescript/unbound-method -- It is called with the session below.
    const { receive } = Session.prototype;
    const deaf = vi.spyOn(Session.prototype, "receive").mockImplementation(function (this: Session, type, request) {
      return type === "runtimes" ? { acked: false, resubscribed: false } : receive.call(this, type, request);
    });
    onTestFinished(() => deaf.mockRestore());
    const [db, port] = [await tcpBackend("db"), nextPort()];
    const { proxy } = await startMesh(mode, [endpoint("db-1", "db", "tcp", port, { servicePort: db.port })]);
    const envoy = await proxy("db-1");
    expect([await tcpSay(port), await envoy.stat("^runtime.*init_fetch_timeout$|^init_fetch_timeout$")]).toEqual([
      "db:hi",
      1,
    ]);
  });

  test("runtime values come, change and go, and a bootstrap without the layer still works and is reported", async () => {
    const [app, ports] = [await httpBackend("app"), [nextPort(), nextPort()]];
    const { proxy, apply, remove, plane } = await startMesh(
      mode,
      [
        ...ports.map((port, index) => endpoint(`app-${index}`, "app", "http", port, { servicePort: app.port })),
        inbound("MeshFaultInjection", { http: [{ abort: { httpStatus: 418, percentage: 0 } }] }),
        aborting(1_000_000),
      ],
      { plugins: [flags] },
    );
    const editBootstrap = ({ layeredRuntime }) => void layeredRuntime.layers.pop();
    const [envoy] = await Promise.all([proxy("app-0"), proxy("app-1", { editBootstrap })]);
    const statuses = () => Promise.all(ports.map(async (port) => (await get(port)).status));
    const before = await listenerUpdates(envoy);
    expect(await statuses()).toEqual([418, 200]);
    expect(plane.diagnostics()).toMatchObject([
      {
        severity: "warning",
        resource: "Dataplane/default/app-1",
        message: expect.stringContaining("meshloom bootstrap"),
      },
    ]);

    await apply(aborting(0));
    await until(async () => expect(await statuses()).toEqual([200, 200]));
    await apply(aborting(1_000_000));
    await until(async () => expect(await statuses()).toEqual([418, 200]));
    await remove({ type: "Flags", name: "flags" });
    await until(async () => expect(await statuses()).toEqual([200, 200]));
    expect([plane.diagnostics(), await listenerUpdates(envoy)]).toEqual([[], before]);
    await envoy.expectNoNacks();
  });
});
