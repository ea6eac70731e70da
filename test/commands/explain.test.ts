import { expect, test } from "vitest";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { explanation } from "../../pkg/inspect/explain.ts";
import { definePolicy, z } from "../../pkg/policy/index.ts";
import { project } from "../support/project.ts";
import { caller, endpoint, httpRoute, policy, prefixRule, service, toPolicy } from "../support/resources.ts";

const web = caller("web", { 7001: "orders", 7002: "db", 7003: { backendRef: service("stock", { port: 80 }) } });
web.networking.inbound = ["http", "tcp"].map((protocol, index) => ({
  name: protocol,
  port: 80 + index,
  servicePort: 90,
  protocol,
}));
const MESH = [
  web,
  endpoint("orders-1", "orders", "http", 80),
  endpoint("canary-1", "canary", "http", 81),
  endpoint("db-1", "db", "tcp", 82),
  {
    type: "MeshService",
    name: "stock",
    spec: {
      ports: [
        { name: "api", port: 80, appProtocol: "grpc" },
        { name: "admin", port: 81 },
      ],
    },
  },
];
const timeout = (name: string, requestTimeout: string, to?: string | object) =>
  toPolicy("MeshTimeout", name, { http: { requestTimeout } }, to);
const selecting = (targetRef: object, { spec, ...rest }) => ({ ...rest, spec: { targetRef, ...spec } });

async function loaded(resources: unknown[], plugins = []) {
  const engine = new Engine({ plugins });
  await engine.publish(engine.store.apply([...MESH, ...resources]));
  return engine;
}

const explained = async (resources: unknown[], to?: string, plugins = []) =>
  explanation(await loaded(resources, plugins), "default.web", { to });
const nameOf = (source) => source.resource?.split("/")[2] ?? source;
const reasons = ({ missed }) => Object.fromEntries(missed.map((miss) => [nameOf(miss), miss.reason]));

/** A value and all that it overrode, each with who set it. */
function history({ policies }, kind: string, field: string, route?: string) {
  const value = policies
    .find((each) => each.kind === kind && each.route === route)
    .values.find((each) => each.field === field);
  return [value, ...value.overrode].map((each) => [nameOf(each.setBy), each.value]);
}

test("the command gives each value's file and line, as text and as JSON", async () => {
  const text = `type: MeshTimeout
name: slow
spec:
  to:
    - targetRef: { kind: MeshService, name: orders }
      default:
        http:
          requestTimeout: 1m
`;
  const { meshloom } = project({ "mesh.json": MESH, "slow.yaml": text });
  const line = "explain -f mesh.json slow.yaml --proxy default.web --to orders";
  const [plain, json] = await Promise.all([meshloom(line), meshloom(`${line} --json`)]);
  expect(plain).toMatchObject({
    code: 0,
    stderr: expect.stringMatching(/^[^\n]*MeshService\/default\/stock: spec.selector[^\n]*\n$/),
  });
  expect(plain.stdout).toContain("protocol http: all its endpoints agree");
  expect(plain.stdout).toContain(
    'http.requestTimeout: "60s"  (MeshTimeout slow, slow.yaml:8)\n      overrode "15s"  (default)',
  );
  const { outbounds, inbounds } = JSON.parse(json.stdout);
  expect([outbounds.length, inbounds.length]).toEqual([1, 0]);
  expect(outbounds[0].policies.flatMap(({ values }) => values)).toContainEqual({
    field: "http.requestTimeout",
    value: "60s",
    setBy: {
      resource: "MeshTimeout/default/slow",
      file: "slow.yaml",
      line: 8,
      field: "spec.to[0].default.http.requestTimeout",
    },
    overrode: [{ value: "15s", setBy: "default" }],
  });
});

test.for([
  ["--proxy default.wbe", 1, 'did you mean "default.web"?'],
  ["--proxy default.web --to ordrs", 1, 'no outbound or route to "ordrs"; did you mean "orders"?'],
  ["--to orders", 2, "--proxy"],
])("explain %s fails", async ([flags, code, message]) => {
  const result = await project({ "mesh.json": MESH }).meshloom(`explain -f mesh.json ${flags}`);
  expect(result).toEqual({ code, stdout: "", stderr: expect.stringContaining(message) });
});

test("what it names as the winner is what is served, for services and for routes", async () => {
  const engine = await loaded([
    httpRoute("r", "orders", [prefixRule("/r", {})]),
    timeout("aaa", "2s"),
    timeout("bbb", "1s"),
    timeout("routed", "3s", { kind: "MeshHTTPRoute", name: "r" }),
    selecting({ kind: "Dataplane", name: "web" }, timeout("own", "4s", "stock")),
  ]);
  const [orders, , stock] = (await explanation(engine, "default.web")).outbounds;
  const beneath = [
    ["aaa", "2s"],
    ["bbb", "1s"],
    ["default", "15s"],
  ];
  const field = "http.requestTimeout";
  expect(history(orders, "MeshTimeout", field)).toEqual(beneath);
  expect(history(orders, "MeshTimeout", field, "MeshHTTPRoute/r")).toEqual([["routed", "3s"], ...beneath]);
  expect(history(stock, "MeshTimeout", field)).toEqual([["own", "4s"], ...beneath]);
  const { routes } = (await engine.render("default.web", { kind: "envoy" })).config;
  const served = routes.map(({ virtualHosts }) => virtualHosts[0].routes.map(({ route }) => route.timeout));
  expect(served).toEqual([["4s"], ["3s", "3s", "2s"], ["0s"]]);
});

