import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { describeWithEnvoy, MODES, startEnvoy } from "../support/envoy.ts";
import { folderWith } from "../support/folder.ts";
import { get, httpBackend, nextPort } from "../support/network.ts";
import { startPlane } from "../support/plane.ts";
import { caller, endpoint, toPolicy } from "../support/resources.ts";
import { until } from "../support/wait.ts";

describeWithEnvoy.for(MODES)("a log file that the proxy cannot open (%s)", (mode) => {
  test("is left out and reported, while the traffic, the checks and the other logs go on", async () => {
    const [ledger, audit] = [await httpBackend("ledger"), await httpBackend("audit")];
    const [port, { path }] = [nextPort(), folderWith()];
    const checks = (name: string, eventLogPath: string) =>
      toPolicy("MeshHealthCheck", name, { eventLogPath, http: { path: "/alive" } }, name);
    const backends = ["absent/calls", "calls"].map((name) => ({ type: "File", file: { path: path(name) } }));
    const { plane, xds } = await startPlane([
      endpoint("ledger-1", "ledger", "http", ledger.port),
      endpoint("audit-1", "audit", "http", audit.port),
      caller("web", { [port]: "ledger", [nextPort()]: "audit" }),
      checks("ledger", path("absent/events")),
      checks("audit", path("events")),
      toPolicy("MeshAccessLog", "calls", { backends }),
    ]);
    await startEnvoy({ id: "default.web", xds, mode });

    await until(async () => (await get(port, "/entries")).body === "ledger");
    await until(() => readFileSync(path("calls"), "utf8").includes("/entries"));
    await until(() => readFileSync(path("events"), "utf8").includes("audit"));
    expect(ledger.requests.map(({ url }) => url)).toContain("/alive");
    const reports = () => plane.diagnostics().filter(({ code }) => code !== "proxy-file");
    await until(() =>
      expect(reports()).toMatchObject([
        { resource: "MeshAccessLog/default/calls", message: expect.stringMatching(/^file\.path: .*could not open/) },
        {
          resource: "MeshHealthCheck/default/ledger",
          message: expect.stringMatching(/^eventLogPath: .*could not open/),
        },
      ]),
    );
  });
});
