import { EMPTY_SNAPSHOT, meshState, type Snapshot, type Step } from "../context/build.ts";
import { codecFor } from "../envoy/codec.ts";
import { perType } from "../envoy/types.ts";
import type { HostAccess } from "../identity/host-access.ts";
import type { Finding } from "../model/diagnostic.ts";
import type { Registry } from "../policy/registry.ts";
import { Memo } from "./memo.ts";
import type { Client } from "./profile.ts";
import { parsedProxyId, Proxy, Slot, type Schedule } from "./proxy.ts";
import { Scope, type Workshop } from "./scope.ts";

export interface GeneratorEvents {
  /** Findings that were not there before this round. */
  found?(findings: Finding[]): void;
  /** A proxy has just been left without configuration. */
  withheld?(proxy: Proxy, reason: string): void;
  failed?(error: unknown): void;
}

// We live in someone else's process, and one turn of its loop may also hold a slice of sending, and its ACKs.
const SLICE_MS = 5;
// A crowd that reconnects is taken in over many rounds, so that changes for the others go out in between.
const NEW_PROXIES_A_ROUND = 50;
const UNSWEPT_AT_MOST = 100_000;
const PROXIES_A_STEP = 4;

// Certificates beyond this are left for the next round, so that issuing thousands holds up no endpoint change.
const COSTLY_MS_A_ROUND = 20;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

const findingKey = ({ resource, code, path, message }: Finding) => JSON.stringify([resource, code, path, message]);

/** Keeps each connected proxy's feed in step with the snapshot, in rounds. Changes that arrive during one fold into the next. */
export class Generator implements Schedule {
  readonly workshop: Workshop;
  touched: Proxy[] = [];
  /** The newest revision that every feed reflects. */
  revision = 0;
  /** When the oldest change of the current round was made, by `performance.now()`. */
  changedAt = 0;
  /** Some feeds have the current round's changes, and the others are about to. */
  committing = false;
  readonly #events: GeneratorEvents;
  readonly #findings = new Map<string, { finding: Finding; count: number; reported: boolean }>();
  readonly #starting = new Set<Proxy>();
  readonly #stopping = new Set<Proxy>();
  /** Proxies that are sent only endpoints until their certificate is issued. */
  readonly uncertified = new Set<Proxy>();
  readonly #timers = new Map<string, NodeJS.Timeout>();
  readonly #expired = new Set<string>();
  /** Costly slots that the last round had no time for. */
  #putOff: Slot[] = [];
  #costlyMs = 0;
  #findingsChanged = false;
  #snapshot: Snapshot = EMPTY_SNAPSHOT;
  #next: { snapshot: Snapshot; changed: Set<string>[]; revision: number; since: number } | undefined;
  #afterRound: (() => void)[] = [];
  #running: Promise<void> | undefined;

