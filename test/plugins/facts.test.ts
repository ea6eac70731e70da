import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { createMeshContextBuilder } from "../../pkg/control-plane/index.ts";
import { decodedResource } from "../../pkg/envoy/resource.ts";
import { defineFact, definePolicy, z } from "../../pkg/policy/index.ts";
import { assertPure, testMesh } from "../../pkg/testing/index.ts";
import { startPlane } from "../support/plane.ts";
import { project } from "../support/project.ts";
import { caller, endpoint, toPolicy } from "../support/resources.ts";
import { until } from "../support/wait.ts";

setFlagsFromString("--expose-gc");
const gc = runInNewContext("gc");

/** A service whose one endpoint has some tags, which is all that these facts read. */
const tagged = (name, tags = {}, port = 80) => endpoint(name, name, "http", port, { tags });
const tagOf = (mesh, service, tag) => mesh.endpoints(service)[0]?.tags[tag];

/** A fact that lists the keys that it is computed for. */
function counted(compute, name = "team") {
  const keys = [];
  return { keys, fact: defineFact({ name, compute: (mesh, key) => (keys.push(key), compute(mesh, key)) }) };
}
const countedTeam = () => counted((mesh, service) => ({ team: tagOf(mesh, service, "team") ?? "nobody" }));

/** Serves one proxy, whose routes to `a` and `b` each have a header that `read` makes. */
async function serving(read, resources = [tagged("a", { team: "red" }), tagged("b")]) {
  const plugin = definePolicy({
    kind: "MeshStamp",
    conf: z.object({}),
    outbound: {
      virtualHost(host, { mesh, destination }) {
        host.requestHeadersToAdd = [{ header: { key: "x", value: String(read(mesh, destination.name)) } }];
      },
    },
  });
  const engine = new Engine({ plugins: [plugin] });
  const apply = (...changed) => engine.publish(engine.store.apply(changed));
  await apply(...resources, caller("web", { 1: "a", 2: "b" }), toPolicy("MeshStamp", "all", {}));
  const proxy = engine.generator.open("default.web", { kind: "envoy" });
  await engine.generator.idle();
  const { codec, builds } = engine.generator.environment;
  const stamp = (name) =>
    decodedResource(codec, "routes", proxy.set.resources.routes.get(name)).virtualHosts[0].requestHeadersToAdd?.[0]
      .header.value;
  const faults = () => engine.generator.findings().map(({ message }) => message);
  return { engine, proxy, apply, builds, faults, stamps: () => ["a", "b"].map(stamp) };
}

