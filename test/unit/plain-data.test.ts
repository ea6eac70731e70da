import { runInNewContext } from "node:vm";
import { expect, test } from "vitest";
import { createMeshContextBuilder } from "../../pkg/control-plane/index.ts";
import { rendered } from "../support/plane.ts";
import { caller, endpoint, policy, service, toPolicy } from "../support/resources.ts";
import { mtlsMesh } from "../support/tls.ts";

class Team {
  get team() {
    return "blue";
  }
}

const WORLD = [mtlsMesh(), { ...endpoint("safe", "safe", "http", 80, { servicePort: 81 }), labels: { team: "red" } }];
const EVERYONE = { targetRef: { kind: "Mesh" }, default: { action: "Allow" } };
const allow = (spec: object) => policy("MeshTrafficPermission", "blue", { from: [EVERYONE], ...spec });
const selecting = (fields: object) => ({ targetRef: { kind: "Dataplane", ...fields } });

test.for<[string, object, string]>([
  ["an undefined label", selecting({ labels: { team: undefined } }), "targetRef.labels.team"],
  ["one undefined label of two", selecting({ labels: { team: "red", app: undefined } }), "targetRef.labels.app"],
  ["a Map", selecting({ labels: new Map([["team", "blue"]]) }), "targetRef.labels"],
  ["a class instance", selecting({ labels: new Team() }), "targetRef.labels"],
  ["inherited labels", selecting({ labels: Object.create({ team: "blue" }) }), "targetRef.labels"],
  ["a promise", selecting({ labels: Promise.resolve({ team: "blue" }) }), "targetRef.labels"],
  ["a function", selecting({ name: () => "blue" }), "targetRef.name"],
  ["an undefined name", selecting({ name: undefined }), "targetRef.name"],
  ["undefined labels", selecting({ labels: undefined }), "targetRef.labels"],
  ["an undefined section", selecting({ name: "safe", sectionName: undefined }), "targetRef.sectionName"],
  [
    "an undefined caller's tag",
    { from: [{ ...EVERYONE, targetRef: { kind: "MeshSubset", tags: { team: undefined } } }] },
    "from[0].targetRef.tags.team",
  ],
  ["a hole in a list", { from: Object.assign([EVERYONE], { length: 2 }) }, "from[1]"],
])("%s in a permission is an error on the field, and closes as any invalid guard does", async ([, spec, field]) => {
  const { diagnostics, listeners } = await rendered([...WORLD, allow(spec)], "default.safe");
  expect(diagnostics.filter(({ severity }) => severity === "error")).toMatchObject([
    { code: "invalid", resource: "MeshTrafficPermission/default/blue", field: `spec.${field}` },
  ]);
  expect(listeners).toEqual((await rendered([...WORLD, allow({ from: 5 })], "default.safe")).listeners);
});

test("a resource that turns out not to be plain data keeps its last good version", () => {
  const builder = createMeshContextBuilder();
  const { revision } = builder.apply([...WORLD, allow(selecting({ labels: { team: "blue" } }))]);
  const changed = builder.apply([
    allow(selecting({ labels: { team: undefined } })),
    { ...mtlsMesh(), mtls: new Map() },
    Object.assign(new Team(), WORLD[1]),
  ]);
  expect(changed.revision).toBe(revision);
  expect(changed.diagnostics.filter(({ severity }) => severity === "error").map(({ message }) => message)).toEqual([
    expect.stringContaining("is an instance of Team, not plain data"),
    expect.stringContaining("is an instance of Map, not plain data"),
    expect.stringContaining("is undefined"),
  ]);
});

test("a permission whose whole target is undefined applies to the mesh, with a warning", () => {
  const builder = createMeshContextBuilder();
  const { revision } = builder.apply([...WORLD, allow({})]);
  expect(builder.apply([allow({ targetRef: undefined })])).toMatchObject({
    revision,
    diagnostics: [{ severity: "warning", code: "undefined-selector", field: "spec.targetRef" }],
  });
});

test("a hole in any other selector is an error too", () => {
  const { diagnostics } = createMeshContextBuilder().apply([
    caller("web", { 1: { tags: { "kuma.io/service": "safe", version: undefined } } }),
    policy("MeshService", "all", { selector: { dataplaneTags: { team: undefined } } }),
  ]);
  expect(diagnostics.map(({ field }) => field)).toEqual([
    "networking.outbound[0].tags.version",
    "spec.selector.dataplaneTags.team",
  ]);
});

test("an optional field may be undefined, and plain objects may come from anywhere", () => {
  const timeout = toPolicy(
    "MeshTimeout",
    "t",
    { idleTimeout: "1s", http: undefined },
    service("safe", { sectionName: undefined }),
  );
  const { diagnostics } = createMeshContextBuilder().apply([
    ...WORLD,
    { ...timeout, mesh: undefined, creationTime: new Date(), spec: { ...timeout.spec, targetRef: undefined } },
    caller("web", { 1: "safe" }, { version: undefined }),
    allow({
      ...selecting({ name: undefined, labels: Object.assign(Object.create(null), { team: "red" }) }),
      rules: undefined,
    }),
    runInNewContext('({ type: "Mesh", name: "other", mtls: undefined })'),
    undefined,
  ]);
  expect(diagnostics.filter(({ severity }) => severity === "error")).toEqual([]);
});
