import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import net from "node:net";
import { Server, ServerCredentials } from "@grpc/grpc-js";
import { expect, onTestFinished, test } from "vitest";
import { serveProbes } from "../../pkg/agent/probes/index.ts";
import type { Probes } from "../../pkg/model/probes.ts";
import { startAgent } from "../support/agent.ts";
import { ENVOY } from "../support/envoy.ts";
import { get, HOST, nextPort } from "../support/network.ts";
import { recordingLogger, startPlane } from "../support/plane.ts";
import { endpoint } from "../support/resources.ts";
import { testAuthority } from "../support/tls.ts";
import { until } from "../support/wait.ts";

async function listening(server: net.Server) {
  const port = nextPort();
  await once(server.listen(port, HOST), "listening");
  onTestFinished(() => void server.close());
  return port;
}

async function served(probes: Probes) {
  const [port, stopped, logger] = [nextPort(), new AbortController(), recordingLogger()];
  onTestFinished(() => stopped.abort());
  await serveProbes({ port, probes }, async () => true, { logger, signal: stopped.signal });
  const statuses = async () =>
    Object.fromEntries(
      await Promise.all(Object.keys(probes).map(async (path) => [path, (await get(port, path)).status])),
    );
  return { port, logs: logger.lines, statuses };
}

test("HTTP, HTTPS and TCP probes pass and fail as they would for the kubelet", async () => {
  const app: http.RequestListener = ({ url }, response) => {
    const { status = "200", location } = Object.fromEntries(new URL(url!, "http://app").searchParams);
    if (url === "/endless") response.write("private");
    else if (url !== "/hang") response.writeHead(Number(status), location ? { location } : {}).end("private");
  };
  const [port, closed] = [await listening(http.createServer(app)), nextPort()];
  const secure = await listening(https.createServer((await testAuthority()).issue(["spiffe://app"]), app));
  const at = (path: string) => ({ httpGet: { port, path }, timeoutSeconds: 30 });
  const redirect = (to: string) => at(`/?status=302&location=${encodeURIComponent(to)}`);
  const passing = {
    "/plain": at("?status=204"),
    "/tls": { httpGet: { port: secure, scheme: "HTTPS" }, timeoutSeconds: 30 },
    "/tcp": { tcpSocket: { port }, timeoutSeconds: 30 },
    "/endless": at("/endless"),
    "/moved": redirect("/"),
    "/away": redirect(`http://localhost:${closed}/`),
  };
  const failing = {
    "/error": at("/?status=400"),
    "/moved-to-error": redirect("/?status=500"),
    "/loop": redirect("#"),
    "/slow": { httpGet: { port, path: "/hang" }, timeoutSeconds: 0.1 },
    "/not-tls": { httpGet: { port, scheme: "HTTPS" } },
    "/closed": { tcpSocket: { port: closed } },
    "/bad-header": { httpGet: { port, httpHeaders: [{ name: "a", value: "\n" }] } },
  };
  const { statuses, logs } = await served({ ...passing, ...failing });
  const all = (probes: object, status: number) => Object.fromEntries(Object.keys(probes).map((path) => [path, status]));
  for (const _ of [1, 2]) expect(await statuses()).toEqual({ ...all(passing, 200), ...all(failing, 503) });
  expect(logs.filter((each) => JSON.stringify(each).includes("the app answered 400"))).toHaveLength(1);
});

test("a gRPC probe passes only for SERVING", async () => {
  const [server, port, long] = [new Server(), nextPort(), "a".repeat(200)];
  const same = (bytes: Buffer) => bytes;
  const check = ({ request }: any, answer: any) => {
    const status = { "": 1, [long]: 1, down: 2 }[request.subarray(request.length > 130 ? 3 : 2).toString()];
    if (request.includes("hang")) return;
    answer(status ? null : { code: 5 }, Buffer.from([8, status ?? 0]));
  };
  server.register("/grpc.health.v1.Health/Check", check, same, same, "unary");
  await new Promise((resolve) => server.bindAsync(`${HOST}:${port}`, ServerCredentials.createInsecure(), resolve));
  onTestFinished(() => server.forceShutdown());
  const of = (service?: string, timeoutSeconds = 30, at = port) => ({ grpc: { port: at, service }, timeoutSeconds });
  const { statuses } = await served({
    "/all": of(),
    "/long": of(long),
    "/down": of("down"),
    "/unknown": of("unknown"),
    "/hang": of("hang", 0.1),
    "/closed": of("", 30, nextPort()),
    "/http": of("", 1, await listening(http.createServer())),
  });
  expect(Object.values(await statuses())).toEqual([200, 200, 503, 503, 503, 503, 503]);
});

test("the port opens nothing but the declared probe, and gives nothing of the app's answer", async () => {
  const seen: http.IncomingMessage[] = [];
  let release = () => {};
  const app = await listening(
    http.createServer((request, response) => {
      seen.push(request);
      release = () => response.writeHead(202, { "set-cookie": "private" }).end("private");
    }),
  );
  const httpHeaders = [
    { name: "Host", value: "shop.example" },
    { name: "X-Probe", value: "1" },
  ];
  const { port } = await served({
    "/app/live": { httpGet: { port: app, path: "/health?deep", httpHeaders }, timeoutSeconds: 60 },
  });
  for (const path of [
    "/",
    `/${app}/admin`,
    `/tcp/${app}`,
    "/app/live/../admin",
    "/app/live?a",
    "/app/live/",
    "constructor",
  ])
    expect([404, 400]).toContain((await get(port, path)).status);
  for (const method of ["POST", "DELETE", "HEAD"]) expect((await get(port, "/app/live", { method })).status).toBe(404);
  expect(seen).toEqual([]);

  // Pipelined, so that all three are in hand before the app answers.
  const socket = net.connect(port, HOST).setEncoding("utf8");
  onTestFinished(() => void socket.destroy());
  let answers = "";
  socket.on("data", (text) => (answers += text));
  socket.write("GET /app/live HTTP/1.1\r\nHost: other\r\nX-Kuma-Probes-Host: other\r\nCookie: a\r\n\r\n".repeat(3));
  await until(() => seen.length > 0);
  release();
  await until(() => answers.match(/ 200 OK/g)?.length === 3);
  expect(answers).not.toContain("private");
  expect(seen.map(({ url, headers }) => ({ url, ...headers }))).toEqual([
    {
      url: "/health?deep",
      host: "shop.example",
      "x-probe": "1",
      "user-agent": "kube-probe/meshloom",
      accept: "*/*",
      connection: "close",
    },
  ]);
});

test.skipIf(ENVOY === "")("the agent answers for itself there, and --stop-within cuts its waiting short", async () => {
  const [port, mesh] = [nextPort(), await startPlane()];
  const flags = ["--probe-port", String(port), "--drain-time", "3600", "--stop-within", "0.2"];
  const agent = startAgent(mesh.xds, endpoint("web-1", "web", "http", nextPort()), flags);
  await until(async () => (await get(port, "/ready")).status === 503);
  await until(async () => (await get(port, "/ready")).status === 200);
  await mesh.plane.close();
  agent.child.kill("SIGTERM");
  expect(await agent.exited).toEqual([0, null]);
});
