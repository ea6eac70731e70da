import { describe, expect, onTestFinished, test } from "vitest";
import { createControlPlane, StaleWriteError } from "../../pkg/control-plane/index.ts";
import { memoryStore } from "../../pkg/sources/stores/store.ts";
import { startApi } from "../support/api.ts";
import { folderWith } from "../support/folder.ts";
import { workload } from "../support/meshes.ts";
import { endpoint, policy } from "../support/resources.ts";
import { ALLOW_ALL, mtlsMesh } from "../support/tls.ts";

const app = (name, protocol = "http") => endpoint(name, name, protocol, 80);
const apps = (...names) => names.map((name) => app(name));
const broken = (name) => ({ ...app(name), networking: { address: 7 } });
const deny = (name, action = "Deny") =>
  policy("MeshTrafficPermission", name, { from: [{ targetRef: { kind: "Mesh" }, default: { action } }] });
const SYNC = { owner: "sync", prune: true };

const served = (plane) =>
  plane
    .mesh()
    .services()
    .map(({ name, protocol }) => (protocol === "http" ? name : `${name}:${protocol}`));
const codes = ({ diagnostics }) => diagnostics.map(({ code }) => code).toSorted();
const isOpen = async (plane) => (await plane.render("default.a")).listeners.length > 0;

async function start(options = {}) {
  const plane = await createControlPlane(options);
  onTestFinished(() => plane.close());
  return plane;
}

/** Records that several stores share. A batch is written one record at a time, and a store hears of others' writes only when it writes. */
function sharedRecords({ backwards = false } = {}) {
  const log = [];
  function connect({ diesAfter = Infinity } = {}) {
    let [listener, seen] = [undefined, 0];
    const catchUp = () => {
      while (seen < log.length) listener([log[seen++]]);
    };
    return {
      catchUp,
      async open(given) {
        listener = given;
        seen = log.length;
        listener([...new Map(log.map((each) => [each.key, each])).values()].filter(({ value }) => value !== undefined));
      },
      async write(changes, { basedOn } = {}) {
        const isStale = basedOn !== undefined && log.slice(seen).some(({ key }) => key.startsWith(basedOn));
        catchUp();
        if (isStale) throw new StaleWriteError();
        for (const change of backwards ? changes.toReversed() : changes) {
          if (diesAfter-- <= 0) throw new Error("killed");
          log.push(JSON.parse(JSON.stringify(change)));
          catchUp();
        }
      },
      create: async () => expect.unreachable(),
      async close() {},
    };
  }
  return { log, connect };
}

test("prune deletes the owner's other resources in the same revision, and nobody else's", async () => {
  const { dir } = folderWith({ "mesh.json": JSON.stringify(app("file")) });
  const { plane, call } = await startApi({ files: [dir] });
  await call("POST /_apply", { body: app("http") });
  await plane.apply(apps("code"));
  await plane.apply(apps("other"), { owner: "other" });
  const first = await plane.apply([...apps("a", "b"), { ...app("far"), mesh: "far" }], SYNC);
  expect(await plane.apply(apps("b", "c"), SYNC)).toEqual({ revision: first.revision + 1, diagnostics: [] });
  expect(served(plane)).toEqual(["b", "c", "code", "file", "http", "other"]);
  expect(served({ mesh: () => plane.mesh("far") })).toEqual([]);
  expect((await plane.apply(apps("b", "c"), SYNC)).revision).toBe(first.revision + 1);
  await plane.apply([], SYNC);
  expect(served(plane)).toEqual(["code", "file", "http", "other"]);
});

test.for([
  ["an invalid resource", [broken("b")], "invalid"],
  ["one with no name", [{ type: "Dataplane" }], "invalid"],
  ["a hole in the list", [undefined], "invalid"],
  [
    "a mistyped apiVersion",
    [{ apiVersion: "kuma.oi/v1alpha1", kind: "Dataplane", metadata: { name: "b" } }],
    "invalid",
  ],
  ["a mistyped kind", [{ ...app("b"), type: "Dataplan" }], "unknown-kind"],
  ["one given twice", [app("b", "tcp"), app("b", "grpc")], "duplicate"],
  ["one that is not plain data", [{ ...app("b", "tcp"), labels: new Map() }], "invalid"],
  ["another owner's resource", apps("other"), "not-owner"],
])("with %s, nothing is deleted, the rest is applied, and a restart changes neither", async ([, bad, code]) => {
  const { dir: state } = folderWith();
  const plane = await start({ state });
  await plane.apply(apps("other"), { owner: "other" });
  await plane.apply(apps("a", "b"), SYNC);
  expect(codes(await plane.apply(apps("c").concat(bad), SYNC))).toEqual(expect.arrayContaining([code, "not-deleted"]));
  expect(served(plane)).toEqual(["a", "b", "c", "other"]);
  const diagnostics = plane.diagnostics();
  await plane.close();
  const restarted = await start({ state });
  expect([served(restarted), restarted.diagnostics()]).toEqual([["a", "b", "c", "other"], diagnostics]);
  expect(codes(await restarted.apply(apps("c"), SYNC))).toEqual([]);
  expect([served(restarted), restarted.diagnostics()]).toEqual([["c", "other"], []]);
});

test("an invalid guard with no last good version stays closed after a restart", async () => {
  const store = memoryStore();
  const plane = await start({ store });
  await plane.apply([mtlsMesh(), ALLOW_ALL, workload("a", "a", "http", [])], SYNC);
  expect(await isOpen(plane)).toBe(true);
  await plane.apply([mtlsMesh(), ALLOW_ALL, workload("a", "a", "http", []), deny("new", "Denny")], SYNC);
  expect([await isOpen(plane), await isOpen(await start({ store }))]).toEqual([false, false]);
});

