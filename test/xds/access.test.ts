// The xDS server alone, with an embedder's authenticator.
import { once } from "node:events";
import { renameSync, symlinkSync, writeFileSync } from "node:fs";
import http2 from "node:http2";
import net from "node:net";
import { inspect } from "node:util";
import { status } from "@grpc/grpc-js";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { createControlPlane } from "../../pkg/control-plane/index.ts";
import { isLoopback } from "../../pkg/xds/access/loopback.ts";
import { createXdsServer, type Authenticator, type XdsServerOptions } from "../../pkg/xds/index.ts";
import { csds, outcome, securedClient, serverCertificates } from "../support/access.ts";
import { folderWith } from "../support/folder.ts";
import { HOST } from "../support/network.ts";
import { recordingLogger } from "../support/plane.ts";
import { tracesOf } from "../support/tls.ts";
import { until } from "../support/wait.ts";

const clusters = (name: string) => ({ clusters: [{ name, connectTimeout: "1s" as const }] });
const byName: Authenticator = ({ token }) =>
  token === "ops" ? { operator: true } : token ? { proxy: token } : undefined;

async function started(options: XdsServerOptions) {
  const [logger, group] = [recordingLogger(), vi.fn<(node: any) => string>((node) => node.id)];
  const server = createXdsServer({ logger, group, authenticate: byName, ...options });
  onTestFinished(() => server.close());
  for (const name of ["a", "b"]) server.publish(name, clusters(`of-${name}`));
  const xds = await server.listen(`${HOST}:0`);
  const as = { xds, mode: "delta" as const, node: "a", token: "a" };
  const connect = () => {
    const socket = net.connect(Number(xds.split(":")[1]), HOST).on("error", () => {});
    onTestFinished(() => void socket.destroy());
    return socket.resume();
  };
  return { server, xds, as, group, connect, logs: logger.lines };
}

const served = async (options: Parameters<typeof securedClient>[0]) => {
  const client = securedClient(options);
  client.subscribe("clusters");
  return { ...client, names: (await client.accept()).names };
};

describe("an authenticator", () => {
  test.for([
    ["sync", byName],
    ["async", async (caller) => byName(await new Promise((resolve) => setImmediate(resolve, caller)))],
  ] as [string, Authenticator][])("that is %s decides before any work is done", async ([, authenticate]) => {
    const { xds, as, group } = await started({ authenticate });
    expect(await outcome({ ...as, token: undefined })).toMatchObject({ status: "UNAUTHENTICATED", replies: 0 });
    for (const token of ["b", "ops"])
      expect(await outcome({ ...as, token })).toMatchObject({ status: "PERMISSION_DENIED", replies: 0 });
    expect(group).not.toHaveBeenCalled();
    expect((await served(as)).names).toEqual(["of-a"]);
    for (const method of ["FetchClientStatus", "StreamClientStatus"]) {
      expect(await csds(xds, {}, method)).toBe("UNAUTHENTICATED");
      expect(await csds(xds, { token: "a" }, method)).toBe("PERMISSION_DENIED");
      expect(await csds(xds, { token: "ops" }, method)).toContain("of-a");
    }
  });

  test("may test the node, and only `true` passes", async () => {
    const tests = { a: (node) => node.cluster === "edge", promise: async () => false };
    const { as } = await started({ authenticate: ({ token }) => ({ proxy: tests[token!] }) });
    expect((await served({ ...as, node: { id: "a", cluster: "edge" } })).names).toEqual(["of-a"]);
    for (const token of ["a", "promise"]) expect((await outcome({ ...as, token })).status).toBe("PERMISSION_DENIED");
  });

  test("that throws refuses, and its error is logged without the token", async () => {
    const { as, logs } = await started({ authenticate: ({ token }) => Promise.reject(new Error(`no row ${token}`)) });
    const result = await outcome({ ...as, token: "hunter2" });
    expect(result).toMatchObject({ status: "UNAVAILABLE", replies: 0 });
    expect(logs).toMatchObject([{ level: "error", reason: expect.stringContaining("no row [token]") }]);
    expect(inspect([logs, result])).not.toContain("hunter2");
  });

  test("that hangs is given up on", async () => {
    const signals: AbortSignal[] = [];
    const authenticate = ({ signal }) => new Promise<undefined>(() => signals.push(signal));
    const { as } = await started({ authenticate, limits: { authTimeoutMs: 300 } });
    await until(async () => (await outcome(as)).status === "UNAVAILABLE" && signals.length > 0);
    await until(() => signals.every(({ aborted }) => aborted));
  });

  test("can end a stream, but a far expiry does not", async () => {
    const controller = new AbortController();
    const { as, server } = await started({
      authenticate: () => ({ proxy: "a", revoked: controller.signal, expires: Date.now() + 2 ** 32 }),
    });
    const client = await served(as);
    server.publish("a", clusters("next"));
    expect((await client.accept()).names).toEqual(["next"]);
    controller.abort();
    server.publish("a", clusters("last"));
    expect([(await client.ended).code, client.replies.length]).toEqual([status.UNAUTHENTICATED, 2]);
    expect(await outcome(as)).toMatchObject({ status: "UNAUTHENTICATED", replies: 0 });
  });
});

