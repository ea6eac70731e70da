import { spawn } from "node:child_process";
import { loadAll } from "js-yaml";
import { expect, onTestFailed, onTestFinished, test } from "vitest";
import { httpApp, httpCall, capturedDataplane, startCapturedMesh } from "../support/captured.ts";
import { describeWithNamespaces, MESHLOOM } from "../support/namespaces.ts";
import { HOST, nextPort } from "../support/network.ts";
import { ALLOW_ALL, mtlsMesh } from "../support/tls.ts";
import { until } from "../support/wait.ts";
import { ENABLED, injected } from "../support/webhooks.ts";
import { CHART, HELM, helm } from "./helm.ts";
import { KUBERNETES, startCluster } from "./kubernetes-cluster.ts";

HELM.announceIfMissing();
KUBERNETES.announceIfMissing();

const APP = { name: "app", image: "app", livenessProbe: { httpGet: { port: 8080, path: "/live" } } };

/** The chart, with a Service that leads to a port of this machine. A replica has only the rights that the chart gives. */
async function installed() {
  const [cluster, port] = [await startCluster(), nextPort()];
  onTestFinished(() => cluster.close());
  const objects = loadAll(await helm("template", "meshloom", CHART, "--namespace", "kuma-system")) as any[];
  for (const { clientConfig } of objects.flatMap(({ webhooks = [] }) => webhooks)) clientConfig.service.port = port;
  objects.find(({ kind }) => kind === "Service").spec = { type: "ExternalName", externalName: HOST };
  await cluster.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name: "kuma-system" } }, ...objects);
  const { kubeconfig } = await cluster.access("kuma-system", "meshloom");

  function startReplica() {
    const flags = `--kubernetes --store kubernetes --xds ${HOST}:0 --api ${HOST}:0 --webhooks ${HOST}:${port}`;
    const child = spawn(MESHLOOM[0], [MESHLOOM[1], "run", "--kubeconfig", kubeconfig, ...flags.split(" ")]);
    let log = "";
    for (const output of [child.stdout, child.stderr]) output.on("data", (text) => (log += text));
    onTestFinished(() => void child.kill("SIGKILL"));
    onTestFailed(() => console.error(log));
    return child;
  }
  return { cluster, startReplica };
}

