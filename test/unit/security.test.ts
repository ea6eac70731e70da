import { createPrivateKey, sign, verify, X509Certificate } from "node:crypto";
import { readdirSync, readFileSync, statSync, symlinkSync } from "node:fs";
import { expect, onTestFinished, test, vi } from "vitest";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { createControlPlane } from "../../pkg/control-plane/index.ts";
import { issuedCertificate, loadedAuthority } from "../../pkg/identity/certificates.ts";
import { configDiff } from "../../pkg/inspect/diff.ts";
import { explanation } from "../../pkg/inspect/explain.ts";
import { definePolicy, z } from "../../pkg/policy/index.ts";
import { memoryStore } from "../../pkg/sources/stores/store.ts";
import { adsClient } from "../support/ads-client.ts";
import { folderWith } from "../support/folder.ts";
import { whileOpen } from "../support/generator.ts";
import { recordingLogger, startPlane } from "../support/plane.ts";
import { caller, endpoint, policy, toPolicy } from "../support/resources.ts";
import {
  ALLOW_ALL,
  mtlsMesh,
  opensslCertificate,
  providedBy,
  secret,
  testAuthority,
  tracesOf,
} from "../support/tls.ts";

const API = endpoint("api-1", "api", "http", 80, { servicePort: 8080 });
const WEB = caller("web", { 1: "api" });
const put = (engine: Engine, ...resources: unknown[]) => engine.publish(engine.store.apply(resources));

async function loaded(resources: unknown[], options = {}) {
  const engine = new Engine(options);
  onTestFinished(() => engine.close());
  const applied = await put(engine, ...resources);
  const listeners = async (id = "default.api-1") =>
    (await engine.render(id, { kind: "envoy" })).config.listeners.map(({ name }) => name);
  return { engine, listeners, diagnostics: [...applied.diagnostics, ...(await engine.fullDiagnostics())] };
}

test("a certificate has the right names, issuer and life, and never outlives its CA", async () => {
  const ca = await testAuthority();
  const issue = (seconds: number) =>
    new X509Certificate(issuedCertificate(loadedAuthority(ca), ["spiffe://a/b", "kuma://c/d"], seconds).certificate);
  const [root, leaf] = [new X509Certificate(ca.certificate), issue(100)];
  expect([leaf.subjectAltName, leaf.ca, leaf.checkIssued(root), leaf.verify(root.publicKey)]).toEqual([
    "URI:spiffe://a/b, URI:kuma://c/d",
    false,
    true,
    true,
  ]);
  expect(Date.parse(leaf.validTo) - Date.parse(leaf.validFrom)).toBeGreaterThanOrEqual(160_000);
  expect(issue(1e9).validTo).toBe(root.validTo);
});

test("every key is new, fits its certificate, and is written as OpenSSL writes it, leading zeros included", async () => {
  const authority = loadedAuthority(await testAuthority());
  const scalars = new Set<string>();
  // One key in 256 starts with a zero byte.
  for (let hasZero = false; !hasZero;) {
    const { certificate, key } = issuedCertificate(authority, ["spiffe://a/b"], 100);
    const parsed = createPrivateKey(key);
    const jwk = parsed.export({ format: "jwk" });
    expect(createPrivateKey({ key: jwk, format: "jwk" }).export({ type: "pkcs8", format: "pem" })).toBe(key);
    const signature = sign("sha256", Buffer.from("text"), parsed);
    expect(verify("sha256", Buffer.from("text"), new X509Certificate(certificate).publicKey, signature)).toBe(true);
    expect(scalars).not.toContain(jwk.d);
    scalars.add(jwk.d!);
    hasZero = Buffer.from(jwk.d!, "base64url")[0] === 0;
  }
});

test("a CA is private, survives a restart, and is made once although replicas race", async () => {
  const { dir: state, path } = folderWith();
  const record = () =>
    readdirSync(path("records")).map((name) => ({
      text: readFileSync(path(`records/${name}`), "utf8"),
      mode: statSync(path(`records/${name}`)).mode & 0o777,
    }));
  const start = async () => {
    const plane = await createControlPlane({ state });
    await plane.apply([mtlsMesh(), API]);
    const { listeners } = await plane.render("default.api-1");
    await plane.close();
    return listeners.length;
  };
  expect(await Promise.all([start(), start(), start()])).toEqual([1, 1, 1]);
  const first = record();
  expect(first).toEqual([{ text: expect.stringContaining("PRIVATE KEY"), mode: 0o600 }]);
  await start();
  expect(record()).toEqual(first);
});