test("nobody else replaces an owner's resource, and only the program deletes it by name", async () => {
  const { plane, call } = await startApi();
  await plane.apply(apps("a", "b"), SYNC);
  await plane.apply(apps("code"));
  expect(codes(await plane.apply([app("a", "tcp")]))).toEqual(["not-owner"]);
  expect(codes(await plane.apply([app("code", "tcp")], { owner: "sync" }))).toEqual(["not-owner"]);
  const rival = await plane.apply([app("a", "tcp")], { owner: "rival", delete: [app("b")] });
  expect(rival.diagnostics.map(({ message }) => message)).toEqual(
    Array(2).fill(expect.stringContaining('owner "sync"')),
  );
  expect((await call("POST /_apply", { body: app("a", "tcp") })).status).toBe(409);
  expect((await call("DELETE /meshes/default/dataplanes/a")).status).toBe(409);
  expect(served(plane)).toEqual(["a", "b", "code"]);

  const { revision } = plane;
  expect(await plane.apply(apps("new"), { delete: apps("a", "code") })).toEqual({
    revision: revision + 1,
    diagnostics: [],
  });
  expect(served(plane)).toEqual(["b", "new"]);
});

test("without an owner, adding and deleting is one revision too, and an error deletes nothing", async () => {
  const plane = await start();
  await plane.apply(apps("a", "b"));
  expect(await plane.apply(apps("c"), { delete: apps("a") })).toEqual({ revision: 2, diagnostics: [] });
  expect(codes(await plane.apply([broken("d")], { delete: apps("b") }))).toContain("not-deleted");
  expect(codes(await plane.apply(apps("b"), { delete: apps("b") }))).toEqual(["duplicate", "not-deleted"]);
  expect(served(plane)).toEqual(["b", "c"]);
});

test.for([
  [{ prune: true }, "prune needs an owner"],
  [{ owner: "" }, "is not a name"],
  [{ owner: "sync", prune: "false" }, "write true or false"],
  [{ delete: ["a"] }, "name each resource to delete"],
])("the options %j are refused, and nothing is applied", async ([options, message]) => {
  const plane = await start();
  await expect(plane.apply(apps("a"), options)).rejects.toThrow(message);
  expect(plane.revision).toBe(0);
});

test("only a list can prune", async () => {
  const plane = await start();
  await plane.apply(apps("a"), SYNC);
  for (const answer of [undefined, null, { items: undefined }])
    await expect(plane.apply(answer, SYNC)).rejects.toThrow("prune needs a list");
  expect(served(plane)).toEqual(["a"]);
});

test("calls take effect in order, whether or not they are stored, and closing waits for them", async () => {
  const { dir: state } = folderWith();
  const plane = await start({ state });
  const calls = [
    plane.apply(apps("a", "b"), SYNC),
    plane.delete(apps("a")),
    plane.apply(apps("a")),
    plane.apply(apps("c"), SYNC),
  ];
  await plane.close();
  expect((await Promise.all(calls)).map(({ revision }) => revision)).toEqual([1, 2, 3, 4]);
  expect([served(plane), served(await start({ state }))]).toEqual([["a", "c"], ["c"]]);
});

describe("in a store whose batches are not atomic", () => {
  const [BEFORE, AFTER] = [apps("a", "b", "c"), [app("b", "tcp"), ...apps("c", "d", "e")]];

  test.for([false, true])(
    "a crash after any record leaves the old set or the new one (backwards: %s)",
    async (backwards) => {
      const outcomes = [];
      for (let diesAfter = 0; diesAfter <= 6; diesAfter++) {
        const { connect, log } = sharedRecords({ backwards });
        await (await start({ store: connect() })).apply(BEFORE, SYNC);
        const dying = await start({ store: connect({ diesAfter }) });
        const answer = await dying.apply(AFTER, SYNC).then(() => "stored", String);
        const restarted = await start({ store: connect() });
        outcomes.push(`${answer}: ${served(restarted).join()}`);
        // The next write, whoever makes it, finishes the batch.
        await restarted.apply(apps("z"), { owner: "other" });
        expect(served(await start({ store: connect() }))).toEqual(served(restarted));
        expect(log.at(-1)?.value === undefined || diesAfter % 6 === 0).toBe(true);
      }
      expect(outcomes).toEqual(["Error: killed: a,b,c", ...Array(6).fill("stored: b:tcp,c,d,e")]);
    },
  );

  test("a replica takes the batch as one revision", async () => {
    const { connect } = sharedRecords();
    const store = connect();
    const [writer, reader] = [await start({ store: connect() }), await start({ store })];
    await writer.apply(BEFORE, SYNC);
    await writer.apply(AFTER, SYNC);
    store.catchUp();
    expect([reader.revision, served(reader)]).toEqual([2, served(writer)]);
  });

  test("a replica that is behind prunes what it had not heard of, and takes nobody's resource", async () => {
    const { connect } = sharedRecords();
    const [one, two, three] = [
      await start({ store: connect() }),
      await start({ store: connect() }),
      await start({ store: connect() }),
    ];
    await one.apply(apps("a", "b"), SYNC);
    expect(codes(await three.apply([app("a", "tcp")], { owner: "rival" }))).toEqual(["not-owner"]);
    await two.apply([], SYNC);
    expect(served(await start({ store: connect() }))).toEqual([]);
    // To this one, nothing seems to need writing.
    await one.apply(apps("a", "b"), SYNC);
    expect(served(await start({ store: connect() }))).toEqual(["a", "b"]);
  });
});
