import { expect, onTestFinished, test } from "vitest";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { caller, endpoint } from "../support/resources.ts";

test("looking at a crowd of proxies builds what they share once, and then lets it go", async () => {
  const engine = new Engine();
  onTestFinished(() => engine.close());
  const callers = Array.from({ length: 160 }, (_, index) => caller(`web-${index}`, { 9000: "api" }));
  await engine.publish(engine.store.apply([endpoint("zz-api", "api", "http", 8000), ...callers]));
  expect(await engine.fullDiagnostics()).toEqual([]);
  await engine.generator.idle();
  const { builds, memo } = engine.generator.workshop;
  expect(builds).toMatchObject({ listeners: 1, routes: 1, clusters: 1, endpoints: 1 });
  expect(memo.size).toBe(0);
});
