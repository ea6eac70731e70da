import { writeFileSync } from "node:fs";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { Engine, type EngineOptions } from "../../pkg/control-plane/engine.ts";
import { attachCluster } from "../../pkg/control-plane/kubernetes.ts";
import { defineKind, z } from "../../pkg/policy/index.ts";
import { customCollection, customCollections, fullName } from "../../pkg/sources/kubernetes/collections.ts";
import { TIMING } from "../../pkg/sources/kubernetes/timing.ts";
import { memoryStore } from "../../pkg/sources/stores/store.ts";
import { balancedService, endpointSlice, loadBalancer } from "../support/kubernetes.ts";
import { recordingLogger } from "../support/plane.ts";
import { caller, endpoint } from "../support/resources.ts";
import { until } from "../support/wait.ts";
import { mockApi, type MockApi } from "./kubernetes-source-mock.ts";

const QUICK = { ...TIMING, firstRetryMs: 5, lastRetryMs: 20, renewMs: 30 };

const service = (name: string, spec: object = {}) => balancedService(name, ["53/TCP"], spec);
const definition = (plural: string) => ({ kind: "CustomResourceDefinition", metadata: { name: `${plural}.kuma.io` } });
const custom = (kind: string, name: string, spec: object) => ({ kind, metadata: { name }, spec });
const lease = (holderIdentity: string, leaseDurationSeconds = 3600) =>
  custom("Lease", "meshloom", { holderIdentity, leaseDurationSeconds });
const addressOf = (api: MockApi, name: string) => api.get("services", name).status?.loadBalancer.ingress[0]?.ip;

function attaching({ kubeconfig }: MockApi, timing: object = {}, options: EngineOptions = {}) {
  const logger = recordingLogger();
  const engine = new Engine({ ...options, logger });
  onTestFinished(() => engine.close());
  return {
    engine,
    logs: logger.lines,
    started: attachCluster(engine, { kubeconfig }, { ...QUICK, ...timing }),
    services: () =>
      [...(engine.store.snapshot.get("default")?.keys("balanced") ?? [])].toSorted().join(" ").replaceAll(".apps", ""),
    codes: () => engine.diagnostics().map(({ code }) => code),
  };
}

async function attached(api: MockApi, timing?: object) {
  const attachment = attaching(api, timing);
  await attachment.started;
  await until(() => api.isWatched("services"));
  return attachment;
}

test("a change in the cluster is logged as the cluster's, with its fields", async () => {
  const api = await mockApi([service("a")]);
  const { engine, logs } = await attached(api);
  engine.writeLog.start();
  api.put(balancedService("a", ["54/TCP"]));
  const write = await until(() => logs.find(({ message }) => message === "resource updated") ?? false);
  expect(write).toMatchObject({ by: "the Kubernetes cluster", resource: "Service/default/a.apps" });
  expect(write.fields).toContain("spec.ports[0].port");
});

