// These calls must outlast the default request timeout of 15 s, and the 16 s that Kuma allows a try.
import * as grpc from "@grpc/grpc-js";
import { expect, onTestFinished, test } from "vitest";
import { describeWithEnvoy } from "../support/envoy.ts";
import { ECHO, get, grpcBackend, HOST, httpBackend, nextPort } from "../support/network.ts";
import { startMesh } from "../support/plane.ts";
import { caller, endpoint, httpRoute, prefixRule, toPolicy } from "../support/resources.ts";

const SECONDS = 17;
const WATCH = { ...ECHO.say!, path: "/test.Echo/Watch", responseStream: true };

async function streamingBackend() {
  const { server, port } = await grpcBackend("quotes");
  const watch = (call: grpc.ServerWritableStream<string, string>) => {
    let sent = 0;
    const timer = setInterval(() => (sent++ < SECONDS ? call.write("tick") : call.end()), 1000);
    call.on("close", () => clearInterval(timer));
  };
  server.addService({ watch: WATCH }, { watch });
  return port;
}

/** How many messages a stream gave. It rejects if the stream is cut. */
async function messagesFrom(port: number, options: grpc.CallOptions) {
  const client = new grpc.Client(`${HOST}:${port}`, grpc.credentials.createInsecure());
  onTestFinished(() => client.close());
  return (await client.makeServerStreamRequest(WATCH.path, WATCH.requestSerialize, String, "all", options).toArray())
    .length;
}

describeWithEnvoy("no default cuts a gRPC stream, or a call whose timeout was raised", () => {
  test("with the default policies, and with those skipped", { timeout: 90_000 }, async () => {
    const quotes = await streamingBackend();
    const slow = await httpBackend("slow", (_, response) => setTimeout(() => response.end(), SECONDS * 1000));
    const run = async (name: string, skipCreatingInitialPolicies: string[]) => {
      const protocols = { rpc: "grpc", mixed: "http2", raised: "http", off: "http", routed: "http", plain: "http" };
      const ports = Object.fromEntries(Object.keys(protocols).map((service) => [service, nextPort()]));
      const inbound = Object.entries(protocols).flatMap(([service, protocol]) => {
        const servicePort = protocol === "http" ? slow.port : quotes;
        return endpoint("", service, protocol, nextPort(), { servicePort }).networking.inbound;
      });
      const allow = (requestTimeout: string, to: string | object, id = requestTimeout) =>
        toPolicy("MeshTimeout", `allow-${id}`, { http: { requestTimeout } }, to);
      const { proxy } = await startMesh("delta", [
        { type: "Mesh", name: "default", skipCreatingInitialPolicies },
        { type: "Dataplane", name: "apps", networking: { address: HOST, inbound } },
        caller("web", Object.fromEntries(Object.entries(ports).map(([service, port]) => [port, service]))),
        allow("2m", "raised"),
        allow("0s", "off"),
        httpRoute("all", "routed", [prefixRule("/", {})]),
        allow("40s", { kind: "MeshHTTPRoute", name: "all" }),
        toPolicy("MeshRetry", "once-more", { http: { numRetries: 1 } }, "routed"),
      ]);
      await Promise.all([proxy("web"), proxy("apps")]);
      const post = async (service: string) => {
        const path = `/${name}/${service}`;
        const { status } = await get(ports[service]!, path, { method: "POST" });
        return [status, slow.requests.filter(({ url }) => url === path).length];
      };
      return Promise.all([
        ...["raised", "off", "routed", "plain"].map(post),
        messagesFrom(ports.rpc!, {}),
        messagesFrom(ports.rpc!, { deadline: Date.now() + 60_000 }),
        messagesFrom(ports.mixed!, {}),
      ]);
    };
    const expected = [[200, 1], [200, 1], [200, 1], [504, 1], SECONDS, SECONDS, SECONDS];
    expect(await Promise.all([run("usual", []), run("skipped", ["MeshTimeout"])])).toEqual([expected, expected]);
  });
});
