import { status } from "@grpc/grpc-js";
import { describe, expect, test } from "vitest";
import { MODES } from "../support/envoy.ts";
import { until } from "../support/wait.ts";
import {
  assignment,
  cluster,
  httpListener,
  namesHeld,
  NODE,
  route,
  secret,
  services,
  startXds,
  tcpListener,
} from "./support.ts";

const routes = (to: string, ...names: string[]) => names.map((name) => route(name, to));

describe.for(MODES)("acknowledgements (%s)", (mode) => {
  const delta = mode === "delta";

  test("X1 an ACK is not answered, and no nonce is used twice", async () => {
    const { connect, publish, apply, expectSilence } = await startXds(mode, {
      ...services({ a: 1 }),
      listeners: [httpListener("l", 80, "r")],
      routes: [route("r", "a")],
    });
    const client = connect();
    client.subscribe("clusters");
    const first = await client.accept();
    await expectSilence(client);
    await apply({});
    await expectSilence(client);
    publish({ clusters: [cluster("a", 2)] });
    expect((await client.accept()).version).not.toBe(first.version);
    publish({ clusters: [cluster("a")] });
    expect((await client.accept()).version).toBe(first.version);
    expect(new Set(client.replies.map(({ nonce }) => nonce)).size).toBe(client.replies.length);

    const follower = await connect().follow();
    expect(namesHeld(follower)).toMatchObject({ clusters: ["a"], endpoints: ["a"], listeners: ["l"], routes: ["r"] });
    expect(follower.replies).toHaveLength(4);
  });

  test.for(["no good", ""])("X2 a NACK is known by its error_detail alone: %j", async (message) => {
    const { connect, nacks, acks } = await startXds(mode, services({ a: 1 }));
    const client = connect();
    client.subscribe("clusters");
    const reply = await client.next();
    client.nack(reply, message, { versionInfo: reply.version });
    await until(() => nacks.length > 0);
    expect(nacks).toEqual([{ node: { id: NODE }, type: "clusters", nonce: reply.nonce, message, resources: ["a"] }]);
    expect(acks).toEqual([]);
  });

  test("X2 a NACK that is repeated with new names counts once, and the names apply", async () => {
    const { connect, nacks } = await startXds(mode, { routes: routes("x", "a", "b") });
    const client = connect();
    client.subscribe("routes", ["a"]);
    const reply = await client.next();
    client.nack(reply, "no good");
    client.subscribe("routes", ["b"], { responseNonce: reply.nonce, errorDetail: { message: "no good" } });
    expect((await client.next()).names).toEqual(["b"]);
    expect(nacks).toHaveLength(1);
  });

  test("X3 rejected content is not repeated, other types flow, and the correction goes at once", async () => {
    const { connect, publish, expectSilence } = await startXds(mode, services({ a: 1 }));
    const client = connect();
    client.subscribe("clusters");
    client.nack(await client.next(), "no good");
    publish({});
    await expectSilence(client);
    publish({ clusters: [cluster("a", 2)] });
    expect((await client.next()).resources.a.connectTimeout).toBe("2s");
  });

  test("X3 a listener on a busy port is tried again, at growing intervals", async () => {
    const { connect, nacks, acknowledged } = await startXds(mode, { listeners: [tcpListener("l", 80, "x")] });
    const client = connect();
    client.subscribe("listeners");
    const busy = "Error adding/updating listener(s) l: cannot bind '127.0.0.1:80': Address already in use\n";
    client.nack(await client.next(), busy);
    client.nack(await client.next(), busy);
    const refusedAt = performance.now();
    expect((await client.accept()).names).toEqual(["l"]);
    // A lower bound, which a busy machine cannot break.
    expect(performance.now() - refusedAt).toBeGreaterThan(1900);
    expect(nacks).toHaveLength(2);
    await acknowledged(1);
  });

  test.for(["Error adding/updating cluster(s) bad: no good", "refused"])(
    "X4 rolling back a rejected batch undoes its good parts: %s",
    async (message) => {
      const before = { clusters: [cluster("good"), cluster("bad")] };
      const { connect, publish, nacks, acknowledged } = await startXds(mode, before);
      const client = connect();
      client.subscribe("clusters");
      await client.accept();
      publish({ clusters: [cluster("good", 2), cluster("bad", 2), cluster("added")] });
      client.nack(await client.next(), message);
      await until(() => nacks.length > 0);
      if (message.startsWith("Error"))
        expect((await client.accept()).resources.bad?.connectTimeout).toBe(delta ? undefined : "1s");

      const revision = publish(before);
      const reply = await client.accept();
      expect(reply).toMatchObject({ names: ["bad", "good"], removed: delta ? ["added"] : [] });
      expect(reply.resources.good.connectTimeout).toBe("1s");
      await acknowledged(revision);
    },
  );

  test("X4 a resource that a NACK only seems to name goes again when the real fault is corrected", async () => {
    const { connect, publish, acknowledged } = await startXds(mode, { routes: routes("x", "good", "bad") });
    const client = connect();
    client.subscribe("routes", ["good", "bad"]);
    client.nack(await client.next(), "no good");
    const alone = await client.next();
    expect(alone.names).toEqual(["bad"]);
    client.nack(alone, "no good");
    const revision = publish({ routes: [route("good", "x"), route("bad", "y")] });
    expect((await client.accept()).names).toEqual(["bad", "good"]);
    await acknowledged(revision);
  });

  test("X7 a nonce from an earlier stream, or none after dropping every name, is a fresh request", async () => {
    const { connect } = await startXds(mode, { routes: routes("x", "a") });
    const earlier = connect();
    earlier.subscribe("routes", ["a"]);
    const { nonce, version } = await earlier.accept();
    earlier.close();

    const client = connect();
    client.subscribe("routes", ["a"], { responseNonce: nonce, versionInfo: version });
    expect((await client.next()).names).toEqual(["a"]);
    client.unsubscribe("routes", ["a"]);
    client.subscribe("routes", ["a"], { responseNonce: "" });
    expect((await client.next()).names).toEqual(["a"]);
  });

  test("X8 the first request's node serves all types, and must be there and stay the same", async () => {
    const { connect } = await startXds(mode, services({ a: 1 }));
    const client = connect();
    client.subscribe("clusters");
    await client.accept();
    client.subscribe("endpoints", ["a"], { node: { id: NODE } });
    expect(await client.accept()).toMatchObject({ type: "endpoints", names: ["a"] });
    client.request("clusters", { node: { id: "other" } });
    expect(await client.ended).toMatchObject({ code: status.INVALID_ARGUMENT, details: /node id changed/ });

    for (const node of [undefined, { cluster: "no id" }]) {
      const nameless = connect({ node });
      nameless.subscribe("clusters");
      expect((await nameless.ended).code).toBe(status.INVALID_ARGUMENT);
    }
  });

  test("X9 an unknown type is passed over in silence, and an empty one or junk is refused", async () => {
    const { connect, expectSilence } = await startXds(mode, {}, { limits: { maxNames: 2 } });
    const client = connect();
    const names = ["a", "b", "c"];
    for (let index = 0; index < 100; index++)
      client.send({ typeUrl: `example.com/Type${index}`, resourceNames: names, resourceNamesSubscribe: names });
    await expectSilence(client);
    client.send({ responseNonce: "x" });
    expect((await client.ended).code).toBe(status.INVALID_ARGUMENT);

    const garbled = connect();
    garbled.call.write(Buffer.from([0x12, 0x7f, 1]));
    expect((await garbled.ended).code).toBe(status.INVALID_ARGUMENT);

    const greedy = connect();
    greedy.subscribe("routes", names);
    expect((await greedy.ended).code).toBe(status.RESOURCE_EXHAUSTED);
  });
});

