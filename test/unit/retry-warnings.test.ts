import { expect, test } from "vitest";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { httpManagers, tcpProxies } from "../../pkg/policy/index.ts";
import { rendered } from "../support/plane.ts";
import { caller, endpoint, httpRoute, policy, prefixRule, toPolicy } from "../support/resources.ts";

const MESH = [
  endpoint("shop-1", "shop", "http", 8080, { servicePort: 9080 }),
  endpoint("set-1", "set", "grpc", 8081, { servicePort: 9081 }),
  endpoint("db-1", "db", "tcp", 8082),
  caller("web", { 10001: "shop", 10002: "set", 10003: "db" }),
];
const ROUTE = { kind: "MeshHTTPRoute", name: "reports" };

const retry = (conf: object) => toPolicy("MeshRetry", "retry", conf);
const timeout = (requestTimeout: string, to: string | object = "shop") =>
  toPolicy("MeshTimeout", "timeout", { http: { requestTimeout } }, to);
const perTry = (perTryTimeout: string) => retry({ http: { perTryTimeout, retryOn: ["HttpMethodGet"] } });

/** What `validate` prints. */
async function validated(resources: object[]) {
  const engine = new Engine({});
  const { diagnostics } = await engine.publish(engine.store.apply([...MESH, ...resources]));
  const all = diagnostics.length > 0 ? diagnostics : await engine.fullDiagnostics();
  await engine.close();
  return all;
}

test.for<[string, object[], RegExp?]>([
  ["an http section with no retryOn", [retry({ http: { numRetries: 2 } })], /repeat a POST/],
  ["a status", [retry({ http: { retryOn: ["409"] } })], /repeat a POST/],
  ["POST among the methods", [retry({ http: { retryOn: ["HttpMethodGet", "HttpMethodPost"] } })], /repeat a POST/],
  [
    "a request header beside a method, since either will do",
    [retry({ http: { retryOn: ["HttpMethodGet"], retriableRequestHeaders: [{ name: "x-try", type: "Present" }] } })],
    /repeat a POST/,
  ],
  ["a grpc section", [retry({ grpc: { retryOn: ["Unavailable"] } })], /every call is a POST/],
  ["idempotent methods only", [retry({ http: { retryOn: ["5xx", "HttpMethodGet", "HttpMethodPut"] } })]],
  ["failures before delivery only", [retry({ http: { retryOn: ["ConnectFailure", "RefusedStream"] } })]],
  ["no retries", [retry({ http: { numRetries: 0 }, grpc: { numRetries: 0 } })]],
  ["a tcp section", [retry({ tcp: { maxConnectAttempt: 2 } })]],
  ["a try shorter than a raised timeout", [perTry("20s"), timeout("2m")], /after 20s, .* to 120s/],
  ["a try with the timeout off", [perTry("20s"), timeout("0s")], /after 20s, .* to 0s/],
  [
    "a try shorter than a route's timeout",
    [perTry("20s"), httpRoute("reports", "shop", [prefixRule("/reports", {})]), timeout("45s", ROUTE)],
    /after 20s, .* to 45s/,
  ],
  ["a try within the default timeout", [perTry("2s")]],
  ["a try as long as the timeout", [perTry("2m"), timeout("2m")]],
])("the warning, if any, for a MeshRetry with %s", async ([, resources, message]) => {
  const warning = { code: "risky", severity: "warning", resource: "MeshRetry/default/retry" };
  expect(await validated(resources)).toMatchObject(
    message ? [{ ...warning, message: expect.stringMatching(message) }] : [],
  );
});

test.for<[string, RegExp, object]>([
  ["http.numRetries", /1000/, retry({ http: { numRetries: 2 ** 31 } })],
  ["grpc.numRetries", /1000/, retry({ grpc: { numRetries: 2 ** 40 } })],
  ["hostSelectionMaxAttempts", /1000/, retry({ http: { hostSelectionMaxAttempts: 1001 } })],
  [
    "updateFrequency",
    /1000/,
    retry({ http: { hostSelection: [{ predicate: "OmitPreviousPriorities", updateFrequency: 2 ** 31 }] } }),
  ],
  ["maxConnectAttempt", /1000/, retry({ tcp: { maxConnectAttempt: 1e9 } })],
  ["perTryTimeout", /1ms/, perTry("999us")],
  ["requestTimeout", /1ms/, timeout("1ns")],
])("%s is refused beyond what Envoy can do with it", async ([field, message, resource]) => {
  expect(await validated([resource])).toMatchObject([
    { severity: "error", field: expect.stringContaining(field), message: expect.stringMatching(message) },
  ]);
});

test("a MeshRetry takes no rules, though its defaults act on inbounds", async () => {
  const resource = policy("MeshRetry", "retry", { ...retry({}).spec, rules: [{ default: {} }] });
  expect(await validated([resource])).toMatchObject([{ severity: "error", field: "spec.rules" }]);
});

test("a Mesh that skips the default policies keeps timeouts, and loses retries and circuit breakers", async () => {
  const skipping = { type: "Mesh", name: "default", skipCreatingInitialPolicies: ["*"] };
  const { plane, routes, clusters, listeners } = await rendered([...MESH, skipping]);
  const actions = (all: typeof routes) => all.map(({ virtualHosts }) => virtualHosts![0]!.routes![0]!.route);
  expect(actions(routes)).toEqual([
    { cluster: "set", timeout: "0s", idleTimeout: "1800s" },
    { cluster: "shop", timeout: "15s", idleTimeout: "1800s" },
  ]);
  expect(listeners.flatMap(tcpProxies)).toMatchObject([{ idleTimeout: "3600s" }]);
  expect(clusters.filter(({ circuitBreakers }) => circuitBreakers)).toEqual([]);

  const [shop, set] = [await plane.render("default.shop-1"), await plane.render("default.set-1")];
  expect(actions([...shop.routes, ...set.routes])).toMatchObject([{ timeout: "15s" }, { timeout: "0s" }]);
  expect(shop.clusters).toMatchObject([{ connectTimeout: "5s" }]);
  expect(httpManagers(shop.listeners[0]!)).toMatchObject([
    { streamIdleTimeout: "1800s", commonHttpProtocolOptions: { idleTimeout: "3600s" } },
  ]);
});
