// Which proxies a change of resources reaches, and how their configuration differs.
import { isDeepStrictEqual } from "node:util";
import { redacted } from "../envoy/redact.ts";
import { decodedResource, type EncodedResource } from "../envoy/resource.ts";
import { RESOURCE_TYPES, type Listener, type ResourceType } from "../envoy/types.ts";
import type { Proxy } from "../generate/proxy.ts";
import { compareText, fieldName, sortedDiagnostics, type Diagnostic, type Finding } from "../model/diagnostic.ts";
import type { Engine } from "./engine.ts";
import { fieldChanges } from "./field-changes.ts";

/** One way in which resources differ, with all the resources and proxies that differ in just that way. */
export interface Difference {
  type: ResourceType;
  change: "added" | "removed" | "changed";
  /** Whose open connections Envoy drains, and then closes. */
  drains: "listener" | "filter-chain" | null;
  resources: string[];
  proxies: string[];
  /** For what is added or removed, one entry with an empty `field` and the whole resource. */
  fields: { field: string; from?: unknown; to?: unknown }[];
}

export interface ConfigDiff {
  /** The resources of a proxy that is added or removed are not among the differences. */
  proxies: { added: string[]; removed: string[]; changed: string[]; unchanged: number };
  /** Those that drain come first, and then those that reach the most proxies. */
  differences: Difference[];
}

const PROXIES_AT_ONCE = 50;
const HELD_RESOURCES_AT_MOST = 200_000;

/** Envoy keeps a connection if its filter chain is still there, and nothing changed outside the chains. */
function drained(from: Listener, to: Listener | undefined): Difference["drains"] {
  const outside = ({ filterChains: _, defaultFilterChain: __, filterChainMatcher: ___, ...rest }: Listener) => rest;
  if (!to?.filterChains?.length || !isDeepStrictEqual(outside(from), outside(to))) return "listener";
  const kept =
    (from.filterChains ?? []).every((chain) => to.filterChains?.some((other) => isDeepStrictEqual(chain, other))) &&
    (!from.defaultFilterChain || isDeepStrictEqual(from.defaultFilterChain, to.defaultFilterChain));
  return kept ? null : "filter-chain";
}

const sizeOf = ({ feed }: Proxy) => RESOURCE_TYPES.reduce((sum, type) => sum + feed.resources[type].size, 0);

/** One engine's proxies, a batch at a time. Earlier ones stay open while memory allows, so that later ones share their work. */
class Side {
  readonly #engine: Engine;
  readonly #ids: ReadonlySet<string>;
  readonly #findings = new Set<Finding>();
  readonly #open = new Set<Proxy>();
  #held = 0;

  constructor(engine: Engine) {
    this.#engine = engine;
    this.#ids = new Set(engine.proxyIds());
  }

