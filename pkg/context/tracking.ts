// The rows of a snapshot as the inputs of a graph, so that a derivation is computed again when a row that it read changes.
import { isDeepStrictEqual } from "node:util";
import { is } from "immutable";
import type { Graph, InputTable } from "../incremental/graph.ts";
import { meshState, TABLE_NAMES, type Reader, type Rows, type Snapshot } from "./state.ts";

export interface RowId {
  readonly mesh: string;
  readonly table: keyof Rows;
  readonly key: string;
}

/** In place of a key, it stands for the list of a table's keys. */
export const KEY_LIST = "\0";

export class RowInputs {
  readonly #graph: Graph;
  readonly #byMesh = new Map<string, Partial<Record<keyof Rows, InputTable>>>();

  constructor(graph: Graph) {
    this.#graph = graph;
  }

  track(mesh: string, table: keyof Rows, key: string): void {
    let tables = this.#byMesh.get(mesh);
    if (!tables) this.#byMesh.set(mesh, (tables = {}));
    this.#graph.track((tables[table] ??= new Map()), key);
  }

  invalidate({ mesh, table, key }: RowId): void {
    this.#graph.invalidate(this.#byMesh.get(mesh)?.[table], key);
  }

  /** Drops what nothing uses any more from the graph, and then the meshes that nothing reads. */
  *sweep(): Generator<void> {
    yield* this.#graph.sweep();
    for (const [mesh, tables] of this.#byMesh)
      if (Object.values(tables).every(({ size }) => size === 0)) this.#byMesh.delete(mesh);
  }
}

/** Reads whatever is the mesh's current state, and records each read. */
export class TrackedReader implements Reader {
  readonly mesh: string;
  readonly #inputs: RowInputs;
  readonly #current: () => Reader;

  constructor(mesh: string, inputs: RowInputs, current: () => Reader) {
    this.mesh = mesh;
    this.#inputs = inputs;
    this.#current = current;
  }

  get<Table extends keyof Rows>(table: Table, key: string): Rows[Table] | undefined {
    this.#inputs.track(this.mesh, table, key);
    return this.peek(table, key);
  }

  peek<Table extends keyof Rows>(table: Table, key: string): Rows[Table] | undefined {
    return this.#current().get(table, key);
  }

  keys(table: keyof Rows): Iterable<string> {
    this.#inputs.track(this.mesh, table, KEY_LIST);
    return this.#current().keys(table);
  }
}

/** The last steps that led to a snapshot, newest first. */
interface History {
  readonly from: WeakRef<Snapshot>;
  readonly changed: readonly RowId[];
  readonly earlier: History | undefined;
  readonly rowCount: number;
}

const histories = new WeakMap<Snapshot, History>();
const REMEMBERED_ROWS_AT_MOST = 4096;

/** Lets a reader that is only a few steps behind catch up without comparing whole tables. */
export function recordStep(before: Snapshot, after: Snapshot, changed: readonly RowId[]): void {
  const earlier = histories.get(before);
  const rowCount = changed.length + (earlier?.rowCount ?? 0);
  if (before !== after && rowCount <= REMEMBERED_ROWS_AT_MOST)
    histories.set(after, { from: new WeakRef(before), changed, earlier, rowCount });
}

/** The rows in which any two snapshots may differ, whether or not one was made from the other. */
export function rowsBetween(before: Snapshot, after: Snapshot): RowId[] {
  if (before === after) return [];
  const changed: RowId[] = [];
  for (let step = histories.get(after); step; step = step.earlier) {
    changed.push(...step.changed);
    if (step.from.deref() === before) return changed;
  }
  return differingRows(before, after);
}

function differingRows(before: Snapshot, after: Snapshot): RowId[] {
  const changed: RowId[] = [];
  for (const mesh of new Set([...before.keys(), ...after.keys()])) {
    const [from, to] = [meshState(before, mesh), meshState(after, mesh)];
    const kinds = new Set<string>();
    for (const table of TABLE_NAMES.filter((name) => name !== "kinds" && from.tables[name] !== to.tables[name])) {
      for (const key of new Set([...from.keys(table), ...to.keys(table)])) {
        const [a, b] = [from.get(table, key), to.get(table, key)];
        if (table === "index" ? is(a, b) : isDeepStrictEqual(a, b)) continue;
        changed.push({ mesh, table, key });
        if (a === undefined || b === undefined) changed.push({ mesh, table, key: KEY_LIST });
        if (table === "resources") kinds.add(key.slice(0, key.indexOf("/")));
      }
    }
    for (const key of kinds) changed.push({ mesh, table: "kinds", key });
  }
  return changed;
}
