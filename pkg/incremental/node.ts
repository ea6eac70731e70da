import { NONE } from "../util/lists.ts";

export const CURRENT = 0;
/** Something that it read, directly or not, may have changed. */
export const SUSPECT = 1;
/** Something that it read has changed. */
export const STALE = 2;

// Most nodes have a reader or two, and a set takes as much memory as a list of twenty.
const READERS_IN_A_LIST = 12;

/** Something outside the graph that uses a derivation's value. */
export interface Watcher {
  /** Its place among the derivation's watchers, which the graph maintains so that leaving takes no search. */
  position: number;
  /** Called when the derivation has been computed again, with another result. */
  changed(): void;
}

/** Something that derivations read. On its own, it stands for one row of an input table. */
export class GraphNode {
  readonly key: string;
  /** The table that has it under `key`. Nothing, once it has been swept. */
  table: Map<string, GraphNode> | undefined;
  #readers: Derivation | Derivation[] | Set<Derivation> | undefined;

  constructor(table: Map<string, GraphNode>, key: string) {
    this.key = key;
    this.table = table.set(key, this);
  }

  get readers(): Iterable<Derivation> {
    return this.#readers instanceof GraphNode ? [this.#readers] : (this.#readers ?? NONE);
  }

  get inUse(): boolean {
    return this.#readers !== undefined;
  }

  link(reader: Derivation): void {
    const readers = this.#readers;
    if (readers === undefined) this.#readers = reader;
    else if (readers instanceof Set) readers.add(reader);
    else {
      const list = readers instanceof GraphNode ? [readers] : readers;
      if (!list.includes(reader))
        this.#readers = list.length < READERS_IN_A_LIST ? list.concat(reader) : new Set(list).add(reader);
    }
  }

  unlink(reader: Derivation): void {
    const readers = this.#readers;
    if (readers instanceof Set) {
      if (readers.delete(reader) && readers.size === 0) this.#readers = undefined;
    } else if (Array.isArray(readers)) {
      const others = readers.filter((other) => other !== reader);
      this.#readers = others.length > 1 ? others : others[0];
    } else if (readers === reader) this.#readers = undefined;
  }
}

/** A value that is computed from other nodes, and kept until one of those changes. */
export class Derivation<T = unknown> extends GraphNode {
  readonly compute: (argument: never) => T;
  readonly argument: unknown;
  readonly equal: (a: never, b: never) => boolean;
  state: typeof CURRENT | typeof SUSPECT | typeof STALE = STALE;
  /** Nothing, until it is first read. */
  outcome: "returned" | "threw" | undefined;
  /** What it returned or threw. */
  value: unknown;
  reads: readonly GraphNode[] = NONE;
  watchers: Watcher[] | undefined;

  constructor(
    table: Map<string, GraphNode>,
    key: string,
    compute: (argument: never) => T,
    argument: unknown,
    equal: (a: T, b: T) => boolean,
  ) {
    super(table, key);
    this.compute = compute;
    this.argument = argument;
    this.equal = equal;
  }

  /** Reading it computes nothing. */
  get current(): boolean {
    return this.state === CURRENT;
  }

  override get inUse(): boolean {
    return super.inUse || this.watchers !== undefined;
  }
}
