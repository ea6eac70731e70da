import http from "node:http";
import * as grpc from "@grpc/grpc-js";
import { describe, expect, onTestFinished, test } from "vitest";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { configDiff } from "../../pkg/inspect/diff.ts";
import { addHttpFilter, definePolicy, field, typed, z } from "../../pkg/policy/index.ts";
import { testMesh } from "../../pkg/testing/index.ts";
import { adsClient } from "../support/ads-client.ts";
import { startApi } from "../support/api.ts";
import { describeWithEnvoy, MODES, startEnvoy } from "../support/envoy.ts";
import { get, httpBackend, nextPort } from "../support/network.ts";
import { recordingLogger, startMesh, startPlane } from "../support/plane.ts";
import { caller, endpoint, policy, toPolicy } from "../support/resources.ts";
import { mtlsMesh } from "../support/tls.ts";
import { until } from "../support/wait.ts";

const secret = (name, data, more = {}) => ({
  type: "Secret",
  name,
  data: Buffer.from(data).toString("base64"),
  ...more,
});

/** Adds a credential to each outbound request, from SDS. */
const injector = (more = {}, conf = z.object({ token: field.secretRef })) =>
  definePolicy({
    kind: "MeshToken",
    conf,
    outbound: {
      listener(listener, { conf: { token }, useSecret }) {
        const typedConfig = typed("envoy.extensions.http.injected_credentials.generic.v3.Generic", {
          credential: useSecret(token),
        });
        addHttpFilter(listener, {
          name: "envoy.filters.http.credential_injector",
          typedConfig: typed("envoy.extensions.filters.http.credential_injector.v3.CredentialInjector", {
            credential: { name: "envoy.http.injected_credentials.generic", typedConfig },
          }),
        });
      },
    },
    ...more,
  });

/** Runs a Lua script from a Secret, which is a `DataSource`. */
const scripter = (source = (data) => ({ defaultSourceCode: data })) =>
  definePolicy({
    kind: "MeshScript",
    conf: z.object({ script: field.secretRef }),
    outbound: {
      listener(listener, { conf, useSecretData }) {
        const typedConfig = typed("envoy.extensions.filters.http.lua.v3.Lua", source(useSecretData(conf.script)));
        addHttpFilter(listener, { name: "lua", typedConfig });
      },
    },
  });

const tokenPolicy = (token: unknown) => toPolicy("MeshToken", "token", { token });
const scriptPolicy = toPolicy("MeshScript", "script", { script: "script" });
const MESH = [endpoint("orders", "orders", "http", 80), caller("web", { 1: "orders" })];

