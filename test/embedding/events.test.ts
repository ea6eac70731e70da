import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { partsOf } from "../../pkg/control-plane/control-plane.ts";
import type { ControlPlane, ControlPlaneEvents } from "../../pkg/control-plane/index.ts";
import { Listeners } from "../../pkg/control-plane/listeners.ts";
import { memoryStore } from "../../pkg/sources/stores/store.ts";
import { describeWithEnvoy, startEnvoy } from "../support/envoy.ts";
import { nextPort } from "../support/network.ts";
import { startPlane } from "../support/plane.ts";
import { project } from "../support/project.ts";
import { caller, endpoint, policy, toPolicy } from "../support/resources.ts";
import { until } from "../support/wait.ts";

const timeout = (connectionTimeout: string, name = "slow") => toPolicy("MeshTimeout", name, { connectionTimeout });

function heard<Name extends keyof ControlPlaneEvents>(plane: ControlPlane, event: Name) {
  const events: ControlPlaneEvents[Name][] = [];
  plane.on(event, (each) => events.push(each));
  return events;
}

test("each revision is told once, with what it changed, before its apply resolves", async () => {
  const { plane } = await startPlane();
  const events = heard(plane, "revision");
  const ref = (name: string, change: string) => ({ type: "MeshTimeout", mesh: "default", name, change });
  await plane.apply([timeout("1s", "b"), timeout("1s", "a")], { owner: "sync" });
  await plane.apply([timeout("1s", "b")], { owner: "sync" });
  await plane.apply([timeout("2s", "b"), { type: "Mesh", name: "other" }], { owner: "sync", prune: true });
  expect(events).toStrictEqual([
    { revision: 1, changed: [ref("a", "added"), ref("b", "added")] },
    {
      revision: 2,
      changed: [{ type: "Mesh", name: "other", change: "added" }, ref("a", "removed"), ref("b", "changed")],
    },
  ]);
  await plane.apply(Array.from({ length: 300 }, (_, index) => timeout("1s", `many-${index}`)));
  expect([events.length, events[2].revision, events[2].changed.length]).toEqual([3, 3, 300]);
});

test("an invalid guard goes by its own name, and the control plane's records by none", async () => {
  const { plane } = await startPlane();
  const events = heard(plane, "revision");
  await plane.apply([policy("MeshTrafficPermission", "a.b", { rules: 1 })]);
  await plane.apply([policy("MeshTrafficPermission", "a.b", { rules: [{ default: { deny: [] } }] })]);
  const mtls = { enabledBackend: "ca", backends: [{ name: "ca", type: "builtin" }] };
  await plane.apply([{ type: "Mesh", name: "default", mtls }]);
  expect(events.map(({ changed }) => changed.map(({ change, type, name }) => `${change} ${type} ${name}`))).toEqual([
    ["added MeshTrafficPermission a.b"],
    ["changed MeshTrafficPermission a.b"],
    ["added Mesh default"],
    [],
  ]);
});

test("a listener that throws, rejects, hangs or edits its event harms nobody else", async () => {
  const { plane, apply, logs } = await startPlane();
  plane.on("revision", () => JSON.parse("{"));
  plane.on("revision", () => Promise.reject(new Error("later")));
  plane.on("revision", () => new Promise(() => {}));
  plane.on("revision", ({ changed }) => (changed as unknown[]).pop());
  const events = heard(plane, "revision");
  await apply(timeout("1s"));
  await apply(timeout("2s"));
  expect(events.map(({ changed }) => changed.length)).toEqual([1, 1]);
  expect(logs.filter(({ message, event }) => message === "a listener failed" && event === "revision")).toHaveLength(6);
});

test("a listener may apply and may stop, and a mistyped event is refused", async () => {
  const { plane } = await startPlane();
  const answer = vi.fn(() => (stop(), plane.apply([timeout("1s", "answer")])));
  const stop = plane.on("revision", answer);
  const events = heard(plane, "revision");
  await Promise.all([plane.apply([timeout("1s", "a")]), plane.apply([timeout("1s", "b")])]);
  expect([answer.mock.calls.length, ...events.map(({ changed }) => changed[0].name)]).toEqual([1, "a", "b", "answer"]);
  expect(() => plane.on("revisions" as never, () => {})).toThrow("write one of revision, proxy, diagnostics");
  expect(() => plane.on("proxy", undefined as never)).toThrow("give a function");
});

