import { generateKeyPairSync } from "node:crypto";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createControlPlane, diff } from "../../pkg/control-plane/index.ts";
import { definePolicy, z } from "../../pkg/policy/index.ts";
import { startPlane } from "../support/plane.ts";
import { project } from "../support/project.ts";
import { caller, endpoint, policy, toPolicy } from "../support/resources.ts";

const timeout = (connectionTimeout: string, name = "slow") => toPolicy("MeshTimeout", name, { connectionTimeout });
const MESH = [endpoint("orders-1", "orders", "http", 8080), caller("web", { 20001: "orders" })];
const KEY = generateKeyPairSync("ec", { namedCurve: "P-256" }).privateKey.export({ type: "pkcs8", format: "pem" });

test("resources come back from every source, chosen by type, mesh, labels and owner", async () => {
  const { dir } = project({ "file.json": timeout("1s", "filed") });
  const { plane } = await startPlane([{ ...timeout("2s"), labels: { team: "a" } }], {
    files: [join(dir, "file.json")],
  });
  await plane.apply(
    [
      { type: "Mesh", name: "other" },
      { ...timeout("3s", "owned"), mesh: "other" },
    ],
    { owner: "sync" },
  );
  const names = (...query: Parameters<typeof plane.resources>) => plane.resources(...query).map(({ name }) => name);
  expect(names()).toEqual(["other", "filed", "slow", "owned"]);
  expect(names("MeshTimeout", { mesh: "default" })).toEqual(["filed", "slow"]);
  expect(names(undefined, { owner: "sync" })).toEqual(["other", "owned"]);
  const [labelled, ...others] = plane.resources("MeshTimeout", { labels: { team: "a" } });
  expect([labelled, others]).toStrictEqual([{ ...timeout("2s"), mesh: "default", labels: { team: "a" } }, []]);
  (labelled.spec as any).to.pop();
  expect(plane.resources("MeshTimeout")[1].spec).toEqual(timeout("2s").spec);
  expect(() => plane.resources("MeshTimout")).toThrow(/"MeshTimout" is not a type.*MeshTimeout/);
});

test("an invalid resource is read as its last good version, or not at all", async () => {
  const { plane } = await startPlane([timeout("2s")]);
  await plane.apply([timeout("soon"), timeout("soon", "new"), policy("MeshTrafficPermission", "guard", { rules: 1 })]);
  expect(plane.resources()).toEqual([{ ...timeout("2s"), mesh: "default" }]);
});

test("what is read back makes the same mesh, whichever form it was written in", async () => {
  const metadata = (name: string) => ({ name, namespace: "shop" });
  const inKubernetes = ({ type, name, spec }: any) => ({
    apiVersion: "kuma.io/v1alpha1",
    kind: type,
    metadata: { ...metadata(name), labels: { app: name } },
    spec,
  });
  const { plane } = await startPlane([
    ...MESH,
    inKubernetes({ type: "Dataplane", name: "cart", spec: { networking: MESH[1].networking } }),
    inKubernetes(timeout("7s")),
    { apiVersion: "v1", kind: "Service", metadata: metadata("db"), spec: { ports: [{ port: 5432 }] } },
  ]);
  const read = plane.resources();
  expect(read.map((each) => each.type ?? each.kind)).toEqual([...Array(3).fill("Dataplane"), "MeshTimeout", "Service"]);
  expect(JSON.stringify(await plane.render("default.cart.shop"))).toContain('"7s"');
  expect(await diff(plane, read)).toMatchObject({ differences: [], proxies: { unchanged: 3 } });
  expect((await plane.apply(read)).diagnostics.filter(({ severity }) => severity === "error")).toEqual([]);
  await plane.delete(plane.resources("MeshTimeout"));
  expect(plane.resources("MeshTimeout")).toEqual([]);
});

