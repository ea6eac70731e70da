import dgram from "node:dgram";
import { once } from "node:events";
import { expect, onTestFinished, test } from "vitest";
import { httpManagers } from "../../../pkg/envoy/builders.ts";
import { certificateSecret } from "../../../pkg/generate/resources/secrets.ts";
import { adsSource, socketAddress, typed, type Listener } from "../../../pkg/xds/index.ts";
import { describeWithEnvoy, MODES } from "../../support/envoy.ts";
import { get, HOST, nextPort, tcpBackend, tcpConnection, tcpSay } from "../../support/network.ts";
import { opensslCertificate } from "../../support/tls.ts";
import { until } from "../../support/wait.ts";
import { httpListener, route, services, tcpChain, tcpListener } from "../support.ts";
import { proxying } from "./proxying.ts";

/** The secret `identity`, with a new self-signed certificate each time. */
const identity = () => certificateSecret("identity", opensslCertificate("test", ["subjectAltName=DNS:test"]));

/** A filter chain for other callers, which needs the secret `identity`. */
const guardedChain = (statPrefix: string) => ({
  ...tcpChain(statPrefix),
  filterChainMatch: { sourcePorts: [1] },
  transportSocket: {
    name: "tls",
    typedConfig: typed("envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext", {
      commonTlsContext: {
        tlsCertificateSdsSecretConfigs: [
          { name: "identity", sdsConfig: { ...adsSource(), initialFetchTimeout: "0s" } },
        ],
      },
    }),
  },
});

const udpListener = (name: string, port: number, cluster: string): Listener => ({
  name,
  address: { socketAddress: { address: HOST, portValue: port, protocol: "UDP" } },
  listenerFilters: [
    {
      name: "udp",
      typedConfig: typed("envoy.extensions.filters.udp.udp_proxy.v3.UdpProxyConfig", {
        statPrefix: name,
        matcher: {
          onNoMatch: {
            action: {
              name: "route",
              typedConfig: typed("envoy.extensions.filters.udp.udp_proxy.v3.Route", { cluster }),
            },
          },
        },
      }),
    },
  ],
});

async function udpSocket(port: number) {
  const socket = dgram.createSocket("udp4");
  onTestFinished(() => void socket.close());
  await once(socket.bind(port, HOST), "listening");
  return socket;
}

/** A backend that answers with the port that it was called from, which stays the same within one of Envoy's sessions. */
async function udpPair() {
  const port = nextPort();
  const [backend, client] = [await udpSocket(port), await udpSocket(0)];
  backend.on("message", (_, from) => backend.send(String(from.port), from.port, from.address));
  const session = (to: number) =>
    until(async () => {
      client.send("hi", to, HOST);
      return String((await once(client, "message", { signal: AbortSignal.timeout(500) }))[0]);
    });
  return { port, session };
}

const refuses = (port: number) =>
  until(() =>
    tcpSay(port).then(
      () => false,
      (error) => error.code === "ECONNREFUSED",
    ),
  );

