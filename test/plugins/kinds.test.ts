import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { createControlPlane, createMeshContextBuilder, diff } from "../../pkg/control-plane/index.ts";
import { decodedResource } from "../../pkg/envoy/resource.ts";
import { defineFact, defineKind, definePolicy, field, z } from "../../pkg/policy/index.ts";
import { storeAt } from "../../pkg/sources/stores/location.ts";
import { assertPure, testMesh } from "../../pkg/testing/index.ts";
import { startApi } from "../support/api.ts";
import { folderWith } from "../support/folder.ts";
import { caller, endpoint, toPolicy } from "../support/resources.ts";

const ownerKind = () =>
  defineKind({ kind: "ServiceOwner", spec: z.object({ team: z.string(), pager: z.array(z.string()).default([]) }) });
const serviceOwner = ownerKind();
const owner = (name, team, labels = {}) => ({ type: "ServiceOwner", name, labels, spec: { team } });
const names = (resources) => resources.map(({ name }) => name);

function built(resources, plugins: any[] = [serviceOwner]) {
  const builder = createMeshContextBuilder({ plugins });
  return { builder, diagnostics: builder.apply(resources).diagnostics, mesh: builder.mesh() };
}

const stamping = (read) =>
  definePolicy({
    kind: "MeshStamp",
    conf: z.object({}),
    outbound: {
      virtualHost(host, { mesh, destination }) {
        host.requestHeadersToAdd = [{ header: { key: "x", value: JSON.stringify([read(mesh, destination.name)]) } }];
      },
    },
  });
const WORKLOADS = [
  ...["a", "b"].map((name) => endpoint(name, name, "http", 80)),
  caller("web", { 1: "a", 2: "b" }),
  toPolicy("MeshStamp", "all", {}),
];

/** Serves one proxy, whose routes to `a` and `b` each have a header that `read` makes. */
async function serving(read, resources: object[] = []) {
  const ran: string[] = [];
  const engine = new Engine({ plugins: [serviceOwner, stamping((mesh, name) => (ran.push(name), read(mesh, name)))] });
  const apply = (...changed) => engine.publish(engine.store.apply(changed));
  await apply(...WORKLOADS, ...resources);
  const proxy = engine.generator.open("default.web", { kind: "envoy" });
  await engine.generator.idle();
  const stamp = (name) => {
    const routes = decodedResource(engine.generator.environment.codec, "routes", proxy.set.resources.routes.get(name));
    return JSON.parse(routes.virtualHosts[0].requestHeadersToAdd[0].header.value)[0];
  };
  /** The services whose hook ran because of these resources. */
  const wokenBy = async (...changed) => {
    ran.length = 0;
    await apply(...changed);
    return ran.toSorted();
  };
  return { engine, apply, wokenBy, stamps: () => ["a", "b"].map(stamp) };
}

describe("reading", () => {
  test("a resource is its name, labels and parsed spec, frozen, in its own mesh alone", () => {
    const elsewhere = [
      { type: "Mesh", name: "other" },
      { ...owner("b", "blue"), mesh: "other" },
    ];
    const { builder, mesh, diagnostics } = built([owner("a", "red", { tier: "gold" }), ...elsewhere]);
    const found = mesh.resource(serviceOwner, "a")!;
    expect(found).toStrictEqual({ name: "a", labels: { tier: "gold" }, spec: { team: "red", pager: [] } });
    expect([found, found.labels, found.spec, found.spec.pager].every(Object.isFrozen)).toBe(true);
    expect([mesh.resource(serviceOwner, "b"), diagnostics]).toEqual([undefined, []]);
    expect(names(builder.mesh("other").resources(serviceOwner))).toEqual(["b"]);
  });

  test("a list is in order of name, has every label asked for, and stays as it was in an old context", () => {
    const labelled = { c: { x: "1", y: "1" }, a: { x: "1" }, b: { x: "1", y: "1" }, d: { "x=1": "2" } };
    const { builder, mesh } = built(Object.entries(labelled).map(([name, labels]) => owner(name, "red", labels)));
    builder.delete([{ type: "ServiceOwner", name: "b" }]);
    const filters = [undefined, {}, { x: "1" }, { x: "1", y: "1" }, { x: "1", z: "1" }, { x: "1=2" }];
    const listed = filters.map((labels) => names(mesh.resources(serviceOwner, { labels })).join(""));
    expect(listed).toEqual(["abcd", "abcd", "abc", "bc", "", ""]);
    expect(names(builder.mesh().resources(serviceOwner))).toEqual(["a", "c", "d"]);
  });

  test("in Kubernetes form it is named with its namespace, and under another API group it is warned of", () => {
    const object = { kind: "ServiceOwner", metadata: { name: "a", namespace: "apps" }, spec: { team: "red" } };
    const { mesh, diagnostics } = built(
      ["kuma.io/v1alpha1", "acme.io/v1"].map((apiVersion) => ({ apiVersion, ...object })),
    );
    expect(names(mesh.resources(serviceOwner, { labels: { "k8s.kuma.io/namespace": "apps" } }))).toEqual(["a.apps"]);
    expect(diagnostics).toMatchObject([
      { field: "apiVersion", message: expect.stringContaining("write kuma.io/v1alpha1") },
    ]);
  });

  test("a kind that is not listed cannot read ours by taking its name", () => {
    const { mesh } = built([{ type: "Secret", name: "key", data: "c2VjcmV0" }]);
    const secret = defineKind({ kind: "Secret", spec: z.any() });
    expect([mesh.resource(secret, "key"), mesh.resources(secret)]).toEqual([undefined, []]);
  });

  test("a mistaken call says what to write", () => {
    const mesh: any = built([]).mesh;
    expect(() => mesh.resource("ServiceOwner", "a")).toThrow("take a kind from defineKind");
    expect(() => mesh.resource(serviceOwner, { name: "a" })).toThrow("the name of a resource");
    expect(() => mesh.resources(serviceOwner, { tier: "gold" })).toThrow("a filter like { labels:");
  });

  test("meshloom/testing loads kinds", async () => {
    const plugins = [serviceOwner, stamping((mesh, name) => mesh.resource(serviceOwner, name)?.spec.team)];
    const resources = [...WORKLOADS, owner("a", "red")];
    const { mesh, render } = await testMesh(plugins, resources);
    expect(names(mesh().resources(serviceOwner))).toEqual(["a"]);
    expect((await render("default.web")).routes[0].virtualHosts![0].requestHeadersToAdd![0].header!.value).toBe(
      '["red"]',
    );
    await assertPure(plugins, resources);
  });
});

