// Follows docs/guides/moving-from-kuma.md, by running the commands that are on the page.
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { serverCertificates } from "../support/access.ts";
import { apiAt } from "../support/api.ts";
import { describeWithEnvoy, ENVOY } from "../support/envoy.ts";
import { kumaExport } from "../support/kuma-export.ts";
import { get, HOST, httpBackend, nextPort } from "../support/network.ts";
import { project, ROOT } from "../support/project.ts";
import { testAuthority, tlsGet } from "../support/tls.ts";
import { until } from "../support/wait.ts";

const PAGE = readFileSync(join(ROOT, "docs/guides/moving-from-kuma.md"), "utf8");
const COMMANDS = Array.from(PAGE.matchAll(/^```sh\n([^]*?)^```/gm), ([, block]) =>
  block
    .replaceAll(/\\\n\s*/g, "")
    .trim()
    .split("\n"),
).flat();
const MAIN = join(ROOT, "dist/cli/main.js");

/** As kuma-dp would have been given it. */
const template = (service: string, port: number, servicePort: number, outbound: object[] = []) => `type: Dataplane
mesh: default
name: {{ name }}
networking:
  address: {{ address }}
  inbound:
    - port: ${port}
      servicePort: ${servicePort}
      serviceAddress: {{ address }}
      tags: { kuma.io/service: ${service}, kuma.io/protocol: http, version: v1 }
  outbound: ${JSON.stringify(outbound)}
`;

describeWithEnvoy("moving from Kuma", () => {
  test("leads from an export to traffic, under Kuma's policies and with its CA", async () => {
    const [xdsPort, apiPort, ordersPort, outboundPort] = [nextPort(), nextPort(), nextPort(), nextPort()];
    const [app, kumaCa, server] = await Promise.all([httpBackend("orders"), testAuthority(2048), serverCertificates()]);
    const backendRef = { kind: "MeshService", name: "orders", port: ordersPort };
    const { dir, run } = project({
      "kuma.yaml": kumaExport(kumaCa, ordersPort),
      "orders.yaml": template("orders", ordersPort, app.port),
      "web.yaml": template("web", nextPort(), nextPort(), [{ address: HOST, port: outboundPort, backendRef }]),
      "ca.pem": server.caCert,
      "cert.pem": server.cert,
      "key.pem": server.key,
    });
    const call = apiAt(`${HOST}:${apiPort}`, { ca: server.caCert });

    async function follow(command: string): Promise<string> {
      const local = command
        .replaceAll(/\b(\d+\.\d+\.\d+\.\d+|mesh\.example\.com)\b/g, HOST)
        .replace(/:5678\b/, `:${xdsPort}`)
        .replace(/:5681\b/, `:${apiPort}`)
        .replace(/^meshloom/, `exec "${process.execPath}" "${MAIN}"`);
      if (!local.endsWith("&")) {
        const { code, stdout, stderr } = await run("sh", "-c", local);
        expect(code, `${command}\n${stdout}${stderr}`).toBe(0);
        return stdout + stderr;
      }
      const env = {
        PATH: process.env.PATH,
        ENVOY_BIN: ENVOY,
        MESHLOOM_READINESS: `${HOST}:${nextPort()}`,
        MESHLOOM_CONCURRENCY: "1",
      };
      const child = spawn("sh", ["-c", local.slice(0, -1)], { cwd: dir, env, stdio: "ignore" });
      onTestFinished(() => void child.kill("SIGKILL"));
      const ready = command.includes(" run ")
        ? () => call("GET /readyz")
        : () => apiAt(env.MESHLOOM_READINESS)("GET /ready");
      await until(async () => (await ready()).status === 200);
      return "";
    }

    const printed: Record<string, string> = {};
    for (const command of COMMANDS.filter((each) => !each.startsWith("kumactl"))) {
      printed[command.split(" ")[1]] = await follow(command);
      // What the page does for one workload is done for its caller too.
      if (command.includes("orders")) await follow(command.replaceAll("orders", "web"));
    }
    expect(Object.keys(printed)).toEqual(["validate", "run", "token", "apply", "agent", "status"]);
    expect(printed.validate).toMatch(/GlobalSecret is not supported/);
    expect(printed.status).toMatch(/default\.orders-1 +synced[^]*default\.web-1 +synced/);
    expect(await get(outboundPort)).toMatchObject({ status: 200, body: "orders", headers: { "x-from": "kuma" } });

    const issuedByKuma = (service: string) =>
      kumaCa.issue([`spiffe://default/${service}`, `kuma://kuma.io/service/${service}`]);
    expect([await tlsGet(ordersPort, issuedByKuma("web")), await tlsGet(ordersPort, issuedByKuma("other"))]).toEqual([
      200, 403,
    ]);
    // This is all that `kumactl config control-planes add` asks.
    expect((await call("GET /")).body.product).toBe("Kuma");
  });

  test("names only flags that the agent has", async () => {
    const { stdout: help } = await project().meshloom("agent --help");
    const flags = Array.from(
      PAGE.matchAll(/^\|.+\| (.+) \|$/gm),
      ([, ours]) => ours.match(/(?<=`)-[\w-]+/g) ?? [],
    ).flat();
    expect(flags.length).toBeGreaterThan(9);
    for (const flag of flags) expect(help).toMatch(new RegExp(` ${flag}[ ,]`));
  });
});
