// Pods' tokens, Kuma's Secrets and the records of Pods, with the real API server and only the roles that we print.
import { once } from "node:events";
import { renameSync } from "node:fs";
import { Client, credentials, status } from "@grpc/grpc-js";
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { startedPlane } from "../../pkg/control-plane/control-plane.ts";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { kindsWith } from "../../pkg/control-plane/internals.ts";
import { attachCluster } from "../../pkg/control-plane/kubernetes.ts";
import { HDS_METHOD } from "../../pkg/controllers/workloads/checks.ts";
import { IDENTITY_SECRET, TRUST_SECRET } from "../../pkg/generate/resources/secrets.ts";
import { newAuthority } from "../../pkg/identity/certificates.ts";
import { AGENT_METHOD } from "../../pkg/model/agent-protocol.ts";
import { Api } from "../../pkg/sources/kubernetes/api.ts";
import { clusterManifests } from "../../pkg/sources/kubernetes/manifests.ts";
import { TIMING } from "../../pkg/sources/kubernetes/timing.ts";
import { KubernetesStore } from "../../pkg/sources/stores/kubernetes.ts";
import { credentialOptions, outcome, securedClient } from "../support/access.ts";
import { startAgent } from "../support/agent.ts";
import { injectedPod, meshedNamespace, podService } from "../support/cluster.ts";
import { folderWith } from "../support/folder.ts";
import { HOST } from "../support/network.ts";
import { recordingLogger, startPlane } from "../support/plane.ts";
import { instance, registering } from "../support/registering.ts";
import { opened } from "../support/store-contract.ts";
import { until } from "../support/wait.ts";
import { KUBERNETES, startCluster, type Cluster } from "./kubernetes-cluster.ts";

const timing = { ...TIMING, lastRetryMs: 500, firstRetryMs: 50 };
const PODS = "/api/v1/namespaces/shop/pods";

let cluster: Cluster;

async function replica(namespace = "kuma-system") {
  const [access, logger] = [await cluster.access(namespace, "meshloom"), recordingLogger()];
  const engine = new Engine({ logger, records: new KubernetesStore({ ...access, timing }) });
  await engine.records.open();
  const plane = await startedPlane(engine, { listen: `${HOST}:0` }, undefined, { requireTokens: true });
  onTestFinished(() => plane.close());
  await attachCluster(engine, access, timing);
  const xds = plane.xdsAddress!;
  const idOf = (pod: string) => `default.${pod}.shop`;
  return {
    ...access,
    plane,
    engine,
    xds,
    logs: logger.lines,
    sees: (pod: any) => until(() => engine.pods.get(idOf(pod.metadata.name))?.uid === pod.metadata.uid),
    connect: (pod: string, token: string) => securedClient({ xds, mode: "delta", node: idOf(pod), token }).follow(),
    refusal: async (pod: string, token: string) => {
      const { status: code, details, replies } = await outcome({ xds, mode: "delta", node: idOf(pod), token });
      expect(replies).toBe(0);
      return `${code}: ${details}`;
    },
  };
}

/** With no node, it is gone as soon as it is deleted. */
async function addPod(name: string, podIP: string | null = "192.0.2.1", annotations = {}) {
  const { status: running, ...pod } = injectedPod(name, podIP ?? undefined, {
    metadata: { uid: undefined },
    annotations,
  });
  const created = await cluster.call("POST", PODS, pod);
  if (podIP) await cluster.setStatus(pod, { podIP, phase: running.phase });
  return created;
}

async function tokenOf(pod: any, spec: object = {}): Promise<string> {
  const boundObjectRef = pod && { apiVersion: "v1", kind: "Pod", name: pod.metadata.name };
  const request = { spec: { audiences: ["meshloom"], boundObjectRef, ...spec } };
  return (await cluster.call("POST", "/api/v1/namespaces/shop/serviceaccounts/default/token", request)).status.token;
}

/** The token with some claims changed, so that they get past our own checks and its signature no longer fits. */
function altered(token: string, claims: object) {
  const [header, payload, signature] = token.split(".");
  const changed = { ...JSON.parse(Buffer.from(payload, "base64url").toString()), ...claims };
  return [header, Buffer.from(JSON.stringify(changed)).toString("base64url"), signature].join(".");
}

