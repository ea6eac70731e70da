import { once } from "node:events";
import type http from "node:http";
import http2 from "node:http2";
import { expect, onTestFinished, test } from "vitest";
import { describeWithEnvoy } from "../support/envoy.ts";
import { get, HOST, httpBackend, nextPort } from "../support/network.ts";
import { startMesh } from "../support/plane.ts";
import { startClient } from "../support/proxyless.ts";
import { caller, endpoint, httpRoute, policy, prefixRule, toPolicy } from "../support/resources.ts";

const MARK = "x-meshloom-undelivered";
const GRPC = { "content-type": "application/grpc", te: "trailers" };

/** The first part of a request's path says how it fails. */
function failAsAsked(request: http.IncomingMessage | http2.Http2ServerRequest, response: any): void {
  const [, how = ""] = request.url!.split("/");
  request.resume().on("end", () => {
    if (how === "reset") request.socket.destroy();
    else if (how === "relayed") response.writeHead(503, { [MARK]: "true" }).end();
    else if (how.startsWith("status-")) response.stream.respond({ ...GRPC, "grpc-status": how.slice(7) }, END);
    else if (how === "slow") setTimeout(() => response.end(), 300);
    else response.writeHead(Number(how)).end();
  });
}
const END = { endStream: true };

/** An HTTP/2 app. With `refuses`, it turns down each stream unread, as a server does while it shuts down. */
async function http2Backend({ refuses = false } = {}) {
  const [port, requests] = [nextPort(), [] as http2.Http2ServerRequest[]];
  const server = http2.createServer((request, response) => {
    requests.push(request);
    if (refuses) request.stream.close(http2.constants.NGHTTP2_REFUSED_STREAM);
    else failAsAsked(request, response);
  });
  await once(server.listen(port, HOST), "listening");
  onTestFinished(() => void server.close());
  return { port, requests };
}

/** Sends a request with a body, and gives the response's gRPC status if it has one, or else its HTTP status. */
async function send(port: number, method: string, path: string, headers: object = {}): Promise<number> {
  const session = http2.connect(`http://${HOST}:${port}`);
  const stream = session.request({ ":method": method, ":path": path, ...headers }, { endStream: false });
  const [response] = await once(stream.end(method === "GET" ? "" : "body"), "response");
  session.destroy();
  expect(response).not.toHaveProperty(MARK);
  return Number(response["grpc-status"] ?? response[":status"]);
}

/** One Dataplane with all the inbounds that `endpoint` made, so that one Envoy serves them. */
const sidecar = (name: string, endpoints: ReturnType<typeof endpoint>[]) => ({
  type: "Dataplane",
  name,
  networking: { address: HOST, inbound: endpoints.flatMap(({ networking }) => networking.inbound) },
});

const behind = (service: string, protocol: string, servicePort: number, port = nextPort()) =>
  endpoint("", service, protocol, port, { servicePort, name: `${service}-${port}` });

/** Starts a sidecar with the inbounds, and a caller. `ports` has the caller's port for each service. */
async function startPair(inbounds: ReturnType<typeof endpoint>[], resources: object[] = []) {
  const services = new Set(inbounds.map(({ networking }) => networking.inbound[0]!.tags["kuma.io/service"]));
  const ports = Object.fromEntries([...services].map((name) => [name, nextPort()]));
  const outbounds = Object.fromEntries(Object.entries(ports).map(([name, port]) => [port, name]));
  const mesh = await startMesh("delta", [sidecar("apps", inbounds), caller("web", outbounds), ...resources]);
  const [web, apps] = await Promise.all([mesh.proxy("web"), mesh.proxy("apps")]);
  return { ...mesh, web, apps, ports };
}

