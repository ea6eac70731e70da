// EndpointSlices refuse loopback addresses, so what is served is checked on the xDS stream, and no traffic is sent.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { loadAll } from "js-yaml";
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { startedPlane } from "../../pkg/control-plane/control-plane.ts";
import { Engine, type EngineOptions } from "../../pkg/control-plane/engine.ts";
import { attachCluster } from "../../pkg/control-plane/kubernetes.ts";
import { definePolicy, z } from "../../pkg/policy/index.ts";
import { clusterManifests } from "../../pkg/sources/kubernetes/manifests.ts";
import { TIMING } from "../../pkg/sources/kubernetes/timing.ts";
import { MeshStore } from "../../pkg/sources/mesh-store.ts";
import { adsClient, type AdsClient } from "../support/ads-client.ts";
import { balancedService, endpointSlice, spillover } from "../support/kubernetes.ts";
import { recordingLogger } from "../support/plane.ts";
import { until } from "../support/wait.ts";
import { KUBERNETES, startCluster, type Cluster } from "./kubernetes-cluster.ts";

const COMMAND = join(import.meta.dirname, "../../dist/cli/main.js");
const [TCP, UDP] = ["53/TCP:5353", "53/UDP:5353"];
const timing = { ...TIMING, leaseMs: 6000, renewMs: 250, lastRetryMs: 500, firstRetryMs: 50 };

const custom = (kind: string, name: string, spec: object, namespace?: string) => ({
  apiVersion: `${kind === "LoadBalancer" ? "meshloom" : "kuma"}.io/v1alpha1`,
  kind,
  metadata: { name, namespace },
  spec,
});
const pool = (...addresses: string[]) => custom("LoadBalancer", "internal", { addresses });
const pod = (last: number, fields: object = {}) => ({ address: `192.0.2.${last}`, ...fields });
const listeners = (client: AdsClient) => [...client.held.listeners.keys()].toSorted();
const web = custom(
  "Dataplane",
  "web",
  {
    networking: {
      address: "192.0.2.99",
      outbound: [{ port: 8053, backendRef: { kind: "MeshService", name: "dns.apps", port: 53 } }],
    },
  },
  "apps",
);

const envoy = (xds: string, id = "default.internal", zone?: string) => {
  const node = { id, locality: { zone }, extensions: [{ name: "envoy.filters.udp_listener.udp_proxy" }] };
  return adsClient({ xds, mode: "delta", node }).follow();
};

let cluster: Cluster;

async function replica(options: EngineOptions = {}) {
  const [access, logger] = [await cluster.access("kuma-system", "meshloom"), recordingLogger()];
  const engine = new Engine({ ...options, logger });
  const plane = await startedPlane(engine, { listen: "127.0.0.1:0" });
  onTestFinished(() => plane.close());
  await attachCluster(engine, access, timing);
  return {
    ...access,
    plane,
    logs: logger.lines,
    hasLed: () => logger.lines.some(({ message }) => message.startsWith("holds the Lease")),
    proxy: (id?: string, zone?: string) => envoy(plane.xdsAddress!, id, zone),
  };
}

async function statusOf(name: string) {
  const { status, metadata } = await cluster.get(balancedService(name, []));
  const reasons = Object.fromEntries((status.conditions ?? []).map(({ type, reason }: any) => [type, reason]));
  const [ingress] = status.loadBalancer.ingress ?? [];
  return { ingress, reasons, backend: reasons["meshloom.io/Backend"], version: metadata.resourceVersion };
}
const addressOf = (name: string) => until(async () => (await statusOf(name)).ingress.ip as string);
const hasBackend = (name: string, backend: string) => until(async () => (await statusOf(name)).backend === backend);

/** Ours alone, since the API server reports on a new Service too if its repair loop happens to see it early. */
async function eventsOf(object: object) {
  const { uid } = (await cluster.get(object)).metadata;
  const { items } = await cluster.call("GET", `/api/v1/events?fieldSelector=involvedObject.uid=${uid},source=meshloom`);
  return items as { reason: string; message: string }[];
}
const hasEvents = (object: object, ...reasons: string[]) =>
  until(async () => expect((await eventsOf(object)).map(({ reason }) => reason).toSorted()).toEqual(reasons));

