// What a proxy would be sent, and what would be wrong if every proxy were connected.
import { decodedResource } from "../envoy/resource.ts";
import {
  MESSAGE_NAMES,
  type Cluster,
  type ClusterLoadAssignment,
  type Listener,
  type ResourceType,
  type RouteConfiguration,
  type Runtime,
  type TypedExtensionConfig,
} from "../envoy/types.ts";
import { withFiltersWhole } from "../generate/hooks/discovered-filters.ts";
import type { Client } from "../generate/plan/client.ts";
import { parsedProxyId } from "../generate/plan/plan.ts";
import type { Generator } from "../generate/proxies/generator.ts";
import type { Proxy } from "../generate/proxies/proxy.ts";
import { compareText, sortedDiagnostics, type Diagnostic } from "../model/diagnostic.ts";
import { DATAPLANE } from "../model/kinds/dataplane.ts";
import { suggestion } from "../model/nearest.ts";
import type { MeshStore } from "../sources/mesh-store.ts";
import { flatMapInSteps, runInSlices } from "../util/steps.ts";

/** What is looked at. Its generator is used only to make previews, so looking changes nothing. */
export interface Inspected {
  readonly store: MeshStore;
  readonly generator: Generator;
}

/** What a proxy is sent, in lowerCamelCase proto3 JSON, each list in order of name. */
export interface RenderedConfig {
  clusters: Cluster[];
  endpoints: ClusterLoadAssignment[];
  listeners: Listener[];
  routes: RouteConfiguration[];
  /** The filters that are sent apart from their listeners. `listeners` shows them in place too. Absent if there are none. */
  extensionConfigs?: TypedExtensionConfig[];
  /** The layer with the runtime values that plugins set. Absent if they set none. */
  runtimes?: Runtime[];
}

/** There is no configuration for the proxy that was asked for. */
class NoProxyError extends Error {
  override readonly name = "NoProxyError";
  readonly code = "no-proxy";
}

/** Why a proxy is sent nothing, with the fix. */
export function withheldAdvice(store: MeshStore, id: string, reason: string): string {
  if (parsedProxyId(id).name === "")
    return `${JSON.stringify(id)} is not a proxy id; write <mesh>.<name>, such as ${JSON.stringify(`default.${id}`)}`;
  const others = store.snapshot.reduce((count, state) => count + (state.get("kinds", DATAPLANE.name)?.size ?? 0), 0);
  // A crowd of unknown proxies must not each search a large mesh.
  const candidates = others > 1000 ? [] : store.proxyIds().filter((other) => other !== id);
  return `${reason}; ${suggestion(id, candidates, "add or correct it")}`;
}

/** The proxy as it would be if it connected now. Throws `NoProxyError`. */
export async function previewProxy(
  { store, generator }: Inspected,
  id: string,
  client: Client,
  snapshot = store.snapshot,
): Promise<{ proxy: Proxy; preview: Generator }> {
  const preview = generator.preview(snapshot);
  const proxy = preview.open(id, client);
  await preview.idle();
  if (proxy.plan.withheld !== undefined) throw new NoProxyError(withheldAdvice(store, id, proxy.plan.withheld));
  return { proxy, preview };
}

/** Decoded from the bytes that would be served. Throws `NoProxyError`. */
export async function render(
  inspected: Inspected,
  id: string,
  client: Client,
  snapshot = inspected.store.snapshot,
): Promise<{ config: RenderedConfig; diagnostics: Diagnostic[] }> {
  const { proxy, preview } = await previewProxy(inspected, id, client, snapshot);
  const { codec } = preview.environment;
  const decode = <Type extends ResourceType>(type: Type) => {
    const resources = proxy.set.resources[type].values().toSorted((a, b) => compareText(a.name, b.name));
    return runInSlices(
      flatMapInSteps(resources, (each) => [codec.redacted(MESSAGE_NAMES[type], decodedResource(codec, type, each))]),
    );
  };
  const [extensionConfigs, runtimes] = [await decode("extensionConfigs"), await decode("runtimes")];
  const configs = new Map(extensionConfigs.map(({ name, typedConfig }) => [name, typedConfig]));
  // A reader finds a filter in the same place, whether or not some policy has it sent apart.
  const whole = (listener: Listener) =>
    configs.size > 0 ? withFiltersWhole(listener, (name) => configs.get(name)) : listener;
  const config = {
    clusters: await decode("clusters"),
    endpoints: await decode("endpoints"),
    listeners: (await decode("listeners")).map(whole),
    routes: await decode("routes"),
    ...(extensionConfigs.length > 0 && { extensionConfigs }),
    ...(runtimes.length > 0 && { runtimes }),
  };
  return { config, diagnostics: inspected.store.traced(proxy.findings()) };
}

/** What is wrong with the resources, and what would be if every proxy were connected. */
export async function fullDiagnostics({ store, generator }: Inspected): Promise<Diagnostic[]> {
  const preview = generator.preview(store.snapshot);
  for (const id of store.proxyIds()) preview.open(id, { kind: "envoy" });
  await preview.idle();
  return sortedDiagnostics([...(await runInSlices(store.checkAll())), ...store.traced(preview.findings())]);
}
