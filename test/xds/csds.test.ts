import * as grpc from "@grpc/grpc-js";
import { describe, expect, onTestFinished, test } from "vitest";
import { codecFor } from "../../pkg/envoy/codec.ts";
import type { Message } from "../../pkg/xds/index.ts";
import { MODES } from "../support/envoy.ts";
import { until } from "../support/wait.ts";
import { route, secret, services, startXds } from "./support.ts";

const SERVICE = "/envoy.service.status.v3.ClientStatusDiscoveryService";
type Query = Message<"envoy.service.status.v3.ClientStatusRequest">;
const write = (query: Query) =>
  Buffer.from(codecFor().encode("envoy.service.status.v3.ClientStatusRequest", query).bytes);
const read = (bytes: Buffer) => codecFor().decode("envoy.service.status.v3.ClientStatusResponse", bytes).config ?? [];

function csdsClient(xds: string) {
  const channel = new grpc.Client(xds, grpc.credentials.createInsecure(), { "grpc.enable_http_proxy": 0 });
  onTestFinished(() => channel.close());
  return {
    stream: () => channel.makeBidiStreamRequest(`${SERVICE}/StreamClientStatus`, write, read),
    fetch: (query: Query | Buffer = {}) =>
      new Promise<ReturnType<typeof read>>((resolve, reject) =>
        channel.makeUnaryRequest(
          `${SERVICE}/FetchClientStatus`,
          (bytes: Buffer) => bytes,
          read,
          Buffer.isBuffer(query) ? query : write(query),
          (error, configs) => (error ? reject(error) : resolve(configs!)),
        ),
      ),
  };
}

describe.for(MODES)("CSDS (%s)", (mode) => {
  test("X43 each resource is NOT_SENT, STALE, SYNCED or ERROR, and private keys are hidden", async () => {
    const key = { name: "key", tlsCertificate: { privateKey: { inlineString: "hush" } } };
    const { connect, xds, nacks } = await startXds(mode, {
      ...services({ a: 1 }),
      routes: [route("bad", "a"), route("unasked", "a")],
      secrets: [key, secret("token")],
    });
    const client = connect();
    client.subscribe("clusters");
    await client.accept();
    client.subscribe("secrets", ["key", "token"]);
    await client.accept();
    client.subscribe("endpoints", ["a"]);
    await client.next();
    client.subscribe("routes", ["bad"]);
    client.nack(await client.next(), "refused");
    await until(() => nacks.length > 0);

    const { fetch } = csdsClient(xds);
    const configs = (await fetch())[0]!.genericXdsConfigs!;
    expect(configs.map(({ typeUrl, name, configStatus }) => [typeUrl!.split(".").at(-1), name, configStatus])).toEqual([
      ["Cluster", "a", "SYNCED"],
      ["ClusterLoadAssignment", "a", "STALE"],
      ["Secret", "key", "SYNCED"],
      ["Secret", "token", "SYNCED"],
      ["RouteConfiguration", "bad", "ERROR"],
      ["RouteConfiguration", "unasked", "NOT_SENT"],
    ]);
    expect(configs[4]).toMatchObject({ errorState: { details: "refused" }, xdsConfig: route("bad", "a") });
    expect(JSON.stringify(configs)).not.toContain("hush");
    expect(JSON.stringify(await fetch({ excludeResourceContents: true }))).not.toContain('"xdsConfig"');
  });

  test("X43 node matchers choose the clients, and a stream gets one reply for each request", async () => {
    const { connect, xds } = await startXds(mode, {}, { group: () => "node" });
    await connect({ node: { id: "web-1", metadata: { team: { name: "shop" }, tags: ["x"], rank: 3 } } }).follow();
    await connect({ node: { id: "db-1", metadata: { canary: true } } }).follow();
    const metadata = (path: string, value: object) => [
      { nodeMetadatas: [{ path: path.split(".").map((key) => ({ key })), value }] },
    ];
    const cases: [Query["nodeMatchers"], string[]][] = [
      [[], ["web-1", "db-1"]],
      [[{ nodeId: { exact: "web" } }], []],
      [[{ nodeId: { prefix: "WEB", ignoreCase: true } }], ["web-1"]],
      [
        [{ nodeId: { contains: "eb" } }, { nodeId: { safeRegex: { regex: "d.-\\d" } } }],
        ["web-1", "db-1"],
      ],
      [metadata("team.name", { stringMatch: { suffix: "op" } }), ["web-1"]],
      [metadata("tags", { listMatch: { oneOf: { stringMatch: { exact: "x" } } } }), ["web-1"]],
      [metadata("rank", { doubleMatch: { range: { start: 1, end: 3 } } }), []],
      [metadata("canary", { boolMatch: true }), ["db-1"]],
      [metadata("canary", { presentMatch: false }), ["web-1"]],
    ];
    const stream = csdsClient(xds).stream();
    for (const [nodeMatchers] of cases) stream.write({ nodeMatchers });
    stream.end();
    const replies: ReturnType<typeof read>[] = await stream.toArray();
    expect(replies.map((configs) => configs.map(({ node }) => node?.id))).toEqual(cases.map(([, ids]) => ids));
  });
});

test("a status request that cannot be read is refused", async () => {
  const { fetch } = csdsClient((await startXds("delta")).xds);
  await expect(fetch(Buffer.from([0x0a, 0x7f]))).rejects.toMatchObject({ code: grpc.status.INVALID_ARGUMENT });
});
