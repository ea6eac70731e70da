import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { createMeshContextBuilder } from "../../pkg/control-plane/index.ts";
import { decodedResource } from "../../pkg/envoy/resource.ts";
import { resourceSchema } from "../../pkg/inspect/schema.ts";
import { definePolicy, defineProtocol, httpManagers, tcpProxies, udpProxies, z } from "../../pkg/policy/index.ts";
import { createRegistry } from "../../pkg/policy/registry.ts";
import { testMesh } from "../../pkg/testing/index.ts";
import { caller, endpoint, policy } from "../support/resources.ts";

const redis = defineProtocol({ name: "redis", carriedAs: "tcp" });
const PROTOCOLS = [
  redis,
  defineProtocol({ name: "mongo", carriedAs: "tcp" }),
  defineProtocol({ name: "example.com/soap", carriedAs: "http" }),
  defineProtocol({ name: "dns", carriedAs: "udp" }),
];

function built(resources, plugins = PROTOCOLS) {
  const builder = createMeshContextBuilder({ plugins });
  builder.apply(resources);
  return { mesh: builder.mesh(), diagnostics: builder.diagnostics() };
}

const saying = (...protocols) => protocols.map((each, index) => endpoint(`db-${index}`, "db", each, 80));
const meshService = (appProtocol?: string) =>
  policy("MeshService", "db", {
    selector: { dataplaneTags: { "kuma.io/service": "db" } },
    ports: [{ port: 80, appProtocol }],
  });
const external = (protocol) =>
  policy("MeshExternalService", "db", {
    match: { port: 80, protocol },
    endpoints: [{ address: "10.0.0.1", port: 80 }],
  });
const native = (port, annotation?: string) => ({
  apiVersion: "v1",
  kind: "Service",
  metadata: { name: "db", annotations: annotation ? { "80.service.kuma.io/protocol": annotation } : {} },
  spec: { ports: [{ port: 80, ...port }] },
});
const legacy = {
  type: "ExternalService",
  name: "db",
  tags: { "kuma.io/service": "db", "kuma.io/protocol": "redis" },
  networking: { address: "10.0.0.1:80" },
};
const labelled = {
  type: "Dataplane",
  name: "db",
  labels: { "kuma.io/service": "db", "kuma.io/protocol": "redis" },
  networking: { address: "10.0.0.1", inbound: [{ port: 80 }] },
};

