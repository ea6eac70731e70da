// Replicas on one store, with a clock that the test turns. Their proxies are calls to `connect`, with no network.
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { offlineProxies } from "../../pkg/control-plane/proxies.ts";
import { envoyBootstrap } from "../../pkg/envoy/bootstrap.ts";
import { OPEN } from "../../pkg/xds/access/gate.ts";
import { instance } from "../support/registering.ts";
import { caller } from "../support/resources.ts";

beforeEach(
  () =>
    void vi.useFakeTimers({
      toFake: ["setTimeout", "clearTimeout", "setInterval", "clearInterval", "performance", "Date"],
    }),
);
afterEach(() => void vi.useRealTimers());

async function pass(seconds: number) {
  for (let left = seconds; left > 0; left -= 0.25) {
    await vi.advanceTimersByTimeAsync(250);
    for (let turn = 0; turn < 3; turn++) await new Promise(setImmediate);
  }
}

function cluster() {
  const records = new Map<string, unknown>();
  const written: string[] = [];
  const catchUps = new Set<() => void>();

  async function replica() {
    const known = new Map<string, unknown>();
    let listener: any;
    const catchUp = () => {
      if (store.outage) return;
      const keys = [...new Set([...known.keys(), ...records.keys()])].filter(
        (key) => known.get(key) !== records.get(key),
      );
      for (const key of keys) known.set(key, records.get(key));
      listener(keys.map((key) => ({ key, value: records.get(key) })));
    };
    const store = {
      outage: undefined as string | undefined,
      async open(given: any) {
        listener = given;
        catchUps.add(catchUp);
        catchUp();
      },
      async write(changes: any) {
        if (store.outage) throw new Error(store.outage);
        for (const { key, value } of changes) {
          written.push(key);
          if (value === undefined) records.delete(key);
          else records.set(key, JSON.parse(JSON.stringify(value)));
        }
        for (const each of catchUps) each();
      },
      create: async () => undefined,
      close: async () => void catchUps.delete(catchUp),
    };
    const engine = new Engine({ records: store });
    await engine.records.open();
    await Promise.all([engine.workloads.commit(), engine.apply([caller("web", { 80: "orders" })])]);
    engine.workloads.leases.start();
    const ready = (service = "orders") =>
      engine.store
        .mesh("default")
        .endpoints(service)
        .flatMap(({ ready: isReady, source }) => (isReady ? source.split("/")[2] : []))
        .toSorted();
    /** Every list of endpoints that callers would have been sent. */
    const history = [ready().join()];
    engine.onCommit = () => history.at(-1) === ready().join() || history.push(ready().join());
    return {
      engine,
      ready,
      history,
      /** Returns what closes the stream. */
      connect(name: string, service?: string) {
        const id = `default.${name}`;
        const dataplane = service === undefined ? undefined : instance(name, service, 1000 + name.charCodeAt(0), 80);
        const connection = { id, grant: OPEN, isUp: false, end() {} };
        const close = engine.workloads.connect(
          connection,
          envoyBootstrap({ id, xds: "127.0.0.1:1", dataplane, health: true }).node!,
          undefined,
        );
        engine.workloads.noteUp(connection);
        return close;
      },
      setOutage(outage: string | undefined) {
        store.outage = outage;
        catchUp();
      },
      crash() {
        store.outage = "it has crashed";
        engine.workloads.leases.stop();
      },
    };
  }
  return { replica, records, written };
}

test("a lease ends the delay after its last stream, on whichever replica that was, and leaves nothing stored", async () => {
  const { replica, records } = cluster();
  const [one, two] = [await replica(), await replica()];
  one.connect("web");
  two.connect("web");
  const first = one.connect("a", "orders");
  await pass(1);
  const second = two.connect("a", "orders");
  await pass(1);
  second();
  await pass(30);
  first();
  await pass(9.5);
  expect(offlineProxies(two.engine)).toEqual([{ id: "default.a", since: expect.any(String) }]);
  expect([one.history, two.history]).toEqual([
    ["", "a"],
    ["", "a"],
  ]);
  await pass(1.5);
  expect([one.ready(), two.ready()]).toEqual([[], []]);
  expect([...records.keys()].filter((key) => key.includes("default.a"))).toEqual([]);
});

test("proxies that stay connected, or move, cause no write of their registrations", async () => {
  const { replica, written } = cluster();
  const one = await replica();
  const close = one.connect("a", "orders");
  await pass(1);
  expect(written.filter((key) => key.startsWith("Registration"))).toHaveLength(1);
  written.length = 0;
  await pass(200);
  expect(written).toEqual([]);
  const two = await replica();
  close();
  two.connect("a", "orders");
  await pass(30);
  expect(written.filter((key) => !/^(Presence|RollCall)/.test(key))).toEqual([]);
  expect([one.history, two.history]).toEqual([["", "a"], ["a"]]);
});

