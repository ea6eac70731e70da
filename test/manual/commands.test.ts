// docs/commands.md is written from the commands' own definitions. After changing one, run `make docs`.
import { join } from "node:path";
import { expect, test } from "vitest";
import { COMMANDS, OVERVIEW } from "../../pkg/cli/commands.ts";
import { project, ROOT } from "../support/project.ts";

function flagLine({ flags, description, argChoices, defaultValue, mandatory }) {
  const notes = [
    mandatory && "required",
    argChoices && `\`${argChoices.join("|")}\``,
    defaultValue !== undefined && `by default \`${defaultValue}\``,
  ];
  return `- \`${flags}\`: ${[description, ...notes].filter(Boolean).join("; ")}`;
}

/** A flag that several commands share is described under the first of them. */
function page(): string {
  const described = new Set<string>();
  const sections = COMMANDS.flatMap(({ name, description, details = "", operands, flags }) => {
    const shared = flags.filter((flag) => described.has(flagLine(flag))).map(({ long }) => `\`${long}\``);
    const own = flags.map(flagLine).filter((line) => !described.has(line));
    for (const line of own) described.add(line);
    const summary = `${description[0].toUpperCase()}${description.slice(1)}. ${details}`;
    return [
      `## ${name}`,
      operands && `\`meshloom ${name} ${operands}\``,
      summary.trim(),
      own.join("\n"),
      shared.length > 0 && `As above: ${shared.join(", ")}.`,
    ];
  });
  const head = ["# Commands", "`make docs` generates this page from the text of `meshloom --help`.", OVERVIEW];
  return `${[...head, ...sections].filter(Boolean).join("\n\n")}\n`;
}

test("the reference of commands is up to date; if not, run `make docs`", async () => {
  await expect(page()).toMatchFileSnapshot(join(ROOT, "docs/commands.md"));
});

test("--help says what the reference does", async () => {
  const help = async (line: string) => (await project().meshloom(line)).stdout.replaceAll(/\s+/g, " ");
  const [overall, apply] = await Promise.all([help("--help"), help("apply --help")]);
  expect(overall).toContain(OVERVIEW.replaceAll(/\s+/g, " "));
  for (const { description } of COMMANDS) expect(overall).toContain(description);
  expect(apply).toContain(COMMANDS.find(({ name }) => name === "apply").details);
});
