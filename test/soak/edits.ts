import { httpRoute, policy, prefixRule, service, toPolicy } from "../support/resources.ts";
import { permission } from "../support/tls.ts";

export const EDIT_HEADER = "x-edit";

const log = (n: number) => ({
  backends: [{ type: "File", file: { path: "/dev/null", format: { type: "Plain", plain: `edit ${n}` } } }],
});
const inbound = (type: string, conf: object) => policy(type, "", { rules: [{ default: conf }] });
const header = (n: number) => ({
  type: "RequestHeaderModifier",
  requestHeaderModifier: { set: [{ name: EDIT_HEADER, value: String(n) }] },
});

/** Each makes a policy that differs for every `n`, and that no request should notice. */
export const EDITS: ((n: number) => { type: string })[] = [
  // Routes and clusters.
  (n) => httpRoute("", "orders", [prefixRule("/", { filters: [header(n)] })]),
  (n) => toPolicy("MeshTimeout", "", { http: { requestTimeout: `${20_000 + n}ms` } }),
  (n) => toPolicy("MeshCircuitBreaker", "", { connectionLimits: { maxRequests: 1000 + n } }),
  (n) => toPolicy("MeshLoadBalancingStrategy", "", { loadBalancer: { type: n % 2 ? "Random" : "RoundRobin" } }),
  (n) => inbound("MeshRateLimit", { local: { http: { requestRate: { num: 100_000 + n, interval: "1s" } } } }),
  // A class of proxies that comes and goes.
  (n) =>
    policy("MeshTimeout", "", {
      targetRef: { kind: "MeshSubset", tags: { "kuma.io/service": "web" } },
      to: [{ targetRef: service("orders"), default: { connectionTimeout: `${10_000 + n}ms` } }],
    }),
  // These drain the callers' listeners, and the servers'.
  (n) => toPolicy("MeshAccessLog", "", log(n)),
  (n) => inbound("MeshTimeout", { idleTimeout: `${3600 + n}s` }),
  (n) => permission("", [service(`stranger-${n}`), "Deny"]),
];
