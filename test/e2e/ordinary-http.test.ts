// HTTP that works without a mesh must work through its sidecars.
import { once } from "node:events";
import http from "node:http";
import { text } from "node:stream/consumers";
import * as grpc from "@grpc/grpc-js";
import { expect, test } from "vitest";
import { describeWithEnvoy } from "../support/envoy.ts";
import { get, grpcBackend, grpcClient, HOST, httpBackend, nextPort, tcpConnection } from "../support/network.ts";
import { startMesh } from "../support/plane.ts";
import { caller, endpoint, httpRoute, policy, prefixRule } from "../support/resources.ts";

const MANY_HEADERS = Object.fromEntries(Array.from({ length: 150 }, (_, index) => [`x-item-${index}`, "1"]));

/** Answers with what it was asked, and accepts the upgrades to WebSocket and to `chess/2`. */
async function mirror() {
  const answer = async (request: http.IncomingMessage, response: http.ServerResponse) => {
    const body = await text(request);
    if (request.url === "/hinted") response.writeEarlyHints({ link: "</site.css>; rel=preload" });
    response.writeHead(200, { server: "mirror/1", ...(request.url === "/crowded" && MANY_HEADERS) });
    response.write(JSON.stringify({ path: request.url, headers: request.headers, body, trailers: request.trailers }));
    response.addTrailers({ "x-digest": "abc" });
    response.end();
  };
  const app = await httpBackend("mirror", (request, response) => void answer(request, response));
  app.server.on("checkContinue", (_, response) => response.writeHead(413).end());
  app.server.on("upgrade", ({ headers: { upgrade } }, socket) => {
    socket.write(`HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: ${upgrade}\r\n\r\n`);
    socket.pipe(socket);
  });
  return app;
}

const request = (port: number, options: http.RequestOptions) =>
  http.request({ host: HOST, port, agent: false, ...options });

const seenBy = async (...call: Parameters<typeof get>) => JSON.parse((await get(...call)).body);

const offer = (upgrade: string) => ({ headers: { connection: "Upgrade", upgrade } });

async function echoAfterUpgrade(port: number, protocol: string) {
  const asked = request(port, offer(protocol)).end();
  asked.on("response", ({ statusCode }) => asked.destroy(new Error(`${protocol} was answered with ${statusCode}`)));
  const [, socket] = await once(asked, "upgrade");
  socket.write("frame");
  return String(await once(socket, "data").finally(() => socket.destroy()));
}

async function rawAnswer(port: number, written: string) {
  const { socket } = await tcpConnection(port);
  socket.write(written);
  return text(socket);
}

async function expectOrdinaryHttp(port: number) {
  for (const protocol of ["TLS/1.3", "h2c", "h2c, SHTTP/1.3", "web", "websockets"]) {
    const { status, body } = await get(port, "/", offer(protocol));
    expect([status, body.includes("upgrade")], protocol).toEqual([200, false]);
  }
  for (const protocol of ["websocket", "WebSocket"]) expect(await echoAfterUpgrade(port, protocol)).toBe("frame");

  expect(await rawAnswer(port, "GET /old HTTP/1.0\r\nHost: shop\r\n\r\n")).toMatch(/^HTTP\/1.0 200 .*"host":"shop"/s);
  expect(await rawAnswer(port, "GET /old HTTP/1.0\r\n\r\n")).toContain(`"host":"${HOST}:${port}"`);

  const upload = request(port, { method: "POST", headers: { te: "trailers" } });
  upload.write("part");
  upload.addTrailers({ "x-checksum": "7" });
  const [response] = await once(upload.end(), "response");
  expect(JSON.parse(await text(response))).toMatchObject({ body: "part", trailers: { "x-checksum": "7" } });
  expect(response).toMatchObject({ headers: { server: "mirror/1" }, trailers: { "x-digest": "abc" } });

  const crowded = await get(port, "/crowded", { headers: MANY_HEADERS });
  expect([crowded.headers, JSON.parse(crowded.body).headers]).toMatchObject([MANY_HEADERS, MANY_HEADERS]);

  const asking = "PUT / HTTP/1.1\r\nHost: shop\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n";
  expect(await (await tcpConnection(port)).say(asking)).toMatch(/^HTTP\/1.1 413 /);
  expect(await rawAnswer(port, "GET /hinted HTTP/1.1\r\nHost: shop\r\nConnection: close\r\n\r\n")).toMatch(
    /^HTTP\/1.1 103 .*site\.css.*HTTP\/1.1 200 /s,
  );
  expect((await seenBy(port, "/a//b%2Fc?next=/../d")).path).toBe("/a//b%2Fc?next=/../d");
}

