import { readFileSync } from "node:fs";
import { status } from "@grpc/grpc-js";
import { describe, expect, test } from "vitest";
import { envoyBootstrap } from "../../pkg/xds/index.ts";
import { adsClient } from "../support/ads-client.ts";
import { MODES } from "../support/envoy.ts";
import { startPlane } from "../support/plane.ts";
import { caller, endpoint } from "../support/resources.ts";
import { until } from "../support/wait.ts";
import { startLink } from "./link.ts";
import { cluster, NODE, secret, services, startXds } from "./support.ts";

const bulky = (name: string, mark: number | string, bytes: number) => secret(name, `${mark}:`.padEnd(bytes, "x"));
const markOf = (json: any) => json.genericSecret.secret.inlineString.split(":")[0];
const count = (logs: Record<string, any>[], text: string) =>
  logs.filter(({ message }) => message.includes(text)).length;

describe.for(MODES)("streams (%s)", (mode) => {
  test("X37 a second stream with the same id outlives the first", async () => {
    const { connect, publish, logs, expectSilence } = await startXds(mode, services({ a: 1 }));
    const first = await connect().follow();
    const second = connect();
    second.subscribe("clusters");
    expect((await second.accept()).names).toEqual(["a"]);
    first.close();
    await until(() => count(logs, "disconnected") === 1);
    await expectSilence(second);
    publish({ clusters: [cluster("a", 2)] });
    expect((await second.accept()).resources.a.connectTimeout).toBe("2s");
  });

  test("X38 a client that reads nothing during 1,000 changes is owed only the newest, and holds up nobody", async () => {
    const { connect, publish } = await startXds(mode, { secrets: [bulky("s", 0, 2000)] });
    const [slow, prompt] = [connect(), connect()];
    for (const client of [slow, prompt]) client.subscribe("secrets", ["s"]);
    await Promise.all([slow.accept(), prompt.accept()]);
    slow.call.pause();
    for (let mark = 1; mark <= 1000; mark++) {
      publish({ secrets: [bulky("s", mark, 2000)] });
      if (mark % 50 > 0) await new Promise(setImmediate);
      else while (markOf((await prompt.accept()).resources.s) !== String(mark));
    }
    slow.call.resume();
    while (markOf((await slow.accept()).resources.s) !== "1000");
    // The first, the one in flight and the newest; and one more for each ACK timeout that a slow machine lets pass.
    expect(slow.replies.length).toBeLessThan(8);
  });

  test.for(["reading", "answering"])("X38 a client that stops %s for good is disconnected", async (what) => {
    const limits = { ackTimeoutMs: 50, stallTimeoutMs: 300 };
    const { connect, publish, logs, xds, acknowledged } = await startXds(mode, { secrets: [secret("s")] }, { limits });
    const link = await startLink(xds);
    const client = connect({ xds: link.xds });
    client.subscribe("secrets", ["s"]);
    await client.accept();
    if (what === "reading") link.freeze();
    await acknowledged(publish({ secrets: [bulky("s", 1, 2 ** 20)] }));
    expect([count(logs, "stopped reading"), count(logs, "proxy disconnected")]).toEqual([1, 1]);
  });

  test("X39 a request above 4 MiB is accepted, up to a limit that can be set", async () => {
    const names = Array.from({ length: 50 }, (_, index) => String(index).padEnd(100_000, "x"));
    const large = {
      resourceNames: ["*", ...names],
      initialResourceVersions: Object.fromEntries(names.map((name) => [name, "v"])),
    };
    const roomy = (await startXds(mode, services({ a: 1 }))).connect();
    roomy.subscribe("clusters", [], large);
    expect((await roomy.next()).names).toEqual(["a"]);

    const strict = (await startXds(mode, {}, { limits: { maxRequestBytes: 2 ** 20 } })).connect();
    strict.subscribe("clusters", [], large);
    expect((await strict.ended).code).toBe(status.RESOURCE_EXHAUSTED);
  });

  test("X39 a response above 4 MiB is split, unless it must hold the whole state", async () => {
    const names = ["a", "b", "c", "d", "e"];
    const { connect, acknowledged } = await startXds(mode, {
      secrets: names.map((name) => bulky(name, name, 1_000_000)),
      clusters: names.map((name) => ({ name, altStatName: name.repeat(1_000_000) })),
    });
    const client = connect();
    client.subscribe("secrets", names);
    while (client.held.secrets.size < 5) expect((await client.accept()).bytes).toBeLessThan(4 * 2 ** 20);
    client.subscribe("clusters");
    while (client.held.clusters.size < 5) await client.accept();
    expect(client.replies.map((reply) => reply.names.length)).toEqual(mode === "delta" ? [3, 2, 3, 2] : [3, 2, 5]);
    await acknowledged(1);
  });

  test("X40 a client that vanishes is found out by keepalive, and one that idles is kept", async () => {
    const { connect, logs, xds, expectSilence } = await startXds(mode, {}, { limits: { keepaliveMs: 1000 } });
    const link = await startLink(xds);
    const idle = connect({ channelOptions: { "grpc.keepalive_time_ms": 100 } });
    for (const client of [idle, connect({ xds: link.xds })]) await expectSilence(client);
    link.freeze();
    await until(() => count(logs, "proxy disconnected") > 0);
    await expectSilence(idle);
    expect(count(logs, "proxy disconnected")).toBe(1);
    expect(JSON.stringify(envoyBootstrap({ id: NODE, xds, mode }))).toContain(
      '"connectionKeepalive":{"interval":"15s"',
    );
  });

  test.runIf(process.platform === "linux")("X40 the kernel probes a connection that is silent for 15 s", async () => {
    const { connect, xds } = await startXds(mode, services({ a: 1 }));
    await connect().follow();
    const [host, port] = xds.split(":");
    const hex = (number: number | string, width: number) =>
      Number(number).toString(16).toUpperCase().padStart(width, "0");
    const local = `${host
      .split(".")
      .toReversed()
      .map((part) => hex(part, 2))
      .join("")}:${hex(port, 4)}`;
    // An established socket whose timer is of the keepalive kind, and the hundredths of a second that are left.
    const timer = () =>
      new RegExp(`: ${local} \\S+ 01 \\S+ 02:(\\S+)`).exec(readFileSync("/proc/net/tcp", "utf8"))?.[1];
    await until(() => timer() !== undefined);
    expect(Number.parseInt(timer(), 16)).toBeLessThanOrEqual(1500);
  });

  test("X41 shutting down ends streams one by one with UNAVAILABLE, deletes nothing, and refuses new ones", async () => {
    const { connect, server, xds, logs } = await startXds(mode, services({ a: 1 }), { limits: { shutdownMs: 1000 } });
    const clients = await Promise.all([1, 2, 3, 4].map(() => connect().follow()));
    const link = await startLink(xds);
    await connect({ xds: link.xds }).follow();
    link.freeze();

    const closed = server.close();
    expect(count(logs, "proxy disconnected")).toBe(1);
    const late = connect();
    late.subscribe("clusters");
    // It resolves although the frozen client never closes its side.
    await closed;
    for (const client of [...clients, late]) expect((await client.ended).code).toBe(status.UNAVAILABLE);
    expect([...clients, late].map(({ replies }) => replies.length)).toEqual([3, 3, 3, 3, 0]);
  });

  test("X42 1,000 clients that connect at once all converge, or are told to come back", async () => {
    const ids = Array.from({ length: 1000 }, (_, index) => `p${index}`);
    const mesh = [endpoint("api-1", "api", "tcp", 1), ...[...ids, "early"].map((id) => caller(id, { 80: "api" }))];
    const { xds, apply, logs } = await startPlane(mesh, { xds: { limits: { maxWaitingStreams: 100 } } });
    const early = await adsClient({ xds, mode, node: "default.early" }).follow();
    let shed = 0;
    const served = async (id: string): Promise<string[]> => {
      // They share a connection, so that the test needs few file descriptors.
      const channelOptions = { "grpc.use_local_subchannel_pool": 0 };
      const client = adsClient({ xds, mode, node: `default.${id}`, channelOptions });
      client.subscribe("clusters");
      const first = await Promise.race([client.ended, new Promise((resolve) => client.call.once("data", resolve))]);
      if (Buffer.isBuffer(first)) return (await client.accept()).names;
      expect(first).toMatchObject({ code: status.UNAVAILABLE });
      shed++;
      await waitingTurn();
      return served(id);
    };
    let turn = Promise.resolve();
    const waitingTurn = () => (turn = turn.then(() => new Promise(setImmediate)));

    const crowd = Promise.all(ids.map(served));
    await until(() => count(logs, "proxy connected") > 1);
    await apply(endpoint("api-1", "api", "tcp", 2));
    expect(JSON.stringify([...early.held.endpoints.values()])).toContain('"portValue":2');
    expect(new Set((await crowd).map(String))).toEqual(new Set([String([...early.held.clusters.keys()])]));
    expect(shed).toBeGreaterThan(0);
  });
});
