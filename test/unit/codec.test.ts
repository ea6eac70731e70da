import { expect, test } from "vitest";
import { socketAddress, TCP_PROXY, typed } from "../../pkg/envoy/builders.ts";
import { codecFor } from "../../pkg/envoy/codec.ts";
import { decodedResource, encodedResource } from "../../pkg/envoy/resource.ts";

const encoded = (type, json) => encodedResource(codecFor(), type, json);
const withRoute = (route: object) => ({
  name: "r",
  virtualHosts: [
    { name: "v", domains: ["*"], routes: [{ match: { prefix: "/" }, route: { cluster: "c" }, ...route }] },
  ],
});
const withFilter = (typedConfig: object) => ({ name: "l", filterChains: [{ filters: [{ name: "f", typedConfig }] }] });

test.for([
  ["clusters", {}, "name: must not be empty"],
  ["clusters", { name: "c", conectTimeout: "1s" }, "conectTimeout: is not a field of Cluster"],
  ["clusters", { name: "c", connectTimeout: "0s" }, "connectTimeout: must be more than 0s"],
  ["clusters", { name: "c", connectTimeout: "5m" }, "connectTimeout: must be a number of seconds"],
  ["clusters", { name: "c", lbPolicy: "FASTEST" }, "lbPolicy: must be one of"],
  ["clusters", { name: "c", healthChecks: [{}] }, "healthChecks[0].timeout: is required"],
  ["clusters", { name: "c", commonLbConfig: { healthyPanicThreshold: { value: 101 } } }, "value: must be at most 100"],
  ["clusters", { name: "c", perConnectionBufferLimitBytes: -1 }, "out of range"],
  [
    "listeners",
    { name: "l", address: socketAddress("::1", 65_536) },
    "address.socketAddress.portValue: must be at most 65535",
  ],
  [
    "listeners",
    withFilter(typed(TCP_PROXY, { statPrefix: "s" })),
    "typedConfig: needs one of cluster, weightedClusters",
  ],
  ["listeners", withFilter({ "@type": "type.googleapis.com/no.Such" }), "has the unknown type"],
  ["routes", { name: "r", virtualHosts: [{ name: "v" }] }, "virtualHosts[0].domains: must not be empty"],
  ["routes", withRoute({ requestHeadersToRemove: ["a\nb"] }), "is not a valid HTTP header name"],
  ["routes", withRoute({ match: { safeRegex: { regex: "(?=a)" } } }), "is not an RE2 regular expression"],
  ["routes", withRoute({ redirect: {} }), "multiple values for oneof"],
] as const)("%s %j is refused", ([type, json, message]) => {
  expect(() => encoded(type, json)).toThrow(message);
});

test("equal messages have equal bytes, however their keys are spelt and ordered", () => {
  const a = encoded("clusters", {
    name: "c",
    connectTimeout: "1.5s",
    metadata: { filterMetadata: { x: { p: 1, q: { r: 2, s: 3 } }, y: {} } },
  });
  const b = encoded("clusters", {
    metadata: { filter_metadata: { y: {}, x: { q: { s: 3, r: 2 }, p: 1 } } },
    connect_timeout: "1.500s",
    name: "c",
  });
  expect(b.wire).toEqual(a.wire);
  expect(decodedResource(codecFor(), "clusters", a).connectTimeout).toBe("1.500s");
});
