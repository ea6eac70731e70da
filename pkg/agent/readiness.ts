import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { joinedAddress, requiredHostAndPort } from "../envoy/bootstrap.ts";
import { errorText } from "../model/diagnostic.ts";
import type { AgentContext } from "./module.ts";

const DEFAULT_ADDRESS = { host: "127.0.0.1", port: 9902 };

/** Answers `/ready` with what `state` gives, which is 200 only for READY. Returns the port. */
export async function serveReadiness(
  listen: string | undefined,
  state: () => Promise<string>,
  { logger, signal }: AgentContext,
): Promise<number> {
  const server = createServer((request, response) => {
    if (request.url?.split("?")[0] !== "/ready") response.writeHead(404).end("only /ready is served here\n");
    else void state().then((text) => response.writeHead(text === "READY" ? 200 : 503).end(text));
  });
  signal.addEventListener("abort", () => server.close().closeAllConnections());
  try {
    await once(server.listen(listen === undefined ? DEFAULT_ADDRESS : requiredHostAndPort(listen)), "listening");
  } catch (error) {
    if (listen !== undefined)
      throw new Error(`--readiness ${listen}: ${errorText(error)}; give a free port of this machine`, { cause: error });
    logger.warn({}, "port 9902 is taken, so /ready is on another; choose one with --readiness");
    await once(server.listen(0, DEFAULT_ADDRESS.host), "listening");
  }
  const { address, port } = server.address() as AddressInfo;
  logger.info({ readiness: joinedAddress(address, port) }, "serving /ready");
  return port;
}
