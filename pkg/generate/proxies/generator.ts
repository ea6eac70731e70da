import type { Step } from "../../context/snapshot.ts";
import type { Snapshot } from "../../context/state.ts";
import type { RowId } from "../../context/tracking.ts";
import type { Finding } from "../../model/diagnostic.ts";
import { runInSlices, type Steps } from "../../util/steps.ts";
import type { Client } from "../plan/client.ts";
import type { Environment } from "../scope.ts";
import { Member } from "./config-layer.ts";
import { Proxy, type ProxyHost } from "./proxy.ts";
import { SharedLayers } from "./shared-layers.ts";

interface GeneratorEvents {
  /** Findings that were not there before this round. */
  found?(findings: Finding[]): void;
  /** A proxy has just been left without configuration. */
  withheld?(proxy: Proxy, reason: string): void;
  failed?(error: unknown): void;
}

// A crowd that reconnects is taken in over many rounds, so that changes for the others go out in between.
const NEW_PROXIES_A_ROUND = 50;
// Node accepts one connection in each turn. Starting a crowd in batches, and not one by one, saves a sixth of the time.
const GATHER_MS = 20;
const UNSWEPT_AT_MOST = 100_000;
// Looking at the clock costs more than an everyday update does.
const PROXIES_A_STEP = 8;
// Certificates beyond this are left for the next round, so that issuing thousands holds up no endpoint change.
const COSTLY_MS_A_ROUND = 20;

const findingKey = ({ resource, code, path, message }: Finding) => JSON.stringify([resource, code, path, message]);

/** Keeps each open proxy's resources in step with the snapshot, in rounds. Changes that arrive during one fold into the next. */
export class Generator implements ProxyHost {
  readonly environment: Environment;
  readonly layers: SharedLayers = new SharedLayers(this);
  /** The proxies that the current round is to update. */
  touched: Proxy[] = [];
  /** How many times a proxy has been updated. */
  updates = 0;
  /** The newest revision that every proxy's set reflects. */
  revision = 0;
  /** When the oldest change of the current round was made, by `performance.now()`. */
  changedAt = 0;
  /** Some sets have the current round's changes, and the others are about to. */
  publishing = false;
  /** Proxies whose certificate the last round had no time for. */
  readonly putOff = new Set<Proxy>();
  readonly #events: GeneratorEvents;
  readonly #findings = new Map<string, { finding: Finding; count: number; reported: boolean }>();
  readonly #starting = new Set<Proxy>();
  readonly #stopping = new Set<Proxy>();
  #costlyMs = 0;
  #findingsChanged = false;
  #next: { snapshot: Snapshot; changed: (readonly RowId[])[]; revision: number; since: number } | undefined;
  #afterRound: (() => void)[] = [];
  #wanted = false;
  #admittedAt = -Infinity;
  #stopGathering: (() => void) | undefined;
  #running: Promise<void> | undefined;

  constructor(environment: Environment, events: GeneratorEvents = {}) {
    this.environment = environment;
    this.#events = events;
    environment.onExpiry = () => this.#wake();
  }

  /** A generator of its own for looking at a snapshot. Nothing that it does reaches this one, and it needs no closing. */
  preview(snapshot: Snapshot): Generator {
    return new Generator(this.environment.preview(snapshot), { failed: (error) => this.fail(error) });
  }

  /** What is wrong with the open proxies' configuration now. */
  findings(): Finding[] {
    return [...this.#findings.values()].flatMap(({ finding, count }) => (count > 0 ? finding : []));
  }

  /** Resolves when every proxy's set reflects the step. */
  advance({ snapshot, changed }: Pick<Step, "snapshot" | "changed">, revision: number): Promise<void> {
    this.#next = {
      snapshot,
      revision,
      changed: this.#next?.changed ?? [],
      since: this.#next?.since ?? performance.now(),
    };
    this.#next.changed.push(changed);
    return this.nextRound();
  }