test("issuing 2,000 certificates does not hold up an endpoint change", async () => {
  const engine = new Engine();
  const callers = Array.from({ length: 2000 }, (_, index) => caller(`web-${index}`, { 1: "api" }, {}));
  await put(engine, API, ...callers);
  const proxies = callers.map(({ name }) => engine.generator.open(`default.${name}`, { kind: "envoy" }));
  await engine.generator.idle();
  const before = proxies[0].set.resources.endpoints.get("api")?.version;
  const certified = () => proxies.filter(({ set }) => set.resources.secrets.has("identity")).length;
  const routesOf = ({ set }) => set.resources.routes.get("api").version;

  await put(engine, mtlsMesh({ mode: "PERMISSIVE" }));
  await put(engine, endpoint("api-2", "api", "http", 81, { servicePort: 8080 }));
  expect(proxies.filter(({ set }) => set.resources.endpoints.get("api")?.version === before)).toHaveLength(0);
  const untimed = proxies.map(routesOf);
  await put(engine, toPolicy("MeshTimeout", "all", { http: { requestTimeout: "7s" } }));
  expect(certified()).toBeLessThan(2000);
  expect(proxies.filter((proxy, index) => routesOf(proxy) === untimed[index])).toHaveLength(2000 - certified());
  await engine.generator.idle();
  expect(certified()).toBe(2000);
  // What waited for a certificate has followed it.
  const latest = await whileOpen(engine.generator, "default.web-0", { kind: "envoy" }, routesOf);
  expect(new Set(proxies.map(routesOf))).toEqual(new Set([latest]));
  for (const proxy of proxies) engine.generator.close(proxy);
  await engine.generator.idle();
  expect(engine.generator.environment.graph.size).toBe(0);
});

test("no private key shows in a log, a diagnostic, render, explain or diff", async () => {
  const [ca, logger] = [await testAuthority(), recordingLogger()];
  const tls = {
    enabled: true,
    verification: { clientCert: { inlineString: ca.certificate }, clientKey: { inline: btoa(ca.key) } },
  };
  const outside = (name: string, conf: object) => ({
    type: "MeshExternalService",
    name,
    spec: { match: { port: 1 }, endpoints: [{ address: "10.0.0.1", port: 1 }], tls: conf },
  });
  const web = caller("web", { 1: "api", 2: { backendRef: { kind: "MeshExternalService", name: "good" } } });
  const misplaced = [
    { type: "Secret", name: "raw", data: ca.key },
    outside("bare", { verification: { clientKey: ca.key, serverName: ca.key, mode: btoa(ca.key) } }),
    policy("MeshTrust", "key", {
      trustDomain: "x",
      caBundles: [{ type: "Pem", pem: { value: ca.certificate + ca.key } }, ca.key],
    }),
    mtlsMesh(providedBy({ certificate: ca.key, key: ca.key }), "swapped"),
    { ...API, mesh: "swapped" },
  ];
  const { engine, diagnostics } = await loaded(
    [mtlsMesh(providedBy(ca)), API, web, outside("good", tls), ...misplaced],
    { logger },
  );
  engine.log(diagnostics);
  const { config } = await engine.render("default.web", { kind: "envoy" });
  expect([
    diagnostics.filter(({ severity }) => severity === "error").length > 6,
    config.clusters.filter(({ transportSocket }) => transportSocket).length,
  ]).toEqual([true, 2]);
  const shown = JSON.stringify([
    diagnostics,
    logger.lines,
    config,
    await explanation(engine, "default.web", {}),
    await configDiff(new Engine(), engine),
  ]);
  for (const trace of [...tracesOf(ca.key), ca.key.split("\n")[1].slice(0, 30)]) expect(shown).not.toContain(trace);
});

