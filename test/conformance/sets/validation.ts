// Kuma's cases for which specs are accepted, and which fields are blamed in those that are not.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { judged, type Suite } from "../case.ts";
import { assertAlike } from "../kuma/compare.ts";
import { caseNames, described, documentsIn, parsedLeniently, registry, yamlIn } from "../kuma/files.ts";

const fieldsOf = (list): string[] => [...new Set<string>(list.map(({ field }) => field))].toSorted();
const isWithin = (field: string, outer: string) =>
  `${field}.`.replaceAll("[", ".[").startsWith(`${outer}.`.replaceAll("[", ".["));

function judge(type: string, stem: string): string | undefined {
  const [spec = {}] = documentsIn(`${stem}.input.yaml`);
  const { resource, findings } = parsedLeniently({ type, name: "subject", mesh: "default", spec });
  const unsupported = findings.filter(({ code }) => code === "unsupported");
  if (!registry.kinds.has(type) && unsupported.length > 0) return described(unsupported);

  const file = [`${stem}.output.yaml`, `${stem}.golden.yaml`].find((each) => existsSync(each));
  const theirs = fieldsOf((file && yamlIn(file)?.violations) ?? []);
  const ours = fieldsOf(findings.filter(({ severity, code }) => severity === "error" && code !== "unsupported"));
  // We need not look inside a field that we do not support.
  const unseen = theirs.filter(
    (field) => !ours.includes(field) && unsupported.some((each) => isWithin(field, each.field)),
  );
  assertAlike(
    ours,
    theirs.filter((field) => !unseen.includes(field)),
    "fields in error",
  );
  if (unseen.length > 0 || (theirs.length === 0 && unsupported.length > 0)) return described(unsupported);
  assert.equal(resource !== undefined, theirs.length === 0, "whether it loads");
  return undefined;
}

const suite: Suite = async (referenceDir) => {
  const run = async (set: string, kindOf: (name: string) => string) => {
    const dir = join(referenceDir, "kuma", set);
    const results = caseNames(dir).map((name) => judged(name, () => judge(kindOf(name), join(dir, name))));
    return results.length === 0 ? {} : { [set]: await Promise.all(results) };
  };
  return { ...(await run("validation", dirname)), ...(await run("passthrough-validation", () => "MeshPassthrough")) };
};

export default suite;
