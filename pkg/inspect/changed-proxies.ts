import type { Snapshot } from "../context/state.ts";
import { rowsBetween } from "../context/tracking.ts";
import { Generator } from "../generate/proxies/generator.ts";
import type { Environment } from "../generate/scope.ts";
import { sameResources } from "../xds/resource-set.ts";

/** Those of the proxies that would be sent something else in the second snapshot. */
export async function changedProxies(
  live: Environment,
  ids: readonly string[],
  from: Snapshot,
  to: Snapshot,
): Promise<Set<string>> {
  const preview = new Generator(live.preview(from));
  const proxies = ids.map((id) => preview.open(id, { kind: "envoy" }));
  await preview.idle();
  const before = proxies.map(({ set }) => set.resources);
  await preview.advance({ snapshot: to, changed: rowsBetween(from, to) }, 1);
  await preview.idle();
  return new Set(proxies.flatMap(({ id, set }, at) => (sameResources(before[at]!, set.resources) ? [] : id)));
}
