import { expect, test } from "vitest";
import { adsClient } from "../support/ads-client.ts";
import { startApi } from "../support/api.ts";
import { project } from "../support/project.ts";
import { instance } from "../support/registering.ts";
import { caller, endpoint, toPolicy } from "../support/resources.ts";
import { until } from "../support/wait.ts";

test("status and the page list offline proxies, and apply --wait those that the change affects", async () => {
  const { plane, api } = await startApi();
  const callers = ["gone", "never", "here"].map((name) => caller(name, { 1: "orders" }));
  await plane.apply([
    ...callers,
    caller("other", { 1: "db" }),
    endpoint("db", "db", "tcp", 5432),
    instance("a", "orders", 90, 80),
  ]);
  const [gone] = await Promise.all(
    ["gone", "here", "a"].map((name) =>
      adsClient({ xds: plane.xdsAddress!, mode: "delta", node: `default.${name}` }).follow(),
    ),
  );
  gone!.close();
  const [{ since }] = await until(() => plane.offlineProxies().length === 3 && plane.offlineProxies());
  expect(Date.now() - Date.parse(since!)).toBeLessThan(60_000);

  const { meshloom } = project({ "slow.json": toPolicy("MeshTimeout", "slow", { idleTimeout: "9s" }, "orders") });
  const [status, applied] = await Promise.all(
    ["status", "apply -f slow.json --wait"].map((line) => meshloom(`${line} --api ${api.address}`)),
  );
  const named = (text: string) => Array.from(text.matchAll(/default\.(\w+) is offline/g), ([, name]) => name);
  expect([named(status!.stdout), named(applied!.stderr), applied!.code]).toEqual([
    ["gone", "never", "other"],
    ["gone", "never"],
    0,
  ]);
  expect(status!.stdout).toContain(`default.gone is offline since ${since}`);

  const { proxies } = await (await fetch(`http://${api.address}/gui/data`)).json();
  expect(proxies.find(({ id }: any) => id === "default.gone")).toMatchObject({
    state: "offline",
    note: `Offline since ${since}.`,
  });
  expect(await plane.metrics()).toContain("meshloom_proxies_offline 3");
});