describe("starting", () => {
  test("takes nothing in until every kind is listed, and then all of it as one revision", async () => {
    const api = await mockApi([...["a", "b", "c", "d", "e"].map((name) => service(name)), definition("meshes")]);
    api.intercept = ({ plural }) => (plural === "meshes" ? 404 : undefined);
    const { engine, started, services, codes } = attaching(api);
    await until(() => api.isWatched("services") && codes().includes("cluster-failed"));
    expect(engine.store.revision).toBe(0);
    api.intercept = undefined;
    await started;
    expect([engine.store.revision, services()]).toEqual([1, "a b c d e"]);
    await until(() => codes().length === 0);
  });

  test("gives up on credentials that are refused, and says what to do", async () => {
    const api = await mockApi();
    api.intercept = ({ plural }) => (plural === "nodes" ? 403 : undefined);
    await expect(attaching(api).started).rejects.toThrow(/cannot read nodes: .*403.*meshloom kubernetes/);
  });

  test("needs no more than the roles of the first release, where every kind is defined", async () => {
    const granted = `services endpointslices nodes customresourcedefinitions leases dataplanes externalservices
      loadbalancers meshaccesslogs meshcircuitbreakers meshes meshexternalservices meshfaultinjections meshhealthchecks
      meshhttproutes meshidentities meshloadbalancingstrategies meshproxypatches meshratelimits meshretries meshservices
      meshtcproutes meshtimeouts meshtlses meshtraces meshtrafficpermissions meshtrusts trafficpermissions`.split(
      /\s+/,
    );
    const api = await mockApi([service("a")]);
    const { engine, started, services } = attaching(api);
    api.intercept = ({ plural }) => (granted.includes(plural) ? undefined : 403);
    for (const each of customCollections(engine.store.registry.kinds))
      api.put({ kind: "CustomResourceDefinition", metadata: { name: fullName(each) } });
    await started;
    expect(services()).toBe("a");
    const warning = { severity: "warning", message: expect.stringMatching(/cannot watch meshmetrics.*apply what/) };
    expect(engine.diagnostics()).toContainEqual(expect.objectContaining(warning));
  });

  test("outlasts the refusals of a server that is coming up", async () => {
    const api = await mockApi([service("a"), definition("meshgateways")]);
    api.intercept = ({ plural }) =>
      plural === "nodes" ? [503, 503, 503, 503, 503, 403, 403][api.count("list", plural) - 1] : undefined;
    const { services, logs } = await attached(api);
    expect(services()).toBe("a");
    expect(logs).toContainEqual(expect.objectContaining({ level: "warn", definition: "meshgateways.kuma.io" }));
  });

  test("waits for a server that is away until it is closed", async () => {
    const api = await mockApi();
    api.intercept = () => 503;
    const { engine, started, logs } = attaching(api);
    await until(() => api.count("list", "services") > 10);
    expect(logs.filter(({ message }) => message.includes("cannot watch services"))).toHaveLength(1);
    await Promise.all([expect(started).rejects.toThrow("closed"), engine.close()]);
  });

  test("fails, rather than serving nothing, if the cluster cannot be taken in", async () => {
    const { engine, started } = attaching(await mockApi([service("a")]));
    engine.store.commit = () => expect.fail("a fault of ours");
    await expect(started).rejects.toThrow("a fault of ours");
  });

  test("names a kubeconfig that is of no use, without quoting it", async () => {
    const api = await mockApi();
    writeFileSync(api.kubeconfig, "users:\n  token: hunter2\n bad: [");
    const error = await attaching(api).started.catch((thrown) => thrown);
    expect(error.message).toContain(`cannot use the kubeconfig ${api.kubeconfig}`);
    expect(error.message).not.toContain("hunter2");
    writeFileSync(api.kubeconfig, "{}");
    await expect(attaching(api).started).rejects.toThrow("no current context");
  });
});

describe("a watch", () => {
  test.for(["", '{"type":"MODIFIED","obj', "not json\n"])(
    "that breaks after %j resumes where it was",
    async (lastWords) => {
      const api = await mockApi([service("a"), service("b")]);
      const { services } = await attached(api);
      await until(() => api.count("list", "services") === 2 && api.isWatched("services"));
      api.drop(lastWords);
      api.remove(service("a"));
      api.put(service("c"));
      await until(() => services() === "b c");
      expect(api.count("list", "services")).toBe(2);
    },
  );

  test("that falls silent is replaced", async () => {
    const api = await mockApi([lease("another")]);
    const { services } = await attached(api, { watchMs: 200 });
    api.silence();
    api.put(service("a"));
    await until(() => services() === "a");
  });

  test("that is too old is made good by a list, in one revision, and only if all of the list arrives", async () => {
    const api = await mockApi([lease("another"), ...["a", "b", "c", "d"].map((name) => service(name))]);
    const { engine, services } = await attached(api);
    const { revision } = engine.store;
    api.drop();
    api.remove(service("a"));
    api.put(service("e"), service("f"));
    api.compact();
    api.intercept = ({ verb, plural }) =>
      verb === "list" && plural === "services" && api.count(verb, plural) === 4 ? 500 : undefined;
    await until(() => engine.store.revision > revision);
    expect([services(), api.count("list", "services")]).toEqual(["b c d e f", 7]);
  });

  test("that is too old after an outage is listed again without a further pause or warning", async () => {
    const api = await mockApi([lease("another")]);
    const { services, logs } = await attached(api);
    api.intercept = ({ verb, plural }) => {
      if (verb !== "watch" || plural !== "services") return undefined;
      if (api.count(verb, plural) < 4) return 503;
      // Any pause from here on would outlast the test.
      vi.spyOn(Math, "random").mockReturnValue(1e6);
      return undefined;
    };
    api.drop();
    api.put(service("a"));
    api.compact();
    await until(() => services() === "a", 10_000);
    expect(JSON.stringify(logs)).not.toContain("answered 410");
  });

  test("of Pods is tried again sooner than the others", async () => {
    const api = await mockApi([lease("another")]);
    await attached(api, { firstRetryMs: 3_600_000, lastRetryMs: 3_600_000, urgentRetryMs: 5 });
    await until(() => api.isWatched("pods"));
    api.intercept = ({ plural }) => (plural === "pods" && api.count("watch", plural) < 5 ? 503 : undefined);
    api.drop();
    await until(() => api.isWatched("pods"), 10_000);
    expect([api.count("watch", "pods"), api.count("watch", "services")]).toEqual([5, 1]);
  });

  test("folds a burst, and ignores what changes nothing", async () => {
    const node = (beat: number) => ({ kind: "Node", metadata: { name: "n", annotations: { beat: String(beat) } } });
    const api = await mockApi([lease("another"), node(0)]);
    const { engine, services } = await attached(api, { foldMs: 200 });
    api.put(...Array.from({ length: 50 }, (_, index) => service(`s${index}`)));
    await until(() => services().split(" ").length === 50);
    expect(engine.store.revision).toBeLessThan(10);
    const before = engine.store.snapshot.get("");
    await until(() => api.isWatched("nodes"));
    api.put(node(1), service("last"));
    await until(() => services().includes("last"));
    expect(engine.store.snapshot.get("")).toBe(before);
  });

  test("keeps a kind through 404s, and drops it only with its definition", async () => {
    const api = await mockApi([definition("meshes"), custom("Mesh", "blue", {})]);
    const { engine, codes } = await attached(api);
    await until(() => api.isWatched("meshes"));
    api.intercept = ({ plural }) => (plural === "meshes" ? 404 : undefined);
    api.drop();
    await until(() => engine.diagnostics().some(({ message }) => message.includes("404")));
    expect(engine.store.snapshot.has("blue")).toBe(true);
    api.remove(definition("meshes"));
    await until(() => !engine.store.snapshot.has("blue") && codes().length === 0);
  });
});

