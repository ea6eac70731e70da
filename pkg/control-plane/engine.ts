import { resourcesOf } from "../context/state.ts";
import { redacted } from "../envoy/redact.ts";
import { decodedResource } from "../envoy/resource.ts";
import type { Cluster, ClusterLoadAssignment, Listener, ResourceType, RouteConfiguration } from "../envoy/types.ts";
import { Generator } from "../generate/generator.ts";
import type { Client } from "../generate/profile.ts";
import { parsedProxyId, type Proxy } from "../generate/proxy.ts";
import type { HostAccess } from "../identity/host-access.ts";
import { compareText, sortedDiagnostics, type Diagnostic } from "../model/diagnostic.ts";
import { DATAPLANE } from "../model/kinds/dataplane.ts";
import { LOAD_BALANCER } from "../model/kinds/load-balancer.ts";
import { suggestion } from "../model/nearest.ts";
import { runInSlices } from "../model/steps.ts";
import type { Outcome } from "../sources/catalog.ts";
import { FileSource } from "../sources/file-source.ts";
import { memoryStore, type Store } from "../sources/stores/store.ts";
import { silentLogger, type Logger } from "../xds/logger.ts";
import { Allocator, type Recorder } from "./allocator.ts";
import type { ApplyResult } from "./builder.ts";
import { CODE, copyResources, MeshStore, type Commit, type MeshOptions, type ResourceRef } from "./mesh-store.ts";
import { Records } from "./records.ts";
import { Security } from "./security.ts";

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

export interface EngineOptions extends MeshOptions {
  /** By default, memory. */
  records?: Store | undefined;
  hostAccess?: HostAccess | undefined;
  logger?: Logger | undefined;
}

/** Up to this many resources are applied before `apply` returns, so that a caller who does not wait sees them at once. */
const AT_ONCE = 256;

/** From resources to each proxy's configuration, with no network. The control plane and the offline commands both run on it. */
export class Engine {
  readonly store: MeshStore;
  readonly generator: Generator;
  readonly logger: Logger;
  readonly records: Records;
  readonly security: Security;
  readonly #allocators: Allocator[] = [];
  readonly #sources: { close(): Promise<void> }[] = [];
  /** Those who wait for a round, and want to hear what it found. */
  readonly #listeners = new Set<Diagnostic[]>();
  /** The last of the changes from code that are yet to be committed, if there are any. */
  #backlog: Promise<unknown> | undefined;

  constructor({ logger = silentLogger, records = memoryStore(), hostAccess, ...options }: EngineOptions = {}) {
    this.logger = logger;
    this.store = new MeshStore(options);
    this.records = new Records(records, this.store, (commit) => this.publish(commit));
    this.addAllocator(this.records);
    this.security = new Security(this.store, this.records, (error) =>
      logger.error({ err: error }, "cannot record a CA or TLS readiness; trying again"),
    );
    this.generator = new Generator(
      this.store.registry,
      {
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
      },
      hostAccess,
    );
  }

  /** Whatever writes to a store in answer to a change. */
  get #writers() {
    return [this.security, ...this.#allocators].map(({ writer }) => writer);
  }

