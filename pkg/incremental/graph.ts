// Inputs and derivations. Reading something is what subscribes to it: a change of an input marks its readers, values
// are computed again on demand, and a value that comes out equal stops the change from going further.
import { sameItems } from "../util/lists.ts";
import { CURRENT, Derivation, GraphNode, STALE, SUSPECT, type Watcher } from "./node.ts";

export type { Derivation, Watcher };

type Equal<T> = (a: T, b: T) => boolean;

/** The rows of a table that have readers. The data is kept elsewhere, by whoever calls `track` and `invalidate`. */
export type InputTable = Map<string, GraphNode>;

/** Derivations that share one function, for when there are too many to give each a closure. */
export class Family<Argument extends { readonly key: string }, T> {
  readonly members = new Map<string, GraphNode>();
  readonly compute: (argument: Argument) => T;
  readonly equal: Equal<T>;

  constructor(compute: (argument: Argument) => T, equal: Equal<T> = Object.is) {
    this.compute = compute;
    this.equal = equal;
  }
}

export class Graph {
  /** Watched derivations whose value may have changed. Reading one settles that, once for all its watchers. */
  readonly suspects = new Set<Derivation>();
  /** How many inputs and derivations there are. */
  size = 0;
  /** How many times a derivation has been computed. */
  computations = 0;
  readonly #derivations = new Map<string, GraphNode>();
  readonly #unused = new Set<GraphNode>();
  readonly #onRelease = new Map<GraphNode, () => void>();
  #reads: Set<GraphNode> | undefined;

  /** How many nodes the next sweep will look at. */
  get unswept(): number {
    return this.#unused.size;
  }

  /** The key must say all that `compute` depends on, other than what it reads through the graph. */
  derivation<T>(key: string, compute: () => T, equal: Equal<T> = Object.is): Derivation<T> {
    const known = this.#derivations.get(key) as Derivation<T> | undefined;
    return known ?? this.#add(new Derivation(this.#derivations, key, compute, undefined, equal));
  }

  member<Argument extends { readonly key: string }, T>(family: Family<Argument, T>, argument: Argument): Derivation<T> {
    const { members, compute, equal } = family;
    const known = members.get(argument.key) as Derivation<T> | undefined;
    return known ?? this.#add(new Derivation(members, argument.key, compute, argument, equal));
  }

  /** Throws what the derivation threw. That is remembered like a value, until something that it read changes. */
  read<T>(derivation: Derivation<T>): T {
    this.refresh(derivation);
    this.#reads?.add(derivation);
    if (derivation.outcome === "threw") throw derivation.value;
    return derivation.value as T;
  }

  /** Brings a derivation up to date, and tells its watchers if it has changed. */
  refresh(derivation: Derivation): void {
    // In the order that they were read, since an early one may be why a later one was read at all.
    for (let index = 0; derivation.state === SUSPECT && index < derivation.reads.length; index++) {
      const read = derivation.reads[index];
      if (read instanceof Derivation) this.refresh(read);
    }
    if (derivation.state === STALE) this.#recompute(derivation);
    derivation.state = CURRENT;
  }

  /** Records that the value being computed depends on a row. `onRelease` runs when the row has no readers left. */
  track(table: InputTable, key: string, onRelease?: () => void): void {
    if (!this.#reads) return;
    const input = table.get(key) ?? this.#add(new GraphNode(table, key));
    if (onRelease) this.#onRelease.set(input, onRelease);
    this.#reads.add(input);
  }

  /** Runs a function without recording its reads. The caller must know that they cannot change its result unnoticed. */
  untracked<T>(run: () => T): T {
    const outer = this.#reads;
    this.#reads = undefined;
    try {
      return run();
    } finally {
      this.#reads = outer;
    }
  }

  invalidate(table: InputTable | undefined, key: string): void {
    for (const reader of table?.get(key)?.readers ?? []) this.#mark(reader, STALE);
  }

  watch(derivation: Derivation, watcher: Watcher): void {
    watcher.position = derivation.watchers?.length ?? 0;
    if (derivation.watchers) derivation.watchers.push(watcher);
    else derivation.watchers = [watcher];
  }

  unwatch(derivation: Derivation, watcher: Watcher): void {
    const { watchers = [] } = derivation;
    const last = watchers.pop();
    if (last && last !== watcher) watchers[(last.position = watcher.position)] = last;
    if (watchers.length > 0) return;
    derivation.watchers = undefined;
    this.suspects.delete(derivation);
    this.#unused.add(derivation);
  }

  /** Drops what nothing uses. It is a step of its own so that a value can pass from one user to the next. */
  *sweep(): Generator<void> {
    for (const node of this.#unused) {
      this.#unused.delete(node);
      if (node.inUse || !node.table) continue;
      node.table.delete(node.key);
      node.table = undefined;
      this.size--;
      if (node instanceof Derivation) for (const read of node.reads) this.#unlink(node, read);
      else {
        this.#onRelease.get(node)?.();
        this.#onRelease.delete(node);
      }
      yield;
    }
  }

  #add<Added extends GraphNode>(node: Added): Added {
    this.size++;
    this.#unused.add(node);
    return node;
  }

  #recompute(derivation: Derivation): void {
    const outer = this.#reads;
    const reads = (this.#reads = new Set<GraphNode>());
    this.computations++;
    try {
      const value = derivation.compute(derivation.argument as never);
      if (derivation.outcome === "returned" && derivation.equal(derivation.value as never, value as never)) return;
      derivation.value = value;
      derivation.outcome = "returned";
    } catch (error) {
      derivation.value = error;
      derivation.outcome = "threw";
    } finally {
      this.#reads = outer;
      this.#relink(derivation, reads);
    }
    for (const reader of derivation.readers) reader.state = STALE;
    for (const watcher of derivation.watchers ?? []) watcher.changed();
  }

  /** Most of what a value reads, it read the last time too, and in the same place. */
  #relink(derivation: Derivation, reads: ReadonlySet<GraphNode>): void {
    const [before, after] = [derivation.reads, [...reads]];
    if (sameItems(before, after)) return;
    for (const read of before) if (!reads.has(read)) this.#unlink(derivation, read);
    derivation.reads = after;
    for (const [index, read] of after.entries()) {
      if (read === before[index]) continue;
      read.link(derivation);
      this.#unused.delete(read);
    }
  }

  #unlink(reader: Derivation, read: GraphNode): void {
    read.unlink(reader);
    if (!read.inUse) this.#unused.add(read);
  }

  #mark(derivation: Derivation, state: typeof SUSPECT | typeof STALE): void {
    const wasCurrent = derivation.state === CURRENT;
    if (state > derivation.state) derivation.state = state;
    if (!wasCurrent) return;
    if (derivation.watchers) this.suspects.add(derivation);
    for (const reader of derivation.readers) this.#mark(reader, SUSPECT);
  }
}