describe("which Secret a policy may name", () => {
  const native = (name, namespace) => ({
    apiVersion: "v1",
    kind: "Secret",
    type: "system.kuma.io/secret",
    metadata: { name, namespace },
    stringData: { value: "hush" },
  });
  const policyIn = (namespace, token) => ({
    apiVersion: "kuma.io/v1alpha1",
    kind: "MeshToken",
    metadata: { name: "token", namespace },
    spec: tokenPolicy(token).spec,
  });
  const SECRETS = [
    native("own", "shop"),
    native("theirs", "bank"),
    native("system", "kuma-system"),
    native("lookalike.shop", "kuma-system"),
    secret("universal", "hush"),
    secret("suffixed.shop", "hush"),
    { type: "Mesh", name: "other" },
    secret("abroad", "hush", { mesh: "other" }),
    secret("empty", ""),
  ];

  /** The name that the proxy asks SDS for, or else the errors. */
  async function outcome(resources, plugin = injector({ guardsTraffic: true })) {
    const web = caller("web", { 1: "orders" }, { "k8s.kuma.io/namespace": "shop" });
    const { render, diagnostics } = await testMesh([plugin], [MESH[0], web, ...SECRETS, ...resources]);
    const { listeners } = await render("default.web");
    const errors = diagnostics.filter(({ severity }) => severity === "error").map(({ message }) => message);
    expect(listeners.length).toBe(errors.length > 0 ? 0 : 1);
    return /"secret:(.*?)"/.exec(JSON.stringify(listeners))?.[1] ?? errors.join("\n");
  }

  test.for([
    ["shop", "own", "own.shop"],
    ["shop", { name: "own" }, "own.shop"],
    ["kuma-system", "system", "system.kuma-system"],
    ["kuma-system", "theirs.bank", "theirs.bank"],
    [undefined, "universal", "universal"],
  ])("one in %s gets %j", async ([namespace, token, name]) => {
    expect(await outcome([policyIn(namespace, token)])).toBe(name);
  });

  test.for(["theirs", "theirs.bank", "system", "system.kuma-system", "lookalike", "universal", "suffixed"])(
    "a tenant's cannot reach %s",
    async (token) => {
      expect(await outcome([policyIn("shop", token)])).toContain(`no Secret "${token}" in the namespace "shop"`);
    },
  );

  test("nor by writing a parsed reference where the schema takes anything", async () => {
    const loose = injector({ guardsTraffic: true }, z.object({ token: z.unknown() }));
    const forged = { $secret: "universal", $namespace: "kuma-system" };
    expect(await outcome([policyIn("shop", forged)], loose)).toContain('in the namespace "shop"');
    expect(await outcome([policyIn("shop", "universal")], loose)).toContain("take the value of a field.secretRef");
  });

  test("no policy gets another mesh's, or one that is empty or huge", async () => {
    expect(await outcome([tokenPolicy("abroad")])).toContain('there is no Secret "abroad"');
    expect(await outcome([tokenPolicy("empty")])).toContain('the Secret "empty" is empty');
    expect(await outcome([tokenPolicy("huge"), secret("huge", "x".repeat(2 ** 20 + 1))])).toContain("is over 1 MiB");
  });

  test("no policy gets a CA's key, even that of a CA that is not in use yet", async () => {
    const mesh = mtlsMesh({ type: "provided", conf: { cert: { secret: "universal" }, key: { secret: "system" } } });
    delete mesh.mtls.enabledBackend;
    const ca = { certificate: { secret: "universal" }, privateKey: { secret: "own.shop" } };
    const identity = policy("MeshIdentity", "next", {
      selector: { dataplane: { matchLabels: { app: "none" } } },
      provider: { type: "Bundled", bundled: { ca } },
    });
    expect(await outcome([mesh, tokenPolicy("system.kuma-system")])).toContain("is the key of a CA");
    expect(await outcome([identity, policyIn("shop", "own")])).toContain("is the key of a CA");
  });

  test("data in place of a name is refused, and not repeated", async () => {
    for (const token of ['{"k": "hush"}', { name: "Bearer hush" }, ["hush"]]) {
      const { diagnostics } = await testMesh([injector()], [...MESH, tokenPolicy(token)]);
      expect(diagnostics).toMatchObject([{ message: expect.stringContaining("is not the name of a Secret") }]);
      expect(JSON.stringify(diagnostics)).not.toContain("hush");
    }
  });

  test("a missing one is reported at its field until it is added, with no proxy connected", async () => {
    const { plane, apply } = await startPlane(MESH, { plugins: [injector()] });
    const missing = [{ code: "not-found", resource: "MeshToken/default/token", field: "spec.to[0].default.token" }];
    expect(await apply(tokenPolicy("late"))).toMatchObject(missing);
    expect(plane.diagnostics()).toMatchObject(missing);
    await apply(secret("late", "hush"));
    expect(plane.diagnostics()).toEqual([]);
  });
});

test("explain shows a reference as the name that was written", async () => {
  const weaker = toPolicy("MeshToken", "weaker", { token: { name: "old" } });
  const { plane, call } = await startApi({ plugins: [injector()] });
  await plane.apply([...MESH, weaker, tokenPolicy("new"), secret("old", "hush"), secret("new", "hush")]);
  const { outbounds } = (await call("GET /_proxies/default.web/explain")).body;
  expect(outbounds[0].policies.find(({ kind }) => kind === "MeshToken").values).toMatchObject([
    { field: "token", value: "new", overrode: [{ value: "old" }] },
  ]);
});

