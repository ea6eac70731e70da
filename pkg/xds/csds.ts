import { status, type ServiceDefinition, type UntypedServiceImplementation } from "@grpc/grpc-js";
import protojson from "protobufjs/ext/protojson.js";
import type { Codec } from "../envoy/codec.ts";
import { decodedResource } from "../envoy/resource.ts";
import { MESSAGE_NAMES, typeUrl, type Message } from "../envoy/types.ts";
import { endCall, type Gate } from "./access/gate.ts";
import { rawMethod } from "./grpc.ts";
import { matchesNode } from "./matchers.ts";
import type { Session } from "./session/session.ts";
import { resourceStatuses } from "./session/status.ts";
import type { Stream } from "./stream.ts";

const SERVICE = "/envoy.service.status.v3.ClientStatusDiscoveryService";

function clientConfig(
  codec: Codec,
  { node }: Stream,
  session: Session,
  withContents: boolean,
): Message<"envoy.service.status.v3.ClientConfig"> {
  const genericXdsConfigs = [...resourceStatuses(session)].map(
    ({ type, name, status: configStatus, resource, rejection }) => {
      const url = typeUrl(MESSAGE_NAMES[type]);
      return {
        typeUrl: url,
        name,
        configStatus,
        versionInfo: resource?.version ?? "",
        ...(resource &&
          withContents && {
            xdsConfig: { "@type": url, ...codec.redacted(MESSAGE_NAMES[type], decodedResource(codec, type, resource)) },
          }),
        ...(rejection && { errorState: { details: rejection.message, versionInfo: resource?.version ?? "" } }),
      };
    },
  );
  return { node, genericXdsConfigs };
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
        .encode(
          protojson.fromJson(response, {
            config: [clientConfig(codec, stream, stream.session, !excludeResourceContents)],
          }),
        )
        .finish(),
    );
    await new Promise(setImmediate);
  }
  return Buffer.concat(parts);
}

/** The client status service (CSDS), as arguments for `Server.addService`. */
export function csdsMethods(
  codec: Codec,
  streams: Iterable<Stream>,
  gate: Gate,
): [ServiceDefinition, UntypedServiceImplementation] {
  const answering = (onlyOnce: boolean) =>
    gate.guarding("operator", (call) => {
      const end = (code: status, details: string) => {
        if (!call.writableEnded) endCall(call, code, details);
      };
      const answer = async () => {
        for await (const request of call.iterator({ destroyOnReturn: false })) {
          const bytes = await report(codec, streams, request);
          if (call.writableEnded) return;
          await new Promise((resolve) => call.write(bytes, resolve));
          if (onlyOnce) break;
        }
        call.end();
      };
      answer().catch((error: unknown) => end(status.INVALID_ARGUMENT, `bad status request: ${String(error)}`));
      return { end };
    });
  return [
    // The first is unary, which is the same on the wire. As such, gRPC would read its request before we could refuse it.
    { fetch: rawMethod(`${SERVICE}/FetchClientStatus`), stream: rawMethod(`${SERVICE}/StreamClientStatus`) },
    { fetch: answering(true), stream: answering(false) },
  ];
}
