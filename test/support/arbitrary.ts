// Random resources over a few names, so that they often refer to and replace each other.
import fc from "fast-check";
import { balancedService, endpointSlice, spillover } from "./kubernetes.ts";
import { hostnameGenerator } from "./resources.ts";
import { mtlsMesh, providedBy, testAuthority } from "./tls.ts";

const one = fc.constantFrom;
const maybe = <T>(value: fc.Arbitrary<T>) => fc.option(value, { nil: undefined, freq: 3 });
const few = <T>(value: fc.Arbitrary<T>, minLength = 0) => fc.array(value, { minLength, maxLength: 3 });

export const PROXIES = [
  ["default.p0"],
  ["default.p1", "a"],
  ["default.p2", "b"],
  ["other.p0"],
  ["default.internal", "a"],
] as const;

const name = one("s0", "s1", "s2");
const zone = one("a", "b");
const protocol = one("http", "http", "grpc", "tcp", "http2");
const tags = fc.record({ version: one("v1", "v2") });
const backend = fc.oneof(
  fc.record({
    kind: one("MeshService"),
    name: one("s0", "s1", "s2", "k0.apps"),
    port: maybe(one(80, 81)),
    weight: fc.nat(2),
  }),
  fc.record({ kind: one("MeshServiceSubset"), name, tags }),
  fc.record({ kind: one("MeshService"), labels: tags, port: one(80) }),
  fc.record({ kind: one("MeshExternalService"), name }),
);
const target = fc.oneof(
  one({ kind: "Mesh" }),
  fc.record({ kind: one("MeshService"), name, sectionName: maybe(one("80", "81")) }),
  fc.record({ kind: one("MeshService"), labels: tags }),
  fc.record({ kind: one("MeshExternalService"), name }),
);
const selector = fc.oneof(
  one(undefined),
  one(undefined),
  fc.record({ kind: one("Dataplane"), labels: tags }),
  fc.record({ kind: one("Dataplane"), name: one("p0", "p1") }),
  fc.record({ kind: one("MeshService"), name }),
);

const inbound = fc.record({
  port: one(80, 81),
  servicePort: one(8080),
  protocol: maybe(fc.oneof(protocol, protocol, one("udp"))),
  state: one("Ready", "Ready", "NotReady", "Ignored"),
  tags: maybe(fc.record({ "kuma.io/service": name, version: one("v1", "v2") })),
});
const outbound = fc.oneof(
  fc.record({ port: one(1, 2, 3, 4), tags: fc.record({ "kuma.io/service": name }) }),
  fc.record({ port: one(1, 2, 3, 4), backendRef: backend }),
);

function universal(type: string, names: fc.Arbitrary<string>, fields: Record<string, fc.Arbitrary<unknown>>) {
  return fc
    .record({ name: names, mesh: one("default", "default", "default", "default", "other"), ...fields })
    .map((document) => ({
      ref: { type, name: document.name, mesh: document.mesh },
      document: { type, ...document },
    }));
}

const policy = (type: string, entry: Record<string, fc.Arbitrary<unknown>>, more = {}) =>
  universal(type, one("x", "y"), {
    spec: fc.record({ targetRef: selector, to: few(fc.record({ targetRef: target, ...entry }), 1), ...more }),
  });

const timeout = fc.record({
  connectionTimeout: maybe(one("1s", "2s")),
  http: maybe(fc.record({ requestTimeout: one("3s", "4s") })),
});
const native = (type: string) => (document) => ({
  ref: { type, name: [document.metadata.name, document.metadata.namespace].filter(Boolean).join(".") },
  document,
});
const ports = fc.subarray(["80/TCP", "80/UDP", "81/TCP"]);

const CA = providedBy(await testAuthority());
const mtls = (mode: string) => mtlsMesh({ mode, ...CA }).mtls;

const reachable = fc.oneof(
  fc.record({ kind: one("MeshService", "MeshExternalService"), name, port: maybe(one(80, 81)) }),
  fc.record({ kind: one("MeshService"), labels: tags }),
);

const dataplane = universal("Dataplane", one("p0", "p1", "p2", "p3"), {
  labels: fc.record({
    version: one("v1", "v2"),
    "topology.kubernetes.io/zone": maybe(zone),
    "kuma.io/workload": maybe(name),
  }),
  networking: fc.record({
    address: one("10.0.0.1", "10.0.0.2", "10.0.0.3"),
    inbound: few(inbound),
    outbound: few(outbound, 1),
    transparentProxying: fc.oneof(
      one(undefined, {}),
      fc.record({
        redirectPortInbound: one(0, 15_006),
        redirectPortOutbound: one(0, 15_001),
        reachableServices: maybe(few(name)),
        reachableBackends: maybe(fc.record({ refs: few(reachable) })),
      }),
    ),
  }),
});

