// Virtual IPs, when the hashes of services' names collide.
import { expect, onTestFinished, test, vi } from "vitest";
import { createControlPlane, createMeshContextBuilder } from "../../pkg/control-plane/index.ts";
import { memoryStore, StaleWriteError } from "../../pkg/sources/stores/store.ts";
import { folderWith } from "../support/folder.ts";
import { endpoint, policy, workload } from "../support/resources.ts";

/** These all hash to one block, and are in order. */
const [A, B, C, D, E] = ["app-136941", "app-141791", "app-289433", "app-305116", "app-448407"];
const at = (place: number) => `240.227.81.${148 + place}`;
const app = (name: string) => endpoint(name, name, "http", 8080);
const WEB = { type: "Dataplane", name: "web", networking: { address: "10.0.0.1", transparentProxying: {} } };

async function start(options: object, ...resources: object[]) {
  const plane = await createControlPlane(options);
  onTestFinished(() => plane.close());
  await plane.apply(resources);
  return { plane, addresses: (...names: string[]) => names.map((name) => plane.mesh().addresses(name)[0]) };
}

function useFakeClock() {
  vi.useFakeTimers({ toFake: ["Date", "setTimeout", "clearTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
}

/** Stores with the same records, each of which hears of the others' writes only when its own is refused or on `sync`. */
function sharedStores() {
  const [log, writes, syncs] = [[], [], []];
  function store() {
    let [listener, seen] = [undefined, 0];
    const sync = () => listener(log.slice(seen, (seen = log.length)));
    syncs.push(sync);
    async function write(changes) {
      const isStale = seen < log.length;
      if (!isStale) {
        log.push(...structuredClone(changes));
        writes.push(changes);
      }
      sync();
      if (isStale) throw new StaleWriteError();
    }
    return { ...memoryStore(), write, open: async (given) => void ((listener = given), sync()) };
  }
  return { store, writes, sync: () => syncs.forEach((each) => each()) };
}

test("an address does not move when a collision comes or goes, nor pass to a newcomer for a day", async () => {
  useFakeClock();
  const { plane, addresses } = await start({}, WEB, app(B));
  const revisions = [];
  plane.on("revision", ({ changed }) => revisions.push(...changed.map(({ type }) => type)));
  await plane.apply([app(A)]);
  expect(addresses(A, B)).toEqual([at(1), at(0)]);
  await plane.apply([app(C)], { delete: [app(B)] });
  expect(addresses(A, C)).toEqual([at(1), at(2)]);
  const { listeners } = await plane.render("default.web");
  expect(listeners.map(({ name }) => name)).toEqual(
    expect.arrayContaining([`outbound:${at(1)}:80`, `outbound:${at(2)}:80`]),
  );
  await plane.apply([app(B)]);
  expect(addresses(B)).toEqual([at(0)]);
  await plane.delete([app(B)]);
  vi.setSystemTime(Date.now() + 23 * 3600_000);
  await plane.apply([app(D), app(E)]);
  expect(addresses(D, E)).toEqual([at(3), undefined]);
  expect(JSON.stringify(await plane.explain("default.web"))).toContain("no-address");
  await plane.delete([app(E)]);
  vi.setSystemTime(Date.now() + 2 * 3600_000);
  await plane.apply([app(E)]);
  expect(addresses(A, C, D, E)).toEqual([at(1), at(2), at(3), at(0)]);
  expect(new Set(revisions)).toEqual(new Set(["Dataplane"]));
});

test("addresses, and those that were released, outlast a restart during which the services change", async () => {
  const state = folderWith().dir;
  const first = await start({ state }, WEB, app(C));
  await first.plane.apply([app(D)]);
  await first.plane.close();
  const { addresses } = await start({ state }, WEB, app(A), app(D));
  expect(addresses(A, D)).toEqual([at(2), at(1)]);
});

test("replicas that saw colliding services come in different orders agree, and then stop writing", async () => {
  useFakeClock();
  const { store, writes, sync } = sharedStores();
  const [one, two] = [await start({ store: store() }, WEB, app(B)), await start({ store: store() }, WEB, app(A))];
  await Promise.all([one.plane.apply([app(A)]), two.plane.apply([app(B), app("only-here")])]);
  for (let round = 0; round < 5; round++) await vi.advanceTimersByTimeAsync(1000).then(sync);
  const late = await start({ store: store() }, WEB, app(A), app(B));
  for (const { addresses } of [one, two, late]) expect(addresses(A, B)).toEqual([at(1), at(0)]);
  for (let round = 0; round < 5; round++) await vi.advanceTimersByTimeAsync(1000).then(sync);
  expect(writes).toHaveLength(2);
});

test("many services are one write, an endpoint is none, and a mesh with no transparent proxy stores nothing", async () => {
  useFakeClock();
  const { store, writes } = sharedStores();
  const { plane } = await start({ store: store() }, app("first"));
  await vi.advanceTimersByTimeAsync(5000);
  expect(writes).toHaveLength(0);
  await plane.apply([WEB]);
  for (let index = 0; index < 100; index++) await plane.apply([workload(`w-${index}`, `w-${index}`, { port: 80 })]);
  expect(plane.revision).toBe(102);
  await vi.advanceTimersByTimeAsync(5000);
  await plane.apply([workload("second", "w-1", { port: 80 })]);
  await vi.advanceTimersByTimeAsync(5000);
  expect(writes).toHaveLength(1);
  expect(JSON.stringify(writes)).toContain("Tag/first");
});

test("with no record, a block goes by name, and a generated service comes last", () => {
  const builder = createMeshContextBuilder();
  builder.apply([app(B), app(A), workload("w", C, { port: 80 }), policy("MeshService", D, { ports: [{ port: 80 }] })]);
  const addresses = [A, B, C, D].flatMap((name) => builder.mesh().addresses(name));
  expect(addresses).toEqual([at(0), at(1), "241.227.81.149", "241.227.81.148"]);
});
