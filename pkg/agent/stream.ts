// One gRPC stream of JSON messages, on a connection of its own. grpc-js would add a fifth to the agent's memory.
import { connect } from "node:http2";
import { connect as connectTcp, isIP } from "node:net";
import { unescape } from "node:querystring";
import { checkServerIdentity, connect as connectTls, type ConnectionOptions } from "node:tls";
import { requiredHostAndPort } from "../envoy/bootstrap.ts";
import { AGENT_METHOD, type AgentRequest, type AgentResponse } from "../model/agent-protocol.ts";
import { errorText } from "../model/diagnostic.ts";
import { GRPC_PREFIX_BYTES, grpcFrame } from "./wire.ts";

const KEEPALIVE_MS = 5000;
const MAX_MESSAGE_BYTES = 65_536;

interface StreamTarget {
  xds: string;
  serverName?: string | undefined;
  caCert?: string | undefined;
  token?: string | undefined;
}

interface StreamEnd {
  /** gRPC's, if the server gave one. */
  status?: number;
  reason: string;
}

export interface Stream {
  send(request: AgentRequest): void;
  close(): void;
  readonly ended: Promise<StreamEnd>;
}

function tlsOptions({ xds, caCert, serverName = requiredHostAndPort(xds).host }: StreamTarget): ConnectionOptions {
  return {
    ca: caCert,
    ALPNProtocols: ["h2"],
    // Envoy too trusts an intermediate CA by itself.
    allowPartialTrustChain: true,
    rejectUnauthorized: true,
    servername: isIP(serverName) ? "" : serverName,
    checkServerIdentity: (_, certificate) => checkServerIdentity(serverName, certificate),
  };
}

export function openStream(target: StreamTarget, receive: (response: AgentResponse) => void): Stream {
  const { xds, caCert, token } = target;
  const address = requiredHostAndPort(xds);
  const socket = caCert === undefined ? connectTcp(address) : connectTls({ ...address, ...tlsOptions(target) });
  const session = connect(`${caCert === undefined ? "http" : "https"}://${xds}`, { createConnection: () => socket });
  const stream = session.request({
    ":method": "POST",
    ":path": AGENT_METHOD,
    "content-type": "application/grpc",
    te: "trailers",
    ...(token !== undefined && { authorization: `Bearer ${token}` }),
  });

  let end!: (how: StreamEnd) => void;
  const ended = new Promise<StreamEnd>((resolve) => (end = resolve));
  const fail = (error: unknown) => end({ reason: errorText(error) });
  const takeStatus = ({ "grpc-status": status, "grpc-message": message = "" }: NodeJS.Dict<string | string[]>) => {
    if (status !== undefined) end({ status: Number(status), reason: unescape(String(message)) });
  };
  // After GOAWAY the server still waits for the stream, which would never end.
  session.on("error", fail).on("goaway", () => fail("the server is closing the connection"));
  stream.on("response", takeStatus).on("trailers", takeStatus);
  stream.on("error", (error) => fail(error.cause ?? error));
  for (const event of ["end", "close"]) stream.on(event, () => fail("the connection closed"));

  let pending = Buffer.alloc(0);
  stream.on("data", (chunk: Buffer) => {
    pending = Buffer.concat([pending, chunk]);
    try {
      while (pending.length >= GRPC_PREFIX_BYTES) {
        const size = GRPC_PREFIX_BYTES + pending.readUInt32BE(1);
        if (size > MAX_MESSAGE_BYTES) throw new RangeError("too long");
        if (pending.length < size) return;
        receive(JSON.parse(pending.toString("utf8", GRPC_PREFIX_BYTES, size)));
        pending = pending.subarray(size);
      }
    } catch (error) {
      // The parser's own message would quote the text, which may hold a token.
      fail(error instanceof SyntaxError || error instanceof RangeError ? "the answer is not a control plane's" : error);
    }
  });

  // A machine that has vanished closes nothing.
  let hasAnswered = false;
  session.once("remoteSettings", () => (hasAnswered = true));
  const keepalive = setInterval(() => {
    if (!hasAnswered || session.destroyed) return fail("the server does not answer");
    hasAnswered = false;
    session.ping((error) => (hasAnswered = !error));
  }, KEEPALIVE_MS);

  return {
    send: (request) => void stream.write(grpcFrame(Buffer.from(JSON.stringify(request)))),
    close: () => fail("closed"),
    ended: ended.finally(() => {
      clearInterval(keepalive);
      session.destroy();
      // The session would wait for a server that has vanished to close its end, and the agent could not exit.
      socket.destroy();
    }),
  };
}
