// A model of how Envoy takes configuration: warming, held-back ACKs, and rejections in part or in whole.
import { isDeepStrictEqual } from "node:util";
import type { EncodedResource } from "../../pkg/envoy/resource.ts";
import { perType, RESOURCE_TYPES, type ResourceType } from "../../pkg/envoy/types.ts";
import type { Mode, Request, Response } from "../../pkg/xds/protocol.ts";

/** How the client refuses a resource: alone, or with its whole response and in words that name it, none or another. */
export type Fault = "alone" | "named" | "unnamed" | "misleading";
export type ModelResource = EncodedResource & { fault?: Fault; empty?: boolean };

const isWildcard = (type: ResourceType) => type === "clusters" || type === "listeners";

export class ModelEnvoy {
  readonly active = perType(() => new Map<string, ModelResource>());
  readonly warming = perType(() => new Map<string, ModelResource>());
  requests: [ResourceType, Request][] = [];
  readonly #mode: Mode;
  readonly #watched = perType(() => new Set<string>());
  readonly #noted = perType(() => new Map<string, string>());
  readonly #last = perType(() => ({ nonce: "", version: "" }));
  readonly #started = new Set<ResourceType>(["clusters"]);
  #opened = new Set<ResourceType>();
  #heldBack: Partial<Request>[] = [];
  #draining: ModelResource[] = [];
  #hasClusters = false;
  /** Extension configs that listeners have stopped waiting for, which a rejection of any of them brings about. */
  readonly #givenUp = new Set<string>();

  constructor(mode: Mode) {
    this.#mode = mode;
  }

  get started() {
    return this.#started.has("listeners");
  }

