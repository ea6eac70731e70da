// Selection, order and merging, as they show in what a proxy is sent.
import { describe, expect, test } from "vitest";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { definePolicy, z } from "../../pkg/policy/index.ts";
import { httpRoute, prefixRule, service } from "../support/resources.ts";

const NAMESPACE = "k8s.kuma.io/namespace";
const ORIGIN = "kuma.io/origin";
const ROLE = "kuma.io/policy-role";
const ZONE = "kuma.io/zone";
const MESH = { kind: "Mesh" };
const WEB = { kind: "Dataplane", name: "web", namespace: "shop" };
const API = service("api", { namespace: "shop" });

const show = (draft, value) => void (draft.metadata = { filterMetadata: { probe: { json: JSON.stringify(value) } } });
const shown = (resource) => JSON.parse(resource.metadata?.filterMetadata.probe?.json ?? "null");

/** Writes its merged configuration into the output. `appendSeen` ends up listing the entries, weakest first. */
const probe = definePolicy({
  kind: "MeshProbe",
  conf: z.looseObject({ appendSeen: z.array(z.string()).optional() }),
  outbound: { cluster: (cluster, { conf }) => show(cluster, conf), route: (route, { conf }) => show(route, conf) },
  inbound: {
    matchesCallers: true,
    listener: (listener, { conf, entries }) =>
      show(listener, { conf, entries: entries.map((entry) => [entry.conf.appendSeen[0], entry.match]) }),
  },
});

const inbound = (name, port, tags, state?) => ({ name, port, servicePort: port + 1, tags, state });
const WORLD = [
  {
    type: "Dataplane",
    name: "web.shop",
    labels: { app: "web", "kuma.io/display-name": "web", [NAMESPACE]: "shop", [ORIGIN]: "zone", [ZONE]: "east" },
    networking: {
      address: "127.0.0.1",
      inbound: [
        inbound("main", 80, { "kuma.io/service": "web", version: "v1" }),
        inbound("admin", 90, { "kuma.io/service": "web-admin", version: "v2" }),
        inbound("old", 100, { "kuma.io/service": "web-old" }, "Ignored"),
      ],
      outbound: [
        { port: 1000, backendRef: service("api", { port: 80 }) },
        { port: 1001, backendRef: service("api", { port: 81 }) },
        { port: 1002, tags: { "kuma.io/service": "tagged" } },
      ],
    },
  },
  {
    type: "Dataplane",
    name: "tagged-1",
    networking: { address: "127.0.0.1", inbound: [{ port: 70, tags: { "kuma.io/service": "tagged" } }] },
  },
  {
    apiVersion: "kuma.io/v1alpha1",
    kind: "MeshService",
    metadata: { name: "api", namespace: "shop", labels: { tier: "back" } },
    spec: {
      ports: [
        { name: "http", port: 80, appProtocol: "http" },
        { name: "raw", port: 81 },
      ],
    },
  },
];

async function rendered(policies) {
  const engine = new Engine({ plugins: [probe] });
  const { diagnostics } = await engine.publish(engine.store.apply([...WORLD, ...policies]));
  const { clusters, listeners, routes } = (await engine.render("default.web.shop", { kind: "envoy" })).config;
  return {
    errors: diagnostics.filter(({ severity }) => severity === "error").map(({ field }) => field),
    cluster: (suffix: string) => shown(clusters.find(({ name }) => name.endsWith(suffix))),
    at: (section: string) => shown(listeners.find(({ name }) => name.endsWith(`dp_${section}`))),
    routes: routes.find(({ name }) => name.endsWith("api_http")).virtualHosts[0].routes,
  };
}

async function seen(policies, name = "api_http") {
  const { errors, cluster } = await rendered(policies);
  expect(errors).toEqual([]);
  return cluster(name)?.appendSeen ?? [];
}

const entry = (name: string, targetRef: object = MESH) => ({ targetRef, default: { appendSeen: [name] } });
const probing = (name: string, spec: object, labels = {}) => ({ type: "MeshProbe", name, labels, spec });
const outbound = (name: string, targetRef?: object, labels = {}) =>
  probing(name, { targetRef, to: [entry(name)] }, labels);
const rule = (name: string, matches?) => ({ matches, default: { appendSeen: [name] } });
const withRole = (name: string) => [MESH, { [ROLE]: name, [NAMESPACE]: "shop" }];
const inNamespace = (namespace: string, to: object[], labels = {}) => ({
  apiVersion: "kuma.io/v1alpha1",
  kind: "MeshProbe",
  metadata: { name: "p", namespace, labels },
  spec: { to },
});

