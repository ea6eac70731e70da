// What looking at a mesh costs as it grows, and after one change. Work is counted, not timed.
import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { TopologyBuilder } from "../../pkg/api/gui/topology.ts";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { configDiff } from "../../pkg/inspect/diff.ts";
import { MeshChecks } from "../../pkg/sources/mesh-checks.ts";
import { runAtOnce } from "../../pkg/util/steps.ts";
import { anyResource } from "../support/arbitrary.ts";
import { callsMade, total } from "../support/calls.ts";
import { httpRoute, policy, prefixRule, service, toPolicy } from "../support/resources.ts";
import { mtlsMesh } from "../support/tls.ts";

const times = (count: number, make: (index: number) => unknown) =>
  Array.from({ length: count }, (_, at) => make(at)).flat();

const name = (i: number) => `desk-${i}`;
const selecting = (i: number) => ({ kind: "Dataplane", labels: { app: name(i) } });
const allow = (i: number, action = "Allow") => ({ targetRef: service(name(i)), default: { action } });
const timeout = (i: number) => ({ http: { requestTimeout: `${i + 1}s` } });
const OPEN = { transparentProxying: {} };
const calling = (i: number) => ({ outbound: [{ port: 7000, tags: { "kuma.io/service": name(i) } }] });

function desk(i: number, networking = {}) {
  const inbound = [{ port: 80, servicePort: 81, tags: { "kuma.io/service": name(i), "kuma.io/protocol": "http" } }];
  const labels = { app: name(i) };
  return { type: "Dataplane", name: name(i), labels, networking: { address: "10.0.0.1", inbound, ...networking } };
}

async function engineWith(resources: unknown[]) {
  const engine = new Engine();
  await engine.records.open();
  onTestFinished(() => engine.close());
  await engine.apply(resources);
  return engine;
}

const SHAPES: Record<string, (size: number) => unknown[]> = {
  "a timeout for each service": (size) =>
    times(size, (i) => [desk(i, calling((i + 1) % size)), toPolicy("MeshTimeout", name(i), timeout(i), name(i))]),
  "a MeshTLS for each workload": (size) => [
    mtlsMesh(),
    ...times(size, (i) => [
      desk(i),
      policy("MeshTLS", name(i), { targetRef: selecting(i), rules: [{ default: { mode: "Permissive" } }] }),
    ]),
  ],
  "an invalid permission for each workload": (size) =>
    times(size, (i) => [
      desk(i),
      policy("MeshTrafficPermission", name(i), { targetRef: selecting(i), from: [allow(0, "Maybe")] }),
    ]),
  "many routes to one service, each with a timeout": (size) => [
    desk(0, calling(0)),
    ...times(size, (i) => [
      httpRoute(name(i), name(0), [prefixRule(`/${i}`, {})]),
      toPolicy("MeshTimeout", name(i), timeout(i), { kind: "MeshHTTPRoute", name: name(i) }),
    ]),
  ],
  "workloads that reach every service, each with policies of its own": (size) => [
    mtlsMesh(),
    ...times(size, (i) => [
      desk(i, OPEN),
      policy("MeshTrafficPermission", name(i), { targetRef: selecting(i), from: [allow(0)] }),
      policy("MeshTimeout", name(i), {
        targetRef: selecting(i),
        to: [{ targetRef: service(name(i)), default: timeout(i) }],
      }),
    ]),
  ],
};