describe("an edit wakes only what read it", () => {
  test("by name", async () => {
    const { wokenBy, stamps } = await serving((mesh, name) => mesh.resource(serviceOwner, name)?.spec.team);
    expect(await wokenBy(owner("a", "red"))).toEqual(["a"]);
    expect(await wokenBy(owner("b", "blue"), owner("c", "green"))).toEqual(["b"]);
    expect(await wokenBy({ ...owner("a", "red"), annotations: { note: "unread" } })).toEqual([]);
    expect(stamps()).toEqual(["red", "blue"]);
  });

  test("by labels", async () => {
    const read = (mesh, service) => names(mesh.resources(serviceOwner, { labels: { service, live: "yes" } }));
    const [live, draft] = [{ service: "a", live: "yes" }, { service: "a" }];
    const { wokenBy, stamps } = await serving(read, [owner("one", "red", live), owner("two", "red", draft)]);
    expect(await wokenBy(owner("one", "blue", live))).toEqual(["a"]);
    expect(await wokenBy(owner("two", "blue", draft), owner("three", "blue", { service: "c" }))).toEqual([]);
    expect(stamps()).toEqual([["one"], []]);
  });

  test("and after any edits, what is served is what a fresh start would give", async () => {
    const teams = defineFact({
      name: "teams",
      compute: (mesh, x: string) =>
        mesh.resources(serviceOwner, { labels: { x, y: "a" } }).map(({ spec }) => spec.team),
    });
    const read = (mesh, name) => [
      mesh.fact(teams, name),
      mesh.resource(serviceOwner, name) ?? null,
      names(mesh.resources(serviceOwner)),
    ];
    const value = fc.constantFrom("a", "b");
    const labels = fc.record({ x: value, y: value }, { requiredKeys: [], noNullPrototype: true });
    const edit = fc.tuple(fc.constantFrom("a", "b", "c", "d"), fc.constantFrom("red", "blue", undefined), labels);
    const property = fc.asyncProperty(fc.array(edit, { minLength: 20, maxLength: 20 }), async (edits) => {
      const { engine, apply, stamps } = await serving(read);
      const current = new Map();
      for (const [name, team, own] of edits) {
        if (team) await apply(current.set(name, owner(name, team, own)).get(name));
        else if (current.delete(name)) await engine.publish(engine.store.delete([{ type: "ServiceOwner", name }]));
        const { mesh } = built([...current.values()]);
        expect(stamps()).toEqual([read(mesh, "a"), read(mesh, "b")]);
      }
    });
    await fc.assert(property, { seed: 14, numRuns: 5 });
  });
});

test("diff shows what an edit to one would change", async () => {
  const plugins = [serviceOwner, stamping((mesh, name) => mesh.resource(serviceOwner, name)?.spec.team)];
  const [before, after] = ["red", "blue"].map((team) => [...WORKLOADS, owner("a", team)]);
  expect((await diff(before, after, { plugins })).differences).toMatchObject([{ type: "routes", resources: ["a"] }]);
});