describe("selection", () => {
  test.for([
    [true, undefined],
    [true, { ...MESH, proxyTypes: ["Sidecar"] }],
    [false, { ...MESH, proxyTypes: ["Gateway"] }],
    [true, { ...MESH, tags: {} }],
    [true, { kind: "Dataplane" }],
    [true, WEB],
    [true, { ...WEB, labels: {} }],
    [false, { ...WEB, namespace: "bank" }],
    [true, { kind: "Dataplane", labels: { app: "web" } }],
    [false, { kind: "Dataplane", labels: { version: "v1" } }],
    [true, { kind: "MeshSubset", tags: { version: "v2" } }],
    [true, service("web-admin")],
    [true, service("web-old")],
    [false, service("api")],
    [true, { kind: "MeshServiceSubset", name: "web", tags: { version: "v1" } }],
    [false, { kind: "MeshServiceSubset", name: "web", tags: { version: "v2" } }],
  ])("is %s for the reference %j", async ([selects, targetRef]) => {
    expect(await seen([outbound("p", targetRef)])).toEqual(selects ? ["p"] : []);
  });

  test.for([
    [false, { "kuma.io/effect": "shadow" }],
    [true, { [ORIGIN]: "zone", [ZONE]: "east" }],
    [false, { [ORIGIN]: "zone", [ZONE]: "west" }],
    [true, { [ORIGIN]: "zone", [ZONE]: "west", [ROLE]: "producer" }],
    [true, { [NAMESPACE]: "shop", [ROLE]: "consumer" }],
    [false, { [NAMESPACE]: "bank", [ROLE]: "consumer" }],
    [false, { [NAMESPACE]: "bank", [ROLE]: "workload-owner" }],
  ])("is %s for the labels %j", async ([selects, labels]) => {
    expect(await seen([outbound("p", MESH, labels)])).toEqual(selects ? ["p"] : []);
  });

  test("a Kubernetes policy's reach follows from its namespace and targets, whatever role it claims", async () => {
    expect(await seen([inNamespace("kuma-system", [entry("p")])])).toEqual(["p"]);
    expect(await seen([inNamespace("shop", [entry("p")])])).toEqual(["p"]);
    expect(await seen([inNamespace("bank", [entry("p")])])).toEqual([]);
    expect(await seen([inNamespace("bank", [entry("p")], { [ROLE]: "system" })])).toEqual([]);
    expect(await seen([inNamespace("bank", [entry("p", service("tagged"))])], "tagged")).toEqual(["p"]);
    expect((await rendered([inNamespace("shop", [entry("a"), entry("b", API)])])).errors).toEqual(["spec.to"]);
  });

  test("a section or a tag picks one inbound", async () => {
    const { at } = await rendered([
      probing("a", { targetRef: { ...WEB, sectionName: "main" }, rules: [rule("section")] }),
      probing("b", { targetRef: { kind: "MeshSubset", tags: { version: "v2" } }, rules: [rule("tag")] }),
    ]);
    expect([at("main").conf, at("admin").conf]).toEqual([{ appendSeen: ["section"] }, { appendSeen: ["tag"] }]);
  });
});

