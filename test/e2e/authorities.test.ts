// What a CA's own certificate, and those above it, mean for the certificates that it issues.
import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import tls from "node:tls";
import { expect, onTestFinished, test, vi } from "vitest";
import { definePolicy, z } from "../../pkg/policy/index.ts";
import { startApi } from "../support/api.ts";
import { describeWithEnvoy, startEnvoy } from "../support/envoy.ts";
import { get, HOST, httpBackend, nextPort } from "../support/network.ts";
import { rendered, startMesh } from "../support/plane.ts";
import { caller, endpoint, policy, service } from "../support/resources.ts";
import {
  ALLOW_ALL,
  CA_EXTENSIONS,
  mtlsMesh,
  opensslCertificate,
  permission,
  providedBy,
  testAuthority,
} from "../support/tls.ts";
import { until } from "../support/wait.ts";

const HOUR = 3600_000;
const NO_KEY_IDS = ["subjectKeyIdentifier=none", "authorityKeyIdentifier=none"];
const MILL = endpoint("mill-1", "mill", "http", 80, { servicePort: 8080 });

const bundled = (name: string, trustDomain: string, { certificate, key }, matchLabels = {}) =>
  policy("MeshIdentity", name, {
    selector: { dataplane: { matchLabels } },
    spiffeID: { trustDomain },
    provider: {
      type: "Bundled",
      bundled: {
        insecureAllowSelfSigned: true,
        ca: { certificate: { inlineString: certificate }, privateKey: { inlineString: key } },
      },
    },
  });

/** What is wrong with the Dataplane `mill-1`, and whether its inbound is open. */
async function outcome(...resources: unknown[]) {
  const { plane, call } = await startApi();
  await plane.apply([MILL, ...resources]);
  const { config, diagnostics } = (await call("GET /_proxies/default.mill-1/render")).body;
  return { open: config.listeners.length > 0, diagnostics };
}

const refused = (text: string) => ({
  open: false,
  diagnostics: [{ severity: "error", code: "no-certificate", message: expect.stringContaining(text) }],
});

function travel(milliseconds: number) {
  vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + milliseconds, shouldAdvanceTime: true });
  onTestFinished(() => void vi.useRealTimers());
}

async function certificateAt(port: number) {
  const socket = tls.connect(port, HOST, { rejectUnauthorized: false }).on("error", () => {});
  await once(socket, "secureConnect");
  const certificate = socket.getPeerX509Certificate()!;
  socket.destroy();
  return certificate;
}

