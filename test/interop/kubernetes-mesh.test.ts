// From `helm install` to traffic. The tests share one cluster, and each goes on from where the last one left it.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { GATEWAY_API_CRDS, httpRoute, serviceParent } from "../support/gateway-api.ts";
import { describeWithNamespaces } from "../support/namespaces.ts";
import { until } from "../support/wait.ts";
import { CHART, HELM } from "./helm.ts";
import { KUBERNETES, type Cluster } from "./kubernetes-cluster.ts";
import { startNode, type Node } from "./node/node.ts";

const PATIENCE = 120_000;
const APP = readFileSync(join(import.meta.dirname, "node/app.mjs"), "utf8");
const PODS = "/api/v1/namespaces/shop/pods";

const object = (apiVersion: string, kind: string, name: string, rest: object, namespace = "shop") => ({
  apiVersion,
  kind,
  metadata: { name, namespace },
  ...rest,
});

const labelled = (name: string) => ({
  apiVersion: "v1",
  kind: "Namespace",
  metadata: { name, labels: { "kuma.io/sidecar-injection": "enabled" } },
});

const APP_POD = {
  containers: [
    {
      name: "app",
      image: "node",
      command: ["node", "/app/app.mjs"],
      env: [{ name: "VERSION", valueFrom: { fieldRef: { fieldPath: "metadata.labels['version']" } } }],
      ports: [{ name: "http", containerPort: 8080 }],
      volumeMounts: [{ name: "app", mountPath: "/app" }],
      startupProbe: { tcpSocket: { port: "http" }, periodSeconds: 1, failureThreshold: 60 },
      readinessProbe: { httpGet: { port: "http", path: "/ready" }, periodSeconds: 1, timeoutSeconds: 5 },
      livenessProbe: { httpGet: { port: 8080, path: "/live" }, periodSeconds: 2, timeoutSeconds: 5 },
      // The kubelet signals the app as the Pod's callers are being told, so the app must outlast that.
      lifecycle: { preStop: { sleep: { seconds: 5 } } },
    },
  ],
  volumes: [{ name: "app", configMap: { name: "app" } }],
};

const deployment = (app: string, version: string, replicas = 1) =>
  object("apps/v1", "Deployment", app, {
    spec: {
      replicas,
      selector: { matchLabels: { app } },
      template: { metadata: { labels: { app, version } }, spec: APP_POD },
    },
  });

const service = (app: string) =>
  object("v1", "Service", app, {
    spec: { selector: { app }, ports: [{ port: 80, targetPort: "http", appProtocol: "http" }] },
  });

const permission = (name: string, caller: object, action: string, targetRef?: object) =>
  object("kuma.io/v1alpha1", "MeshTrafficPermission", name, {
    spec: { targetRef, from: [{ targetRef: caller, default: { action } }] },
  });

