import type { EncodedResource } from "../../envoy/resource.ts";
import { perType, RESOURCE_TYPES, type ResourceType } from "../../envoy/types.ts";
import { compareText } from "../../model/diagnostic.ts";
import { NONE } from "../../util/lists.ts";
import { Layer } from "../../xds/layer.ts";
import { NO_RESOURCES } from "../../xds/resource-set.ts";
import type { BuiltResource } from "../hooks/build.ts";

type Named = Pick<EncodedResource, "type" | "name">;
type Entries = Map<string, BuiltResource | null>;

const NO_ENTRIES: Entries = new Map();

const idOf = ({ type, name }: Named) => `${type} ${name}`;
const strongestFirst = (a: BuiltResource, b: BuiltResource) =>
  Number(b.added ?? false) - Number(a.added ?? false) || compareText(a.version, b.version);

/** The resources of a layer's groups, by type and name. Several groups may have one name, and it goes with the last of them. */
export class LayerTable {
  /** As last published. It never changes, so an edit first copies its type's entries. */
  resources = NO_RESOURCES;
  readonly #entries = perType(() => NO_ENTRIES);
  #below = NO_RESOURCES;
  /** For each type that has been edited since then, the names. */
  #edited: Partial<Record<ResourceType, { names: string[]; wasEmpty: boolean }>> | undefined;
  /** Only for the names that more than one group has. */
  #shared: Map<string, BuiltResource[]> | undefined;
  /** The names of the layer below, each with how many of that layer's groups this one withdraws it from. */
  #withdrawn: Map<string, Named & { count: number }> | undefined;

  add(resource: BuiltResource): void {
    const other = this.#entries[resource.type].get(resource.name);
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
      const entry = this.#entries[named.type].get(named.name);
      const isHidden = named.count > 0 && named.count >= ((below && below.#shared?.get(id)?.length) || 1);
      if (!entry && isHidden !== (entry === null)) this.#set(named, isHidden ? null : undefined);
      if (named.count === 0) this.#withdrawn?.delete(id);
    }
    const [lower, edited] = [below?.resources ?? NO_RESOURCES, this.#edited];
    if (!edited && lower === this.#below) return;
    const resources = { ...this.resources };
    for (const type of RESOURCE_TYPES) {
      const [entries, edit] = [this.#entries[type], edited?.[type]];
      if (!edit && lower[type] === this.#below[type]) continue;
      resources[type] = edit?.wasEmpty
        ? Layer.of(entries, lower[type])
        : resources[type].successor(entries, lower[type], edit?.names ?? NONE);
    }
    [this.resources, this.#below, this.#edited] = [resources, lower, undefined];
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
    const before = this.#entries[type];
    if (before.get(name) === entry) return;
    const edited = (this.#edited ??= {});
    if (!edited[type]) this.#entries[type] = new Map(before);
    (edited[type] ??= { names: [], wasEmpty: before.size === 0 }).names.push(name);
    if (entry === undefined) this.#entries[type].delete(name);
    else this.#entries[type].set(name, entry);
  }
}
