// The cost of the wire: bare grpc-js writing the responses that Meshloom would, made beforehand. It reads no ACK.
import { once } from "node:events";
import { createServer } from "node:net";
import { Server, ServerCredentials } from "@grpc/grpc-js";
import protobuf from "protobufjs";
import { rawMethod } from "../../dist/xds/grpc.js";
import { nowMs, obey, readJson } from "./commands.mjs";

const SERVICE = "/envoy.service.discovery.v3.AggregatedDiscoveryService";
const recording = readJson(process.argv[2]);
const calls = new Map();
let delta;
let prepared;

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

function encoded({ type, name, version, value }) {
  const any = message([1, text(type)], [2, Buffer.from(value, "base64")]);
  return { type, bytes: message([2, delta ? message([1, text(version)], [3, text(name)], [2, any]) : any]) };
}

/** Each proxy's responses by type, of whichever of its resources are given. */
function responses(resources) {
  const made = recording.proxies.map(({ id, resources: positions }) => {
    const own = positions.flatMap((position) => resources.get(position) ?? []);
    const response = (type) =>
      Buffer.concat([
        ...own.flatMap((resource) => (resource.type === type ? resource.bytes : [])),
        message([1, text("000000000000")], [4, text(type)], [5, text("00000000-10")]),
      ]);
    return [id, new Map(Array.from(new Set(own.map(({ type }) => type)), (type) => [type, response(type)]))];
  });
  return new Map(made);
}

await obey({
  async start({ mode }) {
    delta = mode === "delta";
    const initial = responses(new Map(recording.resources.map(encoded).entries()));
    const server = new Server({ "grpc.enable_channelz": 0 });
    const method = rawMethod(`${SERVICE}/${delta ? "Delta" : "Stream"}AggregatedResources`);
    const serve = (call) => {
      let unsent;
      call.on("data", (request) => {
        if (unsent?.size === 0) return;
        if (!unsent) {
          const id = fieldOf(fieldOf(request, delta ? 1 : 2), 1).toString();
          calls.set(id, call);
          unsent = initial.get(id);
        }
        const type = fieldOf(request, delta ? 2 : 4).toString();
        if (unsent.has(type)) call.write(unsent.get(type));
        unsent.delete(type);
      });
    };
    server.addService({ method }, { method: serve });
    // Sockets are accepted as Meshloom accepts them: grpc-js's own backlog would make 2,000 proxies wait for a retry.
    const injector = server.createConnectionInjector(ServerCredentials.createInsecure());
    const listener = createServer({ noDelay: true }, (socket) => injector.injectConnection(socket));
    await once(listener.listen({ host: "127.0.0.1", port: 0, backlog: 4096 }), "listening");
    return { address: `127.0.0.1:${listener.address().port}` };
  },
  prepare({ step }) {
    const changes = recording.steps[step].map((change) => [
      change.resource,
      encoded({ ...recording.resources[change.resource], ...change }),
    ]);
    prepared = [...responses(new Map(changes))].flatMap(([id, byType]) =>
      Array.from(byType.values(), (bytes) => [calls.get(id), bytes]),
    );
  },
  async apply() {
    const at = nowMs();
    for (const [call, bytes] of prepared) call.write(bytes);
    return { at };
  },
});