describe("a service's appProtocol", () => {
  test.for([
    ["tags that agree, in any case", saying("redis", "REDIS"), "redis tcp"],
    ["a Dataplane's labels", [labelled], "redis tcp"],
    ["an ExternalService's tags", [legacy], "redis tcp"],
    ["tags that disagree", saying("redis", "mongo"), "tcp tcp", "protocol-conflict"],
    ["tags of which one is the carrier", saying("example.com/soap", "http"), "http http", "protocol-conflict"],
    ["a built-in protocol", saying("grpc"), "grpc grpc"],
    ["a protocol over UDP", saying("dns"), "dns udp"],
    ["a tag that no plugin defines", saying("rediss"), "unknown unknown", "unknown-protocol"],
    ["a MeshService, whatever its endpoints say", [meshService("redis"), ...saying("mongo")], "redis tcp"],
    ["a MeshService over UDP", [meshService("dns"), ...saying("dns")], "dns udp"],
    ["the endpoints of a MeshService that declares none", [meshService(), ...saying("redis", "redis")], "redis tcp"],
    [
      "only some of those",
      [meshService(), ...saying("redis", undefined)],
      "tcp tcp",
      "protocol-conflict",
      "protocol-undeclared",
    ],
    [
      "those, if it is not carried as TCP",
      [meshService(), ...saying("example.com/soap")],
      "tcp tcp",
      "protocol-undeclared",
    ],
    ["a MeshExternalService", [external("example.com/soap")], "example.com/soap http"],
    ["Kubernetes' appProtocol", [native({ appProtocol: "redis" })], "redis tcp"],
    ["Kuma's annotation", [native({}, "redis")], "redis tcp"],
    ["appProtocol before the annotation", [native({ appProtocol: "redis" }, "mongo")], "redis tcp", "no-effect"],
    ["a Kubernetes UDP port", [native({ protocol: "UDP", appProtocol: "dns" })], "dns udp"],
    ["a Kubernetes port of the wrong transport", [native({ protocol: "UDP", appProtocol: "redis" })], "udp udp"],
    ["a Kubernetes name that no plugin defines", [native({ appProtocol: "amqp" })], "tcp tcp"],
  ] as [string, object[], string, ...string[]][])("from %s", ([, resources, expected, ...codes]) => {
    const { mesh, diagnostics } = built(resources);
    const { name } = mesh.services()[0];
    expect(`${mesh.service(name)!.appProtocol} ${mesh.protocol(name)}`).toBe(expected);
    expect(diagnostics.map(({ code }) => code).filter((code) => code !== "no-match")).toEqual(codes);
  });

  test("from EndpointSlices", () => {
    const slice = {
      apiVersion: "discovery.k8s.io/v1",
      kind: "EndpointSlice",
      metadata: { name: "db-1", labels: { "kubernetes.io/service-name": "db" } },
      addressType: "IPv4",
      ports: [{ port: 80, appProtocol: "redis" }],
      endpoints: [{ addresses: ["10.0.0.1"] }],
    };
    const { mesh } = built([native({}), slice]);
    expect([mesh.service("db.default"), ...mesh.endpoints("db.default")]).toMatchObject([
      { appProtocol: "redis" },
      { appProtocol: "redis" },
    ]);
  });

  test("belongs to the control plane that loaded the plugin, and so does its place in the schema", () => {
    expect(built([meshService("redis"), external("redis")], []).diagnostics).toMatchObject([
      { field: "spec.match.protocol", severity: "error" },
      { field: "spec.ports[0].appProtocol", message: expect.stringContaining("load the plugin that defines it") },
    ]);
    expect(built([external("dns")]).diagnostics).toMatchObject([{ field: "spec.match.protocol", severity: "error" }]);
    expect(
      [[], [redis]].map((list) => JSON.stringify(resourceSchema(createRegistry(list).kinds)).includes('"redis"')),
    ).toEqual([false, true]);
  });
});

test("a service has its kind and its own labels", () => {
  const labels = { tier: "gold" };
  const described = (resource) => built([resource]).mesh.services()[0];
  expect(
    [{ ...meshService(), labels }, { ...external("tcp"), labels }, native({}), ...saying("tcp")].map(described),
  ).toMatchObject([
    { kind: "MeshService", labels },
    { kind: "MeshExternalService", labels },
    { kind: "MeshService", labels: { "k8s.kuma.io/namespace": "default" } },
    { kind: "Tag", labels: { "kuma.io/service": "db" } },
  ]);
});

test("proxies treat a protocol as what carries it", async () => {
  const servers = ["redis", "example.com/soap", "dns"].map((each, index) =>
    endpoint(`s${index}`, `s${index}`, each, 80),
  );
  const { render } = await testMesh(PROTOCOLS, [...servers, caller("web", { 1: "s0", 2: "s1", 3: "s2" })]);
  const { listeners } = await render("default.web");
  const proxied = [tcpProxies, httpManagers, udpProxies].map((find) =>
    listeners.filter((each) => find(each).length > 0).map(({ address }) => address!.socketAddress!.portValue),
  );
  expect(proxied).toEqual([[1], [2], [3]]);
});

