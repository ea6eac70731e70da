// Kuma's cases for which of Envoy's metrics a MeshMetric's profiles keep.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { parseSample, readFamilies } from "../../../pkg/agent/metrics/exposition.ts";
import { filterFamilies } from "../../../pkg/agent/metrics/profiles.ts";
import { schema } from "../../../pkg/plugins/mesh-metric/conf.ts";
import { judged, type Suite } from "../case.ts";
import { filesUnder, yamlIn } from "../kuma/files.ts";

function comparable(line: string): string {
  const { name, labels, value } = parseSample(line.trim());
  return `${name} ${JSON.stringify([...labels].toSorted())} ${value}`;
}

async function judge(stem: string) {
  const { sidecar } = schema.parse({ sidecar: yamlIn(`${stem}.yaml`).default?.sidecar });
  const kept: string[] = [];
  const families = readFamilies([readFileSync(`${stem}.in`, "utf8")]);
  for await (const { lines } of filterFamilies(families, sidecar?.profiles ?? {})) kept.push(...lines);
  const expected = readFileSync(`${stem}.golden`, "utf8").match(/^[^#\s].*/gm) ?? [];
  assert.deepEqual(kept.map(comparable).toSorted(), expected.map(comparable).toSorted());
}

const suite: Suite = async (referenceDir) => {
  const dir = join(referenceDir, "kuma/metric-profiles");
  const names = filesUnder(dir).flatMap((file) => (file.endsWith(".in") ? file.slice(0, -".in".length) : []));
  const results = names.map((name) => judged(name, () => judge(join(dir, name))));
  return results.length === 0 ? {} : { "metric-profiles": await Promise.all(results) };
};

export default suite;
