import { sameItems } from "../envoy/lists.ts";

const CLEAN = 0;
/** Something that it read may have changed. */
const SUSPECT = 1;
const DIRTY = 2;

/** Whoever uses a value from outside the cache. */
export interface Holder {
  /** Where it is among its cell's holders, which the cache keeps. A set would cost more than the holder does. */
  position: number;
  /** The value is now another. */
  stale(): void;
}

const NO_CELLS: readonly Cell[] = [];

/** A cached value, or with no `compute`, a fact that values depend on. */
export class Cell<T = unknown> {
  readonly key: string;
  readonly compute: (() => T) | undefined;
  readonly equal: (a: unknown, b: unknown) => boolean;
  state: typeof CLEAN | typeof SUSPECT | typeof DIRTY;
  value: T | undefined;
  computed = false;
  /** It was swept, and its key now leads to another. */
  dropped = false;
  reads = NO_CELLS;
  holders: Holder[] | undefined;
  // Most cells have one reader or none, and a set is larger than a cell.
  #readers: Cell | Set<Cell> | undefined;

  constructor(key: string, compute?: () => T, equal: (a: never, b: never) => boolean = Object.is) {
    this.key = key;
    this.compute = compute;
    this.equal = equal as Cell["equal"];
    this.state = compute ? DIRTY : CLEAN;
  }

  get readers(): Iterable<Cell> {
    return this.#readers instanceof Cell ? [this.#readers] : (this.#readers ?? NO_CELLS);
  }

  get isRead(): boolean {
    return this.#readers !== undefined;
  }

  link(reader: Cell): void {
    const readers = this.#readers;
    if (readers instanceof Set) readers.add(reader);
    else this.#readers = readers && readers !== reader ? new Set([readers, reader]) : reader;
  }

  unlink(reader: Cell): void {
    const readers = this.#readers;
    if (readers instanceof Set) readers.delete(reader);
    if (readers === reader || (readers instanceof Set && readers.size === 0)) this.#readers = undefined;
  }

  /** Reading it computes nothing. */
  get current(): boolean {
    return this.state === CLEAN;
  }
}

/**
 * A cache in which reading something is what subscribes to it. A change marks its readers, values are
 * computed again on demand, and a value that comes out equal stops the ripple.
 */
export class Memo {
  /** Held cells whose value may have changed. Reading one settles that, once for all its holders. */
  readonly doubtful = new Set<Cell>();
  readonly #cells = new Map<string, Cell>();
  readonly #facts = new Map<string, Cell>();
  readonly #unused = new Set<Cell>();
  readonly #onRelease = new Map<string, () => void>();
  #reads: Set<Cell> | undefined;

  get size(): number {
    return this.#cells.size + this.#facts.size;
  }

  /** How many cells the next sweep will look at. */
  get unswept(): number {
    return this.#unused.size;
  }

  /** The key must say all that `compute` depends on, other than what it reads through this cache. */
  cell<T>(key: string, compute: () => T, equal?: (a: T, b: T) => boolean): Cell<T> {
    let cell = this.#cells.get(key);
    if (!cell) {
      this.#cells.set(key, (cell = new Cell(key, compute, equal)));
      this.#unused.add(cell);
    }
    return cell as Cell<T>;
  }

  get<T>(key: string, compute: () => T, equal?: (a: T, b: T) => boolean): T {
    return this.read(this.cell(key, compute, equal));
  }

  read<T>(cell: Cell<T>): T {
    this.#refresh(cell);
    this.#reads?.add(cell);
    return cell.value as T;
  }

  /** Records that the value being computed depends on a fact. */
  track(key: string, onRelease?: () => void): void {
    if (!this.#reads) return;
    if (onRelease) this.#onRelease.set(key, onRelease);
    let fact = this.#facts.get(key);
    if (!fact) this.#facts.set(key, (fact = new Cell(key)));
    this.#reads.add(fact);
  }

  invalidate(key: string): void {
    for (const reader of this.#facts.get(key)?.readers ?? []) this.#mark(reader, DIRTY);
  }

  hold(cell: Cell, holder: Holder): void {
    holder.position = cell.holders?.length ?? 0;
    if (cell.holders) cell.holders.push(holder);
    else cell.holders = [holder];
  }

  release(cell: Cell, holder: Holder): void {
    const { holders = [] } = cell;
    const last = holders.pop();
    if (last && last !== holder) holders[(last.position = holder.position)] = last;
    if (holders.length === 0) this.#unused.add(cell);
  }

  /** Drops what nothing uses. It is a step of its own so that a value can pass from one user to the next. */
  *sweep(): Generator<void> {
    for (const cell of this.#unused) {
      this.#unused.delete(cell);
      if (cell.isRead || cell.holders?.length) continue;
      cell.dropped = true;
      (cell.compute ? this.#cells : this.#facts).delete(cell.key);
      this.#onRelease.get(cell.key)?.();
      this.#onRelease.delete(cell.key);
      for (const read of cell.reads) this.#unlink(cell, read);
      yield;
    }
  }

  #refresh(cell: Cell): void {
    // In the order that they were read, since an early one may be why a later one was read at all.
    for (let index = 0; cell.state === SUSPECT && index < cell.reads.length; index++) this.#refresh(cell.reads[index]!);
    if (cell.state === DIRTY) this.#recompute(cell);
    cell.state = CLEAN;
  }

  #recompute(cell: Cell): void {
    const outer = this.#reads;
    const reads = (this.#reads = new Set<Cell>());
    try {
      const value = cell.compute?.();
      if (cell.computed && cell.equal(cell.value, value)) return;
      cell.value = value;
      cell.computed = true;
      for (const reader of cell.readers) reader.state = DIRTY;
      for (const holder of cell.holders ?? []) holder.stale();
    } finally {
      this.#reads = outer;
      this.#relink(cell, reads);
    }
  }

  /** Most of what a value reads, it read the last time too, and in the same place. */
  #relink(cell: Cell, reads: ReadonlySet<Cell>): void {
    const before = cell.reads;
    const after = [...reads];
    if (sameItems(before, after)) return;
    for (const read of before) if (!reads.has(read)) this.#unlink(cell, read);
    cell.reads = after;
    for (let index = 0; index < after.length; index++) if (after[index] !== before[index]) after[index]!.link(cell);
  }

  #unlink(reader: Cell, read: Cell): void {
    read.unlink(reader);
    if (!read.isRead) this.#unused.add(read);
  }

  #mark(cell: Cell, state: typeof SUSPECT | typeof DIRTY): void {
    const wasClean = cell.state === CLEAN;
    if (state > cell.state) cell.state = state;
    if (!wasClean) return;
    if (cell.holders) this.doubtful.add(cell);
    for (const reader of cell.readers) this.#mark(reader, SUSPECT);
  }
}
