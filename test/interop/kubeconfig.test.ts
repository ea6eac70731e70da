// The package holds only the part of the Kubernetes client that the build kept, so every way to connect is tried as installed.
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import https from "node:https";
import net from "node:net";
import { delimiter, join } from "node:path";
import { pipeline } from "node:stream";
import { UnsecuredJWT } from "jose";
import { afterEach, beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { folderWith } from "../support/folder.ts";
import { HOST } from "../support/network.ts";
import { INSTALLING, installedProject } from "../support/packed.ts";
import { CA_EXTENSIONS, opensslCertificate } from "../support/tls.ts";

let configuredApi;
beforeAll(async () => {
  ({ configuredApi } = await import(
    join(await installedProject(), "node_modules/meshloom/dist/sources/kubernetes/api.js")
  ));
}, INSTALLING.timeout);

afterEach(() => {
  vi.unstubAllEnvs().useRealTimers().restoreAllMocks();
});

async function listen(server: net.Server) {
  server.on("connection", (socket) => onTestFinished(() => void socket.destroy()));
  await once(server.listen(0, HOST), "listening");
  onTestFinished(() => void server.close());
  return (server.address() as net.AddressInfo).port;
}

/** A server that answers with who called it, and a folder with its CA and a client's certificate. */
async function apiServer(name = `IP:${HOST}`) {
  const ca = opensslCertificate("ca", CA_EXTENSIONS);
  const own = opensslCertificate("server", [`subjectAltName=${name}`], ca);
  const client = opensslCertificate("ada", ["extendedKeyUsage=clientAuth"], ca);
  const tls = { cert: own.certificate, key: own.key, ca: ca.certificate, requestCert: true, rejectUnauthorized: false };
  const port = await listen(
    https.createServer(tls, ({ headers, socket }: any, response) => {
      const certificate = socket.authorized ? socket.getPeerCertificate().subject.CN : undefined;
      response.end(
        JSON.stringify({ authorization: headers.authorization, as: headers["impersonate-user"], certificate }),
      );
    }),
  );
  const folder = folderWith({ "ca.crt": ca.certificate, "ada.crt": client.certificate, "ada.key": client.key });
  const kubeconfig = (user = {}, cluster = {}) => ({
    clusters: [
      { name: "c", cluster: { server: `https://${HOST}:${port}`, "certificate-authority": "ca.crt", ...cluster } },
    ],
    users: [{ name: "u", user }],
    contexts: [{ name: "x", context: { cluster: "c", user: "u", namespace: "team" } }],
    "current-context": "x",
  });
  const connectAs = (user?: object, cluster?: object) => {
    folder.write("config", JSON.stringify(kubeconfig(user, cluster)));
    return connect(folder.path("config"));
  };
  return { ...folder, ca, client, port, kubeconfig, connectAs };
}

async function connect(file?: string) {
  const api = await configuredApi(file);
  onTestFinished(() => api.close());
  return { namespace: api.namespace, whoAmI: () => api.json("/", { patienceMs: 30_000 }) };
}

const advanceClock = (ms: number) => vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + ms });
const provider = (name: string, config: object) => ({ "auth-provider": { name, config } });
const ID_TOKEN = new UnsecuredJWT().setExpirationTime("1d").encode();
const REFRESHED = {
  "cmd-path": "echo",
  "cmd-args": `'{"a":{"token":"new","until":"2999-01-01"}}'`,
  "token-key": "{.a.token}",
  "expiry-key": "{.a.until}",
};

test.for([
  ["a token", { token: "t" }, { authorization: "Bearer t" }],
  ["a password", { username: "ada", password: "p" }, { authorization: `Basic ${btoa("ada:p")}` }],
  ["impersonation", { token: "t", as: "bob" }, { authorization: "Bearer t", as: "bob" }],
  [
    "a certificate's relative path",
    { "client-certificate": "ada.crt", "client-key": "ada.key" },
    { certificate: "ada" },
  ],
  ["an OIDC token", provider("oidc", { "id-token": ID_TOKEN }), { authorization: `Bearer ${ID_TOKEN}` }],
  ["the gcp provider's command", provider("gcp", REFRESHED), { authorization: "Bearer new" }],
  ["the azure provider's command", provider("azure", REFRESHED), { authorization: "Bearer new" }],
])("a user is known by %s", async ([, user, seen]) => {
  const { connectAs } = await apiServer();
  expect(await (await connectAs(user)).whoAmI()).toEqual(seen);
});

