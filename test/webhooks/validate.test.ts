import fc from "fast-check";
import { expect, test } from "vitest";
import { admissionReview, reviewResponse } from "../../pkg/api/webhooks/review.ts";
import { validation } from "../../pkg/api/webhooks/validate.ts";
import { formatDiagnostic } from "../../pkg/model/diagnostic.ts";
import { defineKind, z } from "../../pkg/policy/index.ts";
import { MeshStore } from "../../pkg/sources/mesh-store.ts";
import { anyResource } from "../support/arbitrary.ts";
import { project } from "../support/project.ts";
import { workload } from "../support/resources.ts";
import { mtlsMesh } from "../support/tls.ts";
import { review } from "../support/webhooks.ts";

function storeWith(resources: object[] = [], options = {}) {
  const store = new MeshStore(options);
  store.apply(resources);
  return store;
}

function judged(store: MeshStore, object: object | null, oldObject: object | null = null, more = {}) {
  const operation = !oldObject ? "CREATE" : object ? "UPDATE" : "DELETE";
  const { request } = admissionReview.parse(review({ operation, object, oldObject, ...more }));
  return (reviewResponse("", validation(store, request)) as any).response;
}

const custom = (kind: string, spec: object, metadata: object = {}) => ({
  apiVersion: "kuma.io/v1alpha1",
  kind,
  metadata: { name: "a", namespace: "shop", ...metadata },
  spec,
});
const allow = (conf: object, metadata = {}) =>
  custom("MeshTrafficPermission", { from: [{ targetRef: { kind: "Mesh" }, default: conf }] }, metadata);
const TYPO = allow({ action: "Allow", acton: "Deny" });
const kumaSecret = (name: string, labels = {}, value = btoa("hunter2")) => ({
  apiVersion: "v1",
  kind: "Secret",
  type: "system.kuma.io/secret",
  metadata: { name, namespace: "kuma-system", labels },
  data: { value },
});

test("it refuses and warns in the words of `meshloom validate`", async () => {
  const to = [{ targetRef: { kind: "MeshService", name: "absent" }, default: { idleTimeout: "1s" } }];
  const annotations = { "service.beta.kubernetes.io/load-balancer-source-ranges": "10.0.0.0/99" };
  const objects = [
    TYPO,
    custom("MeshTimeout", { to }),
    custom("MeshTimeout", { to: [{ ...to[0], default: { idleTimeout: 15 } }] }, { name: "b" }),
    { ...custom("Service", { ports: [{ port: 80 }] }, { annotations }), apiVersion: "v1" },
  ];
  const files = Object.fromEntries(objects.map((each, index) => [`in/${index}.json`, each]));
  const { stdout } = await project(files).meshloom("validate -f in");
  const responses = objects.map((each) => judged(storeWith(), each));
  expect(responses.map(({ allowed }) => allowed)).toEqual([false, true, false, false]);
  for (const [index, { status, warnings = [] }] of responses.entries()) {
    const printed = stdout.match(new RegExp(`(?<=^in/${index}.json:\\d+: ).*`, "gm"))!;
    const answered = [...(status?.message.split("\n") ?? []), ...warnings.map((each) => `warning: ${each}`)];
    expect(answered.toSorted()).toEqual(printed.toSorted());
  }
});

test("a preview says of any policy what storing it would, and leaves the mesh as it was", () => {
  const anyDocument = anyResource.map(({ document }) => JSON.parse(JSON.stringify(document)));
  let warned = 0;
  const property = fc.property(
    fc.array(anyDocument, { maxLength: 12, size: "max" }),
    anyDocument.filter(({ type }) => /^Mesh(?!$|.*Service$)/.test(type)),
    (others, resource) => {
      const store = storeWith(others);
      const { snapshot, revision } = store;
      const [definition] = store.catalog.read("", [{ value: resource }]);
      const previewed = store.preview(definition);
      expect([store.snapshot === snapshot, store.revision]).toEqual([true, revision]);
      const stored = store.apply([resource]).diagnostics.filter((each) => each.resource === definition.parsed.key);
      expect(previewed.map(formatDiagnostic)).toEqual(stored.map(formatDiagnostic));
      warned += stored.length;
    },
  );
  fc.assert(property, { seed: 1, numRuns: 150 });
  expect(warned).toBeGreaterThan(20);
});

