import { Allocator, type Recorder } from "../controllers/allocator.ts";
import { applyRequest, planApply, type ApplyOptions } from "../controllers/apply.ts";
import { Records } from "../controllers/records.ts";
import { Security } from "../controllers/security.ts";
import type { WritePlan } from "../controllers/stored-resources.ts";
import { VirtualIps } from "../controllers/virtual-ips.ts";
import type { RegistrationOptions } from "../controllers/workloads/settings.ts";
import { Workloads } from "../controllers/workloads/workloads.ts";
import type { Client } from "../generate/plan/client.ts";
import { Generator } from "../generate/proxies/generator.ts";
import { Environment } from "../generate/scope.ts";
import type { HostAccess } from "../identity/host-access.ts";
import { fullDiagnostics, render, withheldAdvice } from "../inspect/render.ts";
import { formatDiagnostic, sortedDiagnostics, type Diagnostic, type Finding } from "../model/diagnostic.ts";
import type { Outcome } from "../sources/catalog.ts";
import { FileSource } from "../sources/file-source.ts";
import { Pods } from "../sources/kubernetes/pods/pods.ts";
import { AT_ONCE, MeshStore, type ApplyResult, type Commit, type MeshOptions } from "../sources/mesh-store.ts";
import { memoryStore, UNSHARED_STORES, type Store } from "../sources/stores/store.ts";
import { runInSlices } from "../util/steps.ts";
import type { Authenticator } from "../xds/access/gate.ts";
import { silentLogger, type Logger } from "../xds/logger.ts";
import { WriteLog } from "./write-log.ts";

export interface EngineOptions extends MeshOptions {
  /** By default, memory. */
  records?: Store | undefined;
  hostAccess?: HostAccess | undefined;
  logger?: Logger | undefined;
  registration?: RegistrationOptions | undefined;
}

/** From resources to each proxy's configuration, with no network. The control plane and the offline commands both run on it. */
export class Engine {
  readonly store: MeshStore;
  readonly generator: Generator;
  readonly logger: Logger;
  readonly records: Records;
  readonly security: Security;
  readonly workloads: Workloads;
  /** There are none without a cluster. */
  readonly pods: Pods;
  readonly writeLog: WriteLog;
  /** Called as each commit is made, even one that changes no resource. */
  onCommit: ((step: Commit["step"]) => void) | undefined;
  /** Gives what the connected proxies are rejecting now. */
  rejections: (() => Finding[]) | undefined;
  /** With a cluster: judges service accounts' tokens, and gives nothing for any other. */
  authenticatePod: Authenticator | undefined;
  readonly #virtualIps: VirtualIps;
  readonly #allocators: Allocator[] = [];
  readonly #sources: { close(): Promise<void> }[] = [];
  /** Those who wait for a round, and want to hear what it found. */
  readonly #listeners = new Set<Diagnostic[]>();
  /** The last of the changes from code that are yet to be committed, if there are any. */
  #backlog: Promise<unknown> | undefined;