describe("Retry-After", () => {
  test.for([
    ["list", "nodes"],
    ["watch", "nodes"],
    ["get", "leases"],
    ["patch", "services"],
    ["post", "events"],
  ])("holds back the next %s of %s", async ([verb, plural]) => {
    const api = await mockApi([service("a"), service("b")]);
    api.retryAfterSeconds = 600;
    // The watch of EndpointSlices is refused with no Retry-After, so its tries show that there was time for others.
    api.intercept = (request) => {
      if (request.verb === "watch" && request.plural === "endpointslices") return 503;
      return request.verb === verb && request.plural === plural ? 429 : undefined;
    };
    const { engine, started } = attaching(api);
    void started.then(
      () => engine.publish(engine.store.apply([loadBalancer(["192.0.2.0/28"])])),
      () => {},
    );
    await until(() => api.count(verb, plural) > 0);
    const tries = api.count("watch", "endpointslices");
    await until(() => api.count("watch", "endpointslices") > tries + 8);
    expect(api.count(verb, plural)).toBe(1);
  });

  test("ends, and is reported meanwhile", async () => {
    const api = await mockApi([service("a")]);
    api.retryAfterSeconds = 1;
    api.intercept = ({ verb, plural }) => (plural === "nodes" && api.count(verb, plural) === 1 ? 429 : undefined);
    const { services, logs } = await attached(api);
    expect(services()).toBe("a");
    expect(logs).toContainEqual(expect.objectContaining({ message: expect.stringContaining("answered 429") }));
  });
});

