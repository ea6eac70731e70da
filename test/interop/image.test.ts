// With no container engine, the Dockerfile's steps are followed in a folder for each stage. That leaves out the base
// images and the packages from Debian.
import { execFile } from "node:child_process";
import { cpSync, existsSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { folderWith } from "../support/folder.ts";
import { ROOT } from "../support/project.ts";

const run = promisify(execFile);
const linesOf = (file: string) => readFileSync(join(ROOT, file), "utf8").split("\n");
const SENT = linesOf(".dockerignore").flatMap((line) =>
  line.startsWith("!") ? new RegExp(`^${line.slice(1).replaceAll("*", ".*")}$`) : [],
);

/** Returns the last stage's folder, and its settings by instruction. */
async function build() {
  const { path, write } = folderWith();
  write("envoy/usr/local/bin/envoy", "");
  let [stage, cwd, settings] = ["", "", {} as Record<string, string>];
  for (const line of linesOf("Dockerfile")) {
    const [instruction, ...words] = line.split(" ");
    if (instruction === "FROM") [stage, settings] = [path(words[2] ?? "image"), {}];
    else if (instruction === "WORKDIR") mkdirSync((cwd = join(stage, words[0])), { recursive: true });
    else if (instruction === "RUN" && words[0] !== "apt-get") await run("sh", ["-c", words.join(" ")], { cwd });
    else if (instruction === "COPY") {
      const from = words[0].startsWith("--from=") ? path(words.shift()!.slice("--from=".length)) : ROOT;
      const to = words.pop()!;
      for (const source of words) {
        if (from === ROOT)
          expect(
            SENT.some((name) => name.test(source)),
            `.dockerignore lacks ${source}`,
          ).toBe(true);
        const target = join(to.startsWith("/") ? stage : cwd, to, to.endsWith("/") ? basename(source) : "");
        const filter = (file: string) => file !== join(ROOT, "pkg/envoy/generated");
        cpSync(join(from, source), target, { recursive: true, verbatimSymlinks: true, filter });
      }
    } else settings[instruction] = words.join(" ");
  }
  return { root: stage, settings };
}

test("the Dockerfile's steps give a command that works without the build's tools", { timeout: 600_000 }, async () => {
  const { root, settings } = await build();
  expect(settings).toMatchObject({ USER: "1000:1000", ENTRYPOINT: '["meshloom"]' });
  expect(existsSync(join(root, "opt/meshloom/node_modules/typescript"))).toBe(false);
  const bin = join(root, "usr/local/bin");
  symlinkSync(process.execPath, join(bin, "node"));
  const meshloom = (...args: string[]) => run("meshloom", args, { cwd: dirname(bin), env: { PATH: bin } });

  expect((await meshloom("kubernetes", "--namespace", "kuma-system")).stdout).toBe(
    linesOf("chart/generated.yaml").join("\n"),
  );
  expect((await meshloom("transparent-proxy", "print")).stdout).toContain("redirect");
  // Each has loaded all that it needs by the time that it finds the flag to be wrong.
  await expect(meshloom("agent")).rejects.toThrow("give either --dataplane FILE");
  await expect(meshloom("run", "--store=kubernetes", "--kubeconfig=none", "--api=127.0.0.1:0")).rejects.toThrow(
    "cannot use the kubeconfig none: ENOENT",
  );
});