const patch = (name: string, modification: object) =>
  policy("MeshProxyPatch", name, { default: { appendModifications: [modification] } });

const CLOSE_STAFF_PAGES = patch("close-staff-pages", {
  httpFilter: {
    operation: "AddFirst",
    match: { origin: "inbound" },
    value: JSON.stringify({
      name: "staff-pages",
      typedConfig: {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBAC",
        rules: {
          action: "DENY",
          policies: {
            staff: { principals: [{ any: true }], permissions: [{ urlPath: { path: { exact: "/staff" } } }] },
          },
        },
      },
    }),
  },
});

const ALLOW_CHESS = patch("allow-chess", {
  networkFilter: {
    operation: "Patch",
    match: { name: "envoy.filters.network.http_connection_manager" },
    value: JSON.stringify({
      typedConfig: {
        "@type":
          "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
        upgradeConfigs: [{ upgradeType: "chess/2" }],
      },
    }),
  },
});

describeWithEnvoy("a sidecar", () => {
  test("passes on ordinary HTTP, and resolves a path before any rule reads it", async () => {
    const app = await mirror();
    const [inbound, viaSidecar, viaNone] = [nextPort(), nextPort(), nextPort()];
    const redirect = { type: "RequestRedirect", requestRedirect: { hostname: "login.example" } };
    const { proxy } = await startMesh("delta", [
      endpoint("shop-1", "shop", "http", inbound, { servicePort: app.port }),
      endpoint("stall-1", "stall", "http", app.port),
      caller("buyer", { [viaSidecar]: "shop", [viaNone]: "stall" }),
      httpRoute("sign-in", "shop", [prefixRule("/staff", { filters: [redirect] })]),
      CLOSE_STAFF_PAGES,
      ALLOW_CHESS,
    ]);
    // A bootstrap that is not ours keeps Envoy's limit on the size of a regular expression.
    await Promise.all([proxy("buyer"), proxy("shop-1", { editBootstrap: (own) => delete own.layeredRuntime })]);

    await Promise.all([viaSidecar, inbound, viaNone].map(expectOrdinaryHttp));

    for (const path of [
      "/staff",
      "/goods/../staff",
      "/./staff",
      "/goods/%2e%2E/staff",
      "/%73taff",
      "/goods\\..\\staff",
    ])
      expect([(await get(viaSidecar, path)).status, (await get(inbound, path)).status], path).toEqual([302, 403]);

    expect(await echoAfterUpgrade(viaSidecar, "chess/2")).toBe("frame");
    expect((await get(viaSidecar, "/", offer("chess/3"))).status).toBe(200);
  });

  test("tells its workload who is calling, and counts calls by service and gRPC status", async () => {
    const app = await mirror();
    const rpc = await grpcBackend("rpc", (_, respond) => respond({ code: grpc.status.NOT_FOUND }));
    const [inbound, rpcInbound, out, rpcOut] = [nextPort(), nextPort(), nextPort(), nextPort()];
    const server = endpoint("ledger-1", "ledger.v2", "http", inbound, { servicePort: app.port });
    server.networking.inbound.push(
      ...endpoint("", "lookup", "grpc", rpcInbound, { servicePort: rpc.port }).networking.inbound,
    );
    const { proxy } = await startMesh("sotw", [
      { type: "Mesh", name: "default", mtls: { enabledBackend: "ca", backends: [{ name: "ca", type: "builtin" }] } },
      policy("MeshTrafficPermission", "open", {
        from: [{ targetRef: { kind: "Mesh" }, default: { action: "Allow" } }],
      }),
      server,
      caller("auditor", { [out]: "ledger.v2", [rpcOut]: "lookup" }),
    ]);
    const proxies = await Promise.all([proxy("auditor"), proxy("ledger-1")]);

    const { headers } = await seenBy(out, "/", { headers: { "x-forwarded-client-cert": "URI=spiffe://default/boss" } });
    expect(headers["x-forwarded-client-cert"]).toContain("URI=spiffe://default/auditor");
    expect(headers["x-forwarded-client-cert"]).not.toContain("boss");
    await expectOrdinaryHttp(out);

    await expect(grpcClient(`${HOST}:${rpcOut}`)()).rejects.toMatchObject({ code: grpc.status.NOT_FOUND });
    for (const each of proxies) expect(await each.stat(String.raw`^cluster\..*\.grpc\.failure$`)).toBe(1);
    expect(await proxies[0].admin("/stats/prometheus")).toContain(
      'envoy_cluster_upstream_cx_http2_total{envoy_cluster_name="ledger_v2"} 1\n',
    );
  });
});
