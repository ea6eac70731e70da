// The requests that kumactl sends, and what it needs of the answers.
import { describe, expect, test } from "vitest";
import { TRUST_SECRET } from "../../pkg/generate/resources/secrets.ts";
import { definePolicy, field, z } from "../../pkg/policy/index.ts";
import { startApi } from "../support/api.ts";
import { applyLikeKumactl, exportLikeKumactl } from "../support/kumactl.ts";
import { HOST } from "../support/network.ts";
import { rendered } from "../support/plane.ts";
import { instance, readyPorts, registering } from "../support/registering.ts";
import { caller, endpoint, httpRoute, policy, prefixRule, toPolicy, workload } from "../support/resources.ts";
import { ALLOW_ALL, mtlsMesh, providedBy, secret, testAuthority } from "../support/tls.ts";
import { until } from "../support/wait.ts";

const MESH = "/meshes/default";
const slow = toPolicy("MeshTimeout", "slow", { idleTimeout: "9s" });
const WORLD = [endpoint("api-1", "api", "http", 80), caller("web", { 1: "api" }), slow];
const zipkin = (fields = {}) =>
  policy("MeshTrace", "traces", {
    default: { backends: [{ type: "Zipkin", zipkin: { url: `http://${HOST}:9411/spans`, ...fields } }] },
  });
const redirect = (fields = {}) =>
  httpRoute("away", "api", [
    prefixRule("/", { filters: [{ type: "RequestRedirect", requestRedirect: { hostname: "new.test", ...fields } }] }),
  ]);
const external = (tls: object) =>
  policy("MeshExternalService", "out", { match: { port: 443 }, endpoints: [{ address: "out.test", port: 443 }], tls });

test("config control-planes add learns the product without a token, and nothing else", async () => {
  const { call, plane } = await startApi({ access: { requireTokens: true } });
  expect((await call("GET /")).body).toEqual({ product: "Kuma", version: "2.14.0" });
  const asking = async (token: string) => call("GET /", { headers: { authorization: `Bearer ${token}` } });
  expect((await asking("wrong")).status).toBe(401);
  expect((await asking(await plane.issueToken({ operator: "ann" }))).body).toHaveProperty("meshloom.revision");
});