test("keys and the control plane's own records are not read back, and the marker cannot replace a key", async () => {
  const secret = { type: "Secret", name: "key", data: Buffer.from(KEY).toString("base64") };
  const mesh = {
    type: "Mesh",
    name: "default",
    mtls: { enabledBackend: "ca", backends: [{ name: "ca", type: "builtin" }] },
  };
  const { plane } = await startPlane([mesh, secret, ...MESH]);
  const read = plane.resources();
  expect(read.map(({ type }) => type)).toEqual(["Dataplane", "Dataplane", "Mesh", "Secret"]);
  expect(read[3]).toEqual({ type: "Secret", mesh: "default", name: "key", data: "[redacted]" });
  const { revision } = plane;
  expect(await plane.apply([read[3]])).toMatchObject({ revision, diagnostics: [{ severity: "error" }] });
});

test("a resource with an inline key cannot be applied as it was read, since that would lose the key", async () => {
  const verification = { mode: "SkipAll", clientCert: { secret: "cert" }, clientKey: { inlineString: KEY } };
  const { plane } = await startPlane();
  await plane.apply([
    policy("MeshExternalService", "bank", {
      match: { type: "HostnameGenerator", port: 80, protocol: "http" },
      endpoints: [{ address: "bank.example", port: 443 }],
      tls: { enabled: true, verification },
    }),
  ]);
  const { revision, diagnostics } = await plane.apply(plane.resources());
  expect(revision).toBe(1);
  expect(diagnostics).toContainEqual(
    expect.objectContaining({
      field: "spec.tls.verification.clientKey",
      message: expect.stringContaining("[redacted]"),
    }),
  );
});

test("explain and diff give what the command's --json prints", async () => {
  const [before, after] = [MESH, [...MESH, timeout("7s")]];
  const { meshloom, dir } = project({ "before.json": before, "after.json": after });
  const printed = async (line: string) => JSON.parse((await meshloom(`${line} --json`)).stdout);
  const { diagnostics, ...result } = await diff(before, after);
  expect([result.proxies.changed, diagnostics]).toEqual([["default.web"], { before: [], after: [] }]);
  expect(result).toEqual(await printed("diff --from before.json --to after.json"));

  const file = join(dir, "after.json");
  const { plane } = await startPlane([], { files: [file] });
  expect(await plane.explain("default.web")).toEqual(await printed(`explain -f ${file} --proxy default.web`));
  await expect(plane.explain("default.wev")).rejects.toMatchObject({ code: "no-proxy" });
  await expect(plane.explain("default.web", { to: "cart" })).rejects.toMatchObject({ code: "no-outbound" });
});

test("diff takes plugins, and tells of everything that it could not read", async () => {
  const limit = definePolicy({
    kind: "MeshBufferLimit",
    conf: z.object({ bytes: z.int() }),
    outbound: { cluster: (cluster, { conf }) => void (cluster.perConnectionBufferLimitBytes = conf.bytes) },
  });
  const after = [...MESH, toPolicy("MeshBufferLimit", "small", { bytes: 9 })];
  expect((await diff(MESH, after, { plugins: [limit] })).differences).toMatchObject([{ fields: [{ to: 9 }] }]);
  expect((await diff([...MESH, { type: "Dataplane" }], after)).diagnostics).toMatchObject({
    before: expect.arrayContaining([expect.objectContaining({ severity: "error", resource: null })]),
    after: [{ code: "unknown-kind" }],
  });
  await expect(diff(MESH, undefined as never)).rejects.toThrow("after is undefined; give a list");
});

test("each control plane has its own metrics, whether or not it serves", async () => {
  const [{ plane }, idle] = [await startPlane(MESH), await createControlPlane()];
  expect(await plane.metrics()).toContain("\nmeshloom_revision 1\n");
  expect(await idle.metrics()).toContain("\nmeshloom_revision 0\n");
  await idle.close();
});

test("a signal gives up the start, and means nothing afterwards", async () => {
  await expect(createControlPlane({ signal: AbortSignal.abort(new Error("enough")) })).rejects.toThrow("enough");
  const later = new AbortController();
  const { apply, plane } = await startPlane([], { signal: later.signal });
  later.abort();
  await apply(...MESH);
  expect(plane.resources()).toHaveLength(2);
});
