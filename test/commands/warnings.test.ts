import { expect, test } from "vitest";
import { resourceFindings } from "../../pkg/policy/match/checks.ts";
import { MeshStore } from "../../pkg/sources/mesh-store.ts";
import { caller, endpoint, httpRoute, policy, prefixRule, service, toPolicy } from "../support/resources.ts";

const ORDERS = endpoint("orders-1", "orders", "http", 80, { name: "api", tags: { version: "v1" } });
const MESH = [
  ORDERS,
  endpoint("db-1", "db", "tcp", 81),
  caller("web", { 7001: "orders" }, { app: "web", team: "shop" }),
  {
    type: "Dataplane",
    name: "edge",
    networking: { address: "10.0.0.1", gateway: { tags: { "kuma.io/service": "edge" } } },
  },
  httpRoute("canary", "orders", [prefixRule("/", { backendRefs: [service("orders")] })]),
];
const HTTP = { http: { requestTimeout: "1s" } };

function loaded(resources: unknown[] = MESH) {
  const store = new MeshStore();
  store.apply(resources);
  return store;
}

const said = ({ diagnostics }) => diagnostics.map(({ code, field, message }) => `${code} ${field}: ${message}`);
const selecting = (targetRef: object) =>
  policy("MeshTimeout", "t", { targetRef, rules: [{ default: { idleTimeout: "1s" } }] });

test.for([
  [{ kind: "Dataplane", name: "wbe" }, 'did you mean "web"?'],
  [{ kind: "Dataplane", labels: { app: "wep", team: "shop" } }, 'none has "wep" as its app; did you mean "web"?'],
  [{ kind: "Dataplane", labels: { taem: "shop" } }, 'none has the label "taem"; did you mean "team"?'],
  [
    { kind: "Dataplane", name: "orders-1", sectionName: "apu" },
    'not even "orders-1", since no inbound has its sectionName',
  ],
  [service("ordrs"), 'did you mean "orders"?'],
  [{ kind: "MeshServiceSubset", name: "db", tags: { version: "v1" } }, "none has all those tags together"],
])("a selector that matches nothing is warned of: %j", ([ref, advice]) => {
  const warnings = said(loaded().apply([selecting(ref)]));
  expect(warnings).toEqual([expect.stringMatching(/^no-match spec.targetRef: selects no Dataplane/)]);
  expect(warnings[0]).toContain(advice);
});

test.for([
  { kind: "Dataplane" },
  { kind: "Dataplane", name: "orders-1", sectionName: "api" },
  { kind: "Dataplane", labels: { team: "shop" } },
  { kind: "MeshSubset", tags: { team: "shop" } },
  service("edge"),
])("a selector that matches is not: %j", (ref) => {
  expect(said(loaded().apply([selecting(ref)]))).toEqual([]);
});

test.for([
  [service("ordrs"), 'not-found spec.to[0].targetRef: there is no MeshService "ordrs"; did you mean "orders"?'],
  [{ kind: "MeshServiceSubset", name: "ordrs", tags: { version: "v1" } }, 'did you mean "orders"?'],
  [{ kind: "MeshExternalService", name: "orders" }, "but there is such a MeshService; write that kind"],
  [{ kind: "MeshHTTPRoute", name: "canry" }, 'did you mean "canary"?'],
  [service("db"), 'no-effect spec.to[0].default.http: has no effect, since MeshService "db" speaks tcp'],
])("a to entry without effect is warned of: %j", ([ref, warning]) => {
  expect(said(loaded().apply([toPolicy("MeshTimeout", "t", HTTP, ref)]))).toEqual([expect.stringContaining(warning)]);
});

test("HTTP settings are warned of only where nothing that they cover speaks HTTP", () => {
  const inbound = (name: string) =>
    policy("MeshTimeout", "t", { targetRef: service(name), rules: [{ default: HTTP }] });
  expect(said(loaded().apply([inbound("db")]))).toEqual([
    expect.stringContaining("no-effect spec.rules[0].default.http"),
  ]);
  for (const fine of [
    inbound("orders"),
    toPolicy("MeshTimeout", "t", HTTP),
    toPolicy("MeshTimeout", "t", HTTP, "orders"),
  ])
    expect(said(loaded().apply([fine]))).toEqual([]);
});

test("checking a policy reads no more of a large mesh than of a small one", () => {
  const reads = (size: number) => {
    const filler = Array.from({ length: size }, (_, index) => endpoint(`p${index}`, `s${index}`, "http", 80));
    const refs = [{ kind: "Dataplane", name: "web" }, { kind: "Dataplane", labels: { app: "web" } }, service("orders")];
    const to = [service("orders"), { kind: "MeshHTTPRoute", name: "canary" }].map((targetRef) => ({
      targetRef,
      default: HTTP,
    }));
    const store = loaded([
      ...MESH,
      ...filler,
      ...refs.map((targetRef, index) => policy("MeshTimeout", `t${index}`, { targetRef, to })),
    ]);
    const state = store.snapshot.get("default");
    let count = 0;
    const counting = {
      mesh: "default",
      keys: (table) => [...state.keys(table)].filter(() => ++count),
      get(table, key) {
        count += table === "kinds" ? state.get(table, key).size : 1;
        return state.get(table, key);
      },
    };
    for (const each of state.get("kinds", "MeshTimeout").values())
      expect(resourceFindings(counting, store.registry, each)).toEqual([]);
    return count;
  };
  expect(reads(500)).toBe(reads(5));
});

test("deleting a service warns of what still refers to it, and of nothing else", () => {
  const store = loaded([...MESH, caller("other", { 7001: "db", 7002: "never-was" })]);
  const warned = (commit) => commit.diagnostics.map(({ resource, field }) => `${resource} ${field}`);
  expect(warned(store.delete([ORDERS]))).toEqual([
    "Dataplane/default/web networking.outbound[0]",
    "MeshHTTPRoute/default/canary spec.to[0].rules[0].default.backendRefs[0]",
    "MeshHTTPRoute/default/canary spec.to[0].targetRef",
  ]);
  expect(warned(store.delete([MESH[1]]))).toEqual(["Dataplane/default/other networking.outbound[0]"]);
});