describe("get and apply", () => {
  test("see Kuma's defaults and Go's types, and putting that back is no change", async () => {
    const { call, plane } = await startApi();
    const loose = endpoint("api-2", "api", "http", "81" as any, { health: { ready: "yes" } });
    const all = [...WORLD, loose, zipkin(), redirect(), external({ enabled: "on", verification: {} })];
    const service = policy("MeshService", "api", {
      selector: { dataplaneTags: { "kuma.io/service": "api" } },
      ports: [{ port: 80 }],
    });
    expect((await call("POST /_apply", { body: [...all, service] })).status).toBe(200);
    const got = async (path: string) => (await call(`GET ${MESH}/${path}`)).body;
    expect((await got("meshtraces/traces")).spec.default.backends[0].zipkin).toMatchObject({
      apiVersion: "httpJson",
      sharedSpanContext: true,
    });
    expect(JSON.stringify(await got("meshhttproutes"))).toContain('"statusCode":302');
    expect((await got("meshexternalservices/out")).spec.tls).toEqual({
      enabled: true,
      allowRenegotiation: false,
      verification: { mode: "Secured" },
    });
    expect((await got("dataplanes/api-2")).networking.inbound[0]).toMatchObject({ port: 81, health: { ready: true } });

    const { revision } = plane;
    const exported = await exportLikeKumactl(call, "all");
    const again = await call("POST /_apply", { body: exported.filter(({ type }) => type !== "Mesh") });
    expect(again.body.resources.map(({ result }) => result)).toEqual(Array(8).fill("unchanged"));
    expect(plane.revision).toBe(revision);
  });

  test("see only those of a plugin's defaults that can be written", async () => {
    const conf = z.object({
      bytes: z.int().default(8),
      wait: field.duration.transform((text) => Number.parseFloat(text)).default(2),
    });
    const { call } = await startApi({
      plugins: [definePolicy({ kind: "MeshBuffer", conf, outbound: { cluster() {} } })],
    });
    await call("POST /_apply", { body: toPolicy("MeshBuffer", "b", {}) });
    expect((await call(`GET ${MESH}/meshbuffers/b`)).body.spec.to[0].default).toEqual({ bytes: 8 });
  });

  test("take Go's zero value for a default", async () => {
    const zeroed = [zipkin({ apiVersion: "" }), redirect({ statusCode: 0 }), external({ verification: { mode: "" } })];
    const [left, right] = [await rendered([...WORLD, ...zeroed]), await rendered([...WORLD, zipkin(), redirect()])];
    expect(left.diagnostics.filter(({ severity }) => severity === "error")).toEqual([]);
    expect([left.listeners, left.routes]).toEqual([right.listeners, right.routes]);
    expect((await rendered([...WORLD, redirect({ statusCode: 200 })])).diagnostics).toMatchObject([
      { code: "invalid" },
    ]);
  });

  test("can decode and replace what holds a key, but never store the marker", async () => {
    const { call, plane } = await startApi();
    const { certificate, key } = await testAuthority();
    const mesh = mtlsMesh({
      type: "provided",
      conf: { cert: { inline: btoa(certificate) }, key: { inline: btoa(key) } },
    });
    await applyLikeKumactl(call, [mesh, secret("word", "one")]);
    const [word, shownMesh] = [(await call(`GET ${MESH}/secrets/word`)).body, (await call(`GET ${MESH}`)).body];
    expect([word.data, shownMesh.mtls.backends[0].conf.key.inline].map(atob)).toEqual(["[redacted]", "[redacted]"]);
    expect((await call(`PUT ${MESH}/secrets/word`, { body: word })).status).toBe(400);
    expect((await call(`PUT ${MESH}`, { body: shownMesh })).status).toBe(400);
    expect((await rendered([...WORLD, word])).diagnostics).toMatchObject([{ field: "data", code: "invalid" }]);
    const { revision } = plane;
    await applyLikeKumactl(call, [secret("word", "two")]);
    expect(plane.revision).toBe(revision + 1);
  });
});

describe("export", () => {
  test.for([
    ["federation", ["Mesh", "Secret"]],
    ["federation-with-policies", ["Mesh", "MeshTimeout", "Secret"]],
    ["no-dataplanes", ["Mesh", "MeshService", "MeshTimeout", "Workload"]],
    ["all", ["Dataplane", "Mesh", "MeshService", "MeshTimeout", "Workload"]],
  ] as const)("--profile %s has its kinds, even if no Mesh was written", async ([profile, kinds]) => {
    const { call } = await startApi();
    await call("POST /_apply", { body: [workload("db-1", "db", { port: 5432 }), slow, secret("word", "one")] });
    expect((await exportLikeKumactl(call, profile)).map(({ type }) => type).toSorted()).toEqual(kinds);
  });

  test("--format kubernetes gives resources that load to the same effect", async () => {
    const { call, plane } = await startApi();
    await call("POST /_apply", { body: [{ type: "Mesh", name: "default" }, ...WORLD, secret("word", "one")] });
    const exported = await exportLikeKumactl(call, "all", "kubernetes");
    expect(exported.map(({ kind, metadata }) => `${kind} ${metadata.namespace}/${metadata.name}`)).toEqual([
      "Dataplane kuma-system/api-1",
      "Dataplane kuma-system/web",
      "Mesh undefined/default",
      "MeshTimeout kuma-system/slow",
    ]);
    const loaded = await rendered(exported, "default.web.kuma-system");
    expect([loaded.diagnostics, loaded.clusters]).toEqual([[], (await plane.render("default.web")).clusters]);
    expect((await call(`GET ${MESH}/secrets/word?format=k8s&namespace=shop`)).body).toMatchObject({
      apiVersion: "v1",
      metadata: { namespace: "shop", labels: { "kuma.io/mesh": "default" } },
      type: "system.kuma.io/secret",
      data: { value: btoa("[redacted]") },
    });
    expect((await call(`GET ${MESH}?format=helm`)).body.invalid_parameters).toMatchObject([{ field: "format" }]);
  });
});