  /** It has applied part of a rejected response, and would not say so on reconnecting. */
  get misreports() {
    return RESOURCE_TYPES.some((type) => {
      const held = new Map(this.#all(type).map(({ name, version }) => [name, version]));
      return !isDeepStrictEqual(held, this.#noted[type]);
    });
  }

  /** It uses routes that came only in rejected responses, so it has no version to report for them. */
  get hidesRoutes() {
    return this.active.routes.size > 0 && this.#last.routes.version === "";
  }

  connect() {
    this.requests = [];
    this.#opened = new Set();
    this.#heldBack = [];
    for (const type of RESOURCE_TYPES) if (this.#started.has(type)) this.#request(type, {});
  }

  finishDraining() {
    this.#draining = [];
    this.#settle();
  }

  receive({ type, nonce, version, resources, removed }: Response) {
    const gone =
      this.#mode === "sotw" && isWildcard(type)
        ? this.#all(type)
            .map(({ name }) => name)
            .filter((name) => !resources.some((each) => each.name === name))
        : removed;
    const wanted: ModelResource[] = resources.filter(({ name }) => isWildcard(type) || this.#watched[type].has(name));
    const error = isWildcard(type) ? this.#applyEach(type, wanted, gone) : this.#applyInTurn(type, wanted);
    if (type === "extensionConfigs") {
      for (const name of removed) this.active[type].delete(name);
      if (error !== undefined) for (const name of this.#watched[type]) this.#givenUp.add(name);
    }
    if (error === undefined) {
      for (const resource of wanted) this.#noted[type].set(resource.name, resource.version);
      for (const name of removed) this.#noted[type].delete(name);
      this.#last[type].version = version;
    }
    this.#last[type].nonce = nonce;
    this.#hasClusters ||= type === "clusters";
    this.#request(type, { nonce, error });
    this.#settle();
  }

  /** What a request through a serving or draining listener could not reach. */
  blackHoles(): string[] {
    const draining = this.#draining.map((each) => ({ ...each, clusters: each.drainClusters ?? [] }));
    const listeners = [...this.active.listeners.values(), ...draining];
    const routes = listeners.flatMap(({ routes: names }) =>
      names.flatMap((name) => this.active.routes.get(name) ?? []),
    );
    const filters = listeners.flatMap(({ extensionConfigs = [] }) => extensionConfigs);
    const configs = filters.flatMap((name) => this.active.extensionConfigs.get(name) ?? []);
    const unreachable = [...listeners, ...routes, ...configs].flatMap(({ name, clusters }) =>
      clusters
        .filter((cluster) => !this.active.clusters.has(cluster) || this.active.endpoints.get(cluster)?.empty)
        .map((cluster) => `${name} -> ${cluster}`),
    );
    return [...unreachable, ...filters.filter((name) => !this.#isSettled(name))];
  }

  #isSettled(extensionConfig: string) {
    return this.active.extensionConfigs.has(extensionConfig) || this.#givenUp.has(extensionConfig);
  }

  #all(type: ResourceType) {
    return [...this.active[type].values(), ...this.warming[type].values()];
  }

  #applyEach(type: ResourceType, resources: ModelResource[], gone: string[]) {
    const fatal = resources.find(({ fault }) => fault && fault !== "alone");
    if (fatal) return complaint(fatal, resources);
    for (const name of gone) {
      if (type === "listeners" && this.active[type].has(name)) this.#draining.push(this.active[type].get(name)!);
      for (const table of [this.active, this.warming]) table[type].delete(name);
    }
    for (const resource of resources) {
      const current = this.warming[type].get(resource.name) ?? this.active[type].get(resource.name);
      if (!resource.fault && current?.version !== resource.version) this.warming[type].set(resource.name, resource);
    }
    const failures = resources.filter(({ fault }) => fault).map(({ name }) => `${name}: invalid`);
    return failures.length > 0 ? `Error adding/updating ${type.slice(0, -1)}(s) ${failures.join(", ")}` : undefined;
  }

  /** Routes and assignments are applied until one fails, and their removal is ignored. */
  #applyInTurn(type: ResourceType, resources: ModelResource[]) {
    for (const resource of resources) {
      if (resource.fault) return complaint(resource, resources);
      this.active[type].set(resource.name, resource);
      for (const { name, assignment } of type === "endpoints" ? this.warming.clusters.values() : [])
        if (assignment === resource.name) this.#activate("clusters", name);
    }
    return undefined;
  }

  #activate(type: ResourceType, name: string) {
    const [before, after] = [this.active[type].get(name), this.warming[type].get(name)];
    if (!after) return;
    if (before && type === "listeners") this.#draining.push(before);
    this.active[type].set(name, after);
    this.warming[type].delete(name);
  }

  #settle() {
    for (const { name, assignment } of this.warming.clusters.values())
      if (assignment === undefined) this.#activate("clusters", name);
    for (const { name, routes, extensionConfigs = [] } of this.warming.listeners.values())
      if (
        routes.every((route) => this.active.routes.has(route)) &&
        extensionConfigs.every((each) => this.#isSettled(each))
      )
        this.#activate("listeners", name);
    this.#watch(
      "endpoints",
      this.#all("clusters").flatMap(({ assignment }) => assignment ?? []),
    );
    this.#watch(
      "routes",
      [...this.#all("listeners"), ...this.#draining].flatMap(({ routes }) => routes),
    );
    this.#watch(
      "extensionConfigs",
      [...this.#all("listeners"), ...this.#draining].flatMap(({ extensionConfigs = [] }) => extensionConfigs),
    );
    for (const name of this.#givenUp) if (!this.#watched.extensionConfigs.has(name)) this.#givenUp.delete(name);
    if (this.warming.clusters.size > 0) return;
    const heldBack = this.#heldBack.splice(0);
    for (const request of this.#mode === "sotw" ? heldBack.slice(-1) : heldBack) this.#request("clusters", request);
    if (this.#hasClusters && !this.started) this.#request("listeners", {});
  }

  #watch(type: ResourceType, names: string[]) {
    const watched = this.#watched[type];
    const subscribe = [...new Set(names)].filter((name) => !watched.has(name));
    const unsubscribe = [...watched].filter((name) => !names.includes(name));
    for (const name of subscribe) watched.add(name);
    for (const name of unsubscribe)
      for (const table of [this.#watched, this.active, this.#noted]) table[type].delete(name);
    if (subscribe.length + unsubscribe.length > 0) this.#request(type, { subscribe, unsubscribe });
  }

  #request(type: ResourceType, fields: Partial<Request>) {
    // Once it has started, Envoy says nothing about clusters while one is warming. Its answers then go in order.
    const isPaused = this.started && this.warming.clusters.size + this.#heldBack.length > 0;
    if (type === "clusters" && isPaused) return void this.#heldBack.push(fields);
    const first = !this.#opened.has(type);
    this.#opened.add(type);
    this.#started.add(type);
    const names = [...this.#watched[type]];
    const { nonce, version } = this.#last[type];
    const versions = first && this.#noted[type].size > 0 ? new Map(this.#noted[type]) : undefined;
    this.requests.push([
      type,
      this.#mode === "sotw"
        ? { nonce, version, names, resumes: version !== "", error: fields.error }
        : { nonce: "", ...fields, ...(first && { subscribe: names, versions, resumes: versions !== undefined }) },
    ]);
  }
}

function complaint({ fault, name }: ModelResource, batch: ModelResource[]) {
  const other = batch.find((each) => each.name !== name)?.name;
  return fault === "misleading" ? `invalid near ${other}` : fault === "unnamed" ? "invalid" : `invalid ${name}`;
}
