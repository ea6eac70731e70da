import { isDeepStrictEqual } from "node:util";
import type { Map as ImmutableMap } from "immutable";
import { NameSet } from "../util/name-set.ts";
import { deepFrozen } from "../util/plain.ts";
import { MeshState, type Rows } from "./state.ts";
import { KEY_LIST, type RowId } from "./tracking.ts";

/** The next state of a mesh, while it is built. It reports each row that really changes. */
export class Draft extends MeshState {
  isChanged = false;
  readonly #onChange: (row: RowId) => void;

  constructor(previous: MeshState, onChange: (row: RowId) => void) {
    super(previous.mesh, { ...previous.tables }, previous);
    this.#onChange = onChange;
  }

  set<Table extends keyof Rows>(table: Table, key: string, row: Rows[Table] | undefined): void {
    const tables: { -readonly [T in Table]: ImmutableMap<string, Rows[T]> } = this.tables;
    const before = tables[table];
    const after = row === undefined ? before.delete(key) : before.set(key, row);
    if (after === before) return;
    tables[table] = after;
    this.isChanged = true;
    this.#onChange({ mesh: this.mesh, table, key });
    if (after.size !== before.size) this.#onChange({ mesh: this.mesh, table, key: KEY_LIST });
  }

  /** Sets the row only if it differs, so that an equal one wakes nobody. */
  update<Table extends keyof Rows>(table: Table, key: string, row: Rows[Table] | undefined): void {
    if (!isDeepStrictEqual(this.get(table, key), row)) this.set(table, key, deepFrozen(row));
  }

  /** Moves an item from some terms of the index to others. */
  reindex(item: string, before: readonly string[], after: readonly string[]): void {
    for (const key of before) {
      const rest = after.includes(key) ? undefined : this.get("index", key)?.delete(item);
      if (rest) this.set("index", key, rest.size > 0 ? rest : undefined);
    }
    // The terms that no other item has share one set.
    const alone = NameSet.EMPTY.add(item);
    for (const key of after) this.set("index", key, this.get("index", key)?.add(item) ?? alone);
  }

  finished(): MeshState {
    return new MeshState(this.mesh, { ...this.tables }, this);
  }
}
