import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { describeWithEnvoy, startEnvoy } from "../../support/envoy.ts";
import { HOST, nextPort, tcpBackend, tcpSay } from "../../support/network.ts";
import { until } from "../../support/wait.ts";

describeWithEnvoy("examples/xds-server", () => {
  test("it steers Envoy to the backends that are typed, and exits when its input ends", async () => {
    const folder = await mkdtemp(join(tmpdir(), "meshloom-"));
    onTestFinished(() => rm(folder, { recursive: true }));
    const [xds, port, file] = [`${HOST}:${nextPort()}`, nextPort(), join(folder, "envoy.json")];
    const child = spawn("node_modules/.bin/jiti", [
      "examples/xds-server/control-plane.ts",
      xds,
      `${HOST}:${port}`,
      file,
    ]);
    onTestFinished(() => void child.kill());
    let output = "";
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (chunk) => (output += chunk));
    const says = (text: string) => until(() => expect(output).toContain(text));
    await says("envoy -c");
    const bootstrap = JSON.parse(await readFile(file, "utf8"));
    await startEnvoy({ id: "unused", xds, editBootstrap: (standard) => void Object.assign(standard, bootstrap) });

    for (const name of ["blue", "green"]) {
      const line = `${HOST}:${(await tcpBackend(name)).port}`;
      child.stdin.write(`${line}\n`);
      await says(`accepted: ${line}`);
      await until(async () => (await tcpSay(port)) === `${name}:hi`);
    }
    child.stdin.end("not-an-address:80\n");
    expect(await once(child, "close")).toEqual([0, null]);
    expect(output).toContain("refused: NackError: edge rejected endpoints: malformed IP address");
  });
});
