// Answers the kubelet, which has no certificate, on a port that is not captured. Anyone can reach that port, so a request
// only chooses among the Pod's own probes: nothing of it is sent on, and nothing of the app's answer comes back.
import { once } from "node:events";
import { createServer, type IncomingMessage } from "node:http";
import { isIPv6 } from "node:net";
import { INBOUND_SOURCES } from "../../model/capture.ts";
import { errorText } from "../../model/diagnostic.ts";
import { SIDECAR_PROBE_PATH, type Probe, type Probes } from "../../model/probes.ts";
import type { AgentContext } from "../module.ts";
import { checkApp } from "./checks.ts";

export interface ProbeOptions {
  port: number;
  probes: Probes;
}

export async function serveProbes(
  { port, probes }: ProbeOptions,
  isProxyReady: () => Promise<boolean>,
  { logger, signal }: Pick<AgentContext, "logger" | "signal">,
): Promise<void> {
  const declared = new Map(Object.entries(probes));
  const running = new Map<string, Promise<boolean>>();
  const failures = new Map<string, string>();

  async function runProbe(path: string, probe: Probe, host: string): Promise<boolean> {
    const done = new AbortController();
    const seconds = probe.timeoutSeconds || 1;
    const timer = setTimeout(() => done.abort(), Math.min(seconds * 1000, 2 ** 31 - 1)).unref();
    // The capture rules let these through to the app. Node cannot bind the IPv6 address that Envoy calls from.
    const localAddress = isIPv6(host) ? "::1" : INBOUND_SOURCES.IPv4;
    try {
      await checkApp(probe, { host, localAddress, signal: done.signal });
      failures.delete(path);
      return true;
    } catch (error) {
      const reason = done.signal.aborted ? `the app did not answer in ${seconds} s` : errorText(error);
      if (failures.get(path) !== reason) logger.warn({ probe: path, reason }, "the app fails a probe");
      failures.set(path, reason);
      return false;
    } finally {
      clearTimeout(timer);
      done.abort();
    }
  }

  async function statusOf({ method, url = "", socket }: IncomingMessage): Promise<number> {
    const probe = declared.get(url);
    if (method !== "GET" || !(probe || url === SIDECAR_PROBE_PATH)) return 404;
    // The kubelet would have dialled the app at the address at which it dialled us.
    const host = (socket.localAddress ?? "").replace(/^::ffff:/, "");
    // Requests that overlap share a result, so that a flood of them is no flood for the app.
    const key = `${host} ${url}`;
    if (!running.has(key))
      running.set(
        key,
        (probe ? runProbe(url, probe, host) : isProxyReady()).finally(() => running.delete(key)),
      );
    return (await running.get(key)) ? 200 : 503;
  }

  const server = createServer((request, response) => {
    void statusOf(request).then((status) => response.writeHead(status).end());
  });
  signal.addEventListener("abort", () => server.close().closeAllConnections());
  await once(server.listen(port), "listening").catch((error: unknown) => {
    throw new Error(`--probe-port ${port}: ${errorText(error)}; give a free port`, { cause: error });
  });
}