describe.for(MODES)("subscriptions (%s)", (mode) => {
  const delta = mode === "delta";

  test.for([[[]], [["*"]]])("X10 %j is a wildcard, answered even when there is nothing", async ([names]) => {
    const { connect, publish } = await startXds(mode, {});
    const client = connect();
    for (const type of ["clusters", "listeners"] as const) {
      client.subscribe(type, names);
      expect(await client.accept()).toMatchObject({ type, names: [] });
    }
    publish({ clusters: [cluster("a")] });
    expect((await client.accept()).names).toEqual(["a"]);
    publish({ listeners: [tcpListener("l", 80, "a")] });
    expect((await client.accept()).names).toEqual(["l"]);
  });

  test("X11 a name beside the wildcard is sent once, and alone when the wildcard goes", async () => {
    const { connect, publish, expectSilence } = await startXds(mode, services({ a: 1, b: 1 }));
    const client = connect();
    client.subscribe("clusters", ["*"]);
    await client.accept();
    client.subscribe("clusters", ["a"]);
    expect((await client.accept()).names).toEqual(delta ? ["a"] : ["a", "b"]);
    publish({ clusters: [cluster("a", 2), cluster("b", 2)] });
    expect((await client.accept()).names).toEqual(["a", "b"]);
    client.unsubscribe("clusters", ["*"]);
    await expectSilence(client);
    publish({ clusters: [cluster("a", 3), cluster("b", 3)] });
    expect((await client.accept()).names).toEqual(["a"]);
  });

  test("X12 dropping every name means nothing, and no ACK is awaited", async () => {
    const { connect, publish, apply, expectSilence } = await startXds(mode, {
      ...services({ a: 1, b: 1 }),
      routes: routes("x", "r"),
      secrets: [secret("s")],
    });
    const client = connect();
    for (const type of ["routes", "endpoints", "secrets"] as const) client.subscribe(type);
    client.subscribe("clusters", ["a"]);
    expect(await client.next()).toMatchObject({ type: "clusters", names: ["a"] });
    client.unsubscribe("clusters", ["a"]);
    await expectSilence(client);
    await apply({ clusters: [cluster("a", 2), cluster("b", 2)] });
    publish({ routes: routes("y", "r") });
    await expectSilence(client);
  });

  test("X13 a name that is added, or added again, is sent although it has not changed", async () => {
    const { connect } = await startXds(mode, { routes: routes("x", "a", "b") });
    const client = connect();
    client.subscribe("routes", ["a"]);
    await client.accept();
    client.subscribe("routes", ["b"]);
    expect((await client.accept()).names).toEqual(["b"]);
    client.unsubscribe("routes", ["a"]);
    client.subscribe("routes", ["a"]);
    expect((await client.accept()).names).toEqual(["a"]);
  });

  test("X17 what exists is sent now, and what does not once it is created", async () => {
    const { connect, publish } = await startXds(mode, { routes: routes("x", "a", "b") });
    const client = connect();
    client.subscribe("routes", ["a", "later"]);
    expect(await client.accept()).toMatchObject({ names: ["a"], removed: delta ? ["later"] : [] });
    publish({ routes: routes("x", "a", "b", "later") });
    expect(await client.accept()).toMatchObject({ names: ["later"], removed: [] });
  });
});