test.for(Object.keys(SHAPES))("no part of validating grows with the square of the mesh: %s", async (shape) => {
  const cost = (size: number) =>
    callsMade(/\/pkg\//, async () => (await engineWith(SHAPES[shape](size))).fullDiagnostics());
  const [small, large] = [await cost(6), await cost(60)];
  expect(large.size).toBeGreaterThan(300);
  // Ten times the calls is linear and a hundred times is square. Sorting comes in between.
  expect([...large].filter(([key, count]) => count >= 3000 && count > 50 * (small.get(key) ?? count))).toEqual([]);
});

test("a pattern that every listener has is compiled once", async () => {
  const { RE2JS } = await import("re2js");
  const compile = vi.spyOn(RE2JS, "compile");
  onTestFinished(() => compile.mockRestore());
  const permission = policy("MeshTrafficPermission", "all", { from: times(8, (i) => allow(100 + i)) });
  await (await engineWith([mtlsMesh(), permission, ...times(8, (i) => desk(100 + i))])).fullDiagnostics();
  const patterns = compile.mock.calls.map(([pattern]) => pattern);
  expect(patterns.length).toBeGreaterThanOrEqual(8);
  expect(patterns).toEqual([...new Set(patterns)]);
});

/** Each workload has a permission for its callers, and a policy whose selector is misspelt. */
const office = (size: number, reach: (i: number) => object) => [
  mtlsMesh(),
  ...times(size, (i) => [
    desk(i, reach((i + 1) % size)),
    policy("MeshTrafficPermission", name(i), { targetRef: selecting(i), from: [allow((i + 1) % size)] }),
    policy("MeshTimeout", name(i), {
      targetRef: { kind: "Dataplane", labels: { app: `dsek-${i}` } },
      rules: [{ default: timeout(i) }],
    }),
  ]),
];

const REACH = { listed: calling, open: () => OPEN };

test.for(Object.keys(REACH))("one change costs the page and diff as much in a larger mesh: %s", async (kind) => {
  const reach = REACH[kind];
  const changes = [desk(1, { ...reach(2), address: "10.0.0.2" }), toPolicy("MeshTimeout", "one", timeout(9), name(2))];
  async function cost(size: number) {
    const engine = await engineWith(office(size, reach));
    const { store, generator } = engine;
    const previews = vi.spyOn(generator.environment, "preview");
    const topologies = new TopologyBuilder(generator.environment, "default");
    const look = () => [runAtOnce(topologies.build(store.snapshot)).proxies.size, store.diagnostics().length];
    expect(look()).toEqual([size, size]);
    const counts = () => [store.checks.graph.computations, previews.mock.results[0].value.graph.computations];
    const page: number[] = [];
    for (const change of changes) {
      const before = counts();
      await engine.apply([change]);
      const calls = await callsMade(/\/pkg\/(context\/tracking|sources\/catalog)/, look);
      page.push(total(calls, "diagnosticsOf"));
      expect([total(calls, "rowsBetween"), total(calls, "differingRows")]).toEqual([1, 0]);
      page.push(...counts().map((count, index) => count - before[index]));
    }

    const from = await engineWith(office(size, reach));
    const builds = async (to: Engine) => {
      const spy = vi.spyOn(to.generator, "preview");
      await configDiff(from, to);
      return Object.values<number>(spy.mock.results[0].value.environment.builds).reduce((sum, count) => sum + count);
    };
    return { page, diff: (await builds(engine)) - (await builds(from)) };
  }
  const [small, large] = [await cost(4), await cost(24)];
  expect(large).toEqual(small);
  expect(Math.min(small.diff, ...small.page)).toBeGreaterThan(0);
});

test("the page catches up with more changes than are remembered", async () => {
  const engine = await engineWith([desk(0)]);
  const topologies = new TopologyBuilder(engine.generator.environment, "default");
  const drawn = () => runAtOnce(topologies.build(engine.store.snapshot)).services.length;
  expect(drawn()).toBe(1);
  engine.store.apply(times(400, (i) => desk(i + 1)));
  engine.store.apply([desk(401)]);
  const calls = await callsMade(/\/pkg\/context\/tracking/, () => expect(drawn()).toBe(402));
  expect(total(calls, "differingRows")).toBe(1);
});

test("after any adds, edits and deletes, the diagnostics and the page are those of a first look", async () => {
  const change = fc.record({ resource: anyResource, remove: fc.nat(3).map((roll) => roll === 0) });
  const codes = new Set();
  const property = fc.asyncProperty(fc.array(change, { minLength: 30, maxLength: 40 }), async (changes) => {
    const { store, generator } = new Engine();
    const builder = () => new TopologyBuilder(generator.environment, "default");
    const topologies = builder();
    for (const { resource, remove } of changes) {
      if (remove) store.delete([resource.ref]);
      else store.apply([resource.document]);
      const fresh = new MeshChecks(store.registry);
      fresh.advance({ snapshot: store.snapshot, changed: [] });
      const findings = runAtOnce(store.checks.allKept());
      expect(findings).toEqual(runAtOnce(fresh.all()));
      for (const { code } of findings) codes.add(code);
      expect(runAtOnce(topologies.build(store.snapshot))).toEqual(runAtOnce(builder().build(store.snapshot)));
    }
  });
  await fc.assert(property, { seed: 1, numRuns: Number(process.env.GROWTH_RUNS ?? 8) });
  expect([...codes]).toEqual(expect.arrayContaining(["no-match", "not-found"]));
});