test("diagnostics are told as they come and go, from files and from the store, and only then", async () => {
  const { dir, write } = project({ "slow.json": timeout("1s") });
  const store = { ...memoryStore(), outage: undefined as string | undefined };
  const { plane } = await startPlane([], { files: [join(dir, "slow.json")], store });
  await plane.apply([timeout("soon", "early")]);
  const events = heard(plane, "diagnostics");
  const steps: (() => unknown)[] = [
    () => {},
    () => write("slow.json", timeout("soon")),
    () => plane.apply([timeout("1s", "fine")]).then(() => plane.apply([timeout("1s", "early")])),
    () => (store.outage = "the database is away"),
  ];
  for (const [index, step] of steps.entries()) {
    await step();
    await until(() => events.length > index);
    expect(events[index].diagnostics).toEqual(plane.diagnostics());
  }
  const about = (list: (typeof events)[0]["added"]) =>
    list.map(({ resource, code }) => resource?.split("/")[2] ?? code);
  expect(events.map(({ added, resolved }) => [about(added), about(resolved)])).toEqual([
    [["early"], []],
    [["slow"], []],
    [[], ["early"]],
    [["store-failed"], []],
  ]);
  const late = heard(plane, "diagnostics");
  await until(() => late.length > 0);
  expect([late[0].added, events.length]).toEqual([plane.diagnostics(), 4]);
});

test("nothing is worked out while nobody listens", async () => {
  const make = vi.fn();
  new Listeners(() => {}).emit(make);
  expect(make).not.toHaveBeenCalled();

  const { plane, apply } = await startPlane();
  const checks = vi.spyOn(partsOf(plane)!.engine.store, "diagnostics");
  const stop = plane.on("diagnostics", () => {});
  await until(() => checks.mock.calls.length === 1);
  stop();
  for (const value of ["1s", "2s", "3s"]) await apply(timeout(value));
  expect(checks).toHaveBeenCalledTimes(1);
});

describeWithEnvoy("a real proxy", () => {
  test.for(["delta", "sotw"] as const)("is told of as it connects, rejects, recovers and leaves (%s)", async (mode) => {
    const mesh = [endpoint("orders-1", "orders", "http", nextPort()), caller("web", { [nextPort()]: "orders" })];
    const { plane, xds, remove } = await startPlane(mesh);
    const [events, faults] = [heard(plane, "proxy"), heard(plane, "diagnostics")];
    const envoy = await startEnvoy({ id: "default.web", xds, mode });
    await until(() => plane.proxies()[0].state === "synced");
    expect(plane.proxies()).toMatchObject([{ id: "default.web", mode, client: "envoy", resources: { stale: 0 } }]);

    const cluster = { operation: "Patch", match: { origin: "outbound" }, value: "lbPolicy: CLUSTER_PROVIDED" };
    await plane.apply([policy("MeshProxyPatch", "bad", { default: { appendModifications: [{ cluster }] } })]);
    await until(() => faults.at(-1)!.added.some(({ code }) => code === "nack"));
    expect(plane.proxies()).toMatchObject([{ state: "rejected", rejections: events[1].rejections }]);
    expect(events[1].rejections[0].sources).toContain("MeshProxyPatch/default/bad");

    await remove({ type: "MeshProxyPatch", name: "bad" });
    await until(() => faults.at(-1)!.diagnostics.length === 0);
    await envoy.stop();
    await until(() => plane.proxies().length === 0);
    expect(events.map(({ change }) => change)).toEqual(["connected", "rejected", "recovered", "disconnected"]);
    expect(await plane.metrics()).toContain('meshloom_xds_nacks_total{type="clusters"} 1\n');
  });
});
