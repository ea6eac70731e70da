// The order of responses, seen by a client that answers when the test says so. test/xds/envoy shows the same with traffic.
import { describe, expect, test } from "vitest";
import { MODES, type Mode } from "../support/envoy.ts";
import { until } from "../support/wait.ts";
import { assignment, cluster, httpListener, route, secret, services, startXds, tcpListener } from "./support.ts";

const through = (name: string) => ({ ...services({ [name]: 1 }), routes: [route("r", name)] });

/** A client that holds a listener `l`, its route `r`, and the cluster `old` with its endpoints. */
async function settled(mode: Mode, options = {}) {
  const xds = await startXds(mode, { ...through("old"), listeners: [httpListener("l", 80, "r")] }, options);
  const client = xds.connect();
  for (const [type, ...names] of [["clusters"], ["endpoints", "old"], ["listeners"], ["routes", "r"]] as const) {
    client.subscribe(type, names);
    await client.accept();
  }
  await xds.acknowledged(1);
  return { ...xds, client };
}

describe.for(MODES)("sequencing (%s)", (mode) => {
  const delta = mode === "delta";

  test("X21 a client that reconnects with the current versions is still sent its assignments", async () => {
    const { client: earlier } = await settled(mode);
    const { connect } = await startXds(mode, { ...through("old"), listeners: [httpListener("l", 80, "r")] });
    const client = connect();
    for (const { type, names, version, versions } of earlier.replies) {
      const wildcard = type === "clusters" || type === "listeners";
      client.subscribe(type, wildcard ? [] : names, { versionInfo: version, initialResourceVersions: versions });
    }
    for (let count = delta ? 3 : 4; count > 0; count--) await client.accept();
    expect(Object.fromEntries(client.replies.map(({ type, names }) => [type, names]))).toEqual(
      delta
        ? { clusters: [], endpoints: ["old"], listeners: [] }
        : { clusters: ["old"], endpoints: ["old"], listeners: ["l"], routes: ["r"] },
    );
  });

  test("X22 with no CDS request, the rest is served, and an unknown assignment is sent empty", async () => {
    const { connect } = await startXds(mode, { ...through("old"), listeners: [httpListener("l", 80, "r")] });
    const client = connect();
    client.subscribe("endpoints", ["gone"]);
    expect((await client.accept()).resources).toEqual({ gone: { clusterName: "gone" } });
    client.subscribe("listeners");
    expect((await client.accept()).names).toEqual(["l"]);
    client.subscribe("routes", ["r"]);
    expect((await client.accept()).names).toEqual(["r"]);
  });

  test("X23 a changed cluster is followed by its unchanged assignment", async () => {
    const { client, publish } = await settled(mode);
    publish({ clusters: [cluster("old", 2)] });
    expect((await client.next()).type).toBe("clusters");
    expect(await client.next()).toMatchObject({ type: "endpoints", names: ["old"] });
  });

  test("X25 endpoints and secrets do not wait for the CDS ACK", async () => {
    const { client, publish } = await settled(mode);
    publish({ ...services({ old: 1, new: 2 }), secrets: [secret("s")] });
    expect((await client.next()).type).toBe("clusters");
    client.subscribe("endpoints", ["new"]);
    client.subscribe("secrets", ["s"]);
    expect([(await client.next()).names, (await client.next()).names]).toEqual([["new"], ["s"]]);
  });

  test("X26 a CDS ACK that never comes is reported, and changes then go out without it", async () => {
    const { client, publish, logs } = await settled(mode, { limits: { ackTimeoutMs: 300 } });
    publish(services({ old: 1, stuck: 2 }));
    expect((await client.next()).type).toBe("clusters");
    publish({ ...services({ old: 1, other: 2 }), routes: [route("r", "other")] });
    expect((await client.next()).names).toContain("other");
    expect((await client.next()).type).toBe("routes");
    expect(logs).toContainEqual(expect.objectContaining({ level: "warn", type: "clusters", names: ["stuck"] }));
  });

  test.for(["routes", "listeners"] as const)(
    "X28 X29 %s move after the new cluster, and before the old goes",
    async (type) => {
      const { client, publish, expectSilence } = await settled(mode);
      const listeners = (to: string) => [httpListener("l", 80, "r"), tcpListener("t", 81, to)];
      const moved = (to: string) =>
        type === "routes" ? through(to) : { ...services({ [to]: 1 }), listeners: listeners(to) };
      if (type === "listeners") {
        publish({ listeners: listeners("old"), routes: [route("r", "static")] });
        for (const _ of ["listeners", "routes"]) await client.accept();
      }

      publish(moved("new"));
      const clusters = await client.next();
      expect(clusters).toMatchObject({ type: "clusters", names: delta ? ["new"] : ["new", "old"], removed: [] });
      client.subscribe("endpoints", ["new"]);
      expect(await client.accept()).toMatchObject({ type: "endpoints", names: ["new"] });
      await expectSilence(client);
      client.ack(clusters);
      const move = await client.next();
      expect(move.type).toBe(type);
      await expectSilence(client);
      client.ack(move);
      expect(await client.next()).toMatchObject({
        type: "clusters",
        names: delta ? [] : ["new"],
        removed: delta ? ["old"] : [],
      });
    },
  );

  test("X29 the old cluster stays if the move is rejected", async () => {
    const { client, publish, expectSilence, nacks } = await settled(mode);
    publish(through("new"));
    await client.accept();
    client.nack(await client.next(), "refused");
    await until(() => nacks.length > 0);
    await expectSilence(client);
    expect(nacks).toMatchObject([{ type: "routes" }]);
    expect([...client.held.clusters.keys()].toSorted()).toEqual(["new", "old"]);
  });

  test("X30 two more changes during a move are folded, and nothing is left behind", async () => {
    const { client, publish, expectSilence } = await settled(mode);
    publish(through("second"));
    const first = await client.next();
    publish(through("third"));
    publish(through("fourth"));
    client.ack(first);
    expect((await client.accept()).names).toEqual(delta ? ["fourth"] : ["fourth", "old"]);
    expect((await client.accept()).resources.r).toEqual(route("r", "fourth"));
    await client.accept();
    expect([...client.held.clusters.keys()]).toEqual(["fourth"]);
    expect((await client.accept()).resources.old).toEqual({ clusterName: "old" });
    await expectSilence(client);
  });

  test("a route that waits for a rejected cluster fails every revision that touched it, and no other", async () => {
    const { client, publish, acknowledged, apply } = await settled(mode);
    const first = publish(through("bad"));
    client.nack(await client.next(), "Error adding/updating cluster(s) bad: refused");
    await expect(acknowledged(first)).rejects.toThrow("bad: refused");
    await expect(apply({ routes: [{ ...route("r", "bad"), validateClusters: false }] })).rejects.toThrow(
      "bad: refused",
    );
    await apply({ endpoints: [assignment("bad", 2)] });
  });
});

test("X24 EDS, then CDS, then EDS again in what looks like an ACK: the last is answered once", async () => {
  const { connect, expectSilence } = await startXds("sotw", services({ a: 1 }));
  const client = connect();
  client.subscribe("endpoints", ["a"], { versionInfo: "earlier" });
  const first = await client.next();
  client.subscribe("clusters", [], { versionInfo: "earlier" });
  expect((await client.next()).type).toBe("clusters");
  client.ack(first);
  expect(await client.accept()).toMatchObject({ type: "endpoints", names: ["a"] });
  await expectSilence(client);
});
