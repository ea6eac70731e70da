import * as grpc from "@grpc/grpc-js";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { codecFor } from "../../pkg/envoy/codec.ts";
import { createXdsServer, EnvoyConfigError, NackError, type XdsResources } from "../../pkg/xds/index.ts";
import { adsClient } from "../support/ads-client.ts";
import { MODES } from "../support/envoy.ts";
import { HOST } from "../support/network.ts";
import { until } from "../support/wait.ts";
import { assignment, cluster, namesHeld, NODE, services, startXds, tcpListener } from "./support.ts";

describe.for(MODES)("meshloom/xds (%s)", (mode) => {
  test("a node waits until its group is published, and keeps what it has when that is withdrawn", async () => {
    const { connect, server, logs, publish, acknowledged } = await startXds(mode);
    const client = connect();
    const following = client.follow();
    await until(() => logs.some(({ message, group }) => message.includes("nothing is published") && group === NODE));
    publish(services({ a: 1 }));
    await following;
    server.unpublish(NODE);
    await acknowledged(publish(services({ a: 2 })));
    expect(client.replies.map(({ type }) => type).toSorted()).toEqual([
      "clusters",
      "endpoints",
      "endpoints",
      "listeners",
    ]);
  });

  test("a group's nodes share its resources, and hear nothing of other groups", async () => {
    const { connect, server, acknowledged } = await startXds(mode, undefined, { group: (node) => node.cluster ?? "" });
    server.publish("edge", services({ a: 1 }));
    server.publish("core", services({ b: 1 }));
    const nodes = ["edge", "edge", "core"].map((group, index) => ({ id: `n${index}`, cluster: group }));
    const clients = await Promise.all(nodes.map((node) => connect({ node }).follow()));
    await acknowledged(server.publish("edge", services({ a: 1, c: 1 })));
    expect(clients.map((client) => namesHeld(client).clusters)).toEqual([["a", "c"], ["a", "c"], ["b"]]);
    expect(clients[2]!.replies).toHaveLength(3);
  });

  test("a resource is encoded once, however many groups, nodes and revisions have it", async () => {
    const { connect, server, acknowledged } = await startXds(mode);
    const encode = vi.spyOn(codecFor(), "encode");
    onTestFinished(() => encode.mockRestore());
    const encodes = () => encode.mock.calls.filter(([name]) => !name.endsWith(".Node")).length;
    const ids = Array.from({ length: 20 }, (_, index) => `n${index}`);
    for (const id of ids) server.publish(id, services({ a: 1, b: 1 }));
    await Promise.all(ids.map((node) => connect({ node }).follow()));
    expect(encodes()).toBe(4);
    await Promise.all(ids.map((id) => acknowledged(server.publish(id, services({ a: 1, b: 2 })))));
    expect(encodes()).toBe(5);
  });

  test("X31 versions follow the content, whatever the server, the order of resources or the order of keys", async () => {
    const versions = async (...clusters: object[]) => {
      const [first] = (await (await startXds(mode, { clusters })).connect().follow()).replies;
      return [first!.version, first!.versions];
    };
    const tagged = (filterMetadata: object) => ({ name: "b", metadata: { filterMetadata } });
    const one = await versions({ name: "a", connectTimeout: "1s" }, tagged({ x: { p: 1, q: 2 }, y: {} }));
    expect(await versions(tagged({ y: {}, x: { q: 2, p: 1 } }), { connectTimeout: "1s", name: "a" })).toEqual(one);
    expect(await versions({ name: "a", connectTimeout: "2s" }, tagged({ x: { p: 1, q: 2 }, y: {} }))).not.toEqual(one);
  });

  test("events tell of each stream and answer, and a listener that throws harms nothing", async () => {
    const { connect, server, logs, publish } = await startXds(mode, services({ a: 1 }));
    const seen: string[] = [];
    server.on("ack", () => expect.unreachable());
    server.on("nack", async () => expect.unreachable());
    for (const event of ["connect", "ack", "nack", "disconnect"] as const)
      server.on(event, ({ node }) => seen.push(`${event} ${node.id}`));
    server.on("connect", () => seen.push("removed"))();

    const client = connect();
    client.subscribe("clusters");
    await client.accept();
    publish({ clusters: [cluster("a", 2)] });
    client.nack(await client.next(), "refused");
    client.call.end();
    await until(() => seen.length >= 4);
    expect(seen).toEqual(["connect node", "ack node", "nack node", "disconnect node"]);
    expect(logs.filter(({ message }) => message.includes("listener threw"))).toHaveLength(2);
  });

  test("acknowledged rejects with the node's words until the fault is corrected, or on abort or close", async () => {
    const { connect, server, publish, acknowledged } = await startXds(mode, {});
    const client = connect();
    client.subscribe("clusters");
    await client.accept();
    const rejected = acknowledged(publish(services({ a: 1 }))).catch((error: unknown) => error);
    client.nack(await client.next(), "refused");
    expect(await rejected).toBeInstanceOf(NackError);
    expect(await rejected).toMatchObject({ code: "nack", proxy: NODE, type: "clusters", resources: ["a"] });
    await expect(acknowledged(publish(services({ a: 1 })))).rejects.toThrow("node rejected clusters: refused");

    const revision = publish({ clusters: [cluster("a", 2)] });
    const controller = new AbortController();
    const aborted = server.acknowledged(revision, { signal: controller.signal });
    controller.abort(new Error("enough"));
    await expect(aborted).rejects.toThrow("enough");
    await expect(server.acknowledged(revision, { signal: controller.signal })).rejects.toThrow("enough");
    await Promise.all([acknowledged(revision), client.accept()]);

    await expect(server.acknowledged(revision + 1)).rejects.toThrow(RangeError);
    const pending = acknowledged(publish({ clusters: [] }));
    await Promise.all([expect(pending).rejects.toThrow("closed"), server.close()]);
  });

  test("it serves on a host's gRPC server, and leaves that running when it closes", async () => {
    const host = new grpc.Server();
    onTestFinished(() => host.forceShutdown());
    const server = createXdsServer();
    server.attach(host);
    server.publish(NODE, services({ a: 1 }));
    const port = await new Promise((resolve) =>
      host.bindAsync(`${HOST}:0`, grpc.ServerCredentials.createInsecure(), (_, bound) => resolve(bound)),
    );
    const connect = () => adsClient({ xds: `${HOST}:${String(port)}`, mode, node: NODE });
    const client = await connect().follow();
    expect(namesHeld(client).endpoints).toEqual(["a"]);
    await server.close();
    const shuttingDown = { code: grpc.status.UNAVAILABLE, details: "the server is shutting down" };
    for (const each of [client, connect()]) expect(await each.ended).toMatchObject(shuttingDown);
  });

  test("a group function that throws ends that stream alone", async () => {
    const group = ({ id }: { id?: string }) => (id === NODE ? id : expect.unreachable());
    const { connect, logs } = await startXds(mode, {}, { group });
    const stranger = connect({ node: "stranger" });
    stranger.subscribe("clusters");
    expect((await stranger.ended).code).toBe(grpc.status.INTERNAL);
    expect(logs.splice(0)).toMatchObject([{ level: "error", proxy: "stranger" }]);
    await connect().follow();
  });
});

