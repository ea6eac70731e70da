// Runs the page's commands in one shell, as its reader would, on an address of our own.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { describeWithEnvoy, ENVOY } from "../support/envoy.ts";
import { HOST, nextPort } from "../support/network.ts";
import { project, ROOT } from "../support/project.ts";

const PAGE = readFileSync(join(ROOT, "docs/guides/first-mesh.md"), "utf8");

describeWithEnvoy("the first mesh", () => {
  test("works as it is written, and leaves nothing running", async () => {
    const { dir } = project({
      "bin/meshloom": `#!/bin/sh\nexec '${process.execPath}' '${ROOT}/dist/cli/main.js' "$@"`,
    });
    chmodSync(`${dir}/bin/meshloom`, 0o755);
    const ports = { 7000: nextPort(), 8080: nextPort(), 9000: nextPort() };
    const blocks = [...PAGE.matchAll(/^```(sh|text)\n([^]*?)^```/gm)];
    const script = blocks
      .map(([, language, block]) => (language === "sh" ? block : "echo END-OF-STEP\n"))
      .join("")
      .replace("outbound: [{", "$& address: 127.0.0.1,")
      .replaceAll("127.0.0.1", HOST)
      .replaceAll(/\b[789]0[08]0\b/g, (written) => ports[written]);
    const env = {
      PATH: `${dir}/bin:${process.env.PATH}`,
      ENVOY_BIN: ENVOY,
      MESHLOOM_XDS: `${HOST}:${nextPort()}`,
      MESHLOOM_API: `${HOST}:${nextPort()}`,
      MESHLOOM_READINESS: `${HOST}:0`,
    };
    const shell = spawn("sh", ["-ec", `${script}wait`], {
      cwd: dir,
      env,
      detached: true,
      stdio: ["ignore", "pipe", "inherit"],
    });
    onTestFinished(() => {
      if (shell.exitCode !== 0) process.kill(-shell.pid!, "SIGKILL");
    });
    const stdout = text(shell.stdout);

    expect(await once(shell, "exit")).toEqual([0, null]);
    const shown = blocks.filter(([, language]) => language === "text").map(([, , block]) => block.trimEnd());
    expect(shown).toHaveLength(3);
    expect((await stdout).split("END-OF-STEP\n")).toEqual([...shown.map((each) => expect.stringContaining(each)), ""]);
  });
});