test("a lost replica removes no proxy that moves, and one that was lost with it goes later", async () => {
  const { replica, records } = cluster();
  const [one, two] = [await replica(), await replica()];
  for (const name of ["a", "b", "c"]) one.connect(name, "orders");
  two.connect("web");
  await pass(1);
  one.crash();
  two.connect("a", "orders");
  await pass(15);
  two.connect("b", "orders");
  await pass(10);
  expect(two.history).toEqual(["", "a,b,c", "a,b"]);
  expect(records.size).toBe(2 + 3);
});

test("a replica that is lost with all its proxies is found by the roll call", async () => {
  const { replica } = cluster();
  const [one, two] = [await replica(), await replica()];
  one.connect("a", "orders");
  two.connect("b", "orders");
  await pass(200);
  expect(two.history).toEqual(["", "b", "a,b"]);
  one.crash();
  await pass(60 + 5 + 8 + 10 + 1);
  expect(two.history).toEqual(["", "b", "a,b", "b"]);
});

test("a replica that has only lost the database does not have its services emptied, and takes new instances", async () => {
  const { replica } = cluster();
  const [one, two] = [await replica(), await replica()];
  one.connect("a", "orders");
  two.connect("web");
  await pass(1);
  one.setOutage("away");
  one.connect("b", "orders");
  await pass(240);
  expect(one.ready()).toEqual(["a", "b"]);
  one.setOutage(undefined);
  await pass(60);
  expect(two.history).toEqual(["", "a", "a,b"]);
});

test("after a longer outage the others drop its proxies, and it writes them again", async () => {
  const { replica } = cluster();
  const [one, two] = [await replica(), await replica()];
  one.connect("a", "orders");
  two.connect("web");
  await pass(1);
  one.setOutage("away");
  await pass(400);
  one.setOutage(undefined);
  await pass(60);
  expect([one.history, two.history]).toEqual([
    ["", "a"],
    ["", "a", "", "a"],
  ]);
});

test("a proxy that moves while the database is away for all stays", async () => {
  const { replica } = cluster();
  const both = [await replica(), await replica()];
  const close = both[0]!.connect("a", "orders");
  for (const each of both) each.connect("b", "orders");
  await pass(1);
  for (const each of both) each.setOutage("away");
  close();
  both[1]!.connect("a", "orders");
  await pass(100);
  both[0]!.setOutage(undefined);
  await pass(4);
  both[1]!.setOutage(undefined);
  await pass(100);
  expect(both.map(({ history }) => history)).toEqual([
    ["", "a,b"],
    ["", "b", "a,b"],
  ]);
});

test("a control plane that loses every stream at once removes nothing until proxies are back", async () => {
  const one = await cluster().replica();
  const closes = [one.connect("web"), one.connect("a", "orders"), one.connect("b", "orders")];
  await pass(1);
  for (const close of closes) close();
  await pass(600);
  one.connect("web");
  await pass(15);
  one.connect("a", "orders");
  expect(one.history).toEqual(["", "a,b"]);
  await pass(5);
  expect(one.history).toEqual(["", "a,b", "a"]);
});

test("a replica that loses every stream keeps only what its services cannot do without", async () => {
  const { replica } = cluster();
  const [one, two] = [await replica(), await replica()];
  const closes = [one.connect("a", "orders"), one.connect("p", "payments")];
  two.connect("b", "orders");
  await pass(1);
  for (const close of closes) close();
  await pass(11);
  expect([two.ready(), two.ready("payments")]).toEqual([["b"], ["p"]]);
  await pass(300);
  expect(two.ready("payments")).toEqual([]);
});

test("a connection that times out does not empty its service, though one that is closed does", async () => {
  const one = await cluster().replica();
  const [, closed, silent] = [one.connect("web"), one.connect("p", "payments"), one.connect("a", "orders")];
  await pass(1);
  closed();
  await pass(3);
  one.engine.workloads.leases.noteSilence();
  silent();
  await pass(60);
  expect([one.ready(), one.ready("payments")]).toEqual([["a"], []]);
});

test("a successor gives proxies time to reconnect, and then removes the others", async () => {
  const { replica } = cluster();
  const one = await replica();
  for (const name of ["a", "b"]) one.connect(name, "orders");
  await pass(1);
  await one.engine.close();
  await pass(100);
  const two = await replica();
  await pass(2);
  two.connect("a", "orders");
  await pass(17);
  expect(two.history).toEqual(["a,b"]);
  await pass(2);
  expect(two.history).toEqual(["a,b", "a"]);
});
