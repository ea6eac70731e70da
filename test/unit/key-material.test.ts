// A private key that is typed in the wrong place is repeated nowhere.
import { generateKeyPairSync } from "node:crypto";
import { rootCertificates } from "node:tls";
import { expect, test } from "vitest";
import { hideKeys } from "../../pkg/envoy/redact.ts";
import { startApi } from "../support/api.ts";
import { recordingLogger } from "../support/plane.ts";
import { project } from "../support/project.ts";
import { caller, endpoint, httpRoute, policy, prefixRule, service, toPolicy } from "../support/resources.ts";
import { mtlsMesh, permission } from "../support/tls.ts";

const pem = ({ privateKey }, type: string, more = {}) => String(privateKey.export({ type, format: "pem", ...more }));
/** A key whose body is only letters and digits passes for a name, and so reaches the most fields. */
function alphanumericKey() {
  const pair = generateKeyPairSync("ec", { namedCurve: "P-256" });
  return /[/+]/.test(pem(pair, "pkcs8")) ? alphanumericKey() : pair;
}

const [ec, rsa] = [alphanumericKey(), generateKeyPairSync("rsa", { modulusLength: 2048 })];
const KEY = pem(ec, "pkcs8");
const bodyOf = (key: string) => key.replaceAll(/-----.*\n/g, "");
const wrapped = (text: string) => text.replaceAll(/.{76}/g, "$&\n");

/** The pieces of a key, as it was written, that are in the text. */
const leaks = (written: string, text: string) =>
  (written.replaceAll(/-----[A-Z ]+-----/g, " ").match(/[A-Za-z\d]{12}/g) ?? []).filter((piece) =>
    text.toLowerCase().includes(piece.toLowerCase()),
  );

test("a key is recognised in each form that it is commonly written in, and a certificate is not", () => {
  const keys = [
    KEY,
    pem(ec, "sec1"),
    pem(rsa, "pkcs1"),
    pem(rsa, "pkcs8"),
    pem(generateKeyPairSync("ed25519"), "pkcs8"),
    ...["P-384", "P-521"].flatMap((namedCurve) =>
      ["sec1", "pkcs8"].map((type) => pem(generateKeyPairSync("ec", { namedCurve }), type)),
    ),
  ];
  const encrypted = ["pkcs1", "pkcs8"].map((type) => pem(rsa, type, { cipher: "aes-128-cbc", passphrase: "word" }));
  const forms = [
    ...[...keys, ...encrypted].flatMap((key) => [
      key,
      key.replaceAll("\n", " "),
      key.replaceAll("\n", "\r\n"),
      btoa(key),
    ]),
    ...keys.flatMap((key) => [bodyOf(key).trim(), bodyOf(key).replaceAll("\n", ""), key.slice(0, -30)]),
    ...["", " ", "  "].map((pad) => wrapped(btoa(pad + rootCertificates[0] + KEY))),
  ];
  for (const form of forms)
    for (const text of [form, JSON.stringify(form), JSON.stringify(JSON.stringify(form))])
      expect(leaks(form, hideKeys(`before ${text}`))).toEqual([]);
  expect(hideKeys(`there is no "${KEY.trim()}"; add it`)).toBe('there is no "[key material]"; add it');
  for (const text of rootCertificates.flatMap((each) => [each, btoa(each)])) expect(hideKeys(text)).toBe(text);
});

const patch = (value: string) =>
  policy("MeshProxyPatch", "patch", { default: { appendModifications: [{ cluster: { operation: "Patch", value } }] } });

const RESOURCES = [
  mtlsMesh({ type: "provided", conf: { cert: { file: "ca.crt" }, key: { secret: "ca" } } }),
  caller("desk", { 1: "safe", 2: { backendRef: { kind: "MeshExternalService", name: "vault" } } }),
  endpoint("safe-1", "safe", "http", 80, { servicePort: 81, name: "main" }),
  policy("MeshExternalService", "vault", {
    match: { port: 1 },
    endpoints: [{ address: "vault.test", port: 1 }],
    tls: {
      enabled: true,
      verification: { caCert: { type: "EnvVar", envVar: { name: "CA" } }, subjectAltNames: [{ value: "a" }] },
    },
  }),
  policy("MeshIdentity", "id", {
    selector: { dataplane: { matchLabels: { app: "desk" } } },
    spiffeID: { trustDomain: "office", path: "/desk" },
    provider: { type: "Bundled", bundled: { autogenerate: { enabled: true } } },
  }),
  permission("staff", [service("desk"), "Allow"]),
  toPolicy("MeshTimeout", "slow", { idleTimeout: "1s" }, "safe"),
  httpRoute("route", "safe", [
    prefixRule("/", {
      filters: [{ type: "RequestHeaderModifier", requestHeaderModifier: { set: [{ name: "a", value: "b" }] } }],
    }),
  ]),
  patch("connectTimeout: 1s"),
];

