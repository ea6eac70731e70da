// What would steer traffic in the system that a file was written for is honoured here, or warned of by name.
import { expect, onTestFinished, test } from "vitest";
import { createControlPlane } from "../../pkg/control-plane/index.ts";
import { startApi } from "../support/api.ts";
import { balancedService, endpointSlice, loadBalancer, spillover } from "../support/kubernetes.ts";
import { rendered } from "../support/plane.ts";
import { caller, endpoint, service } from "../support/resources.ts";

async function loaded(...resources: unknown[]) {
  const plane = await createControlPlane();
  onTestFinished(() => plane.close());
  const { diagnostics } = await plane.apply(resources);
  const said = diagnostics.map(({ severity, code, field, message }) => `${severity} ${code} ${field}: ${message}`);
  const addresses = async () =>
    (await plane.render("default.internal")).listeners.flatMap(({ address, additionalAddresses = [] }) =>
      [address, ...additionalAddresses.map((each) => each.address)].map((each) => each?.socketAddress?.address),
    );
  return { plane, said, addresses };
}

const POOL = loadBalancer(["10.4.0.0/24", "fd04::/120"]);
const annotated = (annotations: object, spec = {}) => balancedService("mail", ["25/TCP"], spec, annotations);
const object = (apiVersion: string, kind: string, fields = {}, metadata = {}) => ({
  apiVersion,
  kind,
  metadata: { name: "mail", namespace: "apps", ...metadata },
  ...fields,
});

test.for([
  [undefined, "GRPC", "grpc", "the annotation 25.service.kuma.io/protocol", []],
  ["example.com/own", "http", "http", "the annotation 25.service.kuma.io/protocol", []],
  ["http2", "http", "http2", "the service", ["appProtocol goes first"]],
  [undefined, "htpp", "tcp", "declares none", ['did you mean "http"?']],
] as const)("appProtocol %s with the annotation %s is %s", async ([appProtocol, value, protocol, reason, warnings]) => {
  const { plane, said } = await loaded(
    annotated({ "25.service.kuma.io/protocol": value }, { ports: [{ port: 25, appProtocol }] }),
  );
  expect(plane.mesh().service("mail.apps")).toMatchObject({ protocol, reason: expect.stringContaining(reason) });
  expect(said).toEqual(warnings.map((each) => expect.stringContaining(each)));
});

test.for([
  "metallb.io/loadBalancerIPs",
  "metallb.universe.tf/loadBalancerIPs",
  "lbipam.cilium.io/ips",
  "io.cilium/lb-ipam-ips",
])("%s asks for an address of each family, and a conflict is laid on it", async (key) => {
  const { plane, said, addresses } = await loaded(POOL, annotated({ [key]: "10.4.0.77, FD04::0077" }));
  expect([said, await addresses()]).toEqual([[], ["10.4.0.77", "fd04::77"]]);
  const { diagnostics } = await plane.apply([balancedService("spam", ["25/TCP"], {}, { [key]: "10.4.0.77" })]);
  expect(diagnostics).toMatchObject([{ code: "address-conflict", field: `metadata.annotations["${key}"]` }]);
});

test("Services with a sharing key and one address share it", async () => {
  const sharing = { "metallb.io/allow-shared-ip": "post", "metallb.io/loadBalancerIPs": "10.4.0.9" };
  const { said, addresses } = await loaded(POOL, annotated(sharing), balancedService("imap", ["143/TCP"], {}, sharing));
  expect([said, await addresses()]).toEqual([[], ["10.4.0.9", "10.4.0.9"]]);
});

test.for([
  ["PreferDualStack", POOL, 2, 0],
  ["PreferDualStack", loadBalancer(["10.4.0.0/24"]), 1, 0],
  ["RequireDualStack", loadBalancer(["10.4.0.0/24"]), 1, 1],
  ["SingleStack", POOL, 1, 0],
] as const)("ipFamilyPolicy %s counts without ipFamilies (%#)", async ([ipFamilyPolicy, pool, count, warnings]) => {
  const { said, addresses } = await loaded(pool, annotated({}, { ipFamilyPolicy }));
  expect([(await addresses()).length, said.length]).toEqual([count, warnings]);
});

