// Meshes for the page to draw.
import { HOST, nextPort } from "./network.ts";
import { httpRoute, prefixRule, service } from "./resources.ts";

/** A Dataplane that serves one service and calls others. */
export function workload(name: string, serves: string, protocol: string, calls: string[] = [], inbound: any = {}) {
  const { address = HOST, ...rest } = inbound;
  const tags = { "kuma.io/service": serves, "kuma.io/protocol": protocol, ...inbound.tags };
  const outbound = calls.map((to) => ({ address: HOST, port: nextPort(), tags: { "kuma.io/service": to } }));
  return {
    type: "Dataplane",
    name,
    networking: { address, inbound: [{ port: 8080, servicePort: 8081, ...rest, tags }], outbound },
  };
}

/** Each service calls the next, two further on, and the first. */
export const largeMesh = (size: number) =>
  Array.from({ length: size }, (_, at) => {
    const { networking, ...dataplane } = workload(`svc-${at}-0`, `svc-${at}`, ["http", "grpc", "tcp"][at % 3]!);
    const callees = new Set([at + 1, at + 7, at + 50, 0].map((each) => each % size).filter((each) => each !== at));
    const outbound = [...callees].map((each, index) => ({
      port: 1 + index,
      tags: { "kuma.io/service": `svc-${each}` },
    }));
    return { ...dataplane, networking: { ...networking, outbound } };
  });

export function shop() {
  const services: [string, string, number, string[]][] = [
    ["storefront", "http", 3, ["catalog", "cart", "checkout", "accounts"]],
    ["mobile-api", "http2", 2, ["catalog", "checkout"]],
    ["catalog", "grpc", 3, ["search", "catalog-db"]],
    ["cart", "grpc", 2, ["redis"]],
    ["checkout", "http", 4, ["payments", "orders", "redis"]],
    ["accounts", "http", 2, ["postgres"]],
    ["payments", "grpc", 2, ["card-gateway"]],
    ["payments-v2", "grpc", 1, ["card-gateway"]],
    ["orders", "http", 2, ["postgres", "events", "statsd"]],
    ["search", "http", 2, []],
    ["catalog-db", "tcp", 1, []],
    ["redis", "tcp", 2, []],
    ["postgres", "tcp", 2, []],
    ["events", "kafka", 3, []],
    ["statsd", "udp", 1, []],
  ];
  const dataplanes = services.flatMap(([name, protocol, replicas, calls], index) =>
    Array.from({ length: replicas }, (_, at) =>
      workload(`${name}-${at + 1}`, name, protocol, calls, {
        tags: { "topology.kubernetes.io/zone": `eu-west-1${"ab"[at % 2]}` },
        state: at === 3 ? "NotReady" : "Ready",
        address: `10.0.${index}.${at + 11}`,
      }),
    ),
  );
  const backendRefs = [service("payments", { weight: 90 }), service("payments-v2", { weight: 10 })];
  const tags = { "kuma.io/service": "card-gateway", "kuma.io/protocol": "http2" };
  return [
    ...dataplanes,
    { type: "ExternalService", name: "card-gateway", tags, networking: { address: "127.0.0.1:8443" } },
    httpRoute("canary", "payments", [prefixRule("/", { backendRefs })]),
  ];
}