describeWithEnvoy("certificates in Envoy", () => {
  test("CAs of one name are told apart, with or without key identifiers, and name constraints are kept to", async () => {
    const constrained = opensslCertificate("Root", [
      ...CA_EXTENSIONS,
      "nameConstraints=critical,permitted;URI:.farm.test,permitted;URI:crop",
    ]);
    const below = opensslCertificate("Below", CA_EXTENSIONS, constrained);
    // The CAs that Meshloom 0.1.0 stored have no key identifiers.
    const authorities = [
      ...[[], [], NO_KEY_IDS, NO_KEY_IDS].map((more) => opensslCertificate("Twin", [...CA_EXTENSIONS, ...more])),
      { ...below, certificate: below.certificate + constrained.certificate },
    ];
    const [app, inbound] = [await httpBackend("mill"), nextPort()];
    const callers = authorities.map((_, at) =>
      caller(`cart-${at}`, { [nextPort()]: "mill" }, { ca: `${at}`, crop: "rye" }),
    );
    const { proxy } = await startMesh("delta", [
      mtlsMesh(),
      ALLOW_ALL,
      endpoint("mill-1", "mill", "http", inbound, { servicePort: app.port }),
      ...authorities.map((ca, at) => bundled(`ca-${at}`, "west.farm.test", ca, { ca: `${at}` })),
      ...callers,
    ]);
    await Promise.all(["mill-1", ...callers.map(({ name }) => name)].map((name) => proxy(name)));
    const statuses = await Promise.all(
      callers.map(async ({ networking }) => (await get(networking.outbound[0].port)).status),
    );
    expect(statuses).toEqual([200, 200, 200, 200, 200]);
  });

  test("a CA ends when its root does, for what it issues and with no change to wake the control plane", async () => {
    const root = opensslCertificate("Short", CA_EXTENSIONS);
    const { certificate, key } = opensslCertificate("Long", CA_EXTENSIONS, root, 9);
    const [end, port] = [Date.parse(new X509Certificate(root.certificate).validTo), nextPort()];
    const mesh = (expiration: string) =>
      mtlsMesh({
        ...providedBy({ certificate: certificate + root.certificate, key }),
        dpCert: { rotation: { expiration } },
      });
    const { proxy, plane } = await startMesh("delta", [
      mesh("5d"),
      endpoint("mill-1", "mill", "http", port, { servicePort: 1 }),
    ]);
    await proxy("mill-1");
    expect(Date.parse((await certificateAt(port)).validTo)).toBe(end);
    travel(end - Date.now() - 300);
    await plane.apply([mesh("6d")]);
    await until(() => plane.diagnostics().some(({ message }) => message.includes("above the CA expired")));
  });

  test("an ignored inbound's identity is in the certificate, and looking never puts off its renewal", async () => {
    // With this plugin, a look from another zone is built apart from the connected proxy's configuration.
    const zonal = definePolicy({
      kind: "MeshZonal",
      conf: z.object({}),
      caller: ({ zone }) => zone,
      proxy: { finish() {} },
    });
    const [port, ignored] = [nextPort(), nextPort()];
    const mill = endpoint("mill-1", "mill", "http", port, { servicePort: 1 });
    mill.networking.inbound.push({
      port: ignored,
      servicePort: 1,
      state: "Ignored",
      tags: { "kuma.io/service": "bakery" },
    } as never);
    const { plane, call } = await startApi({ plugins: [zonal] });
    await plane.apply([
      mtlsMesh({ dpCert: { rotation: { expiration: "4s" } } }),
      mill,
      policy("MeshZonal", "z", { default: {} }),
    ]);
    await startEnvoy({ id: "default.mill-1", xds: plane.xdsAddress! });
    const first = await certificateAt(port);
    expect(first.subjectAltName).toMatch(/spiffe:\/\/default\/bakery, .*kuma:\/\/kuma.io\/service\/bakery, /);
    await expect(get(ignored)).rejects.toThrow("ECONNREFUSED");
    expect(plane.mesh().endpoints("bakery")).toEqual([]);

    const looks = ["explain", "render", "render?zone=far", "explain?zone=far"].map(
      (look) => `/_proxies/default.mill-1/${look}`,
    );
    await until(async () => {
      for (const path of [...looks, "/gui/data"])
        expect([path, (await call(`GET ${path}`)).status]).toEqual([path, 200]);
      return (await certificateAt(port)).serialNumber !== first.serialNumber;
    });
  });
});

test("a generated CA and what it issues have key identifiers", async () => {
  const ca = await testAuthority();
  const [root, leaf] = [ca.certificate, ca.issue(["spiffe://test/a"]).cert].map((pem) =>
    new X509Certificate(pem).raw.toString("hex"),
  );
  const [, id] = /0603551d0e04160414(.{40})/.exec(root)!;
  expect(leaf).toContain(`0603551d23041830168014${id}`);
  expect(leaf).toContain("0603551d0e04160414");
});

