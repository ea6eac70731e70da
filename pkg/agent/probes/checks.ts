// Probes the app as the kubelet would. Each check rejects with the reason if the app fails it.
import { once } from "node:events";
import http from "node:http";
import http2 from "node:http2";
import https from "node:https";
import net from "node:net";
import { joinedAddress } from "../../envoy/bootstrap.ts";
import type { HttpProbe, Probe } from "../../model/probes.ts";
import { grpcFrame, text } from "../wire.ts";

interface Target {
  readonly host: string;
  readonly localAddress: string;
  /** Aborts at the probe's timeout, and once it has its result. */
  readonly signal: AbortSignal;
}

const REDIRECTS = new Set([301, 302, 303, 307, 308]);
const MAX_REQUESTS = 10;
// Apps leave probes out of their logs by this prefix.
const DEFAULT_HEADERS = { "user-agent": "kube-probe/meshloom", accept: "*/*" };

function headersOf({ httpHeaders = [] }: HttpProbe): http.OutgoingHttpHeaders {
  const declared = new Map<string, string[]>();
  for (const { name, value } of httpHeaders)
    declared.set(name.toLowerCase(), [...(declared.get(name.toLowerCase()) ?? []), value]);
  return {
    ...DEFAULT_HEADERS,
    ...Object.fromEntries(Array.from(declared, ([name, all]) => [name, all.length > 1 ? all : all[0]])),
  };
}

async function checkHttp(probe: HttpProbe, { host, localAddress, signal }: Target): Promise<void> {
  const { scheme = "HTTP", port, path = "" } = probe;
  let url = new URL(`${scheme}://${joinedAddress(host, port)}${path.startsWith("/") ? "" : "/"}${path}`);
  const options = { headers: headersOf(probe), localAddress, signal, agent: false, rejectUnauthorized: false };
  for (let requests = 0; requests < MAX_REQUESTS; requests++) {
    const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
      (url.protocol === "https:" ? https : http).get(url, options, resolve).on("error", reject);
    });
    const { statusCode = 0, headers } = response.resume();
    if (statusCode < 200 || statusCode >= 400) throw new Error(`the app answered ${statusCode}`);
    const next = REDIRECTS.has(statusCode) && headers.location !== undefined && new URL(headers.location, url);
    // The kubelet takes a redirect to another host for a success, and does not follow it.
    if (!next || next.hostname !== url.hostname) return;
    url = next;
  }
  throw new Error(`the app redirected ${MAX_REQUESTS} times`);
}

/** A gRPC frame that holds a `HealthCheckResponse` whose status is SERVING. */
const SERVING = Buffer.from([0, 0, 0, 0, 2, 0x08, 1]);

function checkGrpc({ port, service = "" }: NonNullable<Probe["grpc"]>, target: Target): Promise<void> {
  return new Promise((resolve, reject) => {
    const session = http2.connect(`http://${joinedAddress(target.host, port)}`, {
      createConnection: () => net.connect({ ...target, port }),
    });
    const call = session.on("error", reject).request({
      ":method": "POST",
      ":path": "/grpc.health.v1.Health/Check",
      "content-type": "application/grpc",
      te: "trailers",
    });
    let answer = Buffer.alloc(0);
    call.on("data", (chunk: Buffer) => (answer = Buffer.concat([answer, chunk]).subarray(0, SERVING.length)));
    call.on("trailers", (trailers) => trailers["grpc-status"] === "0" && answer.equals(SERVING) && resolve());
    call.on("error", reject).on("close", () => reject(new Error("the app did not answer SERVING")));
    call.end(grpcFrame(Buffer.from(text(1, service), "latin1")));
  });
}

export async function checkApp({ httpGet, tcpSocket, grpc }: Probe, target: Target): Promise<void> {
  if (httpGet) return checkHttp(httpGet, target);
  if (grpc) return checkGrpc(grpc, target);
  const socket = net.connect({ ...target, port: tcpSocket!.port });
  await once(socket, "connect");
  socket.destroy();
}