test.skipIf(!HELM.available || !KUBERNETES.available)(
  "the API server calls both webhooks",
  { timeout: 600_000 },
  async () => {
    const { cluster, startReplica } = await installed();
    const replica = startReplica();
    const policies = "/apis/kuma.io/v1alpha1/namespaces/kuma-system/meshtrafficpermissions";
    const allow = (conf: object) => ({
      apiVersion: "kuma.io/v1alpha1",
      kind: "MeshTrafficPermission",
      metadata: { name: "all", finalizers: ["example.com/hold"] },
      spec: { from: [{ targetRef: { kind: "Mesh" }, default: conf }] },
    });
    const typo = allow({ action: "Allow", acton: "Allow" });
    const refusal = /denied the request: error: MeshTrafficPermission.*default.acton: is not a known field/;
    await until(() => expect(cluster.call("POST", `${policies}?dryRun=All`, typo)).rejects.toThrow(refusal), 120_000);
    await expect(cluster.call("POST", policies, typo)).rejects.toThrow(refusal);
    const { metadata } = await cluster.call("POST", policies, allow({ action: "Allow" }));
    await expect(cluster.call("PUT", `${policies}/all`, { ...typo, metadata })).rejects.toThrow(refusal);

    await cluster.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name: "shop", ...ENABLED } });
    const pods = "/api/v1/namespaces/shop/pods";
    const create = (own: object = {}, spec: object = { containers: [APP] }) =>
      cluster.call("POST", pods, {
        metadata: { generateName: "web-", ...own },
        spec: { serviceAccountName: "web", ...spec },
      });
    const pod = await until(create);
    expect(pod.spec.initContainers.map(({ name }) => name)).toEqual(["kuma-init", "kuma-sidecar"]);
    expect(pod.spec.containers[0].livenessProbe.httpGet.port).toBe(9001);
    const { labels, annotations } = pod.metadata;
    expect((await create({ labels, annotations }, pod.spec)).spec).toEqual(pod.spec);
    const edit = (path: string, patch: object) => cluster.call("PATCH", path, patch, "application/merge-patch+json");
    await expect(
      edit(`${pods}/${pod.metadata.name}`, { metadata: { labels: { "kuma.io/mesh": "b" } } }),
    ).rejects.toThrow("is fixed");
    await expect(create({ labels: { "kuma.io/workload": "bank" } })).rejects.toThrow("is set by the control plane");
    expect(
      (await create({}, { containers: [{ name: "a", image: "a" }], hostNetwork: true })).spec.initContainers,
    ).toBeUndefined();

    const inRetail = { labels: { "kuma.io/mesh": "retail" } };
    await expect(create(inRetail)).rejects.toThrow("there is no Mesh");
    const ca = { name: "ca", type: "provided", conf: { cert: { secret: "cert" }, key: { secret: "key" } } };
    const spec = { mtls: { enabledBackend: "ca", backends: [ca] } };
    const mesh = { apiVersion: "kuma.io/v1alpha1", kind: "Mesh", metadata: { name: "retail" }, spec };
    const key = { apiVersion: "v1", kind: "Secret", type: "system.kuma.io/secret", data: { value: btoa("key") } };
    await cluster.apply(mesh, { ...key, metadata: { name: "key", namespace: "kuma-system", ...inRetail } });
    const member = { apiVersion: "v1", kind: "Pod", metadata: (await create(inRetail)).metadata };
    await cluster.setStatus(member, { phase: "Running", podIP: "192.0.2.1", podIPs: [{ ip: "192.0.2.1" }] });
    const deletion = (path: string) => expect(cluster.call("DELETE", `${path}?dryRun=All`)).rejects;
    await until(() => deletion("/apis/kuma.io/v1alpha1/meshes/retail").toThrow("still has Dataplanes"));
    await deletion("/api/v1/namespaces/kuma-system/secrets/key").toThrow("is part of a CA");

    // The typo gets in while nothing validates. The next replica has the same CA, from the cluster.
    replica.kill("SIGKILL");
    await until(() => expect(create()).rejects.toThrow("failed calling webhook"));
    const validator = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/meshloom";
    const setPolicy = (value: string) =>
      cluster.call(
        "PATCH",
        validator,
        [{ op: "replace", path: "/webhooks/0/failurePolicy", value }],
        "application/json-patch+json",
      );
    await setPolicy("Ignore");
    await until(() => edit(`${policies}/all`, { spec: typo.spec }));
    await setPolicy("Fail");
    startReplica();
    expect((await until(create, 120_000)).metadata.annotations).toEqual(annotations);
    await cluster.call("DELETE", `${policies}/all`);
    await edit(`${policies}/all`, { metadata: { finalizers: null } });
    await expect(cluster.call("GET", `${policies}/all`)).rejects.toThrow("404");
  },
);

describeWithNamespaces("under strict mutual TLS", () => {
  test("the kubelet's probes reach the app by way of the agent, in both IP families, and nothing else does", async () => {
    const mesh = await startCapturedMesh([mtlsMesh(), ALLOW_ALL]);
    const [node, web] = [await mesh.addHost("node"), await mesh.addHost("web")];
    const requests = await httpApp(web, 8080);
    const app = { ...APP, readinessProbe: { tcpSocket: { port: 8080 } }, startupProbe: { tcpSocket: { port: 8081 } } };
    const annotations = { "kuma.io/builtin-dns-port": "25053" };
    const { spec } = (await injected({ metadata: { annotations }, spec: { containers: [app] } })).pod;
    const [capture, sidecar] = spec.initContainers;
    // With the one capability that its container has.
    const confined = "setpriv --no-new-privs --inh-caps -all --bounding-set -all,+net_admin".split(" ");
    expect(await web.run(...confined, ...MESHLOOM, ...capture.args)).toMatchObject({ status: 0 });
    const inbound = [8080, 8081].map((port) => ({ port, tags: { "kuma.io/service": `web-${port}` } }));
    const flags = sidecar.args.filter((each: string) => /^--(probe|dns)/.test(each));
    await mesh.startAgent(web, capturedDataplane(web, { inbound }), flags);

    const paths = ["/ready", "/app/livenessProbe", "/app/readinessProbe", "/app/startupProbe", "/8080/live"];
    for (const address of [web.address, web.address6]) {
      const answers = paths.map((path) => httpCall(node, 9001, address, { path }));
      expect(await Promise.all(answers)).toEqual(["", "", "", 503, 404]);
      expect(await httpCall(node, 8080, address, { path: "/live" })).toBe("closed");
    }
    expect(requests.map(({ url }) => url)).toEqual(["/live", "/live"]);
    await until(async () =>
      expect(await web.sh("getent ahostsv4 web-8080.mesh")).toContain(mesh.addressOf("web-8080")),
    );
  });
});