test.for<[unknown, string]>([
  [{ clusters: [cluster("a"), { name: "b", connectTimeOut: "1s" }] }, "clusters[1].connectTimeOut"],
  [{ clusters: [{ name: "a", connectTimeout: "0s" }] }, "clusters[0].connectTimeout"],
  [{ endpoints: [assignment("a"), assignment("a")] }, "endpoints[1].name"],
  [{ routes: [{}] }, "routes[0].name"],
  [{ routes: [null] }, "routes[0]"],
  [{ listeners: ["l"] }, "listeners[0]"],
  [{ clusters: cluster("a") }, "clusters"],
  [{ cluster: [] }, "cluster"],
  [{ listeners: [tcpListener("a", 80, "x"), tcpListener("b", 80, "x")] }, "listeners[1].address"],
])("publishing %j is refused at %s, and changes nothing", async ([resources, field]) => {
  const { server, connect } = await startXds("delta", services({ kept: 1 }));
  const publish = () => server.publish(NODE, resources as XdsResources);
  expect(publish).toThrow(EnvoyConfigError);
  expect(publish).toThrow(expect.objectContaining({ field }));
  expect(namesHeld(await connect().follow()).clusters).toEqual(["kept"]);
});

test("bad limits and addresses are refused, as is use after closing", async () => {
  expect(() => createXdsServer({ limits: { maxNames: 0 } })).toThrow("limits.maxNames must be a whole number");
  for (const name of ["maxName", "toString"])
    expect(() => createXdsServer({ limits: { [name]: 1 } })).toThrow(`limits.${name} is not a limit`);
  const { server, xds } = await startXds("delta");
  await expect(server.listen("5678")).rejects.toThrow("write HOST:PORT");
  await expect(server.listen(xds)).rejects.toThrow(`cannot listen on ${xds}`);
  const racing = server.listen(`${HOST}:0`);
  await Promise.all([server.close(), expect(racing).rejects.toThrow("closed")]);
  await expect(server.listen(xds)).rejects.toThrow("closed");
});
