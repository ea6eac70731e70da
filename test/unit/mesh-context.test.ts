import { expect, test } from "vitest";
import { createMeshContextBuilder } from "../../pkg/control-plane/index.ts";
import { balancedService, endpointSlice, spillover } from "../support/kubernetes.ts";
import { rendered } from "../support/plane.ts";
import { caller, endpoint, service, toPolicy } from "../support/resources.ts";

function built(...resources: unknown[]) {
  const builder = createMeshContextBuilder();
  return { builder, ...builder.apply(resources), mesh: builder.mesh() };
}

const meshService = (
  name: string,
  ports: object[],
  selector: object = { dataplaneTags: { "kuma.io/service": "tagged" } },
) => ({ type: "MeshService", name, spec: { selector, ports } });

test.for([
  [["grpc", "http2"], "http2"],
  [["http", "http2"], "tcp"],
  [["HTTP", "http"], "http"],
  [["http", undefined], "unknown"],
  [["kafka"], "kafka"],
  [[], "unknown"],
] as const)("endpoints that say %j make a service %s", ([stated, expected]) => {
  expect(
    built(...stated.map((protocol, index) => endpoint(`e${index}`, "api", protocol, index + 1))).mesh.protocol("api"),
  ).toBe(expected);
});

test("a declared protocol wins, port by port", () => {
  const ports = [
    { port: 80, targetPort: 1, appProtocol: "grpc" },
    { port: 81, targetPort: 1, appProtocol: "kubernetes.io/h2c" },
    { port: 80, appProtocol: "udp" },
  ];
  const { mesh } = built(endpoint("a", "tagged", "tcp", 1), meshService("api", ports));
  expect([
    mesh.protocol("api", 80),
    mesh.protocol("api", 81),
    mesh.protocol("api"),
    mesh.protocol("api", 80, "UDP"),
    mesh.protocol("api", 82),
  ]).toEqual(["grpc", "http2", "http2", "udp", "unknown"]);
  expect(mesh.service("api", 80)).toEqual({
    name: "api",
    kind: "MeshService",
    labels: {},
    appProtocol: "grpc",
    port: 80,
    transport: "TCP",
    protocol: "grpc",
    reason: "declared by the service",
    external: false,
  });
  expect(mesh.service("tagged")).toMatchObject({ port: null, protocol: "tcp" });
});

test("a port that declares nothing is tcp, with a warning if its endpoints say more", () => {
  const { mesh, diagnostics } = built(endpoint("a", "tagged", "http", 80), meshService("api", [{ port: 80 }]));
  expect(mesh.protocol("api")).toBe("tcp");
  expect(diagnostics).toMatchObject([
    { code: "protocol-undeclared", field: "spec.ports[0]", message: expect.stringContaining("set appProtocol: http") },
  ]);
});

test("endpoints that disagree are named, with the policies that lose effect", () => {
  const timeout = toPolicy("MeshTimeout", "quick", { http: { requestTimeout: "1s" } });
  const { diagnostics } = built(
    endpoint("a", "api", "http", 1),
    endpoint("b", "api", "http", 2),
    endpoint("odd", "api", "tcp", 3),
    timeout,
  );
  expect(diagnostics).toMatchObject([
    {
      code: "protocol-conflict",
      resource: "Dataplane/default/odd",
      message: expect.stringMatching(/http from a, b; tcp from odd.*MeshTimeout quick/),
    },
  ]);
});

test("unready endpoints count, and ignored inbounds do not", () => {
  const { mesh } = built(
    endpoint("a", "api", "http", 1, { state: "NotReady" }),
    endpoint("b", "api", "http", 2, { health: {} }),
    endpoint("c", "api", "tcp", 3, { state: "Ignored" }),
  );
  expect(mesh.protocol("api")).toBe("http");
  expect(mesh.endpoints("api").map(({ port, ready }) => [port, ready])).toEqual([
    [1, false],
    [2, false],
  ]);
});

test("external services are in the same maps", () => {
  const { mesh } = built(
    {
      type: "ExternalService",
      name: "old",
      tags: { "kuma.io/service": "old", "kuma.io/protocol": "grpc" },
      networking: { address: "[2001:DB8:0::1]:443" },
    },
    {
      type: "MeshExternalService",
      name: "new",
      spec: { match: { port: 80 }, endpoints: [{ address: "api.test", port: 8080 }] },
    },
  );
  expect(mesh.services()).toMatchObject([
    { name: "new", port: 80, protocol: "tcp", external: true },
    { name: "old", port: null, protocol: "grpc", external: true },
  ]);
  expect(mesh.endpoints("old")).toMatchObject([{ address: "2001:db8::1", port: 443 }]);
});

test("a context that a caller keeps never changes", () => {
  const first = endpoint("a", "api", "http", 1);
  const { builder, mesh } = built(first);
  first.networking.inbound[0].port = 2;
  builder.apply([endpoint("b", "api", "tcp", 3)]);
  expect(builder.mesh().protocol("api")).toBe("tcp");
  builder.delete([first, { type: "Dataplane", name: "b" }]);
  expect(builder.mesh().services()).toEqual([]);
  expect(() => Object.assign(mesh.endpoints("api")[0].tags, { x: "y" })).toThrow(TypeError);
  (mesh.endpoints("api") as unknown[]).pop();
  expect([mesh.protocol("api"), mesh.endpoints("api").map(({ port }) => port)]).toEqual(["http", [1]]);
});