describe("order", () => {
  test.for([
    [
      "top-level kind",
      [
        [MESH, { [ORIGIN]: "zone" }],
        [{ kind: "Dataplane", labels: { app: "web" } }],
        [WEB],
        [{ kind: "MeshSubset", tags: { version: "v1" } }],
        [service("web")],
        [{ kind: "MeshServiceSubset", name: "web", tags: { version: "v1" } }],
      ],
    ],
    ["origin", [[MESH, { [ORIGIN]: "global", [ROLE]: "producer" }], [MESH], [MESH, { [ORIGIN]: "zone" }]]],
    ["role", ["system", "producer", "consumer", "workload-owner"].map(withRole)],
  ])("goes by %s", async ([, list]) => {
    // By name alone, the list would come out reversed.
    const policies = list.map(([targetRef, labels], index) => outbound(`p${index}`, targetRef, labels));
    expect(await seen(policies.toReversed())).toEqual(policies.map(({ name }) => name));
  });

  test("among equals, the earlier display name wins", async () => {
    const policies = [outbound("a"), outbound("z", MESH, { "kuma.io/display-name": "b" }), outbound("c")];
    expect(await seen(policies)).toEqual(["c", "z", "a"]);
  });

  test("a section beats its whole Dataplane", async () => {
    const { at } = await rendered([
      probing("a", { targetRef: WEB, rules: [rule("whole")] }),
      probing("b", { targetRef: { ...WEB, sectionName: "main" }, rules: [rule("section")] }),
    ]);
    expect(at("main").conf.appendSeen).toEqual(["whole", "section"]);
  });

  test("a port beats its service and that the mesh, but a tagged service goes by position", async () => {
    const to = [
      entry("port", { ...API, sectionName: "http" }),
      entry("labels", { kind: "MeshService", labels: { tier: "back" } }),
      entry("tag", service("tagged")),
      entry("mesh"),
    ];
    const { cluster } = await rendered([probing("p", { to })]);
    expect(["api_http", "api_raw", "tagged"].map((name) => cluster(name).appendSeen)).toEqual([
      ["mesh", "labels", "port"],
      ["mesh", "labels"],
      ["tag", "mesh"],
    ]);
  });

  test("a route's entry beats its service's, unless that one's policy outranks it", async () => {
    const { routes } = await rendered([
      httpRoute("r", "api.shop", [prefixRule("/r", {})]),
      probing("a", { to: [entry("route", { kind: "MeshHTTPRoute", name: "r" }), entry("service", API)] }),
      outbound("own", WEB),
    ]);
    expect(shown(routes[0]).appendSeen).toEqual(["service", "route", "own"]);
    expect(shown(routes.at(-1)).appendSeen).toEqual(["service", "own"]);
  });

  test("inbound entries go from the most exact match to the least", async () => {
    const [exact, prefix] = ["Exact", "Prefix"].map((type) => ({ spiffeID: { type, value: "spiffe://default/a" } }));
    const sni = { sni: { type: "Exact", value: "a" } };
    const { at } = await rendered([
      probing("b", { rules: [rule("all"), rule("some", [sni, prefix]), rule("one", [exact])] }),
      probing("a", { from: [entry("tags", service("api")), entry("mesh")] }),
    ]);
    expect(at("main")).toEqual({
      conf: { appendSeen: ["all", "mesh"] },
      entries: [
        ["one", exact],
        ["some", prefix],
        ["some", sni],
        ["all", {}],
        ["tags", { tags: { "kuma.io/service": "api" } }],
        ["mesh", {}],
      ],
    });
  });
});

describe("merging", () => {
  test("objects merge and lists replace", async () => {
    const to = [
      { nested: { kept: 1, changed: 1, list: [1, 2] }, emptied: [1] },
      { nested: { changed: 0, list: [3] }, emptied: [] },
    ].map((conf) => ({ targetRef: MESH, default: conf }));
    const { cluster } = await rendered([probing("p", { to })]);
    expect(cluster("tagged")).toEqual({ nested: { kept: 1, changed: 0, list: [3] }, emptied: [] });
  });

  test("route rules with equal matches become one, and the stronger policy's come first", async () => {
    const backendRefs = [service("tagged")];
    const filters = [{ type: "URLRewrite", urlRewrite: { hostname: "example.com" } }];
    const { routes } = await rendered([
      httpRoute("b", "api.shop", [prefixRule("/y", {}), prefixRule("/x", { backendRefs })]),
      httpRoute("a", "api.shop", [prefixRule("/x", { filters })]),
    ]);
    expect(routes[0].route).toMatchObject({ cluster: "tagged", hostRewriteLiteral: "example.com" });
    expect([...new Set(routes.map(({ name }) => name))]).toEqual([
      "kri_mhttpr_default___a_rule_0",
      "kri_mhttpr_default___b_rule_0",
      undefined,
    ]);
  });
});

test.for([
  [["spec.targetRef.sectionName"], { targetRef: { ...WEB, sectionName: "main" }, to: [entry("p")] }],
  [["spec.to[0].targetRef.name"], { to: [entry("p", { kind: "MeshService", labels: {} })] }],
  [["spec", "spec.rules[0].default"], { from: [entry("p")], rules: [{ default: 1 }] }],
  [["spec"], {}],
])("%j is refused in %j", async ([fields, spec]) => {
  expect(new Set((await rendered([probing("p", spec)])).errors)).toEqual(new Set(fields));
});

test("a misspelt switch for mutual TLS is not taken for off", async () => {
  const { errors } = await rendered([{ type: "Mesh", name: "other", mtls: { enableBackend: "ca" } }]);
  expect(errors).toEqual(["mtls.enableBackend"]);
});

test("the fields that Kuma adds to an exported service are accepted", async () => {
  const exported = { type: "MeshService", name: "s", kri: "k", snis: [{ port: 80, sni: "s" }], status: {}, spec: {} };
  expect((await rendered([exported])).errors).toEqual([]);
});
