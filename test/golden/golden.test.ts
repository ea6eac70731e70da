// Each folder is a case: input.yaml, and what each of its proxies is sent. These only show that nothing changed.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Engine } from "../../pkg/control-plane/engine.ts";

const cases = readdirSync(import.meta.dirname, { withFileTypes: true }).filter((entry) => entry.isDirectory());

test.for(cases.map(({ name }) => name))("%s", async (name) => {
  const [engine, dir] = [new Engine(), join(import.meta.dirname, name)];
  await engine.load([join(dir, "input.yaml")], false);
  expect(await engine.fullDiagnostics()).toEqual([]);
  for (const id of engine.proxyIds()) {
    const { config } = await engine.render(id, { kind: "envoy", zone: "a" });
    for (const [type, resources] of Object.entries(config).filter(([, list]) => list.length > 0)) {
      await expect(`${JSON.stringify(resources, null, 2)}\n`).toMatchFileSnapshot(join(dir, `${id}.${type}.json`));
    }
  }
});