describe("state of the world only", () => {
  test("X5 requests with a stale nonce are not answered, but their names count", async () => {
    const { connect, publish, expectSilence } = await startXds("sotw", { routes: routes("x", "a", "b") });
    const client = connect();
    client.subscribe("routes", ["a", "b"]);
    await client.accept();
    publish({ routes: [route("a", "x"), route("b", "y")] });
    const latest = await client.next();
    client.unsubscribe("routes", ["a"]);
    client.subscribe("routes", ["a"]);
    await expectSilence(client);
    client.ack(latest);
    expect(await client.next()).toMatchObject({ type: "routes", names: ["a"] });
  });

  test("X16 listeners and clusters go whole, and of the other types only what changed", async () => {
    const names = Array.from({ length: 100 }, (_, index) => `n${index}`);
    const all = (edit: number) => {
      const value = (index: number) => (index === 7 ? edit : 1);
      return {
        clusters: names.map((name, index) => ({ name, connectTimeout: `${value(index)}s` as const })),
        listeners: names.map((name, index) => tcpListener(name, 1000 + index, `x${value(index)}`)),
        endpoints: names.map((name, index) => assignment(name, value(index))),
        routes: names.map((name, index) => route(name, `x${value(index)}`)),
        secrets: names.map((name, index) => secret(name, `x${value(index)}`)),
      };
    };
    const { connect, publish } = await startXds("sotw", all(1));
    const client = connect();
    for (const type of ["clusters", "listeners", "endpoints", "routes", "secrets"] as const) {
      const whole = type === "clusters" || type === "listeners";
      client.subscribe(type, whole ? [] : names);
      expect((await client.accept()).names).toHaveLength(100);
      publish({ [type]: all(2)[type] });
      expect(await client.accept()).toMatchObject({ type, names: whole ? names.toSorted() : ["n7"] });
    }
  });
});

