// The cost of the wire: bare grpc-js writing the responses that Meshloom would, made beforehand. It reads no ACK.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:net";
import { createServer as createTlsServer } from "node:tls";
import { Server, ServerCredentials } from "@grpc/grpc-js";
import protobuf from "protobufjs";
import { nowMs, obey } from "./commands.mjs";

const SERVICE = "/envoy.service.discovery.v3.AggregatedDiscoveryService";
/** A new cluster's endpoints, and a new listener's routes, cannot be sent until the proxy has asked for them. */
const REFERRERS = { ClusterLoadAssignment: "Cluster", RouteConfiguration: "Listener" };

/** By proxy: its call, and by type the responses that wait for a request. */
const proxies = new Map();
const prepared = new Map();

const message = (...fields) =>
  fields
    .reduce((writer, [number, value]) => writer.uint32((number << 3) | 2).bytes(value), new protobuf.Writer())
    .finish();
const text = (string) => Buffer.from(string);

function fieldOf(bytes, number) {
  const reader = protobuf.Reader.create(bytes);
  for (let key = reader.uint32(); key >> 3 !== number; key = reader.uint32()) reader.skipType(key & 7);
  return reader.bytes();
}

/**
 * Each proxy's responses, by type. A response is a buffer that starts with what every proxy is sent, and the proxy's
 * own part to put after that: whole responses for an open mesh would take gigabytes.
 */
function makeResponses({ resources, own }) {
  const entries = resources.map(({ entry }) => message([2, Buffer.from(entry, "base64")]));
  const responses = new Map(Object.keys(own).map((id) => [id, new Map()]));
  for (const type of new Set(resources.map((resource) => resource.type))) {
    const shared = entries.filter((_, at) => resources[at].shared && resources[at].type === type);
    const start = Buffer.concat([
      message([1, text("000000000000")], [4, text(type)], [5, text("00000000-10")]),
      ...shared,
    ]);
    const tails = Object.entries(own).map(([id, positions]) => [
      id,
      Buffer.concat(positions.filter((at) => resources[at].type === type).map((at) => entries[at])),
    ]);
    const buffer = Buffer.concat([start], start.length + Math.max(...tails.map(([, tail]) => tail.length)));
    for (const [id, tail] of tails)
      if (shared.length + tail.length > 0) responses.get(id).set(type, { buffer, offset: start.length, tail });
  }
  return responses;
}

/** grpc-js copies what this returns at once, so the buffer is then free for the next proxy. */
const serialize = ({ buffer, offset, tail }) => buffer.subarray(0, offset + tail.copy(buffer, offset));

await obey({
  async start({ mode, path, tls }) {
    const delta = mode === "delta";
    for (const [id, unsent] of makeResponses(JSON.parse(readFileSync(path, "utf8")))) proxies.set(id, { unsent });
    const server = new Server({ "grpc.enable_channelz": 0 });
    const method = {
      path: `${SERVICE}/${delta ? "Delta" : "Stream"}AggregatedResources`,
      requestStream: true,
      responseStream: true,
      requestDeserialize: (bytes) => bytes,
      responseSerialize: serialize,
    };
    const serve = (call) => {
      let proxy;
      call.on("data", (request) => {
        proxy ??= Object.assign(proxies.get(fieldOf(fieldOf(request, delta ? 1 : 2), 1).toString()), { call });
        if (proxy.unsent.size === 0) return;
        const type = fieldOf(request, delta ? 2 : 4).toString();
        if (proxy.unsent.has(type)) call.write(proxy.unsent.get(type));
        proxy.unsent.delete(type);
      });
    };
    server.addService({ method }, { method: serve });
    // Sockets are accepted as Meshloom accepts them: grpc-js's own backlog would make 2,000 proxies wait for a retry.
    const injector = server.createConnectionInjector(ServerCredentials.createInsecure());
    const accept = (socket) => injector.injectConnection(socket);
    const pair = tls && { cert: readFileSync(tls.certFile), key: readFileSync(tls.keyFile) };
    const listener = pair
      ? createTlsServer({ ...pair, ALPNProtocols: ["h2"], noDelay: true }, accept)
      : createServer({ noDelay: true }, accept);
    await once(listener.listen({ host: "127.0.0.1", port: 0, backlog: 4096 }), "listening");
    return { address: `127.0.0.1:${listener.address().port}` };
  },
  prepare({ step, recording }) {
    const changed = new Set(recording.resources.map(({ type }) => type.split(".").at(-1)));
    const pushes = [];
    for (const [id, responses] of makeResponses(recording)) {
      const { call, unsent } = proxies.get(id);
      for (const [type, response] of responses) {
        if (changed.has(REFERRERS[type.split(".").at(-1)])) unsent.set(type, response);
        else pushes.push([call, response]);
      }
    }
    prepared.set(step, pushes);
  },
  apply({ step }) {
    const at = nowMs();
    for (const [call, response] of prepared.get(step)) call.write(response);
    prepared.delete(step);
    return { at };
  },
});