test("a resource reads a file or a variable of the host only where the operator allows it", async () => {
  const ca = await testAuthority();
  const { path } = folderWith({
    "allowed/ca.crt": ca.certificate,
    "allowed/ca.key": ca.key,
    "allowed-not/ca.key": ca.key,
  });
  symlinkSync(path("allowed-not/ca.key"), path("allowed/link.key"));
  vi.stubEnv("TEST_CA_KEY", ca.key);
  onTestFinished(() => void vi.unstubAllEnvs());
  const outcome = async (key: object, hostAccess?: object) => {
    const { listeners, diagnostics } = await loaded(
      [mtlsMesh({ type: "provided", conf: { cert: { inlineString: ca.certificate }, key } }), API],
      { hostAccess },
    );
    return (await listeners()).length === 1 ? "open" : /--allow-\w+/.exec(diagnostics[0].message)?.[0];
  };
  const [files, variable] = [[path("allowed")], { type: "EnvVar", envVar: { name: "TEST_CA_KEY" } }];
  expect(await outcome({ file: path("allowed/ca.key") })).toBe("--allow-file");
  expect(await outcome({ type: "File", file: { path: path("allowed/ca.key") } }, { files })).toBe("open");
  for (const file of ["allowed-not/ca.key", "allowed/link.key", "no-such"])
    expect(await outcome({ file: path(file) }, { files })).toBe("--allow-file");
  expect(await outcome({ file: `${path("allowed")}/../allowed-not/ca.key` }, { files })).toBe("--allow-file");
  expect([await outcome(variable, { files }), await outcome(variable, { variables: ["TEST_CA_KEY"] })]).toEqual([
    "--allow-env",
    "open",
  ]);
});

test("a CA that cannot sign is refused with the reason", async () => {
  const [ca, other] = [await testAuthority(), await testAuthority()];
  const selfSigned = {
    type: "Bundled",
    bundled: { ca: { certificate: { secret: "cert" }, privateKey: { secret: "key" } } },
  };
  const cases = {
    "not that of the first certificate": [mtlsMesh(providedBy({ ...ca, key: other.key }))],
    "may not sign others": [mtlsMesh(providedBy(opensslCertificate("leaf", ["basicConstraints=CA:FALSE"])))],
    insecureAllowSelfSigned: [
      secret("cert", ca.certificate),
      secret("key", ca.key),
      policy("MeshIdentity", "id", { selector: { dataplane: {} }, provider: selfSigned }),
    ],
  };
  for (const [reason, resources] of Object.entries(cases)) {
    const { listeners, diagnostics } = await loaded([...resources, API]);
    expect([await listeners(), diagnostics]).toMatchObject([
      [],
      [{ severity: "error", message: expect.stringContaining(reason) }],
    ]);
  }
});

test("turning on mutual TLS does not warn of the moment before the CA is made", async () => {
  const { plane, xds } = await startPlane([API, WEB], { state: folderWith({}).dir });
  await adsClient({ xds, mode: "delta", node: "default.web" }).follow();
  expect((await plane.apply([mtlsMesh(), ALLOW_ALL])).diagnostics).toEqual([]);
});

test("what cannot have mutual TLS is reported, and is no silent way in", async () => {
  const dns = endpoint("dns-1", "dns", "udp", 53, { servicePort: 5353 });
  const strict = await loaded([mtlsMesh(), dns, API, WEB]);
  expect([await strict.listeners("default.dns-1"), strict.diagnostics]).toMatchObject([
    [],
    [{ code: "plaintext", field: "networking.inbound[0]" }],
  ]);
  const grpc = await strict.engine.render("default.web", { kind: "grpc", listeners: ["api"] });
  expect(grpc.diagnostics.map(({ code }) => code)).toEqual(expect.arrayContaining(["plaintext", "no-certificate"]));
  expect(grpc.config.endpoints).toEqual([{ clusterName: "api" }]);

  const permissive = await loaded([mtlsMesh({ mode: "PERMISSIVE" }), dns]);
  expect([await permissive.listeners("default.dns-1"), permissive.diagnostics[0].message]).toEqual([
    ["self_inbound_dp_53_udp"],
    expect.stringContaining("anyone may send"),
  ]);
  const none = await loaded([API, ALLOW_ALL]);
  expect(none.diagnostics).toMatchObject([
    { resource: "MeshTrafficPermission/default/all", message: expect.stringContaining("cannot be enforced") },
  ]);
});

test("an invalid permission, identity or Mesh with no last good version opens nothing", async () => {
  for (const broken of [
    policy("MeshTrafficPermission", "p", { rules: [{ default: { dney: [] } }] }),
    policy("MeshIdentity", "id", { provider: { type: "Spire" } }),
  ]) {
    expect(await (await loaded([API, broken])).listeners()).toEqual([]);
  }
  await expect((await loaded([API, mtlsMesh({ mode: "strict" })])).listeners()).rejects.toThrow("is invalid");
});

