import { Facts } from "../context/facts.ts";
import { builtInContext, type BuiltInContext } from "../context/mesh-context.ts";
import { EMPTY_SNAPSHOT, meshState, type Snapshot } from "../context/state.ts";
import { RowInputs, rowsBetween, TrackedReader, type RowId } from "../context/tracking.ts";
import { codecFor, type Codec } from "../envoy/codec.ts";
import { perType } from "../envoy/types.ts";
import type { HostAccess } from "../identity/host-access.ts";
import { Graph, type Derivation, type InputTable } from "../incremental/graph.ts";
import type { Registry } from "../policy/registry.ts";
import { WeakCache } from "../util/weak-cache.ts";

const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** What generation works with: the plugins, one snapshot at a time, and a graph of all that has been derived from it. */
export class Environment {
  readonly registry: Registry;
  readonly hostAccess: HostAccess;
  /** A preview is for looking at. It starts no timer and issues no certificate. */
  readonly isPreview: boolean;
  readonly graph = new Graph();
  readonly inputs = new RowInputs(this.graph);
  /** How many resources of each type have been built and encoded. */
  readonly builds = perType(() => 0);
  /** By plugin: how often a resource that it has hooks for was wanted, and how often it had to be built. */
  readonly pluginCounts: Map<string, { wanted: number; built: number }>;
  snapshot = EMPTY_SNAPSHOT;
  /** Called when something has expired, which the next `moveTo` takes in. */
  onExpiry: (() => void) | undefined;
  readonly #scopes = new WeakCache<Scope>();
  readonly #timers = new Map<string, NodeJS.Timeout>();
  readonly #deadlines: InputTable = new Map();
  readonly #expired = new Set<string>();

  constructor(registry: Registry, hostAccess: HostAccess = {}, isPreview = false) {
    this.registry = registry;
    this.hostAccess = hostAccess;
    this.isPreview = isPreview;
    this.pluginCounts = new Map(registry.plugins.map(({ kind }) => [kind.name, { wanted: 0, built: 0 }]));
  }

  /** Ours is loaded on first use, which a command that only reads the protocol map never makes. */
  get codec(): Codec {
    return this.registry.codec ?? codecFor();
  }

  /** An environment that shares nothing that changes with this one, so that looking disturbs no cache, count or timer. */
  preview(snapshot: Snapshot, registry = this.registry): Environment {
    const preview = new Environment(registry, this.hostAccess, true);
    preview.snapshot = snapshot;
    return preview;
  }

  scope(mesh: string): Scope {
    return this.#scopes.get(mesh, () => new Scope(this, mesh));
  }

  /** Marks whatever read the rows that differ in the snapshot, or has expired. */
  moveTo(snapshot: Snapshot, changed: readonly RowId[] = rowsBetween(this.snapshot, snapshot)): void {
    this.snapshot = snapshot;
    for (const row of changed) this.inputs.invalidate(row);
    for (const key of this.#expired) this.graph.invalidate(this.#deadlines, key);
    this.#expired.clear();
  }

  /** Has the value that is being computed made again after a time, if it is still in use. */
  expire(key: string, afterMs: number): void {
    if (this.isPreview) return;
    const cancel = () => {
      clearTimeout(this.#timers.get(key));
      this.#timers.delete(key);
    };
    const due = () => {
      this.#expired.add(key);
      this.onExpiry?.();
    };
    cancel();
    this.#timers.set(key, setTimeout(due, Math.min(afterMs, LONGEST_TIMER_MS)).unref());
    this.graph.track(this.#deadlines, key, cancel);
  }
}

/** One mesh as generation sees it: always the environment's current snapshot, with every read recorded. */
export class Scope extends TrackedReader {
  readonly environment: Environment;
  /** For our own use. A plugin gets a snapshot, from `facts`. */
  readonly context: BuiltInContext = builtInContext(this);
  readonly facts: Facts;

  constructor(environment: Environment, mesh: string) {
    const current = () => meshState(environment.snapshot, mesh);
    super(mesh, environment.inputs, current);
    this.environment = environment;
    this.facts = new Facts(environment.graph, this, current, !environment.isPreview);
  }

  expire(key: string, afterMs: number): void {
    this.environment.expire(`${this.mesh} ${key}`, afterMs);
  }

  derivation<T>(key: string, compute: () => T, equal?: (a: T, b: T) => boolean): Derivation<T> {
    return this.environment.graph.derivation(`${this.mesh} ${key}`, compute, equal);
  }

  /** The key must say all that `compute` depends on, other than what it reads through this scope. */
  cached<T>(key: string, compute: () => T, equal?: (a: T, b: T) => boolean): T {
    return this.environment.graph.read(this.derivation(key, compute, equal));
  }
}