test("every certificate on a CA's path must be current, wherever its root is given", async () => {
  const root = opensslCertificate("Short", CA_EXTENSIONS);
  const { certificate, key } = opensslCertificate("Long", CA_EXTENSIONS, root, 9);
  const [other, stray] = [
    opensslCertificate("Other", CA_EXTENSIONS, undefined, 9),
    opensslCertificate("Stray", CA_EXTENSIONS),
  ];
  const trust = (value: string) =>
    policy("MeshTrust", "t", { trustDomain: "default", caBundles: [{ type: "Pem", pem: { value } }] });
  const [chained, alone] = [certificate + root.certificate, certificate].map((pem) =>
    mtlsMesh(providedBy({ certificate: pem, key })),
  );
  const fine = { open: true, diagnostics: [] };
  expect([await outcome(chained), await outcome(alone, trust(root.certificate))]).toEqual([fine, fine]);
  expect(await outcome(alone, trust(other.certificate))).toMatchObject(
    refused("put its root's certificate after its own"),
  );

  travel(-HOUR);
  expect(await outcome(chained)).toMatchObject(refused("is not valid until"));
  travel(48 * HOUR);
  for (const resources of [[chained], [alone, trust(root.certificate)]])
    expect(await outcome(...resources)).toMatchObject(refused('"CN=Short" above the CA expired on'));
  expect(await outcome(mtlsMesh(providedBy({ ...other, certificate: other.certificate + stray.certificate })))).toEqual(
    fine,
  );
});

test("name constraints that forbid the SPIFFE ID, or a tag that a permission needs, are an error", async () => {
  const constrained = (names: string) =>
    mtlsMesh(providedBy(opensslCertificate("Tight", [...CA_EXTENSIONS, `nameConstraints=${names}`])));
  for (const names of ["permitted;URI:.default", "excluded;URI:DEFAULT"])
    expect(await outcome(constrained(names))).toMatchObject(refused('forbid the trust domain "default"'));
  expect(await outcome(constrained("permitted;DNS:example.org"), permission("p", [service("mill"), "Deny"]))).toEqual({
    open: true,
    diagnostics: [],
  });

  const [mesh, unmet] = [constrained("permitted;URI:default"), { severity: "error", field: "spec.from[1].targetRef" }];
  const judged = (action: string) =>
    outcome(mesh, permission("p", [{ kind: "Mesh" }, "Allow"], [service("mill"), action]));
  expect(await judged("Allow")).toMatchObject({ open: true, diagnostics: [unmet] });
  // Without the tag in its certificate, the Dataplane would get past the Deny.
  expect(await judged("Deny")).toMatchObject({
    open: false,
    diagnostics: [unmet, { resource: "Dataplane/default/mill-1" }],
  });
});

test("a MeshIdentity that is permissive only because Mesh.mtls is gets a warning, until a MeshTLS settles it", async () => {
  const resources = [mtlsMesh({ mode: "PERMISSIVE" }), bundled("all", "farm.test", await testAuthority())];
  expect((await outcome(...resources)).diagnostics).toMatchObject([
    { severity: "warning", resource: "MeshIdentity/default/all", message: expect.stringContaining("add a MeshTLS") },
  ]);
  for (const mode of ["Strict", "Permissive"])
    expect(
      (await outcome(...resources, policy("MeshTLS", "t", { rules: [{ default: { mode } }] }))).diagnostics,
    ).toEqual([]);
});

test("a missing Secret is a warning and an unusable one an error, whatever their names say", async () => {
  const provided = (key: object) => mtlsMesh({ type: "provided", conf: { cert: key, key } });
  expect((await outcome(provided({ secret: "later" }))).diagnostics).toMatchObject([
    { severity: "warning", code: "not-found" },
  ]);
  expect(await outcome(provided({ inlineString: "there is no" }))).toMatchObject(refused("is not PEM"));
});

test("an ExternalService with TLS and no caCert is warned about, and is still called", async () => {
  const external = (settings: object) => ({
    type: "ExternalService",
    name: "weather",
    tags: { "kuma.io/service": "weather" },
    networking: { address: `${HOST}:443`, tls: settings },
  });
  const { certificate } = await testAuthority();
  const seen = (settings: object) => rendered([external(settings), caller("web", { 1: "weather" })]);
  const { diagnostics, clusters } = await seen({ enabled: true });
  expect(diagnostics).toMatchObject([{ severity: "warning", code: "public-ca", field: "networking.tls" }]);
  expect(JSON.stringify(clusters)).toMatch(/"portValue":443.*public_roots|public_roots.*"portValue":443/);
  for (const settings of [{ enabled: false }, { enabled: true, caCert: { inlineString: certificate } }])
    expect((await seen(settings)).diagnostics).toEqual([]);
});
