import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import tls from "node:tls";
import { expect, onTestFinished, test } from "vitest";
import { describeWithEnvoy, MODES } from "../support/envoy.ts";
import {
  get,
  grpcBackend,
  grpcClient,
  HOST,
  httpBackend,
  nextPort,
  tcpBackend,
  tcpConnection,
  tcpSay,
} from "../support/network.ts";
import { startMesh } from "../support/plane.ts";
import { caller, NO_RETRIES, policy, service } from "../support/resources.ts";
import {
  ALLOW_ALL,
  CA_EXTENSIONS,
  mtlsMesh,
  opensslCertificate,
  permission,
  providedBy,
  secret,
  testAuthority,
  tlsGet,
} from "../support/tls.ts";
import { until } from "../support/wait.ts";

/** A server with an HTTP and a TCP port, and two callers. */
async function cast() {
  const [api, db] = [await httpBackend("api"), await tcpBackend("db")];
  const inbound = { api: nextPort(), db: nextPort() };
  const tagged = (name: "api" | "db", protocol: string, servicePort: number) => ({
    name,
    port: inbound[name],
    servicePort,
    tags: { "kuma.io/service": name, "kuma.io/protocol": protocol },
  });
  const server = {
    type: "Dataplane",
    name: "server",
    labels: { app: "server" },
    networking: { address: HOST, inbound: [tagged("api", "http", api.port), tagged("db", "tcp", db.port)] },
  };
  const client = (name: string) => {
    const out = { api: nextPort(), db: nextPort() };
    const resource = caller(
      name,
      { [out.api]: "api", [out.db]: "db" },
      { "kuma.io/service": name, team: `${name}, inc` },
    );
    const reach = async () => [(await get(out.api)).status, await tcpSay(out.db).catch(() => "closed")];
    return { out, resource, reach };
  };
  const [friend, stranger] = [client("friend"), client("stranger")];
  return { api, db, inbound, friend, stranger, server, resources: [server, friend.resource, stranger.resource] };
}

const [IN, DENIED, BROKEN] = [
  [200, "db:hi"],
  [403, "closed"],
  [503, "closed"],
];
const eventually = (reach: () => Promise<unknown>, expected: unknown) =>
  until(async () => expect(await reach()).toEqual(expected));

/** Requests on kept-alive and on new connections, until it is stopped. */
function load({ api, db }: { api: number; db: number }) {
  const [agent, failures] = [new http.Agent({ keepAlive: true }), [] as string[]];
  let [running, done] = [true, 0];
  const calls = [
    async () => (await get(api, "/", { agent })).body === "api",
    async () => (await tcpSay(db, "hello there")) === "db:hello there",
  ];
  const loops = calls.map(async (call) => {
    for (let turn = 0; running && turn < 20_000; turn++, done++) {
      const result = await call().catch(String);
      if (result !== true) failures.push(`${String(call)}: ${result}`);
    }
  });
  const stop = async () => {
    running = false;
    await Promise.all(loops);
    agent.destroy();
    return failures;
  };
  onTestFinished(() => stop().then(() => {}));
  const more = (count: number, from = done) => until(() => done >= from + count);
  return { stop, more };
}

