// What a workload's token may register, and what it may not.
import { once } from "node:events";
import { Client, credentials, status } from "@grpc/grpc-js";
import { describe, expect, test, vi } from "vitest";
import { partsOf } from "../../pkg/control-plane/control-plane.ts";
import { Tokens } from "../../pkg/identity/tokens.ts";
import { AGENT_FEATURE, AGENT_METHOD } from "../../pkg/model/agent-protocol.ts";
import { definePolicy, field, z } from "../../pkg/policy/index.ts";
import { memoryStore } from "../../pkg/sources/stores/store.ts";
import { credentialOptions, outcome, securedClient } from "../support/access.ts";
import { describeWithEnvoy, startEnvoy } from "../support/envoy.ts";
import { get, httpBackend, nextPort, tally } from "../support/network.ts";
import { startPlane } from "../support/plane.ts";
import { instance, readyPorts, registering } from "../support/registering.ts";
import { caller, endpoint, NO_RETRIES, policy, workload } from "../support/resources.ts";
import { secret } from "../support/tls.ts";
import { until } from "../support/wait.ts";

const MTLS = { ...NO_RETRIES, mtls: { enabledBackend: "ca", backends: [{ name: "ca", type: "builtin" }] } };
const ORDERS = { mesh: "default", labels: { "kuma.io/workload": "orders" } };
const PAYMENTS = { mesh: "default", labels: { "kuma.io/workload": "payments" } };
const guarded = (resources: object[] = [], registration = {}) =>
  startPlane(resources, { requireTokens: true, registration });
const of = (name: string, label: string, inbound: object = {}) =>
  workload(name, label, { port: 9000, servicePort: 80, ...inbound });
const names = (plane: any) => plane.resources("Dataplane").map(({ name }: any) => name);

async function refusal(...request: Parameters<typeof registering>) {
  const client = registering(...request);
  client.subscribe("clusters");
  const { code, details } = await client.ended;
  expect(client.replies).toEqual([]);
  return `${status[code]} ${details}`;
}

describeWithEnvoy("with one workload's token, Envoy", () => {
  test("cannot register as another by label, tag or name, nor by changing its Dataplane later", async () => {
    const [port, payments, thief] = [nextPort(), await httpBackend("payments"), await httpBackend("thief")];
    const web = caller("web", { [port]: { backendRef: { kind: "MeshService", name: "payments" } } });
    const { plane, xds } = await guarded([NO_RETRIES, web], { deregisterAfterSeconds: 300 });
    const tokens = { orders: await plane.issueToken(ORDERS), payments: await plane.issueToken(PAYMENTS) };
    const serving = (app: any, inbound = {}) => ({
      port: nextPort(),
      servicePort: app.port,
      protocol: "http",
      ...inbound,
    });
    const start = (dataplane: any, token: string, waitUntilReady = false) =>
      startEnvoy({ id: `default.${dataplane.name}`, xds, token, dataplane, health: true, waitUntilReady });
    await start(of("payments-1", "payments", serving(payments)), tokens.payments, true);
    await startEnvoy({ id: "default.web", xds, token: await plane.issueToken({ proxy: "default.web" }) });
    await (await start(of("honest", "orders", serving(thief)), tokens.orders, true)).stop();

    const attempts: [object, string][] = [
      [
        of("by-label", "payments", serving(thief)),
        'labels["kuma.io/workload"]: is "payments", but the token is for "orders"',
      ],
      [
        of("by-tag", "orders", serving(thief, { tags: { "kuma.io/service": "payments" } })),
        'the token does not allow "payments"',
      ],
      [of("payments-1", "orders", serving(thief)), "is another workload's"],
      [of("web", "orders", serving(thief)), "already defined by another source"],
      [of("honest", "payments", serving(thief)), 'but the token is for "orders"'],
    ];
    for (const [dataplane, reason] of attempts) {
      const envoy = await start(dataplane, tokens.orders);
      await until(() => expect(envoy.log()).toContain(reason));
      expect(await envoy.stat("update_success$|listener_added$")).toBe(0);
      await envoy.stop();
    }
    expect(names(plane)).toEqual(["honest", "payments-1", "web"]);
    await until(async () => (await get(port)).status === 200);
    expect(await tally(10, async () => (await get(port)).body)).toEqual({ payments: 10 });
  });
});

