import { expect, test } from "vitest";
import { testMesh } from "../../pkg/testing/index.ts";
import { rendered } from "../support/plane.ts";
import { caller, endpoint, httpRoute, policy, prefixRule, service, tcpRoute, toPolicy } from "../support/resources.ts";

const MESH = [
  endpoint("api-1", "api", "http", 8080),
  endpoint("api-2", "api-next", "http", 8081),
  endpoint("db-1", "db", "tcp", 5432),
  caller("web", { 10001: "api", 10002: "db" }),
];

const check = (conf: object, to = "db") => toPolicy("MeshHealthCheck", "it", conf, to);
const log = (path: string, plain = "-") =>
  toPolicy("MeshAccessLog", "it", { backends: [{ type: "File", file: { path, format: { type: "Plain", plain } } }] });
const filters = (...list: object[]) => httpRoute("it", "api", [prefixRule("/", { filters: list })]);
const header = (value: string) =>
  filters({ type: "ResponseHeaderModifier", responseHeaderModifier: { add: [{ name: "a", value }] } });
const rewrite = (urlRewrite: object) => ({ type: "URLRewrite", urlRewrite });
const newPath = rewrite({ path: { type: "ReplaceFullPath", replaceFullPath: "/a" } });
const redirect = { type: "RequestRedirect", requestRedirect: { scheme: "https" } };
const halves = [service("api"), service("api-next")];
const sticky = toPolicy("MeshLoadBalancingStrategy", "it", {
  loadBalancer: { type: "Maglev" },
  hashPolicies: [{ type: "SourceIP", connection: { sourceIP: true } }],
});

async function diagnosticsOf(resources: object[]) {
  return (await testMesh([], [...MESH, ...resources])).diagnostics;
}

test.for<[RegExp, string | null, ...object[]]>([
  [/folder "\/var\/log\/mesh" exists/, "eventLogPath", check({ eventLogPath: "/var/log/mesh/checks" })],
  [/folder "logs" exists/, "file.path", log("logs/calls")],
  [/Envoy 1.36 rejects .*%SPAN_ID%/, "format.plain", log("/dev/stdout", "%SPAN_ID%")],
  [/only Envoy can check/, "format.plain", log("/dev/stdout", "%CEL(request.size)%")],
  [/read as base64.*"cnVvaw=="/, "tcp.send", check({ tcp: { send: "ruok" } })],
  [/first checks/, "initialJitter", check({ initialJitter: "1h" })],
  [/api is not checked.*no http section/, null, check({ tcp: {} }, "api")],
  [/"%HOSTNAME%" is sent as that text/, "add[0].value", header("from %HOSTNAME%")],
  [/filters\[1] replaces the path rewrite of filters\[0]/, "filters", filters(newPath, newPath)],
  [/filters\[0] has no effect/, "filters", filters(newPath, redirect)],
  [/MeshHTTPRoute halves splits/, null, sticky, httpRoute("halves", "api", [prefixRule("/", { backendRefs: halves })])],
  [/MeshTCPRoute halves splits/, null, sticky, tcpRoute("halves", "api", halves)],
  [/MeshTCPRoute splits the traffic to db/, null, sticky, tcpRoute("halves", "db", halves)],
])("warns: %s", async ([message, field, ...resources]) => {
  expect(await diagnosticsOf(resources)).toMatchObject([
    {
      severity: "warning",
      resource: expect.stringMatching(/\/it$/),
      message: expect.stringMatching(message),
      ...(field && { field: expect.stringContaining(field) }),
    },
  ]);
});

test.for<[string, ...object[]]>([
  ["a log to standard output", log("/dev/stdout")],
  [
    "payloads that are plainly base64, or plainly not",
    check({ tcp: { send: "AAE=", receive: ["+PONG", "UE9ORyEh"] } }),
  ],
  ["a tcp section that stands in for a disabled one", check({ tcp: {}, http: { disabled: true } }, "api")],
  ["percent-encoding in a header", header("caf%C3%A9%20100%")],
  ["a rewrite of the host beside one of the path", filters(newPath, rewrite({ hostname: "a.test" }))],
  ["a hash with one backend", sticky, httpRoute("moved", "api", [prefixRule("/", { backendRefs: [halves[1]] })])],
])("does not warn of %s", async ([, ...resources]) => {
  expect(await diagnosticsOf(resources)).toEqual([]);
});

test("faults for each of many callers cost their proxy a configuration that grows in proportion", async () => {
  const size = async (length: number) => {
    const from = Array.from({ length }, (_, index) => ({
      targetRef: service(`caller-${1000 + index}`),
      default: { http: [{ abort: { httpStatus: 500, percentage: 1 } }] },
    }));
    const api = endpoint("web", "api", "http", 8080, { servicePort: 8081 });
    const { listeners, routes } = await rendered([api, policy("MeshFaultInjection", "it", { from })]);
    expect(JSON.stringify(routes)).toContain(`caller-${999 + length}`);
    return JSON.stringify([listeners, routes]).length;
  };
  expect(await size(200)).toBeLessThan(10 * (await size(20)));
});

test("a field of transparentProxying that is unsupported or misspelt is warned about, and does not cost the Dataplane", async () => {
  const transparentProxying = { ipFamilyMode: "IPv6", directAccessServices: ["*"], reachableServics: ["api"] };
  const dataplane = { type: "Dataplane", name: "it", networking: { address: "10.0.0.9", transparentProxying } };
  const said = (await diagnosticsOf([dataplane])).map(({ severity, code, field }) => `${severity} ${code} ${field}`);
  expect(said.toSorted()).toEqual([
    "warning unknown-field networking.transparentProxying.reachableServics",
    "warning unsupported networking.transparentProxying.directAccessServices",
    "warning unsupported networking.transparentProxying.ipFamilyMode",
  ]);
});
