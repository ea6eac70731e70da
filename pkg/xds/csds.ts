import { status, type handleUnaryCall, type ServiceDefinition, type UntypedServiceImplementation } from "@grpc/grpc-js";
import protojson from "protobufjs/ext/protojson.js";
import type { Codec } from "../envoy/codec.ts";
import { redacted } from "../envoy/redact.ts";
import { decodedResource } from "../envoy/resource.ts";
import { MESSAGE_NAMES, typeUrl, type Message } from "../envoy/types.ts";
import { rawMethod } from "./grpc.ts";
import { matchesNode } from "./matchers.ts";
import { resourceStatuses } from "./status.ts";
import type { Call, Stream } from "./stream.ts";

const SERVICE = "/envoy.service.status.v3.ClientStatusDiscoveryService";

function clientConfig(
  codec: Codec,
  stream: Stream,
  withContents: boolean,
): Message<"envoy.service.status.v3.ClientConfig"> {
  const genericXdsConfigs = [...resourceStatuses(stream)].map(
    ({ type, name, status: configStatus, resource, rejection }) => {
      const url = typeUrl(MESSAGE_NAMES[type]);
      return {
        typeUrl: url,
        name,
        configStatus,
        versionInfo: resource?.version ?? "",
        ...(resource &&
          withContents && { xdsConfig: { "@type": url, ...redacted(decodedResource(codec, type, resource)) } }),
        ...(rejection && { errorState: { details: rejection.message, versionInfo: resource?.version ?? "" } }),
      };
    },
  );
  return { node: stream.node, genericXdsConfigs };
}

async function report(codec: Codec, streams: Iterable<Stream>, bytes: Buffer): Promise<Buffer> {
  const { nodeMatchers = [], excludeResourceContents } = codec.decode(
    "envoy.service.status.v3.ClientStatusRequest",
    bytes,
  );
  const response = codec.type("envoy.service.status.v3.ClientStatusResponse");
  // Encoded messages merge when joined, so each client can be done in a turn of its own.
  const parts: Uint8Array[] = [];
  for (const stream of Array.from(streams)) {
    if (
      !stream.session ||
      (nodeMatchers.length > 0 && !nodeMatchers.some((matcher) => matchesNode(matcher, stream.node)))
    )
      continue;
    parts.push(
      response
        .encode(protojson.fromJson(response, { config: [clientConfig(codec, stream, !excludeResourceContents)] }))
        .finish(),
    );
    await new Promise(setImmediate);
  }
  return Buffer.concat(parts);
}

const invalid = (error: unknown) => ({
  code: status.INVALID_ARGUMENT,
  details: `bad status request: ${String(error)}`,
});

/** The client status service (CSDS), as arguments for `Server.addService`. */
export function csdsMethods(
  codec: Codec,
  streams: Iterable<Stream>,
): [ServiceDefinition, UntypedServiceImplementation] {
  const fetch: handleUnaryCall<Buffer, Buffer> = (call, respond) => {
    report(codec, streams, call.request).then(
      (bytes) => respond(null, bytes),
      (error: unknown) => respond(invalid(error)),
    );
  };
  const answerAll = async (call: Call) => {
    for await (const request of call.iterator({ destroyOnReturn: false })) {
      const bytes = await report(codec, streams, request);
      await new Promise((resolve) => call.write(bytes, resolve));
    }
    call.end();
  };
  return [
    {
      fetch: rawMethod(`${SERVICE}/FetchClientStatus`, false),
      stream: rawMethod(`${SERVICE}/StreamClientStatus`, true),
    },
    {
      fetch,
      stream: (call: Call) => void answerAll(call).catch((error: unknown) => call.emit("error", invalid(error))),
    },
  ];
}
