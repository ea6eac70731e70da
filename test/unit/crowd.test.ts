import { expect, onTestFinished, test, vi } from "vitest";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { caller, endpoint } from "../support/resources.ts";

test("looking at a crowd of proxies builds what they share once, and leaves the serving generator alone", async () => {
  const engine = new Engine();
  onTestFinished(() => engine.close());
  const callers = Array.from({ length: 160 }, (_, index) => caller(`web-${index}`, { 9000: "api" }));
  await engine.publish(engine.store.apply([endpoint("zz-api", "api", "http", 8000), ...callers]));
  const previews = vi.spyOn(engine.generator, "preview");
  expect(await engine.fullDiagnostics()).toEqual([]);
  const [{ value: preview }] = previews.mock.results;
  expect(preview.environment.builds).toMatchObject({ listeners: 1, routes: 1, clusters: 1, endpoints: 1 });
  const { builds, graph } = engine.generator.environment;
  expect([graph.size, graph.computations, builds.listeners]).toEqual([0, 0, 0]);
});