describe("the cluster's objects", () => {
  test("of a plugin's kind are listed and watched", async () => {
    const kind = defineKind({ kind: "ServiceOwner", spec: z.object({ team: z.string() }) });
    const owner = custom("ServiceOwner", "a", { team: "red" });
    const api = await mockApi([definition("serviceowners"), owner]);
    const { engine, started } = attaching(api, {}, { plugins: [kind] });
    const team = () => engine.store.mesh("default").resource(kind, "a")?.spec.team;
    await started;
    expect(team()).toBe("red");
    await until(() => api.isWatched("serviceowners"));
    api.put({ ...owner, spec: { team: "blue" } });
    await until(() => team() === "blue");
    api.remove(owner);
    await until(() => team() === undefined);
  });

  test("may have fields from a newer Kubernetes, which a file may not", async () => {
    const slice = endpointSlice("a", ["53/TCP"], [{ address: "192.0.2.1" }, { address: "192.0.2.2" }]);
    const newer = { ...slice, endpoints: slice.endpoints.map((each) => ({ ...each, aura: 1 })) };
    const api = await mockApi([{ ...service("a", { novelty: true }), extra: 1 }, newer]);
    const { engine, codes, logs } = await attached(api);
    const endpoints = () => engine.store.mesh("default").endpoints("a.apps", 53).length;
    expect([endpoints(), codes()]).toEqual([2, ["unsupported", "unsupported", "unsupported"]]);
    api.put({ ...newer, endpoints: newer.endpoints.slice(1) });
    await until(() => endpoints() === 1);
    expect(logs.filter(({ code }) => code === "unsupported")).toHaveLength(3);
    expect(engine.store.apply([service("b", { novelty: true })]).diagnostics).toMatchObject([
      { code: "unknown-field" },
    ]);
  });

  test("move between meshes with their label", async () => {
    const api = await mockApi([service("a")]);
    const { engine } = await attached(api);
    api.put({ ...service("a"), metadata: { name: "a", namespace: "apps", labels: { "kuma.io/mesh": "blue" } } });
    await until(() => engine.store.snapshot.has("blue"));
    expect(engine.store.snapshot.has("default")).toBe(false);
  });

  test.for([
    ["misspelt", { mtsl: {} }],
    ["too deep", JSON.parse(`${'{"a":'.repeat(99)}1${"}".repeat(99)}`)],
  ])("withhold a mesh's configuration if its Mesh is %s", async ([, spec]) => {
    const api = await mockApi([definition("meshes"), custom("Mesh", "default", spec)]);
    const { engine } = await attached(api);
    await engine.publish(engine.store.apply([caller("web", {})]));
    await expect(engine.render("default.web", { kind: "envoy" })).rejects.toMatchObject({ code: "no-proxy" });
  });

  test("close the inbounds if one is a guard that we do not support", async () => {
    const api = await mockApi([definition("trafficpermissions")]);
    const { engine, codes } = await attached(api);
    await engine.publish(engine.store.apply([endpoint("web", "web", "tcp", 8080, { servicePort: 8081 })]));
    const listeners = async () => (await engine.render("default.web", { kind: "envoy" })).config.listeners;
    expect(await listeners()).toHaveLength(1);
    api.put(custom("TrafficPermission", "some", {}));
    await until(() => codes().includes("unsupported"));
    expect(await listeners()).toEqual([]);
  });

  test("are found under Kuma's plurals", () => {
    const kinds = ["Mesh", "MeshRetry", "MeshTLS", "MeshProxyPatch", "MeshGateway", "Dataplane"];
    expect(kinds.map((kind) => customCollection(kind).plural).join(" ")).toBe(
      "meshes meshretries meshtlses meshproxypatches meshgateways dataplanes",
    );
  });
});

describe("recording", () => {
  async function balancing(api: MockApi, ...pool: string[]) {
    const attachment = await attached(api);
    await attachment.engine.publish(attachment.engine.store.apply([loadBalancer(pool)]));
    return attachment;
  }

  test("a Service that changes under a write is planned again", async () => {
    const api = await mockApi([service("a")]);
    api.intercept = ({ verb }) => {
      if (verb === "patch" && api.count(verb, "services") === 1) api.put(service("a", { loadBalancerIP: "192.0.2.9" }));
    };
    await balancing(api, "192.0.2.1");
    await until(() => addressOf(api, "a") === "192.0.2.9");
    expect(api.count("patch", "services")).toBe(2);
  });

  test("a Service whose status is refused holds up no other", async () => {
    const api = await mockApi([service("a"), service("b")]);
    api.intercept = ({ verb, name }) => (verb === "patch" && name === "a" ? 422 : undefined);
    const { codes } = await balancing(api, "192.0.2.0/28");
    await until(() => addressOf(api, "b") !== undefined && codes().includes("store-failed"));
  });

  test("the cluster's record goes before one that is left in the store", async () => {
    const api = await mockApi([service("a")]);
    const records = memoryStore();
    await records.write([{ key: "Allocation/default/a.apps", value: { addresses: ["192.0.2.77"], backend: "TCP" } }]);
    const { engine, started, codes } = attaching(api, {}, { records });
    await engine.records.open();
    await engine.publish(engine.store.apply([loadBalancer(["192.0.2.1"])]));
    await started;
    await until(() => engine.store.snapshot.get("default")!.get("balanced", "a.apps")!.addresses[0] === "192.0.2.1");
    expect([addressOf(api, "a"), codes()]).toEqual(["192.0.2.1", []]);
  });

  test("a follower writes nothing, and as leader first learns what its dead watch missed", async () => {
    const api = await mockApi([lease("another"), service("a"), service("b")]);
    const { codes } = await balancing(api, "192.0.2.1");
    await until(() => api.count("get", "leases") > 3);
    expect(api.requests.filter(({ verb }) => !["list", "watch", "get"].includes(verb))).toEqual([]);

    api.silence();
    const conditions = [{ type: "meshloom.io/Backend", status: "True", reason: "TCP", message: "" }];
    api.put({ ...service("b"), status: { loadBalancer: { ingress: [{ ip: "192.0.2.1" }] }, conditions } });
    api.put(lease("another", 0));
    await until(() => api.get("services", "a").status);
    await until(() => api.get("services", "a").status.conditions.some(({ reason }: any) => reason === "NoAddress"));
    expect([addressOf(api, "a"), addressOf(api, "b"), codes()]).toEqual([undefined, "192.0.2.1", ["no-address"]]);
  });
});