describeWithEnvoy.for(MODES)("mutual TLS (%s)", (mode) => {
  test("an allowed caller gets in; a denied, plaintext, foreign or expired one does not", async () => {
    const [{ api, inbound, friend, stranger, resources }, ca, otherCa] = [
      await cast(),
      await testAuthority(),
      await testAuthority(),
    ];
    const foreigner = { out: nextPort(), mesh: "other" };
    const { proxy, apply, plane } = await startMesh(mode, [
      mtlsMesh({ type: "provided", conf: { cert: { secret: "cert" }, key: { secret: "key" } } }),
      secret("cert", ca.certificate),
      secret("key", ca.key),
      ...resources,
      // Another mesh, on the very same CA, that believes the server to be its own.
      mtlsMesh(providedBy(ca), "other"),
      ...[resources[0], caller("friend", { [foreigner.out]: "api" }), ALLOW_ALL].map((resource) => ({
        ...resource,
        mesh: "other",
      })),
    ]);
    await Promise.all(["server", "friend", "stranger", "other.friend"].map((name) => proxy(name)));
    expect(plane.mesh().tls("api")).toEqual({ ready: true, strict: true, identities: ["spiffe://default/api"] });
    expect(await friend.reach()).toEqual(DENIED);

    await apply(permission("friends", [service("friend"), "Allow"]));
    await eventually(friend.reach, IN);
    expect(await stranger.reach()).toEqual(DENIED);

    await apply(ALLOW_ALL);
    await eventually(stranger.reach, IN);
    const served = api.requests.length;
    await expect(get(inbound.api)).rejects.toThrow();
    expect(await tcpSay(inbound.db, "in plaintext").catch(() => "closed")).not.toContain("db:");
    expect((await get(foreigner.out)).status).toBe(503);
    const us = ["spiffe://default/friend"];
    for (const options of [
      {},
      otherCa.issue(us),
      ca.issue(["spiffe://other/friend"]),
      ca.issue(us, { now: Date.now() - 700_000 }),
    ]) {
      for (const ALPNProtocols of [["kuma"], undefined])
        expect(await tlsGet(inbound.api, { ...options, ALPNProtocols } as object)).toBe("refused");
    }
    expect(api.requests).toHaveLength(served);
    expect(await tlsGet(inbound.api, ca.issue(us))).toBe(200);
  });

  test("a client checks the server's identity, not just its CA", async () => {
    const [{ inbound, friend, resources }, ca] = [await cast(), await testAuthority(2048)];
    const { proxy } = await startMesh(mode, [mtlsMesh(providedBy(ca)), ...resources]);
    const impostor = tls.createServer(ca.issue(["spiffe://default/stranger"]), (socket) =>
      socket.on("data", () => socket.write("db:hi")).on("error", () => {}),
    );
    await once(impostor.listen(inbound.db, HOST), "listening");
    onTestFinished(() => void impostor.close());
    await proxy("friend");
    await expect(tcpSay(friend.out.db)).rejects.toThrow("closed");
    impostor.setSecureContext(ca.issue(["spiffe://default/db"]));
    expect(await tcpSay(friend.out.db)).toBe("db:hi");
  });

  test("turning it on in permissive mode, and then going strict, fails no request", async () => {
    const { inbound, friend, resources, server } = await cast();
    const late = {
      ...server,
      name: "late",
      networking: {
        address: HOST,
        inbound: server.networking.inbound.map((each) => ({ ...each, port: nextPort(), state: "NotReady" })),
      },
    };
    const { proxy, apply, plane } = await startMesh(mode, [
      { ...mtlsMesh(), mtls: undefined },
      ALLOW_ALL,
      late,
      ...resources,
    ]);
    const [serverProxy] = await Promise.all([proxy("server", { drainSeconds: 600 }), proxy("friend")]);
    const handshakes = () => serverProxy.stat("^listener.*ssl.handshake$");
    const traffic = load(friend.out);
    await traffic.more(50);

    await apply(mtlsMesh({ mode: "PERMISSIVE" }));
    await traffic.more(100);
    expect([plane.mesh().tls("api")?.ready, await handshakes()]).toEqual([false, 0]);
    await proxy("late");
    await until(() => plane.mesh().tls("api")?.ready && plane.mesh().tls("db")?.ready);
    await plane.acknowledged(plane.revision);
    await traffic.more(100);
    expect(await handshakes()).toBeGreaterThan(1);
    expect((await get(inbound.api)).status).toBe(200);
    const open = await tcpConnection(friend.out.db);
    await open.say("before");

    await apply(mtlsMesh());
    await traffic.more(100);
    await until(() =>
      get(inbound.api).then(
        () => false,
        () => true,
      ),
    );
    expect([await traffic.stop(), await open.say("after")]).toEqual([[], "db:after"]);
  });

  test("certificates that last seconds rotate, and the CA is replaced, under load with no loss", async () => {
    const { friend, resources } = await cast();
    const backends = ["ca", "next"].map((name) => ({
      name,
      type: "builtin",
      dpCert: { rotation: { expiration: "6s" } },
    }));
    const mesh = (enabledBackend: string, listed: object[]) => ({
      ...mtlsMesh(),
      mtls: { enabledBackend, backends: listed },
    });
    const { proxy, apply } = await startMesh(mode, [mesh("ca", [backends[0]]), ALLOW_ALL, ...resources]);
    const proxies = await Promise.all([proxy("server"), proxy("friend")]);
    const [traffic, open] = [load(friend.out), await tcpConnection(friend.out.db)];
    // The third certificate comes after the first has expired.
    await until(async () =>
      (await Promise.all(proxies.map((each) => each.stat("^sds.identity.update_success$")))).every(
        (count) => count >= 3,
      ),
    );
    for (const next of [mesh("ca", backends), mesh("next", backends), mesh("next", [backends[1]])]) {
      await apply(next);
      await traffic.more(50);
    }
    expect([await traffic.stop(), await open.say("still")]).toEqual([[], "db:still"]);
    for (const each of proxies)
      expect(await each.stat("^listener_manager.listener_modified$|^cluster_manager.cluster_modified$")).toBe(0);
  });
});