test("certificates may be inline", async () => {
  const { connectAs, ca, client } = await apiServer();
  const { whoAmI } = await connectAs(
    { "client-certificate-data": btoa(client.certificate), "client-key-data": btoa(client.key) },
    { "certificate-authority": undefined, "certificate-authority-data": btoa(ca.certificate) },
  );
  expect(await whoAmI()).toEqual({ certificate: "ada" });
});

test("the server's name is verified, unless tls-server-name gives another or verifying is off", async () => {
  const { connectAs } = await apiServer("DNS:api.test");
  await expect((await connectAs()).whoAmI()).rejects.toThrow("altnames");
  expect(await (await connectAs({}, { "tls-server-name": "api.test" })).whoAmI()).toEqual({});
  expect(await (await connectAs({}, { "insecure-skip-tls-verify": true })).whoAmI()).toEqual({});
});

test("an exec plugin is run again only when its credential has expired", async () => {
  const { connectAs, client, path, write } = await apiServer();
  const expirationTimestamp = new Date(Date.now() + 3_600_000).toISOString();
  const issue = (status: object) => write("credential", JSON.stringify({ status: { ...status, expirationTimestamp } }));
  issue({ token: "first" });
  const env = [{ name: "CREDENTIAL", value: path("credential") }];
  const { whoAmI } = await connectAs({ exec: { command: "sh", args: ["-c", 'cat "$CREDENTIAL"'], env } });
  expect(await whoAmI()).toEqual({ authorization: "Bearer first" });
  issue({ clientCertificateData: client.certificate, clientKeyData: client.key });
  expect(await whoAmI()).toEqual({ authorization: "Bearer first" });
  advanceClock(3_600_000);
  expect(await whoAmI()).toEqual({ certificate: "ada" });
});

test("the files of KUBECONFIG are merged, and each one's paths are relative to itself", async () => {
  const { kubeconfig, path, write } = await apiServer();
  const { users, ...rest } = kubeconfig({
    "client-certificate": "../ada.crt",
    "client-key": "../ada.key",
    tokenFile: "jwt",
  });
  write("config", JSON.stringify(rest));
  write("people/config", JSON.stringify({ users }));
  write("people/jwt", "t");
  vi.stubEnv("KUBECONFIG", [path("config"), path("people/config")].join(delimiter));
  const { namespace, whoAmI } = await connect();
  expect({ namespace, ...(await whoAmI()) }).toEqual({
    namespace: "team",
    certificate: "ada",
    authorization: "Bearer t",
  });
});

test("a pod's service account is used, and its token is followed through a rotation", async () => {
  const { dir, port, write } = await apiServer();
  for (const name of ["accessSync", "readFileSync"] as const) {
    const real: any = fs[name];
    const moved = (file) =>
      typeof file === "string" ? file.replace(/^\/var\/run\/secrets\/.*serviceaccount/, dir) : file;
    vi.spyOn(fs, name).mockImplementation((file, ...rest) => real(moved(file), ...rest));
  }
  const env = { KUBECONFIG: "", HOME: dir, KUBERNETES_SERVICE_HOST: HOST, KUBERNETES_SERVICE_PORT: String(port) };
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  write("namespace", "mesh-system");
  write("token", "first");
  const { namespace, whoAmI } = await connect();
  expect({ namespace, ...(await whoAmI()) }).toEqual({ namespace: "mesh-system", authorization: "Bearer first" });
  write("token", "second");
  advanceClock(61_000);
  expect(await whoAmI()).toEqual({ authorization: "Bearer second" });
});

/** Each agrees to a tunnel in its protocol, and then hands the socket over. */
const PROXIES = {
  http: (tunnel) =>
    http.createServer().on("connect", (_, socket) => socket.write("HTTP/1.1 200 OK\r\n\r\n", () => tunnel(socket))),
  socks5: (tunnel) =>
    net.createServer((socket) =>
      socket.once("data", () => {
        socket.write(Uint8Array.of(5, 0));
        socket.once("data", () => {
          socket.write(Uint8Array.of(5, 0, 0, 1, 0, 0, 0, 0, 0, 0));
          tunnel(socket);
        });
      }),
    ),
};

test.for(Object.entries(PROXIES))("a proxy-url may be %s", async ([scheme, createProxy]) => {
  const { connectAs, port } = await apiServer("DNS:api.test");
  const tunnel = vi.fn((socket) => pipeline(socket, net.connect(port, HOST), socket, () => {}));
  const { whoAmI } = await connectAs(
    { token: "t" },
    { "tls-server-name": "api.test", "proxy-url": `${scheme}://${HOST}:${await listen(createProxy(tunnel))}` },
  );
  expect(await whoAmI()).toEqual({ authorization: "Bearer t" });
  expect(tunnel).toHaveBeenCalledOnce();
});