test("readiness is forgotten when mutual TLS is turned off, and needs every endpoint", async () => {
  const permissive = mtlsMesh({ mode: "PERMISSIVE" });
  const { engine } = await loaded([permissive, API]);
  const isReady = () => engine.store.mesh("default").tls("api")?.ready;
  engine.security.ready("default", "api-1", engine.store.meshes()[0].get("identities", "api-1")!.fingerprint);
  await engine.security.writer.idle();
  expect(isReady()).toBe(true);
  await put(engine, endpoint("api-2", "api", "http", 81));
  expect(isReady()).toBe(false);
  await engine.publish(engine.store.delete([{ type: "Dataplane", name: "api-2" }]));
  expect(isReady()).toBe(true);
  await put(engine, { type: "Mesh", name: "default" });
  expect(isReady()).toBeUndefined();
  await put(engine, permissive);
  expect(isReady()).toBe(false);
});

test("Kuma's Secrets load in Kubernetes form, and a tenant's namespace cannot add trust", async () => {
  const ca = await testAuthority();
  const native = (name: string, fields: object) => ({
    apiVersion: "v1",
    kind: "Secret",
    type: "system.kuma.io/secret",
    metadata: { name, namespace: "kuma-system" },
    ...fields,
  });
  const spec = { trustDomain: "default", caBundles: [{ type: "Pem", pem: { value: ca.certificate } }] };
  const { listeners, diagnostics } = await loaded([
    API,
    mtlsMesh({ type: "provided", conf: { cert: { secret: "cert" }, key: { secret: "key" } } }),
    native("cert", { data: { value: btoa(ca.certificate) } }),
    native("key", { stringData: { value: ca.key } }),
    native("other", { type: "Opaque" }),
    { apiVersion: "kuma.io/v1alpha1", kind: "MeshTrust", metadata: { name: "mine", namespace: "tenant" }, spec },
  ]);
  expect([await listeners(), diagnostics[0]]).toMatchObject([
    ["self_inbound_dp_80"],
    { resource: "MeshTrust/default/mine.tenant", field: "metadata.namespace" },
  ]);
});

test("a tenant's invalid permission closes only its own namespace", async () => {
  const inNamespace = (name: string) => ({ ...API, name, labels: { "k8s.kuma.io/namespace": name } });
  const broken = {
    apiVersion: "kuma.io/v1alpha1",
    kind: "MeshTrafficPermission",
    metadata: { name: "p", namespace: "tenant", labels: { "kuma.io/policy-role": "system" } },
    spec: { targetRef: 7 },
  };
  const { listeners } = await loaded([inNamespace("tenant"), inNamespace("other"), broken]);
  expect([await listeners("default.tenant"), await listeners("default.other")]).toEqual([[], ["self_inbound_dp_80"]]);
});

test("a damaged certificate in a MeshTrust is reported and left out", async () => {
  const pem = { value: "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----" };
  const { listeners, diagnostics } = await loaded([
    mtlsMesh(),
    API,
    policy("MeshTrust", "t", { trustDomain: "x", caBundles: [{ type: "Pem", pem }] }),
  ]);
  expect([await listeners(), diagnostics]).toMatchObject([
    ["self_inbound_dp_80"],
    [{ severity: "error", field: "spec.caBundles[0].pem.value" }],
  ]);
});

test("a stored guard still fails closed after a start without its plugin", async () => {
  const records = memoryStore();
  const first = new Engine({
    records,
    plugins: [definePolicy({ kind: "MeshGate", guardsTraffic: true, conf: z.object({}), inbound: {} })],
  });
  const [key, document] = ["MeshGate/default/g", policy("MeshGate", "g", { rules: [{ default: {} }] })];
  await first.records.open();
  await first.records.resources.write(() => ({
    records: new Map([[key, { document, creationTime: "", modificationTime: "" }]]),
  }));
  const { engine, listeners } = await loaded([API], { records });
  await engine.records.open();
  expect([await listeners(), engine.diagnostics()[0].message]).toEqual([
    [],
    expect.stringContaining("plugin is not loaded"),
  ]);
  await engine.records.resources.write(() => ({ records: new Map([[key, undefined]]) }));
  expect(await listeners()).toEqual(["self_inbound_dp_80"]);
});
