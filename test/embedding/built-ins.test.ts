import { expect, test } from "vitest";
import { createControlPlane } from "../../pkg/control-plane/index.ts";
import { defineKind, definePolicy, z } from "../../pkg/policy/index.ts";
import { workload } from "../support/meshes.ts";
import { rendered } from "../support/plane.ts";

const without = (name) => ({ builtIns: (all) => all.filter(({ kind }) => kind !== name) });
const WORLD = [workload("web", "web", "http", ["api"]), workload("api", "api", "http", [])];
const MTLS = {
  type: "Mesh",
  name: "default",
  mtls: { enabledBackend: "ca", backends: [{ name: "ca", type: "builtin" }] },
};
const inbound = (type, conf) => ({
  type,
  name: "it",
  spec: { from: [{ targetRef: { kind: "Mesh" }, default: conf }] },
});

test("a policy that is left out adds nothing, and its resources are errors", async () => {
  expect(JSON.stringify((await rendered(WORLD)).routes)).toContain("retryPolicy");
  const { routes, diagnostics } = await rendered(
    [...WORLD, { type: "MeshRetry", name: "r", spec: {} }],
    "default.web",
    without("MeshRetry"),
  );
  expect(JSON.stringify(routes)).not.toContain("retryPolicy");
  expect(diagnostics).toMatchObject([{ severity: "error", code: "unknown-kind" }]);
});

test("without MeshTrafficPermission, mutual TLS still denies every caller", async () => {
  const usual = await rendered([MTLS, ...WORLD], "default.api");
  const { listeners, routes } = await rendered([MTLS, ...WORLD], "default.api", without("MeshTrafficPermission"));
  expect(JSON.stringify(listeners)).toContain("rbac");
  expect([listeners, routes]).toEqual([usual.listeners, usual.routes]);
});

test.for([inbound("MeshTrafficPermission", { action: "Deny" }), inbound("MeshTLS", { mode: "Strict" })])(
  "a $type that is left out closes what it selects",
  async (guard) => {
    const { listeners, diagnostics } = await rendered([MTLS, ...WORLD, guard], "default.api", without(guard.type));
    expect(diagnostics).toContainEqual(
      expect.objectContaining({ severity: "error", message: expect.stringContaining("left out by builtIns") }),
    );
    expect(listeners.filter(({ trafficDirection }) => trafficDirection === "INBOUND")).toEqual([]);
  },
);

test("only a guard may take over a guard's kind", async () => {
  const own = (guardsTraffic) => ({
    ...without("MeshTrafficPermission"),
    plugins: [
      definePolicy({ kind: "MeshTrafficPermission", guardsTraffic, conf: z.object({}), inbound: { listener() {} } }),
    ],
  });
  const { listeners } = await rendered([MTLS, ...WORLD], "default.api", own(true));
  expect(listeners.filter(({ trafficDirection }) => trafficDirection === "INBOUND")).toHaveLength(1);
  expect(JSON.stringify(listeners)).not.toContain("rbac");
  await expect(createControlPlane(own(false))).rejects.toThrow("give it guardsTraffic: true");
});

test("explain does not read a replacement's policies as if they were the built-in guard's", async () => {
  const kind = "MeshTrafficPermission";
  const own = definePolicy({
    kind,
    guardsTraffic: true,
    conf: z.object({ allow: z.string() }),
    inbound: { listener() {} },
  });
  const resources = [MTLS, ...WORLD, inbound(kind, { allow: "web" })];
  const { plane } = await rendered(resources, "default.web", { ...without(kind), plugins: [own] });
  const { outbounds } = await plane.explain("default.web");
  expect(outbounds[0].call).toMatchObject({ outcome: "mixed", reason: expect.stringContaining("up to the plugin") });
});

test("options of the wrong shape are refused with the fix", async () => {
  await expect(createControlPlane({ builtIns: [] })).rejects.toThrow("builtIns must return a list");
  await expect(createControlPlane({ store: { open() {} } })).rejects.toThrow("store has no write()");
});

test("a plugin keeps a kind that was free when it was written, and is built in now", async () => {
  const spec = z.object({ team: z.string() });
  const kinds = ["Workload", "MeshOpenTelemetryBackend"].map((kind) => defineKind({ kind, spec }));
  const policies = ["MeshMetric", "MeshPassthrough"].map((kind) =>
    definePolicy({ kind, conf: spec, proxy: { resources: ({ conf }) => ({ runtime: { [kind]: conf.team } }) } }),
  );
  const resources = [
    ...kinds.map(({ kind }) => ({ type: kind, name: "web", spec: { team: "shop" } })),
    ...policies.map(({ kind }) => ({ type: kind, name: "web", spec: { default: { team: "shop" } } })),
  ];
  const { plane, diagnostics, runtimes } = await rendered([...WORLD, ...resources], "default.web", {
    plugins: [kinds, policies],
  });
  expect(diagnostics).toEqual([]);
  expect(runtimes![0]!.layer).toEqual({ MeshMetric: "shop", MeshPassthrough: "shop" });
  expect(kinds.map((kind) => plane.mesh().resource(kind, "web")?.spec.team)).toEqual(["shop", "shop"]);
});