test.for([
  ["metallb.io/address-pool", "edge", "loadBalancerClass"],
  ["metallb.universe.tf/allow-shared-ip", "post", "the same spec.loadBalancerIP"],
  ["lbipam.cilium.io/sharing-key", "post", "the same spec.loadBalancerIP"],
  ["io.cilium/lb-ipam-sharing-key", "post", "the same spec.loadBalancerIP"],
  ["lbipam.cilium.io/ips", "10.4.0.1,10.4.0.2", "10.4.0.2 is ignored"],
  ["metallb.io/loadBalancerIP", "10.4.0.1", "check its spelling"],
  ["service.cilium.io/global", "true", "is ignored"],
  ["service.kubernetes.io/topology-mode", "Auto", "trafficDistribution"],
  ["service.kubernetes.io/topology-aware-hints", "auto", "trafficDistribution"],
  ["kuma.io/ignore", "true", "is ignored"],
  ["kuma.io/mesh", "other", "write it as a label"],
  ["26.service.kuma.io/protocol", "http", "no TCP port is 26"],
  ["meshloom.io/zonal-spilover", "StayWithinZone", "check its spelling"],
])("the annotation %s is warned of, and the Service is served", async ([key, value, advice]) => {
  const { said, addresses } = await loaded(POOL, annotated({ [key]: value }));
  expect(said).toEqual([expect.stringMatching(/^warning/)]);
  expect(said[0]).toContain(`metadata.annotations["${key}"]: `);
  expect(said[0]).toContain(advice);
  expect(await addresses()).toHaveLength(1);
});

test("annotations that steer nothing pass in silence", async () => {
  const { said } = await loaded(
    annotated({
      "prometheus.io/scrape": "true",
      "metallb.io/ip-allocated-from-pool": "edge",
      "service.kubernetes.io/topology-mode": "Disabled",
    }),
  );
  expect(said).toEqual([]);
});

test.for([
  [{ "metallb.io/loadBalancerIPs": "10.4.0" }, "error invalid"],
  [{ "service.cilium.io/src-ranges-policy": "deny" }, "error unsupported"],
] as const)("a Service with %j is not served in some other way", async ([annotations, verdict]) => {
  const { said, addresses } = await loaded(POOL, annotated(annotations, { loadBalancerSourceRanges: ["10.7.0.0/16"] }));
  expect([said, await addresses()]).toEqual([[expect.stringContaining(`${verdict} metadata.annotations`)], []]);
});

test.for([
  [{ externalIPs: ["192.0.2.1"] }, "externalIPs"],
  [{ externalTrafficPolicy: "Local" }, "externalTrafficPolicy"],
  [{ internalTrafficPolicy: "Local" }, "internalTrafficPolicy"],
  [{ sessionAffinityConfig: { clientIP: { timeoutSeconds: 5 } } }, "sessionAffinityConfig"],
  [{ type: "ClusterIP", sessionAffinity: "ClientIP" }, "sessionAffinity"],
  [{ type: "NodePort" }, "type"],
] as const)("the fields %j are warned of", async ([spec, field]) => {
  const { said } = await loaded(annotated({}, spec));
  expect(said).toEqual([expect.stringContaining(`warning unsupported spec.${field}`)]);
});

test.for([
  [object("metallb.io/v1beta1", "IPAddressPool"), "spec.addresses"],
  [object("cilium.io/v2", "CiliumLoadBalancerIPPool"), "spec.addresses"],
  [object("metallb.io/v1beta1", "L2Advertisement"), "announces no addresses"],
  [object("networking.k8s.io/v1", "NetworkPolicy"), "MeshTrafficPermission"],
  [object("cilium.io/v2", "CiliumClusterwideNetworkPolicy"), "MeshTrafficPermission"],
  [object("gateway.networking.k8s.io/v1alpha2", "TCPRoute"), "MeshHTTPRoute"],
  [object("discovery.k8s.io/v1beta1", "EndpointSlice"), "discovery.k8s.io/v1"],
  [object("v1", "Namespace", {}, { labels: { "kuma.io/mesh": "other" } }), "kuma.io/mesh"],
  [
    object("apps/v1", "Deployment", { spec: { template: { metadata: { annotations: { "kuma.io/gateway": "x" } } } } }),
    "kuma.io/gateway",
  ],
] as const)("a kind that is not read is warned of by name (%#)", async ([resource, advice]) => {
  const { said } = await loaded(resource, object("v1", "ConfigMap"), object("apps/v1", "Deployment"));
  expect(said).toEqual([expect.stringMatching(`^warning unsupported .*the ${resource.kind} "mail" is not read`)]);
  expect(said[0]).toContain(advice);
});

test("Kuma's annotations on a Dataplane are warned of", async () => {
  const annotations = { "traffic.kuma.io/exclude-inbound-ports": "25" };
  const { said } = await loaded({ ...endpoint("relay", "relay", "tcp", 25), annotations });
  expect(said).toEqual([expect.stringContaining('unsupported annotations["traffic.kuma.io/exclude-inbound-ports"]')]);
});

test.for(["address", "advertisedAddress"])("a host name as a Dataplane's %s is not yet supported", async (field) => {
  const at = (value: string) => ({ type: "Dataplane", name: "a", networking: { address: "::1", [field]: value } });
  expect((await loaded(at("relay.example"))).said).toEqual([
    expect.stringContaining(`error unsupported networking.${field}: "relay.example" is a host name`),
  ]);
  expect((await loaded(at("10.0.0"))).said).toEqual([expect.stringContaining("error invalid")]);
});