describe("with no server", () => {
  test("a fact is computed once for each key, and again only when what it read changes", () => {
    const [{ fact, keys }, builder] = [countedTeam(), createMeshContextBuilder()];
    builder.apply([tagged("a", { team: "red" }), tagged("b")]);
    const teams = () => ["a", "b", "a"].map((name) => builder.mesh().fact(fact, name).team);
    expect(teams()).toEqual(["red", "nobody", "red"]);
    builder.apply([tagged("c")]);
    expect(teams()).toEqual(["red", "nobody", "red"]);
    builder.apply([tagged("b", { team: "blue" })]);
    expect(teams()).toEqual(["red", "blue", "red"]);
    expect(keys).toEqual(["a", "b", "b"]);
  });

  test("an old context answers as of then, and does not displace the newest result", () => {
    const [{ fact, keys }, builder] = [countedTeam(), createMeshContextBuilder()];
    builder.apply([tagged("a", { team: "red" })]);
    const old = builder.mesh();
    builder.apply([tagged("a", { team: "blue" })]);
    expect([builder.mesh(), old].map((mesh) => mesh.fact(fact, "a").team)).toEqual(["blue", "red"]);
    builder.apply([tagged("c")]);
    expect(builder.mesh().fact(fact, "a").team).toBe("blue");
    expect(keys).toHaveLength(2);
  });

  test("a fact reads facts, and an equal result goes no further", () => {
    const [inner, builder] = [countedTeam(), createMeshContextBuilder()];
    const outer = counted((mesh) => mesh.services().map(({ name }) => mesh.fact(inner.fact, name).team), "teams");
    builder.apply([tagged("a", { team: "red" })]);
    expect(builder.mesh().fact(outer.fact)).toEqual(["red"]);
    builder.apply([tagged("a", { team: "red" }, 81)]);
    expect(builder.mesh().fact(outer.fact)).toEqual(["red"]);
    expect([inner.keys, outer.keys]).toEqual([["a", "a"], [undefined]]);
    builder.apply([tagged("b")]);
    expect(builder.mesh().fact(outer.fact)).toEqual(["red", "nobody"]);
  });

  test("the protocol map and a fact that reads it are each derived only for the key that changed", () => {
    const [{ fact, keys }, { store }] = [counted((mesh, service) => mesh.protocol(service)), new Engine({})];
    const protocols = () => ["a", "b"].map((name) => store.mesh("default").fact(fact, name));
    store.apply([tagged("a"), tagged("b")]);
    expect([protocols(), store.builder.protocolsComputed]).toEqual([["http", "http"], 2]);
    store.apply([tagged("a", {}, 81)]);
    expect([protocols(), store.builder.protocolsComputed]).toEqual([["http", "http"], 2]);
    store.apply([endpoint("b", "b", "grpc", 80)]);
    expect([protocols(), store.builder.protocolsComputed]).toEqual([["http", "grpc"], 3]);
    expect(keys).toEqual(["a", "b", "b"]);
  });

  test("facts of one name, keys of different types, and meshes are all kept apart", () => {
    const [one, other] = ["one", "other"].map((text) => counted((mesh, key) => [text, mesh.name, key]).fact);
    const builder = createMeshContextBuilder({ plugins: [one, other] });
    builder.apply([tagged("a"), { type: "Mesh", name: "shop" }]);
    for (const key of [1, "1", null, "null", undefined, { port: 1 }, '{"port":1}'])
      for (const mesh of ["default", "shop", "absent"]) {
        expect(builder.mesh(mesh).fact(one, key)).toEqual(["one", mesh, key]);
        expect(builder.mesh(mesh).fact(other, key)).toEqual(["other", mesh, key]);
      }
  });

  test("the result is frozen throughout, and the caller's key is not", () => {
    const key = { port: 1 };
    const { fact } = counted(() => Object.freeze({ list: [{}] }));
    const { list } = createMeshContextBuilder().mesh().fact(fact, key);
    expect([list, list[0], key].map(Object.isFrozen)).toEqual([true, true, false]);
  });

  test.for([
    [() => new Map(), 'the fact "team" for "a" failed: its result holds a Map, but must be plain JSON data'],
    [() => ({ run() {} }), "its result holds a function"],
    [() => Promise.reject(new Error("late")), "it returned a promise, but must be synchronous"],
    [(mesh) => mesh.fact("team"), "mesh.fact takes a fact from defineFact"],
    [(mesh) => mesh.fact(countedTeam().fact, new Set()), "a fact's key holds a Set"],
  ])("a fact that breaks the rules is refused (%#)", ([compute, message]) => {
    expect(() => createMeshContextBuilder().mesh().fact(counted(compute).fact, "a")).toThrow(message);
  });

  test("only so many results are kept for a program that asks about ever more keys", async () => {
    const [{ fact }, builder] = [counted((_, key) => ({ key })), createMeshContextBuilder()];
    builder.apply([tagged("a")]);
    const first = new WeakRef(builder.mesh().fact(fact, -1));
    for (let key = 0; key < 10_100; key++) builder.mesh().fact(fact, key);
    await until(() => (gc(), first.deref() === undefined));
  });
});

