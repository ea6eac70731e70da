import { expect, test } from "vitest";
import { MeshStore } from "../../pkg/sources/mesh-store.ts";
import { callsMade, total } from "../support/calls.ts";
import { caller, endpoint, httpRoute, policy, prefixRule, service, toPolicy } from "../support/resources.ts";

const MTLS = {
  type: "Mesh",
  name: "default",
  mtls: { enabledBackend: "a", backends: [{ name: "a", type: "builtin" }] },
};
const MESH = [
  MTLS,
  { ...endpoint("kiln-1", "kiln", "http", 80, { name: "api", tags: { glaze: "matte" } }), labels: { app: "kiln" } },
  caller("potter", { 7001: "kiln" }),
];
const HTTP = { http: { requestTimeout: "1s" } };

function said(...resources: unknown[]) {
  const store = new MeshStore();
  store.apply([...MESH, ...resources]);
  return store.diagnostics().map(({ code, field, message }) => `${code} ${field}: ${message}`);
}

const meshService = (selector: object, port: object = { port: 80 }, name = "oven") => ({
  type: "MeshService",
  name,
  spec: { selector, ports: [{ appProtocol: "http", ...port }] },
});
const identity = (selector?: object) => ({
  type: "MeshIdentity",
  name: "own",
  spec: { selector, provider: { type: "Bundled", bundled: { autogenerate: { enabled: true } } } },
});
const denying = (targetRef: object, name = "p") =>
  policy("MeshTrafficPermission", name, { from: [{ targetRef, default: { action: "Deny" } }] });
const listing = (match: object, name = "p") =>
  policy("MeshTrafficPermission", name, { rules: [{ default: { deny: [match] } }] });
const faulting = (targetRef: object) =>
  policy("MeshFaultInjection", "p", {
    from: [{ targetRef, default: { http: [{ abort: { httpStatus: 500, percentage: 1 } }] } }],
  });
const spiffe = (value: string, type = "Exact") => ({ spiffeID: { type, value } });
const sni = (value: string) => ({ sni: { type: "Exact", value } });
const subset = (tags: object) => ({ kind: "MeshSubset", tags });
const splitTo = (tags: object) =>
  httpRoute("p", "kiln", [prefixRule("/", { backendRefs: [{ kind: "MeshServiceSubset", name: "kiln", tags }] })]);

test.for([
  [meshService({ dataplaneTags: { glaze: "mate" } }), "spec.selector", 'did you mean "matte"?'],
  [meshService({ dataplaneLabels: { matchLabels: { ap: "kiln" } } }), "spec.selector", 'did you mean "app"?'],
  [meshService({ dataplaneRef: { name: "kiln1" } }), "spec.selector", 'did you mean "kiln-1"?'],
  [meshService({}), "spec.selector", "add dataplaneTags"],
  [meshService({ dataplaneRef: { name: "kiln-1" } }, { port: 80, targetPort: "apu" }), "spec.ports[0]", "80/TCP (api)"],
  [identity({ dataplane: { matchLabels: { app: "klin" } } }), "spec.selector", 'did you mean "kiln"?'],
  [identity(), "spec.selector", "add selector.dataplane"],
  [denying(service("klin")), "spec.from[0].targetRef", 'did you mean "kiln"?'],
  [denying(subset({ app: "poter" })), "spec.from[0].targetRef", 'did you mean "potter"?'],
  [denying(subset({ app: "kiln" })), "spec.from[0].targetRef", 'none has "kiln" as its app'],
  [faulting(subset({ glaze: "matte", app: "potter" })), "spec.from[0].targetRef", "all those tags together"],
  [listing(spiffe("spiffe://default/poter")), "spec.rules[0].default.deny[0].spiffeID", '"spiffe://default/potter"?'],
  [listing(spiffe("spiffe://defualt/", "Prefix")), "spec.rules[0].default.deny[0].spiffeID", "spiffe://default/"],
  [listing(sni("sni.msvc.default.kilm")), "spec.rules[0].default.deny[0].sni", '"sni.msvc.default.kiln"?'],
  [
    policy("MeshAccessLog", "p", {
      rules: [{ matches: [spiffe("spiffe://default/klin")], default: { backends: [] } }],
    }),
    "spec.rules[0].matches[0].spiffeID",
    '"spiffe://default/kiln"?',
  ],
  [splitTo({ glaze: "mat" }), "spec.to[0].rules[0].default.backendRefs[0]", 'did you mean "matte"?'],
  [
    caller("p", { 7001: { tags: { "kuma.io/service": "kiln", glase: "matte" } } }),
    "networking.outbound[0]",
    '"glaze"?',
  ],
] as const)("what matches nothing is warned of, with advice (%#: $1)", ([resource, field, advice]) => {
  const warnings = said(resource);
  expect(warnings).toEqual([expect.stringContaining(`no-match ${field}: `)]);
  expect(warnings[0]).toContain(advice);
});

test.for([
  meshService({ dataplaneTags: { glaze: "matte" } }, { port: 8, targetPort: "api" }),
  identity({ dataplane: {} }),
  denying(service("kiln")),
  denying(subset({ app: "potter" })),
  faulting(subset({ app: "kiln", glaze: "matte" })),
  listing(spiffe("spiffe://default/potter")),
  listing(spiffe("spiffe://default/", "Prefix")),
  listing(sni("sni.msvc.default.kiln")),
  splitTo({ glaze: "matte" }),
])("what matches is not (%#)", (resource) => {
  expect(said(resource)).toEqual([]);
});