function stream(xds: string, method: string, token: string) {
  const client = new Client(xds, credentials.createInsecure(), credentialOptions(xds, { token }));
  const call = client.makeBidiStreamRequest<Buffer, Buffer>(
    method,
    (bytes) => bytes,
    (bytes) => bytes,
  );
  const ended = new Promise((resolve) => call.on("status", ({ code }) => resolve(status[code])));
  return { call: call.on("error", () => {}).resume(), ended };
}

const kumaSecret = (name: string, namespace: string, value: string, type = "system.kuma.io/secret") => ({
  apiVersion: "v1",
  kind: "Secret",
  type,
  metadata: { name, namespace, labels: { "kuma.io/mesh": "default" }, annotations: { copy: btoa(value) } },
  data: { value: btoa(value) },
});

const balancer = (name: string) => ({ type: "LoadBalancer", name, spec: { addresses: ["192.0.2.128/25"] } });

const meshWith = (mode: string) => ({
  apiVersion: "kuma.io/v1alpha1",
  kind: "Mesh",
  metadata: { name: "default" },
  spec: { mtls: { enabledBackend: "ca-1", backends: [{ name: "ca-1", type: "builtin", mode }] } },
});

KUBERNETES.announceIfMissing();

describe.skipIf(!KUBERNETES.available)("in a cluster", { timeout: 120_000 }, () => {
  beforeAll(async () => {
    cluster = await startCluster();
    const account = { apiVersion: "v1", kind: "ServiceAccount", metadata: { name: "default", namespace: "shop" } };
    await cluster.apply(...clusterManifests(kindsWith({}), "kuma-system"), meshedNamespace(), account);
  }, 600_000);
  afterAll(() => cluster?.close());

  test("a Pod's token gives that Pod, and no other of its service account; our own tokens work beside it", async () => {
    const [web, other] = [await addPod("web-1"), await addPod("web-2")];
    const { connect, refusal, plane, xds } = await replica();
    const token = await tokenOf(web);
    expect((await connect("web-1", token)).held.listeners.size).toBeGreaterThan(0);
    expect(await refusal("web-2", token)).toMatch(/^PERMISSION_DENIED/);
    expect(await refusal("web-1", await tokenOf(other))).toMatch(/^PERMISSION_DENIED/);
    const asOther = altered(token, { "kubernetes.io": { namespace: "shop", pod: other.metadata } });
    expect(await refusal("web-2", asOther)).toMatch(/^UNAUTHENTICATED: the token is not that of a Pod "shop\/web-2"/);
    const agent = stream(xds, AGENT_METHOD, token);
    agent.call.write(Buffer.from(JSON.stringify({ proxy: "default.web-2.shop", state: "leaving" })));
    expect(await agent.ended).toBe("PERMISSION_DENIED");
    await connect("web-2", await plane.issueToken({ proxy: "default.web-2.shop" }));
  });

  test("a token for another audience, or for no Pod, is refused", async () => {
    const pod = await addPod("audience-1");
    const { refusal } = await replica();
    for (const audiences of [["vault"], []]) {
      const token = await tokenOf(pod, { audiences });
      expect(await refusal("audience-1", token)).toMatch(/^UNAUTHENTICATED: the token is for another audience/);
      expect(await refusal("audience-1", altered(token, { aud: ["meshloom"] }))).toMatch(/^UNAUTHENTICATED/);
    }
    expect(await refusal("audience-1", await tokenOf(undefined))).toMatch(/^UNAUTHENTICATED: .* not bound to a Pod/);
  });

  test("all of a Pod's streams end with it, and its token is not that of its successor", async () => {
    const pod = await addPod("db-0");
    const [{ connect, refusal, sees, xds }, token] = [await replica(), await tokenOf(pod)];
    const [checks, agent] = [stream(xds, HDS_METHOD, token), stream(xds, AGENT_METHOD, token)];
    agent.call.write(Buffer.from(JSON.stringify({ proxy: "default.db-0.shop", state: "starting" })));
    await once(agent.call, "data");
    const ads = await connect("db-0", token);
    await cluster.remove(pod);
    const ends = [ads.ended.then(({ code }) => status[code]), checks.ended, agent.ended];
    expect(await Promise.all(ends)).toEqual(Array(3).fill("UNAUTHENTICATED"));
    expect(await refusal("db-0", token)).toMatch(/^UNAUTHENTICATED/);

    const successor = await addPod("db-0");
    await sees(successor);
    expect(await refusal("db-0", token)).toMatch(/^UNAUTHENTICATED/);
    await connect("db-0", await tokenOf(successor));
  });

  test("a Pod with no Dataplane yet can register none, and cannot be another source's", async () => {
    const [{ plane, refusal, sees, xds }, pod] = [await replica(), await addPod("early-1", null)];
    await sees(pod);
    const [token, dataplane] = [await tokenOf(pod), instance("early-1.shop", "early-1.shop", 9000, 80)];
    const client = registering(xds, dataplane, { token });
    client.subscribe("clusters");
    expect((await client.ended).details).toContain(
      "cannot register the Dataplane: name: default.early-1.shop is already",
    );

    const waiting = securedClient({ xds, mode: "delta", node: "default.early-1.shop", token });
    waiting.subscribe("clusters");
    await until(() => plane.proxies().length === 1);
    await plane.apply([dataplane, balancer("early-1.shop")]);
    expect(plane.mesh().endpoints("early-1.shop")).toEqual([]);
    expect([(await waiting.ended).code, waiting.replies]).toEqual([status.PERMISSION_DENIED, []]);
    expect(await refusal("early-1", token)).toContain("is also a LoadBalancer");
  });

  test("with the API server away, a token that has passed gets back in, and one that has not must wait", async () => {
    const [known, unknown] = [await addPod("away-1"), await addPod("away-2")];
    const [{ connect, refusal }, tokens] = [await replica(), [await tokenOf(known), await tokenOf(unknown)]];
    await connect("away-1", tokens[0]);
    await cluster.stopApiServer();
    try {
      await connect("away-1", tokens[0]);
      expect(await refusal("away-2", tokens[1])).toMatch(/^UNAVAILABLE/);
    } finally {
      await cluster.startApiServer();
    }
    await connect("away-2", tokens[1]);
  });

  test("the agent and Envoy follow the kubelet's rotation of the token, and say nothing of renewal", async () => {
    const pod = await addPod("agent-1", null);
    const { engine, plane, xds } = await replica();
    const [first, second] = [await tokenOf(pod), await tokenOf(pod, { expirationSeconds: 7200 })];
    // Its clock is near the end of the first token's hour, when the kubelet replaces it.
    const late = "const now = Date.now; Date.now = () => now() + 3_300_000;";
    const { path, write } = folderWith({ token: first, "late.cjs": late });
    const authenticate = vi.spyOn(engine, "authenticatePod");
    const flags = ["--proxy", "default.agent-1.shop", "--token-file", path("token")];
    const agent = startAgent(xds, undefined, flags, { NODE_OPTIONS: `--require ${path("late.cjs")}` });
    await until(() => plane.proxies().length === 1);
    write("next", second);
    renameSync(path("next"), path("token"));
    await agent.logged("read a changed file");
    // A stream that is ended makes Envoy show which token it has now.
    await plane.apply([balancer("agent-1.shop")]);
    await until(() => plane.proxies().length === 0);
    await plane.delete([{ type: "LoadBalancer", name: "agent-1.shop" }]);
    await until(() => plane.proxies().length === 1);
    const lastOf = (isEnvoy: boolean) =>
      authenticate.mock.calls.findLast(([{ metadata }]) => metadata.get("x-envoy-internal").length > 0 === isEnvoy)?.[0]
        .token;
    await until(() => expect([lastOf(true), lastOf(false)]).toEqual([second, second]));
    expect(agent.log()).not.toMatch(/renew|expire/);
  });

  test("Pods that come and go on two replicas cost one review each, and no write to the store", async () => {
    await cluster.apply(meshWith("PERMISSIVE"), podService("churn", "198.51.100.9"));
    onTestFinished(() => cluster.remove(meshWith("PERMISSIVE")));
    const replicas = [await replica(), await replica()];
    async function comeAndGo(at: number) {
      const [pod, { sees, connect, xds }] = [await addPod(`churn-${at}`, `192.0.2.${at + 1}`), replicas[at % 2]];
      const [token] = await Promise.all([tokenOf(pod), sees(pod)]);
      const agent = stream(xds, AGENT_METHOD, token);
      agent.call.write(Buffer.from(JSON.stringify({ proxy: `default.churn-${at}.shop`, state: "ready" })));
      const [client] = await Promise.all([connect(`churn-${at}`, token), once(agent.call, "data")]);
      client.subscribe("secrets", [IDENTITY_SECRET, TRUST_SECRET]);
      await until(() => client.held.secrets.size === 2);
      await cluster.remove(pod);
      await client.ended;
    }
    const stored = async () => {
      const path = "/api/v1/namespaces/kuma-system/secrets?fieldSelector=type=meshloom.io/store";
      return (await cluster.call("GET", path)).items.map(({ metadata }: any) => metadata.resourceVersion);
    };
    await comeAndGo(0);
    // The first Pod and the Service's virtual IP are recorded once.
    const { records } = await opened(new KubernetesStore(replicas[0]));
    await until(() => records.has("TlsReady/default/_pods") && JSON.stringify([...records]).includes("churn.shop"));
    const [before, requests] = [await stored(), vi.spyOn(Api.prototype, "json")];
    onTestFinished(() => requests.mockRestore());
    for (let at = 1; at <= 200; at += 20)
      await Promise.all(Array.from({ length: 20 }, (_, step) => comeAndGo(at + step)));
    for (const { plane } of replicas) await plane.close();
    expect(await stored()).toEqual(before);
    expect(requests.mock.calls.filter(([path]) => path.endsWith("/tokenreviews"))).toHaveLength(200);
  });

  test("Kuma's Secrets are read from the system namespace alone, and its built-in CA is kept", async () => {
    await cluster.apply(...clusterManifests(kindsWith({}), "mesh-system"));
    onTestFinished(() => cluster.apply(...clusterManifests(kindsWith({}), "kuma-system")));
    const { certificate, key } = await newAuthority("default", 3600);
    const own = [
      kumaSecret("default.ca-builtin-cert-ca-1", "mesh-system", certificate),
      kumaSecret("default.ca-builtin-key-ca-1", "mesh-system", key),
    ];
    const others = [
      kumaSecret("tenants", "shop", "a"),
      kumaSecret("elsewhere", "kuma-system", "a"),
      kumaSecret("opaque", "mesh-system", "a", "Opaque"),
    ];
    await cluster.apply(...own, ...others, meshWith("STRICT"));
    onTestFinished(() => cluster.remove(own[0], meshWith("STRICT")));
    const pod = await addPod("secrets-1");
    const { plane, connect, logs } = await replica("mesh-system");
    const names = () => plane.resources("Secret").map(({ name }) => name);
    expect(names()).toEqual(own.map(({ metadata }) => `${metadata.name}.kuma-system`));
    expect(JSON.stringify([plane.resources("Secret"), logs])).not.toContain(btoa(key).slice(40, 80));
    const client = await connect("secrets-1", await tokenOf(pod));
    client.subscribe("secrets", [TRUST_SECRET]);
    await until(() =>
      expect(JSON.stringify(client.held.secrets.get(TRUST_SECRET))).toContain(certificate.split("\n")[2]),
    );
    await cluster.remove(own[1]);
    await until(() => names().length === 1);
  });

  test("with roles that allow neither Secrets nor reviews, it starts with a warning, and our own tokens work", async () => {
    const manifests = clusterManifests(kindsWith({}), "kuma-system") as any[];
    const isOld = ({ resources }: any) => !["secrets", "tokenreviews"].includes(resources[0]);
    const roles = manifests.filter(({ rules }) => rules);
    await cluster.apply(...roles.map((role) => ({ ...role, rules: role.rules.filter(isOld) })));
    onTestFinished(() => cluster.apply(...roles));
    const [pod, { kubeconfig }] = [await addPod("old-1"), await cluster.access("kuma-system", "meshloom")];
    const { plane, xds, logs } = await startPlane([], { kubernetes: { kubeconfig }, requireTokens: true });
    const client = { xds, mode: "delta", node: "default.old-1.shop" } as const;
    await securedClient({ ...client, token: await plane.issueToken({ proxy: client.node }) }).follow();
    expect(logs.filter(({ level }) => level === "error")).toEqual([]);
    expect(plane.diagnostics()).toContainEqual(
      expect.objectContaining({ severity: "warning", message: expect.stringContaining("cannot watch secrets") }),
    );
    expect((await outcome({ ...client, token: await tokenOf(pod) })).status).toBe("UNAVAILABLE");
  });
});
