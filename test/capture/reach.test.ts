// Which services a transparent proxy is sent.
import { expect, test } from "vitest";
import { blockOf } from "../../pkg/context/tables/virtual-ips.ts";
import { addressNumber } from "../../pkg/model/addresses.ts";
import { rendered } from "../support/plane.ts";
import { endpoint, httpRoute, policy, prefixRule, service } from "../support/resources.ts";

const web = (fields: object) => ({
  type: "Dataplane",
  name: "web",
  networking: { address: "192.0.2.2", transparentProxying: { redirectPortOutbound: 15_001, ...fields } },
});
const meshService = (name: string, labels: object, ...ports: object[]) => ({
  ...policy("MeshService", name, { selector: { dataplaneTags: { app: name } }, ports }),
  labels,
});
const MESH = [
  endpoint("ledger-1", "ledger", "http", 8080),
  endpoint("canary-1", "canary", "http", 8080),
  meshService("orders", { team: "shop" }, { port: 80 }, { port: 81 }),
  meshService("carts", { team: "shop" }, { port: 80 }),
  policy("MeshExternalService", "mail", {
    match: { port: 25, protocol: "tcp" },
    endpoints: [{ address: "192.0.2.25", port: 25 }],
  }),
];
const refs = (...list: object[]) => ({ reachableBackends: { refs: list } });
const shortNames = (resources: { name?: string }[]) =>
  resources.flatMap(({ name = "" }) => (name.includes("passthrough") ? [] : name.replace(/^kri_.*___/, ""))).toSorted();

test.for<[string, object, string[]]>([
  ["no list", { reachableServices: [] }, ["canary", "carts_80", "ledger", "mail_25", "orders_80", "orders_81"]],
  ["an empty list of backends", refs(), []],
  ["a tag", { reachableServices: ["ledger"] }, ["ledger"]],
  ["one port", refs(service("orders", { port: 81 })), ["orders_81"]],
  [
    "labels, and a name that they cover",
    refs({ kind: "MeshService", labels: { team: "shop" } }, service("carts")),
    ["carts_80", "orders_80", "orders_81"],
  ],
  [
    "both lists",
    { reachableServices: ["ledger"], ...refs({ kind: "MeshExternalService", name: "mail" }) },
    ["ledger", "mail_25"],
  ],
  ["names of the other dialect", { reachableServices: ["carts"], ...refs(service("ledger")) }, ["carts_80", "ledger"]],
])("with %s, it has just those listeners and clusters", async ([, fields, expected]) => {
  const { clusters, listeners, diagnostics, plane } = await rendered([...MESH, web(fields)]);
  expect(diagnostics.filter(({ resource }) => resource?.startsWith("Dataplane"))).toEqual([]);
  expect(shortNames(clusters)).toEqual(expected);
  expect(shortNames(listeners)).toHaveLength(expected.length);
  expect((await plane.explain("default.web")).outbounds).toHaveLength(expected.length);
});

test("a route's backend need not be listed, and a reference that picks nothing is reported where it stands", async () => {
  const route = httpRoute("trial", "ledger", [prefixRule("/new", { backendRefs: [service("canary")] })]);
  const dataplane = web({ reachableServices: ["ledger", "legder"], ...refs(service("orders", { port: 82 })) });
  const { clusters, plane } = await rendered([...MESH, route, dataplane]);
  expect(shortNames(clusters)).toEqual(["canary", "ledger"]);
  const { diagnostics } = await plane.explain("default.web");
  expect(diagnostics.map(({ code, field }) => `${code} ${field}`).toSorted()).toEqual([
    "not-found networking.transparentProxying.reachableBackends.refs[0]",
    "not-found networking.transparentProxying.reachableServices[1]",
  ]);
});

test("two UDP ports that capture cannot tell apart are both left out and reported, and the services' others stay", async () => {
  // Their virtual IPs differ only where the rules put a port's top four bits.
  const seen = new Map<bigint, string>();
  const numberOf = (name: string) => addressNumber(blockOf(`MeshService/${name}`));
  let other = "udp-0";
  for (; !seen.has(numberOf(other) % 2n ** 22n); other = `udp-${seen.size}`)
    seen.set(numberOf(other) % 2n ** 22n, other);
  const one = seen.get(numberOf(other) % 2n ** 22n)!;
  const port = 53 + Number((numberOf(one) ^ numberOf(other)) >> 10n);
  expect(port).not.toBe(53);

  const udp = (number: number) => ({ port: number, appProtocol: "udp" });
  const mesh = await rendered([meshService(one, {}, udp(53), udp(54)), meshService(other, {}, udp(port)), web({})]);
  expect(shortNames(mesh.listeners)).toEqual([`${one}_54_udp`]);
  const { diagnostics } = await mesh.plane.explain("default.web");
  expect(diagnostics.filter(({ code }) => code === "no-address")).toHaveLength(2);
});

test("a MeshPassthrough on a proxy that is not captured is reported", async () => {
  const none = policy("MeshPassthrough", "none", { default: { passthroughMode: "None" } });
  const { plane } = await rendered([none, web({ redirectPortOutbound: 0 })]);
  const { diagnostics } = await plane.explain("default.web");
  expect(diagnostics).toMatchObject([{ code: "no-effect", resource: "MeshPassthrough/default/none" }]);
});
