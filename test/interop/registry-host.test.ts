import { cpSync, rmSync } from "node:fs";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { expect, test } from "vitest";
import { describeWithChromium, eventually, openPage } from "../support/browser.ts";
import { describeWithEnvoy, startEnvoy } from "../support/envoy.ts";
import { get, HOST, httpBackend, nextPort } from "../support/network.ts";
import { INSTALLING, packedProject } from "../support/packed.ts";
import { until } from "../support/wait.ts";

/** Loaded before the host. It dies just before its Nth change to a file. */
const CRASH = `
import fs from "node:fs/promises";
import { syncBuiltinESMExports } from "node:module";
let left = Number(process.env.CRASH_AT);
for (const name of ["rename", "rm"]) {
  const real = fs[name];
  fs[name] = (...args) => (--left === 0 ? process.kill(process.pid, "SIGKILL") : real(...args));
}
syncBuiltinESMExports();
`;

const instance = (id: string, more = {}) => ({
  id,
  service: id.split("-")[0],
  address: HOST,
  callsOn: HOST,
  port: nextPort(),
  appPort: nextPort(),
  ...more,
});

async function hostProject(files: Record<string, unknown> = {}) {
  const project = await packedProject({ examples: ["registry-host"], files });
  const registry = { status: 200, body: "[]" };
  const { port: registryPort } = await httpBackend("registry", (_, response) =>
    response.writeHead(registry.status).end(registry.body),
  );
  const [xds, port] = [`${HOST}:${nextPort()}`, nextPort()];
  const env = { REGISTRY: `http://${HOST}:${registryPort}/`, XDS: xds, HOST, PORT: String(port), SYNC_MS: "50" };
  const launch = (args: string[] = [], more = {}) =>
    project.startNode([...args, "node_modules/.bin/registry-host"], { ...env, ...more });
  return {
    ...project,
    xds,
    port,
    launch,
    answer: (body: unknown, status = 200) =>
      Object.assign(registry, { status, body: typeof body === "string" ? body : JSON.stringify(body) }),
    start: async () => {
      const host = launch();
      await until(() => host.log().includes("listening"));
      return host;
    },
  };
}

describeWithEnvoy("a host program that mirrors a registry", () => {
  test("loses nothing and deletes nothing by mistake, wherever a sync is killed", INSTALLING, async () => {
    const byHand = { type: "Dataplane", name: "by-hand", networking: { address: HOST, inbound: [] as unknown[] } };
    byHand.networking.inbound.push({ port: nextPort(), tags: { "kuma.io/service": "legacy" } });
    const { answer, start, launch, meshloom, dir, xds, port } = await hostProject({
      "crash.js": CRASH,
      "by-hand.json": byHand,
    });
    const [one, two, outbound] = [await httpBackend("one"), await httpBackend("two"), nextPort()];
    const web = instance("web-1", { calls: { orders: outbound } });
    const [first, second] = [one, two].map((app, at) =>
      instance(`orders-${at + 1}`, { port: app.port, protocol: "tcp" }),
    );
    const before = [web, first, instance("cart-1"), instance("cart-2")];
    const after = [web, second, before[2], instance("cart-3")];
    const namesIn = (instances: { id: string }[]) => ["by-hand", ...instances.map(({ id }) => id)].toSorted();
    const held = async () => JSON.parse((await get(port, "/mesh/dataplanes")).body).items.map(({ name }) => name);
    const answering = async () => (await get(outbound)).body;

    answer(before);
    let host = await start();
    const apply = `apply -f by-hand.json --api http://${HOST}:${port}/mesh`;
    expect(await meshloom(apply)).toMatchObject({ code: 0 });
    await eventually(held).toEqual(namesIn(before));
    const envoy = await startEnvoy({ id: "default.web-1", xds, mode: "delta" });
    expect(await answering()).toBe("one");
    expect(host.log()).toContain("default.web-1 connected");

    for (const [body, status, complaint] of [
      [[], 500, "the registry answered 500"],
      [JSON.stringify(after).slice(0, 150), 200, "JSON"],
      [[web, { ...first, port: "many" }], 200, "nothing was deleted"],
    ] as const) {
      answer(body, status);
      await until(() => host.log().includes(complaint));
      expect([await held(), await answering()]).toEqual([namesIn(before), "one"]);
    }
    answer(before);
    await until(async () => !(await get(port, "/mesh/_diagnostics")).body.includes("many"));
    await host.kill();
    const [state, saved] = [join(dir, "state"), join(dir, "saved")];
    cpSync(state, saved, { recursive: true });

    // The sync writes a journal, then two records, and deletes two and the journal.
    const outcomes: string[] = [];
    for (let crashAt = 1; crashAt <= 6; crashAt++) {
      rmSync(state, { recursive: true });
      cpSync(saved, state, { recursive: true });
      answer(after);
      expect(await launch(["--import", "./crash.js"], { CRASH_AT: String(crashAt) }).exited).toEqual([null, "SIGKILL"]);
      expect(await answering()).toBeOneOf(["one", "two"]);

      // With the registry away, only the store can say what there is.
      answer([], 503);
      host = await start();
      const names = await held();
      expect(names).toBeOneOf([namesIn(before), namesIn(after)]);
      outcomes.push(isDeepStrictEqual(names, namesIn(after)) ? "after" : "before");
      if (crashAt < 6) await host.kill();
    }
    expect(outcomes).toEqual(["before", "after", "after", "after", "after", "after"]);
    await until(async () => host.log().includes("default.web-1 connected") && (await answering()) === "two", 60_000);

    answer([web, first]);
    await until(async () => (await answering()) === "one");
    expect(await held()).toEqual(namesIn([web, first]));
    expect((await get(port, "/")).body).toBe("2 instances; see /mesh/gui\n");
    await envoy.expectNoNacks();
  });
});

describeWithChromium("the page in a host's server", () => {
  test("loads everything from under its path, and follows the registry", INSTALLING, async () => {
    const { answer, start, port } = await hostProject();
    const instances = [instance("web-1", { calls: { orders: nextPort() } }), instance("orders-1")];
    answer(instances);
    await start();
    const { page, texts } = await openPage({ origin: `http://${HOST}:${port}`, basePath: "/mesh" }, "/");
    const list = async () => (await texts("#list")).join();
    await eventually(list).toMatch(/orders.*web/);
    expect(new URL(page.url()).pathname).toBe("/mesh/gui");

    answer([...instances, instance("cart-1")]);
    await eventually(list).toMatch(/cart.*orders.*web/);
    await page.locator("#list a", { hasText: "orders" }).click();
    await eventually(async () => (await texts("#details")).join()).toContain(`${HOST}:${instances[1].port}`);
    const loaded: [string, number][] = await page.evaluate(
      `performance.getEntriesByType("resource").map((each) => [new URL(each.name).pathname, each.responseStatus])`,
    );
    expect(loaded.map(([path]) => path)).toContain("/mesh/gui/assets/page.css");
    expect(loaded.filter(([path, status]) => !path.startsWith("/mesh/gui/") || status >= 400)).toEqual([]);
  });
});
