// A proxy that reaches every service. Nothing is captured: a PROXY protocol header tells Envoy where a call was going.
import { expect, test } from "vitest";
import { socketAddress } from "../../pkg/xds/index.ts";
import { describeWithEnvoy, MODES, type Mode } from "../support/envoy.ts";
import { get, HOST, httpBackend, nextPort, tcpBackend, tcpConnection } from "../support/network.ts";
import { startMesh } from "../support/plane.ts";
import { endpoint, httpRoute, NO_RETRIES, policy, prefixRule, service, toPolicy } from "../support/resources.ts";
import { mtlsMesh, permission } from "../support/tls.ts";
import { until } from "../support/wait.ts";

const PROXY_PROTOCOL = "type.googleapis.com/envoy.extensions.filters.listener.proxy_protocol.v3.ProxyProtocol";

const transparent = (name: string, networking = {}) => ({
  type: "Dataplane",
  name,
  labels: { app: name, "kuma.io/service": name },
  networking: { address: HOST, transparentProxying: {}, ...networking },
});

/** Starts the proxy's Envoy, with a listener that hands each connection to the listener of its virtual IP. */
async function startCaller({ proxy, plane }: Awaited<ReturnType<typeof startMesh>>, name: string) {
  const port = nextPort();
  const handOver = {
    name: "hand-over",
    address: socketAddress(HOST, port),
    useOriginalDst: true,
    listenerFilters: [{ name: "proxy_protocol", typedConfig: { "@type": PROXY_PROTOCOL } }],
    filterChains: [{ filters: [] }],
  };
  const envoy = await proxy(name, {
    editBootstrap: (bootstrap) => (bootstrap.staticResources!.listeners = [handOver]),
  });
  // An address is remembered, as a caller would, so that it can still be dialled once its service has gone.
  const addresses = new Map();
  async function dial(to: string) {
    if (!addresses.has(to)) {
      const { listeners } = await plane.render(`default.${name}`);
      const found = listeners.find((each) => each.bindToPort === false && JSON.stringify(each).includes(to));
      addresses.set(to, found!.address!.socketAddress);
    }
    const { address, portValue } = addresses.get(to);
    const connection = await tcpConnection(port);
    connection.socket.write(`PROXY TCP4 ${HOST} ${address} 50000 ${portValue}\r\n`);
    return connection;
  }
  async function call(to: string, path = "/") {
    const { socket } = await dial(to);
    const { status, body } = await get(port, path, { agent: undefined, createConnection: () => socket });
    return status === 200 ? body : status;
  }
  const say = async (to: string) => (await dial(to)).say("hi").catch(() => "closed");
  return { envoy, addresses, dial, call, say };
}

async function startBackends(mode: Mode, ...resources: object[]) {
  const shop = await httpBackend("shop", (request, response) => request.url === "/slow" || response.end("shop"));
  const ledger = await tcpBackend("ledger");
  return startMesh(mode, [
    NO_RETRIES,
    endpoint("shop-1", "shop", "http", shop.port),
    endpoint("ledger-1", "ledger", "tcp", ledger.port),
    ...resources,
  ]);
}