describeWithEnvoy("the default retries and timeouts", () => {
  test("repeat only what is idempotent or reached no app, until a MeshRetry says otherwise", async () => {
    const [h1, h2] = [await httpBackend("h1", failAsAsked), await http2Backend()];
    const refusing = await http2Backend({ refuses: true });
    const fullPort = nextPort();
    const protocols = ["http", "http2", "grpc"];
    const appOf = (protocol: string) => (protocol === "http" ? h1 : h2).port;
    const { ports, apply, web } = await startPair(
      [
        ...protocols.flatMap((protocol) => [
          behind(protocol, protocol, appOf(protocol)),
          behind(`patchy-${protocol}`, protocol, appOf(protocol)),
          behind(`patchy-${protocol}`, protocol, nextPort()),
        ]),
        behind("patchy-http2", "http2", refusing.port),
        behind("dead", "http", nextPort()),
        behind("full", "http", h1.port, fullPort),
      ],
      [
        ...protocols.map((protocol) => endpoint(`gone-${protocol}`, `patchy-${protocol}`, protocol, nextPort())),
        policy("MeshCircuitBreaker", "full", {
          targetRef: { kind: "Dataplane", name: "apps", sectionName: `full-${fullPort}` },
          rules: [{ default: { connectionLimits: { maxPendingRequests: 0 } } }],
        }),
        // The cases run at once, and by default only three retries may.
        toPolicy("MeshCircuitBreaker", "room", { connectionLimits: { maxRetries: 100 } }),
      ],
    );
    let calls = 0;
    /** The status, and how many copies of the request the apps got. */
    const outcome = async (service: string, method: string, how: string, headers = {}) => {
      const path = `/${how}/${calls++}`;
      const status = await send(ports[service]!, method, path, { ...(service.endsWith("grpc") && GRPC), ...headers });
      return [status, [...h1.requests, ...h2.requests].filter(({ url }) => url === path).length];
    };

    const failures = { 502: 502, 503: 503, 504: 504, relayed: 503 };
    const copies = { POST: 1, PATCH: 1, LOCK: 1, GET: 6, PUT: 6, DELETE: 6 };
    await Promise.all(
      ["http", "http2"].flatMap((service) =>
        Object.entries(copies).map(async ([method, count]) => {
          const results = await Promise.all(
            [...Object.keys(failures), "reset"].map((how) => outcome(service, method, how)),
          );
          const expected = [...Object.values(failures), expect.toBeOneOf([502, 503])].map((status) => [status, count]);
          expect(results, `${method} to ${service}`).toEqual(expected);
        }),
      ),
    );
    expect(await outcome("http", "GET", "500")).toEqual([500, 1]);
    for (const code of [1, 8, 14]) expect(await outcome("grpc", "POST", `status-${code}`)).toEqual([code, 1]);
    for (const how of ["reset", "relayed", "503"]) expect((await outcome("grpc", "POST", how))[1]).toBe(1);
    expect([...h1.requests, ...h2.requests].filter(({ headers }) => "x-envoy-retry-on" in headers)).toEqual([]);

    // Each of these has a live app, a dead app behind a live sidecar, and a dead sidecar.
    for (const protocol of protocols)
      for (let done = 0; done < 4; done++) expect(await outcome(`patchy-${protocol}`, "POST", "200")).toEqual([200, 1]);
    expect(refusing.requests.length).toBeGreaterThan(0);
    for (const service of ["dead", "full"]) {
      expect(await outcome(service, "POST", "200")).toEqual([503, 0]);
      expect(await web.stat(`^cluster.${service}.upstream_rq_retry$`)).toBe(5);
    }

    await apply(
      httpRoute("odd", "http", [prefixRule("/502", {})]),
      toPolicy("MeshRetry", "odd", { http: { numRetries: 1 } }, { kind: "MeshHTTPRoute", name: "odd" }),
      toPolicy("MeshRetry", "rpc", { grpc: { numRetries: 2 }, tcp: { maxConnectAttempt: 2 } }),
    );
    expect(await outcome("http", "POST", "502")).toEqual([502, 2]);
    expect(await outcome("http", "POST", "503")).toEqual([503, 1]);
    expect(await outcome("grpc", "POST", "status-14")).toEqual([14, 3]);
  });

  test("do not retry what a rate limit refused, unless retryOn names it", async () => {
    const [h1, h2] = [await httpBackend("h1"), await http2Backend()];
    const limit = (status: number) =>
      policy("MeshRateLimit", "one", {
        rules: [
          { default: { local: { http: { requestRate: { num: 1, interval: "10h" }, onRateLimit: { status } } } } },
        ],
      });
    const { ports, apply, apps, xds } = await startPair(
      [behind("pages", "http", h1.port), behind("rpc", "grpc", h2.port)],
      [limit(503), caller("client", {})],
    );
    const calls = [() => send(ports.pages!, "GET", "/200"), () => send(ports.rpc!, "POST", "/status-0", GRPC)];
    /** For each service, the status of a call beyond the limit, and how often the limit refused it. */
    const refusals = async () => {
      const results: number[][] = [];
      for (const call of calls) {
        await call();
        const before = await apps.stat("rate_limit.enforced$");
        results.push([await call(), (await apps.stat("rate_limit.enforced$")) - before]);
      }
      return results.join(" ");
    };
    expect(await refusals()).toBe("503,1 14,1");
    await apply(toPolicy("MeshRetry", "all", { http: { numRetries: 2 }, grpc: { numRetries: 2 } }));
    expect(await refusals()).toBe("503,1 14,1");
    const proxyless = startClient([process.execPath, `${import.meta.dirname}/../support/proxyless-client.mjs`], xds);
    const before = await apps.stat("rate_limit.enforced$");
    expect(await proxyless("rpc")).toBe("UNAVAILABLE");
    expect(await apps.stat("rate_limit.enforced$")).toBe(before + 1);

    for (const condition of ["429", "EnvoyRatelimited"]) {
      await apply(limit(429), toPolicy("MeshRetry", "all", { http: { numRetries: 2, retryOn: [condition] } }));
      expect(await refusals()).toBe("429,3 14,1");
    }
  });

  test("give way to written ones, and the largest numbers are served", async () => {
    const h2 = await http2Backend();
    const [inbound, services] = [nextPort(), ["grpc", "http2"]];
    const { ports, apply } = await startPair(
      [behind("grpc", "grpc", h2.port), behind("http2", "http2", h2.port, inbound)],
      [{ type: "Mesh", name: "default", skipCreatingInitialPolicies: ["*"] }],
    );
    /** The timeout that the last proxy put on the request, which it tells the app. */
    const timeoutOf = async (port: number, headers = {}) => {
      await send(port, "POST", "/200", headers);
      expect(Object.keys(h2.requests.at(-1)!.headers).filter((name) => /meshloom|upstream-rq/.test(name))).toEqual([]);
      return h2.requests.at(-1)!.headers["x-envoy-expected-rq-timeout-ms"];
    };
    expect(await timeoutOf(inbound)).toBe("15000");
    expect(await timeoutOf(inbound, GRPC)).toBeUndefined();
    expect(await timeoutOf(ports.http2!)).toBeUndefined();

    for (const maxStreamDuration of [undefined, "0s", "1h"]) {
      await apply(toPolicy("MeshTimeout", "quick", { http: { requestTimeout: "50ms", maxStreamDuration } }));
      expect(await Promise.all(services.map((name) => send(ports[name]!, "POST", "/slow", GRPC)))).toEqual([14, 14]);
    }

    const hostSelection = [
      { predicate: "OmitPreviousPriorities", updateFrequency: 1000 },
      { predicate: "OmitPreviousHosts" },
    ];
    const retry = { numRetries: 1000, hostSelection, hostSelectionMaxAttempts: 1000 };
    await apply(
      toPolicy("MeshTimeout", "quick", { idleTimeout: "1h" }),
      toPolicy("MeshRetry", "most", { http: retry }),
    );
    expect(await send(ports.http2!, "GET", "/200")).toBe(200);
    expect((await get(ports.http2!, "/200")).status).toBe(200);
  });
});