KUBERNETES.announceIfMissing();

describe.runIf(KUBERNETES.available)("against a real API server, with only the printed RBAC", () => {
  beforeAll(async () => {
    cluster = await startCluster();
    const printed = execFileSync(process.execPath, [COMMAND, "kubernetes", "--namespace", "kuma-system"]);
    await cluster.apply(...(loadAll(String(printed)) as object[]));
    await cluster.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name: "apps" } });
  }, 900_000);
  afterAll(() => cluster?.close());
  afterEach(async () => {
    for (const path of [
      "/apis/meshloom.io/v1alpha1/loadbalancers",
      "/api/v1/namespaces/apps/services",
      "/apis/discovery.k8s.io/v1/namespaces/apps/endpointslices",
      "/apis/kuma.io/v1alpha1/namespaces/apps/dataplanes",
      "/apis/kuma.io/v1alpha1/namespaces/apps/meshtimeouts",
      "/apis/kuma.io/v1alpha1/meshes",
    ])
      await cluster.call("DELETE", path);
  });

  test("the command takes a Service through TCP, mixed, TCP on one address", async () => {
    const dns = balancedService("dns", [TCP]);
    await cluster.apply(pool("127.0.8.0/24"), dns, endpointSlice("dns", [TCP, UDP], [pod(1)]));
    const { kubeconfig } = await cluster.access("kuma-system", "meshloom");
    const args = ["run", "--kubernetes", "--kubeconfig", kubeconfig, "--xds", "127.0.0.1:0", "--api", "127.0.0.1:0"];
    const child = spawn(process.execPath, [COMMAND, ...args], { cwd: join(kubeconfig, "..") });
    onTestFinished(() => void child.kill("SIGKILL"));
    let log = "";
    child.stderr.on("data", (chunk) => (log += String(chunk)));
    const xds = await until(() => /"xds":"(.*?)"/.exec(log)?.[1] ?? expect.fail(log));
    const proxy = await envoy(xds);

    const ip = await addressOf("dns");
    expect((await statusOf("dns")).ingress).toEqual({ ip, ipMode: "Proxy", ports: [{ port: 53, protocol: "TCP" }] });
    await until(() => proxy.held.listeners.get("lb_dns.apps_tcp_53").address.socketAddress.address === ip);
    await until(() => JSON.stringify([...proxy.held.endpoints.values()]).includes('"192.0.2.1","portValue":5353'));
    const since = proxy.replies.length;

    await cluster.apply(balancedService("dns", [TCP, UDP]));
    await hasBackend("dns", "L3");
    await until(() => proxy.held.listeners.get("lb_dns.apps_udp_53").address.socketAddress.address === ip);
    await cluster.apply(dns);
    await hasBackend("dns", "TCP");
    await until(() => expect(listeners(proxy)).toEqual(["lb_dns.apps_tcp_53"]));
    await hasEvents(dns, "AddressAssigned", "Recreated", "Recreated");
    expect(await addressOf("dns")).toBe(ip);
    const touched = proxy.replies.slice(since).flatMap(({ names, removed }) => [...names, ...removed]);
    expect(new Set(touched)).toEqual(new Set(["lb_dns.apps_udp_53"]));

    await cluster.apply(balancedService("dns", [TCP], { type: "ClusterIP" }));
    await until(async () => expect((await statusOf("dns")).reasons).toEqual({}));
    await until(() => listeners(proxy).length === 0);
    child.kill("SIGTERM");
    expect(await once(child, "exit")).toEqual([0, null]);
    // The API server asks for a retry while the cache of a new CRD fills.
    const unexpected = log.replaceAll(/^\{"level":"warn".*429: storage is \(re\)initializing.*$/gm, "");
    expect(unexpected).not.toMatch(/"level":"error"|cannot/);
  });

  test("a sticky backend and the address outlive the control plane, and nothing is written again", async () => {
    const first = await replica({ backendProtocol: "mixed-only" });
    await cluster.apply(pool("127.0.8.0/24"), balancedService("dns", [TCP]), balancedService("mixed", [TCP, UDP]));
    const addresses = [await addressOf("dns"), await addressOf("mixed")];
    await first.plane.close();

    await cluster.apply(pool("127.0.9.0/24"), balancedService("mixed", [TCP]));
    const { version } = await statusOf("dns");
    const { plane } = await replica({ backendProtocol: "sticky" });
    expect(["dns.apps", "mixed.apps"].map((name) => plane.mesh().backendProtocol(name))).toEqual(["TCP", "L3"]);
    await until(async () => (await statusOf("mixed")).ingress.ports.length === 1);
    await cluster.apply(balancedService("new", [UDP]));
    await hasBackend("new", "L3");
    expect([await addressOf("dns"), await addressOf("mixed")]).toEqual(addresses);
    expect([(await statusOf("dns")).version, (await statusOf("mixed")).backend]).toEqual([version, "L3"]);
  });

  test("says what it cannot serve, hands a freed address on, and leaves others' status alone", async () => {
    const [mixed, late] = [balancedService("mixed", [TCP, UDP]), balancedService("late", [TCP])];
    const foreign = balancedService("foreign", [TCP], { loadBalancerClass: "example.com/other" });
    await cluster.apply(pool("127.0.8.1"), mixed, foreign);
    await cluster.setStatus(foreign, { loadBalancer: { ingress: [{ ip: "203.0.113.1" }] } });
    const untouched = await statusOf("foreign");
    await replica({ backendProtocol: "first-port" });
    await hasEvents(mixed, "AddressAssigned", "LoadBalancerMixedProtocolNotSupported");
    expect(await statusOf("mixed")).toMatchObject({
      ingress: { ports: [{ protocol: "TCP" }, { protocol: "UDP", error: "meshloom.io/ProtocolNotSupported" }] },
      reasons: { LoadBalancerPortsError: "LoadBalancerMixedProtocolNotSupported" },
    });

    const theirs = {
      type: "Theirs",
      status: "True",
      reason: "Kept",
      message: "",
      lastTransitionTime: "2024-01-01T00:00:00Z",
    };
    await cluster.apply(late);
    await hasEvents(late, "NoAddress");
    await cluster.setStatus(late, { conditions: [...(await cluster.get(late)).status.conditions, theirs] });
    await cluster.remove(mixed);
    expect(await addressOf("late")).toBe("127.0.8.1");
    expect((await statusOf("late")).reasons).toEqual({ "meshloom.io/Backend": "TCP", Theirs: "Kept" });

    await cluster.remove(pool());
    await hasEvents(late, "AddressAssigned", "AddressReleased", "NoAddress");
    expect(await statusOf("late")).toMatchObject({
      ingress: undefined,
      backend: undefined,
      reasons: { Theirs: "Kept" },
    });
    expect(await statusOf("foreign")).toEqual(untouched);
  });

  test("an address that two Services hold stays with one, and a mistake costs no address", async () => {
    const first = await replica();
    const [a, b] = [balancedService("a", [TCP]), balancedService("b", [TCP])];
    await cluster.apply(pool("127.0.8.0/24"), a, b);
    const [ip] = [await addressOf("a"), await addressOf("b")];
    await cluster.setStatus(b, { loadBalancer: { ingress: [{ ip }] } });
    await until(async () => (await addressOf("b")) !== ip);
    await first.plane.close();

    await cluster.apply(pool("127.0.8.0/99"));
    const second = await replica();
    await hasEvents(pool(), "Invalid");
    await cluster.apply(balancedService("b", [TCP], { loadBalancerIP: "nonsense" }));
    await until(async () => (await eventsOf(b)).some(({ reason }) => reason === "Invalid"));
    await second.plane.close();
    expect((await statusOf("a")).ingress.ip).toBe(ip);
    expect((await statusOf("b")).ingress.ip).toMatch(/^127\.0\.8\./);
  });

  test("zonal affinity follows trafficDistribution, readiness and a Node's zone, in EDS alone", async () => {
    const node = (zone: string) => ({
      apiVersion: "v1",
      kind: "Node",
      metadata: { name: "node-1", labels: { "topology.kubernetes.io/zone": zone } },
    });
    const slice = (ready: boolean) =>
      endpointSlice(
        "dns",
        [TCP],
        [pod(1, { zone: "a", ready }), pod(2, { nodeName: "node-1" }), pod(3, { zone: "b" })],
      );
    await cluster.apply(pool("127.0.8.0/24"), node("a"), balancedService("dns", [TCP]), slice(true));
    const proxy = await (await replica()).proxy("default.internal", "a");
    const targets = (...lasts: number[]) =>
      until(() => {
        const all = proxy.held.endpoints.get("lb_dns.apps_tcp_53").endpoints.flatMap((each: any) => each.lbEndpoints);
        const healthy = all.filter(({ healthStatus }: any) => healthStatus === "HEALTHY");
        expect(new Set(healthy.map(({ endpoint }: any) => endpoint.address.socketAddress.address))).toEqual(
          new Set(lasts.map((last) => pod(last).address)),
        );
      });
    await targets(1, 2, 3);
    await until(() => listeners(proxy).length === 1);
    const since = proxy.replies.length;

    await cluster.apply(
      balancedService("dns", [TCP], { trafficDistribution: "PreferClose" }, spillover("SpillCrossZone", 0.8)),
    );
    await targets(1, 2);
    await cluster.apply(slice(false));
    await targets(2, 3);
    await cluster.apply(slice(true), node("b"));
    await targets(1);
    await cluster.apply(balancedService("dns", [TCP]));
    await targets(1, 2, 3);
    expect(new Set(proxy.replies.slice(since).map(({ type }) => type))).toEqual(new Set(["endpoints"]));
  });

  test("policies are custom resources, and a misspelt field is reported rather than dropped", async () => {
    const timeout = (conf: object) =>
      custom("MeshTimeout", "slow", { to: [{ targetRef: { kind: "Mesh" }, default: conf }] }, "apps");
    await cluster.apply(web, balancedService("dns", [TCP]), timeout({ connectionTimeout: "7s" }));
    const { proxy, plane } = await replica();
    const sidecar = await proxy("default.web.apps");
    const timeouts = () => [...sidecar.held.clusters.values()].map(({ connectTimeout }) => connectTimeout);
    expect(timeouts()).toEqual(["7s"]);

    await cluster.apply(timeout({ conectionTimeout: "9s" }));
    await hasEvents(timeout({}), "Invalid");
    expect((await eventsOf(timeout({})))[0].message).toMatch(/default\.conectionTimeout.*connectionTimeout/);
    expect(plane.diagnostics()).toContainEqual(expect.objectContaining({ code: "unknown-field" }));
    expect(timeouts()).toEqual(["7s"]);
    await expect(cluster.apply(timeout({ http: "9s" }))).rejects.toThrow(/default\.http/);
    await cluster.remove(timeout({}));
    await until(() => expect(timeouts()).toEqual(["5s"]));

    await cluster.apply(custom("Mesh", "default", { mtsl: {} }));
    await expect((await replica()).plane.render("default.web.apps")).rejects.toMatchObject({ code: "no-proxy" });
  });

  test("a plugin's kind is read once its definition is installed, and dropped with it", async () => {
    const plugins = [
      definePolicy({
        kind: "MeshBufferPolicy",
        conf: z.object({ bytes: z.int().positive(), unit: z.union([z.string(), z.int()]).optional() }),
        outbound: { cluster: (draft, { conf }) => void (draft.perConnectionBufferLimitBytes = conf.bytes) },
      }),
    ];
    await cluster.apply(web, balancedService("dns", [TCP]));
    const sidecar = await (await replica({ plugins })).proxy("default.web.apps");
    const limit = () => [...sidecar.held.clusters.values()][0].perConnectionBufferLimitBytes;
    const manifests = clusterManifests(new MeshStore({ plugins }).registry.kinds, "kuma-system");
    await cluster.apply(...manifests);
    await cluster.apply(
      custom("MeshBufferPolicy", "small", { to: [{ targetRef: { kind: "Mesh" }, default: { bytes: 4096 } }] }, "apps"),
    );
    await until(() => limit() === 4096);
    await cluster.remove(manifests.find(({ metadata }: any) => metadata.name === "meshbufferpolicies.kuma.io")!);
    await until(() => limit() === undefined);
  });

  test("two replicas serve the same versions, and one takes over when the other is cut off or stops", async () => {
    const names = Array.from({ length: 12 }, (_, index) => `svc-${index}`);
    const add = (some: string[]) => cluster.apply(...some.map((name) => balancedService(name, [TCP, UDP])));
    await cluster.apply(pool("127.0.8.0/28"));
    const first = await replica();
    await until(first.hasLed);
    const second = await replica();
    const proxies = [await first.proxy(), await second.proxy()];
    const agree = (count: number) =>
      until(() => {
        const [one, other] = proxies.map(({ replies }) =>
          Object.fromEntries(
            replies.flatMap(({ type, versions }) =>
              Object.entries(versions).map(([name, version]) => [`${type} ${name}`, version]),
            ),
          ),
        );
        expect(Object.keys(one)).toHaveLength(count * 6);
        expect(other).toEqual(one);
      });
    await add(names.slice(0, 4));
    await agree(4);
    const given = await Promise.all(names.slice(0, 4).map(addressOf));
    expect(second.hasLed()).toBe(false);

    first.cut();
    await add(names.slice(4, 8));
    await addressOf(names[7]);
    expect(second.hasLed()).toBe(true);
    first.mend();
    await agree(8);

    await second.plane.close();
    const lease = await cluster.call("GET", "/apis/coordination.k8s.io/v1/namespaces/kuma-system/leases/meshloom");
    expect(lease.spec.holderIdentity).not.toBe(second.logs.find(({ identity }) => identity)!.identity);
    await add(names.slice(8));
    const all = await Promise.all(names.map(addressOf));
    expect([all.slice(0, 4), new Set(all).size]).toEqual([given, 12]);
  });

  test("an API server restart changes nothing, and a 410 is made good in one revision", async () => {
    const [kept, gone] = [balancedService("kept", [TCP]), balancedService("gone", [TCP])];
    const slice = (last: number) => endpointSlice("kept", [TCP], [pod(last)]);
    await cluster.apply(pool("127.0.8.0/24"), kept, gone, balancedService("also-gone", [TCP]), slice(1));
    const { plane, proxy, cut, mend } = await replica();
    const client = await proxy();
    const faults = () => plane.diagnostics().filter(({ code }) => code === "cluster-failed");
    await until(() => listeners(client).length === 3 && client.held.endpoints.size === 3);
    const [replies, revision] = [client.replies.length, plane.revision];

    await cluster.stopApiServer();
    await until(() => faults().length > 0);
    expect(listeners(await proxy())).toEqual(listeners(client));
    await cluster.startApiServer();
    await until(() => faults().length === 0);
    expect([client.replies.length, plane.revision]).toEqual([replies, revision]);
    await cluster.apply(slice(2));
    await until(() => JSON.stringify(client.held.endpoints.get("lb_kept.apps_tcp_53")).includes("192.0.2.2"));

    // A server that has just started can replay nothing from before.
    cut();
    const before = { revision: plane.revision, ...(await cluster.call("GET", "/api/v1/services")).metadata };
    await cluster.remove(gone, balancedService("also-gone", []));
    await cluster.stopApiServer();
    await cluster.startApiServer();
    const replay = `/api/v1/services?watch=true&timeoutSeconds=5&resourceVersion=${before.resourceVersion}`;
    expect(await until(() => cluster.call("GET", replay))).toMatchObject({ type: "ERROR", object: { code: 410 } });
    mend();
    await until(() => expect(listeners(client)).toEqual(["lb_kept.apps_tcp_53"]));
    expect(plane.revision).toBe(before.revision + 1);
    expect(client.replies.flatMap(({ removed }) => removed)).not.toContain("lb_kept.apps_tcp_53");
    await cluster.apply(balancedService("after", [TCP]));
    await until(() => listeners(client).length === 2);
  });
});