test("it follows a route's own merge, and goes on to the backends that won", async () => {
  const to = (name: string) => [prefixRule("/", { backendRefs: [service(name)] })];
  const { outbounds } = await explained(
    [
      httpRoute("aaa", "orders", to("canary")),
      httpRoute("bbb", "orders", to("db")),
      toPolicy("MeshTimeout", "connect", { connectionTimeout: "1s" }, "canary"),
      toPolicy("MeshRetry", "retry", { http: { numRetries: 1 } }, "canary"),
    ],
    "canary",
  );
  expect(outbounds).toMatchObject([{ service: "orders", backends: [{ service: "canary", protocol: "http" }] }]);
  expect(history(outbounds[0], "MeshHTTPRoute", "rules[0].default.backendRefs")).toMatchObject([
    ["aaa", [{ name: "canary" }]],
    ["bbb", [{ name: "db" }]],
  ]);
  expect(history(outbounds[0].backends[0], "MeshTimeout", "connectionTimeout")[0]).toEqual(["connect", "1s"]);
  expect(reasons(outbounds[0].backends[0]).retry).toContain("a backend has no listener or routes of its own");
});

test("a value that repeats a weaker one still overrode it", async () => {
  const [orders] = (await explained([timeout("a", "15s"), timeout("b", "15s")], "orders")).outbounds;
  expect(history(orders, "MeshTimeout", "http.requestTimeout").map(([name]) => name)).toEqual(["a", "b", "default"]);
});

test("each policy that came close is given with its reason", async () => {
  const { outbounds, inbounds, invalid } = await explained([
    { ...timeout("shadow", "1s", "orders"), labels: { "kuma.io/effect": "shadow" } },
    selecting({ kind: "Dataplane", labels: { app: "wep" } }, timeout("label", "1s", "orders")),
    timeout("typo", "1s", "ordrs"),
    timeout("kind", "1s", { kind: "MeshExternalService", name: "orders" }),
    timeout("section", "1s", service("stock", { sectionName: "admin" })),
    timeout("tcp", "1s", "db"),
    httpRoute("tcp-route", "db", [prefixRule("/", {})]),
    timeout("broken", "1", "orders"),
    policy("MeshTimeout", "in", {
      targetRef: { kind: "Dataplane", name: "web", sectionName: "http" },
      rules: [{ default: { idleTimeout: "9s" } }],
    }),
  ]);
  const isHttpOnly = "it is an HTTP setting, and the protocol is tcp";
  expect(outbounds.map(reasons)).toEqual([
    {
      shadow: "it does not select this proxy: it is labelled as a shadow policy",
      label: "it does not select this proxy: the Dataplane lacks its labels",
      typo: 'it is for MeshService "ordrs", not "orders"',
      kind: "it is for a MeshExternalService, but this is a MeshService",
    },
    { tcp: isHttpOnly, "tcp-route": isHttpOnly },
    { section: 'its sectionName is "admin", but this port is "api"' },
  ]);
  expect(
    outbounds[1].policies.flatMap(({ values }) => values.filter(({ field }) => /^(http|rules)/.test(field))),
  ).toEqual([]);
  expect(history(inbounds[0], "MeshTimeout", "idleTimeout")).toEqual([
    ["in", "9s"],
    ["default", "7200s"],
  ]);
  expect(inbounds.map(reasons)).toEqual([{}, { in: "it selects another inbound of this proxy" }]);
  expect(invalid).toMatchObject([
    { resource: "MeshTimeout/default/broken", reason: expect.stringContaining("has no unit") },
  ]);
});

test("the closest misses are listed, and the rest counted", async () => {
  const others = Array.from({ length: 30 }, (_, index) => timeout(`a${index}`, "1s", "canary"));
  const [orders] = (await explained([...others, timeout("z", "1s", "order")], "orders")).outbounds;
  expect([nameOf(orders.missed[0]), orders.missed.length, orders.moreMissed]).toEqual(["z", 25, 6]);
});

test("it covers a plugin's proxy-wide values, its callers, its failures and what they close", async () => {
  const plugin = definePolicy({
    kind: "Quota",
    conf: z.object({ size: z.int() }),
    guardsTraffic: true,
    proxy: { merge: (entries) => ({ total: entries.reduce((sum, { conf }) => sum + conf.size, 0) }), finish() {} },
    inbound: {
      matchesCallers: true,
      listener(_, { inbound }) {
        if (inbound.protocol === "tcp") throw new Error("not here");
      },
    },
  });
  const { proxyWide, inbounds, diagnostics } = await explained(
    [
      ...[1, 2].map((size) => policy("Quota", `q${size}`, { default: { size } })),
      policy("Quota", "elsewhere", { targetRef: service("db"), default: { size: 9 } }),
      policy("Quota", "some", { from: [{ targetRef: service("db"), default: { size: 7 } }] }),
    ],
    undefined,
    [plugin],
  );
  expect(history(proxyWide, "Quota", "total")).toEqual([["merge", 3]]);
  expect(Object.keys(reasons(proxyWide))).toEqual(["elsewhere"]);
  expect(inbounds[0].policies.at(-1)).toMatchObject({
    callers: { tags: { "kuma.io/service": "db" } },
    values: [{ value: 7, setBy: { field: "spec.from[0].default.size" } }],
  });
  expect(inbounds.map(({ open }) => open)).toEqual([true, false]);
  expect(diagnostics).toContainEqual(
    expect.objectContaining({ code: "plugin-failed", resource: "Quota/default/some" }),
  );
});