  constructor({
    logger = silentLogger,
    records = memoryStore(),
    hostAccess,
    registration,
    ...options
  }: EngineOptions = {}) {
    this.logger = logger;
    this.store = new MeshStore(options);
    this.pods = new Pods(this.store.catalog);
    this.records = new Records(records, this.store, (commit) => this.publish(commit), logger);
    this.writeLog = new WriteLog(this.store, this.records, logger);
    this.addAllocator(this.records);
    this.security = new Security(this.store, this.records, (error) =>
      logger.error({ err: error }, "cannot record a CA or TLS readiness; trying again"),
    );
    this.#virtualIps = new VirtualIps(
      this.store,
      this.records,
      (commit) => void this.publish(commit),
      (error) => logger.error({ err: error }, "cannot record virtual IPs; trying again"),
    );
    const host = {
      store: this.store,
      logger,
      // It waits for no store, so that health gets through while one hangs.
      publish: (step: Commit["step"]) =>
        Promise.race([this.publish({ step, diagnostics: [] }), this.generator.nextRound()]),
      forget: (mesh: string, name: string) => this.security.forget(mesh, name),
    };
    this.workloads = new Workloads(host, records, !UNSHARED_STORES.has(records), registration);
    this.records.readers.push(this.#virtualIps, this.workloads.records);
    this.generator = new Generator(new Environment(this.store.registry, hostAccess), {
      found: (findings) => {
        const diagnostics = this.store.traced(findings);
        for (const listener of this.#listeners) listener.push(...diagnostics);
        this.log(diagnostics);
      },
      withheld: ({ id }, reason) => {
        logger.warn(
          { proxy: id, reason: withheldAdvice(this.store, id, reason) },
          "proxy is waiting for its configuration, and is served as soon as there is one",
        );
      },
      failed: (error) => logger.error({ err: error }, "internal error while generating configuration"),
    });
  }

  /** Whatever writes to a store in answer to a change. */
  get #writers() {
    return [this.security, this.#virtualIps, this.workloads.records, ...this.#allocators].map(({ writer }) => writer);
  }

  /** Resolves when the connected proxies' configuration reflects the commit. */
  async publish({ step, diagnostics }: Commit): Promise<ApplyResult> {
    let { revision } = this.store;
    this.writeLog.logCommit(step?.changes ?? []);
    this.onCommit?.(step);
    if (step) this.workloads.follow(step);
    const found: Diagnostic[] = [];
    this.#listeners.add(found);
    const round = step ? this.generator.advance(step, revision) : this.generator.nextRound();
    if (step) this.#virtualIps.follow(step);
    const recording = step
      ? [this.security.follow(step), ...this.#allocators.map((allocator) => allocator.follow(step.changes))].flatMap(
          (each) => each ?? [],
        )
      : [];
    await round;
    let told = found;
    if (recording.length > 0) {
      // Addresses and CAs come back as a revision of their own, and the caller's change is not whole without them.
      await Promise.all(recording);
      ({ revision } = this.store);
      await this.generator.nextRound();
      // What was found before they came back, such as a want of certificates, may be over.
      const standing = new Set(this.store.traced(this.generator.findings()).map(formatDiagnostic));
      const ofWriters = this.store.traced(this.#writers.flatMap((writer) => writer.findings()));
      told = found.filter((each) => standing.has(formatDiagnostic(each))).concat(ofWriters);
    }
    this.#listeners.delete(found);
    return { revision, diagnostics: told.length > 0 ? sortedDiagnostics([...diagnostics, ...told]) : diagnostics };
  }

  /** Applies and deletes resources from code as one revision, after every earlier change from code. */
  apply(resources: readonly unknown[], options?: ApplyOptions): Promise<ApplyResult> {
    const request = applyRequest(resources, options);
    const { documents, owner, deleted } = request;
    const plan = () => planApply(this.store, this.records.resources, request);
    const preparation = documents.length > AT_ONCE ? this.store.catalog.validateInSlices(documents) : undefined;
    // An earlier change may yet give a resource an owner.
    const mayBeOwned = (key: string) => Boolean(this.#backlog ?? this.records.resources.get(key)?.owner);
    if (owner !== undefined || deleted.some(mayBeOwned)) return this.#storeInOrder(plan, preparation);
    return preparation
      ? this.#inOrder(() => this.#publishInSlices(plan().outcomes()), preparation)
      : this.#inOrder(() => this.publish(this.store.commit(plan().outcomes())));
  }

  /** Later changes wait until this one has come back from the store. */
  async #storeInOrder(plan: () => WritePlan, preparation?: Promise<unknown>): Promise<ApplyResult> {
    const written = Promise.allSettled([this.#backlog, preparation]).then(() => this.records.resources.write(plan));
    const turn = (this.#backlog = Promise.allSettled([written]));
    await turn;
    if (this.#backlog === turn) this.#backlog = undefined;
    const { revision, diagnostics } = await written;
    return { revision, diagnostics };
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

  /** Commits, and then checks the resources while the proxies are being served. */
  async #publishInSlices(outcomes: readonly Outcome[]): Promise<ApplyResult> {
    let published: Promise<ApplyResult> | undefined;
    const checks = await this.store.commitInSlices(outcomes, (step) => {
      published = this.publish({ step, diagnostics: [] });
    });
    const [result, own] = await Promise.all([published!, runInSlices(checks)]);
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
        let revision: number | undefined;
        const checks = await this.store.commitInSlices(outcomes, (step) => {
          revision = step && this.store.revision;
          void this.publish({ step, diagnostics: [] });
        });
        if (!loaded) return;
        this.log(await runInSlices(checks));
        if (revision !== undefined) this.logger.info({ revision }, "files reloaded");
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
    return sortedDiagnostics([...this.store.diagnostics(), ...this.runningDiagnostics()]);
  }

  /** Those that can come and go while the resources stay the same. */
  runningDiagnostics(): Diagnostic[] {
    const { outage } = this.records.store;
    const message = `${outage}; what it last held is served, and changes to it wait until it is back`;
    return [
      ...this.store.traced(outage === undefined ? [] : [{ severity: "error", code: "store-failed", message }]),
      ...this.store.traced([...this.generator.findings(), ...this.#writers.flatMap((writer) => writer.findings())]),
    ];
  }

  /** The errors that keep some connected proxy from what a valid resource asks for. */
  refusals(): Diagnostic[] {
    const errors = this.generator.findings().filter(({ severity }) => severity === "error");
    return sortedDiagnostics(this.store.traced([...errors, ...(this.rejections?.() ?? [])]));
  }

  fullDiagnostics(): Promise<Diagnostic[]> {
    return fullDiagnostics(this);
  }

  render(id: string, client: Client): ReturnType<typeof render> {
    return render(this, id, client);
  }

  async close(): Promise<void> {
    await this.#backlog;
    await this.workloads.close();
    await this.records.resources.idle();
    await this.#virtualIps.close();
    await Promise.all([...this.#sources, ...this.#writers].map((each) => each.close()));
    await this.records.store.close();
    await this.records.resources.caughtUp();
    await this.generator.idle();
  }
}