describe("delta only", () => {
  test("X6 a change of names applies with a stale nonce, with none, and inside a NACK", async () => {
    const { connect } = await startXds("delta", { routes: routes("x", "a", "b", "c", "d") });
    const client = connect();
    client.subscribe("routes", ["a"]);
    const first = await client.accept();
    client.subscribe("routes", ["b"]);
    expect((await client.next()).names).toEqual(["b"]);
    client.subscribe("routes", ["c"], { responseNonce: first.nonce });
    const third = await client.next();
    expect(third.names).toEqual(["c"]);
    client.nack(third, "no good", { resourceNamesSubscribe: ["d"] });
    expect((await client.next()).names).toEqual(["d"]);
  });

  test("X14 a name that is held is sent again, and dropping one never held does nothing", async () => {
    const { connect, expectSilence } = await startXds("delta", { routes: routes("x", "a", "b") });
    const client = connect();
    client.subscribe("routes", ["a"]);
    await client.accept();
    client.subscribe("routes", ["a"]);
    expect((await client.accept()).names).toEqual(["a"]);
    client.unsubscribe("routes", ["b", "never"]);
    await expectSilence(client);
  });

  test("X15 dropping a name under the wildcard gets the resource again, or its removal", async () => {
    const { connect } = await startXds("delta", services({ a: 1 }));
    const client = connect();
    client.subscribe("clusters", ["*", "a", "gone"]);
    await client.accept();
    client.unsubscribe("clusters", ["a"]);
    expect(await client.accept()).toMatchObject({ names: ["a"], removed: [] });
    client.unsubscribe("clusters", ["gone"]);
    expect(await client.accept()).toMatchObject({ names: [], removed: ["gone"] });
  });

  test("X19 changes between pushes are reported once, by their net effect", async () => {
    const { connect, publish, expectSilence } = await startXds("delta", services({ gone: 1, same: 1, edited: 1 }));
    const client = connect();
    client.subscribe("clusters");
    const first = await client.next();
    publish({ clusters: [cluster("fleeting")] });
    publish({ clusters: [cluster("same"), cluster("edited", 2)] });
    client.ack(first);
    expect(await client.accept()).toMatchObject({ names: ["edited"], removed: ["gone"] });
    await expectSilence(client);
  });

  test.for(["the same", "another"])("X20 a reconnect to %s replica gets only the difference", async (replica) => {
    const first = await startXds("delta", services({ equal: 1, outdated: 1, deleted: 1 }));
    const earlier = first.connect();
    earlier.subscribe("clusters");
    const { versions } = await earlier.accept();
    await first.acknowledged(1);
    earlier.close();

    const { connect, publish } = replica === "another" ? await startXds("delta") : first;
    publish({ clusters: [cluster("outdated", 2), cluster("equal")] });
    const client = connect();
    client.subscribe("clusters", [], { initialResourceVersions: versions });
    expect(await client.accept()).toMatchObject({ names: ["outdated"], removed: ["deleted"] });
  });
});