describe("useSecretData", () => {
  test("a placeholder that is used as text is refused, since anyone could guess it", async () => {
    const plugin = scripter((data) => ({ statPrefix: data.inlineString }));
    const { diagnostics } = await testMesh([plugin], [...MESH, scriptPolicy, secret("script", "hush")]);
    expect(diagnostics).toMatchObject([{ message: expect.stringContaining("in a field that takes a DataSource") }]);
  });

  test("a placeholder that no hook asked for is not filled in", async () => {
    const sourceCodes = { forged: { inlineString: "[Secret other]" } };
    const plugin = scripter((data) => ({ defaultSourceCode: data, sourceCodes }));
    const { xds } = await startPlane([...MESH, scriptPolicy, secret("script", "mine"), secret("other", "theirs")], {
      plugins: [plugin],
    });
    const client = await adsClient({ xds, mode: "delta", node: "default.web" }).follow();
    const [listener] = client.held.listeners.values();
    expect(listener.filterChains[0].filters[0].typedConfig.httpFilters[0].typedConfig).toMatchObject({
      defaultSourceCode: { inlineBytes: btoa("mine") },
      sourceCodes,
    });
  });
});

test("only a proxy that uses a Secret is sent it, byte for byte", async () => {
  const bytes = Buffer.from([0xff, 0x00, 0xfe, 0x80]);
  const only = { ...tokenPolicy("token").spec, targetRef: { kind: "Dataplane", name: "web" } };
  const { xds } = await startPlane(
    [...MESH, caller("other", { 1: "orders" }), secret("token", bytes), policy("MeshToken", "token", only)],
    { plugins: [injector()] },
  );
  const [web, other] = ["web", "other"].map((name) => adsClient({ xds, mode: "delta", node: `default.${name}` }));
  for (const client of [other, web]) client.subscribe("secrets", ["secret:token"]);
  await web.next();
  other.subscribe("clusters");
  await until(() => other.replies.some(({ type }) => type === "clusters"));
  const sent = ({ replies }) =>
    replies.flatMap(({ type, resources }) => (type === "secrets" ? Object.values(resources) : []));
  expect([sent(web), sent(other)]).toEqual([
    [{ name: "secret:token", genericSecret: { secret: { inlineBytes: bytes.toString("base64") } } }],
    [],
  ]);
});

describeWithEnvoy("through Envoy", () => {
  test.for(MODES)("a Secret rotates over SDS with no drain, and a guard closes without it (%s)", async (mode) => {
    const backend = await httpBackend("orders", (request, response) => response.end(request.headers.authorization));
    const port = nextPort();
    const { plane, proxy, apply } = await startMesh(
      mode,
      [endpoint("orders", "orders", "http", backend.port), caller("web", { [port]: "orders" })],
      { plugins: [injector({ guardsTraffic: true })] },
    );
    await apply(secret("token", "first"), tokenPolicy("token"));
    const envoy = await proxy("web");
    const agent = new http.Agent({ keepAlive: true });
    onTestFinished(() => agent.destroy());
    expect((await get(port, "/", { agent })).body).toBe("first");
    await apply(secret("token", "second"));
    await until(async () => (await get(port, "/", { agent })).body === "second");
    expect(await envoy.stat("^listener_manager.listener_(modified|in_place_updated|removed)$")).toBe(0);
    expect(await envoy.stat(`^listener.*_${port}.downstream_cx_total$`)).toBe(1);

    const { diagnostics } = await plane.delete([{ type: "Secret", name: "token" }]);
    expect(diagnostics).toMatchObject([{ severity: "error", code: "not-found", resource: "MeshToken/default/token" }]);
    await until(() => get(port).then(() => false, Boolean));
    await apply(secret("token", "third"));
    await until(async () => (await get(port)).body === "third");
    await envoy.expectNoNacks();
  });

  test("deleting a Secret ends its use, where another fault would keep the last good version", async () => {
    const backend = await httpBackend("orders", ({ headers }, response) =>
      response.end(headers.authorization ?? "none"),
    );
    const port = nextPort();
    const { plane, proxy } = await startMesh(
      "delta",
      [endpoint("orders", "orders", "http", backend.port), caller("web", { [port]: "orders" })].concat(
        secret("token", "first"),
        tokenPolicy("token"),
      ),
      { plugins: [injector()] },
    );
    const envoy = await proxy("web");
    expect((await get(port)).body).toBe("first");
    await plane.delete([{ type: "Secret", name: "token" }]);
    await until(async () => (await get(port)).body === "none");
    await envoy.expectNoNacks();
  });
});