describe("callers with no credential", () => {
  test("lose their oldest connections first, and a proxy keeps its own", async () => {
    const { as, connect, server } = await started({ limits: { maxUnauthenticated: 4, authTimeoutMs: 600_000 } });
    const first = await served(as);
    const idle: net.Socket[] = [];
    while (idle.length < 10) await once((idle[idle.length] = connect()), "connect");
    await until(() => idle.slice(0, 6).every(({ closed }) => closed));
    expect(idle.filter(({ closed }) => !closed)).toHaveLength(4);
    expect((await served({ ...as, node: "b", token: "b" })).names).toEqual(["of-b"]);
    server.publish("a", clusters("next"));
    expect((await first.accept()).names).toEqual(["next"]);
  });

  test("cannot stay connected, even within the TLS handshake", async () => {
    const { connect } = await started({ tls: (await serverCertificates()).tls, limits: { authTimeoutMs: 50 } });
    const socket = connect();
    expect(await until(() => socket.closed)).toBe(true);
  });

  test("have none of a large request read, few refusals logged, and few streams held", async () => {
    const { xds, logs } = await started({ limits: { maxUnauthenticated: 40, authTimeoutMs: 600_000 } });
    const session = http2.connect(`http://${xds}`).on("error", () => {});
    onTestFinished(() => session.destroy());
    const refused = async () => {
      const path = "/envoy.service.status.v3.ClientStatusDiscoveryService/FetchClientStatus";
      const stream = session.request({ ":method": "POST", ":path": path, "content-type": "application/grpc" });
      // The head of a 32 MiB message, whose rest never comes.
      stream.on("error", () => {}).write(Buffer.from([0, 2, 0, 0, 0]));
      return (await once(stream, "response"))[0]["grpc-status"];
    };
    for (let count = 0; count < 39; count++) expect(await refused()).toBe("16");
    expect(logs.length).toBeLessThan(39);
    void refused().catch(() => {});
    await until(() => session.destroyed);
  });
});

describe("the certificate", () => {
  test("follows a swapped link and a rename, outlasts bad files, and leaves open streams alone", async () => {
    const [one, two, three] = await Promise.all([1, 2, 3].map(() => serverCertificates()));
    const { path } = folderWith();
    symlinkSync(one.dir, path("live"));
    const tls = { certFile: path("live/cert.pem"), keyFile: path("live/key.pem") };
    const { as, logs, server } = await started({ tls });
    const logged = (text: string) => until(() => inspect(logs).includes(text));
    const first = await served({ ...as, caCert: one.caCert });
    for (const caCert of [undefined, two.caCert]) expect((await outcome({ ...as, caCert })).status).toBe("UNAVAILABLE");

    symlinkSync(two.dir, path("next"));
    renameSync(path("next"), path("live"));
    await logged("reloaded");
    writeFileSync(tls.certFile, three.cert + three.caCert.slice(0, 200));
    await logged("is not the key");
    renameSync(three.tls.keyFile, tls.keyFile);
    await logged("broken chain");
    await served({ ...as, caCert: two.caCert });
    renameSync(three.tls.certFile, tls.certFile);
    await until(() => served({ ...as, caCert: three.caCert }));

    server.publish("a", clusters("next"));
    expect((await first.accept()).names).toEqual(["next"]);
    for (const trace of [one, two, three].flatMap(({ key }) => tracesOf(key)))
      expect(inspect(logs)).not.toContain(trace);
  });

  test("must be good at the start, and the error quotes no key", async () => {
    const { tls, key } = await serverCertificates();
    for (const [files, problem] of [
      [{ certFile: tls.keyFile }, "key.pem is not a PEM certificate"],
      [{ keyFile: tls.certFile }, "cert.pem is not an unencrypted PEM private key"],
      [{ keyFile: `${tls.keyFile}.gone` }, "cannot read the TLS key"],
      [{ keyFile: key }, "not their contents"],
    ] as const) {
      const error = await started({ tls: { ...tls, ...files } }).catch((thrown) => thrown);
      expect(error.message).toContain(problem);
      for (const trace of tracesOf(key)) expect(inspect(error)).not.toContain(trace);
    }
  });
});

test("only loopback addresses and localhost count as loopback", () => {
  const local = ["127.0.0.1:1", "127.9.9.9", "[::1]:1", "::1", "[::ffff:127.0.0.1]:1", "LocalHost:1"];
  const others = ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "127.0.0.1.example.com:1", "localhost.example:1", "0:1", ""];
  expect([...local, ...others].filter(isLoopback)).toEqual(local);
});

test("listening beyond loopback takes TLS and authentication, or `insecure`", async () => {
  // So that nothing is bound, whatever the guard does.
  const listen = vi.spyOn(net.Server.prototype, "listen").mockImplementation(() => {
    throw new Error("would bind");
  });
  onTestFinished(() => listen.mockRestore());
  const { tls } = await serverCertificates();
  const alone = (options) => createXdsServer(options).listen("0.0.0.0:0");
  const plane = (options) => createControlPlane({ ...options, xds: { listen: "0.0.0.0:0" } });
  await expect(alone({})).rejects.toThrow("without TLS and authentication");
  await expect(alone({ tls })).rejects.toThrow("without authentication");
  await expect(alone({ authenticate: byName })).rejects.toThrow("without TLS,");
  await expect(plane({})).rejects.toThrow(/refusing to listen on 0.0.0.0:0.*--insecure/);
  await expect(plane({ requireTokens: true })).rejects.toThrow("without TLS,");
  expect(listen).not.toHaveBeenCalled();
  await expect(alone({ tls, authenticate: byName })).rejects.toThrow("would bind");
  await expect(alone({ insecure: true })).rejects.toThrow("would bind");
  for (const options of [{ tls }, { insecure: true }]) await expect(plane(options)).rejects.toThrow("would bind");
});
