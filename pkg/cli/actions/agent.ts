import { resolve } from "node:path";
import { isIP } from "node:net";
import { runAgent } from "../../agent/agent.ts";
import { Credentials } from "../../agent/credentials.ts";
import type { ProbeOptions } from "../../agent/probes/index.ts";
import { hostAndPort } from "../../envoy/bootstrap.ts";
import { quoted } from "../../model/diagnostic.ts";
import { fromFile } from "../credentials.ts";
import { createLogger } from "../log.ts";
import { UsageError } from "../output.ts";
import { chosenProxy, credentialFiles, type ProxyFlags } from "../proxy.ts";

interface Options extends ProxyFlags {
  envoy?: string;
  envoyLogLevel: string;
  concurrency?: number;
  readiness?: string;
  metricsCert?: string;
  metricsKey?: string;
  dnsResolver?: string[];
  dnsPort: number;
  probePort?: number;
  probes?: string;
  stopWithin?: number;
  drainTime: number;
  proxyUid?: number;
  logLevel: string;
}

function becomeUser(uid: number): void {
  if (process.getuid?.() === uid) return;
  if (process.getuid?.() !== 0)
    throw new UsageError(`only root can become the user ${uid}; start as root or as that user, or remove --proxy-uid`);
  process.setgroups!([]);
  process.setgid!(uid);
  process.setuid!(uid);
}

/** Envoy reads these itself, so it is the proxy's user that must be able to. */
async function metricsFiles({ metricsCert, metricsKey }: Options) {
  if (metricsCert === undefined && metricsKey === undefined) return undefined;
  if (!metricsCert || !metricsKey) throw new UsageError("--metrics-cert and --metrics-key go together; give both");
  await fromFile("--metrics-cert", metricsCert, String);
  await fromFile("--metrics-key", metricsKey, String);
  return { metricsCertPath: resolve(metricsCert), metricsKeyPath: resolve(metricsKey) };
}

function parsedResolver(written: string): { host: string; port: number } {
  const resolver = isIP(written) ? { host: written, port: 53 } : hostAndPort(written);
  if (resolver && isIP(resolver.host) && resolver.port > 0) return resolver;
  throw new UsageError(`--dns-resolver ${quoted(written)} is not an address; write one such as 10.0.0.2 or [::1]:5353`);
}

function probeOptions({ probePort: port, probes }: Options): ProbeOptions | undefined {
  if (!port && probes !== undefined) throw new UsageError("--probes has no effect by itself; add --probe-port");
  try {
    return port ? { port, probes: Object.fromEntries(Object.entries(JSON.parse(probes ?? "{}"))) } : undefined;
  } catch {
    // The parser's message would quote a probe's headers.
    throw new UsageError('--probes is not a JSON object; write it like {"/app/live":{"tcpSocket":{"port":80}}}');
  }
}

export default async function agent(options: Options): Promise<number> {
  const { xds, admin, zone, serverName, sotw, concurrency, readiness, proxyUid, dnsPort, stopWithin } = options;
  const resolvers = options.dnsResolver?.map(parsedResolver);
  const { id, document } = await chosenProxy(options);
  const credentials = new Credentials(await credentialFiles(options, id));
  // After the files are read, since they may be for root alone.
  if (proxyUid !== undefined) becomeUser(proxyUid);
  const metricsTls = await metricsFiles(options);

  const [leave, hurry] = [new AbortController(), new AbortController()];
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => (leave.signal.aborted ? hurry : leave).abort());
  if (stopWithin !== undefined)
    leave.signal.addEventListener("abort", () => setTimeout(() => hurry.abort(), stopWithin * 1000).unref());
  await runAgent({
    proxy: {
      id,
      dataplane: document?.value,
      xds,
      admin,
      zone,
      serverName,
      metricsTls,
      mode: sotw ? "sotw" : "delta",
      isCaptured: proxyUid !== undefined,
    },
    envoy: {
      binary: options.envoy ?? (process.env.ENVOY_BIN || "envoy"),
      logLevel: options.envoyLogLevel,
      concurrency,
    },
    credentials,
    readiness,
    resolvers,
    dnsPort,
    probes: probeOptions(options),
    drainSeconds: options.drainTime,
    logger: createLogger(options.logLevel),
    leave: leave.signal,
    hurry: hurry.signal,
  });
  return 0;
}