describeWithEnvoy("identities and permissions", () => {
  const identity = (name: string, spec: object = {}, bundled: object = {}) =>
    policy("MeshIdentity", name, {
      selector: { dataplane: {} },
      provider: { type: "Bundled", bundled: { autogenerate: { enabled: true }, ...bundled } },
      ...spec,
    });
  const rules = (name: string, conf: object) => policy("MeshTrafficPermission", name, { rules: [{ default: conf }] });
  const id = (type: string, value: string) => [{ spiffeID: { type, value } }];

  test("with MeshIdentity and rules a deny always wins, and a shadow deny is only counted", async () => {
    const [{ friend, stranger, resources, inbound }, partner] = [await cast(), await testAuthority()];
    const spiffeID = { trustDomain: "{{ .Mesh }}.test", path: '/team/{{ label "kuma.io/service" }}' };
    const { proxy, apply, remove } = await startMesh("delta", [
      NO_RETRIES,
      identity("all", { spiffeID }),
      identity("servers", { selector: { dataplane: { matchLabels: { app: "server" } } } }),
      ...resources,
      rules("a-stronger", { allow: [...id("Prefix", "spiffe://default.test/"), ...id("Prefix", "spiffe://partner/")] }),
      rules("z-weaker", {
        deny: [
          ...id("Exact", "spiffe://default.test/team/stranger"),
          ...id("Exact", "spiffe://default.test/team/frie"),
        ],
      }),
    ]);
    const [server] = await Promise.all(["server", "friend", "stranger"].map((name) => proxy(name)));
    expect([await friend.reach(), await stranger.reach()]).toEqual([IN, DENIED]);

    await apply(
      rules("z-weaker", {
        allowWithShadowDeny: id("Exact", "spiffe://default.test/team/stranger"),
        deny: [{ sni: { type: "Exact", value: "sni.msvc.default.db" } }],
      }),
    );
    await eventually(stranger.reach, [200, "closed"]);
    const shadowed = await server.stat("^http.*rbac.shadow_denied$");
    await friend.reach();
    expect([shadowed > 0, await server.stat("^http.*rbac.shadow_denied$")]).toEqual([true, shadowed]);

    const visit = (uri: string) => tlsGet(inbound.api, partner.issue([uri]));
    expect(await visit("spiffe://partner/x")).toBe("refused");
    const trust = policy("MeshTrust", "partner", {
      trustDomain: "partner",
      caBundles: [{ type: "Pem", pem: { value: partner.certificate } }],
    });
    await apply(trust);
    await eventually(() => visit("spiffe://partner/x"), 200);
    expect(await visit("spiffe://default.test/team/friend")).toBe("refused");
    await remove(trust);
    await eventually(() => visit("spiffe://partner/x"), "refused");
  });

  test("with from, the strongest entry that fits the caller's tags decides", async () => {
    const { friend, stranger, resources } = await cast();
    const team = (name: string) => ({ kind: "MeshSubset", tags: { team: name } });
    const { proxy, apply } = await startMesh("delta", [
      mtlsMesh(),
      ...resources,
      permission("p", [{ kind: "Mesh" }, "Allow"], [team("stranger, inc"), "Deny"], [team("friend"), "Deny"]),
    ]);
    await Promise.all(["server", "friend", "stranger"].map((name) => proxy(name)));
    expect([await friend.reach(), await stranger.reach()]).toEqual([IN, DENIED]);
    await apply(permission("a-stronger", [{ kind: "Mesh" }, "Deny"], [service("stranger"), "AllowWithShadowDeny"]));
    await eventually(async () => [await friend.reach(), await stranger.reach()], [DENIED, IN]);
  });

  test("MeshTLS sets the mode of one inbound, and the mesh's versions and ciphers", async () => {
    const [{ friend, inbound, resources, server }, rpc, out] = [await cast(), await grpcBackend("rpc"), nextPort()];
    server.networking.inbound.push({
      name: "rpc" as never,
      port: nextPort(),
      servicePort: rpc.port,
      tags: { "kuma.io/service": "rpc" as never, "kuma.io/protocol": "grpc" },
    });
    friend.resource.networking.outbound.push({ address: HOST, port: out, tags: { "kuma.io/service": "rpc" } });
    const { proxy, plane } = await startMesh("delta", [
      mtlsMesh(),
      ALLOW_ALL,
      ...resources,
      policy("MeshTLS", "old", {
        rules: [{ default: { tlsVersion: { max: "TLS12" }, tlsCiphers: ["ECDHE-RSA-AES256-GCM-SHA384"] } }],
      }),
      policy("MeshTLS", "open", {
        targetRef: { kind: "Dataplane", name: "server", sectionName: "api" },
        rules: [{ default: { mode: "Permissive" } }],
      }),
    ]);
    const [, client] = await Promise.all([proxy("server"), proxy("friend")]);
    await until(() => plane.mesh().tls("api")?.ready);
    await plane.acknowledged(plane.revision);
    expect([await friend.reach(), await grpcClient(`${HOST}:${out}`)(), (await get(inbound.api)).status]).toEqual([
      IN,
      "rpc",
      200,
    ]);
    expect(await tcpSay(inbound.db, "in plaintext").catch(() => "closed")).not.toContain("db:");
    expect(await client.stat("^cluster.*ssl.ciphers.ECDHE-RSA-AES256-GCM-SHA384$")).toBe(3);
  });

  test("an intermediate CA serves, once it is given with its root", async () => {
    const [{ friend, resources }, root] = [await cast(), opensslCertificate("root", CA_EXTENSIONS)];
    const { certificate, key } = opensslCertificate("intermediate", CA_EXTENSIONS, root);
    const { proxy, plane, apply } = await startMesh("delta", [
      mtlsMesh(providedBy({ certificate, key })),
      ALLOW_ALL,
      ...resources,
    ]);
    await Promise.all([proxy("server"), proxy("friend")]);
    expect(plane.diagnostics()[0].message).toContain("put its root's certificate after its own");
    await apply(mtlsMesh(providedBy({ certificate: certificate + root.certificate, key })));
    await eventually(friend.reach, IN);
  });

  test("a CA whose secret is missing closes strict services, and opens them when it comes", async () => {
    const [{ api, friend, inbound, resources }, ca] = [await cast(), await testAuthority()];
    const { proxy, apply, plane } = await startMesh("delta", [
      mtlsMesh({ type: "provided", conf: { cert: { inlineString: ca.certificate }, key: { secret: "key" } } }),
      ALLOW_ALL,
      ...resources,
    ]);
    await Promise.all([proxy("server"), proxy("friend")]);
    expect([await friend.reach(), api.requests]).toEqual([BROKEN, []]);
    await expect(get(inbound.api)).rejects.toThrow("ECONNREFUSED");
    expect(plane.diagnostics()).toContainEqual(
      expect.objectContaining({
        resource: "Mesh/default/default",
        message: expect.stringContaining('no Secret "key"'),
      }),
    );
    await apply(secret("key", ca.key));
    await eventually(friend.reach, IN);
  });

  test("a denied caller hears nothing from a server that speaks first", async () => {
    const { friend, stranger, resources, server } = await cast();
    const greeter = net.createServer((socket) => socket.on("error", () => {}).write("hello"));
    await once(greeter.listen((server.networking.inbound[1].servicePort = nextPort()), HOST), "listening");
    onTestFinished(() => void greeter.close());
    const { proxy } = await startMesh("delta", [
      mtlsMesh(),
      permission("friends", [service("friend"), "Allow"]),
      ...resources,
    ]);
    await Promise.all(["server", "friend", "stranger"].map((name) => proxy(name)));
    const heard = async (port: number) => {
      const { socket } = await tcpConnection(port);
      return String(await Promise.race([once(socket, "data"), once(socket, "close").then(() => "nothing")]));
    };
    expect([await heard(friend.out.db), await heard(stranger.out.db)]).toEqual(["hello", "nothing"]);
  });
});
