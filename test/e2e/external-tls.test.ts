import { once } from "node:events";
import https from "node:https";
import type { TLSSocket } from "node:tls";
import { expect, onTestFinished, test } from "vitest";
import { describeWithEnvoy, MODES } from "../support/envoy.ts";
import { get, HOST, httpBackend, nextPort, tally } from "../support/network.ts";
import { startMesh } from "../support/plane.ts";
import { caller, NO_RETRIES } from "../support/resources.ts";
import { CA_EXTENSIONS, opensslCertificate, secret } from "../support/tls.ts";
import { until } from "../support/wait.ts";

/** It answers with the SNI and the client's name, and counts connections. */
async function outsideServer() {
  const ca = opensslCertificate("ca", CA_EXTENSIONS);
  const { certificate: cert, key } = opensslCertificate("server", [`subjectAltName=DNS:api.test,IP:${HOST}`], ca);
  const seen = { connections: 0 };
  const server = https.createServer(
    { cert, key, ca: ca.certificate, requestCert: true, rejectUnauthorized: false },
    ({ socket }, response) => {
      const peer = socket as TLSSocket;
      response.end(
        `${peer.servername || "no SNI"}, ${peer.authorized ? String(peer.getPeerCertificate().subject.CN) : "anonymous"}`,
      );
    },
  );
  const port = nextPort();
  await once(server.on("connection", () => seen.connections++).listen(port, HOST), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return { ca, port, seen, caCert: { inlineString: ca.certificate } };
}

const external = (name: string, port: number, verification: object) => ({
  type: "MeshExternalService",
  name,
  spec: {
    match: { port: 80, protocol: "http" },
    endpoints: [{ address: HOST, port }],
    tls: { enabled: true, verification },
  },
});
const to = (name: string) => ({ backendRef: { kind: "MeshExternalService", name } });
const answer = (port: number) => get(port).then(({ status, body }) => (status === 200 ? body : status));

describeWithEnvoy.for(MODES)("TLS to external services (%s)", (mode) => {
  test("verifies the server, sends SNI and presents a client certificate", async () => {
    const { ca, port, caCert } = await outsideServer();
    const [client, otherCa] = [
      opensslCertificate("meshed", [], ca),
      { inline: btoa(opensslCertificate("other", CA_EXTENSIONS).certificate) },
    ];
    const credentials = {
      clientCert: { type: "InsecureInline", insecureInline: { value: client.certificate } },
      clientKey: { type: "Secret", secretRef: { kind: "Secret", name: "key" } },
    };
    const cases: [object, string | number][] = [
      [{ caCert }, "no SNI, anonymous"],
      [{ caCert, serverName: "api.test", ...credentials }, "api.test, meshed"],
      [{ caCert, serverName: "wrong.test" }, 503],
      [{ caCert, serverName: "wrong.test", mode: "SkipSAN" }, "wrong.test, anonymous"],
      [
        { caCert, serverName: "wrong.test", subjectAltNames: [{ type: "Prefix", value: "api." }] },
        "wrong.test, anonymous",
      ],
      [{ caCert: otherCa, serverName: "api.test" }, 503],
      [{ serverName: "api.test" }, 503],
      [{ mode: "SkipAll" }, "no SNI, anonymous"],
    ];
    const ports = cases.map(() => nextPort());
    const { proxy } = await startMesh(mode, [
      NO_RETRIES,
      secret("key", client.key),
      ...cases.map(([verification], index) => external(`s${index}`, port, verification)),
      caller("web", Object.fromEntries(ports.map((out, index) => [out, to(`s${index}`)]))),
    ]);
    await proxy("web");
    expect(await Promise.all(ports.map(answer))).toEqual(cases.map(([, expected]) => expected));
  });

  test("a missing secret stops only the service that needs it, which is never reached without it", async () => {
    const [{ ca, port, seen }, plain] = [await outsideServer(), await httpBackend("plain")];
    const [needy, other] = [nextPort(), nextPort()];
    const { proxy, apply, remove, plane } = await startMesh(mode, [
      NO_RETRIES,
      external("needy", port, { caCert: { secret: "ca" } }),
      {
        type: "MeshExternalService",
        name: "plain",
        spec: { match: { port: 80, protocol: "http" }, endpoints: [{ address: HOST, port: plain.port }] },
      },
      caller("web", { [needy]: to("needy"), [other]: to("plain") }),
    ]);
    await proxy("web");
    expect([await answer(needy), await answer(other), seen.connections]).toEqual([503, "plain", 0]);
    expect(plane.diagnostics()).toMatchObject([
      {
        resource: "MeshExternalService/default/needy",
        field: "spec.tls",
        message: expect.stringContaining('no Secret "ca"'),
      },
    ]);

    await apply(secret("ca", ca.certificate));
    await until(async () => (await answer(needy)) === "no SNI, anonymous");
    await remove({ type: "Secret", name: "ca" });
    await until(async () => (await answer(needy)) === 503);
    expect([await answer(other), seen.connections]).toEqual(["plain", 1]);
  });

  test("each ExternalService of one service has its own TLS", async () => {
    const [{ port, caCert }, plain, out] = [await outsideServer(), await httpBackend("plain"), nextPort()];
    const legacy = (name: string, at: number, tls?: object) => ({
      type: "ExternalService",
      name,
      tags: { "kuma.io/service": "old", "kuma.io/protocol": "http" },
      networking: { address: `${HOST}:${at}`, tls },
    });
    const { proxy } = await startMesh(mode, [
      NO_RETRIES,
      legacy("a", port, { enabled: true, caCert, serverName: "api.test" }),
      legacy("b", plain.port),
      caller("web", { [out]: "old" }),
    ]);
    await proxy("web");
    expect(await tally(4, () => answer(out))).toEqual({ "api.test, anonymous": 2, plain: 2 });
  });
});