  constructor(registry: Registry, events: GeneratorEvents = {}, hostAccess: HostAccess = {}) {
    this.#events = events;
    const protos = registry.plugins.flatMap(({ definition }) => definition.protos ?? []);
    let codec = protos.length > 0 ? codecFor([...new Set(protos)]) : undefined;
    this.workshop = {
      registry,
      hostAccess,
      pluginCounts: new Map(registry.plugins.map(({ kind }) => [kind.name, { wanted: 0, built: 0 }])),
      memo: new Memo(),
      expire: (key, afterMs) => this.#expire(key, afterMs),
      builds: perType(() => 0),
      state: (mesh) => meshState(this.#snapshot, mesh),
      // Not loaded for a command that only reads the protocol map.
      get codec() {
        return (codec ??= codecFor());
      },
    };
  }

  /** What is wrong with the connected proxies' configuration now. */
  findings(): Finding[] {
    return [...this.#findings.values()].flatMap(({ finding, count }) => (count > 0 ? finding : []));
  }

  /** Resolves when every feed reflects the step. */
  advance({ snapshot, changed }: Step, revision: number): Promise<void> {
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

  open(id: string, client: Client): Proxy {
    const proxy = new Proxy(id, client, new Scope(this.workshop, parsedProxyId(id).mesh), this);
    this.#starting.add(proxy);
    this.#wake();
    return proxy;
  }

  /** The client now wants something else. Its feed waits until that is ready. */
  reopen(proxy: Proxy, client: Client): void {
    proxy.client = client;
    proxy.feed.state = "loading";
    this.#starting.add(proxy);
    this.#wake();
  }

  close(proxy: Proxy): void {
    this.#starting.delete(proxy);
    this.#stopping.add(proxy);
    this.#wake();
  }

  /** Opens a proxy for just long enough to look at it. */
  async inspect<T>(id: string, client: Client, look: (proxy: Proxy) => T): Promise<T> {
    const proxy = this.open(id, client);
    try {
      while (this.#starting.has(proxy) || this.uncertified.has(proxy)) await this.nextRound();
      return look(proxy);
    } finally {
      this.close(proxy);
    }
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

  #expire(key: string, afterMs: number): void {
    const cancel = () => {
      clearTimeout(this.#timers.get(key));
      this.#timers.delete(key);
    };
    const due = () => {
      this.#expired.add(key);
      this.#wake();
    };
    cancel();
    this.#timers.set(key, setTimeout(due, Math.min(afterMs, LONGEST_TIMER_MS)).unref());
    this.workshop.memo.track(key, cancel);
  }

  #wake(): void {
    this.#running ??= this.#run();
  }

  async #run(): Promise<void> {
    do {
      await new Promise(setImmediate);
      const waiting = this.#afterRound;
      this.#afterRound = [];
      let sliceEnd = performance.now() + SLICE_MS;
      for (const _ of this.#round()) {
        if (performance.now() < sliceEnd) continue;
        await new Promise(setImmediate);
        sliceEnd = performance.now() + SLICE_MS;
      }
      for (const resolve of waiting) resolve();
    } while (
      this.#next ||
      this.#starting.size + this.#stopping.size + this.#afterRound.length + this.#expired.size + this.#putOff.length > 0
    );
    this.#running = undefined;
  }

  /** Yields wherever it is safe to pause. The snapshot stays the same throughout, so each feed gets one consistent revision. */
  *#round(): globalThis.Generator<void> {
    const next = this.#next;
    this.#next = undefined;
    this.changedAt = next?.since ?? performance.now();
    const first = next ? this.revision + 1 : this.revision;
    this.#snapshot = next?.snapshot ?? this.#snapshot;
    for (const changed of next?.changed ?? []) for (const key of changed) yield this.workshop.memo.invalidate(key);

    for (const key of this.#expired) this.workshop.memo.invalidate(key);
    this.#expired.clear();

    for (const proxy of this.#stopping) proxy.stop();
    this.#stopping.clear();
    let admitted = 0;
    for (const proxy of this.#starting) {
      if (admitted++ === NEW_PROXIES_A_ROUND) break;
      this.#starting.delete(proxy);
      proxy.start();
    }

    yield* this.#settleDoubts();
    this.revision = next?.revision ?? this.revision;
    this.committing = next !== undefined;
    yield* this.#updateProxies(first);
    this.committing = false;
    this.#contained(() => this.#report());
    // Proxies that are still waiting are likely to want what the last ones have let go.
    const { memo } = this.workshop;
    if (this.#starting.size === 0 || memo.unswept > UNSWEPT_AT_MOST) yield* memo.sweep();
  }

  /** Computes each shared value once. Only those that turn out different touch their proxies. */
  *#settleDoubts(): globalThis.Generator<void> {
    const { memo } = this.workshop;
    for (const cell of memo.doubtful) {
      const holder = cell.holders?.[0];
      if (holder instanceof Slot && holder.need?.recipe.costly) for (const each of cell.holders ?? []) each.stale();
      else if (holder) yield this.#contained(() => memo.read(cell));
    }
    memo.doubtful.clear();
  }

  /** One proxy after another, so that each one's memory is fetched once. */
  *#updateProxies(revision: number): globalThis.Generator<void> {
    for (const slot of new Set(this.#putOff.splice(0))) slot.stale();
    this.#costlyMs = 0;
    let count = 0;
    for (const proxy of this.touched) {
      const putOffBefore = this.#putOff.length;
      for (let at = 0; (at = this.#refresh(proxy, at)) > 0;) yield;
      this.#commit(proxy, revision, this.#putOff.length - putOffBefore);
      // Pausing costs more than an everyday commit does.
      if (++count % PROXIES_A_STEP === 0) yield;
    }
    this.touched = [];
  }

  /** Refreshes stale slots as far as a slow one, and returns where to go on. Zero, when all are done. */
  #refresh(proxy: Proxy, from: number): number {
    const { stale = [] } = proxy;
    for (let at = from; at < stale.length; at++) {
      const slot = stale[at]!;
      const slow = slot.users > 0 && (!slot.need || !slot.cell.current);
      const start = slow && slot.need?.recipe.costly && performance.now();
      if (start && this.#costlyMs > COSTLY_MS_A_ROUND) {
        this.#putOff.push(slot);
        continue;
      }
      try {
        proxy.refresh(slot);
      } catch (error) {
        this.#events.failed?.(error);
      }
      if (start) this.#costlyMs += performance.now() - start;
      if (slow) return at + 1;
    }
    proxy.stale = undefined;
    return 0;
  }

  #commit(proxy: Proxy, revision: number, putOff: number): void {
    // One that is only being renewed still has its old certificate.
    if (putOff > 0 && this.#putOff.slice(-putOff).some(({ users, pieces }) => users > 0 && pieces.length === 0))
      this.uncertified.add(proxy);
    else if (this.uncertified.size > 0) this.uncertified.delete(proxy);
    const before = proxy.feed.state;
    try {
      proxy.commit(revision);
      if (before !== "withheld" && proxy.feed.state !== "ready" && proxy.withheld !== undefined)
        this.#events.withheld?.(proxy, proxy.withheld);
    } catch (error) {
      this.#events.failed?.(error);
    }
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
    if (fresh.length > 0) this.#events.found?.(fresh);
  }

  /** Plugins' faults are caught nearer to them. This is for our own, so that one proxy's cannot stop the others. */
  #contained(action: () => void): void {
    try {
      action();
    } catch (error) {
      this.#events.failed?.(error);
    }
  }
}