export const anyResource = fc.oneof(
  { arbitrary: dataplane, weight: 6 },
  fc
    .record({
      name: one("default", "other"),
      skipCreatingInitialPolicies: maybe(one(["*"], ["MeshRetry"])),
      mtls: one(undefined, mtls("STRICT"), mtls("PERMISSIVE")),
    })
    .map((mesh) => ({ ref: { type: "Mesh", name: mesh.name }, document: { type: "Mesh", ...mesh } })),
  {
    weight: 2,
    arbitrary: universal("MeshService", name, {
      labels: tags,
      spec: fc.record({
        selector: fc.oneof(
          fc.record({ dataplaneTags: tags }),
          fc.record({ dataplaneLabels: maybe(tags).map((matchLabels) => (matchLabels ? { matchLabels } : {})) }),
          one({ dataplaneRef: { name: "p3" } }),
        ),
        ports: fc.uniqueArray(
          fc.record({ port: one(80, 81), targetPort: maybe(one(80)), appProtocol: maybe(protocol) }),
          { selector: ({ port }) => port, maxLength: 2 },
        ),
        trafficDistribution: maybe(one("PreferClose")),
      }),
    }),
  },
  universal("MeshExternalService", name, {
    spec: fc.record({
      match: fc.record({ port: one(80), protocol }),
      endpoints: few(fc.record({ address: one("10.1.0.1", "a.test"), port: one(1, 2), priority: fc.nat(2) }), 1),
    }),
  }),
  fc
    .record({ name: one("g0", "g1"), template: one("{{ .Name }}.apps", "s0.mesh", '{{ label "version" }}.apps') })
    .map(({ name: own, template }) => ({
      ref: { type: "HostnameGenerator", name: own },
      document: hostnameGenerator(own, template),
    })),
  universal("ExternalService", one("e0", "e1"), {
    tags: fc.record({ "kuma.io/service": name, "kuma.io/protocol": protocol }),
    networking: fc.record({ address: one("10.1.0.2:80", "b.test:80") }),
  }),
  policy(
    "MeshTimeout",
    { default: timeout, targetRef: fc.oneof(target, fc.record({ kind: one("MeshHTTPRoute"), name: one("x", "y") })) },
    { rules: maybe(few(fc.record({ default: timeout }))) },
  ),
  universal("MeshTLS", one("x"), {
    spec: fc.record({
      targetRef: selector,
      rules: fc.tuple(fc.record({ default: fc.record({ mode: one("Strict", "Permissive") }) })),
    }),
  }),
  universal("MeshTrafficPermission", one("x", "y"), {
    spec: fc.record({
      targetRef: selector,
      from: few(
        fc.record({
          targetRef: fc.record({ kind: one("MeshSubset"), tags }),
          default: fc.record({ action: one("Allow", "Deny") }),
        }),
        1,
      ),
    }),
  }),
  policy("MeshRetry", { default: fc.record({ http: fc.record({ numRetries: fc.nat(2) }) }) }),
  policy("MeshHealthCheck", { default: fc.record({ interval: one("1s", "2s"), http: maybe(one({})) }) }),
  policy("MeshHTTPRoute", {
    rules: few(
      fc.record({
        matches: one([{ method: "GET" }], [{ path: { type: "PathPrefix", value: "/" } }]),
        default: fc.record({ backendRefs: maybe(few(backend)) }),
      }),
    ),
  }),
  policy("MeshTCPRoute", { rules: fc.tuple(fc.record({ default: fc.record({ backendRefs: few(backend, 1) }) })) }),
  // With its own address, since which one a pool gives is meant to depend on history.
  fc
    .tuple(
      ports,
      fc.record({
        trafficDistribution: maybe(one("PreferClose")),
        sessionAffinity: maybe(one("ClientIP")),
        loadBalancerIP: one("10.9.0.1", "10.9.0.2"),
      }),
      one(0, 1),
    )
    .map(([list, spec, ratio]) => balancedService("k0", list, spec, spillover("SpillCrossZone", ratio)))
    .map(native("Service")),
  fc
    .tuple(
      ports,
      few(
        fc.record({
          address: one("10.2.0.1", "10.2.0.2", "10.2.0.3"),
          zone: maybe(zone),
          nodeName: one("n0"),
          ready: fc.boolean(),
        }),
      ),
      one("1", "2"),
    )
    .map(([list, pods, suffix]) => endpointSlice("k0", list, pods, suffix))
    .map(native("EndpointSlice")),
  zone
    .map((value) => ({
      apiVersion: "v1",
      kind: "Node",
      metadata: { name: "n0", labels: { "topology.kubernetes.io/zone": value } },
    }))
    .map(native("Node")),
  one({
    ref: { type: "LoadBalancer", name: "internal" },
    document: { type: "LoadBalancer", name: "internal", spec: {} },
  }),
);
