import { meshContext, type MeshContext } from "../context/mesh-context.ts";
import { factKey, type MeshState, type Reader, type Rows } from "../context/state.ts";
import type { Codec } from "../envoy/codec.ts";
import type { ResourceType } from "../envoy/types.ts";
import type { HostAccess } from "../identity/host-access.ts";
import type { Registry } from "../policy/registry.ts";
import type { Cell, Memo } from "./memo.ts";

/** What generation has to work with, whatever the mesh. */
export interface Workshop {
  readonly registry: Registry;
  readonly codec: Codec;
  readonly memo: Memo;
  /** How many resources of each type have been built and encoded. */
  readonly builds: Record<ResourceType, number>;
  /** By plugin: how often a resource that it has hooks for was wanted, and how often it had to be built. */
  readonly pluginCounts: Map<string, { wanted: number; built: number }>;
  readonly hostAccess: HostAccess;
  state(mesh: string): MeshState;
  /** Has the value that is being computed made again after a time, if it is still in use. */
  expire(key: string, afterMs: number): void;
}

/** One mesh as generation sees it: always the current snapshot, with every read recorded. */
export class Scope implements Reader {
  readonly workshop: Workshop;
  readonly mesh: string;
  readonly context: MeshContext;

  constructor(workshop: Workshop, mesh: string) {
    this.workshop = workshop;
    this.mesh = mesh;
    this.context = meshContext(this);
  }

  get<Table extends keyof Rows>(table: Table, key: string): Rows[Table] | undefined {
    this.workshop.memo.track(factKey(this.mesh, table, key));
    return this.workshop.state(this.mesh).get(table, key);
  }

  keys(table: keyof Rows): Iterable<string> {
    this.workshop.memo.track(factKey(this.mesh, table));
    return this.workshop.state(this.mesh).keys(table);
  }

  expire(key: string, afterMs: number): void {
    this.workshop.expire(`${this.mesh} expiry of ${key}`, afterMs);
  }

  cell<T>(key: string, compute: () => T, equal?: (a: T, b: T) => boolean): Cell<T> {
    return this.workshop.memo.cell(`${this.mesh} ${key}`, compute, equal);
  }

  cached<T>(key: string, compute: () => T, equal?: (a: T, b: T) => boolean): T {
    return this.workshop.memo.read(this.cell(key, compute, equal));
  }
}