test.for([
  ["redis_proxy.v3.RedisProxy", { settings: { opTimeout: "1s" }, prefixRoutes: { catchAllRoute: { cluster: "db" } } }],
  [
    "thrift_proxy.v3.ThriftProxy",
    { routeConfig: { routes: [{ match: { methodName: "" }, route: { cluster: "db" } }] } },
  ],
  [
    "dubbo_proxy.v3.DubboProxy",
    { multipleRouteConfig: { routeConfig: [{ routes: [{ match: {}, route: { cluster: "db" } }] }] } },
  ],
] as [string, object][])("a caller keeps the cluster when %s takes the TCP proxy's place", async ([type, config]) => {
  const typedConfig = {
    "@type": `type.googleapis.com/envoy.extensions.filters.network.${type}`,
    statPrefix: "db",
    ...config,
  };
  const swap = definePolicy({
    kind: "MeshSwap",
    conf: z.object({}),
    outbound: {
      defaults: {},
      listener: ({ filterChains }) => void (filterChains![0].filters = [{ name: "swapped", typedConfig }]),
    },
  });
  const { render, diagnostics } = await testMesh([redis, swap], [...saying("redis"), caller("web", { 1: "db" })]);
  const { clusters, listeners } = await render("default.web");
  expect([diagnostics, listeners.flatMap(tcpProxies), clusters.map(({ name }) => name)]).toEqual([[], [], ["db"]]);
});

test("after any edits, hooks on both sides see what they would after a fresh start", async () => {
  const stamp = definePolicy({
    kind: "MeshStamp",
    conf: z.object({}),
    outbound: {
      defaults: {},
      listener(listener, { mesh, destination }) {
        const { appProtocol, labels } = mesh.service(destination)!;
        listener.statPrefix = `${appProtocol} ${labels.tier}`;
      },
    },
    inbound: { defaults: {}, listener: (listener, { inbound }) => void (listener.statPrefix = inbound.appProtocol) },
  });
  const web = caller("web", { 1: { backendRef: { kind: "MeshService", name: "db", port: 80 } } });
  const engine = new Engine({ plugins: [PROTOCOLS, stamp] });
  const resourcesOf = ([declared, stated, tier]) => [
    { ...meshService(declared), labels: { tier } },
    endpoint("db", "db", stated, 80, { servicePort: 81 }),
  ];
  await engine.publish(engine.store.apply([web, ...resourcesOf([undefined, undefined, "a"])]));
  const proxies = ["web", "db"].map((name) => engine.generator.open(`default.${name}`, { kind: "envoy" }));
  const name = fc.constantFrom(undefined, "tcp", "redis", "mongo");
  for (const edit of fc.sample(fc.tuple(name, name, fc.constantFrom("a", "b")), { seed: 14, numRuns: 40 })) {
    await engine.publish(engine.store.apply(resourcesOf(edit)));
    await engine.generator.idle();
    const served = proxies.flatMap(({ set }) => [...set.resources.listeners.values()]);
    const [declared, stated, tier] = edit;
    expect(
      served.map((each) => decodedResource(engine.generator.environment.codec, "listeners", each).statPrefix),
    ).toEqual([`${declared ?? stated ?? "tcp"} ${tier}`, stated ?? declared ?? "unknown"]);
    expect(engine.store.mesh("default").services()).toEqual(built(resourcesOf(edit)).mesh.services());
  }
});

describe("definitions", () => {
  test.for([
    [{ name: "Redis", carriedAs: "tcp" }, "in lower case"],
    [{ name: "kafka", carriedAs: "tcp" }, "is built in"],
    [{ name: "kubernetes.io/h2c", carriedAs: "tcp" }, "is built in"],
    [{ name: "unknown", carriedAs: "tcp" }, "is built in"],
    [{ name: "redis", carriedAs: "sctp" }, "write one of tcp, udp, http, http2, grpc"],
    [{ name: "redis", carriedBy: "tcp" }, "carriedBy is not known"],
  ] as [any, string][])("%j is refused", ([definition, why]) => expect(() => defineProtocol(definition)).toThrow(why));

  test("two packages may define one protocol, if they agree on what carries it", () => {
    const again = (carriedAs) => built(saying("redis"), [redis, defineProtocol({ name: "redis", carriedAs })]);
    expect(again("tcp").mesh.service("db")!.appProtocol).toBe("redis");
    expect(() => again("http")).toThrow("defined twice, carried as tcp and as http");
  });
});