/** Copies of the value, each with the key in place of one text or one field's name. */
function* mistypings(value: unknown, key: string): Generator {
  if (typeof value === "string") yield key;
  else if (Array.isArray(value))
    for (const [at, item] of value.entries()) for (const wrong of mistypings(item, key)) yield value.with(at, wrong);
  else if (typeof value === "object" && value !== null) {
    yield { ...value, [key]: "x" };
    for (const [field, item] of Object.entries(value))
      for (const wrong of mistypings(item, key)) yield { ...value, [field]: wrong };
  }
}

test.for([KEY, btoa(KEY), bodyOf(KEY).replaceAll("\n", "")].map((key, form) => ({ key, form })))(
  "no diagnostic, log or answer repeats a key, whichever field it is typed in (form $form)",
  async ({ key }) => {
    const logger = recordingLogger();
    const { plane, call } = await startApi({ logger });
    await plane.apply(RESOURCES);
    const paths = ["_diagnostics", "_services", "_proxies/default.desk/explain", "_proxies/default.desk/render"];
    const indented = key.replaceAll("\n", "\n  ");
    const patches = [`name: |\n  ${indented}\n oops: [`, `name: ${key}`, `connectTimeout: |\n  ${indented}`].map(patch);
    const leaking: string[] = [];
    for (const resource of RESOURCES) {
      for (const wrong of [...mistypings(resource, key), ...(resource.name === "patch" ? patches : [])]) {
        const { diagnostics } = await plane.apply([wrong]);
        const answers = diagnostics.some(({ severity }) => severity === "error")
          ? []
          : await Promise.all(paths.map(async (path) => (await call(`GET /${path}`)).raw));
        const shown = [JSON.stringify(diagnostics), JSON.stringify(logger.lines.splice(0)), ...answers];
        leaking.push(
          ...shown.flatMap((text) =>
            leaks(key, text)
              .slice(0, 1)
              .map((piece) => text.slice(0, text.toLowerCase().indexOf(piece.toLowerCase()) + 12).slice(-150)),
          ),
        );
      }
      await plane.apply([resource]);
    }
    expect(leaking).toEqual([]);
  },
);

test("a syntax error in the middle of a key in a patch quotes none of its lines", async () => {
  const key = pem(rsa, "pkcs8");
  const lines = key.split("\n").map((line, at) => (at === 12 ? ` ${line}: [` : `  ${line}`));
  const { plane } = await startApi();
  const { diagnostics } = await plane.apply([patch(`name: |\n${lines.join("\n")}`)]);
  expect([diagnostics.length, leaks(key, JSON.stringify(diagnostics))]).toEqual([1, []]);
});

test("a key in place of a Secret's name is an error that points to inlineString, and no command prints a key", async () => {
  const header = {
    type: "RequestHeaderModifier",
    requestHeaderModifier: { set: [{ name: "x-key", value: btoa(KEY) }] },
  };
  const { meshloom } = project({
    "wrong.json": mtlsMesh({ type: "provided", conf: { cert: { file: btoa(KEY) }, key: { secret: KEY } } }, "other"),
    "desk.json": caller("desk", { 1: "safe" }),
    "safe.json": endpoint("safe-1", "safe", "http", 80),
    "route.json": httpRoute("route", "safe", [prefixRule("/", { filters: [header] })]),
  });
  const lines = ["validate --json", "explain --proxy default.desk", "explain --proxy default.desk --json"];
  const results = await Promise.all(lines.map((line) => meshloom(`${line} -f .`)));
  expect([KEY, btoa(KEY)].flatMap((key) => leaks(key, JSON.stringify(results)))).toEqual([]);
  expect(results[0].stdout.match(/conf\.(cert\.file|key\.secret)|under inlineString/g)).toHaveLength(4);
  for (const { stdout } of results.slice(1)) expect(stdout).toContain("[key material]");
});
