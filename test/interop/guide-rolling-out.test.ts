import { chmodSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { isRunning, startAgent } from "../support/agent.ts";
import { describeWithEnvoy, ENVOY } from "../support/envoy.ts";
import { HOST, httpBackend, nextPort } from "../support/network.ts";
import { project, ROOT } from "../support/project.ts";
import { caller, NO_RETRIES, service, workload } from "../support/resources.ts";
import { until } from "../support/wait.ts";
import { httpCall, steadyLoad } from "../xds/envoy/load.ts";
import { startReplica } from "./replica.ts";

const PAGE = readFileSync(join(ROOT, "docs/guides/rolling-out.md"), "utf8");

describeWithEnvoy("the guide to rolling out", () => {
  test("works as it is written, and fails no call", async () => {
    const { dir, write, run } = project({
      "mesh/mesh.json": NO_RETRIES,
      "bin/meshloom": `#!/bin/sh\nexec '${process.execPath}' '${ROOT}/dist/cli/main.js' "$@"`,
    });
    chmodSync(`${dir}/bin/meshloom`, 0o755);
    const plane = await startReplica("--state", `${dir}/state`);
    const settings = [`PATH=${dir}/bin:${process.env.PATH}`, `ENVOY_BIN=${ENVOY}`, "NO_PROXY=*", "no_proxy=*"];
    const readinessPort = nextPort();
    const addresses = { XDS: plane.xds, API: plane.api, READINESS: `${HOST}:${readinessPort}` };
    const env = [...settings, ...Object.entries(addresses).map(([name, value]) => `MESHLOOM_${name}=${value}`)];
    const shell = (script: string) => run("env", ...env, "sh", "-ec", script);
    expect(await shell("meshloom apply -f mesh")).toMatchObject({ code: 0 });

    const [oldApp, newApp, outbound] = [await httpBackend("old"), await httpBackend("new"), nextPort()];
    const inbound = {
      name: "http",
      port: nextPort(),
      servicePort: oldApp.port,
      serviceAddress: HOST,
      protocol: "http",
    };
    const old = startAgent(plane.xds, workload("orders-1", "orders", inbound), ["--drain-time", "1"]);
    write("orders-1.pid", String(old.child.pid));
    await old.ready();
    const web = startAgent(
      plane.xds,
      caller("web", { [outbound]: { backendRef: service("orders", { port: inbound.port }) } }),
    );
    await web.ready();
    await until(httpCall(outbound));
    const load = steadyLoad(httpCall(outbound), httpCall(outbound, true));

    const ours = {
      "127.0.0.1": HOST,
      "10.0.0.8": HOST.replace(/\.\d+/, (part) => `.${Number(part.slice(1)) + 100}`),
      8080: newApp.port,
      9000: inbound.port,
      9902: readinessPort,
    };
    const blocks = [...PAGE.matchAll(/^```(sh|text)\n([^]*?)^```/gm)];
    expect(blocks.length).toBeGreaterThan(5);
    let output = "";
    for (const [, language, text] of blocks) {
      if (language === "text") expect(output).toContain(text.trimEnd());
      else {
        const script = text.replaceAll(/\b(\d+(\.\d+){3}|\d{4})\b/g, (written) => ours[written]);
        // To a file, since a job in the background would hold a pipe open.
        const { code, stderr } = await shell(`exec > output\n${script}`);
        if (script.includes("orders-2.pid")) {
          const pid = Number(readFileSync(`${dir}/orders-2.pid`, "utf8"));
          onTestFinished(() => {
            if (isRunning(pid)) process.kill(pid, "SIGKILL");
          });
        }
        output = readFileSync(`${dir}/output`, "utf8");
        expect(code, `${script}\n${output}\n${stderr}`).toBe(0);
      }
    }

    expect(await old.exited).toEqual([0, null]);
    oldApp.stop();
    await load.turn();
    expect(load.failures).toEqual([]);
    expect(Object.keys(load.answers)).toEqual(["old", "new"]);
    expect(await web.admin("/config_dump?resource=dynamic_route_configs")).toContain('"timeout": "4s"');
  });
});
