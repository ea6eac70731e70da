// The golden meshes, which have every built-in policy, with their Dataplanes captured.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { loadAll } from "js-yaml";
import { expect, test } from "vitest";
import { testMesh } from "../../pkg/testing/index.ts";

const GOLDEN = join(import.meta.dirname, "../golden");
const CAPTURE = { redirectPortInbound: 15_006, redirectPortOutbound: 15_001, reachableBackends: {} };
const cases = readdirSync(GOLDEN).filter((name) => name.startsWith("mesh-") && !name.includes("captured"));

/** All that policies have a say in: the routes, the clusters' settings and the listeners' filters. */
async function effectsOf(resources: any[]) {
  const { render } = await testMesh([], resources);
  const dataplanes = resources.filter(({ type }) => type === "Dataplane");
  const configs = await Promise.all(dataplanes.map(({ name }) => render(`default.${name}`)));
  const others = <T extends { name?: string }>(all: T[]) => all.filter(({ name }) => !name?.includes(":passthrough:"));
  return configs.map(({ routes, endpoints, clusters, listeners }) => ({
    routes,
    endpoints,
    clusters: others(clusters).map(({ upstreamBindConfig: _, ...rest }) => rest),
    filters: new Set(
      others(listeners).map((each) => [each.listenerFilters, each.filterChains, each.defaultFilterChain]),
    ),
  }));
}

test.for(cases)("capture changes nothing that a policy does: %s", async (name) => {
  const resources: any[] = loadAll(readFileSync(join(GOLDEN, name, "input.yaml"), "utf8"));
  const withProxying = (transparentProxying: object) =>
    resources.map((each) =>
      each.type === "Dataplane" ? { ...each, networking: { ...each.networking, transparentProxying } } : each,
    );
  const { reachableBackends } = CAPTURE;
  expect(await effectsOf(withProxying(CAPTURE))).toEqual(await effectsOf(withProxying({ reachableBackends })));
});
