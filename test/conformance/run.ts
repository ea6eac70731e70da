// Runs the reference cases in REFERENCE_DIR, in place. Arguments narrow it to the files of `sets/` that they name.
import { existsSync, readdirSync } from "node:fs";
import { resolve } from "node:path";
import type { Suite } from "./case.ts";

const referenceDir = resolve(process.env.REFERENCE_DIR ?? "../shared");
const only = process.argv.slice(2);
const files = readdirSync(new URL("sets", import.meta.url)).filter(
  (file) => only.length === 0 || only.some((name) => file.startsWith(name)),
);

let total = 0;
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
    total += results.length;
  }
}
if (total === 0) {
  console.error(`SKIPPED: there are no reference cases in ${referenceDir}; set REFERENCE_DIR.`);
  if (process.env.CI === "true") process.exitCode = 1;
}