describe("an export from Kuma", () => {
  const OWN_RECORDS = [
    { type: "GlobalSecret", name: "zone-token-signing-key-1", data: btoa("not a key") },
    { type: "Zone", name: "default", enabled: true },
    { type: "DataplaneInsight", mesh: "default", name: "web", subscriptions: [] },
  ];

  test("is applied by kumactl without what Kuma keeps for itself, and says so", async () => {
    const { call, plane } = await startApi();
    const warnings = await applyLikeKumactl(call, [...OWN_RECORDS, slow]);
    expect(warnings).toEqual(OWN_RECORDS.map(({ type }) => expect.stringContaining(`${type} is not supported`)));
    const { body } = await call("POST /_apply", { body: [...OWN_RECORDS, ...WORLD] });
    expect([body.resources.length, body.diagnostics.map(({ item }) => item)]).toEqual([3, [0, 1, 2]]);
    expect(plane.resources().map(({ type }) => type)).toEqual(["Dataplane", "Dataplane", "MeshTimeout"]);
  });

  test("keeps its built-in CA, unless we have made one first", async () => {
    const { certificate, key } = await testAuthority();
    const secrets = [secret("default.ca-builtin-cert-ca", certificate), secret("default.ca-builtin-key-ca", key)];
    const trusted = async (...steps: object[][]) => {
      const { call, plane } = await startApi();
      for (const body of steps) await call("POST /_apply", { body: [...body, ALLOW_ALL, WORLD[0]] });
      const client = registering(plane.xdsAddress!, instance("web", "web", 81, 82));
      client.subscribe("secrets", [TRUST_SECRET]);
      return JSON.stringify((await client.next()).resources).includes(certificate.split("\n")[2]);
    };
    expect(await trusted([mtlsMesh(providedBy({ certificate, key }))])).toBe(true);
    expect(await trusted([mtlsMesh(), ...secrets])).toBe(true);
    expect(await trusted([mtlsMesh()], secrets)).toBe(false);
  });
});

describe("generate dataplane-token", () => {
  const UNSET = { name: "", mesh: "default", tags: {}, type: "", workload: "", validFor: "720h0m0s" };

  test("gives a token that registers its workload, and no other", async () => {
    const { call, plane } = await startApi({ access: { requireTokens: true } });
    const body = { ...UNSET, workload: "orders", tags: { version: ["v1", "v2"] } };
    expect((await call("POST /tokens/dataplane", { body })).status).toBe(401);
    const headers = { authorization: `Bearer ${await plane.issueToken({ operator: "ann" })}` };
    const answer = await call("POST /tokens/dataplane", { body, headers });
    expect(answer.headers["content-type"]).toMatch(/^text\/plain/);
    const join = (label: string) =>
      registering(
        plane.xdsAddress!,
        workload(`${label}-1`, label, { port: 81, servicePort: 82, tags: { version: "v2" } }),
        { token: answer.raw },
      );
    await join("orders").follow();
    await until(() => readyPorts(plane, "orders").length === 1);
    const other = join("billing");
    other.request("clusters");
    expect((await other.ended).details).toContain("kuma.io/workload");
  });

  test.for([
    [{}, "give --name, --workload or --tag"],
    [{ tags: { version: ["*"] } }, "any workload"],
    [{ name: "web", type: "ingress" }, "type: "],
    [{ name: "web", validFor: "a week" }, "validFor: "],
    [{ name: "web", validFor: "999999h" }, "100 years"],
    [{ name: "web", validFor: "99999h" }, "3650 days"],
    [{ name: "web", mesh: "" }, "mesh: "],
  ] as const)("refuses %j", async ([fields, detail]) => {
    const { call } = await startApi();
    const { body } = await call("POST /tokens/dataplane", { body: { ...UNSET, ...fields } });
    expect(body).toMatchObject({ status: 400, detail: expect.stringContaining(detail) });
  });
});