test("meshes are isolated from each other, and one that is not defined serves nothing", async () => {
  const inOther = (resource: object) => ({ ...resource, mesh: "other" });
  const web = caller("web", { 1: "api" });
  const resources = [
    web,
    endpoint("a", "api", "http", 1),
    inOther(web),
    inOther(endpoint("a", "api", "tcp", 2)),
    inOther(toPolicy("MeshTimeout", "t", { connectionTimeout: "9s" })),
  ];
  const { plane, clusters, endpoints, diagnostics } = await rendered(resources);
  expect([plane.mesh().protocol("api"), plane.mesh("other").protocol("api"), clusters[0].connectTimeout]).toEqual([
    "http",
    "tcp",
    "5s",
  ]);
  expect(JSON.stringify(endpoints).match(/"portValue":\d+/g)).toEqual(['"portValue":1']);
  expect(diagnostics[0]).toMatchObject({ severity: "warning", field: "mesh" });
  await expect(plane.render("other.web")).rejects.toThrow('there is no Mesh "other"');
  await plane.apply([{ type: "Mesh", name: "other" }]);
  expect((await plane.render("other.web")).clusters[0].connectTimeout).toBe("9s");
});

test("both forms give the same configuration, and the dialects mix", async () => {
  const kubernetes = ({ type, name, labels, spec, ...rest }: any) => ({
    apiVersion: "kuma.io/v1alpha1",
    kind: type,
    metadata: { name, labels, uid: "1", managedFields: [] },
    spec: spec ?? rest,
    status: {},
  });
  const resources = [
    endpoint("a", "tagged", "grpc", 1),
    meshService("api", [{ port: 80, targetPort: 1, appProtocol: "http" }]),
    caller("web", { 1: "api", 2: { backendRef: service("tagged", { port: 80 }) } }),
    toPolicy("MeshTimeout", "t", { connectionTimeout: "1m30s" }, "api"),
  ];
  const { plane: _, ...universal } = await rendered(resources);
  expect(await rendered(resources.map(kubernetes))).toMatchObject(universal);
  expect(universal.diagnostics).toEqual([]);
  expect(universal.clusters.map(({ name, connectTimeout }) => [name, connectTimeout])).toEqual([
    ["kri_msvc_default___api_80", "90s"],
    ["tagged", "5s"],
  ]);
});

test("a Kubernetes Service takes endpoints from its slices, and zones from their nodes", () => {
  const node = (zone: string) => ({
    apiVersion: "v1",
    kind: "Node",
    metadata: { name: "n", labels: { "topology.kubernetes.io/zone": zone } },
    spec: { podCIDR: "x" },
    status: {},
  });
  const dns = balancedService(
    "dns",
    ["53/TCP", "53/UDP", "9/SCTP"],
    { trafficDistribution: "PreferSameZone" },
    spillover("SpillCrossZone", 0.5),
  );
  const pods = [
    { address: "10.0.0.1", nodeName: "n" },
    { address: "10.0.0.2", zone: "z", ready: false },
  ];
  const { builder, mesh, diagnostics } = built(
    dns,
    node("a"),
    endpointSlice("dns", ["53/TCP:1", "53/UDP:2"], pods),
    endpointSlice("dns", ["53/TCP:1"], [{ address: "fd00::1" }], "v6"),
  );
  expect(diagnostics).toMatchObject([{ code: "unsupported", field: "spec.ports[2].protocol" }]);
  expect(mesh.services().map(({ port, transport, protocol }) => [port, transport, protocol])).toEqual([
    [53, "TCP", "tcp"],
    [53, "UDP", "udp"],
  ]);
  expect(mesh.endpoints("dns.apps", 53)).toMatchObject([
    { address: "10.0.0.1", port: 1, zone: "a", ready: true },
    { zone: "z", ready: false },
  ]);
  expect([mesh.backendProtocol("dns.apps"), mesh.zonalAffinity("dns.apps")]).toEqual([
    "L3",
    { mode: "SPILL_CROSS_ZONE", ratio: 0.5 },
  ]);
  builder.apply([node("b")]);
  expect(builder.mesh().endpoints("dns.apps", 53, "UDP")[0]).toMatchObject({ port: 2, zone: "b" });
});

test("a mistyped zonal annotation is an error, but does not take the service away", () => {
  const { mesh, diagnostics } = built(
    balancedService("dns", ["53/TCP"], { trafficDistribution: "PreferClose" }, spillover("SpillCrossZone", 80)),
  );
  expect(diagnostics).toMatchObject([
    { severity: "error", field: 'metadata.annotations["meshloom.io/zonal-spillover-ratio"]' },
  ]);
  expect(mesh.protocol("dns.apps")).toBe("tcp");
});