  /** Resolves after a round that starts later than now. */
  nextRound(): Promise<void> {
    this.#wake();
    return new Promise((resolve) => this.#afterRound.push(resolve));
  }

  /** Resolves when there is nothing left to do. */
  async idle(): Promise<void> {
    await this.#running;
  }

  /** One that is paused waits for `reopen`. */
  open(id: string, client: Client, isPaused = false): Proxy {
    const proxy = new Proxy(id, client, this);
    if (!isPaused) this.reopen(proxy, client);
    return proxy;
  }

  /** The client now wants something else. Its set waits until that is ready. */
  reopen(proxy: Proxy, client: Client): void {
    proxy.client = client;
    proxy.set.state = "loading";
    this.#starting.add(proxy);
    if (this.#starting.size >= NEW_PROXIES_A_ROUND) this.#stopGathering?.();
    this.#running ??= this.#run();
  }

  close(proxy: Proxy): void {
    this.#starting.delete(proxy);
    this.#stopping.add(proxy);
    this.#wake();
  }

  schedule(proxy: Proxy): void {
    this.touched.push(proxy);
  }

  fail(error: unknown): void {
    this.#events.failed?.(error);
  }

  afford(job: () => void): boolean {
    if (this.#costlyMs > COSTLY_MS_A_ROUND) return false;
    const start = performance.now();
    job();
    this.#costlyMs += performance.now() - start;
    return true;
  }

  countFindings(findings: readonly Finding[], by: 1 | -1): void {
    for (const finding of findings) {
      const key = findingKey(finding);
      const entry = this.#findings.get(key) ?? { finding, count: 0, reported: false };
      entry.count += by;
      this.#findings.set(key, entry);
      this.#findingsChanged = true;
    }
  }

  #wake(): void {
    this.#wanted = true;
    this.#stopGathering?.();
    this.#running ??= this.#run();
  }

  /** Waits for more proxies, if some have only just been started and nothing else is to be done. */
  async #gather(): Promise<void> {
    const isCrowd = performance.now() < this.#admittedAt + GATHER_MS;
    if (!isCrowd || this.#wanted || this.putOff.size > 0 || this.#starting.size >= NEW_PROXIES_A_ROUND) return;
    let timer: NodeJS.Timeout | undefined;
    await new Promise<void>((resolve) => (timer = setTimeout((this.#stopGathering = resolve), GATHER_MS)));
    clearTimeout(timer);
  }

  async #run(): Promise<void> {
    do {
      await this.#gather();
      await new Promise(setImmediate);
      const waiting = this.#afterRound;
      [this.#afterRound, this.#wanted] = [[], false];
      await runInSlices(this.#round());
      for (const resolve of waiting) resolve();
    } while (this.#wanted || this.#starting.size + this.putOff.size > 0);
    this.#running = undefined;
  }

  /** The snapshot stays the same throughout, so each proxy gets one consistent revision. */
  *#round(): Steps<void> {
    const [next, { environment }] = [this.#next, this];
    this.#next = undefined;
    this.changedAt = next?.since ?? performance.now();
    const first = next ? this.revision + 1 : this.revision;
    environment.moveTo(next?.snapshot ?? environment.snapshot, next?.changed.flat() ?? []);

    for (const proxy of this.#stopping) {
      this.#stopping.delete(proxy);
      this.putOff.delete(proxy);
      yield proxy.stop();
    }
    let admitted = 0;
    for (const proxy of this.#starting) {
      // One that was let in on the strength of a newer snapshot must not be built from this one.
      if (this.#next || admitted++ === NEW_PROXIES_A_ROUND) break;
      this.#starting.delete(proxy);
      proxy.start();
    }
    for (const proxy of this.putOff) proxy.touch();
    this.putOff.clear();

    yield* this.#settleSuspects();
    this.revision = next?.revision ?? this.revision;
    this.publishing = next !== undefined;
    yield* this.#updateProxies(first);
    this.publishing = false;
    if (admitted > 0) this.#admittedAt = performance.now();
    yield* this.layers.closeUnused();
    this.#report();
    // Proxies that are still waiting are likely to want what the last ones have let go.
    if (this.#starting.size === 0 || environment.graph.unswept > UNSWEPT_AT_MOST) yield* environment.inputs.sweep();
  }

  /** Derives each plan and group that may have changed. Only those that turn out different touch their proxies. */
  *#settleSuspects(): Steps<void> {
    const { graph } = this.environment;
    for (const derivation of graph.suspects) {
      const [watcher] = derivation.watchers ?? [];
      if (watcher instanceof Member && watcher.costly) for (const each of derivation.watchers ?? []) each.changed();
      else yield graph.refresh(derivation);
    }
    graph.suspects.clear();
  }

  *#updateProxies(revision: number): Steps<void> {
    this.#costlyMs = 0;
    for (const proxy of this.touched) {
      const before = proxy.set.state;
      try {
        yield* proxy.update(revision);
        const { withheld } = proxy.plan;
        if (before !== "withheld" && proxy.set.state !== "ready" && withheld !== undefined)
          this.#events.withheld?.(proxy, withheld);
        if (proxy.layer.putOff.length > 0) this.putOff.add(proxy);
      } catch (error) {
        this.fail(error);
      }
      if (++this.updates % PROXIES_A_STEP === 0) yield;
    }
    this.touched = [];
  }

  #report(): void {
    if (!this.#findingsChanged) return;
    this.#findingsChanged = false;
    const fresh: Finding[] = [];
    for (const [key, entry] of this.#findings) {
      if (entry.count === 0) this.#findings.delete(key);
      else if (!entry.reported) fresh.push(entry.finding);
      entry.reported = true;
    }
    try {
      if (fresh.length > 0) this.#events.found?.(fresh);
    } catch (error) {
      this.fail(error);
    }
  }
}
