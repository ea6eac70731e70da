// Who gets in, through real Envoy, beside what `explain` says of the same calls.
import { once } from "node:events";
import net from "node:net";
import tls from "node:tls";
import { expect, onTestFinished, test } from "vitest";
import { startApi } from "../support/api.ts";
import { describeWithEnvoy, startEnvoy } from "../support/envoy.ts";
import { get, HOST, httpBackend, nextPort } from "../support/network.ts";
import { project } from "../support/project.ts";
import { caller, endpoint, httpRoute, policy, prefixRule, service } from "../support/resources.ts";
import { mtlsMesh, permission, testAuthority } from "../support/tls.ts";
import { until } from "../support/wait.ts";

const ANYONE = { kind: "Mesh" };
const tagged = (tags: object) => ({ kind: "MeshSubset", tags });
const from = (...entries: [object, string][]) => permission("", ...entries).spec;
const rules = (conf: object, matches?: object[]) => ({ rules: [{ matches, default: conf }] });
const exact = (value: string) => ({ spiffeID: { type: "Exact", value } });
const prefix = (value: string) => ({ spiffeID: { type: "Prefix", value } });
const sni = (value: string) => ({ sni: { type: "Exact", value } });

// `stable` and `canary` have one SPIFFE ID, `both` has two, and `robot` has a MeshIdentity.
const CALLERS = {
  stable: [{ "kuma.io/service": "shop", team: "a&b" }],
  canary: [{ "kuma.io/service": "shop", team: "a&b", track: 'new "one"' }],
  both: [{ "kuma.io/service": "shop" }, { "kuma.io/service": "audit" }],
  robot: [{ "kuma.io/service": "robot", track: 'new "one"' }],
};
const CANARY = tagged({ track: 'new "one"' });

/** By service: its permission, and the callers that get in. `partner` has a certificate of another trust domain. */
const CASES: Record<string, [spec: object | undefined, allowed: string]> = {
  none: [undefined, ""],
  open: [from([ANYONE, "Allow"]), "stable canary both robot partner"],
  named: [from([service("shop"), "Allow"]), "stable canary both"],
  "all-but-tag": [from([ANYONE, "Allow"], [CANARY, "Deny"]), "stable both partner"],
  "service-but-tag": [from([service("shop"), "Allow"], [CANARY, "Deny"]), "stable both"],
  "two-tags": [from([tagged({ team: "a&b", track: 'new "one"' }), "Allow"]), "canary"],
  "allow-again": [
    from([ANYONE, "Allow"], [service("shop"), "Deny"], [CANARY, "AllowWithShadowDeny"]),
    "canary robot partner",
  ],
  "all-but-id": [
    rules({ allow: [prefix("spiffe://")], deny: [exact("spiffe://default/audit")] }),
    "stable canary robot partner",
  ],
  "not-a-prefix": [
    rules({
      allow: [prefix("spiffe://")],
      deny: [exact("spiffe://default/sho"), prefix("spiffe://bots."), prefix("spiffe://partner/")],
    }),
    "stable canary both",
  ],
  "by-sni": [rules({ allow: [sni("sni.msvc.default.by-sni")], deny: [exact("spiffe://default/shop")] }), "robot"],
  "not-by-sni": [rules({ allow: [prefix("spiffe://")], deny: [sni("sni.msvc.default.not-by-sni")] }), "partner"],
};

/** What a client that sends nothing is told, until the connection closes. */
const heard = (socket: net.Socket) =>
  new Promise<string>((resolve) => {
    onTestFinished(() => void socket.destroy());
    socket
      .on("error", () => {})
      .on("close", () => resolve(""))
      .on("data", (data) => resolve(String(data)));
  });

