import { resourcesOf } from "../context/state.ts";
import { redacted } from "../envoy/redact.ts";
import { decodedResource } from "../envoy/resource.ts";
import type { Cluster, ClusterLoadAssignment, Listener, ResourceType, RouteConfiguration } from "../envoy/types.ts";
import { Generator } from "../generate/generator.ts";
import type { Client } from "../generate/profile.ts";
import { parsedProxyId, type Proxy } from "../generate/proxy.ts";
import { compareText, sortedDiagnostics, type Diagnostic } from "../model/diagnostic.ts";
import { DATAPLANE } from "../model/kinds/dataplane.ts";
import { suggestion } from "../model/nearest.ts";
import type { PolicyPlugin } from "../policy/define.ts";
import { FileSource } from "../sources/file-source.ts";
import { silentLogger, type Logger } from "../xds/logger.ts";
import type { ApplyResult } from "./builder.ts";
import { MeshStore, type Commit } from "./mesh-store.ts";

/** What a proxy is sent, in lowerCamelCase proto3 JSON, each list in order of name. */
export interface RenderedConfig {
  clusters: Cluster[];
  endpoints: ClusterLoadAssignment[];
  listeners: Listener[];
  routes: RouteConfiguration[];
}

/** There is no configuration for the proxy that was asked for. */
export class NoProxyError extends Error {
  override readonly name = "NoProxyError";
  readonly code = "no-proxy";
}

export interface EngineOptions {
  plugins?: readonly PolicyPlugin[] | undefined;
  logger?: Logger | undefined;
}

/** From resources to each proxy's configuration, with no network. The control plane and the offline commands both run on it. */
export class Engine {
  readonly store: MeshStore;
  readonly generator: Generator;
  readonly logger: Logger;
  readonly #sources: { close(): Promise<void> }[] = [];
  /** Those who wait for a round, and want to hear what it found. */
  readonly #listeners = new Set<Diagnostic[]>();

  constructor({ plugins, logger = silentLogger }: EngineOptions = {}) {
    this.logger = logger;
    this.store = new MeshStore(plugins);
    this.generator = new Generator(this.store.registry, {
      found: (findings) => {
        const diagnostics = this.store.traced(findings);
        for (const listener of this.#listeners) listener.push(...diagnostics);
        this.log(diagnostics);
      },
      withheld: ({ id, feed }, reason) => {
        if (feed.watchers.size > 0)
          logger.warn(
            { proxy: id, reason: this.#advice(id, reason) },
            "proxy is waiting for its configuration, and is served as soon as there is one",
          );
      },
      failed: (error) => logger.error({ err: error }, "internal error while generating configuration"),
    });
  }

  /** Resolves when the connected proxies' configuration reflects the commit. */
  async publish({ step, diagnostics }: Commit): Promise<ApplyResult> {
    const { revision } = this.store;
    const found: Diagnostic[] = [];
    this.#listeners.add(found);
    await (step ? this.generator.advance(step, revision) : this.generator.nextRound());
    this.#listeners.delete(found);
    return { revision, diagnostics: found.length > 0 ? sortedDiagnostics([...diagnostics, ...found]) : diagnostics };
  }

  /** Reads files and folders, and with `watch`, follows them. */
  async load(paths: readonly string[], watch: boolean): Promise<void> {
    let loaded = false;
    const source = new FileSource({
      paths,
      catalog: this.store.catalog,
      failed: (error) => this.logger.error({ err: error }, "cannot follow the files"),
      commit: (outcomes) => {
        const commit = this.store.commit(outcomes);
        void this.publish(commit);
        if (!loaded) return;
        this.log(commit.diagnostics);
        if (commit.step) this.logger.info({ revision: this.store.revision }, "files reloaded");
      },
    });
    this.#sources.push(source);
    await source.load(watch);
    loaded = true;
  }

  log(diagnostics: readonly Diagnostic[]): void {
    for (const { severity, message, ...fields } of diagnostics)
      this.logger[severity === "error" ? "error" : "warn"](fields, message);
  }

  /** Everything that is wrong with the resources, and with the connected proxies' configuration. */
  diagnostics(): Diagnostic[] {
    return sortedDiagnostics([...this.store.diagnostics(), ...this.store.traced(this.generator.findings())]);
  }

  proxyIds(): string[] {
    return [...this.store.snapshot.values()]
      .flatMap((state) => resourcesOf(state, DATAPLANE).map(({ mesh, name }) => `${mesh}.${name}`))
      .toSorted();
  }

  /** Also what would be wrong if every proxy were connected. */
  async fullDiagnostics(): Promise<Diagnostic[]> {
    const findings = await Promise.all(
      this.proxyIds().map((id) => this.generator.inspect(id, { kind: "envoy" }, (proxy) => proxy.findings())),
    );
    return sortedDiagnostics([...this.store.diagnostics(), ...this.store.traced(findings.flat())]);
  }

  /** Decoded from the bytes that would be served. Throws `NoProxyError`. */
  render(id: string, client: Client): Promise<{ config: RenderedConfig; diagnostics: Diagnostic[] }> {
    return this.generator.inspect(id, client, (proxy) => {
      if (proxy.withheld !== undefined) throw new NoProxyError(this.#advice(id, proxy.withheld));
      const [clusters, endpoints, listeners, routes] = [
        this.#decoded(proxy, "clusters"),
        this.#decoded(proxy, "endpoints"),
        this.#decoded(proxy, "listeners"),
        this.#decoded(proxy, "routes"),
      ];
      return {
        config: redacted({ clusters, endpoints, listeners, routes }),
        diagnostics: this.store.traced(proxy.findings()),
      };
    });
  }

  async close(): Promise<void> {
    await Promise.all(this.#sources.map((source) => source.close()));
    await this.generator.idle();
  }

  #decoded<Type extends ResourceType>({ feed }: Proxy, type: Type) {
    const resources = [...feed.resources[type].values()].toSorted((a, b) => compareText(a.name, b.name));
    return resources.map((resource) => decodedResource(this.generator.workshop.codec, type, resource));
  }

  #advice(id: string, reason: string): string {
    if (parsedProxyId(id).name === "")
      return `${JSON.stringify(id)} is not a proxy id; write <mesh>.<name>, such as ${JSON.stringify(`default.${id}`)}`;
    const others = this.store.snapshot.reduce(
      (count, state) => count + (state.get("kinds", DATAPLANE.name)?.size ?? 0),
      0,
    );
    // A crowd of unknown proxies must not each search a large mesh.
    const candidates = others > 1000 ? [] : this.proxyIds().filter((other) => other !== id);
    return `${reason}; ${suggestion(id, candidates, "add or correct it")}`;
  }
}