describe("in hooks", () => {
  test("proxies, previews and programs share one computation", async () => {
    const { fact, keys } = countedTeam();
    const { engine, apply, stamps } = await serving((mesh, name) => mesh.fact(fact, name).team);
    await apply(tagged("c"));
    await engine.render("default.web", { kind: "envoy" });
    expect(engine.store.mesh("default").fact(fact, "a")).toEqual({ team: "red" });
    expect([stamps(), keys]).toEqual([
      ["red", "nobody"],
      ["a", "b"],
    ]);
  });

  test("a new result rebuilds what read it, and an equal one nothing", async () => {
    const { fact, keys } = countedTeam();
    const { apply, builds, stamps } = await serving((mesh, name) => mesh.fact(fact, name).team);
    const before = builds.routes;
    await apply(tagged("a", { team: "red" }, 81));
    expect([keys.length, builds.routes - before]).toEqual([3, 0]);
    await apply(tagged("b", { team: "blue" }));
    expect([keys.length, builds.routes - before, stamps()]).toEqual([4, 1, ["red", "blue"]]);
  });

  test("a result that a program asked for first is still kept up to date", async () => {
    const { fact, keys } = countedTeam();
    const { engine, apply, stamps } = await serving((mesh, name) => mesh.fact(fact, name).team);
    const commit = engine.store.apply([tagged("a", { team: "blue" })]);
    engine.store.mesh("default").fact(fact, "a");
    await engine.publish(commit);
    await apply(tagged("a", { team: "green" }));
    expect([stamps()[0], keys]).toEqual(["green", ["a", "b", "a", "a"]]);
  });

  test("a mesh that a hook retains keeps answering as of then", async () => {
    const [{ fact }, retained] = [countedTeam(), []];
    const { apply, stamps } = await serving((mesh, name) => (retained.push(mesh), tagOf(mesh, name, "team")));
    await apply(tagged("a", { team: "blue" }));
    const { endpoints, fact: ask } = retained[0];
    expect([stamps()[0], endpoints("a")[0].tags.team, ask(fact, "a").team]).toEqual(["blue", "red", "red"]);
  });

  test.for(["hook", "fact"])("a WeakMap that a %s keys on the mesh never goes stale", async (place) => {
    const cache = new WeakMap();
    const read = (mesh) => cache.get(mesh) ?? cache.set(mesh, tagOf(mesh, "a", "team")).get(mesh);
    const { fact } = counted(read);
    const { apply, stamps } = await serving(place === "hook" ? read : (mesh, name) => mesh.fact(fact, name));
    await apply(tagged("a", { team: "blue" }));
    expect(stamps()).toEqual(["blue", "blue"]);
  });

  test("a fact that throws is a fault of what read it, and heals", async () => {
    const inner = counted((mesh, name) => tagOf(mesh, name, "team").toUpperCase()).fact;
    const outer = counted((mesh, name) => mesh.fact(inner, name), "outer").fact;
    const { apply, stamps, faults } = await serving((mesh, name) => mesh.fact(outer, name));
    expect(stamps()).toEqual(["RED", undefined]);
    expect(faults()).toEqual([
      expect.stringContaining('MeshStamp failed on the routes "b": the fact "team" for "b" failed: Cannot read'),
    ]);
    await apply(tagged("b", { team: "blue" }));
    expect([stamps(), faults()]).toEqual([["RED", "BLUE"], []]);
  });

  test("a cycle is named, even if a fact catches it, and heals", async () => {
    const { fact } = counted((mesh, name) => {
      const parent = tagOf(mesh, name, "parent");
      try {
        return parent ? mesh.fact(fact, parent) : name;
      } catch {
        return "caught";
      }
    }, "root");
    const resources = [tagged("a", { parent: "b" }), tagged("b", { parent: "a" })];
    const { apply, stamps, faults } = await serving((mesh, name) => mesh.fact(fact, name), resources);
    const named = expect.stringContaining('the fact "root" for "a" reads itself, by way of "root" for "b";');
    expect(faults()).toEqual([named, named]);
    await apply(tagged("a"));
    expect([stamps(), faults()]).toEqual([["a", "a"], []]);
  });

  test("facts that read others without end are stopped", async () => {
    const { fact } = counted((mesh, key) => mesh.fact(fact, key + 1), "endless");
    const { faults } = await serving((mesh) => mesh.fact(fact, 0));
    expect(faults()[0]).toContain('the fact "endless" for 0 reads facts more than 300 deep');
  });

  test("a result is released when no proxy uses it", async () => {
    const results = [];
    const { fact } = countedTeam();
    const { engine, proxy } = await serving((mesh, name) => results.push(new WeakRef(mesh.fact(fact, name))));
    const alive = () => (gc(), results.filter((each) => each.deref()).length);
    await new Promise(setImmediate);
    expect(alive()).toBe(2);
    await engine.publish(engine.store.delete([{ type: "MeshStamp", name: "all" }]));
    await until(() => alive() === 0);
    engine.generator.close(proxy);
  });

  test("after any edits, with cycles coming and going, hooks and programs see what a fresh start would", async () => {
    const names = ["a", "b", "c", "d"];
    const { fact } = counted((mesh, name) => {
      const parents = tagOf(mesh, name, "parents")?.match(/[a-d]/g) ?? [];
      return `${name}(${parents.map((parent) => mesh.fact(fact, parent)).join()})`;
    });
    const answer = (mesh, name) => {
      try {
        return mesh.fact(fact, name);
      } catch {
        return "fault";
      }
    };
    const edit = fc.tuple(fc.constantFrom(...names), fc.shuffledSubarray(names, { maxLength: 2 }), fc.boolean());
    const property = fc.asyncProperty(fc.array(edit, { minLength: 15, maxLength: 15 }), async (edits) => {
      const resources = new Map(names.map((name) => [name, tagged(name)]));
      const { engine, apply, stamps } = await serving(answer, [...resources.values()]);
      for (const [name, parents, programAsks] of edits) {
        resources.set(name, tagged(name, { parents: `_${parents.join("")}` }));
        await apply(resources.get(name));
        const fresh = createMeshContextBuilder();
        fresh.apply([...resources.values()]);
        const expected = names.map((each) => answer(fresh.mesh(), each));
        expect(stamps()).toEqual(expected.slice(0, 2));
        if (programAsks) expect(names.map((each) => answer(engine.store.mesh("default"), each))).toEqual(expected);
      }
    });
    await fc.assert(property, { seed: 14, numRuns: 10 });
  });
});

