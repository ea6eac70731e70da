// `meshloom run --kubernetes --webhooks`, with its certificate.
import { spawn } from "node:child_process";
import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { join } from "node:path";
import { connect } from "node:tls";
import { expect, onTestFinished, test, vi } from "vitest";
import { ownTls } from "../../pkg/api/webhooks/certificate.ts";
import { loadedAuthority, newAuthority, serverCertificate } from "../../pkg/identity/certificates.ts";
import { memoryStore } from "../../pkg/sources/stores/store.ts";
import { folderWith } from "../support/folder.ts";
import { HOST, nextPort } from "../support/network.ts";
import { project, ROOT } from "../support/project.ts";
import { until } from "../support/wait.ts";
import { patched, post, review } from "../support/webhooks.ts";
import { mockApi } from "../unit/kubernetes-source-mock.ts";

const CONFIGURATIONS = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"].map((kind) => ({
  kind,
  metadata: { name: "meshloom" },
  webhooks: [{ name: "one.meshloom.io", failurePolicy: "Fail", clientConfig: { url: "https://localhost" } }],
}));
const POD = { apiVersion: "v1", kind: "Pod", metadata: { name: "web" }, spec: { containers: [{ name: "app" }] } };
const labelled = (name: string, labels = {}) => ({
  kind: "Namespace",
  metadata: { name, labels: { "kuma.io/sidecar-injection": "enabled", ...labels } },
});

async function started(kubeconfig: string, cwd: string, ...flags: string[]) {
  const [xds, api, webhooks] = [0, 1, 2].map(() => `${HOST}:${nextPort()}`);
  const args = ["run", "--kubernetes", "--kubeconfig", kubeconfig, "--xds", xds, "--api", api, "--webhooks", webhooks];
  const child = spawn(process.execPath, [join(ROOT, "dist/cli/main.js"), ...args, "--state", "state", ...flags], {
    cwd,
  });
  onTestFinished(() => void child.kill("SIGKILL"));
  let log = "";
  for (const output of [child.stdout, child.stderr]) output.on("data", (text) => (log += text));
  await until(() => child.exitCode !== null || log.includes("serving xDS"));
  expect(child.exitCode, log).toBe(null);
  return { child, xds, api, webhooks, log: () => log };
}

test("with no certificate it makes a CA, serves every port by it, and has the API server and the Pods trust it", async () => {
  const [cluster, { dir }] = [await mockApi(CONFIGURATIONS), folderWith({})];
  const run = await started(cluster.kubeconfig, dir);
  const hook = (kind: string) => cluster.get(`${kind}webhookconfigurations`, "meshloom").webhooks[0];
  const ca = atob(await until(() => hook("validating").clientConfig.caBundle ?? false));
  expect(hook("mutating")).toEqual({
    ...CONFIGURATIONS[0].webhooks[0],
    clientConfig: { url: "https://localhost", caBundle: btoa(ca) },
  });
  for (const address of [run.xds, run.api, run.webhooks]) {
    const socket = connect({ host: HOST, port: Number(address.split(":")[1]), ca, servername: "meshloom.default.svc" });
    await once(socket, "secureConnect");
    socket.destroy();
  }
  expect((await post(run.api, "/meshes", {}, { ca })).status).toBe(401);

  // No watch tells of these two, as when they were made a moment ago.
  cluster.silence();
  cluster.put(labelled("shop", { "kuma.io/mesh": "retail" }), { kind: "Mesh", metadata: { name: "retail" } });
  const inject = () => post(run.webhooks, "/inject", review({ namespace: "shop", object: POD }), { ca });
  const { body } = await inject();
  expect(body).toMatchObject({ kind: "AdmissionReview", response: { uid: "review-1", allowed: true } });
  const { metadata, spec } = patched(POD, body.response);
  expect(metadata.annotations["meshloom.io/ca-cert"]).toBe(ca);
  expect(spec.initContainers[1].args).toEqual(
    expect.arrayContaining(["--xds=meshloom.default.svc:5678", "--proxy=retail.$(POD_NAME).$(POD_NAMESPACE)"]),
  );

  // A namespace that cannot be read admits no Pod, and the API server's words stay in the log.
  cluster.intercept = ({ plural }) => (plural === "namespaces" ? 403 : undefined);
  const failed = await inject();
  expect([failed.status, failed.body.detail]).toEqual([500, "cannot review the object; see the control plane's log"]);
  cluster.intercept = undefined;

  const statusOf = async (path: string, sent: object | string, headers = {}) =>
    (await post(run.webhooks, path, sent, { ca, headers })).status;
  expect(await statusOf("/validate", "{")).toBe(400);
  expect(await statusOf("/validate", { ...review({}), apiVersion: "admission.k8s.io/v1beta1" })).toBe(400);
  expect(await statusOf("/inject", review({ object: { ...POD, spec: { containers: 1 } } }))).toBe(400);
  expect(await statusOf("/validate", "", { "content-length": 5 * 2 ** 20 })).toBe(413);
  expect(await statusOf("/inject", review({}), { "transfer-encoding": "chunked" })).toBe(200);
  const wordy = { ...POD, metadata: { annotations: { a: "a".repeat(300_000) } } };
  expect(await statusOf("/inject", review({ object: wordy }))).toBe(400);
  expect(await statusOf("/meshes", {})).toBe(404);
  expect(run.log()).not.toContain("PRIVATE KEY");

  run.child.kill("SIGTERM");
  expect(await once(run.child, "exit")).toEqual([0, null]);
  cluster.put(...CONFIGURATIONS);
  await started(cluster.kubeconfig, dir);
  expect(atob(await until(() => hook("mutating").clientConfig.caBundle ?? false))).toBe(ca);
});