describeWithNamespaces("a mesh on Kubernetes", { timeout: 400_000 }, () => {
  describe.skipIf(!HELM.available || !KUBERNETES.available)("installed by Helm", () => {
    const undo: (() => unknown)[] = [];
    let node: Node;
    let cluster: Cluster;
    let ordersUrl: string;

    const running = (prefix: string) => node.pods(prefix).filter(({ isOver }) => !isOver());
    const web = () => running("web-")[0].container("app");
    /** The answers to calls from the web app's container, such as "200 v1". */
    async function calls(url: string, count = 1) {
      const { stdout } = await web().exec("curl", "-sS", "-m", "10", "-w", " %{http_code}\n", `${url}/[1-${count}]`);
      return stdout
        .trim()
        .split("\n")
        .map((line) => `${line.slice(-3)} ${line.split(" ")[0]}`);
    }
    const logged = (pattern: RegExp) =>
      node
        .pods()
        .flatMap(({ logs }) => logs().flatMap(([, log]) => log.split("\n")))
        .filter((line) => pattern.test(line));
    const answersBecome = (url: string, ...wanted: string[]) =>
      until(async () => expect(new Set(await calls(url, 30))).toEqual(new Set(wanted)));
    /** The init containers that a new Pod would be given. */
    async function admit() {
      const { spec } = await cluster.call("POST", `${PODS}?dryRun=All`, { metadata: { name: "new" }, spec: APP_POD });
      return spec.initContainers.map(({ name }) => name);
    }
    const rolledOut = (name: string, namespace = "shop") =>
      until(async () => {
        const { metadata, spec, status } = await cluster.get(object("apps/v1", "Deployment", name, {}, namespace));
        const { replicas } = spec;
        expect(status).toMatchObject({ observedGeneration: metadata.generation, replicas, updatedReplicas: replicas });
        expect([status.readyReplicas ?? 0, running(`${name}-`).length]).toEqual([replicas, replicas]);
      }, PATIENCE);

    beforeAll(async () => {
      await HELM.install();
      node = await startNode((each) => undo.push(each));
      cluster = node.cluster;
    }, 600_000);
    afterAll(async () => {
      for (const each of undo.toReversed()) await each();
    });
    beforeEach(({ onTestFailed }) => onTestFailed(() => console.error(node.report())));

    test("two replicas start, and the API server calls their webhooks", async () => {
      const install = ["install", "meshloom", CHART, "--namespace=kuma-system", "--create-namespace", "--wait"];
      const kubeconfig = `--kubeconfig=${cluster.adminKubeconfig}`;
      expect(
        await node.hub.run(
          "env",
          "-i",
          `HOME=${node.hub.dir}`,
          HELM.path("helm"),
          ...install,
          "--timeout=2m",
          kubeconfig,
        ),
      ).toMatchObject({ status: 0 });
      expect(running("meshloom-").map((pod) => pod.status().containerStatuses[0].ready)).toEqual([true, true]);

      await cluster.apply(labelled("shop"));
      expect(await until(admit)).toEqual(["kuma-init", "kuma-sidecar"]);
    });

    test("a policy with a typo is refused", async () => {
      await expect(
        cluster.apply(permission("typo", { kind: "MeshSubset", tag: { app: "web" } }, "Allow")),
      ).rejects.toThrow(/denied the request.*spec\.from\[0\]\.targetRef\.tag\b/);
    });

    test("one app calls another at its cluster IP under strict mutual TLS, and the kubelet's probes pass", async () => {
      const mtls = { enabledBackend: "ca", backends: [{ name: "ca", type: "builtin", mode: "STRICT" }] };
      await cluster.apply(
        {
          apiVersion: "kuma.io/v1alpha1",
          kind: "Mesh",
          metadata: { name: "default" },
          spec: { mtls, skipCreatingInitialPolicies: ["MeshRetry"] },
        },
        permission("all", { kind: "Mesh" }, "Allow"),
        object("v1", "ConfigMap", "app", { data: { "app.mjs": APP } }),
        service("web"),
        service("orders"),
        deployment("web", "v1"),
        deployment("orders", "v1", 2),
      );
      await rolledOut("web");
      await rolledOut("orders");
      ordersUrl = `http://${(await cluster.get(service("orders"))).spec.clusterIP}`;
      await answersBecome(ordersUrl, "200 v1");
      expect(await calls("http://orders")).toEqual(["200 v1"]);
      // The node has no certificate.
      for (const url of [ordersUrl, `http://${running("orders-")[0].address}:8080`])
        expect((await node.hub.run("curl", "-sS", "-m", "10", "--noproxy", "*", url)).stderr).toMatch(
          /reset by peer|Empty reply/,
        );
      const failures = node.pods().flatMap(({ probeFailures }) => probeFailures);
      expect(failures.filter((each) => /^app (readiness|liveness)/.test(each))).toEqual([]);
    });

    test("a deny takes effect, and ends when it is deleted", async () => {
      const orders = { kind: "Dataplane", labels: { app: "orders" } };
      const deny = permission("not-web", { kind: "MeshSubset", tags: { app: "web" } }, "Deny", orders);
      await cluster.apply(deny);
      await answersBecome(ordersUrl, "403 RBAC:");
      await cluster.remove(deny);
      await answersBecome(ordersUrl, "200 v1");
    });

    test("an init container can call a service, and a Job's Pod finishes", async () => {
      const volumes = [
        { name: "work", emptyDir: {} },
        { name: "words", secret: { secretName: "words" } },
      ];
      const shell = (name: string, script: string) => ({
        name,
        image: "curl",
        command: ["sh", "-ec"],
        args: [script],
        volumeMounts: volumes.map((volume) => ({ name: volume.name, mountPath: `/${volume.name}` })),
      });
      const call = "curl -sSf -m10 http://$(ORDERS_SERVICE_HOST)";
      const spec = {
        restartPolicy: "Never",
        initContainers: [shell("first", `${call} >/work/answer`)],
        containers: [shell("second", `cat /work/answer /words/and; ${call}`)],
        volumes,
      };
      const job = object("batch/v1", "Job", "report", { spec: { backoffLimit: 0, template: { spec } } });
      await cluster.apply(object("v1", "Secret", "words", { stringData: { and: " and " } }), job);
      await until(async () => expect((await cluster.get(job)).status).toMatchObject({ succeeded: 1 }), PATIENCE);
      const [pod] = node.pods("report-");
      expect(pod.container("second").log()).toMatch(/^v1 orders-\S+ and v1 orders-\S+$/);
      expect(pod.events.slice(-2)).toEqual(["second exited with 0", "kuma-sidecar exited with 0"]);
    });

    test("an HTTPRoute splits the calls", async () => {
      const backendRefs = [
        { name: "orders", port: 80, weight: 3 },
        { name: "canary", port: 80, weight: 1 },
      ];
      const route = httpRoute("split", "shop", [serviceParent("orders")], [{ backendRefs }]);
      await cluster.apply(...GATEWAY_API_CRDS, service("canary"), deployment("canary", "canary"));
      await rolledOut("canary");
      await answersBecome("http://canary", "200 canary");
      await cluster.apply(route);
      await answersBecome(ordersUrl, "200 canary", "200 v1");
      // 50 are expected, and these bounds are five standard deviations away.
      const answers = await calls(ordersUrl, 200);
      expect(new Set(answers)).toEqual(new Set(["200 canary", "200 v1"]));
      expect(answers.filter((each) => each === "200 canary").length).toSatisfy((count) => count >= 20 && count <= 80);
      await until(async () =>
        expect((await cluster.get(route)).status.parents[0].conditions).toContainEqual(
          expect.objectContaining({ type: "Accepted", status: "True" }),
        ),
      );
      await cluster.remove(route);
      await answersBecome(ordersUrl, "200 v1");
    });

    /** Replaces the Pods of `orders` while web calls them. `meanwhile` is called as each old one begins to stop. */
    async function rollOut(version: string, meanwhile?: (index: number) => Promise<unknown>) {
      const old = running("orders-");
      const load = web().exec("node", "/app/app.mjs", ordersUrl);
      let answers = "";
      load.child.stdout!.on("data", (text) => (answers += text));
      const haveAnswered = (pods: typeof old) =>
        until(() => pods.every(({ metadata }) => answers.includes(metadata.name)));
      try {
        await haveAnswered(old);
        await cluster.apply(deployment("orders", version, 2));
        for (const index of old.keys()) {
          await until(() => old.filter(({ isStopping }) => isStopping()).length > index, PATIENCE);
          await meanwhile?.(index);
        }
        await rolledOut("orders");
        await haveAnswered(running("orders-"));
      } finally {
        load.child.stdin!.end();
      }
      const lines = (await load).stdout.trim().split("\n");
      expect(lines.filter((line) => !line.startsWith("200 "))).toEqual([]);
      expect(new Set(lines).size).toBe(2 * old.length);
      for (const { events } of old)
        expect(events.slice(-2)).toEqual(["app exited with 0", "kuma-sidecar exited with 0"]);
      console.log(`${lines.length} requests, none failed`);
    }

    test("a rolling update fails no request, with retries off", async () => {
      expect(await calls(`${ordersUrl}/fail`)).toEqual(["503 v1"]);
      const old = running("orders-");
      await rollOut("v2");
      expect(old.map((pod) => pod.container("app").log()).join("")).toBe("503\n");
    });

    test("nor does one while each replica in turn is killed and replaced", async () => {
      const replicas = running("meshloom-");
      await rollOut("v3", async (index) => {
        await rolledOut("meshloom", "kuma-system");
        replicas[index].container("meshloom").kill("SIGKILL");
        await until(replicas[index].isOver);
      });
      await rolledOut("meshloom", "kuma-system");
    });

    test("with no replica, calls go on and a labelled Pod is not admitted, but the control plane's own Pods are", async () => {
      const scale = (replicas: number) =>
        cluster.call(
          "PATCH",
          "/apis/apps/v1/namespaces/kuma-system/deployments/meshloom/scale",
          { spec: { replicas } },
          "application/merge-patch+json",
        );
      await cluster.apply(labelled("kuma-system"));
      await scale(0);
      await until(() => running("meshloom-").length === 0);
      await expect(admit()).rejects.toThrow(/failed calling webhook.*inject\.meshloom\.io/);
      await answersBecome(ordersUrl, "200 v3");
      await scale(2);
      await rolledOut("meshloom", "kuma-system");
      expect(await until(admit)).toEqual(["kuma-init", "kuma-sidecar"]);
    });

    // Before the next test, since an API server that is starting forbids everything until it has read the roles.
    test("the chart's roles were enough for all that", () => expect(logged(/is forbidden/)).toEqual([]));

    test("a rolling update fails no request while the API server is restarted", async () => {
      await rollOut("v4", async (index) => {
        if (index > 0) return;
        await cluster.stopApiServer();
        await cluster.startApiServer();
      });
    });

    test("Envoy rejected nothing, and every container that ended did so cleanly, but for the killed replicas", () => {
      expect(logged(/rejected/)).toEqual([]);
      const endings = node.pods().flatMap(({ events }) => events.filter((each) => !/(started|with 0)$/.test(each)));
      expect(endings.map((each) => each.split(" ")[0])).toEqual(["meshloom", "meshloom"]);
    });
  });
});
