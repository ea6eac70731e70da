import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { folderWith } from "../support/folder.ts";
import { ROOT } from "../support/project.ts";

const prose = (file: string) => readFileSync(file, "utf8").replaceAll(/^```[^]*?^```/gm, "");

/** As GitHub makes them from headings. */
const anchorsOf = (file: string) =>
  Array.from(prose(file).matchAll(/^#+ (.+)$/gm), ([, title]) =>
    title
      .toLowerCase()
      .replaceAll(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

function brokenLinks(page: string): string[] {
  return Array.from(prose(page).matchAll(/\]\((?!\w+:)([^)\s]+)\)/g), ([, link]) => link).filter((link) => {
    const [path, anchor] = link.split("#");
    const target = path ? join(dirname(page), path) : page;
    return !existsSync(target) || (anchor !== undefined && !anchorsOf(target).includes(anchor));
  });
}

test("every relative link in the manual and the examples leads somewhere", () => {
  const pages = ["docs", "examples"]
    .flatMap((folder) => readdirSync(join(ROOT, folder), { recursive: true }).map((file) => join(folder, file)))
    .filter((file) => file.endsWith(".md") && !file.includes("node_modules"));
  expect(pages).toContain("docs/guides/first-mesh.md");
  const broken = ["README.md", ...pages].flatMap((page) =>
    brokenLinks(join(ROOT, page)).map((link) => `${page}: ${link}`),
  );
  expect(broken).toEqual([]);
});

test("a missing file or heading is found", () => {
  const { path } = folderWith({ "a.md": "# A pod's `id`\n[1](#a-pods-id) [2](a.md#pods) [3](b.md) [4](https://b.md)" });
  expect(brokenLinks(path("a.md"))).toEqual(["a.md#pods", "b.md"]);
});