describeWithEnvoy.for(MODES)("listeners in Envoy (%s)", (mode) => {
  test("X27 a listener is ACKed while it warms, and serves once it has its route and secret", async () => {
    const { apply, initial, envoy, acks } = await proxying(mode);
    const [fresh, known] = [nextPort(), nextPort()];
    const listener = httpListener("fresh", fresh, "r2");
    listener.filterChains!.push(guardedChain("a"));
    await apply({ listeners: [...initial.listeners, listener], routes: [...initial.routes, route("r2", "a")] });
    expect(await envoy.stat("total_listeners_warming")).toBe(1);
    await apply({ secrets: [identity()] });
    await until(async () => (await get(fresh)).body === "a");

    acks.length = 0;
    await apply({ listeners: [...initial.listeners, listener, httpListener("known", known, "r")] });
    await until(async () => (await get(known)).body === "a");
    expect(acks).toEqual(["listeners"]);
    await envoy.expectNoNacks();
  });

  test("X32 a connection outlives changes of endpoints, routes, certificates and other chains, but not of its own", async () => {
    const { apply, initial, envoy, a, b, port } = await proxying(mode);
    const [db, db2, tcpPort] = [await tcpBackend("db"), await tcpBackend("db2"), nextPort()];
    const listeners = (own: string, other: string, fields = {}) => [
      ...initial.listeners,
      { ...tcpListener("t", tcpPort, own), filterChains: [tcpChain(own), guardedChain(other)], ...fields },
    ];
    const backends = { a: a.port, b: b.port, db2: db2.port };
    await apply({
      ...services({ ...backends, db: db.port }),
      listeners: listeners("db", "a"),
      secrets: [identity()],
    });
    await until(() => tcpSay(tcpPort));
    const [kept, web] = [await tcpConnection(tcpPort), await tcpConnection(port)];
    const ask = () => web.say("GET / HTTP/1.1\r\nHost: x\r\n\r\n");
    expect([await kept.say("1"), (await ask()).at(-1)]).toEqual(["db:1", "a"]);

    await apply({ ...services({ ...backends, db: db2.port }), routes: [route("r", "b")], secrets: [identity()] });
    await apply({ listeners: listeners("db", "b") });
    await until(async () => (await envoy.stat("listener_in_place_updated")) === 1);
    await until(async () => (await envoy.stat("total_filter_chains_draining")) === 0);
    expect([await kept.say("2"), (await ask()).at(-1), await tcpSay(tcpPort)]).toEqual(["db:2", "b", "db2:hi"]);

    await apply({ listeners: listeners("db2", "b") });
    await until(() => kept.socket.destroyed);
    const second = await tcpConnection(tcpPort);
    await second.say("3");
    await apply({ listeners: listeners("db2", "b", { perConnectionBufferLimitBytes: 4096 }) });
    await until(() => second.socket.destroyed);
    await envoy.expectNoNacks();
  });

  test("X33 a listener that Envoy cannot rebind is replaced under a new name", async () => {
    const { apply, initial, envoy, port } = await proxying(mode);
    const extra = nextPort();
    const fixed = { enableReusePort: false };
    const names = new Set<string>();
    for (const fields of [
      fixed,
      { ...fixed, socketOptions: [{ level: 1, name: 9, intValue: 1 }] },
      { ...fixed, additionalAddresses: [{ address: socketAddress(HOST, extra) }] },
      {},
    ]) {
      // The old socket may close a moment after the new one is first tried; then the server tries again.
      await apply({ listeners: [{ ...initial.listeners[0], ...fields }] }).catch((error: Error) =>
        expect(error.message).toMatch(/cannot bind|already in use/),
      );
      await until(async () => {
        const [name] = (await envoy.admin("/listeners")).split("::");
        return name !== "" && !names.has(name!) && (await get(port)).body === "a" && names.add(name!);
      });
    }
    expect([...names].map((name) => name.replace(/~\w+/, "~"))).toEqual(["l~", "l~", "l~", "l"]);
  });

  test("X34 a listener moves to another port, and from TCP to UDP", async () => {
    const { apply, envoy, port, a, publish } = await proxying(mode);
    const [moved, udp] = [nextPort(), await udpPair()];
    await apply({ listeners: [httpListener("l", moved, "r")] });
    await until(async () => (await get(moved)).body === "a");
    await refuses(port);
    await apply({ ...services({ a: a.port, dns: udp.port }), listeners: [udpListener("l", moved, "dns")] });
    expect(await udp.session(moved)).toMatch(/^\d+$/);
    await envoy.expectNoNacks();
    expect(() => publish({ listeners: [udpListener("l", moved, "dns"), udpListener("m", moved, "dns")] })).toThrow(
      "used by another listener",
    );
  });

  test("X35 TCP and UDP share a port, and a change to TCP leaves the UDP session alone", async () => {
    const { apply, envoy, port, a, initial } = await proxying(mode);
    const udp = await udpPair();
    await apply({
      ...services({ a: a.port, dns: udp.port }),
      listeners: [...initial.listeners, udpListener("u", port, "dns")],
    });
    const session = await udp.session(port);
    const edited = { ...httpListener("l", port, "r"), perConnectionBufferLimitBytes: 4096 };
    httpManagers(edited)[0]!.serverName = "edited";
    await apply({ listeners: [edited, udpListener("u", port, "dns")] });
    await until(async () => (await get(port)).headers.server === "edited");
    expect([await udp.session(port), await envoy.stat("listener_modified")]).toEqual([session, 1]);
    await envoy.expectNoNacks();
  });
});
