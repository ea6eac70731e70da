import { existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { createControlPlane } from "../../pkg/control-plane/index.ts";
import { adsClient } from "../support/ads-client.ts";
import { folderWith } from "../support/folder.ts";
import { balancedService, loadBalancer } from "../support/kubernetes.ts";
import { startPlane } from "../support/plane.ts";
import { until } from "../support/wait.ts";

const POOL = loadBalancer(["10.9.0.0/29"]);
const web = (name: string, spec = {}, ports = ["80/TCP"]) => balancedService(name, ports, spec);
const ref = (name: string) => ({ type: "Service", name: `${name}.apps` });

async function started(resources: unknown[], options = {}) {
  const plane = await createControlPlane(options);
  onTestFinished(() => plane.close());
  const addresses = async () =>
    Object.fromEntries(
      (await plane.render("default.internal")).listeners.map(({ name, address }) => [
        /lb_(\w+)/.exec(name!)![1],
        address?.socketAddress?.address,
      ]),
    );
  return { plane, addresses, ...(await plane.apply(resources)) };
}

test("an address stays through edits, restarts and other Services coming and going", async () => {
  const { path } = folderWith();
  const names = ["a", "b", "c", "d", "e", "f"];
  const first = await started([POOL], { state: path("state") });
  expect(existsSync(path("state"))).toBe(false);
  for (const name of names.toReversed()) await first.plane.apply([web(name)]);
  const given = await first.addresses();
  expect(Object.values(given).toSorted()).toEqual(names.map((_, index) => `10.9.0.${index + 1}`));

  expect((await first.plane.apply([web("late")])).diagnostics).toMatchObject([
    { code: "no-address", field: "spec.type" },
  ]);
  await first.plane.apply([web("a", { sessionAffinity: "ClientIP" }, ["53/UDP"]), loadBalancer(["10.9.0.0/29"])]);
  await first.plane.delete([ref("f")]);
  const { f, ...kept } = given;
  expect(await first.addresses()).toEqual({ ...kept, late: f });
  await first.plane.close();

  // In another order, one at a time, and with another pool.
  const second = await started([loadBalancer(["10.8.0.0/24"])], { state: path("state") });
  for (const name of ["late", ...names.slice(0, -1)]) await second.plane.apply([web(name)]);
  expect(await second.addresses()).toEqual({ ...kept, late: f });
});

test("loadBalancerIP is honoured, never stolen, and shared only on different ports", async () => {
  const asking = (name: string, port: string) => web(name, { loadBalancerIP: "10.9.0.1" }, [port]);
  const { plane, addresses } = await started([
    loadBalancer(["10.9.0.1-10.9.0.2"]),
    web("a"),
    asking("tcp", "53/TCP"),
    asking("udp", "53/UDP"),
  ]);
  expect(await addresses()).toEqual({ a: "10.9.0.2", tcp: "10.9.0.1", udp: "10.9.0.1" });
  const { diagnostics } = await plane.apply([
    asking("clash", "53/TCP"),
    web("thief", { loadBalancerIP: "10.9.0.2" }, ["81/TCP"]),
  ]);
  expect(diagnostics.map(({ code, field }) => [code, field])).toEqual(
    Array(2).fill(["address-conflict", "spec.loadBalancerIP"]),
  );
  await plane.apply([web("a", { loadBalancerIP: "10.7.0.1" })]);
  expect(await addresses()).toEqual({ a: "10.7.0.1", tcp: "10.9.0.1", udp: "10.9.0.1", thief: "10.9.0.2" });
});

const at = (name: string, last: number) => web(name, { loadBalancerIP: `10.9.0.${last}` });

test("Services swap addresses, in one change or several, ahead of one that was waiting", async () => {
  const { plane, addresses } = await started([POOL, at("b", 1), at("c", 2), at("d", 3)]);
  expect((await plane.apply([at("b", 2), at("c", 3), at("d", 1)])).diagnostics).toEqual([]);
  expect(await addresses()).toEqual({ b: "10.9.0.2", c: "10.9.0.3", d: "10.9.0.1" });

  await plane.apply([at("a", 3), at("b", 3)]);
  expect(await addresses()).toEqual({ b: "10.9.0.2", c: "10.9.0.3", d: "10.9.0.1" });
  expect((await plane.apply([at("c", 2)])).diagnostics).toEqual([]);
  expect(await addresses()).toEqual({ b: "10.9.0.3", c: "10.9.0.2", d: "10.9.0.1" });
});

test("a chain of Services stays put until its last can move", async () => {
  const { plane, addresses } = await started([POOL, at("a", 1), at("b", 2), at("c", 3), at("d", 4)]);
  const before = await addresses();
  const { diagnostics } = await plane.apply([at("a", 2), at("b", 3), at("c", 4)]);
  expect([diagnostics.map(({ code }) => code), await addresses()]).toEqual([Array(3).fill("address-conflict"), before]);
  await plane.apply([at("d", 5)]);
  expect(await addresses()).toEqual({ a: "10.9.0.2", b: "10.9.0.3", c: "10.9.0.4", d: "10.9.0.5" });
});

test("a load balancer serves only Services of its class and type", async () => {
  const services = [web("plain"), web("classy", { loadBalancerClass: "example" }), web("inner", { type: "ClusterIP" })];
  const { plane, addresses } = await started([POOL, ...services]);
  expect(Object.keys(await addresses())).toEqual(["plain"]);
  await plane.apply([loadBalancer(["10.9.0.0/29"], { loadBalancerClass: "example" })]);
  expect(Object.keys(await addresses())).toEqual(["classy"]);
});

test("a sticky backend is remembered across a restart", async () => {
  const { dir: state } = folderWith();
  await (await started([POOL, web("a")], { state })).plane.close();
  const { plane } = await started([POOL, web("a")], { state, backendProtocol: "sticky" });
  expect(plane.mesh().backendProtocol("a.apps")).toBe("TCP");
  await plane.apply([web("a", {}, ["80/TCP", "80/UDP"])]);
  await plane.apply([web("a")]);
  expect(plane.mesh().backendProtocol("a.apps")).toBe("L3");
});

test("records are private and versioned, and a newer or damaged one is refused", async () => {
  const { dir: state, path } = folderWith();
  await (await started([POOL, web("a")], { state })).plane.close();
  const [file] = readdirSync(path("records")).map((name) => path(`records/${name}`));
  const record = JSON.parse(readFileSync(file, "utf8"));
  expect([record, statSync(file).mode & 0o777]).toEqual([
    { format: 1, key: "Allocation/default/a.apps", value: { addresses: [expect.any(String)], backend: "TCP" } },
    0o600,
  ]);
  writeFileSync(file, JSON.stringify({ ...record, format: 2 }));
  await expect(createControlPlane({ state })).rejects.toThrow("has format 2");
  writeFileSync(file, "{");
  await expect(createControlPlane({ state })).rejects.toThrow(`${file} is not a Meshloom record`);
});

test("an address that cannot be recorded is not served until it can be", async () => {
  const { path, write } = folderWith();
  const { plane, addresses } = await started([POOL], { state: path("state") });
  write("state", "a file in the way");
  expect((await plane.apply([web("a")])).diagnostics).toMatchObject([{ severity: "error", code: "store-failed" }]);
  expect(await addresses()).toEqual({});
  rmSync(path("state"));
  await until(async () => "a" in (await addresses()) && plane.diagnostics().length === 0);
});

test("an edit to labels or status sends nothing, and a proxy without the UDP extension gets only TCP", async () => {
  const dns = web("dns", {}, ["53/TCP", "53/UDP"]);
  const { xds, apply, plane } = await startPlane([POOL, dns]);
  const client = adsClient({ xds, mode: "delta", node: "default.internal" });
  await client.follow();
  expect([...client.held.listeners.keys()]).toEqual(["lb_dns.apps_tcp_53"]);
  expect(plane.diagnostics()).toMatchObject([
    { code: "missing-feature", message: expect.stringContaining("udp_proxy") },
  ]);
  const replies = client.replies.length;
  await apply({
    ...dns,
    metadata: { ...dns.metadata, labels: { team: "x" } },
    status: { loadBalancer: { ingress: [{ ip: "10.9.0.6" }] } },
  });
  expect(client.replies).toHaveLength(replies);
});