  /** Resolves when the connected proxies' configuration reflects the commit. */
  async publish({ step, diagnostics }: Commit): Promise<ApplyResult> {
    let { revision } = this.store;
    const found: Diagnostic[] = [];
    this.#listeners.add(found);
    const round = step ? this.generator.advance(step, revision) : this.generator.nextRound();
    const recording = step
      ? [this.security.follow(step), ...this.#allocators.map((allocator) => allocator.follow(step.changes))].flatMap(
          (each) => each ?? [],
        )
      : [];
    await round;
    if (recording.length > 0) {
      // Addresses and CAs come back as a revision of their own, and the caller's change is not whole without them.
      await Promise.all(recording);
      ({ revision } = this.store);
      await this.generator.nextRound();
      found.push(...this.store.traced(this.#writers.flatMap((writer) => writer.findings())));
    }
    this.#listeners.delete(found);
    return { revision, diagnostics: found.length > 0 ? sortedDiagnostics([...diagnostics, ...found]) : diagnostics };
  }

  /** Applies resources from code as one revision, after every earlier change from code. */
  apply(resources: readonly unknown[]): Promise<ApplyResult> {
    // They are copied now, since the caller may change its objects as soon as this returns.
    const { documents, refusals } = copyResources(resources);
    const { catalog } = this.store;
    const outcomes = () => [refusals, catalog.claim(CODE, documents)];
    return documents.length <= AT_ONCE
      ? this.#inOrder(() => this.publish(this.store.commit(outcomes())))
      : this.#inOrder(() => this.#publishInSlices(outcomes()), catalog.validateInSlices(documents));
  }

  delete(refs: readonly ResourceRef[]): Promise<ApplyResult> {
    const copies = [refs].flat().map(({ type, name, mesh }) => ({ type, name, mesh }));
    return this.#inOrder(() => this.publish(this.store.delete(copies)));
  }

  /** Calls `commit` once the earlier changes are committed and `preparation` is done: at once, if there are neither. */
  async #inOrder(commit: () => Promise<ApplyResult>, preparation?: Promise<unknown>): Promise<ApplyResult> {
    if (!this.#backlog && !preparation) return commit();
    const turn = Promise.allSettled([this.#backlog, preparation]);
    this.#backlog = turn;
    await turn;
    if (this.#backlog === turn) this.#backlog = undefined;
    return commit();
  }

  /** Commits at once, and then checks the resources while the proxies are being served. */
  async #publishInSlices(outcomes: readonly Outcome[]): Promise<ApplyResult> {
    const { step, checks } = this.store.advance(outcomes);
    const [result, own] = await Promise.all([this.publish({ step, diagnostics: [] }), runInSlices(checks)]);
    return { ...result, diagnostics: sortedDiagnostics([...own, ...result.diagnostics]) };
  }

  /** Has the Services that the recorder keeps given their addresses. */
  addAllocator(recorder: Recorder): Allocator {
    const allocator = new Allocator(this.store, recorder, (error) =>
      this.logger.error({ err: error }, "cannot record load-balancer addresses; trying again"),
    );
    this.#allocators.push(allocator);
    return allocator;
  }

  /** Has the source closed with the engine. */
  addSource(source: { close(): Promise<void> }): void {
    this.#sources.push(source);
  }

  /** Reads files and folders, and with `watch`, follows them. */
  async load(paths: readonly string[], watch: boolean): Promise<void> {
    let loaded = false;
    const source = new FileSource({
      paths,
      catalog: this.store.catalog,
      failed: (error) => this.logger.error({ err: error }, "cannot follow the files"),
      commit: async (outcomes) => {
        const { step, checks } = this.store.advance(outcomes);
        const { revision } = this.store;
        void this.publish({ step, diagnostics: [] });
        if (!loaded) return;
        this.log(await runInSlices(checks));
        if (step) this.logger.info({ revision }, "files reloaded");
      },
    });
    this.addSource(source);
    await source.load(watch);
    await Promise.all(this.#writers.map((writer) => writer.idle()));
    loaded = true;
  }

  log(diagnostics: readonly Diagnostic[]): void {
    for (const { severity, message, ...fields } of diagnostics)
      this.logger[severity === "error" ? "error" : "warn"](fields, message);
  }

  /** Everything that is wrong with the resources, and with the connected proxies' configuration. */
  diagnostics(): Diagnostic[] {
    const { outage } = this.records.store;
    const message = `${outage}; what it last held is served, and changes to it wait until it is back`;
    return sortedDiagnostics([
      ...this.store.traced(outage === undefined ? [] : [{ severity: "error", code: "store-failed", message }]),
      ...this.store.diagnostics(),
      ...this.store.traced([...this.generator.findings(), ...this.#writers.flatMap((writer) => writer.findings())]),
    ]);
  }

  proxyIds(): string[] {
    const proxies = this.store
      .meshes()
      .flatMap((state) => [...resourcesOf(state, DATAPLANE), ...resourcesOf(state, LOAD_BALANCER)]);
    return [...new Set(proxies.map(({ mesh, name }) => `${mesh}.${name}`))].toSorted();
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
    await this.#backlog;
    await Promise.all([...this.#sources, ...this.#writers].map((each) => each.close()));
    await this.records.store.close();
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
