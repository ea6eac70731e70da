import type { EncodedResource } from "../../envoy/resource.ts";
import type { ResourceType } from "../../envoy/types.ts";
import { compareText } from "../../model/diagnostic.ts";
import { ForkableMap } from "../../util/forkable-map.ts";
import { NONE } from "../../util/lists.ts";
import { Layer } from "../../xds/layer.ts";
import { NO_RESOURCES } from "../../xds/resource-set.ts";
import type { BuiltResource } from "../hooks/build.ts";

type Named = Pick<EncodedResource, "type" | "name">;

const idOf = ({ type, name }: Named) => `${type} ${name}`;
const strongestFirst = (a: BuiltResource, b: BuiltResource) =>
  Number(b.added ?? false) - Number(a.added ?? false) || compareText(a.version, b.version);

/** The table's entries of one type, and the layer that was last made of them. */
class Column {
  readonly type: ResourceType;
  entries = new ForkableMap<BuiltResource | null>();
  #layer: Layer | undefined;
  #below: Layer | undefined;
  /** The names that have been edited since the layer was made. */
  #edited: string[] | undefined;

  constructor(type: ResourceType) {
    this.type = type;
  }

  set(name: string, entry: BuiltResource | null | undefined): void {
    if (this.#edited) this.#edited.push(name);
    else if (this.#layer) {
      // A layer never changes, so the first edit goes to a copy.
      this.entries = this.entries.fork();
      this.#edited = [name];
    }
    this.entries.set(name, entry);
  }

  /** `neighbour` is another column, which often has the same names. */
  layerOn(below: Layer, neighbour: Column | undefined): Layer {
    if (this.#layer && !this.#edited && below === this.#below) return this.#layer;
    this.entries.shareIndex(neighbour?.entries);
    // With no entries of its own, the last layer was the one below, and says nothing of what has changed.
    if (!this.#layer || this.#layer === this.#below) this.#layer = Layer.of(this.entries, below);
    else this.#layer = this.#layer.successor(this.entries, below, this.#edited ?? NONE);
    this.#below = below;
    this.#edited = undefined;
    return this.#layer;
  }
}

/** The resources of a layer's groups, by type and name. Several groups may have one name, and it goes with the last of them. */
export class LayerTable {
  /** As last published. */
  resources = NO_RESOURCES;
  #columns: readonly Column[] = NONE;
  #below = NO_RESOURCES;
  #edited = false;
  /** Only for the names that more than one group has. */
  #shared: Map<string, BuiltResource[]> | undefined;
  /** The names of the layer below, each with how many of that layer's groups this one withdraws it from. */
  #withdrawn: Map<string, Named & { count: number }> | undefined;

  add(resource: BuiltResource): void {
    const other = this.#column(resource.type).entries.get(resource.name);
    if (other) this.#share(resource, [...(this.#shared?.get(idOf(resource)) ?? [other]), resource]);
    else this.#set(resource, resource);
  }

  remove(resource: BuiltResource): void {
    const all = this.#shared?.get(idOf(resource));
    if (all) this.#share(resource, all.toSpliced(all.indexOf(resource), 1));
    else this.#set(resource, undefined);
  }

  /** Both must have the same type and name. */
  replace(before: BuiltResource, after: BuiltResource): void {
    const all = this.#shared?.get(idOf(after));
    if (all) this.#share(after, all.with(all.indexOf(before), after));
    else this.#set(after, after);
  }

  withdraw({ type, name }: Named, by: 1 | -1): void {
    const id = idOf({ type, name });
    (this.#withdrawn ??= new Map()).set(id, { type, name, count: (this.#withdrawn.get(id)?.count ?? 0) + by });
  }

  /** Brings `resources` up to date with the edits, and with the table below. */
  publish(below: LayerTable | undefined): void {
    for (const [id, named] of this.#withdrawn ?? NONE) {
      const entry = this.#column(named.type).entries.get(named.name);
      const isHidden = named.count > 0 && named.count >= ((below && below.#shared?.get(id)?.length) || 1);
      if (!entry && isHidden !== (entry === null)) this.#set(named, isHidden ? null : undefined);
      if (named.count === 0) this.#withdrawn?.delete(id);
    }
    const lower = below?.resources ?? NO_RESOURCES;
    if (!this.#edited && lower === this.#below) return;
    const resources = { ...lower };
    let neighbour: Column | undefined;
    for (const column of this.#columns) {
      resources[column.type] = column.layerOn(lower[column.type], neighbour);
      neighbour = column;
    }
    this.resources = resources;
    this.#below = lower;
    this.#edited = false;
  }

  #column(type: ResourceType): Column {
    for (const column of this.#columns) if (column.type === type) return column;
    const column = new Column(type);
    this.#columns = this.#columns.concat(column);
    return column;
  }

  #share(named: Named, all: BuiltResource[]): void {
    if (all.length > 1) (this.#shared ??= new Map()).set(idOf(named), all);
    else this.#shared?.delete(idOf(named));
    this.#set(
      named,
      all.reduce((best, each) => (strongestFirst(each, best) < 0 ? each : best)),
    );
  }

  #set({ type, name }: Named, entry: BuiltResource | null | undefined): void {
    this.#column(type).set(name, entry);
    this.#edited = true;
  }
}
