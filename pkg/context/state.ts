import { isDeepStrictEqual } from "node:util";
import { Map as ImmutableMap, type Set as ImmutableSet } from "immutable";
import { deepFrozen, type Kind, type Resource } from "../model/resource.ts";
import type { Balanced } from "./balanced.ts";
import type { Identity } from "./identities.ts";
import type { Endpoint, Service, ServicePort, ServiceTls, SidecarCoverage, ZonalAffinity } from "./types.ts";

/** Every fact about a mesh is a row of one of these tables, so a read and a change are both just a table and a key. */
export interface Rows {
  /** By `<kind>/<name>`. */
  resources: Resource;
  /** The resources of a kind, by name. */
  kinds: ImmutableMap<string, Resource>;
  /** What has a given tag, label or selector. Unordered. */
  index: ImmutableSet<string>;
  /** By service id. */
  services: Service;
  /** The endpoint map, by port id. */
  endpoints: readonly Endpoint[];
  /** The protocol map, by port id. */
  protocols: ServicePort;
  /** By service id, for the services that ask for one. */
  affinities: ZonalAffinity;
  /** Kubernetes Services of type LoadBalancer, by name. */
  balanced: Balanced;
  /** By name, for the Dataplanes that have mutual TLS. */
  identities: Identity;
  /** By port id, for the services that have such a Dataplane. */
  tls: ServiceTls;
  /** By port id, for the `http` services that have sidecars. */
  sidecars: SidecarCoverage;
  /** By port id, the port numbers of a tagged service's endpoints, if there are several. */
  endpointPorts: readonly number[];
}

export type Tables = { readonly [Table in keyof Rows]: ImmutableMap<string, Rows[Table]> };

export interface Reader {
  readonly mesh: string;
  get<Table extends keyof Rows>(table: Table, key: string): Rows[Table] | undefined;
  /** Every key of a table, in no order. */
  keys(table: keyof Rows): Iterable<string>;
}

/** A snapshot of one mesh and all that is derived from it. It never changes. */
export class MeshState implements Reader {
  readonly mesh: string;
  readonly tables: Tables;

  constructor(mesh: string, tables?: Tables) {
    this.mesh = mesh;
    this.tables = tables ?? {
      resources: ImmutableMap(),
      kinds: ImmutableMap(),
      index: ImmutableMap(),
      services: ImmutableMap(),
      endpoints: ImmutableMap(),
      protocols: ImmutableMap(),
      affinities: ImmutableMap(),
      balanced: ImmutableMap(),
      identities: ImmutableMap(),
      tls: ImmutableMap(),
      sidecars: ImmutableMap(),
      endpointPorts: ImmutableMap(),
    };
  }

  get<Table extends keyof Rows>(table: Table, key: string): Rows[Table] | undefined {
    return this.tables[table].get(key);
  }

  keys(table: keyof Rows): Iterable<string> {
    return this.tables[table].keys();
  }
}

/** Names one row, or with no key the list of a table's keys. */
export const factKey = (mesh: string, table: keyof Rows, key?: string): string =>
  key === undefined ? `${mesh}/${table}` : `${mesh}/${table}/${key}`;

/** The next state of a mesh, while it is built. It notes each row that really changes. */
export class Draft implements Reader {
  readonly mesh: string;
  readonly #tables: { [Table in keyof Rows]: ImmutableMap<string, Rows[Table]> };
  readonly #changed: Set<string>;

  constructor(previous: MeshState, changed: Set<string>) {
    this.mesh = previous.mesh;
    this.#tables = { ...previous.tables };
    this.#changed = changed;
  }

  get<Table extends keyof Rows>(table: Table, key: string): Rows[Table] | undefined {
    return this.#tables[table].get(key);
  }

  keys(table: keyof Rows): Iterable<string> {
    return this.#tables[table].keys();
  }

  set<Table extends keyof Rows>(table: Table, key: string, row: Rows[Table] | undefined): void {
    const tables: { [T in Table]: ImmutableMap<string, Rows[T]> } = this.#tables;
    const before = tables[table];
    const after = row === undefined ? before.delete(key) : before.set(key, row);
    if (after === before) return;
    tables[table] = after;
    this.#changed.add(factKey(this.mesh, table, key));
    if (after.size !== before.size) this.#changed.add(factKey(this.mesh, table));
  }

  /** Sets the row only if it differs, so that an equal one wakes nobody. */
  update<Table extends keyof Rows>(table: Table, key: string, row: Rows[Table] | undefined): void {
    if (!isDeepStrictEqual(this.get(table, key), row)) this.set(table, key, deepFrozen(row));
  }

  finished(): MeshState {
    return new MeshState(this.mesh, { ...this.#tables });
  }
}

export function resourceOf<Spec>(
  reader: Reader,
  kind: Pick<Kind<Spec>, "name"> & Partial<Kind<Spec>>,
  name: string,
): Resource<Spec> | undefined {
  return reader.get("resources", `${kind.name}/${name}`) as Resource<Spec> | undefined;
}

/** In no order. */
export function resourcesOf<Spec>(
  reader: Reader,
  kind: Pick<Kind<Spec>, "name"> & Partial<Kind<Spec>>,
): Resource<Spec>[] {
  return [...(reader.get("kinds", kind.name)?.values() ?? [])] as Resource<Spec>[];
}
