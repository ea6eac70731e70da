// Every field and value in Kuma's schemas is one that we read, or report as unsupported.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { fieldName } from "../../../pkg/model/diagnostic.ts";
import { judged, type Suite } from "../case.ts";
import { described, filesUnder, parsed, registry, yamlIn } from "../kuma/files.ts";
import { resolved } from "../kuma/openapi.ts";

const TABLE = readFileSync(new URL("../../../docs/compatibility.md", import.meta.url), "utf8");
const STRAY = "notAField";
const SERVER_SET = new Set(["status", "snis"]);
const SAMPLES = { string: "1", integer: 1, number: 1, boolean: true, array: [] };

/** A path and a value for each field, and for each value of an enumeration. */
function* samples(written, from: string, path = []) {
  const { node, file } = resolved(written, from);
  const options = [...(node.allOf ?? []), ...(node.anyOf ?? []), ...(node.oneOf ?? [])];
  if (path.length > 0) {
    if (node.properties) yield { path, value: { [STRAY]: 1 }, stray: true };
    for (const value of node.enum ?? []) yield { path, value, listed: true };
    if (!node.enum && options.length === 0) yield { path, value: SAMPLES[node.type] ?? {} };
  }
  for (const option of options) yield* samples(option, file, path);
  if (node.items) yield* samples(node.items, file, [...path, 0]);
  if (node.additionalProperties?.properties) yield* samples(node.additionalProperties, file, [...path, "key"]);
  for (const [key, field] of Object.entries(node.properties ?? {})) yield* samples(field, file, [...path, key]);
}

const nested = (path, value) => path.reduceRight((inner, key) => (key === 0 ? [inner] : { [key]: inner }), value);

function faultsOf({ path, listed, stray }, findings) {
  const field = fieldName(path);
  if (stray) {
    // Where a made-up field draws no remark, neither would a real one that we had missed.
    const noticed = findings.some(({ code }) => code === "unknown-field" || code === "unsupported");
    return noticed || SERVER_SET.has(path[0]) ? [] : { field, message: "takes any field in silence" };
  }
  return findings.flatMap((finding) => {
    const name = finding.path.findLast((key) => typeof key === "string");
    if (finding.code === "unknown-field") return finding;
    if (finding.code === "unsupported" && !new RegExp(`[\`.]${name}[\`.[]`).test(TABLE))
      return { ...finding, message: "is unsupported, but docs/compatibility.md does not say so" };
    // One schema lists the kinds for every reference, but each place takes only some of them.
    const refused = listed && name !== "kind" && finding.field === field && finding.message.includes("not one of");
    return refused ? finding : [];
  });
}

function judge(type: string, schema, file: string): string | undefined {
  const findingsFor = (fields) => parsed({ name: "subject", ...fields, type }).findings;
  assert.ok(TABLE.includes(`\`${type}\``), "docs/compatibility.md does not list the kind");
  if (!registry.kinds.has(type)) {
    const findings = findingsFor({});
    assert.ok(
      findings.every(({ code }) => code === "unsupported"),
      described(findings),
    );
    return described(findings);
  }
  const faults = [...samples(schema, file)].flatMap((sample) =>
    faultsOf(sample, findingsFor(nested(sample.path, sample.value))),
  );
  assert.ok(faults.length === 0, described(faults));
  return undefined;
}

const suite: Suite = async (referenceDir) => {
  const dir = join(referenceDir, "kuma/schemas");
  const results = filesUnder(dir)
    .filter((file) => basename(file) === "rest.yaml")
    .flatMap((relative) => {
      const file = join(dir, relative);
      const items = Object.entries(yamlIn(file).components?.schemas ?? {}).filter(([name]) => name.endsWith("Item"));
      return items.map(([name, schema]) => judged(dirname(relative), () => judge(name.slice(0, -4), schema, file)));
    });
  return results.length === 0 ? {} : { schemas: await Promise.all(results) };
};

export default suite;
