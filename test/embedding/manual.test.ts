import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { project, ROOT } from "../support/project.ts";

const PAGE = readFileSync(join(ROOT, "docs/embedding.md"), "utf8");
const CODE = Array.from(PAGE.matchAll(/^```ts\n([^]*?)^```/gm), ([, text]) => text).join("\n");

test("the examples compile as one program, give what they say, and let the process end", async () => {
  const checked = CODE.replaceAll(/^(.+); \/\/ => (.+)$/gm, "void assert.deepEqual($1, $2);");
  expect(checked).not.toContain("// =>");
  const compilerOptions = {
    strict: true,
    module: "nodenext",
    target: "es2023",
    skipLibCheck: true,
    types: ["node"],
    typeRoots: [join(ROOT, "node_modules/@types")],
  };
  const { tool, run, installMeshloom } = project({
    "package.json": { type: "module" },
    "tsconfig.json": { compilerOptions },
    "main.ts": `import assert from "node:assert/strict";\n${checked}\nconsole.log("done");`,
  });
  installMeshloom();
  expect(await tool("tsc", "--pretty", "false")).toMatchObject({ code: 0, stdout: "" });
  expect(await run(process.execPath, "main.js")).toEqual({ code: 0, stdout: "done\n", stderr: "" });
});
