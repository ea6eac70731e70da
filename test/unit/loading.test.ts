import * as files from "node:fs/promises";
import { renameSync, rmSync } from "node:fs";
import { expect, onTestFinished, test, vi } from "vitest";
import { createControlPlane } from "../../pkg/control-plane/index.ts";
import { definePolicy, z } from "../../pkg/policy/index.ts";
import { folderStore } from "../../pkg/sources/stores/folder.ts";
import { folderWith } from "../support/folder.ts";
import { startPlane } from "../support/plane.ts";
import { endpoint, toPolicy } from "../support/resources.ts";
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
