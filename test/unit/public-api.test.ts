// What we promise to keep. After a deliberate addition, update the report with `vitest -u`.
// The report as it was released is in test/released, where `vitest -u` does not reach.
import { readFileSync } from "node:fs";
import { basename, join, relative } from "node:path";
import { expect, test } from "vitest";
import { COMMANDS } from "../../pkg/cli/commands.ts";
import { removals } from "../released/api-report.ts";
import { exportsOf, reachableFrom, unexportedTypes } from "../released/declarations.ts";
import { folderWith } from "../support/folder.ts";

const ROOT = join(import.meta.dirname, "../..");

const ENTRY_POINTS = Object.entries<any>(JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8")).exports).flatMap(
  ([path, { types }]) => (types ? { name: join("meshloom", path), file: join(ROOT, types) } : []),
);

async function apiReport(): Promise<string> {
  const sections = ENTRY_POINTS.map(
    ({ name, file }) => `# ${name}\n${[...exportsOf(file).keys()].toSorted().join("\n")}`,
  );
  for (const usage of COMMANDS.toSorted((a, b) => a.name.localeCompare(b.name))) {
    sections.push(
      `# command: meshloom ${usage.name}\n${usage.flags
        .map(({ flags }) => flags)
        .toSorted()
        .join("\n")}`,
    );
  }
  const ours = reachableFrom(ENTRY_POINTS.map(({ file }) => file)).filter(({ file }) => !file.includes("generated"));
  sections.push(`# Declarations, with the types that they mention\n${ours.map(({ text }) => text).join("\n")}`);
  return `${sections.join("\n\n")}\n`;
}

const RELEASED = readFileSync(join(ROOT, "test/released/public-api.txt"), "utf8");

test("the report of the public API is up to date", async () => {
  await expect(await apiReport()).toMatchFileSnapshot(join(ROOT, "docs/public-api.txt"));
});

test("all that was released is still there", async () => {
  expect(removals(RELEASED, await apiReport())).toEqual([]);
});

test("every type in a public signature can be imported", () => {
  const hidden = unexportedTypes(ENTRY_POINTS.map(({ file }) => file));
  expect(hidden.map(({ name, file }) => `${name} of ${relative(ROOT, file)}`)).toEqual([]);
});

test("a type that cannot be imported is found, however it is reached", () => {
  const { path } = folderWith({
    "index.d.ts": `export { make, type Inner as Renamed } from "./a.ts";\nexport * from "./b.ts";`,
    "a.d.ts": [
      `import type { Imported as Alias } from "./c.ts";`,
      `interface Base {\n    deep: Alias;\n}`,
      `export interface Inner extends Base {\n    /** Unused */\n    kind: "Unused";\n}`,
      `interface Options {\n}`,
      `interface Unused {\n}`,
      `export declare function make(inner: Inner, options: Options): import("./c.ts").Inferred;`,
    ].join("\n"),
    "b.d.ts": `export interface Options {\n}`,
    "c.d.ts": `export type Imported = 1;\nexport declare abstract class Inferred {\n}`,
  });
  const hidden = unexportedTypes([path("index.d.ts")]).map(({ name, file }) => `${name} ${basename(file)}`);
  expect(hidden).toEqual(["Base a.d.ts", "Imported c.d.ts", "Inferred c.d.ts", "Options a.d.ts"]);
});

test.for([
  ["an export", "\nworkloadName\n", "\n", "meshloom/plugin workloadName"],
  ["a command", "meshloom status", "meshloom state", "meshloom status"],
  ["a flag", "\n--sotw\n", "\n", "meshloom agent --sotw"],
  ["a short flag", "-m, --mesh", "--mesh", "meshloom delete -m"],
  ["a flag's list", "--from <path...>", "--from <path>", "meshloom diff --from <> ..."],
  ["a method", "    unpublish(group: string): void;\n", "", "meshloom/xds XdsServer unpublish"],
  ["an argument", "(address: string, port: number)", "(address: string)", "meshloom/xds socketAddress argument-2"],
  ["a member of an unexported type", "    listen?: string;\n", "", "meshloom ControlPlaneOptions xds listen"],
  ["an inherited member", "Options extends XdsAccessOptions", "Options", "meshloom/xds XdsServerOptions tls"],
  ["a picked member", '"addService"', '"bind"', "meshloom ControlPlaneOptions xds server addService"],
  ["a choice", ', "mysql"]', "]", 'meshloom Protocol "mysql"'],
])("the loss of %s is noticed", ([, text, replacement, lost]) => {
  expect(removals(RELEASED, RELEASED.replace(text, replacement))).toContain(lost);
});

test("additions, and new names for what callers cannot name, are no loss", () => {
  const report = RELEASED.replaceAll(/\b(PROTOCOLS|Conf)\b/g, "Other$1")
    .replace("(address: string, port: number)", "(host: string, port: number, options?: object)")
    .replace("--from <path...>", "--from <file...>\n--quiet")
    .replace("interface Grant {", "interface Grant {\n    reason?: string;")
    .replace('"mysql"]', '"mysql", "redis"]');
  expect(removals(RELEASED, report)).toEqual([]);
});