test("a running control plane's contexts give facts", async () => {
  const { fact, keys } = countedTeam();
  const { plane, apply } = await startPlane([tagged("a", { team: "red" })], { plugins: [fact] });
  const before = plane.mesh();
  await apply(tagged("a", { team: "blue" }));
  expect([plane.mesh(), plane.mesh(), before].map((mesh) => mesh.fact(fact, "a").team)).toEqual([
    "blue",
    "blue",
    "red",
  ]);
  expect(keys).toHaveLength(2);
});

test("meshloom/testing computes a fact once for its diagnostics, renderings and contexts", async () => {
  const { fact, keys } = countedTeam();
  const reader = definePolicy({
    kind: "MeshReader",
    conf: z.object({}),
    outbound: { cluster: (cluster, { mesh }) => void (cluster.altStatName = mesh.fact(fact, "a").team) },
  });
  const resources = [tagged("a", { team: "red" }), caller("web", { 1: "a" }), toPolicy("MeshReader", "all", {})];
  const { mesh, render } = await testMesh([reader], resources);
  expect((await render("default.web")).clusters[0].altStatName).toBe("red");
  expect([mesh().fact(fact, "a"), keys]).toEqual([{ team: "red" }, ["a"]]);
});

describe("assertPure", () => {
  const resources = [tagged("a"), caller("web", { 1: "a" }), toPolicy("MeshReader", "all", {})];
  const readerOf = (fact) =>
    definePolicy({
      kind: "MeshReader",
      conf: z.object({}),
      outbound: { cluster: (_, { mesh }) => void mesh.fact(fact, "a") },
    });

  test("passes a pure fact, alone or in a list", async () => {
    const { fact } = countedTeam();
    await assertPure(fact, resources.slice(0, 2));
    await assertPure([fact, [readerOf(fact)]], resources);
  });

  test("names a fact that reads a clock, however it was reached", async () => {
    const clock = counted(() => Date.now() > 0, "clock").fact;
    const outer = counted((mesh) => mesh.fact(clock)).fact;
    await expect(assertPure(readerOf(outer), resources)).rejects.toThrow(
      /^MeshReader is not pure: the fact "clock" calls Date.now\(\)$/,
    );
  });

  test("finds state in a listed fact that no output shows", async () => {
    let calls = 0;
    const { fact } = counted(() => ++calls);
    await expect(assertPure([fact, readerOf(fact)], resources)).rejects.toThrow(/built again, in fact 1, "team"/);
  });

  test("does not pass a fact that never gave a result", async () => {
    const { fact } = counted((_, key) => key.absent.name);
    await expect(assertPure(fact, resources.slice(0, 2))).rejects.toThrow("no fact gave a result");
  });
});

test("explain shows the facts that hooks read, in text and in JSON", async () => {
  const { meshloom } = project({
    "mesh.json": {
      items: [
        tagged("a", { team: "red" }),
        caller("web", { 1: "a" }),
        { type: "MeshReader", name: "all", spec: { default: {}, to: [{ targetRef: { kind: "Mesh" }, default: {} }] } },
      ],
    },
    "plugin.js": `import { defineFact, definePolicy, z } from "meshloom/plugin";
      const team = defineFact({ name: "team", compute: (mesh, name) => mesh.endpoints(name)[0].tags.team });
      const long = defineFact({ name: "long", compute: () => "x".repeat(3000) });
      export default definePolicy({
        kind: "MeshReader",
        conf: z.object({}),
        outbound: { cluster: (_, { mesh }) => void mesh.fact(team, "a"), route: (_, { mesh }) => void mesh.fact(team, "a") },
        proxy: { resources: ({ mesh }) => (mesh.fact(long), {}) },
      });`,
  });
  const command = "explain -f mesh.json --plugin plugin.js --proxy default.web";
  const [text, json] = await Promise.all([meshloom(command), meshloom(`${command} --json`)]);
  expect(text.stdout).toContain('  facts\n    team("a"): "red"  (read by MeshReader)\n');
  expect(text.stdout).toContain("  facts\n    long: over 2000 characters of JSON  (read by MeshReader)");
  const { outbounds, proxyWide } = JSON.parse(json.stdout);
  expect([outbounds[0].facts, proxyWide.facts]).toEqual([
    [{ kind: "MeshReader", fact: "team", key: "a", value: "red" }],
    [{ kind: "MeshReader", fact: "long", omitted: "over 2000 characters of JSON" }],
  ]);
});