test("a plugin's kind is checked too", () => {
  const store = storeWith([], { plugins: [defineKind({ kind: "Owner", spec: z.object({ team: z.string() }) })] });
  expect(judged(store, custom("Owner", { team: "a" }))).toEqual({ uid: "", allowed: true });
  expect(judged(store, custom("Owner", { team: [] })).status.message).toContain("Owner/default/a.shop: spec.team");
});

test("an invalid object can be deleted, mended, or lose its finalizers, but not be made otherwise invalid", () => {
  const [store, held] = [storeWith(), { ...TYPO, metadata: { ...TYPO.metadata, finalizers: ["a/b"] } }];
  expect(judged(store, null, held).allowed).toBe(true);
  expect(judged(store, TYPO, held)).toMatchObject({ allowed: true, warnings: [expect.stringContaining("acton")] });
  expect(judged(store, { ...held, status: { conditions: [] } }, held).allowed).toBe(true);
  expect(judged(store, TYPO, held, { subResource: "status" }).allowed).toBe(true);
  expect(judged(store, allow({ action: "Allow" }), held).allowed).toBe(true);
  expect(judged(store, allow({ action: "Deny", acton: "Deny" }), held).allowed).toBe(false);
  expect(judged(store, TYPO, allow({ action: "Allow" })).allowed).toBe(false);
});

test("a Mesh with Dataplanes and a CA's Secret cannot be deleted, and a Secret cannot change its mesh", () => {
  const ca = mtlsMesh({ type: "provided", conf: { cert: { secret: "cert" }, key: { secret: "key" } } });
  const store = storeWith([ca, workload("web-1", "web", { port: 80 }), kumaSecret("key")]);
  const mesh = (name: string) => custom("Mesh", {}, { name, namespace: undefined });
  expect(judged(store, null, mesh("default")).status.message).toContain("Mesh/default/default: still has Dataplanes");
  expect(judged(store, null, mesh("empty")).allowed).toBe(true);
  const deletions = ["cert", "key", "other"].map((name) => judged(store, null, kumaSecret(name)).allowed);
  expect(deletions).toEqual([false, false, true]);
  const moved = judged(store, kumaSecret("other", { "kuma.io/mesh": "empty" }), kumaSecret("other"));
  expect(moved.status.message).toContain('cannot change from "default"');
  // What is stored has no bearing on the answer, so a guess at it cannot be checked.
  const guesses = ["hunter2", "hunter3"].map((text) => judged(store, kumaSecret("key", {}, btoa(text))));
  expect(guesses).toEqual([0, 1].map(() => ({ uid: "", allowed: true })));
});

test("a Pod cannot choose its workload, change its mesh, or begin to pass for injected", () => {
  const injected = { "kuma.io/sidecar-injected": "true" };
  const pod = (labels: object, annotations: object = injected) => ({
    apiVersion: "v1",
    kind: "Pod",
    metadata: { labels, annotations },
  });
  const [store, chosen] = [storeWith(), { "kuma.io/workload": "bank" }];
  expect(judged(store, pod(chosen)).status.message).toContain(
    'labels["kuma.io/workload"]: is set by the control plane',
  );
  expect(judged(store, pod(chosen), pod({})).allowed).toBe(false);
  expect(judged(store, pod({ "kuma.io/mesh": "b" }), pod({ "kuma.io/mesh": "a" })).allowed).toBe(false);
  expect(judged(store, pod({}), pod({}, {})).allowed).toBe(false);
  expect(judged(store, pod({ ...chosen, version: "2" }), pod(chosen)).allowed).toBe(true);
  expect(judged(store, pod({ app: "web" })).allowed).toBe(true);
});

test("an answer is short, however much is wrong", () => {
  const spec = Object.fromEntries(Array.from({ length: 500 }, (_, index) => [`field${index}`, 1]));
  expect(judged(storeWith(), custom("MeshTimeout", spec)).status.message.split("\n").length).toBeLessThanOrEqual(21);
  const deep = JSON.parse(`${'{"a":'.repeat(5000)}1${"}".repeat(5000)}`);
  expect(judged(storeWith(), custom("MeshTimeout", deep), custom("MeshTimeout", deep)).warnings).toHaveLength(1);
});