test("with --tls-cert it serves that, hands Pods its CA, and leaves the caBundle to whoever made it", async () => {
  const authority = await newAuthority("example.com", 3600);
  const { certificate, key } = serverCertificate(loadedAuthority(authority), ["mesh.example.com"], 3600);
  const { dir } = folderWith({ "tls.crt": certificate + authority.certificate, "tls.key": key });
  const cluster = await mockApi([...CONFIGURATIONS, labelled("shop")]);
  const flags =
    "--tls-cert tls.crt --tls-key tls.key --sidecar-image mine:1 --sidecar-xds mesh.example.com:443 --sidecar-annotation traffic.kuma.io/exclude-outbound-ports=25";
  const { webhooks } = await started(cluster.kubeconfig, dir, ...flags.split(" "));
  const sent = review({ namespace: "shop", object: POD });
  const { metadata, spec } = patched(
    POD,
    (await post(webhooks, "/inject", sent, { ca: authority.certificate, servername: "mesh.example.com" })).body
      .response,
  );
  expect(metadata.annotations["meshloom.io/ca-cert"]).toBe(authority.certificate);
  expect(spec.initContainers).toMatchObject([
    { image: "mine:1", args: expect.arrayContaining(["--exclude-outbound-ports=25"]) },
    { image: "mine:1", args: expect.arrayContaining(["--xds=mesh.example.com:443"]) },
  ]);
  expect(cluster.requests.filter(({ plural }) => plural.endsWith("webhookconfigurations"))).toEqual([]);
});

test("replicas that start at once agree on the CA, and each renews its certificate under it", async () => {
  vi.useFakeTimers({ toFake: ["Date", "setInterval", "clearInterval"] });
  onTestFinished(() => void vi.useRealTimers());
  const [store, { signal }] = [memoryStore(), new AbortController()];
  const replicas = await Promise.all([ownTls(["one.example", "::1"], signal), ownTls(["two.example"], signal)]);
  await Promise.all(replicas.map((each) => each.adopt(store)));
  expect(replicas[0].caCert).toBe(replicas[1].caCert);

  let served = replicas[0].current;
  replicas[0].onChange((pair) => (served = pair));
  vi.advanceTimersByTime(100 * 86_400_000);
  const certificate = new X509Certificate(served.cert);
  expect(Date.parse(certificate.validTo) - Date.now()).toBeGreaterThan(88 * 86_400_000);
  expect(certificate.verify(new X509Certificate(replicas[1].caCert).publicKey)).toBe(true);
  expect([certificate.checkHost("one.example"), certificate.checkIP("::1")]).toEqual(["one.example", "::1"]);
});

test.for([
  ["--webhooks 127.0.0.1:0", "add --kubernetes"],
  ["--kubernetes --webhooks 127.0.0.1:0 --sidecar-annotation kuma.io/builtin-dns=maybe", "is neither on nor off"],
])("run %s is refused", async ([flags, message]) => {
  expect((await project().meshloom(`run ${flags}`)).stderr).toContain(message);
});
