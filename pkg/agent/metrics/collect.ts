// Joins Envoy's statistics with the applications' metrics.
import { request, type IncomingMessage, type RequestOptions } from "node:http";
import { errorText } from "../../model/diagnostic.ts";
import type { AgentConfig } from "../../plugins/mesh-metric/conf.ts";
import type { CallAdmin } from "../admin.ts";
import { parseSample, readFamilies, sampleNames, type Family } from "./exposition.ts";
import { filterFamilies } from "./profiles.ts";

/** The applications' answers are held whole, since one that fails halfway must be left out. Each has an equal share. */
const APPLICATION_BYTES = 4 * 1024 * 1024;
export const APPLICATION_MS = 5000;
const ENVOY_MS = 30_000;

/** Says how something went: with a reason if it failed. */
export type Report = (subject: string, reason?: string) => void;

export const send = (options: RequestOptions, body?: Buffer): Promise<IncomingMessage> =>
  new Promise(
    (resolve, reject) =>
      void request({ agent: false, ...options }, resolve)
        .on("error", reject)
        .end(body),
  );

async function* bodyOf(response: IncomingMessage, limit = Infinity): AsyncGenerator<string> {
  if (response.statusCode !== 200) throw new Error(`it answered ${response.destroy().statusCode}`);
  let size = 0;
  for await (const chunk of response.setEncoding("utf8") as AsyncIterable<string>) {
    if ((size += chunk.length) > limit) throw new Error(`it sent more than ${limit} bytes`);
    yield chunk;
  }
}

async function readApplications({ applications }: AgentConfig, timeoutMs: number, report: Report): Promise<Family[]> {
  const read = async ({ name: application, ...target }: AgentConfig["applications"][number]) => {
    const signal = AbortSignal.timeout(timeoutMs);
    const up = { name: "meshloom_application_up", type: "gauge", application };
    const families: Family[] = [];
    try {
      const response = await send({ ...target, signal, headers: { accept: "text/plain;version=0.0.4" } });
      for await (const family of readFamilies(bodyOf(response, Math.floor(APPLICATION_BYTES / applications.length)))) {
        for (const line of family.lines) parseSample(line);
        families.push(Object.assign(family, { application }));
      }
    } catch (error) {
      report(
        `scrape the application ${application}`,
        signal.aborted ? `it took over ${timeoutMs} ms` : errorText(error),
      );
      return [{ ...up, lines: [`${up.name} 0`] }];
    }
    report(`scrape the application ${application}`);
    return [{ ...up, lines: [`${up.name} 1`] }, ...families];
  };
  return (await Promise.all(applications.map(read))).flat();
}

const idOf = ({ name, type }: Family) => `${name} ${type}`;

/** A sample's name can belong to only one family, of one type. A latecomer takes another name. */
function claim(owners: Map<string, string>, family: Family): Family {
  const [id, names] = [idOf(family), sampleNames(family)];
  if (names.some((name) => (owners.get(name) ?? id) !== id)) {
    const lines = family.lines.map((line) => `exported_${line}`);
    return claim(owners, { ...family, name: `exported_${family.name}`, lines });
  }
  for (const name of names) owners.set(name, id);
  return family;
}

function groupById(families: readonly Family[]): Map<string, Family[]> {
  const groups = new Map<string, Family[]>();
  for (const family of families) if (!groups.get(idOf(family))?.push(family)) groups.set(idOf(family), [family]);
  return groups;
}

/** The format wants all of a metric's samples together, wherever they came from. */
export async function* joinFamilies(
  envoy: AsyncIterable<Family>,
  applications: readonly Family[],
): AsyncGenerator<Family> {
  const owners = new Map<string, string>();
  const waiting = groupById(applications);
  let last = "";
  for await (const each of envoy) {
    const family = claim(owners, each);
    if (idOf(family) !== last) {
      yield* waiting.get(last) ?? [];
      waiting.delete(last);
    }
    last = idOf(family);
    yield family;
  }
  const rest = [...(waiting.get(last) ?? []), ...[...waiting].flatMap(([id, group]) => (id === last ? [] : group))];
  for (const group of groupById(rest.map((family) => claim(owners, family))).values()) yield* group;
}

/** Kuma's older dashboards know an inbound's cluster only as `localhost_…`, and its newer ones take either name. */
async function* renameInbounds(families: AsyncIterable<Family>): AsyncGenerator<Family> {
  for await (const family of families) {
    family.lines = family.lines.map((line) =>
      line.replace('envoy_cluster_name="self_inbound_dp_', 'envoy_cluster_name="localhost_'),
    );
    yield family;
  }
}

export async function* collect(
  config: AgentConfig,
  admin: CallAdmin,
  report: Report,
  timeoutMs = APPLICATION_MS,
): AsyncGenerator<Family> {
  const applications = await readApplications(config, timeoutMs, report);
  const path = `/stats/prometheus${config.includeUnused ? "" : "?usedonly"}`;
  const statistics = readFamilies(bodyOf(await admin(path, { signal: AbortSignal.timeout(ENVOY_MS) })));
  yield* joinFamilies(renameInbounds(filterFamilies(statistics, config.profiles)), applications);
}
