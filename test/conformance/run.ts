// Runs the reference cases in REFERENCE_DIR, in place. Arguments narrow it to the files of `sets/` that they name.
// Each case in passed.txt must still pass. Add a line there when you make another pass.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { resolve } from "node:path";
import type { Suite } from "./case.ts";

const referenceDir = resolve(process.env.REFERENCE_DIR ?? "../shared");
const only = process.argv.slice(2);
const files = readdirSync(new URL("sets", import.meta.url)).filter(
  (file) => only.length === 0 || only.some((name) => file.startsWith(name)),
);

/** As `<set>/<name>`. A name may be that of several cases. */
const passed: string[] = [];
const setsRun = new Set<string>();
for (const file of existsSync(referenceDir) ? files.toSorted() : []) {
  const { default: suite }: { default: Suite } = await import(`./sets/${file}`);
  for (const [set, results] of Object.entries(await suite(referenceDir))) {
    const count = (wanted: string) => results.filter(({ outcome }) => outcome === wanted).length;
    const remarks = results.filter(({ outcome, detail }) => outcome !== "passed" || detail !== undefined);
    for (const remark of new Set(remarks.map(({ outcome, detail }) => `${outcome}: ${detail}`))) {
      const alike = remarks.filter(({ outcome, detail }) => `${outcome}: ${detail}` === remark);
      const [{ outcome, detail }] = alike;
      console.error(`  ${outcome} ${set}/${alike.map(({ name }) => name).join(", ")}: ${detail}`);
    }
    console.log(`${set}: ${count("passed")} passed, ${count("failed")} failed, ${count("unsupported")} unsupported`);
    if (count("failed") > 0) process.exitCode = 1;
    if (results.length > 0) setsRun.add(set);
    for (const { name, outcome } of results) if (outcome === "passed") passed.push(`${set}/${name}`);
  }
}
if (setsRun.size === 0) {
  console.error(`SKIPPED: there are no reference cases in ${referenceDir}; set REFERENCE_DIR.`);
  if (process.env.CI === "true") process.exitCode = 1;
} else {
  const passedBefore = readFileSync(new URL("passed.txt", import.meta.url), "utf8")
    .trim()
    .split("\n");
  for (const name of passedBefore.filter((each) => only.length === 0 || setsRun.has(each.split("/")[0]))) {
    if (passed.includes(name)) passed.splice(passed.indexOf(name), 1);
    else {
      console.error(`REGRESSED: ${name} passed before, and now fails, is unsupported or is gone`);
      process.exitCode = 1;
    }
  }
}
