// Follows the guide: each fault that it names is made, and its commands must show what it says they show.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { describeWithEnvoy, startEnvoy } from "../support/envoy.ts";
import { get, httpBackend, nextPort } from "../support/network.ts";
import { project, ROOT } from "../support/project.ts";
import { instance } from "../support/registering.ts";
import { caller, NO_RETRIES, policy, toPolicy } from "../support/resources.ts";
import { running } from "../support/running.ts";
import { until } from "../support/wait.ts";

const GUIDE = readFileSync(join(ROOT, "docs/guides/why-a-call-fails.md"), "utf8");
const [STATUS, SERVICES, EXPLAIN] = Array.from(GUIDE.matchAll(/^meshloom (.+)$/gm), ([, line]) => line!);

describeWithEnvoy("the guide", () => {
  test("leads to each fault", async () => {
    const [port, appPort, folder] = [nextPort(), nextPort(), project()];
    const mtls = { enabledBackend: "ca", backends: [{ name: "ca", type: "builtin" }] };
    const { xds, origin } = await running([{ ...NO_RETRIES, mtls }, caller("web", { [port]: "orders" })]);
    const ask = async (line: string) => (await folder.meshloom(`${line} --api ${origin}`)).stdout;
    const call = async () => (await get(port)).body;
    const shows = (read: () => Promise<string>, text: string) => {
      expect(GUIDE).toContain(`\`${text}\``);
      return until(async () => expect(await read()).toContain(text));
    };
    const apply = (resource: object) => {
      folder.write("change.json", resource);
      return ask("apply -f change.json --wait");
    };

    await shows(() => ask(STATUS!), "is offline");
    await startEnvoy({ id: "default.wbe", xds, waitUntilReady: false });
    await shows(() => ask(STATUS!), "waiting");
    await startEnvoy({ id: "default.web", xds });
    expect(await ask(SERVICES!)).not.toContain("orders");

    const dataplane = instance("orders-1", "orders", nextPort(), appPort, { serviceProbe: { tcp: {} } });
    await startEnvoy({ id: "default.orders-1", xds, dataplane, health: true });
    await shows(() => ask(SERVICES!), "0/");
    await shows(call, "no healthy upstream");

    await httpBackend("orders", (request, response) => request.url === "/" && response.end("orders"), appPort);
    await shows(call, "RBAC: access denied");
    await shows(() => ask(EXPLAIN!), "call denied");

    await apply(
      policy("MeshTrafficPermission", "all", { from: [{ targetRef: { kind: "Mesh" }, default: { action: "Allow" } }] }),
    );
    await apply(toPolicy("MeshTimeout", "mistyped", { http: { requestTimeout: "9s" } }, "ordrs"));
    await apply(toPolicy("MeshTimeout", "short", { http: { requestTimeout: "0.2s" } }, "orders"));
    await shows(async () => (await get(port, "/slow")).body, "upstream request timeout");
    for (const text of ["call allowed", "http.requestTimeout", "not applied"]) await shows(() => ask(EXPLAIN!), text);
    expect(await ask(EXPLAIN!)).toMatch(/requestTimeout.*MeshTimeout short/);
    expect(await call()).toBe("orders");
  });
});
