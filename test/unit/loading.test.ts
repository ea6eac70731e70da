import * as files from "node:fs/promises";
import { renameSync, rmSync } from "node:fs";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { expect, onTestFinished, test, vi } from "vitest";
import { createControlPlane } from "../../pkg/control-plane/index.ts";
import { partsOf } from "../../pkg/control-plane/control-plane.ts";
import { fileDocuments } from "../../pkg/model/yaml.ts";
import { definePolicy, z } from "../../pkg/policy/index.ts";
import { folderStore } from "../../pkg/sources/stores/folder.ts";
import { memoryStore } from "../../pkg/sources/stores/store.ts";
import { folderWith } from "../support/folder.ts";
import { balancedService, loadBalancer } from "../support/kubernetes.ts";
import { startPlane } from "../support/plane.ts";
import { caller, endpoint, toPolicy } from "../support/resources.ts";
import { opened } from "../support/store-contract.ts";
import { until } from "../support/wait.ts";

const mount = vi.hoisted(() => ({ givesEvents: true }));

vi.mock("node:fs", async (original) => {
  const fs = await original<typeof import("node:fs")>();
  const watch = (path: string, options: object, listener: () => void) =>
    fs.watch(path, options, mount.givesEvents ? listener : () => {});
  return { ...fs, watch };
});
vi.mock("node:fs/promises", async (original) => {
  const fs = await original<typeof files>();
  return { ...fs, stat: vi.fn(fs.stat), lstat: vi.fn(fs.lstat), readFile: vi.fn(fs.readFile) };
});

const stall = (index: number, protocol = "http") => endpoint(`stall-${index}`, `stall-${index}`, protocol, 80);
const times = <T>(count: number, make: (index: number) => T) => Array.from({ length: count }, (_, at) => make(at));

test("one changed file among many is the only one that is looked at", async () => {
  const { dir, path, write } = folderWith(
    Object.fromEntries(times(200, (index) => [`${index % 2}/${index}.json`, JSON.stringify(stall(index))])),
  );
  // With the clock stopped there is no poll, and the test moves it on only far enough to gather events.
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  const plane = await createControlPlane({ files: [dir] });
  onTestFinished(() => plane.close());
  async function touchedBy(change: () => void, service: string): Promise<string[]> {
    vi.clearAllMocks();
    change();
    await until(() => {
      vi.advanceTimersByTime(5);
      return plane.mesh().protocol(service) === "grpc";
    });
    const calls = [files.stat, files.lstat, files.readFile].flatMap((call) => vi.mocked(call).mock.calls);
    return [...new Set(calls.map(([file]) => String(file)))].toSorted();
  }
  const save = (name: string, index: number) => write(name, JSON.stringify(stall(index, "grpc")));
  await touchedBy(() => save("0/0.json", 0), "stall-0");
  await touchedBy(() => save("0/2.json", 2), "stall-2");

  expect(await touchedBy(() => save("1/7.json", 7), "stall-7")).toEqual([path("1/7.json")]);
  expect(await touchedBy(() => save("1/new.json", 900), "stall-900")).toEqual([path("1/new.json")]);
  const byRename = () => {
    save("1/draft", 9);
    renameSync(path("1/draft"), path("1/9.json"));
  };
  expect(await touchedBy(byRename, "stall-9")).toEqual([path("1/9.json"), path("1/draft")]);
});

test("on a mount that gives no events, edits and revocations are still noticed", async () => {
  mount.givesEvents = false;
  onTestFinished(() => void (mount.givesEvents = true));
  const { path, write } = folderWith({ "mesh/a.json": JSON.stringify(stall(1)), "mesh/b.json": "[]" });
  const { plane } = await startPlane([], { files: [path("mesh")] });
  const [reader, writer] = [await opened(folderStore(path("state"))), await opened(folderStore(path("state")))];
  // The first change may be found by the look that follows the start, so only the second shows the poll.
  for (const protocol of ["tcp", "grpc"]) {
    write("mesh/a.json", JSON.stringify(stall(1, protocol)));
    rmSync(path("mesh/b.json"), { force: true });
    await writer.put("revoked", protocol);
    await until(() => plane.mesh().protocol("stall-1") === protocol && reader.records.get("revoked") === protocol);
  }
});

/** A kind that takes a millisecond of the test's clock to validate, and notes the turns of the event loop that it ran in. */
function slowKind() {
  vi.useFakeTimers({ toFake: ["performance"] });
  const perTurn: number[] = [];
  let isNewTurn = true;
  const conf = z.object({}).refine(() => {
    if (isNewTurn) setImmediate(() => (isNewTurn = true));
    perTurn.push(isNewTurn ? 1 : perTurn.pop()! + 1);
    isNewTurn = false;
    vi.advanceTimersByTime(1);
    return true;
  });
  onTestFinished(() => void vi.useRealTimers());
  const plugins = [definePolicy({ kind: "MeshSlow", conf, outbound: { cluster() {} } })];
  return { perTurn, plugins, policies: times(300, (index) => toPolicy("MeshSlow", `slow-${index}`, {})) };
}