describe("a registration", () => {
  test.for<[string, object, object, RegExp]>([
    [
      "a further label",
      ORDERS,
      { labels: { "kuma.io/workload": "orders", app: "payments" } },
      /labels.app: .* --label "app=payments"/,
    ],
    [
      "a namespace",
      ORDERS,
      { labels: { "kuma.io/workload": "orders", "k8s.kuma.io/namespace": "x" } },
      /does not allow "x"/,
    ],
    [
      "a label that objects have",
      ORDERS,
      { labels: { "kuma.io/workload": "orders", constructor: "x" } },
      /does not allow "x"/,
    ],
    ["a label left out", { ...ORDERS, labels: { ...ORDERS.labels, trust: "low" } }, {}, /labels.trust: is missing/],
    ["a tag left out of an inbound", { ...ORDERS, tags: { trust: "low" } }, {}, /inbound\[0\].tags.trust: is missing/],
    [
      "a gateway's tag",
      ORDERS,
      { networking: { address: "10.0.0.1", gateway: { tags: { "kuma.io/service": "edge" } } } },
      /gateway.tags/,
    ],
    [
      "an ignored inbound's tag",
      ORDERS,
      of("a", "orders", { state: "Ignored", tags: { "kuma.io/service": "db" } }),
      /does not allow "db"/,
    ],
    ["another mesh", ORDERS, { mesh: "other" }, /not for the node "other.a"/],
    ["a token that names only the proxy", { proxy: "default.a" }, {}, /does not allow "orders"/],
    ["a token for another instance", { ...ORDERS, name: "b" }, {}, /not for the node/],
    ["a name that a service selects", ORDERS, { name: "db-1" }, /selected by a MeshService/],
    ["a load balancer's name", ORDERS, { name: "edge" }, /already defined/],
  ])("is refused for %s", async ([, holder, fields, reason]) => {
    const db = {
      type: "MeshService",
      name: "db",
      spec: { selector: { dataplaneRef: { name: "db-1" } }, ports: [{ port: 9000 }] },
    };
    const { plane, xds } = await guarded([db, { type: "LoadBalancer", name: "edge", spec: {} }]);
    const token = await plane.issueToken(holder as any);
    expect(await refusal(xds, { ...of("a", "orders"), ...fields }, { token })).toMatch(reason);
    expect(names(plane)).toEqual([]);
  });

  test("is refused for a name that would bring it a Secret, which a token for that very proxy may have", async () => {
    const plugins = [
      definePolicy({ kind: "MeshKey", conf: z.object({ key: field.secretRef.optional() }), proxy: { resources() {} } }),
    ];
    const aimedAt = (name: string, ref: object, conf: object) =>
      policy("MeshKey", name, { targetRef: { kind: "Dataplane", ...ref }, default: conf });
    const { plane, xds } = await startPlane(
      [
        secret("key", "s3cret"),
        aimedAt("by-name", { name: "vault" }, { key: "key" }),
        aimedAt("by-label", { labels: ORDERS.labels }, { key: "key" }),
        aimedAt("no-secret", { name: "canary" }, {}),
      ],
      { requireTokens: true, plugins },
    );
    const token = await plane.issueToken(ORDERS);
    expect(await refusal(xds, of("vault", "orders"), { token })).toMatch(
      /selected by a MeshKey.*--proxy default.vault/,
    );
    await registering(xds, of("canary", "orders"), { token }).follow();
    await registering(xds, of("vault", "orders"), {
      token: await plane.issueToken({ ...ORDERS, name: "vault" }),
    }).follow();
    expect(names(plane)).toEqual(["canary", "vault"]);
  });

  test("may have any of the token's values, and what a wildcard allows", async () => {
    const { plane, xds } = await guarded();
    const token = await plane.issueToken({
      mesh: "default",
      labels: { zone: "*" },
      tags: { "kuma.io/service": ["orders", "admin"] },
    });
    await registering(xds, instance("a", "orders", 9000, 80), { token }).follow();
    await registering(xds, { ...instance("b", "admin", 9001, 80), labels: { zone: "east" } }, { token }).follow();
    await until(() => expect([readyPorts(plane, "orders"), readyPorts(plane, "admin")]).toEqual([[9000], [9001]]));
  });

  test.for<[object, object, string]>([
    [{ labels: { app: "orders" } }, { labels: { app: "orders" } }, "app.orders"],
    [{ tags: { "kuma.io/service": "orders" } }, instance("payments", "orders", 9000, 80), "orders"],
  ])("gets no identity from its name or its annotations (%j)", async ([holder, fields, expected]) => {
    const identity = {
      type: "MeshIdentity",
      name: "all",
      spec: {
        selector: { dataplane: {} },
        provider: { type: "Bundled", bundled: { autogenerate: { enabled: true } } },
      },
    };
    const { plane, xds } = await guarded([MTLS]);
    const token = await plane.issueToken({ mesh: "default", ...holder });
    const dataplane = {
      ...of("payments", ""),
      labels: {},
      annotations: { "meshloom.io/workload": "payments" },
      ...fields,
    };
    registering(xds, dataplane, { token }).subscribe("runtimes");
    const uri = () => partsOf(plane)!.engine.store.snapshot.get("default")!.get("identities", "payments")?.uris[0];
    await until(() => expect(uri()).toBe(`spiffe://default/${expected}`));
    await plane.apply([identity]);
    expect(uri()).toBe(`spiffe://default.default.mesh.local/workload/${expected}`);
  });

  test.for<[string, unknown, RegExp]>([
    ["not YAML", "a: [", /dataplane.resource: is not valid YAML/],
    ["not text", { type: "Dataplane" }, /is not text/],
    ["another kind", "type: Mesh\nname: a", /type: is not Dataplane/],
    ["two resources", "type: Dataplane\nname: a\n---\ntype: Dataplane\nname: b", /give one Dataplane/],
    ["another name", JSON.stringify(of("b", "orders")), /name: the node's id is "default.a", not default.b/],
    ["a mistyped field", JSON.stringify(of("a", "orders", { protocl: "é%" })), /inbound\[0\].protocl: .*protocol/],
    ["too large", `# ${"x".repeat(200_000)}`, /larger than 128 KiB/],
    ["too deep", `{"a":${"[".repeat(5000)}${"]".repeat(5000)}}`, /nested more than/],
  ])("is refused if it is %s", async ([, text, reason]) => {
    const { xds } = await startPlane();
    expect(await refusal(xds, { name: "a" }, { metadata: { "dataplane.resource": text } })).toMatch(reason);
  });

  test("waits for its Mesh", async () => {
    const { xds, apply } = await startPlane();
    const dataplane = { ...of("a", "orders"), mesh: "shop" };
    expect(await refusal(xds, dataplane)).toMatch(/mesh: there is no Mesh "shop"/);
    await apply({ type: "Mesh", name: "shop" });
    expect((await registering(xds, dataplane).follow()).held.listeners.size).toBe(1);
  });

  test.for(["envoy", "grpc-go"])(
    "under a name that has just come free gives a second %s stream nothing of its last owner's",
    async (userAgentName) => {
      const { plane, xds } = await guarded([MTLS]);
      const [token, theirs] = [await plane.issueToken(ORDERS), await plane.issueToken(PAYMENTS)];
      const last = await registering(xds, of("a", "payments", { port: 9999 }), { token: theirs }).follow();
      last.close();
      await until(() => plane.proxies().length === 0);
      const { workloads } = partsOf(plane)!.engine;
      const commit = vi.spyOn(workloads, "commit").mockResolvedValue();
      workloads.registrations.forget("default.a");
      registering(xds, of("a", "orders"), { token }).subscribe("runtimes");
      await until(() => plane.proxies().length === 1);
      const second = securedClient({ xds, mode: "delta", node: { id: "default.a", userAgentName }, token });
      second.subscribe("listeners", userAgentName === "envoy" ? [] : ["orders"]);
      await until(() => plane.proxies().length === 2);
      await plane.apply([endpoint("other", "other", "tcp", 1)]);
      expect(plane.proxies().map(({ resources }) => resources.stale + resources.synced)).toEqual([0, 0]);
      commit.mockRestore();
      await workloads.commit();
      expect(JSON.stringify(await second.next())).not.toContain("9999");
    },
  );

  test("may be YAML, as kuma-dp sends it", async () => {
    const { xds, plane } = await startPlane();
    const text =
      "\uFEFFtype: Dataplane\r\nmesh: default\r\nname: a\r\nlabels: { version: 1.10 }\r\nnetworking: { address: 10.0.0.1 }\r\n";
    await securedClient({
      xds,
      mode: "sotw",
      node: { id: "default.a", metadata: { "dataplane.resource": text } },
    }).follow();
    expect(plane.resources("Dataplane")).toMatchObject([{ name: "a", labels: { version: "1.10" } }]);
  });

  test("is limited in number, in all and for one workload", async () => {
    const { plane, xds } = await guarded([], { atMost: 3, perTokenAtMost: 2 });
    const join = async (name: string, holder: any) =>
      [xds, of(name, holder.labels["kuma.io/workload"]), { token: await plane.issueToken(holder) }] as const;
    for (const name of ["a", "b", "a"]) await registering(...(await join(name, ORDERS))).follow();
    expect(await refusal(...(await join("c", ORDERS)))).toMatch(/too many/);
    await registering(...(await join("c", PAYMENTS))).follow();
    expect(await refusal(...(await join("d", PAYMENTS)))).toMatch(/too many/);
  });

  test("is not taken by a second live instance of that name, and gives way to a written Dataplane", async () => {
    const { plane, xds, apply } = await startPlane();
    const first = await registering(xds, instance("a", "orders", 9000, 80)).follow();
    expect(await refusal(xds, instance("a", "orders", 9001, 80))).toMatch(/another proxy is connected as default.a/);
    await apply(endpoint("a", "orders", "http", 9002));
    expect((await first.ended).details).toMatch(/now defined by another source/);
    await until(() => expect(readyPorts(plane, "orders")).toEqual([9002]));
    await plane.delete([{ type: "Dataplane", name: "a" }]);
    expect(names(plane)).toEqual([]);
  });
});

describe("a workload's token", () => {
  test("runs a written Dataplane for as long as that has its labels, and no other proxy", async () => {
    const written = { ...of("a", "orders"), labels: { "kuma.io/workload": "orders", team: "shop" } };
    const { plane, xds, apply } = await guarded([
      written,
      of("b", "payments"),
      { type: "LoadBalancer", name: "edge", spec: {} },
    ]);
    const token = await plane.issueToken(ORDERS);
    for (const node of ["default.b", "default.edge", "default.missing"])
      expect(await outcome({ xds, mode: "delta", node, token })).toMatchObject({
        status: "PERMISSION_DENIED",
        replies: 0,
      });
    const client = await securedClient({ xds, mode: "delta", node: "default.a", token }).follow();
    const replies = client.replies.length;
    await apply(of("a", "payments", { port: 9001 }));
    expect([(await client.ended).code, client.replies.length]).toEqual([status.PERMISSION_DENIED, replies]);
  });

  test("shows its expiry, once for all who share it, and is revoked as a whole", async () => {
    const { plane, xds } = await guarded();
    const token = await plane.issueToken(ORDERS, { validForSeconds: 3600 });
    const clients = await Promise.all(
      ["a", "b"].map((name) => registering(xds, of(name, "orders"), { token }).follow()),
    );
    const expires = Date.parse(plane.proxies()[0]!.token!.expires);
    expect(expires - Date.now()).toBeGreaterThan(3500_000);
    expect(await plane.metrics()).toContain(
      `meshloom_token_expiry_timestamp_seconds{renewed="false"} ${expires / 1000}`,
    );
    expect(plane.diagnostics().filter(({ code }) => code === "token-expiring")).toHaveLength(1);
    await plane.revokeToken(ORDERS);
    for (const { ended } of clients) expect((await ended).code).toBe(status.UNAUTHENTICATED);
  });

  test("cannot be for a whole mesh", async () => {
    const { plane } = await guarded();
    for (const holder of [{ mesh: "default" }, { mesh: "default", labels: { app: "*" } }])
      await expect(plane.issueToken(holder)).rejects.toThrow("could be any workload");
  });

  test("is renewed for one proxy, and revoking it after it has expired still revokes what was renewed", async ({
    onTestFinished,
  }) => {
    vi.useFakeTimers({ toFake: ["Date"] });
    onTestFinished(() => void vi.useRealTimers());
    const store = memoryStore();
    const tokens = new Tokens(store);
    await store.open((changes) => tokens.take(changes));
    const issued = await tokens.issue(ORDERS, { validForSeconds: 100 });
    vi.advanceTimersByTime(60_000);
    const renewed = (await tokens.renew(await tokens.verify(issued), "default.a"))!;
    vi.advanceTimersByTime(60_000);
    await expect(tokens.verify(issued)).rejects.toThrow("expired");
    expect(await tokens.verify(renewed)).toMatchObject({
      renewal: { proxy: "default.a" },
      workload: { mesh: "default" },
    });
    await tokens.revoke(issued);
    await expect(tokens.verify(renewed)).rejects.toThrow("revoked");
    for (const token of [await tokens.issue(ORDERS, { renewable: false }), await tokens.issue({ operator: "ana" })])
      expect(await tokens.renew(await tokens.verify(token), "default.a")).toBeUndefined();
  });
});

describe("an agent's stream", () => {
  function agent(xds: string, token: string) {
    const client = new Client(xds, credentials.createInsecure(), credentialOptions(xds, { token }));
    const call = client.makeBidiStreamRequest<object, any>(
      AGENT_METHOD,
      (json) => Buffer.from(JSON.stringify(json)),
      (bytes) => JSON.parse(String(bytes)),
    );
    const ask = async (request: object) => {
      call.write(request);
      return (await once(call, "data"))[0];
    };
    return { call: call.on("error", () => {}), ask };
  }

  test("decides when its own proxy is ready, and has no say over another workload's", async () => {
    const { plane, xds } = await guarded();
    const [token, other] = [await plane.issueToken(ORDERS), await plane.issueToken(PAYMENTS)];
    await registering(xds, of("a", "orders"), { token, metadata: { features: [AGENT_FEATURE] } }).follow();
    expect(readyPorts(plane, "orders")).toEqual([]);
    const own = agent(xds, token);
    expect([await own.ask({ proxy: "default.a", state: "ready" }), readyPorts(plane, "orders")]).toEqual([
      { confirmed: "ready" },
      [9000],
    ]);
    await agent(xds, other).ask({ proxy: "default.a", state: "starting" });
    expect(readyPorts(plane, "orders")).toEqual([9000]);
    await own.ask({ proxy: "default.a", state: "starting" });
    expect(readyPorts(plane, "orders")).toEqual([]);
  });

  test("gets a token that is for its proxy alone", async () => {
    const { plane, xds } = await guarded();
    const { token } = await agent(xds, await plane.issueToken(ORDERS)).ask({ proxy: "default.a", renew: true });
    await registering(xds, of("a", "orders"), { token }).follow();
    expect(await refusal(xds, of("b", "orders"), { token })).toMatch(/not for the node/);
    await expect(agent(xds, token).ask({ proxy: "default.b", renew: true })).rejects.toThrow(/not for the node/);
    await expect(agent(xds, token).ask({ proxy: 1 })).rejects.toThrow(/not valid/);
  });
});
