import { once } from "node:events";
import http from "node:http";
import http2 from "node:http2";
import * as grpc from "@grpc/grpc-js";
import { expect, onTestFinished, test } from "vitest";
import { describeWithEnvoy, MODES } from "../support/envoy.ts";
import {
  get,
  grpcBackend,
  grpcClient,
  HOST,
  httpBackend,
  nextPort,
  tally,
  tcpBackend,
  tcpConnection,
  tcpSay,
} from "../support/network.ts";
import { startMesh } from "../support/plane.ts";
import {
  caller,
  endpoint,
  httpRoute,
  NO_RETRIES,
  policy,
  prefixRule,
  service,
  tcpRoute,
  toPolicy,
} from "../support/resources.ts";
import { until } from "../support/wait.ts";

const never = () => {};

describeWithEnvoy.for(MODES)("traffic through Envoy (%s)", (mode) => {
  test("http, http2, grpc, tcp and WebSockets cross two sidecars", async () => {
    const [web, rpc, db] = [await httpBackend("web"), await grpcBackend("rpc"), await tcpBackend("db")];
    web.server.on("upgrade", (_, socket) => {
      socket.write("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
      socket.pipe(socket);
    });
    const h2 = {
      port: nextPort(),
      server: http2.createServer((request, response) => response.end(`HTTP/${request.httpVersion}`)),
    };
    await once(h2.server.listen(h2.port, HOST), "listening");
    onTestFinished(() => void h2.server.close());
    const ports = { http: web.port, http2: h2.port, grpc: rpc.port, tcp: db.port };
    const inbound = Object.entries(ports).map(([protocol, servicePort]) => ({
      name: protocol,
      port: nextPort(),
      servicePort,
    }));
    const out = { http: nextPort(), http2: nextPort(), grpc: nextPort(), tcp: nextPort() };
    // The 3.0 dialect: the inbounds state no protocol, and take the one that their service declares.
    const { proxy } = await startMesh(mode, [
      { type: "Dataplane", name: "server", labels: { app: "server" }, networking: { address: HOST, inbound } },
      {
        type: "MeshService",
        name: "all",
        spec: {
          selector: { dataplaneLabels: { matchLabels: { app: "server" } } },
          ports: inbound.map(({ name }, index) => ({ port: 80 + index, targetPort: name, appProtocol: name })),
        },
      },
      caller(
        "client",
        Object.fromEntries(
          Object.values(out).map((port, index) => [port, { backendRef: service("all", { port: 80 + index }) }]),
        ),
      ),
    ]);
    const [server] = await Promise.all([proxy("server"), proxy("client")]);

    expect(await get(out.http)).toMatchObject({ status: 200, body: "web" });
    expect(await get(out.http2)).toMatchObject({ status: 200, body: "HTTP/2.0" });
    expect(await grpcClient(`${HOST}:${out.grpc}`)()).toBe("rpc");
    expect(await tcpSay(out.tcp)).toBe("db:hi");
    const upgrade = http
      .request({ host: HOST, port: out.http, headers: { connection: "Upgrade", upgrade: "websocket" } })
      .end();
    const [, socket] = await once(upgrade, "upgrade");
    socket.write("frame");
    expect(String(await once(socket, "data"))).toBe("frame");
    socket.destroy();
    expect(await server.stat("^http.self_inbound_dp_.*downstream_rq_total$")).toBe(4);
    expect(await server.stat("^tcp.self_inbound_dp_tcp.downstream_cx_total$")).toBe(1);
  });

  test("a timeout gives 504: for a service, for one route, and on the inbound side", async () => {
    const slow = await httpBackend(
      "slow",
      (request, response) => request.url?.endsWith("/hang") || setTimeout(() => response.end(), 400),
    );
    const [out, inbound] = [nextPort(), nextPort()];
    const { proxy, apply, remove } = await startMesh(mode, [
      NO_RETRIES,
      endpoint("slow-1", "slow", "http", inbound, { servicePort: slow.port }),
      caller("web", { [out]: "slow" }),
    ]);
    await Promise.all([proxy("web"), proxy("slow-1")]);
    const quick = { http: { requestTimeout: "0.2s" } };

    const forService = toPolicy("MeshTimeout", "quick", quick, "slow");
    await apply(forService);
    expect((await get(out, "/hang")).status).toBe(504);
    await remove(forService);

    await apply(
      httpRoute("api", "slow", [prefixRule("/api", {})]),
      toPolicy("MeshTimeout", "api", quick, { kind: "MeshHTTPRoute", name: "api" }),
    );
    expect((await get(out, "/api/hang")).status).toBe(504);
    expect((await get(out, "/other")).status).toBe(200);

    await apply(
      policy("MeshTimeout", "in", { targetRef: { kind: "Dataplane", name: "slow-1" }, rules: [{ default: quick }] }),
    );
    expect((await get(inbound, "/hang")).status).toBe(504);
  });

  test("an idle TCP connection is closed", async () => {
    const [db, out] = [await tcpBackend("db"), nextPort()];
    const { proxy } = await startMesh(mode, [
      endpoint("db-1", "db", undefined, db.port),
      caller("web", { [out]: "db" }),
      toPolicy("MeshTimeout", "idle", { idleTimeout: "500ms" }),
    ]);
    const web = await proxy("web");
    const { socket } = await tcpConnection(out);
    await once(socket.resume(), "close");
    expect(await web.stat("^tcp.db.idle_timeout$")).toBe(1);
  });

  test("a retry hides a 503, a gRPC UNAVAILABLE and a refused connection", async () => {
    let [calls, rpcs] = [0, 0];
    const flaky = await httpBackend("flaky", (request, response) =>
      response.writeHead(calls++ % 2 === 0 ? Number(request.url?.slice(1)) : 200).end(),
    );
    const rpc = await grpcBackend("rpc", (_, respond) =>
      rpcs++ % 2 === 0 ? respond({ code: grpc.status.UNAVAILABLE }) : respond(null, "ok"),
    );
    const db = await tcpBackend("db");
    const [out, grpcOut, tcpOut] = [nextPort(), nextPort(), nextPort()];
    const { proxy, apply } = await startMesh(mode, [
      NO_RETRIES,
      endpoint("flaky-1", "flaky", "http", flaky.port),
      endpoint("rpc-1", "rpc", "grpc", rpc.port),
      endpoint("db-1", "db", "kafka", db.port),
      endpoint("db-down", "db", "kafka", nextPort()),
      caller("web", { [out]: "flaky", [grpcOut]: "rpc", [tcpOut]: "db" }),
    ]);
    await proxy("web");
    const say = grpcClient(`${HOST}:${grpcOut}`);
    const results = async () => [
      await tally(4, async () => (await get(out, "/503")).status),
      await tally(4, () => say().catch(() => "failed")),
      await tally(4, () => tcpSay(tcpOut).catch(() => "failed")),
    ];
    expect(await results()).toEqual([
      { 200: 2, 503: 2 },
      { ok: 2, failed: 2 },
      { "db:hi": 2, failed: 2 },
    ]);

    await apply(
      toPolicy("MeshRetry", "all", { http: { numRetries: 1 }, grpc: { numRetries: 1 }, tcp: { maxConnectAttempt: 2 } }),
    );
    await until(async () => expect(await tally(4, () => tcpSay(tcpOut).catch(() => "failed"))).toEqual({ "db:hi": 4 }));
    expect(await results()).toEqual([{ 200: 4 }, { ok: 4 }, { "db:hi": 4 }]);

    await apply(toPolicy("MeshRetry", "all", { http: { numRetries: 1, retryOn: [418, "HttpMethodGet"] } }));
    expect((await get(out, "/418")).status).toBe(200);
    expect((await get(out, "/418", { method: "POST" })).status).toBe(418);
  });

  test("a retry avoids hosts by their tags, and obeys response headers", async () => {
    const again: http.RequestListener = (_, response) => response.writeHead(200, { "x-again": "yes" }).end("bad");
    const bads = [await httpBackend("bad", again), await httpBackend("bad", again)];
    const [good, out] = [await httpBackend("good"), nextPort()];
    const conf = {
      numRetries: 1,
      retriableResponseHeaders: [{ name: "x-again", type: "Present" }],
      hostSelection: [
        { predicate: "OmitHostsWithTags", tags: { tier: "bad" } },
        { predicate: "OmitPreviousHosts" },
        { predicate: "OmitPreviousPriorities" },
      ],
      hostSelectionMaxAttempts: 5,
      rateLimitedBackOff: { maxInterval: "1s", resetHeaders: [{ name: "retry-after", format: "Seconds" }] },
    };
    const { proxy } = await startMesh(mode, [
      ...bads.map(({ port }, index) => endpoint(`bad-${index}`, "api", "http", port, { tags: { tier: "bad" } })),
      endpoint("good", "api", "http", good.port),
      caller("web", { [out]: "api" }),
      toPolicy("MeshRetry", "all", { http: conf }),
    ]);
    await proxy("web");
    expect(await tally(9, async () => (await get(out)).body)).toEqual({ good: 9 });
    expect(bads.flatMap(({ requests }) => requests).length).toBeGreaterThan(0);
  });

  test("a health check ejects a host and takes it back, over HTTP, gRPC and TCP", async () => {
    let healthy = true;
    const steady = await httpBackend("steady");
    const shaky = await httpBackend("shaky", (request, response) =>
      response.writeHead(request.url === "/health" && !healthy ? 500 : 200).end("shaky"),
    );
    const rpcs = [await grpcBackend("serving"), await grpcBackend("no-health-service")];
    const same = (bytes: Buffer) => bytes;
    const check = {
      path: "/grpc.health.v1.Health/Check",
      requestStream: false,
      responseStream: false,
      requestSerialize: same,
      requestDeserialize: same,
      responseSerialize: same,
      responseDeserialize: same,
    };
    rpcs[0].server.addService({ check }, { check: (_, respond) => respond(null, Buffer.from([8, 1])) });
    const dbs = [await tcpBackend("up"), await tcpBackend("wrong")];
    const [out, grpcOut, tcpOut] = [nextPort(), nextPort(), nextPort()];
    const timing = {
      interval: "50ms",
      noTrafficInterval: "50ms",
      timeout: "1s",
      unhealthyThreshold: 1,
      healthyPanicThreshold: 0,
    };
    const { proxy } = await startMesh(mode, [
      NO_RETRIES,
      ...[steady, shaky].map(({ name, port }) => endpoint(name, "api", "http", port)),
      ...rpcs.map(({ name, port }) => endpoint(name, "rpc", "grpc", port)),
      ...dbs.map(({ name, port }) => endpoint(name, "db", undefined, port)),
      caller("web", { [out]: "api", [grpcOut]: "rpc", [tcpOut]: "db" }),
      toPolicy("MeshHealthCheck", "all", {
        ...timing,
        http: {
          path: "/health",
          expectedStatuses: [200],
          requestHeadersToAdd: { set: [{ name: "x-probe", value: "100%" }] },
        },
        grpc: {},
        tcp: { send: btoa("ping"), receive: [btoa("up:ping")] },
      }),
    ]);
    await proxy("web");
    const bodies = () => tally(4, async () => (await get(out)).body);
    await until(async () => expect(await bodies()).toEqual({ steady: 2, shaky: 2 }));
    healthy = false;
    await until(async () => expect(await bodies()).toEqual({ steady: 4 }));
    healthy = true;
    await until(async () => expect(await bodies()).toEqual({ steady: 2, shaky: 2 }));
    expect(shaky.requests.find(({ url }) => url === "/health")?.headers["x-probe"]).toBe("100%");
    const say = grpcClient(`${HOST}:${grpcOut}`);
    await until(async () => expect(await tally(4, say)).toEqual({ serving: 4 }));
    await until(async () => expect(await tally(4, () => tcpSay(tcpOut))).toEqual({ "up:hi": 4 }));
  });

  test("a 90/10 split and a header match route as written", async () => {
    const backends = [await httpBackend("v1"), await httpBackend("v2")];
    const out = nextPort();
    const version = (name: string, weight?: number) => ({
      kind: "MeshServiceSubset",
      name: "api",
      tags: { version: name },
      weight,
    });
    const { proxy } = await startMesh(mode, [
      ...backends.map(({ name, port }) => endpoint(name, "api", "http", port, { tags: { version: name } })),
      caller("web", { [out]: "api" }),
      httpRoute("canary", "api", [
        prefixRule("/", { backendRefs: [version("v1", 90), version("v2", 10)] }),
        { matches: [{ headers: [{ name: "X-Canary", value: "yes" }] }], default: { backendRefs: [version("v2")] } },
      ]),
    ]);
    await proxy("web");
    const agent = new http.Agent({ keepAlive: true });
    onTestFinished(() => agent.destroy());
    const split = await tally(1000, async () => (await get(out, "/", { agent })).body);
    // Five standard deviations either side of 100.
    expect(split.v2).toBeGreaterThan(52);
    expect(split.v2).toBeLessThan(148);
    expect(split.v1 + split.v2).toBe(1000);
    expect(await tally(20, async () => (await get(out, "/", { agent, headers: { "x-canary": "yes" } })).body)).toEqual({
      v2: 20,
    });
  });

  test("matches and filters do what they say", async () => {
    const echo = await httpBackend("echo", ({ url, headers }, response) =>
      response.setHeader("x-private", "1").end(JSON.stringify({ url, ...headers })),
    );
    const [other, mirror, out] = [await httpBackend("other"), await httpBackend("mirror"), nextPort()];
    const filter = (type: string, name: string, conf: object) => ({ filters: [{ type, [name]: conf }] });
    const rewrite = (replacePrefixMatch: string) =>
      filter("URLRewrite", "urlRewrite", { path: { type: "ReplacePrefixMatch", replacePrefixMatch } });
    const toOther = { backendRefs: [service("other")] };
    const { proxy } = await startMesh(mode, [
      NO_RETRIES,
      ...[echo, other, mirror].map(({ name, port }) => endpoint(name, name, "http", port)),
      caller("web", { [out]: "echo" }),
      httpRoute("all", "echo", [
        prefixRule("/old", rewrite("/new")),
        prefixRule("/strip", rewrite("/")),
        prefixRule(
          "/full",
          filter("URLRewrite", "urlRewrite", {
            hostname: "inner.test",
            path: { type: "ReplaceFullPath", replaceFullPath: "/fixed" },
          }),
        ),
        prefixRule(
          "/moved",
          filter("RequestRedirect", "requestRedirect", {
            scheme: "https",
            hostname: "there.test",
            port: 8443,
            statusCode: 301,
            path: { type: "ReplacePrefixMatch", replacePrefixMatch: "/here" },
          }),
        ),
        prefixRule(
          "/ask",
          filter("RequestHeaderModifier", "requestHeaderModifier", {
            set: [{ name: "a", value: "%REQ(b)%" }],
            add: [{ name: "b", value: 2 }],
            remove: ["c"],
          }),
        ),
        prefixRule(
          "/answer",
          filter("ResponseHeaderModifier", "responseHeaderModifier", {
            set: [{ name: "x-by", value: "mesh" }],
            remove: ["x-private"],
          }),
        ),
        prefixRule("/copy", filter("RequestMirror", "requestMirror", { backendRef: service("mirror") })),
        prefixRule("/gone", { backendRefs: [service("nowhere")] }),
        prefixRule("/half", { backendRefs: [service("nowhere"), service("other")] }),
        prefixRule("/off", { backendRefs: [service("other", { weight: 0 })] }),
        {
          matches: [
            {
              path: {
                type: "RegularExpression",
                value: "/id/[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}|/n/\\d+",
              },
            },
          ],
          default: toOther,
        },
        {
          matches: [
            { method: "DELETE" },
            { queryParams: [{ type: "Exact", name: "q", value: 1 }] },
            { path: { type: "Exact", value: "/old/exact" } },
          ],
          default: toOther,
        },
      ]),
    ]);
    await proxy("web");
    const seen = async (path: string, headers = {}) => JSON.parse((await get(out, path, { headers })).body);
    for (const [path, url] of Object.entries({
      "/old": "/new",
      "/old/x?y": "/new/x?y",
      "/older": "/older",
      "/strip": "/",
      "/strip/x": "/x",
      "/full/x?y": "/fixed?y",
    })) {
      expect(await seen(path)).toMatchObject({ url });
    }
    expect(await seen("/full")).toMatchObject({ host: "inner.test" });
    expect(await get(out, "/moved/x")).toMatchObject({
      status: 301,
      headers: { location: "https://there.test:8443/here/x" },
    });
    const asked = await seen("/ask", { a: "0", b: "1", c: "1" });
    expect([asked.a, asked.b, asked.c]).toEqual(["%REQ(b)%", "1, 2", undefined]);
    const { headers } = await get(out, "/answer");
    expect([headers["x-by"], headers["x-private"]]).toEqual(["mesh", undefined]);
    await get(out, "/copy");
    await until(() => mirror.requests.length === 1);
    expect([(await get(out, "/gone")).status, (await get(out, "/off")).status]).toEqual([500, 503]);
    expect(Object.keys(await tally(40, async () => (await get(out, "/half")).status))).toEqual(["200", "500"]);
    for (const answer of [
      get(out, "/n/12"),
      get(out, "/", { method: "DELETE" }),
      get(out, "/?q=1"),
      get(out, "/old/exact"),
    ])
      expect((await answer).body).toBe("other");
  });

  test("a TCP route splits connections, and closes the share of a backend that does not exist", async () => {
    const [blue, green, out] = [await tcpBackend("blue"), await tcpBackend("green"), nextPort()];
    const { proxy, apply } = await startMesh(mode, [
      NO_RETRIES,
      ...[blue, green].map(({ name, port }) => endpoint(name, name, "tcp", port)),
      caller("web", { [out]: "blue" }),
      tcpRoute("split", "blue", [service("blue"), service("green")]),
    ]);
    await proxy("web");
    const answers = async () => Object.keys(await tally(40, () => tcpSay(out).catch(() => "closed"))).toSorted();
    expect(await answers()).toEqual(["blue:hi", "green:hi"]);
    await apply(tcpRoute("split", "blue", [service("nowhere"), service("green")]));
    await until(async () => expect(await answers()).toEqual(["closed", "green:hi"]));
  });

  test("external services are reached by IP and by DNS", async () => {
    const byIp = await httpBackend("by-ip");
    const byName = http.createServer((request, response) => response.end(request.headers.host));
    await once(byName.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => void byName.close());
    const { port } = byName.address() as { port: number };
    const [first, second, third] = [nextPort(), nextPort(), nextPort()];
    const external = (name: string, endpoints: object[]) => ({
      type: "MeshExternalService",
      name,
      spec: { match: { port: 80, protocol: "http" }, endpoints },
    });
    const { proxy } = await startMesh(mode, [
      external("ip", [
        { address: HOST, port: nextPort(), priority: 7 },
        { address: HOST, port: byIp.port, priority: 2 },
      ]),
      external("dns", [{ address: "localhost", port }]),
      {
        type: "ExternalService",
        name: "old",
        tags: { "kuma.io/service": "old", "kuma.io/protocol": "http" },
        networking: { address: `localhost:${port}` },
      },
      NO_RETRIES,
      caller("web", {
        [first]: { backendRef: { kind: "MeshExternalService", name: "ip" } },
        [second]: { backendRef: { kind: "MeshExternalService", name: "dns", port: 80 } },
        [third]: "old",
      }),
    ]);
    await proxy("web");
    expect(await tally(4, async () => (await get(first)).body)).toEqual({ "by-ip": 4 });
    for (const out of [second, third]) expect(await get(out)).toMatchObject({ status: 200, body: "localhost" });
  });

  test("a service keeps its protocol and HTTP policies as a route's backend, unready, filtered out, or new with its caller", async () => {
    const rpc = await grpcBackend("behind-the-route");
    const slow = await httpBackend("slow", never);
    const [front, unready, filtered, fresh] = [nextPort(), nextPort(), nextPort(), nextPort()];
    const stamp = {
      filters: [
        { type: "ResponseHeaderModifier", responseHeaderModifier: { set: [{ name: "x-routed", value: "yes" }] } },
      ],
    };
    const outbounds = {
      [front]: "front",
      [unready]: "unready",
      [filtered]: { tags: { "kuma.io/service": "filtered", version: "none" } },
    };
    const { proxy, apply } = await startMesh(mode, [
      NO_RETRIES,
      endpoint("front-1", "front", "grpc", nextPort()),
      endpoint("hidden-1", "hidden", "grpc", rpc.port),
      endpoint("unready-1", "unready", "http", nextPort(), { state: "NotReady" }),
      endpoint("filtered-1", "filtered", "http", nextPort(), { tags: { version: "v1" } }),
      caller("web", outbounds),
      httpRoute("front", "front", [prefixRule("/", { backendRefs: [service("hidden")] })]),
      ...["unready", "filtered"].map((name) => httpRoute(name, name, [prefixRule("/", stamp)])),
      toPolicy("MeshTimeout", "hidden", { http: { maxStreamDuration: "77s" } }, "hidden"),
      toPolicy("MeshTimeout", "fresh", { http: { requestTimeout: "200ms" } }, "fresh"),
    ]);
    const web = await proxy("web");

    // A gRPC server answers only HTTP/2, so the backend's cluster must know its protocol.
    expect(await grpcClient(`${HOST}:${front}`)()).toBe("behind-the-route");
    expect(await web.admin("/config_dump?resource=dynamic_active_clusters&name_regex=hidden")).toContain(
      '"max_stream_duration": "77s"',
    );
    for (const out of [unready, filtered])
      expect(await get(out)).toMatchObject({ status: 503, headers: { "x-routed": "yes" } });

    await apply(caller("web", { ...outbounds, [fresh]: "fresh" }), endpoint("fresh-1", "fresh", "http", slow.port));
    expect((await get(fresh)).status).toBe(504);
    expect(await web.stat("^listener_manager.listener_modified$")).toBe(0);
  });
});
