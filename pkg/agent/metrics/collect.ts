// Reads Envoy's statistics and the applications' metrics, for one scrape or push.
import type { IncomingMessage } from "node:http";
import { networkInterfaces } from "node:os";
import { errorText } from "../../model/diagnostic.ts";
import type { AgentConfig } from "../../plugins/mesh-metric/conf.ts";
import type { AgentContext } from "../module.ts";
import { send } from "../wire.ts";
import { normalizedSample, readFamilies, type Family, type Labels } from "./exposition.ts";
import { joinFamilies } from "./join.ts";
import { limitGarbage } from "./memory.ts";
import { filterFamilies } from "./profiles.ts";
import { Spool, type StoredFamily } from "./spool.ts";

type Application = AgentConfig["applications"][number];

const APPLICATION_BYTES = 8 * 1024 * 1024;
/** A long family counts once for each of its parts. */
const APPLICATION_FAMILIES = 4000;
export const APPLICATION_MS = 5000;
/** Envoy's answer is read only as fast as a collector takes it. */
const ENVOY_MS = 120_000;
const UP = "meshloom_application_up";

/** Says how something went: with a reason if it failed. */
type Report = (subject: string, reason?: string) => void;

async function* bodyOf(response: IncomingMessage, limit = Infinity): AsyncGenerator<string> {
  if (response.statusCode !== 200) throw new Error(`it answered ${response.destroy().statusCode}`);
  let size = 0;
  for await (const chunk of response.setEncoding("utf8") as AsyncIterable<string>) {
    if ((size += Buffer.byteLength(chunk)) > limit) throw new Error(`it sent more than ${limit / 2 ** 20} MiB`);
    yield chunk;
  }
}

/** The capture rules send a call to the machine's own address through Envoy, unless it comes from loopback. */
function sourceFor(host: string): string | undefined {
  const own = Object.values(networkInterfaces()).flat();
  const family = own.find((each) => each?.address === host && !each.internal)?.family;
  return family && (family === "IPv4" ? "127.0.0.1" : "::1");
}

async function readApplication({ name, ...target }: Application, labels: Labels, spool: Spool, signal: AbortSignal) {
  const response = await send({
    ...target,
    localAddress: sourceFor(target.host),
    signal,
    headers: { accept: "text/plain;version=0.0.4" },
  });
  const families: StoredFamily[] = [];
  for await (const family of readFamilies(bodyOf(response, APPLICATION_BYTES))) {
    if (families.length === APPLICATION_FAMILIES) throw new Error("it has too many metrics");
    families.push(spool.keep({ ...family, lines: family.lines.map((line) => normalizedSample(line, name, labels)) }));
    limitGarbage();
  }
  return families;
}

async function readApplications(
  { applications, labels }: AgentConfig,
  spool: Spool,
  timeoutMs: number,
  report: Report,
) {
  const readOrSkip = async (application: Application) => {
    const signal = AbortSignal.timeout(timeoutMs);
    const subject = `scrape the application ${application.name}`;
    const families = await readApplication(application, labels, spool, signal).catch((error: unknown) =>
      report(subject, signal.aborted ? `it took over ${timeoutMs} ms` : errorText(error)),
    );
    if (families) report(subject);
    const lines = [normalizedSample(`${UP} ${families ? 1 : 0}`, application.name, labels)];
    // It is not spooled, so that a full disk costs only the applications' metrics.
    const up = { name: UP, type: "gauge", read: () => ({ name: UP, type: "gauge", lines }) };
    return [up, ...(families ?? [])];
  };
  return (await Promise.all(applications.map(readOrSkip))).flat();
}

async function* readEnvoy({ includeUnused }: AgentConfig, admin: AgentContext["admin"]): AsyncGenerator<Family> {
  const path = `/stats/prometheus${includeUnused ? "" : "?usedonly"}`;
  const response = await admin(path, { signal: AbortSignal.timeout(ENVOY_MS) });
  for await (const family of readFamilies(bodyOf(response))) {
    // Kuma's older dashboards know an inbound's cluster only by this name, and its newer ones take either.
    family.lines = family.lines.map((line) =>
      line.replace('envoy_cluster_name="self_inbound_dp_', 'envoy_cluster_name="localhost_'),
    );
    limitGarbage();
    yield family;
  }
}

export async function* collect(
  config: AgentConfig,
  { admin, workdir }: AgentContext,
  report: Report,
  timeoutMs = APPLICATION_MS,
): AsyncGenerator<Family> {
  const spool = new Spool(workdir);
  try {
    const applications = await readApplications(config, spool, timeoutMs, report);
    for await (const family of joinFamilies(filterFamilies(readEnvoy(config, admin), config.profiles), applications)) {
      limitGarbage();
      yield family;
    }
  } finally {
    spool.close();
  }
}
