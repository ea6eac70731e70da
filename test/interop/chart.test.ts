import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import https from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { loadAll } from "js-yaml";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { folderWith } from "../support/folder.ts";
import { HOST, nextPort } from "../support/network.ts";
import { until } from "../support/wait.ts";
import { CHART, HELM, helm } from "./helm.ts";
import { KUBERNETES, startCluster, type Cluster } from "./kubernetes-cluster.ts";

const COMMAND = join(import.meta.dirname, "../../dist/cli/main.js");
const INJECTION = "kuma.io/sidecar-injection";

const rendered = async (...args: string[]) => loadAll(await helm("template", "meshloom", CHART, ...args)) as any[];
const byName = (objects: any[]) =>
  Object.fromEntries(objects.map((each) => [`${each.kind}/${each.metadata.name}`, each]));

HELM.announceIfMissing();

describe.skipIf(!HELM.available)("the chart", { timeout: 300_000 }, () => {
  test("passes Helm's lint, and refuses a value that it does not have", async () => {
    expect(await helm("lint", "--strict", CHART)).toContain("0 chart(s) failed");
    await expect(rendered("--set", "replica=3")).rejects.toThrow("'replica' not allowed");
  });

  test.for(["kuma-system", "123"])("has what `meshloom kubernetes` prints for the namespace %s", async (namespace) => {
    const printed = loadAll(String(execFileSync(process.execPath, [COMMAND, "kubernetes", "--namespace", namespace])));
    const { [`Namespace/${namespace}`]: _, ...expected } = byName(printed);
    const objects = byName(await rendered("--namespace", namespace));
    for (const [name, object] of Object.entries(expected)) {
      if (object.kind === "CustomResourceDefinition")
        object.metadata.annotations = { "helm.sh/resource-policy": "keep" };
      expect(objects[name]).toEqual(object);
    }
    expect(
      Object.keys(objects)
        .filter((name) => !(name in expected))
        .toSorted(),
    ).toEqual(
      [
        "Deployment",
        "MutatingWebhookConfiguration",
        "PodDisruptionBudget",
        "Service",
        "ValidatingWebhookConfiguration",
      ].map((kind) => `${kind}/meshloom`),
    );
  });

  test("passes values on as they are, and can leave the definitions out", async () => {
    const [args, env] = [["--plugin=/a: b #c"], [{ name: "A", value: "1\n2" }]];
    const values = JSON.stringify({ args, env, listenAddress: "[::]", installDefinitions: false });
    const objects = await rendered("--set-json", values);
    expect(objects.map(({ kind }) => kind)).not.toContain("CustomResourceDefinition");
    const [container] = byName(objects)["Deployment/meshloom"].spec.template.spec.containers;
    expect(container).toMatchObject({
      args: expect.arrayContaining([...args, "--xds=[::]:5678"]),
      env: expect.arrayContaining(env),
    });
  });
});