test("an Endpoints gives its Service the endpoints of each subset, and follows edits", async () => {
  const listing = (...subsets: object[]) => object("v1", "Endpoints", { subsets });
  const on = (port: number) => [{ name: "tcp-25", port }];
  const { plane, said } = await loaded(
    annotated({}),
    listing(
      { addresses: [{ ip: "10.5.0.1" }], notReadyAddresses: [{ ip: "10.5.0.2" }], ports: on(2525) },
      { addresses: [{ ip: "10.5.0.3" }], ports: on(2526) },
    ),
  );
  const listed = () =>
    plane
      .mesh()
      .endpoints("mail.apps")
      .map(({ address, port, ready }) => `${address}:${port} ${ready}`);
  expect([said, listed()]).toEqual([[], ["10.5.0.1:2525 true", "10.5.0.2:2525 false", "10.5.0.3:2526 true"]]);
  await plane.apply([listing({ addresses: [{ ip: "10.5.0.4", nodeName: "rack" }], ports: on(25) })]);
  await plane.apply([object("v1", "Node", {}, { name: "rack", labels: { "topology.kubernetes.io/zone": "east" } })]);
  expect(plane.mesh().endpoints("mail.apps")).toMatchObject([{ address: "10.5.0.4", zone: "east" }]);
  await plane.delete([{ type: "Endpoints", name: "mail.apps" }]);
  expect(listed()).toEqual([]);
});

test("a Service is warned of where its slices give it less than it asks for", async () => {
  const selecting = annotated({}, { selector: { app: "mail" } });
  const slice = (port: string) => endpointSlice("mail", [port], [{ address: "10.5.0.1" }]);
  const hinted = { ...slice("25/TCP"), endpoints: [{ addresses: ["10.5.0.1"], hints: { forZones: [{ name: "a" }] } }] };
  const warnings = async (...slices: object[]) => (await loaded(selecting, ...slices)).said;
  expect(await warnings()).toEqual([expect.stringMatching(/no-match spec.selector: .*service-name: mail$/)]);
  expect(await warnings(slice("26/TCP"))).toEqual([expect.stringMatching(/no-match spec.ports\[0\].*"tcp-26"\?/)]);
  expect(await warnings(hinted)).toEqual([expect.stringContaining("hints in its EndpointSlices are ignored")]);
  expect(await warnings(slice("25/TCP"))).toEqual([]);
});

test("the API serves Endpoints, and warns of a kind that it leaves out", async () => {
  const { call } = await startApi();
  const body = [object("v1", "Endpoints"), object("networking.k8s.io/v1", "NetworkPolicy")];
  expect((await call("POST /_apply", { body })).body).toMatchObject({
    diagnostics: [{ code: "unsupported", item: 1 }],
  });
  expect((await call("GET /endpoints/mail.apps")).status).toBe(200);
});

const DRAINING = { ready: false, terminating: true };
const [UNREADY, STOPPED] = [{ ready: false }, { ...DRAINING, serving: false }];

test.for([
  ["ready is believed while a pod terminates", [{ ready: true, terminating: true }, {}], [1, 2], [1, 2]],
  ["a ready pod goes before one that drains", [DRAINING, {}], [2], [2]],
  ["a pod that drains goes before one that is not ready", [UNREADY, DRAINING, STOPPED], [2], [2]],
  ["only a load balancer tries a pod that is not ready", [UNREADY, STOPPED], [1], []],
  ["draining pods are used in any zone", [UNREADY, { ...DRAINING, zone: "far" }], [2], [2], "SpillCrossZone"],
  ["unless traffic must stay", [UNREADY, DRAINING, { zone: "far" }], [2], [2], "StayWithinZone"],
] as const)("%s", async ([_, pods, balanced, meshed, mode]) => {
  const { plane } = await rendered([
    POOL,
    mode ? annotated(spillover(mode), { trafficDistribution: "PreferSameZone" }) : annotated({}),
    endpointSlice(
      "mail",
      ["25/TCP"],
      pods.map((pod, index) => ({ address: `10.5.0.${index + 1}`, zone: "near", ...pod })),
    ),
    caller("web", { 7001: { backendRef: service("mail.apps", { port: 25 }) } }),
  ]);
  const targets = async (proxy: string) => {
    const [{ endpoints = [] }] = (await plane.render(proxy, { zone: "near" })).endpoints;
    return endpoints
      .flatMap(({ lbEndpoints = [] }) => lbEndpoints)
      .filter(({ healthStatus = "HEALTHY" }) => healthStatus === "HEALTHY")
      .map((each) => Number(each.endpoint?.address?.socketAddress?.address?.slice(-1)));
  };
  expect([await targets("default.internal"), await targets("default.web")]).toEqual([balanced, meshed]);
});