describeWithEnvoy.for(MODES)("a transparent proxy (%s)", (mode) => {
  test("reaches each kind of service, and one comes and goes without draining another's connection", async () => {
    const [pages, rows, outside] = [await httpBackend("pages"), await tcpBackend("rows"), await httpBackend("outside")];
    const listed = nextPort();
    const ports = [
      { port: 8080, targetPort: "pages", name: "pages", appProtocol: "http" },
      { port: 5432, targetPort: "rows", name: "rows", appProtocol: "tcp" },
    ];
    const inbound = [pages, rows].map(({ name, port }) => ({ name, port }));
    const mesh = await startBackends(
      mode,
      transparent("web", { outbound: [{ address: HOST, port: listed, backendRef: service("wiki", { port: 8080 }) }] }),
      { type: "Dataplane", name: "wiki-1", networking: { address: HOST, inbound } },
      policy("MeshService", "wiki", { selector: { dataplaneRef: { name: "wiki-1" } }, ports }),
      policy("MeshExternalService", "outside", {
        match: { type: "HostnameGenerator", port: 8000, protocol: "http" },
        endpoints: [{ address: HOST, port: outside.port }],
      }),
    );
    const { envoy, addresses, dial, call, say } = await startCaller(mesh, "web");
    expect([await call("shop"), await call("wiki_pages"), await call("outside")]).toEqual(["shop", "pages", "outside"]);
    expect([await say("ledger"), await say("wiki_rows")]).toEqual(["ledger:hi", "rows:hi"]);
    expect((await get(listed)).body).toBe("pages");
    const sockets = Array.from(addresses.values(), ({ address, portValue }) => `${address.slice(0, 3)}:${portValue}`);
    expect(sockets).toEqual(["240:80", "241:8080", "242:8000", "240:80", "241:5432"]);

    const kept = await dial("ledger");
    await kept.say("before");
    const newcomer = endpoint("queue-1", "queue", "tcp", (await tcpBackend("queue")).port);
    for (const _ of [1, 2]) {
      await mesh.apply(newcomer);
      await until(async () => (await say("queue")) === "queue:hi");
      await mesh.remove(newcomer);
      await until(async () => (await say("queue")) === "closed");
    }
    await until(async () => !(await envoy.admin("/clusters")).includes("queue"));
    expect(await kept.say("after")).toBe("ledger:after");
    expect(await envoy.stats("^listener_manager.listener_(modified|removed)$")).toEqual({
      "listener_manager.listener_modified": 0,
      "listener_manager.listener_removed": 2,
    });
    await envoy.expectNoNacks();
  });

  test("follows the mesh's policies and its own, which leave another proxy alone", async () => {
    const canary = endpoint("canary-1", "canary", "http", (await httpBackend("canary")).port);
    const mesh = await startBackends(mode, transparent("web"), transparent("batch"), canary);
    const [web, batch] = await Promise.all([startCaller(mesh, "web"), startCaller(mesh, "batch")]);
    const kept = await web.dial("ledger");
    await kept.say("before");
    const both = (path: string) => Promise.all([web.call("shop", path), batch.call("shop", path)]);

    await mesh.apply(toPolicy("MeshTimeout", "all", { http: { requestTimeout: "100ms" } }, "shop"));
    expect(await both("/slow")).toEqual([504, 504]);
    await mesh.remove({ type: "MeshTimeout", name: "all" });

    const own = httpRoute("trial", "shop", [prefixRule("/", { backendRefs: [service("canary")] })]);
    for (const [app, answers] of [
      ["web", ["canary", "shop"]],
      ["batch", ["shop", "canary"]],
    ]) {
      await mesh.apply({ ...own, spec: { ...own.spec, targetRef: { kind: "Dataplane", labels: { app } } } });
      await until(async () => expect(await both("/")).toEqual(answers));
    }
    await mesh.remove(own);
    await until(async () => expect(await both("/")).toEqual(["shop", "shop"]));
    expect(await kept.say("after")).toBe("ledger:after");
    for (const { envoy } of [web, batch]) {
      expect(await envoy.stat("^listener_manager.listener_(modified|removed)$")).toBe(0);
      await envoy.expectNoNacks();
    }
  });

  test("calls with its own identity, which permissions go by", async () => {
    const app = await httpBackend("vault");
    const mesh = await startMesh(mode, [
      mtlsMesh(),
      permission("doors", [service("web"), "Allow"]),
      endpoint("vault-1", "vault", "http", nextPort(), { servicePort: app.port }),
      transparent("web"),
      transparent("batch"),
    ]);
    const [web, batch] = await Promise.all([
      startCaller(mesh, "web"),
      startCaller(mesh, "batch"),
      mesh.proxy("vault-1"),
    ]);
    await until(async () => expect([await web.call("vault"), await batch.call("vault")]).toEqual(["vault", 403]));
    expect(app.requests[0].headers["x-forwarded-client-cert"]).toContain("URI=spiffe://default/web");
  });
});