describe("faults", () => {
  test("references in a spec are checked, and a tenant's cannot reach the mesh's Secrets", () => {
    const link = defineKind({ kind: "Link", spec: z.object({ to: field.backendRef, token: field.secretRef }) });
    const spec = { to: { kind: "MeshService", name: "a" }, token: "key" };
    const { builder } = built(
      [
        { type: "Secret", name: "key", data: "c2VjcmV0" },
        { type: "Link", name: "own", spec },
        { apiVersion: "kuma.io/v1alpha1", kind: "Link", metadata: { name: "tenant", namespace: "apps" }, spec },
      ],
      [link],
    );
    const faults = () =>
      builder
        .diagnostics()
        .map(({ resource, field: path }) => `${resource} ${path}`)
        .toSorted();
    expect(faults()).toEqual([
      "Link/default/own spec.to",
      "Link/default/tenant.apps spec.to",
      "Link/default/tenant.apps spec.token",
    ]);
    builder.apply([endpoint("a", "a", "http", 80)]);
    expect(faults()).toEqual(["Link/default/tenant.apps spec.token"]);
  });

  test("an invalid resource is reported by field, and keeps its last good version", () => {
    const { builder } = built([owner("a", "red")]);
    const { diagnostics } = builder.apply([{ ...owner("a", "blue"), spec: { taem: "blue" } }]);
    expect(diagnostics.map(({ field, code }) => `${field} ${code}`).toSorted()).toEqual([
      "spec.taem unknown-field",
      "spec.team invalid",
    ]);
    expect(builder.mesh().resource(serviceOwner, "a")!.spec.team).toBe("red");
  });

  test.for([
    ["throws", z.object({}).refine(() => JSON.parse("{")), "JSON"],
    ["is asynchronous", z.object({}).refine(async () => true), "Promise"],
    ["gives a Map", z.object({}).transform(() => ({ byName: new Map() })), "holds a Map"],
    ["gives nothing", z.object({}).transform(() => {}), "is undefined"],
  ] as const)("a schema that %s fails its own resources alone", ([, spec, why]) => {
    const odd = defineKind<unknown>({ kind: "Odd", spec });
    const { mesh, diagnostics } = built([{ type: "Odd", name: "x", spec: {} }, owner("a", "red")], [odd, serviceOwner]);
    expect(diagnostics).toMatchObject([
      { code: "plugin-failed", resource: "Odd/default/x", message: expect.stringContaining(why) },
    ]);
    expect([mesh.resources(odd), names(mesh.resources(serviceOwner))]).toEqual([[], ["a"]]);
  });

  test.for(["Dataplane", "MeshTimeout", "Secret", "Service", "Endpoints", "Authority", "Allocation", "Broken", "List"])(
    "the name %s is taken",
    (kind) =>
      expect(() => built([], [defineKind({ kind, spec: z.object({}) })])).toThrow(
        `the kind ${kind} is already defined`,
      ),
  );

  test.for([
    ["Endpoint", "Endpoints"],
    ["DataPlane", "Dataplane"],
  ])("%s would have the path of %s", ([kind, other]) =>
    expect(() => built([], [defineKind({ kind, spec: z.object({}) })])).toThrow(`the same path in the API as ${other}`),
  );

  test.for([
    [{ kind: "owner", spec: z.object({}) }, "with a capital first"],
    [{ kind: "Owner", spec: {} }, "has no schema"],
    [{ kind: "Owner", spce: z.object({}) }, "spce is not known; did you mean"],
    [{ kind: "TrafficPermission", spec: z.object({}) }, "guards traffic"],
  ] as [any, string][])("a bad definition is refused: %#", ([definition, why]) =>
    expect(() => defineKind(definition)).toThrow(why),
  );

  test("two copies of a package share their kind, unless its schema differs", () => {
    const copy = ownerKind();
    expect(built([owner("a", "red")], [serviceOwner, copy]).mesh.resource(copy, "a")!.spec.team).toBe("red");
    const other = defineKind({ kind: "ServiceOwner", spec: z.object({ team: z.int() }) });
    expect(() => built([], [serviceOwner, other])).toThrow("defined twice, with different schemas");
  });
});

test("the API stores one, and a start without its plugin loses nothing", async () => {
  const state = folderWith().path("state");
  const path = "/meshes/default/serviceowners/a";
  const first = await startApi({ plugins: [serviceOwner], records: storeAt({ state }) });
  expect((await first.call(`PUT ${path}`, { body: { ...owner("a", 1), mesh: "default" } })).status).toBe(400);
  expect((await first.call(`PUT ${path}`, { body: { ...owner("a", "red"), mesh: "default" } })).status).toBe(201);
  expect((await first.call("GET /serviceowners")).body.items).toMatchObject([owner("a", "red")]);
  await first.close();

  const without = await startApi({ records: storeAt({ state }) });
  expect(without.plane.diagnostics()).toMatchObject([{ code: "unknown-kind", resource: "ServiceOwner/default/a" }]);
  expect((await without.call(`GET ${path}`)).body.spec).toEqual({ team: "red" });
  await without.close();

  const plane = await createControlPlane({ plugins: [serviceOwner], state, listen: "127.0.0.1:0" });
  const found = plane.mesh("default").resource(serviceOwner, "a");
  await plane.close();
  expect(found!.spec.team).toBe("red");
});