  /** Those of the proxies that are sent anything. */
  async served(ids: readonly string[]): Promise<Map<string, Proxy>> {
    const { generator } = this.#engine;
    const next = ids.filter((id) => this.#ids.has(id)).map((id) => generator.open(id, { kind: "envoy" }));
    await generator.idle();
    this.release(HELD_RESOURCES_AT_MOST);
    for (const proxy of next) {
      this.#open.add(proxy);
      this.#held += sizeOf(proxy);
      for (const finding of proxy.findings()) this.#findings.add(finding);
    }
    return new Map(next.filter(({ withheld }) => withheld === undefined).map((proxy) => [proxy.id, proxy]));
  }

  /** Closes the oldest proxies, until the rest hold fewer resources than this. */
  release(limit: number): void {
    for (const proxy of this.#open) {
      if (this.#held < limit) return;
      this.#held -= sizeOf(proxy);
      this.#open.delete(proxy);
      this.#engine.generator.close(proxy);
    }
  }

  decoded(resource: EncodedResource | undefined): object | undefined {
    return resource && decodedResource(this.#engine.generator.workshop.codec, resource.type, resource);
  }

  diagnostics(): Diagnostic[] {
    const { store } = this.#engine;
    return sortedDiagnostics([...store.diagnostics(), ...store.traced([...this.#findings])]);
  }
}

type Shape = Omit<Difference, "resources" | "proxies">;

function shapeOf(type: ResourceType, from: object | undefined, to: object | undefined): Shape {
  const changes = from && to ? fieldChanges(from, to) : [redacted({ path: [], from, to })];
  return {
    type,
    change: from && to ? "changed" : to ? "added" : "removed",
    drains: type === "listeners" && from ? drained(from, to) : null,
    fields: changes.map(({ path, ...values }) => ({ field: fieldName(path), ...values })),
  };
}

const inReportOrder = (a: Difference, b: Difference) =>
  Number(b.drains !== null) - Number(a.drains !== null) ||
  b.proxies.length - a.proxies.length ||
  RESOURCE_TYPES.indexOf(a.type) - RESOURCE_TYPES.indexOf(b.type) ||
  compareText(a.resources[0] ?? "", b.resources[0] ?? "") ||
  compareText(a.proxies[0] ?? "", b.proxies[0] ?? "");

/** For engines that nothing else is changing. Only resources whose versions differ are decoded, and each pair once. */
export async function configDiff(
  fromEngine: Engine,
  toEngine: Engine,
): Promise<{ diff: ConfigDiff; diagnostics: Record<"from" | "to", Diagnostic[]> }> {
  type Group = { shape: Shape; resources: Set<string>; proxies: Set<string> };
  const [from, to] = [new Side(fromEngine), new Side(toEngine)];
  const [byVersions, byShape] = [new Map<string, Group>(), new Map<string, Group>()];
  const proxies: ConfigDiff["proxies"] = { added: [], removed: [], changed: [], unchanged: 0 };

  function groupOf(type: ResourceType, before: EncodedResource | undefined, after: EncodedResource | undefined): Group {
    const versions = `${type} ${before?.version} ${after?.version}`;
    const known = byVersions.get(versions);
    if (known) return known;
    const shape = shapeOf(type, from.decoded(before), to.decoded(after));
    const key = JSON.stringify(shape);
    const group = byShape.get(key) ?? { shape, resources: new Set(), proxies: new Set() };
    byShape.set(key, group);
    byVersions.set(versions, group);
    return group;
  }

  function compare(before: Proxy, after: Proxy): void {
    let differs = false;
    for (const type of RESOURCE_TYPES) {
      const [old, now] = [before.feed.resources[type], after.feed.resources[type]];
      for (const name of new Set([...old.keys(), ...now.keys()])) {
        if (old.get(name)?.version === now.get(name)?.version) continue;
        const group = groupOf(type, old.get(name), now.get(name));
        group.resources.add(name);
        group.proxies.add(after.id);
        differs = true;
      }
    }
    if (differs) proxies.changed.push(after.id);
    else proxies.unchanged++;
  }

  const ids = [...new Set([...fromEngine.proxyIds(), ...toEngine.proxyIds()])].toSorted();
  for (let start = 0; start < ids.length; start += PROXIES_AT_ONCE) {
    const batch = ids.slice(start, start + PROXIES_AT_ONCE);
    const [old, now] = await Promise.all([from.served(batch), to.served(batch)]);
    for (const id of batch) {
      const [before, after] = [old.get(id), now.get(id)];
      if (before && after) compare(before, after);
      else if (before ?? after) proxies[after ? "added" : "removed"].push(id);
    }
  }
  for (const side of [from, to]) side.release(0);

  const differences = Array.from(byShape.values(), ({ shape: { fields, ...kind }, ...reach }) => ({
    ...kind,
    resources: [...reach.resources].toSorted(),
    proxies: [...reach.proxies],
    fields,
  }));
  return {
    diff: { proxies, differences: differences.toSorted(inReportOrder) },
    diagnostics: { from: from.diagnostics(), to: to.diagnostics() },
  };
}