test.for(["a file", "code"])("a large mesh from %s is validated a few at a time, as one revision", async (source) => {
  const { perTurn, plugins, policies } = slowKind();
  const { dir } = folderWith({ "all.json": JSON.stringify(source === "code" ? [] : policies) });
  const { plane } = await startPlane(source === "code" ? policies : [], { plugins, files: [dir] });
  expect(perTurn.reduce((sum, count) => sum + count)).toBeGreaterThanOrEqual(policies.length);
  expect(Math.max(...perTurn)).toBeLessThanOrEqual(10);
  expect(plane.revision).toBe(1);
});

test("an owner's large mesh is validated a few at a time, when it is applied and at the next start", async () => {
  const { perTurn, plugins, policies } = slowKind();
  const store = memoryStore();
  const first = await createControlPlane({ plugins, store });
  expect((await first.apply(policies, { owner: "sync" })).revision).toBe(1);
  await first.close();
  const { plane } = await startPlane([], { plugins, store });
  expect([plane.revision, plane.resources("MeshSlow").length]).toEqual([1, policies.length]);
  expect(perTurn.reduce((sum, count) => sum + count)).toBeGreaterThanOrEqual(2 * policies.length);
  expect(Math.max(...perTurn)).toBeLessThanOrEqual(10);
});

const stored = (document, owner = "other") => ({
  key: `resources/${document.type}/default/${document.name}`,
  value: { document, owner, creationTime: "", modificationTime: "" },
});

test("what follows a large change in the store waits for it, and nothing is planned without it", async () => {
  const { plugins, policies } = slowKind();
  const store = memoryStore();
  const { plane } = await startPlane([loadBalancer(["10.9.0.1"])], { plugins, store });
  const withHeld = [balancedService("holder", ["80/TCP"]), balancedService("asker", ["80/TCP"])];
  // As another replica would write them.
  void store.write([
    ...[...policies, stall(1), stall(2)].map((each) => stored(each)),
    { key: "Allocation/default/holder.apps", value: { addresses: ["10.9.0.1"], backend: "TCP" } },
  ]);
  void store.write([stored(stall(1, "grpc"))]);
  const [, rival] = await Promise.all([plane.apply(withHeld), plane.apply([stall(2, "tcp")], { owner: "sync" })]);
  expect(rival.diagnostics).toMatchObject([{ code: "not-owner" }]);
  expect([1, 2].map((index) => plane.mesh().protocol(`stall-${index}`))).toEqual(["grpc", "http"]);
  expect(plane.diagnostics()).toMatchObject([{ code: "no-address", resource: "Service/default/asker.apps" }]);
});

test("a large mesh's documents share their equal outbounds, but not with one that is invalid", async () => {
  const callers: any[] = times(300, (index) => caller(`web-${index}`, { 9000: "orders" }));
  callers[0].networking.outbound[0].address = () => {};
  const { plane } = await startPlane();
  const { diagnostics } = await plane.apply(callers);
  expect(diagnostics.filter(({ severity }) => severity === "error")).toMatchObject([
    { resource: "Dataplane/default/web-0" },
  ]);
  const { catalog } = partsOf(plane)!.engine.store;
  const outbounds = times(
    300,
    (index) => (catalog.definition(`Dataplane/default/web-${index}`)!.document.value as any).networking.outbound[0],
  );
  expect(new Set(outbounds).size).toBe(2);
});

test("a resource that is kept does not keep the text of its file, and still knows its lines", () => {
  setFlagsFromString("--expose-gc");
  const heapUsed = () => (runInNewContext("gc()"), process.memoryUsage().heapUsed);
  const bytes = Buffer.from(`# ${"x".repeat(1e6)}\ntype: Mesh\nname: a-name-of-some-length\n`);
  const before = heapUsed();
  const documents = times(20, () => fileDocuments(bytes, "mesh.yaml")[0]);
  expect(heapUsed() - before).toBeLessThan(5e6);
  expect(documents[0].line!(["name"])).toBe(3);
});

test("a Service with too many ports is refused before they are compared with each other", async () => {
  const { plane } = await startPlane();
  const { diagnostics } = await plane.apply([
    balancedService(
      "wide",
      times(1001, () => "80/TCP"),
    ),
  ]);
  expect(diagnostics).toMatchObject([{ field: "spec.ports", message: expect.stringContaining("at most 1000") }]);
});

test("changes from code keep their order behind a large one, and a small one alone shows at once", async () => {
  const { plane } = await startPlane();
  const large = times(300, stall);
  const results = [
    plane.apply(large),
    plane.apply([stall(1, "grpc")]),
    plane.delete([stall(2)]),
    plane.apply(times(300, (index) => stall(index + 3, "tcp"))),
  ];
  large[0].name = "changed by the caller";
  expect((await Promise.all(results)).map(({ revision }) => revision)).toEqual([1, 2, 3, 4]);
  expect(times(4, (index) => plane.mesh().protocol(`stall-${index}`))).toEqual(["http", "grpc", "unknown", "tcp"]);

  void plane.apply([stall(1, "http2")]);
  expect(plane.mesh().protocol("stall-1")).toBe("http2");
});
