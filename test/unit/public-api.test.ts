// What we promise to keep. After a deliberate addition, update the report with `vitest -u`.
// The report as it was released is in test/released, where `vitest -u` does not reach.
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { COMMANDS } from "../../pkg/cli/commands.ts";
import { removals } from "../released/api-report.ts";

const ROOT = join(import.meta.dirname, "../..");

/** A declaration file's top-level statements, without comments. The compiler starts each at the margin. */
const statements = (file: string) =>
  readFileSync(file, "utf8")
    .replaceAll(/^ *\/\*\*[^]*?\*\/\n/gm, "")
    .trim()
    .split(/\n(?=[a-z])/);

/** The names that a statement brings in from one of our own files. */
function links(file: string, statement: string) {
  const [, names, from] =
    /^(?:import|export)(?: type)? (?:\{(.*)\}|\* as \w+) from "(\..*)\.ts";$/.exec(statement) ?? [];
  if (!from || from.includes("generated")) return undefined;
  return {
    file: join(dirname(file), `${from}.d.ts`),
    names: names?.split(",").map((name) => name.replace(/^\s*(type )?/, "").trim()),
  };
}

/** Adds the name's declaration, and those of the types that it mentions. */
function collect(file: string, name: string, found: Map<string, string>) {
  for (const statement of statements(file)) {
    const link = links(file, statement);
    if (link?.names?.includes(name)) return collect(link.file, name, found);
    if (
      /^(?:export )?(?:declare )?(?:const|function|class|interface|type) (\w+)/.exec(statement)?.[1] !== name ||
      found.has(`${name} ${file}`)
    )
      continue;
    found.set(`${name} ${file}`, statement.replace(/^(export )?(declare )?/, ""));
    for (const word of new Set(statement.match(/\b[A-Z]\w+/g))) collect(file, word, found);
  }
}

function exportsOf(file: string, found: Map<string, string>): string[] {
  return statements(file).flatMap((statement) => {
    const namespace = /^export \* as (\w+)/.exec(statement)?.[1];
    if (namespace) return exportsOf(links(file, statement)!.file, found).map((name) => `${namespace}.${name}`);
    const [, list, declared] = /^export (?:(?:type )?\{(.*)\}|(?:declare )?\w+ (\w+))/.exec(statement) ?? [];
    const names = (list ?? declared ?? "")
      .split(",")
      .map((name) => name.replace(/^\s*(type )?/, "").trim())
      .filter(Boolean);
    for (const name of names) collect(file, name, found);
    return names;
  });
}

async function apiReport(): Promise<string> {
  const { exports } = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
  const found = new Map<string, string>();
  const sections = Object.entries<any>(exports).flatMap(([path, { types }]) =>
    types ? `# ${join("meshloom", path)}\n${exportsOf(join(ROOT, types), found).toSorted().join("\n")}` : [],
  );
  for (const usage of COMMANDS.toSorted((a, b) => a.name.localeCompare(b.name))) {
    sections.push(
      `# command: meshloom ${usage.name}\n${usage.flags
        .map(({ flags }) => flags)
        .toSorted()
        .join("\n")}`,
    );
  }
  sections.push(
    `# Declarations, with the types that they mention\n${[...found.keys()]
      .toSorted()
      .map((key) => found.get(key))
      .join("\n")}`,
  );
  return `${sections.join("\n\n")}\n`;
}

const RELEASED = readFileSync(join(ROOT, "test/released/public-api.txt"), "utf8");

test("the report of the public API is up to date", async () => {
  await expect(await apiReport()).toMatchFileSnapshot(join(ROOT, "docs/public-api.txt"));
});

test("all that was released is still there", async () => {
  expect(removals(RELEASED, await apiReport())).toEqual([]);
});

test.for([
  ["an export", "\nworkloadName\n", "\n", "meshloom/plugin workloadName"],
  ["a command", "meshloom status", "meshloom state", "meshloom status"],
  ["a flag", "\n--sotw\n", "\n", "meshloom bootstrap --sotw"],
  ["a short flag", "-m, --mesh", "--mesh", "meshloom delete -m"],
  ["a flag's list", "--from <path...>", "--from <path>", "meshloom diff --from <> ..."],
  ["a method", "    unpublish(group: string): void;\n", "", "meshloom/xds XdsServer unpublish"],
  ["an argument", "(address: string, port: number)", "(address: string)", "meshloom/xds socketAddress argument-2"],
  ["a member of an unexported type", "    listen?: string;\n", "", "meshloom ControlPlaneOptions xds listen"],
  ["an inherited member", "Options extends AdsAccess", "Options", "meshloom/xds XdsServerOptions tls"],
  ["a choice", ', "mysql"]', "]", 'meshloom Protocol "mysql"'],
])("the loss of %s is noticed", ([, text, replacement, lost]) => {
  expect(removals(RELEASED, RELEASED.replace(text, replacement))).toContain(lost);
});

test("additions, and new names for what callers cannot name, are no loss", () => {
  const report = RELEASED.replaceAll(/\b(XdsOptions|AdsAccess|PROTOCOLS|OutboundHooks|Conf)\b/g, "Other$1")
    .replace("(address: string, port: number)", "(host: string, port: number, options?: object)")
    .replace("--from <path...>", "--from <file...>\n--quiet")
    .replace("interface Grant {", "interface Grant {\n    reason?: string;")
    .replace('"mysql"]', '"mysql", "redis"]');
  expect(removals(RELEASED, report)).toEqual([]);
});