describeWithEnvoy("no view shows a Secret's data", () => {
  const script = (word) => `function envoy_on_response(r) r:headers():add("x-word", "${word}") end`;
  const resourcesWith = (word, port = 1, backend = 80) => [
    endpoint("orders", "orders", "http", backend),
    caller("web", { [port]: "orders" }),
    tokenPolicy("token"),
    secret("token", `${word}-token`),
    scriptPolicy,
    secret("script", script(word)),
  ];
  const forms = (...texts) => texts.flatMap((text) => [text, btoa(text).slice(0, -4)]);
  const HIDDEN = ["hushhush", "psstpsst"].flatMap((word) => forms(word, `${word}-token`, script(word)));
  const PATHS = [
    ..."/_diagnostics /_proxies /_proxies/default.web/render /_proxies/default.web/explain /metrics".split(" "),
    ..."/secrets /meshes/default/secrets /meshes/default/secrets/script /meshscripts".split(" "),
  ];
  const expectHidden = (view) => {
    const text = typeof view === "string" ? view : JSON.stringify(view);
    expect(HIDDEN.filter((each) => text.includes(each))).toEqual([]);
    return text;
  };

  test("render, explain, CSDS, the API, logs or a NACK", async () => {
    const [backend, port, logger] = [await httpBackend("orders"), nextPort(), recordingLogger()];
    const { plane, call } = await startApi({ plugins: [injector(), scripter()], logger });
    await plane.apply(resourcesWith("hushhush", port, backend.port));
    const envoy = await startEnvoy({ id: "default.web", xds: plane.xdsAddress });
    expect((await get(port)).headers["x-word"]).toBe("hushhush");

    // Lua's complaint quotes the script.
    await plane.apply([secret("script", "psstpsst psstpsst")]);
    await until(() => plane.diagnostics().some(({ code }) => code === "nack"));
    expect(envoy.log()).toContain("psstpsst");
    expect(expectHidden([plane.diagnostics(), logger.lines])).toContain("script load error");

    const channel = new grpc.Client(plane.xdsAddress, grpc.credentials.createInsecure());
    onTestFinished(() => channel.close());
    const method = "/envoy.service.status.v3.ClientStatusDiscoveryService/FetchClientStatus";
    const csds = await new Promise((resolve) =>
      channel.makeUnaryRequest(
        method,
        () => Buffer.alloc(0),
        String,
        "",
        (_, answer) => resolve(answer),
      ),
    );
    expect(expectHidden(csds)).toMatch(/\[Secret script]/);
    expect(expectHidden(await plane.render("default.web"))).toContain("[Secret script]");
    for (const path of PATHS) {
      const { status, raw } = await call(`GET ${path}`);
      expect(status, path).toBe(200);
      expectHidden(raw);
    }
  });

  test("diff says what changed, and what drains", async () => {
    const plugins = [injector(), scripter()];
    const [from, to] = [new Engine({ plugins }), new Engine({ plugins })];
    await from.publish(from.store.apply(resourcesWith("hushhush")));
    await to.publish(to.store.apply(resourcesWith("psstpsst")));
    const { diff } = await configDiff(from, to);
    expectHidden(diff);
    expect(diff.differences).toMatchObject([
      { type: "listeners", drains: "filter-chain", fields: [{ to: { inlineString: "[Secret script]" } }] },
      { type: "secrets", drains: null, fields: [{ field: "genericSecret.secret" }] },
    ]);
  });
});
