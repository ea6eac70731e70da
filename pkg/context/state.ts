import { Map as ImmutableMap } from "immutable";
import type { Kind, Resource } from "../model/resource.ts";
import type { NameSet } from "../util/name-set.ts";
import type { Balanced } from "./tables/balanced.ts";
import type {
  CustomResource,
  Endpoint,
  GeneratedName,
  Identity,
  Service,
  ServicePort,
  ServiceTls,
  SidecarCoverage,
  ZonalAffinity,
} from "./types.ts";

/** Every fact about a mesh is a row of one of these tables, so a read and a change are both just a table and a key. */
export interface Rows {
  /** By `<kind>/<name>`. */
  resources: Resource;
  /** The resources of a kind, by name. */
  kinds: ImmutableMap<string, Resource>;
  /** By `<kind>/<name>`, the resources of plugins' kinds. */
  custom: CustomResource;
  /** By `<kind>/<name>`, the policies that Gateway API's routes come to. */
  derivedPolicies: Resource;
  /** What has a given tag, label or selector. Unordered. */
  index: NameSet;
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
  /** By port id, the port numbers of a tagged service's endpoints. */
  endpointPorts: readonly number[];
  /** By service id, for the services that some HostnameGenerator selects. */
  generatedNames: readonly GeneratedName[];
}

type Tables = { readonly [Table in keyof Rows]: ImmutableMap<string, Rows[Table]> };

const NO_ROWS = ImmutableMap<string, never>();

const NO_TABLES: Tables = {
  resources: NO_ROWS,
  kinds: NO_ROWS,
  custom: NO_ROWS,
  derivedPolicies: NO_ROWS,
  index: NO_ROWS,
  services: NO_ROWS,
  endpoints: NO_ROWS,
  protocols: NO_ROWS,
  affinities: NO_ROWS,
  balanced: NO_ROWS,
  identities: NO_ROWS,
  tls: NO_ROWS,
  sidecars: NO_ROWS,
  endpointPorts: NO_ROWS,
  generatedNames: NO_ROWS,
};

export const TABLE_NAMES = Object.keys(NO_TABLES) as (keyof Rows)[];

export interface Reader {
  readonly mesh: string;
  get<Table extends keyof Rows>(table: Table, key: string): Rows[Table] | undefined;
  /** Like `get`, but a derivation does not come to depend on the row. It is for choices that cannot change a result. */
  peek<Table extends keyof Rows>(table: Table, key: string): Rows[Table] | undefined;
  /** Every key of a table, in no order. */
  keys(table: keyof Rows): Iterable<string>;
}

/** A snapshot of one mesh and all that is derived from it. It never changes. */
export class MeshState implements Reader {
  readonly mesh: string;
  readonly tables: Tables;
  /** The same object in all the states that follow from one another, for what they share to be kept under. */
  readonly lineage: object;
  /** Greater in a later one of those. */
  readonly serial: number;

  constructor(mesh: string, tables = NO_TABLES, previous?: MeshState) {
    this.mesh = mesh;
    this.tables = tables;
    this.lineage = previous?.lineage ?? {};
    this.serial = (previous?.serial ?? 0) + 1;
  }

  get<Table extends keyof Rows>(table: Table, key: string): Rows[Table] | undefined {
    return this.tables[table].get(key);
  }

  peek<Table extends keyof Rows>(table: Table, key: string): Rows[Table] | undefined {
    return this.get(table, key);
  }

  keys(table: keyof Rows): Iterable<string> {
    return this.tables[table].keys();
  }
}

/** Every mesh that has a resource, by name. */
export type Snapshot = ImmutableMap<string, MeshState>;

export const EMPTY_SNAPSHOT: Snapshot = ImmutableMap();

export const meshState = (snapshot: Snapshot, mesh: string): MeshState => snapshot.get(mesh) ?? new MeshState(mesh);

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