describe.skipIf(!HELM.available || !KUBERNETES.available)("in a cluster", { timeout: 300_000 }, () => {
  let cluster: Cluster;
  const release = (...args: string[]) =>
    helm(...args, "--namespace", "kuma-system", "--kubeconfig", cluster.adminKubeconfig);
  const addNamespace = (name: string, labels: object) =>
    cluster.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name, labels } });
  const DEPLOYMENT = "/apis/apps/v1/namespaces/kuma-system/deployments/meshloom";

  /** The webhook that keeps the Pod out, since nothing answers it. */
  const refuser = (namespace: string, { metadata, spec = { containers: [{ name: "app", image: "app" }] } }: any) =>
    cluster
      .call("POST", `/api/v1/namespaces/${namespace}/pods?dryRun=All`, { metadata: { name: "a", ...metadata }, spec })
      .then(
        () => "none",
        (error) => /failed calling webhook \\"(\w+)\./.exec(error.message)?.[1] ?? error.message,
      );

  beforeAll(async () => void (cluster = await startCluster()), 600_000);
  afterAll(() => cluster?.close());

  test("it installs, and its own Pods start in a labelled, restricted namespace while nothing answers the webhooks", async () => {
    await addNamespace("kuma-system", { [INJECTION]: "enabled", "pod-security.kubernetes.io/enforce": "restricted" });
    await release("install", "meshloom", CHART);
    const { replicas, template } = (await cluster.call("GET", DEPLOYMENT)).spec;
    await until(async () => expect(await refuser("kuma-system", { spec: template.spec })).toBe("namespace"));
    expect([replicas, await refuser("kuma-system", template)]).toEqual([2, "none"]);
  });

  test("meanwhile labelled Pods and policies are kept out, and other Pods are not", async () => {
    const values = [undefined, "enabled", "true", "enable", "disabled", "false"];
    for (const value of values) {
      await addNamespace(`is-${value}`, { [INJECTION]: value });
      const refusers = values.map((own) => refuser(`is-${value}`, { metadata: { labels: { [INJECTION]: own } } }));
      const unlabelled = ["enabled", "true", "enable"].includes(value!) ? "namespace" : "none";
      expect(await Promise.all(refusers)).toEqual([unlabelled, "pod", "pod", "pod", "none", "none"]);
    }
    expect(await refuser("kube-system", { metadata: { labels: { [INJECTION]: "enabled" } } })).toBe("none");
    await expect(
      cluster.apply({ apiVersion: "kuma.io/v1alpha1", kind: "Mesh", metadata: { name: "default" }, spec: {} }),
    ).rejects.toThrow("resources.validate.meshloom.io");
  });

  test("a running Pod can be edited meanwhile, except in what bears on its identity", async () => {
    const injected = { "kuma.io/sidecar-injected": "true" };
    const [pods, spec] = ["/api/v1/namespaces/is-undefined/pods", { containers: [{ name: "app", image: "app" }] }];
    const validator = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/meshloom";
    const edit = (name: string, metadata: object) =>
      cluster.call("PATCH", `${pods}/${name}`, { metadata }, "application/merge-patch+json");
    const setPolicy = (value: string) =>
      cluster.call(
        "PATCH",
        validator,
        [{ op: "replace", path: "/webhooks/1/failurePolicy", value }],
        "application/json-patch+json",
      );
    await setPolicy("Ignore");
    await until(() => cluster.call("POST", pods, { metadata: { name: "in", annotations: injected }, spec }));
    await setPolicy("Fail");
    await until(async () =>
      expect(await refuser("is-undefined", { metadata: { annotations: injected } })).toBe("pods"),
    );
    await cluster.call("POST", pods, { metadata: { name: "out" }, spec });

    await edit("in", { labels: { version: "2" }, annotations: { note: "a" } });
    await edit("out", { labels: { "kuma.io/mesh": "other" } });
    for (const [name, metadata] of [
      ["in", { labels: { "kuma.io/mesh": "other" } }],
      ["in", { labels: { "kuma.io/workload": "bank" } }],
      ["in", { annotations: null }],
      ["out", { annotations: injected }],
    ] as const)
      await expect(edit(name, metadata)).rejects.toThrow("pods.validate.meshloom.io");
  });

  test("its service account may not read other namespaces' Secrets, or change what is not its own", async () => {
    const may = async (verb: string, resource: string, namespace?: string, name?: string, group?: string) => {
      const spec = {
        user: "system:serviceaccount:kuma-system:meshloom",
        resourceAttributes: { verb, resource, namespace, name, group },
      };
      return (await cluster.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", { spec })).status
        .allowed;
    };
    expect(await may("update", "secrets", "kuma-system", "meshloom-store")).toBe(true);
    const forbidden: Parameters<typeof may>[] = [
      ...["get", "list", "watch", "create"].map((verb): Parameters<typeof may> => [verb, "secrets", "apps"]),
      ["update", "secrets", "kuma-system", "another"],
      ["delete", "secrets", "kuma-system", "meshloom-store"],
      ...["create", "patch", "delete"].map((verb): Parameters<typeof may> => [verb, "pods", "apps"]),
      ["patch", "mutatingwebhookconfigurations", undefined, "another", "admissionregistration.k8s.io"],
      ["update", "meshtrafficpermissions", "apps", "a", "kuma.io"],
    ];
    for (const request of forbidden) expect(await may(...request), String(request)).toBe(false);
  });

  /** The Deployment's container as a process, with its service account's rights, on ports of its own. */
  async function startReplica() {
    const [container] = (await cluster.call("GET", DEPLOYMENT)).spec.template.spec.containers;
    const ports = Object.fromEntries(container.ports.map(({ containerPort }: any) => [containerPort, nextPort()]));
    const args = container.args.map((arg: string) =>
      arg.replace(/0\.0\.0\.0:(\d+)/, (_, port) => `${HOST}:${ports[port]}`),
    );
    const { kubeconfig } = await cluster.access("kuma-system", "meshloom");
    const env = {
      ...Object.fromEntries(container.env.map(({ name, value }: any) => [name, value])),
      KUBECONFIG: kubeconfig,
    };
    const { dir } = folderWith();
    const child = spawn(process.execPath, [COMMAND, ...args], { env, cwd: dir, stdio: ["ignore", "ignore", "pipe"] });
    const log = text(child.stderr);
    onTestFinished(() => void child.kill("SIGKILL"));
    const ask = async (path: string, options: https.RequestOptions) =>
      (await once(https.get({ host: HOST, port: ports[5681], path, ...options }), "response"))[0].resume().statusCode;
    for (const { httpGet } of [container.startupProbe, container.livenessProbe, container.readinessProbe]) {
      expect(container.ports).toContainEqual(expect.objectContaining({ name: httpGet.port, containerPort: 5681 }));
      // The kubelet does not check the certificate.
      await until(
        async () => child.exitCode !== null || (await ask(httpGet.path, { rejectUnauthorized: false })) === 200,
        90_000,
      );
    }
    if (child.exitCode !== null) throw new Error(await log);
    const stop = async () => {
      child.kill("SIGINT");
      expect([await log, readdirSync(dir)]).toEqual([expect.not.stringMatching(/"level":"error"|answered 403/), []]);
    };
    return { env, ask, stop };
  }

  const caBundle = () =>
    until(async () => {
      const path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/meshloom";
      return atob((await cluster.call("GET", path)).webhooks[0].clientConfig.caBundle ?? "") || false;
    }) as Promise<string>;

  test("its replicas need no disk, and the CA, tokens and policies outlive an upgrade and an uninstall", async () => {
    const replicas = await Promise.all([startReplica(), startReplica()]);
    const token = await text(
      spawn(process.execPath, [COMMAND, "token", "--operator", "ana"], { env: replicas[0].env }).stdout,
    );
    const asOperator = { ca: await caBundle(), headers: { authorization: `Bearer ${token}` } };
    for (const { ask, stop } of replicas) {
      expect(await ask("/meshes", asOperator)).toBe(200);
      await stop();
    }

    await release("upgrade", "meshloom", CHART, "--set", "replicas=3,image=mine:2");
    expect((await cluster.call("GET", DEPLOYMENT)).spec).toMatchObject({
      replicas: 3,
      template: {
        spec: { containers: [{ image: "mine:2", args: expect.arrayContaining(["--sidecar-image=mine:2"]) }] },
      },
    });
    expect(await caBundle()).toBe(asOperator.ca);

    await release("uninstall", "meshloom");
    await expect(cluster.call("GET", DEPLOYMENT)).rejects.toThrow("404");
    await until(async () => expect(await refuser("is-enabled", {})).toBe("none"));
    const mesh = { apiVersion: "kuma.io/v1alpha1", kind: "Mesh", metadata: { name: "kept" }, spec: {} };
    await until(() => cluster.apply(mesh));

    await release("install", "meshloom", CHART);
    const { ask, stop } = await startReplica();
    expect([await ask("/meshes/kept", asOperator), await caBundle()]).toEqual([200, asOperator.ca]);
    await stop();
  });
});