describeWithEnvoy("permissions", () => {
  test("a denied caller hears nothing from a server that speaks first, an allowed one hears it, and explain agrees", async () => {
    const [web, partner, greeterPort] = [await httpBackend("web"), await testAuthority(), nextPort()];
    const greeter = net.createServer((socket) => socket.on("error", () => {}).write("220 ready"));
    await once(greeter.listen(greeterPort, HOST), "listening");
    onTestFinished(() => void greeter.close());

    const inbounds = Object.keys(CASES).flatMap((name) =>
      ["tcp", "http"].map((protocol) => ({
        port: nextPort(),
        servicePort: protocol === "tcp" ? greeterPort : web.port,
        tags: {
          "kuma.io/service": protocol === "tcp" ? name : `${name}-http`,
          "kuma.io/protocol": protocol,
          case: name,
        },
      })),
    );
    const callers = Object.entries(CALLERS).map(([name, tagSets]) => {
      const { networking, ...rest } = caller(
        name,
        Object.fromEntries(inbounds.map(({ tags }) => [nextPort(), tags["kuma.io/service"]])),
      );
      const inbound = tagSets.map((tags) => ({ port: nextPort(), servicePort: 1, tags }));
      return { ...rest, networking: { ...networking, inbound } };
    });
    const { plane, call } = await startApi();
    const { diagnostics } = await plane.apply([
      mtlsMesh(),
      policy("MeshIdentity", "bots", {
        selector: { dataplane: { matchLabels: { app: "robot" } } },
        spiffeID: { trustDomain: "bots.test" },
        provider: { type: "Bundled", bundled: { autogenerate: { enabled: true } } },
      }),
      policy("MeshTrust", "partner", {
        trustDomain: "partner",
        caBundles: [{ type: "Pem", pem: { value: partner.certificate } }],
      }),
      { type: "Dataplane", name: "server", networking: { address: HOST, inbound: inbounds } },
      ...callers,
      ...Object.entries(CASES).flatMap(([name, [spec]]) =>
        spec ? policy("MeshTrafficPermission", name, { targetRef: tagged({ case: name }), ...spec }) : [],
      ),
    ]);
    expect(diagnostics.filter(({ severity }) => severity === "error")).toEqual([]);
    const envoys = await Promise.all(
      ["server", ...Object.keys(CALLERS)].map((name) => startEnvoy({ id: `default.${name}`, xds: plane.xdsAddress! })),
    );

    const greeted = Object.fromEntries(Object.keys(CASES).map((name) => [name, [] as string[]]));
    for (const { name, networking } of callers) {
      const { outbounds } = (await call(`GET /_proxies/default.${name}/explain`)).body;
      const real = await Promise.all(
        networking.outbound.map(async ({ port, tags }) => {
          const to = tags["kuma.io/service"];
          if (to.endsWith("-http")) return [to, { 200: "allowed", 403: "denied" }[(await get(port)).status]];
          const greeting = await heard(net.connect(port, HOST));
          if (greeting) greeted[to].push(name);
          return [to, greeting ? "allowed" : "denied"];
        }),
      );
      expect(outbounds.map((each) => [each.service, each.call.outcome])).toEqual(real);
    }
    for (const { port, tags } of inbounds.filter(({ servicePort }) => servicePort === greeterPort)) {
      const options = { ...partner.issue(["spiffe://partner/x"]), rejectUnauthorized: false };
      if (await heard(tls.connect(port, HOST, options))) greeted[tags.case].push("partner");
    }
    for (const [name, [, allowed]] of Object.entries(CASES))
      expect([name, greeted[name].join(" ")]).toEqual([name, allowed]);
    for (const envoy of envoys) await envoy.expectNoNacks();
  });

  test("explain follows the mode, the caller's certificate and a guard that is invalid, as Envoy does", async () => {
    const app = await httpBackend("app");
    const names = ["strict", "lax", "broken", "bare"];
    const out = names.map(() => nextPort());
    const servers = names.map((name) =>
      endpoint(
        name,
        name,
        "http",
        name === "bare" ? app.port : nextPort(),
        name === "bare" ? {} : { servicePort: app.port },
      ),
    );
    const [plain, known] = [
      caller("plain", Object.fromEntries(names.map((name, at) => [out[at], name]))),
      caller("known", { [nextPort()]: "lax" }),
    ];
    const identity = (name: string, meshTrustCreation = "Enabled") =>
      policy("MeshIdentity", name, {
        selector: { dataplane: { matchLabels: { "kuma.io/display-name": name } } },
        provider: { type: "Bundled", bundled: { meshTrustCreation, autogenerate: { enabled: true } } },
      });
    const { plane, call } = await startApi();
    await plane.apply([
      ...servers,
      plain,
      known,
      ...["strict", "lax", "known"].map((name) => identity(name)),
      policy("MeshTLS", "lax", { targetRef: { kind: "Dataplane", name: "lax" }, ...rules({ mode: "Permissive" }) }),
      policy("MeshTrafficPermission", "typo", {
        targetRef: { kind: "Dataplane", name: "broken" },
        ...rules({ alow: [] }),
      }),
    ]);
    const verdicts = async (name: string) =>
      (await call(`GET /_proxies/default.${name}/explain`)).body.outbounds.map(
        (each) => `${each.call.outcome}: ${each.call.reason}`,
      );
    expect(await verdicts("known")).toEqual([
      expect.stringMatching(/^denied: .* once the destination's proxies are ready/),
    ]);

    await Promise.all(
      ["lax", "broken", "plain", "known"].map((name) => startEnvoy({ id: `default.${name}`, xds: plane.xdsAddress! })),
    );
    await until(async () => (await get(known.networking.outbound[0].port)).status === 403);
    expect(await verdicts("known")).toEqual([expect.stringMatching(/^denied: no MeshTrafficPermission .*known$/)]);
    expect(await Promise.all(out.map(async (port) => (await get(port)).status))).toEqual([503, 200, 503, 200]);
    expect(await verdicts("plain")).toEqual([
      expect.stringMatching(/^denied: .*the caller has no certificate/),
      expect.stringMatching(/^allowed: .*permissive/),
      expect.stringMatching(/^denied: .*is invalid/),
      expect.stringMatching(/^allowed: .*no sidecar/),
    ]);

    await plane.apply([identity("known", "Disabled")]);
    expect(await verdicts("known")).toEqual(["unreachable: no MeshTrust has the CA of known"]);
  });
});

test("explain gives the verdict in one line, with the rule's place", async () => {
  const server = (name: string, serves: string, port: number) =>
    endpoint(name, serves, "http", port, { servicePort: 9 });
  const { meshloom } = project({
    "mesh/mesh.json": [
      mtlsMesh(),
      caller("kiosk", { 1: "menu", 2: "oven", 3: "gone", 4: "old" }),
      server("menu-1", "menu", 81),
      server("oven-1", "oven", 82),
      server("oven-2", "oven", 83),
      server("old-1", "old", 84),
      httpRoute("moved", "old", [prefixRule("/", { backendRefs: [service("menu")] })]),
      policy("MeshTrafficPermission", "shut", {
        targetRef: { kind: "Dataplane", name: "oven-2" },
        ...rules({ deny: [prefix("spiffe://")] }),
      }),
      policy("MeshTrafficPermission", "retired", {
        targetRef: { kind: "Dataplane", name: "old-1" },
        ...from([ANYONE, "Deny"]),
      }),
    ]
      .map((each) => JSON.stringify(each))
      .join("\n---\n"),
    "mesh/allow.yaml":
      "type: MeshTrafficPermission\nname: staff\nspec:\n  from:\n    - { targetRef: { kind: Mesh }, default: { action: Allow } }\n",
  });
  const [text, json] = await Promise.all(
    ["", " --to menu --json"].map((flags) => meshloom(`explain -f mesh --proxy default.kiosk${flags}`)),
  );
  const byStaff = "from[0] of MeshTrafficPermission staff allows spiffe://default/kiosk";
  expect(text.stdout.match(/(?<=^ +call ).*/gm)).toEqual([
    `allowed: ${byStaff}  (mesh/allow.yaml:5)`,
    expect.stringMatching(
      /^partly allowed: 1 of 2 endpoints .* rules\[0\].default.deny\[0\] of MeshTrafficPermission shut denies/,
    ),
    "unreachable: the destination has no ready endpoint",
    // The outbound whose route sends everything to another service, and that backend.
    ...Array(2).fill(`allowed: ${byStaff}  (mesh/allow.yaml:5)`),
  ]);
  expect(JSON.parse(json.stdout).outbounds[0].call).toEqual({
    outcome: "allowed",
    reason: byStaff,
    rule: { resource: "MeshTrafficPermission/default/staff", file: "mesh/allow.yaml", line: 5, field: "spec.from[0]" },
  });
});