test("a caller from a trust domain that a MeshTrust brings in may exist", () => {
  const caBundles = [{ type: "Pem", pem: { value: "-----BEGIN CERTIFICATE-----" } }];
  const trust = { type: "MeshTrust", name: "guild", spec: { trustDomain: "guild.example", caBundles } };
  const guest = listing(spiffe("spiffe://guild.example/guest"));
  expect([said(guest).length, said(guest, trust).length]).toEqual([1, 0]);
});

const workload = (i: number) => ({
  ...endpoint(`wheel-${i}`, `shed-${i}`, "http", 80, { tags: { half: `${i % 2}`, other: `${1 - (i % 2)}` } }),
  labels: { app: `shed-${i}`, site: "works", "k8s.kuma.io/namespace": `floor-${i}` },
});
const selecting = (i: number, targetRef: object) =>
  policy("MeshTimeout", `p${i}`, { targetRef, rules: [{ default: { idleTimeout: "1s" } }] });

/** What each adds for the i-th workload, and the code of the one warning that this earns, if any. */
const SHAPES: Record<string, [(i: number) => unknown, string?]> = {
  labels: [(i) => selecting(i, { kind: "Dataplane", labels: { app: `shad-${i}` } }), "no-match"],
  "label keys": [(i) => selecting(i, { kind: "Dataplane", labels: { [`key-${i}`]: "x" } }), "no-match"],
  names: [(i) => selecting(i, { kind: "Dataplane", name: `weel-${i}` }), "no-match"],
  tags: [(i) => selecting(i, service(`shad-${i}`)), "no-match"],
  "tags that never meet": [(i) => selecting(i, subset({ half: "0", other: "0" })), "no-match"],
  sections: [(i) => selecting(i, { kind: "Dataplane", labels: { site: "works" }, sectionName: `s${i}` }), "no-match"],
  "one selector in each namespace": [
    (i) => ({
      ...selecting(i, { kind: "Dataplane", labels: { site: "works" } }),
      labels: { "k8s.kuma.io/namespace": `floor-${i}`, "kuma.io/policy-role": "workload-owner" },
    }),
  ],
  services: [(i) => caller(`p${i}`, { 7001: `shad-${i}` }), "not-found"],
  routes: [
    (i) => [
      httpRoute(`route-${i}`, `shed-${i}`, [prefixRule("/", {})]),
      toPolicy("MeshTimeout", `p${i}`, HTTP, { kind: "MeshHTTPRoute", name: `ruote-${i}` }),
    ],
    "not-found",
  ],
  protocols: [
    (i) => [
      endpoint(`odd-${i}`, `shed-${i}`, "tcp", 81),
      policy("MeshTimeout", `p${i}`, { to: [{ targetRef: { kind: "Mesh" }, default: HTTP }] }),
      toPolicy("MeshRetry", `p${i}`, { http: { numRetries: 1 } }, subset({ "kuma.io/service": `shed-${i}` })),
    ],
    "protocol-conflict",
  ],
  "service selectors": [(i) => meshService({ dataplaneTags: { app: `shad-${i}` } }, { port: 80 }, `p${i}`), "no-match"],
  callers: [(i) => denying(service(`shad-${i}`), `p${i}`), "no-match"],
  "SPIFFE IDs": [(i) => listing(spiffe(`spiffe://default/shad-${i}`), `p${i}`), "no-match"],
};

const CHECKS = /\/pkg\/(policy\/|model\/(nearest|references))|levenshtein/;

test.for(Object.keys(SHAPES))("the checks' work grows in step with the mesh: %s", async (shape) => {
  const [make, code] = SHAPES[shape];
  const cost = (size: number) => {
    const resources = Array.from({ length: size }, (_, i) => [workload(i), make(i)].flat()).flat();
    return callsMade(CHECKS, () => {
      const { diagnostics } = new MeshStore().apply([MTLS, ...resources]);
      expect(diagnostics.map((each) => each.code)).toEqual(code ? Array(size).fill(code) : []);
    });
  };
  const [small, large] = [total(await cost(20)), total(await cost(200))];
  expect(small).toBeGreaterThan(100);
  expect(large / small).toBeLessThan(12);
});

test("the nearest of many names is found, wherever the slip is", () => {
  const many = Array.from({ length: 200 }, (_, i) => caller(`p${i}`, {}, { app: `north-${i * 7919}-works` }));
  for (const app of ["orth-79190-works", "north-79190-wroks", "north-79x190-works", "NORTH-79190-WORKS"])
    expect(said(...many, selecting(0, { kind: "Dataplane", labels: { app } }))).toEqual([
      expect.stringContaining('did you mean "north-79190-works"?'),
    ]);
});

test("a reference to a port that a tag's endpoints lack is told which they have", () => {
  const lost = caller("p", { 7001: { backendRef: service("kiln", { port: 82 }) } });
  expect(said(endpoint("kiln-2", "kiln", "http", 81), lost)).toEqual([expect.stringContaining("name one of 80, 81")]);
});
